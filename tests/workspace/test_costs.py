"""Files are stored once, a save reads only what changed, and a fork copies only what its base lacks."""

import platform

import pytest

from support import hosts
from support.rpc import Server, Session, refusal
from support.snapshots import export, import_as

PLANT = """
import os, random
def plant(top, count=2200, seed=0):
    source = random.Random(seed)
    for n in range(count):
        os.makedirs(folder := f"{top}/d{n // 100}", exist_ok=True)
        with open(f"{folder}/f{n}", "wb") as file:
            file.write(source.randbytes(300_000 if n % 400 == 0 else 2000))
"""
TREE_SIZE = 6_000_000
BYTES_READ = "int(open('/proc/self/io').read().split()[1])"
OWN_FILES = "sum(len(files) for _, _, files in os.walk('/dev/.upper/0'))"
HAS_BASE = "[line.split()[2] for line in open('/proc/self/mounts') if ' /workspace ' in line] == ['overlay']"


def stored(session):
    return session.call("history")["generations"][-1]["bytes"]


def fork(session, **params):
    return Session(session.server, session.call("fork", **params)["session"])


@pytest.fixture
def planted(session):
    session.value(f"{PLANT}\nplant('tree')")
    return session


@pytest.fixture
def based(planted):
    """A fork that has started from a base."""
    copy = fork(planted)
    if not copy.value(HAS_BASE):
        assert not hosts.has_bases()
        pytest.skip("bases need root and Linux 6.15")
    return copy


def test_the_same_files_are_stored_once_wherever_they_are(server, planted):
    assert stored(planted) > TREE_SIZE
    other = server.open()
    other.value(f"{PLANT}\nplant('elsewhere/deeper')")
    assert stored(other) < TREE_SIZE / 10
    planted.value("os.rename('tree', 'moved')")
    assert stored(planted) < TREE_SIZE / 10
    planted.call("delete")
    other.restart()
    assert other.value("open('elsewhere/deeper/d0/f0', 'rb').read() == random.Random(0).randbytes(300_000)")


def test_a_change_to_a_large_file_stores_only_the_pieces_around_it(session):
    session.value("import os; data = os.urandom(20 << 20); open('large', 'wb').write(data); del data")
    session.restart()
    session.value("data = open('large', 'rb').read(); open('large', 'wb').write(b'new' + data); del data")
    assert stored(session) < 1 << 20


@pytest.mark.parametrize("which", ["planted", "based"])
def test_a_save_reads_little_beside_many_files(request, which):
    session = request.getfixturevalue(which)
    if not session.value("os.path.exists('/proc/self/fd/502')"):
        pytest.skip("this kernel gives this user no events about files")
    before = session.value(BYTES_READ)
    assert session.call("exec", argv=["sh", "-c", "echo more >>tree/d7/f701"])["exit_code"] == 0
    assert session.value(BYTES_READ) - before < TREE_SIZE / 4
    session.restart()
    assert session.value("open('tree/d7/f701', 'rb').read()[-5:]") == b"more\n"


def test_an_import_is_not_stored_again_by_its_first_run(planted, tmp_path):
    planted.value(
        "blob = os.urandom(3 << 20); rows = [{'n': n, 'r': random.random()} for n in range(100_000)]"
    )
    with Server(tmp_path / "other") as other:
        import_as(other, "copy", export(planted), piece=1_000_003)
        copy = Session(other, "copy")
        imported = stored(copy)
        assert copy.value("len(rows)") == 100_000
        assert stored(copy) < imported / 50


def test_a_fork_copies_only_what_differs_from_the_base(planted, based):
    assert based.value(OWN_FILES) == 0
    planted.value("open('tree/d1/f100', 'w').write('new'); os.remove('tree/d2/f200')")
    later = fork(planted)
    # One is the mark that hides the removed file.
    assert later.value(f"[{OWN_FILES}, open('tree/d1/f100').read(), os.path.exists('tree/d2/f200')]") == [
        2,
        "new",
        False,
    ]
    assert based.value("[os.path.getsize('tree/d1/f100'), os.path.exists('tree/d2/f200')]") == [2000, True]


