"""Arguments as callers give them, turned into the protocol's params."""

import os
from collections.abc import Iterable, Mapping

from cellkeep._grading import NamedSession
from cellkeep._peer import StrPath
from cellkeep.results import Base

Environment = Mapping[str, StrPath | bytes]


def several(name: str, items: Iterable[StrPath]) -> list[str | bytes]:
    if isinstance(items, (str, bytes, os.PathLike)):
        raise TypeError(f"{name} must be a list, not one {type(items).__name__}")
    return [text if (text := os.fsdecode(item)).isprintable() else os.fsencode(item) for item in items]


def variables(env: Environment | None) -> dict[str, bytes] | None:
    for name, value in (env or {}).items():
        if not isinstance(value, (str, bytes, os.PathLike)):
            raise TypeError(f"the value of {name} in env must be a str, not {type(value).__name__}")
    return None if env is None else {name: os.fsencode(value) for name, value in env.items()}


def command(argv: Iterable[StrPath], cwd: StrPath | None, env: Environment | None) -> dict[str, object]:
    return {
        "argv": several("argv", argv),
        "cwd": None if cwd is None else os.fsencode(cwd),
        "env": variables(env),
    }


BaseChoice = NamedSession | str | Base | Mapping[str, object] | None


def _base(base: BaseChoice, generation: int | None) -> dict[str, object]:
    fields = {"session": base.session, "generation": base.generation} if isinstance(base, Base) else base
    if not isinstance(fields, Mapping):
        return {"session": getattr(base, "name", base), "generation": generation}
    if generation is None:
        return dict(fields)
    if fields.get("generation") is not None:
        raise TypeError("`base` has a generation already, so `base_generation` cannot be given")
    return {**fields, "generation": generation}


def choices(paths: Iterable[StrPath] | None, base: BaseChoice, generation: int | None) -> dict[str, object]:
    return {
        "paths": None if paths is None else several("paths", paths),
        "base": _base(base, generation),
    }


def search(paths: Iterable[StrPath], include: Iterable[str]) -> dict[str, object]:
    return {
        "paths": [os.path.abspath(path) for path in several("paths", paths)],
        "include": several("include", include) or None,
    }
