"""What the candidate gets for an object of the test's, and what it may then ask the checker to do with it.

Whatever can be is rebuilt in the candidate: a library's function by its name, its object by a pickle, and an
instance of a test's class by its attributes. Only callables, mocks and streams stay here. Nothing leads
from one of those to a frame, a module or a test's globals.
"""

import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import (
    MOCK_MODULES,
    PROBLEM_MODULE,
    classes,
    conclude,
    find,
    find_loaded,
    is_runners,
    is_test_module,
    matchers,
    references,
    spies,
)
from _cellkeep.grade.references import is_reference, plain
from _cellkeep.grade.values import rule_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from _cellkeep.grade.peer import Peer

clean_builtins.protect(globals())

_FUNCTION = type(find)
_METHOD = type(find.__get__(0))
_BUILT_IN_METHOD: "Any" = type(str.format)
# A function's attributes cross with it if they are of these types.
_LABELS = str, int, float, bool
# A copy of one of these would be of no use, so the candidate may call their public methods.
_LIVE_MODULES = {"_io", "tempfile", "codecs", "gzip", "bz2", "lzma", "_csv", "sqlite3"}
_LIVE_MODULES |= {"queue", "_queue", "threading", "_thread"}
# With these of a database connection, the solution would go on to answer, or to see, the test's own queries.
_SQLITE_CALLBACKS = {"create_collation", "create_function", "create_aggregate", "create_window_function"}
_SQLITE_CALLBACKS |= {"set_trace_callback", "set_authorizer", "set_progress_handler"}
_NOT_OFFERED = classes.special("init set delete")
_NOT_COPIED = {"_abc_impl"} | classes.special(
    "dict weakref module slots new del getattribute setattr delattr init_subclass class_getitem getstate "
    "setstate reduce reduce_ex annotations annotate annotate_func orig_bases parameters abstractmethods "
    "dataclass_fields dataclass_params static_attributes firstlineno"
)


def _mock_class(value: object) -> "type | None":
    """The base of all mocks, in the module that this one is from."""
    for module in MOCK_MODULES:
        if module in sys.modules and issubclass(
            type(value), base := find_loaded(module, "NonCallableMock") or ()
        ):
            return base  # type: ignore[return-value]
    return None


def _is_mock(value: object) -> bool:
    return _mock_class(value) is not None


def _is_wrapper(value: object) -> bool:
    return not is_reference(value) and not _is_mock(value) and classes.delegates(type(value))


def _may_be_self(target: "Any", owner: type, takes_class: bool) -> bool:
    kind = type(target)
    if takes_class or issubclass(kind, type):
        return takes_class and issubclass(kind, type) and owner in target.__mro__
    # An instance of a subclass of dict, or the like, that the solution made has crossed as a plain value.
    is_value = classes.is_built_in(kind) or (rule_for(kind) is rule_for(owner) is not None)
    return owner in kind.__mro__ or is_value


def _watching(instances: "list[Any]", call: "Callable[[], object]") -> object:
    """A method may set whatever attributes it is given. They must hide nothing of the class's."""
    before = [(one, type(one), classes.attributes(one)) for one in instances]
    try:
        return call()
    finally:
        for instance, kind, old in before:
            if type(instance) is not kind:
                conclude("wrong_answer", f"the solution changed the class of the test's {kind.__name__}")
            for name, value in classes.attributes(instance).items():
                if name in old and old[name] is value:
                    continue
                if classes.is_computed(kind, name):
                    vars(instance).pop(name, None)
                elif classes.is_method(kind, name) or (name.isupper() and classes.is_constant(kind, name)):
                    conclude("wrong_answer", f"the solution hid {kind.__name__}.{name}, which is the test's")


def _name_of(value: "Any") -> "tuple[str, str] | None":
    """By which the candidate can import it."""
    if issubclass(type(value), type(sys)):
        module, name = value.__name__, ""
    elif type(value) in (_FUNCTION, type(len)) or issubclass(type(value), type):
        module, name = value.__module__, value.__qualname__
        if find_loaded(module, name) is not value:
            return None
    elif type(value) is _BUILT_IN_METHOD and classes.is_built_in(value.__objclass__):
        module, name = "builtins", value.__qualname__
    else:
        return None
    return None if is_test_module(module) else (module, name)


