import sys

import pytest


@pytest.fixture(scope="session")
def server_options():
    return ["", "--venv", sys.prefix]
