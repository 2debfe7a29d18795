"""What one tenant can do about another, and what a client can do without a token."""

import os
import re
import tempfile

import pytest

from support import ROOT
from support.listening import Listener, tenant
from support.rpc import refusal

# Every method that names a session, with params that are otherwise right.
SESSION_METHODS = {
    "run": {"code": "secret"},
    "exec": {"argv": ["cat", "secret.txt"]},
    "call": {"ref": "os:getcwd"},
    "resume": {"answers": []},
    "start": {"argv": ["cat", "secret.txt"]},
    "snapshot": {},
    "info": {},
    "history": {},
    "vars": {},
    "fork": {"new": "stolen"},
    "rewind": {"generation": 0},
    "pin": {"generation": 1},
    "diff": {"patch": True},
    "merge": {"source": "other"},
    "write_file": {"path": "secret.txt", "data": b"spoiled"},
    "read_file": {"path": "secret.txt"},
    "list_files": {},
    "remove_file": {"path": "secret.txt"},
    "stat_file": {"path": "secret.txt"},
    "make_folder": {"path": "planted"},
    "move_file": {"path": "secret.txt", "target": "moved"},
    "write_folder": {"data": bytes(1024)},
    "read_folder": {},
    "export": {},
    "close": {},
    "delete": {},
}
OTHER_METHODS = {"hello", "open", "import", "cancel", "sessions", "usage", "resolve", "grade"}
OTHER_METHODS |= {"jobs", "job_read", "job_write", "job_signal"}  # which test_jobs.py tries
PUBLIC_ROUTES = {"/v1/ping", "/healthz", "/readyz", "/metrics"}
ROUTES = re.findall(
    r'\{"(GET|POST|PUT|DELETE)", "([^"]+)", ROUTE_\w+, "?(\w*)',
    (ROOT / "supervisor/api/http/route.c").read_text(),
)


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    for name in ("granted", "forbidden"):
        (folder / name).mkdir()
        (folder / name / "tool.py").write_text("def run():\n    return 1\n")
    config = "[profile small]\nmemory = 256M\ntimeout = 100\nenv = PLAN=small\n"
    config += tenant("owner") + tenant("stranger", "profile = small", f"search_root = {folder}/granted")
    with Listener(folder, config) as running, running.connect("owner") as owner:
        running.folder = folder
        owner.open("private").run("secret = 'hidden'; open('secret.txt', 'w').write(secret)")
        yield running
        assert (
            owner.call("run", session="private", code="[secret, open('secret.txt').read()]")["value"]
            == ["hidden"] * 2
        )
        assert running.stop() == 0


def test_these_tests_know_every_method():
    table = re.findall(
        r'^    \{"(\w+)", .*method_', (ROOT / "supervisor/methods/methods.c").read_text(), re.MULTILINE
    )
    assert (
        set(table)
        == set(SESSION_METHODS) | OTHER_METHODS
        == {method for _, _, method in ROUTES} - {"NULL", ""}
    )


@pytest.mark.parametrize("method", SESSION_METHODS)
def test_anothers_session_is_as_one_that_does_not_exist(listener, method):
    params = SESSION_METHODS[method]
    with listener.connect("stranger") as stranger:
        real = refusal(stranger.call, method, session="private", **params)
        imagined = refusal(stranger.call, method, session="nowhere", **params)
    assert (real.code, real.message) == ("unknown_session", imagined.message.replace("nowhere", "private"))

    for verb, path in [(verb, path) for verb, path, name in ROUTES if name == method]:
        body = params.get("data", params if verb == "POST" else None)
        query = "?path=secret.txt" if "path" in params and body is not params else ""
        reply = listener.request(verb, path.replace("*", "private") + query, body, name="stranger")
        assert (reply.status, reply.code) == (404, "unknown_session")


def test_the_same_name_is_another_session(listener):
    with listener.connect("owner") as owner, listener.connect("stranger") as stranger:
        theirs = owner.open("twin")
        theirs.run("x = 'theirs'")
        running = owner.send(
            "run", session="twin", code="import time; print(); time.sleep(0.5); x", stream=True
        )
        owner.step()
        assert stranger.call("cancel", session="twin") == {"cancelled": False}
        assert listener.request("POST", "/v1/sessions/twin/cancel", name="stranger").json == {
            "cancelled": False
        }
        assert (
            stranger.call("sessions")
            == listener.request("GET", "/v1/sessions", name="stranger").json
            == {"sessions": []}
        )
        assert (
            listener.request("POST", "/v1/sessions", {"session": "twin"}, name="stranger").json["restored"]
            is False
        )
        mine = stranger.open("twin")
        assert mine.value("'x' in globals()") is False
        exported = mine.call("export")["data"]
        stranger.call("import", session="twin", data=exported)
        assert listener.request("PUT", "/v1/sessions/twin/import", exported, name="stranger").status == 200
        mine.call("delete")
        assert owner.wait(running)["value"] == "theirs"
        theirs.restart()
        assert theirs.value("x") == "theirs"


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("diff", {"base": {"session": "private"}}),
        ("merge", {"source": "private", "base": {"generation": 0}}),
        ("merge", {"source": "copy", "base": {"session": "private"}}),
    ],
)
def test_anothers_session_is_no_source_and_no_base(listener, method, params):
    with listener.connect("stranger") as stranger:
        mine = stranger.open("mine")
        mine.call("fork", new="copy")
        error = refusal(mine.call, method, **params)
        assert (error.code, "'private'" in error.message) == ("unknown_session", True)
        for name in "mine", "copy":
            stranger.call("delete", session=name)


