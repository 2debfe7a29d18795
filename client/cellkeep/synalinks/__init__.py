"""A sandbox for synalinks, in place of its MirageSandbox. docs/frameworks/synalinks.md describes it."""

from cellkeep.synalinks._sandbox import CellkeepSandbox

__all__ = ["CellkeepSandbox"]
