"""The versions whose private structs the rules may read and write.

A struct can change and keep its size, so a rule touches one only in a series that `make test-versions` or
`make test-pythons` has passed on. To add a series, list it here and run those.
"""

import _cellkeep_snapshot as native

from _cellkeep import clean_builtins
from _cellkeep.rules import CannotSave

clean_builtins.protect(globals())

# The module and attribute that give the version, what comes before its number there, and the tested series.
TESTED = {
    "CPython": ("sys", "version", "", "3.11 3.12 3.13 3.14 3.15"),
    "numpy": ("numpy", "__version__", "", "1.26 2.0 2.1 2.2 2.3 2.4 2.5 2.6"),
    # An array's struct is public, and extensions are compiled against it. It holds for a major version.
    "numpy's ABI": ("numpy", "__version__", "", "1.26 2"),
    "Pillow": (
        "PIL",
        "__version__",
        "",
        "10.1 10.2 10.3 10.4 11.0 11.1 11.2 11.3 12.0 12.1 12.2 12.3 13.0",
    ),
    "lxml": ("lxml.etree", "__version__", "", "5.4 6.0 6.1 6.2"),
    "numba": ("numba", "__version__", "", "0.60 0.61 0.62 0.63 0.64 0.65 0.66 0.67 0.68"),
    # The one member is only read, at an offset that a probe finds, so a major version is listed.
    "torch": ("torch", "__version__", "", "2"),
    "OpenSSL": ("_ssl", "OPENSSL_VERSION", "OpenSSL ", "3.0 3.1 3.2 3.3 3.4 3.5 3.6"),
    "SQLite": (
        "_sqlite3",
        "sqlite_version",
        "",
        "3.39 3.40 3.42 3.43 3.44 3.45 3.46 3.47 3.48 3.49 3.50 3.51 3.52 3.53 3.54",
    ),
}

_passed: set[str] = set()


class UntestedVersion(CannotSave, ImportError):
    """It is an ImportError so that a restore keeps the value's parts, as it does for a missing package."""


def require_tested(library: str) -> None:
    if library in _passed:
        return
    module, attribute, prefix, tested = TESTED[library]
    version = native.lookup(module, attribute)
    if not version.startswith(tuple(f"{prefix}{series}." for series in tested.split())):
        found = " ".join(version.split()[: len(prefix.split()) + 1])
        raise UntestedVersion(
            f"cellkeep reaches its state through {library}, and has not been tested with {found}"
        )
    _passed.add(library)


def is_tested(library: str) -> bool:
    try:
        require_tested(library)
    except UntestedVersion:
        return False
    return True
