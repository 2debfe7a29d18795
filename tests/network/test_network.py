"""Sessions reach the test's own servers through the proxy. Those have addresses, so no name is looked up."""

import contextlib
import json
import os
import re
import secrets
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import CELLKEEP
from support.hosts import IS_PRIVILEGED, Host, enter_own_mounts, mount
from support.listening import Listener, tenant
from support.network import Authority, CompanyProxy, Resolver, Site, basic
from support.reaching import (
    VALUE,
    WITH_TOKEN,
    get,
    getter,
    host,
    profile_with_secret,
    proxies,
    url,
    verdicts,
)
from support.rpc import Server, Session, refusal
from support.waiting import wait_until

# The halves come apart, so that the search does not find its own needle.
SEARCH = """
def has(data):
    at = -1
    while (at := data.find(head, at + 1)) >= 0:
        if data[at + len(head):at + len(head) + len(tail)] == tail:
            return True
    return False
def search():
    import ctypes
    for line in open("/proc/self/maps").readlines():
        start, end = (int(number, 16) for number in line.split()[0].split("-"))
        if line.split()[1].startswith("rw") and line.split()[5:] in ([], ["[heap]"], ["[stack]"]):
            yield ctypes.string_at(start, end - start)
    for top in "/workspace", "/tmp", "/dev/shm":
        for folder, _, names in os.walk(top):
            yield from (open(f"{folder}/{name}", "rb").read() for name in names)
any(map(has, search()))
"""


def serve(folder, config, *options, **popen):
    (folder / "cellkeep.ini").write_text(config)
    return Server(folder / "store", "--config", folder / "cellkeep.ini", *options, **popen)


HOLDER = "[tenant default]\nanonymous = true\nsecret = TOKEN\n"


def use_everything(session, site):
    site.wants = basic(f"me:{VALUE}")
    clone = f"rm -rf project; git clone -q https://me:$TOKEN@{host(site)}/project.git && cat project/README"
    result = session.call("exec", argv=["sh", "-c", clone])
    assert (result["stdout"], verdicts(result)) == ("hello", [(site.port, True)]), result
    site.wants = VALUE
    assert "greeting" in get(session, url(site, "/simple/"), WITH_TOKEN)["value"]
    assert site.requests[-1].headers["Authorization"] == VALUE
    site.wants = None


@pytest.mark.parametrize("exact", ["never", "always"])
def test_a_secret_works_after_a_fork_and_on_another_supervisor(tmp_path, secure, authority, published, exact):
    secure.folder = published
    config = profile_with_secret(tmp_path, secure, authority) + HOLDER
    with serve(tmp_path, config) as server:
        session = getter(server, "a", exact=exact)
        use_everything(session, secure)
        placeholder = session.value("os.environ['no_proxy'] = 'mine'; os.environ['TOKEN']")
        assert placeholder.startswith("cellkeep-secret-TOKEN-")
        forked = session.call("fork", new="b")
        if exact == "never" or not os.environ.get("CELLKEEP_SANITIZED"):
            assert forked["restored_from"] == ("image" if exact == "always" else "snapshot")
        use_everything(server.open("b"), secure)
    with serve(tmp_path, config) as server:
        session = server.open("b")
        use_everything(session, secure)
        assert session.value("[os.environ['TOKEN'], os.environ['no_proxy']]") == [placeholder, "mine"]
    with Server(tmp_path / "store") as server:
        names = server.open("b").value("list(os.environ)")
        assert [name for name in names if re.search("(?i)proxy|TOKEN|CA_|CERT|CAINFO", name)] == ["no_proxy"]
        assert proxies(server) == []


@pytest.mark.parametrize("exact", ["never", "always"])
def test_forks_of_many_files_have_it_too(tmp_path, secure, authority, exact):
    """Where the host allows, these start from a base, and their images omit the files."""
    with serve(tmp_path, profile_with_secret(tmp_path, secure, authority) + HOLDER) as server:
        session = getter(server, exact=exact)
        session.value("for n in range(3000): open(f'{n}', 'wb').write(os.urandom(4000))")
        for _ in range(3):
            fork = Session(server, session.call("fork")["session"])
            assert get(fork, url(secure), WITH_TOKEN)["value"] == "hello"


