import os

import numpy as np
import PIL.Image
import pytest
from smolagents import ChatMessage, CodeAgent, Model, tool

from cellkeep.smolagents import CellkeepExecutor


class Scripted(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, messages, **_):
        return ChatMessage(role="assistant", content=f"Thought: next.\n<code>\n{next(self.steps)}\n</code>")


def agent(*steps, tools=(), executor=None, **options):
    executor = executor or CellkeepExecutor(timeout=60)
    return CodeAgent(list(tools), Scripted(*steps), executor=executor, verbosity_level=-1, **options)


def test_an_agent_uses_a_tool_survives_a_loop_and_answers():
    callers = []

    @tool
    def price(item: str) -> int:
        """The price of an item.

        Args:
            item: Its name.
        """
        callers.append(os.getpid())
        return {"tea": 3, "cake": 4}[item]

    steps = [
        "def total(*items):\n    return sum(price(item=item) for item in items)\n"
        "bill = total('tea', 'cake')\nbill",
        "bill = 0\nprint('looping')\nwhile True: pass",
        "total('caviar')",
        "try:\n    final_answer(bill * total('tea', 'tea'))\nexcept Exception:\n    pass\nprice('tea')",
    ]
    with agent(*steps, tools=[price], executor=CellkeepExecutor(timeout=2)) as shopper:
        assert shopper.run("Add up the bill.") == 42
    first, loop, mistake, _ = shopper.memory.steps[1:]
    assert first.observations.endswith("7")
    assert "looping" in loop.observations
    assert "TimeoutError" in loop.error.message and "undone" in loop.error.message
    assert "KeyError" in mistake.error.message
    assert callers == [os.getpid()] * 5


def test_arrays_and_images_cross(session):
    step = "final_answer({'sum': numbers.sum(), 'image': image.rotate(90, expand=True), 'other': range(2)})"
    arguments = {"numbers": np.arange(4), "image": PIL.Image.new("RGB", (4, 2))}
    with agent(step, executor=CellkeepExecutor(session)) as painter:
        answer = painter.run("Turn it.", additional_args=arguments)
    assert (answer["sum"], answer["image"].size, answer["other"]) == (6, (2, 4), "range(0, 2)")
    assert session.run("image.size").value == (4, 2)
    with pytest.raises(TypeError, match="preload"):
        CellkeepExecutor(session, preload=["numpy"])


def test_a_managed_agent_is_a_tool():
    with (
        agent("final_answer('forty-two')", name="sage", description="Knows.") as sage,
        agent("final_answer(sage(task='What is it?'))", managed_agents=[sage]) as manager,
    ):
        assert "forty-two" in manager.run("Ask.")
