"""What synalinks' own tests leave out, or check only through Mirage's paths and internals."""

import asyncio
import collections
import functools
import inspect
import json
import os
import subprocess
import sys
import zipfile

import pytest
import synalinks
from frameworks.servers import TOKEN, Server
from synalinks.src.sandboxes import e2b_compatibility_test as theirs
from synalinks.src.sandboxes import sandbox as e2b

import cellkeep
from cellkeep.synalinks import CellkeepSandbox
from support import ROOT
from support.waiting import wait_until


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


@pytest.fixture(scope="module", autouse=True)
def one_supervisor():
    kept = CellkeepSandbox()
    yield
    kept.close()


@pytest.fixture
def box():
    sandbox = CellkeepSandbox(timeout=30)
    yield sandbox
    sandbox.close()


async def text(sandbox, code, **options):
    execution = await sandbox.run_code(code, **options)
    assert execution.error is None, execution.error
    return execution.text


def test_it_has_every_method_of_the_interface_with_mirages_parameters(box):
    mirage = synalinks.MirageSandbox
    for base, model, ours in [
        (e2b.Sandbox, mirage, CellkeepSandbox),
        (e2b.Filesystem, mirage.filesystem_class, type(box.files)),
        (e2b.Commands, mirage.commands_class, type(box.commands)),
    ]:
        for name in vars(model).keys() & vars(base).keys() - {"__init__", "load"}:
            expected, found = (theirs.function_of(theirs.raw_member(it, name)) for it in (model, ours))
            if inspect.isfunction(expected):
                assert name in vars(ours)
                assert theirs.signature_problems(expected, found) == [], name


@on_a_loop
async def test_tools_code_and_shell_share_the_files(box):
    await box.write_file("/a/b.txt", "one")
    await box.files.write("/workspace/tmp/c", "two")
    assert await text(box, "open('/tmp/d', 'w').write(open('a/b.txt').read() + open('tmp/c').read())") == "6"
    assert await box.files.read("/tmp/d") == "onetwo"
    assert (await box.commands.run("cat b.txt", cwd="/a")).stdout == "one"
    assert (await box.list_files())["files"] == ["/a/b.txt", "/workspace/tmp/c"]
    assert "error" in await box.write_file("/a", "a folder is there")
    with pytest.raises(IsADirectoryError):
        await box.files.read("/a")


@on_a_loop
async def test_the_shell_lasts_through_exit_fork_and_load(box):
    await box.run_bash("mkdir 'a b'; cd 'a b'; export X=$'1\\n2' GONE=1; exit 1")
    await box.run_bash("trap 'echo bye' EXIT; exec 2>&1; unset GONE; export Y=3")
    assert (await box.commands.run("echo $X; cd /", envs={"X": "own"})).stdout == "own\n"
    for sandbox in box, *await box.fork(), CellkeepSandbox.load(box.dump()):
        done = await sandbox.run_bash('echo "$X$Y${GONE-}" "${PWD##*/}"; cat; echo oops >&2')
        assert (done["stdout"], done["stderr"]) == ("1\n23 a b\n", "oops\n")
    await box.files.remove("/a b")
    assert (await box.run_bash("echo " + "x" * 200_000))["stdout"] == "x" * 200_000 + "\n"
    assert (await box.run_bash("true"))["stderr"] == ""
    assert (await box.run_bash("if"))["exit_code"] == 2


@on_a_loop
async def test_a_commands_timeout_keeps_its_files(box):
    with pytest.raises(e2b.TimeoutException):
        await box.commands.run("echo begun >log; sleep 60", timeout=0.5)
    assert await box.files.read("/log") == "begun\n"


@on_a_loop
async def test_a_background_command_runs_beside_the_code(box):
    lines = asyncio.Queue()
    handle = await box.commands.run("cat", background=True, stdin=True, on_stdout=lines.put)
    await handle.send_stdin("é\n")
    assert await lines.get() == "é\n"
    assert await text(box, "6 * 7") == "42"
    assert await handle.kill()
    slow = await box.commands.run("sleep 60", background=True, timeout=0.2)
    with pytest.raises(e2b.CommandExitException, match="124"):
        await slow.wait()
    wait_until(lambda: not any(job.running for job in box._link.session.jobs()))


