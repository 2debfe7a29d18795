"""How each operator works on a reference. As in answers.py, the candidate is not shown what a test expects.

- A result that has contents is those contents: its comparisons, arithmetic and hash are worked out here.
- Any other does arithmetic only if the tests know its class, and what that gives never turns into plain data.
- An answer stands until the test next changes something, and a question changes nothing (see proxy.py).
- `in` is decided here by iterating, unless the test made the object by calling a class.
- `__exit__` can hide only an error that the test expects (see exits.py).
"""

import _operator
from posix import fspath

from _cellkeep import clean_builtins
from _cellkeep.grade import (
    classes,
    conclude,
    find,
    references,
    refusals,
    summarise,
    truth,
)
from _cellkeep.grade.answers import look_up
from _cellkeep.grade.contents import (
    CONTAINERS,
    ask_once,
    check_size,
    checked_items,
    container_base,
    contents_of,
    is_container,
    read_member,
    value_of,
)
from _cellkeep.grade.references import (
    ask,
    is_reference,
    is_under_test,
)
from _cellkeep.grade.rights import (
    is_a_librarys,
    is_named,
    refusal,
)
from _cellkeep.grade.values import frozen_base, frozen_value, rule_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

clean_builtins.protect(globals())

_OF_A_CONTAINER = classes.special("len iter getitem reversed contains")
_OF_THE_VALUE = _OF_A_CONTAINER | classes.special("abs neg pos round bool int float complex index")
_TO_A_NUMBER = classes.special("abs neg pos invert round bool int float complex index")
_CONVERSIONS = classes.special("str repr format bytes fspath int float complex index")
# How each is worked out from a result's contents.
_READINGS: "dict[str, Callable[..., Any]]" = {
    **{f"__{way.__name__}__": way for way in (len, iter, reversed, int, float, complex, abs, round)},
    **{f"__{name}__": getattr(_operator, name) for name in ("index", "neg", "pos")},
    "__bool__": bool,
    "__fspath__": fspath,
}
_TO_A_SCALAR = classes.special("int float complex index")


def container_operators(kind: type) -> "list[str]":
    """Its mirror has these whatever the candidate says, or Python would make do with others."""
    base = container_base(kind)
    return [] if base is None else [name for name in _OF_A_CONTAINER if hasattr(base, name)]


def implied_operators(kind: type) -> "dict[str, Callable[..., Any]]":
    """Those that the finished mirror lacks, and that Python would make of others with no check."""

    def has(name: str) -> bool:
        return classes.lookup(kind, name) is not None

    ways: dict[str, Callable[..., Any]] = {}
    if references.lineages[kind]:  # and so it may have contents
        ways["__bool__"] = _implied_truth
        if has("__getitem__"):
            ways["__iter__"] = lambda owner, _, ours: ask("iterate", owner, ours)
    if has("__len__") and has("__getitem__"):
        ways |= {"__iter__": _iterate, "__reversed__": _reverse}
    return {name: way for name, way in ways.items() if not has(name)}


def _implied_truth(_: type, __: str, ours: "Any") -> bool:
    if not is_under_test(ours) and (contents := contents_of(ours)) is not NotImplemented:
        return bool(contents)
    return classes.lookup(type(ours), "__len__") is None or len(ours) > 0


def _decline(owner: type, name: str, ours: object, other: object) -> "Any":
    """The solution may not answer this. If it would have, the test must not pass for its silence."""
    is_plain = other is None or type(other) is bool or rule_for(type(other)) is not None
    is_equality = name in ("__eq__", "__ne__")
    if is_under_test(ours):
        may_ask = refusals.is_the_tests_doing()
    else:
        may_ask = not is_equality and refusals.may_expect_an_error()
    if is_plain and may_ask:
        answer = forward(owner, name, ours, other)
        if answer is not NotImplemented and not (is_equality and bool(answer) is (name == "__ne__")):
            refusals.refuse(
                f"the solution's {type(ours).__name__} may not answer {name} with a plain value; see "
                "'References' in cellkeep's manual"
            )
    return NotImplemented


