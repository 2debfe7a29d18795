"""Options, operands, help and the default store."""

import os
import re
import shutil
import subprocess
import venv

from support import CELLKEEP, ROOT
from support.cli import CommandTest


class Help(CommandTest):
    def commands(self):
        listing = self.text("--help").split("Commands:\n")[1].split("\n\n")[0]
        return [line.split()[0] for line in listing.splitlines()]

    def test_each_command_has_help_with_an_example(self):
        self.assertLessEqual({"run", "call", "sessions", "export", "serve", "mcp"}, set(self.commands()))
        for command in self.commands():
            with self.subTest(command):
                text = self.text(command, "--help")
                self.assertTrue(text.startswith(f"usage: cellkeep {command} "), text)
                self.assertIn("Example", text)
                self.assertEqual(self.text("help", command), text)
                self.assertEqual(self.text("-h", command), text)

    def test_the_manuals_name_every_command_and_option(self):
        for page in "commands.md", "cellkeep.1":
            manual = (ROOT / "docs" / page).read_text().replace("\\-", "-")
            for command in self.commands():
                options = re.findall(
                    r"^  (--?[\w-]+)", self.text(command, "--help").split("Options:")[1], re.M
                )
                with self.subTest(page=page, command=command):
                    self.assertEqual([word for word in (command, *options) if word not in manual], [])

    def test_version(self):
        self.assertRegex(self.text("--version"), r"^cellkeep \d+\.\d+\.\d+\n$")
        self.assertEqual(self.json("--version")["version"], self.text("--version").split()[1])


class Mistakes(CommandTest):
    def test_each_is_named(self):
        for words, naming in [
            ([], "no command"),
            (["frobnicate"], "'frobnicate'"),
            (["run", "--sesion", "a", "-c", "1"], "'--sesion'"),
            (["--sesion", "a", "run", "-c", "1"], "'--sesion'"),
            (["sessions", "--session=a"], "'--session'"),
            (["sessions", "-x"], "'-x'"),
            (["sessions", "extra"], "'extra'"),
            (["sessions", "--durable=no"], "takes no value"),
            (["sessions", "--store"], "needs a value"),
            (["sessions", "--store", ""], "empty"),
            (["sessions", "--store", "redis://cache"], "redis://"),
            (["fork", "a"], "NAME NEW"),
            (["rewind", "a", "-1"], "'-1'"),
            (["rewind", "a", "1.5"], "'1.5'"),
            (["run"], "-c CODE"),
            (["run", "a.py", "-c", "1"], "only one"),
            (["run", "-c", "1", "-c", "2"], "twice"),
            (["run", "-c", "1", "--timeout", "soon"], "'soon'"),
            (["run", "-c", "1", "--timeout", "0"], "timeout"),
            (["run", "-c", "1", "--memory", "512"], "from 8388608"),
            (["run", "-c", "1", "--limit", "speed=1"], "'speed'"),
            (["run", "-c", "1", "--env", "HOME"], "NAME=VALUE"),
            (["run", "-c", "1", "--isolation", "none"], "'none'"),
            (["call", "a:b", "--args", "[1,"], "--args"),
            (["call", "a:b", "--args", "{}"], "array"),
            (["call", "a:b", "--kwargs", "{'a': 1}"], "double quotes"),
            (["serve"], "--stdio"),
            (["mcp", "--venv", "."], "not a virtualenv"),
            (["doctor", "--venv", "."], "not a virtualenv"),
        ]:
            with self.subTest(words):
                self.assert_refused(words, "usage", naming)
        self.assertFalse(self.store.exists())

    def test_json_after_the_mistake_still_counts(self):
        self.assertIn('"code":"usage"', self.text("run", "--nonsense", "--json", status=2))

    def test_missing_files_and_folders(self):
        self.assert_refused(["run", "absent.py"], "bad_input", "absent.py")
        self.assert_refused(["run", "."], "bad_input", "Is a directory")
        self.assert_refused(["run", "-c", "1", "--venv", "absent"], "bad_input", "absent")
        self.assert_refused(["run", "-c", "1", "--ro-bind", "absent"], "bad_input", "absent")
        self.assert_refused(["run", b"\xff\x1b.py"], "bad_input", "No such file")

    def test_bad_session_names(self):
        for name in "", "../up", "a/b", ".hidden", "two words", "x" * 129, "é":
            with self.subTest(name):
                self.assert_refused(["run", "-c", "1", "--session", name], "bad_session_name", "name")
                self.assert_refused(["mcp", "--session", name], "bad_session_name", "name")
        self.assertEqual(self.json("sessions"), {"sessions": []})


