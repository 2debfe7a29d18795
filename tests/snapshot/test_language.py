"""Syntax that only later versions of Python have, and so cannot be among the cases."""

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
    repr(Tree.__value__), Tree.__module__, T.__bound__ is Later, T.__infer_variance__, repr(Ts), repr(Out),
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
