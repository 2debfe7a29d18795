"""A Connection over HTTP. docs/remote.md describes the routes.

Each request has an id and, while it lasts, a thread. That posts it, passes on the messages of the reply, and
after a failure posts it again with the count of those that it has. Only these threads touch the network, so
Ctrl-C cannot leave a request half sent.
"""

import atexit
import contextlib
import copy
import functools
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx

from cellkeep import _plain, errors
from cellkeep._connection import (
    REPLY,
    REQUEST,
    RUNS,
    BaseConnection,
    Caller,
    HostCall,
    Output,
    Reply,
    head_of,
    split_pieces,
)
from cellkeep._http import MSGPACK, Server, TryAgain

_Client = Callable[[], httpx.Client]  # the thread's own, made when it is first needed
_Work = Callable[[_Client], object]

# The server holds a run's output once 2 MiB of it is unconfirmed, and counts 64 bytes more for each piece.
_CONFIRM_EVERY, _EVENT_OVERHEAD = 512 << 10, 64
_ENDING_UNSAVED = ("close", "snapshot", "rewind", "import")
_MAX_MESSAGE = _plain.MAX_SIZE + (1 << 20)  # with room for what goes around a host call
_IDLE_SECONDS = 20
_CLOSING_RETRY_SECONDS = 5
_CANCEL_PAUSE = 0.02


@dataclass(eq=False)
class _Exchange:
    number: int
    id: str
    caller: Caller
    method: str
    message: bytes = field(repr=False)
    attempts: int = 0
    received: int = 0  # messages of any kind
    seen: int = 0  # pieces of output, and host calls
    unconfirmed: int = 0
    shown: dict[str, int] | None = None  # of each stream, if it is streamed
    has_ended: bool = False
    failure: errors.Error | None = None  # of an answer, without which the run cannot end well


class _Unsaved(NamedTuple):
    """A session has changes since `generation` that only this instance of the server holds."""

    instance: str
    generation: int


def _state_in(reply: bytes) -> dict[str, Any]:
    """The result's `state` and `generation`, with none of a session's values decoded."""
    _, _, rest = head_of(reply)
    fields = {}
    if rest.unpack() is None:
        for _ in range(rest.read_map_header()):
            if (key := rest.unpack()) in ("state", "generation"):
                fields[key] = rest.unpack()
            else:
                rest.skip()
    return fields


def _messages_in(response: httpx.Response) -> Iterator[bytes]:
    """msgpack limits only the size of each string, so it would collect an endless array."""
    unsplit = 0

    def pieces() -> Iterator[bytes]:
        nonlocal unsplit
        for piece in response.iter_raw():
            if unsplit > _MAX_MESSAGE:
                raise errors.Disconnected("the server sent a larger message than cellkeep ever does")
            unsplit += len(piece)
            yield piece

    for message in split_pieces(pieces()):
        unsplit -= len(message)
        yield message


