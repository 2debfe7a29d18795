"""The parts of saving classes and generators that are simpler in Python."""

import _abc  # type: ignore[import-not-found]

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.snapshot import provenance
from _cellkeep.snapshot.table import Recipe, name_of, process_state, rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _cellkeep.snapshot.table import Call

clean_builtins.protect(globals())

_registrations: "list[tuple[type, Any]]" = []
_token = -1


def _all_classes() -> list[type]:
    found: dict[int, type] = {}
    pending: list[type] = [object]
    while pending:
        cls = pending.pop()
        if id(cls) not in found:
            found[id(cls)] = cls
            pending += type.__subclasses__(cls)
    return list(found.values())


def name_type(cls: type) -> "tuple[Call]":
    """The steps for a C type that no module has under any name, such as that of a list's iterator."""
    return ((find_type, name_of(cls)),)


def find_type(name: str) -> type:
    found: list[type] = [
        cls for cls in _all_classes() if native.native_base(cls) is cls and name_of(cls) == name
    ]
    if len(found) != 1:
        raise native.CannotSave(f"{len(found)} types are called {name}")
    return found[0]


@rule("_abc._abc_data")
def save_abstract_caches(_: object) -> Recipe:
    return Recipe(new_abstract_caches)


def new_abstract_caches() -> object:
    return type(vars(native.lookup("abc", "ABC"))["_abc_impl"])()


def _registered(cls: type) -> list[type]:
    if type(native.class_namespace(cls).get("_abc_impl")).__name__ != "_abc_data":
        return []
    found = [reference() for reference in _abc._get_dump(cls)[0]]
    return sorted((virtual for virtual in found if virtual is not None), key=name_of)


def registry_steps(cls: type) -> "tuple[Call, ...]":
    return tuple((native.defer, register, virtual) for virtual in _registered(cls))


def register(cls: type, virtual: type) -> None:
    _abc._abc_register(cls, virtual)


@process_state("virtual subclasses", "abc")
def keep_registrations(_: object) -> "Call | None":
    """The session's classes that were registered with a library's abstract class."""
    global _token
    if _token != _abc.get_cache_token():
        _token = _abc.get_cache_token()
        _registrations[:] = [
            (cls, reference)
            for cls in native.library_classes("_abc_impl")
            for reference in _abc._get_dump(cls)[0]
            if (virtual := reference()) is not None and provenance.is_session_class(virtual)
        ]
    if not _registrations:
        return None
    return register_all, [(cls, virtual) for cls, weak in _registrations if (virtual := weak()) is not None]


def register_all(pairs: list[tuple[type, type]]) -> None:
    for cls, virtual in pairs:
        register(cls, virtual)


def _generator() -> "Any":
    yield from ()


async def _coroutine() -> None:
    pass


async def _async_generator() -> "Any":
    yield


def finished_generator(cls: type, name: str, qualified: str) -> object:
    samples = {"generator": _generator, "coroutine": _coroutine, "async_generator": _async_generator}
    made: Any = samples[cls.__name__]()
    made.__name__, made.__qualname__ = name, qualified
    try:
        # Closing would not do: in early releases of 3.12, one that had not started would keep its frame.
        (made.aclose() if cls.__name__ == "async_generator" else made).send(None)
    except StopIteration:
        return made
    raise native.CannotSave("it did not finish")
