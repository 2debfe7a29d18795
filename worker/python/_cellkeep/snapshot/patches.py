"""What the session has done to libraries' modules and classes, and to sys.modules.

A name that differs from its baseline was set either by the session or by the library's own code, for its own
bookkeeping. The second kind starts afresh with the library, as a part of it could contradict the rest.
"""

import sys

import _cellkeep_snapshot as native
from _cellkeep_runtime import folders

from _cellkeep import shield
from _cellkeep.snapshot import table
from _cellkeep.snapshot.provenance import PLAIN, is_sessions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

    from _cellkeep.snapshot.table import Call

shield.protect(globals())

# The interpreter writes these by itself.
_BOOKKEEPING = {
    "__warningregistry__",
    "__slotnames__",
    "__annotations__",
    "__annotations_cache__",
    "__annotate_func__",
    "__abstractmethods__",
    "__builtins__",
    "__spec__",
    "__loader__",
    "__path__",
    "__cached__",
}
_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__")
_STORE_GLOBAL, _STORE_ATTR, _EXTENDED_ARG = native.STORE_GLOBAL, native.STORE_ATTR, native.EXTENDED_ARG

_Function = type(shield.call)
_Module = type(sys)
_modules = sys.modules
_builtins = _modules["builtins"]
_patched: "list[tuple[str, object, dict[str, Any], str]]" = []
_warners: "list[dict[str, Any]]" = []
_assigned: dict[int, set[str]] = {}
_settings: dict[tuple[int, str], bool] = {}
_sample: object = None

for _name in "last_type", "last_value", "last_traceback", "last_exc", "path_importer_cache", "flags":
    table.never_patches("sys", _name)
# Every fork renews these.
for _name in "_main_thread", "_active_limbo_lock", "_shutdown_locks", "_shutdown_locks_lock":
    table.never_patches("threading", _name)


def _codes(namespace: "dict[str, Any]", depth: int = 2) -> "Iterator[CodeType]":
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
            yield from _codes(native.class_namespace(value), depth - 1)


def _stores(code: "CodeType", operation: int, name: str, after: bytes = b"") -> bool:
    if name not in code.co_names:
        return False
    index = code.co_names.index(name)
    wanted = after + bytes([_EXTENDED_ARG, index >> 8] * (index > 255) + [operation, index & 255])
    instructions = code.co_code
    return any(instructions.startswith(wanted, at) for at in range(0, len(instructions), 2))


def _set_sample(value: object) -> None:
    global _sample
    _sample = value


def _has_setter(baseline: "dict[str, Any]", name: str) -> bool:
    """Whether a public function stores its argument in this global, which makes it a setting."""
    sample = _set_sample.__code__.co_code
    load = sample[2 * sample[::2].index(_STORE_GLOBAL) - 2]
    return any(
        _stores(code, _STORE_GLOBAL, name, bytes([load, argument]))
        for code in _codes(baseline, 1)
        if name in code.co_names and not code.co_name.startswith("_")
        for argument in range(code.co_argcount + code.co_kwonlyargcount)
    )


def _assigns_itself(owner: object, baseline: "dict[str, Any]", name: str) -> bool:
    """Whether the library's own code could have set the name."""
    if not issubclass(type(owner), type):
        is_new = name not in baseline
        return (is_new and "__getattr__" in baseline) or any(
            _stores(code, _STORE_GLOBAL, name) or (is_new and "globals" in code.co_names)
            for code in _codes(baseline)
        )
    if name.startswith("_") and not name.endswith("_") and not hasattr(type(baseline.get(name)), "__get__"):
        return True
    return any(_stores(code, _STORE_ATTR, name) for code in _codes(baseline, 1))


def _is_patch(
    path: tuple[str, ...], owner: object, live: "dict[str, Any]", baseline: "dict[str, Any]", name: str
) -> bool:
    value = live.get(name)
    if owner is _modules:
        return not name.startswith("_cellkeep") and name in live
    if name in _BOOKKEEPING or (*path, name) in table.unpatched:
        return False
    if type(value) is _Module and name not in baseline and vars(value).get("__name__") == f"{path[0]}.{name}":
        return native.library_path(value) is None
    if is_sessions(value):
        return True
    known = _assigned.setdefault(id(owner), set())
    if name in known or (f"not {name}" not in known and _assigns_itself(owner, baseline, name)):
        known.add(name)
        # Where the folders lie, as tempfile notes, is for each worker to find.
        if type(value) not in PLAIN or value in folders():
            return False
        if (id(owner), name) not in _settings:
            _settings[id(owner), name] = not name.startswith("_") or _has_setter(baseline, name)
        return _settings[id(owner), name]
    known.add(f"not {name}")
    return True


def review() -> None:
    _patched.clear()
    _warners.clear()
    for path, owner, live, baseline, names in native.library_changes():
        if owner is _modules:
            _warners.extend(vars(live[name]) for name in sorted(names) if type(live.get(name)) is _Module)
        elif "__warningregistry__" in names:
            _warners.append(live)
        if path in table.unpatched:
            continue
        ordered = [name for name in live if name in names] + sorted(names - live.keys())
        for name in ordered:
            if _is_patch(path, owner, live, baseline, name):
                label = f"sys.modules[{name!r}]" if owner is _modules else ".".join((*path, name))
                _patched.append((label, owner, live, name))


def shown_warnings() -> "list[tuple[dict[str, Any], dict[Any, Any]]]":
    """The namespace and the registry of each module that has warned, of the session's or a library's."""
    return [(live, shown) for live in _warners if type(shown := live.get("__warningregistry__")) is dict]


def _is_same_part(part: object, first: object) -> bool:
    if type(part) is dict and type(first) is dict:
        return part.keys() == first.keys() and all(part[name] is first[name] for name in part)
    return part is first


def capture() -> "tuple[list[tuple[str, Call]], list[tuple[str, Call]]]":
    """Patches to builtins come apart, to be applied last, as they could break what a keeper calls."""
    actions: list[tuple[str, Call]] = []
    to_builtins: list[tuple[str, Call]] = []
    for label, owner, live, name in _patched:
        call = (patch, owner, name, live[name]) if name in live else (patch, owner, name)
        (to_builtins if owner is _builtins else actions).append((label, call))
    for function, baseline in native.function_baselines.copy().items():
        for name, first in zip(_FUNCTION_PARTS, baseline, strict=True):
            if not _is_same_part(part := getattr(function, name), first):
                actions.append((f"{function.__qualname__}.{name}", (setattr, function, name, part)))
    return actions, to_builtins


def patch(owner: "Any", name: str, *value: object) -> None:
    """Sets the name, or with no value deletes it."""
    if issubclass(type(owner), type):
        if value:
            type.__setattr__(owner, name, *value)
        elif name in vars(owner):
            type.__delattr__(owner, name)
        return
    namespace: dict[str, Any] = owner if owner is _modules else vars(owner)
    if value:
        (namespace[name],) = value
    else:
        namespace.pop(name, None)
