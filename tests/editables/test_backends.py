"""Editable installs, as the real build backends make them. All are in one virtualenv."""

import json
import shutil
import subprocess
import sys

import pytest

from support import CELLKEEP
from support.hosts import Host
from support.rpc import Server

TOOLS = "editables flit flit_core hatchling pdm-backend poetry-core setuptools uv uv_build"
SETUPTOOLS = "setuptools.build_meta"
# Each project's backend, its package's folder, the end of its pyproject.toml, and more arguments for pip.
PROJECTS = {
    "setuptools_flat": (SETUPTOOLS, "setuptools_flat", "[tool.setuptools]\npackages = ['setuptools_flat']"),
    "setuptools_src": (SETUPTOOLS, "src/setuptools_src", ""),
    "setuptools_strict": (SETUPTOOLS, "src/setuptools_strict", "", "-Ceditable_mode=strict"),
    "setuptools_renamed": (SETUPTOOLS, "lib", "[tool.setuptools.package-dir]\nsetuptools_renamed = 'lib'"),
    "space.inner": (SETUPTOOLS, "space/inner", "[tool.setuptools]\npackages = ['space.inner']"),
    "setuptools_module": (SETUPTOOLS, None, "[tool.setuptools]\npy-modules = ['setuptools_module']"),
    "hatch_flat": ("hatchling.build", "hatch_flat", ""),
    "hatch_exact": ("hatchling.build", "hatch_exact", "[tool.hatch.build]\ndev-mode-exact = true"),
    "flit_module": ("flit_core.buildapi", None, ""),
    "flit_link": ("flit_core.buildapi", "flit_link", ""),
    "poetry_flat": ("poetry.core.masonry.api", "poetry_flat", ""),
    "pdm_flat": ("pdm.backend", "pdm_flat", ""),
    "pdm_hook": ("pdm.backend", "pdm_hook", "[tool.pdm.build]\neditable-backend = 'editables'"),
    "uv_src": ("uv_build", "src/uv_src", ""),
}
PRIVATE = ".env", ".git/config", "data/customers.csv"
SOURCE = "class Thing: pass\ndef answer(): return {}\n"


def source_file(root, name):
    folder = PROJECTS[name][1]
    return root / name / (f"{folder}/__init__.py" if folder else f"{name}.py")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install(root, name, version="1"):
    backend, _, settings, *options = PROJECTS[name]
    write(
        root / name / "pyproject.toml",
        f"[build-system]\nrequires = []\nbuild-backend = '{backend}'\n"
        f"[project]\nname = '{name}'\nversion = '{version}'\ndescription = 'A sample'\n{settings}",
    )
    commands = root / "venv/bin"
    if name == "flit_link":
        command = "flit", "install", "--symlink", "--deps", "none"
    elif name.startswith("uv"):
        command = "uv", "pip", "install", "-q", "--offline", "--no-cache", "--no-build-isolation", "-e", "."
    else:
        command = "pip", "install", "-q", "--no-deps", "--no-build-isolation", "-e", ".", *options
    environment = {"PATH": f"{commands}:/usr/bin:/bin", "VIRTUAL_ENV": commands.parent}
    environment |= {"FLIT_ROOT_INSTALL": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    subprocess.run(command, cwd=root / name, env=environment, check=True)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("projects").resolve()
    subprocess.run([sys.executable, "-m", "venv", root / "venv"], check=True)
    subprocess.run([root / "venv/bin/pip", "install", "-qU", "pip", *TOOLS.split()], check=True)
    for name in PROJECTS:
        write(source_file(root, name), SOURCE.format(1))
        for private in PRIVATE:
            write(root / name / private, "secret")
        install(root, name)
    yield root
    shutil.rmtree(root)


@pytest.fixture(scope="module", params=["namespaces", "landlock"])
def server(request, root, tmp_path_factory):
    if obstacle := Host("any", tier=request.param).obstacle:
        pytest.skip(obstacle)
    with Server(
        tmp_path_factory.mktemp("store"), "--venv", root / "venv", "--isolation", request.param
    ) as server:
        yield server


def run_command(root, store, code):
    options = "--json", "--store", store, "--venv", root / "venv", "--session", "one"
    result = json.loads(subprocess.check_output([CELLKEEP, "run", *options, "-c", code]))
    assert (result["error"], result["lost"], result["warnings"]) == (None, [], [])
    return result["value"]


@pytest.mark.parametrize("name", PROJECTS)
def test_a_restore_imports_it_as_a_library(root, store, name):
    """A module of the session's own would be restored as it was, and would not show the edit."""
    source_file(root, name).write_text(SOURCE.format(1))
    assert run_command(root, store, f"import {name}; thing = {name}.Thing(); {name}.answer()") == 1
    source_file(root, name).write_text(SOURCE.format(22))
    assert run_command(root, store, f"[{name}.answer(), type(thing) is {name}.Thing]") == [22, True]


@pytest.mark.parametrize("name", ["setuptools_flat", "space.inner"])
def test_a_session_outlives_a_new_install_of_the_project(root, store, name):
    """The hook's module is named after the version."""
    run_command(root, store, f"import {name}; thing = {name}.Thing()")
    install(root, name, "1.0.1")
    options = "--store", store, "--venv", root / "venv", "--session", "one"
    done = subprocess.run(
        [CELLKEEP, "run", "--json", *options, "-c", f"type(thing) is {name}.Thing"], capture_output=True
    )
    result = json.loads(done.stdout)
    assert (result["value"], result["lost"]) == (True, [])
    assert b"finder" not in done.stdout + done.stderr


@pytest.mark.parametrize("name", PROJECTS)
def test_only_the_package_can_be_read(root, server, name):
    paths = [str(source_file(root, name)), *(str(root / name / private) for private in PRIVATE)]
    code = f"""
def can_read(path):
    try:
        return bool(open(path).read())
    except OSError:
        return False
readable = list(map(can_read, {paths}))
"""
    exec(code, unconfined := {})
    assert unconfined["readable"] == [True] * 4
    assert server.open().value(code + "readable") == [True, False, False, False]


def test_a_child_process_imports_them_all(server):
    result = server.open().call("exec", argv=["python", "-c", f"import {', '.join(PROJECTS)}"])
    assert (result["status"], result["stderr"]) == ("ok", "")


@pytest.mark.parametrize("name", PROJECTS)
def test_discovery_finds_it(root, server, name):
    found = server.call("resolve", ref=f"{name}:answer")
    assert found["kind"] == "installed"
    assert source_file(root, name).samefile(found["origin"])
    assert server.open().call("call", ref=f"{name}:Thing")["status"] == "ok"
