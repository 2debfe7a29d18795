"""The library types that cross as values. Each is rebuilt by the rule that the receiver has for it."""

import sys
from _operator import is_

from _cellkeep import clean_builtins
from _cellkeep.grade import find
from _cellkeep.grade.references import is_reference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

clean_builtins.protect(globals())


class Rule:
    """`build(*parts(value))` makes the value again: empty, if it can change. Then `read` gives its contents
    as a flat list or as bytes, and `write` replaces them. `parts` gives None for one that cannot cross."""

    name = ""

    def __init__(
        self,
        parts: "Callable[[Any], tuple[Any, ...] | None]",
        build: "Callable[..., Any]",
        read: "Any" = None,
        write: "Any" = None,
    ) -> None:
        self.parts, self.build, self.read, self.write = parts, build, read, write
        self.can_change = read is not None

    def remember(self, value: object) -> "Any":
        return self.read(value)

    def is_unchanged(self, value: object, before: "Any") -> bool:
        after = self.read(value)
        if type(before) is bytes:
            return bool(before == after)
        return len(before) == len(after) and all(map(is_, before, after))

    def weigh(self, before: "Any") -> int:
        """What it costs to compare, in items."""
        return len(before) >> 6 if type(before) is bytes else len(before)


# A subclass of one of these has a value that cannot change, which the checker keeps.
FROZEN = str, int, float, complex, bytes, tuple, frozenset
_NAN_HOMES = "math", "numpy"
_ARRAY_KINDS = "biufcmMSUO"


def _library(module: str, name: str) -> "Callable[..., Any]":
    return lambda *parts: find(module, name)(*parts)


def _fields(*names: str) -> "Callable[[Any], tuple[Any, ...]]":
    return lambda value: tuple(getattr(value, name) for name in names)


def _as(convert: "Callable[[Any], Any]") -> Rule:
    return Rule(lambda value: (convert(value),), lambda converted: converted)


def _write_mapping(mapping: "Any", contents: "list[Any]") -> None:
    mapping.clear()
    half = len(contents) // 2
    for key, value in zip(contents[:half], contents[half:], strict=True):
        mapping[key] = value


def _mapping(build: "Callable[..., Any]", *fields: str) -> Rule:
    return Rule(_fields(*fields), build, lambda mapping: [*mapping, *mapping.values()], _write_mapping)


def _keys(*keys: object) -> object:
    return dict.fromkeys(keys).keys()


def _values(*values: object) -> object:
    return dict(enumerate(values)).values()


def _items(*items: "tuple[object, object]") -> object:
    """A list, if keys repeat."""
    view = dict(items).items()
    return view if len(view) == len(items) else list(items)


def _write_sequence(sequence: "Any", contents: "Any") -> None:
    sequence.clear()
    sequence.extend(contents)


def _write_set(items: "set[Any]", contents: "list[Any]") -> None:
    items.clear()
    items.update(contents)


def _write_array(array: "Any", contents: bytes) -> None:
    del array[:]
    array.frombytes(contents)


def _build_dtype(text: str) -> "Any":
    dtype = find("numpy", "dtype")(str(text))
    if dtype.kind not in _ARRAY_KINDS:
        raise TypeError(f"an array of {dtype} does not cross")
    return dtype


def _ndarray_parts(array: "Any") -> "tuple[Any, ...] | None":
    return (array.dtype.str, array.shape) if array.dtype.kind in _ARRAY_KINDS else None


def _build_ndarray(dtype: str, shape: "tuple[int, ...]") -> "Any":
    return find("numpy", "zeros")(shape, _build_dtype(dtype))


def _scalar_parts(value: "Any") -> "tuple[Any, ...]":
    item = value.item()
    if value.dtype.kind not in "biufcmM":
        return (item,)
    return float(item) if type(item) is type(value) else item, value.dtype.str, value.tobytes()


def _build_scalar(item: object, dtype: str = "", data: bytes = b"") -> "Any":
    return find("numpy", "frombuffer")(data, _build_dtype(dtype))[0] if dtype else item


def _read_ndarray(array: "Any") -> "list[Any] | bytes":
    return list(array.flat) if array.dtype.hasobject else bytes(array.tobytes())


def _write_ndarray(array: "Any", contents: "Any") -> None:
    if array.dtype.hasobject:
        for index, item in zip(_library("numpy", "ndindex")(array.shape), contents, strict=True):
            array[index] = item
    elif array.size > 0:
        array[...] = _library("numpy", "frombuffer")(contents, array.dtype).reshape(array.shape)


