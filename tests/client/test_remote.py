"""What only the client over HTTP does: retrying, TLS, and explaining what it meets."""

import contextlib
import http.server
import itertools
import logging
import os
import random
import ssl
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import cellkeep
from cellkeep.verl import compute_score
from support import ROOT
from support.listening import Listener, tenant, token_of
from support.nginx import Nginx
from support.postgres import free_port
from support.relay import Relay

MSGPACK_HEAD = b"HTTP/1.0 200 OK\r\nContent-Type: application/msgpack\r\n"
TOKEN = token_of("ada")
COUNT = "n = globals().get('n', 0) + 1\nn"
# Each step shows in the session, in the host and in the output.
STEP = "log.append(i)\nprint('a' * size, i, flush=True)\ny = f(i)\nprint('b', i, flush=True)\nawait g(y)"

slow = pytest.mark.skipif("CELLKEEP_TRANSPORTS" not in os.environ, reason="make test-transports runs it")


@pytest.fixture
def listener(tmp_path):
    with Listener(tmp_path, tenant("ada")) as running:
        yield running
        assert running.stop() == 0


def step(session, number, calls, size=10):
    shown = []
    functions = {
        "f": lambda i: calls.append(("f", i)) or i,
        "g": cellkeep.HostFunction(lambda i: calls.append(("g", i)) or (i,), awaited=True),
    }
    inputs = {"i": number, "size": size}
    result = session.run(
        STEP, inputs=inputs, functions=functions, on_output=lambda _, text: shown.append(text)
    )
    if result.ok:
        assert result.value == (number,)
        assert "".join(shown) == f"{'a' * size} {number}\nb {number}\n"
    return result


def calls_of(numbers):
    return [(name, number) for number in numbers for name in "fg"]


@pytest.mark.parametrize("wanted", [20, pytest.param(200, marks=slow)])
def test_cutting_the_connection_at_random_repeats_and_loses_nothing(listener, wanted):
    chance, cuts, calls, names = random.Random(wanted), [], [], set()

    def choose(data, is_reply):
        if len(cuts) < wanted and chance.random() < 0.15:
            cuts.append(is_reply)
            return chance.choice([0, len(data), chance.randrange(len(data))])

    with Relay(listener.port, choose) as relay, cellkeep.Supervisor.connect(relay.url, token=TOKEN) as remote:
        session = remote.open()
        session.run("log = []")
        for steps in itertools.count(1):
            step(session, steps - 1, calls, 5 << 20 if steps % 50 == 5 else 10).check()
            if steps % 10 == 2:
                names.add(session.fork().name)
                assert session.run(COUNT).value == len(names)
            if len(cuts) >= wanted:
                break
        assert session.run("log").value == list(range(steps))
        assert {entry.session for entry in remote.sessions()} == {session.name, *names}
    assert (calls, set(cuts)) == (calls_of(range(steps)), {False, True})


@slow
@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_restarting_the_server_at_random_runs_nothing_twice(tmp_path, ending):
    chance, port, calls, saved, unsaved = random.Random(1), free_port(), [], [], []
    servers = [Listener(tmp_path, port=port)]

    def restart():
        for _ in range(15):
            time.sleep(chance.uniform(0.2, 0.5))
            getattr(servers[-1].process, ending)()
            servers[-1].process.wait()
            servers[-1].stop()
            servers.append(Listener(tmp_path, port=port))

    def choose(data, _):
        return 0 if chance.random() < 0.02 else None

    with contextlib.ExitStack() as owned:
        owned.callback(lambda: servers[-1].stop())
        relay = owned.enter_context(Relay(port, choose))
        session = owned.enter_context(cellkeep.Supervisor.connect(relay.url)).open()
        session.run("log = []")
        restarting = owned.enter_context(ThreadPoolExecutor()).submit(restart)
        for number in itertools.takewhile(lambda _: not restarting.done(), itertools.count()):
            try:
                step(session, number, calls).check()
                saved.append(number)
            except cellkeep.ReplyLost:
                saved.append(number)
                assert ending == "kill"
            except cellkeep.Interrupted:
                unsaved.append(number)
        restarting.result()
        assert session.run("log").value == saved
    assert [call for call in calls if call[1] not in unsaved] == calls_of(saved)
    assert len(set(calls)) == len(calls)
    assert (len(saved) > 0, len(unsaved) > 0) == (True, ending == "kill")


