"""Inspect's sandbox "cellkeep", which gives each sample a session. docs/frameworks/inspect_ai.md has more."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, cast, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, model_validator

from cellkeep import AsyncSession, Source, errors
from cellkeep._compat import Unpack
from cellkeep._container import Container
from cellkeep._share import Share
from cellkeep._source import check_stored_source, server_of

__all__ = ["CellkeepConfig", "CellkeepSandbox"]

_FRAMEWORK = "inspect"


class CellkeepConfig(BaseModel, frozen=True, extra="allow"):
    """Its fields are those of cellkeep.Source."""

    if TYPE_CHECKING:

        def __init__(self, **source: Unpack[Source]) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _check(cls, options: dict[str, Any]) -> dict[str, Any]:
        return check_stored_source(options)

    def __hash__(self) -> int:
        return hash(frozenset(self.model_extra or ()))


def _source(config: SandboxEnvironmentConfigType | None) -> Source:
    # A config with no fields comes back from a log as an empty dict.
    if config and not isinstance(config, CellkeepConfig):
        raise ValueError(f"the cellkeep sandbox takes a CellkeepConfig and runs no image, so not {config!r}")
    return cast(Source, dict(config or {}))


@dataclasses.dataclass
class _Eval:
    """What an eval holds for one config: its supervisor, and the samples that are not cleaned up."""

    owned: contextlib.AsyncExitStack = dataclasses.field(default_factory=contextlib.AsyncExitStack)
    containers: set[Container] = dataclasses.field(default_factory=set)


# Inspect gives what `task_init` binds to the samples and the `task_cleanup` of the same config.
_eval: ContextVar[_Eval] = ContextVar("cellkeep_eval")


@contextlib.contextmanager
def _as_inspect_expects(path: str | None) -> Iterator[None]:
    try:
        yield
    except errors.BadRequest:
        raise
    except errors.Error as failure:
        if (builtin := failure.os_error()) is None or builtin.errno is None:
            raise SandboxUnavailableError(str(failure)) from failure
        # Inspect and its tests look for the system's own words.
        raise OSError(builtin.errno, os.strerror(builtin.errno), path) from failure


@sandboxenv(name="cellkeep")
class CellkeepSandbox(SandboxEnvironment):
    def __init__(self, container: Container) -> None:
        super().__init__()
        self._container = container

    @property
    def session(self) -> AsyncSession:
        return self._container.session

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return CellkeepConfig.model_validate(config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        state = _Eval()
        await state.owned.enter_async_context(Share(_source(config)))
        _eval.set(state)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        container = Container(_FRAMEWORK, _source(config), "each_run")
        _eval.get(_Eval()).containers.add(container)
        try:
            await container.open()
        except BaseException:
            await _close(container)
            raise
        return {"default": cls(container)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await _close(environment.as_type(CellkeepSandbox)._container)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        state = _eval.get(_Eval())
        async with state.owned:
            for container in state.containers:
                state.owned.push_async_callback(container.close, keep=not cleanup)
                if not cleanup:
                    is_kept = container.supervisor.pid is None or container.source.get("store")
                    fate = "is kept" if is_kept else "cannot be kept without a `store` or a `server`"
                    print(f"cellkeep: the session {container.name} {fate}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        if server_of({}) is None:
            raise SystemExit("cellkeep: set CELLKEEP_SERVER to the server, or use `cellkeep rm` on a store")
        async with Share({}) as supervisor:
            names = [info.session for info in await supervisor.sessions(labels={"framework": _FRAMEWORK})]
            if id is not None and id not in names:
                raise SystemExit(f"cellkeep: Inspect has no session {id!r} on that server")
            for name in names if id is None else [id]:
                await supervisor.delete(name)
                print(f"cellkeep: deleted {name}")

    def default_polling_interval(self) -> float:
        return 0.2

    def _check_user(self, user: str | None) -> None:
        if user is not None and user not in self._container.user:
            raise SandboxUserUnsupportedError(
                f"a cellkeep session has only the user {self._container.user[0]!r}, and not {user!r}"
            )

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        self._check_user(user)
        with _as_inspect_expects(cwd):
            finished = await self._container.run(
                cmd,
                cwd=cwd,
                env=env or {},
                limit=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                stdin=input.encode() if isinstance(input, str) else input or b"",
                timeout=timeout,
            )
        if isinstance(finished.failure, PermissionError):
            raise finished.failure
        if finished.timed_out:
            output = finished.stdout + finished.stderr
            raise SandboxTimeoutError(f"Command timed out after {timeout} seconds", output, reason="command")
        if finished.truncated:
            output = finished.stdout + finished.stderr
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, output)
        return ExecResult(finished.exit_code == 0, finished.exit_code, finished.stdout, finished.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        self._check_user(user)
        with _as_inspect_expects(file):
            await self._container.write_file(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        self._check_user(user)
        with _as_inspect_expects(file):
            try:
                async with self._container.checked():
                    data = await self.session.read_file(
                        file, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
                    )
            except errors.TooLarge:
                raise OutputLimitExceededError(
                    SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None
                ) from None
        return data.decode() if text else data


async def _close(container: Container) -> None:
    with anyio.CancelScope(shield=True):
        await container.close()
    _eval.get(_Eval()).containers.discard(container)
