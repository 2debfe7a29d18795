"""Sessions with many descriptors."""

import textwrap

import pytest

# Counts the calls of C functions that one save makes, which unlike its time is the same on every host.
COUNTED = """
import sys
from _cellkeep.rules import descriptors
import _cellkeep_snapshot as native
calls = 0
def count(frame, event, argument):
    global calls
    calls += event == "c_call"
numbers = native.open_descriptors()
sys.setprofile(count)
descriptors.begin(numbers)
for fd in numbers:
    descriptors.claim(fd)
sys.setprofile(None)
calls
"""
OPENERS = {
    "one file": "open('a')",
    "duplicates": "(fd := os.open('a', os.O_RDONLY), os.dup(fd))",
    "pipes": "os.pipe()",
    "nameless": "tempfile.TemporaryFile()",
}


def run(session, code):
    result = session.run(textwrap.dedent(code), timeout=120)
    assert (result["error"], result["state"], result["lost"]) == (None, "saved", [])
    return result["value"]


def restore(session):
    session.restart()
    assert session.call("open")["lost"] == []


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_the_work_of_a_save_grows_with_the_number_of_files(session, opener):
    run(session, "import os, tempfile; open('a', 'w').close(); held = []")
    work = []
    for added in 40, 160:
        run(session, f"held += [{opener} for _ in range({added})]")
        work.append(run(session, COUNTED))
    assert 4 * work[0] < work[1] < 7 * work[0]


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_a_session_near_its_limit_of_open_files_is_restored(session, opener):
    run(
        session,
        f"""
        import os, resource, tempfile
        open('a', 'w').close()
        held, limit = [], resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        def lowest_free():
            os.close(fd := os.dup(0))
            return fd
        while lowest_free() < limit - 50:
            held.append({opener})
        """,
    )
    lowest = run(session, "lowest_free()")
    restore(session)
    assert run(session, "lowest_free()") == lowest


def test_duplicates_share_a_position_with_their_own_original(session):
    run(
        session,
        """
        import os
        with open("a", "w") as file: file.write("x" * 100)
        originals = [os.open("a", os.O_RDONLY | os.O_NONBLOCK * (n % 3 == 0)) for n in range(21)]
        copies = [os.dup(fd) for fd in reversed(originals)][::-1]
        """,
    )
    restore(session)
    run(session, "for n, fd in enumerate(originals): os.read(fd, n)")
    found = run(session, "[[os.lseek(fd, 0, 1), os.get_blocking(fd)] for fd in copies]")
    assert found == [[n, n % 3 != 0] for n in range(21)]


def test_a_file_beyond_many_closed_ones_is_kept(session):
    run(session, "with open('a', 'w') as file: file.write('abc')")
    number = run(session, "last = [open('a', 'rb', 0) for _ in range(300)][-1]; last.fileno()")
    run(session, "last.read(1); None")
    restore(session)
    assert run(session, "[last.fileno(), last.read().decode()]") == [number, "bc"]
