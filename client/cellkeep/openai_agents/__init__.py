"""`SandboxRunConfig(client=CellkeepSandboxClient())`: each sandbox of the OpenAI Agents SDK is a session."""

from cellkeep.openai_agents._client import CellkeepSandboxClient
from cellkeep.openai_agents._session import CellkeepSandboxSession
from cellkeep.openai_agents._state import CellkeepSandboxClientOptions, CellkeepSandboxSessionState

__all__ = [
    "CellkeepSandboxClient",
    "CellkeepSandboxClientOptions",
    "CellkeepSandboxSession",
    "CellkeepSandboxSessionState",
]
