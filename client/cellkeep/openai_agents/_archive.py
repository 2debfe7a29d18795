"""The SDK's snapshots: tar archives of folders, files and symbolic links, which any backend can read."""

import copy
import io
import shutil
import tarfile
import tempfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO, cast

from agents.sandbox.util.tar_utils import should_skip_tar_member, validate_tarfile

from cellkeep.errors import TooLarge


def scratch_file() -> BinaryIO:
    return cast(BinaryIO, tempfile.TemporaryFile())


def make_portable(source: IO[bytes], target: IO[bytes], skip: Collection[Path], max_bytes: int) -> None:
    """Leaves out pipes, and turns hard links into copies. The session chose how many, hence `max_bytes`."""
    source.seek(0)
    files: dict[PurePosixPath, tarfile.TarInfo] = {}
    with tarfile.open(fileobj=source, mode="r:") as old, tarfile.open(fileobj=target, mode="w") as new:
        for member in old:
            original = files.get(PurePosixPath(member.linkname)) if member.islnk() else member
            if original is None:
                raise tarfile.ReadError(f"{member.name!r} is a hard link to no file")
            if original.isreg():
                files[PurePosixPath(member.name)] = original
            if should_skip_tar_member(member.name, skip_rel_paths=skip, root_name=None):
                continue
            if original.isreg():
                if target.tell() + original.size > max_bytes:
                    raise TooLarge(f"the snapshot would have more than max_bytes, which is {max_bytes:,}")
                entry = copy.copy(original)
                entry.name, entry.pax_headers = member.name, {}
                new.addfile(entry, old.extractfile(original))
            elif member.isdir() or member.issym():
                new.addfile(member)
    target.seek(0)


def copy_checked(source: io.IOBase, target: IO[bytes]) -> None:
    """Makes a plain archive of one that may be compressed, if the SDK's rules allow it.

    Links may lead anywhere, as a virtualenv's do, since only the session follows them.
    """
    with scratch_file() as whole:
        shutil.copyfileobj(source, whole)
        whole.seek(0)
        with tarfile.open(fileobj=whole, mode="r:*") as archive:
            validate_tarfile(archive)
            plain = cast(IO[bytes], archive.fileobj)
            plain.seek(0)
            shutil.copyfileobj(plain, target)
    target.seek(0)
