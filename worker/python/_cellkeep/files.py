"""The file operations. They run in the session, so a path can lead only to what its code could reach."""

import errno
import os
import stat

from _cellkeep_runtime import folders, saved_folders

from _cellkeep import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    Fields = dict[str, Any]

_MAX_READ_SIZE = 32 << 20
_MAX_LISTED = 100_000
_CODES = {
    errno.ENOENT: "not_found",
    errno.ENOSPC: "limit_exceeded",
    errno.EDQUOT: "limit_exceeded",
    errno.EFBIG: "limit_exceeded",
    errno.ENOMEM: "limit_exceeded",
}
_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}

# Where an upload that is under way keeps its files. They are not yet the session's, so no walk finds them.
hidden: set[str] = set()


def refusal(failure: OSError, action: str) -> Refusal:
    code = _CODES.get(failure.errno or 0, "file_error")
    limit = " (see the session's limits `disk` and `files`)" if code == "limit_exceeded" else ""
    name = errno.errorcode.get(failure.errno or 0, "EIO")
    return Refusal(code, f"cannot {action[:500]}: {failure.strerror}{limit}", name)


def _name_in(request: "Fields", key: str) -> str:
    name = os.fsdecode(request.get(key) or ".")
    if "\0" in name:
        raise Refusal("bad_params", "a path cannot hold a NUL character", "EINVAL")
    return name


def operation(verb: str) -> "Callable[[Callable[[str, Fields], Fields]], Callable[[Fields], Fields]]":
    """Gives the function the request's absolute path, and turns what the kernel refuses into a Refusal."""

    def decorate(function: "Callable[[str, Fields], Fields]") -> "Callable[[Fields], Fields]":
        def serve(request: "Fields") -> "Fields":
            name = _name_in(request, "path")
            action = f"{verb} {name}" + (f" to {_name_in(request, 'target')}" if "target" in request else "")
            if any((request.get(key) or 0) not in range(1 << 63) for key in ("offset", "length")):
                raise Refusal("bad_params", "offset and length must be whole numbers from 0", "EINVAL")
            try:
                return function(os.path.join(folders()[0], name), request)
            except OSError as failure:
                raise refusal(failure, action) from None

        return serve

    return decorate


def _check_regular(mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder")
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is a pipe, socket or device, not a regular file")


def scratch_in(folder: str) -> str:
    return f"{folder}/.cellkeep-{os.urandom(8).hex()}"


def write_all(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)


def _replace(path: str, data: bytes, offset: int, old: os.stat_result | None) -> None:
    """Writes beside the file and renames, so that the old one outlives a failure."""
    scratch = scratch_in(os.path.dirname(path))
    descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, old.st_mode & 0o777 if old else 0o666)
    try:
        write_all(descriptor, data, offset)
        os.rename(scratch, path)
    except BaseException:
        os.unlink(scratch)
        raise
    finally:
        os.close(descriptor)


def _patch(path: str, data: bytes, offset: int | None, old: os.stat_result) -> None:
    """Keeps the file itself, and with no offset ends it after `data`. What needs room is written first."""
    start = offset or 0
    inside = max(0, min(len(data), old.st_size - start))
    is_readable = os.access(path, os.R_OK)
    descriptor = os.open(path, (os.O_RDWR if is_readable else os.O_WRONLY) | os.O_NONBLOCK)
    covered = b""
    try:
        write_all(descriptor, memoryview(data)[inside:], start + inside)
        covered = os.pread(descriptor, inside, start) if is_readable else b""
        write_all(descriptor, memoryview(data)[:inside], start)
        if offset is None:
            os.ftruncate(descriptor, len(data))
    except OSError:
        os.ftruncate(descriptor, old.st_size)
        write_all(descriptor, covered, start)
        os.utime(descriptor, ns=(old.st_atime_ns, old.st_mtime_ns))
        raise
    finally:
        os.close(descriptor)


def _with_folder(folder: str, then: "Callable[[], object]") -> None:
    """Makes what is missing of the folder, and removes that again after a failure."""
    missing = []
    while not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    try:
        for folder in reversed(missing):
            os.mkdir(folder)
        then()
    except OSError:
        for folder in filter(os.path.isdir, missing):
            os.rmdir(folder)
        raise


@operation("write")
def write_file(path: str, request: "Fields") -> "Fields":
    data = request["data"].encode() if isinstance(request["data"], str) else request["data"]
    offset = request.get("offset")
    if path.endswith("/"):
        _check_regular(stat.S_IFDIR)
    path = os.path.realpath(path)
    try:
        old = os.stat(path)
    except FileNotFoundError:
        _with_folder(os.path.dirname(path), lambda: _replace(path, data, offset or 0, None))
    else:
        _check_regular(old.st_mode)
        if offset is None and not request.get("in_place"):
            _replace(path, data, 0, old)
        else:
            _patch(path, data, offset, old)
    return {"size": os.stat(path).st_size}


@operation("read")
def read_file(path: str, request: "Fields") -> "Fields":
    _check_regular(os.stat(path).st_mode)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        size = os.fstat(descriptor).st_size
        offset = request.get("offset") or 0
        length = _MAX_READ_SIZE if request.get("length") is None else request["length"]
        return {
            "data": os.pread(descriptor, max(0, min(length, _MAX_READ_SIZE, size - offset)), offset),
            "size": size,
        }
    finally:
        os.close(descriptor)


