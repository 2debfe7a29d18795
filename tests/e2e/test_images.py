"""What a page image keeps, and that the snapshot serves whenever one cannot."""

import signal

import pytest

from support.images import CRASH, HIDDEN, LARGE, REVEAL, exact_fork, fork, needs_images
from support.rpc import Server

pytestmark = needs_images


def test_a_fork_a_rollback_a_rewind_and_waking_keep_what_no_snapshot_can(exact):
    assert [entry["name"] for entry in exact.run(HIDDEN)["lost"]] == ["z"]
    assert exact_fork(exact).value(REVEAL) == b"hidden"

    exact.run(f"del z; {CRASH}")
    result = exact.run(REVEAL)
    assert (result["value"], result["restored_from"]) == (b"hidden", "image")
    assert "restored_from" not in exact.run("del z")

    assert exact.call("rewind", generation=1)["restored_from"] == "image"
    exact.call("close")
    assert exact.call("list_files")["restored_from"] == "image"
    assert exact.value(REVEAL) == b"hidden"


def test_forks_do_not_affect_each_other(exact):
    exact.run(f"{LARGE}; big = bytearray(4 << 20) + b'x'; f = open('f', 'w+b', 0); f.write(b'one')")
    first, second = exact_fork(exact), exact_fork(exact)
    first.value("data[5] = 'first'; big[1 << 20] = 1; f.write(b'two')")
    state = "[data[5], big[1 << 20], f.tell(), open('f').read()]"
    assert exact_fork(first).value(state) == ["first", 1, 6, "onetwo"]
    assert second.value(state) == exact.value(state) == ["5", 0, 3, "one"]


def test_a_replayed_session_saves_true_snapshots_that_name_what_only_the_image_kept(store):
    with Server(store, "--exact", "always") as server:
        session = server.open("a")
        session.value(
            f"{HIDDEN}; {LARGE}; import mmap, os; r, w = os.pipe(); open('m', 'wb').write(bytes(9))\n"
            "with open('m', 'r+b') as f: m = mmap.mmap(f.fileno(), 0)"
        )
        copy = exact_fork(session)
        copy.value("m[:1] = b'a'; import time; time.sleep(0.02)")
        copy.value("m[1:2] = b'b'; data.append('new'); os.write(w, b'piped')")
    with Server(store) as server:
        opened = server.call("open", session=copy.name)
        assert (opened["restored_from"], [entry["name"] for entry in opened["lost"]]) == ("snapshot", ["z"])
        state = server.call("run", session=copy.name, code="[data[-2:], open('m').read(2), os.read(r, 9)]")
        assert state["value"] == [["199999", "new"], "ab", b"piped"]


def test_saves_after_a_replay_miss_no_change(server, exact):
    edit = "data[{0} * 1000] = 'new'; big[{0} << 20] = 1"
    exact.value(f"{LARGE}; big = bytearray(b'x') * (16 << 20)")
    session = exact
    for number in range(12):
        session.value(edit.format(number))
        session.value("pass")
        if number % 3 == 2:
            session = exact_fork(session)
    session.value(edit.format(12))
    session.call("close")
    assert server.call("open", session=session.name, exact="never")["restored_from"] == "snapshot"
    assert session.value("[data.count('new'), big.count(1)]") == [13, 13]


COUNTS = "__import__('_cellkeep_snapshot').segment_counts()"
BESIDE = """
import ctypes, mmap, random, threading, zlib
libc = ctypes.CDLL(None)
libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
data, big = [[n, n / 7] for n in range(60_000)], bytearray(random.Random(1).randbytes(26 << 20))
start = ctypes.addressof(ctypes.c_char.from_buffer(big)) + (9 << 20) & -4096
state = lambda: [zlib.crc32(big), zlib.crc32(repr(data).encode())]
"""
MAP_FIXED = "mmap.MAP_PRIVATE | 0x10"
TOUCHES = {
    "a store": "big[5 << 20] ^= 1",
    "an object": "data[30_000][1] += 1",
    "a slot": "data[30_000], data[30_001] = data[30_001], data[30_000]",
    "a write from C": "ctypes.memset(id(data[30_000][1]) + object.__basicsize__, 1, 4)",
    "a system call": "open('/dev/zero', 'rb', 0).readinto(memoryview(big)[3 << 20 :][:9])",
    "new memory": f"libc.mmap(start, 8192, 3, {MAP_FIXED} | mmap.MAP_ANON, -1, 0)",
    "another file": "with open('f', 'w+b') as f: f.truncate(8192); "
    f"libc.mmap(start, 8192, 3, {MAP_FIXED}, f.fileno(), 0)",
    "moved pages": "libc.mremap(*map(ctypes.c_size_t, [start, 8 << 20, 8 << 20, 3, start + (8 << 20)]))\n"
    f"libc.mmap(start, 8 << 20, 3, {MAP_FIXED} | mmap.MAP_ANON, -1, 0)",
}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """With no tracking by the kernel, so that only a replay can make memory count as clean."""
    folder = tmp_path_factory.mktemp("loaded")
    (folder / "ini").write_text("[profile default]\ntrack_writes = no\n")
    with Server(folder / "store", "--config", folder / "ini") as running:
        session = running.open()
        session.value(BESIDE)
        yield session


