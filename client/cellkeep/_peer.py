"""The far end of a connection: a supervisor that is our child, or one that listens on a socket."""

import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from cellkeep.errors import Disconnected

StrPath = str | os.PathLike[str]

_log = logging.getLogger("cellkeep")


class Limits(TypedDict, total=False):
    """Seconds, bytes and counts. docs/protocol.md gives the defaults."""

    timeout: float
    cpu: float
    memory: int
    processes: int
    disk: int
    files: int
    output: int
    generations: int
    host_timeout: float
    host_calls: int
    job_time: float


class Options(TypedDict, total=False):
    """How to start `cellkeep serve`. docs/python.md describes each."""

    venv: StrPath | None
    preload: Iterable[str]
    rules: Iterable[str]
    ro_bind: Iterable[StrPath]
    writable: Iterable[StrPath]
    workspace: Literal["memory", "disk"]
    env: Mapping[str, str]
    allow_host: Iterable[str]
    index: str
    limits: Limits
    isolation: Literal["namespaces", "uid", "landlock"]
    durable: bool
    executable: StrPath
    arguments: Iterable[str]
    wrapper: Iterable[str]


def find_executable() -> str:
    """The program that was installed with this package comes before any other on PATH."""
    folders = [
        sysconfig.get_path("scripts"),
        *os.get_exec_path(),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
    ]
    found = os.environ.get("CELLKEEP") or shutil.which("cellkeep", path=os.pathsep.join(folders))
    if found is None:
        raise Disconnected(
            "there is no `cellkeep` program in this environment or on PATH; give executable=. If only the "
            "client is installed, use Supervisor.connect(), or install all of cellkeep, which needs Linux "
            "and Python 3.11 or later"
        )
    return found


def _flags(name: str, value: object) -> list[str]:
    flag = "--limit" if name == "limits" else f"--{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [f"{flag}={key}={item}" for key, item in value.items() if item is not None]
    if isinstance(value, (str, bytes, os.PathLike)):
        return [f"{flag}={os.fsdecode(value)}"]
    if isinstance(value, Iterable):
        return [word for item in value for word in _flags(name, item)]
    return [f"{flag}={value}"]


def serve_command(store: StrPath | None, options: Options) -> list[str]:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"there is no option {name!r}; there are {', '.join(Options.__annotations__)}")
    for name in "arguments", "wrapper":
        if isinstance(options.get(name), str):
            raise TypeError(f"{name} must be a list, not one str")
    command = [os.fspath(options.get("executable") or find_executable()), "serve", "--stdio"]
    # No worker runs Python 3.10, so none could import from such a virtualenv.
    own_venv = sys.prefix if sys.prefix != sys.base_prefix and sys.version_info >= (3, 11) else None
    for name, value in {"store": store, "venv": own_venv, **options}.items():
        if name not in ("executable", "arguments", "wrapper"):
            command += _flags(name, value)
    return [*options.get("wrapper", ()), *command, *options.get("arguments", ())]


class Peer:
    pid: int | None = None

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected

    @classmethod
    def at(cls, path: StrPath) -> "Peer":
        if not hasattr(socket, "AF_UNIX"):
            raise Disconnected(f"cannot connect to {path}: Python has no Unix sockets on {sys.platform}")
        connected = socket.socket(socket.AF_UNIX)
        try:
            connected.settimeout(None)
            connected.connect(os.fspath(path))
        except OSError as failure:
            connected.close()
            hint = "" if os.path.dirname(path) else "; a URL starts with https:// or http://"
            raise Disconnected(f"cannot connect to {path}: {failure.strerror or failure}{hint}") from None
        return cls(connected)

    def wait(self, expected: bool) -> Disconnected | None:
        """Called once the peer's output has ended. Says what went wrong, if anything did."""
        return None if expected else Disconnected("the supervisor closed the connection")


class Child(Peer):
    def __init__(self, command: list[str]) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        with theirs:
            try:
                for end in ours, theirs:
                    end.settimeout(None)
                # In a session of its own, out of reach of the terminal's Ctrl-C.
                self._process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
            except OSError as failure:
                ours.close()
                raise Disconnected(f"cannot start {command[0]}: {failure.strerror}") from None
        self.pid = self._process.pid
        self._last_lines: deque[str] = deque(maxlen=40)
        self._listener = threading.Thread(target=self._listen, name="cellkeep-stderr", daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as stderr:
            while line := stderr.readline(4096).decode(errors="replace"):
                self._last_lines.append(line)
                is_warning = line.startswith("cellkeep: warning: ")
                _log.log(logging.WARNING if is_warning else logging.INFO, "%s", line.rstrip())

    def wait(self, expected: bool) -> Disconnected | None:
        try:
            status = self._process.wait(None if expected else 10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            status = self._process.wait()
        if expected and status == 0:
            return None
        self._listener.join(2)  # a process that it left behind may hold the pipe
        stderr = "".join(self._last_lines.copy())
        ending = f"exited with status {status}" if status >= 0 else f"died ({signal.strsignal(-status)})"
        return Disconnected(f"the supervisor {ending}" + (stderr and f":\n{stderr.rstrip()}"), stderr)
