"""DSPy's modules, with a scripted model."""

import asyncio
import copy

import dspy
import pytest
from dspy.utils.dummies import DummyLM

from cellkeep.dspy import CellkeepFactory, CellkeepInterpreter
from support import ROOT
from support.examples import examples, run_examples


def steps(*codes):
    return [{"plan": "Next.", "code": code} for code in codes]


def outputs(prediction):
    return [step["output"] for step in prediction.trajectory]


def test_rlm_works_through_errors_a_timeout_and_a_crash(source):
    def price(item: str) -> int:
        return {"tea": 3, "cake": 4}[item]

    model = DummyLM(
        [
            *steps(
                "total = sum(map(price, order.split()))\nopen('bill', 'w').write(str(total))\nprint(total)",
                "price('caviar')",
                "total +",
                "tip = 1\nwhile True: pass",
                "import os\ntotal = 0\nos.abort()",
                "print(llm_query('Is that dear?'))",
            ),
            {"verdict": "cheap"},
            *steps("SUBMIT(total)", "SUBMIT('much', [])", "SUBMIT(total + tip, lines=[open('bill').read()])"),
        ]
    )
    with CellkeepFactory(execution_timeout=2, **source) as factory, dspy.context(lm=model):
        rlm = dspy.RLM("order -> total: int, lines: list[str]", tools=[price], interpreter_factory=factory)
        result = rlm(order="tea cake")
    assert (result.total, result.lines) == (8, ["7"])
    expected = ["7", "KeyError", "SyntaxError", "kept", "undone", "cheap", "'lines'", "Type Error", "FINAL"]
    for output, words in zip(outputs(result), expected, strict=True):
        assert words in output
    assert factory.execution_instructions in model.history[0]["messages"][0]["content"]


def test_typed_values_and_sub_agents_outlive_a_crash(source):
    model = DummyLM(
        [
            *steps(
                "ask = dspy.Predict('question -> answer')\nprint(type(start).__name__)",
                "import os; os.abort()",
                "word = ask(question='Say a word.').answer",
            ),
            {"answer": "four"},
            *steps("SUBMIT(dspy.Code(code=start.code + word))"),
        ]
    )
    with CellkeepFactory(**source) as factory, dspy.context(lm=model):
        signature = dspy.Signature("start: Code -> end: Code", custom_types={"Code": dspy.Code})
        result = dspy.RLM(signature, max_iters=4, interpreter_factory=factory)(start=dspy.Code(code="x = "))
    assert outputs(result)[0] == "Code"
    assert "FINAL" in outputs(result)[-1], outputs(result)
    assert result.end.code == "x = four"


def test_a_nested_rlm_has_a_session_of_its_own(source):
    outer = "secret = 1\nSUBMIT(dspy.RLM('question -> answer')(question='?').answer)"
    model = DummyLM(steps(outer, "SUBMIT(str('secret' in globals()))"))
    with CellkeepFactory(**source) as factory, dspy.context(lm=model, interpreter_factory=factory):
        assert dspy.RLM("question -> answer", max_iters=1)(question="?").answer == "False"


def test_flex(source):
    with CellkeepFactory(**source) as factory, dspy.context(lm=DummyLM([{"answer": "blue"}])):
        assert dspy.Flex("question -> answer", interpreter_factory=factory)(question="Sky?").answer == "blue"


def test_the_class_is_a_factory_and_async_tools_work():
    async def double(n: int) -> int:
        return 2 * n

    rlm = dspy.RLM("n: int -> answer: int", tools=[double], interpreter_factory=CellkeepInterpreter)
    with dspy.context(lm=DummyLM(steps("SUBMIT(double(n))"))):
        assert asyncio.run(rlm.acall(n=21)).answer == 42


def test_copies_and_threads_share_one_supervisor(tmp_path):
    def stores() -> int:
        return len(list(tmp_path.glob("cellkeep-*")))

    with pytest.MonkeyPatch.context() as patch, CellkeepFactory() as factory:
        patch.setattr("tempfile.tempdir", str(tmp_path))
        rlm = dspy.RLM("n: int -> answer: int", tools=[stores], interpreter_factory=factory)
        with dspy.context(lm=DummyLM(steps("SUBMIT(n * stores())") * 8)):
            results = dspy.Parallel(num_threads=4)([(copy.deepcopy(rlm), {"n": n}) for n in range(8)])
    assert [result.answer for result in results] == list(range(8))
    assert stores() == 0


def test_a_pool(source):
    with CellkeepFactory(**source) as factory, dspy.context(lm=DummyLM(steps("SUBMIT('yes')"))):
        pool = dspy.InterpreterPool(factory)
        assert dspy.RLM("question -> answer", interpreter_factory=pool)(question="?").answer == "yes"
        pool.close()


def test_the_manual():
    page = (ROOT / "docs/frameworks/dspy.md").read_text()
    assert examples(page)
    run_examples(page)
