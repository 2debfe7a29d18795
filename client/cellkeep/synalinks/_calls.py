"""Serves a run's host functions, on the event loop that began the run.

An RLM agent offers the sandbox's own file tools as host functions. But a session serves nothing else during a
run. So the code that waits for such a function does the file operation itself: in place of its result it gets
a request, and calls again with the answer. `_inside.py` has that side.
"""

import asyncio
import contextvars
import inspect
import itertools
import json
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from cellkeep import FileInfo
from cellkeep.synalinks._link import Link, file_error, waiting

Message = tuple[Any, ...]

_askers: contextvars.ContextVar[Mapping[Link, "_Call"]] = contextvars.ContextVar("askers")


def _as_json(value: Any) -> str:
    """As MirageSandbox sends a function's result."""
    try:
        return json.dumps(value)
    except (TypeError, ValueError):
        return json.dumps(value.get_json() if hasattr(value, "get_json") else str(value), default=str)


class _Call:
    def __init__(self, calls: "Calls") -> None:
        self.calls = calls
        self.messages: SimpleQueue[Message] = SimpleQueue()
        self.is_open = True


class Calls:
    """`call` and `answer` are the host functions, and each runs on a thread of the client's."""

    def __init__(self, link: Link, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._link = link
        self._functions = functions
        self._loop = asyncio.get_running_loop()
        self._tickets = itertools.count()
        self._requests: dict[int, tuple[_Call, Future[tuple[int, Any]]]] = {}
        self._under_way: set[Future[Message]] = set()
        self._has_ended = False

    def __enter__(self) -> "Calls":
        if self._functions:
            self._link.serving.append(self._loop)
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended = True
        if self._functions:
            self._link.serving.remove(self._loop)
        for future in [*self._under_way, *(answer for _, answer in list(self._requests.values()))]:
            future.cancel()

    async def _serve(self, call: _Call, name: str, arguments: str) -> Message:
        if self._has_ended or name not in self._functions:
            return "error", f"unknown tool: {name}"
        waiting.set((*waiting.get(), (self._link, lambda: call.is_open)))
        _askers.set({**_askers.get({}), self._link: call})
        try:
            args, kwargs = json.loads(arguments)
            value = self._functions[name](*args, **kwargs)
            return "value", _as_json(await value if inspect.isawaitable(value) else value)
        except Exception as failure:
            return "error", f"{type(failure).__name__}: {failure}"
        finally:
            call.is_open = False

    def call(self, name: str, arguments: str) -> Message:
        call = _Call(self)

        def finish(future: Future[Message]) -> None:
            self._under_way.discard(future)
            failed = future.cancelled() or future.exception() is not None
            call.messages.put(("error", f"{name} was stopped") if failed else future.result())

        future = asyncio.run_coroutine_threadsafe(self._serve(call, name, arguments), self._loop)
        self._under_way.add(future)
        future.add_done_callback(finish)
        return call.messages.get()

    def answer(self, ticket: int, errno: int, value: Any) -> Message:
        call, answer = self._requests.pop(ticket)
        if answer.set_running_or_notify_cancel():
            answer.set_result((errno, value))
        return call.messages.get()

    async def request(self, call: _Call, operation: str, *args: object) -> Any:
        ticket = next(self._tickets)
        answer: Future[tuple[int, Any]] = Future()
        self._requests[ticket] = call, answer
        call.messages.put(("request", ticket, operation, args))
        errno, value = await asyncio.wrap_future(answer)
        if errno:
            raise file_error(OSError(errno, value))
        return value


def _asker(link: Link) -> _Call | None:
    call = _askers.get({}).get(link)
    return call if call is not None and call.is_open else None


async def read_file(link: Link, path: str) -> bytes:
    if (call := _asker(link)) is None:
        return await link.ask(lambda session: session.read_file(path))
    return bytes(memoryview(await call.calls.request(call, "read", path)))


async def write_file(link: Link, path: str, data: bytes) -> list[str]:
    """Returns the warnings of the save."""
    if (call := _asker(link)) is None:
        return (await link.ask(lambda session: session.write_file(path, data))).warnings
    await call.calls.request(call, "write", path, data)
    return []


async def list_files(link: Link, path: str, depth: int | None) -> list[FileInfo]:
    if (call := _asker(link)) is None:
        return await link.ask(lambda session: session.list_files(path, depth=depth))
    return [FileInfo(*row) for row in await call.calls.request(call, "list", path, depth)]


async def stat_file(link: Link, path: str) -> FileInfo:
    if (call := _asker(link)) is None:
        return await link.ask(lambda session: session.stat_file(path))
    return FileInfo(*await call.calls.request(call, "stat", path))
