"""The worker that runs a solution. Nothing here is trusted, and nothing here knows the tests."""

import _operator
import sys
from posix import getpid

from _cellkeep_runtime import folders

from _cellkeep import clean_builtins
from _cellkeep.grade import classes, conclude, find, stand_ins, summarise
from _cellkeep.grade.peer import Peer, as_coroutine, batch_reader, follow
from _cellkeep.grade.settings_applied import AppliedSettings
from _cellkeep.grade.solution import Solution
from _cellkeep.grade.values import FROZEN, frozen_value, rule_for, short_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

clean_builtins.protect(globals())

_MISSING = object()


def _inherited(owner: type, name: str, instance: object, kind: type) -> "Any":
    member = classes.lookup(owner, name)
    return type(member).__get__(member, instance, kind) if hasattr(type(member), "__get__") else member


def _operate(owner: type, name: str, instance: object, /, *args: object, **kwargs: object) -> "Any":
    return _inherited(owner, name, instance, type(instance))(*args, **kwargs)


def _iterate(owner: type, instance: "Any", finish: "Callable[[Any], Any]" = iter) -> "Any":
    """An old-style sequence has no `__iter__`."""
    has_method = classes.lookup(owner, "__iter__") is not None
    return finish(_operate(owner, "__iter__", instance) if has_method else instance)


def _reverse(owner: type, instance: "Any", finish: "Callable[[Any], Any]" = iter) -> "Any":
    has_method = classes.lookup(owner, "__reversed__") is not None
    return finish(_operate(owner, "__reversed__", instance) if has_method else reversed(instance))


def _contents(value: "Any") -> "Any":
    rule = rule_for(type(value))
    if rule is None:
        return list(value) if isinstance(value, find("collections.abc", "Sequence")) else NotImplemented
    if (parts := rule.parts(value)) is None:
        return NotImplemented
    plain = rule.build(*parts)
    if rule.can_change:
        rule.write(plain, rule.read(value))
    return plain


def _public_names(module: object) -> "list[str]":
    return list(getattr(module, "__all__", [name for name in vars(module) if name[:1] != "_"]))


def _signature(function: object) -> "list[tuple[str, int, dict[str, Any]]]":
    return [
        (
            name,
            int(one.kind),
            {
                key: value
                for key in ("default", "annotation")
                if (value := getattr(one, key)) is not one.empty
            },
        )
        for name, one in find("inspect", "signature")(function).parameters.items()
    ]


def _docstrings(recurse: bool, *args: object) -> "list[tuple[str, str, Callable[[str], None]]]":
    """Each that doctest finds, with its name and a function that runs one of its examples."""

    def runner(test: "Any") -> "Callable[[str], None]":
        return lambda source: exec(compile(source, f"<doctest {test.name}>", "single"), test.globs)

    tests = find("doctest", "DocTestFinder")(recurse=recurse).find(*args)
    return [(test.name, test.docstring, runner(test)) for test in tests]


