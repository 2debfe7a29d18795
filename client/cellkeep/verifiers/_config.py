"""The runtime's settings, and what they mean to cellkeep."""

from typing import TYPE_CHECKING, Any, Literal, cast

from pydantic import ConfigDict, model_validator
from verifiers.v1.configs.runtime import NetworkPolicyConfig, parse_network_rule
from verifiers.v1.errors import SandboxError
from verifiers.v1.runtimes import BaseRuntimeInfo

from cellkeep import Source
from cellkeep._compat import Unpack
from cellkeep._source import check_stored_source

_GB = 1 << 30


class CellkeepConfig(NetworkPolicyConfig):
    """It also has the fields of cellkeep.Source. verifiers fills in those below from a task."""

    model_config = ConfigDict(extra="allow")

    type: Literal["cellkeep"] = "cellkeep"
    workdir: str | None = None
    memory: float | None = None
    """In GB."""
    disk: float | None = None
    """In GB."""
    image: str | None = None
    """Refused."""
    gpu: str | None = None
    """Refused."""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            workdir: str | None = None,
            memory: float | None = None,
            disk: float | None = None,
            allow: list[str] = ...,
            **source: Unpack[Source],
        ) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _check_source(cls, fields: dict[str, Any]) -> dict[str, Any]:
        others = {name: value for name, value in fields.items() if name not in cls.model_fields}
        return fields | check_stored_source(others)

    def source(self) -> Source:
        source = cast(Source, dict(self.model_extra or {}))
        limits = source["limits"] = (source.get("limits") or {}).copy()
        if self.memory is not None:
            limits.setdefault("memory", int(self.memory * _GB))
        if self.disk is not None:
            limits.setdefault("disk", int(self.disk * _GB))
        return source

    def refuse_what_cannot_be_kept(self) -> None:
        """Not a validator, as verifiers adds a task's needs without running those."""
        needs = {
            "an image": self.image,
            "a GPU": self.gpu,
            "a list of blocked hosts": self.allow and self.block,
        }
        for need, value in needs.items():
            if value:
                raise SandboxError(f"a cellkeep session cannot have {need}: {value!r}")

    def hosts_for_agent(self) -> list[str]:
        return [_pattern(rule) for rule in self.allow]

    def hosts_for_setup(self) -> list[str]:
        """All that a supervisor with these options allows."""
        source = self.source()
        index = [_pattern(url)] if (url := source.get("index")) else []
        return [*source.get("allow_host", ()), *index]


class CellkeepRuntimeInfo(CellkeepConfig, BaseRuntimeInfo):
    """`id` is the session's name."""

    model_config = ConfigDict(extra="allow")


def _pattern(rule: str) -> str:
    """A rule may be a URL's origin."""
    parsed, _, port = parse_network_rule(rule)
    if parsed.path and not parsed.scheme:
        raise SandboxError(f"cellkeep has no pattern for a range of addresses, such as {rule!r}")
    return parsed.netloc if parsed.port or port is None else f"{parsed.netloc}:{port}"
