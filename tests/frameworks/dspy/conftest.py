import os
import sys

import pytest

import cellkeep
from support.listening import Listener, tenant, token_of

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it fetches a table of prices


@pytest.fixture(scope="session")
def remote(tmp_path_factory):
    with Listener(tmp_path_factory.mktemp("server"), tenant("dspy"), "--venv", sys.prefix) as listener:
        yield {"server": listener.path, "token": token_of("dspy")}


@pytest.fixture
def supervisor(remote):
    with cellkeep.Supervisor.connect(remote["server"], token=remote["token"]) as connected:
        yield connected
        assert connected.sessions() == []


@pytest.fixture(params=["own", "server"])
def source(request, remote, supervisor, tmp_path, monkeypatch):
    """Checks afterwards that no store, and no session, is left."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield remote if request.param == "server" else {}
    assert list(tmp_path.glob("cellkeep-*")) == []
