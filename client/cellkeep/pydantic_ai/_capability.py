"""Gives an agent's runs their backends, all on one supervisor."""

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import WorkspaceRef

from cellkeep import Source, Supervisor
from cellkeep._compat import Self, Unpack
from cellkeep.pydantic_ai._backend import PROVIDER, CellkeepBackend
from cellkeep.pydantic_ai._owner import Owner


class CellkeepWorkspace(AbstractCapability[object]):
    """Uses `supervisor`, which stays the caller's, or else the one that `source` describes."""

    def __init__(self, supervisor: Supervisor | None = None, **source: Unpack[Source]) -> None:
        if supervisor is not None and source:
            raise TypeError(f"{', '.join(source)} cannot apply to a supervisor that is running")
        self._owner = Owner(supervisor, source)

    def backend(self, ref: WorkspaceRef | None = None) -> CellkeepBackend:
        """At its first use it creates a session, or attaches to the one that `ref` names."""
        return CellkeepBackend(self._owner, ref)

    def get_workspace(self, ctx: RunContext[object], *, ref: WorkspaceRef | None) -> CellkeepBackend | None:
        return self.backend(ref) if ref is None or ref.provider == PROVIDER else None

    def close(self) -> None:
        """Stops the commands under way, and deletes no session. Also called as Python exits."""
        self._owner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
