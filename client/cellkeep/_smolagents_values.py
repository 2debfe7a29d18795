"""Makes dates, arrays and frames from the plain data that _smolagents_session.py sends.

A session can forge that data. So it chooses only among the functions of one table, and never names a class
or an arbitrary dtype. The sizes that it claims are checked against what it sent. numpy and pandas are
imported when needed.
"""

import datetime
import decimal
import fractions
import io
import math
import re
import uuid
import zoneinfo
from collections.abc import Callable
from importlib import import_module
from typing import Any

import PIL.Image

from cellkeep._smolagents_session import _AgentTool

_ARRAY_DTYPE = re.compile(r"[<>|][biufcmMSU]\d+(\[\w+\])?")
_EXTENSION_DTYPE = re.compile(r"U?Int\d+|Float\d+|boolean|str|string|period\[[\w-]+\]")
_MAX_COLLISIONS = 1000
_MAX_EMPTY_ROWS = 1000


def _pandas() -> Any:
    return import_module("pandas")


def _shaped(flat: Any, shape: tuple[int, ...]) -> Any:
    array = flat.reshape(shape)
    # With one side of 0, the others cost the session nothing, and the host a loop.
    if array.size == 0 and math.prod(filter(None, array.shape)) > _MAX_EMPTY_ROWS:
        raise ValueError(f"an empty array of shape {array.shape} cannot leave the session")
    return array


def _array(dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    if not _ARRAY_DTYPE.fullmatch(dtype):
        raise TypeError(f"an array of {dtype!r} cannot leave the session")
    return _shaped(import_module("numpy").frombuffer(data, dtype).copy(), shape)


def _objects(shape: tuple[int, ...], items: list[Any]) -> Any:
    return _shaped(import_module("numpy").fromiter(items, object, len(items)), shape)


def _extension(dtype: str, items: list[Any]) -> Any:
    objects = _objects((-1,), items)
    return _pandas().array(objects, dtype) if _EXTENSION_DTYPE.fullmatch(dtype) else objects


def _zone(zone: Any) -> datetime.tzinfo | None:
    if zone is None:
        return None
    return zoneinfo.ZoneInfo(zone) if isinstance(zone, str) else datetime.timezone(zone)


def _in_zone(utc: Any, zone: Any) -> Any:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(_zone(zone))


def _moment(kind: Callable[..., object]) -> Callable[..., object]:
    return lambda *parts: kind(*parts[:-2], tzinfo=_zone(parts[-2]), fold=parts[-1])


def _series(values: Any, index: Any = None, name: object = None) -> Any:
    # With a dtype, pandas does not guess a better one for objects.
    return _pandas().Series(values, index=index, dtype=values.dtype, name=name)


def _frame(columns: list[Any], names: Any, index: Any) -> Any:
    if any(len(column) != len(index) for column in columns):
        raise ValueError("a frame's columns must be as long as its index")
    # By position, since names and labels can repeat.
    frame = _pandas().DataFrame(dict(enumerate(map(_series, columns))), index=range(len(index)))
    return frame.set_axis(names, axis=1).set_axis(index, axis=0)


_MAKERS: dict[str, Callable[..., object]] = {
    "complex": complex,
    "date": datetime.date,
    "datetime": _moment(datetime.datetime),
    "time": _moment(datetime.time),
    "timedelta": datetime.timedelta,
    "Decimal": lambda text: decimal.Decimal(str(text)),
    # As text, to which Python's limit on digits applies. Reducing a fraction takes quadratic time.
    "Fraction": lambda top, bottom: fractions.Fraction(int(top, 10), int(bottom, 10)),
    "UUID": uuid.UUID,
    "Image": lambda png: PIL.Image.open(io.BytesIO(png), formats=["PNG"]),
    "array": _array,
    "objects": _objects,
    "scalar": lambda array: array[()],
    "categorical": lambda codes, names, ordered: _pandas().Categorical.from_codes(codes, names, ordered),
    "zoned": lambda utc, zone: _in_zone(_pandas().DatetimeIndex(utc), zone).array,
    "extension": _extension,
    "DataFrame": _frame,
    "Series": _series,
    "Index": lambda values, name: _pandas().Index(values, values.dtype, name=name, tupleize_cols=False),
    "MultiIndex": lambda levels: _pandas().MultiIndex.from_arrays(levels),
    "Timestamp": lambda utc, zone: _in_zone(_pandas().Timestamp(utc), zone),
    "Timedelta": lambda span: _pandas().Timedelta(span),
    "Period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    "Interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
    "NAType": lambda: _pandas().NA,
    "NaTType": lambda: _pandas().NaT,
}
_BY_TAG = {_AgentTool.TAG + name: make for name, make in _MAKERS.items()}


def _keys(packed: Any) -> list[Any]:
    """Decimals can be chosen to share a hash, and a table of those takes quadratic time to fill."""
    keys = list(map(rebuild, packed))
    if len(keys) - len(set(map(hash, keys))) > _MAX_COLLISIONS:
        raise ValueError("the keys of a dict or set collide")
    return keys


def rebuild(value: Any) -> Any:
    if type(value) is dict:
        return dict(zip(_keys(value), map(rebuild, value.values()), strict=True))
    if type(value) in (set, frozenset):
        return type(value)(_keys(value))
    if type(value) is tuple and value and type(value[0]) is str and value[0] in _BY_TAG:
        return _BY_TAG[value[0]](*map(rebuild, value[1:]))
    return type(value)(map(rebuild, value)) if type(value) in (list, tuple) else value
