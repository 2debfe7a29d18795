"""The supervisors that the samples of a process share. Each lasts while one of them uses it."""

import asyncio
import contextlib
import dataclasses
import json
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from cellkeep import errors
from cellkeep._api import AsyncSupervisor
from cellkeep._source import Source, open_async_supervisor


def _as_json(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise ValueError(f"an option cannot be a {type(value).__name__}")


def check_stored_source(options: Mapping[str, Any]) -> dict[str, Any]:
    """A Source as JSON's types, for a framework that writes its settings to a log and reads them back."""
    for name in options.keys() - Source.__annotations__.keys():
        raise ValueError(f"there is no option {name!r}; there are {', '.join(Source.__annotations__)}")
    if options.get("token") is not None:
        raise ValueError("a token here would be written to the logs; set CELLKEEP_TOKEN instead")
    return dict(json.loads(json.dumps(options, default=_as_json)))


@dataclasses.dataclass
class _Shared:
    owned: contextlib.AsyncExitStack = dataclasses.field(default_factory=contextlib.AsyncExitStack)
    lock: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    supervisor: AsyncSupervisor | None = None
    users: int = 0

    async def get(self, source: Source) -> AsyncSupervisor:
        """One that has died fails those who were using it, and is replaced for the rest."""
        async with self.lock:
            if self.supervisor is not None:
                with contextlib.suppress(errors.Disconnected):
                    await self.supervisor.hello()
                    return self.supervisor
            self.supervisor = await open_async_supervisor(self.owned, source)
            return self.supervisor


_shared: dict[tuple[asyncio.AbstractEventLoop, str], _Shared] = {}


@contextlib.asynccontextmanager
async def shared_supervisor(source: Source) -> AsyncIterator[AsyncSupervisor]:
    """`limits` is left for each session's `open`, so that it can go with a server."""
    source = source.copy()
    source.pop("limits", None)
    key = asyncio.get_running_loop(), json.dumps(source, default=_as_json, sort_keys=True)
    shared = _shared.setdefault(key, _Shared())
    shared.users += 1
    try:
        yield await shared.get(source)
    finally:
        shared.users -= 1
        if not shared.users:
            del _shared[key]
            await asyncio.shield(shared.owned.aclose())
