import pydantic_ai.models
import pytest

from cellkeep.pydantic_ai import CellkeepWorkspace

pydantic_ai.models.ALLOW_MODEL_REQUESTS = False


@pytest.fixture(scope="session")
def workspaces(lasting_source):
    with CellkeepWorkspace(**lasting_source) as capability:
        yield capability


@pytest.fixture
async def backend(workspaces):
    backend = workspaces.backend()
    yield backend
    await backend.destroy()
