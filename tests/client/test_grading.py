import asyncio

import msgpack
import pytest

import cellkeep

PROBLEM = {
    "task_id": "double",
    "prompt": "def double(n):\n",
    "entry_point": "double",
    "test": "def check(candidate):\n    assert candidate(21) == 42\n",
}


def test_one_sample(supervisor):
    assert supervisor.grade(PROBLEM, "    return 2 * n").result == "passed"
    assert not supervisor.grade(PROBLEM, {"solution": "def double(n): return n"}).passed
    assert supervisor.grade(PROBLEM, "    while True: pass", timeout=0.2).result == "timed out"
    with pytest.raises(cellkeep.BadRequest):
        supervisor.grade({"task_id": "bare"}, "    return 1")


def test_a_batch_keeps_its_order_across_event_loops(store):
    supervisor = cellkeep.AsyncSupervisor(store)
    for _ in range(2):
        pairs = ((PROBLEM, f"    return {n % 3} * n") for n in range(12))
        verdicts = asyncio.run(supervisor.grade_batch(pairs, concurrency=5))
        assert [verdict.passed for verdict in verdicts] == [n % 3 == 2 for n in range(12)]
    asyncio.run(supervisor.close())


def test_a_batch_is_pipelined_and_bounded(impostor):
    held = []

    def grade(number, params):
        held.append(impostor.reply(number, {"result": params["sample"]["completion"]}))
        return b"".join(held.pop() for _ in range(4)) if len(held) == 4 else b""

    impostor.methods["grade"] = grade
    verdicts = impostor.supervisor.grade_batch([(PROBLEM, text) for text in "abcdefgh"], concurrency=4)
    assert "".join(verdict.result for verdict in verdicts) == "abcdefgh"


def test_a_fault_of_the_sandbox_is_never_a_verdict(impostor):
    fault = {"code": "worker_failed", "message": "no worker"}
    impostor.methods["grade"] = lambda number, _: msgpack.packb([1, number, fault, None])
    with pytest.raises(cellkeep.WorkerFailed, match="pair 0"):
        impostor.supervisor.grade_batch([(PROBLEM, "")] * 9, concurrency=2)
    impostor.supervisor.hello()
    assert [method for _, method, _ in impostor.requests].count("grade") == 2
