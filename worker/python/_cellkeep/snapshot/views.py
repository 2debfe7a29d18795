"""Objects that look at another: views, iterators, weak references and wrappers. Each stays tied to it."""

import _weakref
import gc

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.snapshot.reduce import construct, reduced
from _cellkeep.snapshot.table import Recipe, name_of, rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_referents = gc.get_referents
_Proxy = type(vars(type))


@rule("builtins.mappingproxy")
def save_proxy(proxy: object) -> Recipe:
    return Recipe(new_proxy, *_referents(proxy))


def new_proxy(mapping: "Any") -> object:
    return _Proxy(mapping)


def _dict_class(mapping: object) -> "Any":
    """A frozendict has the views and the iterators of a dict."""
    base = native.native_base(type(mapping))
    return base if name_of(base) == "builtins.frozendict" else dict


@rule(*(f"builtins.{kind}_{part}" for kind in ("dict", "odict") for part in ("keys", "values", "items")))
def save_dict_view(view: object) -> Recipe:
    kind, _, part = type(view).__name__.partition("_")
    (mapping,) = _referents(view)
    cls = native.lookup("_collections", "OrderedDict") if kind == "odict" else _dict_class(mapping)
    return Recipe(getattr(cls, part), mapping)


def _advanced(iterator: "Any", steps: int) -> "Any":
    for _ in range(steps):
        next(iterator)
    return iterator


def dict_iterator(mapping: "Any", part: str, backwards: bool) -> "Any":
    view = getattr(_dict_class(mapping), part)(mapping)
    return reversed(view) if backwards else iter(view)


@rule(*(f"builtins.dict_{way}{part}iterator" for way in ("", "reverse") for part in ("key", "value", "item")))
def save_dict_iterator(iterator: "Any") -> Recipe:
    name = type(iterator).__name__.removeprefix("dict_").removesuffix("iterator")
    kind = name.removeprefix("reverse") + "s", name.startswith("reverse")
    recipe = Recipe(dict_iterator, {}, *kind)
    mappings = [found for found in _referents(iterator) if isinstance(found, _dict_class(found))]
    if not mappings:
        return recipe.then(next, None)
    # Its reducer works on a copy of it, and raises if the dict has changed size.
    left = len(iterator.__reduce__()[1][0])
    return recipe.at_end(resume_dict_iterator, mappings[0], *kind, left)


def resume_dict_iterator(iterator: object, mapping: "Any", part: str, backwards: bool, left: int) -> None:
    done = _dict_class(mapping).__len__(mapping) - left
    native.swap_iterators(iterator, _advanced(dict_iterator(mapping, part, backwards), done))


@rule("builtins.set_iterator")
def save_set_iterator(iterator: "Any") -> Recipe:
    recipe = Recipe(iter, frozenset())
    sets = _referents(iterator)
    return recipe.at_end(resume_set_iterator, *sets, iterator.__reduce__()[1][0]) if sets else recipe


def resume_set_iterator(iterator: object, members: "Any", left: list[object]) -> None:
    """Members that hash by their address now lie in another order, and then only those left are visited."""
    base: Any = set if isinstance(members, set) else frozenset
    done = base.__len__(members) - len(left)
    same_order = list(map(id, base.__iter__(members)))[done:] == list(map(id, left))
    native.swap_iterators(
        iterator, _advanced(base.__iter__(members), done) if same_order else iter(set(left))
    )


@rule("builtins.list_iterator", "builtins.list_reverseiterator")
def save_list_iterator(iterator: "Any") -> Recipe:
    """Its position is set last too, as that is cut to the length of a list that may not be whole yet."""
    _, (items,), *position = iterator.__reduce__()
    backwards = type(iterator).__name__ == "list_reverseiterator"
    if not position:
        return Recipe(list.__reversed__ if backwards else list.__iter__, []).then(next, None)
    recipe = Recipe(list.__reversed__ if backwards else list.__iter__, items)
    return recipe.then(set_position, *position).at_end(set_position, *position)


def set_position(iterator: "Any", position: int) -> None:
    iterator.__setstate__(position)


