"""Cancelling, Ctrl-C, closing and dying."""

import asyncio
import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cellkeep
from support import ROOT
from support.waiting import wait_until

STALL = "started()\nimport time\ntime.sleep(600)"


def stall(pool, session):
    started = threading.Event()
    future = pool.submit(session.run, STALL, functions={"started": started.set}, timeout=600)
    assert started.wait(60)
    return future


def test_cancelling_a_task_cancels_its_run_and_no_other(store):
    async def main():
        started, release = asyncio.Event(), asyncio.Event()

        async def hold():
            started.set()
            await release.wait()

        async with cellkeep.AsyncSupervisor(store) as supervisor:
            session = await supervisor.open(limits={"timeout": 600})
            await session.run("log = []")
            codes = [
                "log.append(0); hold()",
                "log.append(1)",
                "log.append(2); hold()\nwhile True: pass",
                "log + [3]",
            ]
            tasks = [asyncio.create_task(session.run(code, functions={"hold": hold})) for code in codes]
            await started.wait()
            tasks[1].cancel()
            started.clear()
            release.set()
            await started.wait()
            tasks[2].cancel()
            assert (await tasks[0]).ok
            assert (await tasks[3]).value == [0, 3]

    asyncio.run(main())


def test_a_cancel_that_overtakes_its_run_is_sent_again(impostor):
    answers = iter([False, True])

    def cancel(number, _):
        found = next(answers)
        run = impostor.reply(impostor.requests[2][0], {}) if found else b""
        return impostor.reply(number, {"cancelled": found}) + run

    output = b"\x93\x02\xa6output\x91\x83\xa7session\xa4test\xa6stream\xa6stdout\xa4data\xa0"
    impostor.methods |= {"run": lambda *_: output, "cancel": cancel}
    with pytest.raises(ZeroDivisionError):
        impostor.session.run("", on_output=lambda *_: 1 / 0)
    impostor.supervisor.open("test")
    assert [method for _, method, _ in impostor.requests[2:]] == ["run", "cancel", "cancel", "open"]


def test_cancel_from_another_thread(session):
    assert session.cancel() is False
    with ThreadPoolExecutor() as pool:
        running = stall(pool, session)
        assert session.cancel() is True
        assert running.result().status == "cancelled"


def test_ctrl_c_cancels_the_run_and_spares_the_supervisor(store):
    program = f"""
import cellkeep, sys
session = cellkeep.Supervisor(sys.argv[1]).open()
session.run("x = 42")
try:
    session.run({STALL!r}, functions={{"started": lambda: print("started", flush=True)}}, timeout=600)
except KeyboardInterrupt:
    print(session.run("x").value)
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "client")}
    command = [sys.executable, "-c", program, store]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, process_group=0) as process:
        assert process.stdout.readline() == b"started\n"
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.stdout.read() == b"42\n"
    assert process.returncode == 0


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_ctrl_c_at_any_call_leaves_the_session_usable(supervisor):
    """A profiler is told of the places where Python looks for signals: entering and leaving functions."""
    session = supervisor.open(snapshot="manual")

    def interrupt(frame, event, _):
        if event in ("call", "c_return") and next(countdown) == 0:
            raise KeyboardInterrupt

    for place in itertools.count():
        countdown = itertools.count(place, -1)
        try:
            sys.setprofile(interrupt)
            session.run("0")
            break
        except KeyboardInterrupt:
            assert session.run("1").value == 1
        finally:
            sys.setprofile(None)
    assert place > 50


def test_closing_cancels_the_runs(supervisor, session):
    with ThreadPoolExecutor() as pool:
        running = stall(pool, session)
        supervisor.close()
        assert running.result().status == "cancelled"
    with pytest.raises(cellkeep.Disconnected, match="was closed"):
        session.run("1")


def test_a_supervisor_that_dies_fails_every_waiting_thread(supervisor, session):
    with ThreadPoolExecutor(8) as pool:
        waiting = [stall(pool, session), stall(pool, supervisor.open()), pool.submit(session.run, "1")]
        os.kill(supervisor.pid, signal.SIGSTOP)
        waiting.append(pool.submit(supervisor.open, "unread" * 1_000_000))
        os.kill(supervisor.pid, signal.SIGKILL)
        waiting.append(pool.submit(supervisor.sessions))
        for future in waiting:
            with pytest.raises(cellkeep.Disconnected, match=r"died \(Killed\)"):
                future.result()


def test_a_supervisor_that_dies_fails_every_waiting_task(store):
    async def main():
        async with cellkeep.AsyncSupervisor(store) as supervisor:
            session = await supervisor.open()
            die = {"started": lambda: os.kill(supervisor.pid, signal.SIGKILL)}
            runs = [session.run(STALL, functions=die) for _ in range(5)]
            return await asyncio.gather(*runs, return_exceptions=True)

    assert [type(outcome) for outcome in asyncio.run(main())] == [cellkeep.Disconnected] * 5


def test_the_exception_carries_the_supervisors_stderr(store):
    with pytest.raises(cellkeep.Disconnected, match=r"(?s)status 2.*--no-such-option") as caught:
        cellkeep.Supervisor(store, arguments=["--no-such-option"])
    assert "--no-such-option" in caught.value.stderr


def test_what_cannot_be_reached_is_named(store, tmp_path):
    with pytest.raises(cellkeep.Disconnected, match=r"cannot start .*missing"):
        cellkeep.Supervisor(store, executable=tmp_path / "missing")
    with pytest.raises(cellkeep.Disconnected, match=r"cannot connect to .*missing"):
        cellkeep.Supervisor.connect(tmp_path / "missing")
    with pytest.raises(cellkeep.BadRequest, match="cannot preload missing"):
        cellkeep.Supervisor(store, preload=["missing"])


def test_a_peer_that_speaks_something_else_is_dropped(impostor):
    impostor.methods["run"] = lambda *_: b"HTTP/1.1 400 Bad Request\r\n"
    with pytest.raises(cellkeep.Disconnected, match="does not speak"):
        impostor.session.run("")


def test_a_forgotten_supervisor_exits(store):
    supervisor = cellkeep.Supervisor(store)
    process = f"/proc/{supervisor.pid}"
    assert os.path.exists(process)
    del supervisor
    gc.collect()
    wait_until(lambda: not os.path.exists(process))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_harms_nothing(supervisor, session):
    if (child := os.fork()) == 0:
        try:
            supervisor.close()
            session.run("1")
        except cellkeep.Disconnected as failure:
            os._exit(0 if "fork" in str(failure) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert session.run("1").value == 1
