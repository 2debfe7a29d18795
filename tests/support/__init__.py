"""Where the product is, for every suite. The command-line suite imports this, so it needs no PyPI."""

import os
import signal
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CELLKEEP = Path(os.environ.get("CELLKEEP", ROOT / "build/cellkeep")).resolve()

# A shell starts a background job with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
