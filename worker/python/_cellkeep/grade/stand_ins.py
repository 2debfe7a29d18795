"""What the candidate holds in place of the test's objects, functions and classes. See offers.py."""

import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import classes, find

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

clean_builtins.protect(globals())


def _cached(function: "Callable[..., Any]", name: str) -> object:
    member = find("functools", "cached_property")(function)
    member.attrname = name
    return member


_MEMBERS: "dict[str, Callable[..., Any]]" = {
    "data": lambda value: value,
    "fields": classes.make_fields,
    "cached": _cached,
    "property": property,
    "staticmethod": staticmethod,
    "classmethod": classmethod,
}


def make_object(
    ask: "Callable[..., Any]", name: str, operators: "tuple[str, ...]", passes_for: "tuple[str, str] | None"
) -> object:
    def operator(which: str) -> "Callable[..., Any]":
        return lambda self, /, *args, **kwargs: ask("operate", self, which, *args, **kwargs)

    def get(self: object, attribute: str) -> object:
        return name if attribute in ("__name__", "__qualname__") else ask("getattr", self, attribute)

    def set_(self: object, attribute: str, value: object) -> None:
        # mock and functools label the callables that they are given.
        if attribute.startswith("__"):
            object.__setattr__(self, attribute, value)
        else:
            ask("setattr", self, attribute, value)

    body: dict[str, Any] = {which: operator(which) for which in operators}
    body |= {"__getattr__": get, "__setattr__": set_}
    body.setdefault("__hash__", object.__hash__)
    body["__deepcopy__"] = lambda self, _: self
    if passes_for is not None:
        body["__class__"] = property(lambda _: find(*passes_for))
    return type(name, (), body)()


def make_function(
    ask: "Callable[..., Any]",
    name: str,
    qualname: str,
    doc: str,
    parameters: "tuple[tuple[str, int, bool], ...]",
    labels: "dict[str, object]",
) -> object:
    """A real function, since decorators and classes treat those apart."""
    function: Any = lambda *args, **kwargs: ask("operate", function, "__call__", *args, **kwargs)  # noqa: E731
    function.__name__, function.__qualname__, function.__doc__, function.__module__ = (
        name,
        qualname,
        doc,
        "test",
    )
    vars(function).update(labels)
    if (inspect := sys.modules.get("inspect")) is not None:
        function.__signature__ = inspect.Signature(
            inspect.Parameter(parameter, kind, default=None if has_default else inspect.Parameter.empty)
            for parameter, kind, has_default in parameters
        )
    return function


def make_class(name: str, bases: "tuple[type, ...]", fields: "tuple[str, ...] | None") -> "Any":
    if fields is not None:
        return find("collections", "namedtuple")(name, fields, rename=True, module="solution")
    return find("types", "new_class")(name, bases, exec_body=lambda body: body.update(__module__="solution"))


def fill_class(kind: type, members: "list[tuple[str, str, tuple[Any, ...]]]") -> None:
    for name, form, parts in members:
        setattr(kind, name, _MEMBERS[form](*parts))
    find("abc", "update_abstractmethods")(kind)


def make_subclass(
    name: str, bases: "tuple[type, ...]", members: "dict[str, Any]", options: "dict[str, Any]"
) -> "Any":
    def fill(body: "dict[str, Any]") -> None:
        for key, (form, parts) in members.items():
            body[key] = _MEMBERS[form](*parts)

    return find("types", "new_class")(name, bases, options, fill)
