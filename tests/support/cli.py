"""Running the command line as its users do, each test in a folder and a store of its own."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from support import CELLKEEP

PATIENCE = 120


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.store = self.folder / "state/cellkeep"
        self.environment = {**os.environ, "XDG_STATE_HOME": str(self.folder / "state")}

    def start(self, *words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.folder, "env": self.environment, **pipes, **options}
        process = self.enterContext(subprocess.Popen([CELLKEEP, *words], **options))
        self.addCleanup(process.kill)
        return process

    def cellkeep(self, *words, status=0, feed=None, **options):
        """Checks the exit status, and returns standard output and error."""
        if feed is not None:
            options["stdin"] = subprocess.PIPE
        process = self.start(*words, **options)
        out, err = process.communicate(feed, timeout=PATIENCE)
        self.assertEqual(process.returncode, status, (out, err))
        return out, err

    def text(self, *words, **options):
        return self.cellkeep(*words, **options)[0].decode()

    def json(self, *words, **options):
        out = self.text("--json", *words, **options)
        self.assertEqual(out.count("\n"), 1, out)
        return json.loads(out)

    def value(self, session, code, *words):
        return self.json("run", "--session", session, "-c", code, *words)["value"]

    def assert_refused(self, words, code, naming, status=2, **options):
        """The error names its cause, both for people and in JSON."""
        error = self.json(*words, status=status, **options)["error"]
        self.assertEqual(error["code"], code, error)
        self.assertIn(naming, error["message"])
        out, err = self.cellkeep(*words, status=status, **options)
        self.assertEqual(out, b"")
        self.assertIn(naming, err.decode())
