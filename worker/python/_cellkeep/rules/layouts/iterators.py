"""The iterators of itertools, `struct` and OrderedDict, saved by their members.

Python 3.14 has no reducers for itertools, and those of earlier versions do not keep every state.
"""

import itertools

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.rules import Recipe, rule
from _cellkeep.rules.helpers import blank
from _cellkeep.rules.layouts import WORD, Layout, numbers_at, since

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_STATE = since(12, "_state:P")
# Python 3.14 never sets it, and 3.14.7 removed it.
_FIRST_PASS = since(14, since(14, "", "_first_pass:i", patch=7), "first_pass:i")
_CHOICES = "pool:O indices:P result:O r:n stopped:i"

# For each type, its members and the arguments that make an empty one.
_KINDS: "dict[str, tuple[Layout, tuple[object, ...]]]" = {
    name: (Layout(members), arguments)
    for name, members, arguments in (
        ("accumulate", "total:O source:O function:O initial:O" + _STATE, ((),)),
        ("batched", "source:O size:n" + since(13, "strict:B"), ((), 1)),
        ("chain", "source:O active:O", ()),
        ("combinations", _CHOICES, ((),)),
        ("combinations_with_replacement", _CHOICES, ((),)),
        ("compress", "data:O selectors:O", ((), ())),
        ("count", "count:n long_count:O step:O", ()),
        ("cycle", "source:O saved:O index:n" + _FIRST_PASS, ((),)),
        ("dropwhile", "function:O source:O started:l", (None, ())),
        ("filterfalse", "function:O source:O", (None, ())),
        ("groupby", "source:O function:O target:O key:O value:O grouper:P" + _STATE, ((),)),
        ("islice", "source:O next:n stop:n step:n count:n", ((), 0)),
        ("pairwise", "source:O old:O" + since(13, "_result:P"), ((),)),
        ("permutations", "pool:O indices:P cycles:P result:O r:n stopped:i", ()),
        ("product", "pools:O indices:P result:O stopped:i", ()),
        ("repeat", "element:O count:n", (None,)),
        ("starmap", "function:O source:O", (None, ())),
        ("takewhile", "function:O source:O stopped:l", (None, ())),
        ("_grouper", "parent:O target:O", ()),
        ("_tee", "data:O index:i _weak:P" + _STATE, ((),)),
    )
}
_TEE_LINK = Layout("source:O count:i _running:i next:O values:P" + " _more:P" * 56)
_ORDERED_ITERATOR = Layout("kind:i mapping:O size:n version:L key:O _result:P")
_UNPACKER = Layout("layout:O _buffer:P source:O" + " _other:P" * 8 + " index:n")
_ZIP = Layout("_size:n active:n sources:O _result:P fill:O")


def _array_sizes(kind: str, state: "dict[str, Any]") -> dict[str, int]:
    if kind == "product":
        return {"indices": len(state["pools"])}
    if kind == "permutations":
        return {"indices": len(state["pool"]), "cycles": state["r"]}
    return {"indices": state["r"]} if "r" in state else {}


@rule(*(f"itertools.{kind}" for kind in _KINDS), subclasses=True)
def save_iterator(iterator: object) -> Recipe:
    kind = native.native_base(type(iterator)).__name__
    layout, arguments = _KINDS[kind]
    state = layout.read(iterator)
    sizes = _array_sizes(kind, state)
    arrays = {name: list(numbers_at(layout.get(iterator, name), "n", size)) for name, size in sizes.items()}
    if kind == "_grouper":
        is_current = _KINDS["groupby"][0].get(state["parent"], "grouper") == id(iterator)
        return Recipe(new_grouper).then(fill, state, {}).at_end(resume_grouper, is_current)
    # These arguments give the arrays their sizes.
    if kind == "product":
        arguments = ((),) * sizes["indices"]
    elif sizes:
        arguments = range(len(state["pool"])), state["r"]
    return Recipe(blank, type(iterator), *arguments).then(fill, state, arrays).fields_of(iterator)


