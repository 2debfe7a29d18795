"""A pickle can call or change whatever it names, and a test may load one that the solution wrote."""

import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import find_loaded, is_test_file, is_test_module, package_of, references

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

clean_builtins.protect(globals())

# These only make data.
_ALLOWED = {
    "builtins": "bytearray bytes complex frozenset object range set slice list dict tuple str int float",
    "collections": "Counter OrderedDict defaultdict deque",
    "copyreg": "_reconstructor __newobj__",
    "_codecs": "encode",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "_cellkeep.grade.mirrors": "unpickle",
}
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
# A library may load pickles of its own while it is imported, and a test's child processes are its own.
_TRUSTED = "importlib", "_frozen_importlib", "multiprocessing"


def _may_be_the_solutions() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_test_file(frame.f_code.co_filename):
        if package_of(frame.f_globals.get("__name__")) in _TRUSTED:
            return False
        frame = frame.f_back
    return True


def _is_a_shown_class(module: str, name: str) -> bool:
    kind = find_loaded(module, name) if is_test_module(module) and "." not in name else None
    return isinstance(kind, type) and kind.__module__ == module and references.proxy.has_shown(kind)


def check_name(module: str, name: str) -> None:
    is_allowed = name in _ALLOWED.get(_OLD_MODULES.get(module, module), "").split()
    if not is_allowed and not _is_a_shown_class(module, name) and _may_be_the_solutions():
        raise PermissionError(
            f"the checker does not unpickle {module}.{name}, which the solution may have named"
        )


def _holds_functions(state: object) -> bool:
    parts = state if type(state) is tuple else (state,)
    return any(callable(value) for part in parts if isinstance(part, dict) for value in part.values())


def restrict(pickle: "Any") -> None:
    """Only the unpickler that is written in Python lets us see what it changes."""
    load_build = pickle._Unpickler.load_build

    def build(unpickler: "Any") -> None:
        target, state = unpickler.stack[-2:]
        if (callable(target) or _holds_functions(state)) and _may_be_the_solutions():
            raise PermissionError("the checker does not let a pickle change a class or add a method")
        load_build(unpickler)

    pickle._Unpickler.load_build = pickle._Unpickler.dispatch[pickle.BUILD[0]] = build
    pickle.Unpickler, pickle.load, pickle.loads = pickle._Unpickler, pickle._load, pickle._loads
