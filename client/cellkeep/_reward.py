"""cellkeep.verl.compute_score, and the supervisors that the threads of a process share for it."""

import logging
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from cellkeep import errors
from cellkeep._blocking import Supervisor
from cellkeep._grading import GradeOptions, Row
from cellkeep._ground_truth import problem_of
from cellkeep._peer import Options
from cellkeep.results import Verdict

# The timeout is that of verl's own sandbox client.
_DEFAULTS: GradeOptions = {"timeout": 10, "extract": True, "all_tests": True}
_TO_CONNECT = ("socket", "url", "token_file", "verify", "retry_for")
_TO_START = ("store", *Options.__annotations__)
# verl adds these when it also serves a reward model.
_UNUSED = ("reward_router_address", "reward_model_tokenizer")

_log = logging.getLogger("cellkeep")


def _open(settings: Mapping[str, Any]) -> Supervisor:
    server = "url" if "url" in settings else "socket" if "socket" in settings else None
    for name in settings:
        if name not in (_TO_CONNECT if server else _TO_START) or (name, server) == ("socket", "url"):
            raise TypeError(
                f"{name} cannot be used " + (f"with {server}" if server else "without socket or url")
            )
    if server is None:
        return Supervisor(**settings)
    token = Path(settings["token_file"]).read_text().strip() if "token_file" in settings else None
    return Supervisor.connect(
        settings[server], token=token, verify=settings.get("verify"), retry_for=settings.get("retry_for")
    )


class _Supervisors:
    """One for each choice of settings, kept until the process ends."""

    def __init__(self) -> None:
        self._forget()
        if hasattr(os, "register_at_fork"):  # Windows has no fork
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[str, Supervisor] = {}

    def get(self, settings: Mapping[str, Any], lost: Supervisor | None = None) -> Supervisor:
        key = repr(sorted(settings.items()))
        with self._lock:
            if self._open.get(key, lost) is lost:
                self._open[key] = _open(settings)
            return self._open[key]


_supervisors = _Supervisors()


def _grade(problem: Row, sample: Row, options: Mapping[str, Any]) -> Verdict:
    known = (*GradeOptions.__annotations__, *_TO_CONNECT, *_TO_START)
    for name in options.keys() - {*known, *_UNUSED}:
        raise TypeError(f"there is no option {name!r}; there are {', '.join(known)}")
    given = {name: value for name, value in options.items() if value is not None}
    settings = {name: given[name] for name in given.keys() & {*_TO_CONNECT, *_TO_START}}
    chosen = {name: given[name] for name in given.keys() & GradeOptions.__annotations__}
    grading = cast(GradeOptions, {**_DEFAULTS, **chosen})
    supervisor = _supervisors.get(settings)
    try:
        return supervisor.grade(problem, sample, **grading)
    except errors.Disconnected as failure:
        supervisor = _supervisors.get(settings, lost=supervisor)
        if "session" in sample:  # it may have lost changes that were not saved
            raise
        _log.warning("grading again, because %s", failure)
        return supervisor.grade(problem, sample, **grading)


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: Mapping[str, Any] | None = None,
    **options: Any,
) -> float:
    """The share of the tests in `ground_truth` that the code in a model's reply passes.

    A fault of the sandbox, or a problem that is not understood, raises. `options` are verl's `reward_kwargs`.
    """
    try:
        session = extra_info.get("cellkeep_session") if isinstance(extra_info, Mapping) else None
        sample = {"completion": solution_str} if session is None else {"session": session}
        verdict = _grade(problem_of(ground_truth), sample, options)
    except Exception as failure:
        # Some of verl's reward managers turn any exception into a score of 0.
        _log.error("a sample of %r has no score: %s", data_source, failure)
        raise
    return float(verdict.passed) if verdict.score is None else verdict.score
