"""Creates, resumes and deletes sandboxes."""

import uuid

from agents.sandbox import Manifest
from agents.sandbox.session import (
    BaseSandboxClient,
    Dependencies,
    Instrumentation,
    SandboxSession,
    SandboxSessionState,
)
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot

from cellkeep._compat import Unpack
from cellkeep._share import Share
from cellkeep._source import Source
from cellkeep.openai_agents._session import CellkeepSandboxSession
from cellkeep.openai_agents._state import (
    CellkeepSandboxClientOptions,
    CellkeepSandboxSessionState,
    check_manifest,
)


class CellkeepSandboxClient(BaseSandboxClient[CellkeepSandboxClientOptions | None]):
    """Has a supervisor, or a connection, from the first use of a sandbox until the last one is deleted."""

    backend_id = "cellkeep"
    supports_default_options = True

    def __init__(
        self,
        *,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
        **source: Unpack[Source],
    ) -> None:
        self._instrumentation = instrumentation
        self._dependencies = dependencies
        self._source = source
        # By session. The SDK never closes a client, so each sandbox has a share until it is deleted.
        self._shares: dict[str, Share] = {}

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: CellkeepSandboxClientOptions | None = None,
    ) -> SandboxSession:
        session_id = uuid.uuid4()
        state = CellkeepSandboxSessionState(
            session_id=session_id,
            manifest=self._validate_manifest_for_create(manifest or Manifest()),
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            options=options or CellkeepSandboxClientOptions(),
        )
        return self._sandbox(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Goes on in the same session if that still exists, and otherwise starts from the SDK's snapshot."""
        if not isinstance(state, CellkeepSandboxSessionState):
            raise TypeError(f"cellkeep cannot resume a sandbox of the type {state.type!r}")
        state.assert_path_grants_rebound()
        return self._sandbox(state)

    def _sandbox(self, state: CellkeepSandboxSessionState) -> SandboxSession:
        check_manifest(state.manifest)
        if state.exposed_ports:
            raise ValueError(
                "cellkeep does not support exposed ports, since nothing can reach into a session"
            )
        self._shares[state.session_name] = share = self._shares.get(state.session_name) or Share(self._source)
        inner = CellkeepSandboxSession(state, share)
        return self._wrap_session(inner, instrumentation=self._instrumentation)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        if not isinstance(session._inner, CellkeepSandboxSession):
            raise TypeError(f"cellkeep cannot delete a sandbox of the type {session.state.type!r}")
        self._shares.pop(session._inner.state.session_name, None)
        await session._inner.delete()
        return session

    async def aclose(self) -> None:
        """Lets go of the supervisor. Sandboxes that were not deleted stay in `store`, or on the server."""
        for share in list(self._shares.values()):
            await share.aclose()

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, CellkeepSandboxSessionState)
