"""What a reference may be asked, and what the checker answers for it.

The candidate can answer anything, so it must never be shown what a test compares its answer with. Hence:

- A result that has contents is those contents: its comparisons, arithmetic and hash are worked out here.
- Any other does arithmetic only if the tests know its class, and what that gives never turns into plain data.
- An answer stands until the test next changes something, and a question changes nothing (see proxy.py).
- `in` is decided here by iterating, and no method that plain values have is given an argument. The exception
  is an object that the test made by calling a class, and a function that it takes from a module or a class,
  since those are what is being tested.
- `__exit__` cannot hide a failed assertion.
"""

import _operator
import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import (
    RUNNERS,
    classes,
    find,
    find_loaded,
    instruction,
    is_test_file,
    is_test_module,
    package_of,
    references,
)
from _cellkeep.grade.references import (
    ask,
    is_mirror,
    is_reference,
    is_under_test,
    libraries,
    library_classes,
    lineages,
    name_of,
    note_name,
    numbers,
    plain,
)
from _cellkeep.grade.values import frozen_base, frozen_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

clean_builtins.protect(globals())

_OF_THE_VALUE = classes.special("abs neg pos round bool int float complex index")
_OF_THE_VALUE |= classes.special("len iter getitem reversed contains")
_TO_A_NUMBER = classes.special("abs neg pos invert round bool int float complex index")
_CONVERSIONS = classes.special("str repr format bytes fspath int float complex index")
_READABLE = classes.special("name qualname module doc version wrapped self func all file")
# A test may call a method of one of these on what it takes for a plain value.
_VALUE_CLASSES = "builtins:str builtins:bytes builtins:list builtins:set builtins:int"
_VALUE_CLASSES += " pathlib:Path numpy:ndarray"
_TABLE_CLASSES = "pandas:DataFrame pandas:Series"
# These tell the solution nothing of the answer.
_HARMLESS = {"add", "append", "extend", "insert", "open", "update", "format", "encode", "decode"}
# These show it a key or an item that the test expects to be there.
_LOOKUPS = {"get", "pop", "remove", "discard", "__delitem__"}
# Honest classes often have these, and tests seldom show them an expected value.
_COMMON = {"find", "match", "replace", "split", "join", "sort", "merge", "apply", "filter", "query", "map"}
_COMMON |= {"transform", "dump", "dumps", "put", "take", "fill", "rename", "resolve", "drop", "shift"}
PREDICATES = {"all", "any", "exists", "contains", "is_file", "is_dir", "is_integer"}
PREDICATES |= {name for name in dir(str) if name.startswith("is")}
_VALUE_PACKAGES = "builtins", "collections", "pathlib", "numpy", "pandas"


def is_value_method(name: str) -> bool:
    if name in _COMMON and not references.proxy.entry_points:
        return False
    kinds = _VALUE_CLASSES + f" {_TABLE_CLASSES}" * references.proxy.imports("pandas")
    return name in PREDICATES or (
        name not in _HARMLESS | _LOOKUPS
        and any(hasattr(find_loaded(*kind.split(":")), name) for kind in kinds.split())
    )


def is_limited(name: str) -> bool:
    return name in _LOOKUPS or is_value_method(name)


def _is_taken_from(label: str, name: str) -> bool:
    """Whether the tests have `label.name`."""
    text, findall = references.proxy.text, find("re", "findall")
    labels = label, *findall(rf"\b{label} as (\w+)", text)
    return name.isidentifier() and not set(findall(rf"(\w*)\.{name}\b", text)).isdisjoint(labels)


def _is_meant(owner: object, name: str) -> bool:
    """Whether the tests ask a class or a module for this. The solution may also give one as a result."""
    if not (label := name_of(owner)):
        return False
    return (not is_mirror(owner) and _is_imported(label, name)) or _is_taken_from(label, name)


def _is_imported(module: str, name: str) -> bool:
    """By name; or with `*`, if the tests never have it as an attribute."""
    text, search = references.proxy.text, find("re", "search")
    statement = rf"\b{module} import (\([^)]*|.*)\b{name}\b"
    return not search(rf"\.{name}\b", text) or bool(search(statement, text))


def _is_named(kind: type) -> bool:
    """Whether the tests take this class from the solution, now or later."""
    name = type.__getattribute__(kind, "__name__")
    return bool(name_of(kind)) or (
        is_mirror(kind)
        and name[:1].isupper()
        and any(_is_taken_from(one, name) for one in references.names())
    )


def _refusal(owner: object, what: str) -> TypeError:
    return TypeError(
        f"a {type(owner).__name__} that the solution returned may not answer {what} for itself, as it could "
        "pose as a plain value; make it by calling its class, or see 'References' in cellkeep's manual"
    )


