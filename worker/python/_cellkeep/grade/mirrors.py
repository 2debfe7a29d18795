"""The classes of references. Each class of the candidate's has a mirror, which is a real class here.

So `isinstance`, `except` and subclassing work.
"""

import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import classes, find, find_loaded, is_runners, is_test_file, references
from _cellkeep.grade.answers import copy_of, get_attribute, narrow
from _cellkeep.grade.contents import checked_items
from _cellkeep.grade.offers import without_test_names
from _cellkeep.grade.operators import (
    WAYS,
    container_operators,
    forward,
    from_contents,
    implied_operators,
    local_operator,
)
from _cellkeep.grade.references import (
    ask,
    is_mirror,
    is_reference,
    libraries,
    library_classes,
    lineages,
    name_of,
    note_name,
    put_under_test,
    register,
)
from _cellkeep.grade.spelling import calls_a_class
from _cellkeep.grade.values import FROZEN, frozen_base, rule_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType, ModuleType
    from typing import Any
else:
    ModuleType = type(sys)

clean_builtins.protect(globals())

_LOCAL = classes.special("traceback cause context suppress_context notes spec loader")
_NOT_SENT = classes.special("classcell classdictcell orig_bases annotate_func")
_FROZEN_BY_NAME = {("builtins", base.__name__): base for base in FROZEN}
_CONTAINERS = "builtins.list", "builtins.dict", "collections.Mapping"


class Member:
    """An attribute of the candidate's class. It is in the mirror for `super()` and `mock.patch` to find."""

    def __init__(self, owner: type, name: str, way: "Any" = None) -> None:
        self.owner, self.name, self.way = owner, name, way or WAYS.get(name)

    def __call__(self, *args: object) -> "Any":
        """CPython calls a class's `__get__` without binding it."""
        return forward(self.owner, self.name, *args)

    def __get__(self, instance: object, kind: "type | None" = None) -> "Any":
        owner, name, way = self.owner, self.name, self.way
        if way is not None:
            if instance is None:
                return lambda *args, **kwargs: way(owner, name, *args, **kwargs)
            return local_operator(instance, name) or from_contents(
                instance, name, lambda *args, **kwargs: way(owner, name, instance, *args, **kwargs)
            )
        user: Any = kind if instance is None else instance
        bases = (kind or type(instance)).__mro__
        if next(base for base in bases if name in _own_members(base)) is owner:
            return get_attribute(user, name)
        return narrow(user, name, ask("inherited", owner, name, instance, kind))


_own_members = vars(type)["__dict__"].__get__


