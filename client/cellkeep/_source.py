"""Where an adapter's sessions come from: a server that is running, or a supervisor of the adapter's own."""

import contextlib
import json
import os
import ssl
import tempfile
from collections.abc import Collection, Mapping
from typing import Any

from cellkeep import errors
from cellkeep._api import AsyncSession, AsyncSupervisor
from cellkeep._blocking import Session, Supervisor
from cellkeep._job import finish
from cellkeep._peer import Options, StrPath

# For a session on a server whose client is killed before it can delete it.
DEFAULT_TTL = 24 * 3600

_TO_CONNECT = "token", "verify", "retry_for"
_TO_OPEN = "limits", "profile", "labels", "ttl"


class Source(Options, total=False):
    """`server` is a URL or a socket's path. docs/frameworks.md says which options go with it."""

    server: StrPath | None
    token: str | None
    verify: StrPath | ssl.SSLContext | None
    retry_for: float | None
    store: StrPath | None
    profile: str | None
    labels: Mapping[str, str] | None
    ttl: float | None


def as_json(value: object) -> object:
    """The `default` with which `json` writes a Source."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Collection):
        return list(value)
    raise ValueError(f"an option cannot be a {type(value).__name__}")


def check_stored_source(options: Mapping[str, Any]) -> dict[str, Any]:
    """A Source as JSON's types, for a framework that writes its settings to a log and reads them back."""
    for name in options.keys() - Source.__annotations__.keys():
        raise ValueError(f"there is no option {name!r}; there are {', '.join(Source.__annotations__)}")
    if options.get("token") is not None:
        raise ValueError("a token here would be written to the logs; set CELLKEEP_TOKEN instead")
    return dict(json.loads(json.dumps(options, default=as_json)))


def server_of(source: Source) -> StrPath | None:
    return source.get("server") or os.environ.get("CELLKEEP_SERVER") or None


def supervisor_arguments(source: Source) -> dict[str, Any]:
    """What `open_supervisor` needs. Sources that agree in this can share a supervisor."""
    arguments = {name: value for name, value in source.items() if name not in ("server", *_TO_OPEN)}
    connecting = {name: value for name in _TO_CONNECT if (value := arguments.pop(name, None)) is not None}
    if (server := server_of(source)) is None:
        if connecting:
            raise TypeError(f"{', '.join(connecting)} goes with server")
        return arguments
    if arguments:
        raise TypeError(f"{', '.join(arguments)} cannot apply to the server {server}, which is running")
    return connecting | {"path": server, "token": source.get("token") or os.getenv("CELLKEEP_TOKEN") or None}


def open_supervisor(owned: contextlib.ExitStack, arguments: dict[str, Any]) -> Supervisor:
    """Closing `owned` closes it, and removes a store that was made for it."""
    if "path" in arguments:
        return owned.enter_context(Supervisor.connect(**arguments))
    if arguments.get("store") is None:
        arguments = arguments | {
            "store": owned.enter_context(tempfile.TemporaryDirectory(prefix="cellkeep-"))
        }
    return owned.enter_context(Supervisor(**arguments))


async def open_async_session(
    supervisor: AsyncSupervisor, source: Source, framework: str, *, is_kept: bool = False, **params: Any
) -> AsyncSession:
    """`params` are for `open`, and their `limits` add to the source's.

    On a server, the session has a lifetime unless it `is_kept`, which says that the adapter never deletes it.
    """
    params["limits"] = {**(source.get("limits") or {}), **(params.get("limits") or {})}
    params["labels"] = {"framework": framework, **(source.get("labels") or {})}
    params["profile"] = source.get("profile")
    ttl = source.get("ttl")
    if ttl is None and not is_kept and supervisor.pid is None:
        try:
            return await supervisor.open(ttl=DEFAULT_TTL, **params)
        except errors.LimitExceeded as refusal:
            if "session_ttl" not in refusal.message:  # which is shorter, and holds with no `ttl`
                raise
    return await supervisor.open(ttl=ttl or 0, **params)


def open_session(supervisor: Supervisor, source: Source, framework: str, **params: Any) -> Session:
    return Session(finish(open_async_session(supervisor._inner, source, framework, **params)))