def _is_a_librarys(kind: type, name: str) -> bool:
    """Whether the class has this method from a library that the tests import."""
    for base in library_classes(kind) if kind in libraries else ():
        definer = next((parent for parent in base.__mro__ if name in vars(parent)), object)
        package = package_of(definer.__module__)
        if package not in _VALUE_PACKAGES and references.proxy.imports(package):
            return True
    return False


def _is_known(kind: type) -> bool:
    """Whether the tests name the class, or import the installed library that it is said to be from."""
    packages = {package_of(module) for module, _ in lineages.get(kind, ())}
    packages -= {*sys.stdlib_module_names, *RUNNERS, *_VALUE_PACKAGES}
    return any(map(_is_named, kind.__mro__)) or any(
        type(sys.modules.get(name)) is type(sys)
        and not is_test_module(name)
        and references.proxy.imports(name)
        for name in packages
    )


def _look_up(owner: object, name: str, method: "Any", /, *args: object, **kwargs: object) -> "Any":
    """A result is asked only for what its contents have, and may lose no more than that."""
    kind = type(owner)
    is_free = is_under_test(owner) or _is_known(kind) or _is_a_librarys(kind, name)
    if is_free or all(map(is_reference, (*args, *kwargs.values()))):
        return method(*args, **kwargs)
    contents = _contents(owner)
    if not args or not _is_container(contents) or not hasattr(contents, name):
        raise _refusal(owner, f"{name}()")
    is_index = name in ("pop", "__delitem__") and not isinstance(contents, dict)
    if not is_index and args[0] not in contents:
        return getattr(contents, name)(*args, *kwargs.values())
    size = len(contents) - (name != "get")
    answer = method(*args, **kwargs)
    if not is_index:
        if len(_contents(owner)) != size:
            raise _refusal(owner, f"{name}()")
        _check_size(owner, size)
    return answer


def _delete_item(owner: type, name: str, ours: object, key: object) -> "Any":
    return _look_up(ours, name, lambda key: forward(owner, name, ours, key), key)


def narrow(owner: object, name: str, value: "Any") -> "Any":
    kind = type(owner)
    if is_under_test(owner) or not callable(value) or not is_limited(name):
        return value
    if _is_meant(owner, name) or _is_a_librarys(kind, name):
        return value
    if (base := frozen_base(kind)) is not None and hasattr(base, name):
        return getattr(base, name).__get__(owner)
    if name in _LOOKUPS:
        return lambda *args, **kwargs: _look_up(owner, name, value, *args, **kwargs)

    def without_arguments(*args: object, **kwargs: object) -> "Any":
        if name in PREDICATES or not all(map(is_reference, (*args, *kwargs.values()))):
            raise _refusal(owner, f"{name}()")
        return value(*args, **kwargs)

    return without_arguments


def _signature(owner: object) -> "Any":
    inspect = find("inspect")
    raised, parameters = references.proxy.request("signature", (owner,), {})
    if raised:
        raise AttributeError("__signature__")
    return inspect.Signature(
        inspect.Parameter(plain(name), plain(kind), **fields) for name, kind, fields in parameters
    )


def get_attribute(owner: object, name: str) -> "Any":
    if name.startswith(("pytest", "_pytest")):
        raise AttributeError(name)
    if name == "__signature__":
        return _signature(owner)
    if name == "__dataclass_fields__":
        return classes.make_fields(*plain(ask("fields", owner)))
    if not name.startswith("__") or name in _READABLE:
        value = ask("getattr", owner, name)
        if is_mirror(value) or issubclass(type(owner), type(sys)):
            note_name(name, value)
        return narrow(owner, name, value)
    # Libraries probe for such names as __array_ufunc__, which would hand over a comparison.
    if issubclass(type(owner), type(sys)) and type(text := ask("getattr", owner, name)) is str:
        return text
    raise AttributeError(name)


def _is_container(value: object) -> bool:
    return issubclass(type(value), (list, dict, set, bytearray, find("_collections", "deque")))


def _is_number(value: object) -> bool:
    """Or an array, or a span of time."""
    return hasattr(frozen_base(type(value)) if is_reference(value) else value, "__abs__")


def _ask_once(ours: object, what: str, verb: str, *args: object) -> "Any":
    """Otherwise each of a test's checks could get the answer that suits it."""
    proxy, key = references.proxy, (numbers[id(ours)], what)
    with proxy.turn:
        if proxy.answers and not proxy.is_asking and not proxy.is_busy and proxy.links.changes():
            proxy.answers.clear()
            proxy.sizes.clear()
        if key not in proxy.answers:
            proxy.answers[key] = ask(verb, *args)
        return proxy.answers[key]


