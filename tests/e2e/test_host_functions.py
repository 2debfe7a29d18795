"""Calls from a session to its caller."""

import msgpack
import pytest


@pytest.fixture
def run(server, session):
    def fail(name):
        raise type(name, (Exception,), {})("it failed")

    server.functions.update(echo=lambda *args, **kwargs: [args, kwargs], fail=fail)
    return lambda code: session.run(code, functions=list(server.functions))


def test_arguments_and_value_cross(run):
    assert run("echo(1, (2, {3}), self=2**99) == [[1, (2, {3})], {'self': 2**99}]")["value"] is True


def test_arguments_must_be_plain(run):
    error = run("echo([object()])")["error"]
    assert error["type"] == "TypeError"
    assert "'echo'" in error["message"]
    assert "'object' is not plain" in error["message"]


@pytest.mark.parametrize(
    "name", ["KeyError", "FileNotFoundError", "UnicodeDecodeError", "RateLimited", "SystemExit"]
)
def test_a_host_error_is_typed(run, name):
    code = f"""
import builtins
try:
    fail({name!r})
except HostError as error:
    caught = [error.type, str(error), isinstance(error, getattr(builtins, {name!r}, ()))]
caught
"""
    assert run(code)["value"] == [name, "it failed", name not in ("RateLimited", "SystemExit")]
    error = run(f"fail({name!r})")["error"]
    assert (error["type"], error["message"], error["traceback"].count("  File")) == (name, "it failed", 1)


def test_an_alias_and_an_error_outlive_a_restore(run, session):
    assert run("tools = {'e': echo}\ntry: fail('KeyError')\nexcept KeyError as e: kept = e")["lost"] == []
    session.restart()
    assert run("[tools['e'](1), tools['e'] is echo, kept.type]")["value"] == [[[1], {}], True, "KeyError"]


def test_a_name_that_the_run_does_not_offer_sends_nothing(run, server, session):
    run("")
    server.functions["echo"] = pytest.fail
    for offered in None, ["fail"]:
        assert "not on offer" in session.run("echo()", functions=offered)["error"]["message"]


def test_threads_wait_side_by_side(server, session):
    code = "from concurrent.futures import ThreadPoolExecutor\nwith ThreadPoolExecutor(8) as pool:\n"
    code += "    values = list(pool.map(square, range(8)))\nvalues"
    number = server.send("run", session=session.name, code=code, functions=["square"])
    calls = [server.read() for _ in range(8)]
    for _, call, _, [params] in reversed(calls):
        server.write(msgpack.packb([1, call, None, params["args"][0] ** 2]))
    assert server.wait(number)["value"] == [n**2 for n in range(8)]


def test_a_call_that_outlasts_its_run_fails(server):
    session = server.open(snapshot="manual")
    code = """
import concurrent.futures, time
late = concurrent.futures.ThreadPoolExecutor().submit(slow)
while not arrived(): time.sleep(0.01)
"""
    number = server.send("run", session=session.name, code=code, functions=["slow", "arrived"])
    slow = None
    while True:
        _, call, _, [params] = server.read()
        if params["name"] == "slow":
            slow = call
            continue
        server.write(msgpack.packb([1, call, None, slow is not None]))
        if slow is not None:
            break
    assert server.wait(number)["status"] == "ok"
    server.write(msgpack.packb([1, slow, None, "too late"]))
    assert "the run ended" in session.value("str(late.exception())")


def test_a_forked_process_cannot_call(run):
    code = "import os\nif os.fork() == 0: echo()\nelse: os.wait()"
    assert "not on offer" in run(code)["stderr"]
