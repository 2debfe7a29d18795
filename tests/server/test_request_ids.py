"""A repeat of a `request_id` gets the first reply, and runs nothing."""

import contextlib
import io
import json
import signal
import tarfile

import pytest

from support import stores
from support.listening import Listener, tenant, token_of
from support.postgres import Postgres
from support.rpc import Server, refusal
from support.waiting import wait_until

TENANTS = tenant("a") + tenant("b")
COUNT = "n = globals().get('n', 0) + 1\nn"


@pytest.fixture(params=["sqlite", "postgres"])
def any_store(request, store):
    if request.param == "sqlite":
        yield store
    else:
        with Postgres() as postgres:
            yield postgres.url()


def archive(**files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def test_each_change_is_made_once_even_across_a_crash(any_store):
    asked = []

    def twice(method, **params):
        params["request_id"] = str(len(asked))
        reply = server.call(method, **params)
        assert server.call(method, **dict(reversed(params.items()))) == reply
        asked.append((method, params, reply))
        return reply

    with Server(any_store) as server:
        name = twice("open")["session"]
        assert twice("run", session=name, code=COUNT)["value"] == 1
        twice("exec", session=name, argv=["sh", "-c", "echo once >>log"])
        twice("write_file", session=name, path="f", data=b"1")
        twice("move_file", session=name, path="f", target="g")
        cursor = twice("write_folder", session=name, data=archive(h=b"2")[:600], more=True)["cursor"]
        twice("write_folder", session=name, data=archive(h=b"2")[600:], cursor=cursor)
        fork = twice("fork", session=name)["session"]
        twice("rewind", session=fork, generation=0)
        twice("delete", session=fork)
        data = server.call("export", session=name)["data"]
        twice("import", session="copy", data=data[:100], more=True)
        twice("import", session="copy", data=data[100:], offset=100)
        twice("start", session=name, argv=["sleep", "60"])
        assert len(server.call("jobs", session=name)["jobs"]) == 1
        before = server.call("sessions")
        assert [entry["session"] for entry in before["sessions"]] == ["copy", name]
        server.process.kill()
    with Server(any_store) as server:
        used = server.call("usage")["requests"]
        for method, params, reply in asked:
            assert server.call(method, **params) == reply
        assert server.call("usage")["requests"] == used
        assert server.call("sessions") == before
        assert "another method or other params" in refusal(server.call, "open", request_id="1").message
        assert server.call("run", session=name, code="n, open('log').read()")["repr"] == "(1, 'once\\n')"


def test_a_job_takes_its_input_once(session):
    job = session.call("start", argv=["wc", "-c"])["job"]
    for _ in range(2):
        session.call("job_write", job=job, data="abc", request_id="w")
    session.call("job_write", job=job, close=True)
    assert session.call("job_read", job=job, wait=60)["stdout"] == b"3\n"


def test_a_repeat_waits_for_the_first_and_keeps_the_order(server, session):
    calls = []
    server.functions["f"] = lambda: calls.append(1)
    params = {"session": "test", "code": f"f()\n{COUNT}", "functions": ["f"], "request_id": "r"}
    numbers = [server.send("run", **params) for _ in range(3)]
    assert session.value(COUNT) == 2
    assert [server.wait(number)["value"] for number in numbers] == [1, 1, 1]
    assert calls == [1]


def test_another_request_with_the_same_id_runs_nothing(session):
    session.call("exec", argv=["true"], env={"A": "1"}, request_id="r")
    for method, params in ("run", {"code": COUNT}), ("exec", {"argv": ["true"], "env": {"A": "2"}}):
        error = refusal(session.call, method, request_id="r", **params)
        assert (error.code, "another method or other params" in error.message) == ("bad_params", True)
    for bad in "", "x" * 256, "a\0", 7:
        assert "'request_id' must" in refusal(session.run, COUNT, request_id=bad).message
    assert session.value(COUNT) == 1


def test_a_refusal_is_forgotten_and_a_failure_is_not(server):
    run = {"session": "late", "code": COUNT, "request_id": "r"}
    assert refusal(server.call, "run", **run).code == "unknown_session"
    assert refusal(server.call, "run", **run, on_timeout="what").code == "bad_params"
    session = server.open("late")
    assert server.call("run", **run)["value"] == 1
    for _ in range(2):
        assert refusal(session.call, "remove_file", path="f", request_id="s").code == "not_found"
        session.call("write_file", path="f", data="")


def test_a_read_is_made_again(session):
    for data in b"1", b"2":
        session.call("write_file", path="f", data=data)
        assert session.call("read_file", path="f", request_id="r")["data"] == data


def test_a_request_that_a_crash_cut_short_is_not_run_again(any_store):
    params = {"session": "s", "code": f"{COUNT}\nf()", "functions": ["f"], "request_id": "r"}
    with Server(any_store) as server, Server(any_store) as other:
        server.open("s")
        server.send("run", **params)
        assert server.read()[2] == "host_call"
        assert refusal(other.call, "run", **params).code == "session_busy"
        server.process.kill()
        server.process.wait()
        wait_until(lambda: refusal(other.call, "run", **params).code == "interrupted")
        assert other.open("s").value(COUNT) == 1


def test_the_commit_itself_marks_the_receipt(store):
    """A trigger refuses the reply, so the store is left as a crash just after the commit would leave it."""
    requests = {
        "open": {},
        "run": {"session": "s", "code": COUNT},
        "fork": {"session": "s", "new": "t"},
        "rewind": {"session": "s", "generation": 1},
        "delete": {"session": "t"},
    }
    with Server(store) as server:
        server.open("s", request_id="first")
        with stores.connect(store) as db:
            db.execute(
                "CREATE TRIGGER t BEFORE UPDATE OF reply ON receipts BEGIN SELECT raise(ABORT, ''); END"
            )
        replies = {name: server.call(name, request_id=name, **params) for name, params in requests.items()}
    with Server(store) as server:
        assert server.call("open", request_id="open")["session"] == replies["open"]["session"]
        errors = [refusal(server.call, name, request_id=name, **requests[name]) for name in [*requests][1:]]
        assert {(error.code, "carried out and saved" in error.message) for error in errors} == {
            ("reply_lost", True)
        }
        assert "(session 't') (generation 1)" in errors[1].message
        assert len(server.call("history", session="s")["generations"]) == 2


def test_the_environment_stays_out_of_the_store(store):
    show = {"argv": ["printenv", "KEY"], "env": {"KEY": "hunter2"}, "request_id": "show"}
    read = {"session": "t", "code": "import os\nos.environ['KEY']", "request_id": "read"}
    with Server(store) as server:
        session = server.open("s")
        assert [session.call("exec", **show)["stdout"] for _ in range(2)] == ["hunter2\n"] * 2
        session.call("exec", argv=show["argv"], request_id="without")
        for number, secret in enumerate(["hunter2", "other"]):
            server.open("t", env={"KEY": secret}, request_id=f"open{number}")
        assert server.call("run", **read)["value"] == "other"
    with stores.connect(store) as db:
        rows = db.execute("SELECT digest, length(reply) > 0 FROM receipts ORDER BY number").fetchall()
    digests, has_reply = zip(*rows, strict=True)
    assert (digests[0], digests[2]) == (digests[1], digests[3])
    assert has_reply == (False, True, True, True, False)
    with Server(store) as server:
        assert refusal(server.call, "exec", session="s", **show).code == "reply_lost"


def test_replies_are_dropped_and_ids_are_not(server, session, store):
    def run(number, size):
        return session.run(f"import os\n{COUNT}\nos.urandom({size} << 20)", request_id=f"{size}-{number}")

    for number in range(12):
        run(number, 3)
    for number in range(2):
        run(number, 40)
    with stores.connect(store) as db:
        assert 20 << 20 < db.execute("SELECT sum(length(reply)) FROM receipts").fetchone()[0] <= 32 << 20
    assert (len(run(11, 3)["value"]), len(run(1, 40)["value"])) == (3 << 20, 40 << 20)
    for size in 3, 40:
        error = refusal(run, 0, size)
        assert (error.code, "carried out, but its reply is no longer kept" in error.message) == (
            "reply_lost",
            True,
        )
    assert session.value("n") == 14


def test_the_store_keeps_so_many_ids(server, session, store):
    session.run("", request_id="old")
    session.run("", request_id="new")
    with stores.connect(store) as db:
        db.execute("UPDATE receipts SET number = 65536 WHERE id = 'new'")
        session.run("", request_id="newest")
        assert db.execute("SELECT id FROM receipts ORDER BY number").fetchall() == [("new",), ("newest",)]


def test_only_a_stored_session_with_an_id_touches_the_table(server, store):
    server.open("stored").run(COUNT)
    temporary = server.open("temporary", temporary=True, request_id="o")
    assert [temporary.value(COUNT, request_id="r") for _ in range(2)] == [1, 1]
    with stores.connect(store) as db:
        assert db.execute("SELECT 1 FROM sqlite_master WHERE name = 'receipts'").fetchall() == []


def test_the_header_is_the_id_and_each_tenant_has_its_own(listen):
    listener = listen(TENANTS)

    def post(name, path, body, key="k"):
        return listener.request(
            "POST", f"/v1/sessions{path}", body, name=name, headers={"Idempotency-Key": key}
        )

    for name, code in ("a", COUNT), ("b", COUNT + " + 10"):
        post(name, "", {"session": "s"}, "o")
        first, second = (post(name, "/s/run", {"code": code}) for _ in range(2))
        assert first.body == second.body
        assert first.json["value"] == (1 if name == "a" else 11)
    with listener.connect("a") as peer:
        assert peer.call("run", session="s", code=COUNT, request_id="k")["value"] == 1
    assert post("a", "/s/run", {"code": COUNT, "request_id": "k"}).json["value"] == 1
    assert "differ" in post("a", "/s/run", {"code": COUNT, "request_id": "l"}).json["error"]["message"]
    assert listener.metric('requests_total{method="run",outcome="ok"}') == 2


def test_a_long_upload_is_one_request(listen):
    listener = listen()
    listener.request("POST", "/v1/sessions", {"session": "s"})
    replies = [
        listener.request("PUT", "/v1/sessions/s/folder", archive(f=data), headers={"Idempotency-Key": "k"})
        for data in (bytes(9 << 20), bytes(9 << 20), b"1" + bytes((9 << 20) - 1))
    ]
    assert [reply.status for reply in replies] == [200, 200, 400]
    assert len(listener.request("GET", "/v1/sessions/s/history").json["generations"]) == 1


def leave(listener, code, **params):
    """Starts a streamed run, and hangs up once it has printed."""
    body = {"code": f"print(flush=True)\n{code}", "stream": True, "request_id": "r", **params}
    link = listener.http()
    link.request("POST", "/v1/sessions/s/run", json.dumps(body), {"Content-Type": "application/json"})
    with link.getresponse() as reply:
        reply.readline()
    link.close()
    return {"session": "s", **body}


def test_a_run_outlives_its_connection_unless_it_needs_one(listen):
    listener = listen("[server]\nclient_timeout = 1\n")
    with listener.connect() as peer:
        peer.open("s")
        params = leave(listener, f"import time\ntime.sleep(1.2)\n{COUNT}")
        assert peer.call("run", session="s", code="n")["value"] == 1
        assert peer.call("run", **params)["value"] == 1
        params = leave(listener, "while True: print('x' * 9999)", request_id="flood")
        wait_until(lambda: listener.metric('requests_total{method="run",outcome="cancelled"}') == 1)
        assert peer.call("run", **params)["status"] == "cancelled"


@pytest.mark.parametrize("repeats", [True, False])
def test_a_rollback_is_told_once_to_whoever_comes_first(listen, repeats):
    listener = listen()
    with listener.connect() as peer:
        session = peer.open("s", snapshot="manual")
        session.run("x = 1")
        params = leave(listener, "import time\ntime.sleep(60)", timeout=0.5)
        wait_until(lambda: listener.metric('requests_total{method="run",outcome="timeout"}') == 1)
        if not repeats:
            assert "back at generation 0" in refusal(session.run, "x").message
        assert peer.call("run", **params)["state"] == "rolled_back"
        assert session.value("'x' in globals()") is False


def test_a_refusal_at_shutdown_is_forgotten(tmp_path):
    run = {"session": "s", "code": COUNT, "request_id": "r"}
    with Listener(tmp_path, "[server]\ngrace = 60\n") as listener, listener.connect() as peer:
        peer.open("s")
        peer.send("run", session="s", code="f()", functions=["f"])
        assert peer.read()[2] == "host_call"
        listener.process.send_signal(signal.SIGTERM)
        wait_until(lambda: listener.request("GET", "/readyz").status == 503)
        assert refusal(peer.call, "run", **run).code == "shutting_down"
    with Listener(tmp_path) as listener, listener.connect() as peer:
        assert peer.call("run", **run)["value"] == 1


def test_a_removed_tenant_keeps_the_unsaved_state_of_a_run_with_an_id(listen):
    listener = listen(TENANTS)
    with listener.connect("a") as peer:
        peer.open("s", snapshot="manual").run("x = 1")
    body = {"code": "print(flush=True)\nwhile True: pass", "stream": True, "request_id": "r"}
    headers = {"Authorization": f"Bearer {token_of('a')}", "Content-Type": "application/json"}
    with contextlib.closing(listener.http()) as link:
        link.request("POST", "/v1/sessions/s/run", json.dumps(body), headers)
        reply = link.getresponse()
        reply.readline()
        listener.reload(tenant("b"))
        assert json.loads(reply.readlines()[-1])["result"]["state"] == "kept"
    listener.reload(TENANTS)
    with listener.connect("a") as peer:
        assert peer.call("run", session="s", code="x")["value"] == 1


def test_a_large_reply_is_not_copied_for_every_repeat_at_once(server):
    session = server.open("s", temporary=True)
    params = {"session": "s", "code": f"f()\n{COUNT}\nbytes(22 << 20)", "functions": ["f"], "request_id": "r"}
    numbers = [server.send("run", **params) for _ in range(4)]
    server.functions["f"] = lambda: None
    assert [refusal(server.wait, number).code for number in numbers[:2]] == ["overloaded"] * 2
    numbers.append(server.send("run", **params))
    assert [len(server.wait(number)["value"]) for number in numbers[2:]] == [22 << 20] * 3
    assert session.value("n") == 1


def test_a_param_of_very_many_values_is_compared_to_its_end(session):
    def run(last):
        return session.run(COUNT, inputs={"many": [0] * 70_000 + [last]}, request_id="r")

    assert [run(1)["value"], run(1)["value"], refusal(run, 2).code] == [1, 1, "bad_params"]


def test_a_request_that_a_shutdown_kept_from_beginning_is_served_by_the_next_supervisor(tmp_path):
    config = "[server]\ngrace = 0\n" + TENANTS
    with Listener(tmp_path, config) as server, server.connect("a") as client:
        client.open("s")
        running = client.send("run", session="s", code="print(flush=True)\nwhile True: pass", stream=True)
        queued = client.send("run", session="s", code=COUNT, request_id="queued")
        client.call("info", session="s")
        wait_until(lambda: client.notifications or client.step())
        server.process.send_signal(signal.SIGTERM)
        assert "shutting down" in client.wait(running)["warnings"][0]
        assert refusal(client.wait, queued).code == "shutting_down"
        server.process.wait()
    with Listener(tmp_path, config) as server, server.connect("a") as client:
        assert client.call("run", session="s", code=COUNT, request_id="queued")["value"] == 1