@on_a_loop
async def test_inputs_may_be_any_picklable_value(box):
    inputs = {"counts": collections.Counter("aab"), "double": lambda n: 2 * n, "large": bytes(70 << 20)}
    assert await text(box, "double(counts.most_common()[0][1]), len(large)", inputs=inputs) == "(4, 73400320)"
    assert await box.files.list("/") == []


@on_a_loop
async def test_functions_run_on_the_callers_loop_and_cannot_deadlock(box):
    loop = asyncio.get_running_loop()
    functions = {
        "here": lambda: asyncio.get_running_loop() is loop,
        "nested": lambda: box.run_code("1"),
        "blocking": box.diff,
        "both": lambda: asyncio.gather(box.files.write("/a", "1"), box.files.exists("/b")),
    }
    box.bind_functions(functions)
    assert await text(box, "here(), bool(both()), open('a').read()") == "(True, True, '1')"
    assert "only read and write" in (await box.run_code("nested()")).error.value
    assert "await run_code first" in (await box.run_code("blocking()")).error.value


@on_a_loop
async def test_cancelling_stops_the_code_and_keeps_the_state(box):
    begun = asyncio.Event()
    task = asyncio.create_task(
        box.run_code("x = 1; begun()\nwhile True: pass", external_functions={"begun": begun.set})
    )
    await begun.wait()
    task.cancel()
    await asyncio.wait([task])
    assert await text(box, "x") == "1"


@on_a_loop
async def test_what_is_lost_or_undone_is_said(box):
    await box.run_code("x = 1")
    crash = await box.run_code("import os; x = 2; os._exit(3)")
    assert "as they were before" in crash.error.value
    assert await text(box, "x") == "1"
    assert "lost link" in "".join((await box.run_code("import socket; link = socket.socket()")).logs.stderr)
    with pytest.warns(RuntimeWarning, match="lost link"):
        CellkeepSandbox.load(box.dump())
    assert (await box.run_code("raise SystemExit(2)")).error.name == "SystemExit"
    forged = await box.run_code("display({'e2b/chart': {'type': 'line'}}, raw=True)")
    assert "malformed" in forged.error.value


@on_a_loop
async def test_contexts_and_rich_results_outlive_a_load(box):
    context = await box.create_code_context()
    await box.run_code(
        "import matplotlib.pyplot as plt, PIL.Image\ndef f(): return n\nn = 1", context=context
    )
    loaded = CellkeepSandbox.load(box.dump())
    execution = await loaded.run_code("n = 2; plt.plot([1, 2]); plt.show(); [f()]", context=context)
    figure, value = execution.results
    assert (figure.chart.type, value.json) == ("line", [2])
    saved = await loaded.run_code("PIL.Image.new('L', (2, 2)).save('a.png')", context=context)
    assert (saved.results[0].formats(), saved.logs.stderr) == (["text", "png", "jpeg"], [])
    assert await loaded.files.exists("/a.png")
    assert (await loaded.run_code("n")).error.name == "NameError"


@on_a_loop
async def test_a_forks_changes_reach_any_sandbox_and_binary_files_stay_whole(box, tmp_path):
    await box.write_file("/old", "x")
    (child,) = await box.fork()
    (grandchild,) = await child.fork()
    await child.kill()
    await grandchild.files.write("/new.bin", b"\xff\0")
    await grandchild.files.remove("/old")
    assert box.merge(grandchild, paths=["/old"])["deleted"] == ["/old"]
    assert box.merge(grandchild)["written"] == ["/new.bin"]
    with zipfile.ZipFile(box.save(str(tmp_path / "out"))["path"]) as archive:
        assert [archive.read(name) for name in archive.namelist()] == [b"\xff\0"]
    with pytest.raises(e2b.SandboxNotRunningException):
        await child.read_file("/old")


@on_a_loop
async def test_a_base_outlasts_the_history(box):
    await box.write_file("/before", "x")
    (child,) = await box.fork()
    for number in range(110):
        await child.write_file("/after", str(number))
    assert child.changes() == {"written": ["/after"], "deleted": []}


@on_a_loop
async def test_http_fetch_keeps_to_its_list(site):
    code = f"http_fetch('http://{site}/')['body']"
    allowed = await CellkeepSandbox.create(network={"allow_out": ["127.0.0.1"]}, block_private_egress=False)
    for sandbox in allowed, *await allowed.fork(), CellkeepSandbox.load(allowed.dump()):
        assert await text(sandbox, code) == "served"
    assert "non-public" in (await CellkeepSandbox(allowed_hosts=["127.0.0.1"]).run_code(code)).error.value
    assert "not in allowlist" in (await CellkeepSandbox(allowed_hosts=[]).run_code(code)).error.value


