"""The objects of `typing` whose reducers only name a global, and forward references."""

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.snapshot.table import Recipe, by_fields, rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_VARIANCES = ("covariant", "contravariant", "infer_variance")

by_fields("typing.NewType")


@rule("typing.TypeVar", "typing.ParamSpec", "typing.TypeVarTuple", "typing.TypeAliasType")
def save_parameter(value: "Any") -> Recipe:
    cls = type(value)
    if native.native_base(cls) is object:
        return Recipe(object.__new__, cls).fields_of(value)
    variances = [name for name in _VARIANCES if getattr(value, f"__{name}__", False)]
    recipe = Recipe(new_parameter, cls, value.__name__, *variances)
    return recipe.then(native.fill_parameter, native.parameter_parts(value)).fields_of(value)


def new_parameter(cls: type, name: str, *variances: str) -> object:
    return cls(name, None) if cls.__name__ == "TypeAliasType" else cls(name, **dict.fromkeys(variances, True))


@rule("typing.ParamSpecArgs", "typing.ParamSpecKwargs")
def save_parameter_part(part: "Any") -> Recipe:
    return Recipe(type(part), part.__origin__)


@rule("annotationlib.ForwardRef")
def save_forward_reference(reference: object) -> Recipe:
    return Recipe(type(reference), "").then(fill_forward_reference, native.fields(reference))


def fill_forward_reference(reference: object, fields: "dict[Any, object]") -> None:
    """Patch releases of 3.14 add slots for caches. Each release keeps those that it has."""
    native.set_fields(reference, {slot: fields[slot] for slot in native.fields(reference) if slot in fields})
