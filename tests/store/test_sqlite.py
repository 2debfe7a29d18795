"""The default store, through real supervisors."""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

from support import CELLKEEP
from support.rpc import RpcError, Server, Session
from support.stores import audit, connect, count, is_empty
from support.waiting import wait_until

MIB = 1 << 20


def noise(mebibytes):
    return f"import os; noise = os.urandom({mebibytes} << 20)"


def test_one_supervisor_at_a_time_holds_a_session(store, server):
    session = server.open("shared")
    session.run("x = 1")
    with Server(store) as other:
        with pytest.raises(RpcError, match=r"session_busy.*'shared'"):
            other.open("shared")
        assert other.call("history", session="shared")["generations"][-1]["code"] == "x = 1"
        other.call("fork", session="shared", new="copy")
        assert Session(other, "copy").value("x") == 1
        session.call("close")
        other.open("shared").run("x += 1")
        with pytest.raises(RpcError, match="session_busy"):
            session.run("x")
    assert session.value("x") == 2


def test_a_killed_supervisor_frees_its_sessions_at_once(store, server):
    with Server(store) as other:
        other.open("shared").run("x = 1")
        other.process.kill()
        other.process.wait()
        assert server.open("shared").value("x") == 1


def test_commands_race_to_make_a_store(store):
    commands = [[CELLKEEP, "run", "--store", store, "--session", f"s{n}", "-c", f"x = {n}"] for n in range(6)]
    assert [process.wait() for process in list(map(subprocess.Popen, commands))] == [0] * 6
    assert store.stat().st_mode & 0o777 == 0o700
    with Server(store) as server:
        assert [Session(server, f"s{n}").value("x") for n in range(6)] == list(range(6))
    audit(store)


def test_the_default_store_does_not_load_libpq(server, session):
    session.run("x = 1")
    libraries = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "libsqlite3" in libraries
    assert "libpq" not in libraries


def test_old_generations_are_collected_and_their_space_is_reused(store):
    with Server(store) as server:
        session = server.open("big", limits={"generations": 2})
        for _ in range(20):
            assert session.run(noise(4))["state"] == "saved"
        session.call("fork", new="copy")
        session.call("delete")
        assert Session(server, "copy").value("len(noise)") == 4 * MIB
        audit(store)
        server.call("delete", session="copy")
        wait_until(lambda: is_empty(store))
    assert sum(file.stat().st_size for file in store.iterdir()) < 40 * MIB


@pytest.fixture
def cramped(tmp_path):
    """A supervisor whose store is on a disk of 24 MiB, and the path by which the test reaches that disk."""
    disk = tmp_path / "disk"
    disk.mkdir()
    user = "" if os.geteuid() == 0 else "--map-current-user --keep-caps"
    drop = "" if os.geteuid() == 0 else "setpriv --inh-caps=-all --ambient-caps=-all"
    program = tmp_path / "cramped"
    program.write_text(
        f"#!/bin/sh\nexec unshare --mount {user} sh -c "
        f'\'mount -t tmpfs -o size=24m disk "{disk}" && exec {drop} "{CELLKEEP}" "$@"\' sh "$@"\n'
    )
    program.chmod(0o755)
    trial = subprocess.run([program, "--help"], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"cannot mount a small disk here: {trial.stderr}")
    with Server(disk / "store", program=program) as server:
        yield server, Path(f"/proc/{server.process.pid}/root{disk}")


def test_a_disk_that_others_fill_is_named_and_loses_nothing(cramped):
    server, disk = cramped
    session = server.open("s")
    session.run("x = 1")
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(24 * MIB))
    with pytest.raises(RpcError, match=r"store_full.*generation 1.*disk/store.*disk is full"):
        session.run("x += 1")
    assert len(session.call("history")["generations"]) == 1
    (disk / "filler").unlink()
    assert session.run("x += 1")["generation"] == 2
    session.restart()
    assert session.value("x") == 3


def top_up(session):
    session.run("noise = []")
    for _ in range(200):
        session.run("noise.append(os.urandom(1 << 17))")


@pytest.mark.parametrize("topped_up", [False, True])
def test_a_store_that_fills_its_disk_can_delete_and_go_on(cramped, topped_up):
    server, _ = cramped
    small, big = server.open("small"), server.open("big")
    small.run("x = 1")
    big.run(noise(14))
    with pytest.raises(RpcError, match="store_full"):
        big.run(noise(14))
    if topped_up:  # Small commits fit where a large one does not, and so leave the least room.
        with pytest.raises(RpcError, match="store_full"):
            top_up(big)
    big.call("delete")

    def saves():
        try:
            return small.run(noise(14))["state"] == "saved"
        except RpcError as error:
            assert error.code == "store_full"

    wait_until(saves)
    small.restart()
    assert small.value("[x, len(noise)]") == [1, 14 * MIB]


