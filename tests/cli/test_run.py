"""What `run` and `call` print, read and exit with."""

import json
import os
import resource
import signal
import subprocess
import time

from support.cli import PATIENCE, CommandTest

UNSAVEABLE = "import socket; wire = socket.socketpair()[0]"


class Output(CommandTest):
    def test_state_outlives_the_process(self):
        self.assertEqual(self.text("run", "--session", "demo", "-c", "from collections import Counter"), "")
        self.assertEqual(self.text("run", "--session", "demo", "-c", 'Counter("aa")["a"]'), "2\n")

    def test_streams_stay_apart_and_the_repr_comes_last(self):
        out, err = self.cellkeep("run", "-c", "import sys; print('out'); print('err', file=sys.stderr); 'é'")
        self.assertEqual((out.decode(), err), ("out\n'é'\n", b"err\n"))

    def test_a_module_may_have_the_name_of_one_that_the_worker_adapts(self):
        code = "open('functools.py', 'w').write('mine = 1'); import functools; functools.mine"
        self.assertEqual(self.text("run", "-c", code), "1\n")

    def test_none_is_not_echoed(self):
        self.assertEqual(self.cellkeep("run", "-c", "None"), (b"", b""))

    def test_a_traceback_names_the_file(self):
        (self.folder / "job.py").write_text("print('before')\n1 / 0\n")
        out, err = self.cellkeep("run", "job.py", status=1)
        self.assertEqual(out, b"before\n")
        self.assertIn(b'File "job.py", line 2', err)
        self.assertTrue(err.endswith(b"ZeroDivisionError: division by zero\n"), err)

    def test_json_holds_any_plain_value(self):
        code = r"[(1, {2}), -2**200, 2**20000, b'\xff', float('inf'), {1: 2}, '\0\udc80', 0.1]"
        tagged = [{"$bytes": "/w=="}, {"$float": "inf"}, {"$dict": [[1, 2]]}]
        want = [[1, [2]], -(2**200), {"$int": hex(2**20000)}, *tagged, "\0\udc80", 0.1]
        code = f"import sys; sys.set_int_max_str_digits(0); {code}"
        self.assertEqual(self.json("run", "-c", code)["value"], want)

    def test_with_json_nothing_else_is_printed(self):
        out, err = self.cellkeep("run", "--json", "-c", "print('hi'); 1 / 0", status=1)
        result = json.loads(out)
        self.assertEqual((result["stdout"], result["error"]["type"], err), ("hi\n", "ZeroDivisionError", b""))

    def test_truncation_is_told(self):
        out, err = self.cellkeep("run", "--limit", "output=1K", "-c", "print('a' * 9000 + 'end')")
        self.assertTrue(out.startswith(b"aaa") and out.endswith(b"end\n"), out)
        self.assertLessEqual(len(out), 1024)
        self.assertIn(b"truncated", err)

    def test_output_within_the_limit_is_whole_even_for_a_slow_reader(self):
        process = self.start("run", "-c", "for n in range(100_000): print(n, 'é')")
        self.assertRaises(subprocess.TimeoutExpired, process.wait, 0.5)
        out, err = process.communicate(timeout=PATIENCE)
        self.assertEqual(err, b"")
        self.assertTrue(out.decode() == "".join(f"{n} é\n" for n in range(100_000)))

    def test_a_figure_that_cannot_be_shown_is_told(self):
        code = "class Picture:\n    def _repr_png_(self): return b'png'\nPicture()"
        self.assertIn(b"--json", self.cellkeep("run", "-c", code)[1])
        self.assertEqual(self.json("run", "-c", code)["displays"][0]["image/png"], "cG5n")

    def test_a_loss_is_told_once(self):
        self.assertIn(b"lost wire", self.cellkeep("run", "--session", "s", "-c", UNSAVEABLE)[1])
        lost = self.json("run", "--session", "s", "-c", "1")["lost"]
        self.assertEqual([entry["name"] for entry in lost], ["wire"])

    def test_a_loss_at_restore_is_told(self):
        (self.folder / "lib").mkdir()
        (self.folder / "lib/vanishing.py").write_text("class Thing: pass")
        code = f"import sys; sys.path.append('{self.folder}/lib'); import vanishing; it = vanishing.Thing()"
        self.assertEqual(self.json("run", "--session", "s", "--ro-bind", "lib", "-c", code)["lost"], [])
        names = [entry["name"] for entry in self.json("run", "--session", "s", "-c", "1")["lost"]]
        self.assertEqual(names.count("it"), 1, names)

    def test_the_environment_is_only_what_was_given(self):
        self.environment["SECRET"] = "1"
        code = "import os; os.environ.get('SECRET'), os.environ['A']"
        self.assertEqual(self.json("run", "--env", "A=b=c", "-c", code)["value"], [None, "b=c"])

    def test_output_that_cannot_be_written_is_a_failure(self):
        with open("/dev/full", "wb") as full:
            for words in ["-c", "1"], ["-c", "1", "--json"]:
                self.assertIn(b"No space left", self.cellkeep("run", *words, stdout=full, status=125)[1])


