"""A session sees a machine of its own size, and no more of the host than programs need."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

MIB = 1 << 20
SIZE = """
import os, subprocess
def read(path):
    return subprocess.check_output(["cat", path], text=True)
[
    int(read("/proc/meminfo").split()[1]) << 10,
    int(read("/sys/fs/cgroup/memory.max")),
    os.cpu_count(),
    len(os.sched_getaffinity(0)),
    read("/proc/cpuinfo").count("processor\\t"),
    read("/proc/stat").count("cpu") - 1,
]
"""


def error_of(session, code, **inputs):
    return session.run(code, inputs=inputs)["error"]["type"]


def test_its_size_follows_its_limits(open_session):
    cores = min(len(os.sched_getaffinity(0)), 4)
    assert open_session(memory=300 * MIB).value(SIZE) == [300 * MIB] * 2 + [cores] * 4
    assert open_session(memory=200 * MIB, processes=8).value(SIZE) == [200 * MIB] * 2 + [1] * 4


def test_small_sessions_are_spread_over_the_cores(open_session):
    if len(os.sched_getaffinity(0)) == 1:
        pytest.skip("there is only one core")
    code = "import os; list(os.sched_getaffinity(0))"
    assert len({core for _ in range(12) for core in open_session(processes=8).value(code)}) > 1


def test_the_processor_has_the_hosts_features(session):
    def features(text):
        return next(line for line in text.splitlines() if line.startswith(("flags", "Features")))

    seen = session.value("open('/proc/cpuinfo').read()")
    assert features(seen) == features(Path("/proc/cpuinfo").read_text())
    assert "microcode" not in seen


def test_the_rest_of_proc_says_nothing_of_the_host(site, session):
    code = """
import contextlib, os
found = []
for name in names:
    with contextlib.suppress(OSError):
        path = "/proc/" + name
        if os.listdir(path) if os.path.isdir(path) else os.read(os.open(path, os.O_NONBLOCK), 1):
            found.append(name)
"""
    # Reading kmsg would take messages from the host's log.
    names = [path.name for path in Path("/proc").iterdir() if not (path.name.isdigit() or path.is_symlink())]
    names = sorted(set(names) - {"kmsg"})
    site.control(code + "assert {'cmdline', 'sys', 'version'} <= set(found)", names=names)
    found = session.value(code + "found", inputs={"names": names})
    assert found == ["cpuinfo", "loadavg", "meminfo", "stat", "uptime", "vmstat"]


@pytest.mark.parametrize("path", ["/etc/shells", "/sys/devices/system/cpu/kernel_max"])
def test_a_hidden_system_file_is_missing_rather_than_forbidden(site, session, path):
    site.control("open(path)", path=path)
    assert error_of(session, "open(path)", path=path) == "FileNotFoundError"


def test_a_session_reads_about_its_own_processes_only(site, session):
    code = "assert open(f'/proc/{pid}/cmdline').read().startswith('sleep')"
    child = "import subprocess, time; pid = subprocess.Popen(['sleep', '60']).pid\n"
    session.value(child + "while not open(f'/proc/{pid}/cmdline').read(): time.sleep(0.01)\n" + code)
    assert "grep" in session.value("subprocess.getoutput('grep grep /proc/self/maps')")
    with subprocess.Popen(["sleep", "60"], preexec_fn=site.host.enter) as other:
        try:
            site.control("open(f'/proc/{pid}/cmdline')", pid=other.pid)
            assert error_of(session, code, pid=other.pid) == "FileNotFoundError"
        finally:
            other.kill()


def test_no_way_leads_from_a_process_to_the_hosts_files(site, session):
    secret = site.new_folder() / "secret"
    secret.write_text("secret")
    site.control("open('/proc/self/root' + path)", path=str(secret))
    for start in "/proc/self/root", "/proc/{}/root", "/etc/..", "/dev/shm/../..":
        code = "import os; open(start.format(os.getppid()) + path)"
        assert error_of(session, code, start=start, path=str(secret)) in (
            "FileNotFoundError",
            "PermissionError",
        )


def test_shared_memory_is_the_sessions_own(site, open_session):
    first, second = open_session(), open_session()
    name = f"/dev/shm/cellkeep-test-{os.getpid()}"
    first.value("import os; open(name, 'w').write('a'); open(name, 'a').write('b')", inputs={"name": name})
    assert first.value("os.read(os.open(name, os.O_RDONLY | os.O_NOFOLLOW), 9)") == b"ab"
    assert error_of(second, "open(name)", name=name) == "FileNotFoundError"
    assert not os.path.exists(name)


def test_a_link_in_shared_memory_is_not_followed_by_init(site, session):
    if site.tier == "namespaces":
        pytest.skip("init makes no call for a session in this tier")
    secret = site.new_folder() / "secret"
    secret.write_text("secret")
    secret.chmod(0o666)
    session.value(
        "import os; os.symlink(path, '../shm.link'); os.mkfifo('../shm.pipe')", inputs={"path": str(secret)}
    )
    session.value("os.link('/dev/shm/link', '/dev/shm/copy'); os.open('/dev/shm/pipe', os.O_RDONLY)")
    for name in "link", "copy":
        assert error_of(session, f"open('/dev/shm/{name}', 'w+')") == "OSError"
    assert error_of(session, "os.link('/dev/shm/link', path + '.new')") == "OSError"
    assert secret.read_text() == "secret"


def test_netlink_changes_nothing(site, session):
    if site.tier != "namespaces":
        pytest.skip("this tier has no netlink")
    code = """
