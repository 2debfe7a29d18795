"""`dspy.configure(interpreter_factory=CellkeepFactory())`: DSPy's code runs in sessions, its tools here."""

import asyncio
import contextlib
import functools
import gc
import inspect
import keyword
import logging
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput
from dspy.utils import callback
from pydantic_core import PydanticSerializationError, to_jsonable_python

from cellkeep import _plain, errors
from cellkeep._blocking import Session, Supervisor
from cellkeep._compat import Self, Unpack
from cellkeep._share import Share, close_when_forgotten
from cellkeep._source import Source, open_session
from cellkeep.results import Result

__all__ = ["CellkeepFactory", "CellkeepInterpreter"]

F = TypeVar("F", bound=Callable[..., Any])

_log = logging.getLogger("cellkeep")

# This runs before each step, since the last may have replaced SUBMIT or a stream. SUBMIT ends the step with
# an exception that `except Exception` lets through. Like JSON, it takes a Counter for a dict. The value
# says whether the session has imported DSPy.
_PRELUDE = """
class _Submitted(BaseException):
    pass

def SUBMIT(*args, **kwargs):
    '''Gives the final outputs, and ends the step.'''
    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return [plain(item) for item in value] if isinstance(value, (list, tuple)) else value
    _submit(*plain(args), **plain(kwargs))
    raise _Submitted

exec("import sys; sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__", {})
"dspy.primitives.sandbox_guest" in __import__("sys").modules
"""
_RESERVED = {"SUBMIT", "_Submitted", "_submit", "__builtins__"}
_SYNTAX_ERRORS = {"SyntaxError", "IndentationError", "TabError"}
_INSTRUCTIONS = (
    "Code runs in CPython, in a sandbox. Variables, imports and files persist between steps. Host tools and "
    "SUBMIT are global functions, whose arguments must be plain data: numbers, strings, lists, dicts."
)


def _with_callbacks(method: F) -> F:
    return cast(Callable[[F], F], callback.with_callbacks)(method)


def _check_names(what: str, names: Iterable[object], taken: Iterable[str]) -> None:
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name) or name in taken:
            raise CodeInterpreterError(f"{name!r} cannot name {what}: it is taken, or is no identifier")


def _outbound(value: object) -> object:
    """Plain data goes as it is, and the rest as DSPy's own interpreter sends it."""
    try:
        try:
            _plain.encode(value)
        except TypeError:
            return to_jsonable_python(value)
    except (ValueError, PydanticSerializationError) as failure:
        raise CodeInterpreterError(f"a value cannot go into the session: {failure}") from None
    return value


async def _wait_for(awaitable: Awaitable[object]) -> object:
    return await awaitable


_collecting = threading.local()
gc.callbacks.append(lambda phase, _: setattr(_collecting, "now", phase == "start"))


