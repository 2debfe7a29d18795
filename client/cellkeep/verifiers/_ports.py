"""Which ports cross between the host and one session."""

import asyncio
import contextlib
import inspect
from urllib.parse import urlsplit

from verifiers.v1.errors import SandboxError

from cellkeep import errors
from cellkeep._container import STDOUT, Container, Process
from cellkeep.verifiers import _tunnel

# Below the ports that Linux hands out, so that a session's own servers are not in the way.
_FIRST_PORT = 29000


class Ports:
    def __init__(self, container: Container) -> None:
        self._container = container
        self._inner: dict[int, int] = {}  # by the host's port
        self._lock = asyncio.Lock()
        self._tunnel: _tunnel.Tunnel | None = None
        self._carrier: asyncio.Task[None] | None = None

    def inner_url(self, url: str) -> str:
        """It works after `open`. The name `localhost` never leads to the session's proxy."""
        parts = urlsplit(url)
        if parts.hostname not in ("localhost", _tunnel.LOOPBACK):
            return url
        port = parts.port or (443 if parts.scheme in ("https", "wss") else 80)
        inner = self._inner.setdefault(port, _FIRST_PORT + len(self._inner))
        login, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{login}{at}localhost:{inner}").geturl()

    async def open(self) -> None:
        async with self._lock:
            for port, inner in list(self._inner.items()):
                tunnel, carrier = await self._connect()
                if inner not in tunnel.listening:
                    tunnel.listening[inner] = asyncio.Event()
                    await tunnel.send(_tunnel.LISTEN, inner, port)
                answered = self._container.in_background(tunnel.listening[inner].wait())
                await asyncio.wait([answered, carrier], return_when=asyncio.FIRST_COMPLETED)
                if carrier.done():
                    raise SandboxError(f"the tunnel to the host has ended: {carrier.exception()}")

    async def expose(self, inner: int) -> int:
        async with self._lock:
            return await (await self._connect())[0].listen(0, inner)

    async def _connect(self) -> tuple[_tunnel.Tunnel, asyncio.Task[None]]:
        """One that has ended, as it does at `job_time`, is replaced."""
        if self._tunnel is None or self._carrier is None or self._carrier.done():
            # The session need not have cellkeep. As a variable, the code is not for `pkill -f` to match.
            argv = [self._container.python, "-I", "-S", "-c", "import os; exec(os.environ.pop('TUNNEL'))"]
            process = await self._container.start(argv, None, {"TUNNEL": inspect.getsource(_tunnel)})

            async def write(data: bytes) -> None:
                with contextlib.suppress(errors.Error):  # its reader will find that too
                    await process.write(data)

            self._tunnel = _tunnel.Tunnel(write, self._inner, first=0)
            self._carrier = self._container.in_background(_carry(process, self._tunnel))
        return self._tunnel, self._carrier


async def _carry(process: Process, tunnel: _tunnel.Tunnel) -> None:
    complaint = b""
    with contextlib.closing(tunnel):
        while piece := await process.read():
            if piece[0] == STDOUT:
                await tunnel.receive(piece[1])
            else:
                complaint = (complaint + piece[1])[-500:]
    raise SandboxError(f"status {process.exit_code}: {complaint.decode(errors='replace')}")
