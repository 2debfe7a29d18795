"""A value that takes most of the memory limit is saved and restored with no second copy."""

import random
import subprocess
import sys

import pytest

from support.rpc import Server

LIMITS = {"memory": 96 << 20, "timeout": 120}
PRELUDE = """
import array, collections, io, mmap, sqlite3, zlib
M = 1 << 20
def fill(connection, table):
    connection.execute(f'create table {table}(n integer primary key, data)')
    rows = ((str(n).encode() * 200,) for n in range(48_000))
    connection.executemany(f'insert into {table}(data) values (?)', rows)
    connection.commit()
def total(connection, table):
    rows = connection.execute(f'select data from {table}')
    return sum(zlib.crc32(data) for data, in rows), connection.execute('pragma integrity_check').fetchall()
"""
# What makes the value `v`, and an expression that depends on what it holds.
VALUES = {
    "untouched bytes": ("v = bytes(200 * M)", "len(v), v.count(0)"),
    "untouched array": (
        "import numpy; v = numpy.zeros((5000, 5000)); v[7, 7] = v[-1, -1] = 3",
        "v.shape, float(v.sum()), float(v[7, 7])",
    ),
    "untouched private map": (
        "v = mmap.mmap(-1, 200 * M, mmap.MAP_PRIVATE); v[M] = 1",
        "len(v), zlib.crc32(v)",
    ),
    "untouched shared map": (
        "v = mmap.mmap(-1, 200 * M + 5); v[M - 2 : M + 2] = b'abcd'; v[-1] = 9",
        "len(v), v[M - 3 : M + 3], v[-2:]",
    ),
    "untouched image": (
        "from PIL import Image; v = Image.new('RGB', (7000, 7000), None); v.putpixel((5, 6000), (1, 2, 3))",
        "v.size, v.getbbox(), v.getpixel((5, 6000))",
    ),
    "bytearray": ("v = bytearray(b'abc'); v *= 20 * M", "zlib.crc32(v)"),
    "wide str": ("v = 'a\\u20ac' * (15 * M)", "len(v), hash(v)"),
    "int": ("v = -3 << (450 * M)", "v.bit_length(), hash(v)"),
    "array": ("v = array.array('d', [1.5, 2]); v *= 4 * M - 1", "v.typecode, zlib.crc32(v)"),
    "StringIO": (
        "v = io.StringIO()\nfor n in range(55): v.write(chr(65 + n) * M)",
        "v.tell(), v.write('')",
    ),
    "StringIO that was read": (
        "v = io.StringIO(); v.readline()\nfor n in range(14): v.write(chr(65 + n) * M)",
        "v.seek(0), [hash(v.read(M)) for _ in range(14)]",
    ),
    "BytesIO": (
        "v = io.BytesIO()\nfor n in range(60): v.write(bytes([n + 1]) * M)",
        "v.tell(), zlib.crc32(v.getbuffer())",
    ),
    "BytesIO with a view": (
        "v = io.BytesIO()\nfor n in range(60): v.write(bytes([n + 1]) * M)\nview = v.getbuffer()",
        "v.tell(), zlib.crc32(view)",
    ),
    "deque": ("v = collections.deque(map(float, range(1_500_000)), 2 * M)", "v.maxlen, sum(v), v[-1]"),
    "database": ("v = sqlite3.connect(':memory:'); fill(v, 't')", "total(v, 't')"),
    "attached database": (
        "v = sqlite3.connect(':memory:'); v.execute(\"attach ':memory:' as o\")\n"
        "v.execute('pragma o.page_size = 16384'); fill(v, 'o.t')",
        "total(v, 'o.t'), v.execute('pragma o.page_size').fetchall()",
    ),
    "array of objects": (
        "import numpy; v = numpy.fromiter(map(str, range(700_000)), object, 700_000)",
        "sum(map(hash, v))",
    ),
    "array with gaps": (
        "import numpy; v = numpy.arange(6.0 * M).reshape(-1, 4)[::-1, 1:]",
        "v.strides, float(v.sum()), v[0].tolist()",
    ),
    "image": (
        "from PIL import Image; v = Image.new('RGB', (3800, 3800), 'teal'); v.putpixel((9, 3799), (1, 2, 3))",
        "v.getcolors(), v.getpixel((9, 3799))",
    ),
}


