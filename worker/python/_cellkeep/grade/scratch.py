"""Keeps the workspace and the temporary folder the same in both workers, by copying what each has changed.

Neither can reach the other's files, so nothing changes under the checker while it looks. An entry is
(mode, time of modification, the bytes of a file or the target of a link), or None once it is removed.
"""

from _io import FileIO
from _stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from os import fsdecode
from posix import chmod, getcwd, lstat, mkdir, readlink, rmdir, scandir, symlink, unlink, utime
from posixpath import dirname, join, normpath, realpath
from time import time_ns

from _cellkeep_runtime import folders

from _cellkeep import clean_builtins
from _cellkeep.grade import is_under

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from os import stat_result
    from typing import Any

    Entry = tuple[int, int, bytes | str | None] | None

clean_builtins.protect(globals())

# File times move in ticks, so a file that is this new may change again and show no sign.
_TICK = 20_000_000
# Of the files that a session had before it was graded, the checker gets the smallest, up to this much.
_MAX_FIRST_SIZE = 32 << 20
# Caches, and matplotlib's settings, parts of which its older releases pass to `eval`.
_NOT_SHARED = "__pycache__", ".cache", ".git", ".hypothesis", ".venv", "matplotlibrc", "stylelib"
# What the temporary folder holds from the start: the host's own paths that workers are shown, such as a venv.
_mounts: "list[str]" = []


def is_in_scratch(path: str) -> bool:
    return is_under(path, *folders()[:2]) and not is_under(path, *_mounts)


def write_files(folder: str, files: "Mapping[str, str | bytes]") -> None:
    for name, data in files.items():
        path = folder
        for part in f"/{name}".split("/")[:-1]:
            path = f"{path}/{part}".rstrip("/")
            if not exists(path):
                mkdir(path)
        data = data.encode(errors="surrogatepass") if isinstance(data, str) else data
        _write(f"{folder}/{name}", data)
        if data.startswith(b"#!"):
            chmod(f"{folder}/{name}", 0o755)


def _mode_of(path: str) -> int:
    try:
        return lstat(path).st_mode
    except OSError:
        return 0


def exists(path: str) -> bool:
    return _mode_of(path) != 0


def _write(path: str, data: bytes) -> None:
    with FileIO(path, "w") as file:
        rest = memoryview(data)
        while rest:
            rest = rest[file.write(rest) :]


def read_file(path: str, mode: int = 0o400) -> bytes:
    if not mode & 0o400:
        chmod(path, S_IMODE(mode) | 0o400)
    with FileIO(path) as file:
        data = file.readall()
    if not mode & 0o400:
        chmod(path, S_IMODE(mode))
    return data


def _remove(path: str) -> None:
    if not S_ISDIR(lstat(path).st_mode):
        unlink(path)
        return
    chmod(path, 0o700)
    for entry in list(scandir(path)):
        _remove(entry.path)
    rmdir(path)


def _stamp(status: "stat_result") -> "tuple[int, ...]":
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino


def _time_of_change(folder: str) -> int:
    try:
        return lstat(folder).st_ctime_ns
    except OSError:
        return 0


