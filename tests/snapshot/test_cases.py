"""The sessions in tests/cases/sessions*.jsonl must print what one uninterrupted CPython does.

A case has `cells` and each one's `stdout`, and `needs` the libraries that it names. Nothing may be reported
as lost but the names in its `lost`. With `"allow": "lost"` it may differ once it has reported a loss, and
with `"allow": "different"` it may differ anyway. `since` has what later versions of CPython print instead.
"""

import contextlib
import importlib.util
import json
import sys

import pytest

from support import ROOT
from support.rpc import Server
from support.snapshots import doubled_ids, export

PRELOADS = "numpy", "pandas", "matplotlib.pyplot"


def for_this_python(case):
    for version, printed in case.get("since", {}).items():
        if sys.version_info >= tuple(map(int, version.split("."))):
            case["stdout"] = printed
    return case


CASES = [
    pytest.param(for_this_python(case), id=case["name"])
    for path in sorted(ROOT.glob("tests/cases/sessions*.jsonl"))
    for case in map(json.loads, path.read_text().splitlines())
]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store"), "--venv", sys.prefix) as server:
        yield server


@pytest.fixture(scope="module")
def preloaded_server(tmp_path_factory):
    """Its workers wait, and start with libraries that the session did not import."""
    modules = [name for name in PRELOADS if is_installed(name.partition(".")[0])]
    options = [word for name in modules for word in ("--preload", name)]
    with Server(tmp_path_factory.mktemp("store"), "--venv", sys.prefix, *options) as server:
        yield server


def is_installed(package):
    return importlib.util.find_spec(package) is not None


@contextlib.contextmanager
def session_for(server, case):
    if missing := [name for name in case["needs"] if not is_installed(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    session = server.open()
    try:
        yield session
    finally:
        session.call("delete")


def outcome(result):
    return result["error"] and result["error"]["traceback"], result["status"], result["stdout"]


def check_with_restores(session, case):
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
        assert result["warnings"] == []
    assert "allow" in case or sorted(lost) == sorted(case.get("lost", [])), lost


@pytest.mark.parametrize("case", CASES)
def test_each_cell_in_a_new_worker(shared_server, case):
    with session_for(shared_server, case) as session:
        check_with_restores(session, case)


@pytest.mark.parametrize("case", CASES)
def test_through_a_preloaded_server(preloaded_server, case):
    with session_for(preloaded_server, case) as session:
        check_with_restores(session, case)
        assert doubled_ids(export(session)) == []


@pytest.mark.parametrize("case", CASES)
def test_saving_changes_nothing(shared_server, case):
    with session_for(shared_server, case) as session:
        for cell, printed in zip(case["cells"], case["stdout"], strict=True):
            assert outcome(session.run(cell, timeout=120)) == (None, "ok", printed), cell
