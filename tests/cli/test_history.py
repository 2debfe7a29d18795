"""The commands on stored sessions, and what a damaged store or a full disk does to them."""

import os
import resource
import signal
import subprocess

from support.cli import PATIENCE, CommandTest


def file_size_limit(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


class TwoGenerations(CommandTest):
    def setUp(self):
        super().setUp()
        self.value("demo", "x = 1")
        self.value("demo", "x = 2")

    def generations(self, session="demo"):
        return [
            entry["generation"]
            for entry in self.json("history", session)["generations"]
            if entry["generation"]
        ]

    def names(self):
        return [entry["session"] for entry in self.json("sessions")["sessions"]]


class History(TwoGenerations):
    def test_tables(self):
        self.cellkeep("run", "--session", "demo", "-c", "1 / 0", status=1)
        time = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
        self.assertRegex(self.text("sessions"), rf"^SESSION .*\ndemo +3 +[\d.]+ \w*B +{time}\n$")
        self.assertRegex(
            self.text("history", "demo"), rf"\n2 +{time} +ok .* x = 2\n3 +{time} +error .* 1 / 0\n$"
        )
        self.assertRegex(self.text("vars", "demo"), r"^NAME .*\nx +int .* 2\n$")
        self.assertRegex(self.text("vars", "demo", "--generation", "1"), r"\nx +int .* 1\n$")

    def test_a_tenant_cannot_steer_the_terminal(self):
        escapes = "\x1b[2J\x07\x9b\u202e"
        code = f"import socket  # {escapes}\nglobals()['a{escapes}'] = '{escapes}'\n"
        code += f"globals()['b{escapes}'] = socket.socketpair()[0]"
        shown = self.cellkeep("run", "--session", "demo", "-c", code)[1]
        shown += b"".join(self.cellkeep("history", "demo") + self.cellkeep("vars", "demo"))
        self.assertIn(rb"a\x1b[2J\x07\x9b\u202e", shown)
        self.assertTrue(shown.decode().replace("\n", "").isprintable(), shown)

    def test_fork(self):
        self.assertEqual(self.text("fork", "demo", "new"), "new is at generation 2\n")
        self.assertEqual(self.json("fork", "demo", "old", "--generation", "1")["generation"], 1)
        self.assertEqual(self.value("new", "x += 10; x"), 12)
        self.assertEqual(self.value("demo", "x"), 2)
        self.assert_refused(["fork", "demo", "new"], "session_exists", "new")
        self.assertEqual(self.cellkeep("rm", "demo"), (b"", b""))
        self.assertEqual(sorted(self.names()), ["new", "old"])
        self.assertEqual(self.value("old", "x"), 1)

    def test_rewind_adds_a_generation(self):
        self.assertEqual(self.text("rewind", "demo", "1"), "demo is at generation 3\n")
        self.assertEqual(self.generations(), [1, 2, 3])
        self.assertEqual(self.value("demo", "x"), 1)
        self.assert_refused(["rewind", "demo", "99"], "unknown_generation", "99")

    def test_an_unknown_session_is_named_and_not_made(self):
        for command, *rest in ["history"], ["vars"], ["rm"], ["fork", "b"], ["rewind", "0"], ["export", "f"]:
            with self.subTest(command):
                self.assert_refused([command, "absent", *rest], "unknown_session", "absent")
        self.assertEqual(self.names(), ["demo"])
        self.assertEqual(os.listdir(self.folder), ["state"])


class Transfer(TwoGenerations):
    def test_through_a_file_to_another_store(self):
        exported = self.json("export", "demo", "file", "--generation", "1")
        self.assertEqual(
            exported, {"session": "demo", "generation": 1, "size": (self.folder / "file").stat().st_size}
        )
        self.assertEqual(self.text("import", "copy", "file", "--store", "other"), "copy is at generation 1\n")
        self.assertEqual(self.value("copy", "x", "--store", "other"), 1)

    def test_many_pieces_through_a_pipe(self):
        digest = self.value("demo", "import os, zlib; blob = os.urandom(20 << 20); zlib.crc32(blob)")
        exporter = self.start("export", "demo", "-")
        self.cellkeep("import", "copy", "-", stdin=exporter.stdout)
        self.assertEqual(exporter.wait(PATIENCE), 0)
        self.assertEqual(self.value("copy", "zlib.crc32(blob)"), digest)

    def test_a_bad_file_changes_nothing(self):
        whole = self.cellkeep("export", "demo", "-")[0]
        middle = len(whole) // 2
        flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
        for data in b"", b"\x80\x04K\x01.", whole[:-1], whole[:middle], flipped, whole + b"\n":
            for session in "demo", "fresh":
                with self.subTest(size=len(data), session=session):
                    error = self.json("import", session, "-", feed=data, status=125)["error"]
                    self.assertEqual(error["code"], "bad_snapshot", error)
        self.assert_refused(["import", "demo", "absent"], "bad_input", "absent")
        self.assertEqual((self.names(), self.generations()), (["demo"], [1, 2]))

    def test_a_failed_export_leaves_the_old_file(self):
        self.value("demo", "import os; blob = os.urandom(4 << 20)")
        (self.folder / "file").write_text("precious")
        self.assert_refused(
            ["export", "demo", "file"], "file_error", "too large", 125, **file_size_limit(1 << 20)
        )
        self.assert_refused(["export", "demo", "/dev/full"], "file_error", "No space left", 125)
        self.assert_refused(["export", "demo", "absent/file"], "bad_input", "absent/file")
        self.assertEqual((self.folder / "file").read_text(), "precious")
        self.assertEqual(sorted(os.listdir(self.folder)), ["file", "state"])

    def test_an_export_that_waits_can_be_stopped(self):
        self.value("demo", "import os; blob = os.urandom(1 << 20)")
        exporter = self.start("export", "demo", "-")
        exporter.stdout.read(1)
        exporter.terminate()
        self.assertEqual(exporter.wait(PATIENCE), 128 + signal.SIGTERM)

    def test_an_import_that_waits_can_be_stopped(self):
        importer = self.start("import", "demo", "-", stdin=subprocess.PIPE)
        importer.stdin.write(bytes(1 << 20))  # more than a pipe holds, so the importer has started
        importer.stdin.flush()
        importer.terminate()
        self.assertEqual(importer.wait(PATIENCE), 128 + signal.SIGTERM)
        self.assertEqual(self.generations(), [1, 2])


class BadStore(TwoGenerations):
    def test_a_full_disk_leaves_the_session_whole(self):
        words = ["run", "--session", "demo", "-c", "import os; x = os.urandom(8 << 20)"]
        error = self.json(*words, status=125, **file_size_limit(2 << 20))["error"]
        self.assertEqual(error["code"], "store_full", error)
        self.assertEqual(self.value("demo", "x"), 2)

    def test_a_damaged_store_is_named_and_left_alone(self):
        database = self.store / "store.db"
        for log in self.store.glob("store.db-*"):
            log.unlink()
        database.write_bytes(b"not a database " * 1000)
        for words in ["sessions"], ["run", "--session", "demo", "-c", "x"]:
            self.assert_refused(words, "store_damaged", str(self.store), status=125)
        self.assertEqual(database.read_bytes(), b"not a database " * 1000)

    def test_a_file_is_no_store(self):
        (self.folder / "file").write_text("")
        self.assert_refused(["sessions", "--store", "file"], "store_unavailable", "file", status=125)
