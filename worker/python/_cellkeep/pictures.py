"""Makes pictures fit for a model. supervisor/api/mcp/pictures.c runs `main` in a session of its own."""

import io
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A conversation carries all its pictures in every request, so one that is made anew is made small.
_MAX_REMADE_SIZE = 1 << 20
_JPEG_QUALITY = 85
_SHRINKING_STEP = 0.7
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)
_COMMON_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def _png_sides(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from(">II", data, 16)


def _gif_sides(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from("<HH", data, 6)


def _jpeg_sides(data: bytes) -> tuple[int, ...]:
    at = 2
    while data[at + 1] not in _JPEG_FRAME_MARKERS:
        at += 2 + struct.unpack_from(">H", data, at + 2)[0]
    return struct.unpack_from(">HH", data, at + 5)[::-1]


# How a file starts, how it ends, and its width and height.
_FORMATS = (
    (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"IEND\xaeB`\x82", _png_sides),
    (b"\xff\xd8\xff", b"\xff\xd9", _jpeg_sides),
    (b"GIF87a", b";", _gif_sides),
    (b"GIF89a", b";", _gif_sides),
)


def _fault(data: bytes, max_side: int, max_size: int) -> str | None:
    """What is wrong with the file, as far as that shows without decoding it."""
    for start, end, sides in _FORMATS:
        if data.startswith(start) and data.endswith(end):
            try:
                width, height = sides(data)
            except (IndexError, struct.error):
                break
            if width * height == 0:
                break
            if max(width, height) > max_side:
                return f"it has {width}x{height} pixels, and a side can have {max_side}"
            return f"it has {len(data)} bytes, and there is room for {max_size}" if data[max_size:] else None
    return "it is not a whole PNG, JPEG or GIF"


def _encode(image: "Any", kind: str, **options: int) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _remake(image: "Any", max_side: int, max_size: int) -> tuple[bytes, tuple[int, int]]:
    from PIL import Image, ImageOps

    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    mode = "RGBA" if "A" in image.mode or "transparency" in image.info else "RGB"
    if image.mode != mode and (image.mode, mode) != ("L", "RGB"):
        image = image.convert(mode)
    image.thumbnail((max_side, max_side))
    image = ImageOps.exif_transpose(image)
    image.info.clear()
    # JPEG has no transparency, and what is drawn on nothing is most often dark.
    opaque = Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image if mode == "RGBA" else None)
    data = _encode(image, "PNG")
    while len(data) > max_size and len(data := _encode(opaque, "JPEG", quality=_JPEG_QUALITY)) > max_size:
        opaque.thumbnail((int(max(opaque.size) * _SHRINKING_STEP),) * 2)
    return data, opaque.size


def _fit(data: bytes, max_side: int, max_size: int) -> tuple[bytes, str | None]:
    """The picture, which is empty if there is none to show, and what the model should know of it."""
    fault = _fault(data, max_side, max_size)
    try:
        from PIL import Image, UnidentifiedImageError
    except ImportError:
        return (
            (b"", f"is not shown: {fault}; Pillow is not installed to mend that") if fault else (data, None)
        )
    try:
        image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF"])
        width, height = image.size
        is_animated = getattr(image, "is_animated", False)
        if fault is None and not is_animated and image.mode in _COMMON_MODES:
            image.load()
            return data, None
        remade, (new_width, new_height) = _remake(image, max_side, min(max_size, _MAX_REMADE_SIZE))
    except UnidentifiedImageError:
        return b"", "is not shown: it is not a whole PNG, JPEG or GIF"
    except Exception as failure:
        return b"", f"is not shown: it cannot be decoded: {type(failure).__name__}: {failure}"
    what = "the first frame" if is_animated else "a copy"
    return remade, (
        f"has {width}x{height} pixels and {len(data)} bytes; "
        f"this is {what}, with {new_width}x{new_height} pixels and {len(remade)} bytes"
    )


def main(sizes: list[int], max_side: int, room: int) -> None:
    """Reads pictures of these sizes from stdin. Writes each to a file named by its index. Prints notes."""
    pictures = [sys.stdin.buffer.read(size) for size in sizes]
    notes = {}
    # The smallest go first, and leave to the others what they do not need of their share.
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        data, notes[index] = _fit(pictures[index], max_side, room // (len(sizes) - done))
        room -= len(data)
        if data:
            with open(str(index), "wb") as file:
                file.write(data)
    for index, note in sorted(notes.items()):
        if note is not None:
            print(f"[picture {index + 1} {note}]")
