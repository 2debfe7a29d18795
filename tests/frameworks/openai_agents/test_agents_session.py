"""The client and the session, used directly."""

import asyncio
import contextlib
import gzip
import io
import json
import tarfile
from pathlib import Path

import pytest
from agents.editor import ApplyPatchOperation
from agents.sandbox import Manifest, SandboxPathGrant, errors
from agents.sandbox.entries import File, InContainerMountStrategy, LocalDir, RcloneMountPattern, S3Mount
from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
from agents.sandbox.snapshot import LocalSnapshotSpec
from agents.sandbox.types import User

from cellkeep.openai_agents import CellkeepSandboxClient, CellkeepSandboxClientOptions

MOUNT = S3Mount(bucket="bucket", mount_strategy=InContainerMountStrategy(pattern=RcloneMountPattern()))


@pytest.fixture
async def start(remote):
    async with contextlib.AsyncExitStack() as stack:

        async def started(manifest=None, snapshot=None, **options):
            client = CellkeepSandboxClient(**remote)
            options = CellkeepSandboxClientOptions(**options)
            sandbox = await client.create(manifest=manifest, snapshot=snapshot, options=options)
            stack.push_async_callback(client.delete, sandbox)
            await sandbox.start()
            return sandbox

        yield started


async def shell(sandbox, command):
    result = await sandbox.exec(command)
    assert result.ok(), result.stderr
    return result.stdout.decode()