def test_a_file_can_take_the_place_of_a_closed_folder_of_the_base(planted):
    planted.value("os.chmod('tree/d1', 0)")
    fork(planted)
    planted.value("os.rename('tree/d1', 'tree/closed'); open('tree/d1', 'w').close()")
    modes = "[os.stat(f'tree/{name}').st_mode for name in ('d1', 'closed')]"
    assert fork(planted).value(modes) == planted.value(modes)


def test_a_session_that_has_moved_far_gets_a_new_base(planted, based):
    planted.value("plant('more', seed=1)")
    assert fork(planted).value(f"[{OWN_FILES}, len(os.listdir('more'))]") == [0, 22]
    assert based.value("os.listdir()") == ["tree"]


def test_a_fork_never_starts_from_files_that_came_later_or_from_another_session(server, planted, based):
    generation = planted.call("history")["generations"][-1]["generation"]
    planted.value("plant('secret', seed=1)")
    fork(planted)
    other = server.open()
    other.value(f"{PLANT}\nplant('tree')")
    for copy in fork(planted, generation=generation), fork(other):
        assert copy.value("os.listdir('/dev/.upper/0')") == []


@pytest.mark.usefixtures("based")
def test_exact_never_uses_no_base(planted):
    planted.call("open", exact="never")
    assert not fork(planted).value(HAS_BASE)


@pytest.mark.parametrize(
    ("limits", "code"),
    [
        ({"disk": 16 << 20}, "open('new/f', 'wb').write(bytes(8 << 20))"),
        ({"files": 2500}, "plant('new', 400)"),
    ],
)
def test_a_fork_that_passes_a_limit_with_its_base_is_not_saved(based, limits, code):
    based.call("open", limits=limits)
    result = based.run(f"os.mkdir('new'); {code}")
    assert (result["status"], result["state"]) == ("ok", "kept")
    assert f"pass the limit '{next(iter(limits))}'" in result["warnings"][0]
    assert based.run("import shutil; shutil.rmtree('tree')")["state"] == "saved"
    based.restart()
    assert based.value("os.listdir()") == ["new"]


def test_a_fork_at_its_limit_can_replace_all_the_files_of_its_base(based):
    based.call("open", limits={"files": 2230})
    result = based.run("import glob\nfor path in glob.glob('tree/*/*'): os.rename(path, path + 'x')")
    assert (result["status"], result["state"]) == ("ok", "saved")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="page images need x86-64")
def test_a_page_image_leaves_many_files_to_the_base(based):
    based.call("open", exact="always")
    result = based.run(
        "import zlib; stream = zlib.compressobj(); log = open('tree/d0/f3', 'wb', 0); log.write(b'one')\n"
        "os.remove('tree/d0/f1'); open('new', 'w').close()"
    )
    if "sanitizer" in str(result["warnings"]):
        pytest.skip("a worker that has a sanitizer makes no image")
    opened = based.call("fork")
    copy = Session(based.server, opened["session"])
    assert opened["restored_from"] == "image"
    assert copy.value("os.remove('new'); log.write(b'two'); zlib.decompress(stream.flush())") == b""
    assert copy.value(OWN_FILES) == 2
    copy.call("open", exact="never")
    copy.restart()
    found = copy.value("[os.listdir(), len(os.listdir('tree/d0')), open('tree/d0/f3').read()]")
    assert found == [["tree"], 99, "onetwo"]


def test_a_further_folder_is_saved_and_is_never_dropped(store):
    with Server(store, "--writable", "/mnt/data") as server:
        server.open("s").value("open('/mnt/data/table.csv', 'w').write('a,b')")
    with Server(store) as server:
        error = refusal(server.open, "s")
        assert error.code == "restore_failed" and "/mnt/data/table.csv" in error.message
        assert "--writable" in error.message
    with Server(store, "--writable", "/srv/first", "--writable", "/mnt/data") as server:
        assert server.open("s").value("open('/mnt/data/table.csv').read()") == "a,b"
