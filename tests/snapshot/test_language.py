"""Syntax and types that only later versions of Python have, and so cannot be among the cases."""

import pytest


def across_a_restart(session, since, first, second):
    if session.value("import sys; sys.version_info[1]") < since:
        pytest.skip(f"needs Python 3.{since}")
    for code in first, "pass":
        result = session.run(code)
        assert (result["status"], result["lost"]) == ("ok", []), result
        session.restart()
    return session.value(second)


def test_type_parameters_and_aliases_stay_lazy(session):
    first = """
import typing
type Tree[T] = list[Tree[T]] | Later
class Box[T: Later, *Ts, **P]:
    def get[U: (int, str)](self, *args: P.args) -> T: ...
Out = typing.TypeVar("Out", covariant=True, bound=int)
"""
    second = """
class Later: pass
T, Ts, P = Box.__type_params__
[
    repr(Tree.__value__).replace("__main__.Tree", "Tree"),
    Tree.__module__, T.__bound__ is Later, T.__infer_variance__, repr(Ts), repr(Out),
    Box.get.__annotations__["return"] is T, Box.get.__annotations__["args"] == P.args,
    Box.get.__type_params__[0].__constraints__ == (int, str), Box[int, [str]].__origin__ is Box,
]
"""
    expected = [
        "list[Tree[T]] | __main__.Later",
        "__main__",
        True,
        True,
        "Ts",
        "+Out",
        True,
        True,
        True,
        True,
    ]
    assert across_a_restart(session, 12, first, second) == expected


def test_annotations_stay_lazy(session):
    first = """
import dataclasses, typing
def f(x: Later) -> print("evaluated"): ...
@dataclasses.dataclass
class Node:
    Kind = int
    kind: Kind
    rest: Later | None = None
class Row(typing.TypedDict):
    node: Later
class Plain:
    Kind = int
    kind: Kind
template = t"a{1 + 1:>3}"
"""
    second = """
class Later: pass
Plain.Kind = str
[
    f.__annotations__["x"] is Later, repr(Node(1)), typing.get_type_hints(Node)["rest"] == Later | None,
    Row.__annotations__["node"] is Later, Plain.__annotations__["kind"] is str, list(template.values),
]
"""
    assert across_a_restart(session, 14, first, second) == [
        True,
        "Node(kind=1, rest=None)",
        True,
        True,
        True,
        [2],
    ]


def test_lazy_imports_stay_lazy(session):
    first = """
import sys
open("noisy.py", "w").write("value = 7")
lazy import noisy
lazy import xml.dom.minidom, xml.sax
lazy import email.mime.text as text
lazy from colorsys import rgb_to_hsv as convert, ONE_THIRD
lazy from string import digits
lazy import absent
import string
string.digits = "patched"
"""
    second = """
waiting = [name in sys.modules for name in ("noisy", "xml.dom", "email.mime.text", "colorsys")]
try:
    absent
except ImportError as failure:
    missing = failure.name
names = xml.dom.minidom.__name__, xml.sax.__name__, text.__name__
[waiting, noisy.value, *names, convert(0, 0, 0)[2], digits, missing]
"""
    names = ["xml.dom.minidom", "xml.sax", "email.mime.text"]
    assert across_a_restart(session, 15, first, second) == [[False] * 4, 7, *names, 0, "patched", "absent"]


def test_the_mode_and_the_filter_of_lazy_imports_are_kept(session):
    first = """
import sys, itertools
cycle = itertools.cycle("ab")
sys.set_lazy_imports_filter(lambda importer, name, names: name != "wave")
sys.set_lazy_imports("all")
"""
    second = """
import wave, colorsys
["wave" in sys.modules, "colorsys" in sys.modules, next(cycle)]
"""
    assert across_a_restart(session, 15, first, second) == [True, False, "a"]


def test_frozen_dicts_and_sentinels(session):
    first = """
import dataclasses
MISSING = sentinel("MISSING")
hidden = [sentinel("unbound", repr="<none>")] * 2
class Settings(frozendict): pass
settings = Settings(default=MISSING); settings.note = "kept"
table = frozendict(a=[], b=2); table["a"].append(table)
keys, rest = table.keys(), iter(table.items()); next(rest)
Key = dataclasses.make_dataclass("Key", ["n"], frozen=True)
index = {frozendict({Key(1): 2}): "found"}
flat = (*row for row in [[1, 2], [3]]); next(flat)
"""
    second = """
[
    settings["default"] is MISSING, MISSING.__module__, repr(hidden), hidden[0] is hidden[1], settings.note,
    table["a"][0] is table, list(keys), list(rest) == [("b", 2)], index[frozendict({Key(1): 2})], list(flat),
]
"""
    expected = [True, "__main__", "[<none>, <none>]", True, "kept", True, ["a", "b"], True, "found", [2, 3]]
    assert across_a_restart(session, 15, first, second) == expected


def test_a_type_variable_tuple_keeps_its_bound_and_variance(session):
    first = "import typing; Ts = typing.TypeVarTuple('Ts', bound=int, covariant=True)"
    assert across_a_restart(session, 15, first, "[Ts.__bound__ is int, Ts.__covariant__]") == [True, True]
