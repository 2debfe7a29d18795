"""Runs cellkeep on a kind of host."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import CELLKEEP
from support.rpc import Server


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

    def new_venv(self, **modules):
        """As little of a virtualenv as cellkeep accepts, with a module for each name and source."""
        venv = self.new_folder()
        (venv / "pyvenv.cfg").touch()
        packages = venv / "lib/python{}.{}/site-packages".format(*sys.version_info)
        packages.mkdir(parents=True)
        for name, source in modules.items():
            (packages / f"{name}.py").write_text(source)
        return venv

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


@contextlib.contextmanager
def open_site(host):
    if obstacle := host.obstacle:
        pytest.skip(obstacle)
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="confinement-") as folder:
        Path(folder).chmod(0o755)
        yield Site(host, Path(folder))
