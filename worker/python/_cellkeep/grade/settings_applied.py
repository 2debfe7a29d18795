"""The candidate's side of settings.py."""

import sys
from os import environb
from posix import O_CREAT, O_RDWR, chdir, dup2, ftruncate, lseek, pread, unlink
from posix import open as open_descriptor

from _cellkeep_runtime import folders

from _cellkeep import clean_builtins
from _cellkeep.grade import find, suite_folder
from _cellkeep.grade.scratch import Scratch, write_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _cellkeep.grade.solution import Solution

clean_builtins.protect(globals())

_MISSING = object()
_MAX_OUTPUT = 8 << 20  # of each stream, in one call


def _flush() -> None:
    for stream in sys.__stdout__, sys.__stderr__:
        if stream is not None and not stream.closed:
            stream.flush()


class AppliedSettings:
    def __init__(self, solution: "Solution") -> None:
        self._solution = solution
        self._scratch = Scratch()
        self._originals: dict[tuple[object, str], object] = {}
        self._captures: dict[str, int] = {}
        self._heard: list[tuple[Any, ...]] = []
        self._freezer: Any = None
        self.is_pure = False
        if solution.is_session:
            self._scratch.leave_out_large_files()
        elif solution.folder:
            self._scratch.link_privately(solution.folder)

    def _listen_to_output(self) -> None:
        _flush()
        for fd, name in enumerate(("stdout", "stderr"), 1):
            self._captures[name] = open_descriptor(path := f"{folders()[2]}/.{name}", O_RDWR | O_CREAT, 0o600)
            unlink(path)
            dup2(self._captures[name], fd)

    def _listen_to_warnings(self) -> None:
        warnings = find("warnings")
        warnings.simplefilter("always")
        warnings.showwarning = lambda warning, *_: self._heard.append(("warnings", warning))

    def _listen_to_logs(self) -> None:
        logger = find("logging", "Logger")
        call_handlers = logger.callHandlers

        def hear(source: "Any", record: "Any") -> None:
            traceback = (
                find("logging", "Formatter")().formatException(record.exc_info) if record.exc_info else ""
            )
            self._heard.append(("logs", record.name, record.levelno, record.getMessage(), traceback))
            if source.hasHandlers():
                call_handlers(source, record)

        logger.callHandlers = hear

    def _patch(self, owner: object, name: str, action: str, value: object = _MISSING) -> None:
        owner = sys.modules["solution"] if owner is None else owner
        original = self._originals.setdefault((owner, name), vars(owner).get(name, _MISSING))
        if action == "restore":
            value = original
            del self._originals[owner, name]
        if value is not _MISSING:
            setattr(owner, name, value)
        elif name in vars(owner):
            delattr(owner, name)

    def unpatched(self, owner: object, name: str) -> object:
        return self._originals.get((owner, name), vars(owner)[name])

    def _set_clock(self, clock: "tuple[Any, Any] | None") -> None:
        if self._freezer is not None:
            self._freezer.stop()
        self._freezer = clock and find("freezegun", "freeze_time")(*clock, ignore=["_cellkeep"])
        if self._freezer is not None:
            self._freezer.start()

    def take(self, news: "dict[str, Any]") -> None:
        if "data" in news:
            write_files(suite_folder(), news["data"])
            self._scratch.link_privately(suite_folder())
        self._scratch.apply(news.get("files", {}))
        if "folder" in news:
            if news["folder"].startswith(suite_folder()):
                write_files(suite_folder(), {f"{news['folder'].removeprefix(suite_folder())}/.empty": ""})
            chdir(news["folder"])
        for name, value in news.get("variables", {}).items():
            environb.pop(name, None) if value is None else environb.update({name: value})
        for module, function, state in news.get("states", ()):
            find(module, function)(state)
        for what in news.get("listen", ()):
            getattr(self, f"_listen_to_{what}")()
        for name, level in news.get("levels", {}).items():
            find("logging", "getLogger")(name).setLevel(level)
        for clock in news.get("clock", ()):
            self._set_clock(clock)
        for patch in news.get("patches", ()):
            self._patch(*patch)

    def changes(self) -> "dict[str, Any]":
        if self.is_pure:
            return {}
        if self._captures:
            _flush()
        for name, fd in self._captures.items():
            if size := lseek(fd, 0, 1):
                self._heard.append(
                    ("output", name, pread(fd, min(size, _MAX_OUTPUT), 0).decode(errors="replace"))
                )
                ftruncate(fd, 0)
                lseek(fd, 0, 0)
        news = {"files": self._scratch.changes(), "heard": self._heard}
        self._heard = []
        return {key: value for key, value in news.items() if value}
