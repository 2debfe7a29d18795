"""langchain-tests' suite for a sandbox."""

import subprocess
from pathlib import Path

import pytest
from deepagents.backends.protocol import ExecuteResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests

from cellkeep.deepagents import CellkeepSandbox

RELATIVE = "the suite expects relative paths, and BaseSandbox.glob gives absolute ones"
OUTDATED = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "the suite expects folders, and BaseSandbox.glob gives only files",
    "test_write_existing_file_fails": "the suite expects a refusal, and BaseSandbox.write replaces the file",
}


class TestCellkeep(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, lasting_source):
        with CellkeepSandbox(**lasting_source) as sandbox:
            yield sandbox

    @pytest.fixture(autouse=True)
    def expect_failure(self, request):
        if reason := OUTDATED.get(request.node.originalname):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


class Subprocess(BaseSandbox):
    """The least that BaseSandbox can stand on. It runs only the suite's own commands."""

    id = "subprocess"

    def execute(self, command, *, timeout=None):
        done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=timeout)
        return ExecuteResponse(done.stdout + done.stderr, done.returncode)

    def upload_files(self, files):
        for path, data in files:
            Path(path).write_bytes(data)
        return [FileUploadResponse(path) for path, _ in files]

    def download_files(self, paths):
        raise AssertionError("none of these tests downloads")


def run_on_a_subprocess(name, folder):
    getattr(TestCellkeep(), name)(Subprocess(), str(folder))


@pytest.mark.parametrize("name", OUTDATED)
def test_what_fails_here_fails_on_a_plain_subprocess_too(name, tmp_path):
    with pytest.raises(AssertionError):
        run_on_a_subprocess(name, tmp_path)


@pytest.mark.parametrize("name", ["test_write_new_file", "test_glob_no_matches"])
def test_the_plain_subprocess_passes_others(name, tmp_path):
    run_on_a_subprocess(name, tmp_path)
