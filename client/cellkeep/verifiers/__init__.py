"""A runtime and rewards for verifiers. docs/frameworks/verifiers.md describes them.

Importing this adds the runtime type "cellkeep" to verifiers.
"""

from cellkeep.verifiers._config import CellkeepConfig, CellkeepRuntimeInfo
from cellkeep.verifiers._registry import register
from cellkeep.verifiers._rubric import Rubric
from cellkeep.verifiers._runtime import CellkeepRuntime

__all__ = ["CellkeepConfig", "CellkeepRuntime", "CellkeepRuntimeInfo", "Rubric"]

register()
