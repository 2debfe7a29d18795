"""One msgpack-RPC connection, shared by any number of threads and tasks.

A reader thread cuts the stream into messages and posts each to the caller that it concerns. It decodes no
value of a session's and runs no callback, so neither can break the connection.

Callers take turns at a session. The protocol names only the session in `output`, `host_call` and `cancel`,
and turns make that mean one run. They also keep other requests from between the pieces of a file.
"""

import atexit
import contextlib
import copy
import io
import itertools
import os
import socket
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NamedTuple

import msgpack

from cellkeep import _plain, errors
from cellkeep._compat import NO_SIGPIPE
from cellkeep._peer import Peer

REQUEST, REPLY, NOTIFICATION = range(3)

RUNS = ("run", "call", "exec", "resume")
_READ_SIZE = 64 << 10
# On Linux, a Unix socket takes this much whole or not at all. Elsewhere the writer thread sends everything.
_SMALL_MESSAGE = 16 << 10 if sys.platform == "linux" else 0
_AT_ONCE = getattr(socket, "MSG_DONTWAIT", 0) | NO_SIGPIPE
_MAX_UNREAD_OUTPUT = 1 << 20
_PAUSE = 0.01


class Reply(NamedTuple):
    number: int
    message: bytes

    def result(self) -> Any:
        _, _, error, result = _plain.decode(self.message)
        if error is not None:
            raise errors.from_reply(error)
        return result


class HostCall(NamedTuple):
    number: int
    message: bytes


class Output(NamedTuple):
    stream: str
    data: str


# None says that the caller's turn has come.
Event = Reply | HostCall | Output | errors.Error | None


@dataclass(eq=False)
class Caller:
    post: Callable[[Event], object]  # must not block
    session: str | None = None
    awaited: dict[int, str] = field(default_factory=dict)  # the method of each unanswered request
    unread_output: int = 0
    has_sent_last: bool = False
    gone: bool = False


