import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import CELLKEEP, hosts
from support.rpc import Server

HOSTS = [hosts.NATIVE, hosts.ORDINARY, hosts.NO_CGROUPS, hosts.UID, hosts.LANDLOCK]


class Site:
    """A kind of host, and a folder on it that every user can reach."""

    def __init__(self, host, folder):
        self.host = host
        self.tier = host.tier
        self.folder = folder
        # Long enough for an emulated machine.
        self.options = ["--isolation", host.tier, "--timeout", "240"]

    def new_folder(self):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        folder.chmod(0o755)
        self.host.give(folder)
        return folder

    def serve(self, *options, store=None, **popen):
        store = store or self.new_folder() / "store"
        return Server(store, *self.options, *options, preexec_fn=self.host.enter, **popen)

    def start(self, *command, **popen):
        """Runs an unconfined program here."""
        return subprocess.run(command, preexec_fn=self.host.enter, capture_output=True, text=True, **popen)

    def cellkeep(self, *arguments, **popen):
        return self.start(CELLKEEP, *arguments, *self.options, **popen)

    def control(self, code, **inputs):
        """Asserts that `code` succeeds here when nothing confines it."""
        done = self.start(sys.executable, "-I", "-S", "-c", f"globals().update({inputs!r})\n{code}")
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session", params=HOSTS, ids=lambda host: host.name)
def site(request):
    if obstacle := request.param.obstacle:
        pytest.skip(obstacle)
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="confinement-") as folder:
        Path(folder).chmod(0o755)
        yield Site(request.param, Path(folder))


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
