"""Loads a sample: one program, a folder of files, or the session that this worker has restored.

This runs in the candidate, or in the one worker of `one_process`.
"""

import sys
from posix import listdir

from _cellkeep_runtime import folders

from _cellkeep import clean_builtins
from _cellkeep.grade import conclude, find, find_loaded, is_under, kind_of, new_namespace, summarise
from _cellkeep.grade.scratch import write_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

clean_builtins.protect(globals())

MODULE = "solution"


class Solution:
    def __init__(self, sample: "dict[str, Any]", namespace: "dict[str, Any] | None" = None) -> None:
        """With `namespace`, a program runs there, and not in a module of its own."""
        self.is_session = bool(sample.get("is_session"))
        self.folder = (
            f"{folders()[2]}/{MODULE}" if "files" in sample else folders()[0] if self.is_session else ""
        )
        self.roots = [self.folder, f"{self.folder}/src"] if self.folder else []
        self._source: bytes | None = sample.get("source")
        if "files" in sample:
            write_files(self.folder, sample["files"] or {".empty": ""})
        self._modules = self._find_modules()
        sys.path[:0] = self.roots
        if self.roots and namespace is not None:
            find("os", "environ")["PYTHONPATH"] = ":".join(self.roots)
        if self.is_session:
            self._forget_modules()
            self.namespace = vars(sys.modules["__main__"])
        else:
            self.namespace = new_namespace(MODULE) if namespace is None else namespace
        self._main = sys.modules[self.namespace["__name__"]]
        if MODULE in self._modules:
            sys.modules.pop(MODULE, None)
        else:
            sys.modules[MODULE] = self._main

    def _find_modules(self) -> "list[str]":
        names = []
        for root in self.roots:
            try:
                names += [name.removesuffix(".py") for name in listdir(root)]
            except OSError:
                continue
        return [name for name in names if name.isidentifier()]

    def _forget_modules(self) -> None:
        """The session may have changed a file since it imported it. Tests that import it want the file."""
        for name in list(sys.modules):
            if name != "__main__" and is_under(str(find_loaded(name, "__file__")), self.folder):
                del sys.modules[name]

    def modules(self) -> "list[str]":
        return self._modules

    def owns(self, module: object) -> bool:
        name = str(module).partition(".")[0]
        return (
            name in (MODULE, self.namespace["__name__"], "test")
            or name in self._modules
            or name not in sys.modules
        )

    def import_module(self, name: str) -> object:
        return find(name)

    def spawn(self, popen: "Any", /, *args: object, **options: "Any") -> object:
        """Starts a command of the test's here, where it can import the solution."""
        environment = dict(options.get("env") or find("os", "environ"))
        paths = [*self.roots, *filter(None, [environment.get("PYTHONPATH")])]
        return popen(*args, **options | {"env": environment | {"PYTHONPATH": ":".join(paths)}})

    def text(self, extract: bool) -> str:
        text = (self._source or b"").decode(errors="surrogatepass")
        return str(find("_cellkeep.grade.extract", "answer")(text)) if extract else text

    def evaluate(self, expression: str, **names: object) -> object:
        return eval(expression, self.namespace, names)

    def load(
        self,
        wanted: "Sequence[str]",
        imports: str = "",
        extract: "tuple[str, Sequence[str]] | None" = None,
        prelude: bool = False,
    ) -> "dict[str, Any]":
        """Gives the value of each name or expression. `extract` is the prompt and the entry points."""
        namespace = self.namespace
        exec(imports, namespace)
        if self._source is not None:
            text = self.text(False)
            for source in (
                [text] if extract is None else find("_cellkeep.grade.extract", "program")(text, *extract)
            ):
                self._run(source, prelude)
        elif wanted:
            namespace.update(self._names_of_main_file(wanted))
        return {
            name: namespace[name] if name.isidentifier() else eval(name, namespace)
            for name in wanted
            if name in namespace or not name.isidentifier()
        }

    def borrow_imports(self, imports: "dict[str, str]") -> None:
        """BigCodeBench runs a solution and then its test as one module, and some solutions count on that."""
        text = self.text(False)
        for name, statement in imports.items():
            if name in text:
                try:
                    exec(statement, self.namespace)
                except ImportError:
                    continue

    def _names_of_main_file(self, wanted: "Sequence[str]") -> "dict[str, Any]":
        """A session's own variables come first."""
        names = [MODULE] if MODULE in self._modules else self._modules
        if len(names) != 1 or (self.is_session and (names != [MODULE] or wanted[0] in self.namespace)):
            return {}
        return {name: value for name, value in vars(find(names[0])).items() if name[:2] != "__"}

    def _run(self, source: str, prelude: bool) -> None:
        try:
            code = compile(source, "<solution>", "exec")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as failure:
            conclude("syntax_error", summarise(failure))
        try:
            if prelude:
                find("_cellkeep.grade.prelude", "supply")(source, self.namespace)
            exec(code, self.namespace)
        except BaseException as failure:
            conclude(kind_of(failure), summarise(failure))