async def test_exec_gives_bytes_and_exit_codes(start):
    sandbox = await start()
    result = await sandbox.exec(r"printf '\377\0'; printf '\376' >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit_code) == (b"\xff\0", b"\xfe", 3)
    assert [(await sandbox.exec(name, shell=False)).exit_code for name in ("missing", "/tmp")] == [127, 126]
    with pytest.raises(errors.ExecTransportError, match="limit `output`"):
        await sandbox.exec("head -c 2000000 /dev/zero")


async def test_a_timeout_or_a_cancellation_keeps_files_and_processes(start):
    sandbox = await start()
    reader = await sandbox.pty_exec_start("read line; echo got $line", tty=True, yield_time_s=0)
    with pytest.raises(errors.ExecTimeoutError):
        await sandbox.exec("touch one; sleep 600", timeout=1)
    waiter = await sandbox.pty_exec_start("until [ -e two ]; do sleep 0.05; done", yield_time_s=0)
    command = asyncio.create_task(sandbox.exec("touch two; sleep 600"))
    await sandbox.pty_write_stdin(session_id=waiter.process_id, chars="", yield_time_s=30)
    command.cancel()
    with pytest.raises(asyncio.CancelledError):
        await command
    assert await shell(sandbox, "ls") == "one\ntwo\n"
    update = await sandbox.pty_write_stdin(session_id=reader.process_id, chars="it\n", yield_time_s=30)
    assert (update.output, update.exit_code) == (b"it\r\ngot it\r\n", 0)


async def test_output_outlives_many_later_commands(start):
    sandbox = await start()
    slow = await sandbox.pty_exec_start(
        "until [ -e 0 ]; do sleep 0.05; done; echo a; echo b >&2; echo c", yield_time_s=0
    )
    for number in range(24):
        assert (await sandbox.pty_exec_start(f"touch {number}; cat")).exit_code == 0
    assert (await sandbox.pty_write_stdin(session_id=slow.process_id, chars="")).output == b"a\nb\nc\n"
    with pytest.raises(errors.PtySessionNotFoundError):
        await sandbox.pty_write_stdin(session_id=slow.process_id, chars="")


async def test_the_model_hears_why_a_process_was_ended(start):
    sandbox = await start(limits={"job_time": 0.5})
    update = await sandbox.pty_exec_start("sleep 600")
    assert update.exit_code == 137 and b"cellkeep ended this process" in update.output


async def test_a_rollback_is_reported_to_the_command_and_to_each_process(start):
    sandbox = await start()
    process = await sandbox.pty_exec_start("sleep 600", yield_time_s=0)
    with pytest.raises(errors.ExecTransportError, match="as it was before the command"):
        await sandbox.exec("touch undone; kill -KILL $PPID")
    update = await sandbox.pty_write_stdin(session_id=process.process_id, chars="")
    assert b"cellkeep ended this process" in update.output
    assert await shell(sandbox, "ls") == ""


async def test_dropped_output_and_too_many_processes_are_reported(start):
    sandbox = await start(limits={"output": 4096})
    assert b"output was dropped" in (await sandbox.pty_exec_start("head -c 300000 /dev/zero")).output
    await asyncio.gather(*(sandbox.pty_exec_start("sleep 600", yield_time_s=0) for _ in range(16)))
    with pytest.raises(errors.ExecTransportError, match="16"):
        await sandbox.pty_exec_start("true")


async def test_stop_ends_processes_and_saves_their_files(start, tmp_path):
    sandbox = await start(snapshot=LocalSnapshotSpec(base_path=tmp_path))
    process = await sandbox.pty_exec_start("echo $$ >pid; exec sleep 600", yield_time_s=0)
    await shell(sandbox, "until [ -s pid ]; do sleep 0.05; done; kill -0 $(cat pid)")
    await sandbox.stop()
    assert not (await sandbox.exec("kill -0 $(cat pid)")).ok()
    with pytest.raises(errors.PtySessionNotFoundError):
        await sandbox.pty_write_stdin(session_id=process.process_id, chars="")
    with tarfile.open(*tmp_path.glob("*.tar")) as archive:
        assert "pid" in [Path(name).name for name in archive.getnames()]


async def test_files(start):
    sandbox = await start()
    data = bytes(range(256)) * 20_000
    await sandbox.write(Path("a/b"), io.BytesIO(data))
    assert (await sandbox.read(Path("/workspace/a/b"))).read() == data
    assert await sandbox.read_bounded(Path("a/b"), max_bytes=3) == b"\0\1\2"
    assert [entry.path for entry in await sandbox.ls("a")] == ["/workspace/a/b"]
    await shell(sandbox, "ln -s /tmp out")
    for failure, call in [
        (errors.WorkspaceReadNotFoundError, lambda: sandbox.read(Path("missing"))),
        (errors.WorkspaceArchiveReadError, lambda: sandbox.read(Path("a"))),
        (errors.WorkspaceArchiveWriteError, lambda: sandbox.write(Path("a"), io.BytesIO())),
        (errors.WorkspaceWriteTypeError, lambda: sandbox.write(Path("text"), io.StringIO("text"))),
        (errors.InvalidManifestPathError, lambda: sandbox.write(Path("out/file"), io.BytesIO())),
        (ValueError, lambda: sandbox.read(Path("a/b"), user="other")),
        (ValueError, lambda: sandbox.exec("true", user="other")),
    ]:
        with pytest.raises(failure):
            await call()


async def test_patches_keep_modes_and_create_nothing_twice(start, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/run").write_text("echo old\n")
    (tmp_path / "bin/run").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    sandbox = await start(Manifest(entries={"bin": LocalDir(src=Path("bin"))}))
    change = ApplyPatchOperation(type="update_file", path="bin/run", diff="@@\n-echo old\n+echo new\n")
    await sandbox.apply_patch(change)
    with pytest.raises(errors.ApplyPatchDiffError, match="exists"):
        await sandbox.apply_patch(ApplyPatchOperation(type="create_file", path="bin/run", diff="+other\n"))
    assert await shell(sandbox, "bin/run") == "new\n"


async def test_a_snapshot_is_portable_and_leaves_out_what_is_ephemeral(start):
    first = await start(Manifest(entries={"secret": File(content=b"kept", ephemeral=True)}))
    await shell(
        first, "mkdir -p a/empty; echo hi >a/é; chmod 700 a/é; ln a/é b; ln -s b c; ln secret z; mkfifo p"
    )
    archive = (await first.persist_workspace()).read()
    local = UnixLocalSandboxClient()
    elsewhere = await local.create()
    try:
        await elsewhere.hydrate_workspace(io.BytesIO(archive))
        back = (await elsewhere.persist_workspace()).read()
    finally:
        await local.delete(elsewhere)
    second = await start(Manifest(root="/tmp/other"))
    await second.hydrate_workspace(io.BytesIO(gzip.compress(back)))
    shown = await shell(second, "find . -mindepth 1 | sort; stat -c %a b; cat c z")
    assert shown.split() == ["./a", "./a/empty", "./a/é", "./b", "./c", "./z", "700", "hi", "kept"]


async def test_hard_links_cannot_swell_a_snapshot(start):
    sandbox = await start(max_bytes=1 << 20)
    await shell(sandbox, "head -c 300000 /dev/zero >0; for n in 1 2 3 4; do ln 0 $n; done")
    with pytest.raises(errors.WorkspaceArchiveReadError) as caught:
        await sandbox.persist_workspace()
    assert "max_bytes" in caught.value.context["reason"]


async def test_a_bad_snapshot_erases_nothing_and_a_good_one_replaces_all(start, tmp_path):
    sandbox = await start(snapshot=LocalSnapshotSpec(base_path=tmp_path))
    await shell(sandbox, "touch old; ln -s /bin/sh link")
    await sandbox.stop()
    await shell(sandbox, "mkdir -p new/deep; chmod 0 new; ln -s /tmp stale")
    await sandbox.shutdown()
    [path] = tmp_path.glob("*.tar")
    good = path.read_bytes()
    path.write_bytes(b"no archive")
    with pytest.raises(errors.WorkspaceArchiveWriteError):
        await sandbox.start()
    assert await shell(sandbox, "ls") == "link\nnew\nold\nstale\n"
    path.write_bytes(good)
    await sandbox.start()
    assert await shell(sandbox, "ls; readlink link") == "link\nold\n/bin/sh\n"


@pytest.mark.parametrize("where", ["store", "server"])
async def test_resume_finds_the_session_or_says_that_it_is_gone(where, remote, tmp_path, caplog):
    source = remote if where == "server" else {"store": tmp_path / "store"}
    client = CellkeepSandboxClient(**source)
    manifest = Manifest(entries={"file": File(content=b"first\n")})
    async with await client.create(manifest=manifest) as sandbox:
        await shell(sandbox, "echo second >file")
    assert not await sandbox.running()
    saved = json.dumps(client.serialize_session_state(sandbox.state))
    await client.aclose()

    for expected in "second\n", "first\n":
        assert "is gone" not in caplog.text
        client = CellkeepSandboxClient(**source)
        async with await client.resume(client.deserialize_session_state(json.loads(saved))) as sandbox:
            assert await shell(sandbox, "cat file") == expected
        await client.delete(sandbox)
    assert "is gone" in caplog.text
    with pytest.raises(errors.ExecTransportError, match="deleted"):
        await sandbox.exec("true")


@pytest.mark.parametrize(
    "fields",
    [
        {"users": [User(name="other")]},
        {"entries": {"data": MOUNT}},
        {"extra_path_grants": (SandboxPathGrant(path="/data", host_path="/srv/data"),)},
    ],
)
async def test_what_cannot_be_enforced_is_refused(fields):
    with pytest.raises(ValueError, match="does not support"):
        await CellkeepSandboxClient().create(manifest=Manifest(**fields))


async def test_a_start_that_fails_names_the_cause(start, remote):
    with pytest.raises(errors.WorkspaceStartError, match="/usr/project"):
        await start(Manifest(root="/usr/project"))
    sandbox = await CellkeepSandboxClient(**remote | {"token": "wrong"}).create()
    with pytest.raises(errors.WorkspaceStartError, match="token"):
        await sandbox.start()
