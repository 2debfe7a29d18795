"""history, vars, fork, rewind, export and import, as methods."""

import json
import subprocess

import pytest

from support import CELLKEEP
from support.rpc import Server, Session, refusal
from support.snapshots import export, import_as


def numbers(session):
    return [entry["generation"] for entry in session.call("history")["generations"] if entry["generation"]]


def test_history_shows_each_generation(session):
    session.run("x = 1")
    session.run("1 / 0")
    session.run("while True: pass", timeout=0.1)
    first, second = session.call("history")["generations"][-2:]
    assert [(entry["code"], entry["status"]) for entry in (first, second)] == [
        ("x = 1", "ok"),
        ("1 / 0", "error"),
    ]
    assert 0 < first["time"] <= second["time"]
    assert first["size"] > 0


def test_the_oldest_generations_go(server):
    session = server.open("a", limits={"generations": 3})
    for n in range(6):
        session.run(f"x = {n}")
    assert numbers(session) == [4, 5, 6]
    assert refusal(session.call, "rewind", generation=3).code == "unknown_generation"
    assert session.value("x") == 5


def test_only_an_open_that_names_generations_lowers_it(server):
    session = server.open("a", limits={"generations": 1000})
    for n in range(110):
        session.run(f"x = {n}")
    server.open("a").run("pass")
    session.restart()
    server.open("a").run("pass")
    assert numbers(session) == list(range(1, 113))
    server.open("a", limits={"generations": 2}).run("pass")
    assert numbers(session) == [112, 113]


@pytest.mark.parametrize("name", ["opened", "forked", "imported"])
def test_a_plain_command_drops_no_history(store, name):
    def command(*words):
        done = subprocess.run([CELLKEEP, *words, "--store", store, "--json"], input="", capture_output=True)
        assert done.returncode == 0, done
        return json.loads(done.stdout)

    with Server(store, "--limit", "generations=1000") as server:
        (opened := server.open("opened")).run("pass")
        opened.call("fork", new="forked")
        import_as(server, "imported", export(opened))
        for n in range(110):
            server.call("run", session=name, code=f"x = {n}")
    command("rewind", name, "2")
    command("run", "--session", name, "-c", "x")
    assert [entry["generation"] for entry in command("history", name)["generations"]][-113] == 1
    command("run", "--session", name, "-c", "x", "--limit", "generations=5")
    assert len(command("history", name)["generations"]) == 5


def test_vars_says_when_it_is_cut(server, session, store):
    session.run("x = 1")
    session.run("globals().update((f'v{n}', n) for n in range(40_000))")
    import_as(server, "copy", export(session))
    assert session.call("vars", generation=1)["truncated"] is False
    for name in "test", "copy":
        listed = server.call("vars", session=name)
        assert listed["truncated"] and 10_000 < len(listed["variables"]) < 40_000
    shown = subprocess.run([CELLKEEP, "vars", "test", "--store", store], capture_output=True, text=True)
    assert "truncated" in shown.stderr


def test_vars_reads_any_generation(session):
    session.run("items = [1, 2, 3]")
    session.run("del items; name = 'tea'")
    session.restart()
    (newest,) = session.call("vars")["variables"]
    (older,) = session.call("vars", generation=1)["variables"]
    assert (newest["name"], newest["type"], "tea" in newest["preview"]) == ("name", "str", True)
    assert (older["name"], older["type"], older["size"] > 0) == ("items", "list", True)


def test_a_fork_goes_its_own_way_and_outlives_its_source(server, session):
    session.run("items = [1]; open('f', 'w').write('a')")
    forked = session.call("fork", new="copy")
    assert (forked["session"], forked["generation"], forked["restored"]) == ("copy", 1, True)
    copy = Session(server, "copy")
    copy.run("items.append(2); open('f', 'a').write('b')")
    assert session.value("[items, open('f').read()]") == [[1], "a"]
    session.call("delete")
    copy.restart()
    assert copy.value("[items, open('f').read()]") == [[1, 2], "ab"]


