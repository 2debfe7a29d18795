"""Judges the children of a mock that has `wraps`. Each wraps an attribute of what its parent wraps, and so
a chain of them could lead to any object of the checker's.

Below a library's module, the solution's calls are recorded here and passed on in the candidate. Below any
other object, it gets only what can be called, and the instances of the test's classes.
"""

import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import classes, is_test_module, references
from _cellkeep.grade.references import ask, is_reference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_UNBOUND = type(ask), type(str.format)
# By the id of a child that has crossed: the module, and the attributes that lead to what it wraps.
_routes: "dict[int, tuple[str, ...]]" = {}


def _wrapped(mock: object) -> "Any":
    return vars(mock).get("_mock_wraps")


def _is_module(value: object) -> bool:
    return issubclass(type(value), type(sys))


def admit(parent: object, name: str, child: object) -> bool:
    """Whether the solution may have this attribute of a mock, which is a mock too."""
    outer, inner = _wrapped(parent), _wrapped(child)
    if outer is None or inner is None or is_reference(outer):
        return True
    if name.startswith("_"):
        return False
    if _is_module(inner):
        return _is_module(outer) and sys.modules.get(f"{outer.__name__}.{name}") is inner
    is_library = _is_module(outer) and not is_test_module(outer.__name__)
    route = (outer.__name__,) if is_library else _routes.get(id(parent))
    # The test may have put another mock in the child's place.
    if route is not None and inner in (getattr(outer, name, None),):
        references.proxy.export(child)  # which keeps its id from being used again
        _routes[id(child)] = *route, name
        return True
    # Such a method would take any `self`.
    if isinstance(outer, type) and type(classes.lookup(outer, name)) in _UNBOUND:
        return False
    return callable(inner) or is_reference(inner) or bool(references.proxy.shares(type(inner)))


def call(function: "Any", /, *args: object, **kwargs: object) -> object:
    """For the solution. The test's own call of the same mock is passed on here."""
    if id(function) not in _routes:
        return function(*args, **kwargs)
    (module, *names), real = _routes[id(function)], _wrapped(function)

    def pass_on(*args: object, **kwargs: object) -> object:
        vars(function)["_mock_wraps"] = real
        return ask("invoke", module, ".".join(names), *args, **kwargs)

    vars(function)["_mock_wraps"] = pass_on
    try:
        return function(*args, **kwargs)
    finally:
        vars(function)["_mock_wraps"] = real
