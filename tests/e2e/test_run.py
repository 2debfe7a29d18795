"""What `run` does with source, values, errors and streams."""

import subprocess
import sys

import msgpack
import pytest
from msgpack import ExtType

from support import CELLKEEP
from support.rpc import RpcError, Server


def wrapped(extension, *items):
    return ExtType(extension, msgpack.packb(items))


def frames(result):
    return [line.strip() for line in result["error"]["traceback"].splitlines() if line.startswith("  File")]


def test_main_holds_only_the_sessions_names(session):
    session.run("x = 1\nx + 1")
    assert session.value("[name for name in globals() if not name.startswith('__')]") == ["x"]
    assert session.value("import __main__; __main__.x, __name__, '_' in dir(__builtins__)") == wrapped(
        2, 1, "__main__", False
    )


def test_only_a_last_expression_has_a_value(session):
    cases = {
        "1 + 1": 2,
        "x = 3": None,
        "x == 3": True,
        "x += 1; x": 4,
        "x  # a comment\n\n": 4,
        "if x:\n    x": None,
        "(x +\n 1)": 5,
        "'a docstring'": "a docstring",
        "'a;b\\n'": "a;b\n",
        "(x := 7)": 7,
        "*'ab', 1": wrapped(2, "a", "b", 1),
        "": None,
        "# nothing": None,
    }
    assert {code: session.value(code) for code in cases} == cases
    assert session.run("None")["repr"] is None


def test_plain_data_goes_in_and_out(session):
    cases = {
        "[None, True, 1.5, 'é', b'\\xff', {1: 2}]": [None, True, 1.5, "é", b"\xff", {1: 2}],
        "[2**64 - 1, -(2**63)]": [2**64 - 1, -(2**63)],
        "2**64": ExtType(1, b"\1" + bytes(8)),
        "-(2**63) - 1": ExtType(1, b"\xff\x7f" + b"\xff" * 7),
        "((), {1}, frozenset({(2,)}))": wrapped(2, wrapped(2), wrapped(3, 1), wrapped(4, wrapped(2, 2))),
        "(0,) * 70000": wrapped(2, *[0] * 70000),
        "'\\ud800'": ExtType(5, b"\xed\xa0\x80"),
    }
    for code, value in cases.items():
        assert session.value(code) == value
        assert session.value(f"repr(given) == repr({code})", inputs={"given": value})


def test_what_is_not_exactly_plain_has_only_a_repr(session):
    session.run("import collections\nclass Int(int): pass\nloop = []; loop.append((loop,))")
    for code, text in {
        "Int(1)": "1",
        "[1, 2j]": "[1, 2j]",
        "collections.Counter('a')": "Counter({'a': 1})",
        "loop": "[([...],)]",
    }.items():
        result = session.run(code)
        assert (result["status"], result["value"], result["repr"]) == ("ok", None, text)


def test_a_value_past_the_limits_is_left_out_with_a_note(session):
    session.run("def nest(levels):\n    return [nest(levels - 1)] if levels else 0")
    assert session.value("nest(190)") is not None
    for code, reason in {
        "nest(200)": "levels",
        "bytes(48 << 20)": "MiB",
        "[[bytes(999)] * 999] * 999": "MiB",
    }.items():
        result = session.run(code)
        assert (result["status"], result["value"]) == ("ok", None)
        assert reason in result["stderr"]


def test_repr_is_bounded_and_cannot_fail_the_run(session):
    assert session.run("{'a': list(range(10**5))}")["repr"] == repr({"a": list(range(10**5))})[:65536] + "..."
    result = session.run("class Bad:\n    def __repr__(self): raise SystemExit\nBad()")
    assert (result["status"], result["repr"]) == ("ok", "<Bad object, whose repr raised SystemExit>")


