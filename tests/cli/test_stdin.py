"""How `run` passes its standard input on."""

import hashlib
import os
import socket
import subprocess

from support.cli import PATIENCE, CommandTest
from support.processes import peak_memory

READERS = {
    "sys.stdin": "import sys; print(sys.stdin.read(), end='')",
    "input": "print(input())",
    "descriptor": "import os; _ = os.write(1, os.read(0, 99))",
    "fileinput": "import fileinput; print(*fileinput.input(), end='')",
    "path": "print(open('/dev/stdin').read(), end='')",
    "select": "import select; select.select([0], [], []); print(input())",
    "child": "import os; _ = os.system('cat')",
}
READY = "print('ready', flush=True)\n"


class StandardInput(CommandTest):
    def pair(self, reading, writing):
        return (
            self.enterContext(open(reading, "rb", buffering=0)),
            self.enterContext(open(writing, "wb", buffering=0)),
        )

    def pipe(self):
        return self.pair(*os.pipe())

    def terminal(self):
        return self.pair(*reversed(os.openpty()))

    def file(self, data):
        (self.folder / "input").write_bytes(data)
        return self.enterContext(open(self.folder / "input", "rb", buffering=0))

    def sources(self, data):
        """Each kind of standard input, holding `data` and then its end."""
        sockets = self.pair(*(end.detach() for end in socket.socketpair()))
        for kind, (reading, writing) in {"pipe": self.pipe(), "socket": sockets}.items():
            writing.write(data)
            writing.close()
            yield kind, reading
        yield "file", self.file(data)

    def test_input_that_comes_after_the_start_reaches_every_reader(self):
        for name, code in READERS.items():
            with self.subTest(name):
                process = self.start("run", "-c", READY + code, stdin=subprocess.PIPE)
                self.assertEqual(process.stdout.readline(), b"ready\n")
                self.assertEqual(process.communicate(b"late\n", timeout=PATIENCE), (b"late\n", b""))

    def test_a_restored_alias_reads_the_new_input(self):
        self.value("s", "import sys; line = sys.stdin.readline")
        for word in b"one", b"two":
            result = self.json("run", "--session", "s", "-c", "line()", feed=word)
            self.assertEqual((result["value"], result["lost"]), (word.decode(), []))

    def test_the_code_answers_each_line_before_the_next_comes(self):
        code = "import sys\nfor line in sys.stdin: print(line.upper(), end='')"
        process = self.start("run", "-c", code, stdin=subprocess.PIPE, bufsize=0)
        for line in b"one\n", b"two\n":
            process.stdin.write(line)
            self.assertEqual(process.stdout.readline(), line.upper())
        self.assertEqual(process.communicate(timeout=PATIENCE), (b"", b""))

    def test_an_idle_pipe_does_not_hang_the_run(self):
        self.assertEqual(self.cellkeep("run", "-c", "'stdin'", stdin=self.pipe()[0]), (b"'stdin'\n", b""))

    def test_only_what_the_code_read_is_taken(self):
        data = bytes(range(250)) * 40
        for count in 0, 3, 4096, 5000, len(data):
            code = f"import os\nfor _ in range({count}): os.read(0, 1)"
            for kind, source in self.sources(data):
                with self.subTest(kind, count=count):
                    self.cellkeep("run", "-c", code, stdin=source)
                    self.assertEqual(source.read(), data[count:])

    def test_a_reader_may_widen_its_pipe(self):
        code = "import fcntl, os; fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 1 << 16)\n"
        code += "b''.join(iter(lambda: os.read(0, 100), b'')) == bytes(range(256)) * 100"
        self.assertEqual(self.text("run", "-c", code, feed=bytes(range(256)) * 100), "True\n")

    def test_more_than_a_message_holds_passes_through_little_memory(self):
        code = "import hashlib, sys; digest = hashlib.md5()\n"
        code += "while data := sys.stdin.buffer.read(1 << 16): digest.update(data)\ndigest.hexdigest()"
        process = self.start("run", "--timeout", "999", "-c", code, stdin=subprocess.PIPE)
        block, digest = os.urandom(1_000_003), hashlib.md5()
        for _ in range(70):
            process.stdin.write(block)
            digest.update(block)
        self.assertLess(peak_memory(process.pid), 40 << 20)
        self.assertEqual(process.communicate(timeout=PATIENCE)[0].decode(), f"{digest.hexdigest()!r}\n")

    def test_an_endless_device_can_be_read(self):
        with open("/dev/zero", "rb") as zeros:
            result = self.json("run", "-c", "open(0, 'rb').read(10**5) == bytes(10**5)", stdin=zeros)
        self.assertIs(result["value"], True)

    def test_a_file_can_seek_within_its_unread_part(self):
        source = self.file(b"skipped,rest")
        source.seek(8)
        code = "import os, sys; f = sys.stdin; [f.read(), f.seek(0), f.read(), os.fstat(0).st_size]"
        self.assertEqual(self.json("run", "-c", code, stdin=source)["value"], ["rest", 0, "rest", 4])

    def test_a_large_file_comes_through_a_pipe(self):
        source = self.file(b"first")
        os.truncate(source.name, 65 << 20)
        code = "import os, sys; [sys.stdin.seekable(), os.read(0, 5).decode()]"
        self.assertEqual(self.json("run", "-c", code, stdin=source)["value"], [False, "first"])
        self.assertEqual(source.tell(), 5)

    def test_the_session_never_holds_the_hosts_descriptor(self):
        code = "import os; status = os.fstat(0); os.set_blocking(0, False); [status.st_dev, status.st_ino]"
        cases = [(source, ()) for _, source in self.sources(b"x")] + [(self.terminal()[0], ("--stdin",))]
        for source, options in cases:
            ours = os.fstat(source.fileno())
            theirs = self.json("run", "-c", code, *options, stdin=source)["value"]
            self.assertNotEqual(theirs, [ours.st_dev, ours.st_ino])
            self.assertTrue(os.get_blocking(source.fileno()))

    def test_a_files_copy_cannot_be_written(self):
        result = self.json("run", "-c", "import os; os.write(0, b'y')", stdin=self.file(b"x"), status=1)
        self.assertEqual(result["error"]["type"], "PermissionError")

    def test_a_timeout_mentions_input_that_is_still_open(self):
        words = "run", "--timeout", "0.3", "-c", "import time; input(); time.sleep(99)"
        self.assertIn("--stdin", self.json(*words, stdin=self.pipe()[0], status=124)["warnings"][0])
        self.assertEqual(self.json(*words, feed=b"line\n", status=124)["warnings"], [])

    def test_the_stdin_option_waits_outside_the_timeout(self):
        code = "import sys; print(sys.stdin.seekable(), input())"
        process = self.start("run", "--stdin", "-c", READY + code, stdin=subprocess.PIPE)
        self.assertRaises(subprocess.TimeoutExpired, process.wait, 0.5)
        self.assertEqual(process.communicate(b"late\n", timeout=PATIENCE)[0], b"ready\nTrue late\n")

    def test_a_terminal_keeps_what_was_typed_ahead(self):
        terminal, keyboard = self.terminal()
        keyboard.write(b"next command\n")
        result = self.json("run", "-c", "input()", stdin=terminal, status=1)
        self.assertEqual(result["error"]["type"], "EOFError")
        self.assertIn("--stdin", result["warnings"][0])
        self.assertEqual(terminal.read(99), b"next command\n")

    def test_the_stdin_option_reads_a_terminal_line_by_line(self):
        terminal, keyboard = self.terminal()
        code = "import sys; print(input('name? ')); sys.stdin.read()"
        process = self.start("run", "--stdin", "-c", code, stdin=terminal)
        self.assertEqual(process.stdout.read(6), b"name? ")
        keyboard.write(b"Ada\n")
        self.assertEqual(process.stdout.readline(), b"Ada\n")
        keyboard.write(b"more\n\x04")
        self.assertEqual(process.communicate(timeout=PATIENCE), (b"'more\\n'\n", b""))

    def test_input_that_fails_is_not_taken_for_its_end(self):
        ours, theirs = map(self.enterContext, socket.socketpair())
        theirs.send(b"left unread, which makes closing a reset")
        code = READY + "import sys; data = sys.stdin.read()"
        process = self.start("run", "--session", "s", "-c", code, stdin=theirs)
        process.stdout.readline()
        ours.close()
        self.assertIn(b"cannot read standard input", process.communicate(timeout=PATIENCE)[1])
        self.assertEqual(process.returncode, 2)
        self.assertIs(self.value("s", "'data' in globals()"), False)

    def test_a_folder_is_refused(self):
        folder = os.open(self.folder, os.O_RDONLY)
        self.addCleanup(os.close, folder)
        self.assert_refused(["run", "-c", "1"], "bad_input", "standard input", stdin=folder)