class Endings(CommandTest):
    def test_exit_statuses(self):
        for code, words, status, naming in [
            ("import sys; sys.exit()", [], 0, b""),
            ("import sys; sys.exit(7)", [], 7, b""),
            ("import sys; sys.exit(-1)", [], 255, b""),
            ("import sys; sys.exit('why')", [], 1, b"why"),
            ("def", [], 1, b"SyntaxError"),
            ("import os; os._exit(3)", [], 3, b""),
            ("while True: pass", ["--timeout", "0.2"], 124, b"timed out"),
            ("import ctypes; ctypes.string_at(0)", [], 128 + signal.SIGSEGV, b"Segmentation fault"),
        ]:
            with self.subTest(code):
                self.assertIn(naming, self.cellkeep("run", "-c", code, *words, status=status)[1])

    def test_a_script_ends_as_under_python(self):
        code = (
            "import atexit, threading; atexit.register(print, 'last')\n"
            "threading.Timer(0.1, print, ['late']).start(); 5"
        )
        self.assertEqual(self.cellkeep("run", "--script", "-c", code), (b"late\nlast\n", b""))
        for code, words, status, once in [
            ("1 / 0", [], 1, b"ZeroDivisionError"),
            ("def", [], 1, b"SyntaxError"),
            ("raise SystemExit('why')", [], 1, b"why"),
            ("while True: pass", ["--timeout", "0.2"], 124, b"timed out"),
        ]:
            with self.subTest(code):
                _, err = self.cellkeep("run", "--script", "-c", code, *words, status=status)
                self.assertEqual(err.count(once), 1, err)

    def test_a_rollback_is_told(self):
        self.value("s", "x = 1")
        code = "x = 2\nwhile True: pass"
        _, err = self.cellkeep("run", "--session", "s", "--timeout", "0.2", "-c", code, status=124)
        self.assertIn(b"rolled back to generation 1", err)
        self.assertEqual(self.value("s", "x"), 1)

    def start_endless_run(self, loop):
        code = f"import time\nx = 2\nprint('started', flush=True)\nwhile True: {loop}"
        process = self.start("run", "--session", "s", "--timeout", "600", "-c", code)
        self.assertEqual(process.stdout.readline(), b"started\n")
        return process

    def test_a_signal_cancels_the_run(self):
        self.value("s", "x = 1")
        for number in signal.SIGINT, signal.SIGTERM:
            process = self.start_endless_run("time.sleep(1)")
            process.send_signal(number)
            self.assertIn(b"cancelled", process.communicate(timeout=PATIENCE)[1])
            self.assertEqual(process.returncode, 128 + number)
        self.assertEqual(self.value("s", "x"), 1)

    def test_a_closed_pipe_cancels_the_run(self):
        process = self.start_endless_run("print(flush=True); time.sleep(0.01)")
        process.stdout.close()
        self.assertEqual(process.wait(PATIENCE), 128 + signal.SIGPIPE)

    def test_a_stalled_reader_holds_neither_the_deadline_nor_the_session(self):
        code = "print('started', flush=True); print('a' * 300_000)\nwhile True: pass"
        process = self.start("run", "--session", "s", "--timeout", "0.5", "-c", code)
        self.assertEqual(process.stdout.readline(), b"started\n")
        deadline = time.monotonic() + PATIENCE
        while self.start("run", "--session", "s", "-c", "1").wait(PATIENCE) != 0:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.3)
        self.assertIn(b"timed out", process.communicate(timeout=PATIENCE)[1])

    def test_a_held_session_is_refused(self):
        self.start_endless_run("time.sleep(1)")
        self.assert_refused(["run", "--session", "s", "-c", "1"], "session_busy", "'s'", status=125)


