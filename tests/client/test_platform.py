"""A session's own settings, looking sessions up, and usage."""

import pytest

import cellkeep


def test_a_session_is_described_and_found_by_its_labels(supervisor):
    session = supervisor.open("a", profile="default", env={"KEY": "é"}, labels={"user": "1"}, ttl=600)
    assert session.run("import os; os.environ['KEY']").value == "é"
    session.fork("b")
    supervisor.open("c")
    info = supervisor.info("b")
    assert (info.parent, info.labels, info.ttl, info.env, info.live) == (
        "a",
        {"user": "1"},
        600,
        "held",
        True,
    )
    assert session.info().parent is None
    first = supervisor.sessions(labels={"user": "1"}, limit=1)
    second = supervisor.sessions(labels={"user": "1"}, limit=1, cursor=first.cursor)
    assert ([one.session for one in first + second], second.cursor) == (["a", "b"], None)
    assert [one.labels for one in supervisor.sessions()] == [{"user": "1"}, {"user": "1"}, {}]


def test_info_answers_during_a_run(supervisor, session):
    assert session.run("look()", functions={"look": lambda: session.info().busy}).value is True


def test_attach_creates_nothing_and_resets_nothing(supervisor):
    supervisor.open("a", limits={"timeout": 7}).run("x = 1")
    attached = supervisor.attach("a")
    assert (attached.run("x").value, attached.info().limits["timeout"]) == (1, 7)
    with pytest.raises(cellkeep.UnknownSession):
        supervisor.attach("b")


def test_usage_grows(supervisor, session):
    before = supervisor.usage()
    session.run("x = 1")
    after = supervisor.usage()
    assert (
        after.runs == before.runs + 1 and after.cpu > before.cpu and after.stored_bytes > before.stored_bytes
    )
