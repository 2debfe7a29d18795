"""One supervisor for all the sandboxes of a client. The SDK never closes a client, so the last user does."""

import asyncio
import contextlib
import threading
from concurrent.futures import Future

from cellkeep._api import AsyncSupervisor
from cellkeep._source import Source, open_async_supervisor


class SharedSupervisor:
    """Its users may be on different event loops, as those of `Runner.run_sync` are."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._users: set[str] = set()
        self._owned = contextlib.AsyncExitStack()
        self._opening: Future[AsyncSupervisor] | None = None

    async def acquire(self, user: str) -> AsyncSupervisor:
        with self._lock:
            is_new = user not in self._users
            self._users.add(user)
            if self._opening is None:
                self._owned = contextlib.AsyncExitStack()
                self._opening = asyncio.run_coroutine_threadsafe(
                    open_async_supervisor(self._owned, self._source), asyncio.get_running_loop()
                )
            opening = self._opening
        try:
            return await asyncio.shield(asyncio.wrap_future(opening))
        except BaseException:
            if is_new:
                await self.release(user)
            raise

    async def release(self, user: str | None = None) -> None:
        """Without a user, releases them all."""
        with self._lock:
            self._users -= self._users if user is None else {user}
            if self._users or self._opening is None:
                return
            opening, owned, self._opening = self._opening, self._owned, None
        async with owned:
            await asyncio.gather(asyncio.wrap_future(opening), return_exceptions=True)
