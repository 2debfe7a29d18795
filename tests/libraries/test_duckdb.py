"""What saving a duckdb connection costs, and what it leaves behind."""

import pytest

# Making an image attaches a file, which the engine counts as a change to its catalog.
SET_UP = """
import os, duckdb
db = duckdb.connect()
db.execute("create table t as from range(1000); create temp table u as from range(10)")
"""
VERSION = "db._catalog_version()"


@pytest.fixture
def session(lasting_server):
    session = lasting_server().open()
    assert session.run(SET_UP)["lost"] == []
    yield session
    session.call("delete")


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_database_is_copied_again_only_after_a_write(session, is_restored):
    if is_restored:
        session.restart()
    before = session.value(VERSION)
    assert session.value("db.execute('select count(*) from t, u').fetchall()[0][0]") == 10_000
    assert session.value("len(db.table('t').filter('range < 5'))") == 5
    assert session.value(VERSION) == before
    written = session.value(f"db.execute('insert into t values (1)'); {VERSION}")
    assert session.value(VERSION) > written


def test_saving_leaves_no_file_and_no_attached_database(session):
    assert session.value("[name for name in os.listdir('/tmp') if 'duckdb' in name]") == []
    assert session.value("[name for (name,) in db.sql('show databases').fetchall()]") == ["memory"]
