"""Adds the runtime to verifiers, which has no way to register one.

Its runtimes are a table in one function, and two unions that pydantic has built into many models.
"""

import sys
from collections.abc import Iterator
from typing import Annotated, Any, get_args

from pydantic import BaseModel
from verifiers.v1 import runtimes

from cellkeep.verifiers._config import CellkeepConfig, CellkeepRuntimeInfo
from cellkeep.verifiers._runtime import CellkeepRuntime


def _subclasses(kind: type[BaseModel]) -> Iterator[type[BaseModel]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and BaseModel in annotation.__mro__:
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _widen(name: str, addition: type[BaseModel]) -> dict[Any, Any]:
    """Renames the union for modules that are imported later. Returns each form of it, before and after."""
    old = getattr(runtimes, name)
    members, discriminator = get_args(old)
    new: Any = Annotated[members | addition, discriminator]
    for module in sys.modules["verifiers.v1"], runtimes:
        setattr(module, name, new)
    return {members: members | addition, old | None: new | None}


def register() -> None:
    theirs = runtimes._runtime_cls
    vars(runtimes)["_runtime_cls"] = lambda config: (
        CellkeepRuntime if isinstance(config, CellkeepConfig) else theirs(config)
    )
    forms = _widen("RuntimeConfig", CellkeepConfig) | _widen("RuntimeInfo", CellkeepRuntimeInfo)
    visited: set[type[BaseModel]] = set()
    changed: set[type[BaseModel]] = set()

    def update(model: type[BaseModel]) -> None:
        """A model copies the schemas of those in its fields, so they come first."""
        if model in visited:
            return
        visited.add(model)
        for field in model.model_fields.values():
            for old, new in forms.items():
                if field.annotation == old:
                    field.annotation = new
                    changed.add(model)
            for inner in _models_in(field.annotation):
                update(inner)
                if inner in changed:
                    changed.add(model)
        if model in changed:
            model.model_rebuild(force=True, raise_errors=False)

    for model in list(_subclasses(BaseModel)):
        update(model)