def test_a_damaged_chunk_costs_only_its_generation(store, server):
    session, neighbour = server.open("s"), server.open("neighbour")
    neighbour.run("y = 1")
    session.run("x = 1")
    session.run("x = 2")
    session.restart()
    neighbour.restart()
    with connect(store) as db:
        chunk, data = db.execute("SELECT id, data FROM chunks ORDER BY id DESC").fetchone()
        db.execute("UPDATE chunks SET data = ? WHERE id = ?", (data[:-1] + bytes([data[-1] ^ 1]), chunk))
    with pytest.raises(RpcError, match=rf"store_damaged.*{store}.*checksum"):
        session.run("x")
    assert neighbour.value("y") == 1
    session.call("rewind", generation=1)
    assert session.value("x") == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"garbage!" * 512 + data[4096:],
        lambda data: data[:8192],
        lambda data: data[:4096].ljust(len(data), b"\xff"),
    ],
    ids=["header", "truncated", "pages"],
)
def test_a_damaged_file_is_named_and_left_alone(store, damage):
    with Server(store) as server:
        server.open("s").run("x = 1")
    assert count(store, "generations") == 1  # and closing that connection folds the log in
    damaged = damage((store / "store.db").read_bytes())
    (store / "store.db").write_bytes(damaged)
    done = subprocess.run(
        [CELLKEEP, "run", "--store", store, "--session", "s", "-c", "x"], capture_output=True, text=True
    )
    assert done.returncode == 125
    assert f"the store {store} is damaged" in done.stderr
    assert (store / "store.db").read_bytes() == damaged


def test_a_backup_of_a_store_in_use_opens(store, session, tmp_path):
    session.run("x = 1")
    (tmp_path / "backup").mkdir()
    with connect(store) as db, connect(tmp_path / "backup") as copy:
        db.backup(copy)
    with Server(tmp_path / "backup") as restored:
        assert restored.open("test").value("x") == 1


FILES = ["store.db", "store.db-wal", "store.db-shm", "holders"]


def test_a_removed_store_is_an_error_and_is_not_made_again(store):
    with Server(store) as server:
        session = server.open("s")
        session.run("x = 1")
        shutil.rmtree(store)
        for request in (
            partial(session.run, "x = 2"),
            partial(server.open, "new"),
            partial(session.call, "history"),
        ):
            with pytest.raises(RpcError, match=r"store_unavailable.*store\.db was removed"):
                request()
        assert server.open(temporary=True).value("1") == 1
    assert server.process.returncode == 125
    assert not store.exists()


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("fate", ["removed", "replaced"])
def test_each_file_of_the_store_must_stay_in_its_place(store, session, name, fate):
    session.run("x = 1")
    aside = (store / name).rename(store.with_name("aside"))
    if fate == "replaced":
        shutil.copy(aside, store / name)
    with pytest.raises(RpcError, match=f"store_unavailable.*not saved.*{name} was {fate}"):
        session.run("x = 2")
    aside.rename(store / name)
    assert session.run("x += 1")["state"] == "saved"
    session.restart()
    assert session.value("x") == 3


def test_a_store_made_in_the_place_of_another_is_left_alone(store):
    with Server(store) as old:
        session = old.open("s")
        session.run(noise(1))
        shutil.rmtree(store)
        with Server(store) as new:
            new.open("s").run("x = 'new'")
        with pytest.raises(RpcError, match="was replaced"):
            session.run("x = 'old'")
    with Server(store) as server:
        assert Session(server, "s").value("x") == "new"
    audit(store)


def test_the_commits_of_a_removed_log_are_rescued_at_exit(store):
    with Server(store) as server:
        server.open("s").run("x = 1")
        (store / "store.db-wal").unlink()
    with Server(store) as server:
        assert Session(server, "s").value("x") == 1


def test_open_mends_damaged_settings(store, server):
    session = server.open("s")
    session.run("x = 1")
    session.restart()
    with connect(store) as db:
        db.execute("UPDATE sessions SET settings = zeroblob(20)")
    with pytest.raises(RpcError, match=r"store_damaged.*settings"):
        session.run("x")
    assert server.open("s").value("x") == 1
    session.restart()
    assert session.value("x") == 1
