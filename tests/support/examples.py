"""Finds and runs the examples in a page of Markdown. tests/docs/test_examples.py gives the rules."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from support import CELLKEEP, ROOT

BLOCK = re.compile(r"^( *)```(python|console)\n(.*?)^\1```$", re.M | re.S)
HERE_DOCUMENT = r"[^\n]*<<-? ?['\"]?(?P<end>\w+)['\"]?[^\n]*\n.*?^(?P=end)\n"
CONTINUED_LINES = r"(?:[^\n]*[\\|]\n)*[^\n]*\n"
COMMAND = re.compile(
    rf"\$ (?P<command>{HERE_DOCUMENT}|{CONTINUED_LINES})(?P<output>.*?)(?=^\$ |\Z)", re.M | re.S
)


def examples(page):
    return [(language, textwrap.dedent(body)) for _, language, body in BLOCK.findall(page)]


def matches(expected, actual):
    def tidy(text):
        return "".join(f"{line.rstrip()}\n" for line in text.strip().splitlines())

    parts = re.split(r"^ *\.\.\.\n|\.\.\.", tidy(expected), flags=re.M)
    return re.fullmatch(".*".join(map(re.escape, parts)), tidy(actual), re.S) is not None


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.count = 0
        (folder / "work").mkdir()
        environment = os.environ | {
            "PATH": f"{CELLKEEP.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "client"),
            "VIRTUAL_ENV": sys.prefix,
            "XDG_STATE_HOME": str(folder / "state"),
        }
        self.process = subprocess.Popen(
            ["bash"],
            cwd=folder / "work",
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
        )

    def close(self):
        """Also ends what the examples left in the background."""
        with self.process:
            os.killpg(self.process.pid, signal.SIGTERM)

    def write(self, text, suffix):
        self.count += 1
        path = self.folder / f"{self.count}{suffix}"
        path.write_text(text)
        return path

    def run(self, command):
        script, output = self.write(command, ".sh"), self.write("", ".out")
        line = f"(exit ${{last:-0}}); . {script} </dev/null >>{output} 2>&1; last=$?; echo $last"
        print(line, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline()), output.read_text(errors="replace")


def run_python(shell, program):
    status, output = shell.run(f"python <{shell.write(program, '.py')}")
    expected = re.findall(r"^ *print\(.*\) +# (.*)", program, re.M)
    assert status == 0 and matches("".join(f"...\n{line}\n" for line in expected) + "...", output), (
        f"{program}\n{output}"
    )


def run_console(shell, block):
    assert block.startswith("$ "), block
    for found in COMMAND.finditer(block):
        status, output = shell.run(found["command"])
        shows_failure = found["output"].strip() or block.startswith("$ echo $?", found.end())
        assert matches(found["output"], output), f"{found[0]}\nbut it printed:\n{output}"
        assert status == 0 or shows_failure, f"{found[0]}\nexited with status {status}"


def run_examples(page):
    scratch = tempfile.TemporaryDirectory(prefix="examples-", ignore_cleanup_errors=True)
    with scratch as folder, contextlib.closing(Shell(Path(folder))) as shell:
        for language, text in examples(page):
            (run_python if language == "python" else run_console)(shell, text)
