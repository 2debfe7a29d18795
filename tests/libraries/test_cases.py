"""The sessions in tests/cases/libraries*.jsonl must print what one uninterrupted CPython does.

A case has `cells` and each one's `stdout`, and `needs` the libraries that it names. Nothing may be reported
as lost but the names in its `lost`. With `"allow": "lost"` it may differ once it has reported a loss, and
with `"allow": "different"` it may differ anyway.
"""

import json

import pytest

from support import ROOT
from support.snapshots import export, import_as

CASES = [
    pytest.param(case, id=case["name"])
    for path in sorted(ROOT.glob("tests/cases/libraries*.jsonl"))
    for case in map(json.loads, path.read_text().splitlines())
]
PRELOADS = "numpy", "pandas", "matplotlib.pyplot"


@pytest.fixture
def preloaded(lasting_server, case):
    """Importing torch for each cell would take most of the suite's time."""
    return lasting_server(*PRELOADS, *(["torch"] if "torch" in case["needs"] else []))


def outcome(result):
    return result["error"] and result["error"]["traceback"], result["status"], result["stdout"]


def check(case, session, restore):
    """`restore(session)` moves the session to a new worker, and returns what that lost."""
    lost = {}
    try:
        for number, (cell, printed) in enumerate(zip(case["cells"], case["stdout"], strict=True)):
            unrestored = restore(session) if number else []
            result = session.run(cell)
            lost |= {entry["name"]: entry["reason"] for entry in unrestored + result["lost"]}
            if outcome(result) != (None, "ok", printed):
                if case.get("allow") == "different" or (
                    case.get("allow") == "lost" and lost.keys() - {"unsavable"}
                ):
                    return
                got = f"{result['stdout']}\n{outcome(result)[0]}\n{lost}"
                pytest.fail(f"{cell}\nwanted:\n{printed}\ngot:\n{got}", pytrace=False)
            assert result["state"] == "saved", result
        assert "allow" in case or sorted(lost) == sorted(case.get("lost", [])), lost
    finally:
        session.call("delete")


def reopen(session):
    session.restart()
    return session.call("open")["lost"]


def export_and_import(session):
    snapshot = export(session)
    session.call("delete")
    import_as(session.server, session.name, snapshot)
    return session.call("open")["lost"]


@pytest.mark.parametrize("case", CASES)
def test_each_cell_in_a_new_worker(lasting_server, case):
    check(case, lasting_server().open(), reopen)


@pytest.mark.parametrize("case", CASES)
def test_each_cell_imported_into_a_preloaded_server(preloaded, case):
    """Beside a value that is lost, which must cost nothing else."""
    session = preloaded.open()
    session.value("unsavable = __import__('zlib').compressobj()")
    check(case | {"lost": [*case.get("lost", []), "unsavable"]}, session, export_and_import)


@pytest.mark.parametrize("case", CASES)
def test_saving_changes_nothing(preloaded, case):
    session = preloaded.open()
    try:
        for cell, printed in zip(case["cells"], case["stdout"], strict=True):
            assert outcome(session.run(cell)) == (None, "ok", printed), cell
    finally:
        session.call("delete")