class Placement(CommandTest):
    def test_options_stand_anywhere(self):
        (self.folder / "--json").write_text("7")
        for words in [
            ["--timeout", "60", "run", "-c", "7"],
            ["-c", "7", "run"],
            ["run", "-c7", "--timeout=60"],
            ["run", "./--json", "--timeout", "60"],
            ["run", "--", "--json"],
        ]:
            with self.subTest(words):
                self.assertEqual(self.text(*words), "7\n")

    def test_a_value_may_look_like_an_option(self):
        self.assertEqual(self.text("run", "-c", "--7"), "7\n")


class Defaults(CommandTest):
    def test_the_store_is_private_and_under_the_state_folder(self):
        self.value("a", "1")
        self.assertEqual(self.store.stat().st_mode & 0o777, 0o700)

    def test_the_store_falls_back_on_home(self):
        self.environment |= {"XDG_STATE_HOME": "relative", "HOME": str(self.folder)}
        self.cellkeep("sessions")
        self.assertTrue((self.folder / ".local/state/cellkeep").is_dir())
        del self.environment["HOME"]
        self.assert_refused(["sessions"], "usage", "--store")
        self.assertEqual(self.text("run", "-c", "1"), "1\n")

    def test_without_a_session_no_store_is_touched(self):
        self.cellkeep("run", "-c", "1", "--store", "store")
        self.cellkeep("call", "math:hypot", "--store", "store")
        self.cellkeep("resolve", "math:hypot", "--store", "store")
        self.assertEqual(os.listdir(self.folder), [])

    def test_a_program_in_a_virtualenv_uses_it(self):
        home = self.folder / "venv"
        venv.create(home)
        (next(home.glob("lib/*/site-packages")) / "only_here.py").write_text("answer = 42")
        for program in CELLKEEP, CELLKEEP.with_name("cellkeep-worker"):
            shutil.copy(program, home / "bin")
        words = ["run", "-c", "import only_here; only_here.answer"]
        self.assertEqual(subprocess.check_output([home / "bin/cellkeep", *words], input=b""), b"42\n")
        self.assertEqual(self.text(*words, "--venv", "venv"), "42\n")
        self.assertIn(b"ModuleNotFoundError", self.cellkeep(*words, status=1)[1])


class Grade(CommandTest):
    def test_a_k_that_was_asked_for_is_not_left_out_in_silence(self):
        (self.folder / "problems").write_text('{"task_id": 1, "test_list": ["assert f() == 1"]}')
        (self.folder / "samples").write_text('{"task_id": 1, "completion": "f = lambda: 1"}')
        words = "grade", "samples", "--problems", "problems"
        self.assertNotIn(b"left out", self.cellkeep(*words)[1])
        self.assertEqual(
            re.findall(rb"pass@(\d+) is left out", self.cellkeep(*words, "--k", "1,5")[1]), [b"5"]
        )


class Doctor(CommandTest):
    def test_both_forms_give_every_check(self):
        report = self.json("doctor")
        self.assertTrue(report["ok"])
        self.assertTrue(report["checks"])
        text = self.text("doctor")
        for check in report["checks"]:
            self.assertRegex(text, rf"(?m)^{'ok' if check['ok'] else 'NO'} +{re.escape(check['name'])} ")
        self.assertFalse(self.store.exists())
