"""Which attributes and methods a reference may be asked for, and what the checker answers for it.

The candidate can answer anything, so it must never be shown what a test compares its answer with. Hence:

- All that reads a subclass of a built-in class is worked out here, from its contents (see contents.py).
- No method that plain values have is given an argument. The exception is an object that the test made by
  calling a class, and a function that it takes from a module or a class, since those are what is being
  tested (see rights.py).
- No reference answers the assertions of a test's mock.
"""

import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import (
    classes,
    find,
    references,
)
from _cellkeep.grade.contents import (
    check_size,
    container_base,
    contents_of,
    is_container,
    read_member,
    value_of,
)
from _cellkeep.grade.references import (
    ask,
    is_mirror,
    is_reference,
    is_under_test,
    note_name,
    plain,
    put_under_test,
)
from _cellkeep.grade.refusals import refuse
from _cellkeep.grade.rights import (
    PREDICATES,
    is_a_doubles_assertion,
    is_a_librarys,
    is_known,
    is_meant,
    refusal,
    value_members,
)
from _cellkeep.grade.values import frozen_base, rule_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

clean_builtins.protect(globals())

# The methods that change a container; any other only reads it. These take at most so many of its items.
_TAKERS = dict.fromkeys(("sort", "reverse", "rotate"), 0)
_TAKERS |= dict.fromkeys(("pop", "popitem", "popleft", "remove", "discard"), 1)
_CHANGERS = {*_TAKERS, "add", "append", "appendleft", "extend", "extendleft", "insert", "setdefault", "clear"}
_CHANGERS |= {"resize", "update", "difference_update", "intersection_update", "symmetric_difference_update"}
_VIEWS = "keys", "values", "items"
_READABLE = classes.special("name qualname module doc version wrapped self func all file match_args")
# These tell the solution nothing of the answer.
_HARMLESS = {"add", "append", "extend", "insert", "open", "update", "format", "encode", "decode"}
# These show it a key or an item that the test expects to be there.
_LOOKUPS = {"get", "pop", "remove", "discard", "__delitem__"}
# Honest classes often have these, and tests seldom show them an expected value.
_COMMON = {"find", "match", "replace", "split", "join", "sort", "merge", "apply", "filter", "query", "map"}
_COMMON |= {"transform", "dump", "dumps", "put", "take", "fill", "rename", "resolve", "drop", "shift"}
# These compare a value with their argument.
COMPARERS = {"startswith", "endswith", "equals", "count", "issubset", "issuperset", "isdisjoint"}


def is_value_method(name: str) -> bool:
    if name in _COMMON and not references.proxy.entry_points:
        return False
    return name in PREDICATES or (name not in _HARMLESS | _LOOKUPS and bool(value_members(name)))


def _accepts(method: "Any", args: "tuple[object, ...]", kwargs: "dict[str, object]") -> bool:
    """If no plain value's method does, the test takes the result for none: `Path.group` has no argument."""
    try:
        find("inspect", "signature")(method).bind(None, *args, **kwargs)
    except TypeError:
        return False
    except ValueError:
        pass  # it does not say what it takes
    return True


def is_limited(name: str) -> bool:
    return name in _LOOKUPS or is_value_method(name)


def look_up(owner: object, name: str, method: "Any", /, *args: object, **kwargs: object) -> "Any":
    """A result is asked only for what its contents have, and may lose no more than that."""
    kind = type(owner)
    is_free = is_under_test(owner) or is_known(kind) or is_a_librarys(kind, name)
    if is_free or all(map(is_reference, (*args, *kwargs.values()))):
        return method(*args, **kwargs)
    contents = contents_of(owner)
    if not args or not is_container(contents) or not hasattr(contents, name):
        raise refusal(owner, f"{name}()", lambda: method(*args, **kwargs))
    is_index = name in ("pop", "__delitem__") and not isinstance(contents, dict)
    if not is_index and args[0] not in contents:
        return getattr(contents, name)(*args, *kwargs.values())
    size = len(contents) - (name != "get")
    answer = method(*args, **kwargs)
    if not is_index:
        if len(contents_of(owner)) != size:
            raise refusal(owner, f"{name}()")
        check_size(owner, size)
    return answer


