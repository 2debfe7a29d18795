"""What the tests of all frameworks share. Each framework's own conftest.py may override a fixture."""

import os

import pytest
from frameworks import guard
from frameworks.servers import TOKEN, Server

from support.processes import descendants

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it fetches a table of prices
os.environ["DO_NOT_TRACK"] = "1"
os.environ.pop("CELLKEEP_SERVER", None)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def offline():
    yield
    found, guard.strays[:] = [*guard.strays], []
    assert not found


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    for kind in "data", "cache", "state":
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(tmp_path / kind))


@pytest.fixture(scope="session")
def server_options():
    """The arguments of Server, after its folder."""
    return []


@pytest.fixture(scope="session")
def listener(tmp_path_factory, server_options):
    with Server(tmp_path_factory.mktemp("server"), *server_options) as running:
        yield running


@pytest.fixture(scope="session", params=["own", "server"])
def lasting_source(request):
    """For what serves many tests."""
    return request.getfixturevalue("listener").source if request.param == "server" else {}


@pytest.fixture
def remote(listener):
    """The options that lead to the server. Afterwards, it has no new session."""
    before = listener.sessions()
    yield listener.source
    assert listener.sessions() == before


@pytest.fixture
def supervisor(listener, remote):
    with listener.client() as connected:
        yield connected


@pytest.fixture
def own(tmp_path, monkeypatch):
    """No options. Afterwards, no store is left."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield {}
    assert list(tmp_path.glob("cellkeep-*")) == []


@pytest.fixture(params=["own", "server"])
def source(request):
    return request.getfixturevalue("remote" if request.param == "server" else "own")


def children():
    return {process.pid for process in descendants(os.getpid()) if process.depth == 0}


@pytest.fixture
def stored_source(source, monkeypatch):
    """For a framework that logs its options, and so takes no token. Afterwards, no new process is left."""
    monkeypatch.setenv("CELLKEEP_TOKEN", TOKEN)
    before = children()
    yield {name: value for name, value in source.items() if name != "token"}
    assert children() <= before
