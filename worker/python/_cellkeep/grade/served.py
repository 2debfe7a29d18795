"""Limits what the checker does to files and processes while it serves a call from the solution.

A test's patch of `open` or `os.replace` may pass the call on to the real function. That runs here, beside the
suite's files, with arguments that the solution chose. So the scratch may be used and the libraries read, and
all else is allowed only where the test's own code has chosen it. Any other command runs in the candidate.
"""

import sys
from os import fsdecode
from posix import O_ACCMODE, O_CREAT, O_TRUNC, getcwd
from posixpath import isdir, join, realpath, split

from _cellkeep_runtime import folders

from _cellkeep import clean_builtins
from _cellkeep.grade import find, is_test_file, is_under, references, suite_folder
from _cellkeep.grade.references import is_reference
from _cellkeep.grade.values import frozen_base, frozen_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, NoReturn

clean_builtins.protect(globals())

# The families of audit events that reach the system.
_SYSTEM = "os.", "fcntl.", "mmap.", "resource.", "signal.", "pty.", "ctypes.", "subprocess."
# Libraries in the checker act on what these hold.
_SETTINGS = {".hypothesis", "matplotlibrc", "stylelib"}
# These take a descriptor, and raise no audit event.
_UNAUDITED = "read readv pread preadv write writev pwrite pwritev sendfile splice copy_file_range dup dup2"
_QUOTING = dict.fromkeys(b"'\"\\\n")
_folders: "set[str]" = set()  # those that have been opened, and so may be a `dir_fd`


def _refuse(what: str) -> "NoReturn":
    raise PermissionError(
        f"a call from the solution may not {what} in the checker; see 'Calls back' in cellkeep's manual"
    )


def _sent() -> "list[Any]":
    """The arguments of the calls being served, at any depth, but for the test's objects that they call."""
    items = [[*args[2:], *kwargs.values()] for args, kwargs in references.proxy.served]
    seen: set[int] = set()
    for item in items:
        if type(item) in (list, tuple, set, dict) and id(item) not in seen:
            seen.add(id(item))
            items += [*item, *item.values()] if isinstance(item, dict) else item
    return [frozen_value(item) if is_reference(item) and frozen_base(type(item)) else item for item in items]


def _sent_texts() -> "list[str]":
    items = (item for item in _sent() if not is_reference(item))
    return [
        fsdecode(item) for item in items if type(item) in (str, bytes) or hasattr(type(item), "__fspath__")
    ]


def _is_in_a_callback() -> bool:
    """Whether the test's own code lies between the solution's call and here. A mock's `wraps` is none."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "_cellkeep.grade.peer":
        if is_test_file(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False


def _is_sent(value: object) -> bool:
    """Or may have been."""
    if type(value) not in (int, str, bytes):
        return value is not None
    texts = (item for item in _sent() if type(item) in (int, bool, str, bytes))
    return any(
        item == value or (type(item) is str and item.encode(errors="replace") == value) for item in texts
    )


def _is_named(real: str, *, by_a_parent: bool) -> bool:
    """Whether the solution has named this file of the suite's."""
    if real in references.proxy.settings.asked_for:
        return True
    for text in _sent_texts():
        if text.lstrip().lower().startswith("file:") or ".." in text.split("/"):
            return True
        named = realpath(join(getcwd(), text.replace("\0", ""))).rstrip("/")
        if named == real or (by_a_parent and (is_under(real, named) or is_under(folders()[0], named))):
            return True
    return False


def is_the_solutions_command(command: "Any", *, is_shell: bool) -> bool:
    """Whether it may have named one of the programs, as it has if a patch passes its command on."""
    if not _is_in_a_callback() or any(map(is_reference, _sent())):
        return True
    texts = [text.translate(_QUOTING) for text in _sent_texts()]
    programs = find("_cellkeep.grade.commands").programs_of(command, is_shell=is_shell)
    return any(program.translate(_QUOTING) in text for program in programs for text in texts)


def _start(_: object, arguments: "list[Any]", *__: object) -> None:
    if is_the_solutions_command(arguments, is_shell=False):
        _refuse("start a process")


def check_call(args: "tuple[Any, ...]") -> None:
    """SQLite opens a file for `ATTACH` with no audit event."""
    proxy = references.proxy
    if proxy.settings is not None and proxy.settings.has_data and proxy.usage.imports("sqlite3"):
        texts = (frozen_value(one) for one in args[2:] if issubclass(type(one), str))
        if any(find("re", "search")(r"(?i)(^|[;/\n\ufeff])\s*attach\b", text) for text in texts):
            _refuse("attach a database")


def _check_descriptor(number: object) -> None:
    """One of the checker's leads to the supervisor, and others to files that the test has open."""
    if number != -1 and _is_sent(number):
        _refuse(f"use the descriptor {number!r}")


def _places(path: "Any", *, may_have_folder: bool = False) -> "list[str]":
    """Where it may lead, in full."""
    if type(path) is int:
        _check_descriptor(path)
        return []
    # It could give the system one path, and us another.
    if is_reference(path) or not (isinstance(path, str | bytes) or hasattr(path, "__fspath__")):
        _refuse("use its own object as a path")
    text = fsdecode(path)
    others = _folders if may_have_folder and text[:1] != "/" else ()
    if others and ".." in text.split("/"):
        _refuse(f"use {text}")
    return [join(folder, text) for folder in (getcwd(), *others)]


