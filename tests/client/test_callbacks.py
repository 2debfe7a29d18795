import asyncio
import contextvars
import socket
import sys
import threading

import msgpack
import pytest

import cellkeep

CATCH = """
try:
    f()
except HostError as error:
    caught = error.type, isinstance(error, KeyError), str(error)
caught
"""
IN_THREADS = "from concurrent.futures import ThreadPoolExecutor\nlist(ThreadPoolExecutor(4).map(f, range(4)))"


@pytest.fixture(params=["blocking", "asyncio"])
def run(request, store):
    """Runs code in a new session, through either flavour."""

    async def in_loop(code, **options):
        async with cellkeep.AsyncSupervisor(store) as supervisor:
            return await (await supervisor.open()).run(code, **options)

    def run(code, **options):
        if request.param == "asyncio":
            return asyncio.run(in_loop(code, **options))
        with cellkeep.Supervisor(store) as supervisor:
            return supervisor.open().run(code, **options)

    return run


def test_functions_may_be_sync_or_async(run):
    async def later(a, b):
        await asyncio.sleep(0)
        return {a, b}

    functions = {
        "now": lambda *args, **kwargs: (args, kwargs),
        "later": later,
        "wrapped": lambda: later(1, 1),
    }
    result = run("now(1, self=2), later(3, b=4), wrapped()", functions=functions)
    assert result.value == (((1,), {"self": 2}), {3, 4}, {1})


def test_functions_run_side_by_side_in_the_callers_context(run):
    everyone = threading.Barrier(4)
    user = contextvars.ContextVar("user")
    user.set("ada")

    def meet(number):
        everyone.wait(60)
        return f"{user.get()}{number}"

    assert run(IN_THREADS, functions={"f": meet}).value == ["ada0", "ada1", "ada2", "ada3"]


@pytest.mark.parametrize(
    ("function", "kind", "text"),
    [
        (lambda: {}["key"], "KeyError", "'key'"),
        (lambda: sys.exit("\udc80"), "SystemExit", "\\udc80"),
        (object, "TypeError", "'object' is not plain data"),
        (lambda: bytes(64 << 20), "TooLarge", "64 MiB"),
    ],
)
def test_a_failure_reaches_the_session_as_a_typed_error(run, function, kind, text):
    caught = run(CATCH, functions={"f": function}).value
    assert caught[:2] == (kind, kind == "KeyError")
    assert text in caught[2]


def test_a_function_can_use_other_sessions_but_not_its_own(supervisor, session):
    def ask(code):
        return supervisor.open().run(code, functions={"ask": ask}).value

    assert session.run("ask(\"ask('20') + 1\") * 2", functions={"ask": ask}).value == 42
    error = session.run("f()", functions={"f": lambda: session.run("1")}).error
    assert (error.type, "would wait for ever" in error.message) == ("SessionBusy", True)


def test_an_async_function_ends_with_its_run(store):
    async def main():
        ended = asyncio.Event()

        async def stall():
            try:
                await asyncio.Event().wait()
            finally:
                ended.set()

        async with cellkeep.AsyncSupervisor(store) as supervisor:
            session = await supervisor.open(limits={"host_timeout": 0.2})
            assert (await session.run("f()", functions={"f": stall})).status == "timeout"
            await asyncio.wait_for(ended.wait(), 60)

    asyncio.run(main())


def test_output_arrives_while_the_code_runs(run):
    seen = {"stdout": "", "stderr": ""}

    async def note(stream, text):
        seen[stream] += text

    code = "import sys\nprint('é')\nprint('b', file=sys.stderr)\nwhile seen() != 'é\\nb\\n': pass"
    result = run(code, on_output=note, functions={"seen": lambda: "".join(seen.values())})
    assert (result.status, result.stdout, result.stderr) == ("ok", "é\n", "b\n")


def test_a_callback_that_raises_cancels_the_run(session):
    with pytest.raises(ZeroDivisionError):
        session.run("x = 1\nprint(flush=True)\nwhile True: pass", timeout=600, on_output=lambda *_: 1 / 0)
    assert session.run("'x' in globals()").value is False


def test_a_slow_callback_stops_the_reading_but_can_still_call(impostor):
    piece = msgpack.packb([2, "output", [{"session": "test", "stream": "stdout", "data": "x" * 10_000}]])
    stalled = threading.Event()
    sent, received = [], []

    def flood(number, _):
        impostor.socket.settimeout(0.5)
        try:
            for _ in range(10_000):
                sent.append(impostor.socket.send(piece, socket.MSG_NOSIGNAL))
        except TimeoutError:
            pass
        impostor.socket.settimeout(None)
        stalled.set()
        return impostor.reply(number, {"status": "ok"})

    def slow(_, text):
        if not received:
            stalled.wait()
            impostor.supervisor.hello()
        received.append(text)

    impostor.methods["run"] = flood
    assert impostor.session.run("", on_output=slow).status == "ok"
    assert len(received) == len(sent) < 200
