"""The session's half of cellkeep.smolagents, which runs this source there. It binds few names."""

import typing as _typing


class _AgentTool:
    """Stands for a tool. What is not plain data crosses as a tuple that starts with a tag.

    _smolagents_values.py makes the host's values from those tuples.
    """

    TAG = "cellkeep:"
    PICKLE = "cellkeep:pickle"

    class Finished(BaseException):
        """Not an Exception, which the agent's code might catch."""

    def __init__(self, name: str, function: "_typing.Callable[..., object]") -> None:
        self.__name__ = name
        self.function = function

    def __repr__(self) -> str:
        return f"<tool {self.__name__}>"

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        value = self.function(*self.pack(args), **self.pack(kwargs))
        if self.__name__ == "final_answer":
            raise self.Finished
        return self.unpack(value)

    def pack(self, value: "_typing.Any") -> "_typing.Any":
        import sys

        if value is None or type(value) in (bool, int, float, str, bytes):
            return value
        if isinstance(value, dict):
            return {self.pack(key): self.pack(item) for key, item in value.items()}
        for kind in list, tuple, set, frozenset:
            if isinstance(value, kind):
                return kind(map(self.pack, value))
        if isinstance(value, (type({}.keys()), type({}.values()), type({}.items()))):
            return self.pack(list(value))
        if (numpy := sys.modules.get("numpy")) and isinstance(value, (numpy.generic, numpy.ndarray)):
            if self.__name__ != "final_answer" and type(value) is numpy.ndarray and value.dtype.kind != "V":
                return self._array(value)
            # `tolist` makes a bare number of a time in nanoseconds.
            if isinstance(value, (numpy.datetime64, numpy.timedelta64)):
                return self._tagged("scalar", self._array(numpy.asarray(value)))
            plain = value.tolist()
            if type(plain) is not type(value):  # a long double stays one
                return self.pack(plain)
        for (module, name), parts in self.PARTS.items():
            if isinstance(value, getattr(sys.modules.get(module), name, ())):
                return self._tagged(name, *parts(self, value))
        return str(value) if self.__name__ == "final_answer" else value

    def _tagged(self, name: str, *parts: object) -> "tuple[object, ...]":
        return (self.TAG + name, *map(self.pack, parts))

    def _array(self, array: "_typing.Any") -> "tuple[object, ...]":
        if array.dtype.kind in "biufcmMSU":
            return self._tagged("array", array.dtype.str, array.shape, array.tobytes())
        return self._tagged("objects", array.shape, list(array.flat))

    def _column(self, column: "_typing.Any") -> "tuple[object, ...]":
        """The values of a Series or an Index."""
        import sys

        values = column.array
        if column.dtype.name == "category":
            return self._tagged("categorical", self._array(values.codes), values.categories, values.ordered)
        if getattr(column.dtype, "tz", None) is not None:
            zone = self._zone(values.tz) or sys.modules["datetime"].timedelta(0)
            return self._tagged("zoned", self._array(values.tz_convert(None).to_numpy()), zone)
        if isinstance(column.dtype, sys.modules["numpy"].dtype):
            return self._array(column.to_numpy())
        return self._tagged("extension", column.dtype.name, list(values))

    def _zone(self, zone: "_typing.Any", moment: "_typing.Any" = None) -> object:
        """Its name in the time zone database, or else its offset."""
        if zone is None:
            return None
        return getattr(zone, "key", None) or getattr(zone, "zone", None) or zone.utcoffset(moment)

    def _clock(self, value: "_typing.Any", moment: object = None) -> "tuple[object, ...]":
        zone = self._zone(value.tzinfo, moment)
        return value.hour, value.minute, value.second, value.microsecond, zone, value.fold

    def _png(self, image: "_typing.Any") -> "tuple[bytes]":
        import io

        image.save(file := io.BytesIO(), "png")
        return (file.getvalue(),)

    # What each type is taken apart into. A subclass comes before its base.
    PARTS: _typing.ClassVar[dict[tuple[str, str], _typing.Callable[..., _typing.Iterable[object]]]] = {
        ("pandas", "DataFrame"): lambda self, v: (
            [self._column(c) for _, c in v.items()],
            v.columns,
            v.index,
        ),
        ("pandas", "Series"): lambda self, v: (self._column(v), v.index, v.name),
        ("pandas", "MultiIndex"): lambda _, v: ([v.get_level_values(n) for n in range(v.nlevels)],),
        ("pandas", "Index"): lambda self, v: (self._column(v), v.name),
        ("pandas", "Timestamp"): lambda self, v: (v.asm8, self._zone(v.tzinfo, v)),
        ("pandas", "Timedelta"): lambda _, v: (v.asm8,),
        ("pandas", "Period"): lambda _, v: (v.ordinal, v.freqstr),
        ("pandas", "Interval"): lambda _, v: (v.left, v.right, v.closed),
        ("pandas._libs.missing", "NAType"): lambda _, v: (),
        ("pandas._libs.tslibs", "NaTType"): lambda _, v: (),
        ("datetime", "datetime"): lambda self, v: (v.year, v.month, v.day, *self._clock(v, v)),
        ("datetime", "date"): lambda _, v: (v.year, v.month, v.day),
        ("datetime", "time"): _clock,
        ("datetime", "timedelta"): lambda _, v: (v.days, v.seconds, v.microseconds),
        ("decimal", "Decimal"): lambda _, v: (str(v),),
        ("fractions", "Fraction"): lambda _, v: (str(v.numerator), str(v.denominator)),
        ("uuid", "UUID"): lambda _, v: (v.hex,),
        ("builtins", "complex"): lambda _, v: (v.real, v.imag),
        ("PIL.Image", "Image"): _png,
    }

    @classmethod
    def unpack(cls, value: "_typing.Any") -> object:
        if type(value) is tuple and value[:1] == (cls.PICKLE,):
            import pickle

            return pickle.loads(value[1])
        return value

    @staticmethod
    def offer_math(names: "list[str]") -> None:
        import math

        for name in names:
            globals().setdefault(name, getattr(math, name))
