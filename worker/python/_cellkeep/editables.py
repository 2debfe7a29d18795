"""Finds the host's files that editable installs need, without running their hooks.

An install puts a folder on sys.path, or maps names to paths with an import hook, or makes links. Its project
may also hold secrets and a repository, so a session is shown the packages and not the project.
"""

import _imp
import os

from _cellkeep import clean_builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

clean_builtins.protect(globals())

_SUFFIXES = (*_imp.extension_suffixes(), ".py", ".pyc")
_PROJECT_FILES = "pyproject.toml", "setup.py"
# How many folders without an `__init__` may lie above a package or a module.
_NAMESPACE_DEPTH = 2

# From each name that a hook maps, to its package's folder or its module's file.
mapped: dict[str, str] = {}
# The files and folders that sessions must see for these installs.
shown: list[str] = []
# The entries of sys.path that are a whole project, of which sessions see only what is in `shown`.
projects: list[str] = []


def _entries(folder: str) -> "list[os.DirEntry[str]]":
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def _is_importable(entry: "os.DirEntry[str]", depth: int = _NAMESPACE_DEPTH) -> bool:
    name, dot, suffix = entry.name.partition(".")
    if not name.isidentifier() or name == "__pycache__":
        return False
    if dot:
        return dot + suffix in _SUFFIXES
    return depth >= 0 and any(_is_importable(inner, depth - 1) for inner in _entries(entry.path))


def _link_targets(folder: str) -> "Iterator[str]":
    for entry in _entries(folder):
        if entry.is_symlink():
            yield os.path.join(folder, os.readlink(entry))
        else:
            yield from _link_targets(entry.path)


def _show_link_tree(tree: str) -> None:
    """setuptools' strict mode links each file. A package's are shown by their folders, as they are many."""
    for top in _entries(tree):
        if top.is_symlink():
            shown.append(top.path)
            continue
        for folder in sorted(set(map(os.path.dirname, _link_targets(top.path)))):
            if not folder.startswith(tuple(f"{outer}/" for outer in shown)):
                shown.append(folder)


def note_folder(folder: str) -> None:
    """For a folder that a .pth file puts on sys.path."""
    if any(os.path.exists(f"{folder}/{name}") for name in _PROJECT_FILES):
        projects.append(folder)
        # `setup.py develop` leaves the metadata there too.
        needed = (one for one in _entries(folder) if _is_importable(one) or one.name.endswith(".egg-info"))
        shown.extend(entry.path for entry in needed)
        return
    shown.append(folder)
    if os.path.basename(folder).startswith("__editable__."):
        _show_link_tree(folder)


def note_link(entry: "os.DirEntry[str]") -> None:
    """For a link in site-packages, as `flit install --symlink` makes."""
    if _is_importable(entry):
        shown.append(entry.path)


def _mappings(source: str) -> "Iterator[tuple[str, str]]":
    """Both kinds of hook are generated, and have their paths as literals."""
    for line in source.splitlines():
        if line.startswith(("MAPPING =", "MAPPING:")):  # setuptools
            yield from eval(line.partition("=")[2], {}).items()
        elif line.startswith("F.map_module("):  # the `editables` package, which hatchling and pdm use
            yield eval(line.removeprefix("F.map_module"), {})


def note_hook(folder: str, line: str) -> None:
    """For a line of code in a .pth file in that folder."""
    module = line.removeprefix("import").partition(";")[0].strip()
    if not module.startswith("_") or not module.isidentifier():
        return
    try:
        with open(f"{folder}/{module}.py", encoding="utf-8") as file:
            pairs = dict(_mappings(file.read()))
        for name, path in pairs.items():
            # setuptools leaves out a module's suffix.
            candidates = path.removesuffix("/__init__.py"), *(path + suffix for suffix in _SUFFIXES)
            if (found := next(filter(os.path.exists, candidates), None)) is not None:
                mapped[name] = found
                shown.append(found)
    except Exception:
        # It is some other hook. If it is broken, that is reported when it runs.
        return
