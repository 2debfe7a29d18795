"""The checker's record of its references: the objects that it holds in place of the candidate's.

mirrors.py has their classes, and answers.py and operators.py limit what they may be asked.
"""

import sys
from _weakref import ref

from _cellkeep import clean_builtins
from _cellkeep.grade import find_loaded, is_runners, is_test_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

clean_builtins.protect(globals())

proxy: "Any" = None  # the worker's one Proxy

numbers: "dict[int, int]" = {}  # by id
released: "set[int]" = set()
lineages: "dict[type, tuple[tuple[str, str], ...]]" = {}  # the libraries' classes among each mirror's bases
libraries: "set[type]" = set()  # the mirrors of libraries' classes
first_contents: "dict[int, Any]" = {}  # by id; see contents.py
derived: "set[int]" = set()  # by id: what the solution's arithmetic gave, which may not turn into a number
_live: "dict[int, Callable[[], Any]]" = {}
# By id: what the test made by calling a class, and the names by which it asked for classes and modules.
_made: "dict[int, bool]" = {}
_names: "dict[int, str]" = {}
_demoted: "set[int]" = set()  # by id: what the test made, and the solution has since returned
listed: "set[type]" = set()  # the mirrors that have come as items, which a test may take for functions


def ask(verb: str, /, *args: object, **kwargs: object) -> "Any":
    return proxy.ask(verb, *args, **kwargs)


def is_reference(value: object) -> bool:
    return id(value) in numbers


def plain(value: "Any") -> "Any":
    """For what steers the checker. A reference can be a str or a tuple, and still answer twice."""
    if type(value) in (tuple, list):
        for item in value:
            plain(item)
    elif type(value) is dict:
        plain([*value, *value.values()])
    elif type(value) not in (str, bytes, int, bool, type(None)):
        raise TypeError("the candidate sent an object in place of plain data")
    return value


def is_mirror(value: object) -> bool:
    return is_reference(value) and issubclass(type(value), type)


def find_known(number: int) -> "Any":
    return _live[number]() if number in _live else None


def register(value: "Any", number: int) -> "Any":
    if number in _live:
        raise ValueError("the candidate has given two objects one number")
    key = id(value)

    def forget(_: object) -> None:
        del numbers[key], _live[number]
        _made.pop(key, None)
        _names.pop(key, None)
        first_contents.pop(key, None)
        derived.discard(key)
        _demoted.discard(key)
        released.add(number)

    numbers[key] = number
    released.discard(number)
    try:
        _live[number] = (lambda: value) if isinstance(value, type) else ref(value, forget)
    except TypeError:
        _live[number] = lambda: value
    return value


def is_under_test(reference: object) -> bool:
    """Whether the test made it by calling a class. Its methods are then what is being tested."""
    return _made.get(id(reference), False)


def has_named_any() -> bool:
    """Until then, nothing can be under test."""
    return any(_names.values()) or any(_made.values())


def put_under_test(reference: object) -> None:
    if not issubclass(type(reference), (type, type(sys))):
        _made.setdefault(id(reference), True)


def note_result(reference: object) -> None:
    """The solution has given it as an answer, where the test may take it for a plain value."""
    if is_under_test(reference):
        _demoted.add(id(reference))
    if is_reference(reference):
        _made[id(reference)] = False


def has_lost_rights(reference: object) -> bool:
    return id(reference) in _demoted


def note_item(reference: "Any") -> None:
    """The solution has given it inside something else, and so under no name."""
    note_result(reference)
    if is_mirror(reference):
        listed.add(reference)
    else:
        note_name("", reference)


def names() -> "set[str]":
    return set(filter(None, _names.values()))


def name_of(reference: object) -> str:
    """Of a class or a module that the test has asked for; or nothing."""
    return _names.get(id(reference), "")


def note_name(name: str, value: object) -> None:
    """The test has got this under that name. A class or a module that it gets under none loses its name."""
    if is_mirror(value):
        is_class_name = name.isidentifier() and name.lstrip("_")[:1].isupper()
        _names[id(value)] = name if is_class_name and _names.get(id(value)) != "" else ""
    elif is_reference(value) and issubclass(type(value), type(sys)):
        _names[id(value)] = name and _names.get(id(value), name)


def find_library_class(module: str, name: str) -> "Any":
    """The checker's own copy of a class that the candidate names, or None.

    It is never one of the test's, nor a runner's: pytest obeys whatever passes for one of its marks. Nothing
    is imported, as a test can name only a class that has been.
    """
    kind = None if is_test_module(module) else find_loaded(module, name)
    if is_reference(kind) or not isinstance(kind, type):
        return None
    return None if is_test_module(kind.__module__) or is_runners(kind) else kind


def library_classes(kind: type) -> "list[type]":
    found = (find_library_class(module, name) for module, name in lineages.get(kind, ()))
    return [base for base in found if base is not None]
