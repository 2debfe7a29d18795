"""For adapters whose framework has no place for `lost` and warnings, and parses all of a command's output."""

import logging

from cellkeep._blocking import Session
from cellkeep.results import Changed, Opened, Result, Saved

_log = logging.getLogger("cellkeep")


class LossLog:
    """Every save names a background process again, so what the last reply had is not repeated."""

    def __init__(self) -> None:
        self._lost: list[str] = []

    def warn(self, session: Session, message: str) -> None:
        _log.warning("session %s: %s", session.name, message)

    def add(self, session: Session, reply: Changed | Opened | Result | Saved) -> None:
        for warning in reply.warnings:
            self.warn(session, warning)
        if not isinstance(reply, Changed):
            earlier = self._lost
            # Whoever reads a job learns of its end.
            self._lost = [
                f"{lost.name} is not saved: {lost.reason}" for lost in reply.lost if lost.type != "job"
            ]
            for message in self._lost:
                if message not in earlier:
                    self.warn(session, message)
