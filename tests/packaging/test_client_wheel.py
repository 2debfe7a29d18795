"""The wheel of the client alone, on the oldest Python that it admits."""

import os
import subprocess
import zipfile

import pytest

from support import CELLKEEP, ROOT
from support.listening import Listener, tenant, token_of

pytestmark = pytest.mark.packaging

TALK = """
import asyncio, pathlib, sys
import cellkeep

async def resume():
    async with await cellkeep.AsyncSupervisor.connect(sys.argv[1], token=sys.argv[2]) as supervisor:
        return (await (await supervisor.open("demo")).run("x")).value

with cellkeep.Supervisor.connect(sys.argv[1], token=sys.argv[2]) as supervisor:
    session = supervisor.open("demo")
    session.run("x = double(n)", inputs={"n": 21}, functions={"double": lambda n: 2 * n})
    pathlib.Path("data").write_bytes(bytes(1 << 20))
    session.upload("data")
    print(session.run("len(open('data').read())").value)
    try:
        supervisor.grade_batch([({}, "pass")])
    except cellkeep.BadRequest as failure:
        print(str(failure).splitlines()[-1])
    session.close()
print(asyncio.run(resume()))
"""
# The standard library chooses its own ways as it is imported, so it goes first.
IMITATE = """
import asyncio, ctypes, inspect, os, select, signal, socket, subprocess, sys, sysconfig, tempfile
sysconfig.get_paths()
sys.platform = {!r}
for name in {!r}.split():
    module, _, attribute = name.partition(".")
    if attribute:
        delattr(sys.modules[module], attribute)
    else:
        sys.modules[module] = None
"""
MACOS = IMITATE.format("darwin", "socket.MSG_NOSIGNAL os.sched_getaffinity select.epoll")
WINDOWS = IMITATE.format(
    "win32",
    "fcntl grp pwd resource termios os.fork os.register_at_fork os.getuid os.O_NOFOLLOW select.poll "
    "signal.SIGKILL signal.SIGPIPE socket.AF_UNIX socket.MSG_DONTWAIT socket.MSG_NOSIGNAL",
)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    python = folder / "build/python-3.10/bin/python"
    settings = f"BUILD={folder}/build", f"DIST={folder}"
    subprocess.run(["make", "-s", *settings, "wheel-client", python], cwd=ROOT, env=environment, check=True)
    subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([folder / "venv/bin/pip", "install", "-q", *folder.glob("*.whl")], check=True)
    return folder


@pytest.fixture
def python(installed, tmp_path):
    def run(code, *arguments, **variables):
        command = [installed / "venv/bin/python", "-c", code, *arguments]
        environment = {"PATH": str(tmp_path), "HOME": str(tmp_path), **variables}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_it_is_pure_and_admits_every_later_python(installed):
    [wheel] = installed.glob("cellkeep-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        [metadata] = [name for name in archive.namelist() if name.endswith("/METADATA")]
        assert "Requires-Python: >=3.10" in archive.read(metadata).decode().splitlines()
        assert {name.split("/")[0] for name in archive.namelist()} == {"cellkeep", metadata.split("/")[0]}


@pytest.mark.parametrize("system", ["", MACOS], ids=["linux", "imitated macos"])
def test_it_talks_to_a_supervisor(python, system, tmp_path):
    with Listener(tmp_path, tenant("ada")) as listener:
        assert python(system + TALK, listener.path, token_of("ada")) == "1048576\nwhile grading pair 0\n42\n"


def test_it_starts_a_supervisor_that_was_installed_apart(python):
    code = "import cellkeep; print(cellkeep.Supervisor('store').open().run('6 * 7').value)"
    assert python(code, PATH=str(CELLKEEP.parent)).startswith("42\n")


def test_without_the_programs_it_says_what_to_do(python):
    assert "Disconnected: there is no `cellkeep` program" in python("import cellkeep; cellkeep.Supervisor()")


def test_it_imports_without_posix(python):
    code = "import cellkeep, cellkeep.ray, cellkeep.verl; cellkeep.Supervisor.connect('socket')"
    assert "Disconnected: cannot connect to socket: Python has no Unix sockets" in python(WINDOWS + code)


def test_it_talks_to_a_url(python, tmp_path):
    with Listener(tmp_path, tenant("ada")) as listener:
        assert python(TALK, listener.url, token_of("ada")) == "1048576\nwhile grading pair 0\n42\n"
        # The imitation leaves asyncio with no event loop.
        blocking = WINDOWS + TALK.replace("print(asyncio.run(resume()))", "")
        assert python(blocking, listener.url, token_of("ada")) == "1048576\nwhile grading pair 0\n"