@pytest.mark.parametrize("tool", ["pip", "uv pip"])
def test_installing_from_the_index(tmp_path, secure, authority, published, tool):
    secure.folder = published
    config = f"[profile default]\nindex = {url(secure, '/simple')}\nca_file = {authority.path}\n"

    def install(session):
        result = session.call(
            "exec", argv=[*tool.split(), "install", "--force-reinstall", "greeting"], timeout=120
        )
        assert (result["status"], verdicts(result)) == ("ok", [(secure.port, True)]), result
        assert session.value("import greeting; greeting.TEXT") == "hello"

    with serve(tmp_path, config, "--venv", sys.prefix) as server:
        server.open("a").call("fork", new="b")
        install(server.open("b"))
    with serve(tmp_path, config, "--venv", sys.prefix) as server:
        install(server.open("b"))


def test_the_command_line(plain, published, running):
    plain.folder, other = published, running(Site())
    command = [CELLKEEP, "exec", "--json", "--venv", sys.prefix, "--index", url(plain, "/simple"), "--"]
    done = subprocess.run([*command, "uv", "pip", "install", "greeting"], capture_output=True, check=True)
    assert verdicts(json.loads(done.stdout)) == [(plain.port, True)]
    command = [CELLKEEP, "exec", "--allow-host", host(plain), "--", "curl", "-sf", url(other)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert f"{host(other)} is not an allowed host" in done.stderr and other.connections == 0


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(number, 16) for number in line.split()[0].split("-"))
            if line.split()[1].startswith("rw"):
                yield os.pread(memory.fileno(), end - start, start)


def test_the_secret_is_nowhere_and_the_use_is_counted(tmp_path, secure, authority, running, plain):
    password = secrets.token_hex(12)
    company = running(CompanyProxy(f"me:{password}"))
    upstream = f"upstream_proxy = http://me:{password}@{host(company)}"
    config = profile_with_secret(tmp_path, secure, authority, upstream)
    with Listener(tmp_path, config + tenant("a", "secret = TOKEN") + tenant("b")) as listener:
        with listener.connect("a") as client, listener.connect("b") as stranger:
            session = getter(client, "s")
            result = get(session, url(secure), WITH_TOKEN)
            assert secure.requests[-1].headers["Authorization"] == VALUE and len(company.lines) == 1
            assert get(session, url(plain))["status"] == "error"
            placeholder = session.value("os.environ['TOKEN']")
            other = getter(stranger, "s")
            assert other.value("'TOKEN' in os.environ") is False
            get(other, url(secure), f"Authorization={placeholder!r}")
            assert [seen.headers["Authorization"] for seen in secure.requests].count(VALUE) == 1

            if not os.environ.get("CELLKEEP_SANITIZED"):  # Its shadow memory is too large to search.
                for needle, is_there in (VALUE, False), (placeholder, True):
                    halves = {"head": needle[:-8].encode(), "tail": needle[-8:].encode()}
                    assert session.value(SEARCH, inputs=halves) is is_there
            kept = [session.call("export")["data"], repr(session.call("history")).encode()]
        assert placeholder.encode() in kept[0]

        metrics = {name: listener.request("GET", "/metrics", name=name).body.decode() for name in ("a", None)}
        assert 'cellkeep_tenant_network_refusals_total{tenant="a"} 1\n' in metrics["a"]
        assert (
            f'network_received_bytes_total{{tenant="a"}} {result["network"][0]["received"]}\n' in metrics["a"]
        )
        assert "tenant=" not in metrics[None] and 'tenant="b"' not in metrics["a"]
        assert listener.metric("network_connections_total") == 2
        if IS_PRIVILEGED and not os.environ.get("CELLKEEP_SANITIZED"):
            memory = list(memory_of(listener.process.pid))
            assert any(host(secure).encode() in part for part in memory)
            kept += memory
    kept += [metrics["a"].encode(), listener.log.read_bytes()]
    assert not any(text.encode() in part for part in kept for text in (VALUE, password))
    lines = [json.loads(line) for line in listener.log.read_text().splitlines() if '"event"' in line]
    mine = {(line["session"], line["port"], line["allowed"]) for line in lines if line["tenant"] == "a"}
    assert mine == {("s", secure.port, True), ("s", plain.port, False)}


