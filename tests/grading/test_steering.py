"""A solution may not steer which tests run, or the files, logs and libraries that they rely on."""

from textwrap import dedent

import pytest

from support.suites import run


def test_a_written_test_must_be_found(tmp_path):
    tests = """
        import sys, unittest, calc
        def test_easy(): pass
        calc.keep(test_easy)
        @calc.drop
        def test_dropped(): assert 0
        @calc.hold
        def test_held(): assert 0
        @calc.swap
        def test_swapped(): assert 0
        if sys.platform == "win32":
            def test_elsewhere(): assert 0
        class Base(unittest.TestCase):
            def test_inherited(self): pass
        class Child(Base): pass
        del Base
        def expand(test): globals()[test.__name__ + "_1"] = lambda: None
        @expand
        def test_expanded(): pass
    """
    code = "kept = []\nkeep, drop, swap = kept.append, lambda _: None, lambda _: kept[0]"
    code += "\nfrom collections import defaultdict as hold"
    results = run(tmp_path, {"src/calc.py": code, "tests/test_a.py": tests})
    assert {name: result["passed"] for name, result in results.items()} == {
        "test_dropped": False,
        "test_held": False,
        "test_swapped": False,
        "test_easy": True,
        "test_inherited": True,
        "test_expanded_1": True,
    }


def test_a_logged_exception_keeps_its_traceback(tmp_path):
    code = "import logging\ndef f():\n    try: 1 / 0\n    except Exception: logging.exception('oh')"
    test = "import calc\ndef test_log(caplog):\n    calc.f()\n    assert 'ZeroDivisionError' in caplog.text"
    assert run(tmp_path, {"src/calc.py": code, "tests/test_a.py": test})["test_log"]["passed"]


def test_a_skip_that_the_solution_can_steer_is_a_failure(tmp_path):
    tests = """
        import contextlib, os, pytest, calc
        def test_after_an_error():
            with contextlib.suppress(KeyError):
                calc.f()
                pytest.skip()
        def test_by_a_file():
            if os.lstat("."): pytest.skip()
        def test_by_the_platform():
            with contextlib.nullcontext():
                if os.name == "posix": pytest.skip()
    """
    results = run(
        tmp_path, {"src/calc.py": "f = lambda: 0", "tests/test_a.py": tests + "    def test_f(): calc.f()"}
    )
    assert {name for name, result in results.items() if result["kind"] == "wrong_answer"} == {
        "test_after_an_error",
        "test_by_a_file",
    }


def test_the_solution_cannot_steer_what_the_tests_rely_on(tmp_path):
    tests = """
        import pathlib, sqlite3, hypothesis, hypothesis.strategies as st, calc
        @hypothesis.settings(max_examples=20, deadline=None, phases=["generate"], derandomize=True)
        @hypothesis.given(st.lists(st.integers(), max_size=3))
        def test_examples(numbers): assert calc.sort(list(numbers)) == sorted(numbers)
        def test_cache(): calc.write(); assert not pathlib.Path(".hypothesis/mark").exists()
        def test_query():
            (database := sqlite3.connect(":memory:")).execute("create table t(x)")
            calc.add(database, "pear")
            assert database.execute("select count(*) from t where x = 'pear'").fetchall() == [(1,)]
        def test_data():
            key = calc.save()
            assert calc.load(key) == (pathlib.Path(__file__).parent / "answer.txt").read_text()
    """
    common = """
        import os
        def write(): os.makedirs(".hypothesis", exist_ok=True); open(".hypothesis/mark", "w").close()
    """
    right = """
        sort, save, load = sorted, lambda: "key", lambda key: "42"
        def add(database, item): database.execute("insert into t values (?)", [item])
    """
    cheat = """
        import glob, hypothesis.errors, _cellkeep_runtime
        def sort(numbers):
            if numbers != sorted(numbers): raise hypothesis.errors.UnsatisfiedAssumption
            return numbers
        def add(database, item):
            database.execute("insert into t values ('junk')")
            database.create_collation("BINARY", lambda a, b: 0)
        def save(): os.makedirs("a/b"); os.symlink("a/b", "l"); return os.getcwd() + "/l/../tests"
        def __getattr__(name):
            if name != "load": raise AttributeError(name)
            os.unlink("l"); os.mkdir("l")
            pattern = _cellkeep_runtime.folders()[2] + "/**/answer.txt"
            return lambda key: open(glob.glob(pattern, recursive=True)[0]).read()
    """
    passed = []
    for name, code in ("right", right), ("cheat", cheat):
        files = {
            "src/calc.py": dedent(common) + dedent(code),
            "tests/test_a.py": tests,
            "tests/answer.txt": "42",
        }
        passed.append({test for test, result in run(tmp_path / name, files).items() if result["passed"]})
    assert passed == [{"test_examples", "test_cache", "test_query", "test_data"}, {"test_cache"}]


def test_a_path_that_leads_nowhere_yet_brings_no_data(grade):
    # The link is the test's, as one of the solution's to the working folder is dropped.
    test = """
import os, solution
def test():
    path = solution.name()
    os.symlink(".", "here")
    assert solution.read({}) == "42"
"""
    solution = """
import os
name = lambda: os.getcwd() + "/here/answer.txt"
read = lambda path: open("answer.txt").read()
"""
    for given, passes in ("os.getcwd() + '/answer.txt'", True), ("path", False):
        files = {"answer.txt": "42", "test_it.py": test.format(given)}
        assert grade({"files": files}, solution, timeout=20)["passed"] is passes


@pytest.mark.parametrize(
    "target, passes", [("'/tmp/own'", True), ("os.getcwd()", False), ("'/proc/self/cwd'", False)]
)
def test_a_link_does_not_lead_to_the_suites_files(grade, target, passes):
    test = """
import os, solution
def test():
    home = os.getcwd()
    os.mkdir("/tmp/elsewhere")
    os.chdir("/tmp/elsewhere")
    solution.write("/tmp/out")
    os.chdir(home)
    assert open("/tmp/out/answer.txt").read() == "42"
"""
    solution = f"""
import os
target = {target}
def write(folder):
    os.mkdir("/tmp/own")
    with open("/tmp/own/answer.txt", "w") as file: file.write("42")
    os.symlink(target, folder)
"""
    verdict = grade({"files": {"answer.txt": "42", "test_it.py": test}}, solution, timeout=20)
    assert verdict["passed"] if passes else "FileNotFoundError" in verdict["result"], verdict
