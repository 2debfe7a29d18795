"""The session's folders come back with their bytes, modes, times and links."""

SURVEY = """
import hashlib, os, stat
def survey():
    found = {}
    for top in ".", os.environ.get("TMPDIR", "/tmp"):
        for folder, folders, files in os.walk(top):
            for path in (os.path.join(folder, name) for name in folders + files):
                status = os.lstat(path)
                facts = [status.st_mode, status.st_mtime_ns, status.st_nlink]
                if stat.S_ISLNK(status.st_mode):
                    facts.append(os.readlink(path))
                elif stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IRUSR:
                    facts += [status.st_size, hashlib.md5(open(path, "rb").read()).digest()]
                found[os.fsencode(path)] = facts
    return found
"""


def survives(session, code):
    result = session.run(SURVEY + code + "\nsurvey()")
    assert (result["status"], result["lost"]) == ("ok", []), result
    session.restart()
    assert session.value("survey()") == result["value"]
    return result["value"]


def test_every_kind_of_entry(session):
    found = survives(
        session,
        """
os.makedirs("a/b/empty")
for name, size in ("a/none", 0), ("a/b/small", 10), ("edge", 16384), ("large", 3_000_001), ("/tmp/t", 5):
    open(name, "wb").write(os.urandom(size))
open(b"odd \\xff\\n name", "w").close()
os.link("a/b/small", "twin")
os.symlink("a/b", "to_folder")
os.symlink("/no/where", "dangling")
os.mkfifo("pipe", 0o640)
os.chmod("edge", 0o755)
os.utime("large", ns=(1, 1_234_567_891_234_567_891))
os.utime("dangling", (5, 6), follow_symlinks=False)
os.chmod("a/b", 0o500)
""",
    )
    assert len(found) == 13
    assert session.value("os.path.samefile('twin', 'a/b/small')")


def test_unreadable_files_and_folders(session):
    survives(
        session,
        "os.mkdir('shut'); open('shut/secret', 'w').write('s')\n"
        "os.chmod('shut/secret', 0); os.chmod('shut', 0)",
    )
    assert (
        session.value("os.chmod('shut', 0o700); os.chmod('shut/secret', 0o600); open('shut/secret').read()")
        == "s"
    )


def test_holes_stay_holes(session):
    session.value(
        "import os\nwith open('sparse', 'wb') as f:\n"
        " f.seek(1 << 26); f.write(b'middle'); f.truncate(1 << 27)\ndel f"
    )
    assert session.call("history")["generations"][-1]["size"] < 1 << 16
    session.restart()
    size, blocks, data = session.value(
        "s = os.stat('sparse'); [s.st_size, s.st_blocks, os.pread(os.open('sparse', 0), 7, (1 << 26) - 1)]"
    )
    assert (size, data) == (1 << 27, b"\0middle") and blocks < 100


def test_changes_that_leave_size_and_time_alone(session):
    session.value("import mmap, os, time; open('f', 'wb').write(bytes(1 << 16)); time.sleep(0.05)")
    changes = [
        "s = os.stat('f'); os.pwrite(os.open('f', os.O_WRONLY), b'\\1', 0)\n"
        "os.utime('f', ns=(s.st_atime_ns, s.st_mtime_ns))",
        "m = mmap.mmap(os.open('f', os.O_RDWR), 0); m[0] += 1; m.close(); del m",
    ]
    for value, change in enumerate(changes, 1):
        session.value("time.sleep(0.05)")
        session.value(change)
        session.restart()
        assert session.value("open('f', 'rb').read(1)[0]") == value


def test_removals_and_renames(session):
    session.value(
        "import os, time; os.mkdir('d'); open('d/a', 'w').write('a'); open('b', 'w').close()\n"
        "time.sleep(0.05)"
    )
    session.value("os.rename('d', 'e'); os.remove('b')")
    session.restart()
    assert session.value("[os.listdir(), open('e/a').read()]") == [["e"], "a"]


def test_a_socket_file_is_named(session):
    result = session.run("import socket; socket.socket(socket.AF_UNIX).bind('door')")
    assert [(entry["name"], entry["type"]) for entry in result["lost"]] == [("/workspace/door", "file")]
