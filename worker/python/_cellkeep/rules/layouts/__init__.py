"""Rules that read or write a library's private C structs, because it offers no other way to the state.

Only this folder touches such a struct, and only in a version that rules/versions.py lists as tested. In any
other version the value is named as lost. A `Layout` checks that by itself, and also refuses a type whose
size is not the expected one. Code that uses a bare address calls `require_tested` first.

A layout lists the members that follow the object's head, each as a name and a code: `O` for an object, or
else one of `struct`'s. A member whose name starts with `_` is skipped.
"""

import sys

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.rules import CannotSave
from _cellkeep.rules.versions import require_tested

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

UNKNOWN_LAYOUT = "this build lays its type out in a way that cellkeep does not know"
WORD = tuple.__itemsize__
_SIZES = {"B": 1, "i": 4, "I": 4, "q": 8, "d": 8} | dict.fromkeys("OPnlL", WORD)


def since(minor: int, members: str, otherwise: str = "", *, patch: int = 0) -> str:
    return f" {members if sys.version_info >= (3, minor, patch) else otherwise} "


def numbers_at(address: int, code: "Any", count: int = 1) -> "Any":
    return native.memory_at(address, count * _SIZES[code]).cast(code) if count else []


class Layout:
    def __init__(self, members: str, *, is_whole: bool = True, library: str = "CPython") -> None:
        """Without `is_whole` the struct may go on, and the caller checks a member that it knows."""
        self.members: dict[str, tuple[int, str]] = {}
        self.is_whole, self.library = is_whole, library
        end = object.__basicsize__
        for member in members.split():
            name, _, code = member.partition(":")
            end += -end % _SIZES[code]
            if not name.startswith("_"):
                self.members[name] = end, code
            end += _SIZES[code]
        self.size = end + -end % WORD

    def _check(self, value: object) -> None:
        require_tested(self.library)
        size = native.native_base(type(value)).__basicsize__
        if size < self.size or (self.is_whole and size > self.size):
            raise CannotSave(UNKNOWN_LAYOUT)

    def get(self, value: object, name: str) -> "Any":
        """An object is given as its address."""
        self._check(value)
        offset, code = self.members[name]
        return numbers_at(id(value) + offset, "P" if code == "O" else code)[0]

    def read(self, value: object) -> "dict[str, Any]":
        """All but bare pointers, and objects that are NULL."""
        state = {}
        for name, (_, code) in self.members.items():
            if code != "P" and ((number := self.get(value, name)) or code != "O"):
                state[name] = native.object_at(number) if code == "O" else number
        return state

    def set(self, value: object, /, **state: object) -> None:
        self._check(value)
        for name, member in state.items():
            offset, code = self.members[name]
            if code == "O":
                native.store_object(id(value) + offset, member)
            else:
                numbers_at(id(value) + offset, code)[0] = member

    def write(self, value: object, state: "dict[str, Any]") -> None:
        """The reverse of `read`."""
        self.set(value, **state)
        for name, (offset, code) in self.members.items():
            if code == "O" and name not in state:
                native.store_object(id(value) + offset)
