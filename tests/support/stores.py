"""Looks inside a SQLite store, as docs/store.md describes it."""

import sqlite3
from collections import Counter, defaultdict
from contextlib import closing

import msgpack


def connect(store):
    return closing(sqlite3.connect(store / "store.db", isolation_level=None, timeout=60))


def count(store, table):
    with connect(store) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def chunk_ids(sealed):
    assert sealed[8] == 0, "a list this long is compressed"
    unpacker = msgpack.Unpacker()
    unpacker.feed(sealed[9:])
    end = 0
    for distance, length in zip(unpacker, unpacker, strict=True):
        end += distance + length
        yield from range(end - length, end)


def audit(store):
    """Asserts that the file is sound, and that each chunk has just the holds that its users account for."""
    with connect(store) as db:
        db.execute("BEGIN")
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        sessions = {session for (session,) in db.execute("SELECT id FROM sessions")}
        expected, previous, numbers = Counter(), defaultdict(set), {}
        for session, number, chunks in db.execute(
            "SELECT session, number, chunks FROM generations ORDER BY 1, 2"
        ):
            assert session in sessions
            assert numbers.get(session, number - 1) == number - 1
            ids = set(chunk_ids(chunks))
            expected.update(ids - previous[session])
            previous[session], numbers[session] = ids, number
        for session, chunks in db.execute("SELECT session, chunks FROM loose"):
            assert session == 0 or session in sessions
            expected.update(chunk_ids(chunks))
        holds = Counter(chunk for (chunk,) in db.execute("SELECT id FROM chunks"))
        holds.update(dict(db.execute("SELECT id, holds FROM shares")))
        assert holds == expected
        used, stored = db.execute(
            "SELECT (SELECT total(bytes) FROM usage), (SELECT total(length(data)) FROM chunks)"
        ).fetchone()
        assert used == stored


def is_empty(store):
    return not any(count(store, table) for table in ("sessions", "generations", "chunks", "shares", "loose"))
