"""Classes, exceptions, and the instances of classes that both workers have."""

import builtins
from _io import BytesIO

from _cellkeep import clean_builtins
from _cellkeep.grade import find, find_loaded, instructions, is_test_module, text_of
from _cellkeep.grade.values import Rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_DATA = bool, int, float, complex, str, bytes, bytearray, list, tuple, set, frozenset, dict, range, slice
BUILT_IN: "dict[str, type]" = {
    kind.__name__: kind
    for kind in (type(None), object, *_DATA, *vars(builtins).values())
    if isinstance(kind, type) and (kind in (type(None), object, *_DATA) or issubclass(kind, BaseException))
}


def special(names: str) -> "frozenset[str]":
    return frozenset(f"__{name}__" for name in names.split())


COMPARISONS = special("eq ne lt le gt ge")
_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or"
ARITHMETIC = special(" ".join(f"{name} r{name} i{name}" for name in _BINARY.split()))
IN_PLACE = special(" ".join(f"i{name}" for name in _BINARY.split()))
# The special methods that can be used on an object of the other worker's.
OPERATORS = (
    COMPARISONS
    | ARITHMETIC
    | special(
        "bool hash str repr format bytes fspath int float complex index round neg pos abs invert len "
        "contains iter next reversed getitem setitem delitem missing call init get set delete set_name "
        "enter exit aiter anext aenter aexit"
    )
)

# What built-in exceptions keep outside both `args` and their dict.
_EXCEPTION_FIELDS = "errno", "strerror", "filename", "filename2", "name", "path"
SLOT = type(slice.start)
_METHODS = type(find), staticmethod, classmethod
_DELEGATING = special("getattr getattribute")

_records: "dict[tuple[str, tuple[str, ...]], Any]" = {}
_plain: "dict[type, bool]" = {}


def is_built_in(kind: type) -> bool:
    return BUILT_IN.get(kind.__name__) is kind


def is_plain(kind: type) -> bool:
    """Whether its instances are no more than their attributes, and are neither called nor used up."""
    if kind not in _plain:
        own = {kind.__module__, "abc", "typing", "collections.abc"}
        _plain[kind] = not any(
            {"__call__", "__next__", "_member_map_", *_DELEGATING} & vars(base).keys()
            or (base.__module__ not in own and _is_library(base))
            for base in kind.__mro__[:-1]
        )
    return _plain[kind]


def delegates(kind: type) -> bool:
    """Whether its own code looks attributes up by name, as a wrapper's does."""
    return any(type(vars(base).get(name)) is type(find) for base in kind.__mro__ for name in _DELEGATING)


def is_constant(kind: type, name: str) -> bool:
    """Whether the class has a value of this name that it counts on, and that is no default of a field's."""
    value = lookup(kind, name)
    if value is None or hasattr(type(value), "__get__") or name in getattr(kind, "__dataclass_fields__", ()):
        return False
    uses = _uses(kind, name)
    return "STORE_ATTR" not in uses and (name.isupper() or "LOAD_ATTR" in uses)


def is_method(kind: type, name: str) -> bool:
    """And one that the class never replaces."""
    return type(lookup(kind, name)) in _METHODS and "STORE_ATTR" not in _uses(kind, name)


def is_computed(kind: type, name: str) -> bool:
    """As by a `cached_property`, which an attribute of the instance's would hide."""
    form = type(lookup(kind, name))
    is_hidden = hasattr(form, "__get__") and not hasattr(form, "__set__") and not hasattr(form, "__delete__")
    return is_hidden and form not in _METHODS and not callable(lookup(kind, name))


def own_dict(value: object) -> object:
    """That of an instance's attributes, if it has one; or else something that is no dict."""
    has_one = type(value).__dictoffset__ != 0 and not issubclass(type(value), type)
    try:
        return object.__getattribute__(value, "__dict__") if has_one else NotImplemented
    except AttributeError:
        return NotImplemented


def _uses(kind: type, name: str) -> "set[str]":
    """The instructions by which the class's own code refers to the name."""
    members = (member for base in kind.__mro__ for member in vars(base).values())
    parts = (part for member in members for part in describe_member(member)[1])
    codes = [part.__code__ for part in parts if type(part) is type(find)]
    for code in codes:
        codes += (inner for inner in code.co_consts if type(inner) is type(code))
    return {step.opname for code in codes for step in instructions(code) if step.argval == name}


def _is_library(kind: type) -> bool:
    return not is_test_module(kind.__module__) and kind.__module__ != "solution"


def lookup(kind: type, name: str) -> "Any":
    """A class's attribute, without calling its `__get__`; or None."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def operators_of(kind: type) -> "tuple[str, ...]":
    """The special methods that it has beyond `object`'s."""
    return tuple(OPERATORS & {name for base in kind.__mro__[:-1] for name in vars(base)})


