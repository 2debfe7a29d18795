import os
import socket
import tempfile
import threading
from contextlib import ExitStack

import msgpack
import pytest

import cellkeep
from cellkeep import _connection, _http, _peer, _remote
from support import CELLKEEP
from support.listening import Listener, tenant, token_of
from support.nginx import Nginx

# `make test-transports` names the others. Each test that starts a supervisor on `store` is run over each.
TRANSPORTS = os.environ.get("CELLKEEP_TRANSPORTS", "stdio").split(",")
ONLY_FOR_A_CHILD = {
    "test_ctrl_c_cancels_the_run_and_spares_the_supervisor",
    "test_a_supervisor_that_dies_fails_every_waiting_thread",
    "test_a_supervisor_that_dies_fails_every_waiting_task",
    "test_the_exception_carries_the_supervisors_stderr",
    "test_what_cannot_be_reached_is_named",
    "test_a_forgotten_supervisor_exits",
    "test_threads_share_a_supervisor_that_outlives_them_and_is_replaced_if_it_dies",
}


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames and TRANSPORTS != ["stdio"]:
        metafunc.parametrize("transport", TRANSPORTS, indirect=True)


def reach(owned, transport, listener):
    if transport == "socket":
        return _connection.Connection(_peer.Peer.at(listener.path))
    nginx = owned.enter_context(Nginx(listener.port)) if transport == "nginx" else None
    url, verify = (nginx.url, nginx.ca) if nginx else (listener.url, None)
    return _remote.RemoteConnection(_http.Server(url, token_of("test"), verify, None))


@pytest.fixture(autouse=True)
def transport(request, monkeypatch, tmp_path):
    """Makes `Supervisor(store, ...)` start a listening server with those options, and connect to it."""
    name = getattr(request, "param", "stdio")
    if name != "stdio" and request.node.originalname in ONLY_FOR_A_CHILD:
        pytest.skip("it is about a supervisor that is the client's child")

    def start(self, store=None, **options):
        flags = _peer.serve_command(None, options)[3:]
        config = "[profile default]\ntimeout = 600\n" + tenant(
            "test", f"search_root = {tmp_path}", f"uid = {os.getuid()}"
        )
        folder = everything.enter_context(tempfile.TemporaryDirectory())
        owned = everything.enter_context(ExitStack())
        listener = owned.enter_context(Listener(folder, config, *flags, store=store))
        connection = reach(owned, name, listener)
        owned.callback(connection.close)

        def close():
            if os.getpid() == connection._owner:
                owned.close()
                assert listener.process.returncode == 0, listener.log.read_text()[-2000:]

        connection.close = close
        self._attach(connection)

    with ExitStack() as everything:
        if name != "stdio":
            monkeypatch.setattr(cellkeep.AsyncSupervisor, "__init__", start)
        yield name


@pytest.fixture(autouse=True)
def built_program(monkeypatch):
    monkeypatch.setenv("CELLKEEP", str(CELLKEEP))


@pytest.fixture
def supervisor(store):
    with cellkeep.Supervisor(store) as running:
        yield running


@pytest.fixture
def session(supervisor):
    return supervisor.open("test")


class Impostor:
    """A peer that sends what no honest worker would. `methods` give the bytes that answer a request."""

    def __init__(self, path):
        self.requests = []
        self.answers = []
        self.methods = {
            "hello": lambda number, _: self.reply(number, {}),
            "open": lambda number, params: self.reply(number, params),
        }
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(path))
        self.listener.listen()
        threading.Thread(target=self.serve, daemon=True).start()
        self.supervisor = cellkeep.Supervisor.connect(path)
        self.session = self.supervisor.open("test")

    @staticmethod
    def reply(number, result):
        return msgpack.packb([1, number, None, result])

    def serve(self):
        with self.listener, self.listener.accept()[0] as self.socket:
            for message in msgpack.Unpacker(self.socket.makefile("rb", buffering=0)):
                if message[0] == 0:
                    _, number, method, [params] = message
                    self.requests.append((number, method, params))
                    self.socket.sendall(self.methods[method](number, params))
                else:
                    self.answers.append(message)
                    self.socket.sendall(self.methods["answer"](*message[1:3]))


@pytest.fixture
def impostor(tmp_path):
    peer = Impostor(tmp_path / "socket")
    yield peer
    peer.supervisor.close()
