"""Real agents, whose model is a script."""

import asyncio
import gc
import json
from unittest import mock

import pytest
import synalinks

import cellkeep
from cellkeep.synalinks import CellkeepSandbox
from support import ROOT
from support.examples import run_examples
from support.waiting import wait_until


class Task(synalinks.DataModel):
    task: str


class Answer(synalinks.DataModel):
    answer: str


class Script:
    """Each agent is known by a word of its task. Its steps are each (tool, arguments), or a last text."""

    def __init__(self, **steps):
        self.steps = steps
        self.seen = {}

    async def complete(self, messages, **_):
        asked = json.dumps([message for message in messages if message["role"] == "user"][:1])
        who = next(name for name in self.steps if name in asked)
        if results := [message["content"] for message in messages if message["role"] == "tool"]:
            self.seen[who] = [result if isinstance(result, str) else json.dumps(result) for result in results]
        step = self.steps[who].pop(0) if self.steps[who] else "done"
        if isinstance(step, str):
            return {"choices": [{"message": {"content": step}}]}
        function = {"name": step[0], "arguments": json.dumps(step[1])}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        return {"choices": [{"message": {"content": None, "tool_calls": [call]}}]}

    def run(self, program, inputs):
        with mock.patch("litellm.acompletion", self.complete):
            return asyncio.run(program(inputs))


def program_of(kind, takes, **options):
    async def build():
        inputs = synalinks.Input(data_model=takes)
        model = synalinks.LanguageModel(model="openai/gpt-4o", retry=1)
        agent = kind(language_model=model, max_iterations=12, name="agent", **options)
        return synalinks.Program(inputs=inputs, outputs=await agent(inputs))

    return asyncio.run(build())


def chat(text):
    return synalinks.ChatMessages(messages=[synalinks.ChatMessage(role="user", content=text)])


def python(code):
    return "run_python_code", {"code": code}


def bash(command):
    return "run_bash", {"command": command}


def sessions(source):
    """Those that are left, once the sandboxes have gone."""
    gc.collect()
    server = source.get("server")
    with (
        cellkeep.Supervisor.connect(server, token=source["token"])
        if server
        else cellkeep.Supervisor(**source)
    ) as supervisor:
        return supervisor.sessions()


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "numbers.txt").write_text("1 2 3\n")
    return str(folder)


def test_an_rlm_agent_works_through_an_error_and_a_timeout(source, project):
    script = Script(
        ADD=[
            python("numbers = [*map(int, read_file('/numbers.txt')['content'].split())]\ninputs = None"),
            python("numbers[9]"),
            python("numbers.append(4)\nwhile True: pass"),
            python(
                "write_file('/sum.txt', str(sum(numbers)))\n"
                "print(search_files('10')['matches'], list_files()['files'], read_file('/no'))"
            ),
            python("submit(result={'answer': inputs['task'] + open('sum.txt').read()})"),
        ]
    )
    sandbox = CellkeepSandbox(timeout=2, workdir=project, **source)
    result = script.run(program_of(synalinks.RLM, Task, data_model=Answer, sandbox=sandbox), Task(task="ADD"))
    assert result.get("answer") == "ADD10"
    _, error, timeout, files = script.seen["ADD"]
    assert "IndexError" in error
    assert "TimeoutError" in timeout
    assert all(part in files for part in ("/sum.txt", "/numbers.txt", "file not found"))
    assert sandbox.changes() == {"written": ["/sum.txt"], "deleted": []}
    sandbox.close()
    assert sessions(source) == []


def test_an_rlm_agent_makes_and_drops_its_own_sandboxes(listening, monkeypatch):
    monkeypatch.setenv("CELLKEEP_SERVER", listening["server"])
    monkeypatch.setenv("CELLKEEP_TOKEN", listening["token"])
    script = Script(
        LEAD=[
            python("base = 40"),
            ("spawn_subagents", {"tasks": ["HELP"]}),
            ("merge_subagent", {"handle": "subagent_0", "adopt_repl": True}),
            python("submit(result={'answer': f\"{total} {open('note').read()}\"})"),
        ],
        HELP=[python("total = base + 2; open('note', 'w').write('hi')\nsubmit(result={'answer': 'ok'})")],
    )
    program = program_of(
        synalinks.RLM, Task, data_model=Answer, sandbox_type=CellkeepSandbox, max_subagent_depth=1
    )
    assert script.run(program, Task(task="LEAD")).get("answer") == "42 hi"
    wait_until(lambda: sessions(listening) == [])


def test_a_deep_agent_merges_its_sub_agents(source, project):
    script = Script(
        LEAD=[
            bash("mkdir src && cd src && export WHO=lead"),
            ("spawn_subagents", {"tasks": ["FIRST", "SECOND"]}),
            ("merge_subagent", {"handle": "subagent_0"}),
            ("merge_subagent", {"handle": "subagent_1"}),
            bash("cat ../numbers.txt a b; exit 3"),
        ],
        FIRST=[bash("echo $WHO >a; echo first >../numbers.txt")],
        SECOND=[
            ("write_file", {"path": "/src/b", "content": "from-second"}),
            ("edit_file", {"path": "/numbers.txt", "old": "1 2 3", "new": "second"}),
        ],
    )
    sandbox = CellkeepSandbox(workdir=project, **source)
    program = program_of(synalinks.DeepAgent, synalinks.ChatMessages, sandbox=sandbox, max_subagent_depth=1)
    script.run(program, chat("LEAD"))
    _, spawned, first, second, shown = map(json.loads, script.seen["LEAD"])
    assert "+first" in spawned["subagents"][0]["patch"]
    assert (first["written"], first["conflicts"]) == (["/numbers.txt", "/src/a"], [])
    assert (second["written"], second["skipped"]) == (["/src/b"], ["/numbers.txt"])
    assert (shown["stdout"], shown["exit_code"]) == ("first\nlead\nfrom-second", 3)


def test_a_saved_program_has_the_state_and_no_token(listening, tmp_path, monkeypatch):
    sandbox = CellkeepSandbox(**listening)
    asyncio.run(sandbox.run_code("kept = 'still here'"))
    program_of(synalinks.RLM, Task, data_model=Answer, sandbox=sandbox).save(path := str(tmp_path / "a.json"))
    sandbox.close()
    assert listening["token"] not in (tmp_path / "a.json").read_text()

    monkeypatch.setenv("CELLKEEP_TOKEN", listening["token"])
    program = synalinks.Program.load(path)
    script = Script(AGAIN=[python("submit(result={'answer': kept})")])
    assert script.run(program, Task(task="AGAIN")).get("answer") == "still here"
    assert len(sessions(listening)) == 1


def test_the_example_in_the_manual():
    run_examples((ROOT / "docs/frameworks/synalinks.md").read_text())
