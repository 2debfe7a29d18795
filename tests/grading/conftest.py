import sys

import pytest

from support.rpc import Server


@pytest.fixture(scope="module")
def grade(tmp_path_factory):
    """Calls the method on a server whose workers have this interpreter's packages."""
    with Server(tmp_path_factory.mktemp("grading") / "store", "--venv", sys.prefix) as server:
        yield lambda problem, solution, **params: server.call(
            "grade", problem=problem, sample={"solution": solution}, **params
        )
