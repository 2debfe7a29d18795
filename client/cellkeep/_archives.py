"""Local folders as streams of tar. An archive that comes from a session is that session's word."""

import io
import os
import shutil
import stat
import tarfile
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cellkeep import errors
from cellkeep._compat import READ_NO_LINK, Self
from cellkeep._job import Job
from cellkeep._peer import StrPath
from cellkeep._plain import MIB
from cellkeep.results import Changed

# Small enough that the two ends work at the same time.
PIECE = 2 * MIB
_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}

# A local path, and what the archive is to say of it.
Member = tuple[str, tarfile.TarInfo]


def describe(name: str, status: os.stat_result, mode: int, nanoseconds: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(os.fsencode(name).decode(errors="surrogateescape"))
    member.type, member.mode = _TYPES[stat.S_IFMT(status.st_mode)], mode
    member.size = status.st_size if member.isreg() else 0
    member.mtime, fraction = divmod(nanoseconds, 10**9)
    headers = {"mtime": f"{member.mtime}.{fraction:09}"} if fraction and nanoseconds > 0 else {}
    if "/._" in f"/{name}":  # so that the session does not take it for macOS's attributes
        headers["comment"] = "a file"
    member.pax_headers = headers
    return member


def members_of(top: StrPath) -> Iterator[Member]:
    """All that a folder holds, as it is, but for sockets."""
    first_names: dict[tuple[int, int], str] = {}
    os.listdir(top)  # it must be a folder
    pending = [(os.path.realpath(top), ".")]
    while pending:
        path, name = pending.pop()
        status = os.lstat(path)
        if stat.S_ISSOCK(status.st_mode):
            continue
        if stat.S_IFMT(status.st_mode) not in _TYPES:
            raise errors.UnsafePath(f"{path} is a device, which a session cannot hold")
        member = describe(name, status, stat.S_IMODE(status.st_mode), status.st_mtime_ns)
        if member.isdir():
            entries = sorted(os.listdir(path), reverse=True)
            pending += [(os.path.join(path, entry), f"{name}/{entry}") for entry in entries]
        elif member.issym():
            member.linkname = os.readlink(path)
        elif status.st_nlink > 1:
            first = first_names.setdefault((status.st_dev, status.st_ino), member.name)
            if first != member.name:
                member.type, member.linkname, member.size = tarfile.LNKTYPE, first, 0
        yield path, member


def _blocks(members: Iterable[Member]) -> Iterator[bytes]:
    """tarfile makes the headers. Its own writer could not stop in the middle of a file."""
    for path, member in members:
        yield member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
        if left := member.size:
            with open(os.open(path, READ_NO_LINK), "rb", buffering=0) as file:
                while left:
                    if not (data := file.read(min(left, PIECE))):
                        raise errors.FileError(f"{path!r} shrank while it was being read")
                    left -= len(data)
                    yield data
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def pack(members: Iterable[Member]) -> Callable[[], bytes]:
    """Gives the archive a piece at a call, and then nothing."""
    blocks = _blocks(members)

    def next_piece() -> bytes:
        piece = bytearray()
        while len(piece) < PIECE and (block := next(blocks, None)) is not None:
            piece += block
        return bytes(piece)

    return next_piece


async def send(job: Job, path: StrPath, next_piece: Callable[[], bytes]) -> Changed:
    cursor = None
    with ThreadPoolExecutor(1) as thread:
        ahead = thread.submit(next_piece)
        while piece := await job.offload(ahead.result):
            ahead = thread.submit(next_piece)
            reply = await job.ask(
                "write_folder", path=os.fsencode(path), data=piece, cursor=cursor, more=True
            )
            cursor = reply["cursor"]
    return Changed.from_reply(await job.ask("write_folder", path=os.fsencode(path), data=b"", cursor=cursor))


async def receive(job: Job, path: StrPath, max_bytes: int) -> AsyncIterator[bytes]:
    cursor = None
    while True:
        reply = await job.ask("read_folder", path=os.fsencode(path), cursor=cursor)
        piece = reply["data"].encode() if isinstance(reply["data"], str) else reply["data"]
        cursor = reply["cursor"]
        # Empty pieces count too, so that there is an end to them.
        max_bytes -= max(len(piece), tarfile.BLOCKSIZE)
        if max_bytes < 0:
            raise errors.TooLarge(f"the archive of {os.fspath(path)!r} is larger than max_bytes allows")
        yield piece
        if cursor is None:
            return


def _nanoseconds(member: tarfile.TarInfo) -> int:
    seconds, _, fraction = member.pax_headers.get("mtime", "").partition(".")
    if seconds.isdecimal() and fraction.isdecimal():
        return int(seconds + fraction[:9].ljust(9, "0"))
    return int(member.mtime * 10**9)


class Stage:
    """A private folder inside the target, where an archive is unpacked before anything is moved into place.

    Each member is made anew, in a folder that an earlier member made. So nothing is written through a link,
    even where the file system takes two spellings for one name.
    """

    def __init__(self, top: Path, *, is_plain: bool = False) -> None:
        """If it `is_plain`, it makes only files and folders, as any new ones but for the executable bit."""
        self._top, self._is_plain = top, is_plain
        self._has_failed = False
        self._members: dict[str, tarfile.TarInfo] = {}

    def __enter__(self) -> Self:
        self._top.mkdir(parents=True, exist_ok=True)
        self.path = tempfile.mkdtemp(prefix=".cellkeep-", dir=self._top)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.path)

    async def fill(self, job: Job, pieces: AsyncIterator[bytes]) -> None:
        source, sink = os.pipe()
        with ThreadPoolExecutor(1) as thread:
            unpacked = thread.submit(self._unpack, source)
            with open(sink, "wb", buffering=0) as pipe:
                async for piece in pieces:
                    if self._has_failed:
                        break
                    await job.offload(_write_all, pipe, piece)
            await job.offload(unpacked.result)

    def _unpack(self, source: int) -> None:
        with open(source, "rb") as pipe:
            try:
                with tarfile.open(fileobj=pipe, mode="r|", encoding="utf-8") as archive:
                    for member in archive:
                        if member.name != ".":
                            self._add(archive, member)
                            self._members[member.name] = member
            except Exception as failure:
                self._has_failed = True
                if isinstance(failure, (errors.Error, OSError)):
                    raise
                raise errors.BadValue(f"the session sent a damaged archive: {failure}") from None
            finally:
                while pipe.read(PIECE):  # or the writer would get SIGPIPE
                    pass

    def _has(self, name: str, kind: bytes) -> bool:
        return name in self._members and self._members[name].type == kind

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        folder, slash, name = member.name.rpartition("/")
        is_inside = not slash or self._has(folder, tarfile.DIRTYPE)
        if not is_inside or name in ("", ".", "..") or "\0" in name or os.path.basename(name) != name:
            raise errors.UnsafePath(f"the session sent {member.name!r}, which is not inside the folder")
        path = os.path.join(self.path, member.name)
        if member.isdir():
            os.mkdir(path)
        elif member.type == tarfile.REGTYPE and not member.issparse():
            self._add_file(archive, member, path)
        elif member.islnk() and self._has(member.linkname, tarfile.REGTYPE):
            os.link(os.path.join(self.path, member.linkname), path)
        elif not (member.issym() or member.isfifo()):
            raise errors.UnsafePath(f"the session sent {member.name!r}, which no folder of its own can hold")
        elif self._is_plain:
            pass
        elif member.issym():
            os.symlink(member.linkname, path)
            os.utime(path, ns=(_nanoseconds(member),) * 2, follow_symlinks=False)
        else:
            os.mkfifo(path)
            _set_status(path, member)

    def _add_file(self, archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
        mode = 0o777 if member.mode & stat.S_IXUSR else 0o666
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb", buffering=0) as file:
            # The stream stands at the contents, and `extractfile` takes longer than a small file does.
            left = member.size
            while left > 0:
                if not (data := archive.fileobj.read(min(left, PIECE))):
                    raise tarfile.ReadError(f"{member.name!r} is cut short")
                _write_all(file, data)
                left -= len(data)
        if not self._is_plain:
            _set_status(path, member)

    def _check_links(self) -> None:
        stage = Path(self.path).resolve()
        for name, member in self._members.items():
            if member.issym() and not Path(os.path.realpath(stage / name)).is_relative_to(stage):
                raise errors.UnsafePath(
                    f"{name!r} is a link that leads out of the folder; outer_links=True keeps it"
                )

    def _plan(self, folder: str = "") -> Iterator[str]:
        """What to rename. The folders that are there already are entered."""
        for entry in os.listdir(os.path.join(self.path, folder)):
            name = os.path.join(folder, entry)
            is_folder = stat.S_ISDIR(os.lstat(os.path.join(self.path, name)).st_mode)
            if not os.path.lexists(path := self._top / name):
                yield name
            elif is_folder != stat.S_ISDIR(path.lstat().st_mode):
                raise errors.UnsafePath(f"{os.fspath(path)!r} is in the way: only one of the two is a folder")
            else:
                yield from self._plan(name) if is_folder else [name]

    def commit(self, outer_links: bool) -> None:
        if not outer_links:
            self._check_links()
        plan = list(self._plan())
        folders = [(self._top / name, m) for name, m in self._members.items() if m.isdir()]
        for path, _ in folders:
            if path.exists():  # perhaps read-only, from an earlier download
                path.chmod(path.stat().st_mode | 0o700)
        for name in plan:
            os.replace(os.path.join(self.path, name), self._top / name)
        for path, member in reversed(folders):
            _set_status(os.fspath(path), member)


def _set_status(path: str, member: tarfile.TarInfo) -> None:
    os.utime(path, ns=(_nanoseconds(member),) * 2)
    os.chmod(path, member.mode & 0o777)  # a session is not to hand out the caller's identity


def _write_all(file: io.FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
