"""The sessions in tests/cases/sessions*.jsonl must print what one uninterrupted CPython does.

A case has `cells` and each one's `stdout`, and `needs` the libraries that it names. Nothing may be reported
as lost but the names in its `lost`. With `"allow": "lost"` it may differ once it has reported a loss, and
with `"allow": "different"` it may differ anyway.
"""

import importlib.util
import json
import sys

import pytest

from support import ROOT
from support.rpc import Server

CASES = [
    pytest.param(case, id=case["name"])
    for path in sorted(ROOT.glob("tests/cases/sessions*.jsonl"))
    for case in map(json.loads, path.read_text().splitlines())
]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store"), "--venv", sys.prefix) as server:
        yield server


@pytest.fixture
def session(shared_server, case):
    if missing := [name for name in case["needs"] if importlib.util.find_spec(name) is None]:
        pytest.skip(f"{missing[0]} is not installed")
    opened = shared_server.open()
    yield opened
    opened.call("delete")


def outcome(result):
    return result["error"] and result["error"]["traceback"], result["status"], result["stdout"]


@pytest.mark.parametrize("case", CASES)
def test_each_cell_in_a_new_worker(session, case):
    lost = {}
    for cell, printed in zip(case["cells"], case["stdout"], strict=True):
        session.restart()
        result = session.run(cell, timeout=120)
        lost |= {entry["name"]: entry["reason"] for entry in result["lost"]}
        if outcome(result) != (None, "ok", printed):
            if case.get("allow") == "different" or (case.get("allow") == "lost" and lost):
                return
            pytest.fail(f"{cell}\nwanted:\n{printed}\ngot:\n{result['stdout']}\n{outcome(result)[0]}\n{lost}")
        assert result["state"] == "saved", result
    assert "allow" in case or sorted(lost) == sorted(case.get("lost", [])), lost


@pytest.mark.parametrize("case", CASES)
def test_saving_changes_nothing(session, case):
    for cell, printed in zip(case["cells"], case["stdout"], strict=True):
        assert outcome(session.run(cell, timeout=120)) == (None, "ok", printed), cell
