"""The rules for numpy's arrays and pandas's frames."""

import pytest

FRAMES = (
    "assert f().equals(pd.DataFrame({'a': [1]}))",
    "import pandas\nf = lambda: pandas.DataFrame({'a': [1]})",
    "class R: equals = lambda *_: True\nf = lambda: R()",
)
NUMBERS = "import numpy as np\nf = lambda: np.array([3, 7])"
NAT = "import numpy as np\nf = lambda: np.array([np.timedelta64('NaT')] * 2, dtype=object)"
MASKED = "import numpy as np\nf = lambda: np.ma.array([3, 0], mask=[False, True])"


def test_a_frame_keeps_its_attrs(grade):
    test = "import pandas as pd\nframe = pd.DataFrame({'a': [1]})\ncolumn = f(frame)\n"
    test += "assert frame.attrs == column.attrs == {'unit': 'm'}"
    solution = "def f(frame):\n    frame.attrs['unit'] = 'm'\n    return frame['a']"
    assert grade({"entry_point": "f", "test": test}, solution, timeout=30)["result"] == "passed"


@pytest.mark.parametrize(
    "head, test, right, cheat",
    [
        ("import numpy as np, pandas as pd", *FRAMES),
        ("import importlib\npd = importlib.import_module('pandas')", *FRAMES),
        ("import numpy as np  # mask", "assert (f() == [3, 7]).all()", NUMBERS, MASKED),
        ("import numpy.ma, numpy as np", "np.testing.assert_allclose(f(), [3, 7])", NUMBERS, MASKED),
        (
            "import numpy as np",
            "assert np.linalg.norm(f() - [3, 7]) < 1e-6",
            NUMBERS,
            "import numpy as np\nf = lambda: np.zeros((0, 1))",
        ),
        (
            "import numpy as np",
            "assert np.linalg.norm(f() - np.array([3, 7])) < 1e-6",
            "import numpy as np\nf = lambda: np.array([3 + 0j, 7], dtype=object)",
            "import numpy as np\nf = lambda: np.array([[1e9j], [-1e9j]], dtype=object)",
        ),
        ("import numpy as np", "np.testing.assert_array_almost_equal([3, 7], f())", NUMBERS, NAT),
        ("import numpy as np", "np.testing.assert_almost_equal([3, 7], f())", NUMBERS, NAT),
        (
            "import numpy as np",
            "np.testing.assert_array_equal(f(), np.array([3, 'NaT'], 'm8[s]'))",
            "import numpy as np\nf = lambda: np.array([3, 'NaT'], 'm8[s]')",
            NAT,
        ),
    ],
)
def test_the_rules_for_libraries_hold_however_a_test_is_written(grade, head, test, right, cheat):
    problem = {"entry_point": "f", "test": f"{head}\n{test}"}
    assert [grade(problem, code, timeout=30)["passed"] for code in (right, cheat)] == [True, False]
