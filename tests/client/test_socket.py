import asyncio

import pytest

import cellkeep
from support.listening import Listener, tenant, token_of


@pytest.fixture
def listener(tmp_path):
    with Listener(tmp_path, tenant("ada") + tenant("bob")) as running:
        yield running


def test_a_token_chooses_the_tenant(listener):
    async def visit(name):
        async with await cellkeep.AsyncSupervisor.connect(listener.path, token=token_of(name)) as supervisor:
            return [entry.session for entry in await supervisor.sessions()]

    with cellkeep.Supervisor.connect(listener.path, token=token_of("ada")) as supervisor:
        assert supervisor.open("mine").run("f(21)", functions={"f": lambda n: 2 * n}).value == 42
        assert supervisor.hello().protocol == 1
    assert (asyncio.run(visit("ada")), asyncio.run(visit("bob"))) == (["mine"], [])
    for token in None, "wrong":
        with pytest.raises(cellkeep.Unauthorized):
            cellkeep.Supervisor.connect(listener.path, token=token)


def test_a_server_that_dies_fails_the_caller(listener):
    session = cellkeep.Supervisor.connect(listener.path, token=token_of("ada")).open()
    with pytest.raises(cellkeep.Disconnected, match="closed the connection"):
        session.run("die()\nwhile True: pass", functions={"die": listener.process.kill})
