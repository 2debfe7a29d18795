"""Sessions and grading on a Ray cluster, with one supervisor for each node. docs/ray.md is the manual."""

from cellkeep.errors import Interrupted
from cellkeep.ray._pool import AsyncPool, Pool

__all__ = ["AsyncPool", "Interrupted", "Pool"]
