"""Keeps an object that the test made from being both true and false.

`cart and cart.total == 5` gives the cart if that is false, and whatever checks the outcome asks it again.
Such an object may change with no action of the test's, as a cache does with time. So its truth is not kept
as a result's is (see contents.py), but it may not change once an `and` or an `or` has gone by it.
"""

import _ast

from _cellkeep import clean_builtins
from _cellkeep.grade import find, references, test_frames
from _cellkeep.grade.contents import standing_answers
from _cellkeep.grade.names import walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

clean_builtins.protect(globals())


def _may_give_an_operand(file: str, line: int) -> bool:
    """The condition of an `if` or a `while` is asked once, and its value goes nowhere."""
    statements = find("_cellkeep.grade.exits").statements_at(file, line)
    simple = [statement for statement in statements if not hasattr(statement, "body")]
    return not statements or any(isinstance(node, _ast.BoolOp) for node in walk(simple))


def steady(ours: object, question: "Callable[[], Any]") -> "Any":
    """Gives the answer to `question`, which is the object's truth or its length."""
    key = references.numbers[id(ours)], "truth"
    with references.proxy.turn:
        was_true, places = standing_answers().get(key, (None, set()))
        answer = question()
        if bool(answer) is not was_true:
            if any(_may_give_an_operand(*place) for place in places):
                raise AssertionError(f"a {type(ours).__name__} of the solution's was both true and false")
            places = set()
        if (frame := next(test_frames(), None)) is not None:
            places.add((frame.f_code.co_filename, frame.f_lineno))
        references.proxy.answers[key] = bool(answer), places
    return answer
