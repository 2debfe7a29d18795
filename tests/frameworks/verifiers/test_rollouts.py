"""Real rollouts of verifiers' own harness, against a scripted model."""

import asyncio
import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import verifiers.v1 as vf
from verifiers.v1.harnesses.utils.launch import CHAT_PROGRAM

from cellkeep.verifiers import CellkeepConfig, Rubric
from support import ROOT
from support.examples import run_examples

pytestmark = pytest.mark.anyio

PROBLEM = {"test": "from shapes import area\nassert area(2, 3) == 6\nassert area(0, 3) == 0"}
WRITE = "bash", {"command": "echo 'def area(a, b): return a * b' >shapes.py"}


class Area(vf.Task):
    async def setup(self, runtime):
        await runtime.write("notes/start", b"from the task\n")

    @vf.reward
    async def hidden_tests(self, runtime):
        return await Rubric().grade(PROBLEM, runtime)


def agent(url, runtime, **options):
    client = {"type": "eval", "base_url": url, "api_key_var": "SCRIPTED_KEY"}
    return vf.Agent(vf.AgentConfig(model="scripted", client=client, runtime=runtime, **options))


def task(**data):
    return Area(vf.TaskData(prompt="Write area().", **data))


def tool_outputs(trace):
    return [node.message.content for node in trace.nodes if node.message.role == "tool"]


async def test_rollouts_work_and_their_sessions_are_graded(stored_source, model):
    right = model(
        ("bash", {"command": "cat notes/start; echo 'def area(a, b): return a + b' >shapes.py"}),
        ("bash", {"command": "python -c '1 / 0'"}),
        ("edit", {"path": "shapes.py", "old_str": "+", "new_str": "*"}),
    )
    wrong = model(("bash", {"command": "echo 'def area(a, b): return 6' >shapes.py"}))
    config = CellkeepConfig(**stored_source)
    good, bad = await asyncio.gather(agent(right, config).run(task()), agent(wrong, config).run(task()))

    assert [(trace.errors, trace.reward) for trace in (good, bad)] == [([], 1), ([], 0)]
    assert "from the task" in tool_outputs(good)[0] and "ZeroDivisionError" in tool_outputs(good)[1]
    read_back = vf.WireTrace.model_validate(good.to_record())
    assert read_back.agent.runtime == good.agent.runtime
    assert read_back.agent.config.runtime == config


async def test_a_rollout_that_runs_out_of_time_is_scored_on_its_files(stored_source, model):
    class Begun(Area):
        async def setup(self, runtime):
            await runtime.write("shapes.py", b"def area(a, b): return a * b")

    url = model(("bash", {"command": "sleep 600"}))
    runner = agent(url, CellkeepConfig(**stored_source), timeout={"rollout": 2})
    trace = await runner.run(Begun(vf.TaskData(prompt="Wait.")))
    assert (trace.errors, trace.stop_condition, trace.reward) == ([], "agent_timeout", 1)


async def test_a_session_that_is_killed_has_an_error_and_no_score(model):
    url = model(WRITE, ("bash", {"command": "head -c 2G /dev/zero | tail; sleep 60"}))
    trace = await agent(url, CellkeepConfig()).run(task(resources={"memory": 0.3}))
    assert trace.has_error and trace.last_error.type == "SandboxError"
    assert "memory" in trace.last_error.message
    assert trace.rewards == {}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"image": "debian"}, "an image"),
        ({"resources": {"gpu": "A100"}}, "a GPU"),
        ({"network_block": ["blocked.invalid"]}, "blocked hosts"),
        ({"workdir": "/app"}, "writable"),
    ],
)
async def test_what_a_session_cannot_give_is_refused(model, data, cause):
    trace = await agent(model(), CellkeepConfig()).run(task(**data))
    assert trace.last_error.type == "SandboxError" and cause in trace.last_error.message


@pytest.fixture
def index(serve):
    """An index on loopback, with the harness's dependencies. They are fetched once."""
    folder = Path(sys.prefix, "harness-index")
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        needs = json.loads(re.search(r"dependencies = (.*)", CHAT_PROGRAM)[1])
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", draft, *needs], check=True)
        for wheel in list(draft.glob("*.whl")):
            project = re.sub(r"[_.]+", "-", wheel.name.partition("-")[0]).lower()
            os.renames(wheel, draft / project / wheel.name)
        draft.rename(folder)
    return serve(functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder))


async def test_uv_installs_the_harness_and_then_the_network_is_cut(model, index, tmp_path):
    venv.create(bare := tmp_path / "bare", symlinks=True)
    shutil.copy(Path(sys.executable).with_name("uv"), bare / "bin")
    fetch = f"python -c 'import urllib.request as web; web.urlopen(\"{index}\")'"
    url = model(WRITE, ("bash", {"command": fetch}))
    trace = await agent(url, CellkeepConfig(venv=bare, index=index)).run(task(network_allow=[]))
    assert (trace.errors, trace.reward) == ([], 1)
    assert "403" in tool_outputs(trace)[1]


TASKSET = """
import verifiers.v1 as vf
from cellkeep.verifiers import Rubric

class Double(vf.Task[vf.TaskData]):
    @vf.reward
    async def tests(self, trace):
        return await Rubric().grade({"test_list": ["assert double(2) == 4"]}, trace.last_reply, extract=True)

class Doubles(vf.Taskset[Double, vf.TasksetConfig]):
    def load(self):
        return [Double(vf.TaskData(prompt="Write double()."))]

__all__ = ["Doubles"]
"""


def test_vf_eval_knows_the_runtime(model, tmp_path):
    (tmp_path / "doubles.py").write_text(TASKSET)
    url = model(reply="Here:\n```python\ndef double(n): return 2 * n\n```")
    command = [Path(sys.executable).with_name("vf-eval"), "doubles", "--model", "scripted", "--no-push"]
    command += ["--client.base-url", url, "--client.api-key-var", "SCRIPTED_KEY"]
    command += ["--env.agent.runtime.type", "cellkeep", "--env.agent.runtime.memory", "1"]
    env = os.environ | {"PYTHONPATH": f"{ROOT / 'client'}:{tmp_path}"}
    subprocess.run(command, cwd=tmp_path, env=env, check=True)
    [episode] = map(json.loads, next(tmp_path.rglob("traces.jsonl")).read_text().splitlines())
    [trace] = episode["traces"]
    assert (trace["agent"]["runtime"]["type"], trace["rewards"]["tests"]["score"]) == ("cellkeep", 1)


def test_the_example_in_the_manual(model, monkeypatch):
    monkeypatch.setenv("MODEL_URL", model(WRITE))
    run_examples((ROOT / "docs/frameworks/verifiers.md").read_text())
