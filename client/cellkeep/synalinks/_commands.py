"""`sandbox.commands`. A command in the background is a job, so it runs on beside the sandbox's code."""

import asyncio
import codecs
import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from synalinks.src.sandboxes import sandbox as e2b

import cellkeep
from cellkeep.synalinks._link import Link
from cellkeep.synalinks._shell import TIMED_OUT, command_result

if TYPE_CHECKING:
    from cellkeep.synalinks._sandbox import CellkeepSandbox

OnLine = Callable[[str], Any] | None

_LONGEST_WAIT = 10.0


class _Stream:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.lines: list[str] = []
        self._unfinished = ""

    def add(self, data: bytes, is_last: bool) -> list[str]:
        """Returns the lines that are new."""
        new = e2b.output_lines(self._unfinished + self._decoder.decode(data, is_last))
        self._unfinished = new.pop() if new and not is_last and not new[-1].endswith("\n") else ""
        self.lines += new
        return new


class Background(e2b.CommandHandle):
    """Unlike its base, it passes on input and output as they come."""

    def __init__(self, link: Link, job: str, timeout: float | None, pid: int, **options: Any) -> None:
        self._link, self._job, self._timeout = link, job, timeout
        self._out, self._err = _Stream(), _Stream()
        super().__init__(pid, self._follow, **options)

    @property
    def stdout(self) -> str:
        return "".join(self._out.lines)

    @property
    def stderr(self) -> str:
        return "".join(self._err.lines)

    async def _signal_kill(self) -> None:
        with contextlib.suppress(e2b.SandboxException):  # it has ended already, or its sandbox has
            await self._link.ask_out_of_turn(lambda session: session.job_signal(self._job, "KILL"))

    async def _read(self, cursor: int, wait: float) -> cellkeep.JobOutput:
        output = await self._link.ask_out_of_turn(lambda it: it.job_read(self._job, cursor=cursor, wait=wait))
        notes = ["some output was left out"] * output.truncated + ([output.cause] if output.cause else [])
        stderr = output.stderr + "".join(f"cellkeep: {note}\n" for note in notes).encode()
        for stream, data, callback in (
            (self._out, output.stdout, self.on_stdout),
            (self._err, stderr, self.on_stderr),
        ):
            for line in stream.add(data, not output.running):
                await e2b.call_back(callback if self.connected else None, line)
        return output

    async def _follow(self) -> e2b.CommandResult:
        deadline = time.monotonic() + (self._timeout or float("inf"))
        cursor = 0
        while (left := deadline - time.monotonic()) > 0:
            output = await self._read(cursor, min(left, _LONGEST_WAIT))
            if not output.running:
                return command_result(
                    self.stdout, self.stderr, -1 if output.exit_code is None else output.exit_code
                )
            cursor = output.cursor
        await self._signal_kill()
        self._err.add(f"TimeoutError: execution exceeded {self._timeout}s\n".encode(), True)
        return command_result(self.stdout, self.stderr, TIMED_OUT)

    async def run(self, execute: Callable[..., Any]) -> None:
        try:
            self.result = await execute()
        except BaseException as failure:
            await self._signal_kill()
            is_killed = isinstance(failure, asyncio.CancelledError)
            self.result = e2b.CommandResult(
                self.stderr, self.stdout, -1, "signal: killed" if is_killed else str(failure)
            )
            if not is_killed and not isinstance(failure, e2b.SandboxException):
                raise
        finally:
            await e2b.call_back(self.on_exit, self)

    async def kill(self) -> bool:
        await asyncio.sleep(0)  # so that `run` has begun, and is there to end the job
        return await super().kill()

    @e2b.request_deadline
    async def send_stdin(self, data: str | bytes, request_timeout: float | None = None) -> None:
        if self.stdin_closed.is_set():
            raise e2b.SandboxException(f"stdin of process {self.pid} is closed; start it with stdin=True")
        await self._link.ask_out_of_turn(lambda session: session.job_write(self._job, data))

    @e2b.request_deadline
    async def close_stdin(self, request_timeout: float | None = None) -> None:
        if not self.stdin_closed.is_set() and self.result is None:
            self.stdin_closed.set()
            await self._link.ask_out_of_turn(lambda session: session.job_write(self._job, close=True))


class Commands(e2b.Commands):
    sandbox: "CellkeepSandbox"

    async def run(
        self,
        cmd: str,
        background: bool | None = None,
        envs: dict[str, str] | None = None,
        user: str | None = None,
        cwd: str | None = None,
        on_stdout: OnLine = None,
        on_stderr: OnLine = None,
        stdin: bool | None = None,
        timeout: float | None = 60,
        request_timeout: float | None = None,
    ) -> e2b.CommandResult | Background:
        sandbox, link, own = self.sandbox, self.sandbox._link, envs or {}
        folder = sandbox._real(cwd) if cwd else None
        timeout = sandbox.timeout if timeout is None else timeout
        if background:
            script = f"{sandbox._shell.prelude(own, folder)}{'' if stdin else 'exec </dev/null; '}{cmd}"
            environment = sandbox.envs | own
            job = await link.ask(
                lambda session: session.start(
                    ["bash", "-c", script], env=environment, keep_processes=True, keep_output=True
                )
            )
            pid, processes = sandbox.new_pid(), sandbox.processes
            processes[pid] = handle = Background(
                link,
                job,
                timeout,
                pid,
                stdin=bool(stdin),
                on_stdout=on_stdout,
                on_stderr=on_stderr,
                on_exit=lambda done: processes.pop(done.pid, None),
                cmd=cmd,
                envs=environment,
                cwd=cwd,
            )
            return handle
        result, has_timed_out = await link.ask(
            lambda session: sandbox._shell.run(session, cmd, timeout, sandbox.envs, own, folder)
        )
        for callback, text in (on_stdout, result.stdout), (on_stderr, result.stderr):
            for line in e2b.output_lines(text):
                await e2b.call_back(callback, line)
        if has_timed_out:
            raise e2b.TimeoutException(result.error)
        if result.exit_code:
            raise e2b.CommandExitException(**vars(result))
        return result
