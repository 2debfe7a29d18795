"""A shell that keeps its folder and its exported variables from one command to the next.

No process lasts, since a fork or a snapshot could not hold one. Each command gets a new bash, which reports
its state on standard error as it begins and as it ends. The difference is kept here, and given to the next.
"""

import dataclasses
import posixpath
import re
import shlex
import uuid
from collections.abc import Mapping

from synalinks.src.sandboxes import sandbox as e2b

import cellkeep
from cellkeep.synalinks import _runs

TIMED_OUT = 124
_BASH_OWN = {"_", "PWD", "OLDPWD", "SHLVL"}
# The trap is for `exit`, and the last call for a command that has set a trap of its own.
_SCRIPT = """\
exec {{__report}}>&2
__report() {{ builtin printf '{mark}<%s\\0' "$PWD"; /usr/bin/env -0; builtin printf '{mark}>'; }} >&$__report
__report; {prelude}__report
trap '{{ set +x; }} 2>/dev/null; __report' EXIT
eval -- {command}
{{ __status=$?; set +x; }} 2>/dev/null; __report; exit $__status
"""


def _check_names(envs: Mapping[str, object]) -> None:
    for name in envs:
        if not (name.isascii() and name.isidentifier()):
            raise e2b.InvalidArgumentException(f"invalid environment variable {name!r}")


def _parse(report: str) -> tuple[str, dict[str, str]]:
    cwd, *pairs = report.split("\0")
    variables = {name: value for name, _, value in (pair.partition("=") for pair in pairs)}
    names = {name for name in variables.keys() - _BASH_OWN if name.isascii() and name.isidentifier()}
    return cwd, {name: variables[name] for name in names}


@dataclasses.dataclass
class Shell:
    cwd: str = "."  # relative to the workspace, if it is in there
    exported: dict[str, str | None] = dataclasses.field(default_factory=dict)  # None has been unset

    def prelude(self, envs: Mapping[str, str], cwd: str | None) -> str:
        """The commands that bring a new bash to this state. `envs` and `cwd` go before it."""
        _check_names({**self.exported, **envs})
        steps = [
            f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
            for name, value in self.exported.items()
            if name not in envs
        ]
        # The shell's own folder may have been removed, which must not fail every later command.
        steps.append(f"cd -- {shlex.quote(self.cwd)}" if cwd is None else f"cd -- {shlex.quote(cwd)} || exit")
        return "".join(f"{step}; " for step in steps)

    def _keep(self, reports: list[str]) -> None:
        (workspace, _), (_, before), *_, (cwd, after) = map(_parse, reports)
        is_inside = f"{cwd}/".startswith(f"{workspace}/")
        self.cwd = posixpath.relpath(cwd, workspace) if is_inside else cwd
        self.exported = self.exported | {
            name: after.get(name)
            for name in before.keys() | after.keys()
            if before.get(name) != after.get(name)
        }

    def run(
        self,
        session: cellkeep.Session,
        command: str,
        timeout: float,
        defaults: Mapping[str, str],
        envs: Mapping[str, str],
        cwd: str | None,
    ) -> tuple[e2b.CommandResult, bool]:
        """Also says whether it timed out. A command that has `envs` or a `cwd` leaves the shell as it was."""
        mark = uuid.uuid4().hex
        script = _SCRIPT.format(mark=mark, prelude=self.prelude(envs, cwd), command=shlex.quote(command))
        # As input, since an argument holds only 128 KiB.
        argv = ["bash", "-c", 'eval -- "$(cat)"']
        result = _runs.within(
            timeout,
            lambda seconds: session.exec(
                argv, stdin=script, env={**defaults, **envs}, timeout=seconds, on_timeout="interrupt"
            ),
        )
        parts = re.split(f"{mark}<(.*?){mark}>", result.stderr, flags=re.DOTALL)
        if len(reports := parts[1::2]) > 2 and not envs and cwd is None and result.state != "rolled_back":
            self._keep(reports)
        stderr = _runs.stderr_of(result, "".join(parts[::2]))
        code = result.exit_code or 0
        if result.status not in ("ok", "exit") and (error := _runs.execution_of(result).error) is not None:
            stderr += f"{error.name}: {error.value}\n"
            code = TIMED_OUT if result.status == "timeout" else code or 1
        return command_result(result.stdout, stderr, code), result.status == "timeout"


def command_result(stdout: str, stderr: str, code: int) -> e2b.CommandResult:
    error = stderr.strip().rpartition("\n")[2] or f"process exited with code {code}"
    return e2b.CommandResult(stderr, stdout, code, error if code else None)
