"""What a reference holds, as a plain value. It stands until the test next changes something."""

from collections import deque

from _cellkeep import clean_builtins
from _cellkeep.grade import (
    references,
)
from _cellkeep.grade.references import ask, is_reference, is_under_test, library_classes, lineages, numbers
from _cellkeep.grade.values import frozen_base, frozen_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

clean_builtins.protect(globals())

CONTAINERS = list, dict, set, bytearray, deque
_MISSING = object()


def container_base(kind: type) -> "Any":
    """The built-in container that the class is said to inherit from, and may pass for; or None."""
    bases = {base for said in library_classes(kind) for base in CONTAINERS if issubclass(said, base)}
    # No real class can. It would pass for one, and be read as another.
    if len(bases) > 1:
        raise TypeError("a class of the solution's claims to be two kinds of container")
    return next(iter(bases), None)


def is_container(value: object) -> bool:
    return issubclass(type(value), CONTAINERS)


def standing_answers() -> "dict[tuple[int, str], Any]":
    """They lapse at an action, and when the test changes a container that has crossed."""
    proxy = references.proxy
    if proxy.answers and not proxy.is_asking and not proxy.is_busy and proxy.links.has_plain_change():
        proxy.answers.clear()
        proxy.sizes.clear()
    answers: dict[tuple[int, str], Any] = proxy.answers
    return answers


def ask_once(ours: object, what: str, verb: str, *args: object) -> "Any":
    """Otherwise each of a test's checks could get the answer that suits it."""
    proxy, key = references.proxy, (numbers[id(ours)], what)
    with proxy.turn:
        if key not in standing_answers():
            proxy.answers[key] = ask(verb, *args)
        return proxy.answers[key]


def contents_of(value: object) -> "Any":
    """As a plain value, or else NotImplemented."""
    if not is_reference(value):
        return value
    if (frozen := frozen_value(value)) is not None:
        return frozen
    # Only a container is read again. A number could be another guess after each call.
    first = references.first_contents.get(id(value))
    if first is not None and not is_container(first):
        return first
    contents = ask_once(value, "contents", "contents", value) if lineages.get(type(value)) else NotImplemented
    if is_container(contents) and not is_reference(contents):
        references.first_contents[id(value)] = []
        return contents
    if first is not None:
        raise TypeError(f"a {type(value).__name__} of the solution's has stopped being a container")
    if contents is None or is_reference(contents) or id(value) in references.derived:
        contents = NotImplemented
    if not is_under_test(value):
        contents = references.first_contents[id(value)] = (
            contents if type(contents).__hash__ else NotImplemented
        )
    return contents


def check_size(ours: object, size: int) -> None:
    """Otherwise a result could have the right length, and no item for a loop to check."""
    if references.proxy.sizes.setdefault(numbers[id(ours)], size) != size:
        raise AssertionError(f"the length of a {type(ours).__name__} is not the number of its items")


def checked_items(ours: object, items: object) -> "list[Any]":
    if type(items) is not list:
        raise TypeError("the candidate sent no list of items")
    check_size(ours, len(items))
    return items[:]  # which is not linked


def read_member(owner: object, member: "Any") -> "Any":
    """Binds a built-in class's member to the contents. That fails if they are of another class."""
    if frozen_base(type(owner)) is not None:
        return member.__get__(owner)
    bound = member.__get__(contents := contents_of(owner))
    check_size(owner, len(contents))
    return bound


def value_of(owner: object, key: object, otherwise: "Callable[[], Any]") -> "Any":
    """A subclass of dict is asked only for a key that it lacks. It may have `__missing__`, or ignore case."""
    value = _MISSING if type(key).__hash__ is None else read_member(owner, dict.get)(key, _MISSING)
    return otherwise() if value is _MISSING else value
