import os

import pytest

from cellkeep.deepagents import ARTIFACT_FOLDERS
from support.listening import Listener, tenant, token_of

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")


def pytest_configure(config):
    config.option.asyncio_mode = "auto"  # langchain-tests marks none of its async tests


@pytest.fixture(scope="session")
def remote(tmp_path_factory):
    options = [f"--writable={folder}" for folder in ARTIFACT_FOLDERS]
    with Listener(tmp_path_factory.mktemp("server"), tenant("agents"), *options) as listener:
        yield {"server": listener.path, "token": token_of("agents")}


@pytest.fixture(scope="session", params=["own", "server"])
def source(request):
    return request.getfixturevalue("remote") if request.param == "server" else {}
