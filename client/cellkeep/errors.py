"""What a call can raise. A failure of the session's own code is a Result, and none of these."""

import errno
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellkeep.results import Result


class Error(Exception):
    """`code` is the protocol's name for the cause. A code with no class of its own arrives as this one."""

    code = "internal"
    errno: str | None = None  # of a file error, by name: "ENOENT"

    def os_error(self, filename: str | None = None) -> OSError | None:
        """The built-in exception for `errno`, such as FileNotFoundError. None if this is no file error."""
        if self.errno is None:
            return None
        names = () if filename is None else (filename,)
        return OSError(getattr(errno, self.errno, errno.EIO), self.message, *names)

    @property
    def message(self) -> str:
        return str(self)


class BadRequest(Error, ValueError):
    code = "bad_params"


class TooLarge(BadRequest):
    code = "too_large"


class UnknownSession(Error, LookupError):
    code = "unknown_session"


class UnknownGeneration(Error, LookupError):
    code = "unknown_generation"


class SessionExists(Error):
    code = "session_exists"


class SessionBusy(Error):
    """Another supervisor holds the session, or has taken it."""

    code = "session_busy"


class SessionSuspended(Error):
    """A run of the session waits for `resume`."""

    code = "session_suspended"


class NotSuspended(Error):
    code = "not_suspended"


class SnapshotError(Error):
    code = "bad_snapshot"


class StoreError(Error):
    code = "store_unavailable"


class IsolationUnavailable(Error):
    code = "isolation_unavailable"


class WorkerFailed(Error):
    code = "worker_failed"


class NotFound(Error, LookupError):
    """A module or a workspace file."""

    code = "not_found"


class BadReference(Error, ValueError):
    code = "bad_ref"


class FileError(Error):
    code = "file_error"


class LimitExceeded(Error):
    code = "limit_exceeded"


class Unauthorized(Error):
    code = "unauthorized"


class Forbidden(Error):
    code = "forbidden"


class Overloaded(Error):
    """Nothing was run, so the request can be sent again."""

    code = "overloaded"


class Cancelled(Error):
    code = "cancelled"


class ShuttingDown(Error):
    code = "shutting_down"


class ReplyLost(Error):
    """The request was served once, but its reply is no longer kept. The message says how it ended."""

    code = "reply_lost"


class Interrupted(Error):
    """The server, or a pool's node, died and took this request's changes or earlier unsaved ones with it."""

    code = "interrupted"


class Disconnected(Error):
    """The supervisor did not start, has died or was closed. `stderr` is the end of what it wrote there."""

    code = "disconnected"

    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr


class HostCannotIsolate(IsolationUnavailable, Disconnected):
    """The supervisor did not start, because it found that the host cannot confine code."""


class BadValue(Error):
    """The request was served, but the session answered with something that is not plain data."""

    code = "bad_value"


class UnsafePath(Error):
    """A name or a link leads out of the folder that is being copied."""

    code = "unsafe_path"


class RunFailed(Error):
    """Raised only by `Result.check`."""

    code = "run_failed"

    def __init__(self, result: "Result") -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        error = self.result.error
        if self.result.status == "suspended":
            return (
                f"the run is suspended, and waits for {', '.join(call.name for call in self.result.pending)}"
            )
        if error is None:
            return f"the code exited with status {self.result.exit_code}"
        summary = f"{error.type}: {error.message}"
        return (error.traceback if summary in error.traceback else error.traceback + summary).rstrip()


_CLASSES: dict[str, type[Error]] = {
    **{kind.code: kind for kind in Error.__subclasses__()},
    "too_large": TooLarge,
    "lease_lost": SessionBusy,
    **dict.fromkeys(("usage", "bad_input", "bad_message", "bad_session_name", "unknown_method"), BadRequest),
    **dict.fromkeys(("save_failed", "restore_failed"), SnapshotError),
    **dict.fromkeys(("store_full", "store_damaged"), StoreError),
    **dict.fromkeys(("not_a_package", "outside_paths", "name_clash"), BadReference),
}


def from_reply(fields: dict[str, Any]) -> Error:
    error = _CLASSES.get(fields["code"], Error)(fields["message"])
    error.code, error.errno = fields["code"], fields.get("errno")
    return error
