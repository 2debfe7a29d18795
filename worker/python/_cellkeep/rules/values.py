"""Small values of the standard library."""

import _cellkeep_snapshot as native

from _cellkeep import shield
from _cellkeep.rules import Recipe, by_fields, rule
from _cellkeep.rules.layouts import Layout
from _cellkeep.rules.parts import Part, blank, require
from _cellkeep.snapshot import provenance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

shield.protect(globals())

_ORDERED_ITERATOR = Layout("kind:i mapping:O size:n version:L key:O _result:P")
_UNPACKER = Layout("layout:O _buffer:P source:O" + " _other:P" * 8 + " index:n")

# Their reducers copy them and drop their attributes, or refuse.
by_fields("collections.Counter")
by_fields(
    *(f"codecs.Stream{kind}" for kind in ("Reader", "Writer", "ReaderWriter", "Recoder")), subclasses=True
)


@rule("random.SystemRandom", subclasses=True)
def save_system_random(generator: object) -> Recipe:
    return Recipe(blank, type(generator)).fields_of(generator)


@rule("_struct.Struct", subclasses=True)
def save_struct(layout: "Any") -> Recipe:
    return Recipe(new_struct, type(layout), layout.format).fields_of(layout)


def new_struct(cls: type, format: str) -> object:
    layout = blank(cls, format)
    native.native_base(cls).__init__(layout, format)
    return layout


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


@rule("weakref.finalize", subclasses=True)
def save_finalizer(finalizer: "Any") -> Recipe:
    recipe = Recipe(blank, type(finalizer)).fields_of(finalizer)
    parts = finalizer.peek()
    return recipe if parts is None else recipe.then(arm_finalizer, *parts, finalizer.atexit)


def arm_finalizer(
    finalizer: "Any", target: object, function: object, arguments: "Any", keywords: "Any", atexit: bool
) -> None:
    require(target)
    native.lookup("weakref", "finalize").__init__(finalizer, target, function, *arguments, **keywords)
    finalizer.atexit = atexit


def _package_of(definition: object) -> str:
    return str(getattr(definition, "__module__", None)).partition(".")[0]


def _outlives_restore(finalizer: "Any") -> bool:
    """A library's own object comes back with its import, and so do the finalizers that the import gave it.

    If a library's finalizer for one of its instances cannot be saved, it frees what ends with the process.
    """
    if (parts := finalizer.peek()) is None or not native.is_saved(parts[0]):
        return False
    target, function, arguments, keywords = parts
    if any(map(provenance.is_sessions, (function, *arguments, *keywords.values()))):
        return True
    if native.library_path(target) is not None:
        return False
    return _package_of(function) != _package_of(type(target)) or native.can_save(finalizer)


def finalizers_of_saved(registry: "dict[Any, Any]") -> Part:
    """Few are held by a variable. Which of their objects are saved is known only after the variables."""
    return Part(lambda: Recipe(list, list(filter(_outlives_restore, list(registry)))))