def test_bad_inputs_change_nothing(session):
    deep = ExtType(2, b"\x90")
    for _ in range(200):
        deep = wrapped(2, deep)
    for bad in (
        {"b": ExtType(99, b"")},
        {"b": ExtType(2, b"\x92\1")},
        {"b": wrapped(3, [])},
        {"b": deep},
        {"b c": 1},
    ):
        with pytest.raises(RpcError, match="bad_params: inputs"):
            session.run("ran = 1", inputs={"a": 1, **bad})
    assert session.value("'a' in dir() or 'ran' in dir()") is False


def test_stdin_is_fresh_in_each_run(session):
    session.run("import os, subprocess, sys; line = sys.stdin.readline")
    assert session.value("input()", stdin="one\ntwo\n") == "one"
    assert session.value("sys.stdin.read()") == ""
    assert session.value("line()", stdin="three\n") == "three\n"
    assert session.value("open(0, 'rb').read()", stdin=b"\xff" * 10**6) == b"\xff" * 10**6
    assert session.value("subprocess.check_output('cat')", stdin="four") == b"four"
    assert session.run("exit()")["status"] == "exit"
    assert session.run("input()")["error"]["type"] == "EOFError"


def test_output_that_a_run_closed_is_open_in_the_next(session):
    session.run("import os, sys; sys.stdout.close(); os.close(2)")
    result = session.run("print(1); print(2, file=sys.stderr)")
    assert (result["stdout"], result["stderr"]) == ("1\n", "2\n")


def test_all_output_is_flushed_before_the_reply(session):
    code = "import ctypes, io, sys; print(end='a'); sys.stdout.flush(); ctypes.CDLL(None).printf(b'b')"
    assert session.run(code)["stdout"] == "ab"
    assert session.run("sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print(end='c')")["stdout"] == "c"


def test_lines_outlive_a_crash(session):
    result = session.run("import ctypes, os; print('Python'); ctypes.CDLL(None).puts(b'C'); os.abort()")
    assert (result["status"], result["stdout"]) == ("crashed", "Python\nC\n")


def test_await_keeps_one_loop(server):
    session = server.open(snapshot="manual")
    session.run(
        "import asyncio, contextvars; variable = contextvars.ContextVar('v'); event = asyncio.Event()"
    )
    session.value("task = asyncio.create_task(event.wait()); variable.set(1); await asyncio.sleep(0)")
    assert session.value("variable.get()") == 1
    assert session.value("asyncio.run(asyncio.sleep(0, 2))") == 2
    assert session.value("event.set()\nawait task") is True
    assert frames(session.run("await asyncio.sleep(0)\n1 / 0")) == ['File "<run-6>", line 2, in <module>']


def test_future_flags_reach_later_runs(session):
    assert session.value(
        "from __future__ import annotations\ndef f(x: Missing): pass\nf.__annotations__"
    ) == {"x": "Missing"}
    session.restart()
    assert session.value("def g(x: Missing): pass\ng.__annotations__") == {"x": "Missing"}


def test_source_files_decode_as_in_cpython(session):
    assert session.value(b"\xef\xbb\xbfx = '''\xc3\xa9\r\n'''\r\nx\r\n") == "é\n"
    assert session.value(b"#!/bin/python\n# -*- coding: latin-1 -*-\n'\xe9'") == "é"
    assert session.value("# coding: latin-1\n'é'") == "é"
    for bad in (
        b"'\xe9'",
        b"\n\n'\xe9'",
        b"# coding: nonsense\n1",
        b"\xef\xbb\xbf# coding: latin-1\n1",
        b"1\0",
    ):
        result = session.run(bad)
        assert result["error"]["type"] == "SyntaxError"
        assert "_cellkeep" not in result["error"]["traceback"]


def test_exit_keeps_the_state(session):
    for code, status, stderr in ("", 0, ""), ("3", 3, ""), ("'bye'", 1, "bye\n"):
        result = session.run(f"import sys; x = {status}; sys.exit({code})")
        assert (result["status"], result["exit_code"], result["stderr"]) == ("exit", status, stderr)
        assert session.value("x") == status


