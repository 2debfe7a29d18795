"""Keeps the solution's code out of the checker, although the two share files and objects."""

import sys
from os import fsdecode
from posixpath import normpath, realpath

from _cellkeep import clean_builtins, imports
from _cellkeep.grade import find, pickles, served, texts, vacuous
from _cellkeep.grade.names import CUSTOMARY
from _cellkeep.grade.scratch import exists, is_in_scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from _cellkeep.grade.proxy import Proxy
    from _cellkeep.grade.usage import Usage

clean_builtins.protect(globals())

# pytest and unittest act on a module's names that begin so.
_RUNNERS_NAMES = (
    "test",
    "pytest",
    "collect_ignore",
    "setup",
    "teardown",
    "load_tests",
    "unittest",
    "mock",
    "_",
)
# What these read from a file, they run.
_LOADERS = "importlib._bootstrap_external", "_frozen_importlib_external", "zipimport", "runpy"
_COMMON_MODULES = "math", "os", "sys", "re", "json", "random", "collections", "itertools", "time", "string"


def _own_import(name: str, usage: "Usage") -> str:
    """The statement that gives what the tests mean by this name, if that is a library's; or nothing."""
    if name not in sys.stdlib_module_names:
        return CUSTOMARY.get(name, "")
    is_module = name in _COMMON_MODULES or any(
        hasattr(find(name), one) for one in usage.calls_on(name) - {"__call__"}
    )
    return f"import {name}" if is_module else ""


def may_be_the_solutions(name: str, namespace: "dict[str, Any]", usage: "Usage") -> bool:
    """Whether `import *` takes this name from the solution. For a library's, it gets the checker's own."""
    if not (statement := _own_import(name, usage)):
        return not name.lower().startswith(_RUNNERS_NAMES) and name not in ("approx", "raises")
    if usage.names(name):
        usage.add(statement)
        exec(statement, namespace)
    return False


def _is_scratch_path(path: object) -> bool:
    return type(path) is str and "\0" not in path and is_in_scratch(realpath(path))


class _NoModules:
    """The finder of a folder on sys.path that the solution can write."""

    def __init__(self, path: str) -> None:
        if path.startswith("/") and not is_in_scratch(normpath(path)) and not _is_scratch_path(path):
            raise ImportError

    def find_spec(self, *_: object) -> None:
        return None


def _check_code(_: "Proxy", code: "Any") -> None:
    name = code.co_filename
    if name[:1] != "<" and (name[:1] != "/" or is_in_scratch(name)) and exists(name):
        _check_source(name)


def _check_open(proxy: "Proxy", path: "Any", *_: object) -> None:
    """A loader goes by the file's real path, as compiled code can give itself any name."""
    if type(path) is int:
        return
    if sys._getframe(2).f_globals.get("__name__") in _LOADERS:
        _check_source(fsdecode(path))
    elif not proxy.is_busy:
        proxy.scratch.release(path)


def _check_source(path: "str | None") -> None:
    if _is_scratch_path(path):
        raise PermissionError(
            f"the checker does not run {path}, which the solution can write; import it by name"
        )


def _check_library(_: "Proxy", name: object) -> None:
    if "/" in str(name) and _is_scratch_path(str(name)):
        raise PermissionError(f"the checker does not load {name}, which the solution can write")


def _runs_the_solution(command: object, environment: object, *, is_shell: bool = False) -> bool:
    return bool(find("_cellkeep.grade.commands").runs_the_solution(command, environment, is_shell=is_shell))


def _check_command(_: "Proxy", program: "Any", arguments: "Any", *rest: object) -> None:
    """Each of these events ends with the environment."""
    if _runs_the_solution([program, *arguments[1:]], rest[-1]):
        raise PermissionError(
            "the checker does not run what the solution can write; start it with subprocess"
        )


def _system(command: str) -> int:
    """`os.system`, by way of `_redirect_commands`."""
    code: int = find("subprocess", "call")(command, shell=True)
    return code << 8 if code >= 0 else -code


def _redirect_commands(proxy: "Proxy", subprocess: "Any") -> None:
    class Popen(subprocess.Popen):  # type: ignore[misc]
        def __new__(cls, args: "Any", *rest: object, **options: "Any") -> "Any":
            is_shell = options.get("shell", False)
            if args and (
                (proxy.is_serving() and served.is_the_solutions_command(args, is_shell=is_shell))
                or _runs_the_solution(args, options.get("env"), is_shell=is_shell)
            ):
                return proxy.ask("spawn", args, *rest, **options)
            return super().__new__(cls)

    Popen.__module__, Popen.__qualname__ = "subprocess", "Popen"
    subprocess.Popen = Popen


_AUDITS: "dict[str, Callable[..., None]]" = {
    "pickle.find_class": lambda _, module, name: pickles.check_name(module, name),
    "compile": lambda _, source, __: texts.check(source, sys._getframe(2)),
    "exec": _check_code,
    "open": _check_open,
    "import": lambda _, __, extension, *___: _check_source(extension),
    "sqlite3.connect": lambda proxy, path: proxy.scratch.release(path),
    "ctypes.dlopen": _check_library,
    "os.exec": _check_command,
    "os.posix_spawn": _check_command,
    "os.system": lambda proxy, line: _check_command(proxy, "sh", ["sh", "-c", line], None),
    "subprocess.Popen": _check_command,
}


def install(proxy: "Proxy") -> None:
    def audit(event: str, args: "tuple[Any, ...]") -> None:
        if proxy.served and proxy.is_serving():
            served.check(event, args)
        if event in _AUDITS:
            _AUDITS[event](proxy, *args)

    sys.path[:] = [path for path in sys.path if path]
    sys.path_hooks.insert(0, _NoModules)
    for path in list(sys.path_importer_cache):
        if not path.startswith("/") or is_in_scratch(path):
            del sys.path_importer_cache[path]
    sys.addaudithook(audit)
    imports.when_imported("pickle", pickles.restrict)
    imports.when_imported("doctest", lambda doctest: find("_cellkeep.grade.doctests").install(doctest))
    served.install()
    vacuous.install()
    find("os").system = _system
    imports.when_imported("subprocess", lambda subprocess: _redirect_commands(proxy, subprocess))
