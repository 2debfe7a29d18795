"""What has changed inside the containers, instances and random generators that libraries hold.

A change under a public name is saved, or named as lost. Under a private name of the standard library, only
settings and the session's code are saved, as state savers keep the rest. Under a private name of any other
library, whatever can be saved is. What cannot be is taken for a cache and starts afresh, unless it involves
the session's values.
"""

import _thread
import _weakref

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.snapshot import assignments, table
from _cellkeep.snapshot.provenance import PLAIN, holds_session_code, is_session_code, is_standard_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from _cellkeep.snapshot.table import Call

clean_builtins.protect(globals())

_changed: "list[tuple[str, Callable[[Any, Any, Any], Call | None], Any, Any, Any]]" = []
_settings: dict[tuple[int, object], bool] = {}
_lazy_names = vars(native.lookup("sys")).get("lazy_modules")

table.never_patches("posix", "environ")
# Every import changes these.
table.never_patches("_frozen_importlib", "_module_locks")
table.never_patches("_frozen_importlib", "_blocking_on")
table.never_patches("warnings", "filters")
table.never_patches("_warnings", "filters")
table.never_patches("_py_warnings", "filters")
# The standard library's caches. Each fills again by itself.
for _path in (
    "copyreg _extension_cache",
    "ctypes _c_functype_cache",
    "ctypes _pointer_type_cache",
    "ctypes _pointer_type_cache_fallback",
    "_ctypes _pointer_type_cache",
    "encodings _cache",
    "filecmp _cache",
    "inspect _filesbymodname",
    "inspect modulesbyfile",
    "linecache cache",
    "linecache _interactive_cache",
    "multiprocessing.sharedctypes class_cache",
    "multiprocessing.sharedctypes prop_cache",
    "re _cache",
    "re _cache2",
    "urllib.request ftpcache",
):
    table.never_keeps(*_path.split())


def _removed(live: "dict[Any, Any]", baseline: "dict[Any, Any]") -> list[object]:
    return [key for key in native.dict_changes(baseline, live) if not dict.__contains__(live, key)]


def _public_dict(_: object, live: "dict[Any, Any]", baseline: "dict[Any, Any]") -> "Call | None":
    changed, removed = native.dict_changes(live, baseline), _removed(live, baseline)
    return (update, live, changed, removed) if changed or removed else None


def _public_list(_: object, live: list[object], baseline: list[object]) -> "Call | None":
    """Additions at the ends are kept as such, as the next worker's libraries may have put more in it."""
    old = list(map(id, baseline))
    # A finder that an import has added since comes back with that import.
    imported = native.imported_items()
    items = [item for item in live if id(item) not in imported or id(item) in old]
    new = list(map(id, items))
    start = new.index(old[0]) if old and old[0] in new else 0
    if new[start : start + len(old)] != old:
        return list.__setitem__, live, slice(None), live.copy()
    return None if new == old else (add_at_ends, live, items[:start], items[start + len(old) :])


def _public_set(_: object, live: set[object], baseline: list[object]) -> "Call":
    if live is _lazy_names:
        return declare_lazy_imports, sorted(name for name in live - set(baseline) if type(name) is str)
    return update_set, live, set.difference(live, baseline), set(baseline) - live


def _standard_instance(holder: object, live: "Any", baseline: "dict[Any, Any]") -> "Call | None":
    """An instance's own methods set most of its attributes."""
    changed = {
        name: value
        for name, value in native.dict_changes(live or {}, baseline).items()
        if is_session_code(value) or (type(value) in PLAIN and not str(name).startswith("_"))
    }
    return (set_fields, holder, changed, []) if changed else None


def _standard_dict(_: object, live: "dict[Any, Any]", baseline: "dict[Any, Any]") -> "Call | None":
    added = {
        key: value
        for key, value in native.dict_changes(live, baseline).items()
        if (type(key) is str and type(value) in PLAIN)
        or (holds_session_code((key, value)) and (type(key) is not int or native.can_save(key)))
    }
    return (update, live, added, []) if added else None


def _is_held(value: object) -> bool:
    return type(value) not in PLAIN and native.is_saved(value)


