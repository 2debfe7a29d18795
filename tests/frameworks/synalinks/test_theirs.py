"""synalinks' own tests, from its installed package, with CellkeepSandbox in MirageSandbox's place."""

import gc
import importlib
import unittest

import pytest
from synalinks.src.sandboxes import mirage_sandbox

from cellkeep.synalinks import CellkeepSandbox
from cellkeep.synalinks._commands import Commands
from cellkeep.synalinks._files import Files
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:cellkeep. code is always confined")

# The classes of each module that have a sandbox under test. None is all of them.
SUITES = {
    "sandboxes.mirage_sandbox_test": [
        "PinnedNamesTest",
        "E2BCompatTest",
        "MirageSandboxTest",
        "MirageSandboxConfineTest",
    ],
    "sandboxes.e2b_compatibility_test": None,
    "modules.agents.rlm_agent_test": None,
    "modules.agents.deep_agent_test": None,
    "modules.synthesis.python_synthesis_test": None,
}
USERS = ["modules.agents.deep_agent", "modules.agents.rlm_agent", "modules.synthesis.python_synthesis"]

# They aim at an address that is not a server of ours, or test a helper of Mirage's and no sandbox.
LEFT_OUT = {
    "test_confine_cuts_network",
    "test_egress_tool_refuses_offlist_host",
    "test_egress_tool_blocks_private_target_by_default",
    "test_egress_pins_validated_ip",
    "test_block_private_egress_false_bypasses_ssrf_gate",
    "test_reject_private_blocks_internal_addresses",
    "test_cloud_only_features_raise_not_supported",
    "test_host_allowlist_matching",
    "test_confinement_unavailable_points_to_wsl_on_windows",
    "test_native_windows_hint_silent_off_windows",
    "test_native_windows_hint_warns_once",
    "test_native_windows_hint_suppressed_by_env_var",
    "test_seccomp_filter_builds_for_known_arch",
    "test_scientific_stack_in_the_microvm",
}
CANNOT_PASS = {}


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
        members[name] = None if name in LEFT_OUT else getattr(test, "__wrapped__", test) if getattr(test, "__unittest_skip__", False) else test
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
        patch.setattr(module_of("sandboxes.e2b_compatibility_test"), "MirageFilesystem", Files)
        patch.setattr(module_of("sandboxes.e2b_compatibility_test"), "MirageCommands", Commands)
        yield
    kept.close()
    gc.collect()
