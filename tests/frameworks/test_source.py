"""What all adapters stand on. It needs no framework, and runs with each."""

import asyncio
import gc
import socket
import threading

import pytest
from frameworks import guard
from frameworks.servers import Server

from cellkeep._share import Share, close_when_forgotten
from cellkeep._source import DEFAULT_TTL, open_session
from support.listening import Listener
from support.waiting import wait_until


def settings(source, **params):
    with Share(source) as supervisor:
        session = open_session(supervisor, source, "ours", **params)
        info = session.info()
        session.delete()
    return info


def test_a_session_on_a_server_has_a_label_and_a_lifetime(remote):
    info = settings(remote)
    assert (info.labels, info.ttl) == ({"framework": "ours"}, DEFAULT_TTL)
    assert settings(remote, is_kept=True).ttl is settings(remote | {"ttl": 0}).ttl is None
    info = settings(
        remote | {"ttl": 60, "labels": {"a": "b"}, "profile": "default", "limits": {"timeout": 5}}
    )
    assert (info.labels, info.ttl, info.limits["timeout"]) == ({"framework": "ours", "a": "b"}, 60, 5)


def test_a_servers_shorter_lifetime_holds(tmp_path):
    with Server(tmp_path, "[server]\nsession_ttl = 600") as server:
        assert settings(server.source).ttl is None


def test_options_that_do_not_go_together_are_refused(remote):
    for source, words in ({"retry_for": 1}, "goes with server"), (remote | {"venv": "v"}, "cannot apply"):
        with pytest.raises(TypeError, match=words):
            Share(source).get()


def test_threads_and_event_loops_share_a_supervisor_until_the_last_has_done(tmp_path):
    first, second = Share({"store": tmp_path}), Share({"store": str(tmp_path), "labels": {"a": "b"}})
    supervisor = first.get()
    assert asyncio.run(second.aget()).pid == supervisor.pid
    first.close()
    assert supervisor.open().run("1").value == 1
    asyncio.run(second.aclose())
    assert supervisor._inner._connection.failure is not None


def test_a_finalizer_calls_the_client_from_another_thread(supervisor):
    answered = threading.Event()
    close_when_forgotten(owner := Share({}), lambda: supervisor.hello() and answered.set())
    with supervisor._inner._connection._lock:
        del owner
        gc.collect()
    wait_until(answered.is_set)


def test_the_guard_stops_a_connection_to_a_server_that_it_was_not_told_of(tmp_path):
    with Listener(tmp_path) as untold, pytest.raises(ConnectionRefusedError, match="not a server of these"):
        guard.ports.discard(untold.port)
        socket.create_connection(("127.0.0.1", untold.port))
    assert guard.strays.pop() == ("127.0.0.1", untold.port)