def walk(top: str, depth: int | None = None) -> "Iterator[tuple[str, os.stat_result]]":
    """`top` and all below it, each folder before its contents, in order of name. Links are not followed."""
    pending = [(top, 0)]
    while pending:
        path, level = pending.pop()
        if path in hidden:
            continue
        status = os.lstat(path)
        yield path, status
        if stat.S_ISDIR(status.st_mode) and level != depth and os.access(path, os.R_OK | os.X_OK):
            names = sorted(os.listdir(path), reverse=True)
            pending += [(os.path.join(path, name), level + 1) for name in names]


def _text_or_bytes(path: str) -> str | bytes:
    try:
        return os.fsencode(path).decode()
    except UnicodeDecodeError:
        return os.fsencode(path)


def _describe(path: str, status: os.stat_result) -> "Fields":
    return {
        "path": _text_or_bytes(path.removeprefix(f"{folders()[0]}/")),
        "type": _TYPES.get(stat.S_IFMT(status.st_mode), "other"),
        "size": 0 if stat.S_ISDIR(status.st_mode) else status.st_size,
        "mode": stat.S_IMODE(status.st_mode),
        "modified": status.st_mtime,
    }


def _entry(path: str) -> str:
    """The path with every link resolved but its last part."""
    parent, name = os.path.split(path.rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(parent or "/"), name))


@operation("stat")
def stat_file(path: str, request: "Fields") -> "Fields":
    status = os.stat(path, follow_symlinks=bool(request.get("follow")))
    target = _text_or_bytes(os.readlink(path)) if stat.S_ISLNK(status.st_mode) else None
    entry = _entry(path)
    return _describe("." if entry == folders()[0] else entry, status) | {"target": target}


@operation("list")
def list_files(path: str, request: "Fields") -> "Fields":
    top = os.path.realpath(path) if os.path.isdir(path) else os.path.normpath(path)
    if os.path.isdir(top) and not os.access(top, os.R_OK | os.X_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    files: list[Fields] = []
    for found, status in walk(top, request.get("depth")):
        if found == top and stat.S_ISDIR(status.st_mode):
            continue
        if len(files) == _MAX_LISTED:
            advice = "list one folder at a time, or give a `depth`"
            raise Refusal("limit_exceeded", f"there are more than {_MAX_LISTED} files; {advice}", "E2BIG")
        files.append(_describe(found, status))
    return {"files": files}


def remove_tree(top: str) -> None:
    found = []
    for path, status in walk(top):
        found.append((path, stat.S_ISDIR(status.st_mode)))
        if stat.S_ISDIR(status.st_mode) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(path, 0o700)
    for path, is_folder in reversed(found):
        (os.rmdir if is_folder else os.unlink)(path)


def _saved_entry(path: str, participle: str) -> str:
    path = _entry(path)
    if not any(path.startswith(f"{folder}/") for folder in saved_folders()):
        raise OSError(
            errno.EPERM, f"only what is inside the workspace or another saved folder can be {participle}"
        )
    return path


@operation("remove")
def remove_file(path: str, _: "Fields") -> "Fields":
    remove_tree(_saved_entry(path, "removed"))
    return {}


@operation("make the folder")
def make_folder(path: str, _: "Fields") -> "Fields":
    if not os.path.isdir(path):
        path = _entry(path)
        _with_folder(os.path.dirname(path), lambda: os.mkdir(path))
    return {}


def _copy_file(source: str, target: str) -> None:
    with open(source, "rb") as old, open(target, "xb") as new:
        while piece := old.read(1 << 20):
            new.write(piece)


def _copy_tree(source: str, target: str) -> None:
    """Links each file where the kernel allows it, since that takes no room and keeps open files in step."""
    copies: dict[tuple[int, int], str] = {}
    made = []
    for path, status in walk(source):
        new = target + path.removeprefix(source)
        made.append((new, status))
        if stat.S_ISDIR(status.st_mode):
            os.listdir(path)  # a walk would pass over one that cannot be read
            os.mkdir(new, 0o700)
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(path), new)
        elif not stat.S_ISREG(status.st_mode):
            os.mknod(new, status.st_mode)
        else:
            try:
                os.link(copies.get((status.st_dev, status.st_ino), path), new)
            except OSError as failure:
                if failure.errno != errno.EXDEV:
                    raise
                _copy_file(path, new)
                copies[status.st_dev, status.st_ino] = new
    for new, status in reversed(made):
        if not stat.S_ISLNK(status.st_mode):
            os.chmod(new, stat.S_IMODE(status.st_mode))
        os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def _move(source: str, target: str) -> None:
    """The kernel renames nothing between saved folders, and no folder that is in an overlay's base."""
    try:
        os.rename(source, target)
        return
    except OSError as failure:
        if failure.errno != errno.EXDEV:
            raise
    if not os.access(os.path.dirname(source), os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    scratch = scratch_in(os.path.dirname(target))
    try:
        _copy_tree(source, scratch)
        os.rename(scratch, target)
    except BaseException:
        if os.path.lexists(scratch):
            remove_tree(scratch)
        raise
    remove_tree(source)


@operation("move")
def move_file(path: str, request: "Fields") -> "Fields":
    name = os.path.join(folders()[0], _name_in(request, "target"))
    source, target = _saved_entry(path, "moved"), _saved_entry(name, "a target")
    if not stat.S_ISDIR(os.lstat(source).st_mode) and name.endswith("/"):
        raise OSError(errno.ENOTDIR, "the target is the file's new name, so it cannot end in a slash")
    _with_folder(os.path.dirname(target), lambda: _move(source, target))
    return {}
