"""One sandbox. The SDK builds manifests, patches and listings on these commands and files."""

import asyncio
import contextlib
import io
import logging
import tarfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from agents.sandbox import Manifest
from agents.sandbox.errors import (
    ExecTimeoutError,
    ExecTransportError,
    SandboxError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
    WorkspaceStartError,
)
from agents.sandbox.session import BaseSandboxSession
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.session.snapshot_lifecycle import workspace_archive_on_resume
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.types import ExecResult, User
from agents.sandbox.util.blocking_io import run_blocking_workspace_io
from agents.sandbox.util.tar_utils import UnsafeTarMemberError

from cellkeep import errors
from cellkeep._api import AsyncSession
from cellkeep._share import Share
from cellkeep._source import open_async_session
from cellkeep.openai_agents import _archive
from cellkeep.openai_agents._processes import Processes
from cellkeep.openai_agents._state import CellkeepSandboxSessionState, check_manifest
from cellkeep.results import Changed, Opened, Result, Saved

_log = logging.getLogger("cellkeep")

_CANNOT_RUN, _NOT_FOUND = 126, 127
_EXISTS = 17
_CREATE = f'if [ -e "$1" ] || [ -L "$1" ]; then exit {_EXISTS}; fi; umask "$2"; set -C; : >"$1"'
_CLEAR = "chmod -R u+rwX . && find . -mindepth 1 -delete"


def _refuse_user(user: str | User | None) -> None:
    if user is not None:
        raise ValueError("cellkeep cannot act as another user, since a session has only one")


@contextlib.contextmanager
def _failing_as(make: Callable[[Exception], SandboxError]) -> Iterator[None]:
    try:
        yield
    except (errors.Error, tarfile.TarError, UnsafeTarMemberError) as failure:
        raise make(failure) from failure


def _running(command: Sequence[str | Path]) -> contextlib.AbstractContextManager[None]:
    return _failing_as(lambda cause: ExecTransportError(command=command, message=str(cause), cause=cause))


def _reading(path: Path) -> contextlib.AbstractContextManager[None]:
    def make(cause: Exception) -> SandboxError:
        kind = WorkspaceReadNotFoundError if isinstance(cause, errors.NotFound) else WorkspaceArchiveReadError
        return kind(path=path, context={"reason": str(cause)}, cause=cause)

    return _failing_as(make)


def _writing(path: Path) -> contextlib.AbstractContextManager[None]:
    return _failing_as(
        lambda cause: WorkspaceArchiveWriteError(
            path=path, message=f"cannot write {path}: {cause}", cause=cause
        )
    )


async def _interruptible(session: AsyncSession, call: Awaitable[Result]) -> Result:
    """Cancelling the call itself would roll the session back, and end the processes of other tool calls."""
    task = asyncio.ensure_future(call)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with contextlib.suppress(errors.Error):
            if await session.cancel(interrupt=True):
                await task
        raise
    finally:
        task.cancel()


