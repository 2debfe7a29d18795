"""Takes a surveyed package into the session's staged folder, whole or not at all."""

import os
import sys
from _frozen_importlib import BuiltinImporter, FrozenImporter
from _frozen_importlib_external import PathFinder

from _cellkeep_runtime import extras, folders, receive_data

from _cellkeep import Refusal, files
from _cellkeep.discovery.finder import Finder, parse_reference
from _cellkeep.discovery.places import is_within
from _cellkeep.imports import is_writable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Fields = dict[str, Any]


def _staged() -> "dict[str, Fields]":
    """What is staged now, as `survey` described it."""
    staged: dict[str, Fields] = extras().get("staged", {})
    return staged


def _file_of(module: object) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return os.path.abspath(file) if isinstance(file, str) else None


def _is_namespace(module: object) -> bool:
    return _file_of(module) is None and "__path__" in getattr(module, "__dict__", {})


def _loaded_under(name: str) -> dict[str, object]:
    return {key: module for key, module in sys.modules.copy().items() if key.partition(".")[0] == name}


def _clash(name: str, meant: str, other: str) -> Refusal:
    return Refusal("name_clash", f"{name} should be {meant}, but {other}; rename one, or use a new session")


def _check_local(name: str, unit: "Fields", changed: bool) -> None:
    home = folders()[2]
    old = _staged().get(name)
    source = (old or unit)["origin"] or unit["origin"]
    for key, module in _loaded_under(name).items():
        file = _file_of(module)
        if file is not None and is_within(file, home):
            if changed and os.path.dirname(source) != os.path.dirname(unit["origin"]):
                raise _clash(name, unit["origin"], f"the session has loaded it from {source}")
            if changed and file.endswith(".so"):
                raise _clash(
                    name, unit["origin"], f"an older {key} is loaded, and an extension cannot be reloaded"
                )
        elif key == name and not (_is_namespace(module) and (unit["is_namespace"] or old is not None)):
            raise _clash(name, unit["origin"], f"the session has loaded it from {file or 'elsewhere'}")
    if unit["is_namespace"]:
        # A namespace yields to a module anywhere on sys.path, and its children to those of other portions.
        spec = PathFinder.find_spec(name, [entry for entry in sys.path if entry != home])
        for place in filter(
            None, [spec.origin if spec else None, *map(_file_of, _loaded_under(name).values())]
        ):
            if is_writable(os.path.abspath(place)) and not is_within(place, home):
                raise _clash(name, unit["origin"], f"the session's {place} comes first")


def _check_not_local(name: str, kind: str) -> None:
    if name in sys.modules:
        file = _file_of(sys.modules[name])
    else:
        spec = BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name) or PathFinder.find_spec(name)
        file = os.path.abspath(spec.origin) if spec and spec.origin and spec.has_location else None
    if file is not None and is_writable(file):
        raise _clash(
            name, "the standard module" if kind == "stdlib" else "the installed module", f"{file} hides it"
        )


def _is_current(name: str, unit: "Fields") -> bool:
    present = all(os.path.lexists(f"{folders()[2]}/{entry}") for entry in unit["entries"])
    return present and _staged().get(name, {}).get("digest") == unit["digest"]


def compare(request: "Fields") -> "Fields":
    """Says which units the session lacks, and refuses a call that could reach other code than was meant."""
    names, _ = parse_reference(request["ref"])
    plan = request["plan"]
    if plan is None:
        # No search paths were given, so what is staged already stands in for them.
        home = folders()[2]
        kind = Finder([(home, home)] if _staged() else []).find(names).kind
        plan = {"kind": kind, "units": {name: unit for name, unit in _staged().items() if name == names[0]}}
    wanted = [name for name, unit in plan["units"].items() if not _is_current(name, unit)]
    if plan["kind"] != "local":
        _check_not_local(names[0], plan["kind"])
    for name, unit in plan["units"].items():
        if unit["origin"] is not None:
            _check_local(name, unit, name in wanted)
    return {"wanted": wanted if request["plan"] else []}


def _write_batch(scratch: str, batch: "list[Any]") -> None:
    for path, executable, piece in batch:
        if {"", ".", ".."} & set(path.split("/")):
            raise Refusal("worker_failed", f"discovery sent the bad path {path!r}")
        if piece is None:
            os.mkdir(f"{scratch}/{path}")
            continue
        descriptor = os.open(
            f"{scratch}/{path}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o755 if executable else 0o644
        )
        try:
            while piece:
                piece = piece[os.write(descriptor, piece) :]
        finally:
            os.close(descriptor)


def _receive(scratch: str) -> None:
    """Reads up to END, whatever happens."""
    batch = None
    batches = iter(receive_data, None)
    try:
        os.mkdir(scratch)
        for batch in batches:
            _write_batch(scratch, batch)
    finally:
        for _ in batches:
            pass
    if batch != []:
        raise Refusal("worker_failed", "discovery stopped before it had sent every file")


def _unload(names: set[str]) -> None:
    """Has these units imported anew when next wanted, and also the units that import them."""
    while (
        users := {name for name, unit in _staged().items() if not names.isdisjoint(unit["imports"])} - names
    ):
        names |= users
    home = folders()[2]
    for name in names:
        loaded = _loaded_under(name)
        if any(is_within(_file_of(module) or "", home) for module in loaded.values()):
            for key in loaded:
                del sys.modules[key]
    for entry in [entry for entry in sys.path_importer_cache if is_within(str(entry), home)]:
        del sys.path_importer_cache[entry]
    cache = getattr(sys.modules.get("linecache"), "cache", {})
    for file in [file for file in cache if is_within(str(file), home)]:
        del cache[file]


def _swap_in(scratch: str, units: "dict[str, Fields]") -> None:
    home = folders()[2]
    _unload(set(units))
    for name, unit in units.items():
        for entry in {*_staged().get(name, {}).get("entries", ()), *unit["entries"]}:
            if os.path.lexists(f"{home}/{entry}"):
                files.remove_tree(f"{home}/{entry}")
        for entry in unit["entries"]:
            os.rename(f"{scratch}/{entry}", f"{home}/{entry}")
        extras().setdefault("staged", {})[name] = unit


def stage(request: "Fields") -> "Fields":
    scratch = f"{folders()[2]}/.incoming-{os.urandom(8).hex()}"
    try:
        _receive(scratch)
        _swap_in(scratch, {name: request["plan"]["units"][name] for name in request["wanted"]})
    except OSError as failure:
        raise files.refusal(failure, f"stage {', '.join(request['wanted'])}") from None
    finally:
        if os.path.isdir(scratch):
            files.remove_tree(scratch)
    return {}