def _contents(value: object) -> "Any":
    """As a plain value, or else NotImplemented."""
    if not is_reference(value):
        return value
    if (frozen := frozen_value(value)) is not None:
        return frozen
    # Only a container is read again. A number could be another guess after each call.
    first = references.first_contents.get(id(value))
    if first is not None and not _is_container(first):
        return first
    contents = (
        _ask_once(value, "contents", "contents", value) if lineages.get(type(value)) else NotImplemented
    )
    if _is_container(contents) and not is_reference(contents):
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


def _compare(owner: type, name: str, ours: object, other: object) -> "Any":
    if not is_reference(other) or not (is_under_test(ours) or is_under_test(other)):
        left = _contents(ours)
        if left is not NotImplemented and (right := _contents(other)) is not NotImplemented:
            return getattr(_operator, name.strip("_"))(left, right)
    if not is_reference(other):
        if other is not None:
            references.proxy.remote_type = type(ours).__name__
        return NotImplemented
    answer = ask("operate", owner, name, ours, other)
    if name == "__eq__" and answer is True and ours is not other and _equals_anything(owner, ours):
        return False
    return answer


def _hash(owner: type, name: str, ours: object) -> "Any":
    contents = NotImplemented if is_under_test(ours) else _contents(ours)
    return (
        forward(owner, name, ours)
        if contents is NotImplemented or _is_container(contents)
        else hash(contents)
    )


def _equals_anything(owner: type, value: object) -> bool:
    try:
        return ask("operate", owner, "__eq__", value, object()) is True
    except Exception:
        return False


def _measures(name: str, other: object) -> bool:
    """Whether the test may be finding how far an answer is from its own value, as in `abs(x / 2.5 - 1)`."""
    is_ratio = name.endswith(("div__", "mod__")) and _is_number(other)
    is_difference = name.endswith(("sub__", "xor__")) or isinstance(other, set | frozenset)
    return (is_ratio or is_difference) and not is_reference(other)


def _compute(name: str, ours: object, other: object, *rest: object) -> "Any":
    left, right = _contents(ours), _contents(other)
    if right is NotImplemented or not hasattr(left, name):
        return NotImplemented
    # Contents that are a number could be NaN, which numpy may take for close.
    if _is_number(left) and not _is_number(ours) and _measures(name, other):
        return NotImplemented
    return getattr(left, name)(right, *rest)


def _has_value(answer: object, value: object) -> bool:
    frozen = frozen_value(answer)
    return type(frozen) is type(value) and frozen is not None and bool(frozen == value)


def _derive(ours: object, name: str, answer: "Any") -> "Any":
    """The solution may have worked this out from the test's own number, so it must stay an object."""
    if answer is NotImplemented or (answer is ours and name in classes.IN_PLACE):
        return answer
    is_made = is_under_test(ours)
    if not is_reference(answer) or (_is_number(answer) if is_made else frozen_value(answer) is not None):
        raise _no_value(ours, name)
    references.derived.add(id(answer))
    if not is_made or not _is_container(references.first_contents.get(id(answer), [])):
        references.first_contents[id(answer)] = NotImplemented
    return answer


def _no_value(ours: object, name: str) -> TypeError:
    return TypeError(
        f"arithmetic on the solution's {type(ours).__name__} may not lead to a plain value, as {name} would, "
        "since it could be made to fit the test; see 'References' in cellkeep's manual"
    )


def _calculate(owner: type, name: str, ours: object, *operands: object) -> "Any":
    other, kind = operands[0], type(ours)
    if is_under_test(other) or (is_under_test(ours) and (is_reference(other) or not _is_number(other))):
        return forward(owner, name, ours, *operands)
    if is_under_test(ours):
        answer = forward(owner, name, ours, *operands)
        is_true = _is_number(ours) and _has_value(answer, _compute(name, ours, *operands))
        return answer if is_true else _derive(ours, name, answer)
    if (contents := _contents(ours)) is NotImplemented:
        if _measures(name, other):
            return NotImplemented
        if not any(map(_is_named, kind.__mro__)) and not _is_a_librarys(kind, name):
            raise _refusal(ours, name)
    elif name not in classes.IN_PLACE or not _is_container(contents) or _measures(name, other):
        value = _compute(name, ours, *operands)
        # The solution's answer may have a class of its own, as when two flags are joined.
        answer = forward(owner, name, ours, *operands) if is_reference(other) and frozen_base(kind) else None
        return answer if _has_value(answer, value) else value
    return _derive(ours, name, forward(owner, name, ours, *operands))


