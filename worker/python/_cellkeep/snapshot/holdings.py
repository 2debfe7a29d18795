"""What the session has changed inside the containers and instances that libraries offer."""

import _cellkeep_snapshot as native

from _cellkeep import shield
from _cellkeep.snapshot import provenance, table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _cellkeep.snapshot.table import Call

shield.protect(globals())

_MISSING = object()
# What grows by more is a cache, whatever its name.
_LARGEST_GROWTH = 500
_changed: "list[tuple[str, Any, Any, Any]]" = []

table.never_patches("posix", "environ")
# Every import changes these.
table.never_patches("_frozen_importlib", "_module_locks")
table.never_patches("_frozen_importlib", "_blocking_on")
table.never_patches("warnings", "filters")
table.never_patches("_warnings", "filters")
table.never_patches("_py_warnings", "filters")


def review() -> None:
    _changed.clear()
    for holder, live, baseline in native.changed_holdings():
        path = native.library_path(holder)
        # A cache fills again by itself, and may hold what cannot be saved.
        if path and "cache" not in path[-1].lower() and not {path, path[:1]} & table.unpatched:
            _changed.append((".".join(path), holder, live, baseline))


def _dict_change(holder: object, live: "dict[Any, Any]", baseline: "dict[Any, Any]") -> "Call | None":
    changed = {key: value for key, value in live.items() if baseline.get(key, _MISSING) is not value}
    removed = [key for key in baseline if key not in live]
    if holder is live:
        return (update, holder, changed, removed) if changed or removed else None
    # An instance's own methods set most of its attributes, so only settings and the session's code are kept.
    changed = {
        name: value
        for name, value in changed.items()
        if provenance.is_sessions(value)
        or (type(value) in provenance.PLAIN and not str(name).startswith("_"))
    }
    return (native.set_fields, holder, changed) if changed else None


def _registry_change(live: "dict[Any, Any]", baseline: "dict[Any, Any]") -> "Call | None":
    """For a dict that its library may also use for bookkeeping. An int key may be an address or the like."""
    if len(live) > _LARGEST_GROWTH + len(baseline):
        return None
    added = {
        key: value
        for key, value in dict.items(live)
        if baseline.get(key, _MISSING) is not value
        and type(key) is not int
        and (
            (type(key) is str and type(value) in provenance.PLAIN)
            or provenance.holds_sessions_code((key, value))
        )
    }
    return (update, live, added, []) if added else None


def _list_change(live: list[object], baseline: list[object]) -> "Call | None":
    """Additions at the ends are kept as such, as the next worker's libraries may have put more in it."""
    old = list(map(id, baseline))
    new = list(map(id, live))
    start = new.index(old[0]) if old and old[0] in new else 0
    if new[start : start + len(old)] != old:
        return list.__setitem__, live, slice(None), live.copy()
    return None if new == old else (surround, live, live[:start], live[start + len(old) :])


def _set_change(live: set[object], baseline: list[object]) -> "Call":
    return exchange, live, live.difference(baseline), set(baseline) - live


def _change(name: str, holder: object, live: "Any", baseline: "Any") -> "Call | None":
    is_private = name.rpartition(".")[2].startswith("_")
    if isinstance(live, dict) and (is_private or type(live) is not dict):
        return _registry_change(live, baseline)
    if is_private:
        # A private list keeps only what the session holds too, such as a started patch of unittest.mock.
        held = [item for item in live if type(item) not in provenance.PLAIN and native.is_saved(item)]
        return (register, live, held) if held else None
    if isinstance(live, dict):
        return _dict_change(holder, live, baseline)
    return _list_change(live, baseline) if isinstance(live, list) else _set_change(live, baseline)


def capture() -> "list[tuple[str, Call]]":
    """Only after the variables have been saved."""
    return [(entry[0], call) for entry in _changed if (call := _change(*entry)) is not None]


def register(live: list[object], items: list[object]) -> None:
    live += [item for item in items if id(item) not in map(id, live)]


def update(live: dict[object, object], changed: dict[object, object], removed: list[object]) -> None:
    live.update(changed)
    for key in removed:
        live.pop(key, None)


def _is_librarys_instance(value: object) -> bool:
    cls = type(value)
    return cls is not object and native.native_base(cls) is object and native.library_path(cls) is not None


def surround(live: list[object], head: list[object], tail: list[object]) -> None:
    """A .pth file or an import may already have put its finder or the like there again."""
    present = {type(item) for item in live if _is_librarys_instance(item) and not native.fields(item)}
    head, tail = (
        [item for item in end if type(item) not in present or native.fields(item)] for end in (head, tail)
    )
    live[:] = head + live + tail


def exchange(live: set[object], added: set[object], removed: set[object]) -> None:
    live -= removed
    live |= added
