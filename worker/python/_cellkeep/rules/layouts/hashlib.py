"""hashlib's and hmac's running digests, copied out of OpenSSL 3. A restore checks that it got the same."""

import _hashlib
import posix
import sys

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.rules import CannotSave, Recipe, rule
from _cellkeep.rules.layouts import WORD, Layout, numbers_at, since
from _cellkeep.rules.versions import require_tested

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_DIGEST = Layout(since(15, "_mutex:B") + "context:P", is_whole=False)
# The word of an EVP_MD_CTX that points to its provider's state.
_PROVIDER_STATE = 7
_SHA256_START = 0x6A09E667
# How much of that state there is before any pointer.
_SIZES = {"md5": 92, "sha1": 96, "sha224": 112, "sha256": 112, "sha384": 216, "sha512": 216}
_SIZES |= dict.fromkeys(("sha3_224", "sha3_256", "sha3_384", "sha3_512", "shake_128", "shake_256"), 392)

_is_known_build: bool | None = None


def _state_in(context: int, size: int) -> memoryview:
    return native.memory_at(numbers_at(context + _PROVIDER_STATE * WORD, "P")[0], size)


def _starts_as_expected() -> bool:
    """Read through a pipe, where a wrong address is an error and not a crash."""
    fresh = _hashlib.new("sha256")
    reading, writing = posix.pipe()
    try:
        posix.write(writing, _state_in(_DIGEST.get(fresh, "context"), 4))
        return int.from_bytes(posix.read(reading, 4), "little") == _SHA256_START
    except (OSError, ValueError):
        return False
    finally:
        posix.close(reading)
        posix.close(writing)


def _states(digest: "Any") -> list[memoryview]:
    """An HMAC_CTX has its algorithm, and then its running, inner and outer contexts."""
    global _is_known_build
    require_tested("OpenSSL")
    if _is_known_build is None:
        _is_known_build = _starts_as_expected()
    size = _SIZES.get(digest.name.removeprefix("hmac-"))
    if size is None or not _is_known_build:
        raise CannotSave("its state is hidden inside OpenSSL")
    context = _DIGEST.get(digest, "context")
    if not digest.name.startswith("hmac-"):
        return [_state_in(context, size)]
    if sys.version_info >= (3, 15):
        # It has an EVP_MAC_CTX, whose second word is its provider's state, whose second is the HMAC_CTX.
        context = numbers_at(numbers_at(context + WORD, "P")[0] + WORD, "P")[0]
    return [_state_in(one, size) for one in numbers_at(context + WORD, "P", 3)]


def _result(digest: "Any") -> object:
    return digest.digest() if digest.digest_size else digest.digest(32)


@rule("_hashlib.HASH", "_hashlib.HASHXOF", "_hashlib.HMAC")
def save_digest(digest: "Any") -> Recipe:
    return Recipe(new_digest, digest.name, list(map(bytes, _states(digest))), _result(digest))


def new_digest(name: str, states: list[bytes], expected: bytes) -> object:
    algorithm = name.removeprefix("hmac-")
    digest = (
        _hashlib.new(name, usedforsecurity=False)
        if name == algorithm
        else _hashlib.hmac_new(b"", b"", algorithm)
    )
    for memory, state in zip(_states(digest), states, strict=True):
        memory[:] = state
    if _result(digest) != expected:
        raise CannotSave("this build of OpenSSL keeps its state in another way")
    return digest
