"""Keeps the checker's refusal to ask the solution from passing for an error that the solution raised.

Otherwise `with raises(TypeError): Money(1) + 5` would hold for a class that wrongly allows it.
"""

import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import is_test_file, package_of, test_frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

clean_builtins.protect(globals())

_EXPECTING = {"TypeError", "Exception", "raises", "assertRaises", "assertRaisesRegex"}
_met: "list[str]" = []  # by the test that is running


def is_the_tests_doing() -> bool:
    """Whether the test or one of its assertions is using the reference. A library may only be probing."""
    frame = sys._getframe()
    while frame.f_back is not None and package_of(frame.f_globals.get("__name__")) == "_cellkeep":
        frame = frame.f_back
    module, code = frame.f_globals.get("__name__"), frame.f_code
    is_raises = package_of(module) == "_pytest" and code.co_name == "raises"
    return is_test_file(code.co_filename) or module == "unittest.case" or is_raises


def may_expect_an_error() -> bool:
    names = (frame.f_code.co_names for frame in test_frames())
    return is_the_tests_doing() and not all(map(_EXPECTING.isdisjoint, names))


def refuse(text: str, attempt: "Callable[[], object] | None" = None) -> TypeError:
    """The test then fails, even if it catches this. `attempt` lets the solution raise an error first."""
    if attempt is not None and may_expect_an_error():
        attempt()
    if is_the_tests_doing():
        _met.append(text)
    return TypeError(text)


def take() -> str:
    """The first that a test has met since this was last asked; or nothing."""
    first = next(iter(_met), "")
    _met.clear()
    return first
