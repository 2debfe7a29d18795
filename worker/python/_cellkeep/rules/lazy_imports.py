"""The lazy imports of Python 3.15. One that has not been used is restored unused, by declaring it again."""

import gc
import sys

from _cellkeep import clean_builtins
from _cellkeep.rules import CannotSave, Recipe, rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())


@rule("builtins.lazy_import")
def save_lazy_import(placeholder: object) -> Recipe:
    """It is a chain of attributes, which ends at the builtins, the module's name and any `from` list."""
    attributes: list[str] = []
    parts = gc.get_referents(placeholder)
    while type(parts[0]) is type(placeholder):
        attributes.append(parts[1])
        parts = gc.get_referents(parts[0])
    builtins, module = parts[:2]
    has_from = any(type(part) is tuple and part for part in parts)
    if not all(map(str.isidentifier, [*module.split("."), *attributes])) or (
        has_from and len(attributes) != 1
    ):
        raise CannotSave("no import statement makes it")
    if has_from:
        statement = f"lazy from {module} import {attributes[0]} as bound"
    else:
        statement = f"lazy import {module}" + " as bound" * bool(attributes)
    return Recipe(new_lazy_import, statement, module, builtins)


def new_lazy_import(statement: str, module: str, builtins: "dict[str, Any]") -> object:
    """The module is hidden meanwhile, because `lazy from` binds at once what a loaded module has."""
    modules: dict[str, Any] = sys.modules
    namespace = {"__builtins__": builtins}
    if (loaded := modules.get(module)) is not None:
        modules[module] = None
    try:
        exec(statement, namespace)
    finally:
        if loaded is not None:
            modules[module] = loaded
    return namespace.popitem()[1]
