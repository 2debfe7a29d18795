import socket
import threading

import msgpack
import pytest

import cellkeep
from support import CELLKEEP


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
