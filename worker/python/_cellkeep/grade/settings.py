"""What a test sets up for the solution: files, patches, seeds, the clock, the folder and the environment.

Of those only files come back, along with what the solution prints, warns of and logs. settings_applied.py is
the candidate's side.
"""

import sys
from os import environ
from posix import getcwd, scandir
from posixpath import basename, join, normpath, realpath

from _cellkeep_runtime import folders

from _cellkeep import clean_builtins, imports
from _cellkeep.grade import (
    MOCK_MODULES,
    PROBLEM_MODULE,
    find,
    find_loaded,
    is_test_module,
    is_under,
    suite_folder,
)
from _cellkeep.grade.mirrors import show_attribute
from _cellkeep.grade.references import is_reference, plain
from _cellkeep.grade.scratch import read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from _cellkeep.grade.proxy import Proxy

clean_builtins.protect(globals())

_MISSING = object()
_CONTAINERS = list, tuple, set, frozenset, dict
_MAX_PATH = 1000
_PATH_CLASSES = ("pathlib", "PurePath"), ("_pytest._py.path", "LocalPath"), ("py._path.local", "LocalPath")
# Each module's functions that set its generator's state, and the one that gets it. The state never comes
# back, or the solution could choose the test's random inputs.
_GENERATORS = {"random": ("seed", "setstate", "getstate"), "numpy.random": ("seed", "set_state", "get_state")}
# Called in both workers.
_SEEDS = {"torch": "manual_seed", "faker": "Faker.seed"}
_FIGURE_FUNCTIONS = "close", "clf", "cla", "gcf", "gca", "get_fignums"


def _wrap(owner: object, path: str, wrapper: "Callable[..., Any]") -> None:
    """`wrapper` gets the original, and then the arguments."""
    *parents, name = path.split(".")
    for parent in parents:
        owner = getattr(owner, parent)
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def looks_like_a_path(text: str) -> bool:
    """A mere word, such as "data", may be the name of a folder by chance."""
    return "/" in text or "." in text


def _paths_in(value: object) -> "Iterator[str]":
    """What could be a path, at any depth."""
    items: list[Any] = [value]
    seen: set[int] = set()
    path_classes = tuple(filter(None, (find_loaded(*name) for name in _PATH_CLASSES)))
    for item in items:
        kind = type(item)
        if issubclass(kind, _CONTAINERS) and id(item) not in seen and not is_reference(item):
            seen.add(id(item))
            items += [*item, *item.values()] if issubclass(kind, dict) else item
        elif kind in (str, bytes) or (issubclass(kind, path_classes) and not is_reference(item)):
            path = item[: _MAX_PATH + 1].decode(errors="replace") if kind is bytes else str(item)
            if len(path) <= _MAX_PATH and "\0" not in path:
                yield path if kind in (str, bytes) or "/" in path else f"./{path}"


def _as_written(path: str) -> str:
    """In full, with no link followed."""
    return normpath(join(folders()[0], path))


def _keep_our_clock(config: "Any") -> None:
    """freezegun replaces the clock in every module that it is not told to leave."""
    config.settings.default_ignore_list = [*config.settings.default_ignore_list, "_cellkeep"]