def _is_guarded(real: str) -> bool:
    return is_under(real, folders()[2], "/proc")


def _read(path: object, *, is_listing: bool = False, may_have_folder: bool = False) -> None:
    settings = references.proxy.settings
    for real in filter(_is_guarded, map(realpath, _places(path, may_have_folder=may_have_folder))):
        is_code = real.endswith(".py") or "__pycache__" in real.split("/")
        if settings is None or is_code or not is_under(real, suite_folder()):
            _refuse(f"read {path}")
        if real not in settings.shared and (
            not _is_in_a_callback() or _is_named(real, by_a_parent=is_listing)
        ):
            _refuse(f"read {path}")


def _change(path: object, folder: object = -1) -> "list[str]":
    """`folder` is the `dir_fd`. Gives the places."""
    places = _places(path, may_have_folder=folder not in (-1, None))
    for real in map(realpath, places):
        if _is_guarded(real) or not _SETTINGS.isdisjoint(real.split("/")):
            _refuse(f"change {path}")
    return places


def _open(path: object, mode: "str | None", flags: int) -> None:
    """`os.open` has no mode. The event shows no `dir_fd`, nor an `opener`, which gives a descriptor."""
    for args, kwargs in references.proxy.served:
        # After the object and the operator, it is the fourth argument of FileIO and the eighth of `open`.
        if any(map(callable, (kwargs.get("opener"), *args[5:6], *args[9:10]))):
            _refuse("give an opener")
    if flags & (O_ACCMODE | O_CREAT | O_TRUNC):
        _change(path, 0 if mode is None else -1)
    else:
        _read(path, may_have_folder=mode is None)
    if mode is None:
        _folders.update(filter(isdir, map(realpath, _places(path, may_have_folder=True))))


def _make_link(path: object, folder: object) -> None:
    for parent, name in (split(place.rstrip("/")) for place in _change(path, folder)):
        references.proxy.scratch.suspects.add(join(realpath(parent), name))


def _move(source: object, target: object, source_folder: object, target_folder: object) -> None:
    for real in map(realpath, _change(source, source_folder)):
        if any(is_under(folder, real) for folder in folders()):
            _refuse(f"move {source}")
    _make_link(target, target_folder)


def _make_socket(*_: object) -> None:
    for args, kwargs in references.proxy.served:
        for number in kwargs.get("fileno"), *args[5:6]:
            if number is not None and not isinstance(number, str | bytes | dict | list | tuple | float):
                _refuse("make a socket of a descriptor")


def _connect(path: "Any") -> None:
    if not is_reference(path) and fsdecode(path).startswith("file:"):
        path = find("urllib.parse", "unquote")(find("urllib.parse", "urlsplit")(fsdecode(path)).path)
    _read(path)


def _list(path: object) -> None:
    _read("." if path is None else path, is_listing=True)


_EVENTS: "dict[str, Callable[..., object]]" = {
    "open": _open,
    "os.symlink": lambda _, path, folder: _make_link(path, folder),
    "subprocess.Popen": _start,
    "socket.__new__": _make_socket,
    "sqlite3.connect": _connect,
    "sqlite3.enable_load_extension": lambda *_: _refuse("load code"),
    **dict.fromkeys(("os.listdir", "os.scandir", "os.chdir"), _list),
    **dict.fromkeys(("os.rename", "os.link"), _move),
    **dict.fromkeys(
        ("os.remove", "os.rmdir", "os.mkdir", "os.chmod", "os.chown", "os.utime"),
        lambda path, *rest: _change(path, rest[-1]),
    ),
    **dict.fromkeys(("os.truncate", "os.setxattr", "os.removexattr"), lambda path, *_: _change(path)),
    **dict.fromkeys(("os.getxattr", "os.listxattr"), lambda path, *_: _read(path)),
    # Each step of these has an event of its own.
    **dict.fromkeys(("os.walk", "os.fwalk"), lambda *_: None),
    **dict.fromkeys(
        ("os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"),
        lambda *_: _refuse("start a process"),
    ),
}


def _is_importing() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "_cellkeep.grade.peer":
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False


def check(event: str, args: "tuple[Any, ...]") -> None:
    """Sees each audit event while a call is being served."""
    if event in _EVENTS:
        _EVENTS[event](*args)
    elif event.startswith(_SYSTEM) and not _is_importing():
        values = (one for one in args if type(one) in (int, str, bytes) or is_reference(one))
        if not _is_in_a_callback() or any(map(_is_sent, values)):
            _refuse(f"use {event}")


def _guard(os: object, name: str) -> None:
    function = getattr(os, name)
    count = 2 if name in ("sendfile", "splice", "copy_file_range", "dup2") else 1

    def guarded(*args: object, **kwargs: object) -> object:
        if references.proxy.is_serving():
            for number in *args[:count], *(kwargs.values() if len(args) < count else ()):
                _check_descriptor(number)
        return function(*args, **kwargs)

    guarded.__module__, guarded.__name__, guarded.__qualname__ = "os", name, name
    setattr(os, name, guarded)


def install() -> None:
    os = find("os")
    for name in _UNAUDITED.split():
        if hasattr(os, name):
            _guard(os, name)
