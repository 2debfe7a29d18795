import pytest

from support.network import Authority, Site, publish


@pytest.fixture
def plain(running):
    return running(Site())


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "roots.pem")


@pytest.fixture
def secure(running, authority):
    return running(Site(authority.server_context()))


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    publish(folder)
    return folder