def test_narrowing_is_kept_and_inherited_and_never_widens(store, plain, running):
    other = running(Site())
    both = "--allow-host", host(plain), "--allow-host", host(other)
    with Server(store, *both) as server:
        session = getter(server, "a")
        assert get(session, url(other))["value"] == "hello"
        server.open("a", allow_hosts=[host(plain)])
        session.call("fork", new="b")
        for narrowed in session, server.open("b"):
            result = get(narrowed, url(other))
            assert "403" in result["error"]["message"] and verdicts(result) == [(other.port, False)]
            assert [
                host(other) in warning and "allow_hosts" in warning for warning in result["warnings"]
            ] == [True]
            assert get(narrowed, url(plain))["value"] == "hello"
        assert verdicts(get(getter(server, temporary=True, allow_hosts=[]), url(plain))) == [
            (plain.port, False)
        ]
        assert refusal(server.open, "c", allow_hosts=["data.example.com"]).code == "forbidden"
        assert refusal(server.open, "c", allow_hosts=["a b"]).code == "bad_params"
    with Server(store, "--allow-host", host(other)) as server:
        assert [get(server.open("b"), url(site))["status"] for site in (plain, other)] == ["error"] * 2
        assert get(server.open("b", allow_hosts=[host(other)]), url(other))["value"] == "hello"
    assert other.connections == 2


def test_the_account_outlives_a_rollback_and_the_limits_are_for_each_run(tmp_path, plain):
    with serve(
        tmp_path, f"[profile default]\nallow_host = {host(plain)}\nnetwork_connections = 2\n"
    ) as server:
        session = getter(server)
        assert session.run("1")["network"] == []
        result = session.run(f"get({url(plain, '/bytes?size=0')!r})\nwhile True: pass", timeout=0.5)
        assert (result["status"], result["state"]) == ("timeout", "rolled_back")
        [row] = result["network"]
        assert row.pop("sent") > 0 and row.pop("received") > 0
        assert row == {"host": "127.0.0.1", "port": plain.port, "allowed": True}
        for count, status in (2, "ok"), (2, "ok"), (3, "error"):
            assert session.run(f"for _ in range({count}): get({url(plain)!r})")["status"] == status


def test_a_new_list_is_in_force_once_open_is_answered(store, plain):
    """The proxy is held up, with other sessions' questions ahead of the end of the old list."""
    with Server(store, "--allow-host", host(plain)) as server:
        session, *others = sessions = [getter(server, temporary=True) for _ in range(13)]
        assert [get(each, url(plain))["value"] for each in sessions] == ["hello"] * 13
        [proxy], bystander = proxies(server), server.open(temporary=True)
        os.kill(proxy, signal.SIGSTOP)
        for other in others:
            server.send("open", session=other.name, temporary=True, allow_hosts=[])
        server.send("open", session=session.name, temporary=True, allow_hosts=[])
        run = server.send("run", session=session.name, code=f"get({url(plain)!r})")
        bystander.value("import time; time.sleep(0.3)")
        os.kill(proxy, signal.SIGCONT)
        assert (verdicts(server.wait(run)), plain.connections) == ([(plain.port, False)], 13)


def test_mending_damaged_settings_does_not_widen_the_list(store, plain):
    with Server(store, "--allow-host", host(plain)) as server:
        getter(server, "a", allow_hosts=[]).restart()
        with contextlib.closing(sqlite3.connect(Path(store, "store.db"))) as db, db:
            db.execute("UPDATE sessions SET settings = zeroblob(20)")
        error = refusal(server.open, "a")
        assert error.code == "store_damaged" and "allow_hosts" in error.message
        assert get(server.open("a", allow_hosts=[host(plain)]), url(plain))["value"] == "hello"


