"""The state that every process has. Each save runs all of this, and the first waits for its import."""

import _signal  # type: ignore[import-not-found]
import _thread
import gc
import os
import posix
import sys

import _cellkeep_snapshot as native
from _cellkeep_runtime import folders

from _cellkeep import clean_builtins, environment, packages
from _cellkeep.rules import BEFORE_IMPORTS, BEFORE_VARIABLES, LAST, process_state, report_lost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _cellkeep.snapshot.table import Call

clean_builtins.protect(globals())

_STREAMS = [native.lookup("sys", name) for name in ("__stdout__", "__stderr__")]
_STREAM_DEFAULTS = [("utf-8", "surrogateescape"), ("utf-8", "backslashreplace")]
# The last three are the worker's own.
_SIGNALS = frozenset(range(1, _signal.SIGRTMAX - 3))
_SEARCH_PATHS = {b"PATH", b"PYTHONPATH"}
_THRESHOLDS = (2000, 10) if sys.version_info >= (3, 13) else (700, 10)

_environment: dict[bytes, bytes] = vars(os.environ)["_data"]
_initial: dict[bytes, bytes] = {}
_has_descriptors = False
_registered = native.registered()


def _rules(name: str) -> "Any":
    return native.lookup(f"_cellkeep.rules.{name}")


def apply_all(*calls: "Call") -> None:
    for function, *arguments in calls:
        function(*arguments)


@process_state("working directory", "os", BEFORE_IMPORTS)
def keep_directory(_: object) -> "Call | None":
    path = posix.getcwd()
    return None if path == folders()[0] else (posix.chdir, _rules("helpers").place(path))


@process_state("os.environ", "os", BEFORE_IMPORTS)
def keep_environment(_: object) -> "Call | None":
    """Keeps only the session's changes, as the rest is the operator's to decide."""
    if not _initial:
        _initial.update(entry.partition(b"=")[::2] for entry in native.initial_environment())
    _initial.update(environment.initial)
    if _environment == _initial:
        return None
    changed = {name: value for name, value in _environment.items() if _initial.get(name) != value}
    removed = [name for name in _initial if name not in _environment]
    if changed.keys().isdisjoint(_SEARCH_PATHS):
        return change_environment, changed, removed
    return change_search_paths, changed, removed, _package_folders()


def _package_folders() -> list[bytes]:
    return [os.fsencode(f"{folder}/") for folder in (packages.tools, packages.venv())]


def change_search_paths(changed: dict[bytes, bytes], removed: list[bytes], old_folders: list[bytes]) -> None:
    """The entries that lead to the session's packages follow its folders."""
    for name in changed.keys() & _SEARCH_PATHS:
        entries = changed[name].split(b":")
        for old, new in zip(old_folders, _package_folders(), strict=True):
            entries = [new + entry[len(old) :] if entry.startswith(old) else entry for entry in entries]
        changed[name] = b":".join(entries)
    change_environment(changed, removed)


def change_environment(changed: dict[bytes, bytes], removed: list[bytes]) -> None:
    os.environb.update(item for item in changed.items() if not environment.is_dead_placeholder(*item))
    for name in removed:
        os.environb.pop(name, None)
    if b"TZ" in changed:
        native.lookup("time", "tzset")()


@process_state("descriptors", "sys", BEFORE_IMPORTS - 1)
def reserve_descriptors(_: object) -> "Call | None":
    global _has_descriptors
    numbers = native.open_descriptors()
    _has_descriptors = bool(numbers or native.handed_out())
    return _rules("descriptors").begin(numbers) if _has_descriptors else None


@process_state("descriptor", "sys", LAST)
def keep_descriptors(_: object) -> "Call | None":
    return _rules("descriptors").end() if _has_descriptors else None


@process_state("interpreter settings", "sys", BEFORE_VARIABLES)
def keep_settings(_: object) -> "Call | None":
    calls: list[Call] = []
    if (settings := native.interpreter_settings()) != (1000, True):
        calls.append((native.set_interpreter_settings, *settings))
    if (interval := sys.getswitchinterval()) != 0.005:
        # It is cut to whole microseconds.
        calls.append((sys.setswitchinterval, interval + 1e-7))
    if (digits := sys.get_int_max_str_digits()) != sys.int_info.default_max_str_digits:
        calls.append((sys.set_int_max_str_digits, digits))
    if (thresholds := gc.get_threshold())[:2] != _THRESHOLDS:
        calls.append((gc.set_threshold, *thresholds))
    if flags := gc.get_debug():
        calls.append((gc.set_debug, flags))
    # Asking for it sets it.
    if size := _thread.stack_size():
        _thread.stack_size(size)
        calls.append((_thread.stack_size, size))
    posix.umask(mask := posix.umask(0o022))
    if mask != 0o022:
        calls.append((posix.umask, mask))
    return (apply_all, *calls) if calls else None