def state_of(iterator: object) -> "dict[str, Any]":
    return _KINDS[native.native_base(type(iterator)).__name__][0].read(iterator)


def fill(iterator: object, state: "dict[str, Any]", arrays: dict[str, list[int]]) -> None:
    kind = native.native_base(type(iterator)).__name__
    layout = _KINDS[kind][0]
    if kind == "cycle" and "source" in state and "first_pass" not in state:
        # During the first pass the index is 0, or -1 from 3.14.7. A new one has the right one.
        state = state | {"index": layout.get(iterator, "index")}
    layout.write(iterator, state)
    for name, numbers in arrays.items():
        array = numbers_at(layout.get(iterator, name), "n", len(numbers))
        for index, number in enumerate(numbers):
            array[index] = number


def new_grouper() -> object:
    return next(itertools.groupby([None]))[1]


def resume_grouper(grouper: object, is_current: bool) -> None:
    if is_current:
        _KINDS["groupby"][0].set(_KINDS["_grouper"][0].read(grouper)["parent"], grouper=id(grouper))


def _tee_slots(link: object, count: int) -> range:
    start = id(link) + _TEE_LINK.members["values"][0]
    return range(start, start + count * WORD, WORD)


@rule("itertools._tee_dataobject")
def save_tee_link(link: object) -> Recipe:
    state = _TEE_LINK.read(link)
    values = [native.object_at(numbers_at(slot, "P")[0]) for slot in _tee_slots(link, state["count"])]
    return Recipe(type(link), (), [None] * len(values), None).then(fill_tee_link, state, values)


def fill_tee_link(link: object, state: "dict[str, Any]", values: list[object]) -> None:
    _TEE_LINK.write(link, state)
    for slot, value in zip(_tee_slots(link, len(values)), values, strict=True):
        native.store_object(slot, value)


@rule("itertools.zip_longest", subclasses=True)
def save_zip(iterator: object) -> Recipe:
    """Its tuple holds NULL for each source that has ended, and an empty source does as well."""
    state = _ZIP.read(iterator)
    sources = state.pop("sources")
    addresses = numbers_at(id(sources) + tuple.__basicsize__, "P", len(sources))
    state["sources"] = tuple(native.object_at(address) if address else iter(()) for address in addresses)
    state["active"] = state["active"] and len(sources)
    return Recipe(blank, type(iterator), *[()] * len(sources)).then(fill_zip, state).fields_of(iterator)


def fill_zip(iterator: object, state: "dict[str, Any]") -> None:
    _ZIP.write(iterator, state)


@rule("_struct.unpack_iterator")
def save_unpacker(unpacker: object) -> Recipe:
    state = _UNPACKER.read(unpacker)
    if "layout" not in state:
        return Recipe(native.lookup("_struct", "iter_unpack"), "B", b"")
    return Recipe(state["layout"].iter_unpack, state["source"]).then(resume_unpacker, state["index"])


def resume_unpacker(unpacker: object, index: int) -> None:
    _UNPACKER.set(unpacker, index=index)


@rule("builtins.odict_iterator")
def save_ordered_iterator(iterator: object) -> Recipe:
    """Its reducer would copy what is left."""
    state = _ORDERED_ITERATOR.read(iterator)
    if "mapping" in state and "key" in state:
        iterator.__reduce__()  # raises if the mapping has changed under it
    return Recipe(iter, native.lookup("_collections", "OrderedDict")().items()).at_end(resume_ordered, state)


def resume_ordered(iterator: object, state: "dict[str, Any]") -> None:
    if "mapping" in state:
        fresh = native.lookup("_collections", "OrderedDict").__iter__(state["mapping"])
        state["version"] = _ORDERED_ITERATOR.get(fresh, "version")
    _ORDERED_ITERATOR.write(iterator, state)
