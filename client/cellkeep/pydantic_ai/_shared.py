"""What the backends of one CellkeepWorkspace share."""

import atexit
import contextlib
import threading

from pydantic_ai.workspaces import WorkspaceUnavailableError

from cellkeep import Source, Supervisor
from cellkeep._source import open_supervisor
from cellkeep.pydantic_ai._command import Command


class SharedSupervisor:
    """Opened at its first use. It is apart from the capability, of which pydantic-ai makes copies."""

    def __init__(self, supervisor: Supervisor | None, source: Source) -> None:
        self._supervisor = supervisor
        self._source = source
        self._owned = contextlib.ExitStack()
        self._lock = threading.Lock()
        self._is_closed = False
        self.commands: set[Command] = set()  # those under way, which a server would let run on

    def get(self) -> Supervisor:
        with self._lock:
            if self._is_closed:
                raise WorkspaceUnavailableError("the CellkeepWorkspace has been closed")
            if self._supervisor is None:
                with contextlib.ExitStack() as owned:
                    self._supervisor = open_supervisor(owned, self._source)
                    self._owned = owned.pop_all()
                atexit.register(self.close)
            return self._supervisor

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            atexit.unregister(self.close)
            with self._owned:
                for command in self.commands.copy():
                    command.stop()
