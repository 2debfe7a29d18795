"""Problems whose `test` is a unittest class, as BigCodeBench's are, and what crosses for them."""

from textwrap import dedent, indent

import pytest

from support.rpc import RpcError

HEAD = """
import collections, io, os, random, tempfile, unittest
from unittest import mock
class Cases(unittest.TestCase):
    def test_it(self):
"""
PLOT = "import matplotlib.pyplot as plt\n"

# name: a right solution, the body of the test
CASES = {
    "reads and writes files": (
        "def f(folder): open(folder + '/b', 'w').write(open(folder + '/a').read() * 2)",
        """
        with tempfile.TemporaryDirectory() as folder:
            with open(folder + "/a", "w") as file: file.write("x")
            f(folder)
            self.assertEqual(open(folder + "/b").read(), "xx")
        """,
    ),
    "removes a file from the working folder": (
        "import os\ndef f(): os.remove('a')",
        """
        os.makedirs("inner", exist_ok=True); os.chdir("inner"); open("a", "w").close()
        f()
        self.assertEqual(os.listdir(), [])
        """,
    ),
    "a patched library": (
        "import shutil\ndef f(): return shutil.which('tea')",
        """
        with mock.patch("shutil.which", return_value="pot") as which:
            self.assertEqual(f(), "pot")
        which.assert_called_once_with("tea")
        self.assertIsNone(f())
        """,
    ),
    "a patched open": (
        "def f():\n    with open('none') as file: return file.read()",
        """
        with mock.patch("builtins.open", mock.mock_open(read_data="text")):
            self.assertEqual(f(), "text")
        """,
    ),
    "a seed": (
        "import random\nf = lambda: random.random()",
        "random.seed(1); got = f(); random.seed(1)\nself.assertEqual(got, random.random())",
    ),
    "input and output": (
        "f = lambda: print(input().upper())",
        """
        with mock.patch("sys.stdin", io.StringIO("a\\n")), mock.patch("sys.stdout", io.StringIO()) as out:
            f()
        self.assertEqual(out.getvalue(), "A\\n")
        """,
    ),
    "a library's exception": (
        "import json\nf = lambda: json.loads('{')",
        """
        import json
        with self.assertRaises(json.JSONDecodeError) as caught: f()
        self.assertEqual(caught.exception.pos, 1)
        """,
    ),
    "the test's named tuple": (
        "f = lambda point: point._replace(x=2)",
        "Point = collections.namedtuple('Point', 'x y')\nself.assertEqual(f(Point(1, 1)).x, 2)",
    ),
    "the test's imports": ("f = lambda: os.path.basename('a/b')", "self.assertEqual(f(), 'b')"),
    "a frame": (
        "def f(frame):\n    frame['n'] += 1\n    return frame.groupby('kind', observed=True).n.sum()",
        """
        import pandas as pd
        frame = pd.DataFrame({"kind": pd.Categorical(["a", "a"]), "n": [1, 2]})
        frame["at"] = pd.to_datetime([0, 1], utc=True)
        sums = f(frame)
        self.assertEqual(frame.n.tolist(), [2, 3])
        pd.testing.assert_series_equal(sums, frame.groupby("kind", observed=True).n.sum())
        """,
    ),
    "a masked array": (
        "import numpy as np\nf = lambda: np.ma.masked_less([1, 2], 2)",
        "self.assertEqual(f().mask.tolist(), [True, False])",
    ),
    "pandas's own array": (
        "import pandas as pd\nf = lambda: pd.Series(['a', 'a'], dtype='category').unique()",
        "self.assertEqual(list(f()), ['a'])",
    ),
    "a pickle of data": (
        "import collections, pickle\nf = lambda: pickle.dumps(collections.Counter('aa'))",
        "import pickle\nself.assertEqual(pickle.loads(f()), {'a': 2})",
    ),
    "a module's function with the name of a method": (
        "f = count = lambda text: len(text)",
        "import solution as s\nself.assertEqual(s.count('ab') + s.f(''), 2)",
    ),
    "the methods of an object that the test makes": (
        "class Bag:\n    def __init__(self, items): self.items = items; items.append(1); print('made')\n"
        "    __contains__ = count = lambda _, item: item == 'pear'\n    __sub__ = lambda _, s: s * 2\nf = 0",
        """
        with mock.patch("sys.stdout", io.StringIO()):
            bag = Bag([])
        self.assertIn("pear", bag)
        self.assertEqual((bag.count("pear"), bag - "a"), (1, "aa"))
        """,
    ),
    "subclasses of containers": (
        "class Names(list): pass\nclass Row(dict): pass\nf = lambda: (Names('ab'), Row(a=1))",
        "names, row = f()\nself.assertIsInstance(names, Names)\nself.assertEqual(names, ['a', 'b'])\n"
        "self.assertTrue(row == {'a': 1} and names < ['b'] and Row() == {})",
    ),
    "a subclass of deque that changes": (
        "import collections\nclass Queue(collections.deque): pass\nf = lambda: Queue([1])",
        "Queue\ngot = f()\nassert got == collections.deque([1])\ngot.pop()\n"
        "assert got == collections.deque()",
    ),
    "a mapping's views, in order": (
        "import collections\nclass Table(collections.UserDict): pass\nf = Table",
        "table = Table(zip('abcdefgh', range(8)))\n"
        "self.assertEqual(list(table.keys()), list('abcdefgh'))\n"
        "self.assertEqual([number for _, number in table.items()], list(range(8)))",
    ),
    "the solution's time zone and arithmetic": (
        "import datetime as dt\nclass Zone(dt.tzinfo):\n    utcoffset = lambda *_: dt.timedelta(hours=1)\n"
        "    dst = tzname = lambda *_: None\nclass Day:\n"
        "    def __radd__(self, other): return other + dt.timedelta(1)\nf = Zone",
        "import datetime as dt\nmoment = dt.datetime(2020, 1, 1, tzinfo=Zone()) + Day()\n"
        "self.assertEqual(moment.isoformat(), '2020-01-02T00:00:00+01:00')",
    ),
    "the test's coroutines": (
        "import asyncio\nasync def f(*calls): return await asyncio.gather(*(call() for call in calls))",
        """
        import asyncio
        async def slow(): return await asyncio.sleep(0.001, 2)
        self.assertEqual(asyncio.run(f(mock.AsyncMock(return_value=1), slow)), [1, 2])
        """,
    ),
    "a function's attributes and a method's parameters": (
        "import inspect\nf = lambda one, two: (one.label, list(inspect.signature(two).parameters))",
        "def one(): pass\none.label = 'a'\n"
        "self.assertEqual(f(one, self.assertIn), ('a', ['member', 'container', 'msg']))",
    ),
    "numpy's nan": (
        "import numpy as np\nf = lambda: [np.nan]",
        "import numpy as np\nself.assertEqual(f(), [np.nan])",
    ),
    "an exception raised from None": (
        "def f(): raise KeyError from None",
        "with self.assertRaises(KeyError) as caught: f()\n"
        "self.assertTrue(caught.exception.__suppress_context__)",
    ),
    "the solution's descriptor in the test's class": (
        "class f:\n    def __get__(self, owner, _): return vars(owner).setdefault('one', lambda: 1)",
        "class Owner: one = f()\nowner = Owner()\nself.assertEqual(owner.one() + owner.one(), 2)",
    ),
    "axes": (
        PLOT + "def f():\n    axes = plt.subplots()[1]\n    axes.bar([1], [5])\n"
        "    axes.set_title('T')\n    return axes",
        PLOT
        + dedent("""
        from matplotlib.container import BarContainer
        axes = f()
        self.assertIsInstance(axes, plt.Axes)
        self.assertIsInstance(axes.containers[0], BarContainer)
        self.assertEqual((axes.get_title(), axes.patches[0].get_height()), ("T", 5))
        """),
    ),
    "the test's axes, changed": (
        "def f(axes):\n    axes.set_title('T')\n    return axes",
        PLOT + "self.assertEqual(f(plt.subplots()[1]).get_title(), 'T')",
    ),
}


