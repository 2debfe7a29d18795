"""doctest, for the solution's docstrings. Their examples run in the candidate, and are judged here."""

import sys

from _cellkeep import clean_builtins
from _cellkeep.grade import find, is_test_module, references, texts
from _cellkeep.grade.references import ask, is_reference, plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())


class _Source(str):
    """That of one of the solution's examples."""

    run: "Any"  # a function of the candidate's, which has the variables of the example's docstring


def _offered(names: "dict[str, Any] | None") -> "dict[str, Any] | None":
    """A test may pass its `globals()`, which hold its answers."""
    if names is None or not is_test_module(names.get("__name__")):
        return names
    return {
        name: value
        for name, value in names.items()
        if name.isidentifier()
        and (is_reference(value) or (type(value) is type(sys) and not is_test_module(value.__name__)))
    }


def _find_remotely(
    finder: "Any",
    obj: object,
    name: "str | None" = None,
    module: object = None,
    globs: "dict[str, Any] | None" = None,
    extraglobs: "dict[str, Any] | None" = None,
) -> "list[Any]":
    tests, skip = [], find("doctest", "SKIP")
    options = name, module, _offered(globs), _offered(extraglobs)
    for title, text, run in list(ask("docstrings", finder._recurse, obj, *options)):
        tests.append(finder._parser.get_doctest(plain(text), {}, plain(title), "<solution>", 0))
        for example in tests[-1].examples:
            example.source = _Source(example.source)
            example.source.run = run
    if all(example.options.get(skip) for test in tests for example in test.examples):
        raise AssertionError("doctest has found no example to run in the solution's docstrings")
    return tests


def _compile(source: str, *args: "Any") -> "Any":
    if type(source) is _Source:
        return source
    texts.require_written(source)
    return compile(source, *args)


def _exec(code: "Any", names: "dict[str, Any]") -> None:
    if type(code) is not _Source:
        exec(code, names)
        return
    raised, failure = references.proxy.request("call", (code.run, str(code)), {})
    # An example may show a StopIteration, which steers nothing here as doctest catches it.
    if raised and issubclass(type(failure), Exception):
        raise failure
    if raised:
        references.proxy.throw(failure)


def install(doctest: "Any") -> None:
    find_here = doctest.DocTestFinder.find

    def find_anywhere(finder: object, obj: object, *args: "Any", **kwargs: "Any") -> "Any":
        return (_find_remotely if is_reference(obj) else find_here)(finder, obj, *args, **kwargs)

    doctest.DocTestFinder.find = find_anywhere
    doctest.compile, doctest.exec = _compile, _exec
