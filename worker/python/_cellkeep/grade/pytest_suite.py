"""Runs the installed pytest in the checker, one test at a time, and reads each outcome from its reports."""

import functools
import importlib.util
import io
import itertools
import os
import sys
import types

import pytest
from _cellkeep_runtime import folders

from _cellkeep import Refusal
from _cellkeep.grade import cases, conclude, find, find_loaded, suite_folder
from _cellkeep.grade.references import is_reference
from _cellkeep.grade.results import PASSED, Test
from _cellkeep.grade.suite import TEST_FILE
from _cellkeep.grade.unittest_suite import missing_tests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any, NoReturn

    from _cellkeep.grade.results import Verdict
    from _cellkeep.grade.suite import Suite

_main = pytest.main
# Each loads if the tests name its word. They only add fixtures or run async tests. Any other installed
# plugin loads only if the suite names it.
_PLUGINS = {"mocker": "pytest_mock", "asyncio": "pytest_asyncio.plugin", "anyio": "anyio.pytest_plugin"}


class _Prefilled:
    """A finder and loader that gives the problem's `test` the prompt's names and the solution's."""

    def __init__(self, names: "dict[str, Any]") -> None:
        self._names = {name: value for name, value in names.items() if name[:2] != "__"}
        self._loader: Any = None

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Any":
        if name != TEST_FILE.removesuffix(".py"):
            return None
        spec: Any = next(
            filter(None, (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self))
        )
        self._loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        vars(module).update(self._names)
        self._loader.exec_module(module)


class _Plugin:
    def __init__(self, suite: "Suite", run_all: "Callable[[list[Test]], NoReturn]") -> None:
        self._suite, self._subject, self._run_all = suite, suite.subject, run_all
        self._uncollected: list[Test] = []
        self._failures: dict[str, BaseException] = {}  # by the node or the phase that raised each
        self._verdicts: list[Verdict] = []
        self._item: Any = None
        self._module: dict[str, Any] | None = None  # of the problem's `test`
        self.refusal: Refusal | None = None

    def pytest_sessionstart(self) -> None:
        if self._suite.has_the_test:
            sys.meta_path.insert(0, _Prefilled(self._subject.namespace))

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, obj: object) -> "list[Any] | None":
        """No test is the solution's."""
        code = getattr(obj, "__code__", None) if not is_reference(obj) else None
        return (
            []
            if is_reference(obj) or getattr(code, "co_filename", "") in ("<prompt>", "<solution>")
            else None
        )

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: "Any") -> "Generator[None, Any]":
        report = (yield).get_result()
        path = collector.nodeid.partition("::")[0]
        if report.skipped:
            verdict = self._suite.skips.verdict(path, "", str(report.longrepr[2]))
            self._uncollected += self._suite.failed_file(path, verdict)
        elif report.failed:
            text = report.longreprtext
            reason = _reason_in(text)
            self._uncollected += self._suite.failed_file(
                path, ("exception", f"{path} cannot be collected: {reason}", text)
            )
        elif isinstance(collector, pytest.Module):
            self._uncollected += missing_tests(self._suite.skips, path, vars(collector.obj), f"{path}::")
            if self._suite.has_the_test and path == TEST_FILE:
                self._module = vars(collector.obj)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: "Any") -> "Generator[None, Any]":
        report = (yield).get_result()
        if call.excinfo is not None:
            self._failures[report.when] = call.excinfo.value

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: "Any") -> None:
        """pytest would keep the `tmp_path` of a failed test, and the solution could see that."""
        if key := find_loaded("_pytest.tmpdir", "tmppath_result_key"):
            item.stash[key] = {}

    def pytest_runtest_logreport(self, report: "Any") -> None:
        if report.skipped:
            reason = getattr(report, "wasxfail", None)
            reason = str(report.longrepr[2]) if reason is None else f"it is expected to fail: {reason}"
            path = self._item.location[0]
            self._verdicts.append(
                self._suite.skips.verdict(path, getattr(self._item, "originalname", ""), reason)
            )
        elif report.failed:
            text = "\n".join(
                [report.longreprtext, *(f"--- {name} ---\n{text}" for name, text in report.sections)]
            )
            failure = self._failures.pop(report.when, None) or AssertionError(report.longreprtext[:200])
            self._verdicts.append(self._subject.explain(failure, text, f" ({report.nodeid})"))
        elif report.when == "call" and type(report) is pytest.TestReport:
            self._verdicts.append(PASSED)

    def _run(self, item: "Any", following: "Any") -> "Verdict":
        self._item, self._verdicts, self._failures = item, [], {}
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        failures = (verdict for verdict in self._verdicts if verdict[0] not in ("passed", "skipped"))
        return next(
            failures, self._verdicts[-1] if self._verdicts else ("wrong_answer", "the test did not run", "")
        )

    def _counted_as(self, item: "Any") -> str:
        if not isinstance(item, pytest.Function):
            return ""
        names = [
            *(node.name for node in item.listchain() if isinstance(node, pytest.Class)),
            item.originalname,
        ]
        parameters = item.callspec.params if hasattr(item, "callspec") else ()
        whole = cases.counted_as(self._subject, names, parameters)
        return whole and f"{item.nodeid.partition('::')[0]}::{whole}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: "Any") -> bool:
        groups = cases.gather((item.nodeid, self._counted_as(item), item) for item in session.items)
        following = iter([*(item for _, items in groups for item in items), None][1:])
        tests = [
            cases.as_one(name, [functools.partial(self._run, item, next(following)) for item in items], 0.0)
            for name, items in groups
        ]
        try:
            if self._module is not None:
                tests += self._suite.unfound_tests(self._module, self._subject.namespace.get("check"))
            self._run_all([*self._uncollected, *tests])
        except Refusal as refusal:
            self.refusal = refusal
        return True


