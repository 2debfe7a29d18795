"""The rest of verifiers' contract for a runtime. It has no suite of its own."""

import asyncio
import http.server
import os
import signal
import subprocess
import sys
import urllib.request
from urllib.parse import urlsplit

import pytest
from verifiers.v1.errors import SandboxError
from verifiers.v1.runtimes import provision_runtime

from cellkeep.verifiers import CellkeepConfig, Rubric, _tunnel
from support import ROOT

pytestmark = pytest.mark.anyio

FETCH = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())"
POST = "import sys, urllib.request as web; d = bytes(2 << 20); assert web.urlopen(sys.argv[1], d).read() == d"


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.do_POST(b"hello")

    def do_POST(self, body=None):
        body = body or self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
async def runtime(stored_source):
    async with provision_runtime(
        CellkeepConfig(workdir="work", **stored_source), env={"WHO": "task"}
    ) as running:
        yield running


async def test_commands_and_files(runtime):
    await runtime.write("a/b", b"\xff123")
    result = await runtime.with_env({"WHO": "view"}).run(
        ["sh", "-c", "echo $WHO $X; pwd >&2; wc -c <a/b; exit 3"], {"X": "x"}
    )
    assert (result.exit_code, result.stdout, result.stderr) == (3, "view x\n4\n", "/workspace/work\n")
    assert (await runtime.run(["no-such-command"], {})).exit_code == 127
    assert await runtime.read("/workspace/work/a/b", max_bytes=4) == b"\xff123"
    for path, limit, cause in ("a/b", 3, "byte limit"), ("missing", None, "No such file"):
        with pytest.raises(SandboxError, match=cause):
            await runtime.read(path, max_bytes=limit)


async def test_a_live_process(runtime):
    process = await runtime.open_process(["sh", "-c", "echo $WHO >&2; exec cat"], {})
    await process.write(data := os.urandom(3 << 20))
    echo = b""
    while len(echo) < len(data):
        echo += await anext(process.stdout)
    assert (echo == data, await anext(process.stderr), await process.poll()) == (True, b"task\n", None)
    await process.terminate()
    assert (await process.wait(), await process.poll()) == (143, 143)

    stubborn = await runtime.open_process(["sh", "-c", "trap '' TERM; echo ready; sleep 600"], {})
    await anext(stubborn.stdout)
    await stubborn.terminate()
    await stubborn.kill()
    assert (await stubborn.wait(), [data async for data in stubborn.stdout]) == (137, [])


async def test_a_server_in_the_background_can_be_exposed(runtime):
    await runtime.write("page", page := os.urandom(2 << 20))
    await runtime.run_background(["python", "-u", "-m", "http.server", "-b", "127.0.0.1", "8000"], {}, "log")
    while b"Serving" not in await runtime.read("log"):
        await asyncio.sleep(0.05)
    url = await runtime.expose(8000)
    assert await asyncio.to_thread(lambda: urllib.request.urlopen(f"{url}/page").read()) == page
    with pytest.raises(OSError):
        await asyncio.to_thread(urllib.request.urlopen, await runtime.expose(8001))
    with pytest.raises(SandboxError, match="nowhere"):
        await runtime.run_background(["true"], {}, "nowhere/log")


async def test_the_session_reaches_only_the_ports_that_it_was_given(runtime, serve):
    given, other = serve(Hello), serve(Hello)
    results = await asyncio.gather(
        *(runtime.run(["python", "-c", POST, runtime.host_url(given)], {}) for _ in range(3))
    )
    assert [(result.exit_code, result.stderr) for result in results] == [(0, "")] * 3
    assert "refused" in (await runtime.run(["python", "-c", FETCH, other], {})).stderr


async def test_the_hosts_end_of_the_tunnel_refuses_other_ports(serve):
    given, other = (urlsplit(serve(Hello)).port for _ in range(2))
    sent = []

    async def write(data):
        sent.append(data)

    tunnel = _tunnel.Tunnel(write, [given], first=0)
    await tunnel.receive(
        _tunnel.HEAD.pack(_tunnel.OPEN, 1, given) + _tunnel.HEAD.pack(_tunnel.OPEN, 3, other)
    )
    tunnel.close()
    assert sent == [_tunnel.HEAD.pack(_tunnel.CLOSE, 3, 0)]


async def test_a_network_policy_holds_for_the_agent_and_not_for_setup(serve):
    kept, cut = serve(Hello), serve(Hello)
    config = CellkeepConfig(allow_host=[urlsplit(kept).netloc], index=cut, allow=[kept])
    async with provision_runtime(config) as runtime:

        async def reached():
            return [
                (await runtime.run(["python", "-c", FETCH, url], {})).stdout == "hello\n"
                for url in (kept, cut)
            ]

        for _ in range(2):
            await runtime.prepare_setup()
            assert await reached() == [True, True]
            await runtime.prepare_execution([])
            assert await reached() == [True, False]


async def test_after_a_rollback_nothing_is_read_or_graded():
    async with provision_runtime(CellkeepConfig(memory=0.125)) as runtime:
        with pytest.raises(SandboxError, match="memory"):
            await runtime.run(["sh", "-c", "head -c 1G /dev/zero | tail; sleep 60"], {})
        assert not await runtime.alive()
        with pytest.raises(SandboxError, match="memory"):
            await Rubric().grade({"test_list": ["assert f() == 1"]}, runtime)


async def test_a_supervisor_is_shared_and_one_that_dies_is_replaced():
    async with provision_runtime(CellkeepConfig()) as first:
        async with provision_runtime(CellkeepConfig(memory=1)) as second:
            assert first.supervisor is second.supervisor
        os.kill(first.supervisor.pid, signal.SIGKILL)
        with pytest.raises(SandboxError, match="died"):
            await Rubric().grade({"test_list": ["assert f() == 1"]}, first)
        async with provision_runtime(CellkeepConfig()) as third:
            assert await third.alive()


def test_a_session_whose_event_loop_has_gone_is_deleted_at_exit(remote):
    program = f"""
import asyncio
from cellkeep.verifiers import CellkeepConfig
from verifiers.v1.runtimes import make_runtime
runtime = make_runtime(CellkeepConfig(server={remote["server"]!r}))
asyncio.run(runtime.start())
print(runtime.info.id)
"""
    env = os.environ | {"PYTHONPATH": str(ROOT / "client"), "CELLKEEP_TOKEN": remote["token"]}
    assert subprocess.check_output([sys.executable, "-c", program], env=env).startswith(b"verifiers-")
