import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cellkeep.ray import Interrupted, Pool
from cellkeep.ray.__main__ import can_be_private
from support import CELLKEEP

PROBLEM = {
    "task_id": "double",
    "prompt": "import time\ndef double(n):\n",
    "entry_point": "double",
    "test": "def check(candidate):\n    assert candidate(21) == 42\n",
}
BODIES = ["return 2 * n", "return n", "raise ValueError('é')", "return ("]
ON_RAY = [sys.executable, "-m", "cellkeep.ray"]


def samples(count, pause=0):
    return [
        {"task_id": "double", "number": n, "completion": f"    time.sleep({pause}); {BODIES[n % 4]}"}
        for n in range(count)
    ]


def start(program, folder, rows, *options, **popen):
    folder.mkdir(exist_ok=True)
    (folder / "problems.jsonl").write_text(json.dumps(PROBLEM))
    (folder / "samples.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    command = [*program, "grade", "samples.jsonl", "--problems", "problems.jsonl", "--json", *options]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, **popen)


def finish(process, folder):
    summary = json.loads(process.communicate()[0])
    assert process.returncode == 0, summary
    return (folder / "samples.jsonl_results.jsonl").read_bytes()


def on_one_machine(folder, rows):
    return finish(start([CELLKEEP], folder / "alone", rows, "--jobs=16"), folder / "alone")


def listeners():
    rows = [
        line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()
    ]
    return {row[1] for row in rows if row[3] == "0A"}


@pytest.mark.skipif(can_be_private(), reason="this Ray can be private; see `make test-ray-oldest`")
def test_a_ray_that_cannot_be_private_is_not_started(offline, tmp_path):
    process = start(ON_RAY, tmp_path, samples(1), "--address=local", env=offline)
    assert "needs Ray 2.61 or later" in json.loads(process.communicate()[0])["error"]["message"]
    assert process.returncode == 125


@pytest.mark.skipif(not can_be_private(), reason="this Ray is too old to be private")
def test_a_private_instance_gives_the_same_file_and_stays_on_loopback(offline, tmp_path):
    before, seen = listeners(), set()
    process = start(ON_RAY, tmp_path, samples(8), "--address=local", env=offline)
    while process.poll() is None:
        seen |= listeners()
        time.sleep(0.1)
    assert finish(process, tmp_path) == on_one_machine(tmp_path, samples(8))
    assert seen - before
    assert [address for address in seen - before if "0100007F:" not in address] == []


def test_a_node_killed_midway_changes_nothing(cluster, tmp_path):
    rows = samples(80, pause=0.2)
    process = start(ON_RAY, tmp_path, rows, f"--address={cluster.address}")
    while not cluster.second_is_sleeping():
        assert process.poll() is None
        time.sleep(0.02)
    cluster.kill_second()
    assert process.poll() is None
    results = finish(process, tmp_path)
    assert [(row["number"], row["passed"]) for row in map(json.loads, results.splitlines())] == [
        (n, n % 4 == 0) for n in range(80)
    ]
    assert results == on_one_machine(tmp_path, rows)


@pytest.mark.parametrize(
    ("option", "text"),
    [("--preload=missing", r"on the node 127\.0\.0\.[12]: cannot preload"), ("--resource=none", "no node")],
)
def test_a_cluster_that_cannot_grade_says_why(cluster, tmp_path, option, text):
    process = start(ON_RAY, tmp_path, samples(1), f"--address={cluster.address}", option)
    assert re.search(text, json.loads(process.communicate()[0])["error"]["message"])
    assert process.returncode == 125


def test_a_pool_grades_a_batch(cluster):
    with Pool() as pool:
        verdicts = pool.grade_batch((PROBLEM, row) for row in samples(24))
    assert [verdict.passed for verdict in verdicts] == [n % 4 == 0 for n in range(24)]


def test_a_pool_takes_the_options(cluster):
    squares = {"inputs": ["1", "2"], "outputs": ["1.0", "4.0"]}
    with Pool() as pool:
        verdict = pool.grade(
            squares, "```python\nprint(input())\n```", extract=True, tolerance=0, all_tests=True
        )
    assert (verdict.score, [test.passed for test in verdict.tests]) == (0.5, [True, False])


def test_a_session_is_graded_on_its_own_node(cluster):
    with Pool() as pool:
        sessions = [pool.open(snapshot="manual") for _ in range(4)]
        for factor, session in enumerate(sessions):
            session.run(f"def double(n): return {factor} * n")
        verdicts = pool.grade_batch((PROBLEM, session) for session in sessions[::-1])
    assert [verdict.passed for verdict in verdicts] == [False, True, False, False]


def test_a_session_whose_node_is_lost_gets_no_verdict(cluster):
    with Pool(resource="second") as pool, ThreadPoolExecutor() as threads:
        session = pool.open()
        session.run("import time\ndef double(n): time.sleep(60)")
        verdict = threads.submit(pool.grade, PROBLEM, session, timeout=20)
        while not cluster.second_is_sleeping():
            assert not verdict.done()
            time.sleep(0.02)
        cluster.kill_second()
        assert isinstance(verdict.exception(), Interrupted)
