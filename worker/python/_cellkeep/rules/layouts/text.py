"""Regular expressions, CSV, JSON and XML in mid-use."""

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.rules import CannotSave, Recipe, rule
from _cellkeep.rules.helpers import Lazy, require, with_fields
from _cellkeep.rules.layouts import UNKNOWN_LAYOUT, WORD, Layout, numbers_at, since

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

clean_builtins.protect(globals())

_MATCH = Layout("_size:n string:O _spans:P pattern:O pos:n endpos:n lastindex:n groups:n marks:P")
_SCANNER = Layout(
    "pattern:O _cursor:P beginning:P start:P _end:P string:O _buffer:P _owner:P _length:n _item_size:n "
    "_read_only:i _dimensions:i _format:P _shape:P _strides:P _offsets:P _internal:P pos:n endpos:n "
    "_is_bytes:i _char_size:i _match_all:i must_advance:i",
    is_whole=False,
)
_READER = Layout("source:O dialect:O _fields:P _state:i _field:P _room:n _length:n _quoted:i line_num:L")
_WRITER = Layout("write:O dialect:O _record:P _room:n _length:n _fields:i _error:P")
_WALK = Layout("stack:P depth:n _room:n root:O tag:O wants_text:i")
_DIALECT = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict"


@rule("re.Match")
def save_match(match: "Any") -> Recipe:
    """Matching again would not do: it does not say whether it came from `search`, `match` or `fullmatch`."""
    state = _MATCH.read(match)
    marks = [mark for group in range(state.pop("groups")) for mark in match.span(group)]
    return Recipe(new_match, state, marks)


def new_match(state: "dict[str, Any]", marks: list[int]) -> object:
    match = native.lookup("re", "compile")("()" * (len(marks) // 2 - 1)).match("")
    _MATCH.set(match, **state)
    array = numbers_at(id(match) + _MATCH.members["marks"][0], "n", len(marks))
    for index, mark in enumerate(marks):
        array[index] = mark
    return match


@rule("_sre.SRE_Scanner")
def save_scanner(scanner: "Any") -> Recipe:
    if _SCANNER.get(scanner, "pattern") != id(scanner.pattern):
        raise CannotSave(UNKNOWN_LAYOUT)
    state = _SCANNER.read(scanner)
    start = _SCANNER.get(scanner, "start")
    offset = start - _SCANNER.get(scanner, "beginning") if start else None
    recipe = Recipe(
        type(scanner.pattern).scanner, scanner.pattern, state["string"], state["pos"], state["endpos"]
    )
    return recipe.then(resume_scanner, offset, state["must_advance"])


def resume_scanner(scanner: object, offset: int | None, must_advance: int) -> None:
    start = 0 if offset is None else _SCANNER.get(scanner, "beginning") + offset
    _SCANNER.set(scanner, start=start, must_advance=must_advance)


@rule("re.Scanner")
def save_lexer(lexer: "Any") -> Recipe:
    """Its pattern has no source."""
    pattern = Lazy(
        Recipe, lexer_pattern, [(source, None) for source, _ in lexer.lexicon], lexer.scanner.flags
    )
    return with_fields(lexer, "match", scanner=pattern)


def lexer_pattern(lexicon: list[object], flags: int) -> object:
    return native.lookup("re", "Scanner")(lexicon, flags).scanner


@rule("_csv.Dialect")
def save_dialect(dialect: object) -> Recipe:
    return Recipe(new_dialect, {name: getattr(dialect, name) for name in _DIALECT.split()})


def new_dialect(options: dict[str, object]) -> object:
    return native.lookup("_csv", "Dialect")(**options)


@rule("_csv.reader")
def save_reader(reader: object) -> Recipe:
    return Recipe(native.lookup("_csv", "reader"), ()).then(fill_reader, _READER.read(reader))


def fill_reader(reader: object, state: "dict[str, Any]") -> None:
    _READER.write(reader, state)


@rule("_csv.writer")
def save_writer(writer: object) -> Recipe:
    return Recipe(new_writer).then(fill_writer, _WRITER.read(writer))


def new_writer() -> object:
    return native.lookup("_csv", "writer")(native.lookup("_io", "StringIO")())


def fill_writer(writer: object, state: "dict[str, Any]") -> None:
    _WRITER.write(writer, state)


@rule("_json.Scanner")
def save_json_scanner(scanner: object) -> Recipe:
    names = "strict object_hook object_pairs_hook parse_float parse_int parse_constant" + since(
        15, "array_hook"
    )
    return Recipe(new_json_scanner, {name: getattr(scanner, name) for name in names.split()})


def new_json_scanner(options: dict[str, object]) -> object:
    return native.lookup("_json", "make_scanner")(native.lookup("types", "SimpleNamespace")(**options))


def _walk_stack(walk: object) -> "Any":
    """For each open level, an element's address and the index of its next child."""
    return numbers_at(_WALK.get(walk, "stack"), "n", 2 * _WALK.get(walk, "depth"))


@rule("_elementtree._element_iterator")
def save_walk(walk: object) -> Recipe:
    stack = _walk_stack(walk)
    levels = [(native.object_at(stack[at]), stack[at + 1]) for at in range(0, len(stack), 2)]
    return Recipe(new_walk, len(levels)).then(fill_walk, _WALK.read(walk), levels)


def new_walk(depth: int) -> object:
    """One that is as deep in a tree of its own, and so has room for the levels."""
    element = native.lookup("xml.etree.ElementTree", "Element")
    walk = (parent := element("")).iter()
    for _ in range(depth):
        parent.append(parent := element(""))
        next(walk)
    return walk


def fill_walk(walk: object, state: "dict[str, Any]", levels: list[tuple[object, int]]) -> None:
    require(state.get("root"), *(element for element, _ in levels))
    for level, (element, index) in enumerate(levels):
        native.store_object(_WALK.get(walk, "stack") + 2 * level * WORD, element)
        _walk_stack(walk)[2 * level + 1] = index
    _WALK.write(walk, state)