class CellkeepSandboxSession(BaseSandboxSession):
    """Opens its session at the first use. `shutdown` saves and closes that, and `delete` erases it."""

    state: CellkeepSandboxSessionState

    def __init__(self, state: CellkeepSandboxSessionState, share: Share) -> None:
        self.state = state
        self._share = share
        self._session: AsyncSession | None = None
        self._opening = asyncio.Lock()
        self._executing = asyncio.Lock()  # so that an interrupt reaches the command that it is meant for
        self._processes = Processes()
        self._is_running = False
        self._is_deleted = False

    def _pass_on(self, reply: Opened | Saved | Changed | Result) -> None:
        lost = [] if isinstance(reply, Changed | Result) else reply.lost
        for warning in [*reply.warnings, *(f"{one.name} is lost: {one.reason}" for one in lost)]:
            _log.warning("%s: %s", self.state.session_name, warning)

    async def _open(self) -> AsyncSession:
        name, options = self.state.session_name, self.state.options
        async with self._opening:
            if self._is_deleted:
                raise errors.UnknownSession(f"the sandbox {name} was deleted")
            if self._session is None:
                session = await open_async_session(
                    await self._share.aget(),
                    self._share.source,
                    "openai-agents",
                    session=name,
                    limits=options.limits,
                    allow_hosts=options.allow_hosts,
                )
                self._pass_on(session.opened)
                if self.state.workspace_root_ready and not session.opened.restored:
                    self.state.workspace_root_ready = False
                    if not await self.state.snapshot.restorable(dependencies=self.dependencies):
                        _log.warning("%s is gone and has no snapshot, so it starts anew", name)
                await session.make_folder(self.state.manifest.root)
                self._session = session
            return self._session

    # Starting and ending

    async def _ensure_backend_started(self) -> None:
        check_manifest(self.state.manifest)
        await self._open()
        self._set_start_state_preserved(self.state.workspace_root_ready)

    async def _validate_manifest_application(
        self,
        *,
        only_ephemeral: bool = False,
        manifest: Manifest | None = None,
        session_running: bool | None = None,
    ) -> None:
        await super()._validate_manifest_application(manifest=manifest)
        check_manifest(manifest or self.state.manifest)

    def _wrap_start_error(self, error: Exception) -> Exception:
        if not isinstance(error, errors.Error):
            return error
        return WorkspaceStartError(path=self._workspace_root_path(), message=str(error), cause=error)

    async def _after_start(self) -> None:
        self._is_running = True

    async def running(self) -> bool:
        return self._is_running

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        """A session keeps its files while it is not running."""
        return await self._live_workspace_matches_snapshot_on_resume()

    async def _shutdown_backend(self) -> None:
        session, self._session, self._is_running = self._session, None, False
        if session is not None:
            self._pass_on(await session.close())

    async def delete(self) -> None:
        if self._is_deleted:
            return
        name = self.state.session_name
        self._session, self._is_running, self._is_deleted = None, False, True
        async with self._share as supervisor:
            with contextlib.suppress(errors.UnknownSession):
                await supervisor.delete(name)

    # Commands

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        _refuse_user(user)
        return super()._prepare_exec_command(*command, shell=shell, user=None)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        manifest = self.state.manifest
        env = await manifest.environment.resolve()
        with _running(command):
            session = await self._open()
            try:
                async with self._executing:
                    call = session.exec(
                        command,
                        cwd=manifest.root,
                        env=env,
                        timeout=timeout,
                        on_timeout="interrupt",
                        binary=True,
                    )
                    result = await _interruptible(session, call)
            except (errors.NotFound, errors.FileError) as failure:
                exit_code = _NOT_FOUND if isinstance(failure, errors.NotFound) else _CANNOT_RUN
                return ExecResult(stdout=b"", stderr=f"{failure}\n".encode(), exit_code=exit_code)
        self._pass_on(result)
        context = {"status": result.status, "state": result.state, "exit_code": result.exit_code}
        if result.status == "timeout":
            raise ExecTimeoutError(command=command, timeout_s=timeout or result.usage.wall, context=context)
        if result.status not in ("ok", "exit"):
            undone = (
                "; the workspace is as it was before the command" if result.state == "rolled_back" else ""
            )
            raise ExecTransportError(
                command=command, context=context, message=f"{errors.RunFailed(result)}{undone}"
            )
        if result.truncated:
            message = "the command ran, but printed more than the limit `output` allows"
            raise ExecTransportError(command=command, context=context, message=message, retryable=False)
        return ExecResult(
            stdout=cast(bytes, result.stdout),
            stderr=cast(bytes, result.stderr),
            exit_code=result.exit_code or 0,
        )

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        """As with Docker, `timeout` is for starting the process."""
        argv = self._prepare_exec_command(*command, shell=shell, user=user)
        env = await self.state.manifest.environment.resolve()
        with _running(command):
            starting = self._processes.start(await self._open(), argv, self.state.manifest.root, env, tty)
            try:
                number = await asyncio.wait_for(starting, timeout)
            except asyncio.TimeoutError as failure:
                raise ExecTimeoutError(command=command, timeout_s=timeout, cause=failure) from failure
            seconds = 10 if yield_time_s is None else yield_time_s
            return await self._processes.read(number, seconds, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        with _running(["write_stdin"]):
            return await self._processes.write(session_id, chars, yield_time_s or 0, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        if self._session is not None:
            await self._processes.end_all(self._session)

    # Files

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        return await self._validate_remote_path_access(path, for_write=for_write)

    async def _read(self, path: Path, length: int | None) -> bytes:
        checked = await self._validate_path_access(path)
        with _reading(path):
            session = await self._open()
            return await session.read_file(checked, length=length, max_bytes=self.state.options.max_bytes)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse_user(user)
        return io.BytesIO(await self._read(path, None))

    async def _read_bounded(self, path: Path, *, max_bytes: int) -> bytes:
        return await self._read(path, max_bytes)

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse_user(user)
        stream = cast(BinaryIO, coerce_write_payload(path=path, data=data).stream)
        checked = await self._validate_path_access(path, for_write=True)
        with _writing(checked):
            self._pass_on(await (await self._open()).write_file(checked, stream, in_place=True))

    async def _write_new_file(
        self, path: Path, data: io.IOBase, *, user: str | User | None = None, owner_only: bool = False
    ) -> None:
        checked = await self._validate_path_access(path, for_write=True)
        await self.mkdir(checked.parent, parents=True, user=user)
        made = await self.exec(
            "sh", "-c", _CREATE, "sh", checked, "077" if owner_only else "022", shell=False
        )
        if made.exit_code == _EXISTS:
            raise FileExistsError(checked)
        if not made.ok():
            raise WorkspaceArchiveWriteError(path=checked, message=made.stderr.decode(errors="replace"))
        await self.write(checked, data)

    # The SDK's snapshots

    async def persist_workspace(self) -> io.IOBase:
        root, max_bytes = self._workspace_root_path(), self.state.options.max_bytes
        skip = self._persist_workspace_skip_relpaths()
        with _reading(root), _archive.scratch_file() as whole, contextlib.ExitStack() as on_failure:
            await (await self._open()).read_folder(root, whole, max_bytes=max_bytes)
            portable = on_failure.enter_context(_archive.scratch_file())
            await run_blocking_workspace_io(_archive.make_portable, whole, portable, skip, max_bytes)
            on_failure.pop_all()
        return cast(io.IOBase, portable)

    async def _hydrate(self, data: io.IOBase, *, clear: bool) -> None:
        root = self._workspace_root_path()
        with _writing(root), _archive.scratch_file() as checked:
            await run_blocking_workspace_io(_archive.copy_checked, data, checked)
            if clear:
                await self._exec_checked_nonzero("sh", "-c", _CLEAR)
            self._pass_on(await (await self._open()).write_folder(root, checked))

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self._hydrate(data, clear=False)

    async def _restore_snapshot_into_workspace_on_resume(self) -> None:
        """The files stay until the snapshot has proved sound."""
        async with workspace_archive_on_resume(self, clear_workspace=False) as data:
            await self._hydrate(data, clear=True)
