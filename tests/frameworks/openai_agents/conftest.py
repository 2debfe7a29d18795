import os

import pytest

import cellkeep
from support.listening import Listener, tenant, token_of

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"


def pytest_configure(config):
    config.option.asyncio_mode = "auto"


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """The SDK keeps its snapshots in the first. No store may be left in the second."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield
    assert list(tmp_path.glob("cellkeep-*")) == []


@pytest.fixture(scope="session")
def listener(tmp_path_factory):
    with Listener(tmp_path_factory.mktemp("server"), tenant("agents")) as running:
        yield running


@pytest.fixture
def remote(listener):
    yield {"server": listener.path, "token": token_of("agents")}
    with cellkeep.Supervisor.connect(listener.path, token=token_of("agents")) as supervisor:
        assert supervisor.sessions() == []


@pytest.fixture(params=["own", "server"])
def source(request, remote):
    return remote if request.param == "server" else {}
