"""Both sides of grading. docs/grading.md gives the rules, and supervisor/grading joins the two.

In the checker, checker.py turns a problem into tests, and results.py runs them. They reach the solution
through proxy.py, whose objects are references (references.py, mirrors.py). rights.py, answers.py,
operators.py, refusals.py, recipes.py, vacuous.py, matchers.py, spies.py, guards.py, texts.py and served.py
hold the rules that stop cheating. In the candidate, candidate.py answers the proxy, and solution.py loads the
code. peer.py, links.py and values.py are what the two ends share.

Tests patch builtins and `os` in both workers, so these modules keep their own copies of what they use.
"""

import sys

import _cellkeep_grade
from _cellkeep_runtime import folders

from _cellkeep import clean_builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType
    from typing import Any, NoReturn

clean_builtins.protect(globals())

# The module in which a problem's prompt and tests run.
PROBLEM_MODULE = "problem"
_MAX_DETAIL_LENGTH = 500
# The packages that run tests. Their objects and exceptions steer a run.
RUNNERS = "unittest", "mock", "pytest", "_pytest", "pluggy", "doctest", "hypothesis", "bdb", "_cellkeep"
# unittest's mocks, and those of the package `mock`.
MOCK_MODULES = "unittest.mock", "mock.mock"
test_sources: "dict[str, str | bytes]" = {}  # by the name of the file that each is compiled as
test_data: "dict[str, str | bytes]" = {}  # the suite's other files
_instructions: "dict[CodeType, list[Any]]" = {}


def conclude(kind: str, detail: str = "") -> "NoReturn":
    """Ends this worker's part at once, where no `except` of a test can catch it."""
    _cellkeep_grade.conclude(kind, detail[:_MAX_DETAIL_LENGTH].encode(errors="backslashreplace"))


def text_of(failure: BaseException) -> str:
    try:
        return str(failure)[:]
    except Exception:
        return ""


def summarise(failure: BaseException) -> str:
    text = text_of(failure)
    return f"{type(failure).__name__}: {text}" if text else type(failure).__name__


def kind_of(failure: BaseException) -> str:
    """The kind of failure, for an exception that the solution raised."""
    if isinstance(failure, MemoryError):
        return "memory"
    return "exception" if isinstance(failure, Exception) else "exit"


def new_namespace(name: str) -> "dict[str, Any]":
    """That of a real module, which dataclasses and pickle look for."""
    sys.modules[name] = type(sys)(name)
    vars(sys.modules[name])["__builtins__"] = sys.modules["builtins"]
    return vars(sys.modules[name])


def find(module: str, name: str = "") -> "Any":
    """Imports a module, and gives it or what a dotted name leads to in it."""
    if module not in sys.modules:
        __import__(module)
    found = sys.modules[module]
    for part in name.split(".") if name else ():
        found = getattr(found, part)
    return found


def find_loaded(module: object, name: object) -> "Any":
    """As `find`, but it imports nothing, runs no module's `__getattr__`, and gives None for a miss."""
    found = sys.modules.get(module) if type(module) is str and type(name) is str else None
    for part in str(name).split("."):
        found = vars(found).get(part) if isinstance(found, type | type(sys)) else None
    return found


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_runners(kind: type) -> bool:
    return any(package_of(base.__module__) in RUNNERS for base in kind.__mro__)


def is_under(path: str, *parents: str) -> bool:
    return f"{path}/".startswith(tuple(f"{parent}/" for parent in parents))


def suite_folder() -> str:
    """Where a problem's files are in the checker. The candidate gets only the data that a test names."""
    return f"{folders()[2]}/suite"


def is_test_module(name: object) -> bool:
    file = find_loaded(name, "__file__")
    return name == PROBLEM_MODULE or (type(file) is str and file.startswith(f"{suite_folder()}/"))


def is_test_file(name: str) -> bool:
    return name.startswith(("<test", "<prompt>", f"{suite_folder()}/"))


def instruction(code: "CodeType", offset: int) -> str:
    return str(find("opcode", "opname")[code.co_code[offset]])


def instructions(code: "CodeType") -> "list[Any]":
    if code not in _instructions:
        _instructions[code] = list(find("dis", "get_instructions")(code))
    return _instructions[code]


def test_frames() -> "Iterator[FrameType]":
    """Those of the problem's code that are running in this thread."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if is_test_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back
