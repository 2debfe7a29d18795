"""A session that is used as frameworks use a container. It needs Python 3.11.

Their commands run side by side, leave daemons behind, and are cancelled at any time. `exec` takes turns,
is rolled back when its task is cancelled, and its session is frozen afterwards. So each command is a job.
"""

from cellkeep._container.container import Container
from cellkeep._container.process import STDERR, STDOUT, Interrupted, Process

__all__ = ["STDERR", "STDOUT", "Container", "Interrupted", "Process"]
