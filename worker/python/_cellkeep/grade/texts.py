"""Decides which text may be compiled in the checker, where it could forge the verdict.

The runners and the standard library evaluate strings that a test may not take for code, such as the condition
of a `skipif`. Nothing shows whether a string came from the solution, so each must be written in the tests.
"""

import _ast
import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import RUNNERS, find, is_test_file, package_of, references, test_data, test_sources
from _cellkeep.grade.names import parse, walk
from _cellkeep.grade.usage import statements_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

clean_builtins.protect(globals())

_IMPORTERS = "importlib", "_frozen_importlib", "_frozen_importlib_external", "zipimport"
# The modules and functions that run nothing, run only files (see guards.py), or write the code themselves.
_TRUSTED = tuple(
    f"{name}."
    for name in (
        *_IMPORTERS,
        *("ast", "dis", "symtable", "py_compile", "runpy", "collections", "dataclasses", "gettext"),
        *("unittest.mock._set_signature", "unittest.mock._set_async_signature"),
        *("mock.mock._set_signature", "mock.mock._set_async_signature"),
        *("_pytest.assertion", "_pytest.mark.expression", "_pytest.outcomes", "hypothesis", "_cellkeep"),
    )
)
# This calls whatever the test has given the solution, which may be `eval`.
_CALLER = "_cellkeep.grade.offers."
# All that an annotation or a literal needs. Without a call, they change nothing.
_INERT: "tuple[type, ...]" = _ast.Expr, _ast.Name, _ast.Attribute, _ast.Subscript, _ast.Constant, _ast.Load
_INERT += _ast.Tuple, _ast.List, _ast.Dict, _ast.BinOp, _ast.operator, _ast.UnaryOp, _ast.unaryop
_INERT += (_ast.Starred,)
# What timeit has in place of a function, or of nothing.
_written = {"", "pass", "_stmt()", "_setup()"}
_read: "set[str]" = set()


def _lines(text: "str | bytes") -> "set[str]":
    """Without doctest's prompts."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return {line.strip().removeprefix(">>>").removeprefix("...").strip() for line in text.splitlines()}


def _read_the_tests() -> None:
    for name in test_data.keys() - _read:
        _written.update(_lines(test_data[name]))
    for name in test_sources.keys() - _read:
        for node in find("ast", "walk")(_ast.Module(statements_of(test_sources[name]), [])):
            if isinstance(node, _ast.Constant) and type(node.value) is str:
                _written.update(_lines(node.value))
            elif annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
                _written.add(find("ast", "unparse")(annotation))
    _read.update(test_data, test_sources)


def require_written(source: object) -> None:
    _read_the_tests()
    if not isinstance(source, str | bytes) or not _lines(source) <= _written:
        raise PermissionError(
            f"the checker does not run {source!r:.100}, which is not written in the tests and may be the "
            "solution's; see 'Text that is run' in cellkeep's manual"
        )


def _is_inert(source: "Any") -> bool:
    try:
        nodes = list(walk(parse(source.strip())))
    except (AttributeError, SyntaxError, ValueError):
        return False
    return all(isinstance(node, _INERT) and getattr(node, "attr", "")[:2] != "__" for node in nodes)


def _is_meant(caller: "FrameType") -> bool:
    """Whether it is compiled by a test's own `eval`, by a library, or for an import."""
    if is_test_file(caller.f_code.co_filename):
        return not references.proxy.is_serving()
    frame: FrameType | None = caller
    has_library = False
    while frame is not None and not is_test_file(frame.f_code.co_filename):
        package = package_of(frame.f_globals.get("__name__"))
        is_library = package not in sys.stdlib_module_names and package not in RUNNERS
        if package in _IMPORTERS or (is_library and frame is caller):
            return True
        # A plugin may be above all that pytest does for a test.
        if package == "_cellkeep":
            return False
        has_library |= is_library
        frame = frame.f_back
    return has_library


def check(source: object, caller: "FrameType") -> None:
    """`caller` is about to compile it."""
    module = str(caller.f_globals.get("__name__"))
    function = f"{module}.{caller.f_code.co_name}."
    if (function.startswith(_TRUSTED) and not function.startswith(_CALLER)) or _is_meant(caller):
        return
    if module == "timeit":
        # It puts these in a template of its own.
        for part in caller.f_locals["setup"], caller.f_locals["stmt"]:
            if isinstance(part, str):
                require_written(part)
    elif module.startswith("_pytest") or not _is_inert(source):
        require_written(source)
