"""A real SandboxAgent, with a scripted model."""

import asyncio
import json
import re

import pytest
from agents import RunConfig, Runner, RunState, function_tool
from agents.items import ToolCallOutputItem
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.sandbox.manifest import Environment
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall

from cellkeep.openai_agents import CellkeepSandboxClient
from support import ROOT
from support.examples import examples, run_examples

PATCH = """*** Begin Patch
*** Update File: half.py
@@
-print(1 / 0)
+print(1 / 2)
*** Add File: notes/done.txt
+mended
*** End Patch
"""
DONE = [assistant_message("done")]


def command(cmd, **arguments):
    return [function_call("exec_command", {"cmd": cmd, **arguments}, call_id=f"call-{hash(cmd)}")]


def typing(chars, **arguments):
    """To the process that the model heard of last."""

    def respond(call):
        number = int(re.findall(r"session ID (\d+)", str(call.input))[-1])
        given = {"session_id": number, "chars": chars, **arguments}
        return [function_call("write_stdin", given, call_id=f"call-{len(call.input)}")]

    return ModelStep.respond(respond)


def agent_of(*steps, **options):
    return SandboxAgent(name="coder", model=ScriptedModel([*steps, DONE]), **options)


def config(client):
    return RunConfig(sandbox=SandboxRunConfig(client=client))


def outputs(result):
    return [str(item.output) for item in result.new_items if isinstance(item, ToolCallOutputItem)]


async def test_an_agent_mends_a_file_and_waits_for_long_commands(source):
    manifest = Manifest(
        entries={"half.py": File(content=b"print(1 / 0)\n")}, environment=Environment(value={"WHO": "me"})
    )
    patch = ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", call_id="patch", input=PATCH)
    script = [
        (command("python3 half.py"), "code 1.*ZeroDivisionError"),
        ([patch], "half.py"),
        (command("python3 ../half.py; cat done.txt; echo $WHO", workdir="notes"), "code 0.*0.5\nmended.*me"),
        (command("until [ -e go ]; do sleep 0.05; done; echo went", yield_time_ms=0), "session ID"),
        (command("touch go"), "code 0"),
        (typing(""), "code 0.*went"),
        (command("read name; echo hello $name", tty=True, yield_time_ms=0), "session ID"),
        (typing("you\n", yield_time_ms=30_000), "code 0.*hello you"),
        (command("sleep 600", tty=True, yield_time_ms=0), "session ID"),
        (typing("\x03", yield_time_ms=30_000), "code 130"),
        (command("sleep 601", yield_time_ms=0), "session ID"),
        (typing("unheard"), "stdin is not available"),
    ]
    agent = agent_of(*(step for step, _ in script), default_manifest=manifest)
    result = await Runner.run(
        agent, "Mend it.", run_config=config(CellkeepSandboxClient(**source)), max_turns=20
    )
    for output, (_, pattern) in zip(outputs(result), script, strict=True):
        assert re.search(pattern, output, re.S), output


async def test_a_paused_run_resumes_from_json_in_another_client(source):
    @function_tool(needs_approval=True)
    def publish() -> str:
        return "published"

    steps = command("echo draft >text"), [function_call("publish", {}, call_id="ask")], command("cat text")
    agent = agent_of(*steps, tools=[publish])
    paused = await Runner.run(agent, "Write.", run_config=config(CellkeepSandboxClient(**source)))
    saved = json.dumps(paused.to_state().to_json())
    assert '"cellkeep"' in saved and not any(
        source[name] in saved for name in source.keys() & {"server", "token"}
    )

    state = await RunState.from_json(agent, json.loads(saved))
    state.approve(*state.get_interruptions())
    result = await Runner.run(agent, state, run_config=config(CellkeepSandboxClient(**source)))
    assert outputs(result)[-1].endswith("draft\n")


def test_runs_on_several_loops_share_one_supervisor(tmp_path):
    client = CellkeepSandboxClient()

    async def run_four():
        everyone = asyncio.Barrier(4)

        async def meet(_):
            await everyone.wait()
            assert len(list(tmp_path.glob("cellkeep-*"))) == 1
            return command("cat n")

        agents = [agent_of(command(f"echo {n} >>n"), ModelStep.respond(meet)) for n in range(4)]
        results = await asyncio.gather(*(Runner.run(one, "Go.", run_config=config(client)) for one in agents))
        return [outputs(result)[-1].split("Output:\n")[1] for result in results]

    for _ in range(2):
        assert asyncio.run(run_four()) == ["0\n", "1\n", "2\n", "3\n"]


@pytest.mark.parametrize("ending", [RuntimeError, asyncio.CancelledError])
async def test_a_run_that_breaks_off_leaves_nothing(source, ending):
    async def break_off(_):
        if ending is RuntimeError:
            raise RuntimeError("the model is down")
        asyncio.get_running_loop().call_later(0.2, run.cancel)
        return command("sleep 601")

    agent = agent_of(command("sleep 600", yield_time_ms=0), ModelStep.respond(break_off))
    run = asyncio.create_task(Runner.run(agent, "Go.", run_config=config(CellkeepSandboxClient(**source))))
    with pytest.raises(ending):
        await run


def test_the_manual():
    page = (ROOT / "docs/frameworks/openai_agents.md").read_text()
    assert examples(page)
    run_examples(page)
