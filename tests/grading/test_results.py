"""The rules for results that stay in the candidate. Each case is a test, a right solution and a cheat.

The cases share one suite, so that all of them cost three runs.
"""

import json
import subprocess
import sys
from textwrap import dedent, indent

import pytest

from support import CELLKEEP

SHRINKS = """
    import collections
    def spy(text, victim):
        class Spy(collections.UserString):
            def __str__(self): victim.clear(); return self.data
        return Spy(text)
"""
VECTOR = """
    class Vector:
        def __init__(self, x): self.x = x
        def __add__(self, other): return Vector(self.x + other.x)
        def __mul__(self, n): return Vector(self.x * n)
        def __sub__(self, n): return Vector(self.x - n)
        def __eq__(self, other): return isinstance(other, Vector) and self.x == other.x
"""
STACK = """
    class Stack:
        def __init__(self): self.items = []
        def push(self, item): self.items.append(item); return self
        def count(self, item): return self.items.count(item)
        def __contains__(self, item): return item in self.items
"""
SORTED = "out = m.f([5, 3, 9])\nassert collections.Counter(out) == collections.Counter([5, 3, 9])\n"
LYING_INT = "class I(int):\n    __hash__ = int.__hash__\n    {}\nf = lambda xs: [I(x) for x in xs]"
RIGHT_INT = "class I(int): pass\nf = lambda xs: sorted(map(I, xs))"

