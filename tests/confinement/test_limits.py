"""Each limit holds, whether a cgroup, a mount or the watchdog enforces it."""

import signal
import time

import pytest

MIB = 1 << 20


def assert_out_of_memory(result):
    is_refused = result["status"] == "error" and result["error"]["type"] == "MemoryError"
    assert result["status"] == "memory" or is_refused, result


def test_memory_within_the_limit(open_session):
    result = open_session(memory=96 * MIB).run("held = b'x' * (48 << 20)")
    assert result["status"] == "ok"
    assert 48 * MIB <= result["usage"]["memory"] <= 96 * MIB


@pytest.mark.parametrize(
    "code",
    [
        "held = b'x' * (128 << 20)",
        "import mmap\nheld = mmap.mmap(-1, 128 << 20)\nfor _ in range(128): held.write(bytes(1 << 20))",
        "import os\nfd = os.memfd_create('held')\nfor _ in range(128): os.write(fd, bytes(1 << 20))",
        "import os, time\nfor _ in range(4):\n if os.fork() == 0: held = b'x' * (32 << 20); time.sleep(60)",
    ],
    ids=["heap", "shared", "memfd", "children"],
)
def test_memory_past_the_limit(open_session, code):
    session = open_session(memory=64 * MIB)
    assert_out_of_memory(session.run(code + "\nimport time; time.sleep(60)"))
    assert session.value("1 + 1") == 2


def test_forks_share_their_pages(open_session):
    code = """
import os, time
held = b'x' * (32 << 20)
for _ in range(4):
    if os.fork() == 0:
        time.sleep(60)
time.sleep(0.1)
"""
    assert open_session(memory=96 * MIB).run(code)["status"] == "ok"


def test_the_workspace_counts_as_memory(site, open_session):
    if site.tier != "namespaces":
        pytest.skip("this tier keeps the workspace on the host's disk")
    code = "with open('big', 'wb') as file:\n for _ in range(128): file.write(bytes(1 << 20))"
    assert open_session(memory=64 * MIB).run(code)["status"] == "memory"


def test_a_crash_is_not_a_memory_kill(session):
    for number in signal.SIGKILL, signal.SIGSEGV:
        result = session.run(f"import os; os.kill(os.getpid(), {number:d})")
        assert (result["status"], result["signal"]) == ("crashed", number)


@pytest.mark.parametrize(
    "start", ["threading.Thread(target=time.sleep, args=[60]).start()", "os.fork() or time.sleep(60)"]
)
def test_processes(site, layers, open_session, start):
    code = f"""
import os, threading, time
started = 0
try:
    while started < 20:
        {start}
        started += 1
except (RuntimeError, BlockingIOError):
    pass
started
"""
    result = open_session(processes=5).run(code)
    if site.tier == "landlock" and "cgroups" not in layers:
        assert result["status"] == "crashed"
        assert "limit on processes" in result["error"]["message"]
    else:
        assert result["value"] == 4


def assert_write_fails(site, result):
    if site.tier == "namespaces":
        assert "No space left" in result["error"]["message"]
    else:
        assert (result["status"], result["signal"]) == ("crashed", signal.SIGXFSZ)


def test_disk_is_one_allowance(site, open_session):
    session = open_session(disk=4 * MIB)
    session.value("import pathlib, tempfile; pathlib.Path('first').write_bytes(bytes(3 << 20))")
    assert_write_fails(
        site, session.run("pathlib.Path(tempfile.gettempdir(), 'second').write_bytes(bytes(3 << 20))")
    )


def test_disk_counts_what_is_hidden(site, open_session):
    code = """
import os, tempfile
os.mkdir("closed", 0o300)
with open("closed/first", "wb") as file:
    file.write(bytes(3 << 20))
removed = tempfile.TemporaryFile()
removed.write(bytes(3 << 20))
"""
    assert_write_fails(site, open_session(disk=4 * MIB).run(code))


def test_files(site, open_session):
    session = open_session(files=20)
    session.value("for number in range(20): open(str(number), 'w').close()")
    assert_write_fails(site, session.run("open('one more', 'w').close()"))


def test_cpu_time_counts_children(open_session):
    code = "import os, time\nif os.fork() == 0:\n while True: pass\ntime.sleep(200)"
    result = open_session(cpu=0.2).run(code)
    assert result["status"] == "timeout"
    assert result["usage"]["cpu"] >= 0.2
    assert result["usage"]["wall"] < 200


def test_nothing_runs_between_runs(session):
    session.value(
        """
import ctypes, mmap, os, signal, struct, time
stamps = mmap.mmap(-1, 8)
if os.fork() == 0:
    os.setsid()
    # A timer that sends SIGCONT would undo a SIGSTOP.
    libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
    if libc.timer_create(1, struct.pack("Qii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer)) == 0:
        libc.timer_settime(timer, 0, struct.pack("4q", 0, 10**7, 0, 10**7), None)
    longest, last = 0, time.monotonic()
    while True:
        now = time.monotonic()
        longest, last = max(longest, now - last), now
        stamps[:] = struct.pack("d", longest)
        time.sleep(0.001)
while not any(stamps[:]):
    time.sleep(0.001)
"""
    )
    time.sleep(0.3)
    code = """
deadline = time.monotonic() + 20
while struct.unpack("d", stamps)[0] < 0.3 and time.monotonic() < deadline:
    time.sleep(0.001)
struct.unpack("d", stamps)[0]
"""
    assert session.value(code) >= 0.3
