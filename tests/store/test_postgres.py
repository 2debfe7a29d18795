"""The PostgreSQL store, on a real server."""

import contextlib
import os
import select
import signal
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from support import CELLKEEP
from support.listening import Listener, tenant
from support.postgres import PASSWORD, free_port
from support.rpc import RpcError, Server, Session, refusal
from support.waiting import wait_until

SHORT_LEASE = "?options=-ccellkeep.lease_seconds%3D1"


@pytest.fixture
def store(postgres):
    return postgres.new_store()


def attempt(action, *tolerated):
    try:
        return action()
    except RpcError as error:
        assert error.code in tolerated, error
        assert PASSWORD not in error.message
        return None


def take(server, name):
    return wait_until(lambda: attempt(lambda: server.open(name), "session_busy", "store_unavailable"))


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Relay:
    """Passes connections on to the database, and can lose its answer to a commit, or stall a large write."""

    def __init__(self, port):
        self.target = ("127.0.0.1", port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.marker = None  # the transaction that holds these bytes is the one to disturb
        self.stall = False
        self.cut_off = False  # new connections go nowhere
        self.disturbed = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self.listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        if self.cut_off:
            client.close()
            return
        with client, socket.create_connection(self.target) as database, contextlib.suppress(OSError):
            marked = False
            while data := (source := select.select([client, database], [], [])[0][0]).recv(1 << 16):
                if source is database:
                    client.sendall(data)
                    continue
                if self.marker and self.marker in data:
                    marked, self.marker = True, None
                if marked and self.stall:
                    database.sendall(data[: data.rindex(b"stall") if b"stall" in data else 1])
                    self.disturbed.set()
                    while database.recv(1 << 16):
                        pass
                    return
                database.sendall(data)
                if marked and b"COMMIT" in data:
                    answer = b""
                    while b"COMMIT" not in answer:
                        answer += database.recv(1 << 16)
                    return


@pytest.fixture
def relay(postgres):
    with contextlib.closing(Relay(postgres.port)) as running:
        yield running


@pytest.mark.parametrize(
    "suite",
    [
        "test_store",
        "test_store_chunks",
        "test_store_format",
        "test_store_pins",
        "test_store_quota",
        "test_store_sharing",
    ],
)
def test_the_store_suite_passes(store, suite):
    program = CELLKEEP.parent / "unit" / suite
    if not program.exists():
        pytest.skip(f"{program} is not built: run make test-unit")
    done = subprocess.run(
        [program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"CELLKEEP_TEST_POSTGRES": store},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_store_without_counters_of_rows_is_counted_on_a_second_connection(postgres, store, tmp_path):
    with Listener(tmp_path, tenant("a"), store=store) as listener, listener.connect("a") as client:
        for number in range(10):
            client.open(f"s{number}")
    postgres.sql("DROP TABLE cellkeep.row_usage")
    limited = tenant("a", "max_storage = 21K")
    with Listener(tmp_path, limited, store=store) as listener, listener.connect("a") as client:
        assert refusal(client.open, "new").code == "limit_exceeded"
        Session(client, "s0").call("delete")
        assert client.open("new").name == "new"


def test_a_session_goes_on_after_its_supervisor_is_killed(store, server):
    # With leases of an hour, only noticing the death can free the session in time.
    with Server(store + "?options=-ccellkeep.lease_seconds%3D3600") as first:
        session = first.open("s")
        session.value("def square(n): return n * n\nsquares = (square(n) for n in range(9))")
        session.value("with open('log.txt', 'w') as log: print(next(squares), next(squares), file=log)")
        with pytest.raises(RpcError, match="session_busy"):
            server.open("s")
        first.process.kill()
    session = take(server, "s")
    session.value("with open('log.txt', 'a') as log: print(next(squares), square(5), file=log)")
    assert session.call("read_file", path="log.txt")["data"] == b"0 1\n4 25\n"


def test_a_paused_former_owner_cannot_write(store, server):
    with Server(store + SHORT_LEASE) as former:
        taken, untouched = former.open("taken"), former.open("untouched")
        taken.run("x = 'first'")
        untouched.run("y = 1")
        with paused(former.process.pid):
            current = take(server, "taken")
            current.run("x = 'current'")
        with pytest.raises(RpcError, match="lease_lost"):
            taken.run("x = 'stale'")
        with pytest.raises(RpcError, match="session_busy"):
            taken.run("x")
        assert untouched.run("y += 1")["state"] == "saved"
        current.call("close")
        assert taken.value("x") == "current"
        assert "x = 'stale'" not in [entry["code"] for entry in taken.call("history")["generations"]]


def test_an_owner_that_stalls_halfway_through_a_write_does_not_keep_the_session(postgres, store, relay):
    with Server(postgres.url(relay.port) + SHORT_LEASE) as former, Server(store + SHORT_LEASE) as other:
        former.open("s").run("x = 1")
        relay.marker, relay.stall = b"stall", True
        request = former.send("run", session="s", code="x = 'stall'")
        assert relay.disturbed.wait(60)
        # An owner that reconnected would renew its lease, and rightly keep the session.
        relay.cut_off = True
        assert take(other, "s").value("x") == 1
        with pytest.raises(RpcError, match="store_unavailable"):
            former.wait(request)


def test_an_idle_owner_keeps_its_lease(postgres, store, server):
    with Server(store + "?options=-ccellkeep.lease_seconds%3D3") as owner:
        owner.open("s")
        renewal = "SELECT renewed FROM cellkeep.holders WHERE id IN (SELECT holder FROM cellkeep.sessions)"
        seen = set()
        wait_until(lambda: seen.add(postgres.sql(renewal)) or len(seen) == 3)
        with pytest.raises(RpcError, match="session_busy"):
            server.open("s")


def test_a_commit_whose_answer_is_lost_is_not_called_saved_and_spoils_nothing(postgres, store, relay):
    with Server(postgres.url(relay.port)) as server:
        session = server.open("s", limits={"generations": 1})
        session.run("import os; kept = os.urandom(2 << 20); digest = hash(kept); x = 1")
        for _ in range(2):
            relay.marker = b"# unanswered"
            with pytest.raises(RpcError, match=r"store_unavailable.*answer to a commit was lost"):
                session.run("kept = None; x = 2  # unanswered")
        assert session.call("history")["generations"][-1]["generation"] == 3
        # The worker goes back to the last generation that was acknowledged, and builds on that.
        assert session.run("os._exit(1)")["state"] == "rolled_back"
        assert session.run("x += 10")["state"] == "saved"
        session.restart()
        assert session.value("[x, hash(kept) == digest]") == [11, True]


def test_a_restart_under_load_loses_no_acknowledged_run(postgres, store):
    acknowledged = [[], []]
    finished = threading.Event()

    def load(server, index):
        session = Session(server, f"s{index}")
        for number in range(1_000_000):
            result = attempt(lambda n=number: session.run(f"log.append({n})"), "store_unavailable")
            if result is None:
                finished.wait(0.02)
            else:
                assert result["state"] == "saved"
                acknowledged[index].append((number, result["generation"]))
            if finished.is_set():
                return

    def progress():
        marks = [len(runs) + 20 for runs in acknowledged]
        wait_until(lambda: all(len(runs) > mark for runs, mark in zip(acknowledged, marks, strict=True)))

    with Server(store) as first, Server(store) as second, ThreadPoolExecutor() as pool:
        for index, server in enumerate([first, second]):
            server.open(f"s{index}", limits={"generations": 1_000_000}).run("log = []")
        loads = [pool.submit(load, first, 0), pool.submit(load, second, 1)]
        try:
            for mode in ["immediate", "fast", "immediate"]:
                progress()
                postgres.stop(mode)
                postgres.start()
            progress()
        finally:
            finished.set()
            for running in loads:
                running.result()
        first.process.kill()
        second.process.kill()

    # The live workers would have carried a lost run into later commits, so the history is checked too.
    with Server(store) as server:
        for index, runs in enumerate(acknowledged):
            session = take(server, f"s{index}")
            history = {entry["generation"]: entry["code"] for entry in session.call("history")["generations"]}
            assert all(history[generation] == f"log.append({number})" for number, generation in runs)
            log = session.value("log")
            assert log == sorted(set(log))
            assert {number for number, _ in runs} <= set(log)


def test_a_database_that_is_down_is_named_and_leases_outlast_it(postgres, store):
    with Server(store + "?options=-ccellkeep.lease_seconds%3D3600") as server:
        session = server.open("s")
        session.run("x = 1")
        postgres.stop("fast")
        try:
            with pytest.raises(
                RpcError, match=rf"store_unavailable.*cellkeep@127.0.0.1:{postgres.port}/store"
            ):
                session.run("x += 1")
        finally:
            postgres.start()
        with Server(store) as other, pytest.raises(RpcError, match="session_busy"):
            other.open("s")
        wait_until(lambda: attempt(lambda: session.call("snapshot"), "store_unavailable"))
        session.restart()
        assert session.value("x") == 2


def test_a_database_that_stalls_is_given_up_on(postgres, server, session):
    session.run("x = 1")
    with (
        paused(int(postgres.sql("SELECT pid FROM cellkeep.holders"))),
        pytest.raises(RpcError, match=r"store_unavailable.*has not answered for 10 seconds"),
    ):
        session.run("x += 1")
    wait_until(lambda: attempt(lambda: session.call("snapshot"), "store_unavailable"))
    session.restart()
    assert session.value("x") == 2


def test_the_password_reaches_no_message_and_no_worker(postgres, store):
    def run(url, code, **environment):
        command = [CELLKEEP, "run", "--store", url, "--session", "s", "-c", code]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        assert PASSWORD not in done.stdout + done.stderr
        return done

    assert "password authentication failed" in run(store.replace(PASSWORD, PASSWORD + "!"), "1").stderr
    assert "does not exist" in run(store + "x", "1").stderr
    assert "Connection refused" in run(postgres.url(free_port()), "1").stderr
    look = "import os, sys; print(os.environ, sys.orig_argv, sys.argv)"
    assert run(store, look).returncode == 0
    assert run(store.replace(f":{PASSWORD}", ""), look, PGPASSWORD=PASSWORD).returncode == 0


@pytest.mark.parametrize("dropped", ["schema", "database"])
def test_a_dropped_store_is_an_error_and_so_is_one_made_in_its_place(postgres, store, dropped):
    with Server(store) as old:
        session = old.open("s")
        session.run("x = 'old'")
        if dropped == "schema":
            postgres.new_store()
        else:
            postgres.sql("DROP DATABASE store WITH (FORCE)", "postgres")
            postgres.sql("CREATE DATABASE store OWNER cellkeep", "postgres")
        with pytest.raises(RpcError, match=r"not saved.*(does not exist|were removed)"):
            session.run("x")
        assert postgres.sql("SELECT to_regnamespace('cellkeep')") == ""
        with Server(store) as new:
            new.open("s").run("x = 'new'")
        with pytest.raises(RpcError, match=r"store_unavailable.*not saved.*were replaced"):
            session.run("x")
        with pytest.raises(RpcError, match=r"store_unavailable.*were replaced"):
            old.open("another")
    with Server(store) as server:
        assert Session(server, "s").value("x") == "new"


def reverse_pointers(index_file):
    """Makes the first entry of a small index lead to the last one's row, and so on."""
    data = bytearray(index_file.read_bytes())
    page = 8192  # The first page holds no entries.
    [end] = struct.unpack_from("H", data, page + 12)
    entries = [page + (word & 0x7FFF) for (word,) in struct.iter_unpack("I", data[page + 24 : page + end])]
    pointers = [data[at : at + 6] for at in entries]
    assert len(pointers) > 1
    for at, pointer in zip(entries, reversed(pointers), strict=True):
        data[at : at + 6] = pointer
    index_file.write_bytes(data)


def test_a_damaged_index_yields_no_other_row(postgres, store):
    indexes = ["sessions_pkey", "sessions_tenant_name_key", "generations_pkey", "chunks_pkey"]
    with Server(store) as server:
        for name in "ab":
            session = server.open(name)
            session.run(f"x = '{name}1'")
            session.run(f"x = '{name}2'")
        history = server.call("history", session="a")
        listing = server.call("sessions")
        snapshot = server.call("export", session="a")
    postgres.sql("VACUUM FULL cellkeep.sessions, cellkeep.generations, cellkeep.chunks")
    files = []
    for index in indexes:
        postgres.sql(f"CREATE DATABASE {index} TEMPLATE store OWNER cellkeep", "postgres")
        files.append(postgres.sql(f"SELECT pg_relation_filepath('cellkeep.{index}')", index))
    postgres.stop("fast")
    try:
        for file in files:
            reverse_pointers(postgres.folder / "data" / file)
    finally:
        postgres.start()

    for index in indexes:
        with Server(store.removesuffix("store") + index) as server:
            expected = [
                (history, partial(server.call, "history", session="a")),
                (listing, partial(server.call, "sessions")),
                (snapshot, partial(server.call, "export", session="a")),
            ]
            answers = [attempt(request, "store_damaged") for _, request in expected]
            assert None in answers
            assert all(answer in (None, right) for answer, (right, _) in zip(answers, expected, strict=True))
            attempt(partial(server.call, "delete", session="a"), "store_damaged")
        postgres.sql(f"REINDEX INDEX cellkeep.{index}", index)
        with Server(store.removesuffix("store") + index) as server:
            assert Session(server, "b").value("x") == "b2"


def test_supervisors_share_usage_labels_and_ttls(store):
    with Server(store) as first, Server(store) as second:
        first.open("brief", ttl=0.2).call("close")
        first.open("kept", labels={"a": "1"}, ttl=600).call("fork", new="copy")
        second.open("other").value("0")
        first.call("usage")
        assert second.call("usage")["requests"] == 6
        first.stop()
        wait_until(lambda: second.call("usage")["sessions"] == 3)
        assert [one["session"] for one in second.call("sessions", labels={"a": "1"})["sessions"]] == [
            "copy",
            "kept",
        ]
        assert second.call("info", session="copy")["ttl"] == 600
