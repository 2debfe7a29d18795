"""A sandbox's options: MirageSandbox's, as cellkeep takes them, and the part that may be written out."""

import json
import os
from dataclasses import dataclass
from typing import Any, cast

from synalinks.src.sandboxes.sandbox import NotSupportedException

import cellkeep
from cellkeep._source import as_json, open_session
from cellkeep.synalinks._runs import warn

# These can hold a secret, or name a program that the host would run when a saved program is loaded.
_NEVER_SAVED = frozenset({"token", "verify", "store", "env", "executable", "arguments", "wrapper"})
_SOURCE = cellkeep.Source.__annotations__.keys()


class Options(cellkeep.Source, total=False):
    """docs/frameworks/synalinks.md describes each."""

    workdir: str | os.PathLike[str] | None
    allowed_hosts: list[str] | None
    block_private_egress: bool
    proxy_hosts: list[str] | None
    memory_limit_mb: int | None
    cpu_limit_seconds: float | None
    max_processes: int | None
    extra_binds: list[str] | None
    confine: bool | None
    require_confinement: bool | None
    seccomp: bool
    confine_network: bool


@dataclass(frozen=True)
class Settings:
    options: Options

    def __post_init__(self) -> None:
        options = self.options
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"CellkeepSandbox has no option {name!r}")
        for name in "allowed_hosts", "proxy_hosts", "extra_binds":
            if isinstance(options.get(name), str):
                raise TypeError(f"{name} must be a list, not one str")
        if options.get("confine_network"):
            raise NotSupportedException(
                "cellkeep reaches only listed hosts: give allowed_hosts or proxy_hosts"
            )
        if options.get("require_confinement") and options.get("confine") is False:
            raise ValueError("require_confinement=True requires confine=True")
        if False in (options.get("confine"), options.get("seccomp")):
            warn(["code is always confined, whatever confine and seccomp say"])

    @property
    def source(self) -> cellkeep.Source:
        return cast(cellkeep.Source, {name: it for name, it in self.options.items() if name in _SOURCE})

    @property
    def proxy_hosts(self) -> list[str] | None:
        """None is all that our own supervisor was told to allow. A server's hosts must be asked for."""
        hosts = self.options.get("proxy_hosts")
        is_told = self.options.get("allow_host") or self.options.get("index")
        return None if hosts is None and is_told else list(hosts or ())

    def open(self, supervisor: cellkeep.Supervisor) -> cellkeep.Session:
        limits: cellkeep.Limits = {}
        if megabytes := self.options.get("memory_limit_mb"):
            limits["memory"] = megabytes << 20
        if seconds := self.options.get("cpu_limit_seconds"):
            limits["cpu"] = seconds
        if processes := self.options.get("max_processes"):
            limits["processes"] = processes
        binds = self.options.get("extra_binds") or None
        return open_session(
            supervisor, self.source, "synalinks", limits=limits, allow_hosts=self.proxy_hosts, ro_bind=binds
        )

    def saved(self) -> dict[str, Any]:
        """As JSON has them."""
        kept = {name: value for name, value in self.options.items() if name not in _NEVER_SAVED}
        return dict(json.loads(json.dumps(kept, default=as_json)))

    @classmethod
    def loaded(cls, saved: dict[str, Any], given: Options) -> "Settings":
        """If `given` says where sessions come from, and is not just a way in, the saved source is dropped."""
        dropped = _SOURCE if (given.keys() & _SOURCE) - {"token", "verify"} else _NEVER_SAVED
        return cls(cast(Options, {name: saved[name] for name in saved.keys() - dropped} | dict(given)))
