"""One command, whose output arrives whole and whose daemons outlive it."""

import asyncio
import contextlib
import os
import shlex
import uuid
from collections import deque
from collections.abc import Mapping, Sequence

from cellkeep import errors
from cellkeep._api import AsyncSession
from cellkeep._compat import Self
from cellkeep._plain import MIB

STDOUT, STDERR = 1, 2

# `start` takes 256 KiB of words, with a few bytes more for each. The kernel takes 2 MiB.
_LONGEST_ARGV = 200 << 10
_WAIT = 30
_PAUSE = 0.01


class Interrupted(errors.Error):
    """cellkeep ended a command, or all of a session's processes."""

    code = "interrupted"


class Process:
    """The command waits for `read` once its log is full. Only one task may read."""

    def __init__(self, session: AsyncSession, job: str) -> None:
        self.exit_code: int | None = None
        self._session = session
        self._job = job
        self._cursor = 0
        self._unread: deque[tuple[int, bytes]] = deque()
        self._is_killed = False
        self._writing = asyncio.Lock()

    @classmethod
    async def start(
        cls, session: AsyncSession, argv: Sequence[str], cwd: str | None, env: Mapping[str, str]
    ) -> Self:
        """Raises the built-in OSError if the command cannot be run."""
        words = argv
        if sum(len(os.fsencode(word)) + 5 for word in argv) > _LONGEST_ARGV:
            words = ["/bin/sh", f"/tmp/.command-{uuid.uuid4().hex}"]
            await session.write_file(words[1], os.fsencode(f'/bin/rm "$0"; exec {shlex.join(argv)}'))
        try:
            job = await session.start(words, cwd=cwd, env=env, keep_processes=True, keep_output=True)
        except errors.Error as failure:
            if (built_in := failure.os_error()) is None or built_in.errno is None:
                raise
            name = cwd if failure.message.startswith("cannot enter") else argv[0]
            raise OSError(built_in.errno, os.strerror(built_in.errno), name) from failure
        return cls(session, job)

    async def write(self, data: bytes, *, close: bool = False) -> None:
        """Waits while the command is behind. What comes after its end is dropped."""
        async with self._writing:
            offset = 0
            with contextlib.suppress(errors.BadRequest, errors.NotFound):  # it has ended
                while offset < len(data):
                    try:
                        await self._session.job_write(self._job, data[offset : offset + MIB])
                        offset += MIB
                    except errors.LimitExceeded:
                        await asyncio.sleep(_PAUSE)
                if close:
                    await self._session.job_write(self._job, close=True)

    async def read(self) -> tuple[int, bytes] | None:
        """The next output, after its descriptor. None once there is no more, and `exit_code` is known."""
        while not self._unread and self.exit_code is None:
            news = await self._session.job_read(self._job, cursor=self._cursor, wait=_WAIT)
            if news.cause is not None:
                raise Interrupted(f"the command was ended: {news.cause}")
            if news.truncated and not self._is_killed:
                raise Interrupted("some of the command's output was lost")
            self._cursor, self.exit_code = news.cursor, news.exit_code
            self._unread += (piece for piece in ((STDOUT, news.stdout), (STDERR, news.stderr)) if piece[1])
        return self._unread.popleft() if self._unread else None

    async def stop(self, *, kill: bool = True) -> None:
        """Signals the command's process group."""
        if self.exit_code is None:
            self._is_killed |= kill
            with contextlib.suppress(errors.NotFound):  # it has just ended
                await self._session.job_signal(self._job, "KILL" if kill else "TERM")