def _reason_in(text: str) -> str:
    """pytest marks the lines of an exception with E. A syntax error has several."""
    lines = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    return (" ".join(line for line in lines if line.strip("^")) or text.strip())[-400:]


def _hide_our_frames() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith("_cellkeep.grade"):
            vars(module)["__tracebackhide__"] = True


def _hide_test_ids() -> None:
    """An id has the test's name and parameters, and so its answer. pytest puts it in paths and a variable."""
    runner, factory = find("_pytest.runner"), find("_pytest.tmpdir", "TempPathFactory")
    set_variable, make_folder, numbers = runner._update_current_test_var, factory.mktemp, itertools.count()

    def mktemp(self: object, basename: str, numbered: bool = True) -> object:
        return make_folder(self, f"tmp{next(numbers)}" if numbered else basename, numbered=False)

    factory.mktemp = mktemp
    runner._update_current_test_var = lambda _, when: set_variable(types.SimpleNamespace(nodeid="test"), when)


def run(suite: "Suite", run_all: "Callable[[list[Test]], NoReturn]") -> "NoReturn":
    _hide_our_frames()
    if suite.subject.proxy is not None:
        _hide_test_ids()
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    folder = suite_folder()
    tops = sorted({path.partition("/")[0] for path in suite.test_files})
    options = [
        f"--rootdir={folder}",
        f"--confcutdir={folder}",
        f"--basetemp={folders()[1]}/pytest",
        *("-p", "no:cacheprovider", "-p", "no:faulthandler"),
    ]
    # Each call of the solution compares the temporary files, so they must not pile up.
    options += "--continue-on-collection-errors", "--color=no", "-o", "tmp_path_retention_policy=failed"
    for word, module in _PLUGINS.items():
        if suite.subject.usage.has_name_with(word) and importlib.util.find_spec(module.partition(".")[0]):
            options += "-p", module
    plugin = _Plugin(suite, run_all)
    errors = sys.stderr = io.StringIO()
    status = _main([*options, *(f"{folder}/{top}" for top in tops)], [plugin])
    if plugin.refusal is not None:
        raise plugin.refusal
    reason = _reason_in(errors.getvalue()) or f"it ended with {status!r}"
    if suite.subject.proxy is not None and not suite.subject.was_used():
        raise Refusal("bad_params", f"pytest could not start on the problem's files: {reason}")
    conclude("exception", f"pytest could not start: {reason}")
