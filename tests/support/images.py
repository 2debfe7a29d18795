"""What the tests of page images share."""

import contextlib
import os
import platform
import struct

import pytest

from support.rpc import Session

needs_images = pytest.mark.skipif(
    platform.machine() != "x86_64" or bool(os.environ.get("CELLKEEP_SANITIZED")),
    reason="images need x86-64 and a build with no sanitizer; test_sessions.py checks the fallback",
)

# No snapshot can hold a compressor in mid-stream.
HIDDEN = "import zlib; z = zlib.compressobj(); head = z.compress(b'hidden')"
REVEAL = "zlib.decompress(head + z.copy().flush())"
CRASH = "__import__('os').abort()"
FOOTER_SIZE = 24 + 9 * 24  # of a layer, as in worker/image/layer.c
LARGE = "data = [str(n) for n in range(200_000)]"


def fork(session, **params):
    reply = session.call("fork", **params)
    return Session(session.server, reply["session"]), reply


def exact_fork(session):
    copy, reply = fork(session)
    assert (reply["restored_from"], reply["lost"], reply["warnings"]) == ("image", [], [])
    return copy


def layers_of(process):
    """The paths of the supervisor's layers."""
    folder = f"/proc/{process.pid}/fd"
    paths = []
    for name in os.listdir(folder):
        # Another thread may close a descriptor meanwhile.
        with contextlib.suppress(FileNotFoundError):
            if "cellkeep-image" in os.readlink(f"{folder}/{name}"):
                paths.append(f"{folder}/{name}")
    return paths


def ids_of(layer):
    """Those of its template and of its base."""
    with open(layer, "rb") as file:
        file.seek(-FOOTER_SIZE, os.SEEK_END)
        return struct.unpack("QQ", file.read(16))
