"""What the backends of one CellkeepWorkspace have in common, and what closing it ends."""

import atexit
import contextlib
import threading

from pydantic_ai.workspaces import WorkspaceUnavailableError

from cellkeep import Source, Supervisor
from cellkeep._share import Share
from cellkeep.pydantic_ai._command import Command


class Owner:
    """It is apart from the capability, of which pydantic-ai makes copies."""

    def __init__(self, supervisor: Supervisor | None, source: Source) -> None:
        self.source = source
        self.commands: set[Command] = set()  # those under way, which the supervisor would let run on
        self._supervisor = supervisor
        self._share = Share(source)
        self._lock = threading.Lock()
        self._is_closed = False

    def supervisor(self) -> Supervisor:
        with self._lock:
            if self._is_closed:
                raise WorkspaceUnavailableError("the CellkeepWorkspace has been closed")
            if self._supervisor is None:
                self._supervisor = self._share.get()
                atexit.register(self.close)
            return self._supervisor

    def close(self) -> None:
        with self._lock, contextlib.closing(self._share):
            self._is_closed = True
            atexit.unregister(self.close)
            for command in self.commands.copy():
                command.stop()