def _reader(owner: object, name: str) -> "Any":
    """The member of a built-in class that reads a result in place of the solution's own; or None."""
    kind = type(owner)
    if is_under_test(owner) or name.startswith("_"):
        return None
    is_view = name in _VIEWS and issubclass(kind, find("_collections_abc", "Mapping"))
    base = dict if is_view else frozen_base(kind) or container_base(kind)
    if base is None or name in _CHANGERS or (name == "copy" and is_known(kind)):
        return None
    # A class method, such as `fromkeys`, reads no instance.
    member = getattr(base, name, None)
    return member if hasattr(member, "__get__") else None


def copy_of(ours: object, how: str) -> "Any":
    """`how` is a function of the module `copy`."""
    if _reader(ours, "copy") is not None and is_container(contents := contents_of(ours)):
        return find("copy", how)(contents)
    copy = ask("invoke", "copy", how, ours)
    if is_reference(copy) and is_under_test(ours):
        put_under_test(copy)
    return copy


def _call_reader(owner: object, name: str, method: "Any", /, *args: object, **kwargs: object) -> "Any":
    """`method` is the solution's own. It gets only what the contents cannot answer."""
    if name == "get" and args:
        return value_of(owner, args[0], lambda: look_up(owner, name, method, *args, **kwargs))
    # No dict could be asked so, as a ConfigParser is for `items(section)`.
    if name in _VIEWS and (args or kwargs):
        return method(*args, **kwargs)
    return read_member(owner, _reader(owner, name))(*args, **kwargs)


def _call_taker(owner: "Any", name: str, method: "Any", /, *args: object, **kwargs: object) -> "Any":
    """Otherwise `result.sort()` could leave no item for a loop to check."""
    least = len(owner) - _TAKERS[name]
    answer = method(*args, **kwargs)
    if len(owner) < least:
        raise AssertionError(f"{name}() took too many items from a {type(owner).__name__}")
    return answer


def _call_blindly(owner: object, name: str, method: "Any", /, *args: object, **kwargs: object) -> "Any":
    """A method that plain values have is shown no value, and may not answer yes or no."""
    is_shown = not all(map(is_reference, (*args, *kwargs.values())))
    if name in PREDICATES or (is_shown and any(_accepts(one, args, kwargs) for one in value_members(name))):
        raise refusal(owner, f"{name}()", lambda: method(*args, **kwargs))
    return method(*args, **kwargs)


def _call_librarys(owner: object, name: str, method: "Any", /, *args: object, **kwargs: object) -> "Any":
    """Any class can claim to be a library's. So it is shown no plain value that it may be compared with."""
    values = (one for one in (*args, *kwargs.values()) if not is_reference(one) and rule_for(type(one)))
    if any(name in COMPARERS or hasattr(type(one), name) for one in values):
        return _call_blindly(owner, name, method, *args, **kwargs)
    return method(*args, **kwargs)


def _refuse_assertion(name: str) -> "NoReturn":
    raise refuse(
        f"an object of the solution's may not answer {name}(), as it may have taken the place of the test's "
        "mock; see 'References' in cellkeep's manual"
    )


def narrow(owner: object, name: str, value: "Any") -> "Any":
    """What the test gets for an attribute, which the solution says is `value`."""
    if is_a_doubles_assertion(name):
        return lambda *_, **__: _refuse_assertion(name)
    member = _reader(owner, name)
    if member is not None and not callable(member):
        return read_member(owner, member)
    if is_under_test(owner) or not callable(value):
        return value

    def through(call: "Callable[..., Any]", method: object) -> "Any":
        return lambda *args, **kwargs: call(owner, name, method, *args, **kwargs)

    if member is not None:
        return through(_call_reader, value)
    if name in _TAKERS and hasattr(container_base(type(owner)), name):
        value = through(_call_taker, value)
    if not is_limited(name) or is_meant(owner, name):
        return value
    if is_a_librarys(type(owner), name):
        return value if name in _COMMON or name in _LOOKUPS else through(_call_librarys, value)
    return through(look_up if name in _LOOKUPS else _call_blindly, value)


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
        if _reader(owner, name) is not None:
            # As a question, after which the contents are still those that the test has seen.
            return narrow(owner, name, ask("invoke", "builtins", "getattr", owner, name))
        value = ask("getattr", owner, name)
        if is_mirror(value) or issubclass(type(owner), type(sys)):
            note_name(name, value)
        return narrow(owner, name, value)
    # Libraries probe for such names as __array_ufunc__, which would hand over a comparison.
    if issubclass(type(owner), type(sys)) and type(text := ask("getattr", owner, name)) is str:
        return text
    raise AttributeError(name)
