"""A session for each rollout."""

import asyncio
import contextlib
import hashlib
import posixpath
from collections.abc import AsyncIterator, Iterator

from verifiers.v1.errors import SandboxError
from verifiers.v1.runtimes import ProgramResult, Runtime, RuntimeProcess

from cellkeep import AsyncSession, AsyncSupervisor, errors
from cellkeep._container import STDERR, STDOUT, Container, Interrupted, Process
from cellkeep._plain import MIB
from cellkeep._share import Share
from cellkeep._source import server_of
from cellkeep.verifiers._config import CellkeepConfig, CellkeepRuntimeInfo
from cellkeep.verifiers._ports import Ports

# The most of a stream that the host holds.
_MAX_OUTPUT = 64 * MIB
# It fails unless this Python has all that a script's inline metadata asks for. Extras are left to uv.
_HAS_DEPENDENCIES = """
import importlib.metadata, platform, re, sys, tomllib
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
block = re.search(r"(?ms)^# /// script$(.*?)^# ///$", open(sys.argv[1]).read())[1]
metadata = tomllib.loads(re.sub("(?m)^# ?", "", block))
assert "tool" not in metadata
assert platform.python_version() in SpecifierSet(metadata.get("requires-python", ""))
for need in map(Requirement, metadata.get("dependencies", [])):
    if need.marker is None or need.marker.evaluate():
        assert not need.extras and not need.url and importlib.metadata.version(need.name) in need.specifier
"""


class CellkeepRuntime(Runtime):
    info: CellkeepRuntimeInfo

    def __init__(self, config: CellkeepConfig, name: str | None = None) -> None:
        super().__init__(name)
        self.config = config
        self.info = CellkeepRuntimeInfo(**config.model_dump())
        # A rollback is an error whatever it goes back to, so nothing is saved until the grader needs it.
        self._container = Container("verifiers", config.source(), "manual")
        self._ports = Ports(self._container)
        self._is_provided: dict[str, bool] = {}
        self._interruption: Interrupted | None = None
        self._is_open = False

    @property
    def session(self) -> AsyncSession:
        return self._container.session

    @property
    def supervisor(self) -> AsyncSupervisor:
        return self._container.supervisor

    @contextlib.contextmanager
    def _boundary(self, what: str) -> Iterator[None]:
        """An interruption fails all later use, as verifiers passes over some errors and then scores."""
        try:
            if self._interruption is not None:
                raise self._interruption
            yield
        except (errors.Error, OSError) as failure:
            if isinstance(failure, Interrupted):
                self._interruption = failure
            raise SandboxError(f"{what}: {failure}") from failure

    async def check(self) -> None:
        """Raises SandboxError if the session has lost anything."""
        with self._boundary("cellkeep"):
            await self._container.check()

    async def start(self) -> None:
        self.config.refuse_what_cannot_be_kept()
        self._is_open = True
        with self._boundary("start"):
            await self._container.open()
            workdir = posixpath.join(self._container.workspace, self.config.workdir or "").rstrip("/") or "/"
        with self._boundary("the workdir must be in /workspace, /tmp or a `writable` folder"):
            await self.session.make_folder(workdir)
        self.config = self.config.model_copy(update={"workdir": workdir})
        self.info.id, self.info.workdir = self._container.name, workdir

    async def teardown(self) -> None:
        await self._container.close()
        self._is_open = False

    def cleanup(self) -> None:
        """At exit, when the event loop has gone. A temporary store has taken its sessions with it."""
        source = self._container.source
        if self._is_open and (server_of(source) or source.get("store")):
            with Share(source) as supervisor:
                supervisor.delete(self._container.name)
            self._is_open = False

    async def run(self, argv: list[str], env: dict[str, str]) -> ProgramResult:
        with self._boundary("run"):
            await self._ports.open()
            finished = await self._container.run(
                argv, cwd=self.config.workdir, env=self.process_env(env), limit=_MAX_OUTPUT
            )
        if finished.truncated:
            raise SandboxError(f"{argv[0]} printed more than {_MAX_OUTPUT // MIB} MiB")
        return ProgramResult(finished.exit_code, finished.stdout, finished.stderr)

    async def open_process(self, argv: list[str], env: dict[str, str]) -> RuntimeProcess:
        with self._boundary("open_process"):
            await self._ports.open()
            return _LiveProcess(
                self, await self._container.start(argv, self.config.workdir, self.process_env(env))
            )

    async def run_background(self, argv: list[str], env: dict[str, str], log: str) -> None:
        started = await self.run(["sh", "-c", 'exec >"$0"; "$@" 2>&1 &', log, *argv], env)
        if started.exit_code:
            raise SandboxError(f"run_background: {started.stderr.strip()}")

    def _path(self, path: str) -> str:
        return posixpath.join(self.config.workdir or "", path)

    async def _read(self, path: str, max_bytes: int | None = None) -> bytes:
        with self._boundary(f"read {path!r}"):
            async with self._container.checked():
                return await self.session.read_file(self._path(path), length=max_bytes)

    async def write(self, path: str, data: bytes) -> None:
        with self._boundary(f"write {path!r}"):
            await self._container.write_file(self._path(path), data)

    async def prepare_uv_script(
        self, script: str | bytes, env: dict[str, str] | None = None, *, activate: bool = True
    ) -> list[str]:
        """A script whose dependencies the session has already needs no uv, and no network."""
        data = script.encode() if isinstance(script, str) else script
        path = f"{self.scripts_dir}/provided-{hashlib.sha256(data).hexdigest()}.py"
        python = [self._container.python, "-I"]
        async with self._uv_script_locks.setdefault(path, asyncio.Lock()):
            if path not in self._is_provided:
                await self.write(path, data)
                probe = await self.run([*python, "-c", _HAS_DEPENDENCIES, path], {})
                self._is_provided[path] = probe.exit_code == 0
        if self._is_provided[path]:
            return [*python, path]
        return await super().prepare_uv_script(script, env, activate=activate)

    def host_url(self, url: str) -> str:
        return self._ports.inner_url(url)

    async def expose(self, port: int) -> str:
        with self._boundary("expose"):
            return f"http://127.0.0.1:{await self._ports.expose(port)}"

    async def prepare_execution(self, routes: list[str] | None) -> None:
        """The routes go through the tunnel, so the list needs none of them."""
        if not self.network_restricted:
            return
        if routes is None and self.supervisor.pid is None:
            raise SandboxError("a session on a server cannot get its hosts back for another setup")
        hosts = self.config.hosts_for_setup() if routes is None else self.config.hosts_for_agent()
        with self._boundary("the network policy"):
            await self._container.allow_hosts(hosts)


