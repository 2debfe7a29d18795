"""The operations, and the transfers that are under way. serve.c ends those before anything else can change.

Each reply has a new cursor, so pieces of two archives cannot mix, and no piece is taken twice.
"""

import os

from _cellkeep import Refusal
from _cellkeep.archives import packing
from _cellkeep.archives.reader import Reader
from _cellkeep.archives.stage import Stage
from _cellkeep.files import operation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator

    from _cellkeep.files import Fields

_MAX_DOWNLOADS = 16

_uploads: dict[int, Reader] = {}  # at most one
_downloads: "dict[int, Generator[tuple[bytes, bool], None, None]]" = {}
_ended_by_save: int | None = None  # the cursor of the last upload that was


def _new_cursor() -> int:
    """Never 0, and exact in any reader of JSON."""
    return int.from_bytes(os.urandom(6), "big") + 1


def _ended(cursor: int) -> Refusal:
    if cursor == _ended_by_save:
        return Refusal(
            "bad_params",
            "the upload was dropped because its session was saved, as it is whenever a job ends; wait for"
            " the session's jobs to end, and begin again",
        )
    return Refusal(
        "bad_params",
        "no transfer is at this cursor; one ends when its session is changed or evicted, when the server"
        " restarts, or when another upload begins, so begin again",
    )


def _end_upload() -> None:
    while _uploads:
        _uploads.popitem()[1].close()


def _end_downloads() -> None:
    while _downloads:
        _downloads.popitem()[1].close()


def before_save() -> None:
    """A save would store an upload's files. It changes nothing that a download reads."""
    global _ended_by_save
    _ended_by_save = next(iter(_uploads), _ended_by_save)
    _end_upload()


def before_image() -> None:
    """An image can be done without, so it gives way to a download."""
    if _downloads:
        raise Refusal("limit", "a folder is being read")
    before_save()


def end_all() -> None:
    _end_downloads()
    _end_upload()


def _unpack(path: str, request: "Fields") -> Reader:
    if request.get("cursor") is None:
        _end_upload()
        reader = Reader(Stage(path))
    elif request["cursor"] in _uploads:
        reader = _uploads.pop(request["cursor"])
    else:
        raise _ended(request["cursor"])
    try:
        reader.feed(request["data"].encode() if isinstance(request["data"], str) else request["data"])
    except BaseException:
        reader.close()
        raise
    return reader


@operation("unpack into")
def unpack_piece(path: str, request: "Fields") -> "Fields":
    _uploads[cursor := _new_cursor()] = _unpack(path, request)
    return {"cursor": cursor}


@operation("unpack into")
def write_folder(path: str, request: "Fields") -> "Fields":
    reader = _unpack(path, request)
    try:
        reader.check_whole()
        reader.stage.commit()
    finally:
        reader.close()
    _end_downloads()
    return {}


@operation("pack")
def read_folder(path: str, request: "Fields") -> "Fields":
    if request.get("cursor") is None:
        pieces = packing.pieces(path, bool(request.get("gzip")))
    elif request["cursor"] in _downloads:
        pieces = _downloads.pop(request["cursor"])
    else:
        raise _ended(request["cursor"])
    data, is_last = next(pieces)
    if is_last:
        return {"data": data}
    if len(_downloads) == _MAX_DOWNLOADS:
        _downloads.pop(next(iter(_downloads))).close()
    _downloads[cursor := _new_cursor()] = pieces
    return {"data": data, "cursor": cursor}
