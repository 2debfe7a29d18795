"""Print, as make variables, how to compile and link against the interpreter that runs this."""

import os
import sys
import sysconfig
from pathlib import Path


def setting(name: str) -> str:
    return str(sysconfig.get_config_var(name) or "")


def link_flags() -> str:
    """Link as the interpreter's executable is: where that is static, the shared library is the slower."""
    folder = setting("LIBDIR")
    name = f"python{setting('LDVERSION')}"
    archive = Path(setting("LIBPL"), f"lib{name}.a")
    libraries = f"{setting('LIBS')} {setting('SYSLIBS')}"
    runs_shared = f"lib{name}.so" in Path("/proc/self/maps").read_text()
    has_shared = Path(folder, f"lib{name}.so").exists()
    needs = setting("MODLIBS").split()
    # Debian 13's archive needs another from CPython's build folder, which no package has.
    is_partial = any(word.endswith(".a") and not os.path.isabs(word) for word in needs)
    if archive.exists() and not (has_shared and (runs_shared or is_partial)):
        built_in = " ".join(word for word in needs if word.startswith(("-l", "-L")))
        # Extension modules find the API in the executable, so all of it must be there.
        whole = f"-Wl,--export-dynamic -Wl,--whole-archive {archive} -Wl,--no-whole-archive"
        return f"-no-pie {whole} {built_in} {libraries}"
    if not has_shared:
        sys.exit(f"{sys.executable} has no lib{name} to embed; on Debian or Ubuntu, install lib{name}-dev")
    return f"-pie {folder}/lib{name}.so -Wl,-rpath,{folder} {libraries}"


def main() -> None:
    if not (3, 11) <= sys.version_info[:2] <= (3, 14) or setting("Py_GIL_DISABLED"):
        sys.exit(
            f"cellkeep needs CPython 3.11 to 3.14 with the GIL, not {sys.version}; "
            "choose one with make PYTHON=..."
        )
    executable = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    print(f"PYTHON_EXECUTABLE := {executable}")
    print(f"PYTHON_CFLAGS := -isystem {setting('INCLUDEPY')} -DPYTHON_EXECUTABLE='\"{executable}\"'")
    print(f"PYTHON_LIBS := {link_flags()}")


if __name__ == "__main__":
    main()
