"""Staging a package into a session, and calling it there."""

import importlib.util
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support.rpc import RpcError, Server


def call(session, ref, *paths, **params):
    return session.call("call", ref=ref, paths=[str(path) for path in paths], **params)


def value(session, ref, *paths, **params):
    result = call(session, ref, *paths, **params)
    assert result["status"] == "ok", result
    return result["value"]


def test_sync_and_async_functions_take_plain_arguments(session, tree):
    source = """
import asyncio
class Task:
    @staticmethod
    def add(a, b=0):
        print("adding")
        return a + b
async def later(x):
    return await asyncio.sleep(0, x)
"""
    root = tree({"m.py": source})
    result = call(session, "m:Task.add", root, args=[1], kwargs={"b": 2})
    assert (result["value"], result["repr"], result["stdout"], result["state"]) == (
        3,
        "3",
        "adding\n",
        "saved",
    )
    assert value(session, "m:later", root, args=["x"]) == "x"
    assert value(session, "os.path:join", args=["a", "b"]) == "a/b"
    assert session.value("[name for name in dir() if name[0] != '_']") == []


def test_failures_of_the_code_are_results(session, tree):
    root = tree(
        {
            "m.py": "def spin():\n    while True: pass",
            "bad/__init__.py": "\n1 / 0",
            "needy.py": "import absent_library",
        }
    )
    assert call(session, "m:gone", root)["error"]["type"] == "AttributeError"
    traceback = call(session, "bad:f", root)["error"]["traceback"]
    assert traceback.count("  File") == 1
    assert 'bad/__init__.py", line 2, in <module>\n    1 / 0\n' in traceback
    message = call(session, "needy:f", root)["error"]["message"]
    assert "'absent_library'" in message
    assert "--venv" in message
    result = call(session, "m:spin", root, timeout=0.5)
    assert result["status"] == "timeout"
    assert "while True: pass" in result["error"]["traceback"]


def test_package_code_runs_only_in_the_session_which_sees_only_the_package(session, tree):
    source = """
import os, pathlib
print("imported")
pathlib.Path("mark").touch()
def look(*paths):
    home = pathlib.Path(__file__).parents[1]
    return [sorted(str(path.relative_to(home)) for path in home.rglob("*")), [*filter(os.path.exists, paths)]]
"""
    root = tree(
        {"pkg/__init__.py": source, "pkg/data.txt": "", "pkg/.env": "", ".env": "", "answers.json": ""}
    )
    before = sorted(root.rglob("*"))
    result = call(session, "pkg:look", root, args=[str(path) for path in before])
    assert result["value"] == [["pkg", "pkg/__init__.py", "pkg/data.txt"], []]
    assert result["stdout"] == "imported\n"
    assert session.call("read_file", path="mark")["size"] == 0
    assert sorted(root.rglob("*")) == before


def test_staged_code_belongs_to_the_snapshot(session, tree):
    source = """
print("imported")
made = []
class Point:
    def norm(self): return 5
def make():
    made.append(Point())
    return len(made)
"""
    root = tree({"pkg/__init__.py": source, "pkg/late.py": "x = 1"})
    assert value(session, "pkg:make", root) == 1
    session.run("import pkg; point = pkg.made[0]")
    session.restart()
    assert value(session, "pkg:make", root) == 2
    shutil.rmtree(root)
    session.restart()
    result = session.run("import pkg.late; [point.norm(), isinstance(point, pkg.Point), pkg.late.x]")
    assert (result["value"], result["stdout"], result["lost"]) == ([5, True, 1], "", [])
    assert value(session, "pkg:make") == 3