def checked_array(array: object) -> "Any":
    """A library would call the methods of anything else, which could be a reference."""
    if type(array) is not find("numpy", "ndarray"):
        raise TypeError("that is not an array")
    return array


def _masked_parts(array: "Any") -> "tuple[Any, ...] | None":
    return _ndarray_parts(array) and (
        array.data.view(find("numpy", "ndarray")),
        find("numpy.ma", "getmaskarray")(array),
    )


def _build_masked(data: object, mask: object) -> "Any":
    return find("numpy.ma", "array")(checked_array(data), mask=checked_array(mask))


def _float_parts(value: float) -> "tuple[str, str]":
    """A list that holds `math.nan` equals another only if that holds the same object."""
    homes = (name for name in _NAN_HOMES if value is getattr(sys.modules.get(name), "nan", None))
    return float.hex(value), next(homes, "")


def _build_float(digits: str, home: str) -> "Any":
    is_known = home == "math" or (home in _NAN_HOMES and home in sys.modules)
    return find(home, "nan") if is_known else float.fromhex(digits)


def _moment(name: str, *fields: str) -> Rule:
    def parts(moment: "Any") -> "tuple[Any, ...]":
        zone = moment.tzinfo
        if zone is not None and rule_for(type(zone)) is None and not is_reference(zone):
            offset = moment.utcoffset()
            zone = None if offset is None else find("datetime", "timezone")(offset, moment.tzname() or "")
        return moment.fold, *_fields(*fields)(moment), zone

    return Rule(parts, lambda fold, *parts: find("datetime", name)(*parts, fold=fold))


def _read_stream(stream: "Any") -> bytes:
    if stream.closed:
        return b""
    data = stream.getvalue()
    return int.to_bytes(stream.tell(), 8) + (
        data if type(data) is bytes else data.encode(errors="surrogatepass")
    )


def _write_stream(stream: "Any", contents: bytes) -> None:
    if not contents:
        stream.close()
    elif not stream.closed:
        stream.seek(0)
        stream.truncate()
        is_text = type(stream.getvalue()) is str
        stream.write(contents[8:].decode(errors="surrogatepass") if is_text else contents[8:])
        stream.seek(int.from_bytes(contents[:8]))


def _read_namespace(namespace: object) -> "list[Any]":
    return [*vars(namespace), *vars(namespace).values()]


def _path(name: str) -> Rule:
    return Rule(lambda path: (str(path),), _library("pathlib", name))


_DATE = "year", "month", "day"
_TIME = "hour", "minute", "second", "microsecond"

# By a class's package and name, so that nothing has to be imported. A subclass takes its nearest base's rule.
RULES: "dict[str, Rule]" = {}


def add_rules(rules: "dict[str, Rule]") -> None:
    for name, rule in rules.items():
        rule.name = name
    RULES.update(rules)


