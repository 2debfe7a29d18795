"""Print the `_cellkeep` package as a C table of frozen modules, compiled by this interpreter."""

import marshal
from pathlib import Path

ROOT = Path(__file__).parent


def main() -> None:
    print('#include "worker/embed.h"')
    entries = []
    for number, path in enumerate(sorted(ROOT.glob("_cellkeep/**/*.py"))):
        is_package = path.stem == "__init__"
        name = ".".join((path.parent if is_package else path.with_suffix("")).relative_to(ROOT).parts)
        code = marshal.dumps(compile(path.read_bytes(), f"<frozen {name}>", "exec", dont_inherit=True))
        print(f"static const unsigned char code_{number}[] = {{{','.join(map(str, code))}}};")
        entries.append(
            f'{{.name = "{name}", .code = code_{number}, .size = {len(code)}, .is_package = {is_package:d}}}'
        )
    print(f"const struct _frozen embed_frozen_modules[] = {{{', '.join(entries)}, {{0}}}};")


if __name__ == "__main__":
    main()
