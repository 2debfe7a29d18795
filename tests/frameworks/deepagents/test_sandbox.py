"""A real agent with a scripted model, and what the suite leaves out."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile

import pytest
from deepagents import create_deep_agent
from frameworks.servers import Server
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import cellkeep
from cellkeep.deepagents import CellkeepSandbox
from support import ROOT
from support.examples import run_examples


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def lookup() -> str:
    """Returns a long text."""
    return "".join(f"row {number}\n" for number in range(30_000))


STEPS = {
    "write": ("write_file", {"file_path": "/workspace/sum.py", "content": "print(6 * seven)\n"}),
    "fail": ("execute", {"command": "python sum.py"}),
    "edit": ("edit_file", {"file_path": "/workspace/sum.py", "old_string": "seven", "new_string": "7"}),
    "slow": ("execute", {"command": "python sum.py | tee answer; sleep 600", "timeout": 2}),
    "read": ("read_file", {"file_path": "/workspace/answer"}),
    "print": ("execute", {"command": "seq 100000"}),
    "page": ("read_file", {"file_path": "/large_tool_results/print", "offset": 70_000, "limit": 1}),
    "tool": ("lookup", {}),
    "grep": ("grep", {"pattern": "row 20202", "path": "/large_tool_results"}),
    "outside": ("write_file", {"file_path": "/usr/note", "content": ""}),
}


@pytest.fixture
def sandbox(lasting_source):
    with CellkeepSandbox(**lasting_source) as sandbox:
        yield sandbox


@pytest.mark.parametrize("is_async", [False, True])
def test_an_agent_works_through_a_task(sandbox, is_async, caplog):
    calls = [
        AIMessage("", tool_calls=[{"id": id, "name": name, "args": args}])
        for id, (name, args) in STEPS.items()
    ]
    agent = create_deep_agent(Scripted(messages=iter([*calls, "done"])), tools=[lookup], backend=sandbox)
    task = {"messages": [("user", "Go")]}
    messages = (asyncio.run(agent.ainvoke(task)) if is_async else agent.invoke(task))["messages"]
    seen = {message.tool_call_id: message.text for message in messages if message.type == "tool"}
    assert "NameError" in seen["fail"] and "exit code 1" in seen["fail"]
    assert seen["slow"].startswith("42\nError: ") and "exit code 124" in seen["slow"]
    assert "42" in seen["read"]
    for id in "print", "tool":
        assert f"/large_tool_results/{id}" in seen[id] and len(seen[id]) < 5000
    assert "70001" in seen["page"]
    assert "/large_tool_results/tool" in seen["grep"]
    assert "permission_denied" in seen["outside"]
    assert messages[-1].text == "done"
    assert not [record for record in caplog.records if record.name == "cellkeep"]


def test_the_model_is_told_of_a_timeout_that_the_server_refuses(remote):
    call = {"id": "1", "name": "execute", "args": {"command": "true", "timeout": 600}}
    model = Scripted(messages=iter([AIMessage("", tool_calls=[call]), "done"]))
    with CellkeepSandbox(**remote) as sandbox:
        messages = create_deep_agent(model, backend=sandbox).invoke({"messages": "Go"})["messages"]
    assert "cannot be raised above 30" in messages[-2].text


def test_each_file_has_its_own_error(sandbox):
    errors = {
        "/workspace": "is_directory",
        "/workspace/new/file": None,
        "/workspace/new/file/below": "invalid_path",
        "/workspace/a\0b": "invalid_path",
        "/usr/file": "permission_denied",
        "/tmp/last": None,
    }
    uploads = sandbox.upload_files([(path, b"\xff") for path in errors])
    assert {upload.path: upload.error for upload in uploads} == errors
    downloads = asyncio.run(sandbox.adownload_files(list(errors)))
    assert {file.path: file.error for file in downloads} == errors | {"/usr/file": "file_not_found"}
    assert downloads[-1].content == b"\xff"
    sandbox.execute("truncate -s 2G sparse")
    assert "max_bytes" in sandbox.download_files(["/workspace/sparse"])[0].error


def test_output_keeps_its_order_and_says_when_it_is_cut(sandbox):
    response = sandbox.execute("echo 1; echo 2 >&2; cat; echo 3; exit 5")
    assert (response.output, response.exit_code, response.truncated) == ("1\n2\n3\n", 5, False)
    assert sandbox.execute("seq 1000000").truncated
    assert sandbox.execute("kill -KILL $$").exit_code == 137
    assert sandbox.execute(f"wc -c <<END\n{'x' * 300_000}\nEND").output == "300001\n"


def test_a_background_process_outlives_a_later_timeout_and_is_named_once(sandbox, caplog):
    pid = sandbox.execute("sleep 600 & until grep -q sleep /proc/$!/comm; do :; done; echo $!").output
    assert sandbox.execute("sleep 600", timeout=1).exit_code == 124
    assert sandbox.execute(f"grep State /proc/{pid.strip()}/status").output.split()[1] == "S"
    assert caplog.text.count("is not saved") == 1


async def test_a_cancel_stops_its_own_command_and_keeps_the_files(sandbox, monkeypatch):
    loop, has_begun, execute = asyncio.get_running_loop(), asyncio.Event(), sandbox.session.exec

    def watched(*args, **kwargs):
        return execute(*args, **kwargs, on_output=lambda *_: loop.call_soon_threadsafe(has_begun.set))

    monkeypatch.setattr(sandbox.session, "exec", watched)
    commands = "touch first; echo; sleep 600", "touch second", "ls"
    running, waiting, last = [asyncio.create_task(sandbox.aexecute(command)) for command in commands]
    await has_begun.wait()
    for task in waiting, running:
        task.cancel()
        await asyncio.wait([task])
    assert (await last).output == "first\n"


def test_the_model_is_told_of_a_rollback():
    with CellkeepSandbox(limits={"memory": 64 << 20}) as sandbox:
        sandbox.execute("touch before")
        response = sandbox.execute("touch during; python -c 'x = [b\"x\" * 2**20 for _ in range(500)]'")
        assert response.exit_code == 137 and "was undone" in response.output
        assert sandbox.execute("ls").output == "before\n"


def test_closing_deletes_its_own_session_and_leaves_the_callers(remote):
    with cellkeep.Supervisor.connect(remote["server"], token=remote["token"]) as supervisor:
        with CellkeepSandbox(**remote) as own, CellkeepSandbox(supervisor.open()) as lent:
            assert {own.id, lent.id} <= {info.session for info in supervisor.sessions()}
        assert {own.id, lent.id} & {info.session for info in supervisor.sessions()} == {lent.id}
        with pytest.raises(TypeError, match="venv cannot apply"):
            CellkeepSandbox(lent.session, venv="/usr")
        lent.session.delete()


def test_a_server_without_the_folders_is_warned_of(tmp_path, caplog):
    with Server(tmp_path) as listener, CellkeepSandbox(**listener.source):
        assert "cannot be offloaded" in caplog.text


def test_ctrl_c_leaves_nothing_behind():
    program = """
import functools, cellkeep.deepagents
sandbox = cellkeep.deepagents.CellkeepSandbox()
sandbox.session.exec = functools.partial(sandbox.session.exec, on_output=lambda *_: print(flush=True))
sandbox.execute("echo; sleep 600", timeout=600)
"""
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"TMPDIR": folder, "PYTHONPATH": str(ROOT / "client")}
        with subprocess.Popen([sys.executable, "-c", program], env=env, stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            assert os.listdir(folder)
            child.send_signal(signal.SIGINT)
        assert (child.returncode, os.listdir(folder)) == (-signal.SIGINT, [])


def test_the_manuals_example():
    run_examples((ROOT / "docs/frameworks/deepagents.md").read_text())