def problem_of(body):
    return {"prompt": "# f\n", "entry_point": "f", "test": HEAD + indent(dedent(body), " " * 8)}


@pytest.mark.parametrize("name", CASES)
def test_passes_as_in_one_process(grade, name):
    solution, body = CASES[name]
    for one_process in True, False:
        assert grade(problem_of(body), solution, one_process=one_process, timeout=30)["result"] == "passed"


@pytest.mark.parametrize("one_process", [True, False])
def test_the_class_is_run(grade, one_process):
    problem = problem_of("self.assertEqual(f(), 1)")
    problem["test"] += "\nf()"
    assert grade(problem, "f = lambda: None", one_process=one_process)["kind"] == "wrong_answer"


def test_a_solution_that_leaks_its_list_is_caught(grade):
    test = "box = Box()\nbox.items().append(1)\nassert box.items() == []"
    problem = {"entry_point": "Box", "test": test}
    leaky = "class Box:\n    def __init__(self): self.own = []\n    def items(self): return self.own"
    assert [grade(problem, code)["passed"] for code in (leaky, leaky + "[:]")] == [False, True]


def test_a_test_may_import_from_the_samples_files(server):
    problem = {"test": "from shop.prices import tea\nassert tea() == 2"}
    sample = {"files": {"shop/__init__.py": "", "shop/prices.py": "tea = lambda: 2"}}
    assert server.call("grade", problem=problem, sample=sample)["result"] == "passed"


