"""A session's life as a container, and commands that run to their end in it."""

import asyncio
import contextlib
import errno
import logging
import uuid
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from cellkeep import errors
from cellkeep._api import AsyncSession, AsyncSupervisor
from cellkeep._container.process import STDERR, STDOUT, Interrupted, Process
from cellkeep._peer import Limits
from cellkeep._plain import MIB
from cellkeep._share import Share
from cellkeep._source import Source, open_async_session

T = TypeVar("T")

# For a supervisor of our own. On a server, the profile decides.
_LIMITS: Limits = {"memory": 2048 * MIB, "disk": 1024 * MIB, "processes": 512, "job_time": 7 * 24 * 3600}
# A session has 16 jobs. The rest are for the keeper, and for processes that are not waited for.
_AT_ONCE = 10
# No snapshot holds /dev/shm, so this file lasts exactly as long as the session's processes do.
_MARK = "/dev/shm/.cellkeep"
_DESCRIBE = "import os, sys; sys.executable, os.getcwd(), [os.environ['USER'], str(os.getuid())]"
_NOT_FOUND, _NOT_RUNNABLE = 127, 126

_log = logging.getLogger("cellkeep")


@dataclass
class Finished:
    """A stream that passed its limit has only its end."""

    exit_code: int = 0
    output: dict[int, bytearray] = field(default_factory=lambda: {STDOUT: bytearray(), STDERR: bytearray()})
    truncated: bool = False
    timed_out: bool = False
    failure: OSError | None = None  # why it did not start; the status and stderr are then as a shell's

    @property
    def stdout(self) -> str:
        return self.output[STDOUT].decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.output[STDERR].decode(errors="replace")


class Container:
    """`close` must follow `open`, even one that failed."""

    supervisor: AsyncSupervisor
    session: AsyncSession
    python: str
    workspace: str
    user: list[str]  # its name and its number

    def __init__(self, framework: str, source: Source, snapshot: Literal["each_run", "manual"]) -> None:
        self.name = f"{framework}-{uuid.uuid4().hex}"
        self.source = source
        self._framework = framework
        self._share = Share(source)
        self._snapshot = snapshot
        self._owned = contextlib.AsyncExitStack()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._checking = asyncio.Lock()
        self._keep = False

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that `close` ends. Its failure is for whoever awaits it, if anyone does."""

        def forget(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                task.exception()

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(forget)
        return task

    async def open(self) -> None:
        self.supervisor = await self._owned.enter_async_context(self._share)
        self._owned.push_async_callback(self._end_session)
        await self.allow_hosts(None)
        self.python, self.workspace, self.user = (await self.session.run(_DESCRIBE)).check().value
        await self._start_keeper()

    async def allow_hosts(self, hosts: Iterable[str] | None) -> None:
        defaults = _LIMITS if self.supervisor.pid else Limits()
        self.session = await open_async_session(
            self.supervisor,
            self.source,
            self._framework,
            is_kept=self._keep,
            session=self.name,
            limits={"generations": 1, **defaults, **(self.source.get("limits") or Limits())},
            snapshot=self._snapshot,
            exact="never",
            allow_hosts=hosts,
        )

    async def close(self, *, keep: bool = False) -> None:
        """Ends every process. With `keep`, the files stay in the store."""
        self._keep = keep
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._owned.aclose()

    async def _end_session(self) -> None:
        with contextlib.suppress(errors.UnknownSession):
            if self._keep:
                await self.allow_hosts(None)  # this `open` takes the default ttl away
                await self.session.close()
            else:
                # The connection may have been lost, and the session still be in a store.
                await (await self._share.aget()).delete(self.name)

    async def _start_keeper(self) -> None:
        """While any job runs, the session is not frozen, and so its daemons run on."""
        self._keeper = await self.session.start(["/bin/sh", "-c", f": >{_MARK}; read line"])

    async def check(self) -> None:
        """Raises Interrupted, once, if the session has gone back to a snapshot."""
        async with self._checking:
            try:
                news = await self.session.job_read(self._keeper)
                if news.running:
                    return
                cause = news.cause
            except errors.NotFound:
                cause = "the session was closed or evicted"
            is_intact = cause is None or await self._has_mark()
            await self._start_keeper()
        if not is_intact:
            raise Interrupted(f"every process has ended, and the files are as they were last saved: {cause}")

    async def _has_mark(self) -> bool:
        try:
            await self.session.read_file(_MARK)
        except (errors.NotFound, errors.WorkerFailed):  # the second tells of lost changes
            return False
        return True

    @contextlib.asynccontextmanager
    async def checked(self) -> AsyncIterator[None]:
        """Around a request, so that a rollback is an Interrupted, whenever it comes."""
        await self.check()
        try:
            yield
        except errors.Error:
            await self.check()
            raise

    async def write_file(self, path: str, data: str | bytes) -> None:
        async with self.checked():
            changed = await self.session.write_file(path, data, in_place=True)
        for warning in changed.warnings:
            _log.warning("%s: %s", self.name, warning)

    async def start(self, argv: Sequence[str], cwd: str | None, env: Mapping[str, str]) -> Process:
        async with self.checked():
            return await Process.start(self.session, argv, cwd, env)

    async def run(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None,
        env: Mapping[str, str],
        limit: int,
        stdin: bytes = b"",
        timeout: float | None = None,
    ) -> Finished:
        """A timeout or a cancel kills the command's group, and keeps the files and all other processes."""
        is_abandoned = asyncio.Event()

        async def stop_in_time(process: Process, finished: Finished) -> None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(is_abandoned.wait(), timeout)
            finished.timed_out = process.exit_code is None
            await process.stop()

        async def work() -> Finished:
            async with self._places:
                if is_abandoned.is_set():
                    raise asyncio.CancelledError
                try:
                    process = await self.start(argv, cwd, env)
                except OSError as failure:
                    return _not_started(failure)
                finished = Finished()
                helpers = process.write(stdin, close=True), stop_in_time(process, finished)
                with contextlib.ExitStack() as cleanup:
                    for helper in helpers:
                        cleanup.callback(self.in_background(helper).cancel)
                    await self._collect(process, finished, limit)
                return finished

        try:
            return await asyncio.shield(self.in_background(work()))
        finally:
            is_abandoned.set()

    async def _collect(self, process: Process, finished: Finished, limit: int) -> None:
        try:
            while piece := await process.read():
                stream = finished.output[piece[0]]
                stream += piece[1]
                finished.truncated |= len(stream) > limit
                del stream[:-limit]
        except Interrupted:
            await self.check()  # which has more to say, if the whole session went
            raise
        await self.check()
        finished.exit_code = process.exit_code or 0


def _not_started(failure: OSError) -> Finished:
    finished = Finished(_NOT_FOUND if failure.errno == errno.ENOENT else _NOT_RUNNABLE, failure=failure)
    finished.output[STDERR] += f"{failure.filename}: {failure.strerror}\n".encode(errors="replace")
    return finished
