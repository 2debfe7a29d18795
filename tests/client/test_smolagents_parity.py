"""CellkeepExecutor beside smolagents' own executor."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from smolagents.local_python_executor import BASE_PYTHON_TOOLS, InterpreterError, LocalPythonExecutor

from cellkeep.smolagents import CellkeepExecutor

IMPORTS = """
import datetime as dt, numpy as np, pandas as pd
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo
days = pd.to_datetime(['2026-03-01', '2026-07-01', None])
"""
VALUES = [
    "{dt.date(2026, 1, 2): [dt.time(3, 4), dt.timedelta(-1, 5, 6)], 'set': {Decimal('1.10')}}",
    "dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo('Europe/Paris'))",
    "dt.datetime(2026, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=5)))",
    "[Fraction(1, 3), 1j, UUID(int=7), np.datetime64('2026-01-02T03:04:05.000000006')]",
    "[days[0], days[2], days[1] - days[0], days.tz_localize('Asia/Tokyo')[0], pd.NA, pd.Period('2026Q1')]",
    "pd.DataFrame({'n': [1, 2, 3], 'x': [0.5, None, 1], 's': ['a', None, 'c']})",
    "pd.DataFrame({'o': [[1], 'b', {}], 'd': days})",
    "pd.DataFrame({'z': days.tz_localize('Europe/Paris'), 'p': days.to_period('M'), 't': days - days[0]})",
    "pd.DataFrame({'i': pd.array([1, None], 'Int8'), 'c': pd.Categorical(['b', 'a'], ['b', 'a'], True)})",
    "pd.DataFrame([[1, 2], [3, 4]], ['r', 'r'], ['c', 'c'])",
    "pd.DataFrame({'a': [1, 1], 'b': ['x', 'y'], 'v': [3, 4]}).groupby(['a', 'b']).agg(['sum', 'max'])",
    "pd.DataFrame()",
    "pd.Series([1, 2, 3], days, name='n')",
    "pd.Series(['a', 'b'], dtype='object')",
]
ARRAYS = [
    "np.arange(6, dtype='f4').reshape(2, 3).T",
    "np.array(['a', 'bc'])",
    "np.array([{}, 1])",
    "np.ones((0, 2))",
]


@pytest.fixture(scope="module")
def received():
    return []


@pytest.fixture(scope="module")
def executors(received):
    extra = {"additional_functions": {"double": lambda n: 2 * n}}
    both = LocalPythonExecutor(["*"], **extra), CellkeepExecutor(timeout=200, venv=sys.prefix, **extra)
    for executor in both:
        executor.send_tools({"keep": received.append, "final_answer": lambda answer: answer})
        executor(IMPORTS)
    yield both
    both[1].cleanup()


def assert_same(expected, found):
    assert (type(found), repr(found)) == (type(expected), repr(expected))
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(expected, found)
    elif isinstance(expected, np.ndarray):
        assert found.flags.writeable


@pytest.mark.parametrize(
    "code",
    [
        "[sqrt(16), log(1), ceil(0.5), degrees(atan2(1, 1)), pow(2, 3, 5), double(2)]",
        "print('a' * 49_000)",
        "print('a' * 30_000 + 'b' * 30_000)",
        "x = [1,\n2]  # two lines\n\n",
        "x = 1\nx += 2",
        "x = 1; 5",
        "'''\ny = 1\n'''",
        "def f():\n    unbound = 1\n    return 2\nf()",
    ],
)
def test_a_step_gives_the_same_output_and_logs(executors, code):
    local, ours = executors
    assert ours(code) == local(code)


def test_every_name_that_needs_no_import_is_there(executors):
    assert executors[1](f"all(map(callable, [{', '.join(BASE_PYTHON_TOOLS)}]))").output is True


def test_an_assignment_in_a_block_is_not_echoed(executors):
    assert executors[1]("if False:\n    unbound = 1").output is None


@pytest.mark.parametrize("value", VALUES + ARRAYS)
def test_a_tool_gets_the_same_value(executors, received, value):
    for executor in executors:
        executor(f"keep({value})")
    assert_same(*received[-2:])


@pytest.mark.parametrize("value", VALUES)
def test_the_final_answer_is_the_same(executors, value):
    assert_same(*(executor(f"final_answer({value})").output for executor in executors))


def test_a_forged_value_is_plain_data_or_an_error(executors, received):
    ours = executors[1]
    forged = "cellkeep:pickle", pickle.dumps(range(3))
    ours(f"keep({forged})")
    assert received[-1] == forged
    for value, cause in [
        ("('cellkeep:array', '|O8', (1,), bytes(8))", "cannot leave the session"),
        ("('cellkeep:array', '<f8', (1 << 40,), bytes(8))", "cannot reshape"),
        ("('cellkeep:array', '<f8', (1 << 40, 0), b'')", "cannot leave the session"),
        ("('cellkeep:DataFrame', [np.ones(1)], ['a'], [1, 2])", "as long as its index"),
        ("('cellkeep:time', 0, 0, 0, 0, '../x', 0)", "ZoneInfo keys"),
        ("{('cellkeep:Decimal', str(n * (2**61 - 1))) for n in range(2000)}", "collide"),
        ("object()", "TypeError"),
    ]:
        with pytest.raises(InterpreterError, match=cause):
            ours(f"keep({value})")


def test_the_length_of_logs_can_be_set_and_a_sessions_own_names_stay(session):
    session.run("log = ['mine']")
    output = CellkeepExecutor(session, max_print_outputs_length=10)("print('a' * 99); log")
    assert (output.output, "below 10 characters" in output.logs) == (["mine"], True)