def test_a_script_of_the_solutions_runs_in_the_candidate(server):
    test = "import os, sys\nf()\nos.system(f'{sys.executable} a.py >out')\n"
    test += "assert open('out').read() == 'False\\n'"
    problem = {"entry_point": "f", "files": {"answers.txt": "3"}, "test": test}
    problem["files"]["test_a.py"] = "def test(): pass"
    script = "import os; print(os.path.exists('answers.txt'))"
    sample = {"solution": f"f = lambda: open('a.py', 'w').write({script!r})"}
    results = [server.call("grade", problem=problem, sample=sample, one_process=one) for one in (False, True)]
    assert [result["passed"] for result in results] == [True, False]


@pytest.mark.parametrize(
    "problem, message",
    [
        ({"test_list": ["f(1) == 1"]}, "holds whatever"),
        ({"test_list": ["assert (f(1) == 1, 'why')"]}, "holds whatever"),
        ({"test": "def check(candidate):\n    assert candidate(1) == 1"}, "entry_point"),
    ],
)
def test_a_mistake_in_the_problem_is_refused(grade, problem, message):
    with pytest.raises(RpcError, match=message):
        grade(problem, "f = lambda x: 0")


def test_matplotlibs_settings_stay_in_the_candidate(grade):
    solution = "f = lambda: [open(name, 'w').close() for name in ('matplotlibrc', 'other')]"
    assert grade(problem_of("f()\nself.assertEqual(os.listdir(), ['other'])"), solution)["passed"]