class Input(CommandTest):
    def test_source_files_run_as_in_cpython(self):
        for source in [
            "\ufeffprint(ascii('é'))".encode(),
            "s = '''é'''\r\nif s:\r\n    print(ascii(s))\r\n".encode(),
            "# -*- coding: latin-1 -*-\nprint(ascii('é'))".encode("latin-1"),
            "#!/usr/bin/python3\r\n# coding=cp1252\r\nprint(ascii('é'))\r\n".encode("cp1252"),
        ]:
            with self.subTest(source):
                (self.folder / "job.py").write_bytes(source)
                self.assertEqual(self.text("run", "job.py"), "'\\xe9'\n")
                self.assertEqual(self.text("run", "-", feed=source), "'\\xe9'\n")

    def test_undecodable_source_is_a_syntax_error(self):
        for source in "'é'".encode("latin-1"), "1".encode("utf-16"), b"# coding: nonsense\n1":
            with self.subTest(source):
                error = self.json("run", "-", feed=source, status=1)["error"]
                self.assertIn(error["type"], ("SyntaxError", "ValueError"))
        self.assert_refused(["run", "-c", b"'\xe9'"], "bad_input", "UTF-8")

    def test_empty_code_is_fine(self):
        self.assertEqual(self.cellkeep("run", "-", feed=b""), (b"", b""))
        self.assertEqual(self.cellkeep("run", "-c", ""), (b"", b""))

    def test_endless_input_is_refused(self):
        self.assert_refused(["run", "/dev/zero"], "too_large", "64 MiB", status=125)

    def test_too_few_descriptors_are_named(self):
        def lower():
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

        self.assertIn(b"ulimit -n", self.cellkeep("run", "-c", "1", status=2, preexec_fn=lower)[1])

    def test_closed_standard_descriptors_harm_nothing(self):
        self.cellkeep(
            "run", "--session", "s", "-c", "x = 1; print(x)", preexec_fn=lambda: os.closerange(0, 3)
        )
        self.assertEqual(self.value("s", "x"), 1)


class Call(CommandTest):
    def setUp(self):
        super().setUp()
        (self.folder / "env/tools").mkdir(parents=True)
        (self.folder / "env/tools/__init__.py").write_text("def show(*a, **k): return repr((a, k))")
        (self.folder / "env/plugin.py").write_text("")

    def test_arguments_come_from_json(self):
        arguments = ["--args", f'[{2**70}, {{"$bytes": "YQ=="}}]', "--kwargs", '{"k": [null, 1.0]}']
        result = self.json("call", "tools:show", "--path", "env", *arguments)
        self.assertEqual(result["value"], repr(((2**70, b"a"), {"k": [None, 1.0]})))

    def test_include_stages_what_nothing_imports(self):
        self.cellkeep("call", "tools:show", "--path", "env", "--include", "plugin", "--session", "s")
        self.assertEqual(self.value("s", "import plugin; plugin.__name__"), "plugin")

    def test_resolve_gives_absolute_paths(self):
        origin = str(self.folder / "env/tools/__init__.py")
        self.assertEqual(self.json("resolve", "tools:show", "--path", "./env/tools/../")["origin"], origin)
        self.assertIn(origin, self.text("resolve", "tools:show", "--path", "env"))

    def test_a_wrong_reference_is_a_wrong_call(self):
        self.assert_refused(["call", "tools.show", "--path", "env"], "bad_ref", "tools.show")
        self.assert_refused(["resolve", "absent:f", "--path", "env"], "not_found", "absent")
