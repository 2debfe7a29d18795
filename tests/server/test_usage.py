"""A tenant's totals."""

import json
import subprocess

import pytest

from support import CELLKEEP
from support.listening import Listener, tenant
from support.rpc import Server
from support.waiting import wait_until

BURN = """
import time
def burn(*_):
    end = time.process_time() + 0.1
    while time.process_time() < end: pass
"""
PROBLEM = {"task_id": "t", "prompt": "", "entry_point": "f", "test": "def check(f): f()"}


def stored_usage(store, name):
    command = [CELLKEEP, "usage", "--json", "--store", store, "--tenant", name]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def test_every_kind_of_work_is_counted_for_its_own_tenant(tmp_path):
    library = tmp_path / "library"
    library.mkdir()
    (library / "slow.py").write_text(BURN + "burn()")
    with (
        Listener(tmp_path, tenant("a") + tenant("b"), "--ro-bind", library) as server,
        server.connect("a") as client,
    ):
        session = client.open("s", exact="never")
        # A restore imports it again.
        session.value(f"import sys; sys.path.append('{library}'); import slow; from slow import burn")

        def run_job():
            job = session.call("start", argv=["python", "-c", BURN + "burn()"])["job"]
            wait_until(lambda: not session.call("job_read", job=job, wait=5)["running"])
            session.call("close")

        work = {
            "a run": lambda: session.value("burn()"),
            "a command": lambda: session.call("exec", argv=["python", "-c", BURN + "burn()"]),
            "a job": run_job,
            "waking": lambda: session.call("open", exact="never"),
            "a fork": lambda: session.call("fork"),
            "a crash": lambda: session.run("burn(); import os; os._exit(1)"),
            "grading": lambda: client.call(
                "grade", problem=PROBLEM, sample={"completion": BURN + "f = burn"}
            ),
            "a script": lambda: server.request(
                "POST", "/run_code", {"code": BURN + "burn()", "language": "python"}, name="a"
            ),
        }
        for name, do in work.items():
            before = client.call("usage")
            do()
            after = client.call("usage")
            assert after["cpu"] - before["cpu"] >= 0.1 and after["requests"] > before["requests"], name
        assert after["sessions"] == 2 and after["stored_bytes"] > 0
        assert set(server.request("GET", "/v1/usage", name="b").json.values()) == {0}


def test_a_reused_sandbox_is_not_counted_again(server):
    server.call("grade", problem=PROBLEM, sample={"completion": BURN + "def f(): [burn() for _ in range(5)]"})
    before = server.call("usage")["cpu"]
    for _ in range(4):
        assert server.call("grade", problem=PROBLEM, sample={"completion": "def f(): pass"})["passed"]
    assert server.call("usage")["cpu"] - before < before


def test_only_a_clients_own_work_is_counted(tmp_path):
    with Listener(tmp_path, tenant("a")) as server, server.connect("a") as client:
        client.open("s").value("0")
        server.request("GET", "/readyz")
        server.reload()
        usage = client.call("usage")
        assert (usage["requests"], usage["runs"], usage["workers"]) == (2, 1, 1)
        assert client.call("usage") == usage


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_totals_outlive_a_restart(store, ending):
    with Server(store) as first:
        first.open("s").value(BURN + "burn()")
        first.call("delete", session="s")
        if ending == "kill":
            wait_until(lambda: stored_usage(store, "default")["requests"] == 3)
            first.process.kill()
    with Server(store) as second:
        second.open("t")
        usage = second.call("usage")
        assert (usage["requests"], usage["runs"]) == (4, 1) and usage["cpu"] >= 0.1
