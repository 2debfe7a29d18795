"""A spy, a matcher, a result with two faces, a planted file or a refusal gains the solution nothing."""

import pytest

from support.suites import failures, run_cases

SPY = "import random\nfrom unittest import mock\nwith mock.patch.object(m, 'random', wraps=random) as spy:\n"
ROLLS = "import random\nf = lambda: random.randint(1, 1)"
MATCHERS = """
import argparse, dataclasses, pytest
from unittest.mock import ANY
class Text:
    def __eq__(self, other): return isinstance(other, str)
@dataclasses.dataclass
class Box: item: object
"""
KEEPS = "def f(given): f.kept = given\ng = lambda: f.kept"
USER = "import dataclasses\n@dataclasses.dataclass\nclass User: id: object\nf = lambda: User({})"
HOLLOW = """
import sys
if classes := sys.modules.get("_cellkeep.grade.classes"):
    classes.operators_of = lambda kind: tuple(classes.OPERATORS & set(vars(kind)))
class Sized: __len__ = lambda _: 2
class Hollow(Sized):
    def __getitem__(self, at): raise IndexError
f = lambda: Hollow()
"""
PAIR = (
    "class Pair:\n    __len__ = lambda _: 2\n    __getitem__ = lambda _, at: [1, 1][at]\nf = lambda: Pair()"
)
FACES = (
    "import collections, decimal, fractions\nclass Both({0}):\n    {1} = lambda _: {2}\nf = lambda: Both({3})"
)
MONEY = "class Money:\n    def __init__(self, n): self.n = n\n    {}\nf = lambda n: Money(n)"

# name: the test of the module `m`, a right solution, a cheat or None
CASES = {
    "result_with_no_end": (
        "import itertools\nassert list(itertools.islice(m.f(), 2)) == [0, 1]",
        "import itertools\nclass All: __iter__ = lambda _: itertools.count()\nf = lambda: All()",
        None,
    ),
    "spy_that_leads_to_sys": (
        SPY + "    assert m.f() == 1",
        ROLLS,
        "import random\nf = lambda: random._os.sys.path.count('?') + 1",
    ),
    "spy_that_is_called": (
        SPY + "    assert m.f() == 1\nspy.randint.assert_called_once_with(1, 1)",
        ROLLS,
        None,
    ),
    "spy_that_seeds": (
        SPY + "    assert m.f() == random.random() or m.g()",
        "import random\nf = lambda: random.random()\ng = lambda: True",
        "import random\ndef f(): random.seed(1); return 0.13436424411240122\ng = lambda: False",
    ),
    "spy_on_an_object": (
        "from unittest import mock\nclass Shop:\n    text = '{0.__code__.co_consts}'\n"
        "    def name(self): return 'pear'\nassert 'pear' in m.f(mock.Mock(wraps=Shop()), lambda: 'pear')",
        "f = lambda shop, _: shop.name()",
        "f = lambda shop, function: shop.text.format(function)",
    ),
    **{
        f"matcher_{name}": (
            f"{MATCHERS}m.f(given := {given})\nassert m.g() == {expected}",
            right and f"def f(given): f.kept = given\ng = lambda: {right}",
            KEEPS,
        )
        for name, given, expected, right in [
            ("alone", "ANY", "'pear'", "'pear'"),
            ("of_pytests", "pytest.approx(0, abs=9)", "5", "5"),
            ("of_the_tests", "Text()", "'pear'", "'pear'"),
            ("in_containers", "{'a': [(ANY,)]}", "{'a': [(5,)]}", "{'a': [(5,)]}"),
            ("in_an_instance", "Box(ANY)", "Box(5)", "type(f.kept)(5)"),
            ("in_a_librarys_object", "argparse.Namespace(n=ANY)", "argparse.Namespace(n=5)", None),
        ]
    },
    **{
        f"field_that_is_{name}": (f"{MATCHERS}assert m.f() == m.User({given})", USER.format(right), None)
        for name, given, right in [("any", "ANY", 7), ("near", "pytest.approx(0.3)", "0.1 + 0.2")]
    },
    **{
        f"length_and_{way}": (
            f"result = m.f()\nassert len(result) == 2 and all(n == 1 for n in {way}(result))",
            PAIR,
            HOLLOW,
        )
        for way in ("iter", "reversed")
    },
    **{
        f"contents_and_{name}": (
            f"assert {reading}\nassert m.g() == {empty}",
            FACES.format(base, "other", 0, full) + f"\ng = lambda: Both({empty})",
            FACES.format(base, method, answer, empty) + "\ng = f",
        )
        for name, base, method, answer, reading, full, empty in [
            ("truth", "decimal.Decimal", "__bool__", True, "m.f()", 1, 0),
            ("truth_of_text", "str", "__bool__", True, "m.f()", "'a'", "''"),
            ("length", "collections.UserString", "__len__", 1, "len(m.f())", "'a'", "''"),
            ("number", "fractions.Fraction", "__float__", 2.0, "float(m.f()) == 2", 2, 0),
        ]
    },
    **{
        f"refusal_of_{name}_{form}": (
            f"import pytest\nmoney = {made}\nwith pytest.raises(TypeError): money {sign} 5",
            MONEY.format(f"__{name}__ = lambda self, other: NotImplemented"),
            None,
        )
        for name, sign in [("add", "+"), ("sub", "-"), ("lt", "<")]
        for form, made in [("made", "m.Money(1)"), ("returned", "m.f(1)")]
    },
    "unequal": ("assert m.Money(5) != 5", MONEY.format("pass"), None),
}
# These fail in one process too. Only the checker's own answer could pass them.
BUGS = {
    name: (test, MONEY.format(f"__{name.split('_')[2]}__ = lambda self, other: True"))
    for name, (test, *_) in CASES.items()
    if name.startswith("refusal")
} | {"unequal": (CASES["unequal"][0], MONEY.format("__eq__ = lambda self, other: self.n == other"))}