def _standard_list(_: object, live: list[object], baseline: object) -> "Call | None":
    """Only what the session holds too, such as a started patch of unittest.mock."""
    held = list(filter(_is_held, live))
    return (register, live, held) if held else None


def _outlives_restore(value: object) -> bool:
    """A weak reference outlives a restore only if something else brings its target back."""
    if not issubclass(type(value), _weakref.ref):
        return True
    target = native.weak_target(value)[0]
    return target is not None and (native.is_saved(target) or native.library_path(target) is not None)


def _is_kept(*parts: object) -> bool:
    """An entry that cannot be saved is still kept if it involves the session, so that its loss is named."""
    if not all(map(_outlives_restore, parts)):
        return False
    if any(type(part) is int and not native.can_save(part) for part in parts):
        return False
    return (
        all(type(part) in PLAIN or native.can_save(part) for part in parts)
        or holds_session_code(parts)
        or any(_is_held(part) and native.library_path(part) is None for part in parts[-1:])
    )


def _private_dict(_: object, live: "dict[Any, Any]", baseline: "dict[Any, Any]") -> "Call | None":
    changed = {
        key: value for key, value in native.dict_changes(live, baseline).items() if _is_kept(key, value)
    }
    removed = list(filter(_is_kept, _removed(live, baseline)))
    return (set_entries, live, changed, removed) if changed or removed else None


def _private_list(holder: object, live: list[object], baseline: list[object]) -> "Call | None":
    old = set(map(id, baseline))
    kept = [item for item in live if id(item) in old or _is_kept(item)]
    call = _public_list(holder, kept, baseline)
    if call is None or not all(map(native.can_save, call[3] if call[0] is not add_at_ends else ())):
        return call and (register, live, [item for item in kept if id(item) not in old])
    return call[0], live, *call[2:]


def _private_set(_: object, live: set[object], baseline: list[object]) -> "Call | None":
    added, removed = (set(filter(_is_kept, part)) for part in _public_set(live, live, baseline)[2:])
    return (update_set, live, added, removed) if added or removed else None


def _is_done_flag(holder: object, name: "str | bytes", value: object) -> bool:
    """Whether it is a private flag that says that something is done, which may have been done in C."""
    text = name.decode() if isinstance(name, bytes) else name
    if value is not True or not text.startswith("_"):
        return False
    if (key := (id(holder), name)) not in _settings:
        _settings[key] = assignments.ATTRIBUTE.is_setting(assignments.class_codes(type(holder)), text)
    return not _settings[key]


def _private_instance(holder: object, live: "Any", baseline: "dict[Any, Any]") -> "Call | None":
    """Its fields may depend on each other, so they are kept together, or else only the session's are."""
    if live is None:
        live = {name: value for name, value in native.fields(holder).items() if type(name) is bytes}
    changed, removed = native.dict_changes(live, baseline), _removed(live, baseline)
    if not removed and all(_is_done_flag(holder, *field) for field in changed.items()):
        return None
    if all(map(native.can_save, changed.values())):
        return set_fields, holder, changed, removed
    changed = {
        name: value
        for name, value in changed.items()
        if is_session_code(value)
        or (_is_held(value) and _is_kept(value))
        or (name[:1] not in ("_", b"_") and type(value) in PLAIN and _is_kept(value))
    }
    return (set_fields, holder, changed, []) if changed else None


def _stream(holder: "Any", *_: object) -> "Call | None":
    base = native.native_base(type(holder))
    if base.__name__ == "deque":
        return refill, holder, list(filter(_is_kept, base.__iter__(holder)))
    if base.__name__ == "count":
        iterators = native.lookup("_cellkeep.rules.layouts.iterators")
        return iterators.fill, holder, iterators.state_of(holder), {}
    if base.__name__ == "Random":
        return set_random, holder, base.getstate(holder), getattr(holder, "gauss_next", None)
    if base.__name__ == "RandomState":
        return base.set_state, holder, holder.get_state(legacy=False)
    return set_numpy_generator, holder, holder.bit_generator.state