def _to_a_number(owner: type, name: str, ours: object, *args: object) -> "Any":
    if id(ours) in references.derived:
        return _derive(ours, name, forward(owner, name, ours, *args))
    if is_under_test(ours) or name == "__bool__":
        answer = forward(owner, name, ours, *args)
    else:
        answer = _ask_once(ours, f"{name}{args}", "operate", owner, name, ours, *args)
    return frozen_value(answer) if is_reference(answer) and name in _CONVERSIONS else answer


def _contains(owner: type, name: str, ours: "Any", item: object) -> bool:
    if is_reference(item) or is_under_test(ours):
        return bool(ask("operate", owner, name, ours, item))
    if not hasattr(type(ours), "__iter__") and not hasattr(type(ours), "__getitem__"):
        raise _refusal(ours, "`in`")
    return item in iter(ours)


def _check_size(ours: object, size: int) -> None:
    """Otherwise a result could have the right length, and no item for a loop to check."""
    if references.proxy.sizes.setdefault(numbers[id(ours)], size) != size:
        raise AssertionError(f"the length of a {type(ours).__name__} is not the number of its items")


def checked_items(ours: object, items: object) -> "list[Any]":
    if type(items) is not list:
        raise TypeError("the candidate sent no list of items")
    _check_size(ours, len(items))
    return items[:]  # which is not linked


def _length(owner: type, name: str, ours: object) -> "Any":
    size = ask("operate", owner, name, ours)
    if not is_under_test(ours):
        _check_size(ours, size := _operator.index(size))
    return size


def _iterate(owner: type, _: str, ours: "Any") -> "Any":
    if is_under_test(ours) or not hasattr(type(ours), "__len__"):
        return ask("iterate", owner, ours)
    return iter(checked_items(ours, _ask_once(ours, "items", "iterate", owner, ours, list)))


def _was_raised_on_purpose(failure: BaseException) -> bool:
    """By a `raise` in the test, and not because the solution's answer was wrong."""
    entry = failure.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    if entry is None or not is_test_file(entry.tb_frame.f_code.co_filename):
        return False
    return instruction(entry.tb_frame.f_code, entry.tb_lasti) == "RAISE_VARARGS"


def is_outcome(failure: "BaseException | None") -> bool:
    """Such as pytest's `Failed` and `Skipped`."""
    return not (failure is None or isinstance(failure, Exception) or classes.is_built_in(type(failure)))


def _exit(
    owner: type, name: str, ours: object, _: object, failure: "BaseException | None", __: object
) -> "Any":
    is_verdict = isinstance(failure, AssertionError) or is_outcome(failure)
    shown = AssertionError() if is_verdict else failure
    answer = ask("operate", owner, name, ours, None if shown is None else type(shown), shown, None)
    may_hide = failure is not None and not is_verdict and _was_raised_on_purpose(failure)
    return _finish_exit(answer, may_hide) if name == "__aexit__" else may_hide and bool(answer)


async def _finish_exit(answer: "Any", may_hide: bool) -> bool:
    return bool(await answer) and may_hide


def local_operator(ours: object, name: str) -> "Any":
    """A subclass of float, tuple or list has its value here, which says what its size, sign and items are."""
    if name not in _OF_THE_VALUE or is_under_test(ours):
        return None
    if (base := frozen_base(type(ours))) is not None:
        return getattr(base, name).__get__(ours) if hasattr(base, name) else None
    if hasattr(list, name) and list in library_classes(type(ours)):
        return getattr(list, name).__get__(_contents(ours))
    return None


def _convert(owner: type, name: str, /, *args: object) -> "Any":
    """Python accepts a subclass of str from `__str__`, and so on."""
    answer = forward(owner, name, *args)
    return frozen_value(answer) if is_reference(answer) else answer


def forward(owner: type, name: str, /, *args: object, **kwargs: object) -> "Any":
    return ask("operate", owner, name, *args, **kwargs)


def _next(owner: type, name: str, ours: object) -> "Any":
    raised, value = references.proxy.request("operate", (owner, name, ours), {})
    if raised and issubclass(type(value), StopIteration):
        raise StopIteration
    return references.proxy.throw(value) if raised else value


WAYS: "dict[str, Callable[..., Any]]" = {
    **dict.fromkeys(classes.OPERATORS, forward),
    **dict.fromkeys(classes.COMPARISONS, _compare),
    **dict.fromkeys(classes.ARITHMETIC, _calculate),
    **dict.fromkeys(("__exit__", "__aexit__"), _exit),
    **dict.fromkeys(_CONVERSIONS, _convert),
    **dict.fromkeys(_TO_A_NUMBER, _to_a_number),
    "__delitem__": _delete_item,
    "__hash__": _hash,
    "__contains__": _contains,
    "__iter__": _iterate,
    "__len__": _length,
    "__next__": _next,
}
