import pytest


@pytest.fixture
def exact(server):
    return server.open("exact", exact="always")