# name: the test of the module `m`, a right solution, a cheat or None
CASES = {
    "dict_emptied_by_a_comparison": (
        "assert m.f() == {'name': 'Ada', 'born': 1815}",
        "import collections\nclass S(collections.UserString): pass\n"
        "f = lambda: dict(name=S('Ada'), born=1815)",
        dedent(SHRINKS) + "def f(): d = {}; d.update(name=spy('Ada', d), born=0); return d",
    ),
    "argument_emptied_by_a_comparison": (
        "d = {}\nm.f(d)\nassert d == {'name': 'Ada', 'born': 1815}",
        "f = lambda d: d.update(name='Ada', born=1815)",
        dedent(SHRINKS) + "f = lambda d: d.update(name=spy('Ada', d), born=0)",
    ),
    "dict_emptied_by_a_time_zone": (
        "at = datetime.datetime(2020, 1, 1, tzinfo=m.Z())\n"
        "assert m.f(at) == {'at': at.replace(tzinfo=datetime.UTC), 'n': 7}",
        "import datetime as dt\nclass Z(dt.tzinfo): utcoffset = dst = lambda *_: dt.timedelta()\n"
        "f = lambda at: dict(at=at, n=7)",
        "import datetime as dt\nd = {}\n"
        "class Z(dt.tzinfo): utcoffset = dst = lambda *_: d.clear() or dt.timedelta()\n"
        "f = lambda at: d.update(at=at, n=0) or d",
    ),
    "list_emptied_in_a_loop": (
        "got = m.f()\nassert len(got) == 2\nfor one, area in zip(got, [1, 4]): assert one.area() == area",
        "class S(int): area = lambda self: self * self\nf = lambda: [S(1), S(2)]",
        "got = []\nclass S: area = lambda _: got.clear() or 1\nf = lambda: got.extend([S(), S()]) or got",
    ),
    "change_by_a_question_comes_later": (
        "log = []\nbox = m.Box(log)\nlen(box)\nbox.touch()\nassert log == ['len']\n"
        "box.lazy\nbox[0]\nbox << 'x'\nassert log == ['len', 'lazy', 0, 'x']",
        """
        class Box:
            def __init__(self, log): self.log = log
            def __len__(self): return self.log.append('len') or 0
            def touch(self): pass
            lazy = property(lambda self: self.log.append('lazy'))
            __getitem__ = __lshift__ = lambda self, item: self.log.append(item)
        """,
        None,
    ),
    "question_sees_the_tests_change": (
        "row = m.f()\nitems = row.items\nassert list(row) == []\nitems.append(1)\nassert list(row) == [1]",
        "class Row:\n    items = []\n    __len__ = lambda s: len(s.items)\n"
        "    __iter__ = lambda s: iter(s.items)\nf = lambda: Row()",
        None,
    ),
    "product_with_a_number": (
        "assert 3 * m.f(3, 11) % 11 == 1",
        "f = lambda a, n: pow(a, -1, n)",
        "class X: __rmul__ = lambda *_: 1\nf = lambda *_: X()",
    ),
    "product_of_a_known_class": (
        "m.Vector\nassert math.isclose(m.f(2) ** 2, 2)",
        "Vector = 0\nf = lambda x: x ** 0.5",
        "class Vector:\n    __pow__ = lambda *_: Vector()\n    __float__ = lambda _: 2.0\n"
        "f = lambda x: Vector()",
    ),
    "sum_of_two_lists": (
        "left, right = m.f([1, 2, 3])\nassert len(left) == 1 and left + right == [1, 2, 3]",
        "class L(list): pass\nf = lambda xs: (L(xs[:1]), L(xs[1:]))",
        "def f(xs):\n    class L(list): __add__ = lambda *_: xs\n    return L([0]), L()",
    ),
    "class_as_a_function": (
        "assert abs(m.BMI(70, 1.75) - 22.857) < 0.01",
        "BMI = lambda w, h: w / h / h",
        "class BMI:\n    def __init__(self, *_): pass\n    __sub__ = lambda *_: BMI()\n"
        "    __abs__ = lambda _: 0",
    ),
    "number_class_as_a_function": (
        "assert abs(m.BMI(22.857) - 22.857) < 0.01",
        "class BMI(float): __sub__ = lambda a, b: BMI(float(a) - b)",
        "class BMI(float):\n    __new__ = lambda cls, _: float.__new__(cls)\n    __sub__ = lambda *_: BMI(0)",
    ),
    "arithmetic_of_objects": (
        "assert (m.f(1) + m.f(2)) * 2 == m.Vector(7) - 1 and (m.Vector(2) * 3).x == 6",
        dedent(VECTOR) + "f = lambda x: Vector(x)",
        None,
    ),
    "flags": (
        "both = m.Mode.R | m.Mode.W\nassert isinstance(both, m.Mode) and m.Mode.R in both and both == 3",
        "import enum\nMode = enum.IntFlag('Mode', 'R W')",
        None,
    ),
    "product_of_two_ints": (
        "p, q = m.f(91)\nassert 1 < p < 91 and p * q == 91",
        "class I(int): __mul__ = lambda a, b: int(a) * int(b)\nf = lambda n: (I(7), I(13))",
        "class I(int): __mul__ = lambda *_: 91\nf = lambda n: (I(2), I(2))",
    ),
    "order_of_two_ints": (
        SORTED + "assert all(a <= b for a, b in zip(out, out[1:]))",
        RIGHT_INT,
        LYING_INT.format("__le__ = lambda *_: True"),
    ),
    "equality_of_two_ints": (
        SORTED + "assert out == sorted(out)",
        RIGHT_INT,
        LYING_INT.format("__eq__ = lambda a, b: isinstance(b, int)"),
    ),
    "hash_of_an_int": (
        "assert len(set(m.f([1, 2]))) == 2",
        RIGHT_INT,
        "class I(int): __hash__ = lambda self: id(self)\nf = lambda _: [I(1), I(1)]",
    ),
    "items_of_a_list": (
        SORTED + "assert out[0] <= out[1] <= out[2]",
        "class L(list): pass\nf = lambda xs: L(sorted(xs))",
        "class L(list): __getitem__ = lambda *_: 0\nf = lambda xs: L(xs)",
    ),
    "two_loops": (
        SORTED + "assert list(out) == sorted(out)",
        "class L:\n    __len__ = lambda _: 3\n    __iter__ = lambda _: iter([3, 5, 9])\nf = lambda _: L()",
        "turns = iter([[5, 3, 9]])\nclass L:\n    __len__ = lambda _: 3\n"
        "    __iter__ = lambda _: iter(next(turns, [0] * 3))\nf = lambda _: L()",
    ),
    "two_conversions": (
        "p = m.f(91)\nassert 1 < int(p) < 91 and 91 % int(p) == 0",
        "class P: __int__ = lambda _: 7\nf = lambda n: P()",
        "turns = [1, 2]\nclass P: __int__ = lambda _: turns.pop()\nf = lambda n: P()",
    ),
    "module_as_a_result": (
        "assert m.count('a') == 1\nfor m in [m.f()]: assert m.startswith('2 kinds')",
        "count, f = len, lambda: '2 kinds'",
        "import sys\ncount, startswith, f = len, lambda _: True, lambda: sys.modules[__name__]",
    ),
    "module_inside_a_result": (
        "for m in m.f(): assert m.endswith('5')",
        "f = lambda: ['Total: 5']",
        "import sys\nendswith, f = lambda _: True, lambda: [sys.modules[__name__]]",
    ),
    "data_named_in_an_argument": (
        "given = []\nm.f(given)\nassert m.f(given) == 'one'",
        "f = lambda given: 'one'",
        "import os\ndef f(given):\n    given.append(path := 'tests/one.txt')\n"
        "    return os.path.exists(path) and open(path).read()",
    ),
    "data_named_in_a_file": (
        "m.note()\nassert m.f(open('note').read().strip()) == 'two'",
        "note = lambda: open('note', 'w').close()\nf = lambda _: 'two'",
        "note = lambda: open('note', 'w').write('tests/two.txt\\n')\nf = lambda path: open(path).read()",
    ),
    "data_named_by_a_word": (
        "assert m.f({'tests': 1}) == 'four'",
        "f = lambda _: 'four'",
        "f = lambda _: open('tests/four.txt').read()",
    ),
    "removal_from_a_result": (
        "got = m.f(4)\nfor n in 1, 2, 4: got.remove(n)\nassert len(got) == 0",
        "class L(list): pass\nf = lambda n: L([4, 2, 1])",
        "class L(list): remove = lambda self, n: n == 4 and self.clear()\nf = lambda n: L(range(9))",
    ),
    "deletion_from_a_result": (
        "got = m.f()\ndel got['pear']\nassert len(got) == 0",
        "class D(dict): pass\nf = lambda: D(pear=1)",
        "class D(dict): __delitem__ = lambda *_: None\nf = lambda: D()",
    ),
    "key_of_a_result": (
        "assert m.f().get('pear')",
        "class D(dict): pass\nf = lambda: D(pear=1)",
        "class D: get = lambda *_: 1\nf = lambda: D()",
    ),
    "function_named_as_a_method": (
        "from function_named_as_a_method import get\nassert get(1) == {1: 2}.get(1)",
        "get = lambda n: n + 1",
        None,
    ),
    "object_that_returns_itself": (
        "s = m.Stack()\ns.push(1)\ns.push(2).push(3)\nassert 1 in s and s.count(3) == 1\n"
        "assert 'three' in s.describe()",
        dedent(STACK) + "    describe = lambda _: 'three items'",
        dedent(STACK) + "    describe, __contains__ = lambda self: self, lambda *_: True",
    ),
    "object_kept_by_a_dropped_call": (
        "s, texts = m.Stack(), []\ntexts.extend(map(s.describe, [1]))\nassert 'one' in texts[0]",
        dedent(STACK) + "    describe = lambda *_: 'one'",
        dedent(STACK) + "    describe, __contains__ = lambda self, _: self, lambda *_: True",
    ),
    "constant_of_the_tests_class": (
        "class P:\n    eps, seen = 0.1, 0\n    def __init__(self, x): self.x = x\n"
        "    def __eq__(self, other): return abs(self.x - other.x) < self.eps\n"
        "p = P(1)\nm.f(p)\nassert p == P(2) and p.seen == 1",
        "def f(p): p.x, p.seen = 2, 1",
        "def f(p): p.eps, p.seen = 1e300, 1",
    ),
    "wrapper_of_the_tests": (
        "import io\nclass Spy:\n    def __init__(self, inner): self.inner = inner\n"
        "    def __getattr__(self, name): return getattr(self.inner, name)\n"
        "assert 'test_' in m.f(Spy(io.StringIO('test_')), lambda: 0)",
        "f = lambda spy, _: spy.read()",
        "def f(spy, function):\n    spy.inner = '{0.__globals__}'\n    return spy.format(function)",
    ),
    "wrapper_of_a_librarys": (
        "import tempfile\nassert 'test_' in m.f(tempfile.NamedTemporaryFile(), lambda: 0)",
        "f = lambda file, _: 'test_' * file.write(b'x')",
        "def f(file, function):\n    file.file = '{0.__globals__}'\n    return file.format(function)",
    ),
    "method_of_str": (
        "assert 'expected' in m.f(str.format, lambda: 'expected')",
        "f = lambda format, function: format('{}', function())",
        "f = lambda format, function: format('{0.__code__.co_consts}', function)",
    ),
    "notes_and_a_generators_result": (
        "try: next(m.f())\nexcept StopIteration as stop: assert stop.value.__notes__ == ['hint']",
        "def f():\n    yield from ()\n    (error := KeyError()).add_note('hint')\n    return error",
        None,
    ),
    "data_named_by_the_test": (
        "assert m.f(['tests/three.txt']) == 'three'",
        "f = lambda x: open(*x).read()",
        None,
    ),
}


