"""Snapshots in which an earlier release gave one id to two values still open, and say so."""

import sys
from pathlib import Path

import msgpack
import pytest

from support.rpc import Server
from support.snapshots import NAME, REFERENCE, doubled_ids, export, import_as, resealed, sections

# Exported from a server of the first release that preloaded numpy and pandas.
FIXTURE = Path(__file__).parent / "fixtures/format-1-doubled-id.snapshot"


def marker(operation, number):
    return msgpack.packb(msgpack.ExtType(operation, number))


def with_one_id(data, first, second):
    """Gives the values of two variables the first one's id."""
    graph = sections(data)["graph"]
    kept, replaced = (graph[graph.index(name) + 1].data for name in (first, second))
    for operation in NAME, REFERENCE:
        data = data.replace(marker(operation, replaced), marker(operation, kept))
    return resealed(data)


def test_each_value_with_a_doubled_id_is_built_as_itself(server, session):
    session.value("import datetime; day = datetime.date(2020, 1, 2); span = datetime.timedelta(3); pass")
    session.value("early = day; del span; span = datetime.timedelta(3); late = span")
    import_as(server, "old", with_one_id(export(session), "day", "span"))
    result = server.call("run", session="old", code="list(map(str, [day, early, span, late]))")
    assert result["value"] == ["2020-01-02", "2020-01-02", "3 days, 0:00:00", "3 days, 0:00:00"]
    (warning,) = result["warnings"]
    assert "one id to two values" in warning and warning.endswith("above all late")

    server.call("close", session="old")
    assert server.call("open", session="old")["warnings"] == []


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the fixture was made by Python 3.11")
def test_a_released_snapshot_with_a_doubled_id(store):
    assert doubled_ids(FIXTURE.read_bytes())
    with Server(store, "--venv", sys.prefix) as server:
        import_as(server, "old", FIXTURE.read_bytes())
        session = server.open("old")
        assert session.value("[list(t0.b), list(rain.mm), str(days[1])]") == [
            [0.5, 0.7],
            [0.0, 1.0],
            "2024-03-02 00:00:00",
        ]
        import_as(server, "again", FIXTURE.read_bytes())
        assert "one id to two values" in server.call("open", session="again")["warnings"][-1]
