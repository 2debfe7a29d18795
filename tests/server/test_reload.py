"""SIGHUP to a listening server."""

import contextlib
import hashlib
import os
import signal
import subprocess

import pytest

from support import CELLKEEP
from support.listening import Listener, tenant
from support.rpc import refusal
from support.waiting import wait_until

BOTH = tenant("a") + tenant("b")
TOKEN_OF_A = {"Authorization": "Bearer token-of-a"}
# A thread is in no snapshot, so it shows that a worker has been left alone.
START_THREAD = "import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()"
READ_COLOR = "import os; os.environ.get('COLOR')"


def colored(color, *lines):
    return "\n".join(
        ["[profile own]", f"env = COLOR={color}", *lines, tenant("a", "profile = own"), tenant("b")]
    )


def status_of(server, name):
    return server.request("GET", "/v1/sessions", name=name).status


def counts(line):
    assert line["outcome"] == "ok", line
    return line["added"], line["changed"], line["removed"]


def test_a_tenant_is_added_while_another_runs(tmp_path):
    with Listener(tmp_path, tenant("a")) as server, server.connect("a") as client:
        session = client.open("s")
        session.value(START_THREAD)
        under_way = client.send(
            "run", session="s", code="wait(); threading.active_count()", functions=["wait"]
        )
        assert status_of(server, "b") == 401
        client.functions["wait"] = lambda: counts(server.reload(tenant("b") + tenant("a")))
        assert client.wait(under_way)["value"] == 2
        assert counts(server.reloads()[0]) == (1, 0, 0)
        with server.connect("b") as other:
            assert other.call("sessions") == {"sessions": []}
            assert other.open("s").value("6 * 7") == 42
        large = {"code": f"len({'x' * 100_000!r})"}
        assert server.request("POST", "/v1/sessions/s/run", large, name="b").json["value"] == 100_000
        assert session.value("threading.active_count()") == 2


def test_a_token_is_rotated(tmp_path):
    added = f"token_sha256 = {hashlib.sha256(b'token-of-new').hexdigest()}"
    with Listener(tmp_path, tenant("a")) as server, server.connect("a") as old:
        old.open("s").value(START_THREAD)
        assert counts(server.reload(tenant("a", added))) == (0, 1, 0)
        with server.connect("new") as new:
            assert old.call("info", session="s")["live"]
            server.reload(f"[tenant a]\n{added}\n")
            with pytest.raises((EOFError, OSError)):
                old.call("sessions")
            assert new.call("run", session="s", code="threading.active_count()")["value"] == 2
        assert (status_of(server, "a"), status_of(server, "new")) == (401, 200)


def test_a_token_that_passes_to_another_tenant_does_not_take_its_connection_along(tmp_path):
    with Listener(tmp_path, tenant("a")) as server, server.connect("a") as client:
        client.open("s")
        server.reload(tenant("a").replace("[tenant a]", "[tenant c]"))
        with pytest.raises((EOFError, OSError)):
            client.call("sessions")
        assert server.request("GET", "/v1/sessions", name="a").json == {"sessions": []}


def test_a_removed_tenant_is_saved_and_ended_and_can_come_back(tmp_path):
    with Listener(tmp_path, BOTH) as server, server.connect("a") as leaving, server.connect("b") as staying:
        leaving.open("unsaved", snapshot="manual").value("x = 1")
        leaving.open("job").call("start", argv=["sleep", "600"])
        leaving.open("temporary", temporary=True).value("0")
        busy = server.http()
        server.request("POST", "/v1/sessions", {"session": "busy"}, name="a")
        headers = {"Authorization": "Bearer token-of-a", "Content-Type": "application/json"}
        busy.request("POST", "/v1/sessions/busy/run", '{"code": "while True: pass"}', headers)
        wait_until(lambda: leaving.call("info", session="busy")["busy"])
        other = staying.open("s")
        other.value(START_THREAD)

        assert counts(server.reload(tenant("b"))) == (0, 0, 1)
        assert b'"cancelled"' in busy.getresponse().read()
        assert status_of(server, "a") == 401
        wait_until(lambda: server.metric("workers") == 1)
        assert other.value("threading.active_count()") == 2
        assert server.request("GET", "/readyz").status == 200

        assert counts(server.reload(BOTH)) == (1, 0, 0)
        with server.connect("a") as back:
            assert back.call("run", session="unsaved", code="x")["value"] == 1
            assert back.call("usage")["runs"] == 4


def test_a_removed_tenant_keeps_unsaved_state_and_no_job_even_if_it_cannot_be_saved(tmp_path):
    with (
        Listener(tmp_path, tenant("a", "max_storage = 1M") + tenant("b")) as server,
        server.connect("a") as client,
    ):
        full, manual = client.open("full", snapshot="manual"), client.open("manual", snapshot="manual")
        full.value("import os; noise = os.urandom(2 << 20)")
        full.call("start", argv=["sleep", "600"])
        manual.value("x = 1")
        with contextlib.closing(server.http()) as busy:
            busy.request("POST", "/v1/sessions/manual/run?code=while+True:+pass", headers=TOKEN_OF_A)
            wait_until(lambda: manual.call("info")["busy"])
            server.reload(tenant("b"))
            busy.getresponse().read()
        server.reload(BOTH)
        with server.connect("a") as back:
            wait_until(lambda: not any(job["running"] for job in back.call("jobs", session="full")["jobs"]))
            assert back.call("run", session="full", code="len(noise)")["value"] == 2 << 20
            assert back.call("run", session="manual", code="x")["value"] == 1


