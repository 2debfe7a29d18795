"""A virtualenv whose libraries a test writes."""

import shutil
import subprocess
import sys
import textwrap

from support.rpc import Server


class Libraries:
    def __init__(self, folder, store):
        self.venv = folder / "venv"
        self.store = store
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.venv], check=True)
        (self.packages,) = self.venv.glob("lib/*/site-packages")

    def write(self, name, source):
        shutil.rmtree(self.packages / "__pycache__", ignore_errors=True)
        (self.packages / f"{name}.py").write_text(textwrap.dedent(source))

    def remove(self, name):
        (self.packages / f"{name}.py").unlink()

    def server(self, *options):
        return Server(self.store, "--venv", self.venv, *options)
