"""A real agent with a scripted model, and what the suite leaves out."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile

import anyio
import pytest
from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import (
    Workspace,
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

import cellkeep
from cellkeep.pydantic_ai import CellkeepWorkspace
from support import ROOT
from support.examples import run_examples

pytestmark = pytest.mark.anyio


async def shell(ctx: RunContext, command: str, timeout: float | None = None) -> str:
    try:
        result = await ctx.workspace.run(command, shell=True, timeout=timeout)
    except WorkspaceTimeoutError as failure:
        return f"timeout: {failure.stdout}"
    return f"{result.exit_code}: {result.stdout}{result.stderr}"


async def write(ctx: RunContext, path: str, text: str) -> None:
    await ctx.workspace.write_text(path, text)


def scripted(*calls):
    parts = iter([*(ToolCallPart(name, args) for name, args in calls), TextPart("done")])
    return FunctionModel(lambda *_: ModelResponse([next(parts)]))


def returns(run):
    parts = [part for message in run.new_messages() for part in message.parts]
    return [part.content for part in parts if part.part_kind == "tool-return"]


async def until_it_exists(backend, path):
    while not await backend.exists(path):
        await anyio.sleep(0.02)


async def is_alive(backend, pid_file):
    result = await backend.run(f"grep State /proc/$(cat {pid_file})/status", shell=True)
    return result.exit_code == 0 and "zombie" not in result.stdout


def test_an_agent_works_through_a_task_and_comes_back_to_it(workspaces):
    agent = Agent(tools=[shell, write], capabilities=[workspaces])
    first = agent.run_sync(
        "Go",
        model=scripted(
            ("write", {"path": "sum.py", "text": "print(6 * seven)"}),
            ("shell", {"command": "python sum.py"}),
            ("shell", {"command": "sed -i s/seven/7/ sum.py; python sum.py >answer"}),
            ("shell", {"command": "cat answer; touch late; sleep 600", "timeout": 2}),
        ),
    )
    _, failed, mended, slow = returns(first)
    assert failed.startswith("1: ") and "NameError" in failed
    assert (mended, slow) == ("0: ", "timeout: 42\n")

    def list_files(**options):
        return returns(agent.run_sync("List", model=scripted(("shell", {"command": "ls"})), **options))

    assert list_files(message_history=first.all_messages()) == ["0: answer\nlate\nsum.py\n"]
    assert list_files() == ["0: "]
    asyncio.run(workspaces.backend(first.response.workspace_ref).destroy())
    with pytest.raises(WorkspaceUnavailableError):
        list_files(message_history=first.all_messages())


async def test_files_and_other_commands_are_served_while_a_command_runs(backend):
    script = "echo early >a; mv a b; until [ -f c ]; do sleep 0.02; done; cat c"
    waiting = asyncio.create_task(backend.run(script, shell=True))
    await until_it_exists(backend, "/workspace/b")
    assert await backend.read_bytes("/workspace/b") == b"early\n"
    assert (await backend.run(["cat", "b"])).stdout == "early\n"
    await backend.write_bytes("/workspace/c", b"late")
    assert (await waiting).stdout == "late"


async def test_a_timeout_kills_the_commands_group_but_no_detached_process(backend):
    await backend.run("sleep 600 & echo $! >earlier", shell=True)
    script = (
        "setsid sleep 600 & echo $! >detached; sleep 600 & echo $! >child; echo $$ >self; trap '' TERM; wait"
    )
    with pytest.raises(WorkspaceTimeoutError):
        await backend.run(script, shell=True, timeout=2)
    alive = [name for name in ("earlier", "detached", "child", "self") if await is_alive(backend, name)]
    assert alive == ["earlier", "detached"]


async def test_asyncios_own_cancel_stops_the_command(backend):
    task = asyncio.create_task(backend.run("echo $$ >a; mv a pid; exec sleep 600", shell=True))
    await until_it_exists(backend, "/workspace/pid")
    task.cancel()
    await asyncio.wait([task])
    assert not await is_alive(backend, "pid")


async def test_more_commands_at_once_than_a_session_has_jobs(backend):
    results = await asyncio.gather(*(backend.run(["echo", str(number)]) for number in range(40)))
    assert [int(result.stdout) for result in results] == list(range(40))


async def test_a_command_runs_as_it_would_locally(backend):
    killed = await backend.run("kill -KILL $$", shell=True)
    assert (killed.exit_code, killed.stderr) == (137, "")
    assert (await backend.run("kill -INT $$", shell=True)).exit_code == 130  # a plain `&` would ignore it
    assert (await backend.run("ls /proc/$$/fd; true", shell=True)).stdout.split() == ["0", "1", "2"]
    assert (await backend.run(["/bin/echo", "a"], env={"PATH": "/none"})).stdout == "a\n"
    assert (await backend.run(["/etc/passwd"])).exit_code == 126


async def test_output_is_whole_or_refused(backend):
    assert len((await backend.run(["head", "-c", str(1 << 20), "/dev/zero"])).stdout) == 1 << 20
    with pytest.raises(WorkspaceOutputLimitError):
        await backend.run("echo $$ >pid; exec yes", shell=True)
    assert not await is_alive(backend, "pid")


async def test_an_unreadable_folder_is_not_listed_as_empty(backend):
    await backend.run("mkdir -m 300 blind; mkdir -m 600 closed", shell=True)
    for name in "blind", "closed":
        with pytest.raises(PermissionError):
            await Workspace(backend).list_dir(name)


async def test_the_limits_end_a_command_with_their_cause():
    with CellkeepWorkspace(limits={"job_time": 2, "memory": 96 << 20}) as workspaces:
        backend = workspaces.backend()
        with pytest.raises(WorkspaceError, match="job_time"):
            await backend.run("echo $$ >pid; exec sleep 600", shell=True)
        assert not await is_alive(backend, "pid")
        with pytest.raises(WorkspaceError, match="memory"):
            await backend.run(["python", "-c", "x = [b'x' * 2**20 for _ in range(500)]"])
        assert (await backend.run(["ls"])).stdout == "pid\n"


async def test_a_store_keeps_the_workspace_and_a_lost_process_is_logged(store, caplog):
    with CellkeepWorkspace(store=store) as workspaces:
        backend = workspaces.backend()
        await backend.run("echo kept >file; sleep 600 &", shell=True)
        assert "is not saved" in caplog.text
    with pytest.raises(WorkspaceUnavailableError, match="closed"):
        await backend.working_dir()
    with CellkeepWorkspace(store=store) as workspaces:
        assert await workspaces.backend(backend.ref).read_bytes("/workspace/file") == b"kept\n"


async def test_attaching_creates_nothing_and_keeps_a_sessions_limits(store):
    with cellkeep.Supervisor(store) as supervisor:
        supervisor.open("small", limits={"disk": 1 << 20})
        with CellkeepWorkspace(supervisor) as workspaces:
            with pytest.raises(OSError, match="No space"):
                await workspaces.backend(WorkspaceRef(provider="cellkeep", id="small")).write_bytes(
                    "/tmp/a", b"x" * (2 << 20)
                )
            with pytest.raises(WorkspaceUnavailableError):
                await workspaces.backend(WorkspaceRef(provider="cellkeep", id="gone")).run(["true"])
            assert workspaces.get_workspace(None, ref=WorkspaceRef(provider="local", id="small")) is None
        assert [info.session for info in supervisor.sessions()] == ["small"]


async def test_closing_stops_the_commands_on_a_server(remote):
    with CellkeepWorkspace(**remote) as workspaces:
        backend = workspaces.backend()
        task = asyncio.create_task(backend.run("echo $$ >a; mv a pid; exec sleep 600", shell=True))
        await until_it_exists(backend, "/workspace/pid")
    with pytest.raises(WorkspaceUnavailableError, match="closed"):
        await task
    with CellkeepWorkspace(**remote) as workspaces:
        again = workspaces.backend(backend.ref)
        assert not await is_alive(again, "pid")
        await again.destroy()


async def test_a_tier_whose_paths_change_is_refused():
    with (
        CellkeepWorkspace(isolation="landlock") as workspaces,
        pytest.raises(WorkspaceUnavailableError, match="tier"),
    ):
        await workspaces.backend().working_dir()


def test_ctrl_c_leaves_nothing_behind():
    program = """
import asyncio, cellkeep.pydantic_ai
async def main():
    backend = cellkeep.pydantic_ai.CellkeepWorkspace().backend()
    task = asyncio.create_task(backend.run("touch begun; sleep 600", shell=True))
    while not await backend.exists("/workspace/begun"):
        pass
    print(flush=True)
    await task
asyncio.new_event_loop().run_until_complete(main())  # as `run_sync` does, so that nothing is cancelled
"""
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"TMPDIR": folder, "PYTHONPATH": str(ROOT / "client")}
        with subprocess.Popen([sys.executable, "-c", program], env=env, stdout=subprocess.PIPE) as child:
            try:
                child.stdout.readline()
                assert os.listdir(folder)
                child.send_signal(signal.SIGINT)
                child.wait(60)
            finally:
                child.kill()
        assert (child.returncode, os.listdir(folder)) == (-signal.SIGINT, [])


def test_the_manuals_example():
    run_examples((ROOT / "docs/frameworks/pydantic_ai.md").read_text())
