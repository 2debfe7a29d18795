"""What a sandbox has changed since its base, and merges, in synalinks' words."""

import os
import zipfile
from collections.abc import Iterable
from typing import Any

import cellkeep
from cellkeep._files import replacing
from cellkeep.synalinks._paths import virtual
from cellkeep.synalinks._runs import notes


def _virtual(paths: Iterable[str]) -> list[str]:
    return sorted(map(virtual, paths))


def diff(session: cellkeep.Session, base: cellkeep.Base) -> dict[str, Any]:
    changes = session.diff(base).files
    written = [change for change in changes if change.change != "removed"]
    entries = [
        {
            "path": virtual(change.path),
            "kind": "create" if change.change == "added" else "modify",
            "size": session.stat_file(change.path).size,
        }
        for change in sorted(written, key=lambda change: virtual(change.path))
    ]
    return {"written": entries, "deleted": _virtual(it.path for it in changes if it.change == "removed")}


def patch(session: cellkeep.Session, base: cellkeep.Base, paths: list[str] | None) -> str:
    try:
        return session.diff(base, paths=paths, patch=True).patch or ""
    except cellkeep.TooLarge as refusal:
        # An agent asks for each sub-agent's patch, and an exception would cost it the work of them all.
        return f"# There is no patch: {refusal}\n"


def report(merged: cellkeep.Merged, force: bool, repl: bool) -> dict[str, Any]:
    """Nothing is ever `failed`, since a merge that fails changes nothing and raises."""
    return {
        "written": _virtual(merged.written),
        "deleted": _virtual(merged.removed),
        "conflicts": _virtual(merged.conflicts),
        "skipped": [] if force else _virtual(merged.conflicts),
        "failed": {},
        "repl_adopted": repl,
    } | ({"warnings": said} if (said := notes(merged)) else {})


def save(session: cellkeep.Session, path: str) -> dict[str, Any]:
    """Regular files only: a link in an archive could lead whoever unpacks it anywhere."""
    path = os.path.abspath(path if path.endswith(".zip") else f"{path}.zip")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    files = [found for found in session.list_files() if found.type == "file"]
    with replacing(path, 0o666) as target, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for found in files:
            if os.path.isabs(found.path) or ".." in found.path.split("/"):
                raise cellkeep.UnsafePath(f"{found.path!r} leads out of the workspace")
            archive.writestr(found.path, session.read_file(found.path))
    return {"path": path, "files": len(files)}
