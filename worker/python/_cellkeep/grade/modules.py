"""Lets the tests import the solution's modules. Each is a reference, so none of its code loads here."""

import sys
from _frozen_importlib import ModuleSpec

from _cellkeep import clean_builtins
from _cellkeep.grade import RUNNERS, is_test_file, is_under, mirrors, references, suite_folder
from _cellkeep.grade.solution import MODULE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from types import FrameType
    from typing import Any

    from _cellkeep.grade.proxy import Proxy

clean_builtins.protect(globals())

# The checker and pytest use these if they are loaded. They are the solution's only if the problem says so.
_TRUSTED = "numpy", "pandas", "matplotlib", "pytz", "freezegun", "torch", "faker"
_RESERVED = *RUNNERS, "iniconfig", "conftest"
# These import a name that a test has given them.
_OURS = "_cellkeep.imports", "_cellkeep.grade.modules", "_cellkeep.grade.settings"
_MESSENGERS = "importlib", "_frozen_importlib", "pkgutil", "unittest", "mock.", "_pytest", "doctest", *_OURS


def _is_a_test_asking() -> bool:
    """A library's optional import must never get the solution's module."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_MESSENGERS):
        frame = frame.f_back
    return frame is not None and is_test_file(frame.f_code.co_filename)


class Finder:
    def __init__(
        self, proxy: "Proxy", declared: "Collection[str]", aliases: "Collection[str]", folder: str
    ) -> None:
        """`declared` names are the solution's, though installed. `aliases` may stand for its one program."""
        self._proxy, self._declared, self._aliases, self._folder = proxy, {MODULE, *declared}, aliases, folder
        self._names: set[str] | None = None
        self._is_asking = False
        if folder:
            sys.path[:] = [
                path for path in sys.path if not self._is_in_folder(path) or "site-packages" in path
            ]
        for name in list(sys.modules):
            if name.partition(".")[0] in declared and name.partition(".")[0] not in sys.stdlib_module_names:
                del sys.modules[name]

    def _is_in_folder(self, path: str) -> bool:
        return bool(self._folder) and is_under(path, self._folder)

    def _find_elsewhere(self, name: str) -> str:
        """Where the checker has a module of that name; or nothing."""
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, None)
            if spec is None:
                continue
            # A folder with no __init__.py counts only in the suite.
            folders = (
                path for path in spec.submodule_search_locations or () if is_under(path, suite_folder())
            )
            if origin := spec.origin or next(folders, ""):
                return origin
        return ""

    def _choose(self, name: str) -> "str | None":
        if name in sys.stdlib_module_names or name in _RESERVED:
            return None
        if name not in self._declared and (name in _TRUSTED or not _is_a_test_asking()):
            return None
        if self._names is None:
            self._names = set(references.plain(self._proxy.ask("modules")))
        if name not in self._names and name not in self._declared and name not in self._aliases:
            return None
        origin = self._find_elsewhere(name)
        if origin.startswith(f"{suite_folder()}/"):
            return None
        if (
            origin
            and name not in self._declared
            and not (self._is_in_folder(origin) and "site-packages" not in origin)
        ):
            if name not in self._names:
                return None
            raise ImportError(
                f"{name!r} is both installed and in the solution. If the tests are of it, name it with "
                "--module, or in the problem's `modules`"
            )
        # The test may be looking for a library, and have another to fall back on.
        if name not in self._declared and name not in self._aliases and self._proxy.usage.only_tries(name):
            self._proxy.withheld.add(name)
            return None
        return name if name in self._names or self._names else MODULE

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        parent, dot, _ = name.rpartition(".")
        if self._is_asking:
            return None
        self._is_asking = True
        try:
            theirs = (
                (name if references.is_reference(sys.modules.get(parent)) else None)
                if dot
                else self._choose(name)
            )
        finally:
            self._is_asking = False
        loader: Any = self
        return None if theirs is None else ModuleSpec(name, loader, loader_state=theirs, is_package=True)

    def create_module(self, spec: ModuleSpec) -> "Any":
        module = self._proxy.ask("import_module", spec.loader_state)
        if type(module) is not mirrors.RemoteModule:
            raise ImportError(f"the solution's {spec.name} is not a module")
        self._proxy.imported.add(spec.name.partition(".")[0])
        references.note_name(spec.name.rpartition(".")[2], module)
        vars(module).update(__path__=[], __spec__=spec, __loader__=self)
        return module

    def exec_module(self, module: object) -> None:
        pass
