import contextlib

import pytest

from support.rpc import Server


@pytest.fixture
def running():
    """Enters a server, and leaves it when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def server(store):
    with Server(store) as running:
        yield running
        assert running.stop() == 0


@pytest.fixture
def session(server):
    return server.open("test")
