"""Rewards from the grader, or from a function that runs in a session."""

import contextlib
import math
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

from verifiers.v1.errors import SandboxError, TaskError
from verifiers.v1.runtimes import Runtime

from cellkeep import GradeOptions, Source, errors
from cellkeep._compat import Self, Unpack
from cellkeep._grading import Row
from cellkeep._peer import StrPath
from cellkeep._share import Share
from cellkeep._source import open_async_session
from cellkeep.verifiers._runtime import CellkeepRuntime

_TASKS_FAULTS = errors.BadRequest, errors.BadReference, errors.NotFound, errors.RunFailed


@contextlib.asynccontextmanager
async def _scoring(what: str) -> AsyncIterator[None]:
    try:
        yield
    except errors.Error as failure:
        kind = TaskError if isinstance(failure, _TASKS_FAULTS) else SandboxError
        raise kind(f"{what} gave no score: {failure}") from failure


def _is_score(value: object) -> bool:
    return isinstance(value, (int, float)) and math.isfinite(value)


class Rubric:
    """Return what its methods give from a `@vf.reward`. They raise rather than guess a score.

    It shares a supervisor with the runtimes and rubrics that have the same options, while any of them is in
    use. `async with` keeps that between calls.
    """

    def __init__(self, **source: Unpack[Source]) -> None:
        self._source = source
        self._share = Share(source)

    async def __aenter__(self) -> Self:
        await self._share.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._share.aclose()

    async def grade(
        self, problem: Row, candidate: str | Row | Runtime, **options: Unpack[GradeOptions]
    ) -> float:
        """1 or 0, or with `all_tests` the share that passed. A runtime's session is graded as a copy."""
        async with _scoring("the grader"):
            if isinstance(candidate, CellkeepRuntime):
                await candidate.check()
                verdict = await candidate.supervisor.grade(problem, candidate.session, **options)
                await candidate.check()  # or the verdict could be on what a rollback has just left
            elif isinstance(candidate, Runtime):
                raise TaskError(f"only a cellkeep runtime can be graded, and this one is {candidate.type}")
            else:
                async with Share(self._source) as supervisor:
                    verdict = await supervisor.grade(problem, candidate, **options)
        return float(verdict.passed) if verdict.score is None else verdict.score

    async def call(
        self,
        ref: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        paths: Iterable[StrPath] = (),
        include: Iterable[str] = (),
        timeout: float | None = None,
    ) -> float | dict[str, float]:
        """Calls `package.module:function` in a new session. It must return a number, or a dict of them."""
        async with (
            _scoring(ref),
            Share(self._source) as supervisor,
            await open_async_session(supervisor, self._source, "verifiers", temporary=True) as session,
        ):
            result = await session.call(ref, args, kwargs, paths=paths, include=include, timeout=timeout)
            value = result.check().value
        if _is_score(value):
            return float(value)
        if (
            isinstance(value, dict)
            and value
            and all(type(k) is str and _is_score(v) for k, v in value.items())
        ):
            return {name: float(score) for name, score in value.items()}
        raise TaskError(f"{ref} must return a finite number or a dict of them, and not {result.repr}")
