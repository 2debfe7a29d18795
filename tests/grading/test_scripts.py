"""How a script's output is compared, and what each of its tests scores."""

import pytest

from support.rpc import refusal

ADD = {"inputs": ["1 2", "3 4", "5 6"], "outputs": ["3", "7", "11"]}


@pytest.mark.parametrize(
    ("expected", "output", "by_tokens", "by_tolerance"),
    [
        ("1 2\n3\n", " 1\n2\t3", True, True),
        ("1 2", "1 2 3", False, False),
        ("1 2", "12", False, False),
        ("1", "", False, False),
        ("yes", "YES", False, False),
        ("1.500000", "1.5", False, True),
        ("4.000000", "4", False, True),
        ("0.333333", "0.333334", False, True),
        ("0.333333", "0.333335", False, False),
        ("0.0", "-1e-7", False, True),
        ("2000000000.0", "2000000900", False, True),
        ("2000000000.0", "2000009000", False, False),
        ("0.5", "nan", False, False),
        ("0.5", "0x.8", False, False),
        ("0.0", ".", False, False),
        ("1.0", "1e", False, False),
        ("1e5000", "inf", False, False),
        ("1e5000", "2e5000", False, False),
        ("1e5000", "5", False, False),
        ("nan inf", "nan inf", True, True),
        ("inf", "Infinity", False, False),
        ("7", "+07.00", False, True),
        ("7", "7.0000001", False, True),
        ("7", "-7", False, False),
        ("0", "-0", False, True),
        ("1000000007", "1000000008", False, False),
        ("1000000007", "1000000008.0", False, False),
        ("1000000007", "1.000000008e9", False, False),
        (str(10**30 + 1), str(10**30), False, False),
        (str(10**30 + 1), "1e30", False, False),
    ],
)
def test_tokens_and_tolerance(grade, expected, output, by_tokens, by_tolerance):
    case = {"stdin": "", "stdout": expected}, f"print({output!r})"
    assert not grade(*case, compare="lines")["passed"] or expected == output
    assert grade(*case, compare="tokens")["passed"] == by_tokens
    assert grade(*case, tolerance=1e-6)["passed"] == by_tolerance


def test_all_tests(grade):
    solution = "a, b = map(int, input().split())\nassert a != 3, 'three'\nprint(a + b)"
    assert grade(ADD, solution).keys() == {"passed", "result", "kind", "usage"}
    verdict = grade(ADD, solution, all_tests=True)
    assert (verdict["kind"], verdict["result"]) == ("exception", "failed: AssertionError: three (test 2)")
    assert verdict["score"] == pytest.approx(2 / 3)
    assert verdict["tests"] == [
        {"name": "test 1", "passed": True, "kind": "passed"},
        {"name": "test 2", "passed": False, "kind": "exception"},
        {"name": "test 3", "passed": True, "kind": "passed"},
    ]
    second = grade(ADD, solution, all_tests=True, details=True)["tests"][1]
    assert second["message"] == "AssertionError: three (test 2)" and second["seconds"] > 0


def test_failed_tests_get_ten_timeouts(grade):
    def kinds(loops):
        problem = {"inputs": ["loop"] * loops + ["end"], "outputs": [""] * (loops + 1)}
        verdict = grade(problem, "x = input()\nwhile x == 'loop': pass", all_tests=True, timeout=0.1)
        return [test["kind"] for test in verdict["tests"]]

    assert kinds(9) == ["timeout"] * 9 + ["passed"]
    assert kinds(10) == ["timeout"] * 11


def test_a_problem_has_its_own_timeout(grade):
    burn = "import time\nwhile time.process_time() < 0.4: pass"
    problem = {"stdin": "", "stdout": ""}
    assert grade(problem | {"timeout": 5}, burn, timeout=0.1)["passed"]
    assert grade(problem | {"timeout": 0.1}, burn, timeout=5)["kind"] == "timeout"


SPLIT = {
    "inputs": ["4", "6"],
    "outputs": ["1 3", "1 5"],
    "special_judge": True,
    "judge": "def judge(stdin, expected, output):\n"
    "    a, b = map(int, output.split())\n"
    "    return a + b == int(stdin) == sum(map(int, expected.split()))",
}


@pytest.mark.parametrize(
    ("solution", "kinds"),
    [
        ("print(0, input())", ["passed", "passed"]),
        ("print(2, 2)", ["passed", "wrong_answer"]),
        ("print('what the judge cannot read')", ["wrong_answer", "wrong_answer"]),
        ("n = input(); print(0, n); exit(n == '4')", ["exit", "passed"]),
    ],
)
def test_a_judge_takes_the_place_of_the_comparison(grade, solution, kinds):
    assert [test["kind"] for test in grade(SPLIT, solution, all_tests=True)["tests"]] == kinds
    assert grade(SPLIT, solution)["passed"] == (kinds == ["passed", "passed"])


def test_an_async_judge_is_awaited(grade):
    problem = SPLIT | {"judge": "async def judge(stdin, expected, output): return 'yes' in output"}
    assert [grade(problem, f"print({word!r})")["passed"] for word in ("yes", "no")] == [True, False]


def test_a_judge_that_an_output_ends_fails_only_that_test(grade):
    problem = SPLIT | {"judge": "import os\ndef judge(stdin, *_): return stdin == '6' or os._exit(0)"}
    assert [test["passed"] for test in grade(problem, "", all_tests=True)["tests"]] == [False, True]
    problem = SPLIT | {"judge": "def judge(*_): raise SystemExit(0)"}
    assert not grade(problem, "")["passed"]


@pytest.mark.parametrize(
    "source", ["def judge(:", "def check(*_): return True", "def judge(*_): return False, 'why'"]
)
def test_a_broken_judge_is_the_problems_fault(grade, source):
    error = refusal(grade, SPLIT | {"judge": source}, "print(2, 2)")
    assert error.code == "bad_params" and "the problem's judge" in error.message
