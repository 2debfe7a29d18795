"""Arrays, deques, finalizers and other values of the standard library that need only a short rule."""

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.rules import BATCH_LENGTH, CannotSave, Recipe, by_fields, rule
from _cellkeep.rules.helpers import Lazy, blank, require
from _cellkeep.snapshot import provenance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

clean_builtins.protect(globals())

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


@rule("array.array", subclasses=True)
def save_array(array: "Any") -> Recipe:
    """Its reducer would copy all that it holds."""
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
    """Its reducer would copy all that it holds."""
    bound = native.native_base(type(queue)).maxlen.__get__(queue)
    return Recipe(new_deque, type(queue), bound).members(extend_deque, _batches(queue)).fields_of(queue)


def new_deque(cls: type, bound: int | None) -> object:
    queue = blank(cls)
    native.native_base(cls).__init__(queue, (), bound)
    return queue


def extend_deque(queue: object, _start: int, *items: object) -> None:
    native.native_base(type(queue)).extend(queue, items)


@rule("builtins.sentinel")
def save_sentinel(marker: "Any") -> Recipe:
    """Its reducer only names a global."""
    return Recipe(new_sentinel, type(marker), marker.__name__, repr(marker), marker.__module__)


def new_sentinel(cls: "Any", name: str, shown: str, module: object) -> object:
    marker = cls(name, repr=shown)
    marker.__module__ = module
    return marker


@rule("builtins.frozendict", subclasses=True)
def save_frozen_dict(mapping: "Any") -> Recipe:
    pairs = list(native.native_base(type(mapping)).items(mapping))
    recipe = Recipe(blank, type(mapping), pairs).fields_of(mapping)
    is_plain = all(type(key) in provenance.PLAIN for key, _ in pairs)
    return recipe if is_plain else recipe.at_end(check_frozen_keys, len(pairs))


def check_frozen_keys(mapping: "Any", count: int) -> None:
    """A key that leads back to it may have been hashed before it was whole, and it cannot be filled again."""
    base = native.native_base(type(mapping))
    if sum(base.__contains__(mapping, key) for key in base.keys(mapping)) != count:
        raise CannotSave("some of its keys cannot be found, as they were not whole when it was made")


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
    if any(map(provenance.is_session_code, (function, *arguments, *keywords.values()))):
        return True
    if native.library_path(target) is not None:
        return False
    return _package_of(function) != _package_of(type(target)) or native.can_save(finalizer)


def finalizers_of_saved(registry: "dict[Any, Any]") -> Lazy:
    """Few are held by a variable. Which of their objects are saved is known only after the variables."""
    return Lazy(lambda: Recipe(list, list(filter(_outlives_restore, list(registry)))))
