"""`Agent(model, capabilities=[CellkeepWorkspace()])`: each conversation's workspace is a session."""

from cellkeep.pydantic_ai._backend import CellkeepBackend
from cellkeep.pydantic_ai._capability import CellkeepWorkspace

__all__ = ["CellkeepBackend", "CellkeepWorkspace"]