def test_the_account_of_a_run_whose_client_has_gone_is_in_the_next_result(tmp_path, plain):
    with Listener(tmp_path, "", "--allow-host", host(plain)) as listener:
        with listener.connect() as client:
            getter(client, "a")
            client.socket.shutdown(socket.SHUT_RD)
            client.send("run", session="a", code=f"get({url(plain)!r})")
            wait_until(lambda: plain.requests)
        with listener.connect() as client:
            session = Session(client, "a")
            assert [verdicts(session.run("1")) for _ in range(2)] == [[(plain.port, True)], []]


def test_the_account_outlives_an_eviction_but_not_a_deletion(tmp_path, plain):
    config = "[server]\nidle_timeout = 0.05\n"
    with Listener(tmp_path, config, "--allow-host", host(plain)) as listener, listener.connect() as client:
        for name in "kept", "deleted":
            client.open(name).call("start", argv=["curl", "-s", url(plain)])
        wait_until(lambda: len(plain.requests) == 2 and listener.metric("network_connections_total") == 2)
        client.call("delete", session="deleted")
        assert verdicts(client.open("deleted").run("1")) == []
        session = Session(client, "kept")
        assert [verdicts(session.run("1")) for _ in range(2)] == [[(plain.port, True)], []]


def test_a_session_has_it_after_a_merge(tmp_path, secure, authority):
    with serve(tmp_path, profile_with_secret(tmp_path, secure, authority) + HOLDER) as server:
        session = getter(server)
        session.call("fork", new="branch")
        server.open("branch").value("x = 1; open('file', 'w').close()")
        session.call("merge", source="branch", variables=True)
        assert session.value("x") == 1 and get(session, url(secure), WITH_TOKEN)["value"] == "hello"


def test_many_sessions_at_once_each_get_their_own_account(store, plain):
    with Server(store, "--allow-host", host(plain)) as server:
        names = [server.open().name for _ in range(12)]
        sent = [
            server.send(
                "exec", session=name, argv=["curl", "-so", "file", url(plain, f"/bytes?size={size}000")]
            )
            for size, name in enumerate(names, 1)
        ]
        assert [server.wait(number)["network"][0]["received"] // 1000 for number in sent] == list(
            range(1, 13)
        )


def test_a_connection_that_is_open_at_the_end_is_logged(tmp_path, plain):
    with Listener(tmp_path, "", "--allow-host", host(plain)) as listener, listener.connect() as client:
        code = "import http.client; link = http.client.HTTPConnection('127.0.0.1', 3128)\n"
        client.open().value(f"{code}link.request('GET', {url(plain)!r}); link.getresponse().read()")
    assert listener.log.read_text().count('"event"') == 1


def test_a_proxy_that_hangs_is_replaced(store, plain):
    with Server(store, "--allow-host", host(plain)) as server:
        session = getter(server)
        assert get(session, url(plain))["value"] == "hello"
        os.kill(*proxies(server), signal.SIGSTOP)
        assert "may be missing" in session.run("1")["warnings"][0]
        assert get(session, url(plain))["value"] == "hello"


def test_a_job_has_it_between_runs_and_scripts_and_samples_do_not(tmp_path, plain):
    with Listener(tmp_path, "", "--allow-host", host(plain)) as listener, listener.connect() as client:
        session = client.open()
        job = session.call("start", argv=["sh", "-c", f"read go; curl -s {url(plain)}"])["job"]
        session.call("job_write", job=job, data=b"\n")
        wait_until(lambda: not session.call("job_read", job=job)["running"])
        assert verdicts(session.run("1")) == [(plain.port, True)]

        code = "import os, socket; listens = socket.socket().connect_ex(('127.0.0.1', 3128)) == 0\n"
        code += "print('http_proxy' in os.environ, listens)"
        assert session.run(code)["stdout"] == "True True\n"
        reply = listener.request("POST", "/run_code", {"code": code, "language": "python"}).json
        assert reply["run_result"]["stdout"] == "False False\n"
        problem = {"inputs": [""], "outputs": ["False False\n"]}
        assert client.call("grade", problem=problem, sample={"solution": code})["passed"]