import socket, struct
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
GET, SET, REQUEST_AND_ACK = 18, 19, 5
def error_of(kind):
    link.send(struct.pack("IHHII" "HHiII", 32, kind, REQUEST_AND_ACK, 0, 0, 0, 0, 1, 0, 1))
    while struct.unpack_from("H", answer := link.recv(65536), 4) != (2,): pass
    return -struct.unpack_from("i", answer, 16)[0]
[error_of(GET), error_of(SET)]
"""
    assert session.value(code) == [0, 1]


def test_var_tmp_is_saved(site):
    if site.tier != "namespaces":
        pytest.skip("docs/isolation.md lists this among what the tier loses")
    with site.serve() as server:
        session = server.open("kept")
        assert session.run("open('/var/tmp/note', 'w').write('kept')")["lost"] == []
        session.restart()
        assert session.value("open('/var/tmp/note').read()") == "kept"


def test_the_root_folder_is_the_sessions_and_read_only(site):
    if site.tier != "namespaces":
        pytest.skip("the other tiers have the host's root")
    with site.serve() as server:
        session = server.open("top")
        assert session.value("import os; os.stat('/').st_uid == os.getuid()")
        for change in "os.mkdir('/new')", "os.chmod('/', 0o777)", "os.mkdir('/etc/new')":
            assert "Read-only file system" in session.run(change)["error"]["message"]


def test_a_root_folder_of_its_own_loosens_no_mount(site):
    if site.tier != "namespaces":
        pytest.skip("the other tiers have the host's root")
    shown = site.new_folder()
    with site.serve("--ro-bind", shown, "--writable", "/data", store=shown / "store") as server:
        session = server.open("mounts")
        mounts = session.value("[line.split()[4:6] for line in open('/proc/self/mountinfo')]")
        writable = {"/workspace", "/tmp", "/staged", "/data", "/dev/shm", "/dev/pts", "/proc"}
        devices = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/pts"}
        for path, flags in mounts:
            needed = {"nosuid", "rw" if path in writable else "ro"} | (
                set() if path in devices else {"nodev"}
            )
            assert needed <= set(flags.split(",")), path
        for path in "/", "/usr", "/workspace", "/tmp", "/data":
            assert [place for place, _ in mounts].count(path) == 1
        assert session.value(f"import os; os.listdir('{shown}/store')") == []
        for way in "/..", "/usr/../..", "/workspace/../..", "/proc/self/root/..":
            assert session.value(f"os.path.samefile('{way}', '/')")


def test_what_is_shown_takes_the_place_of_own_files(site):
    with (
        tempfile.NamedTemporaryFile(dir="/var/tmp") as kept,
        tempfile.NamedTemporaryFile(dir="/dev/shm") as shared,
    ):
        paths = [kept.name, shared.name, "/sys/devices/system/cpu/online"]
        for path in paths[:2]:
            os.chmod(path, 0o644)
            Path(path).write_text(path)
        options = [word for path in paths for word in ("--ro-bind", path)]
        done = site.cellkeep(
            "run", "-c", f"for path in {paths}: print(open(path).read())", "--limit", "processes=8", *options
        )
        assert done.stdout == "".join(Path(path).read_text() + "\n" for path in paths), done.stderr


def test_folders_beside_the_workspace_count_as_files(site):
    if site.tier == "namespaces":
        pytest.skip("nothing can be made there in this tier")
    code = "import os, time; [os.mkdir(f'../{n}') for n in range(30)]; time.sleep(30)"
    assert "limit on disk or files" in site.cellkeep("run", "-c", code, "--limit", "files=20").stderr


def test_shown_folders_use_up_none_of_the_files(site):
    options = "--limit", "files=20", "--ro-bind", site.new_folder(), "--json"
    code = "import time; [open(str(n), 'w').close() for n in range({})]; time.sleep(0.1)"
    assert site.cellkeep("run", "-c", code.format(20), *options).returncode == 0
    assert site.cellkeep("run", "-c", code.format(21), *options).returncode != 0


def test_a_preload_counts_a_sessions_cores(site):
    venv = site.new_venv(counting="import os; cores = len(os.sched_getaffinity(0))")
    with site.serve("--venv", venv, "--preload", "counting", "--limit", "processes=16") as server:
        session = server.open(temporary=True, limits={"processes": 32})
        found = session.value("import counting, os; [counting.cores, os.cpu_count()]")
        assert found == [1, min(len(os.sched_getaffinity(0)), 2)]
