"""File objects. Each layer keeps what it had buffered, so a save flushes nothing."""

import _io
import gc
import posix
import stat
import sys

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.rules import PIECE_SIZE, CannotSave, Recipe, descriptors, rule
from _cellkeep.rules.helpers import blank, from_copy, require
from _cellkeep.rules.layouts import UNKNOWN_LAYOUT, WORD, Layout, numbers_at, since
from _cellkeep.rules.versions import require_tested

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

clean_builtins.protect(globals())

_STREAMS = ("__stdin__", "__stdout__", "__stderr__")
_BUFFERED = Layout(
    "raw:O ok:i detached:i _readable:i _writable:i _finalizing:B fast_closed_checks:i abs_pos:q "
    "buffer:P pos:q raw_pos:q read_end:q write_pos:q write_end:q _lock:P _owner:L buffer_size:n _mask:n "
    "_dict:P _weak:P"
)
_TEXT = Layout(
    "ok:i detached:i chunk_size:n buffer:O encoding:O encoder:O decoder:O readnl:O errors:O _writenl:P "
    "line_buffering:B write_through:B _universal:B _translate:B _write_translate:B seekable:B has_read1:B "
    "telling:B _finalizing:B _encode:P start_of_stream:B decoded:O decoded_used:n pending:O pending_count:n "
    "snapshot:O ratio:d raw:O _weak:P _dict:P" + since(12, "_state:P")
)
_NEWLINES = Layout("decoder:O errors:O flags:I")
_ENTRY = Layout("name:O path:O stat:O lstat:O type:B inode:q folder:i")


def _standard_layer(layer: object) -> Recipe | None:
    for name in _STREAMS:
        text = native.lookup("sys", name)
        if layer is text.buffer:
            return Recipe(getattr, text, "buffer")
        if layer is getattr(text.buffer, "raw", None):
            return Recipe(getattr, text.buffer, "raw")
    return None


@rule("_io._IOBase", "_io._RawIOBase", "_io._BufferedIOBase", "_io._TextIOBase", subclasses=True)
def save_stream(stream: object) -> Recipe:
    if native.native_base(type(stream)).__name__[0] != "_":
        raise CannotSave("its state is hidden in C")
    return Recipe(blank, type(stream)).fields_of(stream)


@rule("_io.FileIO", subclasses=True)
def save_raw(raw: "Any") -> Recipe:
    if recipe := _standard_layer(raw):
        return recipe
    if _io.FileIO.closed.__get__(raw):
        return Recipe(closed_raw, type(raw), raw.mode).fields_of(raw)
    fd = _io.FileIO.fileno(raw)
    try:
        claimed = fd if fd in descriptors.STANDARD else descriptors.claim(fd)
    except OSError as failure:
        raise CannotSave(f"its descriptor cannot be used: {failure.strerror}") from None
    return Recipe(new_raw, type(raw), claimed, raw.mode, raw.closefd).fields_of(raw)


def new_raw(cls: type, fd: int, mode: str, closefd: bool) -> "Any":
    require(fd)
    raw = blank(cls)
    # Taking a file for appending moves its position.
    is_moved = "a" in mode and stat.S_ISREG(posix.fstat(fd).st_mode)
    position = posix.lseek(fd, 0, 1) if is_moved else None
    _io.FileIO.__init__(raw, fd, mode, closefd)
    if position is not None:
        posix.lseek(fd, position, 0)
    return raw


def closed_raw(cls: type, mode: str) -> object:
    raw = new_raw(cls, posix.open("/dev/null", posix.O_RDWR), mode, True)
    _io.FileIO.close(raw)
    return raw


@rule("_io.BufferedReader", "_io.BufferedWriter", "_io.BufferedRandom", subclasses=True)
def save_buffered(file: object) -> Recipe:
    if recipe := _standard_layer(file):
        return recipe
    state = _BUFFERED.read(file)
    address = _BUFFERED.get(file, "buffer")
    used = min(max(state["read_end"], state["write_end"], 0), state["buffer_size"])
    held = bytes(native.memory_at(address, used)) if address else None
    return Recipe(blank, type(file)).then(fill_buffered, state, held).fields_of(file)


def fill_buffered(file: "Any", state: "dict[str, Any]", held: bytes | None) -> None:
    """It is set up on a stand-in, as its real stream may be closed, or not yet whole."""
    require(state.get("raw"))
    base = native.native_base(type(file))
    base.__init__(file, _io.BytesIO(), state["buffer_size"] or 1)
    if held is not None:
        native.memory_at(_BUFFERED.get(file, "buffer"), state["buffer_size"])[: len(held)] = held
    _BUFFERED.write(file, state)


@rule("_io.TextIOWrapper", subclasses=True)
def save_text(file: object) -> Recipe:
    return Recipe(blank, type(file)).then(fill_text, _TEXT.read(file)).fields_of(file)


