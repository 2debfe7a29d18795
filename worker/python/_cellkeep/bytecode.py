"""Keeps in the session's snapshot the bytecode of libraries that were installed without any, as uv does.

A restore imports the libraries again, and cannot write beside them. The bytecode is the session's own state,
so no other session or template ever runs it. It is found by the hash of the source, so it is never stale.
Only what this worker has used is saved again, and so nothing needs to expire.
"""

import _imp
import marshal
import sys
from _frozen_importlib_external import SourceFileLoader, SourceLoader

from _cellkeep import clean_builtins, imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

# This version writes equal values as equal bytes, so the store finds that it has most of them already.
_PLAIN_MARSHAL = 2
_FASTEST = 1
# Apart from the source and its path, all that the compiler's output depends on.
_COMPILER = sys.hexversion << 8 | sys.flags.optimize

_dumps, _loads, _source_hash = marshal.dumps, marshal.loads, _imp.source_hash
_is_keeping = False
# Compressed code by its path and hash: what the snapshot brought, and what has been used since the last save.
_restored: dict[tuple[str, bytes], bytes] = {}
_unsaved: dict[tuple[str, bytes], bytes] = {}
_used: set[tuple[str, bytes]] = set()
# Each is a former `_unsaved`, marshalled. A save passes over a few large values faster than over many small.
_batches: list[bytes] = []


def _zlib(function: str, *arguments: object) -> "Any":
    """The code takes a third of the memory so, and each save has a third as much to hash."""
    return clean_builtins.call("zlib", function, arguments)


def source_to_code(loader: "Any", source: "Any", path: "Any", *arguments: "Any", **options: "Any") -> "Any":
    """importlib calls this only for a module that has no valid bytecode file."""
    is_plain = (
        type(loader) is SourceFileLoader and type(source) is bytes and type(path) is str and not options
    )
    if not (_is_keeping and is_plain) or imports.is_writable(path):
        return SourceLoader.source_to_code(loader, source, path, *arguments, **options)
    key = path, _source_hash(_COMPILER, source)
    if (packed := _restored.pop(key, None)) is not None:
        code = _loads(_zlib("decompress", packed))
    else:
        code = SourceLoader.source_to_code(loader, source, path, *arguments)
        packed = _zlib("compress", _dumps(code), _FASTEST)
    if key not in _used:
        _used.add(key)
        _unsaved[key] = packed
    return code


def install() -> None:
    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]


def start_keeping() -> None:
    """In a worker. What the template has imported is not imported again."""
    global _is_keeping
    _is_keeping = True


def batches() -> list[bytes]:
    global _unsaved
    _restored.clear()
    if _unsaved:
        batch, _unsaved = _unsaved, {}
        _batches.append(_dumps(batch, _PLAIN_MARSHAL))
    return _batches


def restore(*saved: bytes) -> None:
    for batch in saved:
        _restored.update(_loads(batch))