@pytest.fixture
def server(store):
    with Server(store, "--venv", sys.prefix) as running:
        yield running


@pytest.mark.parametrize("name", VALUES)
def test_it_restores_under_the_same_limit(server, name):
    if "untouched" in name and "cgroups" not in server.call("hello")["isolation"]["layers"]:
        pytest.skip("without a cgroup, an rlimit counts pages that were never touched")
    make, read = VALUES[name]
    session = server.open(limits=LIMITS)
    result = session.run(f"{PRELUDE}\n{make}\n{read}")
    assert (result["status"], result["state"], result["lost"]) == ("ok", "saved", []), result
    session.restart()
    again = session.run(read)
    assert (again["repr"], again["state"], again["lost"]) == (result["repr"], "saved", []), again


def test_a_string_file_keeps_its_text_across_pieces(session):
    session.value("""
import io
def make(newline, is_read):
    file = io.StringIO(newline=newline)
    for text in "a\\r\\n" * 400_000, "\\xe9\\r", "\\U0001f600\\n" * 600_000, *"xyz\\n" * 30_000, "\\ud800":
        file.write(text)
    if is_read:
        file.seek(5), file.read(2)
    return file
kinds = [(newline, is_read) for newline in (None, "", "\\n", "\\r\\n") for is_read in (False, True)]
files = [make(*kind) for kind in kinds]
def use(file):
    return file.tell(), file.write("1\\r\\n2\\n"), file.seek(0), file.readline(), file.read()
""")
    session.restart()
    assert session.value("[use(file) == use(make(*kind)) for file, kind in zip(files, kinds)]") == [True] * 8


def test_ints_of_any_size_and_sign_come_back(session):
    chance = random.Random(1)
    sizes = [*range(63, 260), 5_000_000]
    numbers = [n for bits in sizes for n in (1 << bits, (1 << bits) - 1, chance.getrandbits(bits) << 61)]
    texts = [hex(sign * number) for number in numbers for sign in (1, -1)]
    session.value("numbers = [int(text, 16) for text in texts]", inputs={"texts": texts})
    session.restart()
    assert session.value("numbers == [int(text, 16) for text in texts]") is True


@pytest.mark.parametrize("make", ["collections.deque(items)", "numpy.array(items, object)"])
def test_members_keep_their_identity_and_their_paths(session, make):
    result = session.run(f"""
import collections, numpy, socket
shared = []
items = [[n] for n in range(9000)] + [shared, shared, None, {{"link": socket.socket()}}]
held = {make}
held[9002] = held
del items
""")
    assert [entry["name"] for entry in result["lost"]] == ["held[9003]['link']"]
    session.restart()
    assert session.value("held[9000] is held[9001] is shared and held[9002] is held") is True
    assert session.value("[held[n][0] for n in range(9000)]") == list(range(9000))
    assert "held[9003]['link']" in session.run("held[9003]['link'].close()")["error"]["message"]


def test_a_rule_that_fails_between_pieces_costs_only_its_value(store, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (folder,) = tmp_path.glob("venv/lib/*/site-packages")
    (folder / "spools.py").write_text("""
from _cellkeep.rules import CannotSave, Recipe, rule

class Spool(list):
    pass

def read(spool):
    for item in spool:
        if item is None:
            raise CannotSave("it has a gap")
        yield (item,)

@rule("spools.Spool")
def save_spool(spool):
    return Recipe(Spool).pieces(list.append, read(spool))
""")
    with Server(store, "--venv", folder.parents[2], "--rules", "spools") as server:
        session = server.open()
        result = session.run("from spools import Spool; held = [Spool([1, 2]), Spool([1, None]), 7]")
        assert result["lost"] == [{"name": "held[1]", "type": "spools.Spool", "reason": "it has a gap"}]
        session.restart()
        assert session.value("[list(held[0]), held[2]]") == [[1, 2], 7]
        assert session.run("len(held[1])")["error"]["type"] == "LostValueError"