def test_the_first_save_of_a_fork_neither_records_nor_reads_what_its_source_had(loaded):
    copy = exact_fork(loaded)
    before, after = copy.value(COUNTS), copy.value(COUNTS)
    assert before["recorded"] > 10 and after["recorded"] - before["recorded"] <= 2
    assert (before["clean"], after["clean"] > 150) == (0, True)


@pytest.mark.parametrize("touch", TOUCHES)
def test_a_fork_saves_whatever_it_touches(loaded, touch):
    """Another fork says what to expect, since reading the memory could make a save notice it."""
    copy, witness = exact_fork(loaded), exact_fork(loaded)
    copy.value(TOUCHES[touch])
    copy.restart()
    result = copy.run("state()")
    assert result["restored_from"] == "snapshot"
    assert witness.value("state()") != witness.value(f"{TOUCHES[touch]}\nstate()") == result["value"]
    for session in copy, witness:
        session.call("delete")


def test_a_fork_saves_what_changed_between_the_last_save_and_the_image(loaded):
    """The reducer is the last code that a save runs, once the rest has been written."""
    source = loaded.server.open()
    source.value(BESIDE)
    source.value("""
import copyreg
def edit_once(number):
    if armed and armed.pop():
        data[30_000][1] += 1
        big[5 << 20] ^= 1
    return complex, ()
armed, last = [], 1j
copyreg.pickle(complex, edit_once)
""")
    source.value("armed.append(True)")
    copy = exact_fork(source)
    copy.value("pass")
    copy.restart()
    assert copy.value("[data[30_000][1], zlib.crc32(big)]") == [
        30_000 / 7 + 1,
        source.value("zlib.crc32(big)"),
    ]


def test_saves_build_on_the_stored_snapshot_and_not_on_a_rehearsal_that_differs(server):
    source = server.open()
    source.value(f"""
import copyreg, itertools
numbers = itertools.count()
copyreg.pickle(complex, lambda _: (str, ('x' * 20_000 * next(numbers),)))
first = 1j
{LARGE}
""")
    for session in exact_fork(source), source:
        session.value("data[100_000] = 'new'")
        session.restart()
        assert session.value("data == [str(n) if n != 100_000 else 'new' for n in range(200_000)]")


