"""`CodeAgent(executor=CellkeepExecutor())`: the agent's code runs in a session, and its tools run here."""

import contextlib
import functools
import inspect
import io
import pickle
import tempfile
from collections.abc import Callable
from typing import Any, Unpack

import PIL.Image
from smolagents.agent_types import AgentImage
from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
from smolagents.utils import truncate_content

from cellkeep import Options, Result, RunFailed, Session, Supervisor, _plain, _smolagents_session
from cellkeep._smolagents_session import _AgentTool


def _outbound(value: object) -> object:
    """A pickle goes only into the session, which can run what it likes as it is."""
    if isinstance(value, AgentImage):
        value = value.to_raw()
    try:
        _plain.encode(value)
    except TypeError:
        return _AgentTool.PICKLE, pickle.dumps(value)
    return value


def _inbound(value: Any) -> Any:
    if type(value) is tuple and value[:1] == (_AgentTool.IMAGE,):
        return PIL.Image.open(io.BytesIO(value[1]), formats=["PNG"])
    if type(value) is dict:
        return {key: _inbound(item) for key, item in value.items()}
    return type(value)(map(_inbound, value)) if type(value) in (list, tuple) else value


def _logs(result: Result) -> str:
    notes = [
        f"Note: `{lost.name}` will not outlive a timeout or crash: {lost.reason}\n" for lost in result.lost
    ]
    return str(truncate_content("".join([result.stdout, result.stderr, *notes])))


class CellkeepExecutor(PythonExecutor):  # type: ignore[misc]
    """Works in `session`, which stays the caller's, or else starts a supervisor with a store of its own."""

    def __init__(
        self, session: Session | None = None, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> None:
        if session is not None and options:
            raise TypeError(f"{', '.join(options)} cannot apply to a session that is already open")
        self.timeout = timeout
        # CodeAgent looks here for what a failed step printed.
        self.state = {"_print_outputs": ""}
        self._functions: dict[str, Callable[..., object]] = {}
        self._answers: list[object] = []
        with contextlib.ExitStack() as owned:
            if session is None:
                store = owned.enter_context(tempfile.TemporaryDirectory(prefix="cellkeep-"))
                session = owned.enter_context(Supervisor(store, **options)).open()
            session.run(inspect.getsource(_smolagents_session), filename="<tools>").check()
            self._owned = owned.pop_all()
        self.session = session

    def _use_tool(self, name: str, tool: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        value = tool(*_inbound(args), **_inbound(kwargs))
        if name != "final_answer":
            return _outbound(value)
        self._answers.append(value)
        return None

    def send_tools(self, tools: dict[str, Callable[..., object]]) -> None:
        self._functions = {
            f"_host_{name}": functools.partial(self._use_tool, name, tool) for name, tool in tools.items()
        }
        code = "".join(f"{name} = _AgentTool({name!r}, _host_{name})\n" for name in tools)
        self.session.run(code, functions=self._functions).check()

    def send_variables(self, variables: dict[str, Any]) -> None:
        if variables:
            code = (
                "globals().update({k: _AgentTool.unpack(v) for k, v in globals().pop('_variables').items()})"
            )
            self.session.run(
                code, inputs={"_variables": {k: _outbound(v) for k, v in variables.items()}}
            ).check()

    def __call__(self, code_action: str) -> CodeOutput:
        self._answers.clear()
        self.state["_print_outputs"] = ""
        result = self.session.run(code_action, functions=self._functions, timeout=self.timeout)
        logs = self.state["_print_outputs"] = _logs(result)
        if self._answers:
            return CodeOutput(output=self._answers[0], logs=logs, is_final_answer=True)
        if not result.ok:
            undone = "\nThis step was undone: variables and files are as they were before it."
            raise InterpreterError(str(RunFailed(result)) + (undone if result.state == "rolled_back" else ""))
        output = result.repr if result.value is None else result.value
        return CodeOutput(output=output, logs=logs, is_final_answer=False)

    def cleanup(self) -> None:
        self._owned.close()
