"""A private PgBouncer on loopback, in front of a private PostgreSQL."""

import os
import shutil
import signal
import subprocess

import pytest

from support.postgres import PASSWORD, free_port
from support.waiting import wait_until


class PgBouncer:
    def __init__(self, postgres, **settings):
        self.program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if self.program is None:
            pytest.skip("PgBouncer is not installed: run .ci/install services")
        self.postgres = postgres
        self.port = free_port()
        self.url = postgres.url(self.port)
        self.config, self.log, users = (
            postgres.folder / f"pgbouncer-{self.port}.{kind}" for kind in ("ini", "log", "users")
        )
        users.write_text(f'"cellkeep" "{PASSWORD}"\n')
        users.chmod(0o644)
        self.settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "plain",
            "auth_file": users,
        }
        self._configure(settings)

    def _configure(self, settings):
        self.settings |= settings
        lines = ["[databases]", f"store = host=127.0.0.1 port={self.postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in self.settings.items()]
        self.config.write_text("\n".join([*lines, ""]))
        self.config.chmod(0o644)

    def __enter__(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen([self.program, self.config], stderr=log, **self.postgres.user)
        wait_until(lambda: self.process.poll() is not None or "process up" in self.log.read_text())
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def reload(self, **settings):
        self._configure(settings)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "re-reading config" in self.log.read_text())

    def client(self):
        """Another program that uses the pool."""
        return Client(self.postgres.programs / "psql", self.url)


class Client:
    def __init__(self, psql, url):
        self.process = subprocess.Popen(
            [psql, "-XAtq", url], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, text):
        """The one line that the statements print, or nothing if the connection has been ended."""
        print(f"{text};", file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()
