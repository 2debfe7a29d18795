"""Only what changed is sent, and saving needs no second copy."""

import re
import sys
from pathlib import Path

import pytest

from support.rpc import Server

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

RECORDS = """
import random
random_bytes = random.Random(1).randbytes
records = [{"id": i, "name": random_bytes(8).hex(), "tags": ["a", "bc"]} for i in range(200_000)]
del random_bytes
x = 0
"""


def stored_by(session, code):
    result = session.run(code)
    assert (result["status"], result["state"], result["lost"]) == ("ok", "saved", []), result
    return session.call("history")["generations"][-1]["bytes"]


@pytest.mark.unsanitized
def test_small_changes_beside_an_array_and_records(store):
    with Server(store, "--venv", sys.prefix) as server:
        session = server.open(limits={"timeout": 200})
        setup = RECORDS + "import numpy\narray = numpy.random.default_rng(1).random(1 << 25)"
        assert stored_by(session, setup) > 200 * MIB
        assert stored_by(session, "x += 1") <= 64 * KIB
        assert stored_by(session, "array[12_345_678] = 2") <= 2 * MIB
        assert stored_by(session, "records.insert(1000, {'id': -1, 'name': 'new', 'tags': []})") <= 2 * MIB
        session.restart()
        assert stored_by(session, "x += 1") <= 64 * KIB
        assert session.value("[x, float(array[12_345_678]), records[1000]['id'], len(records)]") == [
            2,
            2,
            -1,
            200_001,
        ]


def test_inserting_a_shared_record_renumbers_nothing(session):
    whole = stored_by(session, RECORDS + "by_name = {record['name']: record for record in records}")
    insert = "records.insert(7, by_name.setdefault(str(len(records)), {'id': -1}))"
    assert stored_by(session, insert) <= min(256 * KIB, whole / 10)
    session.restart()
    assert stored_by(session, insert) <= 256 * KIB
    session.restart()
    assert session.value(
        "all(by_name[r['name']] is r for r in records[9:]) and records[7] is by_name['200001']"
    )


@pytest.mark.parametrize("keep", ["pass", "open('data', 'wb').write(data); del data"], ids=["buffer", "file"])
def test_boundaries_survive_an_insertion_of_bytes(session, keep):
    make = "import random\ndata = bytearray(random.Random(2).randbytes(24 << 20))\n"
    assert stored_by(session, make + keep) > 20 * MIB
    assert stored_by(session, make + "data[1000:1000] = b'shift'\n" + keep) <= 2 * MIB


@pytest.mark.parametrize("processes", [64, 1], ids=["threads", "no room for threads"])
def test_each_change_in_a_large_buffer_is_found(server, processes):
    session = server.open(limits={"processes": processes})
    session.value("import random, zlib\ndata = bytearray(random.Random(3).randbytes(64 << 20))")
    for places in [0], [-1], [30 << 20], [20 << 20, (20 << 20) + 200_000, 50 << 20]:
        assert stored_by(session, f"for at in {places}: data[at] ^= 1") <= len(places) * MIB
        expected = session.value("zlib.crc32(data)")
        session.restart()
        assert session.value("zlib.crc32(data)") == expected


def test_unchanged_files_are_not_read_again(session):
    session.value("for i in range(300): open(f'small{i}', 'w').write(f'{i}' * 500)")
    session.value("import os, time; open('large', 'wb').write(os.urandom(4 << 20)); time.sleep(0.05)")
    read_so_far = "int(open('/proc/self/io').read().split()[1])"
    before = session.value(read_so_far)
    assert stored_by(session, "open('small7', 'w').write('changed')") <= 64 * KIB
    assert session.value(read_so_far) - before < 256 * KIB
    session.restart()
    assert session.value("[open('small7').read(), open('small8').read(), os.path.getsize('large')]") == [
        "changed",
        "8" * 500,
        4 * MIB,
    ]


def peak_of(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * KIB


@pytest.mark.unsanitized
def test_saving_a_gibibyte_needs_little_more_memory(server):
    session = server.open(snapshot="manual", limits={"memory": 2 * GIB, "timeout": 200})
    session.value(RECORDS + "blob, text = bytearray(range(256)) * (2 << 20), '€' * (224 << 20)")
    peak = "import resource; resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024"
    worker, supervisor = session.value(peak), peak_of(server.process)
    assert worker > GIB
    assert session.call("snapshot")["lost"] == []
    assert session.value(peak) - worker < 0.15 * GIB
    assert peak_of(server.process) - supervisor < 0.15 * GIB
