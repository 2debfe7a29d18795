"""Sends a batch of `grade` requests, a bounded number at a time."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, TypedDict

from cellkeep import errors
from cellkeep._compat import add_note
from cellkeep._connection import Reply
from cellkeep._job import Job
from cellkeep.results import Verdict


class NamedSession:
    """What Session and AsyncSession have in common."""

    name: str


Row = Mapping[str, Any]
Sample = Row | str | NamedSession


class GradeOptions(TypedDict, total=False):
    """The params of the `grade` method. docs/python.md describes each."""

    timeout: float | None
    memory: int | None
    one_process: bool
    extract: bool
    compare: Literal["lines", "tokens"] | None
    tolerance: float | None
    strict: bool
    all_tests: bool
    details: bool


def params_of(options: GradeOptions) -> dict[str, object]:
    """Leaves out the flags that are off, which an older server does not know."""
    for name in options.keys() - GradeOptions.__annotations__.keys():
        raise TypeError(f"there is no option {name!r}; there are {', '.join(GradeOptions.__annotations__)}")
    return {name: value for name, value in options.items() if value is not False}


def _row_of(sample: Sample) -> Row:
    if isinstance(sample, str):
        return {"completion": sample}
    if isinstance(sample, NamedSession):
        return {"session": sample.name}
    if isinstance(sample, Mapping) and isinstance(session := sample.get("session"), NamedSession):
        return {**sample, "session": session.name}
    return sample


def _session_of(row: object) -> str | None:
    """Beside a program, `session` is only the caller's note."""
    if not isinstance(row, Mapping) or row.get("solution") is not None or row.get("completion") is not None:
        return None
    return name if isinstance(name := row.get("session"), str) else None


class Batch:
    """Samples share `job`, except that a session gets its own from `turn_at`, as any call on it does."""

    def __init__(self, job: Job, turn_at: Callable[[str], AbstractAsyncContextManager[Job]]) -> None:
        self._job = job
        self._turn_at = turn_at
        self._verdicts: dict[int, Verdict] = {}
        self._places: dict[int, int] = {}  # by the number of the request
        self._turns: deque[tuple[int, Job, contextlib.AsyncExitStack]] = deque()

    async def grade(
        self, pairs: Iterable[tuple[Row, Sample]], params: Mapping[str, object], concurrency: int
    ) -> list[Verdict]:
        try:
            for place, (problem, sample) in enumerate(pairs):
                await self._collect(leaving=concurrency - 1)
                await self._send(place, {"problem": problem, "sample": _row_of(sample), **params})
            await self._collect(leaving=0)
        finally:
            for _, _, turn in self._turns:
                await turn.aclose()
        return [self._verdicts[place] for place in range(len(self._verdicts))]

    async def _send(self, place: int, params: Mapping[str, object]) -> None:
        session = _session_of(params["sample"])
        if session is None:
            self._places[self._job.send("grade", params)] = place
            return
        async with contextlib.AsyncExitStack() as turn:
            job = await turn.enter_async_context(self._turn_at(session))
            job.send_last("grade", params)
            self._turns.append((place, job, turn.pop_all()))

    async def _collect(self, leaving: int) -> None:
        while len(self._places) + len(self._turns) > leaving:
            if self._places:
                reply = await self._job.receive()
                self._note(self._places.pop(reply.number), reply)
            else:
                place, job, turn = self._turns.popleft()
                async with turn:
                    self._note(place, await job.receive())

    def _note(self, place: int, reply: Reply) -> None:
        try:
            self._verdicts[place] = Verdict.from_reply(reply.result())
        except errors.Error as failure:
            add_note(failure, f"while grading pair {place}")
            raise