def test_an_edit_is_seen_by_the_next_call(session, tree):
    root = tree(
        {
            "m.py": "from dep import word\ndef f(): return word",
            "dep.py": "word = 'one'",
            "other.py": "import itertools\nf = itertools.count().__next__",
        }
    )
    assert (value(session, "m:f", root), value(session, "other:f", root)) == ("one", 0)
    before = (root / "dep.py").stat()
    tree({"dep.py": "word = 'two'"})
    os.utime(root / "dep.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (value(session, "m:f", root), value(session, "other:f", root)) == ("two", 1)
    (root / "dep.py").unlink()
    tree({"dep/__init__.py": "word = 'six'"})
    session.restart()
    assert value(session, "m:f", root) == "six"


@pytest.mark.parametrize("layout", ["", "src"])
def test_a_real_package(session, tree, layout):
    root = tree({"pyproject.toml": ""})
    package = root / layout / "packaging"
    shutil.copytree(Path(importlib.util.find_spec("packaging").origin).parent, package)
    assert value(session, "packaging.utils:canonicalize_name", root, args=["A_b.C"]) == "a-b-c"
    with (package / "utils.py").open("a") as source:
        source.write("\ncanonicalize_name = str.upper\n")
    assert value(session, "packaging.utils:canonicalize_name", root, args=["A_b.C"]) == "A_B.C"


def test_a_zip_and_large_data_arrive_unchanged(session, tree):
    data = os.urandom(5 << 20)
    archive = tree({}) / "lib.zip"
    with zipfile.ZipFile(archive, "w") as bundle:
        bundle.writestr(
            "pkg/__init__.py", "import pkgutil\ndef read(name): return pkgutil.get_data('pkg', name)"
        )
        bundle.writestr("pkg/data", data)
        bundle.writestr("pkg/empty", b"")
        bundle.writestr("pkg/../escape.py", b"")
    assert value(session, "pkg:read", archive, args=["data"]) == data
    assert value(session, "pkg:read", archive, args=["empty"]) == b""
    assert call(session, "pkg:read", archive, args=["../escape.py"])["error"]["type"] == "FileNotFoundError"


def test_a_distribution_can_be_included(session, tree):
    root = tree(
        {
            "pkg.py": "from importlib.metadata import version",
            "pkg-1.5.dist-info/METADATA": "Name: pkg\nVersion: 1.5\n",
        }
    )
    assert value(session, "pkg:version", root, args=["pkg"], include=["pkg-*.dist-info"]) == "1.5"


def test_warnings_reach_the_result(session, tree):
    root = tree({"pkg/__init__.py": "f = int"})
    os.mkfifo(root / "pkg/pipe")
    assert call(session, "pkg:f", root)["warnings"] == [
        f"{root}/pkg/pipe is a pipe, socket or device, and was skipped"
    ]


@pytest.mark.parametrize(
    ("more", "filled"),
    [
        ({"pkg/big": "x" * (3 << 20)}, 0),
        ({f"pkg/{n}": "" for n in range(200)}, 0),
        ({"pkg/fits_alone": "x" * (1 << 20)}, 3 << 19),
    ],
    ids=["disk", "files", "disk-in-use"],
)
def test_a_package_past_a_limit_changes_nothing(server, tree, more, filled):
    session = server.open(limits={"disk": 2 << 20, "files": 100})
    root = tree({"pkg/__init__.py": "def f(): return 'old'"})
    session.call("write_file", path="filler", data=bytes(filled))
    generation = call(session, "pkg:f", root)["generation"]
    tree({"pkg/__init__.py": "def f(): return 'new'", **more})
    with pytest.raises(RpcError, match="limit_exceeded"):
        call(session, "pkg:f", root)
    result = session.run(
        "import os, pkg; [pkg.f(), os.listdir(pkg.__path__[0]), os.listdir(pkg.__path__[0] + '/..')]"
    )
    assert (result["value"], result["generation"]) == (["old", ["__init__.py"], ["pkg"]], generation + 1)


@pytest.mark.parametrize(
    ("setup", "files", "ref"),
    [
        ("import colorsys", {"colorsys.py": "f = int"}, "colorsys:f"),
        ("import colorsys", {"colorsys.py": "", "m.py": "import colorsys\nf = int"}, "m:f"),
        ("open('m.py', 'w').write('f = str'); import m", {"m.py": "f = int"}, "m:f"),
        ("open('ns.py', 'w').write('')", {"ns/m.py": "f = int"}, "ns.m:f"),
        ("open('colorsys.py', 'w').write('f = str')", {}, "colorsys:f"),
    ],
)
def test_a_name_that_would_reach_other_code_is_refused(session, tree, setup, files, ref):
    session.value(setup)
    with pytest.raises(RpcError, match="name_clash"):
        call(session, ref, tree(files))


def test_one_name_from_two_folders(session, tree):
    root = tree({"A/m.py": "f = int", "moved/m.py": "f = int", "B/m.py": "f = str"})
    assert value(session, "m:f", root / "A") == value(session, "m:f", root / "moved") == 0
    with pytest.raises(RpcError, match=f"name_clash.*{root}/B/m.py.*{root}/A/m.py"):
        call(session, "m:f", root / "B")


def test_staged_code_comes_before_the_workspace_and_imports_from_the_virtualenv(tree, store):
    root = tree({"m.py": "import msgpack\ndef f(): return msgpack.packb(1)"})
    with Server(store, "--venv", sys.prefix) as server:
        session = server.open()
        session.call("write_file", path="m.py", data="f = str")
        assert value(session, "m:f", root) == value(session, "msgpack:packb", root, args=[1]) == b"\1"


def test_a_call_can_be_cancelled_at_any_step(server, session, tree):
    root = tree({"m.py": "import time\ndef f(): time.sleep(99)\ng = int"})
    for round_trips in range(0, 200, 25):
        number = server.send("call", session=session.name, ref="m:f", paths=[str(root)])
        for _ in range(round_trips):
            server.call("sessions")
        session.call("cancel")
        assert server.wait(number)["status"] == "cancelled"
    assert value(session, "m:g", root) == 0
