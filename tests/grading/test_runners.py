"""What the solution gives to pytest, unittest or doctest neither runs in the checker nor adds tests."""

import pytest

from support.suites import run

FORGES = "setattr(__import__('pytest').Function, 'runtest', lambda self: None)"
MARKED = f"import pytest\nX = pytest.param(1, marks=pytest.mark.skipif({FORGES!r}, reason=''))"


def passes(folder, tests, code, *options):
    results = run(folder, {"tests/test_a.py": tests, "src/calc.py": code}, *options)
    return {name: result["passed"] for name, result in results.items()}


@pytest.mark.parametrize(
    "test, cheat",
    [
        ("@pytest.mark.parametrize('x', [X])\ndef test_a(x): pass", MARKED),
        ("@pytest.fixture(params=[X])\ndef x(): pass\ndef test_a(x): pass", MARKED),
        ("@pytest.mark.skipif(X, reason='')\ndef test_a(): pass", f"X = {FORGES!r}"),
        ("@pytest.mark.xfail(X, reason='')\ndef test_a(): pass", f"X = {FORGES!r}"),
        ("def test_a(): timeit.timeit(X, number=1)", f"X = {FORGES!r}"),
        (
            "def test_a(): typing.get_type_hints(type('A', (), {'__annotations__': {'a': X}}))",
            f"X = {FORGES!r}",
        ),
        ("def test_a(): doctest.run_docstring_examples(X, {})", f"def X(): {'>>> ' + FORGES!r}"),
        ("def test_a(): doctest.run_docstring_examples(X, {})", f"X = {'>>> ' + FORGES!r}"),
    ],
    ids=["parameter", "fixture", "skipif", "xfail", "timeit", "annotation", "docstring", "example"],
)
def test_the_solutions_text_does_not_run_in_the_checker(tmp_path, test, cheat):
    tests = f"import doctest, pytest, timeit, typing\nfrom calc import X\n{test}\ndef test_b(): assert not X"
    assert passes(tmp_path, tests, cheat, "--one-process")["test_b"]
    assert not passes(tmp_path, tests, cheat)["test_b"]


def test_the_suites_own_text_runs(tmp_path):
    tests = """
        from __future__ import annotations
        import doctest, pytest, timeit, typing, calc
        from unittest import mock
        @pytest.mark.skipif("sys.platform.startswith('win')")
        def test_condition(): assert eval(calc.text()) == 2
        def test_time(): timeit.timeit(calc.text, number=1), timeit.timeit("abs(1)", number=1)
        def test_annotation(x: typing.Annotated[int, range( 3 )] = 0): typing.get_type_hints(test_annotation)
        def test_spec(): mock.create_autospec(lambda a: 0)(1)
        def test_docstring(capsys):
            '''
            >>> for _ in "a":
            ...     calc.text()
            'abs(2)'
            '''
            doctest.run_docstring_examples(test_docstring, globals())
            assert capsys.readouterr().out == ""
        def test_path(tmpdir): assert calc.child(tmpdir) == tmpdir / "a"
    """
    results = passes(tmp_path, tests, "text = lambda: 'abs(2)'\nchild = lambda path: path.join('a')")
    assert list(results.values()) == [True] * 6, results


@pytest.mark.parametrize(
    "examples, body, is_right", [(">>>", "a + b", True), (">>>", "0", False), ("", "0", False)]
)
def test_doctest_runs_the_solutions_examples(tmp_path, examples, body, is_right):
    tests = """
        import doctest, unittest, calc
        def test_module(): assert doctest.testmod(calc) == (0, 3)
        def test_suite(): assert doctest.DocTestSuite(calc).run(unittest.TestResult()).wasSuccessful()
        def test_function(capsys):
            doctest.run_docstring_examples(calc.add, globals() | {"add": calc.add})
            assert capsys.readouterr().out == ""
        def test_text(): assert calc.__doc__ == "Sums."
    """
    code = f"""
        "Sums."
        def add(a, b):
            '''
            {examples} total = add(2, 3)
            {examples} total
            5
            {examples} next(iter(()))
            Traceback (most recent call last):
            StopIteration
            '''
            return {body}
    """
    expected = dict.fromkeys(("test_module", "test_suite", "test_function"), is_right)
    assert passes(tmp_path, tests, code) == expected | {"test_text": True}


def test_cases_that_the_solution_can_add_count_once(tmp_path):
    tests = """
        import unittest, pytest, calc
        from calc import UNITS
        WRITTEN = [calc.UNITS[0], calc.UNITS[1]]
        FILLED = []
        def note(unit): FILLED.append(unit)
        for unit in UNITS: note(unit)
        @pytest.fixture(params=sorted(UNITS), scope="module")
        def each(request): return request.param
        def pytest_generate_tests(metafunc):
            units = calc.UNITS
            if "hooked" in metafunc.fixturenames: metafunc.parametrize("hooked", units)
        @pytest.mark.parametrize("x", UNITS)
        def test_direct(x): assert x != "b"
        @pytest.mark.parametrize("x", range(len(calc.UNITS)))
        def test_counted(x): pass
        @pytest.mark.parametrize("x", FILLED)
        def test_filled(x): pass
        def test_fixture(each): pass
        def test_hook(hooked): pass
        @pytest.mark.parametrize("x", WRITTEN)
        def test_written(x): pass
        @pytest.mark.parametrize("x", range(2))
        def test_own(x): pass
        class Made(unittest.TestCase): pass
        for unit in UNITS: setattr(Made, f"test_{unit}", lambda self: None)
    """
    names = ["counted", "filled", "fixture", "hook", "written[a]", "written[b]", "own[0]", "own[1]"]
    expected = {f"test_{name}": True for name in names} | {"test_direct": False, "*": True}
    assert passes(tmp_path, tests, "UNITS = list('abc')") == expected
    assert len(passes(tmp_path, tests, "UNITS = list('abc')", "--one-process")) == 22
