"""Print the `_cellkeep` package as a C table of frozen modules, compiled by this interpreter.

The old names in aliases.py are compiled in too. Nothing is imported for one until it is asked for.
"""

import importlib.util
import marshal
import runpy
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent
ALIASES = {
    f"_cellkeep.{old}": f"_cellkeep.{new}"
    for old, new in runpy.run_path(str(ROOT / "aliases.py"))["ALIASES"].items()
}

# All the source of a module that has moved. An import gives what the module left in sys.modules.
MOVED_MODULE = """
import sys, {new}
sys.modules[__name__] = sys.modules[{new!r}]
"""
# Added to a module that has lost names. Python calls `__getattr__` only for a name that the module lacks.
MOVED_NAMES = """
from _cellkeep import forward_old_names
__getattr__ = forward_old_names(__name__, {moved!r})
"""


def moved_names(module: str) -> str:
    """The aliases that this module answers, which include those of the modules that moved into it."""
    rows = ((*old.split(":"), new) for old, new in ALIASES.items() if ":" in old)
    return " ".join(f"{name}:{new}" for source, name, new in rows if ALIASES.get(source, source) == module)


def modules() -> Iterator[tuple[str, str, bool]]:
    """Each module's name, its source, and whether it is a package."""
    for path in sorted(ROOT.glob("_cellkeep/**/*.py")):
        is_package = path.stem == "__init__"
        name = ".".join((path.parent if is_package else path.with_suffix("")).relative_to(ROOT).parts)
        source = path.read_text(encoding="utf-8")
        if name in ALIASES:
            raise SystemExit(f"{path}: snapshots use the name {name} for {ALIASES[name]}")
        if moved := moved_names(name):
            source += MOVED_NAMES.format(moved=moved)
        yield name, source, is_package
    for old, new in ALIASES.items():
        if ":" not in old:
            yield old, MOVED_MODULE.format(new=new), False


def main() -> None:
    print('#include "worker/embed.h"')
    entries = []
    for number, (name, source, is_package) in enumerate(modules()):
        code = marshal.dumps(compile(source, f"<frozen {name}>", "exec", dont_inherit=True))
        print(f"static const unsigned char code_{number}[] = {{{','.join(map(str, code))}}};")
        entries.append(
            f'{{.name = "{name}", .code = code_{number}, .size = {len(code)}, .is_package = {is_package:d}}}'
        )
    print(f"const struct _frozen embed_frozen_modules[] = {{{', '.join(entries)}, {{0}}}};")
    print(f"const long embed_frozen_magic = {int.from_bytes(importlib.util.MAGIC_NUMBER, 'little')};")


if __name__ == "__main__":
    main()
