"""Where the product is, for every suite. Only the standard library, so the command-line suite needs no PyPI."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CELLKEEP = Path(os.environ.get("CELLKEEP", ROOT / "build/cellkeep")).resolve()
