"""A lack of time or memory fails the whole save or restore, and is never committed as a loss."""

import subprocess
import sys

import pytest

from support.rpc import Server, refusal

# The test decides what goes wrong, and when, by writing the file `trouble` beside the library.
LIBRARY = """
import errno, os, time

def meet(stage):
    with open(os.path.join(os.path.dirname(__file__), "trouble")) as file:
        when, _, code = file.read().partition(":")
    if when == stage:
        exec(code)

def wrapped():
    try:
        raise MemoryError
    except MemoryError:
        raise ImportError("the extension did not load")

class Box:
    def __reduce__(self):
        meet("save")
        return make, ()

def make():
    meet("restore")
    return Box()

meet("import")
"""
NO_MEMORY = ["bytearray(1 << 60)", "raise OSError(errno.ENOMEM, 'no room')", "wrapped()"]


@pytest.fixture
def trouble(tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (folder,) = venv.glob("lib/*/site-packages")
    (folder / "boxes.py").write_text(LIBRARY)
    (folder / "trouble").write_text("")
    return folder / "trouble"


@pytest.fixture
def server(store, trouble):
    with Server(store, "--venv", trouble.parents[3]) as running:
        yield running


def assert_whole(session, count=1):
    session.restart()
    result = session.run("[type(box).__name__ for box in held]")
    assert (result["value"], result["lost"]) == (["Box"] * count, [])


@pytest.mark.parametrize("stage", ["import", "restore"])
def test_a_restore_that_lacks_memory_fails_and_keeps_its_generation(session, trouble, stage):
    session.value("import boxes; held = [boxes.Box()]")
    session.restart()
    for failure in NO_MEMORY:
        trouble.write_text(f"{stage}:{failure}")
        error = refusal(session.run, "1")
        assert error.code == "restore_failed"
        assert "generation 1" in error.message and "out of memory" in error.message
    trouble.write_text("")
    assert_whole(session)


def test_a_restore_interrupts_no_value(server, trouble):
    session = server.open(limits={"timeout": 1})
    session.value("import boxes; held = [boxes.Box()]")
    trouble.write_text("restore:ballast = b'x' * (400 << 20); time.sleep(1.5)")
    assert_whole(session)


def test_a_late_tick_of_a_saves_timer_costs_a_restore_nothing(session, trouble):
    """A waiting worker has rehearsed a save."""
    session.value("import boxes; held = [boxes.Box()]")
    trouble.write_text("restore:import _cellkeep_snapshot; _cellkeep_snapshot.tick()")
    assert_whole(session)


@pytest.mark.parametrize("failure", NO_MEMORY)
def test_a_save_that_lacks_memory_keeps_the_state(session, trouble, failure):
    trouble.write_text(f"save:{failure}")
    result = session.run("import boxes; held = [boxes.Box()]; 7")
    assert (result["value"], result["state"], result["generation"], result["lost"]) == (7, "kept", 0, [])
    assert "ran out of memory at the variable 'held'" in result["warnings"][0]
    assert refusal(session.call, "close").code == "limit_exceeded"
    trouble.write_text("")
    assert session.run("pass")["state"] == "saved"
    assert_whole(session)


def test_a_save_that_runs_out_of_time_keeps_the_state(server, trouble):
    session = server.open(limits={"timeout": 5})
    trouble.write_text("save:time.sleep(0.5)")
    result = session.run("import boxes; held = [boxes.Box() for _ in range(100)]")
    assert (result["status"], result["state"], result["lost"]) == ("ok", "kept", [])
    assert "ran out of time at the variable 'held'" in result["warnings"][0]
    trouble.write_text("")
    assert session.run("pass")["state"] == "saved"
    assert_whole(session, 100)


def test_a_reducer_may_grow_with_the_memory_limit(session, trouble):
    trouble.write_text("save:ballast = [b'x' * (1 << 20) for _ in range(400)]; time.sleep(0.1)")
    assert session.run("import boxes; held = [boxes.Box()]")["lost"] == []
    trouble.write_text("")
    assert_whole(session)


def test_the_wall_time_includes_the_save(session, trouble):
    trouble.write_text("save:time.sleep(0.5)")
    assert session.run("import boxes; held = [boxes.Box()]")["usage"]["wall"] >= 0.5
