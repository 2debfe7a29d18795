"""Finds the tests whose number of cases the solution may have chosen. Each of those counts as one test.

Otherwise a solution could repeat an easy case, and so raise its score. This is read from the source, by bare
names across the whole suite, so that the solution has no say in which tests count once.
"""

import ast
import builtins
import functools

from _cellkeep.grade import package_of, test_sources
from _cellkeep.grade.names import bound_by
from _cellkeep.grade.results import PASSED, Test, report
from _cellkeep.grade.usage import statements_of, word_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
    from typing import Any

    from _cellkeep.grade.results import Verdict
    from _cellkeep.grade.subject import Subject

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_IMPORTERS = {"importorskip", "import_module", "__import__", "modules"}


def _statements(body: "list[Any]") -> "Iterator[Any]":
    """Those of a module and of its classes."""
    for node in body:
        yield from _statements(node.body) if isinstance(node, ast.ClassDef) else [node]


def _words(node: ast.AST) -> "set[str]":
    return {word_of(part) for part in ast.walk(node)} - {""}


def _is_display(node: object) -> bool:
    """Whether it is a container whose items are written out, whatever they are."""
    if isinstance(node, ast.Dict):
        return None not in node.keys
    return isinstance(node, ast.List | ast.Tuple) and not any(
        isinstance(one, ast.Starred) for one in node.elts
    )


def _changed_by(node: ast.AST) -> "set[str]":
    """The names that it binds, and those whose methods it calls or that it calls for an effect."""
    names = set()
    for part in ast.walk(node):
        if isinstance(getattr(part, "ctx", None), ast.Store | ast.Del):
            names |= _words(part.value) if isinstance(part, ast.Subscript) else {word_of(part)}
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):
            call = part.value
            names |= _words(call.func.value if isinstance(call.func, ast.Attribute) else call.func)
            names |= {word_of(one) for one in call.args}
    return names - {""}


def _locals_of(function: "Any") -> "set[str]":
    parts = list(ast.walk(function))
    shared = {name for part in parts if isinstance(part, ast.Global) for name in part.names}
    return {name for part in parts if part is not function for name in bound_by(part)} - shared


def _keywords(call: ast.Call, name: str) -> "list[ast.expr]":
    return [one.value for one in call.keywords if one.arg in (name, None)]