def test_the_proxy_comes_back_with_the_same_authority(tmp_path, secure, authority):
    with serve(tmp_path, profile_with_secret(tmp_path, secure, authority) + HOLDER) as server:
        session, quiet = getter(server), getter(server)
        assert get(session, url(secure), WITH_TOKEN)["value"] == "hello"
        [first] = proxies(server)
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: first not in proxies(server))
        result = get(session, url(secure), WITH_TOKEN)
        assert (result["value"], verdicts(result)) == ("hello", [(secure.port, True)])
        assert ["may be missing" in warning for warning in result["warnings"]] == [True]
        assert get(quiet, url(secure), WITH_TOKEN)["warnings"] == []

        (tmp_path / "token").unlink()
        [second] = proxies(server)
        os.kill(second, signal.SIGKILL)
        wait_until(lambda: second not in proxies(server))
        result = get(session, url(secure), WITH_TOKEN)
        assert (result["status"], result["state"]) == ("error", "saved")
        assert "cellkeep.ini:2: cannot read" in result["warnings"][-1]
        (tmp_path / "token").write_text("renewed")
        assert get(session, url(secure), WITH_TOKEN)["value"] == "hello"
        assert secure.requests[-1].headers["Authorization"] == "renewed"


@pytest.mark.parametrize(
    "who", [Host("as it is"), Host("user", as_ordinary_user=True)], ids=lambda who: who.name
)
def test_the_proxy_is_unprivileged_and_is_the_only_way(who, running):
    if who.obstacle:
        pytest.skip(who.obstacle)
    folder = Path(running(tempfile.TemporaryDirectory()))
    who.give(folder)
    authority = Authority(folder / "roots.pem")
    site = running(Site(authority.server_context()))
    with serve(folder, profile_with_secret(folder, site, authority) + HOLDER, preexec_fn=who.enter) as server:
        session = getter(server)
        assert get(session, url(site), WITH_TOKEN)["value"] == "hello"
        [proxy] = proxies(server)
        status = Path(f"/proc/{proxy}/status").read_text()
        assert "Uid:\t0\t" not in status and "CapEff:\t0000000000000000" in status and "Seccomp:\t2" in status

        assert session.value("import socket; [name for _, name in socket.if_nameindex()]") == ["lo"]
        assert session.value("os.path.exists('/etc/resolv.conf') and open('/etc/resolv.conf').read()") in (
            False,
            "",
        )
        result = session.run(f"socket.create_connection(('127.0.0.1', {site.port}))")
        assert (result["error"]["type"], result["network"], site.connections) == (
            "ConnectionRefusedError",
            [],
            1,
        )
        assert (
            "only through the proxy" in session.run("socket.gethostbyname('api.example.com')")["warnings"][0]
        )
    assert not Path(f"/proc/{proxy}").exists()


def test_only_an_allowed_name_is_looked_up(tmp_path, plain, running):
    if not IS_PRIVILEGED:
        pytest.skip("only root can give the supervisor a resolv.conf of its own")
    resolver = running(Resolver())
    (tmp_path / "resolv.conf").write_text(f"nameserver 127.0.0.1:{resolver.port}\n")
    (tmp_path / "resolv.conf").chmod(0o644)

    def enter():
        enter_own_mounts()
        mount(str(tmp_path / "resolv.conf"), "/etc/resolv.conf", flags=0x1000)  # MS_BIND

    lines = (
        f"allow_host = *.example.com:{plain.port}\nallow_host = {host(plain)}\ndeny_host = bad.example.com"
    )
    with serve(tmp_path, f"[profile default]\n{lines}\n", preexec_fn=enter) as server:
        session = getter(server)
        assert get(session, plain.url())["value"] == "hello"
        assert "deny_host" in get(session, plain.url(host="bad.example.com"))["error"]["message"]
    assert set(resolver.asked) == {"api.example.com"}


def test_a_session_without_a_network_is_told_so(session):
    for result in (
        session.run("import urllib.request; urllib.request.urlopen('https://data.example.com')"),
        session.run("import socket; socket.create_connection(('127.0.0.1', 3128))"),
        session.call("exec", argv=["curl", "https://data.example.com"]),
        session.call("exec", argv=["git", "clone", "https://data.example.com/a.git"]),
        session.run("!curl -sS https://data.example.com", notebook=True),
    ):
        assert ["no network" in warning and "--allow-host" in warning for warning in result["warnings"]] == [
            True
        ]
    assert session.run("1 / 0")["warnings"] == []


