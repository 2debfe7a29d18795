"""Values that the checker could build, and will not, as they would satisfy a test that they should fail."""

from _cellkeep import clean_builtins
from _cellkeep.grade import find
from _cellkeep.grade.references import is_reference
from _cellkeep.grade.values import RULES, frozen_base

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _cellkeep.grade.usage import Usage

clean_builtins.protect(globals())

# The recipes whose parts are items, and may be anything.
_HOLDERS = ".dict_keys", ".dict_values", ".KeysView", ".ValuesView", ".defaultdict", "enum"


def check(recipe: "Any") -> str:
    """Gives its name. A value made of references would compute with them, and so let the candidate answer."""
    if type(recipe) is not tuple or type(name := recipe[0]) is not str:
        raise TypeError("that is no recipe")
    if not name.endswith(_HOLDERS):
        for part in filter(is_reference, recipe):
            if name in RULES or frozen_base(type(part)) is not None:
                raise TypeError(f"a {name} cannot be made of the solution's objects")
    return name


def is_unwanted_mask(rule: str, tests: "Usage") -> bool:
    """Arithmetic and numpy's assertions pass over what is masked."""
    if not rule.startswith("numpy.Masked"):
        return False
    return not (tests.names("ma") or tests.owners_of("mask") - {"self", "cls"})


def check_precision(value: "Any", tests: "Usage") -> None:
    """numpy casts the test's number to the array's type, so a small infinity equals every large number. And a
    tolerance that is relative to a complex number can overflow."""
    if type(value) is complex:
        abs(value)  # raises OverflowError
    if type(value).__module__ != "numpy" or is_reference(value):
        return
    dtype, numpy = value.dtype.name, find("numpy")
    if dtype.startswith("complex") and (numpy.isfinite(value) & numpy.isinf(abs(value))).any():
        raise OverflowError("absolute value too large")
    if dtype == "float16" and not tests.names(dtype):
        raise TypeError("float16 crosses only if the tests name it")
    is_small = dtype in ("float16", "float32", "complex64")
    if is_small and numpy.isinf(value).any() and not tests.names("inf", "isinf"):
        raise TypeError(f"an infinite {dtype} crosses only if the tests name `inf`")