add_rules(
    {
        "builtins.int": _as(int.__int__),
        "builtins.float": Rule(_float_parts, _build_float),
        "builtins.str": _as(str.__str__),
        "builtins.bytes": _as(lambda value: bytes(memoryview(value))),
        "builtins.memoryview": _as(bytes),
        "builtins.tuple": _as(lambda value: tuple(tuple.__iter__(value))),
        "builtins.frozenset": _as(frozenset),
        "builtins.list": Rule(_fields(), list, list, _write_sequence),
        "builtins.set": Rule(_fields(), set, list, _write_set),
        "builtins.dict": _mapping(dict),
        "builtins.bytearray": Rule(_fields(), bytearray, bytes, _write_sequence),
        "builtins.complex": Rule(_fields("real", "imag"), complex),
        "builtins.range": Rule(_fields("start", "stop", "step"), range),
        "builtins.slice": Rule(_fields("start", "stop", "step"), slice),
        "builtins.dict_keys": Rule(tuple, _keys),
        "builtins.dict_values": Rule(tuple, _values),
        "builtins.dict_items": Rule(tuple, _items),
        "builtins.mappingproxy": Rule(
            lambda value: (dict(value),), lambda items: type(vars(type))(dict(items))
        ),
        "_io.BytesIO": Rule(_fields(), _library("_io", "BytesIO"), _read_stream, _write_stream),
        "_io.StringIO": Rule(_fields(), _library("_io", "StringIO"), _read_stream, _write_stream),
        "array.array": Rule(_fields("typecode"), _library("array", "array"), bytes, _write_array),
        "collections.Counter": _mapping(_library("collections", "Counter")),
        "collections.OrderedDict": _mapping(_library("collections", "OrderedDict")),
        "collections.defaultdict": _mapping(_library("collections", "defaultdict"), "default_factory"),
        "collections.deque": Rule(
            lambda value: ((), value.maxlen), _library("collections", "deque"), list, _write_sequence
        ),
        "collections.UserList": _as(list),
        "collections.UserString": _as(str),
        "collections.Mapping": _as(dict),
        "collections.KeysView": Rule(tuple, _keys),
        "collections.ValuesView": Rule(tuple, _values),
        "collections.ItemsView": Rule(tuple, _items),
        "collections.Set": _as(set),
        "datetime.date": Rule(_fields(*_DATE), _library("datetime", "date")),
        "datetime.time": _moment("time", *_TIME),
        "datetime.datetime": _moment("datetime", *_DATE, *_TIME),
        "datetime.timedelta": Rule(
            _fields("days", "seconds", "microseconds"), _library("datetime", "timedelta")
        ),
        "datetime.timezone": Rule(lambda zone: zone.__getinitargs__(), _library("datetime", "timezone")),
        "zoneinfo.ZoneInfo": Rule(_fields("key"), _library("zoneinfo", "ZoneInfo")),
        "pytz.UTC": Rule(_fields(), lambda: find("pytz", "utc")),
        "pytz.StaticTzInfo": Rule(_fields("zone"), _library("pytz", "timezone")),
        "pytz.DstTzInfo": Rule(lambda zone: zone.__reduce__()[1], _library("pytz.tzinfo", "unpickler")),
        "decimal.Decimal": Rule(lambda value: (str(value),), _library("decimal", "Decimal")),
        "fractions.Fraction": Rule(_fields("numerator", "denominator"), _library("fractions", "Fraction")),
        "pathlib.PosixPath": _path("PosixPath"),
        "pathlib.PurePosixPath": _path("PurePosixPath"),
        "pathlib.PureWindowsPath": _path("PureWindowsPath"),
        "_pytest.LocalPath": Rule(_fields("strpath"), _library("_pytest._py.path", "LocalPath")),
        "py.LocalPath": Rule(_fields("strpath"), _library("py", "path.local")),
        "re.Pattern": Rule(_fields("pattern", "flags"), _library("re", "compile")),
        "types.SimpleNamespace": Rule(
            _fields(),
            lambda: type(sys.implementation)(),
            _read_namespace,
            lambda namespace, contents: _write_mapping(vars(namespace), contents),
        ),
        "uuid.UUID": Rule(_fields("hex"), _library("uuid", "UUID")),
        "numpy.dtype": Rule(lambda dtype: (dtype.str,) if dtype.kind in _ARRAY_KINDS else None, _build_dtype),
        "numpy.generic": Rule(_scalar_parts, _build_scalar),
        "numpy.ndarray": Rule(_ndarray_parts, _build_ndarray, _read_ndarray, _write_ndarray),
        "numpy.MaskedArray": Rule(_masked_parts, _build_masked),
        "numpy.MaskedConstant": Rule(_fields(), lambda: find("numpy.ma", "masked")),
        "numpy.matrix": Rule(_fields("A"), lambda array: find("numpy", "asmatrix")(checked_array(array))),
        "sympy.Integer": _as(int),
    }
)

_by_class: "dict[type, Rule | None]" = {}


def short_name(kind: type) -> str:
    """Libraries move their classes among private modules."""
    return f"{str(kind.__module__).partition('.')[0]}.{kind.__name__}"


def rule_for(kind: type) -> "Rule | None":
    if kind not in _by_class:
        # A mirror has whatever name the candidate chose.
        names = (short_name(base) for base in kind.__mro__ if not is_reference(base))
        _by_class[kind] = next((RULES[name] for name in names if name in RULES), None)
    return _by_class[kind]


def frozen_base(kind: type) -> "Any":
    return next((base for base in FROZEN if issubclass(kind, base)), None)


def frozen_value(value: object) -> "Any":
    """As its base in FROZEN; or None."""
    if (base := frozen_base(type(value))) is None:
        return None
    rule = RULES[short_name(base)]
    return rule.build(*rule.parts(value) or ())
