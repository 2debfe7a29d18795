"""Plain data, as docs/protocol.md defines it. What is decoded here may have been forged by a session."""

import re
import time
from collections.abc import Mapping
from typing import Any, TypeVar

import msgpack

from cellkeep.errors import BadValue, TooLarge

MIB = 1 << 20
MAX_SIZE = 64 * MIB
MAX_DEPTH = 200

_BIG_INT, _TUPLE, _SET, _FROZENSET, _SURROGATES = range(1, 6)
_COLLECTIONS = {_TUPLE: tuple, _SET: set, _FROZENSET: frozenset}
_SURROGATE = re.compile("[\ud800-\udfff]")
_KEYS_AT_ONCE = 256

_Table = TypeVar("_Table", set[Any], dict[Any, Any])


def _lower(value: object, depth: int) -> object:
    """The value in msgpack's own types. An instance of a subclass crosses as its base type."""
    if isinstance(value, str):
        if value.isascii() or not _SURROGATE.search(value):
            return value
        return msgpack.ExtType(_SURROGATES, value.encode("utf-8", "surrogatepass"))
    if isinstance(value, int):
        if -(1 << 63) <= value < 1 << 64:
            return value
        return msgpack.ExtType(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True))
    if value is None or isinstance(value, (float, bytes, bytearray, memoryview)):
        return value
    if depth == MAX_DEPTH:
        raise TooLarge(f"the data has a cycle, or is nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(value, list):
        return [_lower(item, depth + 1) for item in value]
    if isinstance(value, (dict, Mapping)):
        return {_lower(key, depth + 1): _lower(item, depth + 1) for key, item in value.items()}
    for code, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return msgpack.ExtType(code, msgpack.packb([_lower(item, depth + 1) for item in value]))
    raise TypeError(
        f"{type(value).__name__!r} is not plain data: "
        "None, bool, int, float, str, bytes, list, tuple, set, frozenset or dict"
    )


def encode(message: object) -> bytes:
    """Raises TypeError for what is not plain, and TooLarge."""
    data = msgpack.packb(_lower(message, 0))
    if len(data) > MAX_SIZE:
        raise TooLarge(
            f"the message takes {len(data):,} bytes, and the limit is {MAX_SIZE // MIB} MiB; "
            "send large data with write_file"
        )
    return data


class _Decoder:
    """Bounds the depth, the copying and the hashing that one message can cause."""

    def __init__(self, size: int) -> None:
        self._depth = 0
        self._copy_budget = 4 * MAX_SIZE
        self._hash_budget = 1 + size / MIB
        self._unpackers: list[msgpack.Unpacker] = []
        # msgpack keeps extension -1 from the hook. With `timestamp`, it is an int and not an object.
        self.options: dict[str, Any] = {
            "ext_hook": self._extension,
            "object_pairs_hook": self._map,
            "strict_map_key": False,
            "timestamp": 2,
        }

    def _fill(self, table: _Table, items: list[Any]) -> _Table:
        """Keys can be chosen to collide, which takes quadratic time."""
        for start in range(0, len(items), _KEYS_AT_ONCE):
            before = time.thread_time()
            table.update(items[start : start + _KEYS_AT_ONCE])
            self._hash_budget -= time.thread_time() - before
            if self._hash_budget < 0:
                raise ValueError("its keys collide")
        return table

    def _map(self, pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
        pairs = list(pairs)
        for key, _ in pairs:
            if type(key) is not str:  # only a str's hash is salted
                return self._fill({}, pairs)
        return dict(pairs)

    def _items(self, payload: bytes) -> list[Any]:
        self._copy_budget -= len(payload)
        if self._depth == MAX_DEPTH or self._copy_budget < 0:
            raise ValueError("its tuples or sets are nested too deeply")
        if self._depth == len(self._unpackers):
            # Not unpackb, which takes 40 KiB of the C stack for each level.
            self._unpackers.append(msgpack.Unpacker(read_size=1024, max_buffer_size=MAX_SIZE, **self.options))
        unpacker = self._unpackers[self._depth]
        # A dry run first, because msgpack reserves whatever length an array claims.
        end = unpacker.tell() + len(payload)
        unpacker.feed(payload)
        unpacker.skip()
        if unpacker.tell() != end:
            raise ValueError("a tuple or set has bytes after its array")
        unpacker.feed(payload)
        self._depth += 1
        items = unpacker.unpack()
        self._depth -= 1
        if type(items) is not list:
            raise ValueError("a tuple or set must hold an array")
        return items

    def _extension(self, code: int, payload: bytes) -> object:
        if code == _TUPLE:
            return tuple(self._items(payload))
        if code in _COLLECTIONS:
            return _COLLECTIONS[code](self._fill(set(), self._items(payload)))
        if code == _BIG_INT:
            return int.from_bytes(payload, "big", signed=True)
        if code == _SURROGATES:
            return payload.decode("utf-8", "surrogatepass")
        raise ValueError(f"extension type {code} is unknown")

    def release(self) -> None:
        """Its hooks are a cycle, which would keep the buffers until the next collection."""
        self._unpackers.clear()
        self.options.clear()


def decode(message: bytes) -> Any:
    """Raises BadValue. `message` must be whole, as `Unpacker.skip` finds it."""
    decoder = _Decoder(len(message))
    try:
        return msgpack.unpackb(message, **decoder.options)
    except (ValueError, TypeError, OverflowError, RecursionError, msgpack.UnpackException) as failure:
        reason = str(failure) or type(failure).__name__
        raise BadValue(f"the session sent a value that is not plain data: {reason}") from None
    finally:
        decoder.release()
