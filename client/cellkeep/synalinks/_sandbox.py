"""CellkeepSandbox itself: synalinks' `Sandbox` interface, over one session."""

import asyncio
import base64
import copy
import dataclasses
import io
import json
import uuid
from collections.abc import Callable, Mapping
from typing import Any, Self, Unpack

from synalinks.src.sandboxes import sandbox as e2b
from synalinks.src.sandboxes.mirage_sandbox import MirageSandbox
from synalinks.src.saving.object_registration import register_synalinks_serializable
from synalinks.src.utils.egress_utils import make_egress_tool
from synalinks.src.utils.python_utils import class_method_variant

import cellkeep
from cellkeep._share import Share
from cellkeep.synalinks import _branches, _calls, _paths, _runs
from cellkeep.synalinks._commands import Commands
from cellkeep.synalinks._files import Files
from cellkeep.synalinks._link import Link, translated
from cellkeep.synalinks._settings import Options, Settings
from cellkeep.synalinks._shell import Shell

Functions = Mapping[str, Callable[..., Any]]

_FORMAT = 1
_DEFAULT_CONTEXT = e2b.Context(id="default", language="python", cwd="/")


def _check_language(language: str | None) -> None:
    if language not in (None, "python", "python3"):
        raise e2b.InvalidArgumentException(
            f"language {language!r} is not supported: this sandbox runs Python"
        )


def _start(settings: Settings, snapshot: bytes | None = None) -> tuple[Link, cellkeep.Base]:
    """A new session, and the generation from which its changes count."""

    def fill(session: cellkeep.Session) -> cellkeep.Base:
        if snapshot is not None:
            # Into an open session, so that its limits and hosts hold while the snapshot is restored.
            _runs.warn(_runs.notes(link.supervisor.import_(session.name, snapshot).opened))
        else:
            _runs.install(session)
            if workdir := settings.options.get("workdir"):
                _runs.warn(session.upload(workdir, skip_links=True).warnings)
        return _pin(session)

    with translated():
        link = Link(Share(settings.source), settings.open)
    return link, _first(link, fill)


def _pin(session: cellkeep.Session) -> cellkeep.Base:
    session.pin(generation := session.history()[-1].generation)
    return cellkeep.Base(session.name, generation)


def _first(link: Link, work: Callable[[cellkeep.Session], cellkeep.Base]) -> cellkeep.Base:
    try:
        return link.block(work)
    except BaseException:
        link.close()
        raise


