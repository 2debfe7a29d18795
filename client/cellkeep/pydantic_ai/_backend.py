"""pydantic-ai's workspace protocols, on one session.

The calls block on threads. So a backend serves any event loop, and a cancel leaves no request half made.
"""

import contextlib
import errno
import math
import os
import posixpath
import threading
from collections.abc import Callable, Mapping
from typing import TypeVar

import anyio
import anyio.to_thread
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceCommand,
    WorkspaceRef,
    WorkspaceUnavailableError,
)

from cellkeep import Changed, Disconnected, Error, FileInfo, Session, SnapshotError, UnknownSession
from cellkeep._loss_log import LossLog
from cellkeep._source import open_session
from cellkeep.pydantic_ai._command import Command
from cellkeep.pydantic_ai._owner import Owner

T = TypeVar("T")

PROVIDER = "cellkeep"
_WORKSPACE = "/workspace"
# Each takes at least two of the session's processes, of which the default limit is 64. Further commands wait.
_COMMANDS_AT_ONCE = 8


async def _on_thread(function: Callable[[], T], *, abandon: bool = False) -> T:
    """Outside anyio's shared limit on threads, which long commands would use up."""
    return await anyio.to_thread.run_sync(
        function, abandon_on_cancel=abandon, limiter=anyio.CapacityLimiter(1)
    )


def _entry(path: str, info: FileInfo) -> FileEntry:
    size = info.size if info.type == "file" else None
    return FileEntry(name=posixpath.basename(path), path=path, is_dir=info.type == "directory", size=size)


def _listing(session: Session, path: str) -> list[FileEntry]:
    session.stat_file(f"{path}/.")  # `list_files` would describe a file
    entries = []
    for info in session.list_files(path, depth=1):
        child = posixpath.join(path, posixpath.basename(info.path))
        try:
            target = session.stat_file(child, follow=True) if info.type == "symlink" else info
        except Error as failure:
            if failure.errno is None:
                raise
            target = info  # a link that leads nowhere
        entries.append(_entry(child, target))
    return entries


class CellkeepBackend:
    """Made by `CellkeepWorkspace.backend`. The id of its `ref` is the session's name."""

    def __init__(self, owner: Owner, ref: WorkspaceRef | None) -> None:
        if ref is not None and ref.provider != PROVIDER:
            raise ValueError(f"the workspace {ref.id!r} belongs to {ref.provider!r}, not to {PROVIDER!r}")
        self._owner = owner
        self._ref = ref
        self._session: Session | None = None
        self._opening = threading.Lock()
        self._places = threading.Semaphore(_COMMANDS_AT_ONCE)
        self._log = LossLog()

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._ref

    def _open(self) -> Session:
        supervisor = self._owner.supervisor()
        with self._opening:
            if self._session is None:
                if (tier := supervisor.hello().isolation.tier) != "namespaces":
                    raise WorkspaceUnavailableError(
                        f"a workspace's path must not change, which needs the namespaces tier, not {tier}"
                    )
                if self._ref is None:
                    self._session = open_session(supervisor, self._owner.source, "pydantic-ai", is_kept=True)
                    self._ref = WorkspaceRef(provider=PROVIDER, id=self._session.name)
                else:
                    self._session = supervisor.attach(self._ref.id)
            return self._session

    async def _use(
        self, work: Callable[[Session], T], path: str | None = None, *, abandon: bool = False
    ) -> T:
        try:
            session = await _on_thread(self._open)
            return await _on_thread(lambda: work(session), abandon=abandon)
        except UnknownSession as failure:
            raise WorkspaceUnavailableError(str(failure)) from failure
        except Disconnected:
            self._owner.supervisor()  # says so, if it was we who closed it
            raise
        except Error as failure:
            if (built_in := failure.os_error(path)) is None:
                raise
            raise built_in from None

    async def working_dir(self) -> str:
        await self.stat(_WORKSPACE)
        return _WORKSPACE

    def _check_save(self, session: Session) -> None:
        """A job's replies say nothing of its save."""
        try:
            saved = session.snapshot()
        except SnapshotError as failure:
            self._log.warn(session, str(failure))
            return
        self._log.add(session, saved)

    def _run(self, session: Session, command: Command) -> CommandResult:
        try:
            with self._places:
                return command.run(session)
        finally:
            self._check_save(session)

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a string command requires `shell=True`, and an argv sequence `shell=False`")
        if not shell and not command:
            raise ValueError("command must not be empty")
        if timeout is not None and not (isinstance(timeout, (int, float)) and 0 < timeout < math.inf):
            raise ValueError("timeout must be a positive finite number or None")
        job = Command(["/bin/sh", "-c", command] if isinstance(command, str) else command, env, timeout)
        self._owner.commands.add(job)
        try:
            return await self._use(lambda session: self._run(session, job), abandon=True)
        except (anyio.get_cancelled_exc_class(), KeyboardInterrupt):
            with anyio.CancelScope(shield=True):
                await _on_thread(job.stop)
            raise
        finally:
            self._owner.commands.discard(job)

    async def read_bytes(self, path: str) -> bytes:
        return await self._use(lambda session: session.read_file(path), path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._change(lambda session: session.write_file(path, data, in_place=True), path)

    async def stat(self, path: str) -> FileEntry:
        return _entry(path, await self._use(lambda session: session.stat_file(path, follow=True), path))

    async def list_dir(self, path: str) -> list[FileEntry]:
        return await self._use(lambda session: _listing(session, path), path)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except OSError as failure:
            if failure.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return False
            raise
        return True

    async def _change(self, work: Callable[[Session], Changed], path: str) -> None:
        await self._use(lambda session: self._log.add(session, work(session)), path)

    async def make_dir(self, path: str) -> None:
        await self._change(lambda session: session.make_folder(path), path)

    async def remove(self, path: str) -> None:
        if posixpath.normpath(path) in (_WORKSPACE, "/"):
            raise ValueError("cannot remove the workspace root or its ancestor")
        await self._change(lambda session: session.remove_file(path), path)

    async def move(self, src: str, dst: str) -> None:
        await self._change(lambda session: session.move_file(src, dst), src)

    async def realpath(self, path: str) -> str:
        def resolve(session: Session) -> str:
            result = session.exec(["realpath", "-mz", "--", path], binary=True, on_timeout="interrupt")
            self._log.add(session, result)
            if not result.ok:
                raise OSError(f"cannot resolve {path}: {os.fsdecode(result.stderr) or result.status}")
            return os.fsdecode(result.stdout[:-1])

        return await self._use(resolve, path)

    async def destroy(self) -> None:
        """Deletes the session with its files, and ends its commands. Nothing else ever does."""
        if (ref := self._ref) is not None:
            with contextlib.suppress(UnknownSession):
                await _on_thread(lambda: self._owner.supervisor().delete(ref.id))