class Scratch:
    def __init__(self) -> None:
        _mounts[:] = [entry.path for entry in scandir(folders()[1])]
        self.private = set(_mounts)  # what is this worker's own, and is neither sent nor changed
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._recent: dict[str, int] = {}  # a hash of each file that is too new for its stamp to tell
        self._foreign_links: set[str] = set()
        self.suspects: set[str] = set()  # where the other worker has had this one make or move something
        self._empty_since: list[int] = []  # when each folder last changed, if both were then found empty
        self._held: dict[str, Entry] | None = None  # the other worker's changes that have to wait

    def hold(self) -> None:
        """While tests are collected, or the solution could add easy cases to the files that they list."""
        self._held = {}

    def release(self, path: "Any") -> None:
        """A test is opening this by name, and so gets any change to it."""
        if self._held:
            path = normpath(join(getcwd(), fsdecode(path)))
            self._admit({one: self._held.pop(one) for one in list(self._held) if is_under(path, one)})

    def release_all(self) -> None:
        held, self._held = self._held, None
        self._admit(held or {})

    def receive(self, changes: "dict[str, Entry]") -> None:
        """The checker's way to `apply` them."""
        if self._held is None:
            self._admit(changes)
        else:
            self._held |= changes

    def _admit(self, changes: "dict[str, Entry]") -> None:
        if changes:
            self.apply(changes)
            self.remove_escaping_links()

    def link_privately(self, folder: str) -> None:
        """Makes what is in the folder reachable by relative paths."""
        for entry in scandir(folder):
            if not exists(path := f"{folders()[0]}/{entry.name}"):
                symlink(entry.path, path)
                self.private.add(path)

    def _scan(self, folder: str, found: "dict[str, stat_result]") -> None:
        try:
            entries = list(scandir(folder))
        except OSError:
            return
        for entry in entries:
            if entry.path not in self.private and entry.name not in _NOT_SHARED:
                try:
                    status = found[entry.path] = lstat(entry.path)
                except OSError:
                    continue
                if S_ISDIR(status.st_mode):
                    self._scan(entry.path, found)

    def _scan_all(self) -> "dict[str, stat_result]":
        found: dict[str, stat_result] = {}
        # Most tests make no file, and this is asked at every call.
        times = [*map(_time_of_change, folders()[:2])]
        if times != self._empty_since:
            is_settled = time_ns() - max(times) > _TICK
            for folder in folders()[:2]:
                self._scan(folder, found)
            self._empty_since = times if is_settled and not found else []
        return found

    def leave_out_large_files(self) -> None:
        room = _MAX_FIRST_SIZE
        for path, status in sorted(self._scan_all().items(), key=lambda item: item[1].st_size):
            room -= status.st_size
            if room < 0 and S_ISREG(status.st_mode):
                self._stamps[path] = _stamp(status)

    def changes(self) -> "dict[str, Entry]":
        found = self._scan_all()
        if not found and not self._stamps:
            return {}
        # What a closed folder holds cannot be seen, and has not gone.
        closed = tuple(f"{path}/" for path, (mode, *_) in found.items() if S_ISDIR(mode) and ~mode & 0o500)
        gone = [path for path in self._stamps if path not in found and not path.startswith(closed)]
        changes: dict[str, Entry] = dict.fromkeys(gone)
        for path in gone:
            del self._stamps[path]
        for path, status in found.items():
            is_new = self._stamps.get(path) != _stamp(status)
            if is_new or path in self._recent:
                mode, before = status.st_mode, self._recent.get(path)
                data = read_file(path, mode) if S_ISREG(mode) else readlink(path) if S_ISLNK(mode) else None
                self._note(path, status, data)
                if (is_new or before != hash(data)) and (data is not None or S_ISDIR(mode)):
                    changes[path] = mode, status.st_mtime_ns, data
        if self._held:
            self._held = {path: entry for path, entry in self._held.items() if path not in changes}
        return changes

    def _note(self, path: str, status: "stat_result", data: object) -> None:
        self._stamps[path] = _stamp(status)
        self._recent.pop(path, None)
        if S_ISREG(status.st_mode) and abs(time_ns() - status.st_mtime_ns) < _TICK:
            self._recent[path] = hash(data)

    def _is_open_to_change(self, path: str) -> bool:
        """Whether it is in a real folder of the scratch, with no link on the way."""
        parent, _, name = path.rpartition("/")
        is_known = parent in folders()[:2] or S_ISDIR(self._stamps.get(parent, (0,))[0])
        return is_known and name not in ("", ".", "..", *_NOT_SHARED) and path not in self.private

    def apply(self, changes: "dict[str, Entry]") -> None:
        modes: dict[str, int] = {}  # of folders, which stay open until all is in them
        for path, entry in sorted(dict.items(changes)):
            if not self._is_open_to_change(path):
                continue
            parent = path.rpartition("/")[0]
            if parent in self._stamps and parent not in modes:
                modes[parent] = self._stamps[parent][0]
                chmod(parent, 0o700)
            self._put(path, entry)
            if entry is not None and S_ISDIR(entry[0]):
                modes[path] = entry[0]
        for path, mode in sorted(modes.items(), reverse=True):
            if (entry := changes.get(path)) is not None:
                utime(path, ns=(entry[1], entry[1]))
            chmod(path, S_IMODE(mode) & 0o777)
            self._note(path, lstat(path), None)

    def _put(self, path: str, entry: "Entry") -> None:
        old = _mode_of(path)
        mode, time, data = entry or (0, 0, None)
        # A file is rewritten in place, as a test may have it open.
        if old and not ((S_ISDIR(old) and S_ISDIR(mode)) or (S_ISREG(old) and S_ISREG(mode))):
            _remove(path)
            old = 0
            for gone in [known for known in self._stamps if is_under(known, path)]:
                del self._stamps[gone]
        if old:
            chmod(path, 0o700)
        if S_ISDIR(mode) and not old:
            mkdir(path, 0o700)
        elif S_ISREG(mode) and type(data) is bytes:
            _write(path, data)
            utime(path, ns=(time, time))
            chmod(path, S_IMODE(mode) & 0o777)
        elif S_ISLNK(mode) and type(data) is str:
            symlink(data, path)
            self._foreign_links.add(path)
        elif not S_ISDIR(mode):
            return
        self._note(path, lstat(path), data)

    def _escapes(self, link: str) -> bool:
        """Whether it leads out of the scratch, or to a folder that has this worker's own files."""
        real = realpath(link)
        if not is_in_scratch(real) or any(is_under(path, real) for path in self.private):
            return True
        # Where /proc/self/cwd leads changes with no change to any file.
        steps = join(dirname(link), readlink(link)).split("/")
        return any(is_under(realpath("/".join(steps[:end]) or "/"), "/proc") for end in range(1, len(steps)))

    def check_suspects(self) -> None:
        """A link at or below one counts as the other worker's."""
        paths, self.suspects = list(self.suspects), set()
        for path in paths:
            if S_ISLNK(mode := _mode_of(path)):
                self._foreign_links.add(path)
            elif S_ISDIR(mode):
                chmod(path, 0o700)
                paths += [entry.path for entry in scandir(path)]
                chmod(path, S_IMODE(mode) | 0o100)
        if paths:
            self.remove_escaping_links()

    def remove_escaping_links(self) -> None:
        """Of those that the other worker made. Any change can alter where an older one leads."""
        for path in sorted(self._foreign_links):
            if not S_ISLNK(self._stamps.get(path, (0,))[0]) and not S_ISLNK(_mode_of(path)):
                self._foreign_links.remove(path)
            elif self._escapes(path):
                unlink(path)
                self._stamps.pop(path, None)
                self.remove_escaping_links()
                return