def test_the_sessions_of_a_changed_profile_move_to_it_with_their_state(tmp_path):
    with Listener(tmp_path, colored("red")) as server, server.connect("a") as a, server.connect("b") as b:
        session, other = a.open("s", snapshot="manual"), b.open("s")
        assert session.value(f"x = 1; {READ_COLOR}") == "red"
        other.value(START_THREAD)
        assert counts(server.reload(colored("blue", "memory = 256M"))) == (0, 1, 0)
        assert session.value("[x, os.environ['COLOR']]") == [1, "blue"]
        assert session.call("info")["limits"]["memory"] == 256 << 20
        assert a.open("new").value(READ_COLOR) == "blue"
        assert other.value("threading.active_count()") == 2


def test_a_session_that_would_lose_by_moving_keeps_its_sandbox_until_it_would_not(tmp_path):
    with Listener(tmp_path, colored("red")) as server, server.connect("a") as client:
        temporary, serving = client.open("t", temporary=True), client.open("s")
        temporary.value("x = 1")
        job = serving.call("start", argv=["sleep", "600"])["job"]
        server.reload(colored("blue"))
        client.open("t", temporary=True)
        assert (temporary.value("x"), temporary.value(READ_COLOR), serving.value(READ_COLOR)) == (
            1,
            "red",
            "red",
        )
        assert temporary.call("info")["outdated"] and serving.call("info")["outdated"]
        serving.call("job_signal", job=job, signal="KILL")
        wait_until(lambda: not serving.call("job_read", job=job, wait=5)["running"])
        serving.value("0")
        assert serving.value(READ_COLOR) == "blue"
        assert temporary.run("os._exit(1)")["state"] == "rolled_back"
        assert temporary.value(READ_COLOR) == "blue"


def test_a_folder_that_is_withdrawn_is_not_kept_by_a_page_image(tmp_path):
    shown = tmp_path / "shown"
    shown.mkdir()
    sees = f"import os; os.path.exists({str(shown)!r})"
    with Listener(tmp_path, colored("red", f"ro_bind = {shown}")) as server, server.connect("a") as client:
        session = client.open("s", exact="always")
        assert session.value(sees)
        server.reload(colored("red"))
        result = session.run(sees)
        assert (result["value"], result["restored_from"]) == (False, "snapshot")


def test_a_new_quota_holds_at_once(tmp_path):
    with Listener(tmp_path, tenant("a")) as server, server.connect("a") as client:
        client.open("one")
        server.reload(tenant("a", "max_sessions = 1"))
        assert "quota of 1 sessions" in refusal(client.open, "two").message


BAD_FILES = {
    "a misspelt key": (BOTH + "max_sesions = 1\n", "cellkeep.ini:5: this section has no key 'max_sesions'"),
    "no tenant": ("", "has no tenant"),
    "a missing profile": (BOTH + "profile = nowhere\n", "cellkeep.ini:5: there is no [profile nowhere]"),
    "a missing folder": (colored("red", "ro_bind = /no/such/folder"), "/no/such/folder"),
    "a preload that fails": (colored("red", "preload = no_such_module"), "no_such_module"),
    "a bad mode": (colored("red", "exact = sometimes"), "sometimes"),
    "a bad host": (colored("red", "allow_host = a b"), "cellkeep.ini:3"),
    "a missing secret": (BOTH + "secret = KEY\n", "there is no [secret KEY]"),
}


def test_a_bad_file_leaves_the_old_configuration_in_force(tmp_path):
    with Listener(tmp_path, tenant("a")) as server, server.connect("a") as client:
        session = client.open("s")
        session.value(START_THREAD)
        for name, (config, cause) in BAD_FILES.items():
            line = server.reload(config)
            assert cause in line["error"] and "still in force" in line["warning"], name
            assert status_of(server, "b") == 401, name
        server.config.unlink()
        assert "No such file" in server.reload()["error"]
        os.mkfifo(server.config)
        assert "not a regular file" in server.reload()["error"]
        assert session.value("threading.active_count()") == 2
        assert client.open("new").value(READ_COLOR) is None


def test_a_change_to_the_server_section_is_not_passed_over_in_silence(tmp_path):
    with Listener(tmp_path, "[server]\ngrace = 1\n" + tenant("a")) as server:
        assert "warning" not in server.reload("# moved\n" + BOTH + "[server]\ngrace = 1\n")
        assert "only at a restart" in server.reload("[server]\ngrace = 2\n" + BOTH)["warning"]


def test_options_still_override_the_file(tmp_path):
    with Listener(tmp_path, tenant("a"), "--memory", "200M") as server, server.connect("a") as client:
        server.reload("[profile default]\nmemory = 300M\ntimeout = 7\n" + tenant("a"))
        limits = client.open("s").call("info")["limits"]
        assert (limits["memory"], limits["timeout"]) == (200 << 20, 7)


def test_the_last_of_many_signals_wins(tmp_path):
    with Listener(tmp_path, colored(0)) as server, server.connect("a") as client:
        session = client.open("s")
        for color in range(1, 21):
            (tmp_path / "next").write_text(colored(color))
            (tmp_path / "next").replace(server.config)
            server.process.send_signal(signal.SIGHUP)
            assert session.value("n = globals().get('n', 0) + 1; n") == color
        wait_until(lambda: session.value(READ_COLOR) == "20")
        server.config.write_text(colored("last"))
        server.process.send_signal(signal.SIGHUP)
        assert server.stop() == 0


def test_a_server_with_no_file_says_so_and_goes_on_even_under_nohup(tmp_path):
    command = ["nohup", CELLKEEP, "serve", "--http", "127.0.0.1:0", "--allow-no-cgroups", "--store", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stderr if "listening" in line)
            server.send_signal(signal.SIGHUP)
            assert "without --config" in server.stderr.readline()
        finally:
            server.terminate()
        assert server.wait() == 0
