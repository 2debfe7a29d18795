import gc
import os
import tempfile

import pytest

from support.listening import Listener, tenant, token_of

# Before synalinks is imported: litellm would fetch its list of prices, and synalinks writes to its home.
HOME = tempfile.TemporaryDirectory()
os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "SYNALINKS_HOME": HOME.name,
}


@pytest.fixture
def listening(tmp_path):
    """The options that lead to a server."""
    with Listener(tmp_path, "[profile default]\ntimeout = 300\n" + tenant("agents")) as listener:
        yield {"server": str(listener.path), "token": token_of("agents")}


@pytest.fixture(params=["own", "server"])
def source(request, tmp_path):
    return request.getfixturevalue("listening") if request.param == "server" else {"store": tmp_path / "store"}


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """synalinks' tests collect garbage after each, which need not walk all that has been imported."""
    gc.freeze()
