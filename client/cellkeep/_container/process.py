"""One command, whose output arrives whole. runner.py is the other end, and is trusted no more than it."""

import asyncio
import contextlib
import functools
import inspect
import os
from collections.abc import Mapping, Sequence
from types import ModuleType

from cellkeep import errors
from cellkeep._api import AsyncSession
from cellkeep._compat import Self
from cellkeep._container import runner
from cellkeep._plain import MIB

_WAIT = 30
_PAUSE = 0.01


class Interrupted(errors.Error):
    """cellkeep ended a command, or all of a session's processes."""

    code = "interrupted"


@functools.cache
def program(python: str, module: ModuleType) -> tuple[list[str], dict[str, str]]:
    """The words and variables that run a module of this package in a session, which need not have it."""
    name = module.__name__.upper().replace(".", "_")
    loader = f"import os; exec(os.environ.pop('{name}'))"
    return [python, "-I", "-S", "-c", loader], {name: inspect.getsource(module)}


class Process:
    """The command waits at its next output until `read` is called. Only one task may read."""

    def __init__(self, session: AsyncSession, job: str) -> None:
        self.exit_code: int | None = None
        self._session = session
        self._job = job
        self._cursor = 0
        self._unread = b""
        self._writing = asyncio.Lock()

    @classmethod
    async def start(
        cls, session: AsyncSession, python: str, argv: Sequence[str], cwd: str | None, env: Mapping[str, str]
    ) -> Self:
        """Raises the built-in OSError if the command cannot be run."""
        command = [cwd or ".", *argv]
        if not argv or not argv[0] or any("\0" in word for word in command):
            raise errors.BadRequest("a command needs a name, and its words cannot hold NUL")
        words, variables = program(python, runner)
        self = cls(session, await session.start(words, env={**env, **variables}))
        packed = b"\0".join(map(os.fsencode, command))
        await self.write(runner.HEAD.pack(runner.WORDS, len(packed)) + packed)
        kind, number, _ = await self._next_frame()
        if kind in (runner.CANNOT_ENTER, runner.CANNOT_RUN):
            raise OSError(number, os.strerror(number), argv[0] if kind == runner.CANNOT_RUN else cwd)
        if kind != runner.STARTED:
            raise Interrupted(f"{argv[0]} was not started, because its job ended with status {number}")
        return self

    async def write(self, data: bytes, *, close: bool = False) -> None:
        """Waits while the command is behind. What comes after its end is dropped."""
        async with self._writing:
            offset = 0
            while offset < len(data) and self.exit_code is None:
                try:
                    await self._session.job_write(self._job, data[offset : offset + MIB])
                    offset += MIB
                except errors.LimitExceeded:
                    await asyncio.sleep(_PAUSE)
            if close and self.exit_code is None:
                await self._session.job_write(self._job, close=True)

    async def read(self) -> tuple[int, bytes] | None:
        """The next output, after its descriptor. None once `exit_code` is known."""
        kind, number, data = await self._next_frame()
        if kind in (runner.STDOUT, runner.STDERR):
            return kind, data
        self.exit_code = number
        return None

    async def stop(self, *, kill: bool = True) -> None:
        """Signals the command's process group."""
        if self.exit_code is None:
            with contextlib.suppress(errors.NotFound):  # it has just ended
                await self._session.job_signal(self._job, runner.KILL if kill else runner.TERMINATE)

    def _take_frame(self) -> tuple[int, int, bytes] | None:
        if len(self._unread) < runner.HEAD.size:
            return None
        kind, number = runner.HEAD.unpack_from(self._unread)
        if kind > runner.EXITED or number > runner.PIECE:
            raise errors.BadValue("a command's job sent something that is not a frame")
        end = runner.HEAD.size + (number if kind in (runner.STDOUT, runner.STDERR) else 0)
        if len(self._unread) < end:
            return None
        data, self._unread = self._unread[runner.HEAD.size : end], self._unread[end:]
        return kind, number, data

    async def _next_frame(self) -> tuple[int, int, bytes]:
        while (frame := self._take_frame()) is None:
            news = await self._session.job_read(self._job, cursor=self._cursor, wait=_WAIT)
            if news.cause is not None:
                raise Interrupted(f"the command was ended: {news.cause}")
            if news.truncated:
                raise errors.LimitExceeded("output was lost: commands need an `output` limit of 64 KiB")
            if not news.running and not news.stdout:  # the session killed the runner
                return runner.EXITED, news.exit_code or 1, b""
            self._cursor, self._unread = news.cursor, self._unread + news.stdout
        await self._session.job_signal(self._job, runner.GO_ON)
        if frame[0] > runner.STARTED:
            await self._wait_for_job()
        return frame

    async def _wait_for_job(self) -> None:
        """Its end frees its place among the session's jobs, and saves its files."""
        with contextlib.suppress(errors.NotFound):  # a newer job has that place
            while (news := await self._session.job_read(self._job, cursor=self._cursor, wait=_WAIT)).running:
                self._cursor = news.cursor
