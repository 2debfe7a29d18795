"""One call of the client's API, from waiting for its session's turn to its last reply.

The API is written once, as coroutines that wait only through a Job. An AsyncJob waits on the event loop.
A BlockingJob blocks its thread and never suspends, so `finish` can run the same coroutines without a loop.
"""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from cellkeep import _plain, errors
from cellkeep._compat import Self
from cellkeep._connection import REPLY, BaseConnection, Caller, Event, HostCall, Output, Reply

P = ParamSpec("P")
T = TypeVar("T")
Functions = Mapping[str, Callable[..., Any]]
OnOutput = Callable[[str, str], object]

_LONGEST_MESSAGE = 64 << 10
# The jobs whose callback or host function the current code is part of.
_serving: contextvars.ContextVar[tuple["Job", ...]] = contextvars.ContextVar("serving", default=())
_begun: contextvars.ContextVar[list["Job"]] = contextvars.ContextVar("begun")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    begun: list[Job] = []
    context = contextvars.copy_context()
    context.run(_begun.set, begun)
    try:
        context.run(coroutine.send, None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    except BaseException:
        # Ctrl-C can come as a `with` block is entered or left, and must not leave the session's turn taken.
        for job in begun:
            job.connection.unlock()
            job.leave()
        raise
    raise AssertionError("a blocking call was suspended")


def describe_failure(failure: BaseException) -> dict[str, str]:
    try:
        message = str(failure)[:_LONGEST_MESSAGE].encode(errors="backslashreplace").decode()
    except Exception:
        message = "(its str() failed)"
    return {"type": type(failure).__name__, "message": message}


async def _wait_for(awaitable: Awaitable[T]) -> T:
    return await awaitable


class Job(ABC):
    def __init__(self, connection: BaseConnection, session: str | None) -> None:
        self.connection = connection
        self.functions: Functions = {}
        self.on_output: OnOutput | None = None
        self._caller = Caller(self._post, session)

    @abstractmethod
    def _post(self, event: Event) -> None:
        """Called on any thread."""

    @abstractmethod
    async def _take(self) -> Event: ...

    @abstractmethod
    def _start_host_call(self, call: HostCall) -> None: ...

    @staticmethod
    @abstractmethod
    async def _settle(awaitable: Awaitable[T]) -> T:
        """Waits for what a callback returned."""

    @staticmethod
    @abstractmethod
    async def offload(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls a function that blocks."""

    async def __aenter__(self) -> Self:
        session = self._caller.session
        for outer in _serving.get():
            if (outer.connection, outer._caller.session, outer._caller.gone) == (
                self.connection,
                session,
                False,
            ):
                raise errors.SessionBusy(
                    f"{session!r} is in the run that made this call, and would wait for ever"
                )
        try:
            if not self.connection.enter(self._caller) and isinstance(event := await self._take(), Exception):
                raise event
        except BaseException:
            self.leave()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.leave()

    def leave(self) -> None:
        self.connection.leave(self._caller)

    def send(self, method: str, params: Mapping[str, object]) -> int:
        given = {name: value for name, value in params.items() if value is not None}
        if self._caller.session is not None:
            given["session"] = self._caller.session
        return self.connection.request(self._caller, method, given)

    def send_last(self, method: str, params: Mapping[str, object]) -> None:
        """Adds no `session`. The turn ends with the reply, so the caller may go on to wait for others."""
        self._caller.has_sent_last = True
        given = {name: value for name, value in params.items() if value is not None}
        self.connection.request(self._caller, method, given)

    async def receive(self) -> Reply:
        while not isinstance(event := await self._take(), Reply):
            if isinstance(event, Exception):
                raise event
            token = _serving.set((*_serving.get(), self))
            try:
                if isinstance(event, HostCall):
                    self._start_host_call(event)
                elif isinstance(event, Output):
                    if self.on_output is not None and inspect.isawaitable(shown := self.on_output(*event)):
                        await self._settle(shown)
                    self.connection.output_read(self._caller, event)
            finally:
                _serving.reset(token)
        return event

    async def ask(self, method: str, /, **params: object) -> Any:
        self.send(method, params)
        return (await self.receive()).result()

    async def _call_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def _serve(self, call: HostCall) -> None:
        try:
            [params] = _plain.decode(call.message)[3]
            value = await self._call_function(
                self.functions[params["name"]], params["args"], params["kwargs"]
            )
            if inspect.isawaitable(value):
                value = await self._settle(value)
            answer = _plain.encode([REPLY, call.number, None, value])
        except BaseException as failure:  # even after SystemExit, the session must not be left waiting
            answer = _plain.encode([REPLY, call.number, describe_failure(failure), None])
            if (
                isinstance(failure, KeyboardInterrupt)
                and threading.current_thread() is threading.main_thread()
            ):
                raise
        self.connection.answer(self._caller, answer)


def _start_thread(function: Callable[[], object]) -> None:
    """Not from a pool, which host functions that wait for other sessions' host functions could use up."""
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[function], name="cellkeep-host-call", daemon=True).start()


class BlockingJob(Job):
    def __init__(self, connection: BaseConnection, session: str | None) -> None:
        super().__init__(connection, session)
        self._events: SimpleQueue[Event] = SimpleQueue()
        _begun.get().append(self)

    def _post(self, event: Event) -> None:
        self._events.put(event)

    async def _take(self) -> Event:
        return self._events.get()

    def _start_host_call(self, call: HostCall) -> None:
        _start_thread(lambda: finish(self._serve(call)))

    @staticmethod
    async def _settle(awaitable: Awaitable[T]) -> T:
        return asyncio.run(_wait_for(awaitable))

    @staticmethod
    async def offload(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return function(*args, **kwargs)


class AsyncJob(Job):
    def __init__(self, connection: BaseConnection, session: str | None) -> None:
        super().__init__(connection, session)
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._host_calls: set[asyncio.Task[None]] = set()

    async def __aexit__(self, *_: object) -> None:
        await super().__aexit__()
        for task in self._host_calls:
            task.cancel()

    def _soon(self, function: Callable[[T], object], value: T) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(function, value)

    def _post(self, event: Event) -> None:
        self._soon(self._events.put_nowait, event)

    async def _take(self) -> Event:
        return await self._events.get()

    def _start_host_call(self, call: HostCall) -> None:
        task = self._loop.create_task(self._serve(call))
        self._host_calls.add(task)
        task.add_done_callback(self._host_calls.discard)

    async def _call_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return function(*args, **kwargs)
        outcomes: asyncio.Queue[tuple[Any, BaseException | None]] = asyncio.Queue()

        def work() -> None:
            try:
                self._soon(outcomes.put_nowait, (function(*args, **kwargs), None))
            except BaseException as failure:
                self._soon(outcomes.put_nowait, (None, failure))

        _start_thread(work)
        value, failure = await outcomes.get()
        if failure is not None:
            raise failure
        return value

    @staticmethod
    async def _settle(awaitable: Awaitable[T]) -> T:
        return await awaitable

    @staticmethod
    async def offload(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(function, *args, **kwargs)
