"""What a problem's code imports and names. It comes from the syntax tree, so no comment counts."""

import _ast

from _cellkeep import clean_builtins
from _cellkeep.grade import find, package_of
from _cellkeep.grade.names import parse, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

clean_builtins.protect(globals())

_IMPORTERS = "importorskip", "import_module", "__import__"


def _statements(source: "str | bytes") -> "list[Any]":
    """A prompt may stop anywhere in its last function, or be no Python at all."""
    attempts = [source]
    if isinstance(source, str):
        attempts += f"{source.rstrip()} pass", source.rpartition("\ndef ")[0]
    for attempt in attempts:
        try:
            # The test may be recording warnings, or have made them errors.
            with find("warnings", "catch_warnings")(action="ignore"):
                return parse(attempt)
        except (SyntaxError, ValueError):
            continue
    return []


def word_of(node: "Any") -> str:
    """A name, or the last part of a dotted one; or nothing."""
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _text_of(node: "Any") -> str:
    return node.value if isinstance(node, _ast.Constant) and type(node.value) is str else ""


class Usage:
    def __init__(self, sources: "Iterable[str | bytes]" = ()) -> None:
        self._unread = list(sources)
        self._sought: set[str] = set()
        self._packages: set[str] = set()
        self._words: set[str] = set()
        self._owners: dict[str, set[str]] = {}  # the `a` of each `a.b`, by b
        self._origins: dict[str, set[str]] = {}  # the `a` of each `from a import b`, by b
        self._aliases: dict[str, set[str]] = {}  # the `b` of each `import a as b`, by a
        self._raised: set[str] = set()

    def add(self, source: str) -> None:
        self._unread.append(source)
        self._sought.clear()

    def _read(self, word: str) -> None:
        """Most questions are about a word that a source does not have, and then it need not be parsed."""
        if word in self._sought:
            return
        self._sought.add(word)
        for source in self._unread[:]:
            if isinstance(source, bytes) or word in source.lower():
                self._unread.remove(source)
                for node in walk(_statements(source)):
                    self._note(node)

    def _note(self, node: "Any") -> None:
        match node:
            case _ast.Name(id=word) | _ast.arg(arg=word):
                self._words.add(word)
            case _ast.Attribute():
                self._note_dotted([word_of(node.value), node.attr])
            case _ast.Import():
                self._packages.update(package_of(alias.name) for alias in node.names)
            case _ast.ImportFrom():
                parts = (node.module or "").split(".")
                self._packages.update(() if node.level else parts[:1])
                self._note_dotted(parts)
                for alias in node.names:
                    self._origins.setdefault(alias.name, set()).add(parts[-1])
            case _ast.alias():
                self._note_dotted(parts := node.name.split("."))
                self._aliases.setdefault(parts[-1], set()).add(node.asname or parts[-1])
            case _ast.Call():
                # Such as a fixture, a dtype or the target of a patch.
                for text in map(_text_of, (*node.args, *(keyword.value for keyword in node.keywords))):
                    if all(map(str.isidentifier, parts := text.lstrip("+-").split("."))):
                        self._note_dotted(parts)
                        self._packages.update(parts[:1] if word_of(node.func) in _IMPORTERS else ())
            case _ast.Try(handlers=[_, *_]):
                raised = (part.exc for part in walk(node.body) if isinstance(part, _ast.Raise))
                self._raised.update(word_of(getattr(one, "func", one)) for one in raised)

    def _note_dotted(self, parts: "list[str]") -> None:
        self._words.update(parts)
        for at, name in enumerate(parts[1:]):
            self._owners.setdefault(name, set()).add(parts[at])

    def imports(self, package: str) -> bool:
        self._read(package.lower())
        return package in self._packages

    def names(self, *words: str) -> bool:
        for word in words:
            self._read(word.lower())
        return not self._words.isdisjoint(words)

    def has_name_with(self, part: str) -> bool:
        self._read(part)
        return any(part in word.lower() for word in self._words)

    def owners_of(self, attribute: str) -> "set[str]":
        self._read(attribute.lower())
        return self._owners.get(attribute, set())

    def takes_from(self, owner: str, attribute: str) -> bool:
        """Whether it has `owner.attribute`, under any name that it imports the owner as."""
        self._read(owner.lower())
        return not self.owners_of(attribute).isdisjoint({owner, *self._aliases.get(owner, ())})

    def imports_from(self, module: str, name: str) -> bool:
        self._read(name.lower())
        return module in self._origins.get(name, ())

    def raised_in_try(self) -> "set[str]":
        """The classes that it raises where its own `except` could catch them."""
        self._read("raise")
        return self._raised
