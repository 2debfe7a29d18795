"""Files and folders under a root, alike on disk and in a zip file."""

import errno
import os
import stat

from _cellkeep import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

FILE, FOLDER, SPECIAL, LINK = "file", "folder", "special", "link"
PIECE_SIZE = 96 * 1024  # small enough for malloc to reuse
_ABSENT = errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder.rstrip('/')}/")


def _kind_at(path: str) -> str | None:
    try:
        mode = os.lstat(path).st_mode
    except OSError as failure:
        if failure.errno in _ABSENT:
            return None
        raise
    return {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}.get(stat.S_IFMT(mode), SPECIAL)


class Root:
    """Where a search starts. It supplies `stdlib`, `installed` or `local` modules."""

    def __init__(self, supplies: str, bounds: dict[str, str] | None = None) -> None:
        self.supplies = supplies
        # Each search path as the caller named it, and its real path. No link may lead out of them.
        self.bounds = bounds

    def follow(self, link: str, shown: str) -> str:
        target = os.path.realpath(link)
        if self.bounds is None:
            return target
        for named, real in self.bounds.items():
            # Here the caller's name for a search path is not a link to it, as it may be on the host.
            if named != real and is_within(target, named):
                target = os.path.realpath(real + target[len(named) :])
        if not any(is_within(target, real) for real in self.bounds.values()):
            paths = ", ".join(self.bounds)
            raise Refusal("outside_paths", f"{shown} is a link that leads out of the search paths ({paths})")
        return target

    def child(self, parent: "Place", name: str) -> "Place | None":
        shown, path = f"{parent.shown}/{name}", f"{parent.path}/{name}"
        kind = _kind_at(path)
        if kind == LINK:
            path = self.follow(path, shown)
            kind = _kind_at(path)
        return None if kind is None or kind == LINK else Place(self, kind, shown, path)

    def entries(self, path: str) -> dict[str, str]:
        with os.scandir(path) as scan:
            return {
                entry.name: (
                    LINK
                    if entry.is_symlink()
                    else FILE
                    if entry.is_file()
                    else FOLDER
                    if entry.is_dir()
                    else SPECIAL
                )
                for entry in scan
            }

    def size_and_mode(self, path: str) -> tuple[int, int]:
        status = os.stat(path)
        return status.st_size, status.st_mode

    def pieces(self, path: str) -> "Iterator[bytes]":
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            while piece := os.read(descriptor, PIECE_SIZE):
                yield piece
        finally:
            os.close(descriptor)


class ZipRoot(Root):
    """Its paths are those of its members, each with a slash in front."""

    def __init__(self, supplies: str, path: str, shown: str) -> None:
        import zipfile

        super().__init__(supplies)
        self.shown = shown
        self.archive = zipfile.ZipFile(path)
        self.folders: dict[str, dict[str, str]] = {"": {}}
        for member in self.archive.namelist():
            *parents, name = member.split("/")
            if "" in parents or {".", ".."} & {*parents, name}:
                continue
            folder = ""
            for parent in parents:
                self.folders[folder][parent] = FOLDER
                folder = f"{folder}/{parent}"
                self.folders.setdefault(folder, {})
            if name:
                self.folders[folder].setdefault(name, FILE)

    def child(self, parent: "Place", name: str) -> "Place | None":
        kind = self.folders[parent.path].get(name)
        return None if kind is None else Place(self, kind, f"{parent.shown}/{name}", f"{parent.path}/{name}")

    def entries(self, path: str) -> dict[str, str]:
        return self.folders[path]

    def size_and_mode(self, path: str) -> tuple[int, int]:
        member = self.archive.getinfo(path[1:])
        return member.file_size, member.external_attr >> 16

    def pieces(self, path: str) -> "Iterator[bytes]":
        try:
            with self.archive.open(path[1:]) as member:
                while piece := member.read(PIECE_SIZE):
                    yield piece
        except Exception as failure:  # each decompressor has a class of its own
            raise Refusal("bad_input", f"cannot read {self.shown}{path}: {failure}") from None


class Place:
    """A file or folder. `shown` is its path as the caller would write it, and `path` is free of links."""

    __slots__ = "kind", "path", "root", "shown"

    def __init__(self, root: Root, kind: str, shown: str, path: str) -> None:
        self.root = root
        self.kind = kind
        self.shown = shown
        self.path = path

    def child(self, name: str, kind: str) -> "Place | None":
        """What this folder holds under that name, if it is of that kind once links are followed."""
        found = self.root.child(self, name)
        return found if found is not None and found.kind == kind else None

    def entries(self) -> dict[str, str]:
        return self.root.entries(self.path)

    def pieces(self) -> "Iterator[bytes]":
        return self.root.pieces(self.path)


def open_root(supplies: str, shown: str, path: str, bounds: dict[str, str] | None = None) -> Place | None:
    """The top folder of a folder or zip file; None if it is neither."""
    if os.path.isdir(path):
        return Place(Root(supplies, bounds), FOLDER, shown.rstrip("/"), path.rstrip("/"))
    if not os.path.isfile(path):
        return None
    from zipfile import BadZipFile

    try:
        return Place(ZipRoot(supplies, path, shown), FOLDER, shown, "")
    except (BadZipFile, NotImplementedError, ValueError):
        return None
