"""The client's API over a cluster. A session stays on one node until it is closed or the node is lost."""

import contextlib
import socket
import threading
import time
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from cellkeep import errors
from cellkeep._api import AsyncSupervisor
from cellkeep._blocking import Supervisor
from cellkeep._compat import Unpack
from cellkeep._connection import Connection
from cellkeep._job import AsyncJob, BlockingJob, Job, finish
from cellkeep._peer import Options, Peer
from cellkeep.errors import Interrupted
from cellkeep.ray._cluster import Cluster, Node
from cellkeep.ray._grading import Grader, capacity
from cellkeep.results import SessionInfo, SessionPage, TenantUsage

# How long a lost node's supervisor may go on holding a session: a lease, or a run that it has yet to finish.
_TAKEOVER_SECONDS = 60
_RETRY_SECONDS = 0.25


@dataclass
class _Home:
    node: Node
    users: int = 0
    is_held: bool = False  # the node has the session, or has its only copy
    is_temporary: bool = False
    is_unsaved: bool = False
    busy_until: float = 0


class _Homes:
    """Which node has which session."""

    def __init__(self, is_shared: bool) -> None:
        self.is_shared = is_shared
        self._lock = threading.Lock()
        self._homes: dict[str, _Home] = {}
        self._counts: Counter[Node] = Counter()

    def _settle(self, session: str | None, node: Node) -> _Home:
        home = _Home(node)
        self._counts[node] += 1
        if session is not None:
            self._homes[session] = home
        return home

    def enter(self, session: str | None, nodes: list[Node]) -> _Home:
        """Without a session, the home is a place for one that has no name yet."""
        with self._lock:
            home = old = self._homes.get(session or "")
            if home is None or home.node.is_lost:
                home = self._settle(session, min(nodes, key=lambda node: self._counts[node] / node.cpus))
            if old is not None and old is not home:
                home.busy_until = time.monotonic() + _TAKEOVER_SECONDS
                home.is_held = old.is_held and self.is_shared and not old.is_temporary
                if old.is_held and (old.is_unsaved or old.is_temporary or not self.is_shared):
                    loss = (
                        "its unsaved changes" if self.is_shared and not old.is_temporary else "all its state"
                    )
                    raise Interrupted(f"{session!r} lost {loss} with its node; this request was not sent")
            home.users += 1
            return home

    def leave(self, session: str | None, home: _Home) -> None:
        with self._lock:
            home.users -= 1
            if home.users == 0 and not home.is_held:
                self._counts[home.node] -= 1
                if session is not None and self._homes.get(session) is home:
                    del self._homes[session]

    def note(self, home: _Home, method: str, params: dict[str, object], reply: dict[str, Any]) -> None:
        with self._lock:
            if method in ("open", "fork") and self._homes.get(reply["session"]) is not home:
                home = self._settle(reply["session"], home.node)
            if method == "open":
                home.is_temporary = bool(params.get("temporary"))
            if "state" in reply or method in ("snapshot", "rewind", "merge", "close", "delete"):
                home.is_unsaved = reply.get("state") == "kept"
            if method in ("close", "delete"):
                home.is_held = method == "close" and not self.is_shared and not home.is_temporary
            elif "state" in reply or method in (
                "open",
                "fork",
                "import",
                "rewind",
                "merge",
                "pin",
                "read_file",
                "list_files",
                "stat_file",
                "write_folder",
                "read_folder",
            ):
                home.is_held = True


class _PoolJob(Job):
    homes: _Homes
    home: _Home

    async def ask(self, method: str, /, **params: object) -> Any:
        while True:
            try:
                reply = await super().ask(method, **params)
            except errors.SessionBusy as refusal:
                if refusal.code != "session_busy" or time.monotonic() > self.home.busy_until:
                    raise
                await self.offload(time.sleep, _RETRY_SECONDS)
            except errors.Disconnected as failure:
                raise Interrupted(
                    f"the node {self.home.node.address} was lost during `{method}`, which is not sent again; "
                    "the session's history tells whether it was committed"
                ) from failure
            else:
                self.homes.note(self.home, method, params, reply)
                return reply


