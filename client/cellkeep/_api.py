"""The API, as coroutines. _blocking.py gives the same methods to threads."""

import contextlib
import os
import ssl
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, BinaryIO, Literal

from cellkeep import _archives, _files, _params, errors
from cellkeep._compat import Self, Unpack
from cellkeep._connection import BaseConnection, Connection
from cellkeep._grading import Batch, GradeOptions, NamedSession, Row, Sample, params_of
from cellkeep._host import Answers, Offered, list_answers, split
from cellkeep._job import AsyncJob, Job, OnOutput
from cellkeep._params import BaseChoice, Environment
from cellkeep._peer import Child, Limits, Options, Peer, StrPath, serve_command
from cellkeep.results import (
    Changed,
    Diff,
    FileInfo,
    Generation,
    Hello,
    JobInfo,
    JobOutput,
    Merged,
    Opened,
    Resolution,
    Result,
    Saved,
    SessionDetails,
    SessionInfo,
    SessionPage,
    Snapshot,
    TenantUsage,
    Variables,
    Verdict,
)

OnTimeout = Literal["rollback", "interrupt"]


class AsyncSupervisor:
    """Starts `cellkeep serve --stdio` as a child. `async with` waits until it is ready, and closes it."""

    _job_type: type[Job] = AsyncJob

    def __init__(self, store: StrPath | None = None, **options: Unpack[Options]) -> None:
        self._attach(Connection(Child(serve_command(store, options))))

    def _attach(self, connection: BaseConnection, token: str | None = None) -> None:
        self._connection = connection
        self._token = token
        weakref.finalize(self, self._connection.hang_up).atexit = False

    def _job(self, session: str | None = None, *, in_turn: bool = True) -> AbstractAsyncContextManager[Job]:
        return self._job_type(self._connection, session if in_turn else None)

    async def _ask(self, method: str, session: str | None = None, /, **params: object) -> Any:
        async with self._job(session) as job:
            return await job.ask(method, **params)

    async def _grading_capacity(self) -> int:
        return max(32, 2 * (os.cpu_count() or 1))

    @classmethod
    async def connect(
        cls,
        path: StrPath,
        *,
        token: str | None = None,
        verify: StrPath | ssl.SSLContext | None = None,
        retry_for: float | None = None,
    ) -> Self:
        """Connects to a listening server, by its http:// or https:// URL or by its socket's path.

        The last two are for a URL. `verify` is the file of a private CA, or a context. `retry_for` is how
        many seconds a call goes on trying after a lost connection or a busy server; the default is 60.
        """
        self = cls.__new__(cls)
        if isinstance(path, str) and path.lower().startswith(("http://", "https://")):
            from cellkeep import _http, _remote  # only these import httpx

            server = await cls._job_type.offload(_http.Server, path, token, verify, retry_for)
            self._attach(_remote.RemoteConnection(server))
        elif verify is not None or retry_for is not None:
            raise TypeError("verify and retry_for go only with a URL")
        else:
            self._attach(Connection(await cls._job_type.offload(Peer.at, path)), token)
        return await self.__aenter__()

    async def __aenter__(self) -> Self:
        try:
            await self.hello()
        except BaseException:
            with contextlib.suppress(errors.Disconnected):
                await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def pid(self) -> int | None:
        """The supervisor's process, if it is our child."""
        return self._connection.pid

    async def close(self) -> None:
        """Cancels the runs under way and disconnects. A child saves every session and exits first."""
        await self._job_type.offload(self._connection.close)

    async def hello(self) -> Hello:
        """The versions, and the isolation in force."""
        return Hello.from_reply(await self._ask("hello", token=self._token))

    async def open(
        self,
        session: str | None = None,
        *,
        limits: Limits | None = None,
        snapshot: Literal["each_run", "manual"] | None = None,
        temporary: bool = False,
        exact: Literal["auto", "always", "never"] | None = None,
        allow_hosts: Iterable[str] | None = None,
        profile: str | None = None,
        env: Environment | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: float | None = None,
        ro_bind: Iterable[StrPath] | None = None,
    ) -> "AsyncSession":
        """Creates a session or resumes it, and sets its limits. Without a name, one is made up.

        `exact` says when to keep a page image, from which a fork or a rollback loses nothing.
        `allow_hosts` narrows the hosts that the supervisor allows, for this session and its forks.
        That and the arguments after it stay as they are if you leave them out. `env` is never stored, and
        `ttl` is the seconds without use after which the session is deleted.
        """
        if isinstance(allow_hosts, str):
            raise TypeError("allow_hosts must be a list, not one str")
        reply = await self._ask(
            "open",
            session,
            limits=limits,
            snapshot=snapshot,
            temporary=temporary or None,
            exact=exact,
            allow_hosts=None if allow_hosts is None else list(allow_hosts),
            profile=profile,
            env=_params.variables(env),
            labels=None if labels is None else dict(labels),
            ttl=ttl,
            ro_bind=None if ro_bind is None else self._located(_params.several("ro_bind", ro_bind)),
        )
        return AsyncSession(self, Opened.from_reply(reply))

    def _located(self, paths: list[str | bytes]) -> list[str | bytes]:
        """A relative path means something only to a child, which shares our folders."""
        return paths if self.pid is None else [os.path.abspath(path) for path in paths]

    async def attach(self, session: str) -> "AsyncSession":
        """A session that exists, as it is. Unlike `open`, this creates, wakes and resets nothing."""
        generation = (await self.info(session)).generation
        return AsyncSession(self, Opened(session, generation, restored=generation > 0, lost=[], warnings=[]))

    async def sessions(
        self, *, labels: Mapping[str, str] | None = None, cursor: str | None = None, limit: int | None = None
    ) -> SessionPage:
        """The stored sessions that have all of `labels`, by name."""
        wanted = None if labels is None else dict(labels)
        reply = await self._ask("sessions", labels=wanted, cursor=cursor, limit=limit)
        page = SessionPage(map(SessionInfo.from_reply, reply["sessions"]))
        page.cursor = reply.get("cursor")
        return page

    async def info(self, session: str) -> SessionDetails:
        """It changes nothing, and does not wait for a run that is under way."""
        async with self._job(session, in_turn=False) as job:
            return SessionDetails.from_reply(await job.ask("info", session=session))

    async def usage(self) -> TenantUsage:
        return TenantUsage.from_reply(await self._ask("usage"))

    async def delete(self, session: str) -> None:
        """Erases a session with all its generations, and needs no `open`."""
        await self._ask("delete", session)

    async def import_(self, session: str, source: StrPath | bytes | BinaryIO) -> "AsyncSession":
        """Makes an exported snapshot the newest generation of a session, which is created if need be."""
        if not isinstance(source, (str, os.PathLike)):
            source = _files.readable(source)
        with _files.opened(source, lambda path: Path(path).open("rb")) as file:
            async with self._job(session) as job:
                offset = 0
                while piece := await job.offload(file.read, _files.PIECE):
                    await job.ask("import", data=piece, offset=offset, more=True)
                    offset += len(piece)
                reply = await job.ask("import", data=b"", offset=offset)
        return AsyncSession(self, Opened.from_reply({**reply, "restored": True}))

    async def resolve(
        self, ref: str, paths: Iterable[StrPath] = (), *, include: Iterable[str] = ()
    ) -> Resolution:
        """Finds what `package.module:attribute` refers to, and runs none of it."""
        return Resolution.from_reply(
            await self._ask("resolve", None, ref=ref, **_params.search(paths, include))
        )

    async def grade(self, problem: Row, sample: Sample, **options: Unpack[GradeOptions]) -> Verdict:
        """Grades a row of a samples file, a bare completion or a session. A fault of the sandbox raises."""
        [verdict] = await self.grade_batch([(problem, sample)], **options)
        return verdict

    async def grade_batch(
        self,
        pairs: Iterable[tuple[Row, Sample]],
        *,
        concurrency: int | None = None,
        **options: Unpack[GradeOptions],
    ) -> list[Verdict]:
        """Grades (problem, sample) pairs, `concurrency` at a time. The verdicts are in their order."""
        params = params_of(options)
        if concurrency is None:
            concurrency = await self._grading_capacity()
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        async with self._job_type(self._connection, None) as job:
            return await Batch(job, self._job).grade(pairs, params, concurrency)


