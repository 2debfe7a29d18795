"""Runs `cellkeep test` on suites and solutions that are given as text."""

import json
import subprocess
import sys
from textwrap import dedent, indent

from support import CELLKEEP


def run(folder, files, *options):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))
    command = [CELLKEEP, "test", "--solution", "src", "--tests", "tests", "--venv", sys.prefix, "--json"]
    done = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)
    # A test that the solution has replaced is listed twice, and its failure comes first.
    return {test["name"].rpartition("::")[2]: test for test in reversed(json.loads(done.stdout)["tests"])}


def run_cases(folder, cases, column, *options):
    """Each case is a test of the module `m` and its solutions. They share a suite, and so cost one run."""
    files = {f"tests/{word}.txt": word for word in ("one", "two", "three", "four")}
    suite = "import collections, copy, datetime, math\n"
    for name, case in cases.items():
        if case[column] is not None:
            suite += f"def test_{name}():\n    import {name} as m\n{indent(case[0], '    ')}\n"
            files[f"src/{name}.py"] = case[column]
    results = run(folder, files | {"tests/test_all.py": suite}, *options)
    return {name.removeprefix("test_"): result for name, result in results.items()}


def failures(results):
    return {name: result["message"] for name, result in results.items() if not result["passed"]}
