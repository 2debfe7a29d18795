"""The processes of `exec_command` and `write_stdin`, each of which is a job."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence

from agents.sandbox.errors import PtySessionNotFoundError
from agents.sandbox.session.pty_output import collect_pty_output
from agents.sandbox.session.pty_types import (
    PtyExecUpdate,
    allocate_pty_process_id,
    clamp_pty_yield_time_ms,
    resolve_pty_write_yield_time_ms,
)

from cellkeep import errors
from cellkeep._api import AsyncSession

# Without a terminal, the SDK gives a command no input, and shows its two streams in the order of writing.
_PIPED = ("sh", "-c", 'exec "$@" </dev/null 2>&1', "sh")
# A pager would wait for a key that the model does not know to press.
_TERMINAL_ENVIRONMENT = {"PAGER": "cat"}
_KILLED = 137


class _Process:
    def __init__(self, session: AsyncSession, job: str, has_terminal: bool) -> None:
        self.session = session
        self.job = job
        self.has_terminal = has_terminal
        self.exit_code: int | None = None
        self._cursor = 0
        self._unseen: deque[bytes] = deque()

    async def fetch(self, wait: float = 0) -> None:
        if self.exit_code is not None:
            return
        cursor = self._cursor
        news = await self.session.job_read(self.job, cursor=cursor, wait=wait)
        if cursor != self._cursor or self.exit_code is not None:  # another reader came first
            return
        self._cursor = news.cursor
        if news.truncated:
            self._unseen.append(b"[cellkeep: some output was dropped here]\n")
        self._unseen += (news.stdout, news.stderr)
        if not news.running:
            self.exit_code = _KILLED if news.exit_code is None else news.exit_code
            if news.cause is not None:
                self._unseen.append(f"\n[cellkeep ended this process: {news.cause}]\n".encode())

    async def collect(
        self, yield_time_ms: int, max_output_tokens: int | None
    ) -> tuple[bytes, int | None, bool]:
        return await collect_pty_output(
            output_chunks=self._unseen,
            output_lock=asyncio.Lock(),
            output_notify=asyncio.Event(),
            is_done=lambda: self.exit_code is not None,
            yield_time_ms=yield_time_ms,
            max_output_tokens=max_output_tokens,
            poll_output=lambda deadline: self.fetch(max(0, deadline - time.monotonic())),
            wait_for_output=lambda _: asyncio.sleep(0),
        )


class Processes:
    def __init__(self) -> None:
        self._processes: dict[int, _Process] = {}
        self._starting = asyncio.Lock()

    async def start(
        self, session: AsyncSession, argv: Sequence[str], cwd: str, env: Mapping[str, str], tty: bool
    ) -> int:
        async with self._starting:
            # A new job pushes out the log of one that has ended, so that is read first.
            if self._processes:
                ended = {info.job for info in await session.jobs() if not info.running}
                for process in [process for process in self._processes.values() if process.job in ended]:
                    await process.fetch()
            if tty:
                job = await session.start(argv, cwd=cwd, env={**_TERMINAL_ENVIRONMENT, **env}, pty=True)
            else:
                job = await session.start([*_PIPED, *argv], cwd=cwd, env=env)
            number = allocate_pty_process_id(set(self._processes))
            self._processes[number] = _Process(session, job, tty)
            return number

    def _find(self, number: int) -> _Process:
        if number not in self._processes:
            raise PtySessionNotFoundError(session_id=number)
        return self._processes[number]

    async def read(self, number: int, seconds: float, max_output_tokens: int | None) -> PtyExecUpdate:
        process = self._find(number)
        yield_time_ms = clamp_pty_yield_time_ms(int(seconds * 1000))
        output, token_count, has_ended = await process.collect(yield_time_ms, max_output_tokens)
        if not has_ended:
            return PtyExecUpdate(number, output, None, token_count)
        self._processes.pop(number, None)
        return PtyExecUpdate(None, output, process.exit_code, token_count)

    async def write(
        self, number: int, chars: str, seconds: float, max_output_tokens: int | None
    ) -> PtyExecUpdate:
        process = self._find(number)
        if chars and not process.has_terminal:
            raise RuntimeError("stdin is not available for this process")  # the SDK looks for these words
        if chars and process.exit_code is None:
            try:
                await process.session.job_write(process.job, chars)
            except errors.BadRequest:  # it may have ended
                await process.fetch()
                if process.exit_code is None:
                    raise
        milliseconds = resolve_pty_write_yield_time_ms(
            yield_time_ms=int(seconds * 1000), input_empty=not chars
        )
        return await self.read(number, milliseconds / 1000, max_output_tokens)

    async def end_all(self, session: AsyncSession) -> None:
        """Also the jobs of a client that died, or of a start that was cancelled."""
        async with self._starting:
            self._processes.clear()
            for info in await session.jobs():
                if info.running:
                    await session.job_signal(info.job, "KILL")
                    process = _Process(session, info.job, has_terminal=False)
                    while process.exit_code is None:
                        await process.fetch(wait=10)
