"""Runs a snippet through `_inside.py`, and gives its result the shape that synalinks has from E2B."""

import base64
import importlib.resources
import json
import uuid
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import dill
from synalinks.src.sandboxes import sandbox as e2b
from synalinks.src.sandboxes.charts import deserialize_chart

import cellkeep
from cellkeep.synalinks._calls import Calls
from cellkeep.synalinks._link import Link

_INSIDE = "__import__('_synalinks')"
_INSTALL = """
import sys
sys.modules["_synalinks"] = module = type(sys)("_synalinks")
exec(compile(source, "<synalinks>", "exec"), vars(module))
del sys, module, source
"""
_NO_LIMIT = 1e8  # the longest timeout that there is
_LARGE_INPUTS = 32 << 20
_FURTHER_FIELDS = ("is_main_result", "json", "data", "chart")
_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


def install(session: cellkeep.Session) -> None:
    source = importlib.resources.files("cellkeep.synalinks").joinpath("_inside.py").read_text("utf-8")
    session.run(_INSTALL, inputs={"source": source}).check()


async def forget(link: Link, context: str) -> None:
    warn(notes(await link.ask(lambda session: session.run(f"{_INSIDE}.forget({context!r})").check())))


def notes(reply: cellkeep.Result | cellkeep.Opened | cellkeep.Saved) -> list[str]:
    return [*(f"lost {one.name} ({one.type}): {one.reason}" for one in reply.lost), *reply.warnings]


def warn(texts: list[str]) -> None:
    for text in texts:
        warnings.warn(f"cellkeep: {text}", RuntimeWarning, stacklevel=3)


def stderr_of(result: cellkeep.Result, printed: str) -> str:
    """The model reads what the code printed, and then what cellkeep has to say."""
    said = notes(result) + ["the middle of the output was left out"] * result.truncated
    gap = "\n" if said and printed and not printed.endswith("\n") else ""
    return printed + gap + "".join(f"cellkeep: {text}\n" for text in said)


def within(timeout: float, run: Callable[[float | None], cellkeep.Result]) -> cellkeep.Result:
    """0 is no limit. synalinks asks for minutes by default, which a server may refuse before it begins."""
    try:
        return run(timeout or _NO_LIMIT)
    except cellkeep.Forbidden as refusal:
        result = run(None)
        warn([f"{refusal}, so that limit applies"])
        return result


async def run(
    link: Link,
    request: Mapping[str, object],
    inputs: Mapping[str, Any],
    functions: Mapping[str, Callable[..., Any]],
    timeout: float,
) -> cellkeep.Result:
    """`request` has the other arguments of `_inside._run`."""
    # Plain data needs no dill in the session. With `recurse`, a function brings the globals that it uses.
    pickled: bytes = dill.dumps(dict(inputs), recurse=True)

    def work(session: cellkeep.Session) -> cellkeep.Result:
        sent: bytes | str = pickled
        if len(pickled) > _LARGE_INPUTS:
            session.write_file(sent := f".inputs-{uuid.uuid4().hex}", pickled)
        return within(
            timeout,
            lambda seconds: session.run(
                f"{_INSIDE}.run()",
                inputs={"_synalinks_request": {**request, "inputs": sent, "functions": list(functions)}},
                functions={"_synalinks_call": calls.call, "_synalinks_answer": calls.answer},
                timeout=seconds,
                on_timeout="interrupt",
                notebook=True,
            ),
        )

    with Calls(link, functions) as calls:
        return await link.ask(work)


def _result(forms: Mapping[str, Any], further: Mapping[str, str]) -> e2b.Result:
    forms = {kind: base64.b64encode(it).decode() if type(it) is bytes else it for kind, it in forms.items()}
    fields = {name: json.loads(further[name]) for name in _FURTHER_FIELDS if name in further}
    fields |= {_FIELDS[kind]: form for kind, form in forms.items() if kind in _FIELDS}
    text = str(fields.get("text", ""))
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":  # E2B shows a string without its quotes
        fields["text"] = text[1:-1]
    fields["chart"] = deserialize_chart(fields.get("chart"))
    return e2b.Result(**fields, extra={kind: forms[kind] for kind in forms.keys() - _FIELDS.keys()} or None)


def _results(outputs: list[cellkeep.Output]) -> list[e2b.Result]:
    results = []
    further: dict[str, str] = {}
    for forms in (output.data or {} for output in outputs if output.type == "display"):
        if "synalinks/fields" not in forms:
            results.append(_result(forms, further))
        further = forms.get("synalinks/fields", {})
    return results


def _error(result: cellkeep.Result) -> e2b.ExecutionError | None:
    if result.status == "ok":
        return None if result.value is None else e2b.ExecutionError(*map(str, result.value))
    failure = result.error or cellkeep.Failure("SandboxError", f"exit code {result.exit_code}", "")
    message = failure.message
    if result.state == "rolled_back":
        message += " (variables and files are as they were before this run)"
    if result.status == "timeout":
        return e2b.ExecutionError("TimeoutError", message, "")
    return e2b.ExecutionError(failure.type, message, failure.traceback)


def execution_of(result: cellkeep.Result) -> e2b.Execution:
    stderr = stderr_of(result, result.stderr)
    logs = e2b.Logs([result.stdout] if result.stdout else [], [stderr] if stderr else [])
    try:
        return e2b.Execution(_results(result.outputs or []), logs, _error(result))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as failure:
        # The code can display anything, and a chart's fields are its own choice.
        return e2b.Execution(
            [], logs, e2b.ExecutionError("SandboxError", f"a malformed result: {failure!r}", "")
        )
