import pytest

from support.postgres import Postgres


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as running:
        yield running