class AsyncSession(NamedSession):
    """Calls on one session are served in order. `opened` tells what was restored, and what was lost."""

    def __init__(self, supervisor: AsyncSupervisor, opened: Opened) -> None:
        self._supervisor = supervisor
        self.opened = opened
        self.name = opened.session

    def __repr__(self) -> str:
        return f"<cellkeep.AsyncSession {self.name!r}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with contextlib.suppress(errors.UnknownSession):
            await self.close()

    def _job(self) -> AbstractAsyncContextManager[Job]:
        return self._supervisor._job(self.name)

    async def _ask(self, method: str, **params: object) -> Any:
        return await self._supervisor._ask(method, self.name, **params)

    async def _run(
        self, method: str, functions: Offered | None, on_output: OnOutput | None, **params: object
    ) -> Result:
        offered, callables = split(functions, bool(params.get("suspend")))
        async with self._job() as job:
            job.functions, job.on_output = callables, on_output
            stream = None if on_output is None else True
            return Result.from_reply(
                await job.ask(method, functions=offered or None, stream=stream, **params)
            )

    async def run(
        self,
        code: str | bytes,
        *,
        inputs: Mapping[str, Any] | None = None,
        functions: Offered | None = None,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
        filename: StrPath | None = None,
        script: bool = False,
        notebook: bool = False,
        suspend: bool = False,
        on_timeout: OnTimeout | None = None,
    ) -> Result:
        """Runs code in the session's namespace. If the code fails, the result says so and nothing is raised.

        `inputs` are bound first. The code can call `functions`, which run here. `on_output(stream, text)` is
        called as the code prints. A `notebook` cell may use magics, and its result has `outputs`. With
        `suspend`, nothing is called: the result lists the calls in `pending`, and `resume` answers them. With
        `on_timeout="interrupt"`, a timeout raises KeyboardInterrupt in the code and keeps the state.
        """
        return await self._run(
            "run",
            functions,
            on_output,
            code=code,
            inputs=inputs,
            stdin=stdin,
            timeout=timeout,
            filename=None if filename is None else os.fspath(filename),
            script=script or None,
            notebook=notebook or None,
            suspend=suspend or None,
            on_timeout=on_timeout,
        )

    async def call(
        self,
        ref: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        paths: Iterable[StrPath] = (),
        include: Iterable[str] = (),
        functions: Offered | None = None,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
        suspend: bool = False,
        on_timeout: OnTimeout | None = None,
    ) -> Result:
        """Calls `package.module:attribute` in the session, after staging what it needs from `paths`."""
        if isinstance(args, (str, bytes, Mapping)):
            raise TypeError(f"args must be a list, not one {type(args).__name__}")
        return await self._run(
            "call",
            functions,
            on_output,
            ref=ref,
            args=list(args),
            kwargs=kwargs,
            timeout=timeout,
            suspend=suspend or None,
            on_timeout=on_timeout,
            **_params.search(paths, include),
        )

    async def resume(
        self,
        answers: Answers = (),
        *,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
        on_timeout: OnTimeout | None = None,
    ) -> Result:
        """Goes on with a suspended run. `answers` maps ids of its calls to values or exceptions."""
        return await self._run(
            "resume", None, on_output, answers=list_answers(answers), timeout=timeout, on_timeout=on_timeout
        )

    async def exec(
        self,
        argv: Iterable[StrPath],
        *,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
        on_timeout: OnTimeout | None = None,
        cwd: StrPath | None = None,
        env: Environment | None = None,
        binary: bool = False,
    ) -> Result:
        """Runs a command in the workspace, with no shell. `env` adds to the session's variables.

        With `binary`, the result's `stdout` and `stderr`, and what `on_output` gets, are bytes.
        """
        return await self._run(
            "exec",
            None,
            on_output,
            stdin=stdin,
            timeout=timeout,
            on_timeout=on_timeout,
            binary=binary or None,
            **_params.command(argv, cwd, env),
        )

    async def _ask_out_of_turn(self, method: str, **params: object) -> Any:
        async with self._supervisor._job(self.name, in_turn=False) as job:
            return await job.ask(method, session=self.name, **params)

    async def cancel(self, *, interrupt: bool = False) -> bool:
        """Stops the run under way, whose caller gets a `cancelled` result. False if there was none.

        With `interrupt`, the session keeps its state and its jobs, if the code stops when it is asked to.
        """
        return bool((await self._ask_out_of_turn("cancel", interrupt=interrupt or None))["cancelled"])

    async def start(
        self,
        argv: Iterable[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Environment | None = None,
        pty: bool = False,
        keep_processes: bool = False,
        keep_output: bool = False,
    ) -> str:
        """Starts a command that runs on between calls, and returns its id. `pty` gives it a terminal.

        With `keep_processes`, what it leaves in the background outlives it. With `keep_output`, it waits for
        `job_read` when its log is full.
        """
        reply = await self._ask(
            "start",
            pty=pty or None,
            keep_processes=keep_processes or None,
            keep_output=keep_output or None,
            **_params.command(argv, cwd, env),
        )
        return str(reply["job"])

    async def jobs(self) -> list[JobInfo]:
        """Oldest first. This and the next three do not wait for a run that is under way."""
        return [JobInfo.from_reply(fields) for fields in (await self._ask_out_of_turn("jobs"))["jobs"]]

    async def job_read(self, job: str, *, cursor: int = 0, wait: float = 0) -> JobOutput:
        """The job's output from `cursor` on. If there is none yet, waits up to `wait` seconds for news."""
        return JobOutput.from_reply(
            await self._ask_out_of_turn("job_read", job=job, cursor=cursor, wait=wait)
        )

    async def job_write(self, job: str, data: str | bytes = b"", *, close: bool = False) -> None:
        """Adds to the job's standard input, and with `close` ends that."""
        await self._ask_out_of_turn("job_write", job=job, data=data, close=close)

    async def job_signal(self, job: str, signal: int | str = "TERM") -> None:
        """Sends a signal, by its number or name, to the job's process group."""
        await self._ask_out_of_turn(
            "job_signal", job=job, signal=signal if isinstance(signal, str) else int(signal)
        )

    async def info(self) -> SessionDetails:
        return await self._supervisor.info(self.name)

    async def snapshot(self) -> Snapshot:
        return Snapshot.from_reply(await self._ask("snapshot"))

    async def history(self) -> list[Generation]:
        """The generations that the store keeps, oldest first."""
        return [Generation.from_reply(fields) for fields in (await self._ask("history"))["generations"]]

    async def vars(self, generation: int | None = None) -> Variables:
        return Variables.from_reply(await self._ask("vars", generation=generation))

    async def fork(self, new: str | None = None, *, generation: int | None = None) -> "AsyncSession":
        """A new session that starts from this one's state, or from an earlier generation."""
        reply = await self._ask("fork", new=new, generation=generation)
        return AsyncSession(self._supervisor, Opened.from_reply(reply))

    async def rewind(self, generation: int) -> Opened:
        """Goes back to a generation, by adding a copy of it to the history."""
        return Opened.from_reply(await self._ask("rewind", generation=generation))

    async def pin(self, generation: int, pinned: bool = True) -> None:
        """Keeps a generation however long the history grows, or with False lets it go again."""
        await self._ask("pin", generation=generation, pinned=pinned)

    async def diff(
        self,
        base: BaseChoice = None,
        *,
        base_generation: int | None = None,
        generation: int | None = None,
        paths: Iterable[StrPath] | None = None,
        patch: bool = False,
    ) -> Diff:
        """What has changed since the base: by default where a fork began, or else the empty session."""
        choices = _params.choices(paths, base, base_generation)
        return Diff.from_reply(await self._ask("diff", generation=generation, patch=patch, **choices))

    async def merge(
        self,
        source: NamedSession | str,
        *,
        paths: Iterable[StrPath] | None = None,
        force: bool = False,
        variables: bool = False,
        base: BaseChoice = None,
        base_generation: int | None = None,
    ) -> Merged:
        """Takes the files that `source` has changed. One that both have changed stays, unless `force`."""
        choices = _params.choices(paths, base, base_generation) | {"source": getattr(source, "name", source)}
        return Merged.from_reply(await self._ask("merge", force=force, variables=variables, **choices))

    async def export(self, target: StrPath | BinaryIO, *, generation: int | None = None) -> int:
        """Writes a snapshot that `import_` can read, and returns its generation."""
        with _files.opened(target, lambda path: _files.replacing(path, 0o600)) as file:
            async with self._job() as job:
                reply: dict[str, Any] = {"generation": generation, "cursor": 0}
                while reply["cursor"] is not None:
                    reply = await job.ask("export", generation=reply["generation"], cursor=reply["cursor"])
                    await job.offload(file.write, reply["data"])
        return int(reply["generation"])

    async def write_file(
        self,
        path: StrPath,
        data: str | bytes | BinaryIO,
        *,
        offset: int | None = None,
        in_place: bool = False,
    ) -> Changed:
        """Replaces a workspace file of any size, or with `offset` writes into it. Makes its folders.

        With `in_place` it does as a shell's `>`: hard links see the change, and a read-only file is refused.
        """
        source = _files.readable(data.encode() if isinstance(data, str) else data)
        async with self._job() as job:
            return await _files.write(job, path, source, offset, in_place)

    async def read_file(
        self, path: StrPath, *, offset: int = 0, length: int | None = None, max_bytes: int = _files.MAX_BYTES
    ) -> bytes:
        """Raises TooLarge past `max_bytes`: a sparse file can be of any size."""
        async with self._job() as job:
            return b"".join([piece async for piece in _files.read(job, path, offset, length, max_bytes)])

    async def list_files(self, path: StrPath = ".", *, depth: int | None = None) -> list[FileInfo]:
        """Everything below a folder, or `depth` levels of it. The paths start at the workspace."""
        async with self._job() as job:
            return await _files.listing(job, path, depth)

    async def stat_file(self, path: StrPath, *, follow: bool = False) -> FileInfo:
        """Describes a link itself, or with `follow` what it leads to."""
        return FileInfo.from_reply(
            await self._ask("stat_file", path=os.fsencode(path), follow=follow or None)
        )

    async def make_folder(self, path: StrPath) -> Changed:
        """As `mkdir -p`."""
        return Changed.from_reply(await self._ask("make_folder", path=os.fsencode(path)))

    async def move_file(self, path: StrPath, target: StrPath) -> Changed:
        """Gives a file or a folder the name `target`, and makes the folders above that."""
        reply = await self._ask("move_file", path=os.fsencode(path), target=os.fsencode(target))
        return Changed.from_reply(reply)

    async def remove_file(self, path: StrPath) -> Changed:
        """Removes a file, or a folder with all that it holds."""
        return Changed.from_reply(await self._ask("remove_file", path=os.fsencode(path)))

    async def write_folder(self, path: StrPath, source: StrPath | bytes | BinaryIO) -> Changed:
        """Adds all that a local folder holds, with its modes, times and links, or else changes nothing.

        `source` may also be a tar archive, plain or gzipped, as bytes or an open file.
        """
        async with self._job() as job:
            if isinstance(source, (str, os.PathLike)):
                return await _archives.send(job, path, _archives.pack(_archives.members_of(source)))
            archive = _files.readable(source)
            return await _archives.send(job, path, lambda: archive.read(_archives.PIECE))

    async def read_folder(
        self,
        path: StrPath,
        target: StrPath | BinaryIO,
        *,
        outer_links: bool = False,
        max_bytes: int = _files.MAX_BYTES,
    ) -> None:
        """Copies a folder into a local one, with its modes, times and links, or as tar into an open file.

        A link that leads out of the folder is refused, unless `outer_links`. None is ever followed.
        """
        async with self._job() as job:
            pieces = _archives.receive(job, path, max_bytes)
            if isinstance(target, (str, os.PathLike)):
                with _archives.Stage(Path(target)) as stage:
                    await stage.fill(job, pieces)
                    await job.offload(stage.commit, outer_links)
            else:
                async for piece in pieces:
                    await job.offload(target.write, piece)

    async def upload(
        self, source: StrPath, target: StrPath | None = None, *, skip_links: bool = False
    ) -> Changed:
        """Copies a file, or what a folder holds, into the workspace. A link that leads out is refused."""
        async with self._job() as job:
            return await _files.upload(job, source, target, skip_links)

    async def download(
        self, source: StrPath, target: StrPath, *, skip_links: bool = False, max_bytes: int = _files.MAX_BYTES
    ) -> list[Path]:
        """Copies a workspace file or folder to `target`, and returns the files. Every link is refused."""
        async with self._job() as job:
            return await _files.download(job, source, target, skip_links, max_bytes)

    async def close(self) -> Saved:
        """Saves the session and ends its worker. The next call resumes it, unless it was temporary."""
        return Saved.from_reply(await self._ask("close"))

    async def delete(self) -> None:
        await self._supervisor.delete(self.name)
