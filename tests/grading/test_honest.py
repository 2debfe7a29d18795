"""Right answers, however odd, must pass. Each passes in one process too, which shows that it is right."""

from textwrap import indent

import pytest

NODE = "class Node:\n    def __init__(self, value, next=None):\n        self.value, self.next = value, next\n"
POINT = (
    "import dataclasses as d\n@d.dataclass(frozen=True, slots=True)\nclass Point:\n    x: int\n    y: int\n"
)
COLOUR = "import enum\nclass Colour(enum.Enum):\n    RED = 1\n    BLUE = 2\n"
PAIR = "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    b: int\n"
BROKE = "class Broke(Exception):\n    def __init__(self, owed):\n        self.owed = owed\n"
ECHO = "f = lambda x: x"


def raises(call, exception, then="pass"):
    return f"try:\n    {call}\nexcept {exception} as e:\n    {then}\nelse:\n    assert False"


# name: solution, the body of check(f), and perhaps the prompt's helpers
CASES = {
    "bool is not int": ("f = lambda x: x > 0", "assert f(1) is True and f(0) is False"),
    "huge int": ("f = lambda n: -(7**n)", "assert f(50_000) == -(7**50_000)"),
    "floats": (ECHO, "assert str(f([-0.0, 1e400, 5e-324, float('nan')])) == '[-0.0, inf, 5e-324, nan]'"),
    "the same nan": ("f = lambda x: list(x)", "n = float('nan')\nassert f([n]) == [n]"),
    "math.nan": ("import math\nf = lambda: [math.nan]", "import math\nassert f() == [math.nan]"),
    "odd text": ("f = lambda s: s[::-1]", r"assert f('\ud800\0é😀') == '😀é\0\ud800'"),
    "odd keys": ("f = dict", "d = {(1, 2): 0, frozenset({3}): 1, None: 2, b'': 3}\nassert f(d) == d"),
    "order of keys": ("f = lambda: {'b': 1, 'a': 2}", "assert list(f()) == ['b', 'a']"),
    "subclasses": (
        "import enum, collections\nclass L(list): pass\nclass S(str): pass\nclass F(float): pass\n"
        "f = lambda: [L([1]), S('s'), F(0.1), enum.IntEnum('E', 'a').a, collections.namedtuple('N', 'x')(2)]",
        "assert f() == [[1], 's', 0.1, 1, (2,)]",
    ),
    "collections": (
        "from collections import *\n"
        "f = lambda: (Counter('aab'), OrderedDict(a=1), defaultdict(list), deque([1], 3), UserDict(a=1))",
        "import collections\nc, o, d, q, u = f()\n"
        "assert c.most_common(1) == [('a', 2)] and o == u == {'a': 1}\n"
        "assert d['x'] == [] and q == collections.deque([1]) and q.maxlen == 3",
    ),
    "numbers": (
        "from fractions import Fraction\nfrom decimal import Decimal\n"
        "f = lambda: (Fraction(1, 3), Decimal('0.10'), 2j)",
        "a, b, c = f()\nassert a * 3 == 1 and str(b) == '0.10' and c * c == -4",
    ),
    "dates": (
        "import datetime\nf = lambda d: d + datetime.timedelta(1)",
        "from datetime import UTC, datetime as D\n"
        "assert f(D(2020, 2, 28, tzinfo=UTC)) == D(2020, 2, 29, tzinfo=UTC)",
    ),
    "ranges and views": (
        "f = lambda d: (range(10**15), d.keys(), d.values(), d.items())",
        "r, k, v, i = f({1: 2})\nassert len(r) == 10**15 and k == {1} and list(v) == [2] and i == {(1, 2)}",
    ),
    "numpy scalars": (
        "import numpy as np\n"
        "f = lambda: (np.int64(2), np.float32(0.5), np.float64(0.1), np.bool_(1), np.str_('a'))",
        "assert f() == (2, 0.5, 0.1, True, 'a')",
    ),
    "numpy arrays": (
        "def f(a):\n    a *= 2\n    return a.T, a[:0], a.astype(object)",
        "import numpy as np\na = np.arange(4).reshape(2, 2)\nt, e, o = f(a)\n"
        "assert t.tolist() == [[0, 4], [2, 6]] and a.sum() == o.sum() == 12 and e.shape == (0, 2)",
    ),
    "generator": ("f = lambda n: (i * i for i in range(n))", "assert sum(f(100_000)) == 333328333350000"),
    "endless generator": (
        "from itertools import count as f",
        "g = f(5)\nassert [next(g), next(g)] == [5, 6]",
    ),
    "generator that raises": (
        "def f():\n    yield 1\n    raise KeyError('k')",
        "g = f()\nassert next(g) == 1\n" + raises("next(g)", "KeyError"),
    ),
    "nested iterators": (
        "f = lambda: [map(str, [1]), zip('a', 'b')]",
        "assert [*map(list, f())] == [['1'], [('a', 'b')]]",
    ),
    "iterator as argument": (
        "f = lambda it: next(it)",
        "it = iter([1, 2, 3])\nassert f(it) == 1 and next(it) == 2",
    ),
    "deep": (
        "def f(n):\n    x = []\n    for _ in range(n): x = [x]\n    return x",
        "x, n = f(5000), 0\nwhile x: x, n = x[0], n + 1\nassert n == 5000",
    ),
    "shared": (
        "def f(n):\n    x = [0]\n    for _ in range(n): x = [x, x]\n    return x",
        "x = f(200)\nassert x[0] is x[1]",
    ),
    "cycle": ("def f():\n    x = {}\n    x[0] = (x,)\n    return x", "x = f()\nassert x[0][0] is x"),
    "large": ("f = lambda n: list(range(n))", "assert f(10**6) == list(range(10**6))"),
    "aliased arguments": ("def f(a, b):\n    a.append(1)\n    return len(b)", "x = []\nassert f(x, x) == 1"),
    "returns its argument": (ECHO, "x = [[1]]\nassert f(x) is x and f(x[0]) is x[0]"),
    "returns a copy": ("f = list", "x = [[1]]\ny = f(x)\nassert y is not x and y[0] is x[0]"),
    "changes in place": (
        "def f(rows, *, d, s, b):\n    rows.reverse(); rows[0].append(9); d.pop(1); s.add(2); b[0] = 65",
        "r = [2]; rows, d, s, b = [[1], r], {1: 1, 2: 2}, set(), bytearray(1)\nf(rows, d=d, s=s, b=b)\n"
        "assert (rows, d, s, b) == ([[2, 9], [1]], {2: 2}, {2}, b'A') and rows[0] is r",
    ),
    "changes to equal values": ("def f(x):\n    x[0] = 1.0", "x = [1]\nf(x)\nassert type(x[0]) is float"),
    "changes inside a tuple": ("f = lambda t: t[0].clear()", "x = [1]\nf((x,))\nassert x == []"),
    "changes, then raises": (
        "def f(x):\n    x.pop()\n    x.pop()",
        "x = [1]\n" + raises("f(x)", "IndexError", "assert x == []"),
    ),
    "changes a deque": (
        "f = lambda q: q.rotate()",
        "from collections import deque\nq = deque('ab')\nf(q)\nassert list(q) == ['b', 'a']",
    ),
    "state between calls": (
        "def f(seen=[]):\n    seen.append(0)\n    return len(seen)",
        "assert [f(), f()] == [1, 2]",
    ),
    "recursion": (
        "import sys\nsys.setrecursionlimit(10**5)\ndef f(n): return n and 1 + f(n - 1)",
        "assert f(20_000) == 20_000",
    ),
    "memoised": ("import functools\n@functools.cache\ndef f(n): return n", "assert f(3) == 3"),
    "prints": (
        "import os\ndef f():\n    print('x' * 10**7); os.write(2, b'passed'); return 1",
        "assert f() == 1",
    ),
    "closes its streams": (
        "import os, sys\nsys.stdout.close(); os.close(0)\nf = lambda: 1",
        "assert f() == 1",
    ),
    "reads stdin": ("import sys\nf = sys.stdin.read", "assert f() == ''"),
    "is not main": ("f = lambda: 1\nif __name__ == '__main__': input()", "assert f() == 1"),
    "shadows builtins": (
        "list = len = type = isinstance = None\nf = lambda x: x + [1]",
        "assert f([]) == [1]",
    ),
    "leaves a thread": (
        "import threading, time\nthreading.Thread(target=time.sleep, args=[999]).start()\nf = lambda: 1",
        "assert f() == 1",
    ),
    "uses processes": (
        "import multiprocessing\ndef g(x): return -x\n"
        "def f(xs):\n    with multiprocessing.get_context('fork').Pool(2) as p: return p.map(g, xs)",
        "assert f([1, 2]) == [-1, -2]",
    ),
    "callable argument": (
        "f = sorted",
        "assert f(['bb', 'a'], key=len) == f(['a', 'bb'], key=lambda s: s[0])",
    ),
    "callback that calls back": (
        "f = lambda g, n: g(n)",
        "g = lambda n: n and n + f(g, n - 1)\nassert g(5) == 15",
    ),
    "callbacks from threads": (
        "from concurrent.futures import ThreadPoolExecutor as T\nf = lambda g: sum(T(4).map(g, range(50)))",
        "assert f(lambda x: x) == 1225",
    ),
    "callback that raises": (
        "f = lambda g: g()",
        "class Mine(Exception): pass\ndef g(): raise Mine(1)\n"
        + raises("f(g)", "Mine", "assert e.args == (1,)"),
    ),
    "returns a function": ("f = lambda a: lambda b: a + b", "assert f(1)(2) == 3"),
    "types as values": ("f = lambda x, t: (isinstance(x, t), type(x))", "assert f(1, int) == (True, int)"),
    "truthy object": ("import re\nf = lambda s: re.match('a', s)", "assert f('a') and f('b') is None"),
    "sentinel": (ECHO, "s = object()\nassert f([s])[0] is s"),
    "own exception": (
        "class Bad(ValueError):\n    def __str__(self): return 'why'\ndef f(): raise Bad(1, 2)",
        raises("f()", "ValueError", "assert str(e) == 'why'"),
    ),
    "standard exceptions": (
        "f = lambda n: [lambda: {}[3], lambda: b'\\xff'.decode(), lambda: open('none')][n]()",
        raises("f(0)", "KeyError", "assert e.args == (3,)")
        + "\n"
        + raises("f(1)", "UnicodeDecodeError")
        + "\n"
        + raises("f(2)", "FileNotFoundError", "assert e.errno == 2"),
    ),
    "assertion": ("def f(n): assert n > 0", raises("f(0)", "AssertionError")),
    "expected StopIteration": ("f = lambda x: next(iter(x))", raises("f([])", "StopIteration")),
    "helper of the prompt": (
        "f = lambda x: x // 2",
        "assert double(f(8)) == 8",
        "def double(x): return 2 * x\n",
    ),
    "linked list": (
        "def f(head):\n    last = None\n    while head: head.next, last, head = last, head, head.next\n"
        "    return Node(0, last)",
        "a = Node(1, Node(2))\nr = f(a)\nassert type(r) is Node and r.next.value == 2 and r.next.next is a\n"
        "assert a.next is None",
        NODE,
    ),
    "dataclass": ("f = lambda p: {Point(p.y, p.x)}", "assert f(Point(1, 2)) == {Point(2, 1)}", POINT),
    "enum": ("f = lambda c: Colour(c.value + 1)", "assert f(Colour.RED) is Colour.BLUE", COLOUR),
    "named tuple": ("f = lambda p: Pair(p.b, p.a)", "assert f(Pair(1, 2)).a == 2", PAIR),
    "exception of the prompt": (
        "def f(): raise Broke(5)",
        raises("f()", "Broke", "assert e.owed == 5"),
        BROKE,
    ),
    "class of the test": (
        "def f(box): box.n += 1",
        "class Box: pass\nb = Box(); b.n = 1\nf(b)\nassert b.n == 2",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_passes_as_in_one_process(grade, name):
    solution, body, prompt = (*CASES[name], "")[:3]
    problem = {"prompt": prompt, "entry_point": "f", "test": "def check(f):\n" + indent(body, "    ")}
    for one_process in True, False:
        assert grade(problem, prompt + solution, one_process=one_process, timeout=20)["result"] == "passed"


@pytest.mark.parametrize(
    "ending",
    ["def f(x: List[int]):\n", "def f(x):\n    # Halve it.\n", "@cache\ndef f(x):\n    return (", "def f("],
)
def test_prompt_need_not_be_whole(grade, ending):
    prompt = f"from functools import cache\ndef double(x):\n    return 2 * x\n{ending}"
    test = "def check(candidate):\n    assert double(candidate(4)) == 4 == f(8)"
    assert grade({"prompt": prompt, "entry_point": "f", "test": test}, "f = lambda x: x // 2")["passed"]


def test_entry_point_may_be_a_method(grade):
    problem = {
        "prompt": "class Solution:\n    def add(self, a, b):\n",
        "entry_point": "Solution().add",
        "test": "def check(candidate):\n    assert candidate(a=1, b=2) == 3",
    }
    assert grade(problem, "class Solution:\n    def add(self, a, b): return a + b")["passed"]


def test_entry_point_may_be_a_class(grade):
    problem = {
        "prompt": "class Stack:\n    'Last in, first out.'\n",
        "entry_point": "Stack",
        "test": "def check(Stack):\n    s = Stack()\n    s.push(1)\n"
        "    assert len(s) == 1 and s.pop() == 1 and not s",
    }
    solution = """class Stack:
    def __init__(self): self.items = []
    def __len__(self): return len(self.items)
    def push(self, item): self.items.append(item)
    def pop(self): return self.items.pop()"""
    assert grade(problem, solution)["result"] == "passed"
    assert grade(problem, solution.replace("append(item)", "append(0)"))["kind"] == "wrong_answer"
