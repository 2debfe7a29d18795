"""Starts jobs, and knows which of them still run. job_runner.py looks after each."""

import _imp
import _signal  # type: ignore[import-not-found]
import errno
import marshal
import os

from _cellkeep_runtime import folders

from _cellkeep import Refusal, clean_builtins, packages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_PYTHON = packages.operators_python
_LOADER = "import marshal; code, job = marshal.load(open(1, 'rb', closefd=False)); exec(code); main(*job)"
_LONGEST_NAME = 80
_CODES = {errno.ENOENT: "not_found", errno.EAGAIN: "limit_exceeded", errno.ENOMEM: "limit_exceeded"}
# By the pid of each runner: that of its job, and the job's name.
_started: dict[int, tuple[int, str]] = {}


def _refuse(step: str, number: int, request: "dict[str, Any]") -> Refusal:
    command = os.fsdecode(request["argv"][0])[:500]
    name = errno.errorcode.get(number, "")
    if step == "enter":
        folder = os.fsdecode(request.get("cwd") or ".")[:500]
        return Refusal(
            _CODES.get(number, "file_error"), f"cannot enter {folder}: {os.strerror(number)}", name
        )
    if step == "run" and number == errno.ENOENT:
        return Refusal("not_found", f"{command}: no such command in the session", name)
    advice = "; terminals need the namespaces tier" if step != "run" and folders()[0] != "/workspace" else ""
    code = _CODES.get(number, "file_error") if step == "run" else "file_error"
    return Refusal(code, f"cannot {step} {command}: {os.strerror(number)}{advice}", name)


def _describe(request: "dict[str, Any]") -> bytes:
    has_terminal = bool(request.get("pty"))
    given = {os.fsencode(name): os.fsencode(value) for name, value in (request.get("env") or {}).items()}
    env = ({b"TERM": b"dumb"} if has_terminal else {}) | dict(os.environb) | given
    folder = os.path.join(os.fsencode(folders()[0]), os.fsencode(request.get("cwd") or ""))
    code = _imp.get_frozen_object("_cellkeep.job_runner")
    options = has_terminal, bool(request.get("keep_processes")), bool(request.get("keep_output"))
    return marshal.dumps((code, ([*map(os.fsencode, request["argv"])], folder, env, options)))


def _run_runner(link: int, file: int) -> None:
    pid = os.posix_spawn(
        _PYTHON,
        [_PYTHON, "-I", "-S", "-c", _LOADER],
        os.environb,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, link, 0),
            (os.POSIX_SPAWN_DUP2, file, 1),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ],
        setsigmask=(),
        setsigdef=_signal.valid_signals(),
    )
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:
        return  # The session ignores SIGCHLD, or has reaped it.


def start(request: "dict[str, Any]", link: int, file: int) -> None:
    """`link` is the runner's socket, and `file` an empty one."""
    packages.before_child()
    try:
        os.pwrite(file, _describe(request), 0)
        _run_runner(link, file)
        outcome = marshal.loads(os.pread(file, 100, 0))
    except (FileNotFoundError, PermissionError, EOFError, ValueError):
        raise Refusal("worker_failed", f"a job needs {_PYTHON}, which did not start") from None
    except OSError as failure:
        raise _refuse("run", failure.errno or 0, request) from None
    if isinstance(outcome[0], str):
        raise _refuse(outcome[0], outcome[1], request)
    words = b" ".join(map(os.fsencode, request["argv"])).decode(errors="replace")
    _started[outcome[0]] = outcome[1], f"job {request['job']} ({words[:_LONGEST_NAME]})"


def _is_running(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            return not status.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False


def running() -> list[str]:
    for pid in [pid for pid in _started if not _is_running(pid)]:
        del _started[pid]
    return [name for _, name in _started.values()]


def owns(pid: int) -> bool:
    try:
        return pid in _started or any(os.getsid(pid) == job for job, _ in _started.values())
    except OSError:
        return False
