import os

import pytest

from cellkeep.deepagents import ARTIFACT_FOLDERS

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")


def pytest_configure(config):
    config.option.asyncio_mode = "auto"  # langchain-tests marks none of its async tests


@pytest.fixture(scope="session")
def server_options():
    return ["", *(f"--writable={folder}" for folder in ARTIFACT_FOLDERS)]
