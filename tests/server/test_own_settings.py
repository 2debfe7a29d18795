"""A session's own profile, env, ro_bind and ttl."""

import time

import pytest

from support.listening import Listener, tenant
from support.rpc import Server, refusal
from support.waiting import wait_until

PROFILES = """
[profile small]
env = SIZE=small
memory = 128M
timeout = 5
[profile large]
env = SIZE=large
memory = 512M
timeout = 100
writable = /mnt/own
[profile other]
"""
SIZE = "import os; os.environ['SIZE']"
KEY = "import os; os.environ.get('KEY')"
SECRET = "s3cret-value-of-the-session"


def configuration(data, *profiles):
    granted = [f"profile = {name}" for name in profiles]
    return PROFILES + tenant("a", *granted, f"data_root = {data}") + tenant("b", "profile = other")


@pytest.fixture
def data(tmp_path):
    for name in "iris", "wine":
        (tmp_path / "data" / name).mkdir(parents=True)
        (tmp_path / "data" / name / "rows").write_text(name)
    return tmp_path / "data"


@pytest.fixture
def listener(tmp_path, data):
    with Listener(tmp_path, configuration(data, "small", "large")) as server:
        yield server


@pytest.fixture
def client(listener):
    with listener.connect("a") as connection:
        yield connection


def test_a_session_has_the_first_profile_unless_it_names_another_that_is_granted(client):
    assert client.open("s").value(SIZE) == "small"
    assert client.open("l", profile="large", limits={"memory": 256 << 20}).value(SIZE, timeout=50) == "large"
    assert "memory" in refusal(client.open, "x", limits={"memory": 256 << 20}).message
    for name in "other", "nowhere", "":
        error = refusal(client.open, "x", profile=name)
        assert error.code == "forbidden" and "it has small, large" in error.message
    assert [one["session"] for one in client.call("sessions")["sessions"]] == ["l", "s"]


def test_the_profile_stays_through_closing_opening_and_forking(client):
    session = client.open("s", profile="large")
    session.restart()
    assert session.value(SIZE, timeout=50) == "large"
    session.restart()
    client.open("s", limits={"memory": 256 << 20})
    assert session.value(SIZE) == "large"
    session.call("fork", new="copy")
    assert client.open("copy").value(SIZE) == "large"
    problem = {
        "task_id": "t",
        "prompt": "",
        "entry_point": "f",
        "test": "def check(f): assert f() == 'large'",
    }
    session.value("def f(): return os.environ['SIZE']")
    assert client.call("grade", problem=problem, sample={"session": "s"})["passed"]


def test_another_profile_takes_the_state_along(client):
    session = client.open("s", snapshot="manual", exact="always")
    session.value("x = 1")
    client.open("s", profile="large", exact="always")
    assert (session.value("x"), session.value(SIZE)) == (1, "large")


def test_a_session_whose_profile_is_withdrawn_does_not_run_under_another_unasked(listener, client, data):
    session, doomed = client.open("s", profile="large"), client.open("doomed", profile="large")
    session.value("x = 1")
    listener.reload(configuration(data, "small"))
    for method, params in ("run", {"code": "x"}), ("open", {}):
        error = refusal(session.call, method, **params)
        assert error.code == "forbidden" and "'large'" in error.message
    assert session.call("info")["profile"] == "large"
    doomed.call("delete")
    client.open("s", profile="small")
    assert (session.value("x"), session.value(SIZE)) == (1, "small")


@pytest.mark.parametrize("exact", ["never", "always"])
def test_env_is_there_after_a_rollback_a_close_and_a_fork_and_is_never_stored(
    listener, client, tmp_path, exact
):
    session = client.open("s", env={"KEY": SECRET, "SIZE": b"own"}, exact=exact)
    assert (session.value(KEY), session.value(SIZE)) == (SECRET, "own")
    assert session.call("exec", argv=["printenv", "KEY"])["stdout"] == SECRET + "\n"
    assert session.run("os._exit(1)")["state"] == "rolled_back"
    assert session.value(KEY) == SECRET
    session.restart()
    client.open("s", exact=exact)
    session.call("fork", new="copy")
    assert session.value(KEY) == client.open("copy").value(KEY) == SECRET
    assert client.open("stranger").value(KEY) is None
    shown = repr([session.call(method) for method in ("info", "history", "export", "vars")])
    assert listener.stop() == 0
    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").iterdir() if path.is_file())
    assert SECRET not in shown + listener.log.read_text() and SECRET.encode() not in stored


def test_env_is_replaced_as_a_whole_and_the_same_one_keeps_the_worker(client):
    session = client.open("s", env={"KEY": "1", "OLD": "1"}, exact="always")
    session.value("import os; x = 1")
    assert "restored_from" not in session.call("open", env={"KEY": "1", "OLD": "1"}, exact="always")
    session.call("open", env={"KEY": "2"}, exact="always")
    assert session.value("[x, os.environ['KEY'], 'OLD' in os.environ]") == [1, "2", False]
    session.call("open", env={})
    assert session.value(KEY) is None and session.call("info")["env"] == "none"


def test_a_later_supervisor_says_that_the_env_is_missing(store):
    with Server(store) as first:
        first.open("s", env={"KEY": SECRET}).value("x = 1")
    with Server(store) as second:
        assert second.call("info", session="s")["env"] == "missing"
        result = second.call("run", session="s", code=KEY)
        assert result["value"] is None and "without its `env`" in result["warnings"][0]
        assert (
            "`env`"
            in refusal(second.call, "grade", problem={"test": "pass"}, sample={"session": "s"}).message
        )
        assert second.call("open", session="s", env={"KEY": SECRET})["warnings"] == []
        assert second.call("run", session="s", code=KEY)["value"] == SECRET