class CellkeepInterpreter:
    """A `dspy.CodeInterpreter` with a session of its own, which `shutdown` deletes.

    It uses `supervisor`, which stays the caller's, or else the one that `source` describes.
    """

    execution_instructions = _INSTRUCTIONS

    def __init__(
        self,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        output_fields: list[dict[str, Any]] | None = None,
        *,
        execution_timeout: float | None = None,
        callbacks: Iterable[callback.BaseCallback] = (),
        supervisor: Supervisor | None = None,
        **source: Unpack[Source],
    ) -> None:
        if supervisor is not None and source:
            raise TypeError(f"{', '.join(source)} cannot apply to a supervisor that is running")
        if execution_timeout is not None and execution_timeout <= 0:
            raise ValueError("execution_timeout must be positive")
        self.tools = dict(tools or {})
        self.output_fields = output_fields
        self.execution_timeout = execution_timeout
        self.callbacks = list(callbacks)
        self._supervisor = supervisor
        self._source = source
        self._session: Session | None = None
        self._owned = contextlib.ExitStack()
        self._has_ended = False
        self._starting = threading.Lock()
        self._executing = threading.Lock()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _end(self) -> None:
        self._has_ended, self._session = True, None
        self._owned.close()

    @contextlib.contextmanager
    def _ending_at_faults(self) -> Iterator[None]:
        try:
            yield
        except errors.Error as failure:
            if not isinstance(failure, errors.BadRequest | errors.Overloaded):  # after those, nothing has run
                with contextlib.suppress(errors.Error):
                    self._end()
            raise CodeInterpreterError(f"cellkeep: {failure}") from failure

    @_with_callbacks
    def start(self) -> None:
        with self._starting, self._ending_at_faults(), contextlib.ExitStack() as owned:
            if self._has_ended:
                raise CodeInterpreterError("the interpreter has been shut down")
            if self._session is None:
                supervisor = self._supervisor or owned.enter_context(Share(self._source))
                # No snapshot can hold what DSPy sets up inside its own modules, but a page image does.
                session = open_session(supervisor, self._source, "dspy", exact="always")
                owned.callback(_delete, session)
                self._owned.enter_context(owned.pop_all())
                self._owned.callback(close_when_forgotten(self, self._owned.close))
                self._session = session

    @_with_callbacks
    def shutdown(self) -> None:
        # InterpreterPool calls this from a finalizer, where no reply can be waited for.
        if getattr(_collecting, "now", False):
            threading.Thread(target=self._shut_down, name="cellkeep-close", daemon=False).start()
        else:
            self._shut_down()

    def _shut_down(self) -> None:
        with self._starting:
            self._end()

    @_with_callbacks
    def invoke_tool(self, tool_name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Runs on a thread of its own, so there is no event loop in the way."""
        value = self.tools[tool_name](*args, **kwargs)
        return asyncio.run(_wait_for(value)) if inspect.isawaitable(value) else value

    @_with_callbacks
    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        """Returns a `FinalOutput` after SUBMIT, or else the last expression's value, or else the output."""
        _check_names("a tool", self.tools, _RESERVED)
        _check_names("a variable", variables or {}, _RESERVED | self.tools.keys())
        inputs = {name: _outbound(value) for name, value in (variables or {}).items()}
        if not self._executing.acquire(blocking=False):
            raise CodeInterpreterError("the interpreter is already executing code")
        try:
            while (session := self._session) is None:
                self.start()
            with self._ending_at_faults():
                return _Step(self, session).run(code, inputs)
        finally:
            self._executing.release()

    __call__ = execute


def _delete(session: Session) -> None:
    with contextlib.suppress(errors.UnknownSession, errors.Disconnected):
        session.delete()


class _Step:
    """One `execute`, with what its host functions find out."""

    def __init__(self, interpreter: CellkeepInterpreter, session: Session) -> None:
        self._interpreter = interpreter
        self._session = session
        self._submitted: FinalOutput | None = None
        self._interruption: BaseException | None = None
        names = [field["name"] for field in interpreter.output_fields or [{"name": "output"}]]
        _check_names("an output field", names, ())
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self._outputs = inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def _submit(self, /, *args: object, **kwargs: object) -> None:
        try:
            self._submitted = FinalOutput(dict(self._outputs.bind(*args, **kwargs).arguments))
        except TypeError as failure:
            raise TypeError(f"SUBMIT{self._outputs}: {failure}") from None

    def _use_tool(self, name: str, /, *args: object, **kwargs: object) -> object:
        try:
            return _outbound(self._interpreter.invoke_tool(name, list(args), kwargs))
        except BaseException as failure:
            if not isinstance(failure, Exception):  # a cancellation is for our caller, not for the code
                self._interruption = failure
                self._session.cancel(interrupt=True)
            raise

    def _prepare(self) -> list[str]:
        """Says what was lost, if the session had to be restored."""
        result = self._session.run(_PRELUDE).check()
        if result.restored_from != "snapshot":
            return []
        if result.value:
            raise errors.SnapshotError("the session was restored, and has lost DSPy's link to the host")
        return [f"`{lost.name}` is lost: {lost.reason}" for lost in result.lost]

    def _describe_failure(self, result: Result) -> str:
        error = result.error
        lines = [f"SystemExit: {result.exit_code}" if error is None else f"{error.type}: {error.message}"]
        if result.state == "rolled_back":
            lines += ["This step was undone.", *result.warnings, *self._prepare()]
        return "\n".join(lines)

    def run(self, code: str, inputs: Mapping[str, object]) -> object:
        if losses := self._prepare():
            raise CodeExecutionError(
                "\n".join(["The session was restored, so this step did not run.", *losses])
            )
        tools = {name: functools.partial(self._use_tool, name) for name in self._interpreter.tools}
        result = self._session.run(
            code,
            inputs=inputs,
            functions={**tools, "_submit": self._submit},
            timeout=self._interpreter.execution_timeout,
            on_timeout="interrupt",
        )
        for warning in result.warnings:
            _log.warning("%s: %s", self._session.name, warning)
        if self._interruption is not None:
            raise self._interruption
        error_type = result.error and result.error.type
        if error_type == "_Submitted" and self._submitted is not None:
            return self._submitted
        if result.status != "ok":
            raise (SyntaxError if error_type in _SYNTAX_ERRORS else CodeExecutionError)(
                self._describe_failure(result)
            )
        if result.repr is not None:
            return result.repr if result.value is None else result.value
        cut = "\n[cellkeep: the rest of the output was dropped]" if result.truncated else ""
        return (result.stdout + result.stderr).rstrip("\n") + cut or None


class CellkeepFactory:
    """An `interpreter_factory` whose interpreters share one supervisor, until `close` or exit."""

    execution_instructions = _INSTRUCTIONS

    def __init__(self, *, execution_timeout: float | None = None, **source: Unpack[Source]) -> None:
        self.execution_timeout = execution_timeout
        self._share = Share(source)
        self._lock = threading.Lock()
        self._interpreters: weakref.WeakSet[CellkeepInterpreter] = weakref.WeakSet()

    def __call__(self) -> CellkeepInterpreter:
        interpreter = CellkeepInterpreter(execution_timeout=self.execution_timeout, **self._share.source)
        with self._lock:
            try:
                self._share.get()  # so that the supervisor lasts from one interpreter to the next
            except errors.Error as failure:
                raise CodeInterpreterError(f"cellkeep: {failure}") from failure
            self._interpreters.add(interpreter)
        return interpreter

    def close(self) -> None:
        """Shuts down the interpreters that are left, too."""
        with self._lock:
            for interpreter in list(self._interpreters):
                interpreter.shutdown()
            with contextlib.suppress(errors.Disconnected):
                self._share.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object) -> Self:
        """DSPy's optimisers copy programs, and the copies share this."""
        return self
