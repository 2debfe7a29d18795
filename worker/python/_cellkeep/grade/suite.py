"""A problem's files, and its `test` if that needs pytest: puts them in place, and chooses who runs them."""

import ast
import importlib.util
import re
import sys

from _cellkeep_runtime import folders

from _cellkeep import Refusal
from _cellkeep.grade import find, is_under, package_of, suite_folder, test_data, test_sources, unittest_suite
from _cellkeep.grade.names import names_read
from _cellkeep.grade.results import Test, decided, report
from _cellkeep.grade.scratch import write_files
from _cellkeep.grade.settings import looks_like_a_path
from _cellkeep.grade.skips import Skips

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from _cellkeep.grade.checker import Code
    from _cellkeep.grade.results import Verdict

# Where pytest finds the problem's `test`.
TEST_FILE = "test_problem.py"
# Above the suite, so that pytest looks no further for its settings. The suite's own come first.
_SETTINGS = "[pytest]\npython_files = test*.py *_test.py *_tests.py\n"


def _is_test_file(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.endswith(".py") and (name.startswith("test") or name.endswith(("_test.py", "_tests.py")))


def _needs_pytest(source: str) -> bool:
    called = names_read(source)
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
            if len(node.args.args) > len(node.args.defaults) and node.name not in called:
                return True
        elif isinstance(node, ast.ClassDef) and node.name.startswith("Test") and not node.bases:
            return True
    imported = (
        getattr(node, "module", None) or getattr(node, "name", None) for node in ast.walk(ast.parse(source))
    )
    return not {"pytest", "setup_function", "setup_module"}.isdisjoint(map(package_of, imported))


class Suite:
    def __init__(self, problem: "Code") -> None:
        self.subject, self.unfound_tests = problem.subject, problem.unfound_tests
        self.files = dict(problem.files)
        self.has_the_test = problem.is_suite and _needs_pytest(problem.test or "")
        if self.has_the_test:
            self.files[TEST_FILE] = problem.test or ""
        self.sources = {path: text for path, text in self.files.items() if path.endswith(".py")}
        test_sources.update({f"{suite_folder()}/{path}": text for path, text in self.sources.items()})
        test_data.update({path: text for path, text in self.files.items() if path not in self.sources})
        self.skips = Skips(self.sources, allows_all=problem.problem.get("allow_skips", False))
        self.test_files = [path for path in sorted(self.sources) if _is_test_file(path)]
        stems = (path.rpartition("/")[2].removesuffix(".py") for path in self.test_files)
        # Exercism's bob_test.py imports `bob`.
        self.aliases = {stem.removeprefix("test_").removesuffix("_test") for stem in stems}
        self._uses_pytest = bool(self.test_files) and importlib.util.find_spec("pytest") is not None
        if self.has_the_test and not self._uses_pytest:
            raise Refusal("bad_params", "the problem's test needs pytest, which is not installed; see --venv")
        if self._uses_pytest:
            find("_cellkeep.grade.pytest_suite")
        if self.files:
            write_files(suite_folder(), self.files)
            write_files(folders()[2], {"pytest.ini": _SETTINGS})
            sys.path.insert(0, suite_folder())
            self._share_data(problem.prompt)
        if self.subject.proxy is not None and problem.files and (self.test_files or problem.is_suite):
            self.subject.proxy.scratch.hold()

    def _share_data(self, prompt: str) -> None:
        proxy = self.subject.proxy
        (find("_cellkeep.grade.scratch", "Scratch")() if proxy is None else proxy.scratch).link_privately(
            suite_folder()
        )
        if proxy is not None and proxy.settings is not None:
            proxy.settings.has_data = len(self.sources) < len(self.files)
            words = {word.rstrip(".").removeprefix("./") for word in re.findall(r"[\w./-]+", prompt)}
            for path in self.files:
                if looks_like_a_path(path) and (path in words or (" " in path and path in prompt)):
                    proxy.settings.share_data(path)

    def failed_file(self, path: str, verdict: "Verdict") -> "list[Test]":
        """Its tests cannot be counted. The score is 0, or a solution would gain by breaking a hard file."""
        if verdict[0] != "skipped":
            report(incomplete=True)
        paths = [other for other in self.test_files if is_under(other, path) or path in ("", ".")]
        names = [
            f"{other}::{'::'.join(names)}" for other in paths for names, *_ in self.skips.written_tests(other)
        ]
        return [decided(name, verdict) for name in names or [path]]

    def _unittest_file(self, path: str) -> "list[Test]":
        folder, _, name = path.removesuffix(".py").rpartition("/")
        while folder and f"{folder}/__init__.py" in self.files:
            folder, _, package = folder.rpartition("/")
            name = f"{package}.{name}"
        sys.path.insert(0, f"{suite_folder()}/{folder}".rstrip("/"))
        try:
            module = find(name)
        except Exception as failure:
            if (
                isinstance(failure, ModuleNotFoundError)
                and failure.name == "pytest"
                and not self.subject.blames_solution(failure)
            ):
                raise Refusal(
                    "bad_params", f"{path} needs pytest, which is not installed; see --venv"
                ) from None
            return self.failed_file(path, self.subject.explain(failure))
        return unittest_suite.tests_of(self.subject, vars(module), self.sources[path], path, self.skips)

    def run(self, run_all: "Callable[[list[Test]], NoReturn]") -> "NoReturn":
        """Finds the tests, and gives them to `run_all`."""
        unittest_suite.prepare_runners()
        if self._uses_pytest:
            find("_cellkeep.grade.pytest_suite", "run")(self, run_all)
        if any(path.rpartition("/")[2] == "conftest.py" for path in self.files):
            raise Refusal("bad_params", "conftest.py needs pytest, which is not installed; see --venv")
        run_all([test for path in self.test_files for test in self._unittest_file(path)])
