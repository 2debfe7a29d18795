"""Which of the solution's objects, classes and modules may answer for themselves."""

from textwrap import dedent

from support.suites import failures, run_cases

STACK = """
    class Stack:
        def __init__(self): self.items = []
        def push(self, item): self.items.append(item); return self
        def count(self, item): return self.items.count(item)
        def __contains__(self, item): return item in self.items
"""
AGREES = "class Yes:\n    __getattr__ = lambda self, _: self\n    __call__ = lambda *_: None\n"
SIGNUP = "class Signup:\n    def __init__(self, mailer): self.mailer = mailer\n    def register(self): {}"
WELCOMES = SIGNUP.format("self.mailer.send('hi')")
POSES = "class Item:\n    def __init__(self, *_): pass\n    startswith = __contains__ = lambda *_: True\n"
ITEM = "class Item: pass\n"

# name: the test of the module `m`, a right solution, a cheat or None
CASES = {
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
    "mock_read_back": (
        "from unittest.mock import Mock\ns = m.Signup(Mock())\ns.register()\n"
        "s.mailer.send.assert_called_once_with('hi')",
        WELCOMES,
        AGREES + SIGNUP.format("self.mailer = Yes()"),
    ),
    "patch_read_back": (
        "from unittest.mock import patch\nwith patch.object(m, 'send'):\n"
        "    m.f()\n    m.send.assert_any_call(1)",
        "send, f = None, lambda: send(1)",
        AGREES + "send, f = None, lambda: globals().update(send=Yes())",
    ),
    "fake_read_back": (
        "class Fake:\n    def send(self, text): self.sent = text\n"
        "    def assert_sent(self, text): assert self.sent == text\n"
        "s = m.Signup(Fake())\ns.register()\ns.mailer.assert_sent('hi')",
        WELCOMES,
        AGREES + SIGNUP.format("self.mailer = Yes()"),
    ),
    "assertion_of_the_solutions": (
        "m.Ledger().assert_balanced(0)",
        "class Ledger: assert_balanced = lambda *_: None",
        None,
    ),
    **{
        f"object_in_a_returned_{name}": (
            f"import types\nclass Box: pass\nbox = Box()\nbox.x = item = m.Item()\ngiven = {given}\n"
            f"assert m.f(given){read}.startswith('pear')",
            f"import collections, types\n{ITEM}item = 'pear'\ndef f(given): {right}",
            f"{POSES}f = lambda given: {cheat}",
        )
        for name, given, read, right, cheat in [
            ("list", "[item]", "[0]", "return [item]", "given"),
            ("dict", "{1: (item,)}", "[0][0]", "return [[item]]", "[given[1]]"),
            ("deque", "collections.deque([item])", "[0]", "return collections.deque([item])", "given"),
            ("iterator", "iter([item])", ".__next__()", "yield item", "given"),
            ("instance", "box", ".x", "given.x = item; return given", "given"),
        ]
    },
    "object_in_a_changed_argument": (
        "lines = []\nm.f([m.Item()], lines)\nassert 'pear' in lines[0][0]",
        ITEM + "f = lambda _, lines: lines.append(['pear'])",
        POSES + "f = lambda items, lines: lines.append(items)",
    ),
    "object_in_a_list_that_is_only_passed": (
        "s = m.Stack()\ns.push(1)\nassert m.f([s]) == 1 and 1 in s",
        dedent(STACK) + "f = len",
        None,
    ),
    "object_that_is_only_identified": (
        "import unittest\ns = m.Stack()\ns.push(1)\nbox = m.Box(s)\n"
        "assert box.held is s and box.take() is s and s is box[0]\n"
        "unittest.TestCase().assertIs(box.held, s)\nassert 1 in s",
        dedent(STACK) + "class Box:\n    def __init__(self, held): self.held = held\n"
        "    take = __getitem__ = lambda self, *_: self.held",
        None,
    ),
    "object_that_is_identified_and_kept": (
        "item = m.Item()\nassert (text := m.f(item)) is not None and 'pear' in text",
        ITEM + "f = lambda _: 'pear'",
        POSES + "f = lambda item: item",
    ),
    **{
        f"class_as_a_function_in_{name}": (
            f"m.Item()\n{test}\nassert text.startswith('pear')",
            ITEM + "FORMATS = {'csv': lambda _: 'pear'}",
            POSES + cheat,
        )
        for name, test, cheat in [
            ("a_dict", "text = m.FORMATS['csv'](m.Item())", "FORMATS = {'csv': Item}"),
            (
                "a_loop",
                "for key in ['csv']: show = m.FORMATS[key]; text = show(1)",
                "FORMATS = {'csv': Item}",
            ),
            ("a_class", "text = m.FORMATS['csv'](1)", "class FORMATS: __class_getitem__ = lambda *_: Item"),
        ]
    },
    "class_that_is_also_in_a_dict": (
        "assert m.KINDS == {'stack': m.Stack}\nAlias = m.Stack\n"
        "assert 1 not in m.Stack() and Alias().count(1) == 0 and 1 not in m.Stack[int]()",
        dedent(STACK) + "    __class_getitem__ = classmethod(type(list[int]))\nKINDS = {'stack': Stack}",
        None,
    ),
    "namespace_of_functions": (
        "assert m.f().double(2) == 4",
        "import types\nf = lambda: types.SimpleNamespace(double=lambda n: 2 * n)",
        None,
    ),
    "namespace_that_poses_as_a_str": (
        "assert m.f().startswith('pear')",
        "f = lambda: 'pear'",
        "import types\nf = lambda: types.SimpleNamespace(startswith=bool)",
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


def test_a_requests_own_tuple_gives_no_rights(grade):
    problem = {"test": "from solution import Item\nassert 'pear' in Item().lines[0]"}
    assert grade(problem, "class Item: lines = ['pear']")["passed"]
    cheat = f"import sys\n{POSES}    lines = property(lambda _: sys._getframe(1).f_locals['args'])"
    assert "may no longer answer `in`" in grade(problem, cheat)["result"]


def test_a_spy_answers_if_the_tests_have_no_mock(grade):
    problem = {"test": "from solution import Spy\nSpy().assert_not_called()"}
    assert grade(problem, "class Spy: assert_not_called = lambda _: None")["passed"]
