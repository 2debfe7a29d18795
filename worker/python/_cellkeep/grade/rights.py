"""Which references may answer for themselves, as far as the tests show what they take each one for."""

import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import (
    RUNNERS,
    classes,
    find_loaded,
    is_test_module,
    package_of,
    references,
)
from _cellkeep.grade.references import is_mirror, libraries, library_classes, lineages, name_of
from _cellkeep.grade.refusals import refuse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

clean_builtins.protect(globals())

# A test may call a method of one of these on what it takes for a plain value.
_VALUE_CLASSES = "builtins:str builtins:bytes builtins:list builtins:set builtins:int"
_VALUE_CLASSES += " pathlib:Path numpy:ndarray"
_TABLE_CLASSES = "pandas:DataFrame pandas:Series"
PREDICATES = {"all", "any", "exists", "contains", "is_file", "is_dir", "is_integer"}
PREDICATES |= {name for name in dir(str) if name.startswith("is")}
_VALUE_PACKAGES = "builtins", "collections", "pathlib", "numpy", "pandas"
_MOCK_ASSERTIONS = {
    f"assert_{form}"
    for verb, done in (("call", "called"), ("await", "awaited"))
    for form in (
        done,
        f"{done}_once",
        f"{done}_with",
        f"{done}_once_with",
        f"not_{done}",
        f"any_{verb}",
        f"has_{verb}s",
    )
}


def value_members(name: str) -> "list[Any]":
    kinds = _VALUE_CLASSES + f" {_TABLE_CLASSES}" * references.proxy.uses_pandas()
    loaded = (find_loaded(*kind.split(":")) for kind in kinds.split())
    return [getattr(kind, name) for kind in loaded if hasattr(kind, name)]


def is_meant(owner: object, name: str) -> bool:
    """Whether the tests ask a class or a module for this. The solution may also give one as a result."""
    if not (label := name_of(owner)):
        return False
    if not is_mirror(owner) and _is_imported(label, name):
        return True
    return references.proxy.usage.takes_from(label, name) and not _may_be_a_variable(owner, label)


def _may_be_a_variable(owner: object, label: str) -> bool:
    """Whether the tests may take this class or module for a plain value, as `URL` or `sales.total`."""
    usage = references.proxy.usage
    if not label.isupper() if is_mirror(owner) else usage.is_module(label):
        return False
    return all(
        name != "__call__" and (name in PREDICATES or name in vars(dict) or value_members(name))
        for name in usage.calls_on(label)
    )


def _is_imported(module: str, name: str) -> bool:
    """By name; or with `*`, if the tests never have it as an attribute."""
    usage = references.proxy.usage
    return not usage.owners_of(name) or bool(usage.imports_from(module, name))


def is_named(kind: type) -> bool:
    """Whether the tests take this class from the solution, now or later."""
    name = type.__getattribute__(kind, "__name__")
    return bool(name_of(kind)) or (
        is_mirror(kind)
        and name[:1].isupper()
        and any(references.proxy.usage.takes_from(one, name) for one in references.names())
    )


def is_a_doubles_assertion(name: str) -> bool:
    """Whether a mock or a fake of the test's has it. The solution may have put an object in its place."""
    if not name.startswith("assert"):
        return False
    proxy = references.proxy
    if name in _MOCK_ASSERTIONS and proxy.usage.has_name_with("mock"):
        return True
    kinds = (one if issubclass(type(one), type) else type(one) for one in proxy.exports.values())
    return any(proxy.shares(kind) and classes.lookup(kind, name) is not None for kind in kinds)


def refusal(owner: object, what: str, attempt: "Callable[[], object] | None" = None) -> TypeError:
    return refuse(_why_refused(owner, what), attempt)


def _why_refused(owner: object, what: str) -> str:
    if label := name_of(owner):
        return (
            f"the solution's {label} may not answer {what} for itself, as the tests may take it for a "
            "variable; import a module by its full name, or see 'References' in cellkeep's manual"
        )
    if references.has_lost_rights(owner):
        return (
            f"the test's {type(owner).__name__} may no longer answer {what} for itself, as the solution has "
            "given it back in a result; ask it before that, or see 'References' in cellkeep's manual"
        )
    return (
        f"a {type(owner).__name__} that the solution returned may not answer {what} for itself, as it could "
        "pose as a plain value; make it by calling its class, or see 'References' in cellkeep's manual"
    )


def is_a_librarys(kind: type, name: str) -> bool:
    """Whether the class has this method from a library that the tests import."""
    for base in library_classes(kind) if kind in libraries else ():
        definer = next((parent for parent in base.__mro__ if name in vars(parent)), object)
        package = package_of(definer.__module__)
        if package not in _VALUE_PACKAGES and references.proxy.imports(package):
            return True
    return False


def is_known(kind: type) -> bool:
    """Whether the tests name the class, or import the installed library that it is said to be from."""
    packages = {package_of(module) for module, _ in lineages.get(kind, ())}
    packages -= {*sys.stdlib_module_names, *RUNNERS, *_VALUE_PACKAGES}
    return any(map(is_named, kind.__mro__)) or any(
        type(sys.modules.get(name)) is type(sys)
        and not is_test_module(name)
        and references.proxy.imports(name)
        for name in packages
    )
