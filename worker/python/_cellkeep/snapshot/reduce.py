"""Pickle's protocol, for the types that have no rule and are more than their fields."""

import sys

import _cellkeep_snapshot as native

from _cellkeep import shield
from _cellkeep.snapshot.table import Recipe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType
    from typing import Any

    from _cellkeep.snapshot.table import Rule

shield.protect(globals())

_PROTOCOL = 5
_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs_ex__")
_Function = type(shield.call)
_modules = sys.modules
_vocabularies: dict[type, set[str]] = {}


def is_sessions(cls: type) -> bool:
    """Whether the class is saved whole, because no library has it under any name."""
    return native.library_path(cls) is None and native.native_base(cls) is not cls


def _registered(cls: type) -> "Any":
    return native.lookup("copyreg", "dispatch_table").get(cls)


def _has_own_protocol(cls: type) -> bool:
    # Every named tuple has `__getnewargs__`, which says nothing new.
    hooks = _HOOKS if issubclass(cls, tuple) else (*_HOOKS, "__getnewargs__")
    written = [vars(ancestor) for ancestor in cls.__mro__ if native.native_base(ancestor) is not ancestor]
    return _registered(cls) is not None or any(hook in namespace for namespace in written for hook in hooks)


def fallback(cls: type, fields_suffice: bool) -> "Rule | None":
    if is_sessions(cls):
        return None if fields_suffice else _reduced_as_base
    if fields_suffice and (issubclass(cls, type) or not _has_own_protocol(cls)):
        return None
    return _reduced_with_additions if cls.__dictoffset__ else reduced


def _named(value: object, name: str) -> Recipe:
    module = getattr(value, "__module__", None)
    if isinstance(module, str) and module != "__main__" and native.library_path(_modules.get(module)):
        path = module, *name.split(".")
        try:
            if native.lookup(*path) is value:
                return Recipe(native.lookup, *path)
        except AttributeError:
            pass
    if native.native_base(type(value)) is object:
        return Recipe(object.__new__, type(value)).fields_of(value)
    raise native.CannotSave(f"it can be saved only by its name, {name}, and no library has it under that")


def _listed(items: "Iterable[object]") -> list[object]:
    """Not list(), which nothing could interrupt if there were no end to them."""
    return [item for item in items]  # noqa: C416


def _recipe(value: object, parts: "tuple[Any, ...]") -> Recipe:
    make, arguments, state, items, pairs, set_with = parts + (None,) * (6 - len(parts))
    recipe = Recipe(make, *arguments)
    if items is not None:
        recipe.then(add_items, _listed(items))
    if pairs is not None:
        recipe.then(add_pairs, _listed(pairs))
    return recipe if state is None else recipe.then(set_with or set_state, state)


def reduced(value: object) -> Recipe:
    """The recipe that copyreg or `__reduce_ex__` gives."""
    cls: Any = type(value)
    reducer = _registered(cls)
    parts = reducer(value) if reducer is not None else cls.__reduce_ex__(value, _PROTOCOL)
    return _named(value, parts) if isinstance(parts, str) else _recipe(value, parts)


def codes(namespace: "dict[str, Any]", depth: int = 2) -> "Iterator[CodeType]":
    """Of the functions in a module or class, and in its classes down to that depth."""
    for value in list(namespace.values()):
        if type(value) in (staticmethod, classmethod):
            value = value.__func__
        if type(value) is _Function:
            pending = [value.__code__]
            while pending:
                yield (code := pending.pop())
                pending += [inner for inner in code.co_consts if type(inner) is type(code)]
        elif issubclass(type(value), type) and depth > 1:
            yield from codes(native.class_namespace(value), depth - 1)


def _vocabulary(cls: type) -> set[str]:
    """Every name that the class has or that its code mentions."""
    if cls not in _vocabularies:
        found = _vocabularies.setdefault(cls, set())
        for ancestor in cls.__mro__:
            found.update(vars(ancestor))
            for code in codes(dict(vars(ancestor)), 1):
                found.update(code.co_names, (text for text in code.co_consts if type(text) is str))
    return _vocabularies[cls]


def _reduced_with_additions(value: object) -> Recipe:
    """A reducer may pick the attributes that it knows. One that its class never mentions is the session's."""
    recipe = reduced(value)
    state: Any = recipe.steps[-1]
    kept = state[1] if state[0] is set_state and type(state[1]) is dict else ()
    fields = native.fields(value)
    added = {
        name: item
        for name, item in fields.get(None, fields).items()
        if name not in kept and type(name) is str and name[:1] != "_" and name not in _vocabulary(type(value))
    }
    return recipe.then(native.set_fields, added) if added else recipe


def _reduced_as_base(value: object) -> Recipe:
    """For the session's subclass of a C type: the library's reducer, and then the real fields."""
    cls = type(value)
    base: Any = next(
        ancestor
        for ancestor in cls.__mro__
        if not is_sessions(ancestor) and issubclass(ancestor, native.native_base(cls))
    )
    if base.__reduce_ex__ is not object.__reduce_ex__:
        parts = base.__reduce_ex__(value, _PROTOCOL)
    elif base.__reduce__ is not object.__reduce__:
        parts = base.__reduce__(value)
    elif hasattr(base, "__getnewargs__"):
        parts = base.__new__, (cls, *base.__getnewargs__(value))
    else:
        return reduced(value).fields_of(value)
    make, arguments, state, items, pairs, set_with = parts + (None,) * (6 - len(parts))
    if make is cls:
        make, arguments = construct, (base, cls, *arguments)
    recipe = Recipe(make, *arguments)
    if items is not None:
        recipe.then(base.extend, _listed(items))
    if pairs is not None:
        recipe.then(base.update, _listed(pairs))
    if state is not None and (set_with := set_with or getattr(base, "__setstate__", None)):
        recipe.then(set_with, state)
    return recipe.fields_of(value)


def construct(base: "Any", cls: type, *arguments: object) -> object:
    """Makes an instance of `cls` as `base` would make its own."""
    value = base.__new__(cls, *arguments)
    if base.__init__ is not object.__init__:
        base.__init__(value, *arguments)
    return value


def add_items(value: "Any", items: list[object]) -> None:
    if hasattr(value, "extend"):
        value.extend(items)
    else:
        for item in items:
            value.append(item)


def add_pairs(value: "Any", pairs: list[tuple[object, object]]) -> None:
    for key, item in pairs:
        value[key] = item


def set_state(value: object, state: "Any") -> None:
    if hasattr(type(value), "__setstate__"):
        value.__setstate__(state)  # type: ignore[attr-defined]
        return
    attributes, slots = state if isinstance(state, tuple) and len(state) == 2 else (state, None)
    if attributes:
        vars(value).update(attributes)
    for name, item in (slots or {}).items():
        setattr(value, name, item)