def test_nothing_runs_before_a_syntax_error(session):
    error = session.run("x = 1\n(yield)")["error"]
    assert error["type"] == "SyntaxError"
    assert "    (yield)\n" in error["traceback"]
    assert session.value("'x' in dir()") is False


def test_tracebacks_and_getsource_show_earlier_runs_after_a_restore(session):
    source = "def invert(x):\n    return 1 / x\n"
    session.run(source)
    session.restart()
    result = session.run(
        "try:\n    invert(0)\nexcept Exception as e:\n    raise KeyError('k') from e", filename="cell.py"
    )
    assert (result["error"]["type"], result["error"]["message"]) == ("KeyError", "'k'")
    assert frames(result) == [
        'File "cell.py", line 2, in <module>',
        'File "<run-1>", line 2, in invert',
        'File "cell.py", line 4, in <module>',
    ]
    assert "    return 1 / x\n" in result["error"]["traceback"]
    session.restart()
    assert session.value("import inspect; inspect.getsource(invert)") == source


def test_sources_outlast_single_commands(store):
    def run(code):
        command = [CELLKEEP, "run", "--store", store, "--session", "s", "-c", code]
        return subprocess.check_output(command, text=True)

    run("def f(): pass")
    run("import linecache")
    assert run("import inspect; print(end=inspect.getsource(f))") == "def f(): pass\n"


def test_sources_go_with_their_code(server):
    session = server.open(snapshot="manual")
    session.run("def kept():\n    1 / 0")
    for _ in range(300):
        session.run(f"def again(): pass  # {'x' * 10000}")
        session.run(f"again()  # {'y' * 10000}")
    session.call("snapshot")
    assert session.call("history")["generations"][-1]["size"] < 1_000_000
    assert "1 / 0" in session.run("kept()")["error"]["traceback"]


@pytest.mark.parametrize(
    "sabotage",
    [
        "import builtins as b; b.len = b.isinstance = b.__import__ = None; del b.getattr",
        "import sys; sys.stdout = sys.stderr = None; sys.path.clear()",
        "import sys; sys.setrecursionlimit(12)",
        "for name in 'traceback', 'json', 're', 'ast': open(f'{name}.py', 'w').write('1 / 0')",
        "import sys; sys.modules['traceback'] = sys.modules['re'] = None",
    ],
)
def test_the_worker_works_whatever_the_session_has_replaced(server, sabotage):
    session = server.open(snapshot="manual")
    session.value(sabotage)
    assert session.run("[][1]")["error"]["traceback"].startswith(
        'Traceback (most recent call last):\n  File "<run-2>"'
    )
    result = session.run("class Rich:\n    def _repr_html_(self): return '<b>'\nRich()")
    assert result["displays"] == [{"text/html": "<b>"}]
    assert session.call("write_file", path="a", data=b"a")["size"] == 1


def test_a_module_written_a_moment_ago_is_found(session):
    session.value("for n in range(50):\n    open(f'm{n}.py', 'w').close()\n    __import__(f'm{n}')")
    assert session.value("import os; os.path.exists('__pycache__')") is False


def test_a_script_ends_as_in_cpython(session):
    code = """
import atexit, sys, threading, time
atexit.register(print, "atexit")
threading.Thread(target=lambda: (time.sleep(0.05), print("thread"))).start()
left_open = open("out", "w"); left_open.write("flushed")
print(__file__, sys.argv)
1 / 0
"""
    result = session.run(code, script=True, filename="main.py")
    assert (result["status"], result["exit_code"]) == ("error", 1)
    assert sorted(result["stdout"].splitlines()[:2]) == ["main.py ['main.py']", "thread"]
    assert result["stdout"].endswith("atexit\n")
    assert result["stderr"] == result["error"]["traceback"]
    assert session.call("read_file", path="out")["data"] == b"flushed"
    result = session.run("1", script=True)
    assert (result["status"], result["exit_code"], result["value"]) == ("ok", 0, None)
    assert session.run("sys.exit(-1)", script=True)["exit_code"] == 255


