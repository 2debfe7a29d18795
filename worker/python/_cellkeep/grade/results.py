"""Runs a problem's tests in order, and reports each as policy/protocol/operations.c says."""

from _thread import RLock
from time import monotonic

from _cellkeep_grade import tell

from _cellkeep import Refusal, clean_builtins
from _cellkeep.grade import conclude, find, references, refusals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, NoReturn

    from _cellkeep.grade.subject import Subject

    # A kind, a short reason, and the whole text of a failure.
    Verdict = tuple[str, str, str]

clean_builtins.protect(globals())

PASSED = "passed", "", ""
_MAX_TEXT = 16_000


class Test:
    def __init__(
        self, name: str, run: "Callable[[], Verdict | None]", extra_time: "float | None" = None
    ) -> None:
        """`run` fails by raising, or gives a verdict. With `extra_time`, it has a timeout of its own."""
        self.name, self.run, self.extra_time = name, run, extra_time


def decided(name: str, verdict: "Verdict") -> Test:
    """A test that cannot be run."""
    return Test(name, lambda: verdict)


def finish(result: object) -> object:
    """Of a call of a test. If that is a coroutine or a generator, none of the test has run yet."""
    if type(result).__name__ in ("generator", "async_generator"):
        raise TypeError("a test that yields is never run")
    return find("asyncio", "run")(result) if type(result).__name__ == "coroutine" else result


def report(**fields: object) -> None:
    # A thread that an earlier test left behind may be in a call to the solution.
    with RLock() if references.proxy is None else references.proxy.turn:
        tell({"report": fields})


def _clean(text: str) -> str:
    """Cut in the middle, as pytest puts the reason last."""
    half = _MAX_TEXT // 2
    data = text.encode(errors="backslashreplace")
    return (data if len(data) <= _MAX_TEXT else data[:half] + b"\n...\n" + data[-half:]).decode(
        errors="ignore"
    )


def _attempt(test: Test, subject: "Subject") -> "Verdict":
    try:
        verdict = test.run() or PASSED
    except Refusal:
        raise
    except BaseException as failure:
        verdict = subject.explain(failure)
    refused = refusals.take()
    return ("wrong_answer", refused, "") if refused and verdict[0] == "passed" else verdict


def run_all(tests: "Sequence[Test]", subject: "Subject", request: "dict[str, Any]") -> "NoReturn":
    options = request.get("options") or {}
    if not tests:
        raise Refusal(
            "bad_params", "the problem's files and tests hold no test that pytest or unittest would run"
        )
    if subject.proxy is not None:
        subject.proxy.scratch.release_all()
    names = [_clean(test.name)[:1000] for test in tests]
    if request.get("plan", names) != names:
        conclude("wrong_answer", "the solution made the list of tests change")
    if options.get("all_tests") and "plan" not in request:
        report(plan=names)
    any_passed = "plan" in request
    for index in range(request.get("first", 0), len(tests)):
        test = tests[index]
        start = {} if test.extra_time is None else {"clock": test.extra_time}
        if start := start | ({"begin": index} if options.get("all_tests") else {}):
            report(**start)
        began = monotonic()
        kind, reason, text = _attempt(test, subject)
        any_passed |= kind == "passed"
        if (
            index == len(tests) - 1
            and kind in ("passed", "skipped")
            and not (any_passed and (subject.was_used() or "plan" in request))
        ):
            kind, reason = (
                "wrong_answer",
                "no test used the solution" if any_passed else "every test was skipped",
            )
        if options.get("all_tests"):
            detail = f"{reason}\n{text}" if options.get("details") and text else reason
            report(end={"kind": kind, "detail": _clean(detail), "seconds": monotonic() - began})
        elif kind not in ("passed", "skipped"):
            conclude(kind, reason)
    conclude("passed")