def test_output_that_a_restart_lost_is_taken_from_the_result(tmp_path):
    port, shown = free_port(), []
    servers = [Listener(tmp_path, port=port)]

    def choose(data, is_reply):
        if is_reply and b"second" in data and len(servers) == 1:
            servers[0].stop()
            servers.append(Listener(tmp_path, port=port))
            return 0

    with Relay(port, choose) as relay, cellkeep.Supervisor.connect(relay.url) as remote:
        code = f"print('first', flush=True)\nf()\nprint('second')\n{COUNT}"
        result = remote.open().run(code, functions={"f": int}, on_output=lambda _, text: shown.append(text))
    assert (servers[1].stop(), result.value, "".join(shown)) == (0, 1, "first\nsecond\n")


def test_it_gives_up_after_retry_for_and_can_be_used_again(listener, caplog):
    caplog.set_level(logging.DEBUG)
    is_down = False
    with (
        Relay(listener.port, lambda *_: 0 if is_down else None) as relay,
        cellkeep.Supervisor.connect(relay.url, token=TOKEN, retry_for=0.2) as remote,
    ):
        session = remote.open()
        is_down = True
        with pytest.raises(cellkeep.Disconnected, match=r"0.2 s \(retry_for\), it is not known") as caught:
            session.run(COUNT)
        is_down = False
        assert session.run(COUNT).value == 1
    assert "trying again" in caplog.text
    assert TOKEN not in caplog.text + "".join(traceback.format_exception(caught.value)) + repr(
        vars(remote._inner)
    )


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_unsaved_changes_that_a_crash_took_are_told_of(tmp_path, ending):
    port = free_port()
    with Listener(tmp_path, port=port) as first, cellkeep.Supervisor.connect(first.url) as remote:
        manual, saved = remote.open(snapshot="manual"), remote.open()
        assert (manual.run(COUNT).state, saved.run(COUNT).state) == ("kept", "saved")
        manual.list_files()
        getattr(first.process, ending)()
        first.process.wait()
        with Listener(tmp_path, port=port):
            assert saved.run(COUNT).value == 2
            if ending == "kill":
                with pytest.raises(cellkeep.Interrupted, match="back at generation 0"):
                    manual.run(COUNT)
            assert manual.run(COUNT).value == (1 if ending == "kill" else 2)


def test_a_wrong_token_or_address_is_named_at_once(listener):
    for token in None, "wrong":
        with pytest.raises(cellkeep.Unauthorized, match="token"):
            cellkeep.Supervisor.connect(listener.url, token=token)
    with pytest.raises(cellkeep.Disconnected, match=r"404.*check the URL's path"):
        cellkeep.Supervisor.connect(listener.url + "/v1", token=TOKEN)
    with pytest.raises(cellkeep.Disconnected, match=r"cannot connect to .*refused$"):
        cellkeep.Supervisor.connect(f"http://127.0.0.1:{free_port()}")
    for url, token in (listener.url, "secret\n"), (listener.url.replace("//", "//me:secret@"), None):
        with pytest.raises(ValueError, match="token") as caught:
            cellkeep.Supervisor.connect(url, token=token)
        assert "secret" not in str(caught.value)
    with pytest.raises(TypeError, match="only with a URL"):
        cellkeep.Supervisor.connect(listener.path, retry_for=1)


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>", "not as a cellkeep server does"),
        (b"HTTP/1.0 301 Moved\r\nLocation: /there\r\n\r\n", "no redirect is followed"),
        (b"SSH-2.0-other\r\n\r\n", "does not speak HTTP"),
        (MSGPACK_HEAD + b"Content-Encoding: gzip\r\n\r\n", "compressed its reply"),
        (b"HTTP/1.0 500 No\r\nContent-Encoding: gzip\r\n\r\nnot unpacked", "500 Internal Server Error"),
    ],
)
def test_a_server_that_is_not_cellkeep_is_named(reply, text):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(reply)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(cellkeep.Disconnected, match=text):
            cellkeep.Supervisor.connect(f"http://127.0.0.1:{server.server_port}")


