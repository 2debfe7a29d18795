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
        # It is left to the link to fail, because a wheel needs no library.
        return (
            f"$(error {sys.executable} has no lib{name} to embed. On Debian or Ubuntu, install "
            f"lib{name}-dev. Or run pip install . with that Python, which needs no such library)"
        )
    return f"-pie {folder}/lib{name}.so -Wl,-rpath,{folder} {libraries}"


def check_interpreter() -> None:
    if sys.implementation.name != "cpython" or not (3, 11) <= sys.version_info[:2] <= (3, 15):
        fault = f"{sys.implementation.name} {sys.version.split()[0]}"
    elif setting("Py_GIL_DISABLED"):
        fault = "a free-threaded build"
    elif hasattr(sys, "gettotalrefcount"):
        fault = "a debug build"
    else:
        return
    sys.exit(
        f"cellkeep needs a release build of CPython 3.11 to 3.15 with the GIL, and {sys.executable} is "
        f"{fault}; choose another with make PYTHON=..."
    )


def main() -> None:
    check_interpreter()
    executable = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    libraries = link_flags()
    flags = f"-isystem {setting('INCLUDEPY')} -DPYTHON_EXECUTABLE='\"{executable}\"'"
    if "--whole-archive" in libraries:
        # An upgrade of the installation will not reach this copy of the interpreter.
        flags += f" -DPYTHON_STAMP={int(os.stat(executable).st_mtime)}"
    print(f"PYTHON_EXECUTABLE := {executable}")
    print(f"PYTHON_CFLAGS := {flags}")
    print(f"PYTHON_LIBS = {libraries}")


if __name__ == "__main__":
    main()
