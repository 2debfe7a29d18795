"""What .pth files bring in. `make test-editables` tries the real build backends."""

import subprocess

from support import CELLKEEP
from support.libraries import Libraries


def test_a_session_sees_a_projects_packages_and_no_other_file(tmp_path, store, tree):
    importable = "shop/__init__.py", "shop/prices.csv", "tool.py", "space/inner/part.py"
    private = "pyproject.toml", ".env", ".git/hooks/check.py", "data/customers.csv"
    project = tree(dict.fromkeys(importable + private, ""))
    libraries = Libraries(tmp_path, store)
    (libraries.packages / "shop.pth").write_text(str(project))
    code = (
        "import os, shop, space.inner.part, tool\n"
        f"[name for name in {importable + private} if os.path.exists('{project}/' + name)]"
    )
    with libraries.server() as server:
        assert server.open().value(code) == list(importable)
    with libraries.server("--ro-bind", project) as server:
        assert server.open().value(code) == list(importable + private)


def test_hooks_that_have_run_are_run_again_by_the_restore_of_a_single_command(tmp_path, store):
    libraries = Libraries(tmp_path, store)
    (libraries.packages / "mark.pth").write_text("import builtins; builtins.marked = True\n")
    command = CELLKEEP, "run", "--store", store, "--venv", libraries.venv, "--session", "s", "-c"
    cells = "open('own.py', 'w').close(); import importlib, own", "marked, importlib.reload(own) is own"
    assert [subprocess.check_output([*command, cell]) for cell in cells] == [b"", b"(True, True)\n"]
