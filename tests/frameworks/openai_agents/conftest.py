import os

import pytest

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"


def pytest_configure(config):
    config.option.asyncio_mode = "auto"


@pytest.fixture(autouse=True)
def no_store_is_left(own):
    return own
