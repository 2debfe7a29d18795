"""Serves `grade` requests from a socket on a cluster. Grading has no effects, so it can be repeated."""

import contextlib
import functools
import socket
import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from cellkeep import _plain, errors
from cellkeep._compat import NO_SIGPIPE
from cellkeep._connection import REPLY, Caller, Event, Reply, split_messages
from cellkeep.ray._cluster import Cluster, Node

# Enough that a node has work while its verdicts are on their way.
_REQUESTS_A_CPU = 4
# A sample that takes its node down must not take down all the others.
_MAX_ATTEMPTS = 3


@dataclass
class _Request:
    number: int
    params: dict[str, Any]
    attempts: int = 0


def capacity(node: Node) -> int:
    return _REQUESTS_A_CPU * node.cpus


class Grader:
    """All its state belongs to the thread that calls `serve`."""

    def __init__(self, cluster: Cluster, stream: socket.socket) -> None:
        self._cluster = cluster
        self._stream = stream
        self._steps: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._waiting: deque[_Request] = deque()
        self._loads: Counter[Node] = Counter()

    def serve(self) -> None:
        """Returns when the other end has closed."""
        threading.Thread(target=self._read, name="cellkeep-ray_read", daemon=True).start()
        with self._stream, contextlib.suppress(OSError):
            while step := self._steps.get():
                step()
                self._hand_out()

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError):
                for message in split_messages(self._stream):
                    _, number, _, [params] = _plain.decode(message)
                    self._steps.put(functools.partial(self._waiting.append, _Request(number, params)))
        finally:
            self._steps.put(None)

    def _answer(self, request: _Request, failure: errors.Error | None, verdict: object = None) -> None:
        error = failure and {"code": failure.code, "message": failure.message}
        self._stream.sendall(_plain.encode([REPLY, request.number, error, verdict]), NO_SIGPIPE)

    def _hand_out(self) -> None:
        while self._waiting:
            try:
                node = min(self._cluster.require(), key=lambda node: self._loads[node] / node.cpus)
            except errors.Error as failure:
                while self._waiting:
                    self._answer(self._waiting.popleft(), failure)
                return
            if self._loads[node] >= capacity(node):
                return
            self._send(node, self._waiting.popleft())

    def _send(self, node: Node, request: _Request) -> None:
        def post(event: Event) -> None:
            self._steps.put(functools.partial(self._settle, node, request, event))

        self._loads[node] += 1
        request.attempts += 1
        try:
            node.connection.request(Caller(post), "grade", request.params)
        except errors.Error as failure:
            post(failure)

    def _settle(self, node: Node, request: _Request, event: Event) -> None:
        self._loads[node] -= 1
        try:
            if isinstance(event, errors.Error):
                raise event
            assert isinstance(event, Reply)
            self._answer(request, None, event.result())
        except (errors.Disconnected, errors.ShuttingDown, errors.Cancelled) as failure:
            node.connection.retire("the supervisor is shutting down")
            if request.attempts < _MAX_ATTEMPTS:
                self._waiting.appendleft(request)
            else:
                lost = f"{request.attempts} nodes were lost while grading one sample; the last: {failure}"
                self._answer(request, errors.WorkerFailed(lost))
        except errors.Error as failure:
            self._answer(request, failure)
