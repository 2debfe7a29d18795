"""Lets multiprocessing spawn children for code that came with a file's name, but is in no file here."""

import io
import os
import tokenize

from _cellkeep import clean_builtins, sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())


def _write_copy(name: str, source: str) -> str:
    """In the cache, which is no part of the snapshot. An earlier child may be reading its own copy."""
    folder = f"{os.environ['XDG_CACHE_HOME']}/main-{hash(source):x}"
    path = f"{folder}/{os.path.basename(name)}"
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source.encode()).readline)
        with open(path, "w", encoding=encoding) as file:
            file.write(source)
    return path


def hook_spawn(spawn: "Any") -> None:
    """A spawned child runs the main file again, to define what its parent defined."""
    original = spawn.get_preparation_data

    def get_preparation_data(name: str) -> "dict[str, Any]":
        data: dict[str, Any] = original(name)
        main = getattr(spawn.sys.modules["__main__"], "__file__", "")
        if main in sources.kept() and not os.path.exists(data.get("init_main_from_path", "/")):
            data["init_main_from_path"] = _write_copy(main, sources.kept()[main])
        return data

    spawn.get_preparation_data = get_preparation_data