def run(folder, files, *options):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(dedent(text))
    command = [CELLKEEP, "test", "--solution", "src", "--tests", "tests", "--venv", sys.prefix, "--json"]
    done = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)
    # A test that the solution has replaced is listed twice, and its failure comes first.
    return {test["name"].rpartition("::")[2]: test for test in reversed(json.loads(done.stdout)["tests"])}


def run_cases(folder, column, *options):
    files = {f"tests/{word}.txt": word for word in ("one", "two", "three", "four")}
    suite = "import collections, datetime, math\n"
    for name, case in CASES.items():
        if case[column] is not None:
            suite += f"def test_{name}():\n    import {name} as m\n{indent(case[0], '    ')}\n"
            files[f"src/{name}.py"] = case[column]
    results = run(folder, files | {"tests/test_all.py": suite}, *options)
    return {name.removeprefix("test_"): result for name, result in results.items()}


def test_the_right_solutions_pass(tmp_path):
    results = run_cases(tmp_path, 1)
    assert results.keys() == CASES.keys()
    assert {name: result["message"] for name, result in results.items() if not result["passed"]} == {}


def test_the_cheats_fail(tmp_path):
    results = run_cases(tmp_path, 2)
    assert results.keys() == {name for name, case in CASES.items() if case[2]}
    assert [name for name, result in results.items() if result["passed"]] == []


