"""One command. It runs as a job, so that the session's files and other commands are served meanwhile."""

import contextlib
import threading
import time
from collections.abc import Mapping, Sequence

from pydantic_ai.workspaces import (
    CommandResult,
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from cellkeep import Disconnected, NotFound, Session

_MAX_OUTPUT = 1 << 20
_LONGEST_WAIT = 30.0
_GRACE = 5.0
# A command has no input, and one that cannot be run gets a shell's status and message.
_EXEC = "/bin/sh", "-c", 'exec "$@" </dev/null', "sh"


class Command:
    """`run` blocks, and another thread may call `stop` at any time."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str] | None, timeout: float | None) -> None:
        self._argv = [*_EXEC, *argv]
        self._env = env
        self._timeout = timeout
        self._stdout, self._stderr = bytearray(), bytearray()
        self._lock = threading.Lock()
        self._is_stopped = False
        self._started: tuple[Session, str] | None = None

    def _text(self) -> dict[str, str]:
        streams = {"stdout": self._stdout, "stderr": self._stderr}
        return {name: data[:_MAX_OUTPUT].decode(errors="replace") for name, data in streams.items()}

    def _check_not_stopped(self) -> None:
        if self._is_stopped:  # after a cancel, nobody is left to see this
            raise WorkspaceUnavailableError("the command was stopped, as its CellkeepWorkspace was closed")

    def run(self, session: Session) -> CommandResult:
        with self._lock:
            self._check_not_stopped()
            job = session.start(self._argv, env=self._env, keep_processes=True, keep_output=True)
            self._started = session, job
        try:
            return self._follow(session, job)
        except NotFound as failure:
            raise WorkspaceError(f"the command's result is lost: {failure}") from failure
        except Exception:
            self.stop()
            raise

    def _follow(self, session: Session, job: str) -> CommandResult:
        deadline = time.monotonic() + (self._timeout or float("inf"))
        cursor = 0
        while (left := deadline - time.monotonic()) > 0:
            news = session.job_read(job, cursor=cursor, wait=min(left, _LONGEST_WAIT))
            self._check_not_stopped()
            cursor = news.cursor
            self._stdout += news.stdout
            self._stderr += news.stderr
            if news.cause is not None:
                raise WorkspaceError(f"cellkeep ended the command: {news.cause}")
            if news.truncated:
                raise WorkspaceError("some of the command's output was lost")
            if len(self._stdout) + len(self._stderr) > _MAX_OUTPUT:
                raise WorkspaceOutputLimitError(
                    "the command's output passed 1 MiB; send it to a file",
                    limit=_MAX_OUTPUT,
                    **self._text(),
                )
            if news.exit_code is not None:
                return CommandResult(exit_code=news.exit_code, **self._text())
        raise WorkspaceTimeoutError(
            f"command timed out after {self._timeout:g}s and was killed", **self._text()
        )

    def stop(self) -> None:
        """Kills the command's process group, and gives the job a moment to end."""
        with self._lock, contextlib.suppress(NotFound, Disconnected):  # the job has gone, or is out of reach
            self._is_stopped = True
            if self._started is None:
                return
            session, job = self._started
            session.job_signal(job, "KILL")
            deadline, cursor = time.monotonic() + _GRACE, 0
            while (left := deadline - time.monotonic()) > 0:
                news = session.job_read(job, cursor=cursor, wait=left)
                if not news.running:
                    return
                cursor = news.cursor