def test_a_message_with_no_end_is_not_collected():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(MSGPACK_HEAD + b"\r\n\xdd\x7f\xff\xff\xff")
            with contextlib.suppress(OSError):
                for _ in range(2000):
                    self.wfile.write(b"\xc5\xff\xff" + bytes(0xFFFF))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(cellkeep.Disconnected, match="a larger message than cellkeep"):
            cellkeep.Supervisor.connect(f"http://127.0.0.1:{server.server_port}", retry_for=0)


@slow
def test_tls_a_prefix_and_the_errors_of_nginx(listener):
    changes = {"location /v1/": "location /box/v1/", "127.0.0.1:8080;": "127.0.0.1:8080/v1/;", "64m": "1m"}
    with Nginx(listener.port, changes) as nginx:
        url = nginx.url + "/box/"
        with pytest.raises(cellkeep.Disconnected, match=r"certificate of .* is not trusted.*verify="):
            cellkeep.Supervisor.connect(url, token=TOKEN)
        with pytest.raises(cellkeep.Disconnected, match=r"404 Not Found, and not as a cellkeep server"):
            cellkeep.Supervisor.connect(nginx.url, token=TOKEN, verify=nginx.ca)
        context = ssl.create_default_context(cafile=nginx.ca)
        with cellkeep.Supervisor.connect(url, token=TOKEN, verify=context, retry_for=1) as remote:
            session = remote.open()
            with pytest.raises(cellkeep.TooLarge, match="client_max_body_size"):
                session.write_file("f", bytes(2 << 20))
            with pytest.raises(cellkeep.TooLarge, match="client_max_body_size"):
                session.run("f()", functions={"f": lambda: bytes(2 << 20)})
            assert session.run(COUNT).value == 1
            listener.stop()
            with pytest.raises(cellkeep.Disconnected, match="502 Bad Gateway"):
                session.run(COUNT)


@slow
def test_a_busy_server_is_tried_again(tmp_path):
    with (
        Listener(tmp_path, tenant("ada", "max_queued = 1", "max_running = 1")) as listener,
        cellkeep.Supervisor.connect(listener.url, token=TOKEN) as remote,
        ThreadPoolExecutor(8) as pool,
    ):
        code = f"import time\ntime.sleep(0.1)\n{COUNT}"
        assert list(pool.map(lambda _: remote.open().run(code).value, range(8))) == [1] * 8
        assert listener.metric('requests_total{method="open",outcome="overloaded"}') > 0


def test_ctrl_c_cancels_the_run_and_httpx_waits_until_it_is_needed(listener):
    program = f"""
import cellkeep, os, signal, sys
assert "httpx" not in sys.modules
session = cellkeep.Supervisor.connect({listener.url!r}, token={TOKEN!r}).open()
session.run("x = 42")
functions = {{"f": lambda: os.kill(os.getpid(), signal.SIGINT)}}
try:
    session.run("x = 0\\nf()\\nwhile True: pass", functions=functions)
except KeyboardInterrupt:
    print(session.run("x").value)
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "client")}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"42\n"
    assert listener.metric('requests_total{method="run",outcome="cancelled"}') == 1


def test_verl_can_use_a_url(listener, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    tests = {"inputs": ["3"], "outputs": ["9"]}
    server = {"url": listener.url, "token_file": tmp_path / "token"}
    assert compute_score("", "```python\nprint(int(input()) ** 2)\n```", tests, **server) == 1
