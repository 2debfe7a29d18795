"""Between synalinks' paths, whose root is the workspace, and a session's."""

import posixpath

WORKSPACE = "/workspace"
# These are themselves, so that the file tools find what code has put there.
_KEPT = ("tmp", "staged")


def real(path: str, cwd: str = ".") -> str:
    """The path as a session takes it: relative to the workspace, if it is in there. So is `cwd`."""
    if not path.startswith("/"):
        path = posixpath.normpath(posixpath.join(WORKSPACE, cwd, path))
    top, _, rest = (relative := posixpath.normpath(path).lstrip("/")).partition("/")
    if top in _KEPT:
        return f"/{relative}"
    return (rest if f"/{top}" == WORKSPACE else relative) or "."


def virtual(path: str) -> str:
    """The inverse of `real`."""
    short = posixpath.normpath(posixpath.join("/", path))
    return short if path.startswith("/") or real(short) == path else f"{WORKSPACE}/{path}"