@rule("builtins.memoryview")
def save_memoryview(view: memoryview) -> Recipe:
    try:
        exporter = view.obj
    except ValueError:
        return Recipe(memoryview, b"").then(memoryview.release)
    with memoryview(exporter) as whole:
        if not whole.c_contiguous or (view.ndim != 1 and not view.c_contiguous):
            if (view.shape, view.strides, view.format) != (whole.shape, whole.strides, whole.format):
                raise native.CannotSave("it is a part of a buffer that is not contiguous")
            return Recipe(view_again, exporter, view.readonly)
    offset = native.buffer_address(view) - native.buffer_address(exporter) if view.nbytes else 0
    layout = offset, view.format, view.itemsize, view.shape, view.strides
    return Recipe(view_again, exporter, view.readonly, *layout)


def view_again(exporter: "Any", readonly: bool, *layout: "Any") -> memoryview:
    view = memoryview(exporter)
    if layout and layout != (0, view.format, view.itemsize, view.shape, view.strides):
        offset, code, size, shape, strides = layout
        if len(shape) != 1:
            count = size
            for extent in shape:
                count *= extent
            view = view.cast("B")[offset : offset + count].cast(code, shape)
        else:
            step = strides[0] // size
            last = offset + (shape[0] - 1) * strides[0] if shape[0] else offset - size
            low, high = (offset, last) if step > 0 or not shape[0] else (last, offset)
            view = view.cast("B")[low : high + size].cast(code)[::step]
    return view.toreadonly() if readonly else view


class _Gone:
    """What a dead reference is made to, so that it dies at once."""

    def __call__(self) -> None:
        pass


@rule("weakref.ReferenceType", subclasses=True)
def save_reference(reference: object) -> Recipe:
    return Recipe(new_reference, type(reference), *native.weak_target(reference)).fields_of(reference)


def new_reference(cls: "Any", target: object, callback: "Any") -> object:
    if type(target) is native.Lost:
        raise native.CannotSave(f"it refers to {target!r}")
    if target is None:
        return _weakref.ref.__new__(cls, _Gone())
    return _weakref.ref.__new__(cls, target, callback)


@rule("weakref.ProxyType", "weakref.CallableProxyType")
def save_weak_proxy(proxy: object) -> Recipe:
    target, callback = native.weak_target(proxy)
    return Recipe(dead_proxy) if target is None else Recipe(_weakref.proxy, target, callback)


def dead_proxy() -> object:
    return _weakref.proxy(_Gone())


@rule("builtins.property", subclasses=True)
def save_property(value: property) -> Recipe:
    parts = [vars(property)[name].__get__(value) for name in ("fget", "fset", "fdel")]
    return Recipe(construct, property, type(value), *parts).fields_of(value)


@rule("builtins.staticmethod", "builtins.classmethod", subclasses=True)
def save_method_wrapper(value: object) -> Recipe:
    base = native.native_base(type(value))
    return Recipe(construct, base, type(value), vars(base)["__func__"].__get__(value)).fields_of(value)


@rule("builtins.coroutine_wrapper")
def save_awaiting(wrapper: object) -> Recipe:
    (coroutine,) = _referents(wrapper)
    return Recipe(type(coroutine).__await__, coroutine)


@rule("builtins.super")
def save_super(value: "Any") -> Recipe:
    parts = [vars(super)[name].__get__(value) for name in ("__thisclass__", "__self__")]
    return Recipe(super, *(parts if parts[1] is not None else parts[:1]))


@rule("builtins.builtin_function_or_method", "builtins.method-wrapper")
def save_builtin_method(method: "Any") -> Recipe:
    """Its reducer would look the name up on the object, and find a subclass's override."""
    owner, name = method.__self__, method.__name__
    for cls in type(owner).__mro__ if not isinstance(owner, type) else ():
        descriptor = vars(cls).get(name)
        if (
            native.native_base(cls) is cls
            and hasattr(descriptor, "__objclass__")
            and bind(descriptor, owner) == method
        ):
            return Recipe(bind, descriptor, owner)
    return reduced(method)


def bind(descriptor: "Any", owner: object) -> object:
    return descriptor.__get__(owner, type(owner))
