"""info, and sessions with labels and pages."""

import json
from urllib.parse import urlencode

from support.listening import Listener, tenant
from support.rpc import Server, refusal


def test_info_describes_a_session_and_changes_nothing(server):
    session = server.open("s", labels={"user": "zoë"}, limits={"timeout": 7}, snapshot="manual", ttl=600)
    session.value("x = 1")
    session.call("fork", new="copy")
    session.call("close")
    [copy, listed] = server.call("sessions")["sessions"]
    info = session.call("info")
    assert info.items() >= listed.items() and listed["size"] > 0 and listed["labels"] == {"user": "zoë"}
    assert (info["limits"]["timeout"], info["snapshot"], info["ttl"]) == (7, "manual", 600)
    assert (info["live"], info["parent"], info["profile"]) == (False, None, "default")
    assert session.call("info") == info
    forked = server.call("info", session="copy")
    assert forked.items() >= copy.items() and forked["labels"] == {"user": "zoë"}
    assert (forked["live"], forked["parent"], forked["parent_generation"], forked["ttl"]) == (
        True,
        "s",
        1,
        600,
    )
    assert refusal(server.call, "info", session="nobody").code == "unknown_session"


def test_info_waits_neither_for_a_run_nor_for_another_supervisor(server, session, store):
    server.functions["look"] = lambda: session.call("info")["busy"]
    assert session.value("look()", functions=["look"]) is True
    assert not session.call("info")["busy"]
    with Server(store) as other:
        assert other.call("info", session="test")["generation"] == 1


def test_labels_stay_until_an_open_gives_others(server):
    session = server.open("s", labels={"a": "1", "b": "2"})
    session.call("open")
    session.restart()
    session.call("open")
    assert session.call("info")["labels"] == {"a": "1", "b": "2"}
    session.call("open", labels={"b": "3"})
    assert session.call("info")["labels"] == {"b": "3"}
    session.call("open", labels={})
    assert session.call("info")["labels"] == {}


def pages(ask, **params):
    cursor = None
    while True:
        reply = ask(cursor=cursor, **params)
        yield [one["session"] for one in reply["sessions"]]
        if (cursor := reply["cursor"]) is None:
            return


def test_sessions_are_filtered_and_paged(server):
    names = [f"{number:03}" for number in range(140)]
    for number, name in enumerate(names):
        server.open(name, labels={"odd": str(number % 2), "tens": str(number // 10)}).call("close")

    def ask(**params):
        return server.call("sessions", **params)

    assert list(pages(ask, limit=70)) == [names[:70], names[70:]]
    assert list(pages(ask, limit=139)) == [names[:139], names[139:]]
    assert list(pages(ask, limit=3, labels={"odd": "1", "tens": "13"})) == [
        ["131", "133", "135"],
        ["137", "139"],
    ]
    assert ask(labels={"odd": "2"}) == ask(labels={"even": "1"}) == {"sessions": []}
    cursor = ask(limit=1)["cursor"]
    server.call("delete", session="000")
    assert ask(limit=1, cursor=cursor)["sessions"][0]["session"] == "001"
    for name, value in (
        ("limit", 0),
        ("cursor", "001"),
        ("cursor", "after." + "x" * 300),
        ("labels", {"odd": 1}),
    ):
        assert name in refusal(ask, **{name: value}).message


def test_the_routes_show_a_tenant_only_its_own(tmp_path):
    with Listener(tmp_path, tenant("a") + tenant("b")) as server:
        for name in "1", "2", "3":
            server.request("POST", "/v1/sessions", {"session": name, "labels": {"k": "a&b"}}, name="a")

        def ask(name="a", **params):
            query = urlencode({key: value for key, value in params.items() if value is not None})
            return server.request("GET", f"/v1/sessions?{query}", name=name).json

        wanted = json.dumps({"k": "a&b"})
        assert list(pages(ask, limit=2, labels=wanted)) == [["1", "2"], ["3"]]
        assert list(pages(ask, name="b", limit=2, labels=wanted)) == [[]]
        assert server.request("GET", "/v1/sessions/1", name="a").json["labels"] == {"k": "a&b"}
        assert server.request("GET", "/v1/sessions/1", name="b").code == "unknown_session"
        assert server.request("GET", "/v1/usage", name="b").json["sessions"] == 0
        for path in "/v1/sessions/1", "/v1/usage":
            assert server.request("GET", path).status == 401
