"""The times in JUnit reports."""

import json
import re
import socket
import subprocess
from xml.etree import ElementTree

import msgpack
import pytest

from support import CELLKEEP

SLOW = "import time\ndef f():\n    time.sleep(0.2)\n    return 1\n"
PROBLEM = {"task_id": 1, "prompt": "", "entry_point": "f", "test": "def check(f): assert f() == 1"}
SUITE = """
import unittest, solution
class Tests(unittest.TestCase):
    def test_a_slow(self): self.assertEqual(solution.f(), 1)
    @unittest.skip("later")
    def test_b_skipped(self): pass
    def test_c_crash(self): solution.crash()
"""


def times(folder, *arguments):
    done = subprocess.run([CELLKEEP, *arguments, "--junit", "report.xml"], cwd=folder, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    [suite] = ElementTree.parse(folder / "report.xml").getroot()
    texts = [element.attrib["time"] for element in (suite, *suite)]
    # Jenkins's schema allows three decimals, and no exponent.
    assert all(re.fullmatch(r"\d+\.\d{3}", text) for text in texts)
    total, *found = map(float, texts)
    assert total == pytest.approx(sum(found), abs=0.001 * len(found))
    return found


def test_each_sample_has_a_time_that_outlasts_an_interruption(tmp_path):
    samples = [{"task_id": 1, "solution": SLOW}] * 2 + [{"task_id": 2, "solution": ""}]
    (tmp_path / "p.jsonl").write_text(json.dumps(PROBLEM))
    (tmp_path / "s.jsonl").write_text("\n".join(map(json.dumps, samples)))
    command = ["grade", "s.jsonl", "--problems", "p.jsonl", "--skip-bad"]
    ours, theirs = socket.socketpair()
    options = ["--jobs", "1", "--grader-fd", str(theirs.fileno())]
    with theirs:
        first = subprocess.Popen([CELLKEEP, *command, *options], cwd=tmp_path, pass_fds=[theirs.fileno()])
    with first, ours, ours.makefile("rb", 0) as stream:
        requests = msgpack.Unpacker(stream, read_size=1)
        verdict = {"passed": True, "result": "passed", "kind": "passed", "usage": {"wall": 12.5}}
        ours.sendall(msgpack.packb([1, next(requests)[1], None, verdict]))
        next(requests)
    resumed, slow, skipped = times(tmp_path, *command)
    assert (resumed, slow >= 0.2, skipped) == (12.5, True, 0)


def test_each_test_has_a_time(tmp_path):
    for name, text in {
        "src/solution.py": SLOW + "def crash():\n    f()\n    __import__('os')._exit(1)\n",
        "tests/test_it.py": SUITE,
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    slow, _, crashed = times(tmp_path, "test", "--solution", "src", "--tests", "tests")
    assert min(slow, crashed) >= 0.2
