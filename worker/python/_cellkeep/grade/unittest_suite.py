"""Finds and runs tests without pytest: unittest's classes, and functions that take no arguments."""

import functools
import sys
import traceback
import unittest

from _cellkeep import Refusal
from _cellkeep.grade import cases, find, is_test_module, references
from _cellkeep.grade.names import names_read
from _cellkeep.grade.references import is_reference
from _cellkeep.grade.results import PASSED, Test, decided, finish
from _cellkeep.grade.skips import Skips

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from _cellkeep.grade.results import Verdict
    from _cellkeep.grade.subject import Subject

_FUNCTION = type(find)


def prepare_runners() -> None:
    # unittest passes a method that is a coroutine or a generator, without running it.
    unittest.TestCase._callTestMethod = lambda _, method: finish(method())  # type: ignore[attr-defined]
    # A test may end by calling `main`. The checker runs its tests itself.
    for name in "unittest", "pytest":
        if name in sys.modules:
            vars(sys.modules[name])["main"] = lambda *_, **__: 0


def _was_swapped(module: str, name: str, found: object) -> bool:
    """Whether it went to the solution, as to a decorator, and something else is now in its place."""
    exports = () if references.proxy is None else references.proxy.exports.values()
    given = [
        one
        for one in exports
        if isinstance(one, type | _FUNCTION) and (one.__module__, one.__qualname__) == (module, name)
    ]
    return is_reference(found) or (bool(given) and all(one is not found for one in given))


def _is_data(found: object) -> bool:
    """A decorator of the solution's may be a class of values, such as defaultdict, which runs here."""
    return not callable(found) and not hasattr(type(found), "__get__")


def missing_tests(skips: Skips, path: str, namespace: "dict[str, Any]", prefix: str) -> "Iterator[Test]":
    """A failure for each test that is written and is not found, which may be the solution's doing."""
    written = skips.written_tests(path)
    known = {name for names, *_ in written for name in names}
    for names, is_certain, is_excused in written:
        scope, reason = namespace, ""
        for depth, name in enumerate(names, 1):
            # Decorators such as ddt's replace a test with several, which are named after it.
            is_excused |= any(key.startswith(f"{name}_") and key not in known for key in scope)
            found = scope.get(name)
            if _was_swapped(namespace["__name__"], ".".join(names[:depth]), found):
                reason = "the solution has replaced this test, or has wrapped it, and so could answer for it"
            elif _is_data(found) and not (is_certain and is_excused):
                reason = "this test was not defined, which may be the solution's doing"
            if reason or not isinstance(found, type):
                break
            scope = dict(vars(found))
        if reason:
            yield decided(prefix + "::".join(names), ("wrong_answer", reason, ""))


class _Outcomes(unittest.TestResult):
    """Gathers what became of one test at a time."""

    def __init__(self, subject: "Subject", skips: Skips, path: str) -> None:
        super().__init__()
        self._subject, self._skips, self._path = subject, skips, path
        self._verdicts: list[Verdict] = []
        self._set_up_failure: Verdict = "wrong_answer", "the test did not run", ""

    def addSuccess(self, test: "Any") -> None:
        self._verdicts.append(PASSED)

    def addError(self, test: "Any", failure: "Any") -> None:
        details = self._subject.options.get("details")
        lines = traceback.format_exception(*failure) if details else []
        text = "".join(line for line in lines if '"<frozen ' not in line and "/unittest/" not in line)
        self._note(test, self._subject.explain(failure[1], text))

    def addFailure(self, test: "Any", failure: "Any") -> None:
        self.addError(test, failure)

    def addSubTest(self, test: "Any", subtest: "Any", failure: "Any") -> None:
        if failure is not None:
            self.addError(test, failure)

    def addSkip(self, test: "Any", reason: str) -> None:
        name = getattr(getattr(test, "test_case", test), "_testMethodName", "")
        self._note(test, self._skips.verdict(self._path, name, reason))

    def addExpectedFailure(self, test: "Any", _: "Any") -> None:
        self.addSkip(test, "it is expected to fail")

    def addUnexpectedSuccess(self, test: "Any") -> None:
        self._verdicts.append(("wrong_answer", "the test passed, and is expected to fail", ""))

    def _note(self, test: object, verdict: "Verdict") -> None:
        self._verdicts.append(verdict)
        # After a failure in setUpClass, unittest passes over the class's other tests without a word.
        if not isinstance(test, unittest.TestCase):
            self._set_up_failure = verdict

    def run(self, case: unittest.TestCase, is_last: bool) -> "Verdict":
        self._verdicts = []
        # So that a class's and a module's fixtures last from one test to the next.
        self._testRunEntered = not is_last
        unittest.TestSuite([case]).run(self)
        failures = (verdict for verdict in self._verdicts if verdict[0] not in ("passed", "skipped"))
        return next(failures, self._verdicts[-1] if self._verdicts else self._set_up_failure)


def _function_case(function: "Any") -> unittest.TestCase:
    case = unittest.FunctionTestCase(function)
    case.runTest = function  # type: ignore[method-assign]
    case.id = lambda: function.__name__  # type: ignore[method-assign]
    return case


def needs_arguments(function: "Any") -> bool:
    code = function.__code__
    return bool(code.co_argcount > len(function.__defaults__ or ()))


def _cases(namespace: "dict[str, Any]", source: "str | bytes") -> "Iterator[tuple[str, unittest.TestCase]]":
    for name, value in list(namespace.items()):
        module = None if is_reference(value) else getattr(value, "__module__", None)
        if module != namespace["__name__"] and not is_test_module(module):
            continue
        if isinstance(value, type) and issubclass(value, unittest.TestCase):
            found: Any = unittest.TestLoader().loadTestsFromTestCase(value)
            yield from ((f"{name}::{case._testMethodName}", case) for case in found)
        elif (
            type(value) is _FUNCTION
            and name.startswith("test")
            and value.__code__.co_filename not in ("<prompt>", "<solution>")
        ):
            if not needs_arguments(value):
                yield name, _function_case(value)
            elif name not in names_read(source):
                raise Refusal(
                    "bad_params",
                    f"{name} takes arguments, so it needs pytest, which is not installed; see --venv",
                )
        elif (
            isinstance(value, type)
            and name.startswith("Test")
            and any(key.startswith("test") for key in dir(value))
        ):
            raise Refusal(
                "bad_params", f"{name} is no TestCase, so it needs pytest, which is not installed; see --venv"
            )


def tests_of(
    subject: "Subject",
    namespace: "dict[str, Any]",
    source: "str | bytes",
    path: str = "the test",
    skips: "Skips | None" = None,
) -> "list[Test]":
    """With `skips`, the tests are a file of a suite, and each has a timeout of its own."""
    prefix, extra_time = ("", None) if skips is None else (f"{path}::", 0.0)
    skips = skips or Skips({path: source})
    outcomes = _Outcomes(subject, skips, path)
    groups = cases.gather(
        (name, cases.counted_as(subject, name.split("::")), case) for name, case in _cases(namespace, source)
    )
    last = groups[-1][1][-1] if groups else None
    tests = [
        cases.as_one(
            prefix + name, [functools.partial(outcomes.run, one, one is last) for one in group], extra_time
        )
        for name, group in groups
    ]
    return [*tests, *missing_tests(skips, path, namespace, prefix)]
