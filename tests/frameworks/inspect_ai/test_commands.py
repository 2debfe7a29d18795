"""What a container does and Inspect's own tests leave out."""

import contextlib

import anyio
import pytest
from inspect_ai.util import OutputLimitExceededError, SandboxUnavailableError

from cellkeep.inspect_ai import CellkeepConfig, CellkeepSandbox

pytestmark = pytest.mark.anyio


@contextlib.asynccontextmanager
async def opened(**source):
    environments = await CellkeepSandbox.sample_init("test", CellkeepConfig(**source), {})
    try:
        yield environments["default"]
    finally:
        await CellkeepSandbox.sample_cleanup("test", None, environments, False)


@pytest.fixture
async def box():
    async with opened() as environment:
        yield environment


async def shell(box, line, **options):
    return await box.exec(["bash", "-c", line], **options)


async def wait_for_file(box, name):
    while True:
        with contextlib.suppress(FileNotFoundError):
            return await box.read_file(name)
        await anyio.sleep(0.05)


async def test_more_commands_at_once_than_a_session_has_jobs(box):
    seen = []

    async def echo(n):
        seen.append(int((await shell(box, f"until [ -e go ]; do sleep 0.1; done; echo {n}")).stdout))

    async with anyio.create_task_group() as group:
        for n in range(24):
            group.start_soon(echo, n)
        await anyio.wait_all_tasks_blocked()
        await box.write_file("go", "")
    assert sorted(seen) == list(range(24))


async def test_a_daemon_runs_and_prints_between_commands(box):
    await shell(box, "(sleep 0.3; seq 100000 && touch late) &")
    await wait_for_file(box, "late")


async def test_a_cancel_kills_the_command_alone(box):
    await shell(box, "sleep 600 & echo $! >daemon")
    async with anyio.create_task_group() as group:
        group.start_soon(shell, box, "sleep 600 & echo $! >new; mv new child; wait")
        await wait_for_file(box, "child")
        group.cancel_scope.cancel()
    line = "while kill -0 $(cat child); do sleep 0.05; done; kill -0 $(cat daemon)"
    assert (await shell(box, line, timeout=30)).success


async def test_output_is_whole_up_to_the_limit(box):
    assert (await shell(box, "seq 1000000")).stdout.split() == [str(n) for n in range(1, 1000001)]
    with pytest.raises(OutputLimitExceededError) as raised:
        await shell(box, "seq 2000000")
    assert raised.value.truncated_output.endswith("\n2000000\n")


async def test_commands_that_cannot_run_or_ignore_their_input(box):
    missing = await box.exec(["no-such-command"])
    assert (missing.returncode, missing.stderr) == (127, "no-such-command: No such file or directory\n")
    assert (await box.exec(["true"], cwd="nowhere")).stderr == "nowhere: No such file or directory\n"
    assert (await box.exec(["true"], input=bytes(8 << 20))).success
    assert (await box.exec(["id", "-un"], user=(await box.exec(["id", "-u"])).stdout.strip())).success


async def test_a_rollback_between_commands_is_reported_once():
    async with opened(limits={"memory": 128 << 20}) as box:
        await shell(box, "(until [ -e go ]; do sleep 0.05; done; head -c 1G /dev/zero | tail) &")
        with pytest.raises(SandboxUnavailableError, match="last saved"):
            await box.write_file("go", "")
            while True:  # so that the rollback is likely to come during a request
                await box.read_file("go")
        assert (await shell(box, "true")).success


async def test_job_time_ends_a_command_and_not_the_sandbox():
    async with opened(limits={"job_time": 1}) as box:
        with pytest.raises(SandboxUnavailableError, match="job_time") as raised:
            await shell(box, "echo $$ >pid; sleep 60")
        assert "last saved" not in str(raised.value)
        assert (await shell(box, "while kill -0 $(cat pid); do sleep 0.05; done")).success
