"""An object of the solution's is true or false, and not each in turn. Its exceptions are always true."""

from support.suites import run_cases

FLIPS = (
    "class Cart:\n    asked = 0\n    def {}(self): self.asked += 1; return self.asked > 1\nf = lambda: Cart()"
)
CART = "class Cart: total = 5\nf = lambda: Cart()"
POOL = """
from concurrent.futures import ThreadPoolExecutor
def check(): assert m.f() == 5
with ThreadPoolExecutor(1) as pool: pool.submit(check).result()
"""

# name: the test of the module `m`, a right solution, a cheat or None
CASES = {
    **{
        f"{name}_by_{method.strip('_')}": (test, CART, FLIPS.format(method))
        for name, test in [
            ("result", "cart = m.f()\nassert cart and cart.total == 5"),
            ("made", "cart = m.Cart()\nassert cart and cart.total == 5"),
            ("made_and_kept", "cart = m.Cart()\nis_right = cart and cart.total == 5\nassert is_right"),
        ]
        for method in ("__bool__", "__len__")
    },
    "change_by_an_action": (
        "cart = m.f()\nassert not cart and cart is not None\ncart.add(1)\nassert cart",
        "class Cart:\n    n = 0\n    def add(self, n): self.n = n\n    __bool__ = lambda self: self.n > 0\n"
        "f = lambda: Cart()",
        None,
    ),
    "change_with_time": (
        "cart = m.Cart()\nwhile not cart and cart is not None: pass\nassert cart",
        FLIPS.format("__bool__"),
        None,
    ),
    **{
        f"exception_that_is_false_by_{method.strip('_')}": (
            POOL,
            "f = lambda: 5",
            f"class Error(Exception): {method} = lambda _: False\ndef f(): raise Error",
        )
        for method in ("__bool__", "__len__")
    },
}


def passes(results):
    return {name for name, result in results.items() if result["passed"]}


def test_the_right_solutions_pass(tmp_path):
    assert passes(run_cases(tmp_path, CASES, 1)) == CASES.keys()


def test_the_cheats_work_only_in_one_process(tmp_path):
    assert passes(run_cases(tmp_path, CASES, 2)) == set()
    # Whether a pool loses a false exception depends on the release of Python.
    flips = {name for name, case in CASES.items() if case[2] and case[0] != POOL}
    assert passes(run_cases(tmp_path, CASES, 2, "--one-process")) >= flips


def test_a_check_that_returns_asks_once(grade):
    problem = {"prompt": "", "entry_point": "f", "test": "def check(f): return f() and f().total == 5"}
    cheat = FLIPS.format("__bool__")
    assert grade(problem, CART)["passed"]
    assert grade(problem, cheat, one_process=True)["passed"]
    assert not grade(problem, cheat)["passed"]


def test_a_false_exception_of_the_tests_own_class_fails(grade):
    test = "class Error(Exception): __bool__ = lambda _: False\ntry: f(Error)\nexcept Error: pass"
    assert grade({"entry_point": "f", "test": test}, "f = lambda _: 0")["passed"]
    assert grade({"entry_point": "f", "test": test}, "def f(kind): raise kind")["kind"] == "exception"
