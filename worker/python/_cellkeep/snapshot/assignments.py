"""Reads a library's bytecode to learn whether it assigns a global or an attribute, and from what."""

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType
    from typing import Any

clean_builtins.protect(globals())

_MAX_DECORATORS = 8
_Function = type(clean_builtins.call)
_sample: "Any" = None


def _wrapped_codes(function: "Any") -> "Iterator[CodeType]":
    for _ in range(_MAX_DECORATORS):
        if type(function) is _Function:
            yield function.__code__
        if (function := native.fields(function).get(None, {}).get("__wrapped__")) is None:
            return


def codes(namespace: "dict[str, Any]", depth: int = 2) -> "Iterator[CodeType]":
    """Of the functions in a module or class, and in its classes down to that depth."""
    for value in list(namespace.values()):
        if type(value) in (staticmethod, classmethod):
            value = value.__func__
        elif type(value) is property:
            value = value.fset
        if type(value) is _Function or type(value).__name__ == "_lru_cache_wrapper":
            pending = list(_wrapped_codes(value))
            while pending:
                yield (code := pending.pop())
                pending += [inner for inner in code.co_consts if type(inner) is type(code)]
        elif issubclass(type(value), type) and depth > 1:
            yield from codes(native.class_namespace(value), depth - 1)


def class_codes(cls: type) -> "Iterator[CodeType]":
    for ancestor in cls.__mro__:
        if native.native_base(ancestor) is not ancestor:
            yield from codes(native.class_namespace(ancestor), 1)


def _instruction(operation: int, argument: int) -> bytes:
    return bytes([native.EXTENDED_ARG, argument >> 8] * (argument > 255) + [operation, argument & 255])


def _has(code: "CodeType", wanted: bytes) -> bool:
    instructions = code.co_code
    at = instructions.find(wanted)
    while at > 0 and at % 2:
        at = instructions.find(wanted, at + 1)
    return at >= 0


class Store:
    """One of the two kinds of assignment. Its samples show how this Python compiles each use."""

    def __init__(self, store: int, load: int, setter: object, counter: object, shift: int) -> None:
        self.store, self.load, self.shift = store, load, shift
        # From 3.15 RESUME is followed by a cache entry, which reads as zeros.
        self.from_argument = self._before(setter).partition(bytes([native.RESUME, 0]))[2].lstrip(b"\0")
        counting = self._before(counter)
        self.from_sum = counting[2 * counting[::2].index(native.BINARY_OP) :]

    def _before(self, sample: "Any") -> bytes:
        instructions: bytes = sample.__code__.co_code
        return instructions[: 2 * instructions[::2].index(self.store)]

    def is_in(self, code: "CodeType", name: str, after: bytes = b"") -> bool:
        return name in code.co_names and _has(
            code, after + _instruction(self.store, code.co_names.index(name))
        )

    def stores_argument(self, code: "CodeType", name: str) -> bool:
        if self.store == native.STORE_ATTR:
            return code.co_argcount > 1 and self.is_in(code, name, self.from_argument)
        count = code.co_argcount + code.co_kwonlyargcount
        return any(self.is_in(code, name, bytes([self.from_argument[0], index])) for index in range(count))

    def _reads(self, code: "CodeType", name: str) -> bool:
        return _has(code, _instruction(self.load, code.co_names.index(name) << self.shift))

    def is_setting(self, functions: "Iterable[CodeType]", name: str) -> bool:
        """Whether the name is a counter, or a public function sets it on request.

        A function that reads the name before it assigns it, and assigns none of its arguments, is only
        recording what it has done.
        """
        return any(
            self.is_in(code, name, self.from_sum)
            or (code.co_name[:1] != "_" and (self.stores_argument(code, name) or not self._reads(code, name)))
            for code in functions
            if self.is_in(code, name)
        )


def _set_global(value: object) -> None:
    global _sample
    _sample = value


def _count_global() -> None:
    global _sample
    _sample += 1


def _set_attribute(holder: "Any", value: object) -> None:
    holder.name = value


def _count_attribute(holder: "Any") -> None:
    holder.name += 1


GLOBAL = Store(native.STORE_GLOBAL, native.LOAD_GLOBAL, _set_global, _count_global, 1)
ATTRIBUTE = Store(
    native.STORE_ATTR, native.LOAD_ATTR, _set_attribute, _count_attribute, native.LOAD_ATTR_SHIFT
)
