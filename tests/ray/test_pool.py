import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cellkeep
from cellkeep.ray import AsyncPool, Interrupted, Pool
from cellkeep.ray.__main__ import can_be_private
from support import ROOT
from support.examples import run_examples
from support.postgres import Postgres


@pytest.fixture(scope="module")
def postgres(offline):
    with Postgres() as server:
        yield server


def test_a_pool_has_the_clients_api(cluster):
    async def main():
        async with AsyncPool() as pool:
            sessions = [await pool.open() for _ in range(4)]
            printed = []
            for number, session in enumerate(sessions):
                await session.run(
                    "x = f(n); print(x)",
                    inputs={"n": number},
                    functions={"f": lambda n: (n, n)},
                    on_output=lambda _, text: printed.append(text),
                )
            assert "".join(printed) == "(0, 0)\n(1, 1)\n(2, 2)\n(3, 3)\n"
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(sessions[1].run("while True: pass", timeout=600), 0.5)
            await sessions[1].close()
            assert [(await (await session.fork()).run("x[0]")).value for session in sessions] == [0, 1, 2, 3]
            await sessions[0].write_file("big", data := os.urandom(5 << 20))
            assert await sessions[0].read_file("big") == data
            assert len(await pool.sessions()) == 8
        with pytest.raises(cellkeep.Disconnected, match="closed"):
            await sessions[0].run("x")

    asyncio.run(main())
    with pytest.raises(ValueError, match="postgresql://"):
        Pool("a/folder")


def test_sessions_outlive_their_node_and_no_run_is_repeated(cluster, postgres):
    with Pool(postgres.new_store()) as pool, ThreadPoolExecutor() as threads:
        # Sessions alternate between two equal nodes, so one of each pair is on the node that dies.
        idle, busy = ([pool.open() for _ in range(2)] for _ in range(2))
        manual = [pool.open(snapshot="manual") for _ in range(2)]
        for session in idle + busy + manual:
            session.write_file("note", "kept")
            session.run("def count():\n    yield from range(9)\nnumbers = count()\nnext(numbers)").check()

        calls, started, killed = [], threading.Barrier(3), threading.Event()

        def hold():
            calls.append(None)
            started.wait(60)
            killed.wait(60)

        runs = [
            threads.submit(session.run, "next(numbers); hold()", functions={"hold": hold}) for session in busy
        ]
        started.wait(60)
        queued = [threads.submit(session.run, "next(numbers)") for session in busy]
        cluster.kill_second()
        killed.set()

        outcomes = [
            (type(run.exception()), after.result().value) for run, after in zip(runs, queued, strict=True)
        ]
        assert set(outcomes) == {(type(None), 2), (Interrupted, 1)}
        assert len(calls) == 2
        for session in idle:
            assert session.run("next(numbers), open('note').read()").value == (1, "kept")
        failures = [threads.submit(session.run, "next(numbers)").exception() for session in manual]
        assert ["unsaved changes" in str(failure) for failure in failures if failure] == [True]


def test_a_supervisor_that_dies_is_replaced(cluster, postgres):
    with Pool(postgres.new_store(), resource="second") as pool:
        session = pool.open()
        session.run("x = 42")
        pid = cluster.second_processes(named="cellkeep")[0]  # the next is its launcher
        with pytest.raises(Interrupted):
            session.run("x = 0; die()", functions={"die": lambda: os.kill(pid, signal.SIGKILL)})
        assert session.run("x").value == 42


@pytest.mark.skipif(not can_be_private(), reason="the manual starts a private Ray, and this one is too old")
def test_the_manual(cluster, postgres, monkeypatch):
    monkeypatch.setenv("STORE_URL", postgres.new_store())
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    run_examples((ROOT / "docs/ray.md").read_text())
