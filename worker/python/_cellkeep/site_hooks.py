"""Importing this runs the code in .pth files.

What an import does to the interpreter, such as adding a finder, is left out of snapshots. That is right for
these hooks too, as the next worker runs those that its own virtualenv has.
"""

from _cellkeep import imports

imports.run_site_hooks()