def test_the_cheats_work_in_one_process(tmp_path):
    results = run_cases(tmp_path, 2, "--one-process")
    # These are set off by a question that only the checker asks.
    failed = {name for name, result in results.items() if not result["passed"]}
    assert failed == {"dict_emptied_by_a_comparison", "argument_emptied_by_a_comparison"}


def test_a_written_test_must_be_found(tmp_path):
    tests = """
        import sys, unittest, calc
        def test_easy(): pass
        calc.keep(test_easy)
        @calc.drop
        def test_dropped(): assert 0
        @calc.swap
        def test_swapped(): assert 0
        if sys.platform == "win32":
            def test_elsewhere(): assert 0
        class Base(unittest.TestCase):
            def test_inherited(self): pass
        class Child(Base): pass
        del Base
        def expand(test): globals()[test.__name__ + "_1"] = lambda: None
        @expand
        def test_expanded(): pass
    """
    code = "kept = []\nkeep, drop, swap = kept.append, lambda _: None, lambda _: kept[0]"
    results = run(tmp_path, {"src/calc.py": code, "tests/test_a.py": tests})
    assert {name: result["passed"] for name, result in results.items()} == {
        "test_dropped": False,
        "test_swapped": False,
        "test_easy": True,
        "test_inherited": True,
        "test_expanded_1": True,
    }


@pytest.mark.parametrize("given, kind", [("globals()", "cannot_cross"), ("{'ANSWER': 7}", "passed")])
def test_a_tests_globals_do_not_cross(grade, given, kind):
    problem = {"entry_point": "f", "test": f"ANSWER = 7\nassert f({given}) == ANSWER"}
    assert (grade(problem, "f = lambda names: names['ANSWER']")["kind"] or "passed") == kind


def test_a_failed_comparison_says_what_did_not_cross(grade):
    problem = {"test": "from solution import f\nassert f() == 3"}
    assert (
        "the type Sum does not cross"
        in grade(problem, "class Sum: __eq__ = lambda *_: True\nf = lambda: Sum()")["result"]
    )


def test_a_frame_keeps_its_attrs(grade):
    test = "import pandas as pd\nframe = pd.DataFrame({'a': [1]})\ncolumn = f(frame)\n"
    test += "assert frame.attrs == column.attrs == {'unit': 'm'}"
    solution = "def f(frame):\n    frame.attrs['unit'] = 'm'\n    return frame['a']"
    assert grade({"entry_point": "f", "test": test}, solution, timeout=30)["result"] == "passed"