def without_test_names(text: str) -> str:
    """What a test defines is named after the test, whose name may tell what it expects."""
    if "<locals>." not in text or references.proxy.usage.names("__qualname__"):
        return text
    return " ".join(word.rpartition("<locals>.")[2] for word in text.split(" "))


def _holds_tests(kind: object) -> bool:
    if is_reference(kind) or not isinstance(kind, type):
        return False
    return is_runners(kind) or any(name.startswith("test") for name in vars(kind))


def _rename(value: "Any") -> None:
    """A function or a class. Its repr, and a dataclass's, would show the old name."""
    if "." in value.__qualname__ and is_test_module(value.__module__):
        name = without_test_names(value.__qualname__)
        outer, _, inner = name.partition(".")
        is_in_tests = inner and _holds_tests(find_loaded(value.__module__, outer))
        value.__qualname__ = (
            inner if is_in_tests and not references.proxy.usage.names("__qualname__") else name
        )


def _parameters(function: "Any") -> "tuple[tuple[str, int, bool], ...]":
    """Each one's name, its kind as `inspect` numbers them, and whether it has a default."""
    code = function.__code__
    positional, keywords = code.co_argcount, code.co_kwonlyargcount
    names = iter(code.co_varnames[positional + keywords :])
    required = positional - len(function.__defaults__ or ())
    return (
        *(
            (name, int(at >= code.co_posonlyargcount), at >= required)
            for at, name in enumerate(code.co_varnames[:positional])
        ),
        *([(next(names), 2, False)] if code.co_flags & 4 else []),
        *(
            (name, 3, name in (function.__kwdefaults__ or ()))
            for name in code.co_varnames[positional : positional + keywords]
        ),
        *([(next(names), 4, False)] if code.co_flags & 8 else []),
    )


def drive(coroutine: "Any") -> "Any":
    """Runs a test's coroutine for the solution. The test's own loop is stuck in its call to the solution."""
    asyncio = find("asyncio")
    outer, loop = asyncio._get_running_loop(), asyncio.new_event_loop()
    try:
        while True:
            asyncio._set_running_loop(loop)
            future = coroutine.send(None)
            asyncio._set_running_loop(None)
            if future is not None:
                future.add_done_callback(lambda _: loop.stop())
                loop.run_forever()
    except StopIteration as stop:
        return stop.value
    finally:
        asyncio._set_running_loop(outer)
        loop.close()