def test_fork_takes_a_generation_or_the_unsaved_present(server):
    session = server.open("a", snapshot="manual")
    session.run("x = 1")
    session.call("snapshot")
    session.run("x = 2")
    assert Session(server, session.call("fork", generation=1)["session"]).value("x") == 1
    assert Session(server, session.call("fork")["session"]).value("x") == 2


def test_fork_never_replaces_a_session(server, session):
    other = server.open("other")
    other.run("x = 'mine'")
    assert refusal(session.call, "fork", new="other").code == "session_exists"
    other.restart()
    assert refusal(session.call, "fork", new="other").code == "session_exists"
    assert refusal(session.call, "fork", new="../x").code == "bad_session_name"
    assert other.value("x") == "mine"


def test_rewind_adds_a_generation_and_erases_none(session):
    session.run("x = 1")
    session.run("x = 2; open('f', 'w').close()")
    assert session.call("rewind", generation=1)["generation"] == 3
    assert session.value("import os; [x, os.listdir()]") == [1, []]
    session.call("rewind", generation=2)
    assert session.value("x") == 2
    session.call("rewind", generation=0)
    assert session.value("'x' in globals()") is False
    assert numbers(session) == list(range(1, 9))


def test_rewind_warns_of_the_changes_that_it_drops(server):
    session = server.open("a", snapshot="manual")
    session.run("x = 1")
    assert "dropped" in session.call("rewind", generation=0)["warnings"][0]
    assert session.call("rewind", generation=0)["warnings"] == []


def test_a_session_moves_to_another_store_with_its_hashes(session, tmp_path):
    session.run(
        "import os; blob = os.urandom(9 << 20); marks = {hash('a'): 'found'}; open('f', 'w').write('file')"
    )
    digest = session.value("import hashlib; hashlib.sha256(blob).hexdigest()")
    data = export(session)
    with Server(tmp_path / "elsewhere") as elsewhere:
        assert import_as(elsewhere, "moved", data, piece=3_000_001)["generation"] == 1
        assert "blob" in [entry["name"] for entry in elsewhere.call("vars", session="moved")["variables"]]
        moved = elsewhere.open("moved")
        assert moved.value("hashlib.sha256(blob).hexdigest()") == digest
        assert moved.value("[marks[hash('a')], open('f').read()]") == ["found", "file"]
        moved.restart()
        assert moved.value("marks[hash('a')]") == "found"


def test_import_adds_a_generation_to_a_session_that_exists(server, session):
    session.run("x = 'old'")
    data = export(session)
    session.run("x = 'new'")
    assert import_as(server, "test", data)["generation"] == 3
    assert session.value("x") == "old"
    session.call("rewind", generation=2)
    assert session.value("x") == "new"


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[:-9],
    "flipped": lambda data: data[:-500] + bytes([data[-500] ^ 1]) + data[-499:],
    "extended": lambda data: data + b"\xc0",
    "foreign": lambda data: b"PK\x03\x04" + data,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_changes_nothing(server, session, damage):
    session.run("x = list(range(1000))")
    data = DAMAGE[damage](export(session))
    assert refusal(import_as, server, "new", data).code == "bad_snapshot"
    assert refusal(import_as, server, "test", data).code == "bad_snapshot"
    assert [(entry["session"], entry["generation"]) for entry in server.call("sessions")["sessions"]] == [
        ("test", 1)
    ]
    assert session.value("len(x)") == 1000


def test_an_import_that_is_interrupted_or_out_of_order_ends(server, session):
    session.run("x = 1")
    data = export(session)
    server.call("import", session="new", data=data[:10], more=True)
    assert "begin again" in refusal(server.call, "import", session="new", data=data[20:], offset=20).message
    server.call("import", session="new", data=data[:10], more=True)
    assert refusal(server.call, "run", session="new", code="x").code == "unknown_session"
    assert refusal(server.call, "import", session="new", data=data[10:], offset=10).code == "bad_params"
    assert [entry["session"] for entry in server.call("sessions")["sessions"]] == ["test"]
