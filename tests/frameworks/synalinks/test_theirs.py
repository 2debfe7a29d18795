"""synalinks' own tests, from its installed package, with CellkeepSandbox in MirageSandbox's place."""

import gc
import importlib
import unittest

import pytest
from synalinks.src.sandboxes import mirage_sandbox

from cellkeep.synalinks import CellkeepSandbox
from support import ROOT

pytestmark = [
    pytest.mark.filterwarnings("ignore:cellkeep. .* is always confined"),
    pytest.mark.filterwarnings("ignore:coroutine 'Sandbox.kill' was never awaited"),  # by their clean-up
]

# The classes of each module that have a sandbox under test. None is all of them.
SUITES = {
    "sandboxes.mirage_sandbox_test": [
        "PinnedNamesTest",
        "E2BCompatTest",
        "MirageSandboxTest",
        "MirageSandboxConfineTest",
    ],
    "sandboxes.e2b_compatibility_test": ["E2BBehaviourTest"],
    "modules.agents.rlm_agent_test": None,
    "modules.agents.deep_agent_test": None,
    "modules.synthesis.python_synthesis_test": None,
}
USERS = ["modules.agents.deep_agent", "modules.agents.rlm_agent", "modules.synthesis.python_synthesis"]

LEFT_OUT = {
    # They aim at an address that is not a server of ours.
    "test_confine_cuts_network",
    "test_egress_tool_refuses_offlist_host",
    "test_egress_tool_blocks_private_target_by_default",
    "test_egress_pins_validated_ip",
    "test_block_private_egress_false_bypasses_ssrf_gate",
    "test_reject_private_blocks_internal_addresses",
    "test_cloud_only_features_raise_not_supported",
    "test_default_synthesis",
    "test_program_synthesis_with_timeout",
    # It makes /work, so it passes only if that is on the way to the virtualenv. test_sandbox.py has its like.
    "test_file_tools_resolve_relative_paths_in_the_shell_cwd",
    # They make no sandbox, or are for macOS.
    "test_host_allowlist_matching",
    "test_confinement_unavailable_points_to_wsl_on_windows",
    "test_native_windows_hint_silent_off_windows",
    "test_native_windows_hint_warns_once",
    "test_native_windows_hint_suppressed_by_env_var",
    "test_seccomp_filter_builds_for_known_arch",
    "test_scientific_stack_in_the_microvm",
}
CANNOT_PASS = {
    "code and commands do not have the workspace at /": {
        "test_commands_run",
        "test_run_bash",
        "test_command_envs_and_cwd_do_not_leak",
        "test_confine_covers_run_bash_python",
        "test_confine_python_shares_virtual_filesystem",
        "test_fork_confine_isolates_child_to_its_fork",
    },
    "a session has an /etc/passwd of its own": {
        "test_confine_hides_host_filesystem",
        "test_confined_fork_inherits_parent_security_posture",
    },
    "the code is not process 1": {"test_confine_pid_namespace_hides_host_processes"},
    "confinement cannot be turned off": {
        "test_confine_false_is_an_explicit_opt_out",
        "test_granted_capabilities_unconfined",
        "test_confine_without_seccomp_allows_syscall",
        "test_fork_confine_none_inherits_parent",
        "test_unconfined_run_bash_python_is_not_patched",
    },
    "it mocks Mirage's internals": {
        "test_default_sandbox_fails_closed_when_unavailable",
        "test_require_confinement_fails_closed_when_unavailable",
        "test_explicit_confined_fork_fails_closed",
        "test_graceful_fallback_needs_an_explicit_opt_in",
        "test_load_is_confined_by_default",
        "test_merge_reports_failed_writes",
    },
    "it checks Mirage's mounts or runtimes": {
        "test_explicit_mount_mode_tuple_is_honored",
        "test_non_root_mounts_default_to_read_only",
        "test_local_runtime_allowed_under_confinement_when_patched",
        "test_local_runtime_rejected_when_patch_unavailable",
        "test_unvouched_runtime_rejected_under_require_confinement",
        "test_unvouched_runtime_stripped_under_confine",
    },
}


def module_of(name):
    return importlib.import_module(f"synalinks.src.{name}")


def cases():
    for name, classes in SUITES.items():
        module = module_of(name)
        for title, case in vars(module).items():
            is_case = isinstance(case, type) and issubclass(case, unittest.TestCase)
            if is_case and case.__module__ == module.__name__ and title in (classes or [title]):
                yield title, case


def adapted(case):
    """They skip some tests where Mirage cannot confine, which cellkeep can."""
    members = {"__module__": __name__, "__unittest_skip__": False}
    for name in unittest.TestLoader().getTestCaseNames(case):
        test = getattr(case, name)
        if name in LEFT_OUT:
            members[name] = None
        else:
            members[name] = test.__wrapped__ if getattr(test, "__unittest_skip__", False) else test
    for reason, names in CANNOT_PASS.items():
        for name in members.keys() & names:
            members[name] = pytest.mark.xfail(reason=reason, strict=True)(members[name])
    return type(case.__name__, (case,), members)


globals().update({title: adapted(case) for title, case in cases()})


@pytest.fixture(scope="module", autouse=True)
def in_its_place():
    kept = CellkeepSandbox()  # so that one supervisor serves all the tests
    with pytest.MonkeyPatch.context() as patch:
        for module in [mirage_sandbox, *map(module_of, [*SUITES, *USERS])]:
            patch.setattr(module, "MirageSandbox", CellkeepSandbox, raising=False)
        # Their models are Ollama's, whose server would be asked.
        patch.setattr("synalinks.LanguageModel.ollama_capabilities", lambda _: [])
        yield
    kept.close()
    gc.collect()


def test_the_manual_names_each_test_that_cannot_pass():
    page = (ROOT / "docs/frameworks/synalinks.md").read_text()
    names = set().union(*CANNOT_PASS.values())
    assert [name for name in names if f"`{name.removeprefix('test_')}`" not in page] == []