def test_a_temporary_session_has_its_own_too(client, data):
    session = client.open(
        "t", temporary=True, profile="large", env={"KEY": "1"}, ro_bind=[str(data / "iris")]
    )
    assert session.value(
        f"import os; [os.environ['KEY'], os.environ['SIZE'], os.listdir({str(data)!r})]"
    ) == ["1", "large", ["iris"]]
    assert "cannot change" in refusal(client.open, "t", temporary=True, env={"KEY": "2"}).message
    session.call("close")
    assert client.open("t", temporary=True).value(KEY) is None


def test_a_temporary_session_leaves_the_env_of_a_stored_one_of_that_name(client):
    client.open("s", env={"KEY": "stored"}).call("close")
    client.open("s", temporary=True, env={"KEY": "temporary"}).call("close")
    assert client.open("s").value(KEY) == "stored"


def test_ro_bind_shows_a_folder_to_one_session_and_its_forks(client, data):
    session = client.open("s", profile="large", ro_bind=[str(data / "iris")])
    read = f"open({str(data / 'iris' / 'rows')!r}).read()"
    assert session.value(read) == "iris"
    assert session.run(read.replace("iris", "wine"))["error"]["type"] == "FileNotFoundError"
    assert "Read-only" in session.run(f"open({str(data / 'iris' / 'new')!r}, 'w')")["error"]["message"]
    session.value("open('/mnt/own/file', 'w').write('kept')")
    assert client.open("stranger", profile="large").run(read)["error"]["type"] == "FileNotFoundError"
    session.restart()
    session.call("fork", new="copy")
    assert client.open("copy").value(f"{read} + open('/mnt/own/file').read()") == "iriskept"
    client.open("s", ro_bind=[])
    assert session.run(read)["error"]["type"] == "FileNotFoundError"


def test_ro_bind_must_lie_under_a_data_root(listener, client, data, tmp_path):
    (tmp_path / "private").mkdir()
    (data / "out").symlink_to(tmp_path / "private")
    for path in tmp_path / "private", data / "out", data / "missing", f"{data}/../private", f"{data}-not":
        assert refusal(client.open, "s", ro_bind=[str(path)]).code == "forbidden", path
    assert refusal(client.open, "s", ro_bind=["iris"]).code == "bad_params"
    assert client.call("sessions") == {"sessions": []}
    with listener.connect("b") as other:
        assert refusal(other.open, "s", ro_bind=[str(data / "iris")]).code == "forbidden"


def test_a_link_is_followed_once_and_cannot_be_turned_elsewhere_later(client, data, tmp_path):
    (data / "current").symlink_to("iris")
    [warning] = client.call("open", session="s", ro_bind=[str(data / "current")])["warnings"]
    assert warning.endswith(f"at its real path, '{data / 'iris'}'")
    client.call("close", session="s")
    (data / "iris").rename(tmp_path / "private")
    (data / "iris").symlink_to(tmp_path / "private")
    assert "has become a link" in refusal(client.call, "run", session="s", code="0").message


def test_a_data_root_that_is_withdrawn_is_taken_from_its_sessions(listener, client, data):
    session = client.open("s", ro_bind=[str(data / "iris")])
    session.value("x = 1")
    listener.reload(configuration(data / "wine", "small", "large"))
    assert "data_root" in refusal(session.run, "x").message
    client.open("s", ro_bind=[])
    assert session.value("x") == 1


def names(client):
    return [one["session"] for one in client.call("sessions")["sessions"]]


def test_a_session_is_deleted_once_it_has_gone_unused_for_its_ttl(client):
    client.open("closed", ttl=0.2).call("close")
    client.open("live", ttl=0.2).call("fork", new="fork")
    client.open("temporary", ttl=0.2, temporary=True)
    client.open("cleared", ttl=0.2).call("open", ttl=0)
    client.open("serving", ttl=0.2).call("start", argv=["sleep", "600"])
    client.open("long", ttl=600).call("close")
    assert client.open("running", ttl=0.2).value("import time; time.sleep(1.5); 1") == 1
    wait_until(lambda: names(client) == ["cleared", "long", "serving"])
    assert refusal(client.call, "info", session="temporary").code == "unknown_session"


@pytest.mark.parametrize("method", ["fork", "export", "diff"])
def test_a_use_that_takes_no_lease_counts_too(server, method):
    for name in "idle", "used":
        session = server.open(name, ttl=1.5)
        session.value("x = 1")
        session.call("close")

    def use():
        session.call(method)
        time.sleep(0.1)
        return "idle" not in names(server)

    wait_until(use)
    assert "used" in names(server)


def test_a_ttl_outlives_its_supervisor(store):
    with Server(store) as first:
        first.open("brief", ttl=0.5)
        first.open("long", ttl=600).call("open")
    time.sleep(0.5)
    with Server(store) as second:
        wait_until(lambda: names(second) == ["long"])
        assert second.call("info", session="long")["ttl"] == 600


def test_bad_settings_are_refused_by_name_and_make_no_session(tmp_path):
    bad = {
        "ttl": [-1, float("nan"), 101, "1"],
        "env": [{"A=B": "1"}, {"A": 1}, {"A": "\0"}, {"A": "x" * 70_000}],
        "labels": [{"a": 1}, {"": "a"}, {"a": "x" * 5000}],
        "ro_bind": ["/one", ["/x"] * 65],
    }
    with Listener(tmp_path, "[server]\nsession_ttl = 100\n") as server, server.connect() as client:
        for name, values in bad.items():
            for value in values:
                assert name in refusal(client.open, "s", **{name: value}).message, value
        assert names(client) == []
