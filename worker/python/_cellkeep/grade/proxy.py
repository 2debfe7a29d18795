"""The solution, as the checker sees it. Everything that comes from the candidate is taken to be hostile."""

import sys
from gc import get_referrers

from _cellkeep_runtime import folders

from _cellkeep import clean_builtins
from _cellkeep.grade import (
    PROBLEM_MODULE,
    answers,
    catchers,
    classes,
    conclude,
    find,
    find_loaded,
    guards,
    instruction,
    instructions,
    is_test_file,
    is_test_module,
    mirrors,
    offers,
    operators,
    package_of,
    recipes,
    references,
    served,
    summarise,
    test_frames,
)
from _cellkeep.grade.items import holders_of, references_in
from _cellkeep.grade.names import parse, walk
from _cellkeep.grade.peer import Peer, as_coroutine, batch_reader, follow
from _cellkeep.grade.references import find_library_class, is_mirror, is_reference, is_under_test, plain
from _cellkeep.grade.scratch import Scratch
from _cellkeep.grade.settings import Settings
from _cellkeep.grade.spelling import only_asks_identity
from _cellkeep.grade.usage import word_of
from _cellkeep.grade.values import rule_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, NoReturn

    from _cellkeep.grade.usage import Usage

clean_builtins.protect(globals())

# These end loops, tests or the whole run. The solution may raise one only where the test names it.
_STEERING = StopIteration, SystemExit, KeyboardInterrupt, GeneratorExit
# The verbs and operators by which a test may change the solution's objects.
_CHANGING = classes.special("call init set delete setitem delitem enter exit aenter aexit") | classes.IN_PLACE
_CHANGING |= {"call", "setattr", "delattr", "restore", "import_module", "evaluate", "subclass"}
# Python and libraries use these too, so each is a question unless the test is at such an instruction.
_SPELLINGS = {
    **dict.fromkeys(("getattr", "inherited", "__get__"), ("LOAD_", "IMPORT_")),
    **dict.fromkeys(("getitem", "__getitem__", *classes.ARITHMETIC), ("BINARY_",)),
    **dict.fromkeys(("__next__", "__anext__"), ("",)),
}
_CONTAINERS = tuple, list, dict, set, frozenset
_CALLS = "call", "__call__"
_READS = "getattr", "__getitem__"
_LIST_ITERATORS: "tuple[type, ...]" = type(iter([])), type(reversed([]))
# The verbs that test nothing.
_PREPARING = "root", "load", "modules", "borrow_imports"


def _mentions(frame: "FrameType", name: str) -> bool:
    code = frame.f_code
    if name not in code.co_names or "@pytest_ar" not in frame.f_globals:
        return name in code.co_names
    # pytest has turned each assert into a `raise AssertionError`.
    lines = {line for _, _, line in code.co_lines() if line}
    source = "".join(find("linecache", "getlines")(code.co_filename))
    return name in source and any(
        word_of(node) == name and node.lineno in lines for node in walk(parse(source))
    )


def _is_expected(kind: type) -> bool:
    return any(_mentions(frame, kind.__name__) for frame in test_frames())


def _is_spelled_out(what: str) -> bool:
    frame = next(test_frames(), None) if what in _SPELLINGS else None
    return frame is not None and instruction(frame.f_code, frame.f_lasti).startswith(_SPELLINGS[what])


def _direct_caller() -> "FrameType | None":
    frame = sys._getframe()
    while frame.f_back is not None and package_of(frame.f_globals.get("__name__")) == "_cellkeep":
        frame = frame.f_back
    return frame if is_test_file(frame.f_code.co_filename) else None


def _use(caller: "FrameType | None") -> "str | None":
    """The attribute that it takes from its call's result; nothing, if it drops the result; or else None."""
    steps = () if caller is None else instructions(caller.f_code)
    step = next((step for step in steps if caller is not None and step.offset > caller.f_lasti), None)
    return step and {"POP_TOP": "", "LOAD_ATTR": step.argval, "LOAD_METHOD": step.argval}.get(step.opname)


def _is_a_tests_globals(value: object) -> bool:
    if type(value) is not dict or "__builtins__" not in value:
        return False
    return value is vars(sys.modules[PROBLEM_MODULE]) or is_test_module(value.get("__name__"))