@process_state("standard streams", "sys")
def keep_encodings(_: object) -> "Call | None":
    encodings = [(stream.encoding, stream.errors) for stream in _STREAMS]
    return None if encodings == _STREAM_DEFAULTS else (set_encodings, encodings)


def set_encodings(encodings: list[tuple[str, str]]) -> None:
    for stream, (encoding, errors) in zip(_STREAMS, encodings, strict=True):
        stream.reconfigure(encoding=encoding, errors=errors)


@process_state("tracing", "sys", LAST)
def keep_tracing(_: object) -> "Call | None":
    trace, profile = sys.gettrace(), sys.getprofile()
    if trace is None and profile is None:
        return None
    return apply_all, (sys.settrace, trace), (sys.setprofile, profile)


@process_state("lazy imports", "sys", LAST)
def keep_laziness(_: object) -> "Call | None":
    if sys.version_info >= (3, 15):
        mode, chooser = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
        if mode != "normal" or chooser is not None:
            return apply_all, (sys.set_lazy_imports_filter, chooser), (sys.set_lazy_imports, mode)
    return None


@process_state("signal handlers", "signal")
def keep_signals(_: object) -> "Call | None":
    if _signal.getitimer(_signal.ITIMER_REAL)[0]:
        report_lost("signal.alarm", "timer", "a running timer cannot be saved")
    handled = native.handled_signals() & _SIGNALS
    blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    if not handled and not blocked:
        return None
    handlers = {number: _signal.getsignal(number) for number in sorted(handled)}
    calls = [(set_signal, number, handler) for number, handler in handlers.items() if handler is not None]
    return apply_all, *calls, (_signal.pthread_sigmask, _signal.SIG_BLOCK, blocked)


def set_signal(number: int, handler: object) -> None:
    if type(handler) is native.Lost:
        native.retry_later("signal handlers", (set_signal, number, handler))
    else:
        _signal.signal(number, handler)


def _has_other_processes() -> bool:
    try:
        if posix.getpid() == 2:
            # In a pid namespace this counts all but init and the caller.
            posix.kill(-1, 0)
        else:
            posix.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return False
    return True


@process_state("threads and processes", "sys")
def report_running(_: object) -> None:
    if _thread._count():
        _rules("threads").name_running_threads()
    for name in jobs.running() if (jobs := sys.modules.get("_cellkeep.jobs")) else ():
        report_lost(
            name, "job", "a job ends with its worker, and what it writes after this save is lost with it"
        )
    if _has_other_processes():
        _rules("threads").name_running_processes()


def _kept(registry: str, entries: "list[Any]") -> object:
    """Stands for the callbacks that a snapshot keeps. None if all are known to come back with an import."""
    return _rules("callbacks").kept(registry, entries) if _registered and entries else None


@process_state("atexit", "atexit")
def keep_exit_callbacks(_: object) -> "Call | None":
    kept = _kept("exit", native.exit_callbacks())
    return None if kept is None else (register_exit_callbacks, kept)


def register_exit_callbacks(callbacks: "list[Any]") -> None:
    _rules("callbacks").add_exit_callbacks(callbacks)


@process_state("audit and fork hooks", "sys", LAST)
def keep_hooks(_: object) -> "Call | None":
    if not _registered:
        return None
    audit, *at_fork = native.interpreter_hooks()
    kept = [_kept("audit", audit or []), *(_kept("fork", hooks or []) for hooks in at_fork)]
    return (add_hooks, *(hooks or [] for hooks in kept)) if any(kept) else None


def add_hooks(audit: list[object], *at_fork: "list[Any]") -> None:
    _rules("callbacks").add_hooks(audit, *at_fork)


@process_state("codecs", "codecs", BEFORE_VARIABLES)
def keep_codecs(_: object) -> "Call | None":
    """Those that a library added after its import are kept too: one that is there twice does no harm."""
    if not _registered:
        return None
    searchers, handlers = native.codec_registries()
    searchers = [searcher for searcher in searchers if ("codec", id(searcher)) in _registered]
    handlers = {name: handler for name, handler in handlers.items() if ("codec", id(handler)) in _registered}
    return (register_codecs, searchers, handlers) if searchers or handlers else None


def register_codecs(searchers: "list[Any]", handlers: "dict[str, Any]") -> None:
    _rules("callbacks").add_codecs(searchers, handlers)
