"""Eviction, admission, fairness, slow clients and shutdown."""

import contextlib
import json
import select
import signal
import socket
import threading
import time

import msgpack
import pytest

from support.listening import tenant
from support.processes import peak_memory
from support.rpc import RpcError, refusal
from support.waiting import wait_until

BLOCK = {"code": "import time; print(); time.sleep(600)", "stream": True, "timeout": 900}
PATIENT = "[profile default]\ntimeout = 900\n"


def block(client, name):
    """Starts a run that holds its turn until it is cancelled."""
    client.open(name)
    seen = len(client.notifications)
    number = client.send("run", session=name, **BLOCK)
    while len(client.notifications) == seen:
        client.step()
    return number


def test_an_idle_session_is_saved_evicted_and_woken(listen):
    listener = listen("[server]\nidle_timeout = 0.2\n")
    with listener.connect() as client:
        session = client.open("a", snapshot="manual", limits={"output": 2})
        assert session.run("x = (n for n in range(9)); next(x)")["state"] == "kept"
        wait_until(lambda: listener.metric("workers") == 0)
        result = session.run("print('abc'); next(x)")
        assert (result["value"], result["generation"], result["state"], result["truncated"]) == (
            1,
            1,
            "kept",
            True,
        )


def test_unused_sessions_expire(listen):
    with listen(PATIENT + "[server]\nsession_ttl = 1\n").connect() as client:
        client.open("unused")
        block(client, "used")
        wait_until(lambda: [entry["session"] for entry in client.call("sessions")["sessions"]] == ["used"])


def test_the_memory_budget_evicts_the_least_recently_used(listen):
    listener = listen("[server]\nmemory_budget = 300M\n[profile default]\nmemory = 200M\n")
    with listener.connect() as client:
        sessions = [client.open(f"s{n}", snapshot="manual") for n in range(5)]
        for n, session in enumerate(sessions):
            session.value(f"data = b'{n}' * (60 << 20)")
            assert listener.metric("memory_bytes") <= 300 << 20
        assert listener.metric("workers") <= 2
        assert [session.value("data[-1:]") for session in sessions] == [b"0", b"1", b"2", b"3", b"4"]


CROWDED = (
    "[server]\nmemory_budget = 300M\n[profile default]\nmemory = 200M\n" + tenant("hog") + tenant("other")
)


def fill(session, mebibytes):
    session.value(f"data = b'x' * ({mebibytes} << 20)")
    return session


def test_temporary_sessions_cannot_keep_the_budget_from_another_tenant(listen):
    listener = listen(CROWDED)
    with listener.connect("hog") as hog, listener.connect("other") as other:
        small, large = (fill(hog.open(temporary=True), size) for size in (10, 150))
        assert refusal(hog.open(temporary=True).run, "1").code == "overloaded"
        modest = fill(other.open(temporary=True), 1)
        assert "another tenant" in refusal(large.run, "data").message
        assert small.value("len(data)") == 10 << 20
        fill(large, 150)
        assert refusal(hog.open(temporary=True).run, "1").code == "overloaded"
        assert modest.value("len(data)") == 1 << 20


def test_a_session_kept_busy_cannot_keep_the_budget_from_another_tenant(listen):
    listener = listen(CROWDED)
    with listener.connect("hog") as hog, listener.connect("other") as other:
        session = fill(hog.open("busy"), 150)
        unanswered = msgpack.packb([2, "history", [{"session": "busy"}]]) * 1000

        def batch():
            hog.write(unanswered)
            return hog.send("history", session="busy")

        pending = [batch() for _ in range(8)]
        hog.wait(pending.pop(0))
        opening = other.send("open", session="s")
        deadline = time.monotonic() + 30
        while not select.select([other.socket], [], [], 0)[0]:
            assert time.monotonic() < deadline, "the other tenant is still waiting"
            pending.append(batch())
            hog.wait(pending.pop(0))
        assert other.wait(opening)["session"] == "s"
        assert session.value("len(data)") == 150 << 20


