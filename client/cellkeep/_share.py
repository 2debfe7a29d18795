"""The supervisors that the adapters of a process share. Each lasts while anything has a share of it."""

import asyncio
import atexit
import contextlib
import json
import os
import ssl
import threading
import weakref
from collections.abc import Callable
from typing import Any

from cellkeep import errors
from cellkeep._api import AsyncSupervisor
from cellkeep._blocking import Supervisor
from cellkeep._compat import Self
from cellkeep._source import Source, as_json, open_supervisor, supervisor_arguments


def close_when_forgotten(owner: object, close: Callable[[], object]) -> Callable[[], None]:
    """Calls `close` at exit or once `owner` is collected, but not in a forked child. The result undoes that.

    The collector can run on the thread that reads replies, or under a connection's lock. A call of the client
    would wait for ever there, so `close` gets a new thread.
    """
    pid = os.getpid()

    def undo() -> None:
        finalizer.detach()
        atexit.unregister(close_now)

    def close_now() -> None:
        undo()
        if os.getpid() == pid:
            close()

    def close_soon() -> None:
        with contextlib.suppress(RuntimeError):  # Python is exiting, and atexit has it
            threading.Thread(target=close_now, name="cellkeep-close", daemon=False).start()

    finalizer = weakref.finalize(owner, close_soon)
    finalizer.atexit = False
    atexit.register(close_now)
    return undo


class _Shared:
    """One connection, which serves threads and the tasks of any event loop."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.shares: weakref.WeakSet[Share] = weakref.WeakSet()
        self._arguments = arguments
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._owned = contextlib.ExitStack()
        self._clients: tuple[Supervisor, AsyncSupervisor] | None = None

    def if_alive(self) -> tuple[Supervisor, AsyncSupervisor] | None:
        clients = self._clients
        return clients if clients is not None and clients[1]._connection.failure is None else None

    def get(self) -> tuple[Supervisor, AsyncSupervisor]:
        """One that has died fails those who were using it, and is replaced for the rest."""
        with self._lock:
            if not self.shares:
                raise errors.Disconnected("the supervisor was closed")
            if (clients := self.if_alive()) is None:
                with contextlib.ExitStack() as owned:
                    blocking = open_supervisor(owned, self._arguments)
                    self._owned.enter_context(owned.pop_all())
                self._owned.callback(close_when_forgotten(self, self._owned.close))
                for_tasks = AsyncSupervisor.__new__(AsyncSupervisor)
                for_tasks._attach(blocking._inner._connection, blocking._inner._token)
                clients = self._clients = blocking, for_tasks
            return clients

    def close(self) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                self._owned.close()


_lock = threading.Lock()
_all: "weakref.WeakValueDictionary[str, _Shared]" = weakref.WeakValueDictionary()


def _for_key(value: object) -> object:
    return id(value) if isinstance(value, ssl.SSLContext) else as_json(value)


class Share:
    """A use of the supervisor that `source` describes, from the first `get` until `close` or collection."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._shared: _Shared | None = None

    def _join(self) -> _Shared:
        with _lock:
            if self._shared is None:
                arguments = supervisor_arguments(self.source)
                key = json.dumps([os.getpid(), arguments], default=_for_key, sort_keys=True)
                if (shared := _all.get(key)) is None or not shared.shares:
                    shared = _all[key] = _Shared(arguments)
                shared.shares.add(self)
                self._shared = shared
            return self._shared

    def _leave(self) -> _Shared | None:
        """What is to be closed, if this was its last share."""
        with _lock:
            shared, self._shared = self._shared, None
            if shared is None:
                return None
            shared.shares.discard(self)
            return None if shared.shares else shared

    def another(self) -> Self:
        """Of the same supervisor, even if CELLKEEP_SERVER has changed."""
        other = type(self)(self.source)
        with _lock:
            if (shared := self._shared) is not None:
                shared.shares.add(other)
                other._shared = shared
        return other

    def get(self) -> Supervisor:
        return self._join().get()[0]

    async def aget(self) -> AsyncSupervisor:
        shared = self._join()
        return (shared.if_alive() or await asyncio.to_thread(shared.get))[1]

    def close(self) -> None:
        if shared := self._leave():
            shared.close()

    async def aclose(self) -> None:
        if shared := self._leave():
            await asyncio.shield(asyncio.to_thread(shared.close))

    def __enter__(self) -> Supervisor:
        try:
            return self.get()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> AsyncSupervisor:
        try:
            return await self.aget()
        except BaseException:
            await self.aclose()
            raise

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