@register_synalinks_serializable(package="cellkeep")
class CellkeepSandbox(e2b.Sandbox):
    """Runs an agent's code and commands in a session, which is erased when this is killed or dropped."""

    filesystem_class = Files
    commands_class = Commands
    confine = require_confinement = True
    description = (
        "Code runs in a real, confined Python 3 interpreter (CPython), with the standard library and the "
        "installed packages. Variables, imports, functions and classes persist across runs, also after an "
        "error or a timeout. Use `print(...)` for output; the value of a snippet's last expression is also "
        "captured (end with a `result` expression to return it). Tools bound to the sandbox are global "
        "functions: call them directly, `result = tool_name(...)`. Code starts in the workspace, which the "
        "file tools show as `/`: their `/data/a.txt` is `open('data/a.txt')` in code, with no leading slash. "
        "The host's files are hidden. Reach the network only through a bound tool such as `http_fetch`, or "
        "if you have been told that a host is allowed."
    )

    # The model gets the very tools that it knows. They need only `read_text`, `write`, `walk_files`, `files`.
    list_files = MirageSandbox.list_files
    read_file = MirageSandbox.read_file
    read_image = MirageSandbox.read_image
    read_audio = MirageSandbox.read_audio
    write_file = MirageSandbox.write_file
    edit_file = MirageSandbox.edit_file
    search_files = MirageSandbox.search_files
    run_python_file = MirageSandbox.run_python_file
    changes = MirageSandbox.changes

    def __init__(
        self,
        timeout: float = e2b.DEFAULT_TIMEOUT,
        name: str | None = None,
        *,
        external_functions: Functions | None = None,
        **options: Unpack[Options],
    ) -> None:
        settings = Settings(options)
        self._set_up(timeout, name, external_functions, settings, *_start(settings))

    def _set_up(
        self,
        timeout: float,
        name: str | None,
        functions: Functions | None,
        settings: Settings,
        link: Link,
        base: cellkeep.Base,
    ) -> None:
        self._adopt(link, base)
        super().__init__(timeout, name, external_functions=dict(functions or {}))
        self._settings = settings
        self.workdir = settings.options.get("workdir")
        if (hosts := settings.options.get("allowed_hosts")) is not None:
            block_private = settings.options.get("block_private_egress", True)
            self.functions.setdefault("http_fetch", make_egress_tool(hosts, self.timeout, block_private))

    def _adopt(self, link: Link, base: cellkeep.Base) -> None:
        link.belong_to(self)
        self._link, self._base = link, base
        self._parent: str | None = None
        self._shell = Shell()
        self._contexts = {_DEFAULT_CONTEXT.id: _DEFAULT_CONTEXT}

    def _real(self, path: str) -> str:
        return _paths.real(path, self._shell.cwd)

    # Its life.

    @classmethod
    def network_options(cls, allow_internet_access: bool | None, network: Any) -> dict[str, Any]:
        return MirageSandbox.network_options(allow_internet_access, network)

    def granted_capabilities(self) -> dict[str, Any]:
        """What the code can reach, under MirageSandbox's keys."""
        isolation = self._link.block(lambda _: self._link.supervisor.hello()).isolation
        options, proxied = self._settings.options, self._settings.proxy_hosts
        network: dict[str, Any] = {}
        if (allowed := options.get("allowed_hosts")) is not None:
            network["allowed_hosts"] = list(allowed)
        if proxied != []:
            index = [options["index"]] if "index" in options else []
            network["proxy_hosts"] = proxied or [*options.get("allow_host", ()), *index]
        return {
            "confined": True,
            "backend": isolation.tier,
            "require_confinement": True,
            "seccomp": "seccomp" in isolation.layers,
            "read_only_runtime": True,
            "network": {"mode": "allowlist" if network else "cut", **network},
            "host_runtimes": [],
            "tools": sorted(self.functions),
            "mounts": {"/": "EXEC"},
        }

    def reset(self) -> None:
        (old := self._link).check_can_block()
        old.check_open()
        self._adopt(*_start(self._settings))
        self.clear_history()
        old.close()

    def close(self) -> None:
        """As `kill`, for code that is not async."""
        self.killed = True
        self.live_sandboxes.pop(self.identifier, None)
        self._link.close()

    async def release(self) -> None:
        await asyncio.to_thread(self.close)

    aclose = release

    # Code.

    async def run_code(
        self,
        code: str,
        language: str | None = None,
        context: e2b.Context | None = None,
        on_stdout: Callable[[e2b.OutputMessage], Any] | None = None,
        on_stderr: Callable[[e2b.OutputMessage], Any] | None = None,
        on_result: Callable[[e2b.Result], Any] | None = None,
        on_error: Callable[[e2b.ExecutionError], Any] | None = None,
        envs: dict[str, str] | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        external_functions: Functions | None = None,
    ) -> e2b.Execution:
        if context is not None and language is not None:
            raise e2b.InvalidArgumentException("give a context or a language, but not both")
        _check_language(language)
        context = self._context(context or _DEFAULT_CONTEXT)
        request = {
            "code": code,
            "context": context.id,
            "cwd": _paths.real(context.cwd),
            "envs": self.envs | (envs or {}),
        }
        functions = {**self.functions, **(external_functions or {})}
        seconds = self.timeout if timeout is None else timeout
        result = await _runs.run(self._link, request, inputs or {}, functions, seconds)
        execution = self.record_run(code, _runs.execution_of(result))
        if result.status == "timeout":
            raise e2b.TimeoutException(f"Execution timed out: {execution.error and execution.error.value}")
        return await self.notify(execution, on_stdout, on_stderr, on_result, on_error)

    def _context(self, context: e2b.Context | str) -> e2b.Context:
        if (name := context if isinstance(context, str) else context.id) not in self._contexts:
            raise e2b.NotFoundException(f"Context {name} not found")
        return self._contexts[name]

    async def create_code_context(
        self, cwd: str | None = None, language: str | None = None, request_timeout: float | None = None
    ) -> e2b.Context:
        _check_language(language)
        context = e2b.Context(id=uuid.uuid4().hex, language="python", cwd=cwd or "/")
        self._contexts[context.id] = context
        return context

    async def list_code_contexts(self) -> list[e2b.Context]:
        return [*self._contexts.values()]

    async def restart_code_context(self, context: e2b.Context | str) -> None:
        await _runs.forget(self._link, self._context(context).id)

    async def remove_code_context(self, context: e2b.Context | str) -> None:
        if (name := self._context(context).id) == _DEFAULT_CONTEXT.id:
            raise e2b.InvalidArgumentException("The default context cannot be removed")
        await _runs.forget(self._link, name)
        del self._contexts[name]

    def virtual_root(self) -> str:
        """Where code finds what the file tools call `/`."""
        return _paths.WORKSPACE

    # The model's tools.

    async def run_bash(self, command: str) -> dict[str, Any]:
        """Run a bash command in the sandbox.

        Reach for this to run programs and pipelines; prefer the file tools for plain file operations. `cd`
        and `export` carry across calls. The shell starts in the workspace, which the file tools show as `/`:
        their `/src/main.py` is `src/main.py` here, with no leading slash.

        Args:
            command (str): The shell command line to execute.

        Returns:
            dict: `ok` (exit code 0), `stdout`, `stderr` and `exit_code`.
        """
        done, _ = await self._link.ask(
            lambda it: self._shell.run(it, command, self.timeout, self.envs, {}, None)
        )
        return {
            "ok": not done.exit_code,
            "stdout": done.stdout,
            "stderr": done.stderr,
            "exit_code": done.exit_code,
        }

    async def read_text(self, path: str) -> str | None:
        """None if it is no file that can be read."""
        try:
            return (await _calls.read_file(self._link, self._real(path))).decode(errors="replace")
        except e2b.TimeoutException:
            raise
        except OSError:
            return None

    async def write(self, path: str, data: str | bytes) -> str | None:
        """Returns the reason, if it fails."""
        try:
            await self.files.write(path, data)
        except e2b.TimeoutException:
            raise
        except (OSError, e2b.NotEnoughSpaceException, e2b.InvalidArgumentException) as failure:
            return str(failure)
        return None

    async def walk_files(self) -> list[str]:
        found = await _calls.list_files(self._link, ".", None)
        return sorted(_paths.virtual(one.path) for one in found if one.type != "directory")

    # Branches.

    def _fork(self, name: str | None) -> Self:
        link = Link(self._link.share.another(), lambda _: self._link.block(lambda session: session.fork()))
        child = type(self).__new__(type(self))
        child._set_up(self.timeout, name, self.functions, self._settings, link, _first(link, _pin))
        child._parent = self._link.session.name
        child._shell, child._contexts, child.envs = (
            copy.copy(self._shell),
            dict(self._contexts),
            dict(self.envs),
        )
        _runs.warn(_runs.notes(link.session.opened))
        return child

    @class_method_variant("class_fork")  # type: ignore[untyped-decorator]
    async def fork(
        self,
        timeout: int | None = None,
        count: int | None = None,
        *,
        name: str | None = None,
        confine: bool | None = None,
        **opts: object,
    ) -> list[Self | Exception]:
        """As in E2B, a fork that fails is its exception. `timeout` is how long the forks live."""
        if confine is False:
            _runs.warn(["a fork is always confined, whatever confine says"])
        name = name or (self.name and f"{self.name}_fork")
        children: list[Self | Exception] = []
        for index in range(count := count or 1):
            try:
                child = await asyncio.to_thread(self._fork, f"{name}_{index}" if name and count > 1 else name)
            except Exception as failure:
                children.append(failure)
            else:
                children.append(child)
                if timeout:
                    await child.set_timeout(timeout)
        return children

    def diff(self) -> dict[str, Any]:
        """What has changed since the sandbox was made, forked, loaded or reset."""
        return self._link.block(lambda session: _branches.diff(session, self._base))

    def patch(self, *, paths: list[str] | None = None) -> str:
        """The same changes, as `git apply` takes them."""
        real = None if paths is None else [*map(_paths.real, paths)]
        return self._link.block(lambda session: _branches.patch(session, self._base, real))

    def merge(
        self, other: e2b.Sandbox, *, paths: list[str] | None = None, force: bool = False, repl: bool = False
    ) -> dict[str, Any]:
        if not isinstance(other, CellkeepSandbox) or other._link.supervisor is not self._link.supervisor:
            raise e2b.InvalidArgumentException("only a CellkeepSandbox of the same supervisor can be merged")
        other._link.check_open()
        other._link.check_can_block()
        source, real = other._link.session, None if paths is None else [*map(_paths.real, paths)]
        # For a fork of ours, cellkeep knows the base, and what earlier merges have settled.
        base = None if other._parent == self._link.session.name else other._base
        merged = self._link.block(
            lambda it: it.merge(source, paths=real, force=force, variables=repl, base=base)
        )
        if repl:
            self._contexts = dict(other._contexts)
        return _branches.report(merged, force, repl)

    def save(self, path: str) -> dict[str, Any]:
        return self._link.block(lambda session: _branches.save(session, path))

    # Serialising.

    def get_config(self) -> dict[str, Any]:
        """The whole state, and the options but for those that can hold a secret."""
        snapshot = io.BytesIO()
        self._link.block(lambda session: session.export(snapshot))
        return {
            "format": _FORMAT,
            "timeout": self.timeout,
            "name": self.name,
            "options": self._settings.saved(),
            "history": self.history(),
            "shell": dataclasses.asdict(self._shell),
            "contexts": [dataclasses.asdict(context) for context in self._contexts.values()],
            "snapshot": base64.b64encode(snapshot.getbuffer()).decode(),
        }

    @classmethod
    def from_config(
        cls,
        config: dict[str, Any],
        *,
        external_functions: Functions | None = None,
        **options: Unpack[Options],
    ) -> Self:
        if config.get("format") != _FORMAT:
            raise e2b.InvalidArgumentException("this was not saved by this version of CellkeepSandbox")
        self = cls.__new__(cls)
        settings = Settings.loaded(config["options"], options)
        started = _start(settings, base64.b64decode(config["snapshot"]))
        self._set_up(config["timeout"], config["name"], external_functions, settings, *started)
        self.run_history = [dict(entry) for entry in config["history"]]
        self._shell = Shell(**config["shell"])
        self._contexts = {fields["id"]: e2b.Context(**fields) for fields in config["contexts"]}
        return self

    def dump(self) -> bytes:
        return json.dumps(self.get_config()).encode()

    @classmethod
    def load(cls, data: bytes, **options: Any) -> Self:
        """`options` are the constructor's, and take the place of those that were saved."""
        config = json.loads(data)
        config |= {name: options.pop(name) for name in ("timeout", "name") if name in options}
        return cls.from_config(config, **options)
