"""Each way that a run can end badly, and what the session is afterwards."""

import signal

import pytest

from support.rpc import refusal

SET_UP = "x = 'saved'; open('note', 'w').write('saved')"
DAMAGE = "import os; x = 'lost'; os.remove('note'); open('stray', 'w').close(); print('before', flush=True)\n"
CHECK = "import os; [x, open('note').read(), os.listdir()]"

ENDINGS = {
    "wall time": ({"timeout": 2}, "import time; time.sleep(600)", "timeout", None),
    "CPU time": ({"cpu": 0.3, "timeout": 900}, "while True: pass", "timeout", None),
    "CPU time of a child": (
        {"cpu": 0.3, "timeout": 900},
        "os.system('while :; do :; done')",
        "timeout",
        None,
    ),
    "blocked signals": (
        {"timeout": 2},
        "import signal, time; signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
        "time.sleep(600)",
        "timeout",
        None,
    ),
    "stopped": ({"timeout": 2}, "os.kill(os.getpid(), 19)", "timeout", None),
    "memory": (
        {"memory": 128 << 20},
        "hoard = [bytes([n % 256]) * (1 << 20) for n in range(512)]",
        "memory",
        signal.SIGKILL,
    ),
    "segfault": ({}, "import ctypes; ctypes.string_at(0)", "crashed", signal.SIGSEGV),
    "abort": ({}, "os.abort()", "crashed", signal.SIGABRT),
    "killed": ({}, "os.kill(os.getpid(), 9)", "crashed", signal.SIGKILL),
    "abrupt exit": ({}, "os._exit(3)", "crashed", None),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_session_goes_on_from_its_last_snapshot(server, ending):
    limits, code, status, fatal_signal = ENDINGS[ending]
    if ending == "memory" and "watchdog" in server.call("hello")["isolation"]["layers"]:
        pytest.skip("without a cgroup, the allocation fails instead")
    server.open("a").run(SET_UP)
    result = server.open("a", limits=limits).run(DAMAGE + code)
    assert (result["status"], result["signal"]) == (status, fatal_signal)
    assert (result["state"], result["generation"], result["stdout"]) == ("rolled_back", 1, "before\n")
    assert result["exit_code"] == (3 if ending == "abrupt exit" else None)
    assert server.open("a").value(CHECK) == ["saved", "saved", ["note"]]


def test_cancel_rolls_back(server, session):
    session.run(SET_UP)
    number = server.send("run", session="test", code=DAMAGE + "while True: pass", stream=True)
    while not server.notifications:
        server.step()
    assert session.call("cancel") == {"cancelled": True}
    result = server.wait(number)
    assert (result["status"], result["state"], result["stdout"][:6]) == ("cancelled", "rolled_back", "before")
    assert session.value(CHECK) == ["saved", "saved", ["note"]]


def test_cancel_stops_a_run_that_has_not_begun_and_no_later_one(server):
    server.send("open", session="a")
    doomed = server.send("run", session="a", code="while True: pass", timeout=900)
    server.send("cancel", session="a")
    spared = server.send("run", session="a", code="'spared'")
    assert server.wait(doomed)["status"] == "cancelled"
    assert server.wait(spared)["value"] == "spared"
    assert server.call("cancel", session="a") == {"cancelled": False}


def test_a_manual_session_rolls_back_to_its_last_snapshot(server):
    session = server.open("a", snapshot="manual")
    session.run("x = 1")
    session.call("snapshot")
    session.run("x = 2")
    result = session.run("import os; os.abort()")
    assert (result["state"], result["generation"]) == ("rolled_back", 1)
    assert session.value("x") == 1


@pytest.mark.parametrize(("code", "status"), [("1 / 0", "error"), ("raise SystemExit(4)", "exit")])
def test_an_exception_or_exit_keeps_the_state(session, code, status):
    result = session.run(f"x = 'kept'\n{code}")
    assert (result["status"], result["state"]) == (status, "saved")
    session.restart()
    assert session.value("x") == "kept"


def test_a_run_has_a_timeout_of_its_own(session):
    assert session.run("while True: pass", timeout=0.2)["status"] == "timeout"
    assert refusal(session.run, "1", timeout=0).code == "bad_params"


def test_sleep_is_not_cpu_time(server):
    result = server.open("a", limits={"cpu": 0.5}).run("import time; time.sleep(1)")
    assert result["status"] == "ok"
    assert result["usage"]["cpu"] < 0.5 < result["usage"]["wall"]
    assert result["usage"]["memory"] > 0


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_output_keeps_its_head_and_tail(server, stream):
    session = server.open("a", limits={"output": 1000})
    result = session.run(f"import sys; sys.{stream}.write('head' + 'é' * 3_000_000 + 'tail'); None")
    text = result[stream]
    assert (result["status"], result["truncated"], text[:5], text[-5:]) == ("ok", True, "headé", "étail")
    assert 990 <= len(text.encode()) <= 1000
    assert "6000008 bytes" in text
    assert "\ufffd" not in text
    result = session.run(f"sys.{stream}.write('x' * 1000); None")
    assert (result["truncated"], result[stream]) == (False, "x" * 1000)


def test_a_generation_that_will_not_restore_is_reported_and_stays(session):
    session.run("x = 'good'")
    session.run(
        "import copyreg, ipaddress, os\n"
        "copyreg.pickle(ipaddress.IPv4Address, lambda _: (os.abort, ()))\n"
        "bomb = ipaddress.IPv4Address(0)"
    )
    session.restart()
    for _ in range(2):
        error = refusal(session.run, "x")
        assert (error.code, "generation 2" in error.message) == ("restore_failed", True)
    assert [entry["generation"] for entry in session.call("history")["generations"]][-2:] == [1, 2]
    assert session.call("rewind", generation=1)["generation"] == 3
    assert session.value("x") == "good"