def fill_text(file: "Any", state: "dict[str, Any]") -> None:
    require(*state.values())
    _io.TextIOWrapper.__init__(file, _io.BytesIO(), state["encoding"], state["errors"], state.get("readnl"))
    # It points into its own copy of this str.
    if "readnl" in state:
        state["readnl"] = _TEXT.read(file)["readnl"]
    _TEXT.write(file, state)


@rule("_io.IncrementalNewlineDecoder")
def save_newline_decoder(decoder: object) -> Recipe:
    return Recipe(type(decoder), None, False).then(fill_newline_decoder, _NEWLINES.read(decoder))


def fill_newline_decoder(decoder: object, state: "dict[str, Any]") -> None:
    _NEWLINES.write(decoder, state)


@rule(*(f"_multibytecodec.MultibyteIncremental{kind}" for kind in ("Encoder", "Decoder")), subclasses=True)
def save_multibyte_coder(coder: "Any") -> Recipe:
    return Recipe(type(coder), coder.errors).then(type(coder).setstate, coder.getstate())


@rule("_io.StringIO", subclasses=True)
def save_string_file(file: "Any") -> Recipe:
    base = native.native_base(type(file))
    recipe = Recipe(blank, type(file))
    if base.closed.__get__(file):
        return recipe.then(base.__init__).then(base.close).fields_of(file)
    state = native.string_file_state(file)
    if state is None:
        return recipe.then(base.__setstate__, (*base.__getstate__(file)[:3], None)).fields_of(file)
    length, is_wide, newline = state
    recipe.then(base.__init__, "", newline)
    if is_wide:
        # This widens it while it is empty. Later, that would take a copy.
        recipe.then(base.readline)
    texts = ((native.string_file_slice(file, at, at + PIECE_SIZE),) for at in range(0, length, PIECE_SIZE))
    return recipe.pieces(native.string_file_append, texts).then(base.seek, base.tell(file)).fields_of(file)


def _is_exported(file: "Any") -> bool:
    try:
        _io.BytesIO.write(file, b"")
    except BufferError:
        return True
    return False


def _exported_pieces(file: "Any") -> "Iterator[tuple[bytes]]":
    with _io.BytesIO.getbuffer(file) as view:
        for start in range(0, len(view), PIECE_SIZE):
            yield (bytes(view[start : start + PIECE_SIZE]),)


@rule("_io.BytesIO", subclasses=True)
def save_bytes_file(file: "Any") -> Recipe:
    recipe = Recipe(blank, type(file))
    if _io.BytesIO.closed.__get__(file):
        return recipe.then(_io.BytesIO.close).fields_of(file)
    if _is_exported(file):
        recipe.pieces(_io.BytesIO.write, _exported_pieces(file))
    else:
        # Both share the bytes with the file, unless it has a view.
        recipe.then(_io.BytesIO.__init__, _io.BytesIO.getvalue(file))
    return recipe.then(_io.BytesIO.seek, _io.BytesIO.tell(file)).fields_of(file)


@rule("_io._BytesIOBuffer")
def save_bytes_exporter(exporter: object) -> Recipe:
    return Recipe(bytes_exporter, gc.get_referents(exporter)[-1])


def bytes_exporter(file: "Any") -> object:
    return _io.BytesIO.getbuffer(file).obj


@rule("posix.DirEntry")
def save_entry(entry: object) -> Recipe:
    return Recipe(new_entry, _ENTRY.read(entry))


def new_entry(state: "dict[str, Any]") -> object:
    """Only a listing makes entries, and this one's file may be gone."""
    with posix.scandir(sys._stdlib_dir) as listing:  # type: ignore[attr-defined]
        entry = next(listing)
    _ENTRY.write(entry, state)
    return entry


class Listing:
    """What is left of an `os.scandir`. The restored folder would list its files in another order."""

    def __init__(self, entries: "list[dict[str, Any]]") -> None:
        self.entries = entries[::-1]

    def __iter__(self) -> "Iterator[object]":
        return self

    def __next__(self) -> object:
        if not self.entries:
            raise StopIteration
        return new_entry(self.entries.pop())

    def __enter__(self) -> "Listing":
        return self

    def close(self, *_: object) -> None:
        self.entries.clear()

    __exit__ = close


def _folder_of(listing: object) -> int:
    """It ends with its DIR and one more word. What comes before has grown in patch releases."""
    return int(numbers_at(id(listing) + type(listing).__basicsize__ - 2 * WORD, "P")[0])


@rule("posix.ScandirIterator")
def save_listing(listing: "Any") -> Recipe:
    require_tested("CPython")
    with posix.scandir(sys.base_prefix) as probe:
        while_open = _folder_of(probe)
    if not while_open or _folder_of(probe):
        raise CannotSave(UNKNOWN_LAYOUT)
    if not (folder := _folder_of(listing)):
        return Recipe(Listing, [])
    fd = native.listing_descriptor(folder)
    position = posix.lseek(fd, 0, 1)
    try:
        return Recipe(Listing, from_copy(lambda: [_ENTRY.read(entry) for entry in listing]))
    finally:
        posix.lseek(fd, position, 0)
