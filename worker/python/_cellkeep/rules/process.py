"""The state that every process has."""

import os

from _cellkeep_runtime import folders
from _cellkeep_snapshot import initial_environment

from _cellkeep import shield
from _cellkeep.rules import BEFORE_IMPORTS, keeper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _cellkeep.snapshot.table import Call

shield.protect(globals())

_getcwd = os.getcwd
_environment: dict[bytes, bytes] = vars(os.environ)["_data"]
_initial: dict[bytes, bytes] = {}


@keeper("working directory", "os", BEFORE_IMPORTS)
def keep_directory(_: object) -> "Call | None":
    path = _getcwd()
    own = folders()
    if path == own[0]:
        return None
    # In the tiers that have no mount namespace, the next worker's folders are elsewhere.
    for number, folder in enumerate(own):
        if f"{path}/".startswith(f"{folder}/"):
            return enter_folder, number, path[len(folder) :]
    return os.chdir, path


def enter_folder(number: int, path: str) -> None:
    os.chdir(folders()[number] + path)


@keeper("os.environ", "os", BEFORE_IMPORTS)
def keep_environment(_: object) -> "Call | None":
    """Keeps only the session's changes, as the rest is the operator's to decide."""
    if not _initial:
        _initial.update(entry.partition(b"=")[::2] for entry in initial_environment())
    if _environment == _initial:
        return None
    changed = {name: value for name, value in _environment.items() if _initial.get(name) != value}
    return change_environment, changed, [name for name in _initial if name not in _environment]


def change_environment(changed: dict[bytes, bytes], removed: list[bytes]) -> None:
    os.environb.update(changed)
    for name in removed:
        os.environb.pop(name, None)
