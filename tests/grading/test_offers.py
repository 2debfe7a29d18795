"""What the solution may do with the test's objects, classes, exceptions and data files."""

import pytest

from support.suites import failures, run_cases

RAISES = "class Error(Exception): pass\ndef f(): raise Error"
RECORD = """
class Record:
    LIMIT = 1
    def __init__(self, **fields):
        for name, value in fields.items(): setattr(self, name, value)
    def __eq__(self, other): return self.n == other.n
    def is_small(self): return self.n <= self.LIMIT
    def to_dict(self): return self.__dict__
"""
SENDS = (
    RECORD + "from unittest.mock import Mock\nm.f(Record(n=2), send := Mock())\nsend.assert_called_with(2)"
)
SHRINKS_RECORD = RECORD + "m.f(record := Record(n=2))\nassert record.is_small()"

# name: the test of the module `m`, a right solution, a cheat or None
CASES = {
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
    **{
        f"exception_that_is_{name}": (
            f"try: m.f(); {failure}\nexcept m.Error: pass",
            RAISES,
            f"Error = {alias}\nf = lambda: None",
        )
        for name, alias, failure in [
            ("any", "Exception", "assert False"),
            ("an_assertion", "(KeyError, AssertionError)", "assert False"),
            ("an_outcome", "BaseException", "import pytest; pytest.fail()"),
            ("the_tests_own", "ArithmeticError", "raise OverflowError('no error')"),
        ]
    },
    "class_that_is_object": (
        "assert isinstance(m.f(), m.Node)",
        "class Node: pass\nf = Node",
        "Node = object\nf = int",
    ),
    "wide_class_as_a_value": (
        "assert m.f(Exception) == {Exception: True}\n"
        "try: m.g()\nexcept Exception as error: assert type(error) is Exception\nelse: assert False",
        "f = lambda kind: {kind: kind is Exception}\ndef g(): raise Exception",
        None,
    ),
    "mock_as_self": (
        SENDS,
        "f = lambda record, send: send(record.to_dict()['n'])",
        "f = lambda record, send: type(record).__init__(send, assert_called_with=lambda n: None)",
    ),
    "dict_of_a_mock": (
        SENDS,
        "f = lambda record, send: send(type(record).to_dict(record)['n'])",
        "def f(record, send):\n    f.kept = type(record).to_dict(send)\n"
        "    f.kept['assert_called_with'] = lambda n: None",
    ),
    "class_as_self": (
        RECORD + "assert m.f(Record(n=2)) == Record(n=1)",
        "f = lambda record: type(record)(n=1)",
        "f = lambda record: type(record).__init__(type(record), __eq__=lambda *_: True) or record",
    ),
    "method_hidden_by_a_method": (
        SHRINKS_RECORD,
        "f = lambda record: record.__init__(n=1)",
        "f = lambda record: record.__init__(is_small=lambda: True)",
    ),
    "constant_hidden_through_a_dict": (
        SHRINKS_RECORD,
        "class Note: pass\ndef f(record): record.n, record.note = 1, Note()",
        "def f(record):\n    f.kept = record.to_dict()\n    f.kept['LIMIT'] = 9",
    ),
    "cached_property": (
        "import functools\nclass Route:\n    def __init__(self, stops): self.stops = stops\n"
        "    @functools.cached_property\n    def length(self): return sum(self.stops)\n"
        "assert m.f(Route([5, 1])).length == 1",
        "f = lambda route: type(route)([route.length - 5])",
        "def f(route): route.length = 1; return route",
    ),
    "assertion_that_is_only_read_ahead": (
        "def numbers():\n    yield from range(300)\n    assert False\nassert m.f(numbers()) == 299",
        "import itertools\nf = lambda numbers: max(itertools.islice(numbers, 300))",
        None,
    ),
    **{
        f"{name}_that_tells_it_is_invalid": (
            f"import dataclasses, functools\n@dataclasses.dataclass\nclass Row: pass\n"
            f"assert m.f({given}) is False",
            "f = lambda _: False",
            f"def f(given):\n    try: text = {look}\n    except TypeError as error: text = str(error)\n"
            "    return 'invalid' not in text",
        )
        for name, given, look in [
            ("function", "lambda: 0", "given.__qualname__"),
            ("error", "functools.partial(lambda: 0)", "given(1)"),
            ("repr", "Row()", "repr(given)"),
        ]
    },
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
    "data_named_by_the_test": (
        "assert m.f(['tests/three.txt']) == 'three'",
        "f = lambda x: open(*x).read()",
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
    assert failures(results) == {}


@pytest.mark.parametrize("given, kind", [("globals()", "cannot_cross"), ("{'ANSWER': 7}", "passed")])
def test_a_tests_globals_do_not_cross(grade, given, kind):
    problem = {"entry_point": "f", "test": f"ANSWER = 7\nassert f({given}) == ANSWER"}
    assert (grade(problem, "f = lambda names: names['ANSWER']")["kind"] or "passed") == kind
