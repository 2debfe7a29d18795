"""The API for threads. Each method is that of _api.py, run to its end on the caller's thread."""

import functools
import ssl
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from cellkeep._api import AsyncSession, AsyncSupervisor
from cellkeep._compat import Self, Unpack
from cellkeep._grading import NamedSession
from cellkeep._job import BlockingJob, finish
from cellkeep._peer import Options, StrPath

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = finish(getattr(self._inner, method.__name__)(*args, **kwargs))
        return result

    return call


def _opening(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, AsyncSession]],
) -> "Callable[Concatenate[Any, P], Session]":
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> "Session":
        return Session(_blocking(method)(self, *args, **kwargs))

    return call


class _NeverSuspending(AsyncSupervisor):
    _job_type = BlockingJob


class Supervisor:
    """Starts `cellkeep serve --stdio` as a child. Any number of threads can share it and its sessions."""

    _inner: AsyncSupervisor

    def __init__(self, store: StrPath | None = None, **options: Unpack[Options]) -> None:
        self._inner = finish(_NeverSuspending(store, **options).__aenter__())

    @classmethod
    def connect(
        cls,
        path: StrPath,
        *,
        token: str | None = None,
        verify: StrPath | ssl.SSLContext | None = None,
        retry_for: float | None = None,
    ) -> Self:
        """Connects to a listening server, by its URL or its socket's path. See AsyncSupervisor.connect."""
        self = cls.__new__(cls)
        self._inner = finish(_NeverSuspending.connect(path, token=token, verify=verify, retry_for=retry_for))
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        """The supervisor's process, if it is our child."""
        return self._inner.pid

    close = _blocking(AsyncSupervisor.close)
    hello = _blocking(AsyncSupervisor.hello)
    open = _opening(AsyncSupervisor.open)
    attach = _opening(AsyncSupervisor.attach)
    sessions = _blocking(AsyncSupervisor.sessions)
    info = _blocking(AsyncSupervisor.info)
    usage = _blocking(AsyncSupervisor.usage)
    delete = _blocking(AsyncSupervisor.delete)
    import_ = _opening(AsyncSupervisor.import_)
    resolve = _blocking(AsyncSupervisor.resolve)
    grade = _blocking(AsyncSupervisor.grade)
    grade_batch = _blocking(AsyncSupervisor.grade_batch)


class Session(NamedSession):
    """Calls on one session are served in order. `opened` tells what was restored, and what was lost."""

    def __init__(self, inner: AsyncSession) -> None:
        self._inner = inner
        self.opened = inner.opened
        self.name = inner.name

    def __repr__(self) -> str:
        return f"<cellkeep.Session {self.name!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        finish(self._inner.__aexit__())

    run = _blocking(AsyncSession.run)
    call = _blocking(AsyncSession.call)
    resume = _blocking(AsyncSession.resume)
    exec = _blocking(AsyncSession.exec)
    cancel = _blocking(AsyncSession.cancel)
    start = _blocking(AsyncSession.start)
    jobs = _blocking(AsyncSession.jobs)
    job_read = _blocking(AsyncSession.job_read)
    job_write = _blocking(AsyncSession.job_write)
    job_signal = _blocking(AsyncSession.job_signal)
    info = _blocking(AsyncSession.info)
    snapshot = _blocking(AsyncSession.snapshot)
    history = _blocking(AsyncSession.history)
    vars = _blocking(AsyncSession.vars)
    fork = _opening(AsyncSession.fork)
    rewind = _blocking(AsyncSession.rewind)
    pin = _blocking(AsyncSession.pin)
    diff = _blocking(AsyncSession.diff)
    merge = _blocking(AsyncSession.merge)
    export = _blocking(AsyncSession.export)
    write_file = _blocking(AsyncSession.write_file)
    read_file = _blocking(AsyncSession.read_file)
    list_files = _blocking(AsyncSession.list_files)
    remove_file = _blocking(AsyncSession.remove_file)
    stat_file = _blocking(AsyncSession.stat_file)
    make_folder = _blocking(AsyncSession.make_folder)
    move_file = _blocking(AsyncSession.move_file)
    write_folder = _blocking(AsyncSession.write_folder)
    read_folder = _blocking(AsyncSession.read_folder)
    upload = _blocking(AsyncSession.upload)
    download = _blocking(AsyncSession.download)
    close = _blocking(AsyncSession.close)
    delete = _blocking(AsyncSession.delete)
