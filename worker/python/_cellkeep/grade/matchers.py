"""The test's objects that equal what they are not, such as `mock.ANY` and `approx`.

The solution may compare with one that it has been given, as a dataclass does with its fields. But it could
also keep one, and return it as every answer. So whatever it sends back is inert.
"""

from _cellkeep import clean_builtins
from _cellkeep.grade import find_loaded, instructions
from _cellkeep.grade.classes import lookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_WORD, _NUMBER = "matcher-7c1e", 7_319_004_211
# Only a matcher equals one of these.
_PROBES = object(), _WORD, _WORD.encode(), _NUMBER, _NUMBER / 8, [_WORD], (_WORD,), {_WORD: _WORD}
_may_match: "dict[type, bool]" = {}


class Inert:
    """It equals only the matcher that it stands for."""

    def __init__(self, matcher: object) -> None:
        self._matcher = matcher

    def __eq__(self, other: object) -> bool:
        return True if other is self._matcher else NotImplemented

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<a {type(self._matcher).__name__} of the test's, which the solution has given back>"


def original(value: "Any") -> "Any":
    return value._matcher if type(value) is Inert else value


def _takes_any_operand(equals: "Any") -> bool:
    """One that reads its operand's attributes compares like with like. It may count its calls."""
    if type(equals) is not type(lookup):
        return False
    operand, steps = equals.__code__.co_varnames[1:2], instructions(equals.__code__)
    loads = (step.argval for at, step in enumerate(steps[:-1]) if steps[at + 1].opname == "LOAD_ATTR")
    # From Python 3.13, one instruction may load two variables.
    return not any((name[-1:] if type(name) is tuple else (name,)) == operand for name in loads)


def _equals(value: "Any", probe: object) -> bool:
    try:
        return value.__eq__(probe) is True
    except BaseException:  # such as pytest's `Failed`
        return False


def is_matcher(value: object) -> bool:
    kind = type(value)
    approx = find_loaded("pytest", "approx")
    if approx is not None and kind.__module__ == approx.__module__ and hasattr(kind, "_approx_scalar"):
        return True
    if kind not in _may_match:
        _may_match[kind] = _takes_any_operand(lookup(kind, "__eq__"))
    return _may_match[kind] and any(_equals(value, probe) for probe in _PROBES)