@on_a_loop
async def test_code_reaches_a_servers_hosts_only_if_they_are_asked_for(site, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLKEEP_TOKEN", TOKEN)
    code = f"import urllib.request; urllib.request.urlopen('http://{site}/').read().decode()"
    with Server(tmp_path, f"[profile default]\nallow_host = {site}\ntimeout = 300\n") as listener:
        cut = CellkeepSandbox(**listener.source)
        asked = CellkeepSandbox(**listener.source, proxy_hosts=[site])
        assert await text(asked, code) == await text(CellkeepSandbox.load(asked.dump()), code) == "served"
        for sandbox in cut, *await cut.fork(), CellkeepSandbox.load(cut.dump()):
            assert "403" in (await sandbox.run_code(code)).error.value
        assert cut.granted_capabilities()["network"] == {"mode": "cut"}


@on_a_loop
async def test_a_servers_shorter_timeout_applies_with_a_warning(tmp_path):
    with Server(tmp_path) as listener, pytest.warns(RuntimeWarning, match="above 30"):
        assert await text(CellkeepSandbox(**listener.source), "1") == "1"


@on_a_loop
async def test_the_file_tools_follow_the_shells_folder():
    sandbox = CellkeepSandbox()
    await sandbox.run_bash("mkdir deep && cd deep")
    await sandbox.write("notes", "text")
    assert await sandbox.read_text("/deep/notes") == await sandbox.read_text("notes") == "text"


@on_a_loop
async def test_extra_binds_are_the_sessions_own(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "table").write_text("rows")
    code = f"open('{data}/table').read()"
    bound, plain = CellkeepSandbox(extra_binds=[str(data)]), CellkeepSandbox()
    for sandbox in bound, *await bound.fork():
        assert await text(sandbox, code) == "rows"
    assert plain._link.supervisor is bound._link.supervisor
    assert (await plain.run_code(code)).error.name == "FileNotFoundError"


def test_what_cannot_be_had_is_refused(tmp_path):
    with pytest.raises(e2b.NotSupportedException):
        asyncio.run(CellkeepSandbox.create(allow_internet_access=True))
    with pytest.raises(TypeError, match="resources"):
        CellkeepSandbox(resources={})
    with pytest.raises(FileNotFoundError):
        CellkeepSandbox(workdir=tmp_path / "missing", store=tmp_path / "store")
    with cellkeep.Supervisor(tmp_path / "store") as supervisor:
        assert supervisor.sessions() == []
    with pytest.warns(RuntimeWarning, match="always confined"):
        CellkeepSandbox(confine=False)


def test_a_config_holds_no_secret_and_can_name_no_program():
    sandbox = CellkeepSandbox(env={"KEY": "hunter2"}, memory_limit_mb=512)
    config = json.loads(sandbox.dump())
    sandbox.close()
    assert config["options"] == {"memory_limit_mb": 512}
    config["options"]["wrapper"] = ["false"]
    loaded = CellkeepSandbox.from_config(config)
    assert asyncio.run(text(loaded, "import os; 'KEY' in os.environ")) == "False"


def test_nothing_outlives_a_program_that_ends_with_ctrl_c(listening, tmp_path):
    program = f"""
import asyncio, os, signal
from cellkeep.synalinks import CellkeepSandbox
boxes = [CellkeepSandbox(), CellkeepSandbox(**{listening!r})]
print(boxes[0]._link.supervisor.pid, flush=True)
stop = lambda: os.kill(os.getpid(), signal.SIGINT)
asyncio.run(boxes[1].run_code("stop()\\nwhile True: pass", external_functions={{"stop": stop}}))
"""
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch), "PYTHONPATH": str(ROOT / "client")}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stderr.endswith("KeyboardInterrupt\n"), done.stderr
    assert not os.path.exists(f"/proc/{int(done.stdout)}")
    assert list(scratch.glob("cellkeep*")) == []
    with cellkeep.Supervisor.connect(listening["server"], token=listening["token"]) as supervisor:
        assert supervisor.sessions() == []
