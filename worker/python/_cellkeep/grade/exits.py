"""Decides whether the solution's `__exit__` may hide an error that arose in a test's `with` block.

It could otherwise cause an error, or meet the one by which the test reports a wrong answer, and hide that.
So the test's source must show that it expects this error.
"""

import ast

from _cellkeep import clean_builtins
from _cellkeep.grade import is_test_file, test_sources
from _cellkeep.grade.usage import statements_of, word_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType
    from typing import Any

clean_builtins.protect(globals())

_WITH = ast.With, ast.AsyncWith
_JUMPS = ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom
_trees: "dict[str, ast.Module]" = {}


def statements_at(file: str, line: int) -> "list[Any]":
    """Those that span the line, from the outermost in."""
    if file not in _trees:
        _trees[file] = ast.Module(statements_of(test_sources.get(file, "")), [])
    return [
        node
        for node in ast.walk(_trees[file])
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]


def _names_its_class(nodes: "Iterable[ast.AST]", failure: BaseException) -> bool:
    words = {word_of(part) for node in nodes for part in ast.walk(node)}
    return any(kind.__name__ in words for kind in type(failure).__mro__)


def _always_raises(block: "list[Any]", frame: "FrameType") -> bool:
    """Whether these statements, each inside the last, are `with`s and then such as `raise` or `1 / 0`."""
    *outers, last = block
    if not all(isinstance(outer, _WITH) for outer in outers):
        return False
    if any(isinstance(node, _JUMPS) and node.lineno <= last.lineno for node in ast.walk(block[0])):
        return False
    read = {node.id for node in ast.walk(last) if isinstance(node, ast.Name) and type(node.ctx) is ast.Load}
    return isinstance(last, ast.Raise) or read.isdisjoint({*frame.f_locals, *frame.f_globals, "open"})


def _expects_another(node: object, failure: BaseException) -> bool:
    """As a `try` does whose body ends in `raise Exception("no error")`."""
    kinds = [handler.type for handler in getattr(node, "handlers", ())]
    return bool(kinds) and all(kinds) and not _names_its_class(kinds, failure)


def may_hide(failure: BaseException) -> bool:
    entry = failure.__traceback__
    if entry is None:
        return True  # the test has called `__exit__` itself
    while entry.tb_next is not None and not is_test_file(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    path = statements_at(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
    withs = [node for node in path if isinstance(node, _WITH)]
    if not withs or any(_expects_another(node, failure) for node in path):
        return False
    is_named = _names_its_class((item for node in withs for item in node.items), failure)
    return is_named or _always_raises(path[path.index(withs[0]) :], entry.tb_frame)
