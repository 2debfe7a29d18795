"""A private PostgreSQL server on loopback, which asks for a password and never runs as root."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

PASSWORD = "not-for-any-log"
NOBODY = 65534


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, fsync=False):
        """Without `fsync` it is much quicker, and still loses nothing unless the machine itself crashes."""
        self.fsync = fsync
        found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
        if found[-1] is None:
            pytest.skip("PostgreSQL is not installed: run .ci/install services")
        self.programs = Path(found[-1]).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="cellkeep-postgres-"))
        self.port = free_port()
        self.user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        if self.user:
            os.chown(self.folder, NOBODY, NOBODY)

    def __enter__(self):
        self._run("initdb", "-D", "data", "--no-sync", "-E", "UTF8", "--locale=C", "-U", "admin")
        (self.folder / "data/pg_hba.conf").write_text(
            "local all admin trust\nhost all all 127.0.0.1/32 password\n"
        )
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\n")
            settings.write(f"unix_socket_directories = '{self.folder}'\nfsync = {self.fsync}\n")
        self.start()
        self.sql(f"CREATE ROLE cellkeep LOGIN PASSWORD '{PASSWORD}'", "postgres")
        self.sql("CREATE DATABASE store OWNER cellkeep", "postgres")
        return self

    def __exit__(self, *_):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [self.programs / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self.user)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-l", "log")

    def stop(self, mode="immediate"):
        """`immediate` is a crash: the next start recovers from the log."""
        self._run("pg_ctl", "stop", "-D", "data", "-m", mode)

    def sql(self, text, database="store"):
        return self._run(
            "psql", "-XAtq", "-h", self.folder, "-p", self.port, "-U", "admin", "-c", text, database
        )

    def url(self, port=None):
        return f"postgresql://cellkeep:{PASSWORD}@127.0.0.1:{port or self.port}/store"

    def new_store(self):
        self.sql("DROP SCHEMA IF EXISTS cellkeep CASCADE")
        return self.url()