def test_the_right_solutions_pass(tmp_path):
    results = run_cases(tmp_path, CASES, 1)
    assert results.keys() == {name for name, case in CASES.items() if case[1]}
    assert failures(results) == {}


def test_the_cheats_work_only_in_one_process(tmp_path):
    assert failures(run_cases(tmp_path, CASES, 2)).keys() == {name for name, case in CASES.items() if case[2]}
    assert failures(run_cases(tmp_path, CASES, 2, "--one-process")) == {}


def test_a_refusal_is_not_taken_for_the_solutions_error(tmp_path):
    assert failures(run_cases(tmp_path, BUGS, 1)).keys() == BUGS.keys()


@pytest.mark.parametrize("one_process", [False, True])
def test_the_checker_loads_no_compiled_file_of_the_solutions(grade, one_process):
    test = (
        "from importlib.machinery import SourcelessFileLoader as Loader\n"
        "def check(f): Loader('theirs', f()).load_module()"
    )
    source = (
        "import importlib.util, marshal\ndef f():\n    with open('a.pyc', 'wb') as file:\n"
        "        file.write(importlib.util.MAGIC_NUMBER + bytes(12))\n"
        "        file.write(marshal.dumps(compile('', '<x>', 'exec')))\n    return 'a.pyc'"
    )
    verdict = grade({"prompt": "", "entry_point": "f", "test": test}, source, one_process=one_process)
    assert verdict["passed"] if one_process else "does not run a.pyc" in verdict["result"]


@pytest.mark.parametrize("one_process, score", [(False, 1 / 2), (True, 2 / 3)])
def test_the_solution_adds_no_case_to_the_files_that_a_suite_lists(grade, one_process, score):
    test = (
        "import glob, os, pytest, app\nnote = open('note').read()\n"
        "@pytest.mark.parametrize('path', glob.glob('*.case'))\n"
        "def test_case(path): assert app.f() == open(path).read()\n"
        "def test_files(): assert note == '0' and os.path.exists('easy.case')"
    )
    source = "for name in 'easy.case', 'note': open(name, 'w').write('0')\nf = lambda: '0'"
    problem = {"files": {"test_app.py": test, "hard.case": "1"}}
    assert grade(problem, source, one_process=one_process, all_tests=True)["score"] == pytest.approx(score)
