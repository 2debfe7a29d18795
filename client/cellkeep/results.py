"""The replies of docs/protocol.md, as records. Fields that a newer supervisor adds are ignored."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from cellkeep._compat import Self
from cellkeep.errors import RunFailed

State = Literal["saved", "kept", "rolled_back"]
Change = Literal["added", "changed", "removed"]
# How the request restored its session, if it did.
RestoredFrom = Literal["image", "snapshot"] | None


class Record:
    __match_args__: tuple[str, ...]

    @classmethod
    def from_reply(cls, fields: Mapping[str, Any]) -> Self:
        return cls(*[_nested(name, fields.get(name)) for name in cls.__match_args__])


@dataclass(frozen=True)
class Lost(Record):
    name: str
    type: str
    reason: str


@dataclass(frozen=True)
class Failure(Record):
    type: str
    message: str
    traceback: str


@dataclass(frozen=True)
class Usage(Record):
    wall: float
    cpu: float
    memory: int


@dataclass(frozen=True)
class Output(Record):
    """A stream has `text`. A display or the cell's result has `data`, from MIME type to contents."""

    type: Literal["stdout", "stderr", "display", "result"]
    text: str | None = None
    data: dict[str, Any] | None = field(default=None, hash=False)


@dataclass(frozen=True)
class Pending(Record):
    """A call that a suspended run waits for. The session chose all of it, also the name."""

    id: int
    name: str
    args: list[Any] = field(hash=False)
    kwargs: dict[str, Any] = field(hash=False)


@dataclass(frozen=True)
class Traffic(Record):
    """What a run sent to one host and port and received from it, in bytes, or that it was refused."""

    host: str
    port: int
    allowed: bool
    sent: int
    received: int


@dataclass(frozen=True)
class Result(Record):
    status: Literal["ok", "error", "exit", "timeout", "memory", "crashed", "cancelled", "suspended"]
    value: Any
    repr: str | None
    stdout: str
    stderr: str
    truncated: bool
    error: Failure | None
    exit_code: int | None
    signal: int | None
    state: State
    generation: int
    lost: list[Lost]
    warnings: list[str]
    displays: list[dict[str, Any]]
    usage: Usage
    restored_from: RestoredFrom = None
    outputs: list[Output] | None = None  # of a notebook cell
    pending: list[Pending] = field(default_factory=list)
    network: list[Traffic] = field(default_factory=list)

    @classmethod
    def from_reply(cls, fields: Mapping[str, Any]) -> Self:
        """The reply has `pending` only if the run is suspended, and `network` only if there is one."""
        return super().from_reply({"pending": [], "network": [], **fields})

    @property
    def ok(self) -> bool:
        """The code ran to its end, or exited with status 0."""
        return self.status in ("ok", "exit") and not self.exit_code

    def check(self) -> Self:
        """Raises RunFailed unless `ok`."""
        if not self.ok:
            raise RunFailed(self)
        return self


@dataclass(frozen=True)
class Isolation(Record):
    tier: str
    layers: list[str]


@dataclass(frozen=True)
class Hello(Record):
    version: str
    protocol: int
    python: str
    isolation: Isolation


@dataclass(frozen=True)
class Opened(Record):
    session: str
    generation: int
    restored: bool
    lost: list[Lost]
    warnings: list[str]
    restored_from: RestoredFrom = None


@dataclass(frozen=True)
class Saved(Record):
    generation: int
    lost: list[Lost]
    warnings: list[str]


@dataclass(frozen=True)
class Snapshot(Saved):
    bytes: int
    restored_from: RestoredFrom = None


@dataclass(frozen=True)
class Changed(Record):
    state: State
    generation: int
    warnings: list[str] = field(default_factory=list, hash=False)
    restored_from: RestoredFrom = None

    @classmethod
    def from_reply(cls, fields: Mapping[str, Any]) -> Self:
        """The reply has `warnings` only if a save ran short of the session's limits."""
        return super().from_reply({"warnings": [], **fields})


@dataclass(frozen=True)
class JobInfo(Record):
    """`cause` says why cellkeep ended the job, if it did."""

    job: str
    argv: list[str | bytes] = field(hash=False)
    running: bool
    exit_code: int | None
    cause: str | None


@dataclass(frozen=True)
class JobOutput(Record):
    """Pass `cursor` to the next read. `truncated` says that output before this was no longer kept."""

    stdout: bytes
    stderr: bytes
    cursor: int
    running: bool
    exit_code: int | None
    truncated: bool
    cause: str | None