def describe_member(value: "Any") -> "tuple[str, tuple[Any, ...]]":
    """An attribute of a test's class, for stand_ins.py."""
    if type(value) is property:
        return "property", (value.fget, value.fset, value.fdel)
    if type(value) in (staticmethod, classmethod):
        return type(value).__name__, (value.__func__,)
    if type(value) is find_loaded("functools", "cached_property"):
        return "cached", (value.func, value.attrname)
    return "data", (value,)


def field_names(dataclass: "Any") -> "tuple[str, ...]":
    """Raises AttributeError for any other class or instance."""
    if not hasattr(dataclass, "__dataclass_fields__"):
        raise AttributeError("__dataclass_fields__")
    return tuple(field.name for field in find("dataclasses", "fields")(dataclass))


def make_fields(*names: str) -> "Any":
    """What `is_dataclass`, `fields` and `asdict` look for in a class."""
    return find("dataclasses", "make_dataclass")("Fields", names).__dataclass_fields__


def _record_class(name: str, fields: "tuple[str, ...]") -> "Any":
    if (name, fields) not in _records:
        _records[name, fields] = find("collections", "namedtuple")(name, fields, rename=True)
    return _records[name, fields]


def make_record(name: str, fields: "tuple[str, ...]", items: "tuple[Any, ...]") -> "Any":
    # A field that can be called would be a method of the sender's choosing.
    if len(fields) != len(items) or not name.isidentifier() or any(map(callable, items)):
        return items
    return _record_class(name, fields)._make(items)


def pickle(value: object) -> "bytes | None":
    try:
        return bytes(find("_pickle", "dumps")(value))
    except Exception:
        return None


def pickle_with_parts(value: object) -> "tuple[bytes | None, list[object]]":
    """Also gives the objects in it that are not built-in data."""
    parts: list[object] = []

    class Pickler(find("_pickle", "Pickler")):  # type: ignore[misc]
        def reducer_override(self, part: object) -> "Any":
            parts.append(part)
            return NotImplemented

    try:
        Pickler(stream := BytesIO()).dump(value)
        return bytes(stream.getvalue()), parts
    except Exception:
        return None, []


def build_exception(kind: "type[BaseException]", args: "tuple[Any, ...]", text: str) -> BaseException:
    """Runs no `__init__` but a built-in class's."""
    base: Any = next(filter(is_built_in, kind.__mro__))
    failure: BaseException = base.__new__(kind, *args)
    try:
        base.__init__(failure, *args)
    except TypeError:
        BaseException.__init__(failure, *args)
    if kind is base and text_of(failure) != text:
        failure.args = (text,)
    return failure


def describe_exception(failure: BaseException) -> "tuple[tuple[Any, ...], list[Any]]":
    """Its args and its text; and as its contents, what `raise … from` sets, its notes and attributes."""
    found = attributes(failure)
    for name in _EXCEPTION_FIELDS:
        if (
            type(getattr(type(failure), name, None)) is SLOT
            and (value := getattr(failure, name, None)) is not None
        ):
            found[name] = value
    return (failure.args, text_of(failure)), [
        failure.__cause__,
        failure.__suppress_context__,
        tuple(note for note in getattr(failure, "__notes__", ()) if type(note) is str),
        *found,
        *found.values(),
    ]


def fill_exception(
    failure: BaseException, cause: "Any", is_alone: object, notes: "Any", found: "dict[str, Any]"
) -> None:
    failure.__cause__, failure.__suppress_context__ = cause, is_alone is True
    if notes:
        failure.__notes__ = list(notes)
    for name, value in found.items():
        _set_attribute(failure, name, value)


def attributes(instance: object) -> "dict[str, Any]":
    state: Any = object.__getstate__(instance)
    parts = state if isinstance(state, tuple) else (state,)
    return {name: value for part in parts if part for name, value in part.items() if name[:2] != "__"}


def as_dict(contents: "list[Any]") -> "dict[str, Any]":
    half = len(contents) // 2
    # A subclass of str could hash in one way when it is checked, and in another when it is stored.
    if any(type(name) is not str for name in contents[:half]):
        raise TypeError("an attribute's name is not a str")
    return dict(zip(contents[:half], contents[half:], strict=True))


def _read_instance(instance: object) -> "list[Any]":
    found = attributes(instance)
    return [*found, *found.values()]


def _write_instance(instance: object, contents: "list[Any]") -> None:
    old, new = attributes(instance), as_dict(contents)
    for name in old.keys() - new.keys():
        object.__delattr__(instance, name)
    for name, value in new.items():
        if name not in old or old[name] is not value:
            _set_attribute(instance, name, value)


def _set_attribute(instance: object, name: str, value: object) -> None:
    """Past any property of the same name."""
    if type(lookup(type(instance), name)) is SLOT:
        object.__setattr__(instance, name, value)
    else:
        vars(instance)[name] = value


INSTANCE = Rule(tuple, object, _read_instance, _write_instance)