class Candidate(Peer):
    def __init__(self, sample: "dict[str, Any]") -> None:
        self._solution = solution = Solution(sample)
        verbs: dict[str, Callable[..., Any]] = {
            "call": _operator.call,
            "operate": _operate,
            "inherited": _inherited,
            "iterate": _iterate,
            "reverse": _reverse,
            "contents": _contents,
            "public": _public_names,
            "signature": _signature,
            "docstrings": _docstrings,
            "fields": classes.field_names,
            "getitem": _operator.getitem,
            "invoke": lambda module, name, /, *args, **kwargs: find(module, name)(*args, **kwargs),
            "root": lambda: folders()[0].rpartition("/")[0],
            "load": self._load,
            "spawn": self._spawn,
            "setattr": self._setattr,
            "delattr": self._delattr,
            "restore": self._restore,
            "subclass": self._subclass,
            "traceback": self._traceback,
            **{function.__name__: function for function in (getattr, isinstance, list)},
            **{
                name: getattr(solution, name)
                for name in ("modules", "import_module", "text", "evaluate", "borrow_imports")
            },
        }
        super().__init__(verbs)
        self._settings = AppliedSettings(solution)
        self._offers_objects = False
        self._by_name: dict[str, type] = {}  # the solution's own versions of the problem's classes
        self._adopted: dict[int, Any] = {}  # what stands for each of the checker's objects
        self._adopted_numbers: dict[int, int] = {}  # by id
        self._pickles: dict[int, bytes] = {}  # as the checker last sent each
        self._copies: dict[int, bytes | None] = {}  # the pickle of each copy when it was new, by id
        self._outdated: list[object] = []
        self._replaced: dict[tuple[type, str], object] = {}
        self._raised: BaseException | None = None
        self._loop: Any = None
        self._pid = getpid()

    def _load(
        self, plan: "dict[str, Any]", shared: "tuple[str, ...]", offers_objects: bool, is_pure: bool
    ) -> "dict[str, Any]":
        self._settings.is_pure = is_pure
        self._offers_objects = offers_objects
        found = self._solution.load(**plan)
        namespace = self._solution.namespace
        self._by_name = {name: kind for name in shared if isinstance(kind := namespace.get(name), type)}
        return found

    def _spawn(self, *args: object, **options: object) -> object:
        """A patch of `Popen` may be what has passed the command on."""
        return self._solution.spawn(self._settings.unpatched(find("subprocess"), "Popen"), *args, **options)

    def _setattr(self, owner: object, name: str, value: object) -> None:
        if isinstance(owner, type):
            self._replaced.setdefault((owner, name), vars(owner).get(name, _MISSING))
        setattr(owner, name, value)

    def _delattr(self, owner: object, name: str) -> None:
        if isinstance(owner, type):
            self._replaced.setdefault((owner, name), vars(owner).get(name, _MISSING))
        delattr(owner, name)

    def _restore(self, owner: type, name: str) -> None:
        if (owner, name) in self._replaced:
            original = self._replaced.pop((owner, name))
            delattr(owner, name) if original is _MISSING else setattr(owner, name, original)

    def _subclass(self, *parts: "Any") -> int:
        return self.export(stand_ins.make_subclass(*parts))

    def _traceback(self) -> str:
        entries = find("traceback", "extract_tb")(self._raised and self._raised.__traceback__)
        return "".join(
            find("traceback", "format_list")(
                [entry for entry in entries[-30:] if not entry.filename.startswith("<frozen")]
            )
        )

    def _finish(self, awaitable: "Any") -> "Callable[[], Any]":
        async def wait() -> "Any":
            return await awaitable

        self._loop = self._loop or find("asyncio", "new_event_loop")()
        return lambda: self._loop.run_until_complete(wait())

    def ask(self, verb: str, /, *args: object, **kwargs: object) -> "Any":
        if getpid() != self._pid:
            raise RuntimeError("a child process cannot use the test's functions or mocks")
        raised, value = self.call(verb, args, kwargs)
        return self._throw(value) if raised else value

    def _throw(self, failure: "Any") -> "NoReturn":
        raise failure

    def run(self, function: "Callable[..., Any]", args: "Any", kwargs: "Any") -> "list[Any]":
        # The solution's other threads may call the test's functions meanwhile.
        if is_outermost := self.depth == 1:
            self.turn.release()
        try:
            return [False, function(*args, **kwargs)]
        except MemoryError as failure:
            conclude("memory", summarise(failure))
        except BaseException as failure:
            if function is not getattr:
                self._raised = failure
            return [True, failure]
        finally:
            if is_outermost:
                self.turn.acquire()
            # A linked object would cross as the test's own.
            if is_outermost and self._copies:
                self.links.forget(self._is_changed_copy)

    def give_news(self) -> "dict[str, Any]":
        return self._settings.changes()

    def take_news(self, news: "dict[str, Any]") -> None:
        for number in news.get("released", ()):
            if number in self.exports and not isinstance(self.exports[number], type):
                del self.export_numbers[id(self.exports.pop(number))]
        self._settings.take(news)

    def shares(self, kind: type) -> bool:
        if self._by_name.get(kind.__name__) is kind:
            return True
        return id(kind) in self._adopted_numbers and kind.__module__ == "solution"

    def _is_library(self, kind: type) -> bool:
        return not self._solution.owns(kind.__module__) and "<locals>" not in kind.__qualname__

    def _describe_class(self, kind: type) -> "tuple[Any, ...]":
        if id(kind) in self.export_numbers:
            return "known", self.export(kind)
        is_library = self._is_library(kind)
        own = [] if is_library else [base for base in kind.__mro__ if not self._is_library(base)]
        lineage = tuple((base.__module__, base.__qualname__) for base in kind.__mro__[:-1] if base not in own)
        parents = tuple(self._mirror_of(base) for base in kind.__bases__ if base in own)
        # The checker has the value of a subclass of str or int, and needs no help with what it inherits.
        frozen = {name for base in kind.__mro__ if base in FROZEN for name in vars(base)}
        operators = [
            name for name in classes.operators_of(kind) if name not in frozen or _is_overridden(kind, name)
        ]
        members = (*operators, *(name for name in vars(kind) if not is_library and name[:2] != "__"))
        return (
            "class",
            self.export(kind),
            (kind.__module__, kind.__name__, kind.__qualname__),
            parents,
            members,
            lineage,
        )

    def _name_class(self, kind: type) -> "tuple[Any, ...]":
        if classes.is_built_in(kind):
            return "built-in", kind.__name__
        if self._by_name.get(kind.__name__) is kind:
            return "shared", kind.__name__, self._mirror_of(kind)
        if self._is_library(kind):
            return "library", kind.__module__, kind.__qualname__, self._mirror_of(kind)
        return self._describe_class(kind)

    def _mirror_of(self, kind: type) -> "_Recipe":
        return _Recipe(lambda: self._describe_class(kind))

    def _stays_here(self, kind: type) -> bool:
        """Of a class that has a rule: whether its instances are more than their values."""
        rule = rule_for(kind)
        if (
            rule is None
            or self.shares(kind)
            or short_name(kind).partition(".")[0] == rule.name.partition(".")[0]
        ):
            return False
        if self._is_library(kind):
            return rule.name in (
                "builtins.tuple",
                "builtins.dict",
                "collections.Mapping",
            ) and not kind.__module__.startswith(("collections", "builtins"))
        return self._offers_objects

    def _is_changed_copy(self, value: object) -> bool:
        """Of a library's object that came as a pickle. The test's own has not changed with it."""
        if (before := self._copies.get(id(value))) is None:
            return False
        return classes.pickle(value) != before

    def describe_own(self, value: "Any") -> "tuple[Any, Any] | None":
        kind = type(value)
        if kind is _Recipe:
            return value.make(), None
        if id(value) in self._adopted_numbers and not self._is_changed_copy(value):
            return ("yours", self._adopted_numbers[id(value)]), None
        if issubclass(kind, type):
            return self._name_class(value), None
        if issubclass(kind, BaseException):
            parts, contents = classes.describe_exception(value)
            return ("exception", self.export(value), kind, *parts), contents
        if issubclass(kind, type(sys)):
            return ("module", self.export(value), value.__name__), None
        if hasattr(kind, "_member_map_") and self._is_library(kind) and value._name_ in kind._member_map_:
            fallback = _Recipe(lambda: self._describe_reference(value))
            return ("enum", kind.__module__, kind.__qualname__, value._name_, fallback), None
        # The checker takes no function as an attribute of a value.
        has_methods = kind is type(sys.implementation) and any(map(callable, vars(value).values()))
        return (self._describe_reference(value), None) if has_methods or self._stays_here(kind) else None

    def describe_other(self, value: "Any") -> "tuple[Any, ...]":
        kind = type(value)
        is_built_in = kind.__module__ in ("builtins", "itertools")
        if hasattr(kind, "__await__") and is_built_in:
            return "coroutine", self._finish(value)
        if hasattr(kind, "__next__") and (
            is_built_in or not (self._offers_objects or self._is_library(kind))
        ):
            return "iterator", batch_reader(value)
        return self._describe_reference(value)

    def _describe_reference(self, value: "Any") -> "tuple[Any, ...]":
        return "mine", self.export(value), self._mirror_of(type(value)), frozen_value(value)

    def _adopt(self, number: int, value: object) -> "Any":
        # An older copy stays alive, or its id could come to name something else.
        if number in self._adopted:
            self._outdated.append(self._adopted[number])
        self._adopted[number] = value
        self._adopted_numbers[id(value)] = number
        return value

    def _own_version(self, name: str, is_of_the_problem: bool) -> "Any":
        kind = self._solution.namespace.get(name) if is_of_the_problem else None
        if isinstance(kind, type):
            return self._by_name.setdefault(name, kind)
        return None

    def build_own(self, recipe: "Any") -> "Any":
        match recipe:
            case "exception", kind, args, text:
                return classes.build_exception(kind, args, text)
            case "coroutine", finish:
                return as_coroutine(finish)
            case "iterator", take:
                return follow(take)
            case "stand-in", number, *_, bytes(copy) if self._pickles.get(number) != copy:
                self._pickles[number] = copy
                try:
                    value = find("_pickle", "loads")(copy)
                except Exception:
                    return self._adopt(number, stand_ins.make_object(self.ask, *recipe[2:-1]))
                self._copies[id(value)] = classes.pickle(value)
                return self._adopt(number, value)
            case _, number, *_ if number in self._adopted:
                return self._adopted[number]
            case "import", number, module, name:
                return self._adopt(number, find(module, name))
            case "function", number, *parts:
                return self._adopt(number, stand_ins.make_function(self.ask, *parts))
            case "stand-in", number, name, operators, passes_for, _:
                return self._adopt(number, stand_ins.make_object(self.ask, name, operators, passes_for))
            case "enum", number, name, is_of_the_problem, bases, members:
                own = self._own_version(name, is_of_the_problem)
                return self._adopt(
                    number,
                    own or bases[-1](name, members, module="solution", type=bases[0] if bases[1:] else None),
                )
            case "class", number, name, is_of_the_problem, bases, fields:
                return self._adopt(
                    number,
                    self._own_version(name, is_of_the_problem) or stand_ins.make_class(name, bases, fields),
                )
        raise TypeError(f"there is no recipe {recipe[0]!r}")

    def fill(self, recipe: "Any", value: "Any", contents: "Any") -> None:
        if recipe[0] == "exception":
            classes.fill_exception(
                value, contents[0], contents[1], contents[2], classes.as_dict(contents[3:])
            )
        elif recipe[0] != "class":
            super().fill(recipe, value, contents)
        elif self._by_name.get(value.__name__) is not value:
            stand_ins.fill_class(value, contents)


class _Recipe:
    """In a recipe, it stands for what another one makes."""

    def __init__(self, make: "Callable[[], tuple[Any, ...]]") -> None:
        self.make = make


def _is_overridden(kind: type, name: str) -> bool:
    return next(base for base in kind.__mro__ if name in vars(base)) not in FROZEN


def serve(request: "dict[str, Any]") -> "NoReturn":
    candidate = Candidate(request.get("sample") or {"source": request["source"]})
    data = request["message"][1]
    candidate.turn.acquire()
    while True:
        _, data = candidate.exchange(False, candidate.serve(data))
