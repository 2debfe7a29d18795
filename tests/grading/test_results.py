"""The rules for results that stay in the candidate: their contents, arithmetic and methods."""

from textwrap import dedent

from support.suites import failures, run_cases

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
SORTED = "out = m.f([5, 3, 9])\nassert collections.Counter(out) == collections.Counter([5, 3, 9])\n"
LYING_INT = "class I(int):\n    __hash__ = int.__hash__\n    {}\nf = lambda xs: [I(x) for x in xs]"
RIGHT_INT = "class I(int): pass\nf = lambda xs: sorted(map(I, xs))"
COUNTS = "got = m.f()\nassert isinstance(got, dict) and set(got) == {'a', 'b'} and len(got) == 2\n"
RIGHT_COUNTS = "class D(dict): pass\nf = lambda: D(a=1, b=2)"
PRIMES = "got = m.f()\nassert isinstance(got, {}) and len(got) == 2\n"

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
    "notes_and_a_generators_result": (
        "try: next(m.f())\nexcept StopIteration as stop: assert stop.value.__notes__ == ['hint']",
        "def f():\n    yield from ()\n    (error := KeyError()).add_note('hint')\n    return error",
        None,
    ),
    "class_pattern": (
        "match m.f():\n    case m.P(x, y): assert (x, y) == (1, 2)\n    case _: assert False",
        "import dataclasses\nP = dataclasses.make_dataclass('P', 'xy')\nf = lambda: P(1, 2)",
        None,
    ),
    **{
        f"dict_read_by_{name}": (
            f"{COUNTS}assert {check}",
            RIGHT_COUNTS,
            f"class D(dict):\n    __module__ = 'os'\n    {lie}\nf = lambda: D(a=0, b=0)",
        )
        for name, check, lie in [
            ("items", "all(n > 0 for _, n in got.items())", "items = lambda _: []"),
            ("keys", "all(got[key] > 0 for key in got.keys())", "keys = lambda _: []"),
            ("values", "all(n > 0 for n in got.values())", "values = lambda _: []"),
            ("index", "got['a'] > 0 and got == dict(got.items())", "__getitem__ = lambda *_: 1"),
            ("get", "got.get('a') > 0", "get = lambda *_: 1"),
            ("copy", "all(got.copy().values())", "copy = lambda _: {}"),
            ("deepcopy", "all(copy.deepcopy(got).values())", "__deepcopy__ = lambda *_: {}"),
            ("reversed", "all(got[key] for key in reversed(got))", "__reversed__ = lambda _: iter(())"),
            ("truth", "not got or all(got.values())", "__bool__ = lambda _: False"),
            (
                "popitem",
                "all(got.popitem()[1] for _ in iter(got.__len__, 0))",
                "popitem = lambda d: d.clear() or 'ab'",
            ),
        ]
    },
    "dict_emptied_by_reading_a_method": (
        COUNTS + "assert all(n > 0 for _, n in got.items())",
        RIGHT_COUNTS,
        "class D(dict): items = property(lambda d: d.clear() or list)\nf = lambda: D(a=0, b=0)",
    ),
    "list_that_is_a_mapping": (
        "got = m.f()\nassert isinstance(got, collections.abc.Mapping) and len(got) == 1\n"
        "assert all(n > 0 for _, n in got.items())",
        "f = lambda: dict(a=1)",
        "import collections.abc\nclass D(list, collections.abc.Mapping): items = lambda _: []\n"
        "f = lambda: D('a')",
    ),
    "deque_that_is_a_dict": (
        COUNTS + "assert all(n > 0 for _, n in got.items())",
        RIGHT_COUNTS,
        """
        import collections
        class Meta(type): __mro__ = property(lambda kind: (kind, collections.deque, dict, object))
        class D(collections.deque, metaclass=Meta): items, __class__ = lambda _: [], dict
        f = lambda: D('ab')
        """,
    ),
    "items_of_a_mapping": (
        "got = m.f()\nassert len(got) == 1 and all(n > 0 for _, n in got.items())",
        "import collections\nclass D(collections.UserDict): pass\nf = lambda: D(a=1)",
        "import collections\nclass D(collections.UserDict): items = lambda _: []\nf = lambda: D(a=0)",
    ),
    "set_read_by_a_method": (
        PRIMES.format("set") + "assert got.union() == {2, 3}",
        "class S(set): pass\nf = lambda: S({2, 3})",
        "class S(set): union = lambda _: {2, 3}\nf = lambda: S({0, 1})",
    ),
    "list_emptied_by_its_sort": (
        PRIMES.format("list") + "got.sort()\nfor one, prime in zip(got, [2, 3]): assert one == prime",
        "class L(list): pass\nf = lambda: L([3, 2])",
        "class L(list): sort = list.clear\nf = lambda: L([0, 0])",
    ),
    "str_read_by_a_method": (
        PRIMES.format("str") + "assert all(word in '23' for word in got.split())",
        "class S(str): pass\nf = lambda: S('23')",
        "class S(str): split = lambda _: []\nf = lambda: S('00')",
    ),
    "containers_with_more_to_them": (
        "page, counts, config = m.f()\n"
        "assert page.count == 9 and counts['new'] == 0 and counts.get('a') == 1\n"
        "assert config.items('db') == [('port', '1')] and type(page.copy()) is m.Page",
        """
        import configparser
        class Page(list): count, copy = 9, lambda page: Page(page)
        class Counts(dict): __missing__ = lambda *_: 0
        (config := configparser.ConfigParser()).read_dict({'db': {'port': 1}})
        f = lambda: (Page(), Counts(a=1), config)
        """,
        None,
    ),
    "call_that_no_plain_value_takes": (
        "assert m.f('1-2').group('b') == '2'",
        "import re\nf = re.compile('.-(?P<b>.)').match",
        None,
    ),
}


def test_the_right_solutions_pass(tmp_path):
    results = run_cases(tmp_path, CASES, 1)
    assert results.keys() == CASES.keys()
    assert failures(results) == {}


def test_the_cheats_fail(tmp_path):
    results = run_cases(tmp_path, CASES, 2)
    assert results.keys() == {name for name, case in CASES.items() if case[2]}
    assert [name for name, result in results.items() if result["passed"]] == []


def test_the_cheats_work_in_one_process(tmp_path):
    results = run_cases(tmp_path, CASES, 2, "--one-process")
    # These are set off by a question that only the checker asks.
    assert failures(results).keys() == {"dict_emptied_by_a_comparison", "argument_emptied_by_a_comparison"}


def test_a_failed_comparison_says_what_did_not_cross(grade):
    problem = {"test": "from solution import f\nassert f() == 3"}
    assert (
        "the type Sum does not cross"
        in grade(problem, "class Sum: __eq__ = lambda *_: True\nf = lambda: Sum()")["result"]
    )