@dataclass(frozen=True)
class Generation(Record):
    generation: int
    time: float
    code: str
    status: str
    size: int
    bytes: int
    pinned: bool = False

    @classmethod
    def from_reply(cls, fields: Mapping[str, Any]) -> Self:
        return super().from_reply({"pinned": False, **fields})


@dataclass(frozen=True)
class Variable(Record):
    name: str
    type: str
    size: int | None
    preview: str


@dataclass(frozen=True)
class Variables(Record):
    generation: int
    variables: list[Variable]
    lost: list[Lost]
    truncated: bool = False


@dataclass(frozen=True)
class Base(Record):
    """The generation that a diff or a merge started from."""

    session: str
    generation: int


@dataclass(frozen=True)
class FileChange(Record):
    path: str
    change: Change


@dataclass(frozen=True)
class VariableChange(Record):
    name: str
    change: Change


@dataclass(frozen=True)
class Diff(Record):
    generation: int
    base: Base
    files: list[FileChange]
    variables: list[VariableChange]
    patch: str | None = None

    @classmethod
    def from_reply(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            fields["generation"],
            Base.from_reply(fields["base"]),
            [FileChange(os.fsdecode(file["path"]), file["change"]) for file in fields["files"]],
            [VariableChange.from_reply(variable) for variable in fields["variables"]],
            fields["patch"],
        )


@dataclass(frozen=True)
class Merged(Saved):
    base: Base
    written: list[str]
    removed: list[str]
    conflicts: list[str]
    restored_from: RestoredFrom = None

    @classmethod
    def from_reply(cls, fields: Mapping[str, Any]) -> Self:
        names = {key: list(map(os.fsdecode, fields[key])) for key in ("written", "removed", "conflicts")}
        return super().from_reply({**fields, **names})


@dataclass(frozen=True)
class FileInfo(Record):
    path: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    modified: float
    target: str | None = None  # of a link; only `stat_file` gives it

    @classmethod
    def from_reply(cls, fields: Mapping[str, Any]) -> Self:
        """A name that is not UTF-8 comes as bytes."""
        names = {key: os.fsdecode(fields[key]) for key in ("path", "target") if fields.get(key) is not None}
        return super().from_reply({**fields, **names})


@dataclass(frozen=True)
class SessionInfo(Record):
    session: str
    generation: int
    size: int
    created: float
    updated: float
    labels: dict[str, str] = field(default_factory=dict, hash=False)

    @classmethod
    def from_reply(cls, fields: Mapping[str, Any]) -> Self:
        return super().from_reply({"labels": {}, **fields})


class SessionPage(list[SessionInfo]):
    """If a `limit` cut the list short, `cursor` leads to the next page."""

    cursor: str | None = None


@dataclass(frozen=True)
class SessionDetails(Record):
    """docs/platform.md describes each field."""

    session: str
    generation: int
    size: int
    created: float
    updated: float
    labels: dict[str, str]
    parent: str | None
    parent_generation: int | None
    live: bool
    busy: bool
    outdated: bool
    memory: int
    env: Literal["none", "held", "missing"]
    profile: str
    limits: dict[str, float | None]
    snapshot: Literal["each_run", "manual"]
    temporary: bool
    exact: Literal["auto", "always", "never"]
    allow_hosts: list[str] | None
    ttl: float | None
    ro_bind: list[str]


@dataclass(frozen=True)
class TenantUsage(Record):
    """The last three are as things stand. The rest are totals, which outlive a restart."""

    cpu: float
    requests: int
    runs: int
    network_sent: int
    network_received: int
    stored_bytes: int
    sessions: int
    workers: int


@dataclass(frozen=True)
class Resolution(Record):
    kind: Literal["stdlib", "installed", "local"]
    origin: str | None
    project: str | None
    files: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class TestResult(Record):
    """`message` and `seconds` come with `details`."""

    __test__ = False  # or pytest would collect it from any module that imports it

    name: str
    passed: bool
    kind: str
    message: str | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Verdict(Record):
    """`score` and `tests` come with `all_tests`."""

    passed: bool
    result: str
    kind: str
    usage: Usage
    score: float | None = None
    tests: list[TestResult] | None = field(default=None, hash=False)


_NESTED: dict[str, type[Record]] = {
    "base": Base,
    "error": Failure,
    "isolation": Isolation,
    "lost": Lost,
    "network": Traffic,
    "outputs": Output,
    "pending": Pending,
    "tests": TestResult,
    "usage": Usage,
    "variables": Variable,
}


def _nested(name: str, value: Any) -> Any:
    kind = _NESTED.get(name)
    if kind is None or value is None:
        return value
    return [kind.from_reply(item) for item in value] if isinstance(value, list) else kind.from_reply(value)