def test_refused_saves_cannot_keep_the_budget_from_another_tenant(listen):
    listener = listen(CROWDED + tenant("full", "max_storage = 1M"))
    with listener.connect("full") as full, listener.connect("other") as other:
        sessions = [full.open(snapshot="manual") for _ in range(2)]
        for session in sessions:
            session.value("import os; data = os.urandom(2 << 20) + b'x' * (53 << 20)")
        opening = other.send("open", session="s")
        deadline = time.monotonic() + 30
        while not select.select([other.socket], [], [], 0)[0]:
            assert time.monotonic() < deadline, "the other tenant is still waiting"
            for session in sessions:
                # Any request makes a session worth another try at eviction.
                refusal(session.call, "export", generation=0)
        assert other.wait(opening)["session"] == "s"
        for session in sessions:
            session.call("delete")


def test_a_session_with_runs_queued_gives_way_and_loses_nothing(listen):
    listener = listen(CROWDED)
    with listener.connect("hog") as hog, listener.connect("other") as other:
        fill(hog.open("busy"), 150)
        hog.send("run", session="busy", code="gate()", functions=["gate"])
        question = hog.read()
        queued = hog.send("run", session="busy", code="len(data)")
        opening = other.send("run", session=other.open(temporary=True).name, code="1")
        wait_until(lambda: listener.metric("requests_waiting") == 2)
        hog.write(msgpack.packb([1, question[1], None, None]))
        assert (other.wait(opening)["value"], hog.wait(queued)["value"]) == (1, 150 << 20)


def test_a_limit_past_the_whole_budget_is_refused(listen):
    with listen("[server]\nmemory_budget = 300M\n").connect() as client:
        assert "budget" in refusal(client.open, "a").message
        assert client.open("a", limits={"memory": 200 << 20}).value("1") == 1


def test_max_workers_makes_sessions_take_turns(listen):
    listener = listen(tenant("a", "max_workers = 2"))
    with listener.connect("a") as client:
        for n in range(8):
            client.send("open", session=f"s{n}", snapshot="manual")
            client.send("run", session=f"s{n}", code=f"x = {n}")
        numbers = [client.send("run", session=f"s{n}", code="x") for n in range(8)]
        assert [client.wait(number)["value"] for number in numbers] == list(range(8))
        assert listener.metric("workers") <= 2
        client.open(temporary=True).run("1")
        client.open(temporary=True).run("1")
        assert refusal(client.open(temporary=True).run, "1").code == "overloaded"


def test_a_tenant_cannot_take_every_turn_and_its_full_queue_is_refused(listen):
    listener = listen(
        PATIENT + "[server]\nmax_running = 2\n" + tenant("loud", "max_queued = 3") + tenant("quiet")
    )
    with listener.connect("loud") as loud, listener.connect("quiet") as quiet:
        waiting = loud.open("waiting", temporary=True)
        block(loud, "one"), block(loud, "two")
        queued = [loud.send("run", session=waiting.name, code=str(n)) for n in range(3)]
        error = refusal(waiting.run, "3")
        assert (error.code, "max_queued" in error.message) == ("overloaded", True)
        reply = listener.request("GET", "/v1/sessions", name="loud")
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert quiet.open().value("'served'") == "served"
        assert listener.metric("requests_running") == 2
        loud.call("cancel", session="one")
        assert [loud.wait(number)["value"] for number in queued] == [0, 1, 2]


def test_turns_alternate_between_tenants(listen):
    listener = listen("[server]\nmemory_budget = 1500M\n" + PATIENT + tenant("a") + tenant("b"))
    with listener.connect("a") as a, listener.connect("b") as b:
        names = {client: [client.open(temporary=True).name for _ in range(4)] for client in (a, b)}
        block(a, "gate")
        sent = [
            (client, client.send("run", session=name, code="1"))
            for client in (a, b)
            for name in names[client]
        ]
        wait_until(lambda: listener.metric("requests_waiting") == 8)
        a.call("cancel", session="gate")
        for client, number in sent:
            client.wait(number)
    lines = [json.loads(line) for line in listener.log.read_text().splitlines() if line.startswith("{")]
    assert "".join(line["tenant"] for line in lines) == "a" + "ba" * 4