class _Suite:
    def __init__(self, sources: "Mapping[str, str | bytes]", packages: "Collection[str]") -> None:
        """`packages` are the solution's."""
        self._trees = {path: ast.Module(statements_of(source), []) for path, source in sources.items()}
        self._nodes = [node for tree in self._trees.values() for node in ast.walk(tree)]
        self._written = {node.name for node in self._nodes if isinstance(node, (*_FUNCTIONS, ast.ClassDef))}
        self._theirs = self._imported(packages)  # the names whose values the solution may have a say in
        self._open = set(self._theirs)  # those of them whose lengths it may have a say in
        while self._spread():
            pass
        # Each has the test that it decorates, and the parameters that it fills. None is any.
        self._sites = [site for tree in self._trees.values() for site in self._open_sites(tree)]
        self._has_open_loop = any(map(self._repeats_openly, self._trees.values()))

    def _imported(self, packages: "Collection[str]") -> "set[str]":
        """A name that nothing binds comes from `import *`, or from the problem."""
        bound = {name for node in self._nodes for name in bound_by(node)}
        names = {node.id for node in self._nodes if isinstance(node, ast.Name) and node.id[:2] != "__"}
        names -= {*bound, *vars(builtins)}
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                for alias in node.names:
                    if package_of(getattr(node, "module", alias.name)) in packages:
                        names.update(bound_by(alias))
        return names | _IMPORTERS

    def _spread(self) -> bool:
        """Follows each statement once more. Gives whether that found anything."""
        before = len(self._theirs), len(self._open)
        for node in self._nodes:
            if isinstance(node, ast.alias) and node.asname and node.name in self._theirs:
                self._open.add(node.asname)
        for node in (node for tree in self._trees.values() for node in _statements(tree.body)):
            if isinstance(node, _FUNCTIONS):
                if not node.name.startswith("test") and self._depends(node, {node.name}):
                    self._open |= {node.name, *(_changed_by(node) - _locals_of(node))} - self._libraries
            elif self._depends(node):
                value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
                (self._theirs if _is_display(value) else self._open).update(
                    _changed_by(node) - self._libraries
                )
                self._open |= self._given_away(node)
        self._theirs |= self._open
        return before != (len(self._theirs), len(self._open))

    @functools.cached_property
    def _libraries(self) -> "set[str]":
        """The names that are built in or only imported. No statement of the suite's changes those."""
        aliases = (node for node in self._nodes if isinstance(node, ast.alias))
        own = {name for node in self._nodes if not isinstance(node, ast.alias) for name in bound_by(node)}
        return {*(name for alias in aliases for name in bound_by(alias)), *vars(builtins)} - own

    def _given_away(self, node: ast.AST) -> "set[str]":
        """The solution can add to a list that it is passed."""
        calls = (part for part in ast.walk(node) if isinstance(part, ast.Call) and self._depends(part.func))
        given = (one for call in calls for one in (*call.args, *(keyword.value for keyword in call.keywords)))
        return {one.id for one in given if isinstance(one, ast.Name)} - self._libraries

    def _depends(self, node: ast.AST, more: "Iterable[str]" = ()) -> bool:
        return not self._theirs.isdisjoint({*_words(node), *more})

    def _is_open(self, values: ast.AST) -> bool:
        """Whether the solution may have a say in how many they are."""
        if isinstance(values, ast.Name):
            return values.id in self._open
        return not _is_display(values) and self._depends(values)

    def _open_sites(self, tree: ast.AST) -> "Iterator[tuple[str | None, set[str] | None]]":
        owners: dict[int, Any] = {
            id(part): node
            for node in ast.walk(tree)
            for decorator in getattr(node, "decorator_list", ())
            for part in ast.walk(decorator)
        }
        # In a hook, the values may come by way of any local variable.
        hooks = (node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS) and node.name in self._open)
        hooked = {id(part) for hook in hooks for statement in hook.body for part in ast.walk(statement)}
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            owner, is_fixture = owners.get(id(call)), "fixture" in word_of(call.func)
            if not is_fixture and word_of(call.func) != "parametrize" and owner is None:
                continue
            values = (
                _keywords(call, "params") if is_fixture else _keywords(call, "argvalues") + call.args[1:2]
            )
            values += (one for one in call.args[:1] if isinstance(one, ast.Starred))
            if not any(self._is_open(one) or (id(call) in hooked and not _is_display(one)) for one in values):
                continue
            if is_fixture:
                yield None, None if owner is None or _keywords(call, "name") else {owner.name}
            elif isinstance(owner, _FUNCTIONS):
                yield owner.name, None
            else:
                text = getattr(call.args[0], "value", None) if call.args else None
                yield None, set(text.replace(",", " ").split()) if isinstance(text, str) else None

    def _repeats_openly(self, tree: ast.AST) -> bool:
        """Whether it may make a test for each of some values, in a loop or with a decorator such as ddt's."""
        for node in ast.walk(tree):
            calls = [one for one in getattr(node, "decorator_list", ()) if isinstance(one, ast.Call)]
            calls = [call for call in calls if "patch" not in _words(call.func)]
            if any(self._is_open(given) for call in calls for given in call.args):
                return True
        for statement in _statements(getattr(tree, "body", [])):
            if getattr(statement, "name", "").startswith("test"):
                continue
            for node in ast.walk(statement):
                if isinstance(node, ast.For | ast.comprehension) and (
                    self._is_open(node.iter) or getattr(statement, "name", "") in self._open
                ):
                    return True
        return False

    def counted_as(self, names: "Sequence[str]", parameters: "Collection[str]") -> str:
        if self._has_open_loop and not self._written.issuperset(names):
            return "::".join(name if name in self._written else "*" for name in names)
        is_open = bool(parameters) and any(
            (owner is None or owner in names) and (filled is None or not filled.isdisjoint(parameters))
            for owner, filled in self._sites
        )
        return "::".join(names) if is_open else ""


@functools.cache
def _read_suite(packages: "frozenset[str]") -> _Suite:
    """It is read again once the tests have imported more of the solution."""
    return _Suite(test_sources, packages)


def counted_as(subject: "Subject", names: "Sequence[str]", parameters: "Collection[str]" = ()) -> str:
    """The one test that this is a case of; or nothing, if it counts by itself. `names` lead to it."""
    if subject.proxy is None or not subject.options.get("all_tests"):
        return ""
    return _read_suite(frozenset(subject.proxy.imported)).counted_as(names, parameters)


def gather(cases: "Iterable[tuple[str, str, Any]]") -> "list[tuple[str, list[Any]]]":
    """Takes each case with its own name, and that of the test that it counts as. Gives each test's cases."""
    tests: dict[object, tuple[str, list[Any]]] = {}
    for at, (name, whole, case) in enumerate(cases):
        tests.setdefault(whole or at, (whole or name, []))[1].append(case)
    return list(tests.values())


def as_one(name: str, runs: "Sequence[Callable[[], Verdict]]", extra_time: "float | None") -> Test:
    """It passes if all of its cases do, but for those that the suite skips."""

    def run() -> "Verdict":
        verdicts = [runs[0]()]
        for case in runs[1:]:
            if extra_time is not None:
                report(clock=extra_time)
            verdicts.append(case())
        failures = (verdict for verdict in verdicts if verdict[0] not in ("passed", "skipped"))
        return next(failures, PASSED if PASSED in verdicts else verdicts[0])

    return Test(name, run, extra_time)
