"""Confinement must not get in the way of ordinary programs."""

import pytest

EVERYWHERE = {
    "threads": """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool:
    assert sum(pool.map(abs, range(10))) == 45
""",
    "asyncio": """
import asyncio
child = await asyncio.create_subprocess_exec("echo", "hi", stdout=asyncio.subprocess.PIPE)
assert (await child.communicate())[0] == b"hi\\n"
assert await asyncio.to_thread(abs, -1) == 1
""",
    "subprocess": """
import subprocess, sys
assert subprocess.getoutput("python -c 'import sys; print(sys.prefix)'") == sys.prefix
assert subprocess.check_output("echo a | tr a b; echo c >/dev/null", shell=True) == b"b\\n"
subprocess.run("echo hi >/dev/stderr", shell=True, check=True)
""",
    "multiprocessing-pipes": """
import multiprocessing
ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=theirs.send, args=[7]).start()
assert ours.recv() == 7
""",
    "multiprocessing-pool": """
import multiprocessing
for method in "fork", "spawn":
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]
""",
    "shared-memory": """
from multiprocessing import Value, shared_memory
first = shared_memory.SharedMemory(create=True, size=1)
first.buf[0] = Value("b", 7).value
second = shared_memory.SharedMemory(first.name)
assert second.buf[0] == 7
first.unlink()
""",
    "names": """
import grp, os, pwd, socket
assert socket.getaddrinfo("localhost", 80, socket.AF_INET)[0][4] == ("127.0.0.1", 80)
assert pwd.getpwuid(os.getuid()).pw_dir == os.environ["HOME"]
assert grp.getgrgid(os.getgid()).gr_name == "sandbox"
""",
    "git": """
import subprocess
script = "git init -q && touch a && git add a && git -c user.email=a@example.com commit -qm one && sync -f a"
assert subprocess.getstatusoutput(script) == (0, "")
""",
    "sqlite3": """
import sqlite3
database = sqlite3.connect("data.db")
database.executescript("pragma journal_mode = wal; create table t(x); insert into t values (7)")
assert database.execute("select x from t").fetchall() == [(7,)]
""",
    "ctypes": """
import ctypes
assert ctypes.CDLL("libc.so.6").abs(-3) == 3
assert ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 7)() == 7
""",
    "files": """
import os, pathlib, shutil, tempfile
source = pathlib.Path("script")
source.write_text("#!/bin/sh\\nexit 7")
source.chmod(0o750)
os.utime(source, (5, 5))
os.symlink("script", "link")
os.utime("link", (9, 9), follow_symlinks=False)
with tempfile.TemporaryDirectory() as folder:
    copy = shutil.copy2(source, folder)
    assert (os.stat(copy).st_mode & 0o777, os.stat(copy).st_mtime, os.lstat("link").st_mtime) == (0o750, 5, 9)
    assert os.waitstatus_to_exitcode(os.system(copy)) == 7
os.mkdir("inner")
source.rename("inner/script")
assert sorted(os.listdir()) == ["inner", "link"]
""",
    "surroundings": """
import datetime, getpass, locale, os, sys, zoneinfo
assert zoneinfo.ZoneInfo("Asia/Tokyo").utcoffset(datetime.datetime(2020, 1, 1)).seconds == 9 * 3600
assert (getpass.getuser(), locale.getpreferredencoding().upper()) == ("sandbox", "UTF-8")
assert os.access(os.path.expanduser("~"), os.W_OK) and os.cpu_count() >= 1
assert len(open("/dev/urandom", "rb").read(4)) == 4
sys.stdout.reconfigure(encoding="utf-8")
""",
}

WITH_NAMESPACES = {
    "loopback": """
import socket
with socket.create_server(("localhost", 0)) as listener:
    socket.create_connection(("localhost", listener.getsockname()[1])).send(b"x")
    assert listener.accept()[0].recv(1) == b"x"
assert socket.gethostbyname(socket.gethostname()).startswith("127.")
""",
    "multiprocessing-forkserver": """
import multiprocessing
with multiprocessing.get_context("forkserver").Pool(1) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
""",
    "interfaces": """
import socket
assert socket.if_nameindex()[0] == (1, "lo")
""",
    "terminals": """
import os
controller, terminal = os.openpty()
assert os.isatty(terminal)
""",
    "identity": """
import os, pwd
assert (os.getpid(), os.getcwd(), pwd.getpwuid(os.getuid()).pw_name) == (2, "/workspace", "sandbox")
assert sorted(filter(str.isdigit, os.listdir("/proc"))) == ["1", "2"]
""",
}


@pytest.mark.parametrize("name", EVERYWHERE)
def test_in_every_tier(session, name):
    session.value(EVERYWHERE[name])


@pytest.mark.parametrize("name", WITH_NAMESPACES)
def test_with_namespaces(site, session, name):
    if site.tier != "namespaces":
        pytest.skip("docs/isolation.md lists this among what the tier loses")
    session.value(WITH_NAMESPACES[name])


def test_numpy_pandas_and_matplotlib(site, session):
    if site.host.name in ("ordinary-user", "no-cgroups"):
        pytest.skip("slow, and the files and calls allowed are those of the native host")
    code = """
import os, numpy, pandas
from matplotlib import pyplot
frame = pandas.DataFrame(numpy.linalg.inv(numpy.eye(3) / 2))
pyplot.plot(frame[0])
pyplot.savefig("plot.png")
[float(frame.sum().sum()), os.listdir()]
"""
    assert session.value(code) == [6.0, ["plot.png"]]


def test_a_spawned_child_finds_the_functions_of_its_file(session):
    code = """
import multiprocessing
def double(n): return 2 * n
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(double, [21]))
"""
    assert session.run(code, filename="program.py")["stdout"] == "[42]\n"
