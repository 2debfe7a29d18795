"""The protocol `CodeInterpreter`. Where `any_interpreter` is used, DSPy's own must pass the test too."""

import asyncio
import contextvars
import datetime
import gc
import signal
import subprocess
import sys
import threading

import dspy
import pydantic
import pytest
from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput
from dspy.utils.callback import BaseCallback
from frameworks.servers import Server

from cellkeep.dspy import CellkeepFactory, CellkeepInterpreter
from support import ROOT
from support.waiting import wait_until

SOCKET = "import socket\nkept = 1\nlistener = socket.create_server(('127.0.0.1', 0))"


@pytest.fixture
def interpreter(supervisor):
    with CellkeepInterpreter(supervisor=supervisor) as started:
        yield started


@pytest.fixture(params=["cellkeep", "dspy"])
def any_interpreter(request, interpreter):
    if request.param == "cellkeep":
        yield interpreter
    else:
        with dspy.LocalInterpreter() as started:
            yield started


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("n + 1", 2),
        ("x = n", None),
        ("print('a'); print('b')", "a\nb"),
        ("print('a'); 0", 0),
        ("import sys; print('é', file=sys.stderr)", "é"),
        ("import os; _ = os.system('echo child')", "child"),
        ("{'a': [1.5, None]}", {"a": [1.5, None]}),
        ("range(3)", "range(0, 3)"),
        ("from __future__ import annotations\ndef f(a: missing): pass", None),
        ("SUBMIT(n)", FinalOutput({"output": 1})),
        ("try: SUBMIT(n)\nexcept Exception: pass\nSUBMIT(2)", FinalOutput({"output": 1})),
        ("try: SUBMIT(n)\nexcept BaseException: print('caught')", "caught"),
        ("import collections; SUBMIT([collections.Counter('aa')])", FinalOutput({"output": [{"a": 2}]})),
    ],
)
def test_results(any_interpreter, code, expected):
    assert isinstance(any_interpreter, dspy.CodeInterpreter)
    assert any_interpreter.execute(code, {"n": 1}) == expected


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("1 / 0", CodeExecutionError, "ZeroDivisionError: division by zero"),
        ("raise SystemExit(3)", CodeExecutionError, "SystemExit: 3"),
        ("fail()", CodeExecutionError, "ValueError: invalid literal"),
        ("SUBMIT(1, 2)", CodeExecutionError, "TypeError: SUBMIT"),
        ("x = (", SyntaxError, "never closed"),
        ("if x:\npass", SyntaxError, "indented block"),
    ],
)
def test_errors_keep_the_state(any_interpreter, code, kind, words):
    any_interpreter.tools["fail"] = lambda: int("x")
    any_interpreter.execute("x = 1")
    with pytest.raises(kind, match=words):
        any_interpreter.execute(code)
    assert any_interpreter.execute("x") == 1


def test_output_fields_can_change(any_interpreter):
    any_interpreter.output_fields = [{"name": "word", "type": "str"}, {"name": "count", "type": "int"}]
    for code in "SUBMIT('a', 1)", "SUBMIT(count=1, word='a')":
        assert any_interpreter.execute(code) == FinalOutput({"word": "a", "count": 1})
    for code in "SUBMIT('a')", "SUBMIT(word='a', count=1, more=2)":
        with pytest.raises(CodeExecutionError, match="SUBMIT"):
            any_interpreter.execute(code)


def test_what_a_step_replaces_is_back_in_the_next(any_interpreter):
    any_interpreter.tools["one"] = lambda: 1
    any_interpreter.execute("import io, sys\nSUBMIT = one = None\nsys.stdout = io.StringIO()")
    assert any_interpreter.execute("print(one())") == "1"
    assert any_interpreter.execute("SUBMIT(2)") == FinalOutput({"output": 2})


def test_tools_run_side_by_side_in_the_callers_context(any_interpreter):
    both, setting = threading.Barrier(2), contextvars.ContextVar("setting")
    setting.set("!")

    async def meet(name):
        both.wait(60)
        return name + setting.get()

    any_interpreter.tools["meet"] = meet
    code = "import concurrent.futures as f\nwith f.ThreadPoolExecutor() as p: r = list(p.map(meet, 'ab'))\nr"
    assert any_interpreter.execute(code) == ["a!", "b!"]


def test_a_tool_cannot_execute(any_interpreter):
    any_interpreter.tools["again"] = lambda: any_interpreter.execute("1")
    with pytest.raises(CodeExecutionError, match="already"):
        any_interpreter.execute("again()")


def test_a_cancelled_tool_cancels_the_caller(any_interpreter):
    def cancelled():
        raise asyncio.CancelledError

    any_interpreter.tools["cancelled"] = cancelled
    with pytest.raises(asyncio.CancelledError):
        any_interpreter.execute("try: cancelled()\nexcept Exception: pass")


@pytest.mark.parametrize("variables", [{"a b": 1}, {"for": 1}, {"SUBMIT": 1}, {"tool": 1}, {"x": object()}])
def test_bad_variables(any_interpreter, variables):
    any_interpreter.tools["tool"] = print
    with pytest.raises(CodeInterpreterError) as caught:
        any_interpreter.execute("1", variables)
    assert type(caught.value) is CodeInterpreterError
    assert any_interpreter.execute("1") == 1


