import pytest
import verifiers.v1 as vf
from verifiers.v1.errors import SandboxError, TaskError

from cellkeep.verifiers import Rubric

pytestmark = pytest.mark.anyio

HALF = {"test_list": ["assert half(2) == 1", "assert half(3) == 1.5"]}
RULES = """
import os
def exact(reply, answer): return reply == answer
def several(): return {"style": 0.5, "length": 1}
def raises(): raise KeyError("oops")
def crashes(): os.abort()
def loops():
    while True: pass
def nothing(): pass
def nan(): return float("nan")
"""


@pytest.fixture
def paths(packages):
    (packages / "rules.py").write_text(RULES)
    return [packages]


async def test_the_grader_scores_replies(stored_source):
    async with Rubric(**stored_source) as rubric:
        assert await rubric.grade(HALF, "def half(n): return n / 2") == 1
        assert await rubric.grade(HALF, "def half(n): return n // 2") == 0
        assert await rubric.grade(HALF, "def half(n): return n // 2", all_tests=True) == 0.5
        assert await rubric.grade(HALF, "while True: pass", timeout=0.2) == 0
        with pytest.raises(TaskError, match="no score"):
            await rubric.grade({}, "x = 1")


async def test_a_function_gives_a_score_or_an_error(stored_source, paths):
    causes = {
        "raises": "oops",
        "crashes": "Abort|signal",
        "loops": "Timeout",
        "nothing": "None",
        "nan": "nan",
        "absent": "absent",
    }
    async with Rubric(**stored_source) as rubric:
        assert await rubric.call("rules:exact", ["a"], {"answer": "a"}, paths=paths) == 1
        assert await rubric.call("rules:several", paths=paths) == {"style": 0.5, "length": 1}
        for name, cause in causes.items():
            with pytest.raises(TaskError, match=rf"(?s)^rules:{name} .*({cause})"):
                await rubric.call(f"rules:{name}", paths=paths, timeout=1)


async def test_a_fault_of_the_sandbox_leaves_the_trace_unscored(tmp_path):
    class Half(vf.Task):
        @vf.reward
        async def tests(self):
            return await Rubric(server=tmp_path / "gone").grade(HALF, "def half(n): return n / 2")

    task = Half(vf.TaskData(prompt="Halve."))
    agent = vf.AgentInfo(config=vf.AgentConfig())
    trace = vf.Trace(task=vf.TraceTask(type="Half", data=task.data), agent=agent)
    with pytest.raises(SandboxError, match="cannot connect"):
        await task.score(trace)
    assert trace.rewards == {"tests": None}
