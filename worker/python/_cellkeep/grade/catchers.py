"""Classes so wide that a test which took one from the solution would catch, or accept, what is its own.

After `ParseError = Exception`, the test's `except ParseError` would catch its own `assert False`. So the test
gets an empty subclass in place of such a class. It compares equal to the class, and nothing is its instance.
"""

from _cellkeep import clean_builtins
from _cellkeep.grade import classes, references

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_WIDE = object, BaseException, Exception, AssertionError, Warning
_substitutes: "dict[type, type]" = {}


class _Substitute(type):
    def __eq__(cls, other: object) -> bool:
        return original(cls) is original(other)

    def __hash__(cls) -> int:
        return type.__hash__(original(cls))


def is_wide(value: "Any") -> bool:
    if type(value) is not type:
        return False
    if value in _WIDE or not issubclass(value, BaseException):
        return value in _WIDE
    raised = references.proxy.usage.raised_in_try()
    bases = (base for name in raised for base in classes.BUILT_IN.get(name, object).__mro__)
    return value.__name__ in raised or value in bases


def narrowed(value: "Any") -> "Any":
    if not is_wide(value):
        return value
    if value not in _substitutes:
        _substitutes[value] = _Substitute(value.__name__, (value,), {"__module__": value.__module__})
    return _substitutes[value]


def original(value: "Any") -> "Any":
    is_substitute = type(value) is _Substitute and any(value is one for one in _substitutes.values())
    return value.__base__ if is_substitute else value
