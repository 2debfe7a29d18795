"""The SDK has no suite for backends. These tests of its local one need no host folder or mock."""

import importlib.metadata
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from frameworks.servers import TOKEN, Server

from support import ROOT

VERSION = importlib.metadata.version("openai-agents")
PTY = "test_unix_local.py::TestUnixLocalPty::"
PASSING = [
    "test_run_cwd.py::test_concurrent_runs_scope_relative_paths_with_shared_live_session",
    "test_run_cwd.py::test_python_skill_uses_absolute_root_from_nested_workdir",
    "test_run_cwd.py::test_resumed_run_rebinds_cwd_to_pending_sandbox_tool",
    "test_run_cwd.py::test_resumed_apply_patch_uses_current_run_cwd",
    "test_runtime.py::test_unix_local_read_and_write_reject_paths_outside_workspace_root",
    "test_runtime.py::test_unix_local_rm_recursive_ignores_missing_paths",
    "test_runtime.py::test_unix_local_rm_non_recursive_still_errors_for_missing_paths",
    "test_runtime.py::test_runner_persists_workspace_and_tool_choice_state_across_sandbox_resume",
    "test_runtime.py::test_runner_restores_all_sandbox_agents_from_run_state_across_handoffs",
    "test_runtime.py::test_runner_serializes_unique_sandbox_resume_keys_for_duplicate_agent_names",
    "test_runtime.py::test_runner_restores_duplicate_name_sandbox_sessions_after_json_roundtrip",
    "test_runtime.py::test_runner_restores_legacy_current_sandbox_payload_after_json_roundtrip",
    "test_unix_local_shell_cwd.py::test_session_shell_list_stays_in_workspace",
    "test_unix_local_shell_cwd.py::test_runner_shell_list_stays_in_workspace",
    "test_unix_local.py::TestUnixLocalApplyPatchRename::test_same_file_answers_for_real_paths",
    PTY + "test_pty_exec_write_poll_and_unknown_session_errors",
    PTY + "test_pty_ctrl_c_interrupts_long_running_process",
    PTY + "test_non_tty_pty_session_rejects_stdin_and_can_still_be_polled",
]
FAILING = {
    PTY + "test_pty_terminal_signals_interrupt_even_if_parent_ignores_signal": (
        "it expects the exit code -2 for SIGINT, and cellkeep gives 130 as a shell does"
    ),
}


def fetch_source():
    folder = Path(sys.prefix, f"openai_agents-{VERSION}")
    if not folder.exists():
        options = "-q", "--no-deps", "--no-binary", "openai-agents", "-d", sys.prefix
        subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, f"openai-agents=={VERSION}"], check=True
        )
        with tarfile.open(f"{folder}.tar.gz") as archive:
            archive.extractall(sys.prefix, filter="data")
    return folder


@pytest.fixture(scope="module", params=["own", "server"])
def cases(request, tmp_path_factory):
    """They run in a pytest of their own, since they need their own conftest.py and settings."""
    scratch = tmp_path_factory.mktemp("sdk")
    environment = os.environ | {
        "PYTHONPATH": f"{ROOT / 'client'}:{ROOT / 'tests'}:{Path(__file__).parent}",
        "CELLKEEP_TOKEN": TOKEN,
        "XDG_STATE_HOME": str(scratch),
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "sdk_plugin"]
    command += [f"--junitxml={scratch}/report.xml", f"--basetemp={scratch}/tmp"]
    command += [f"tests/sandbox/{name}" for name in [*PASSING, *FAILING]]
    # Not the shared server, since some of these tests never delete their sandbox.
    with Server(scratch, "", "--venv", sys.prefix) as listener:
        environment["CELLKEEP_SERVER"] = listener.url if request.param == "server" else ""
        subprocess.run(command, cwd=fetch_source(), env=environment)
    return list(ElementTree.parse(scratch / "report.xml").iter("testcase"))


@pytest.mark.parametrize(
    "name",
    [
        *PASSING,
        *(
            pytest.param(name, marks=pytest.mark.xfail(strict=True, reason=reason))
            for name, reason in FAILING.items()
        ),
    ],
)
def test_of_the_sdk(cases, name):
    found = [case for case in cases if case.get("name").partition("[")[0] == name.rpartition("::")[2]]
    assert found
    assert [f"{problem.tag}: {problem.text}" for case in found for problem in case] == []
