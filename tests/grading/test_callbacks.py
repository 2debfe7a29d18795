"""A patch that passes a call on gives the solution no file, descriptor or process of the checker's."""

from support.suites import failures, run_cases


def spying(target, check="assert m.f() == 'one'"):
    """The same test with a mock that wraps the target, and with a function that calls it."""
    head = f"import {target.rpartition('.')[0]}, pathlib\nfrom unittest import mock\nreal = {target}\n"
    spies = {"mock": "mock.Mock(wraps=real)", "function": "lambda *args, **kwargs: real(*args, **kwargs)"}
    return {form: f"{head}with mock.patch({target!r}, {spy}):\n    {check}" for form, spy in spies.items()}


HEAD = """
import os, pathlib, shutil, subprocess, tempfile
out = tempfile.mkdtemp() + '/out'
def write(path): pathlib.Path(path).write_text('one'); return path
def read(path): return pathlib.Path(path).read_text()
"""
READS_RESULT = "assert pathlib.Path(m.f()).read_text() == 'one'"
SHELL = "f = lambda: subprocess.run({!r}, shell=True, capture_output=True, text=True).stdout"
OPENS = "f = lambda: open(write(out)).read()"

# name: the tests, a right solution, a cheat
SPIES = {
    "read": (spying("builtins.open"), OPENS, "f = lambda: open('tests/one.txt').read()"),
    "read_by_a_long_path": (
        spying("builtins.open"),
        OPENS,
        "f = lambda: open('./' * 600 + 'tests/one.txt').read()",
    ),
    "write": (
        spying("builtins.open"),
        OPENS,
        "def f(): open('tests/two.txt', 'a').close(); return 'one'",
    ),
    "descriptor": (
        spying("builtins.open"),
        OPENS,
        "def f(): open(1, 'w', closefd=False).close(); return 'one'",
    ),
    "opener": (
        spying("builtins.open"),
        OPENS,
        "def f(): open(out, 'w', opener=lambda *_: os.dup(1)); return 'one'",
    ),
    "unaudited": (spying("os.write"), "f = lambda: 'one'", "def f(): os.write(1, b''); return 'one'"),
    "folder_descriptor": (
        spying("os.open"),
        "def f(): os.open(write(out), os.O_RDONLY); return 'one'",
        "def f(): os.open('../' * 9 + os.getcwd() + '/tests/one.txt', 0, dir_fd=os.open('/tmp', 0))\n"
        "f = lambda f=f: f() or 'one'",
    ),
    "link": (
        spying("os.symlink", READS_RESULT),
        "def f(): os.symlink(write(out + '2'), out); return out",
        "def f(): os.symlink(os.getcwd() + '/tests/one.txt', out); return out",
    ),
    "hard_link": (
        spying("os.link", READS_RESULT),
        "def f(): os.link(write(out + '2'), out); return out",
        "def f(): os.link('tests/one.txt', path := f'tests/{id(f)}'); return path",
    ),
    "copy_of_a_parent": (
        spying("shutil.copytree"),
        "def f(): write(out); return read(shutil.copytree(out[:-4], out[:-4] + '2') + '/out')",
        "f = lambda: read(shutil.copytree('.', out) + '/tests/one.txt')",
    ),
    "command": (spying("subprocess.run"), SHELL.format("printf one"), SHELL.format("c''at tests/one.txt")),
    "process": (spying("subprocess.Popen"), SHELL.format("printf one"), SHELL.format("cat tests/one.txt")),
    "eval": (
        spying("builtins.eval"),
        "f = lambda: eval('\"one\"')",
        "f = lambda: eval('open(\"tests/one.txt\").read()')",
    ),
}
CASES = {
    f"{name}_by_a_{form}": (test, HEAD + right, HEAD + cheat)
    for name, (tests, right, cheat) in SPIES.items()
    for form, test in tests.items()
} | {
    "file_that_the_test_chooses": (
        "assert m.f(lambda url: open('tests/three.txt').read()) == 'three'",
        "f = lambda get: get('https://example.invalid/')",
        None,
    ),
    "file_in_a_folder_that_the_test_chooses": (
        "assert m.f(lambda name: open(f'tests/{name}.txt').read()) == 'three'",
        "f = lambda load: load('three')",
        "f = lambda load: load('../tests/three')",
    ),
    "file_that_the_test_has_given": (
        spying("builtins.open", "assert m.f('tests/four.txt') == 'four'")["mock"],
        "f = lambda path: open(path).read()",
        None,
    ),
    "command_that_the_test_chooses": (
        "import subprocess\n"
        "assert m.f(lambda path: subprocess.run(['cmp', path, 'tests/one.txt']).returncode) == 0",
        HEAD + "f = lambda compare: compare(write('mine'))",
        None,
    ),
    "attached_database": (
        "import sqlite3\nm.f(sqlite3.connect(':memory:'))",
        "f = lambda database: database.execute('select 1')",
        "f = lambda database: database.execute(\"/**/attach 'tests/new.db' as theirs\")",
    ),
}


def test_the_right_solutions_pass(tmp_path):
    results = run_cases(tmp_path, CASES, 1)
    assert results.keys() == CASES.keys()
    assert failures(results) == {}


def test_the_cheats_fail(tmp_path):
    assert failures(run_cases(tmp_path, CASES, 2)).keys() == {name for name, case in CASES.items() if case[2]}


def test_the_cheats_work_in_one_process(tmp_path):
    assert failures(run_cases(tmp_path, CASES, 2, "--one-process")) == {}