def _is_an_own_dict(value: object) -> bool:
    return any(not is_reference(one) and classes.own_dict(one) is value for one in get_referrers(value))


def _without_computed(instance: object, attributes: "dict[str, Any]") -> "list[Any]":
    """What a `cached_property` has given in the candidate is worked out again here."""
    old = classes.attributes(instance)
    kept = {
        name: value
        for name, value in attributes.items()
        if not classes.is_computed(type(instance), name) or (name in old and old[name] is value)
    }
    return [*kept, *kept.values()]


def _gives_itself(operator: str) -> bool:
    """As `__enter__` and `__iadd__` do by custom."""
    return operator in ("__enter__", "__aiter__") or operator in classes.IN_PLACE


class Proxy(Peer):
    def __init__(self, usage: "Usage", *, is_pure: bool) -> None:
        """If `is_pure`, only arguments and results cross."""
        self.offers = offers.Offers(self)
        super().__init__(self.offers.verbs)
        references.proxy = self
        self.usage = usage
        self.calls = 0
        self.has_given_data = False  # files or variables, which a test can check without a call
        self.public_classes: tuple[str, ...] = ()  # the names of the prompt's and the setup code's
        self.served: list[tuple[Any, Any]] = []  # the arguments of the solution's calls that are under way
        self._keeps_ours = True
        self._may_return: object = None
        self._caller: FrameType | None = None  # the test's, if it is calling the solution directly
        self._spared: list[object] = []  # what this message has returned without the loss of its rights
        self._is_importing = False
        self._is_loading = False
        self._reader: FrameType | None = None  # the test's, if it is calling or reading directly
        self.sizes: dict[int, int] = {}  # by number: what references have shown since the last change
        self.answers: dict[
            tuple[int, str], Any
        ] = {}  # by number and question, while only questions are asked
        self.thrown: BaseException | None = None
        self.remote_type = ""  # of what has stayed in the candidate, where the test may have wanted a value
        self.entry_points: list[object] = []  # of a problem that tests functions, and no classes
        self.imported: set[str] = set()  # the solution's packages that the tests have imported
        self.withheld: set[str] = set()  # the solution's modules that a test's optional import did not get
        self.scratch = Scratch()
        self.settings = None if is_pure else Settings(self)
        self._roots: tuple[bytes, bytes] | None = None
        self._has_passed_pandas = False
        self._is_pandas_preloaded = "pandas" in sys.modules
        guards.install(self)

    def imports(self, package: str) -> bool:
        """matplotlib's objects also come from libraries that plot."""
        return package == "matplotlib" or self.usage.imports(package)

    def uses_pandas(self) -> bool:
        """A test may also get its frames from another library. What is preloaded changes no verdict."""
        has_loaded = "pandas" in sys.modules and not self._is_pandas_preloaded
        return has_loaded or self._has_passed_pandas or self.imports("pandas")

    def start(self) -> None:
        """Without a mount namespace, each worker's folders have a path of their own, of the same length."""
        if ours := folders()[0].rpartition("/")[0].encode():
            theirs = plain(self.ask("root")).encode()
            if len(theirs) != len(ours):
                conclude("bad_reply", "the candidate's folder has the wrong name")
            self._roots = ours, theirs

    def exchange(self, is_call: bool, data: bytes) -> "Any":
        if self._roots is None:
            return super().exchange(is_call, data)
        ours, theirs = self._roots
        is_call, data = super().exchange(is_call, data.replace(ours, theirs))
        return is_call, data.replace(theirs, ours)

    def request(self, verb: str, args: "tuple[Any, ...]", kwargs: "dict[str, Any]") -> "list[Any]":
        with self.turn:
            self.calls += verb not in _PREPARING and self.depth == 0
            # A request is an action or a question. Only an action may change what the test holds.
            what = args[1] if verb == "operate" else verb
            was_asking, was_importing = self.is_asking, self._is_importing
            is_change = what in _CHANGING and not was_asking
            if is_change:
                self.remote_type = ""
            if self.settings is not None and verb in ("call", "operate") and not self.is_busy:
                self.settings.note_arguments((*args, *kwargs.values()))
            # A function must not keep an argument, and change it after the test has looked away.
            called = args[2] if verb == "operate" else args[0] if verb == "call" else self
            self._keeps_ours = not any(called is entry for entry in self.entry_points)
            gives_itself = self.depth == 0 and (
                verb == "iterate" or (verb == "operate" and _gives_itself(args[1]))
            )
            self._may_return = (args[1] if verb == "iterate" else called) if gives_itself else None
            self._reader = _direct_caller() if self.depth == 0 and what in (*_CALLS, *_READS) else None
            self._caller = caller = self._reader if what in _CALLS else None
            self._is_loading = verb == "load"
            self._is_importing = verb == "import_module" or (
                verb == "getattr" and type(args[0]) is mirrors.RemoteModule
            )
            self.is_asking = was_asking or not (is_change or _is_spelled_out(what))
            reply = self.call(verb, args, kwargs)
            self._forget_answers(is_change)
            self.is_asking, self._may_return, self._is_importing = was_asking, None, was_importing
            self._caller = self._reader = None
            if verb in ("call", "operate"):
                references.note_name("", reply[1])
            # C code between the test and the call, such as `map`, could keep what the test seems to drop.
            if not reply[0] and is_under_test(reply[1]) and not is_mirror(called) and _use(caller) == "":
                reply[1] = None
        if self.settings is not None:
            self.settings.replay()
        return reply

    def _forget_answers(self, has_changed: bool) -> None:
        if not self.is_asking:
            self.answers.clear()
            if has_changed:
                self.sizes.clear()

    def ask(self, verb: str, /, *args: object, **kwargs: object) -> "Any":
        raised, value = self.request(verb, args, kwargs)
        return self.throw(value) if raised else value

    def throw(self, failure: "Any") -> "NoReturn":
        kind = type(failure)
        if not issubclass(kind, BaseException):
            conclude("bad_reply", "the candidate raised what is no exception")
        expected = [_is_expected(steering) for steering in _STEERING if issubclass(kind, steering)]
        if not all(expected) or not (expected or issubclass(kind, Exception)):
            conclude("exception" if issubclass(kind, Exception) else "exit", summarise(failure))
        # A library's or the test's class may let it be false, and `Future.result` would take it for none.
        if not failure:
            conclude("exception", summarise(failure))
        self.thrown = failure
        raise failure

    def run(self, function: "Callable[..., Any]", args: "Any", kwargs: "Any") -> "list[Any]":
        self.served.append((args, kwargs))
        self._forget_answers(True)
        try:
            served.check_call(args)
            return [False, function(*args, **kwargs)]
        except BaseException as raised:
            failure = raised
        finally:
            self.served.pop()
            self.scratch.check_suspects()
        # The solution could catch it, and the test would go on as if it had held.
        if operators.is_outcome(failure) or (
            type(failure) is AssertionError and not _is_expected(AssertionError)
        ):
            conclude("wrong_answer", summarise(failure))
        return [True, failure]

    def is_serving(self) -> bool:
        """Whether the solution has called the test, other than for the checker's own work on a message."""
        return bool(self.served) and not self.is_busy

    def before_call(self) -> None:
        if self.depth == 1:
            self.links.prune(keeps_ours=self._keeps_ours)

    def after_packing(self) -> None:
        if any(map(_is_a_tests_globals, self.links.objects)):
            raise TypeError("the globals of a test's module hold its answers")
        # A linked object would come back without a recipe, and so unnoticed. And a change to an object's own
        # dict would get past `check_attributes`.
        has_named = references.has_named_any()
        outdated = set()
        for value in [value for value in self.links.objects if type(value) not in _CONTAINERS]:
            if not is_reference(value):
                outdated.add(id(value if catchers.is_wide(value) else classes.own_dict(value)))
            elif has_named:
                outdated.add(id(value))
        # So would a matcher, inside whatever holds it.
        if self.offers.has_packed_matcher:
            self.offers.has_packed_matcher = bool(self._asides)
            outdated |= holders_of(self.offers.inert, self.links.objects, self._changeable_rule)
        if outdated:
            self.links.forget(lambda value: id(value) in outdated)

    def after_unpacking(self, message: "list[Any]", first: int) -> None:
        result, new = message[1], self.links.objects[first:]
        if references.has_named_any() or any(map(is_reference, new)):
            # What the solution is loaded with comes under the names that the test has asked for.
            named = result.values() if self._is_loading and type(result) is dict else [result]
            for item in references_in([*named, *message[2:]], self._changeable_rule):
                references.note_item(item)
        while self._spared:
            if (spared := self._spared.pop()) is not result:
                references.note_result(spared)
        for item in new:
            if type(item) is mirrors.RemoteModule and (item is not result or not self._is_importing):
                references.note_name("", item)
        if self.settings is not None:
            self.settings.note_received([item for item in new if type(item) in _CONTAINERS])

    def give_news(self) -> "dict[str, Any]":
        news: dict[str, Any] = {} if self.settings is None else self.settings.changes()
        if references.released:
            news["released"] = [references.released.pop() for _ in range(len(references.released))]
        return news

    def take_news(self, news: "dict[str, Any]") -> None:
        self.has_given_data |= "files" in news
        if self.settings is not None:
            self.settings.take(news)

    def public_names(self, module: object) -> "list[str]":
        """For `import *`, which must replace nothing of the test's, of Python's or of pytest's."""
        own = next((frame.f_globals for frame in test_frames()), {})
        return [
            name
            for name in plain(self.ask("public", module))
            if name not in own
            and not hasattr(sys.modules["builtins"], name)
            and guards.may_be_the_solutions(name, own, self.usage)
        ]

    def shares(self, kind: type) -> bool:
        return self.offers.is_shared(kind)

    def has_shown(self, kind: type) -> bool:
        """Whether the solution may use this class of the test's. Any other may be a matcher, or a model."""
        is_public = kind.__module__ == PROBLEM_MODULE and kind.__qualname__ in self.public_classes
        return (
            self.shares(kind)
            and not classes.delegates(kind)
            and (is_public or id(kind) in self.export_numbers)
        )

    def check_attributes(self, instance: object, attributes: "dict[str, Any]") -> None:
        old = classes.attributes(instance)
        for name, value in attributes.items():
            if classes.is_computed(type(instance), name) and (name not in old or old[name] is not value):
                raise TypeError(f"the attribute {name!r} is computed by the test's class")
            if name[:2] == "__":
                raise TypeError(f"the attribute {name!r} is not data")
            if callable(value) and old.get(name) is not value and self._is_method(instance, name, old):
                raise TypeError(f"the attribute {name!r} is not data")
            if name not in old and self.shares(type(instance)) and classes.is_constant(type(instance), name):
                raise TypeError(f"the attribute {name!r} is a constant of the test's class")

    def _is_method(self, instance: object, name: str, attributes: "dict[str, Any]") -> bool:
        """Whether the test may call it, and take the answer for that of its own code."""
        if not self.shares(type(instance)) or answers.is_value_method(name) or name.startswith("assert"):
            return True
        members = attributes.get(name), classes.lookup(type(instance), name)
        return any(not is_reference(one) and (callable(one) or type(one) is classmethod) for one in members)

    def describe_own(self, value: "Any") -> "tuple[Any, Any] | None":
        if is_reference(value):
            return ("yours", references.numbers[id(value)]), None
        self._has_passed_pandas |= package_of(type(value).__module__) == "pandas"
        return self.offers.describe(catchers.original(value))

    def describe_other(self, value: "Any") -> "tuple[Any, ...]":
        if type(value).__module__ in ("builtins", "itertools") and hasattr(type(value), "__next__"):
            return "iterator", batch_reader(value)
        if type(value).__name__ == "coroutine" and type(value).__module__ == "builtins":
            return "coroutine", lambda: offers.drive(value)
        return self.offers.describe_object(value)

    def build(self, recipe: "Any") -> "Any":
        name = recipes.check(recipe)
        if name == "numpy.generic" and not (self.imports("numpy") or self.imports("pandas")):
            return recipe[1]  # which has been built as a plain value
        # Otherwise a missing key would seem to be the test's own call of the class.
        if name == "collections.defaultdict" and is_mirror(recipe[1]):
            return super().build((name, lambda: recipe[1]()))
        value = catchers.narrowed(super().build(recipe))
        if id(value) in self.offers.inert:
            return self.offers.inert[id(value)]
        if recipes.is_unwanted_mask(name, self.usage):
            return value.astype(float).filled(float("nan")) if value.mask.any() else value.data
        if name in ("numpy.generic", "builtins.complex"):
            recipes.check_precision(value, self.usage)
        return value

    def write(self, value: "Any", contents: "Any") -> None:
        # Python itself stops a loop over a dict or a set that changes. One over a list would end early.
        is_cut = type(value) is list and len(contents) < len(value)
        is_result = is_cut and (self.links.is_theirs(value) or any(map(is_reference, value)))
        if is_result and any(type(holder) in _LIST_ITERATORS for holder in get_referrers(value)):
            conclude("wrong_answer", "the solution shortened a list while the test was looping over it")
        if type(value) is dict and any(map(callable, contents)) and _is_an_own_dict(value):
            raise TypeError("the attributes of the test's object may be set only to data")
        if self.shares(kind := type(value)) and classes.is_plain(kind):
            contents = _without_computed(value, classes.as_dict(contents))
        super().write(value, contents)
        recipes.check_precision(value, self.usage)

    def build_own(self, recipe: "Any") -> "Any":
        match recipe:
            case "mine", int(number), kind, value:
                if self.entry_points and kind not in references.libraries:
                    self.remote_type = type.__getattribute__(kind, "__name__")
                known = self._find_known(number)
                return mirrors.make_reference(number, kind, value) if known is None else known
            case "known", int(number) if is_mirror(kind := references.find_known(number)):
                return kind
            case "class", int(number), tuple(names), tuple(parents), tuple(members), tuple(lineage):
                plain((names, members, lineage))
                return mirrors.make_mirror(number, names, parents, members, lineage)
            case "library", str(module), str(name), mirror if is_mirror(mirror):
                return self._own_copy(module, name) or mirror
            case "module", int(number), str(name):
                known = self._find_known(number)
                return mirrors.make_module(number, name) if known is None else known
            case "shared", str(name), mirror if is_mirror(mirror):
                kind = find_loaded(PROBLEM_MODULE, name)
                return kind if isinstance(kind, type) and self.has_shown(kind) else mirror
            case "exception", int(number), kind, tuple(args), str(text):
                return self._build_exception(number, catchers.original(kind), args, text)
            case "iterator", take if is_reference(take):
                self.remote_type = ""
                return follow(take)
            case "coroutine", finish if is_reference(finish):
                return as_coroutine(finish)
            case "enum", str(module), str(name), str(member), fallback:
                kind = find_library_class(module, name)
                return (
                    vars(kind)["_member_map_"][member]
                    if isinstance(kind, find("enum", "EnumType"))
                    else fallback
                )
        raise TypeError(f"there is no recipe {recipe[0]!r}")

    def _find_known(self, number: int) -> "Any":
        known = references.find_known(number)
        if known is self._may_return or (
            is_under_test(known) and (self._is_only_chained() or self._is_only_identified())
        ):
            self._spared.append(known)
        else:
            references.note_result(known)
        return known

    def _is_only_chained(self) -> bool:
        """As in `stack.push(1).push(2)`, where the test cannot take a result for a plain value."""
        use = _use(self._caller)
        return use is not None and not answers.is_limited(use)

    def _is_only_identified(self) -> bool:
        return self._reader is not None and only_asks_identity(self._reader)

    def _own_copy(self, module: str, name: str) -> "Any":
        """A library's class, if it is one whose instances cross as values."""
        if (kind := find_library_class(module, name)) is not None:
            rule = rule_for(kind)
            is_masked = rule is not None and recipes.is_unwanted_mask(rule.name, self.usage)
            if rule is not None and rule.name.partition(".")[2] == kind.__name__ and not is_masked:
                return kind
        return mirrors.known_exception(module, name)

    def _build_exception(self, number: int, kind: "Any", args: "tuple[Any, ...]", text: str) -> BaseException:
        if not issubclass(kind, BaseException):
            raise TypeError("that is no exception")
        if not is_mirror(kind):
            references.released.add(number)
            return classes.build_exception(kind, args, text)
        known: BaseException | None = self._find_known(number)
        return (
            known
            if known is not None
            else references.register(classes.build_exception(kind, args, text), number)
        )

    def fill(self, recipe: "Any", value: "Any", contents: "Any") -> None:
        if recipe[0] != "exception":
            super().fill(recipe, value, contents)
            return
        cause, is_alone, notes, *rest = contents
        attributes = {name: item for name, item in classes.as_dict(rest).items() if not callable(item)}
        self.check_attributes(value, attributes)
        classes.fill_exception(
            value, cause, is_alone, plain(notes), {} if is_reference(value) else attributes
        )