def test_callbacks_and_shutdown(any_interpreter):
    seen = []

    class Watcher(BaseCallback):
        def on_interpreter_tool_call_start(self, call_id, instance, inputs):
            seen.append(inputs["tool_name"])

        def on_interpreter_execute_end(self, call_id, outputs, exception=None):
            seen.append(outputs)

    any_interpreter.tools["one"] = lambda: 1
    with dspy.context(callbacks=[Watcher()]):
        any_interpreter.execute("one()")
    assert seen == ["one", 1]
    any_interpreter.shutdown()
    with pytest.raises(CodeInterpreterError, match="shut down"):
        any_interpreter.execute("1")


def test_values_that_are_not_plain_go_as_json(interpreter):
    class Event(pydantic.BaseModel):
        day: datetime.date

    event = Event(day=datetime.date(2020, 1, 2))
    interpreter.tools["fetch"] = lambda: event
    assert interpreter.execute("[given, fetch()]", {"given": event}) == [{"day": "2020-01-02"}] * 2


def test_limits_are_reported(interpreter):
    assert interpreter.execute("print('x' * (2 << 20))").endswith("output was dropped]")
    with pytest.raises(CodeInterpreterError, match="64 MiB"):
        interpreter.execute("1", {"large": "x" * (65 << 20)})
    assert interpreter.execute("1") == 1


def test_a_rollback_loses_nothing(interpreter):
    interpreter.execute("import zlib\nkept = 1\nz = zlib.compressobj()\nhead = z.compress(b'half')")
    with pytest.raises(CodeExecutionError, match=r"undone\.$"):
        interpreter.execute("kept = 2\nimport os; os.abort()")
    assert interpreter.execute("[kept, zlib.decompress(head + z.flush())]") == [1, b"half"]


def test_a_rollback_without_an_image_names_what_is_lost(interpreter, supervisor):
    supervisor.open(supervisor.sessions()[0].session, exact="never")
    interpreter.execute(SOCKET)
    with pytest.raises(CodeExecutionError, match=r"undone\.\n`listener` is lost"):
        interpreter.execute("kept = 2\nimport os; os.abort()")
    assert interpreter.execute("kept") == 1


def test_an_eviction_names_what_is_lost(interpreter, supervisor):
    interpreter.execute(SOCKET)
    supervisor.open(supervisor.sessions()[0].session).close()
    with pytest.raises(CodeExecutionError, match=r"did not run\.\n`listener` is lost"):
        interpreter.execute("kept = 2")
    assert interpreter.execute("kept") == 1


def test_losing_the_link_to_the_host_ends_the_interpreter(interpreter, supervisor):
    interpreter.execute("import dspy.primitives.sandbox_guest")
    supervisor.open(supervisor.sessions()[0].session, exact="never").close()
    for words in "link to the host", "shut down":
        with pytest.raises(CodeInterpreterError, match=words):
            interpreter.execute("1")


def test_ctrl_c_leaves_nothing(source):
    tools = {"press": lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)}
    with pytest.raises(KeyboardInterrupt), CellkeepInterpreter(tools, **source) as interpreter:
        interpreter.execute("press()\nwhile True: pass")


def test_a_forgotten_interpreter_leaves_nothing(source, supervisor, tmp_path):
    interpreter = CellkeepFactory(**source)()
    gc.collect()
    assert interpreter.execute("1") == 1
    del interpreter

    def is_gone():
        gc.collect()
        return not supervisor.sessions() and not list(tmp_path.glob("cellkeep-*"))

    wait_until(is_gone)


def test_an_interpreter_can_be_collected_in_the_middle_of_a_request(supervisor):
    interpreter = CellkeepInterpreter(supervisor=supervisor)
    interpreter.start()
    with supervisor._inner._connection._lock:
        del interpreter
        gc.collect()
    wait_until(lambda: not supervisor.sessions())


def test_a_pool_can_be_collected_in_the_middle_of_a_request(supervisor):
    cycle = [dspy.InterpreterPool(lambda: CellkeepInterpreter(supervisor=supervisor))]
    cycle.append(cycle)
    wait_until(cycle[0]._ready.qsize)
    with supervisor._inner._connection._lock:
        del cycle
        gc.collect()
    wait_until(lambda: not supervisor.sessions())


def test_exit_deletes_what_is_left(remote, supervisor):
    factory = f"CellkeepFactory(**{remote!r})"
    program = f"from cellkeep.dspy import CellkeepFactory\nkept = {factory}()\nprint(kept.execute('1'))"
    ended = subprocess.run([sys.executable, "-c", program], cwd=ROOT / "client", capture_output=True)
    assert (ended.stdout, ended.stderr, supervisor.sessions()) == (b"1\n", b"", [])


def test_a_server_that_has_gone_ends_the_interpreter(tmp_path):
    with Server(tmp_path) as listener:
        factory = CellkeepFactory(**listener.source)
        interpreter = factory()
        interpreter.start()
    for words in "cellkeep: ", "shut down":
        with pytest.raises(CodeInterpreterError, match=words) as caught:
            interpreter.execute("1")
        assert type(caught.value) is CodeInterpreterError
    with pytest.raises(CodeInterpreterError, match=str(listener.port)):
        factory().start()