class RemoteConnection(BaseConnection):
    def __init__(self, server: Server) -> None:
        super().__init__()
        self._server = server
        self._prefix = secrets.token_hex(16)
        self._exchanges: dict[int, _Exchange] = {}
        self._work: queue.SimpleQueue[_Work | None] = queue.SimpleQueue()
        self._unsaved: dict[str, _Unsaved] = {}
        self._idle = 0
        self._add_thread()
        atexit.register(self.close)

    def _add_thread(self) -> None:
        threading.Thread(target=self._serve, name="cellkeep-http", daemon=True).start()
        self._idle += 1

    def _take_work(self) -> _Work | None:
        """One thread is always left idle, so that an answer never waits behind the run that it is for."""
        while True:
            with contextlib.suppress(queue.Empty):
                work = self._work.get(timeout=_IDLE_SECONDS)
                break
            with self._lock:
                if self._idle > 1:
                    self._idle -= 1
                    return None
        with self._lock:
            self._idle -= 1
            if work is None and self._exchanges:  # the last of them hangs up again
                return lambda _: None
            if work is None:
                self._end()
            elif self._idle == 0:
                with contextlib.suppress(RuntimeError):  # at exit, no thread can start
                    self._add_thread()
        return work

    def _serve(self) -> None:
        with contextlib.ExitStack() as owned:
            client = functools.cache(lambda: owned.enter_context(self._server.client()))
            while (work := self._take_work()) is not None:
                work(client)
                del work
                with self._lock:
                    self._idle += 1

    def _end(self) -> None:
        self.failure = self.failure or errors.Disconnected("the supervisor was closed")
        self._fail_callers()
        self._work.put(None)  # for the next thread
        atexit.unregister(self.close)
        self._ended.set()

    def hang_up(self) -> None:
        self._closing = True
        self._server.retry_for = min(self._server.retry_for, _CLOSING_RETRY_SECONDS)
        self._work.put(None)

    def request(self, caller: Caller, method: str, params: dict[str, Any]) -> int:
        serial = next(self._numbers)
        number, id = serial & 0xFFFFFFFF, f"{self._prefix}-{serial}"
        message = _plain.encode([REQUEST, number, method, [{**params, "request_id": id}]])
        shown = {"stdout": 0, "stderr": 0} if params.get("stream") else None
        exchange = _Exchange(number, id, caller, method, message, shown=shown)
        work = functools.partial(self._carry_out, exchange)
        with self._lock:
            self._check()
            # KeyboardInterrupt comes only at a call, and none lies between noting a request and queueing it.
            self._callers[number] = caller
            self._exchanges[number] = exchange
            caller.awaited[number] = method
            self._work.put(work)
            self._changed.notify_all()
        return number

    def _as_error(self, failure: Exception) -> errors.Error:
        if isinstance(failure, errors.Error):
            return failure
        return errors.Disconnected(f"the request to {self._server.url} failed: {failure!r}")

    def _carry_out(self, exchange: _Exchange, client: _Client) -> None:
        try:
            self._server.persist(lambda: self._attempt(exchange, client()), lambda: exchange.received)
        except Exception as failure:
            exchange.failure = self._as_error(failure)
        with self._lock:
            exchange.has_ended = True
            del self._exchanges[exchange.number]
            if exchange.failure is not None and exchange.number in self._callers:
                self._conclude(exchange.number, copy.copy(exchange.failure))
            if self._closing and not self._exchanges:
                self._work.put(None)

    def _post(self, exchange: _Exchange, client: httpx.Client, query: str = "") -> tuple[bytes, str]:
        """The reply, and the instance of the server that gave it."""
        exchange.attempts += 1
        reply, received = None, exchange.received
        with self._server.post(
            client, f"/v1/rpc?seen={exchange.seen}{query}", exchange.message, MSGPACK
        ) as response:
            for message in _messages_in(response):
                reply = self._receive(exchange, message)
        if reply is None:
            raise TryAgain(errors.Disconnected(f"the reply from {self._server.url} was cut short"))
        if (error := head_of(reply)[2].unpack()) and error["code"] in ("overloaded", "shutting_down"):
            exchange.received = received  # to wait for a refusal is no progress
            raise TryAgain(errors.from_reply(error))
        return reply, response.headers.get("Cellkeep-Instance", "")

    def _check_saved(self, session: str, client: httpx.Client) -> None:
        """A server saves every session as it stops, but not if it crashes, which the next cannot know."""
        params = {"session": session, "request_id": secrets.token_hex(16)}
        message = _plain.encode([REQUEST, 0, "history", [params]])
        reply, _ = self._post(_Exchange(0, "", Caller(lambda _: None), "history", message), client)
        known = self._unsaved.pop(session).generation
        with contextlib.suppress(errors.UnknownSession):  # which the request itself will say
            if all(one["generation"] <= known for one in Reply(0, reply).result()["generations"]):
                raise errors.Interrupted(
                    f"the server ended without saving {session!r}, so the session is back at generation "
                    f"{known}, and this request is not sent again"
                )

    def _note_state(self, session: str, method: str, reply: bytes, instance: str) -> None:
        fields = _state_in(reply)
        if fields.get("state") == "kept" and instance:
            self._unsaved[session] = _Unsaved(instance, fields["generation"])
        elif "state" in fields or (method in _ENDING_UNSAVED and fields):
            self._unsaved.pop(session, None)

    def _attempt(self, exchange: _Exchange, client: httpx.Client) -> None:
        session = exchange.caller.session
        if session is not None and exchange.method == "delete":
            self._unsaved.pop(session, None)
        unsaved = None if session is None else self._unsaved.get(session)
        try:
            reply, instance = self._post(exchange, client, f"&instance={unsaved.instance}" if unsaved else "")
        except errors.Interrupted:
            assert session is not None
            self._check_saved(session, client)
            reply, instance = self._post(exchange, client)
        if session is not None:
            self._note_state(session, exchange.method, reply, instance)
        if exchange.attempts > 1:
            self._show_the_rest(exchange, reply)
        with self._lock:
            self._conclude(exchange.number, Reply(exchange.number, reply))

    def _receive(self, exchange: _Exchange, message: bytes) -> bytes | None:
        """Returns the message if it is the reply."""
        if exchange.failure is not None:
            raise exchange.failure
        kind, subject, rest = head_of(message)
        if kind == REPLY:
            return message
        exchange.received += 1
        if kind == REQUEST:
            exchange.seen += 1
            if not exchange.caller.gone:
                exchange.caller.post(HostCall(subject, message))
        elif subject == "output":
            exchange.seen += 1
            [params] = rest.unpack()
            self._show(exchange, Output(params["stream"], params["data"]))
            exchange.unconfirmed += len(message) + _EVENT_OVERHEAD
            if exchange.unconfirmed >= _CONFIRM_EVERY:
                exchange.unconfirmed = 0
                self._tell(exchange, f"confirm?seen={exchange.seen}")
        return None

    def _show(self, exchange: _Exchange, output: Output) -> None:
        if exchange.shown is not None:
            exchange.shown[output.stream] += len(output.data)
        with self._lock:
            if not exchange.caller.gone:
                self._post_output(exchange.caller, output)

    def _show_the_rest(self, exchange: _Exchange, reply: bytes) -> None:
        """A reply that comes from the store, after a restart, has no events before it."""
        if exchange.shown is None:
            return
        with contextlib.suppress(errors.Error):
            result = Reply(exchange.number, reply).result()
            for stream, size in () if result["truncated"] else exchange.shown.items():
                if rest := result[stream][size:]:
                    self._show(exchange, Output(stream, rest))

    def _tell(self, exchange: _Exchange, what: str, body: bytes = b"") -> None:
        """Each of these does no harm if it arrives twice."""

        def attempt(client: httpx.Client) -> None:
            while not exchange.has_ended:
                try:
                    path = f"/v1/requests/{exchange.id}/{what}"
                    with self._server.post(client, path, body, "application/json") as response:
                        response.read()
                    return
                except errors.NotFound:
                    if what != "cancel":  # which alone can overtake its request
                        return
                    time.sleep(_CANCEL_PAUSE)

        def work(client: _Client) -> None:
            try:
                self._server.persist(lambda: attempt(client()))
            except Exception as failure:
                self._give_up(exchange, failure)

        self._work.put(work)

    def _give_up(self, exchange: _Exchange, failure: Exception) -> None:
        """The run would wait in vain, so it is cancelled, and its caller is told why."""
        with self._lock:
            if exchange.failure is None:
                exchange.failure = self._as_error(failure)
                self._tell(exchange, "cancel")

    def answer(self, caller: Caller, message: bytes) -> None:
        with self._lock:
            for number in caller.awaited:
                self._tell(self._exchanges[number], "answer", message)

    def _cancel(self, caller: Caller) -> None:
        """By the id, since a cancel that named the session could come late, and stop the next run."""
        with self._lock:
            for number, method in caller.awaited.items():
                if method in RUNS:
                    self._tell(self._exchanges[number], "cancel")
