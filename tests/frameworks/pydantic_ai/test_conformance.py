"""pydantic-ai's own suite, with every optional rule."""

import pytest
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from cellkeep.pydantic_ai import CellkeepBackend


class TestCellkeep(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, backend):
        return backend

    @pytest.fixture
    def fresh_backend(self, workspaces):
        return workspaces.backend

    @pytest.fixture
    def attach_backend(self, workspaces):
        return workspaces.backend

    @pytest.fixture
    def destroy_environment(self):
        return CellkeepBackend.destroy