class Offers:
    def __init__(self, peer: "Peer") -> None:
        self.verbs: dict[str, Callable[..., Any]] = {
            "operate": self._operate,
            "getattr": self._getattr,
            "setattr": self._setattr,
        }
        self._peer = peer
        self._usable: dict[int, tuple[str, ...]] = {}  # the operators of each object that stays here, by id
        self._shared: dict[type, bool] = {}
        self.inert: dict[int, matchers.Inert] = {}  # what comes back for each matcher, by id
        self.has_packed_matcher = False
        self._methods: dict[object, list[tuple[type, bool]]] = {}  # each one's classes, and if it takes `cls`

    def note_methods(self, kind: type, members: "Iterable[tuple[str, tuple[Any, ...]]]") -> None:
        for form, parts in members:
            for part in parts:
                if form != "staticmethod" and type(part) is _FUNCTION:
                    self._methods.setdefault(part, []).append((kind, form == "classmethod"))

    def is_shared(self, kind: type) -> bool:
        if kind not in self._shared:
            self._shared[kind] = (
                not is_reference(kind) and is_test_module(kind.__module__) and not is_runners(kind)
            )
        return self._shared[kind]

    def describe(self, value: "Any") -> "tuple[Any, Any] | None":
        kind = type(value)
        if self._is_matcher(matcher := matchers.original(value)):
            return self._describe_matcher(matcher), None
        if issubclass(kind, BaseException):
            # Python names a function that is given the wrong arguments.
            if kind is TypeError:
                value.args = tuple(without_test_names(arg) if type(arg) is str else arg for arg in value.args)
            parts, contents = classes.describe_exception(value)
            return ("exception", kind, *parts), contents
        if issubclass(kind, type) and classes.is_built_in(value):
            return ("built-in", value.__name__), None
        if issubclass(kind, type) and self.is_shared(value):
            # With a wrapper's class, the solution could wrap anything of the checker's, and look into it.
            return None if classes.delegates(value) else self._describe_class(value)
        if not _is_mock(value) and (name := _name_of(value)) is not None:
            return ("import", self._peer.export(value), *name), None
        return None

    def _is_matcher(self, value: object) -> bool:
        kind = type(value)
        if kind.__module__ == PROBLEM_MODULE and kind.__qualname__ in references.proxy.public_classes:
            return False
        may_be_one = self.is_shared(kind) or (rule_for(kind) is None and not _is_mock(value))
        return id(value) in self.inert or (
            may_be_one and not issubclass(kind, type) and matchers.is_matcher(value)
        )

    def _make_inert(self, value: object) -> None:
        self.has_packed_matcher = True
        self.inert.setdefault(id(value), matchers.Inert(value))

    def _describe_matcher(self, matcher: object) -> "tuple[Any, ...]":
        """Without its class, of which the solution could make another instance."""
        kind = type(matcher)
        self._make_inert(matcher)
        operators = set(classes.operators_of(kind)) - _NOT_OFFERED if self.is_shared(kind) else ()
        self._usable[id(matcher)] = tuple({*operators, "__eq__", "__ne__"})
        return "stand-in", self._peer.export(matcher), kind.__name__, self._usable[id(matcher)], None, None

    def _describe_class(self, kind: "Any") -> "tuple[Any, Any]":
        if id(kind) in self._peer.export_numbers:
            return ("known", self._peer.export(kind)), None
        _rename(kind)
        head = self._peer.export(kind), kind.__name__, kind.__module__ == PROBLEM_MODULE
        if hasattr(kind, "_member_map_"):
            return (
                "enum",
                *head,
                kind.__bases__,
                {name: item._value_ for name, item in kind.__members__.items()},
            ), None
        is_record = "_fields" in vars(kind) and issubclass(kind, tuple)
        members = [
            (name, *classes.describe_member(item))
            for name, item in vars(kind).items()
            if name not in _NOT_COPIED and type(item) is not classes.SLOT and not is_record
        ]
        self.note_methods(kind, (member[1:] for member in members))
        if "__dataclass_fields__" in vars(kind):
            members.append(("__dataclass_fields__", "fields", classes.field_names(kind)))
        bases = tuple(base for base in kind.__bases__ if base.__module__ != "typing")
        return ("class", *head, bases, kind._fields if is_record else None), members

    def describe_object(self, value: "Any") -> "tuple[Any, ...]":
        kind = type(value)
        number = self._peer.export(value)
        if kind is _FUNCTION or (kind is _METHOD and type(value.__func__) is _FUNCTION):
            self._usable[id(value)] = ("__call__",)
            _rename(value if kind is _FUNCTION else value.__func__)
            parameters = _parameters(value)
            if kind is _METHOD and value.__code__.co_argcount > 0:
                parameters = parameters[1:]
            labels = {
                name: item for name, item in vars(value).items() if type(item) in _LABELS and name[:1] != "_"
            }
            return "function", number, value.__name__, value.__qualname__, value.__doc__, parameters, labels
        if (is_runners(kind) and not _is_mock(value)) or issubclass(kind, type | type(sys)):
            return (
                "stand-in",
                number,
                "Test" if is_test_module(kind.__module__) else kind.__name__,
                (),
                None,
                None,
            )
        _rename(kind)
        copy = None
        if self._is_live(value):
            self._usable[id(value)] = tuple(set(classes.operators_of(kind)) - _NOT_OFFERED)
        elif callable(value):
            self._usable[id(value)] = ("__call__",)
        elif hasattr(kind, "__next__"):
            self._usable[id(value)] = "__iter__", "__next__"
        else:
            copy, parts = classes.pickle_with_parts(value)
            if any(not is_reference(part) and self._is_matcher(part) for part in parts):
                self._make_inert(value)
        label = getattr(value, "__name__", None) if callable(value) and not _is_mock(value) else None
        return (
            "stand-in",
            number,
            label if type(label) is str else kind.__name__,
            self._usable.get(id(value), ()),
            _name_of(value.__class__ if _is_mock(value) else kind),
            copy,
        )

    def _is_live(self, value: object) -> bool:
        kind = type(value)
        return (
            _is_mock(value)
            or self.is_shared(kind)
            or any(base.__module__ in _LIVE_MODULES for base in kind.__mro__)
        )

    def _operate(self, value: "Any", name: str, /, *args: object, **kwargs: object) -> object:
        value = matchers.original(value)
        if plain(name) not in self._usable.get(id(value), ()):
            raise TypeError(f"the test's {type(value).__name__} does not offer {name}")
        if type(value) is _FUNCTION and value in self._methods:
            for target in args[:1] or kwargs.values():
                self._check_self(value, target)
        method = value if name == "__call__" else getattr(value, name)
        given = value.__self__ if type(value) is _METHOD else value, *args, *kwargs.values()
        instances = [one for one in given if self.is_shared(type(one)) and not issubclass(type(one), type)]
        return _watching(instances, lambda: spies.call(method, *args, **kwargs))

    def _check_self(self, method: "Any", target: object) -> None:
        """Python lets a method have any `self`, so it could set a mock's attributes, or a class's."""
        if is_reference(target) and not issubclass(type(target), type(sys)):
            return
        if not any(_may_be_self(target, *owner) for owner in self._methods[method]):
            raise TypeError(f"the test's {method.__qualname__} is no method of a {type(target).__name__}")
        # A wrapper may inherit this from a class that has crossed.
        if method.__name__ == "__init__" and _is_wrapper(target):
            raise TypeError(f"the test's {type(target).__name__} has been made already")

    def _check_name(self, value: object, name: str) -> None:
        plain(name)
        is_open = id(value) in self._usable and self._is_live(value)
        if is_open and _is_mock(value):
            own = _mock_class(value)
            is_open = not name.startswith(("_mock", "_spec", "assert", "method_calls")) and not hasattr(
                own, name
            )
            is_open &= (
                not hasattr(type(value), name) or type(vars(type(value)).get(name)).__name__ == "PropertyMock"
            )
        elif is_open and (not self.is_shared(type(value)) or _is_wrapper(value)):
            is_open = not name.startswith("_")
        if not is_open or name.startswith("__") or self._is_sqlite_callback(value, name):
            raise AttributeError(f"the test's {type(value).__name__} does not offer {name!r}")

    def _is_sqlite_callback(self, value: object, name: str) -> bool:
        if _is_mock(value):
            return name in _SQLITE_CALLBACKS and vars(value).get("_mock_wraps") is not None
        return name in _SQLITE_CALLBACKS and (not self.is_shared(type(value)) or _is_wrapper(value))

    def _getattr(self, value: object, name: str) -> object:
        self._check_name(value := matchers.original(value), name)
        item = getattr(value, name)
        if _is_mock(value) and _is_mock(item) and not spies.admit(value, name, item):
            raise AttributeError(f"the test's mock does not offer {name!r} of what it wraps")
        return item

    def _setattr(self, value: object, name: str, item: object) -> None:
        self._check_name(value, name)
        # The test would call it, or ask it whether it had been called.
        is_built_in = classes.is_built_in(type(item))
        if callable(item) or is_reference(item) or (_is_mock(value) and not is_built_in):
            raise AttributeError(f"the solution may set only data on the test's {type(value).__name__}")
        if _is_wrapper(value) and (name in classes.attributes(value) or hasattr(type(value), name)):
            raise AttributeError(f"the solution may not change what the test's {type(value).__name__} wraps")
        if not _is_mock(value):
            self._peer.check_attributes(value, {name: item})
        setattr(value, name, item)
