"""Where the product is, for every suite. The command-line suite imports this, so it needs no PyPI."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CELLKEEP = Path(os.environ.get("CELLKEEP", ROOT / "build/cellkeep")).resolve()
