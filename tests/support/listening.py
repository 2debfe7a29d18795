"""A listening `cellkeep serve`, with plain clients of its socket and of its HTTP."""

import hashlib
import http.client
import json
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from support import CELLKEEP
from support.rpc import Peer
from support.waiting import wait_until


def tenant(name, *lines):
    """A section of the configuration. The tenant's token is `token-of-NAME`."""
    digest = hashlib.sha256(token_of(name).encode()).hexdigest()
    return "\n".join([f"[tenant {name}]", f"token_sha256 = {digest}", *lines, ""])


def token_of(name):
    return f"token-of-{name}"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def code(self):
        return self.json["error"]["code"]


class Connection(Peer):
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        super().__init__(self.socket.fileno(), self.socket.sendall)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()


class Listener:
    def __init__(self, folder, config="", *options, store=None, port=0):
        # A socket's path must be short, and pytest's are not.
        self._short = tempfile.TemporaryDirectory()
        self.path = Path(self._short.name, "socket")
        self.log = Path(folder, "log")
        self.config = Path(folder, "cellkeep.ini")
        self.config.write_text(config)
        command = [CELLKEEP, "serve", "--config", self.config, "--store", store or Path(folder, "store")]
        command += [
            "--socket",
            self.path,
            "--http",
            f"127.0.0.1:{port}",
            "--allow-no-cgroups",
            *map(str, options),
        ]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        wait_until(lambda: self.process.poll() is not None or "http://" in self.log.read_text())
        assert self.process.poll() is None, self.log.read_text()
        self.port = int(self.log.read_text().split("http://127.0.0.1:")[1].split()[0])

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(timeout=120)
        finally:
            self.process.kill()
            self._short.cleanup()

    def reloads(self):
        return [json.loads(line) for line in self.log.read_text().splitlines() if '"event":"reload"' in line]

    def reload(self, config=None):
        """Returns the line of the log that says how it went."""
        before = len(self.reloads())
        if config is not None:
            self.config.write_text(config)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(self.reloads()) > before)
        return self.reloads()[before]

    def connect(self, name=None):
        connection = Connection(self.path)
        if name is not None:
            connection.call("hello", token=token_of(name))
        return connection

    def http(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=240)

    def request(self, verb, path, body=None, *, name=None, headers=(), connection=None):
        sent = {}
        if name is not None:
            sent["Authorization"] = f"Bearer {token_of(name)}"
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
            sent["Content-Type"] = "application/json"
        link = connection or self.http()
        try:
            link.request(verb, path, body, sent | dict(headers))
            reply = link.getresponse()
            return Reply(reply.status, reply.headers, reply.read())
        finally:
            if connection is None:
                link.close()

    def metric(self, name):
        lines = self.request("GET", "/metrics").body.decode().splitlines()
        return float(dict(line.rsplit(" ", 1) for line in lines).get(f"cellkeep_{name}", 0))
