"""The rules for pandas. Its values are taken apart into arrays and plain data, and are never pickled."""

from _cellkeep import clean_builtins
from _cellkeep.grade import find
from _cellkeep.grade.values import Rule, add_rules, checked_array, rule_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())


def _pandas() -> "Any":
    return find("pandas")


def _column_of(values: "Any") -> "tuple[Any, ...]":
    """A copy of a series' or an index's values, as numpy's arrays and plain data."""
    dtype = values.dtype
    if isinstance(dtype, find("numpy", "dtype")):
        return "numpy", values.to_numpy(copy=True)
    array = values.array
    if isinstance(dtype, _pandas().CategoricalDtype):
        return "codes", array.codes.copy(), dtype
    if isinstance(dtype, _pandas().DatetimeTZDtype):
        return "times", array.tz_convert(None).to_numpy(copy=True), _zone_of(array)
    return "items", array.astype(object).tolist(), dtype


def _build_column(column: "tuple[Any, ...]") -> "Any":
    match column:
        case "numpy", array:
            if checked_array(array).dtype.hasobject:
                _refuse_functions(array.flat)
            return array
        case "codes", codes, dtype if type(dtype) is _pandas().CategoricalDtype:
            _refuse_functions(dtype.categories)
            return _pandas().Categorical.from_codes(checked_array(codes), dtype=dtype)
        case "times", times, zone:
            return _in_zone(_pandas().array(checked_array(times)), zone)
        case "items", list(items), dtype if issubclass(type(dtype), _pandas().api.extensions.ExtensionDtype):
            _refuse_functions(array := _pandas().array(items, dtype))
            return array
    raise TypeError("that is no column")


def _refuse_functions(items: "Any") -> None:
    """A series gives its items as attributes, so one would be a method of the sender's choosing."""
    if any(map(callable, items)):
        raise TypeError("a column cannot hold functions or classes")


def _series(column: "tuple[Any, ...]", index: "Any" = None, name: object = None) -> "Any":
    array = _build_column(column)
    return _pandas().Series(array, index, array.dtype, name)


def _index_parts(index: "Any") -> "tuple[Any, ...]":
    is_regular = type(index).__name__ in ("DatetimeIndex", "TimedeltaIndex")
    return _column_of(index), index.name, index.freqstr if is_regular else None


def _build_index(column: "tuple[Any, ...]", name: object, frequency: "str | None") -> "Any":
    array = _build_column(column)
    index = _pandas().Index(array, dtype=array.dtype, name=name, tupleize_cols=False)
    return index if frequency is None else type(index)(index, freq=str(frequency))


def _build_multi_index(levels: "Any", codes: "Any", names: "Any") -> "Any":
    return _pandas().MultiIndex(levels, codes, names=names)


def _dtype_parts(dtype: "Any") -> "tuple[Any, ...]":
    return (repr(dtype) if dtype.name == "string" and "[" in repr(dtype) else str(dtype),)


def _build_dtype(name: str) -> "Any":
    return _pandas().api.types.pandas_dtype(str(name))


def _zone_of(value: "Any") -> "Any":
    zone = value.tz
    return zone if zone is None or rule_for(type(zone)) else find("datetime", "UTC")


def _in_zone(times: "Any", zone: "Any") -> "Any":
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)


class _Table(Rule):
    """For frames and series, whose contents are made anew at each reading."""

    def remember(self, value: "Any") -> "Any":
        return value.copy()

    def is_unchanged(self, value: "Any", before: "Any") -> bool:
        same_axes = all(ours.identical(theirs) for ours, theirs in zip(value.axes, before.axes, strict=True))
        same_labels = repr(value.attrs) == repr(before.attrs) and (
            value.ndim == 2 or value.name is before.name
        )
        return same_axes and same_labels and bool(value.equals(before))

    def weigh(self, before: "Any") -> int:
        return 500 + int(before.size) // 8


def _read_frame(frame: "Any") -> "list[Any]":
    return [
        dict(frame.attrs),
        frame.index,
        frame.columns,
        *(_column_of(column) for _, column in frame.items()),
    ]


def _write_frame(frame: "Any", contents: "list[Any]") -> None:
    attrs, index, names, *columns = contents
    built = _pandas().DataFrame(dict(enumerate(map(_series, columns))), index=range(len(index)))
    built.index, built.columns = index, names
    frame._update_inplace(built)
    frame.attrs = dict.copy(attrs)


def _write_series(series: "Any", contents: "list[Any]") -> None:
    built = _series(*contents[1:])
    series._update_inplace(built)
    series.name, series.attrs = built.name, dict.copy(contents[0])


add_rules(
    {
        "pandas.DataFrame": _Table(lambda _: (), lambda: _pandas().DataFrame(), _read_frame, _write_frame),
        "pandas.Series": _Table(
            lambda _: (),
            lambda: _pandas().Series(dtype=object),
            lambda series: [dict(series.attrs), _column_of(series), series.index, series.name],
            _write_series,
        ),
        "pandas.Index": Rule(_index_parts, _build_index),
        "pandas.RangeIndex": Rule(
            lambda index: (index.start, index.stop, index.step, index.name),
            lambda start, stop, step, name: _pandas().RangeIndex(start, stop, step, name=name),
        ),
        "pandas.MultiIndex": Rule(
            lambda index: (list(index.levels), list(index.codes), list(index.names)), _build_multi_index
        ),
        "pandas.ExtensionDtype": Rule(_dtype_parts, _build_dtype),
        "pandas.CategoricalDtype": Rule(
            lambda dtype: (dtype.categories, dtype.ordered), lambda *parts: _pandas().CategoricalDtype(*parts)
        ),
        "pandas.Timestamp": Rule(
            lambda time: (time.asm8, _zone_of(time)),
            lambda time, zone: _in_zone(_pandas().Timestamp(time), zone),
        ),
        "pandas.Timedelta": Rule(lambda span: (span.asm8,), lambda span: _pandas().Timedelta(span)),
        "pandas.Period": Rule(
            lambda period: (period.ordinal, period.freqstr),
            lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=str(frequency)),
        ),
        "pandas.Interval": Rule(
            lambda interval: (interval.left, interval.right, interval.closed),
            lambda *parts: _pandas().Interval(*parts),
        ),
        "pandas.NaTType": Rule(lambda _: (), lambda: _pandas().NaT),
        "pandas.NAType": Rule(lambda _: (), lambda: _pandas().NA),
    }
)