SECRET = "[profile default]\nallow_host = example.com\n[secret A]\n"
MISTAKES = [
    ("[profile p]\nallow_host = https://example.com", 2, "no scheme"),
    ("[profile p]\n\ndeny_host = 127.1", 3, "four numbers"),
    ("[profile p]\nindex = example.com", 2, "URL"),
    ("[profile p]\nindex = https://me:hidden@example.com/", 2, "password"),
    ("[profile p]\nupstream_proxy = socks://me:hidden@example.com", 2, "has the form"),
    ("[profile p]\nnetwork_bytes = 0", 2, "above 0"),
    ("[profile default]\nallow_host = example.com\nca_file = token", 3, "ca_file"),
    ("[server]\nisolation = landlock\n[profile p]\nallow_host = example.com", 4, "namespaces tier"),
    ("[secret 1a]\nfile = token\nhost = example.com", 1, "named as a variable"),
    (f"{SECRET}file = token", 3, "no 'host'"),
    (f"{SECRET}file = missing", 4, "missing"),
    (f"{SECRET}file = empty\nhost = example.com", 4, "secret"),
    (f"{SECRET}file = token\nhost = *.example.com", 5, "one host"),
    (f"{SECRET}file = token\nhost = example.com\npath = /a/../b", 6, "dots"),
    ("[profile default]\nro_bind = .\n[secret A]\nfile = token\nhost = example.com", 4, "sessions can read"),
    ("[tenant t]\nanonymous = true\nsecret = B", 3, "no [secret B]"),
]


@pytest.mark.parametrize(("config", "line", "words"), MISTAKES, ids=[words for _, _, words in MISTAKES])
def test_a_mistake_is_reported_with_its_line(tmp_path, store, config, line, words):
    (tmp_path / "token").write_text("hidden")
    (tmp_path / "empty").touch()
    (tmp_path / "a.ini").write_text(config)
    command = [CELLKEEP, "serve", "--stdio", "--store", store, "--config", tmp_path / "a.ini"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    message = done.stderr.partition(f"a.ini:{line}: ")[2]
    assert done.returncode == 2 and words in message and "hidden" not in message, done.stderr


def test_a_secret_that_sessions_could_read_is_refused_where_the_supervisor_cannot_look(tmp_path, store):
    if not IS_PRIVILEGED:
        pytest.skip("only root can show sessions a folder that the supervisor may not enter")
    shown = tmp_path / "home" / "shown"
    shown.mkdir(parents=True)
    (shown / "token").write_text("hidden")
    (shown.parent / "link").symlink_to("shown")
    shown.parent.chmod(0o700)
    os.chown(shown.parent, 12345, 12345)
    config = f"{SECRET}file = {shown.parent}/link/token\nhost = example.com\n"
    (tmp_path / "a.ini").write_text(config)
    command = [CELLKEEP, "serve", "--stdio", "--store", store, "--config", tmp_path / "a.ini"]
    for options, status in ([], 0), (["--ro-bind", shown], 2):
        done = subprocess.run([*command, *options], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert (done.returncode, "sessions can read" in done.stderr) == (status, status == 2), done.stderr


def test_mcp_says_what_is_allowed_and_what_was_refused(store, plain):
    code = f"!curl -s https://data.example.com; curl -s {url(plain)}"
    calls = [
        ("initialize", {"protocolVersion": "2025-06-18"}),
        ("tools/list", {}),
        ("tools/call", {"name": "run_python", "arguments": {"code": code}}),
    ]
    command = [CELLKEEP, "mcp", "--store", store, "--allow-host", host(plain)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        replies = []
        for number, (method, params) in enumerate(calls):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            replies.append(process.stdout.readline())
    assert all(host(plain) in reply and "no network" not in reply for reply in replies[:2])
    assert "hello" in replies[2] and "data.example.com:443 is not an allowed host" in replies[2]


def test_doctor_starts_the_proxy():
    command = [CELLKEEP, "doctor", "--json", "--allow-host", "example.com"]
    checks = json.loads(subprocess.check_output(command))["checks"]
    assert [check["ok"] for check in checks if check["name"] == "proxy"] == [True]