def _delete_item(owner: type, name: str, ours: object, key: object) -> "Any":
    return look_up(ours, name, lambda key: forward(owner, name, ours, key), key)


def _is_number(value: object) -> bool:
    """Or an array, or a span of time."""
    return hasattr(frozen_base(type(value)) if is_reference(value) else value, "__abs__")


def _compare(owner: type, name: str, ours: object, other: object) -> "Any":
    if not is_reference(other) or not (is_under_test(ours) or is_under_test(other)):
        left = contents_of(ours)
        if left is not NotImplemented and (right := contents_of(other)) is not NotImplemented:
            return getattr(_operator, name.strip("_"))(left, right)
    if not is_reference(other):
        if other is not None:
            references.proxy.remote_type = type(ours).__name__
        return _decline(owner, name, ours, other)
    answer = ask("operate", owner, name, ours, other)
    if name == "__eq__" and answer is True and ours is not other and _equals_anything(owner, ours):
        return False
    return answer


def _hash(owner: type, name: str, ours: object) -> "Any":
    contents = NotImplemented if is_under_test(ours) else contents_of(ours)
    return (
        forward(owner, name, ours) if contents is NotImplemented or is_container(contents) else hash(contents)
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
    left, right = contents_of(ours), contents_of(other)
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
    if not is_made or not is_container(references.first_contents.get(id(answer), [])):
        references.first_contents[id(answer)] = NotImplemented
    return answer


def _no_value(ours: object, name: str) -> TypeError:
    return refusals.refuse(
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
    if (contents := contents_of(ours)) is NotImplemented:
        if _measures(name, other):
            return _decline(owner, name, ours, other)
        if not any(map(is_named, kind.__mro__)) and not is_a_librarys(kind, name):
            if refusals.may_expect_an_error() and forward(owner, name, ours, *operands) is NotImplemented:
                return NotImplemented
            raise refusal(ours, name)
    elif name not in classes.IN_PLACE or not is_container(contents) or _measures(name, other):
        value = _compute(name, ours, *operands)
        # The solution's answer may have a class of its own, as when two flags are joined.
        answer = forward(owner, name, ours, *operands) if is_reference(other) and frozen_base(kind) else None
        return answer if _has_value(answer, value) else value
    return _derive(ours, name, forward(owner, name, ours, *operands))


def _to_a_number(owner: type, name: str, ours: object, *args: object) -> "Any":
    if id(ours) in references.derived:
        return _derive(ours, name, forward(owner, name, ours, *args))
    if is_under_test(ours):
        answer = forward(owner, name, ours, *args)
    else:
        answer = ask_once(ours, f"{name}{args}", "operate", owner, name, ours, *args)
    return frozen_value(answer) if is_reference(answer) and name in _CONVERSIONS else answer


def _truth(owner: type, name: str, ours: object) -> "Any":
    if id(ours) in references.derived:
        return _to_a_number(owner, name, ours)
    if is_under_test(ours):
        return truth.steady(ours, lambda: forward(owner, name, ours))
    return ask_once(ours, name, "operate", owner, name, ours)


def _contains(owner: type, name: str, ours: "Any", item: object) -> bool:
    if is_reference(item) or is_under_test(ours):
        return bool(ask("operate", owner, name, ours, item))
    if all(classes.lookup(type(ours), way) is None for way in ("__iter__", "__getitem__")):
        raise refusal(ours, "`in`", lambda: forward(owner, name, ours, item))
    return item in iter(ours)


def _length(owner: type, name: str, ours: object) -> "Any":
    if is_under_test(ours):
        return truth.steady(ours, lambda: _operator.index(forward(owner, name, ours)))
    check_size(ours, size := _operator.index(forward(owner, name, ours)))
    return size


def _iterate(owner: type, _: str, ours: "Any") -> "Any":
    if is_under_test(ours) or classes.lookup(type(ours), "__len__") is None:
        return ask("iterate", owner, ours)
    return iter(checked_items(ours, ask_once(ours, "items", "iterate", owner, ours, list)))


def _reverse(owner: type, _: str, ours: "Any") -> "Any":
    if is_under_test(ours) or classes.lookup(type(ours), "__len__") is None:
        return ask("reverse", owner, ours)
    return iter(checked_items(ours, ask_once(ours, "backwards", "reverse", owner, ours, list)))


def is_outcome(failure: "BaseException | None") -> bool:
    """Such as pytest's `Failed` and `Skipped`."""
    return not (failure is None or isinstance(failure, Exception) or classes.is_built_in(type(failure)))


def _exit(
    owner: type, name: str, ours: object, _: object, failure: "BaseException | None", __: object
) -> "Any":
    is_verdict = isinstance(failure, AssertionError) or is_outcome(failure)
    shown = AssertionError() if is_verdict else failure
    arguments = owner, name, ours, None if shown is None else type(shown), shown, None
    # Nor may it put an error of its own, which the test may be expecting, in the place of a verdict.
    ignored = find("contextlib", "suppress")(*[Exception] * is_verdict)

    async def leave() -> bool:
        with ignored:
            answer = await forward(*arguments)
            return not is_verdict and _hides(failure, answer)
        return False

    if name == "__aexit__":
        return leave()
    with ignored:
        answer = forward(*arguments)
        return not is_verdict and _hides(failure, answer)
    return False


def _hides(failure: "BaseException | None", answer: object) -> bool:
    if failure is None or not answer:
        return False
    # To let the error through would pass a test that expects it to get through.
    if not find("_cellkeep.grade.exits").may_hide(failure):
        conclude(
            "wrong_answer",
            f"the solution's __exit__ hid an error that the test is not seen to expect: {summarise(failure)}",
        )
    return True


def _read_contents(ours: object, name: str, otherwise: "Callable[..., Any]", *args: object) -> "Any":
    """`otherwise` asks the solution. It answers only what no plain value of the kind could."""
    if (contents := contents_of(ours)) is NotImplemented:
        return otherwise(*args)
    try:
        answer = _READINGS[name](contents, *args)
    except (TypeError, ValueError):
        is_scalar = isinstance(contents, str | bytes) or hasattr(contents, "__float__")
        if name in _TO_A_SCALAR and is_scalar:
            raise
        return otherwise(*args)
    if name in _OF_A_CONTAINER:
        check_size(ours, len(contents))
    return answer if name not in ("__iter__", "__reversed__") else iter(list(answer))


def _agreed_truth(ours: object, own: "Callable[[], Any]") -> bool:
    """To go by the contents alone would take a named tuple that reports a failure for true."""
    is_true = bool(_read_contents(ours, "__bool__", own))
    if contents_of(ours) is not NotImplemented and own() is not is_true:
        raise AssertionError(f"the truth of a {type(ours).__name__} is not that of its contents")
    return is_true


def from_contents(ours: object, name: str, own: "Callable[..., Any]") -> "Callable[..., Any]":
    """An operator of a result that is of no built-in class, such as a UserList. `own` is the solution's."""
    if name not in _READINGS or is_under_test(ours):
        return own
    if name == "__bool__":
        return lambda: _agreed_truth(ours, own)
    return lambda *args: _read_contents(ours, name, own, *args)


def local_operator(ours: object, name: str) -> "Any":
    """A subclass of float, tuple or dict has its value here, which says what its size, sign and items are."""
    if name not in _OF_THE_VALUE or is_under_test(ours):
        return None
    base = frozen_base(type(ours)) or container_base(type(ours))
    if base is dict and name == "__getitem__":
        return lambda key: value_of(ours, key, lambda: forward(type(ours), name, ours, key))
    if base in CONTAINERS and name == "__bool__":
        return lambda: read_member(ours, base.__len__)() > 0
    if base is None or not hasattr(base, name):
        return None
    return lambda *args: read_member(ours, getattr(base, name))(*args)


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
    "__bool__": _truth,
    "__delitem__": _delete_item,
    "__hash__": _hash,
    "__contains__": _contains,
    "__iter__": _iterate,
    "__len__": _length,
    "__next__": _next,
    "__reversed__": _reverse,
}
