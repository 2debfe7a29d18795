import tempfile
from pathlib import Path

import pytest

from support.network import Authority, Resolver, Site
from support.proxy import Proxy


@pytest.fixture(scope="package")
def public():
    """A folder that the proxy can read when it is no longer root."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="package")
def authority(public):
    return Authority(public / "roots.pem")


@pytest.fixture
def resolver(running):
    return running(Resolver())


@pytest.fixture
def plain(running):
    return running(Site())


@pytest.fixture
def secure(running, authority):
    return running(Site(authority.server_context()))


@pytest.fixture
def options(public, authority, resolver):
    files = {"resolv-conf": f"nameserver 127.0.0.1:{resolver.port}\nsearch corp.example.com\n", "hosts": ""}
    for name, text in files.items():
        (public / name).write_text(text)
        (public / name).chmod(0o644)
    return [f"--roots={authority.path}", *(f"--{name}={public / name}" for name in files)]


@pytest.fixture
def start(options):
    started = []

    def start(*more, **settings):
        started.append(Proxy([*options, *more], **settings))
        return started[-1]

    yield start
    expected = [proxy.process.returncode or 0 for proxy in started]  # A test may have killed one.
    assert [proxy.stop() for proxy in started] == expected


@pytest.fixture
def proxy(start):
    return start()


@pytest.fixture
def allow(plain, secure):
    return [f"{host}:{site.port}" for host in ("api.example.com", "127.0.0.1") for site in (plain, secure)]


@pytest.fixture
def client(proxy, allow):
    return proxy.attach(allow=allow)


@pytest.fixture
def token(tmp_path, secure):
    """A secret for `secure`, whose value is "real-value"."""
    (tmp_path / "token").write_text("real-value\n")
    return {"name": "TOKEN", "host": f"api.example.com:{secure.port}", "file": tmp_path / "token"}


@pytest.fixture
def holder(start, token, allow):
    """A session that has it."""
    return start(secrets=[token]).attach(allow=allow, secrets=["TOKEN"])
