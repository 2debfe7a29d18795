"""A sandbox's session: how it is reached from any thread or event loop, and when it is erased.

synalinks mixes plain methods with coroutines, on loops that come and go, and seldom closes a sandbox. So a
link uses the blocking client, on a thread of its own, and can be closed from anywhere.
"""

import asyncio
import contextlib
import contextvars
import errno
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from synalinks.src.sandboxes import sandbox as e2b

import cellkeep
from cellkeep._share import Share, close_when_forgotten

T = TypeVar("T")

_PAUSE = 0.05
_FILE_ERRORS = {errno.ENOENT: e2b.FileNotFoundException, errno.ENOSPC: e2b.NotEnoughSpaceException}

# The links whose run is waiting for the current code, each with a test of whether it still is.
waiting: contextvars.ContextVar[tuple[tuple["Link", Callable[[], bool]], ...]] = contextvars.ContextVar(
    "waiting", default=()
)


def file_error(error: OSError) -> Exception:
    kind = _FILE_ERRORS.get(error.errno or 0)
    return error if kind is None else kind(error.strerror)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Raises what synalinks' users catch."""
    try:
        yield
    except cellkeep.Error as error:
        if (os_error := error.os_error()) is not None:
            raise file_error(os_error) from error
        is_argument = isinstance(error, cellkeep.BadRequest)
        raise (e2b.InvalidArgumentException if is_argument else e2b.SandboxException)(str(error)) from error


class Link:
    """Owns a session and `share`, also if `begin` fails. It is closed when it is no longer anyone's."""

    def __init__(self, share: Share, begin: Callable[[cellkeep.Supervisor], cellkeep.Session]) -> None:
        try:
            self.supervisor = share.get()
            self.session = begin(self.supervisor)
        except BaseException:
            share.close()
            raise
        self.share = share
        self.is_closed = False
        self.serving: list[asyncio.AbstractEventLoop] = []  # the loops that runs need for host functions
        self._pid = os.getpid()
        self._closing = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "cellkeep-synalinks")
        self._forget = close_when_forgotten(self, self.close)  # only at exit, since that holds the link

    def belong_to(self, owner: object) -> None:
        self._forget()
        self._forget = close_when_forgotten(owner, self.close)

    def check_open(self) -> None:
        if self.is_closed:
            raise e2b.SandboxNotRunningException("the sandbox has been killed")

    def _do(self, work: Callable[[cellkeep.Session], T]) -> T:
        self.check_open()
        with translated():
            return work(self.session)

    def _submit(self, work: Callable[[cellkeep.Session], T]) -> Future[T]:
        self.check_open()
        if any(link is self and still() for link, still in waiting.get()):
            raise e2b.SandboxException(
                "a function that the code has called can only read and write its files"
            )
        context = contextvars.copy_context()
        return self._thread.submit(lambda: context.run(self._do, work))

    def _stop(self, future: Future[T]) -> None:
        """It repeats the cancel, which can overtake the request."""
        if not future.cancel():
            with contextlib.suppress(cellkeep.Error):
                while not future.done() and not self.session.cancel(interrupt=True):
                    with contextlib.suppress(TimeoutError):
                        future.exception(_PAUSE)

    def check_can_block(self) -> None:
        with contextlib.suppress(RuntimeError):  # this thread has no loop
            if asyncio.get_running_loop() in self.serving:
                raise e2b.SandboxException("await run_code first: this would block the loop that it needs")

    def block(self, work: Callable[[cellkeep.Session], T]) -> T:
        self.check_can_block()
        future = self._submit(work)
        try:
            return future.result()
        except KeyboardInterrupt:
            self._stop(future)
            raise

    async def ask(self, work: Callable[[cellkeep.Session], T]) -> T:
        """Cancelling it interrupts the code, and keeps the session's state."""
        future = self._submit(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            await asyncio.to_thread(self._stop, future)
            raise

    async def ask_out_of_turn(self, work: Callable[[cellkeep.Session], T]) -> T:
        """Not in the loop's pool, which a few jobs that wait for output would use up."""
        thread = ThreadPoolExecutor(1, "cellkeep-synalinks")
        try:
            return await asyncio.wrap_future(thread.submit(self._do, work))
        finally:
            thread.shutdown(wait=False)

    def close(self) -> None:
        with self._closing:
            if self.is_closed or os.getpid() != self._pid:
                return
            self.is_closed = True
            self._thread.shutdown(wait=False)
            try:
                with contextlib.suppress(cellkeep.Disconnected, cellkeep.UnknownSession):
                    self.session.cancel()
                    contextvars.Context().run(self.session.delete)  # which a host function may ask for too
            finally:
                self.share.close()
        self._forget()
