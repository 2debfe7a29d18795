import contextlib
import sys

import pytest

from support import hosts
from support.sites import open_site

HOSTS = [hosts.NATIVE, hosts.ORDINARY, hosts.NO_CGROUPS, hosts.UID, hosts.LANDLOCK]


@pytest.fixture(scope="session", params=HOSTS, ids=lambda host: host.name)
def site(request):
    with open_site(request.param) as opened:
        yield opened


@pytest.fixture
def public_folder():
    with open_site(hosts.NATIVE) as opened:
        yield opened.folder


@pytest.fixture(scope="session")
def shared_server(site):
    with site.serve("--venv", sys.prefix) as server:
        yield server
        assert server.stop() == 0


@pytest.fixture
def open_session(shared_server):
    """Opens a temporary session with the given limits."""
    with contextlib.ExitStack() as cleanup:

        def open_one(**limits):
            session = shared_server.open(temporary=True, limits=limits)
            cleanup.callback(session.call, "close")
            return session

        yield open_one


@pytest.fixture
def session(open_session):
    return open_session()


@pytest.fixture(scope="session")
def layers(shared_server):
    return shared_server.call("hello")["isolation"]["layers"]