class _AsyncPoolJob(_PoolJob, AsyncJob):
    pass


class _BlockingPoolJob(_PoolJob, BlockingJob):
    pass


class AsyncPool(AsyncSupervisor):
    """A supervisor on each node that has `resource`, in the cluster that `ray.init` has joined.

    `store` is a postgresql:// URL. Without one, sessions last only as long as their node and this pool.
    """

    _pool_job_type: type[_PoolJob] = _AsyncPoolJob

    def __init__(
        self, store: str | None = None, *, resource: str = "CPU", **options: Unpack[Options]
    ) -> None:
        if store is not None and not str(store).startswith(("postgresql://", "postgres://")):
            raise ValueError("a pool's store must be a postgresql:// URL, which every node can reach")
        self._cluster = Cluster(store, resource, options)
        self._homes = _Homes(is_shared=store is not None)
        ours, theirs = socket.socketpair()
        self._attach(Connection(Peer(ours)))
        weakref.finalize(self, self._cluster.hang_up).atexit = False
        threading.Thread(
            target=Grader(self._cluster, theirs).serve, name="cellkeep-ray_grade", daemon=True
        ).start()

    async def _nodes(self) -> list[Node]:
        return self._cluster.live() or await self._job_type.offload(self._cluster.require)

    @contextlib.asynccontextmanager
    async def _job(self, session: str | None = None, *, in_turn: bool = True) -> AsyncIterator[Job]:
        while True:
            async with contextlib.AsyncExitStack() as stack:
                home = self._homes.enter(session, await self._nodes())
                stack.callback(self._homes.leave, session, home)
                job = self._pool_job_type(home.node.connection, session if in_turn else None)
                job.homes, job.home = self._homes, home
                try:
                    await stack.enter_async_context(job)
                except errors.Disconnected:
                    if home.node.is_lost:
                        continue  # it was waiting for its turn, and nothing was sent
                    raise
                try:
                    yield job
                except errors.Disconnected as failure:
                    # Only a `grade` gets here. Another node could lack what this one had not saved.
                    raise Interrupted(
                        f"the node {home.node.address} was lost with {session!r}, which is not graded again"
                    ) from failure
                return

    async def _grading_capacity(self) -> int:
        return sum(map(capacity, await self._nodes()))

    async def _ask_each(self, method: str, **params: object) -> list[Any]:
        replies = []
        for node in await self._nodes():
            async with self._job_type(node.connection, None) as job:
                replies.append(await job.ask(method, **params))
        return replies

    async def sessions(
        self, *, labels: Mapping[str, str] | None = None, cursor: str | None = None, limit: int | None = None
    ) -> SessionPage:
        if self._homes.is_shared:
            return await super().sessions(labels=labels, cursor=cursor, limit=limit)
        if cursor is not None or limit is not None:
            raise ValueError("a pool lists its sessions in pages only if it has a store")
        replies = await self._ask_each("sessions", labels=None if labels is None else dict(labels))
        return SessionPage(SessionInfo.from_reply(one) for reply in replies for one in reply["sessions"])

    async def usage(self) -> TenantUsage:
        """Asking has each node bring the store up to date."""
        replies = await self._ask_each("usage")
        sums = {field.name: sum(reply[field.name] for reply in replies) for field in fields(TenantUsage)}
        return TenantUsage.from_reply(
            {**replies[-1], "workers": sums["workers"]} if self._homes.is_shared else sums
        )

    async def close(self) -> None:
        """Cancels the runs under way, saves every session and ends the actors."""
        await super().close()
        await self._job_type.offload(self._cluster.close)


class _NeverSuspendingPool(AsyncPool):
    _job_type = BlockingJob
    _pool_job_type = _BlockingPoolJob


class Pool(Supervisor):
    """AsyncPool for threads."""

    def __init__(
        self, store: str | None = None, *, resource: str = "CPU", **options: Unpack[Options]
    ) -> None:
        self._inner = finish(_NeverSuspendingPool(store, resource=resource, **options).__aenter__())