def is_dropped(link, drip):
    link.settimeout(0.1)
    for _ in range(1200):
        try:
            link.sendall(drip)
            return link.recv(1) == b""
        except TimeoutError:
            continue
        except ConnectionError:
            return True
    return False


def test_a_slow_or_silent_client_is_dropped_and_a_slow_run_is_not(listen):
    listener = listen("[server]\nclient_timeout = 1\n" + tenant("a"))
    with socket.create_connection(("127.0.0.1", listener.port)) as link:
        link.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
        assert is_dropped(link, b"x")
    with listener.connect() as stranger:
        assert is_dropped(stranger.socket, b"")
    with listener.connect("a") as slow, listener.connect("a") as idle:
        slow.write(msgpack.packb([0, 1, "run", [{"code": "x" * 9999}]])[:40])
        assert is_dropped(slow.socket, b"x")
        idle.open("s")
    for stream in (False, True):
        body = {"code": "import time; print(); time.sleep(1.5); 'done'", "stream": stream}
        assert b'"done"' in listener.request("POST", "/v1/sessions/s/run", body, name="a").body


@pytest.mark.parametrize("front", ["socket", "http"])
def test_a_client_that_reads_nothing_costs_bounded_time_and_memory(listen, front):
    listener = listen(PATIENT + "[server]\nclient_timeout = 1\n")
    flood = {"code": "while True: print('x' * 100_000)", "stream": True}
    with listener.connect() as stalled, contextlib.closing(listener.http()) as link:
        stalled.open("a")
        before = peak_memory(listener.process.pid)
        if front == "socket":
            stalled.send("run", session="a", **flood)
        else:
            link.request(
                "POST", "/v1/sessions/a/run", json.dumps(flood), {"Content-Type": "application/json"}
            )
        wait_until(lambda: listener.metric('requests_total{method="run",outcome="cancelled"}') == 1)
        assert peak_memory(listener.process.pid) < before + (96 << 20)


def test_sigterm_finishes_or_cancels_runs_and_saves_every_session(listen):
    listener = listen(PATIENT + "[server]\ngrace = 3\n")
    with listener.connect() as client:
        client.open("manual", snapshot="manual").run("x = 'unsaved'")
        endless = block(client, "endless")
        client.open("brief")
        brief = client.send("run", session="brief", code="x = ask()", functions=["ask"])
        question = client.read()
        listener.process.send_signal(signal.SIGTERM)
        wait_until(lambda: listener.request("GET", "/readyz").status == 503)
        client.write(msgpack.packb([1, question[1], None, "finished"]))
        assert refusal(client.open, "late").code == "shutting_down"
        assert (client.wait(brief)["state"], client.wait(endless)["status"]) == ("saved", "cancelled")
    assert listener.process.wait(timeout=120) == 0
    with listen().connect() as client:
        assert [client.open(name).value("x") for name in ("manual", "brief")] == ["unsaved", "finished"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_under_load_loses_no_acknowledged_run(listen, ending):
    listener = listen("[server]\nidle_timeout = 0.05\n" + tenant("a", "max_workers = 3"))
    acknowledged = [0] * 6
    refusals = set()

    def count(n):
        with listener.connect("a") as client, contextlib.suppress(EOFError, OSError):
            session = client.open(f"s{n}")
            try:
                for _ in range(100_000):
                    acknowledged[n] = session.value("x = globals().get('x', 0) + 1; x")
            except RpcError as error:
                refusals.add(error.code)

    threads = [threading.Thread(target=count, args=(n,)) for n in range(len(acknowledged))]
    for thread in threads:
        thread.start()
    wait_until(lambda: min(acknowledged) > 5 or refusals)
    time.sleep(0.1)
    listener.process.send_signal(ending)
    for thread in threads:
        thread.join()
    listener.process.wait(timeout=120)
    assert refusals <= {"shutting_down"}
    with listen(tenant("a")).connect("a") as client:
        for n, known in enumerate(acknowledged):
            assert client.open(f"s{n}").value("x") - known in ((0, 1) if ending == signal.SIGKILL else (0,))
