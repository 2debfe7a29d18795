"""What describes a sandbox, and is serialised with a run. The address and token stay in the client."""

from typing import Literal

from agents.sandbox import Manifest
from agents.sandbox.session import BaseSandboxClientOptions, SandboxSessionState
from pydantic import ConfigDict

from cellkeep._files import MAX_BYTES


class CellkeepSandboxClientOptions(BaseSandboxClientOptions):
    """`limits` and `allow_hosts` are as in `open`. `max_bytes` bounds each file or snapshot fetched."""

    model_config = ConfigDict(extra="forbid")

    type: Literal["cellkeep"] = "cellkeep"
    limits: dict[str, int | float] | None = None
    allow_hosts: tuple[str, ...] | None = None
    max_bytes: int = MAX_BYTES


class CellkeepSandboxSessionState(SandboxSessionState):
    type: Literal["cellkeep"] = "cellkeep"
    options: CellkeepSandboxClientOptions = CellkeepSandboxClientOptions()

    @property
    def session_name(self) -> str:
        """Derived, so that an edited state cannot name a session that is no sandbox."""
        return f"openai-agents-{self.session_id.hex}"


def check_manifest(manifest: Manifest) -> None:
    asked = {
        "users or groups, since a session has one user": manifest.users or manifest.groups,
        "mounts, since a session cannot mount": manifest.mount_targets(),
        "a grant's host_path; use ro_bind": any(grant.host_path for grant in manifest.extra_path_grants),
    }
    for what, is_asked in asked.items():
        if is_asked:
            raise ValueError(f"cellkeep does not support {what}")
