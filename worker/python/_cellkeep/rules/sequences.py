"""Arrays and deques, whose reducers would copy all that they hold."""

import _cellkeep_snapshot as native

from _cellkeep import shield
from _cellkeep.rules import BATCH_LENGTH, Recipe, rule
from _cellkeep.rules.parts import blank

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

shield.protect(globals())


@rule("array.array", subclasses=True)
def save_array(array: "Any") -> Recipe:
    base = native.native_base(type(array))
    recipe = Recipe(new_array, type(array), base.typecode.__get__(array), base.__len__(array))
    return recipe.contents(array).fields_of(array)


def new_array(cls: type, typecode: str, length: int) -> object:
    base = native.native_base(cls)
    return base.__imul__(blank(cls, typecode, bytes(base(typecode).itemsize)), length)


def _batches(queue: "Any") -> "Iterator[list[object]]":
    base = native.native_base(type(queue))
    rest, done = base.__iter__(queue), 0
    while True:
        try:
            batch = native.take(rest, BATCH_LENGTH)
        except RuntimeError:
            # A thread or a reducer has changed it. As for a list, the rest is what now lies further on.
            batch, rest = list(base.__iter__(queue))[done:], iter(())
        if not batch:
            return
        done += len(batch)
        yield batch


@rule("collections.deque", subclasses=True)
def save_deque(queue: "Any") -> Recipe:
    bound = native.native_base(type(queue)).maxlen.__get__(queue)
    return Recipe(new_deque, type(queue), bound).members(extend_deque, _batches(queue)).fields_of(queue)


def new_deque(cls: type, bound: int | None) -> object:
    queue = blank(cls)
    native.native_base(cls).__init__(queue, (), bound)
    return queue


def extend_deque(queue: object, _start: int, *items: object) -> None:
    native.native_base(type(queue)).extend(queue, items)