# Each is code, then an expression, and its value in a fork of a fork.
KEPT = {
    "files": (
        "os.makedirs('d/e'); open('d/e/f', 'w').write('text'); os.link('d/e/f', 'g')\n"
        "os.symlink('d', 's')\n"
        "os.utime('d/e/f', (1, 2)); os.chmod('d/e/f', 0o400); open('/dev/shm/h', 'w').write('shm')\n"
        "with open('sparse', 'wb') as f: f.seek(1 << 26); f.write(b'end')\n"
        "os.chdir('d'); os.umask(0o27)",
        "[open('../s/e/f').read(), (s := os.stat('../g')).st_nlink, s.st_mtime, s.st_mode & 0o777,"
        " open('/dev/shm/h').read(), os.path.getsize('../sparse'), os.umask(0)]",
        ["text", 2, 2, 0o400, "shm", (1 << 26) + 3, 0o27],
    ),
    "a shared offset": (
        "a = os.open('f', os.O_RDWR | os.O_CREAT); b = os.dup(a); c = os.open('f', os.O_RDWR)\n"
        "os.write(a, b'abc')",
        "[os.write(a, b'd'), os.lseek(b, 0, 1), os.lseek(c, 0, 1), os.get_inheritable(b)]",
        [1, 4, 0, False],
    ),
    "files with no name": (
        "import tempfile; t = tempfile.TemporaryFile(buffering=0); t.write(b'temp')\n"
        "m = os.memfd_create('name'); os.write(m, b'memfd')",
        "[t.tell(), os.pread(t.fileno(), 9, 0), os.pread(m, 9, 0), os.listdir('/tmp')]",
        [4, b"temp", b"memfd", []],
    ),
    "pipes": (
        "r, w = os.pipe(); os.write(w, bytes(5000) + b'left'); os.close(w); os.mkfifo('p')\n"
        "p = os.open('p', os.O_RDWR | os.O_NONBLOCK); os.write(p, b'named')",
        "[os.read(r, 9000)[4999:], os.read(r, 1), os.read(p, 9), os.get_blocking(p)]",
        [b"\0left", b"", b"named", False],
    ),
    "redirected output": (
        "out = os.dup(1); os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 1)",
        "print('logged', flush=True); [open('log').read(), os.write(out, b'seen')]",
        ["logged\n", 4],
    ),
    "locks": (
        "import fcntl; f = open('f', 'w'); fcntl.lockf(f, fcntl.LOCK_EX, 5, 2); g = open('g', 'w')\n"
        "fcntl.flock(g, fcntl.LOCK_SH)",
        "[open(f'/proc/self/fdinfo/{x.fileno()}').read().split('lock:')[1].split()[i]"
        " for x in (f, g) for i in (1, 3, 7)]",
        ["POSIX", "WRITE", "6", "FLOCK", "READ", "EOF"],
    ),
    "shared memory": (
        "import mmap, multiprocessing; m = mmap.mmap(-1, 1 << 16); m[-2:] = b'ok'\n"
        "s = multiprocessing.get_context('fork').Semaphore(3); s.acquire()",
        "[m[-2:], s.get_value()]",
        [b"ok", 2],
    ),
    "memory that is given back": (
        "import mmap; m = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE); m.write(b'x' * len(m))",
        "m.madvise(mmap.MADV_DONTNEED); m[:] == bytes(len(m))",
        True,
    ),
    "memory that cannot be read": (
        "import ctypes; libc = ctypes.CDLL(None); libc.mmap.restype = pointer = ctypes.c_void_p\n"
        "at = libc.mmap(None, 3 << 12, 3, 0x22, -1, ctypes.c_long(0)); ctypes.memset(at, 120, 3 << 12)\n"
        "libc.madvise(pointer(at + 8192), 4096, 102)  # a guard page, where the kernel has them\n"
        "libc.mprotect(pointer(at), 4096, 0)",
        "libc.mprotect(pointer(at), 4096, 3); ctypes.string_at(at + 4095, 2)",
        b"xx",
    ),
    "a block that grows": (
        "b = bytearray(b'x') * (40 << 20)",
        "b += bytes(80 << 20); [b.count(b'x'), len(b)]",
        [40 << 20, 120 << 20],
    ),
    "signals": (
        "import signal; got = []; signal.signal(signal.SIGUSR1, lambda *_: got.append(1))\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]); signal.alarm(1000)",
        "signal.raise_signal(signal.SIGUSR1)\n"
        "[got, [int(s) for s in signal.pthread_sigmask(signal.SIG_BLOCK, [])], signal.alarm(0) > 900]",
        [[1], [signal.SIGUSR2], True],
    ),
    "threads": (
        "import queue, signal, threading; asked, told = queue.Queue(), queue.Queue()\n"
        "for _ in range(300): (t := threading.Thread(target=int)).start(); t.join()\n"
        "def serve():\n"
        "    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
        "    told.put([asked.get() * 2, threading.get_native_id() == t.native_id])\n"
        "(t := threading.Thread(target=serve)).start()",
        "asked.put(21); t.join(); told.get()",
        [42, True],
    ),
    "a thread that computes": (
        "import hashlib, threading; stop = False; sums = set()\n"
        "def work():\n"
        "    while not stop: sums.add(hashlib.sha512(bytes(1 << 20)).digest())\n"
        "(t := threading.Thread(target=work)).start()",
        "stop = True; t.join(); len(sums | {hashlib.sha512(bytes(1 << 20)).digest()})",
        1,
    ),
    "an event loop in a thread": (
        "import asyncio, threading; loop = asyncio.new_event_loop()\n"
        "threading.Thread(target=loop.run_forever).start()",
        "asyncio.run_coroutine_threadsafe(asyncio.sleep(0.001, 'woken'), loop).result()",
        "woken",
    ),
    "eventfd and epoll": (
        "import select; e = os.eventfd(2, os.EFD_SEMAPHORE); p = select.epoll()\n"
        "p.register(e, select.EPOLLIN)",
        "[p.poll(0) == [(e, select.EPOLLIN)], os.eventfd_read(e), os.eventfd_read(e), p.poll(0)]",
        [True, 1, 1, []],
    ),
}


@pytest.mark.parametrize("case", KEPT)
def test_an_image_keeps(exact, case):
    code, check, expected = KEPT[case]
    result = exact.run(f"import os\n{code}")
    if "eventfd" in "".join(result["warnings"]) and "eventfd-semaphore" not in exact.value(
        "open(f'/proc/self/fdinfo/{e}').read()"
    ):
        pytest.skip("before Linux 6.5, the kernel does not say which kind an eventfd is")
    assert (result["error"], result["warnings"]) == (None, [])
    copy = exact_fork(exact)
    copy.value("pass")
    assert exact_fork(copy).value(check) == expected
    assert exact.value(check) == expected