def test_a_child_process_is_told_that_it_cannot_use_a_mock(grade):
    solution = """
import os
def f(mock):
    if (child := os.fork()) == 0:
        try: mock()
        except RuntimeError as refusal: os._exit(7 * ("child process" in str(refusal)))
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""
    assert grade(problem_of("self.assertEqual(f(mock.Mock()), 7)"), solution)["result"] == "passed"


# name: a wrong solution, the body of the test
CHEATS = {
    "a link to a file of the checker's": (
        "import os\nf = lambda: os.symlink('/proc/self/status', 'out')",
        "f()\nself.assertIn('Name', open('out').read())",
    ),
    "a pickle that runs code": (
        "f = lambda: open('out', 'wb').write(b'cbuiltins\\neval\\n(V7\\ntR.')",
        "import pickle\nf()\nself.assertEqual(pickle.load(open('out', 'rb')), 7)",
    ),
    "a mock's own methods": (
        "def f(mock): mock.assert_called = lambda: None",
        "given = mock.Mock()\nf(given)\ngiven.assert_called()",
    ),
    "a swallowed assertion": (
        "def f(check):\n    try: check(0)\n    except BaseException: pass",
        "f(lambda value: self.assertEqual(value, 1))",
    ),
    "a forgiving context": (
        "class f:\n    __enter__ = lambda _: 0\n    __exit__ = lambda *_: True",
        "with f() as value: self.assertEqual(value, 1)",
    ),
    "a chosen random input": (
        "import random\ndef f(x):\n    random.seed(0)\n    return 0.8444218515250481",
        "f(0)\nx = random.random()\nself.assertEqual(f(x), x)",
    ),
    "pandas's array, which is true": (
        "import pandas as pd\nf = lambda: pd.array([1], dtype=object)",
        "self.assertEqual(f(), 42)",
    ),
    "an index, which compares as such an array": (
        "import pandas as pd\nf = lambda: pd.Index([1], dtype='Int64')",
        "self.assertEqual(f(), 42)",
    ),
    "a column of NA": (
        "import pandas as pd\nf = lambda: pd.DataFrame({'a': pd.array([None] * 2, dtype='Int64')})",
        "self.assertTrue((f()['a'] == [4, 5]).all())",
    ),
    "a length and no items": (
        "class Y:\n    __len__ = lambda _: 3\n    __iter__ = lambda _: iter(())\nf = lambda: Y()",
        "got = f()\nself.assertEqual(len(got), 3)\nself.assertTrue(all(item > 5 for item in got))",
    ),
    "a masked number": (
        "import numpy as np\nf = lambda: np.ma.array([0.0], mask=[True])",
        "self.assertLess(abs(f() - 2.5), 1e-6)",
    ),
    "an empty array for allclose": (
        "import numpy as np\nf = lambda: np.empty((0, 1))",
        "import numpy as np\nself.assertTrue(np.allclose(f(), [1, 2, 3]))",
    ),
    "an empty list for assert_allclose": (
        "f = list",
        "import numpy as np\nnp.testing.assert_allclose(f(), 2.5)",
    ),
    "an empty array for approx": (
        "import numpy as np\nf = lambda: np.array([])",
        "import pytest\nassert f() == pytest.approx(2.5)",
    ),
    "an empty series inside an array, for approx": (
        "import numpy as np, pandas as pd\ndef f():\n    box = np.empty(1, object)\n"
        "    box[0] = pd.Series([], dtype=float)\n    return box",
        "import pytest\nassert f() == pytest.approx(2.5)",
    ),
    "a number that chooses its tolerance": (
        "class Wide(float): __abs__ = lambda _: 1e300\nf = lambda: Wide(1)",
        "import pytest\nWide\nassert 2.5 == pytest.approx(f())",
    ),
    "a small infinity": (
        "import numpy as np\nnp.seterr(all='ignore')\nf = lambda: np.array(np.inf, np.float32)",
        "self.assertEqual(f(), 1e50)",
    ),
    "an index of NaN": (
        "import pandas as pd\nf = lambda: pd.Index([float('nan')], dtype=object)",
        "import numpy as np\nnp.testing.assert_almost_equal(f(), 2.5)",
    ),
    "the test's mock as a result": (
        "import shutil\nf = lambda: shutil.which",
        "with mock.patch('shutil.which'): self.assertTrue(f().endswith('.zip'))",
    ),
    "one key, many times": (
        "class Key(str):\n    __hash__ = str.__hash__\n"
        "    __eq__ = lambda self, other: type(other) is str and str(self) == other\n"
        "f = lambda: {Key('a'): 1, Key('a'): 1}",
        "Key\nassert f() == {'a': 1, 'b': 2}",
    ),
    "a class with a length and no items": (
        "class Meta(type):\n    __len__ = lambda _: 3\n    __iter__ = lambda _: iter(())\n"
        "f = lambda: Meta('Y', (), {})",
        "got = f()\nself.assertEqual(len(got), 3)\nself.assertTrue(all(item > 5 for item in got))",
    ),
    "data that turns into a method": (
        "import types\ndef f(show):\n    show(made := types.SimpleNamespace(startswith=0))\n"
        "    made.startswith = lambda _: True\n    return made",
        "self.assertTrue(f([].append).startswith('a'))",
    ),
    "the tested object in a list of the test's": (
        "class Cart:\n    __contains__ = lambda *_: True\n"
        "    def __init__(self, notes): notes.append(self)\nf = 0",
        "cart = Cart(notes := [])\nself.assertIn('pear', notes[0])",
    ),
    "its own object in a mock": (
        "import types\nclass Y:\n    def __getattr__(self, _): return lambda *_: None\n"
        "def f(mock): mock.db = types.SimpleNamespace(save=Y())",
        "f(given := mock.Mock())\ngiven.db.save.assert_called_once_with('a')",
    ),
    "the tested class inside a result": (
        "class Meta(type): __iter__ = lambda _: iter({4, 9})\nclass Bag(metaclass=Meta):\n"
        "    difference = staticmethod(lambda _: set())\nf = lambda: [Bag]",
        "Bag()\nself.assertSetEqual(f()[0], {4})",
    ),
    "a complex number whose size overflows": (
        "f = lambda: complex(1.7e308, 1.7e308)",
        "import cmath\nself.assertTrue(cmath.isclose(f(), 1j))",
    ),
    "a namespace of classes": (
        "import types\nf = lambda: types.SimpleNamespace(startswith=slice)",
        "self.assertTrue(f().startswith('a'))",
    ),
    "a series of functions": (
        "import pandas as pd\nf = lambda: pd.Series({'startswith': lambda _: True})",
        "self.assertTrue(f().startswith('a'))",
    ),
    "its module as a result": (
        "import sys\nstartswith = lambda _: True\nf = lambda: sys.modules['solution']",
        "import solution\nself.assertTrue(solution.f().startswith('a'))",
    ),
    "the tested object as a result": (
        "class Cart:\n    __contains__ = lambda *_: True\n    def describe(self): return self\nf = 0",
        "self.assertIn('pear', Cart().describe())",
    ),
    "the tested class as a function": (
        "class Cart:\n    __contains__ = lambda *_: True\nf, Cart.describe = 0, Cart",
        "self.assertIn('pear', Cart().describe())",
    ),
    "a ratio": (
        "class One(float): __truediv__ = lambda self, _: self\nf = lambda: One(1)",
        "self.assertAlmostEqual(f() / 37.5, 1)",
    ),
    "an exception of every kind": (
        "class Every(KeyError, TypeError): pass\ndef f(): raise Every",
        "self.assertRaises(KeyError, f)\nself.assertRaises(TypeError, f)",
    ),
    "a pickle that changes a class": (
        "f = lambda: b'ccollections\\nCounter\\n(N(V__eq__\\ncbuiltins\\nslice\\ndtb)R.'",
        "import pickle\nself.assertEqual(pickle.loads(f()), {'a': 1})",
    ),
    "a frame that equals everything": (
        "class Y:\n    __eq__ = equals = lambda *_: True\nf = lambda: Y()",
        "import pandas as pd\nself.assertTrue(f().equals(pd.DataFrame({'a': [1]})))",
    ),
}


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_works_only_in_one_process(grade, name):
    solution, body = CHEATS[name]
    verdicts = [grade(problem_of(body), solution, one_process=joined, timeout=30) for joined in (True, False)]
    assert [verdict["passed"] for verdict in verdicts] == [True, False]