class _LiveProcess(RuntimeProcess):
    def __init__(self, runtime: CellkeepRuntime, process: Process) -> None:
        self._runtime = runtime
        self._process = process
        self._queues: dict[int, asyncio.Queue[bytes]] = {STDOUT: asyncio.Queue(), STDERR: asyncio.Queue()}
        self._unread = 0
        self._reader = runtime._container.in_background(self._read())
        self._reader.add_done_callback(self._end_streams)
        self.stdout, self.stderr = self._stream(STDOUT), self._stream(STDERR)

    async def _read(self) -> int:
        with self._runtime._boundary("a live process"):
            while piece := await self._process.read():
                self._unread += len(piece[1])
                if self._unread > _MAX_OUTPUT:
                    await self._process.stop()
                    raise errors.LimitExceeded(f"more than {_MAX_OUTPUT // MIB} MiB of its output is unread")
                self._queues[piece[0]].put_nowait(piece[1])
            await self._runtime._container.check()
        return self._process.exit_code or 0

    def _end_streams(self, _: object) -> None:
        for queue in self._queues.values():
            queue.put_nowait(b"")

    async def _stream(self, descriptor: int) -> AsyncIterator[bytes]:
        while data := await self._queues[descriptor].get():
            self._unread -= len(data)
            yield data
        await self.wait()

    async def write(self, data: bytes) -> None:
        with self._runtime._boundary("write"):
            await self._process.write(data)

    async def wait(self) -> int:
        await asyncio.wait([self._reader])
        if self._reader.cancelled():
            raise SandboxError("the runtime was stopped")
        return self._reader.result()

    async def poll(self) -> int | None:
        return await self.wait() if self._reader.done() else None

    async def terminate(self) -> None:
        await self._stop(kill=False)

    async def kill(self) -> None:
        await self._stop(kill=True)

    async def _stop(self, kill: bool) -> None:
        if not self._reader.done():
            with self._runtime._boundary("signal"):
                await self._process.stop(kill=kill)