def split_pieces(pieces: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    scanner = msgpack.Unpacker(max_buffer_size=2 * _plain.MAX_SIZE)
    start = 0
    for data in pieces:
        pending += data
        scanner.feed(data)
        with contextlib.suppress(msgpack.OutOfData):
            while pending:
                scanner.skip()
                size, start = scanner.tell() - start, scanner.tell()
                message = bytes(memoryview(pending)[:size])
                del pending[:size]
                yield message


def split_messages(stream: socket.socket) -> Iterator[bytes]:
    return split_pieces(iter(lambda: stream.recv(_READ_SIZE), b""))


def head_of(message: bytes) -> tuple[int, Any, msgpack.Unpacker]:
    """Its kind, its id or method, and a reader of the rest."""
    head = msgpack.Unpacker(io.BytesIO(message), read_size=256, max_buffer_size=2 * _plain.MAX_SIZE)
    head.read_array_header()
    return head.unpack(), head.unpack(), head


def _session_of(params: msgpack.Unpacker) -> Any:
    params.read_array_header()
    for _ in range(params.read_map_header()):
        if params.unpack() == "session":
            return params.unpack()
        params.skip()
    return None


class BaseConnection(ABC):
    """The callers and their turns, whatever carries the messages."""

    pid: int | None = None

    def __init__(self) -> None:
        self.failure: errors.Disconnected | None = None  # once set, nothing more is sent
        self._bad_ending: errors.Disconnected | None = None
        self._closing = False
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._numbers = itertools.count()
        self._callers: dict[int, Caller] = {}
        self._turns: dict[str, deque[Caller]] = {}
        self._ended = threading.Event()

    def _check(self) -> None:
        if os.getpid() != self._owner:
            raise errors.Disconnected("a Supervisor does not survive a fork; start one in each process")
        if self.failure is not None:
            raise copy.copy(self.failure)

    def enter(self, caller: Caller) -> bool:
        """Whether it is the caller's turn already. `leave` must follow."""
        self._check()
        if caller.session is None:
            return True
        with self._lock:
            self._check()
            line = self._turns.setdefault(caller.session, deque([caller]))
            if line[0] is not caller:
                line.append(caller)
            return line[0] is caller

    def leave(self, caller: Caller) -> None:
        """Cancels the caller's run, if there is one. Its turn lasts until the reply. May be repeated."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            caller.gone = True
            if caller.awaited:
                self._cancel(caller)
                self._changed.notify_all()
            else:
                self._end_turn(caller)

    def unlock(self) -> None:
        """In Python 3.14, KeyboardInterrupt can come between `with` taking a lock and guarding it."""
        with contextlib.suppress(RuntimeError):  # this thread does not hold it, or no longer
            while True:
                self._lock.release()

    def _end_turn(self, caller: Caller) -> None:
        if caller.session is None or caller not in (line := self._turns.get(caller.session, deque())):
            return
        if len(line) == 1:
            del self._turns[caller.session]
            return
        if line[0] is caller:
            line[1].post(None)
        line.remove(caller)

    @abstractmethod
    def request(self, caller: Caller, method: str, params: dict[str, Any]) -> int: ...

    @abstractmethod
    def answer(self, caller: Caller, message: bytes) -> None:
        """Sends the reply to a host call of the caller's run."""

    @abstractmethod
    def _cancel(self, caller: Caller) -> None: ...

    @abstractmethod
    def hang_up(self) -> None:
        """Safe in a finaliser. The connection ends once the requests that were made have their replies."""

    def _conclude(self, number: int, event: Reply | errors.Error) -> None:
        asker = self._callers.pop(number)
        del asker.awaited[number]
        if not asker.gone:
            asker.post(event)
        if (asker.gone or asker.has_sent_last) and not asker.awaited:
            self._end_turn(asker)

    def _fail_callers(self) -> None:
        for caller in {*self._callers.values(), *itertools.chain(*self._turns.values())}:
            caller.post(copy.copy(self.failure))
        self._callers.clear()
        self._turns.clear()

    def output_read(self, caller: Caller, output: Output) -> None:
        with self._lock:
            caller.unread_output -= len(output.data)
            self._changed.notify_all()

    def _post_output(self, caller: Caller, output: Output) -> None:
        """Stops reading while the caller is behind. Other callers, whom it may be waiting for, only slow."""
        caller.unread_output += len(output.data)
        caller.post(output)
        while caller.unread_output > _MAX_UNREAD_OUTPUT and not caller.gone and self.failure is None:
            is_alone = len(self._callers) == 1
            if not self._changed.wait(None if is_alone else _PAUSE):
                return

    def retire(self, reason: str) -> None:
        """Refuses new requests, and hangs up."""
        with self._lock:
            self.failure = self.failure or errors.Disconnected(reason)
            self.hang_up()
            self._changed.notify_all()

    def close(self) -> None:
        """Cancels the runs and waits for the end. Raises Disconnected if the supervisor could not save."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            was_open = self.failure is None
            if was_open:
                for line in self._turns.values():
                    self._cancel(line[0])
                self.retire("the supervisor was closed")
        self._ended.wait()
        if was_open and self._bad_ending is not None:
            raise self._bad_ending


class Connection(BaseConnection):
    """Over one socket."""

    def __init__(self, peer: Peer) -> None:
        super().__init__()
        self.peer = peer
        self.pid = peer.pid
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._unwritten = 0
        for work in self._read, self._write:
            threading.Thread(target=work, name=f"cellkeep{work.__name__}", daemon=True).start()
        atexit.register(self.close)

    def _cancel(self, caller: Caller) -> None:
        def on_reply(event: Event) -> None:
            # A cancel can overtake a run that a busy supervisor has yet to read.
            with contextlib.suppress(errors.Error):
                if caller.awaited and isinstance(event, Reply) and not event.result()["cancelled"]:
                    threading.Timer(_PAUSE, self._cancel, [caller]).start()

        with self._lock:
            if self.failure is None and any(method in RUNS for method in caller.awaited.values()):
                self.request(Caller(on_reply), "cancel", {"session": caller.session})

    def request(self, caller: Caller, method: str, params: dict[str, Any]) -> int:
        number = next(self._numbers) & 0xFFFFFFFF
        message = _plain.encode([REQUEST, number, method, [params]])
        with self._lock:
            self._check()
            self._send(message, (number, method, caller))
            self._changed.notify_all()
        return number

    def answer(self, caller: Caller, message: bytes) -> None:
        with self._lock:
            if self.failure is None:
                self._send(message)

    def _send(self, message: bytes, request: tuple[int, str, Caller] | None = None) -> None:
        """KeyboardInterrupt comes only at a call, and none lies between noting a request and sending it."""
        is_small = len(message) <= _SMALL_MESSAGE
        if request is not None:
            number, method, caller = request
            self._callers[number] = caller
            caller.awaited[number] = method
        if is_small and not self._unwritten:
            try:
                message = message[self.peer.socket.send(message, _AT_ONCE) :]
            except BlockingIOError:
                pass
            except OSError:
                return  # the reader tells why
        if message:
            self._unwritten += 1
            self._outbox.put(message)

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while (message := self._outbox.get()) is not None:
                self.peer.socket.sendall(message, NO_SIGPIPE)
                del message
                with self._lock:
                    self._unwritten -= 1
            self.peer.socket.shutdown(socket.SHUT_WR)

    def _running(self, session: str) -> Caller | None:
        line = self._turns.get(session)
        return line[0] if line and not line[0].gone else None

    def _dispatch(self, message: bytes) -> None:
        kind, subject, head = head_of(message)
        if kind == REPLY and subject is None:
            raise errors.from_reply(head.unpack())
        with self._lock:
            if kind == REPLY:
                self._conclude(subject, Reply(subject, message))
            elif kind == REQUEST and head.unpack() == "host_call":
                if caller := self._running(_session_of(head)):
                    caller.post(HostCall(subject, message))
            elif kind == NOTIFICATION and subject == "output":
                [params] = head.unpack()
                if caller := self._running(params["session"]):
                    self._post_output(caller, Output(params["stream"], params["data"]))

    def _read(self) -> None:
        fault: errors.Disconnected | None = None
        try:
            for message in split_messages(self.peer.socket):
                self._dispatch(message)
        except OSError:
            pass
        except errors.IsolationUnavailable as refusal:
            fault = errors.HostCannotIsolate(str(refusal))
        except errors.Error as refusal:
            fault = errors.Disconnected(f"the supervisor refused the connection: {refusal}")
        except Exception as failure:
            fault = errors.Disconnected(f"the supervisor does not speak cellkeep's protocol: {failure!r}")
        with contextlib.suppress(OSError):
            self.peer.socket.shutdown(socket.SHUT_RDWR)
        ending = self.peer.wait(self._closing)
        if fault and ending:
            fault.stderr = ending.stderr
        with self._lock:
            self._bad_ending = fault or ending
            self.failure = fault or ending or errors.Disconnected("the supervisor was closed")
            self._fail_callers()
            self._outbox.put(None)
            self.peer.socket.close()
        atexit.unregister(self.close)
        self._ended.set()

    def hang_up(self) -> None:
        """The supervisor answers what it has, saves and exits."""
        self._closing = True
        self._outbox.put(None)
