import pydantic_ai.models
import pytest

from cellkeep.pydantic_ai import CellkeepWorkspace
from support.listening import Listener, tenant, token_of

pydantic_ai.models.ALLOW_MODEL_REQUESTS = False


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def remote(tmp_path_factory):
    with Listener(tmp_path_factory.mktemp("server"), tenant("agents")) as listener:
        yield {"server": listener.path, "token": token_of("agents")}


@pytest.fixture(scope="session", params=["own", "server"])
def workspaces(request):
    source = request.getfixturevalue("remote") if request.param == "server" else {}
    with CellkeepWorkspace(**source) as capability:
        yield capability


@pytest.fixture
async def backend(workspaces):
    backend = workspaces.backend()
    yield backend
    await backend.destroy()
