"""A worker that was compiled against other structs than its Python has either copes, or refuses to start.

Each test changes a copy of CPython's headers, and compiles again the one file that reads the struct.
"""

import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from support import CELLKEEP, ROOT
from support.rpc import Server, refusal

CALLBACKS = """
import atexit, codecs, os, sys
heard = []
atexit.register(lambda: heard.append("exit"))
codecs.register_error("skip", lambda error: ("", error.end))
os.register_at_fork(before=lambda: heard.append("fork"))
sys.addaudithook(lambda event, _: event == "mine" and heard.append("audit"))
"""
USE = """
os.fork() or os._exit(0)
sys.audit("mine")
atexit._run_exitfuncs()
[heard, "a\\xe9".encode("ascii", "skip")]
"""


@pytest.fixture
def rebuilt(tmp_path):
    """Returns a copy of cellkeep in which one source file was compiled with these variables of make."""

    def build(source, *variables):
        folder = tmp_path / "build"
        shutil.copytree(CELLKEEP.parent / "obj", folder / "obj")
        shutil.copy2(CELLKEEP.parent / "python.mk", folder)
        (folder / "obj" / source).with_suffix(".o").unlink()
        command = "make", "-s", f"BUILD={folder}", f"PYTHON={sys.executable}", *variables, "all"
        subprocess.run(command, cwd=ROOT, env={"PATH": "/usr/local/bin:/usr/bin:/bin"}, check=True)
        return folder / "cellkeep"

    return build


def headers_with(tmp_path, words, before):
    """The flag for a copy of the headers that has more words before a member."""
    copy = shutil.copytree(sysconfig.get_path("include"), tmp_path / "include")
    changes = 0
    for header in copy.glob("internal/*.h"):
        text, count = re.subn(
            rf"(?m)^ +{re.escape(before)}", rf"void *added[{words}];\g<0>", header.read_text()
        )
        header.write_text(text)
        changes += count
    assert changes == 1
    return f"CPPFLAGS=-isystem {copy}"


def test_registries_that_have_moved_are_found(tmp_path, store, rebuilt):
    program = rebuilt("worker/snapshot/native/interpreter.c", headers_with(tmp_path, 9, "PyObject *sysdict;"))
    with Server(store, program=program) as server:
        session = server.open()
        session.value(CALLBACKS + "pass")
        session.restart()
        assert session.value(USE) == [["fork", "audit", "exit"], b"a"]


@pytest.mark.parametrize(
    ("source", "words", "before", "reason"),
    [
        ("snapshot/native/interpreter.c", 1000, "PyObject *sysdict;", "interpreter state is"),
        ("snapshot/objects/frame.c", 1, "PyObject *f_globals;", "frames are"),
        ("runtime/stack.c", 1, "PyObject *f_globals;", "coroutines are"),
        ("snapshot/objects/fields.c", 1, "char dk_indices[];", "instances are"),
    ],
)
def test_another_layout_is_refused(tmp_path, store, rebuilt, source, words, before, reason):
    program = rebuilt(f"worker/{source}", headers_with(tmp_path, words, before))
    with Server(store, program=program) as server:
        assert f"whose {reason} laid out differently" in refusal(lambda: server.open().run("1")).message


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_linked_in_interpreter_refuses_an_upgraded_installation(tmp_path, store, rebuilt, is_upgraded):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\necho Python {'3.99.1' if is_upgraded else sys.version.split()[0]}\n")
    python.chmod(0o755)
    flags = f"-isystem {sysconfig.get_path('include')} -DPYTHON_STAMP=0 -DPYTHON_EXECUTABLE='\"{python}\"'"
    with Server(
        store, program=rebuilt("worker/interpreter/compatibility.c", f"PYTHON_CFLAGS={flags}")
    ) as server:
        if is_upgraded:
            assert "now that of Python 3.99.1" in refusal(lambda: server.open().run("1")).message
        else:
            assert server.open().value("1") == 1