def test_without_a_token_nothing_is_served(listener):
    with listener.connect() as nobody:
        for method in [*SESSION_METHODS, *OTHER_METHODS]:
            assert refusal(nobody.call, method, session="private").code == "unauthorized"
        for token in ["", "wrong", "token-of-owner\0", 7]:
            assert refusal(nobody.call, "hello", token=token).code == "unauthorized"
    for verb, path, _ in ROUTES:
        for headers in [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic token-of-owner"}]:
            reply = listener.request(
                verb, path.replace("*", "private"), {} if verb == "POST" else None, headers=headers
            )
            assert reply.status == (200 if path in PUBLIC_ROUTES else 401), path
            assert b"private" not in reply.body and b"owner" not in reply.body


def test_tenants_share_no_template(listener):
    probe = "import os; [hash('a'), id(None), os.environ.get('PLAN')]"
    with listener.connect("owner") as owner, listener.connect("stranger") as stranger:
        first, second = (owner.open(temporary=True).value(probe) for _ in range(2))
        other = stranger.open(temporary=True).value(probe)
    assert first == second
    assert (first[0] != other[0], first[2], other[2]) == (True, None, "small")


def test_limits_can_be_lowered_and_not_raised(listener):
    with listener.connect("stranger") as stranger:
        assert refusal(stranger.open, limits={"memory": 257 << 20}).code == "forbidden"
        session = stranger.open(temporary=True, limits={"memory": 128 << 20})
        assert refusal(session.run, "1", timeout=101).code == "forbidden"
        assert session.value("1", timeout=99) == 1


def test_a_tenant_searches_only_its_roots(listener):
    granted, forbidden = (str(listener.folder / name) for name in ("granted", "forbidden"))
    with listener.connect("owner") as owner, listener.connect("stranger") as stranger:
        assert stranger.call("resolve", ref="tool:run", paths=[granted])["kind"] == "local"
        for client, path in [(owner, granted), (stranger, forbidden), (stranger, f"{granted}/../forbidden")]:
            assert refusal(client.call, "resolve", ref="tool:run", paths=[path]).code in (
                "forbidden",
                "outside_paths",
            )


def test_a_peer_is_known_by_its_uid(listen):
    listener = listen(
        f"[tenant me]\nuid = {os.getuid()}\n[tenant other]\nuid = {os.getuid() + 1}\n" + tenant("bearer")
    )
    with listener.connect() as me, listener.connect("bearer") as bearer:
        me.open("mine")
        assert bearer.call("sessions")["sessions"] == []
        bearer.call("hello")
        assert bearer.call("sessions")["sessions"] == []
    assert listener.request("GET", "/v1/sessions").status == 401


def test_a_lowered_profile_applies_to_stored_sessions():
    with tempfile.TemporaryDirectory() as folder:
        with Listener(folder) as before, before.connect() as client:
            client.open("a")
        with Listener(folder, "[profile default]\noutput = 2\n") as after, after.connect() as client:
            assert client.call("run", session="a", code="print('abc')")["truncated"]


@pytest.mark.parametrize(("profile", "oldest"), [("", 1), ("[profile default]\ngenerations = 100\n", 8)])
def test_only_a_profile_that_names_generations_cuts_a_history(tmp_path, profile, oldest):
    with Listener(tmp_path, "[profile default]\ngenerations = 1000\n") as before, before.connect() as client:
        session = client.open("a")
        for n in range(105):
            session.run(f"x = {n}")
    with Listener(tmp_path, profile) as after, after.connect() as client:
        client.call("run", session="a", code="x", timeout=9)
        client.open("a").run("x")
        history = client.call("history", session="a")["generations"]
        assert min(entry["generation"] for entry in history if entry["generation"]) == oldest
        assert refusal(client.open, "a", limits={"generations": 1000}).code == "forbidden"


def test_quotas(listen):
    listener = listen(tenant("a", "max_sessions = 2", "max_storage = 4M", "max_connections = 1"))
    with listener.connect("a") as client, listener.connect() as second:
        assert refusal(second.call, "hello", token="token-of-a").code == "overloaded"
        session = client.open("one")
        session.call("fork")
        assert refusal(client.open, "three").code == refusal(session.call, "fork").code == "limit_exceeded"
        session.run("x = 1")
        error = refusal(session.run, "import os; big = os.urandom(8 << 20); x = 2")
        assert (error.code, "not saved" in error.message) == ("limit_exceeded", True)
        assert session.run("del big")["state"] == "saved"
        session.restart()
        assert session.value("x") == 2
