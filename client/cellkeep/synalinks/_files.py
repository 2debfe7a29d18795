"""`sandbox.files`. The arguments that are not used are E2B's, and mean nothing here or in MirageSandbox."""

import builtins
import posixpath
import stat
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import IO, TYPE_CHECKING, Any, Literal

from synalinks.src.sandboxes import sandbox as e2b
from synalinks.src.sandboxes.mirage_sandbox import MirageFilesystem

from cellkeep import FileInfo
from cellkeep.synalinks import _calls
from cellkeep.synalinks._paths import virtual
from cellkeep.synalinks._runs import warn

if TYPE_CHECKING:
    from cellkeep.synalinks._sandbox import CellkeepSandbox

_CHUNK = 64 << 10
_TYPES = {"file": e2b.FileType.FILE, "directory": e2b.FileType.DIR, "symlink": e2b.FileType.SYMLINK}


def _entry(found: FileInfo, path: str) -> e2b.EntryInfo:
    mode = stat.S_IMODE(found.mode)
    return e2b.EntryInfo(
        name=posixpath.basename(path) or "/",
        type=_TYPES.get(found.type),
        path=path,
        size=0 if found.type == "directory" else found.size,
        mode=mode,
        permissions=stat.filemode(mode)[1:],
        owner="user",
        group="user",
        modified_time=datetime.fromtimestamp(found.modified, UTC),
        symlink_target=found.target,
    )


async def _chunks(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), _CHUNK):
        yield data[start : start + _CHUNK]


class Files(e2b.Filesystem):
    sandbox: "CellkeepSandbox"

    # It polls, with `list` and `get_info` alone.
    watch_dir = MirageFilesystem.watch_dir

    @e2b.request_deadline
    async def read(
        self,
        path: str,
        format: Literal["text", "bytes", "stream"] = "text",
        user: str | None = None,
        request_timeout: float | None = None,
        gzip: bool = False,
        stream_idle_timeout: float | None = None,
    ) -> str | bytearray | AsyncIterator[bytes]:
        if format not in ("text", "bytes", "stream"):
            raise e2b.InvalidArgumentException(f"format must be text, bytes or stream, not {format!r}")
        if format == "text" and (text := await self.sandbox.read_text(path)) is not None:
            return text
        data = await _calls.read_file(self.sandbox._link, self.sandbox._real(path))
        if format == "text":
            return data.decode(errors="replace")
        return bytearray(data) if format == "bytes" else _chunks(data)

    @e2b.request_deadline
    async def write(
        self,
        path: str,
        data: str | bytes | IO[Any],
        user: str | None = None,
        request_timeout: float | None = None,
        gzip: bool = False,
        use_octet_stream: bool | None = None,
        metadata: dict[str, str] | None = None,
    ) -> e2b.WriteInfo:
        content = data.read() if hasattr(data, "read") else data
        content = content.encode() if isinstance(content, str) else bytes(memoryview(content))
        warn(await _calls.write_file(self.sandbox._link, self.sandbox._real(path), content))
        return e2b.WriteInfo(posixpath.basename(path), e2b.FileType.FILE, path, metadata=metadata)

    @e2b.request_deadline
    async def list(
        self, path: str, depth: int | None = 1, user: str | None = None, request_timeout: float | None = None
    ) -> builtins.list[e2b.EntryInfo]:
        found = await _calls.list_files(self.sandbox._link, self.sandbox._real(path), depth)
        return sorted((_entry(one, virtual(one.path)) for one in found), key=lambda entry: entry.path)

    @e2b.request_deadline
    async def get_info(
        self, path: str, user: str | None = None, request_timeout: float | None = None
    ) -> e2b.EntryInfo:
        real = self.sandbox._real(path)
        return _entry(await _calls.stat_file(self.sandbox._link, real), virtual(real))

    @e2b.request_deadline
    async def exists(self, path: str, user: str | None = None, request_timeout: float | None = None) -> bool:
        try:
            await self.get_info(path, request_timeout=0)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    @e2b.request_deadline
    async def remove(self, path: str, user: str | None = None, request_timeout: float | None = None) -> None:
        real = self.sandbox._real(path)
        if await self.exists(path, request_timeout=0):
            warn((await self.sandbox._link.ask(lambda session: session.remove_file(real))).warnings)

    @e2b.request_deadline
    async def rename(
        self, old_path: str, new_path: str, user: str | None = None, request_timeout: float | None = None
    ) -> e2b.EntryInfo:
        old, new = self.sandbox._real(old_path), self.sandbox._real(new_path)
        warn((await self.sandbox._link.ask(lambda session: session.move_file(old, new))).warnings)
        entry: e2b.EntryInfo = await self.get_info(new_path, request_timeout=0)
        return entry

    @e2b.request_deadline
    async def make_dir(
        self, path: str, user: str | None = None, request_timeout: float | None = None
    ) -> bool:
        real = self.sandbox._real(path)
        if await self.exists(path, request_timeout=0):
            return False
        warn((await self.sandbox._link.ask(lambda session: session.make_folder(real))).warnings)
        return True
