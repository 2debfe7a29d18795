"""Real evals, with Inspect's own tools and a scripted model."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from frameworks.servers import TOKEN
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import ToolDef, bash, bash_session, python, text_editor
from inspect_ai.util import SandboxEnvironmentSpec, sandbox, sandbox_service

from cellkeep.inspect_ai import CellkeepConfig, CellkeepSandbox
from support import ROOT
from support.examples import run_examples


def scripted(*calls):
    def reply(messages, *_):
        step = sum(message.role == "assistant" for message in messages)
        if step < len(calls):
            output = ModelOutput.for_tool_call("mockllm", *calls[step])
        else:
            output = ModelOutput.from_content("mockllm", "done")
        output.usage = ModelUsage()  # or Inspect would download a tokenizer
        return output

    return get_model("mockllm/model", custom_outputs=reply)


def hasty():
    """Only a command that is meant to time out has a timeout, so that a busy machine fails no other."""
    return ToolDef(bash(timeout=1), name="hasty").as_tool()


def tool_messages(sample):
    return [message for message in sample.messages if message.role == "tool"]


@scorer(metrics=[accuracy()])
def answer_file():
    async def score(state, target):
        return Score(value=await sandbox().read_file("answer") == target.text)

    return score


@pytest.fixture
def spec(stored_source):
    return (
        SandboxEnvironmentSpec("cellkeep", CellkeepConfig(**stored_source)) if stored_source else "cellkeep"
    )


def test_samples_and_epochs_each_have_a_sandbox(spec):
    samples = [
        Sample("Double it.", target=str(2 * n), files={"data/n": str(n)}, setup="cp data/n ready")
        for n in (11, 12, 13)
    ]
    model = scripted(
        ("bash", {"command": "cat ready; echo kept >early; echo x >>visits; wc -l <visits >/dev/stderr"}),
        ("python", {"code": "1 / 0"}),
        ("hasty", {"command": "sleep 600"}),
        ("python", {"code": "print(2 * int(open('ready').read()), end='', file=open('answer', 'w'))"}),
        ("bash", {"command": "cat early"}),
    )
    tools = use_tools(bash(), hasty(), python())
    task = Task(samples, solver=[tools, generate()], scorer=answer_file(), sandbox=spec, epochs=2)
    [log] = eval(task, model=model)

    assert log.status == "success", log.error
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert len(log.samples) == 6
    for sample in log.samples:
        first, error, timeout, _, last = tool_messages(sample)
        assert first.text.split() == ["1", str(int(sample.target) // 2)]
        assert "ZeroDivisionError" in error.text
        assert timeout.error.type == "timeout"
        assert last.text == "kept\n"
    assert read_eval_log(log.location).eval.sandbox == task.sandbox


def test_the_tools_that_inspect_injects(spec):
    model = scripted(
        ("text_editor", {"command": "create", "path": "/workspace/a.py", "file_text": "print(6 * 6)\n"}),
        (
            "text_editor",
            {"command": "str_replace", "path": "/workspace/a.py", "old_str": "* 6", "new_str": "* 7"},
        ),
        ("bash_session", {"action": "type_submit", "input": "cd /workspace; N=$(python a.py)"}),
        ("hasty", {"command": "sleep 600"}),
        ("bash_session", {"action": "type_submit", "input": "echo it is $N; printf $N >answer"}),
        ("bash", {"command": "until [ -s answer ]; do sleep 0.05; done"}),
        ("bash_session", {"action": "read"}),
    )
    tools = use_tools(text_editor(), bash_session(wait_for_output=1), bash(), hasty())
    task = Task([Sample("Go.", target="42")], solver=[tools, generate()], scorer=answer_file(), sandbox=spec)
    [log] = eval(task, model=model)

    assert log.status == "success", log.error
    messages = tool_messages(log.samples[0])
    assert [message.error and message.error.type for message in messages] == [None] * 3 + ["timeout"] + [
        None
    ] * 3
    assert "it is 42" in messages[-3].text + messages[-1].text
    assert log.samples[0].scores["answer_file"].value is True


def test_a_time_limit_keeps_the_files_for_the_scorer(spec):
    model = scripted(("bash", {"command": "printf 42 >answer; sleep 60"}))
    solvers = [use_tools(bash()), generate()]
    task = Task(
        [Sample("Go.", target="42")], solver=solvers, scorer=answer_file(), sandbox=spec, time_limit=6
    )
    [sample] = eval(task, model=model)[0].samples
    assert (sample.limit.type, sample.scores["answer_file"].value) == ("time", True)


def test_a_command_calls_a_service_of_the_host_and_a_solver_uses_the_session():
    code = "import sys; sys.path.append('/var/tmp/sandbox-services/sums'); from sums import call_sums; "
    code += "print(call_sums('add', a=40, b=2), end='', file=open('sum', 'w'))"

    async def add(a, b):
        return a + b

    @solver
    def call_the_host():
        async def solve(state, _):
            started = anyio.Event()
            async with anyio.create_task_group() as group:
                group.start_soon(
                    lambda: sandbox_service("sums", [add], lambda: False, sandbox(), started=started)
                )
                await started.wait()
                called = await sandbox().exec(["python", "-c", code], timeout=30)
                assert called.success, called.stderr
                group.cancel_scope.cancel()
            await sandbox().as_type(CellkeepSandbox).session.move_file("sum", "answer")
            return state

        return solve

    task = Task(
        [Sample("Go.", target="42")], solver=call_the_host(), scorer=answer_file(), sandbox="cellkeep"
    )
    [log] = eval(task, model=scripted())
    assert log.status == "success", log.error.traceback
    assert log.samples[0].scores["answer_file"].value is True


def test_a_failed_setup_leaves_nothing(spec):
    [log] = eval(Task([Sample("Go.", setup="echo broken >&2; false")], sandbox=spec), model=scripted())
    assert "broken" in log.error.message


def test_ctrl_c_leaves_nothing(spec):
    @solver
    def interrupt():
        async def solve(state, _):
            async with anyio.create_task_group() as group:
                group.start_soon(sandbox().exec, ["sh", "-c", "touch begun; sleep 60"])
                await sandbox().exec(["sh", "-c", "until [ -e begun ]; do sleep 0.05; done"])
                os.kill(os.getpid(), signal.SIGINT)

        return solve

    logs = eval(Task([Sample("Go.")], solver=interrupt(), sandbox=spec), model=scripted())
    assert [log.status for log in logs] in ([], ["cancelled"])


def test_the_model_is_told_of_a_rollback():
    model = scripted(
        ("bash", {"command": "echo kept >early"}),
        ("bash", {"command": "head -c 1G /dev/zero | tail; sleep 60"}),
        ("bash", {"command": "cat early"}),
    )
    spec = SandboxEnvironmentSpec("cellkeep", CellkeepConfig(limits={"memory": 128 << 20}))
    [log] = eval(Task([Sample("Go.")], solver=[use_tools(bash()), generate()], sandbox=spec), model=model)
    _, killed, after = tool_messages(log.samples[0])
    assert killed.error.type == "sandbox_unavailable"
    assert "as they were last saved" in killed.error.message and "memory" in killed.error.message
    assert after.text == "kept\n"


def test_sessions_that_are_kept_can_be_cleaned_up(listener, supervisor, capsys, monkeypatch):
    monkeypatch.setenv("CELLKEEP_TOKEN", TOKEN)
    spec = SandboxEnvironmentSpec("cellkeep", CellkeepConfig(server=listener.url))
    eval(
        Task([Sample("Go.", files={"a": "b"})], sandbox=spec, epochs=2),
        model=scripted(),
        sandbox_cleanup=False,
    )
    first, second = listener.sessions()
    assert f"{first} is kept" in capsys.readouterr().out
    assert supervisor.info(first).ttl is None
    assert supervisor.attach(first).read_file("a") == b"b"
    supervisor.open("mine").run("x = 1")

    monkeypatch.setenv("CELLKEEP_SERVER", listener.url)
    with pytest.raises(SystemExit, match="no session 'mine'"):
        anyio.run(CellkeepSandbox.cli_cleanup, "mine")
    anyio.run(CellkeepSandbox.cli_cleanup, first)
    assert listener.sessions() == [second, "mine"]
    command = [Path(sys.executable).with_name("inspect"), "sandbox", "cleanup", "cellkeep"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / "client")}, check=True)
    assert listener.sessions() == ["mine"]
    supervisor.delete("mine")


@pytest.mark.parametrize(
    ("options", "cause"), [({"token": "t"}, "CELLKEEP_TOKEN"), ({"image": "a"}, "image")]
)
def test_a_bad_option_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        CellkeepConfig(**options)


def test_the_example_in_the_manual():
    run_examples((ROOT / "docs/frameworks/inspect_ai.md").read_text())
