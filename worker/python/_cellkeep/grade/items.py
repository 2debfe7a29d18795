"""Finds the references inside what the candidate has sent, where a test may take them for plain values.

Their recipes would not show them all, as a container that is still linked comes back as a mere number.
"""

from gc import get_referents

from _cellkeep import clean_builtins
from _cellkeep.grade import classes
from _cellkeep.grade.references import is_reference
from _cellkeep.grade.values import frozen_value, rule_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from _cellkeep.grade.values import Rule

    ChangeableRule = Callable[[object], Rule | None]

clean_builtins.protect(globals())

_CONTAINERS = tuple, list, dict, set, frozenset
_SCALARS = str, bytes, int, float, bool, type(None)


def _parts_of(value: "Any", rule_of: "ChangeableRule") -> "list[Any]":
    """What a test can take out of it without asking the solution."""
    kind = type(value)
    if kind in _CONTAINERS:
        return get_referents(value)
    if kind in _SCALARS or issubclass(kind, type):
        return []
    if issubclass(kind, BaseException):
        return [value.args, value.__cause__, {} if is_reference(value) else classes.attributes(value)]
    if is_reference(value):
        return [frozen_value(value)]
    if kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__"):
        return get_referents(value)
    if (rule := rule_of(value)) is not None:
        return [rule.read(value)]
    return [] if (rule := rule_for(kind)) is None else [rule.parts(value)]


def holders_of(targets: "Iterable[int]", values: "Iterable[Any]", rule_of: "ChangeableRule") -> "set[int]":
    """By id: the targets, and whatever in `values` holds one at any depth."""
    seen = {id(value): value for value in values}
    holders: dict[int, list[int]] = {}
    pending = list(seen.values())
    for value in pending:
        for part in _parts_of(value, rule_of):
            holders.setdefault(id(part), []).append(id(value))
            if id(part) not in seen:
                pending.append(seen.setdefault(id(part), part))
    found = list(targets)
    for key in found:
        found += holders.pop(key, ())
    return set(found)


def references_in(values: "Iterable[Any]", rule_of: "ChangeableRule") -> "list[Any]":
    """At any depth. One of `values` counts only if it is also inside one."""
    seen: dict[int, Any] = {}
    while parts := [part for value in values for part in _parts_of(value, rule_of)]:
        fresh = {id(part): part for part in parts if type(part) not in _SCALARS and id(part) not in seen}
        seen |= fresh
        values = fresh.values()
    return list(filter(is_reference, seen.values()))
