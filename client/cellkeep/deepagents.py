"""`create_deep_agent(backend=CellkeepSandbox())`: the agent's commands and files are those of a session."""

import asyncio
import atexit
import contextlib
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait

from deepagents.backends.protocol import (
    FILE_NOT_FOUND,
    INVALID_PATH,
    IS_DIRECTORY,
    PERMISSION_DENIED,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

from cellkeep import Error, Forbidden, Result, Session, Source, TooLarge, UnknownSession
from cellkeep._compat import Self, Unpack
from cellkeep._loss_log import LossLog
from cellkeep._share import Share
from cellkeep._source import open_session, server_of

# Where deepagents keeps what it takes out of the model's context.
ARTIFACT_FOLDERS = "/large_tool_results", "/conversation_history", "/blobs"

# The command comes as input, since an argument holds only 128 KiB, and deepagents' own can be longer.
_SHELL = "bash", "-c", 'exec 2>&1; eval "$(cat)" </dev/null'
_TIMED_OUT, _KILLED = 124, 137
_FILE_ERRORS = {
    "ENOENT": FILE_NOT_FOUND,
    "EISDIR": IS_DIRECTORY,
    **dict.fromkeys(("EACCES", "EPERM", "EROFS"), PERMISSION_DENIED),
    **dict.fromkeys(("ENOTDIR", "ENAMETOOLONG", "ELOOP"), INVALID_PATH),
}


def _file_error(failure: Error) -> str:
    """A failure of the session or the supervisor is no one file's, and is raised."""
    if failure.errno is None and not isinstance(failure, TooLarge):
        raise failure
    return _FILE_ERRORS.get(failure.errno or "", failure.message)


def _is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path


def _response(result: Result) -> ExecuteResponse:
    output = result.stdout + result.stderr
    if result.status in ("ok", "exit"):
        return ExecuteResponse(output, result.exit_code or 0, result.truncated)
    lines = [output.removesuffix("\n"), f"Error: {result.error.message if result.error else result.status}"]
    if result.state == "rolled_back":
        lines.append(
            "The command was undone: files are as they were before it, and all processes have ended."
        )
    exit_code = _TIMED_OUT if result.status == "timeout" else _KILLED
    return ExecuteResponse("\n".join(filter(None, lines)), exit_code, result.truncated)


def _delete(session: Session) -> None:
    with contextlib.suppress(UnknownSession):
        session.delete()


class CellkeepSandbox(BaseSandbox):
    """Works in `session`, which stays the caller's, or else in a new one, which `close` deletes."""

    def __init__(
        self, session: Session | None = None, *, timeout: float | None = None, **source: Unpack[Source]
    ) -> None:
        if session is not None and source:
            raise TypeError(f"{', '.join(source)} cannot apply to a session that is already open")
        self.timeout = timeout
        self._log = LossLog()
        # One thread, so that it is known whose command a cancel would stop.
        self._thread = ThreadPoolExecutor(1, "cellkeep-execute")
        self._cancelling = threading.Lock()
        self._unfinished: set[Future[ExecuteResponse]] = set()
        with contextlib.ExitStack() as owned:
            if session is None:
                if server_of(source) is None:
                    given = [os.fspath(folder) for folder in source.get("writable", ())]
                    source["writable"] = list(dict.fromkeys([*given, *ARTIFACT_FOLDERS]))
                session = open_session(owned.enter_context(Share(source)), source, "deepagents")
                owned.callback(_delete, session)
            self.session = session
            self._log.add(session, session.opened)
            if self.execute(f"test -w {ARTIFACT_FOLDERS[0]} -a -w {ARTIFACT_FOLDERS[1]}").exit_code:
                advice = (
                    f"make {', '.join(ARTIFACT_FOLDERS)} `writable`, or give deepagents an artifacts_root"
                )
                self._log.warn(session, f"large results and old messages cannot be offloaded; {advice}")
            self._owned = owned.pop_all()
        atexit.register(self.close)

    @property
    def id(self) -> str:
        return self.session.name

    def _execute(self, command: str, timeout: float | None) -> ExecuteResponse:
        with self._cancelling:  # a cancel of the last command may be on its way
            pass
        try:
            result = self.session.exec(_SHELL, stdin=command, timeout=timeout, on_timeout="interrupt")
        except Forbidden as refusal:  # of the model's timeout, and deepagents shows it only a ValueError
            raise ValueError(refusal.message) from refusal
        self._log.add(self.session, result)
        return _response(result)

    def _submit(self, command: str, timeout: float | None) -> Future[ExecuteResponse]:
        if "\0" in command:
            raise ValueError("a command cannot hold a NUL character")
        call = self._thread.submit(self._execute, command, self.timeout if timeout is None else timeout)
        self._unfinished.add(call)
        call.add_done_callback(self._unfinished.discard)
        return call

    def _stop(self, call: Future[ExecuteResponse]) -> None:
        """An interrupt keeps the files. It finds nothing until the request has arrived, so it is repeated."""
        while not call.cancel() and not call.done():
            with self._cancelling:
                is_stopped = call.done() or self.session.cancel(interrupt=True)
            wait([call], None if is_stopped else 0.01)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        call = self._submit(command, timeout)
        try:
            return call.result()
        except KeyboardInterrupt:
            self._stop(call)
            raise

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        call = self._submit(command, timeout)
        try:
            return await asyncio.wrap_future(call)
        except asyncio.CancelledError:
            await asyncio.to_thread(self._stop, call)
            raise

    def _upload(self, path: str, data: bytes) -> FileUploadResponse:
        if not _is_valid(path):
            return FileUploadResponse(path, INVALID_PATH)
        try:
            self._log.add(self.session, self.session.write_file(path, data, in_place=True))
        except Error as failure:
            return FileUploadResponse(path, _file_error(failure))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error=INVALID_PATH)
        try:
            return FileDownloadResponse(path, self.session.read_file(path))
        except Error as failure:
            return FileDownloadResponse(path, error=_file_error(failure))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, data) for path, data in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def close(self) -> None:
        """Stops the commands under way. Also called as Python exits."""
        atexit.unregister(self.close)
        with self._owned:
            self._thread.shutdown(wait=False, cancel_futures=True)
            for call in self._unfinished.copy():
                self._stop(call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
