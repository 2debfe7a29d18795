"""A session that is restored before each example of a library's docstring must answer as a live one does.

It may differ only once it has reported a loss. The docstrings are a seeded sample, so that a failure can be
repeated. DOCTEST_SEED chooses another sample, and DOCTEST_COUNT says how many to compare for each library.
"""

import os
import random
import re
from pathlib import Path

import pytest

SEED = int(os.environ.get("DOCTEST_SEED", "1"))
COUNT = int(os.environ.get("DOCTEST_COUNT", "6"))
MAX_EXAMPLES = 8
# How often a live session must repeat an answer before another answer is blamed on the restore.
REPEATS = 8

# For each library: the modules whose docstrings are sampled, and the names that their examples assume.
LIBRARIES = {
    "networkx": ("networkx", "import networkx as nx"),
    "numpy": ("numpy numpy.ma numpy.polynomial", "import numpy.ma as ma"),
    "pandas": ("pandas", "import pandas as pd"),
    "polars": ("polars", "import polars as pl"),
    "pyarrow": ("pyarrow", "import pyarrow as pa"),
    "scipy": ("scipy.interpolate scipy.sparse scipy.spatial", "import scipy"),
    "shapely": ("shapely", "import shapely; from shapely import *"),
    "sklearn": ("sklearn.linear_model sklearn.preprocessing sklearn.tree", "import sklearn"),
    "sympy": ("sympy", "import sympy"),
    "torch": ("torch torch.nn", "import torch; from torch import nn; torch.manual_seed(0)"),
    "xarray": ("xarray", "import pandas as pd, xarray as xr"),
}
# Importing these starts a thread, so they cannot be preloaded.
THREADED = {"polars"}
COMMON = "import random, numpy as np; random.seed(0); np.random.seed(0)"
FIND_EXAMPLES = Path(__file__).with_name("find_examples.py").read_text()


def answer(result):
    """Without addresses, which no restore keeps."""
    shown = re.sub(r"\b0x[0-9a-f]+", "ADDRESS", f"{result['stdout']}{result['repr'] or ''}")
    return result["status"], result["error"] and result["error"]["type"], shown


def live_answers(server, cells):
    session = server.open(temporary=True)
    answers = [answer(session.run(cell)) for cell in cells]
    session.call("close")
    return answers


def restored_answers(server, cells):
    """Up to the first restore that reports a loss."""
    session = server.open()
    answers = []
    for cell in cells:
        session.restart()
        if session.call("open")["lost"]:
            break
        answers.append(answer(session.run(cell)))
    session.call("delete")
    return answers


def unexplained_difference(server, cells, live, restored):
    for number, (wanted, got) in enumerate(zip(live, restored, strict=False)):
        if wanted != got:
            so_far = cells[: number + 1]
            if all(live_answers(server, so_far)[-1] == wanted for _ in range(REPEATS)):
                return "".join(f">>> {cell}" for cell in so_far) + f"live: {wanted}\nrestored: {got}"
            break
    return None


def shuffled_docstrings(server, modules):
    session = server.open(temporary=True)
    session.value(FIND_EXAMPLES)
    docstrings = sorted(session.value("find_examples(modules)", inputs={"modules": modules}).items())
    session.call("close")
    random.Random(SEED).shuffle(docstrings)
    return docstrings


@pytest.mark.timeout(50 * COUNT)
@pytest.mark.parametrize("library", LIBRARIES)
def test_restored_sessions_answer_as_live_ones(start_server, library):
    modules, imports = LIBRARIES[library][0].split(), LIBRARIES[library][1]
    differences, compared, whole = [], 0, 0
    with start_server("numpy", *([] if library in THREADED else modules)) as server:
        for name, examples in shuffled_docstrings(server, modules):
            cells = [f"{COMMON}; {imports}\n", *examples[:MAX_EXAMPLES]]
            live = live_answers(server, cells)
            if any(status != "ok" for status, _, _ in live):
                continue
            restored = restored_answers(server, cells)
            if difference := unexplained_difference(server, cells, live, restored):
                differences.append(f"{name}\n{difference}")
            whole += len(restored) == len(cells)
            if (compared := compared + 1) == COUNT:
                break
    assert not differences, "\n\n".join(differences)
    assert whole > compared / 2, f"only {whole} of {compared} sessions lost nothing"
