"""asyncio: event loops, with their timers, futures and tasks.

A task is started again on its coroutine. Its first step meets the future that it was waiting for, which
behaves as on any other step, so the coroutine notices nothing.
"""

import asyncio
import gc
import sys

import _cellkeep_snapshot as native

from _cellkeep import shield
from _cellkeep.rules import CannotSave, Recipe, descriptors, keeper, report_lost, rule
from _cellkeep.rules.layouts import Layout
from _cellkeep.rules.parts import blank, require, with_fields

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _cellkeep.snapshot.table import Call

shield.protect(globals())

_Future, _Task = native.lookup("_asyncio", "Future"), native.lookup("_asyncio", "Task")
_LOOP_SETTINGS = (
    "_exception_handler",
    "_task_factory",
    "_debug",
    "slow_callback_duration",
    "_default_executor",
)
_AWAITER = Layout("future:O")

_unstarted: "dict[int, tuple[Any, ...]]" = {}


def _stepped_task(callback: object) -> "Any":
    """The task that a callback would resume, if that is all that it does."""
    name = getattr(callback, "__name__", type(callback).__name__)
    return getattr(callback, "__self__", None) if name in ("task_wakeup", "TaskStepMethWrapper") else None


def _tasks_in_turn(loop: "Any") -> list[object]:
    ready = [task for handle in loop._ready if (task := _stepped_task(handle._callback)) is not None]
    waiting = asyncio.all_tasks(loop).difference(ready)
    return [*sorted(waiting, key=lambda task: (len(task.get_name()), task.get_name())), *ready]


@rule("asyncio.selector_events.BaseSelectorEventLoop", subclasses=True)
def save_loop(loop: "Any") -> Recipe:
    recipe = Recipe(type(loop))
    if loop.is_closed():
        return recipe.then(type(loop).close)
    for end in loop._ssock, loop._csock:
        descriptors.disregard(end.fileno())
    if loop.is_running():
        raise CannotSave("it is running in another thread")
    if len(loop._selector.get_map()) > 1 or loop._signal_handlers:
        report_lost(".readers", "asyncio callbacks", "it no longer watches any descriptor or signal")
    recipe.then(native.set_fields, {name: getattr(loop, name) for name in _LOOP_SETTINGS})
    ready = [handle for handle in loop._ready if _stepped_task(handle._callback) is None]
    return recipe.then(resume_loop, ready, loop._scheduled, _tasks_in_turn(loop))


def resume_loop(loop: "Any", ready: list[object], timers: list[object], tasks: list[object]) -> None:
    """The tasks start once their coroutines are whole."""
    loop._ready.extend(ready)
    loop._scheduled = timers
    native.defer(loop, _start_tasks, tasks)


@rule("asyncio.events.TimerHandle")
def save_timer(timer: "Any") -> Recipe:
    """The next process may have another monotonic clock, so it goes by the wall clock."""
    return with_fields(timer).then(shift_timer, _clock_offset())


def _clock_offset() -> float:
    return round(float(native.lookup("time", "time")() - native.lookup("time", "monotonic")()), 2)


def shift_timer(timer: "Any", offset: float) -> None:
    timer._when += offset - _clock_offset()


def _outcome(future: "Any") -> "tuple[Any, ...]":
    if future.cancelled():
        return _Future.cancel, future._cancel_message
    if future._exception is not None:
        return _Future.set_exception, future._exception
    return _Future.set_result, future._result


@rule("_asyncio.Future", subclasses=True)
def save_future(future: "Any") -> Recipe:
    recipe = Recipe(blank, type(future)).fields_of(future)
    callbacks = [pair for pair in future._callbacks or () if _stepped_task(pair[0]) is None]
    if not isinstance(future, _Task):
        recipe.then(begin_future, future.get_loop(), callbacks)
    elif future.done():
        recipe.then(begin_future, future.get_loop(), []).then(_Task.set_name, future.get_name())
    else:
        context = next((part for part in gc.get_referents(future) if type(part).__name__ == "Context"), None)
        options = {"loop": future.get_loop(), "name": future.get_name(), "context": context}
        return recipe.then(prepare_task, future.get_coro(), options, callbacks, future._must_cancel)
    return recipe.then(finish_future, *_outcome(future)) if future.done() else recipe


def begin_future(future: "Any", loop: object, callbacks: "list[Any]") -> None:
    require(loop)
    _Future.__init__(future, loop=loop)
    for callback, context in callbacks:
        _Future.add_done_callback(future, callback, context=context)


def finish_future(future: "Any", finish: "Any", outcome: object) -> None:
    finish(future, outcome)
    future._log_traceback = False


def prepare_task(task: "Any", coroutine: object, options: "dict[str, Any]", *rest: object) -> None:
    require(coroutine, options["loop"])
    _unstarted[id(task)] = coroutine, options, *rest


def _start_tasks(_: object, tasks: "list[Any]") -> None:
    for task in tasks:
        if id(task) in _unstarted:
            coroutine, options, callbacks, must_cancel = _unstarted.pop(id(task))
            _Task.__init__(task, coroutine, **options)
            for callback, context in callbacks:
                task.add_done_callback(callback, context=context)
            if must_cancel:
                task.cancel()


@rule("_asyncio.FutureIter")
def save_awaiter(awaiter: object) -> Recipe:
    futures = [part for part in gc.get_referents(awaiter) if isinstance(part, _Future)]
    if not futures:
        raise CannotSave("it has finished")
    return Recipe(new_awaiter).then(fill_awaiter, *futures)


def new_awaiter() -> object:
    """Its own future may be a task that has yet to start."""
    future = blank(_Future)
    _Future.__init__(future, loop=_Idle())
    return _Future.__await__(future)


class _Idle:
    def get_debug(self) -> bool:
        return False


def fill_awaiter(awaiter: object, future: object) -> None:
    require(future)
    _AWAITER.set(awaiter, future=future)


def _policy_state() -> "Any":
    return getattr(vars(asyncio.events)["_event_loop_policy"], "_local", None)


@keeper("the event loop", "asyncio")
def keep_loops(_: object) -> "Call | None":
    """The current one, and the one that top-level `await` runs on."""
    current = getattr(_policy_state(), "_loop", None)
    awaiting = getattr(sys.modules.get("_cellkeep.awaiting"), "_loop", None)
    return None if current is None and awaiting is None else (set_loops, current, awaiting)


def set_loops(current: "Any", awaiting: object) -> None:
    require(current, awaiting)
    if current is not None:
        asyncio.set_event_loop(current)
    if awaiting is not None:
        native.lookup("_cellkeep.awaiting")._loop = awaiting