class Settings:
    def __init__(self, proxy: "Proxy") -> None:
        self._proxy = proxy
        self._folder = folders()[0]
        self._variables = dict(vars(environ)["_data"])
        self._watched: dict[
            tuple[int, str], list[Any]
        ] = {}  # the owner, the original, and what was last sent
        self._seeded: set[str] = set()
        self._data: dict[str, bytes] = {}
        self.shared: set[str] = set()  # the suite's files and folders that the candidate has been given
        self.asked_for: set[str] = set()  # the paths that it has sent
        self._levels: dict[str, int] | None = None
        self._listening: set[str] = set()
        self._heard: list[Any] = []
        self._wants = {"warnings"} if proxy.usage.has_name_with("warn") else set()
        if proxy.usage.names("caplog", "assertLogs", "assertNoLogs"):
            self._wants.add("logs")
        self._clock: object = None
        self.has_data = False
        for name in "stdin", "argv":
            self.watch(sys, name, stays=True)
        for module in _GENERATORS:
            imports.when_imported(module, self._hook_generator)
        for module in _SEEDS:
            imports.when_imported(module, self._hook_seed)
        for module in MOCK_MODULES:
            imports.when_imported(module, self._hook_mock)
        imports.when_imported("_pytest.monkeypatch", self._hook_monkeypatch)
        imports.when_imported("matplotlib.pyplot", self._hook_figures)
        imports.when_imported("freezegun.config", _keep_our_clock)

    def watch(self, owner: object, name: str, *, stays: bool = False) -> None:
        """From now, a change to this attribute is made in the candidate too."""
        if (
            is_reference(owner)
            or not isinstance(owner, type | type(sys))
            or (owner is sys and name in ("stdout", "stderr"))
        ):
            return
        module = owner.__module__ if isinstance(owner, type) else owner.__name__
        if not is_test_module(module) or (module == PROBLEM_MODULE and not isinstance(owner, type)):
            original = vars(owner).get(name, _MISSING)
            self._watched.setdefault((id(owner), name), [owner, original, original, stays])

    def _hook_mock(self, mock: "Any") -> None:
        def get_original(original: "Callable[..., Any]", patch: "Any") -> "Any":
            self.watch(patch.getter(), patch.attribute)
            return original(patch)

        _wrap(mock, "_patch.get_original", get_original)

    def _hook_monkeypatch(self, module: "Any") -> None:
        def change(original: "Callable[..., Any]", patcher: object, *args: "Any", **kwargs: "Any") -> None:
            target = args[0] if args else kwargs.get("target")
            if type(target) is str:
                name, target = module.derive_importpath(target, False)
            else:
                name = args[1] if args[1:] else kwargs.get("name")
            if type(name) is str:
                self.watch(target, name)
                show_attribute(target, name)
            original(patcher, *args, **kwargs)

        _wrap(module, "MonkeyPatch.setattr", change)
        _wrap(module, "MonkeyPatch.delattr", change)

    def _hook_generator(self, module: "Any") -> None:
        def seed(original: "Callable[..., Any]", /, *args: object, **kwargs: object) -> None:
            original(*args, **kwargs)
            self._seeded.add(module.__name__)

        for name in _GENERATORS[module.__name__][:2]:
            _wrap(module, name, seed)

    def _hook_seed(self, module: "Any") -> None:
        def seed(original: "Callable[..., Any]", /, *args: object, **kwargs: object) -> object:
            self._proxy.ask("invoke", module.__name__, _SEEDS[module.__name__], *args, **kwargs)
            return original(*args, **kwargs)

        _wrap(module, _SEEDS[module.__name__], seed)

    def _hook_figures(self, pyplot: "Any") -> None:
        """The current figure is the candidate's, unless the test has made one."""
        figures = pyplot.get_fignums

        def use(original: "Callable[..., Any]", /, *args: object, **kwargs: object) -> object:
            is_ours = bool(figures()) and not any(map(is_reference, args))
            result = original(*args, **kwargs) if is_ours else None
            if not is_ours or args == ("all",):
                result = self._proxy.ask("invoke", "matplotlib.pyplot", original.__name__, *args, **kwargs)
            return result

        for name in _FIGURE_FUNCTIONS:
            _wrap(pyplot, name, use)

    def note_arguments(self, arguments: "tuple[object, ...]") -> None:
        for path in _paths_in(arguments) if self.has_data else ():
            if looks_like_a_path(path) and self.asked_for.isdisjoint(
                (self._in_suite(path), _as_written(path))
            ):
                self.share_data(path)

    def note_received(self, received: object) -> None:
        """The solution gets no data by a path that it has named itself, which a test may pass back."""
        for path in set(_paths_in(received)) if self.has_data else ():
            lines = {path, *map(str.strip, path.splitlines())}
            self.asked_for.update(map(self._in_suite, lines))
            # The solution can later change where a path leads, by a link or a folder on the way.
            self.asked_for.update(_as_written(line) for line in lines if "/" in line)
            # The test may have gone back to its first folder by the time that it passes one.
            self.asked_for.update(
                realpath(join(folders()[0], line)) for line in lines if self._is_linked(line)
            )

    def _is_linked(self, path: str) -> bool:
        return f"{folders()[0]}/{path.removeprefix('./').partition('/')[0]}" in self._proxy.scratch.private

    def _in_suite(self, path: str) -> str:
        """The real path, if it is one of the suite's; or nothing."""
        if not self._is_linked(path) and not path.startswith((suite_folder(), folders()[0])):
            return ""
        return real if is_under(real := realpath(path), suite_folder()) else ""

    def share_data(self, path: str) -> None:
        """If this names a file or a folder of the suite's, the candidate gets the data there, but no code."""
        pending = [real] if (real := self._in_suite(path)) else []
        for path in pending:
            try:
                pending += [entry.path for entry in scandir(path)]
                self.shared.add(path)
            except NotADirectoryError:
                if path not in self.shared and not path.endswith((".py", ".pyc")):
                    self.shared.add(path)
                    self._data[path.removeprefix(f"{suite_folder()}/")] = read_file(path)
            except OSError:
                continue

    def _patches(self) -> "list[tuple[Any, ...]]":
        """Each is an owner, a name, and what to do: set it to a value, delete it, or restore it."""
        patches: list[tuple[Any, ...]] = []
        for key, (owner, original, sent, stays) in list(self._watched.items()):
            value = vars(owner).get(key[1], _MISSING)
            if owner is sys and type(value).__module__.startswith("_pytest"):
                value = original
            if value is not sent:
                self._watched[key][2] = value
                action = (
                    ("restore",)
                    if value is original
                    else ("delete",)
                    if value is _MISSING
                    else ("set", value)
                )
                patches.append((None if owner is sys.modules[PROBLEM_MODULE] else owner, key[1], *action))
            if value is original and not stays:
                del self._watched[key]
        return patches

    def _changed_variables(self) -> "dict[bytes, bytes | None]":
        now = vars(environ)["_data"]
        if now == self._variables:
            return {}
        before, self._variables = self._variables, dict(now)
        names = (name for name in {*before, *now} if not name.startswith(b"PYTEST"))
        return {name: now.get(name) for name in names if before.get(name) != now.get(name)}

    def _changed_folder(self) -> str:
        try:
            before, self._folder = self._folder, getcwd()
        except OSError:
            return ""
        return "" if self._folder == before else self._folder

    def _changed_levels(self) -> "dict[str, int]":
        manager = find_loaded("logging", "Logger.manager") if "logs" in self._wants else None
        if manager is None:
            return {}
        loggers = {"": manager.root} | manager.loggerDict
        levels = {name: level for name, logger in loggers.items() if (level := getattr(logger, "level", 0))}
        before, self._levels = self._levels or {}, levels
        return {
            name: levels.get(name, 0) for name in {*before, *levels} if before.get(name) != levels.get(name)
        }

    def _changed_clock(self) -> "list[Any]":
        """The time that freezegun shows and its zone's offset, or None; or nothing, if that is as it was."""
        clocks = find_loaded("freezegun.api", "freeze_factories")
        now = (clocks[-1](), find("freezegun.api", "tz_offsets")[-1]) if clocks else None
        before, self._clock = self._clock, now
        return [] if now == before else [now]

    def changes(self) -> "dict[str, Any]":
        if sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__:
            self._wants.add("output")
        news = {
            "data": self._data,
            "files": self._proxy.scratch.changes(),
            "folder": self._changed_folder(),
            "variables": self._changed_variables(),
            "states": [
                (name, _GENERATORS[name][1], find(name, _GENERATORS[name][2])()) for name in self._seeded
            ],
            "listen": self._wants - self._listening,
            "levels": self._changed_levels(),
            "clock": self._changed_clock(),
            "patches": self._patches(),
        }
        self._data, self._seeded, self._listening = {}, set(), set(self._wants)
        return {key: value for key, value in news.items() if value}

    def take(self, news: "dict[str, Any]") -> None:
        if "files" in news:
            self._proxy.scratch.receive(plain(news["files"]))
            self.note_received([*map(basename, news["files"])])
        for event in list(news.get("heard", ())):
            what, *parts = event
            if plain(what) in self._listening:
                self._heard.append((what, *(parts if what == "warnings" else plain(parts))))

    def replay(self) -> None:
        """Where the test can catch what that raises, such as a warning that is to be an error."""
        while self._heard:
            match self._heard.pop(0):
                case "output", "stdout" | "stderr" as name, str(text):
                    if getattr(stream := getattr(sys, name), "closed", False) is not True:
                        stream.write(text)
                case "warnings", warning if issubclass(type(warning), Warning):
                    find("warnings", "warn")(warning, stacklevel=5)
                case "logs", str(name), int(level), str(text), str(traceback):
                    logging = find("logging")
                    fields = {
                        "name": name,
                        "levelno": level,
                        "levelname": logging.getLevelName(level),
                        "msg": text,
                        "exc_text": traceback or None,
                    }
                    logging.getLogger(name).handle(logging.makeLogRecord(fields))
