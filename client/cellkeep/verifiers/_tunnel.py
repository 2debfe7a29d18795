"""Carries TCP connections between the host's loopback and a session's, over one job's input and output.

verifiers gives its servers ports that are free at that moment, so no list of allowed hosts could name them,
and a server's sessions may be on another machine. Both ends are a Tunnel. This file also runs in the session,
so it imports no cellkeep.
"""

import asyncio
import contextlib
import itertools
import signal
import struct
import sys
from collections.abc import Awaitable, Callable, Container

HEAD = struct.Struct("!BII")  # a kind, and two numbers
# LISTEN and LISTENING: a port here, and one there. OPEN: a connection and a port. DATA: one and a size.
LISTEN, LISTENING, OPEN, DATA, CLOSE = range(5)
LOOPBACK = "127.0.0.1"
PIECE = 32 << 10
MAX_CONNECTIONS = 256


class Tunnel:
    """The other end may connect to the ports in `offered`. It numbers connections from the other `first`."""

    def __init__(
        self, write: Callable[[bytes], Awaitable[None]], offered: Container[int], first: int
    ) -> None:
        self._write = write
        self._offered = offered
        self._numbers = itertools.count(first, 2)
        self._unread = b""
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._half_closed: set[int] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._servers: list[asyncio.Server] = []
        self.listening: dict[int, asyncio.Event] = {}

    async def send(self, kind: int, first: int, second: int = 0, data: bytes = b"") -> None:
        await self._write(HEAD.pack(kind, first, second) + data)

    async def listen(self, port: int, target: int) -> int:
        """Connections to `port` here, or to a free one, go to `target` there."""

        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._writers[number := next(self._numbers)] = writer
            await self.send(OPEN, number, target)
            self._start_copying(number, reader)

        self._servers.append(server := await asyncio.start_server(accept, LOOPBACK, port))
        return int(server.sockets[0].getsockname()[1])

    def close(self) -> None:
        for server in self._servers:
            server.close()
        for number in list(self._writers):
            self._drop(number)
        for task in self._tasks:
            task.cancel()

    async def receive(self, data: bytes) -> None:
        self._unread += data
        while len(self._unread) >= HEAD.size:
            kind, first, second = HEAD.unpack_from(self._unread)
            end = HEAD.size + (second if kind == DATA else 0)
            if end > HEAD.size + PIECE:
                raise ValueError("the other end of the tunnel sent too large a frame")
            if len(self._unread) < end:
                return
            data, self._unread = self._unread[HEAD.size : end], self._unread[end:]
            try:
                await self.obey(kind, first, second, data)
            except ConnectionError:
                self._drop(first)
                await self.send(CLOSE, first)

    async def obey(self, kind: int, first: int, second: int, data: bytes) -> None:
        if kind == OPEN:
            if second not in self._offered or first in self._writers or len(self._writers) >= MAX_CONNECTIONS:
                raise ConnectionRefusedError
            reader, self._writers[first] = await asyncio.open_connection(LOOPBACK, second)
            self._start_copying(first, reader)
        elif kind == DATA and (writer := self._writers.get(first)):
            if data:
                writer.write(data)
                await writer.drain()
            else:
                with contextlib.suppress(OSError):  # the peer has gone, which its reader will find
                    writer.write_eof()
                self._end_half(first)
        elif kind == CLOSE:
            self._drop(first)
        elif kind == LISTENING and first in self.listening:
            self.listening[first].set()

    def _start_copying(self, number: int, reader: asyncio.StreamReader) -> None:
        self._tasks.add(task := asyncio.create_task(self._copy(number, reader)))
        task.add_done_callback(self._tasks.discard)

    async def _copy(self, number: int, reader: asyncio.StreamReader) -> None:
        try:
            while data := await reader.read(PIECE):
                await self.send(DATA, number, len(data), data)
            await self.send(DATA, number)
            self._end_half(number)
        except OSError:
            self._drop(number)
            await self.send(CLOSE, number)

    def _end_half(self, number: int) -> None:
        if number in self._half_closed:
            self._drop(number)
        elif number in self._writers:
            self._half_closed.add(number)

    def _drop(self, number: int) -> None:
        self._half_closed.discard(number)
        if writer := self._writers.pop(number, None):
            writer.close()


class SessionEnd(Tunnel):
    """Only this end listens where it is told to."""

    async def obey(self, kind: int, first: int, second: int, data: bytes) -> None:
        if kind == LISTEN:
            await self.send(LISTENING, await self.listen(first, second))
        else:
            await super().obey(kind, first, second, data)


async def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `pkill python` is not meant for this process
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    pipe = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout
    )
    writer = asyncio.StreamWriter(*pipe, None, loop)

    async def write(data: bytes) -> None:
        writer.write(data)
        await writer.drain()

    tunnel = SessionEnd(write, range(1 << 16), first=1)
    while data := await reader.read(PIECE):
        await tunnel.receive(data)


if __name__ == "__main__":
    asyncio.run(main())