OBSTACLES = {
    "is a socket": ("import socket; s = socket.create_server(('127.0.0.1', 0))", "s.close()"),
    "another process": ("import subprocess; p = subprocess.Popen(['sleep', '600'])", "p.kill(); p.wait()"),
    "a shared mapping": ("import mmap; m = mmap.mmap(-1, 32 << 20)", "del m"),
    "MADV_WIPEONFORK": (
        "import mmap; m = mmap.mmap(-1, 8192, mmap.MAP_PRIVATE); m.madvise(18); m[:2] = b'hi'",
        "m.madvise(19)  # MADV_KEEPONFORK",
    ),
    "a pending signal": (
        "import signal, threading; go = threading.Event()\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
        "(t := threading.Thread(target=go.wait)).start(); signal.pthread_kill(t.ident, signal.SIGUSR1)",
        "go.set(); t.join()",
    ),
    "ptmx": ("import os; ends = os.openpty()", "for end in ends: os.close(end)"),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_an_image_cannot_hold_is_named_once_and_the_snapshot_is_used(exact, reason):
    code, remedy = OBSTACLES[reason]
    [warning] = exact.run(f"x = 1; {HIDDEN}; {code}")["warnings"]
    assert warning.startswith("no image was kept") and reason in warning
    assert exact.run("x += 1")["warnings"] == []
    copy, reply = fork(exact)
    assert reply["restored_from"] == "snapshot" and "z" in [entry["name"] for entry in reply["lost"]]
    assert copy.value("x") == 2
    exact.value(remedy)
    assert exact_fork(exact).value(REVEAL) == b"hidden"


@pytest.mark.parametrize("setup", ["", "pragma journal_mode = wal"], ids=["empty", "wal"])
def test_a_fork_loses_no_row_of_an_open_sqlite_file(exact, setup):
    code = "import sqlite3; connect = lambda: sqlite3.connect('db', isolation_level=None); first = connect()"
    [warning] = exact.run(f"{code}; first.execute({setup!r}).close()")["warnings"]
    assert "/workspace/db open, which may be a SQLite database" in warning
    copy, _ = fork(exact)
    copy.value("first.execute('create table t (n)'); connect().execute('select * from t').connection.close()")
    copy.value("first.execute('insert into t values (1)'); first.close()")
    assert copy.value("connect().execute('select n from t').fetchone()[0]") == 1


def test_no_image_has_a_library_from_the_sessions_own_files(exact):
    code = """import ctypes, shutil
path = next(line.split()[-1] for line in open('/proc/self/maps') if '/libm.so' in line)
ctypes.CDLL(shutil.copy(path, '.'))"""
    [warning] = exact.run(code)["warnings"]
    assert "a library from its own files, /workspace/libm.so" in warning


def names_lost(reply):
    return [entry["name"] for entry in reply["lost"]]


def test_no_image_hides_a_placeholder(server):
    session = server.open()
    session.value(HIDDEN)
    session.restart()
    assert names_lost(session.call("open", exact="always")) == ["z"]
    assert names_lost(fork(session)[1]) == ["z"]
    assert "placeholder for the lost value z" in session.run("moved = [z]; del z")["warnings"][0]
    session.run(CRASH)
    assert names_lost(session.call("open", exact="always")) == ["moved[0]"]
    session.value(f"del moved; {HIDDEN}")
    assert exact_fork(session).value(REVEAL) == b"hidden"


def test_no_image_hides_a_loss_that_left_no_placeholder(server):
    session = server.open()
    lost = names_lost(session.run("import socket; socket.socket(socket.AF_UNIX).bind('s')"))
    session.restart()
    assert names_lost(session.call("open", exact="always")) == lost == ["/workspace/s"]
    assert names_lost(fork(session)[1]) == lost
    session.value("pass")
    exact_fork(session)


def test_droppable_memory_is_zeroed_and_stays_droppable(exact):
    result = exact.run("""
import ctypes
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_long
at = libc.mmap(None, 4096, 3, 0x28, -1, ctypes.c_long(0))  # MAP_DROPPABLE | MAP_ANONYMOUS
def swap():
    old = ctypes.string_at(at, 1)
    ctypes.memset(at, 1, 1)
    return old
at != -1 and swap()
""")
    if result["value"] is False:
        pytest.skip("MAP_DROPPABLE needs Linux 6.11")
    copy = exact_fork(exact)
    assert copy.value("swap()") == exact_fork(copy).value("swap()") == b"\0"
