"""Where an adapter's sessions come from: a server that is running, or a supervisor of the adapter's own."""

import contextlib
import os
import tempfile
from typing import Any

from cellkeep._api import AsyncSupervisor
from cellkeep._blocking import Supervisor
from cellkeep._peer import Options, StrPath


class Source(Options, total=False):
    """`server` is a URL or a socket's path, and goes only with `token`. The rest start a supervisor."""

    server: StrPath | None
    token: str | None
    store: StrPath | None


def _choose(
    owned: contextlib.ExitStack | contextlib.AsyncExitStack, source: Source
) -> tuple[StrPath | None, dict[str, Any]]:
    """The server, or None; and the arguments with which to connect or to start."""
    arguments: dict[str, Any] = dict(source)
    server = arguments.pop("server", None) or os.environ.get("CELLKEEP_SERVER") or None
    token = arguments.pop("token", None)
    if server is not None:
        if arguments:
            raise TypeError(f"{', '.join(arguments)} cannot apply to the server {server}, which is running")
        return server, {"token": token or os.environ.get("CELLKEEP_TOKEN") or None}
    if token is not None:
        raise TypeError("token goes with server")
    if arguments.get("store") is None:
        arguments["store"] = owned.enter_context(tempfile.TemporaryDirectory(prefix="cellkeep-"))
    return None, arguments


def open_supervisor(owned: contextlib.ExitStack, source: Source) -> Supervisor:
    """Closing `owned` closes it, and removes a store that was made for it."""
    server, arguments = _choose(owned, source)
    return owned.enter_context(
        Supervisor(**arguments) if server is None else Supervisor.connect(server, **arguments)
    )


async def open_async_supervisor(owned: contextlib.AsyncExitStack, source: Source) -> AsyncSupervisor:
    server, arguments = _choose(owned, source)
    return await owned.enter_async_context(
        AsyncSupervisor(**arguments) if server is None else await AsyncSupervisor.connect(server, **arguments)
    )