def test_a_forked_process_ends_with_its_code(session):
    code = """
import os
if child := os.fork():
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
else:
    links = [f"/proc/self/fd/{fd}" for fd in range(64)]
    print([link for link in links if os.path.lexists(link) and "socket" in os.readlink(link)])
    {ending}
"""
    for ending, status in {"pass": 0, "raise SystemExit(7)": 7, "1 / 0": 1}.items():
        assert session.run(code.replace("{ending}", ending))["stdout"] == "[]\n"
        assert session.value("status") == status


@pytest.mark.parametrize(
    "line",
    ["while True: pass", "sum(range(10**15))", "threading.Event().wait()", "re.match('(a*)*b', 'a' * 99)"],
)
def test_a_timeout_shows_where_the_code_was(session, line):
    session.run(f"import re, threading\ndef stuck():\n    {line}")
    result = session.run("print('begun')\nstuck()", timeout=0.5)
    assert (result["status"], result["stdout"]) == ("timeout", "begun\n")
    assert (
        f'line 2, in <module>\n    stuck()\n  File "<run-1>", line 3, in stuck\n    {line}\n'
        in result["error"]["traceback"]
    )


def test_a_timeout_shows_what_was_awaited(session):
    session.run(
        "import asyncio, time\nasync def wait(): await asyncio.Future()\nasync def block(): time.sleep(99)"
    )
    for line, name in (2, "wait"), (3, "block"):
        session.run("await asyncio.sleep(0)")
        result = session.run(f"await {name}()", timeout=0.5, filename="cell")
        assert frames(result) == [
            'File "cell", line 1, in <module>',
            f'File "<run-1>", line {line}, in {name}',
        ]


def test_forks_of_a_template_share_no_secrets(store):
    preloads = [
        word for name in ("random", "numpy.random", "multiprocessing") for word in ("--preload", name)
    ]
    code = """
import multiprocessing, numpy, random, sys
assert sys.executable.startswith(sys.prefix)
[random.random(), numpy.random.random(), bytes(multiprocessing.current_process().authkey)]
"""
    with Server(store, "--venv", sys.prefix, *preloads) as server:
        first, second = (server.open().value(code) for _ in range(2))
    assert all(one != other for one, other in zip(first, second, strict=True))


def make_venv(folder, version):
    packages = folder / f"lib/python{version}/site-packages"
    packages.mkdir(parents=True)
    (folder / "pyvenv.cfg").write_text(f"version = {version}.0\n")
    return packages


def test_a_virtualenvs_pth_files_take_effect(server, tmp_path):
    venv = tmp_path / "venv"
    packages = make_venv(venv, server.call("hello")["python"].rpartition(".")[0])
    (venv / "extra").mkdir()
    (venv / "extra/by_path.py").write_text("")
    (packages / "by_hook.py").write_text("print('ran')")
    (packages / "a.pth").write_text("../../../extra\nimport by_hook; by_hook.mark = 1\n")
    with Server(tmp_path / "other", "--venv", venv) as other:
        code = (
            "import by_path, by_hook, sys; [sys.prefix, *(path for path in sys.path if '-packages' in path)]"
        )
        assert other.open().value(code) == [str(venv), str(packages)]
    code = "import sys; before = 'by_hook' in sys.modules; import by_hook; before, by_hook.mark"
    assert subprocess.check_output([CELLKEEP, "run", "-c", code, "--venv", venv]) == b"ran\n(False, 1)\n"


def test_a_wrong_virtualenv_is_named(tmp_path):
    make_venv(tmp_path / "old", "3.8")
    for folder, reason in (tmp_path, "is not a virtualenv"), (tmp_path / "old", "is for Python 3.8"):
        done = subprocess.run([CELLKEEP, "run", "-c", "1", "--venv", folder], capture_output=True, text=True)
        assert done.returncode == 2
        assert reason in done.stderr
