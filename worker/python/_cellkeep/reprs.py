"""The beginning of a large container's repr, at a cost that does not grow with the container."""

from collections.abc import Iterator
from typing import Any

_BRACKETS: dict[type, tuple[str, str]] = {
    list: ("[", "]"),
    tuple: ("(", ")"),
    dict: ("{", "}"),
    set: ("{", "}"),
    frozenset: ("frozenset({", "})"),
}


def _pieces(value: Any, length: int, enclosing: set[int]) -> Iterator[str]:
    kind = type(value)
    if kind not in _BRACKETS or not value:
        yield repr(value[: length + 1] if kind is str or kind is bytes else value)
        return
    opening, closing = _BRACKETS[kind]
    if id(value) in enclosing:
        yield f"{opening}...{closing}"
        return
    enclosing.add(id(value))
    yield opening
    for index, item in enumerate(value.items() if kind is dict else value):
        if index:
            yield ", "
        if kind is dict:
            yield from _pieces(item[0], length, enclosing)
            yield ": "
        yield from _pieces(item[1] if kind is dict else item, length, enclosing)
    yield ",)" if kind is tuple and len(value) == 1 else closing
    enclosing.remove(id(value))


def beginning(value: object, length: int) -> str:
    """All of the repr, or more than `length` characters of it."""
    pieces = []
    size = 0
    for piece in _pieces(value, length, set()):
        pieces.append(piece)
        size += len(piece)
        if size > length:
            break
    return "".join(pieces)
