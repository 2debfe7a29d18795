"""`CodeAgent(executor=CellkeepExecutor())`: the agent's code runs in a session, and its tools run here."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import io
import keyword
import math
import pickle
import tempfile
import tokenize
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from smolagents.agent_types import AgentImage
from smolagents.local_python_executor import (
    BASE_PYTHON_TOOLS,
    DEFAULT_MAX_LEN_OUTPUT,
    CodeOutput,
    InterpreterError,
    PythonExecutor,
)
from smolagents.utils import truncate_content

from cellkeep import Options, Result, RunFailed, Session, Supervisor, _plain, _smolagents_session
from cellkeep._smolagents_session import _AgentTool
from cellkeep._smolagents_values import rebuild

if TYPE_CHECKING:
    from typing_extensions import Unpack

# What smolagents' own executor offers without an import, and Python does not.
_MATH_NAMES = [name for name in BASE_PYTHON_TOOLS if hasattr(math, name) and not hasattr(builtins, name)]
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "//=", "%=", "**=", "@=", "&=", "|=", "^=", "<<=", ">>="}


def _outbound(value: object) -> object:
    """A pickle goes only into the session, which can run what it likes as it is."""
    if isinstance(value, AgentImage):
        value = value.to_raw()
    try:
        _plain.encode(value)
    except TypeError:
        return _AgentTool.PICKLE, pickle.dumps(value)
    return value


def _with_output(code: str) -> str:
    """To smolagents, a step that ends by assigning to a name has that value as its output.

    This reads tokens only, as a session's code could crash the parser.
    """
    last: list[tokenize.TokenInfo] = []
    line: list[tokenize.TokenInfo] = []
    try:
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            if token.type == tokenize.NEWLINE:
                last, line = line or last, []
            elif token.type not in (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT):
                line.append(token)
    except (tokenize.TokenError, SyntaxError, ValueError):
        return code
    words = [token.string for token in last]
    if len(words) < 3 or last[0].start[1] > 0 or words[1] not in _ASSIGNMENTS or ";" in words:
        return code
    return f"{code}\n{words[0]}" if words[0].isidentifier() and not keyword.iskeyword(words[0]) else code


def _logs(result: Result, max_length: int) -> str:
    notes = [
        f"Note: `{lost.name}` will not outlive a timeout or crash: {lost.reason}\n" for lost in result.lost
    ]
    return str(truncate_content("".join([result.stdout, result.stderr, *notes]), max_length))


class CellkeepExecutor(PythonExecutor):  # type: ignore[misc]
    """Works in `session`, which stays the caller's, or else starts a supervisor with a store of its own."""

    def __init__(
        self,
        session: Session | None = None,
        *,
        timeout: float | None = None,
        max_print_outputs_length: int | None = None,
        additional_functions: dict[str, Callable[..., object]] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if session is not None and options:
            raise TypeError(f"{', '.join(options)} cannot apply to a session that is already open")
        self.timeout = timeout
        self.max_print_outputs_length = (
            DEFAULT_MAX_LEN_OUTPUT if max_print_outputs_length is None else max_print_outputs_length
        )
        self.additional_functions = additional_functions or {}
        # CodeAgent looks here for what a failed step printed.
        self.state = {"_print_outputs": ""}
        self._functions: dict[str, Callable[..., object]] = {}
        self._answers: list[object] = []
        with contextlib.ExitStack() as owned:
            if session is None:
                store = owned.enter_context(tempfile.TemporaryDirectory(prefix="cellkeep-"))
                session = owned.enter_context(Supervisor(store, **options)).open()
            source = f"{inspect.getsource(_smolagents_session)}\n_AgentTool.offer_math({_MATH_NAMES})\n"
            session.run(source, filename="<tools>").check()
            self._owned = owned.pop_all()
        self.session = session

    def _use_tool(self, name: str, tool: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        value = tool(*rebuild(args), **rebuild(kwargs))
        if name != "final_answer":
            return _outbound(value)
        self._answers.append(value)
        return None

    def send_tools(self, tools: dict[str, Callable[..., object]]) -> None:
        tools = {**tools, **self.additional_functions}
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
        result = self.session.run(_with_output(code_action), functions=self._functions, timeout=self.timeout)
        logs = self.state["_print_outputs"] = _logs(result, self.max_print_outputs_length)
        if self._answers:
            return CodeOutput(output=self._answers[0], logs=logs, is_final_answer=True)
        if not result.ok:
            undone = "\nThis step was undone: variables and files are as they were before it."
            raise InterpreterError(str(RunFailed(result)) + (undone if result.state == "rolled_back" else ""))
        output = result.repr if result.value is None else result.value
        return CodeOutput(output=output, logs=logs, is_final_answer=False)

    def cleanup(self) -> None:
        self._owned.close()