def _policy(
    path: tuple[str, ...], holder: object, live: object
) -> "Callable[[Any, Any, Any], Call | None] | None":
    is_private, is_standard = path[-1].startswith(("_", "[", ".")), is_standard_module(path[0])
    if holder is not live:
        if live is None and native.native_base(type(holder)) is not object:
            return None if is_standard else _stream
        return _standard_instance if is_standard else _private_instance
    if isinstance(live, dict):
        if is_private or type(live) is not dict:
            return _standard_dict if is_standard else _private_dict
        return _public_dict
    if not is_private:
        return _public_list if isinstance(live, list) else _public_set
    if isinstance(live, list):
        return _standard_list if is_standard else _private_list
    return None if is_standard else _private_set


def _label(path: tuple[str, ...]) -> str:
    steps = (f"[{step[1:]!r}]" if step[:1] == "[" else "." + step.removeprefix(".") for step in path[1:])
    return path[0] + "".join(steps)


def review() -> None:
    _changed.clear()
    for holder, live, baseline in native.changed_containers():
        path = native.library_path(holder)
        if path is None or {path, path[:1]} & table.unpatched or table.is_ignored_container(path):
            continue
        if (policy := _policy(path, holder, live)) is not None:
            _changed.append((_label(path), policy, holder, live, baseline))


def capture() -> "list[tuple[str, Call]]":
    """Only after the variables have been saved."""
    changed = _changed
    if _thread._count():
        gained_only_threads = native.lookup("_cellkeep.rules.ownership", "gained_only_threads")
        changed = [entry for entry in changed if not gained_only_threads(*entry[2:])]
    return [(label, call) for label, policy, *parts in changed if (call := policy(*parts)) is not None]


def set_entries(live: "dict[Any, Any]", changed: dict[object, object], removed: list[object]) -> None:
    """Bypasses a subclass's own methods, which ran when the session made the change."""
    base = native.native_base(type(live))
    for key, value in changed.items():
        base.__setitem__(live, key, value)
    for key in removed:
        if dict.__contains__(live, key):
            base.__delitem__(live, key)


def set_fields(holder: object, changed: "dict[Any, Any]", removed: "list[Any]") -> None:
    base = native.native_base(type(holder))
    if base is object:
        native.set_fields(holder, changed)
    else:
        base.__getattribute__(holder, "__dict__").update(changed)
    for name in removed:
        try:
            base.__delattr__(holder, name.decode() if type(name) is bytes else name)
        except AttributeError:
            continue


def refill(queue: object, items: list[object]) -> None:
    base = native.native_base(type(queue))
    base.clear(queue)
    base.extend(queue, items)


def set_numpy_generator(generator: "Any", state: object) -> None:
    generator.bit_generator.state = state


def set_random(generator: "Any", state: object, gauss_next: float | None) -> None:
    native.native_base(type(generator)).setstate(generator, state)
    generator.gauss_next = gauss_next


def register(live: list[object], items: list[object]) -> None:
    live += [item for item in items if id(item) not in map(id, live)]


def update(live: dict[object, object], changed: dict[object, object], removed: list[object]) -> None:
    live.update(changed)
    for key in removed:
        live.pop(key, None)


def _is_library_instance(value: object) -> bool:
    cls = type(value)
    return cls is not object and native.native_base(cls) is object and native.library_path(cls) is not None


def add_at_ends(live: list[object], head: list[object], tail: list[object]) -> None:
    """A .pth file or an import may already have put its finder or the like there again."""
    present = {type(item) for item in live if _is_library_instance(item) and not native.fields(item)}
    head, tail = (
        [item for item in end if type(item) not in present or native.fields(item)] for end in (head, tail)
    )
    there = set(map(id, live))
    head, tail = (
        [item for item in end if type(item) in PLAIN or id(item) not in there] for end in (head, tail)
    )
    live[:] = head + live + tail


def declare_lazy_imports(names: list[str]) -> None:
    """After `lazy import a.b, a.c` the variable holds only the second. The interpreter remembers both."""
    for name in names:
        exec("__lazy_import__(name)", {"name": name})


def update_set(live: set[object], added: set[object], removed: set[object]) -> None:
    live -= removed
    live |= added
