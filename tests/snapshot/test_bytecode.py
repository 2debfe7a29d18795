"""A library that was installed without bytecode is compiled once in a session, and not at each restore."""

import os

import pytest

from support.libraries import Libraries
from support.snapshots import export

SAMPLE = "def answer(): return {}"
# A preload that counts a worker's compilations, in an attribute of a function, which no snapshot keeps.
SPY = """
from _frozen_importlib_external import SourceLoader
def compiled(): return compiled.count
def _counting(self, source, path, *rest, original=SourceLoader.source_to_code):
    compiled.count += path.endswith("/sample.py")
    return original(self, source, path, *rest)
compiled.count, SourceLoader.source_to_code = 0, _counting
"""
CHECK = "import sample, spy; [sample.answer(), spy.compiled()]"


@pytest.fixture
def libraries(tmp_path, store):
    libraries = Libraries(tmp_path, store)
    libraries.write("sample", SAMPLE.format(1))
    libraries.write("spy", SPY)
    return libraries


def test_each_session_compiles_it_once(libraries):
    before = sorted(libraries.venv.rglob("*"))
    with libraries.server("--preload", "spy") as server:
        session = server.open()
        assert session.value(CHECK) == [1, 1]
        for _ in range(2):
            session.restart()
            assert session.value(CHECK) == [1, 0]
        assert server.open().value(CHECK) == [1, 1]
    assert sorted(libraries.venv.rglob("*")) == before


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(libraries):
    file = libraries.packages / "sample.py"
    status = file.stat()
    with libraries.server("--preload", "spy") as server:
        session = server.open()
        session.value(CHECK)
        file.write_text(SAMPLE.format(2))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        for compilations in 1, 0:
            session.restart()
            assert session.value(CHECK) == [2, compilations]
        assert export(session).count(bytes(file)) == 1


def test_a_snapshot_holds_none_for_a_preload(libraries):
    with libraries.server("--preload", "sample") as server:
        session = server.open()
        session.value("import sample, spy")
        snapshot = export(session)
    assert [name in snapshot for name in (b"/sample.py", b"/spy.py")] == [False, True]
