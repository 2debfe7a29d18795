"""Inspect's own tests of a sandbox."""

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from cellkeep.inspect_ai import CellkeepSandbox

pytestmark = pytest.mark.anyio

NEED_OTHER_USERS = "test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"


@pytest.fixture(scope="module")
async def shared_sandbox():
    environments = await CellkeepSandbox.sample_init("self_check", None, {})
    yield environments["default"]
    await CellkeepSandbox.sample_cleanup("self_check", None, environments, False)


@pytest.fixture
async def sandbox_env(shared_sandbox, request):
    if request.node.originalname in NEED_OTHER_USERS:
        request.applymarker(pytest.mark.xfail(reason="a session has one user, who is not root", strict=True))
    return shared_sandbox