class Mirror(type):
    def __new__(
        mcs, name: str, bases: "tuple[type, ...]", body: "dict[str, Any]", **options: object
    ) -> "Any":
        """A test is subclassing one of the solution's classes. The new class is the candidate's too."""
        if any(is_runners(base) for base in bases if type(base) is not Mirror):
            raise TypeError(
                "a class of tests cannot inherit from the solution, which could then judge itself"
            )
        body["__qualname__"] = without_test_names(body.get("__qualname__", name))
        members = {key: classes.describe_member(value) for key, value in body.items() if key not in _NOT_SENT}
        number = ask("subclass", name, bases, members, options)
        local = {
            key: value
            for key, value in body.items()
            if key.startswith("__") or type(value) is type(get_attribute)
        }
        local.pop("__slots__", None)
        kind = type.__new__(mcs, name, bases, local)
        for key in body.keys() - local.keys() - {"__slots__"}:
            type.__setattr__(kind, key, Member(kind, key))
        references.proxy.offers.note_methods(kind, members.values())
        lineages[kind] = tuple(pair for base in bases for pair in lineages.get(base, ()))
        note_name(name.title(), register(kind, int(number)))
        return kind

    def __init__(cls, *_: object, **__: object) -> None:
        pass

    def __call__(cls, /, *args: object, **kwargs: object) -> "Any":
        made = ask("call", cls, *args, **kwargs)
        if is_reference(made) and _is_construction(cls, sys._getframe(1)):
            put_under_test(made)
        return made

    def __getattr__(cls, name: str) -> "Any":
        return ask("getattr", cls, name) if name == "__members__" else get_attribute(cls, name)

    def __setattr__(cls, name: str, value: object) -> None:
        # mock.patch puts back what it found in the mirror.
        ask("restore", cls, name) if type(value) is Member else ask("setattr", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        ask("delattr", cls, name)

    def __instancecheck__(cls, value: object) -> bool:
        return is_reference(value) and (issubclass(type(value), cls) or ask("isinstance", value, cls) is True)

    def __bool__(cls) -> bool:
        return True

    def __iter__(cls) -> "Any":
        return iter(checked_items(cls, ask("list", cls)))

    def __len__(cls) -> int:
        return len(checked_items(cls, ask("list", cls)))

    def __getitem__(cls, key: object) -> "Any":
        item = ask("getitem", cls, key)
        if type(item).__name__ in ("GenericAlias", "_GenericAlias"):
            item = cls
        if is_mirror(item):
            references.note_item(item)
        return item


def _is_construction(kind: type, caller: "FrameType") -> bool:
    """Whether a test is calling the class, and knows that it is one."""
    if not (name := name_of(kind)) or not is_test_file(caller.f_code.co_filename):
        return False
    return kind not in references.listed or calls_a_class(caller, name)


def unpickle(data: bytes) -> "Any":
    return ask("invoke", "pickle", "loads", data)


class Reference:
    def __getattr__(self, name: str) -> "Any":
        return get_attribute(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _LOCAL:
            object.__setattr__(self, name, value)
        else:
            ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        ask("delattr", self, name)

    def __dir__(self) -> "list[str]":
        return [str(name) for name in ask("invoke", "builtins", "dir", self)]

    def __repr__(self) -> str:
        return str(ask("invoke", "builtins", "repr", self))

    def __copy__(self) -> "Any":
        return copy_of(self, "copy")

    def __deepcopy__(self, _: object) -> "Any":
        return copy_of(self, "deepcopy")

    def __reduce_ex__(self, protocol: object) -> "Any":
        return unpickle, (ask("invoke", "pickle", "dumps", self, protocol),)

    @property
    def __dict__(self) -> "Any":  # type: ignore[override]
        return ask("getattr", self, "__dict__")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this too. Of plain values, a reference passes only for a container."""
        kind = type(self)
        return next((base for base in library_classes(kind) if _passes_for(kind, base)), kind)


def _passes_for(kind: type, base: type) -> bool:
    if issubclass(kind, BaseException) or hasattr(base, "denominator"):
        return False
    is_library = kind in libraries and base.__module__ != "builtins"
    if frozen_base(kind) is not None:
        return is_library and issubclass(kind, tuple) and issubclass(base, tuple)
    rule = rule_for(base)
    return base in (list, dict, set) or (is_library and (rule is None or rule.name in _CONTAINERS))


class RemoteModule(ModuleType):
    def __getattr__(self, name: str) -> "Any":
        if name == "__all__":
            return references.proxy.public_names(self)
        return get_attribute(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _LOCAL or name in ("__path__", "__package__"):
            vars(self)[name] = value
            return
        vars(self).pop(name, None)  # see `show_attribute`
        # The import system has bound a submodule in the candidate already.
        if type(value) is not RemoteModule or value.__name__ != f"{self.__name__}.{name}":
            ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        vars(self).pop(name, None)
        ask("delattr", self, name)

    __dir__ = Reference.__dir__
    __doc__ = property(lambda self: get_attribute(self, "__doc__"))


def show_attribute(owner: object, name: str) -> None:
    """Until it is next set. monkeypatch restores only what it finds in a module's own dict."""
    if type(owner) is RemoteModule and hasattr(owner, name):
        vars(owner)[name] = getattr(owner, name)


def make_module(number: int, name: str) -> "Any":
    module = RemoteModule(name)
    del vars(module)["__doc__"]
    return register(module, number)


def known_exception(module: str, name: str) -> "Any":
    kind = references.find_library_class(module, name)
    if kind is None or not issubclass(kind, BaseException):
        return None
    return kind if classes.is_built_in(kind) or issubclass(kind, Exception) else None


def _is_one_kind_of_error(bases: "list[type]") -> bool:
    reals = {
        kind
        for base in bases
        for kind in base.__mro__
        if issubclass(kind, BaseException) and not is_reference(kind)
    }
    return not reals or any(reals.issubset(kind.__mro__) for kind in reals)


def _real_base(module: str, name: str) -> "Any":
    """The checker's own class, where C code would accept nothing else."""
    if (module, name) == ("datetime", "tzinfo"):
        return find(module, name)
    return known_exception(module, name) or _FROZEN_BY_NAME.get((module, name))


def _choose_bases(parents: "list[type]", reals: "Iterable[Any]") -> "list[type]":
    """An exception with many bases would satisfy every `raises`, so it keeps only the first kind."""
    bases: list[type] = []
    for base in *(parents or [Reference]), *(real for real in reals if type(real) is type):
        if not any(issubclass(other, base) for other in bases) and _is_one_kind_of_error([*bases, base]):
            bases.append(base)
    return bases


def make_mirror(
    number: int,
    names: "tuple[str, str, str]",
    parents: "tuple[type, ...]",
    members: "tuple[str, ...]",
    lineage: "tuple[tuple[str, str], ...]",
) -> "Any":
    """`lineage` begins with the class itself if that is a library's."""
    module, name, qualname = names
    reals = (_real_base(*pair) for pair in lineage)
    bases = _choose_bases([parent for parent in parents if type(parent) is Mirror], reals)
    kind = type.__new__(Mirror, name, tuple(bases), {"__module__": module, "__qualname__": qualname})
    lineages[kind] = lineage
    for member in *members, *container_operators(kind):
        if member in WAYS or not member.startswith(("__", "pytest", "_pytest")):
            type.__setattr__(kind, member, Member(kind, member))
    for member, way in implied_operators(kind).items():
        type.__setattr__(kind, member, Member(kind, member, way))
    # Python calls these to compare two times, so they are operators.
    for member in (
        ("utcoffset", "dst", "tzname") if issubclass(kind, find_loaded("datetime", "tzinfo") or ()) else ()
    ):
        type.__setattr__(kind, member, Member(kind, member, forward))
    # `Future.result`, for one, takes a false exception for none.
    if issubclass(kind, BaseException):
        type.__setattr__(kind, "__bool__", lambda _: True)
    type.__setattr__(kind, "__doc__", Member(kind, "__doc__"))
    if lineage[:1] == ((module, qualname),):
        libraries.add(kind)
    for base in library_classes(kind):
        # A Fraction would ask a Rational for the two sides of a comparison.
        if base.__module__ in ("collections.abc", "numbers") and not hasattr(base, "denominator"):
            base.register(kind)  # type: ignore[attr-defined]
    return register(kind, number)


def make_reference(number: int, kind: "Any", value: object) -> "Any":
    """`value` is that of a subclass of str, int or the like."""
    if type(kind) is not Mirror or issubclass(kind, BaseException):
        raise TypeError("that is no class of the candidate's")
    base = frozen_base(kind)
    if base is not None and type(value) is not base:
        raise TypeError(f"a {base.__name__} has no value")
    new: Any = (base or object).__new__
    return register(new(kind) if base is None else new(kind, value), number)
