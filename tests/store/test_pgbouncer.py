"""The PostgreSQL store behind a real PgBouncer."""

import contextlib
import os
import subprocess

import pytest

from support import CELLKEEP
from support.pgbouncer import PgBouncer
from support.postgres import PASSWORD
from support.rpc import Server, Session, refusal
from support.waiting import wait_until

SHORT_LEASE = "?options=-ccellkeep.lease_seconds%3D0.3"


@pytest.fixture
def store(postgres):
    return postgres.new_store()


def run(url, code, **environment):
    command = [CELLKEEP, "run", "--store", url, "--session", "s", "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def leave_a_backend(postgres, pooler):
    """Kills a supervisor, and returns the pid of its backend once the pool has that back."""
    with Server(pooler.url) as victim:
        victim.open("s").run("x = 1")
        pid = postgres.sql("SELECT pid FROM cellkeep.holders")
        victim.process.kill()
    wait_until(lambda: postgres.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0")
    return pid


@pytest.mark.parametrize("reset", ["DISCARD ALL", ""], ids=["default", "no reset"])
def test_session_mode_works_on_backends_that_others_have_used(postgres, store, reset):
    with PgBouncer(postgres, server_reset_query=reset) as pooler:
        assert run(pooler.url, "x = 0").stderr == ""
        for expected in "123":
            done = run(pooler.url, "x += 1; x")
            assert (done.stdout.strip(), done.stderr) == (expected, "")
        with Server(pooler.url) as holder, Server(store) as other:
            holder.open("s")
            assert refusal(other.open, "s").code == "session_busy"


def test_an_expired_holders_backend_is_not_ended_once_it_serves_another(postgres, store):
    with PgBouncer(postgres) as pooler, contextlib.ExitStack() as stack:
        pid = leave_a_backend(postgres, pooler)
        # The pool has two backends, and so one of these gets the victim's.
        clients = [stack.enter_context(pooler.client()) for _ in range(2)]
        heir = {client.ask("BEGIN; SELECT pg_backend_pid()"): client for client in clients}[pid]
        postgres.sql("UPDATE cellkeep.holders SET expires = now()")
        with Server(store + SHORT_LEASE) as sweeper:
            assert sweeper.open("s").value("x") == 1
            renewals = set()
            latest = "SELECT max(renewed) FROM cellkeep.holders"
            wait_until(lambda: renewals.add(postgres.sql(latest)) or len(renewals) == 3)
        assert heir.ask("SELECT pg_backend_pid()") == pid


def test_no_row_leads_an_earlier_build_to_the_backend_of_a_healthy_supervisor(postgres, store):
    with PgBouncer(postgres, default_pool_size=1) as pooler:
        pid = leave_a_backend(postgres, pooler)
        with Server(pooler.url) as heir:
            assert heir.open("s").value("x") == 1
            pids = postgres.sql("SELECT pid FROM cellkeep.holders ORDER BY renewed")
            assert pids.split() == ["0", pid]


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "default_pool_size": 1},
        {"pool_mode": "transaction", "server_round_robin": 1},
        {"pool_mode": "transaction", "server_reset_query_always": 1},
        {"pool_mode": "statement"},
    ],
    ids=lambda settings: " ".join(map(str, settings.items())),
)
def test_a_mode_that_shares_backends_is_refused_at_the_start(postgres, store, settings):
    with PgBouncer(postgres, **settings) as pooler:
        if "server_round_robin" in settings:
            with pooler.client() as one, pooler.client() as two, pooler.client() as three:
                assert len({c.ask("BEGIN; SELECT pg_backend_pid()") for c in (one, two, three)}) == 3
                assert [c.ask("COMMIT; SELECT 1") for c in (one, two, three)] == ["1"] * 3
        done = run(pooler.url, "print('ran')")
        assert (done.returncode, done.stdout) == (125, "")
        assert "transaction or statement mode: set pool_mode = session" in done.stderr
        with pooler.client() as client:
            assert client.ask("SHOW enable_seqscan") == "on"
    assert postgres.sql("SELECT to_regnamespace('cellkeep')") == ""


def test_a_change_of_mode_is_not_taken_for_damage(postgres, store):
    with PgBouncer(postgres) as pooler, Server(pooler.url) as server:
        session = server.open("s")
        session.run("x = 1")
        pooler.reload(pool_mode="transaction", server_reset_query_always=1)
        error = refusal(lambda: [session.call("history") for _ in range(3)])
        assert (error.code, "pool_mode = session" in error.message) == ("store_unavailable", True)
    with Server(store) as server:
        assert Session(server, "s").value("x") == 1


def test_a_startup_parameter_that_is_refused_is_named_with_its_remedy(postgres, store):
    with PgBouncer(postgres) as pooler:
        for done in run(pooler.url + SHORT_LEASE, "1"), run(pooler.url, "1", PGOPTIONS="-cjit=off"):
            assert "unsupported startup parameter" in done.stderr
            assert "ALTER DATABASE" in done.stderr
            assert PASSWORD not in done.stderr
