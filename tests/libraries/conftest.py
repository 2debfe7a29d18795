"""Servers whose sessions import from the virtualenv of heavy libraries."""

import contextlib
import functools
import os

import pytest

from support import ROOT
from support.rpc import Server


@pytest.fixture(scope="session")
def venv():
    path = os.path.abspath(os.environ.get("LIBRARIES_VENV", ROOT / "build/libraries"))
    if not os.path.exists(f"{path}/pyvenv.cfg"):
        pytest.skip(f"{path} is not a virtualenv: run `make test-libraries`, or set LIBRARIES_VENV")
    return path


@pytest.fixture(scope="session")
def options(venv):
    """For `cellkeep serve`."""
    return "--venv", venv, "--memory", "2G", "--timeout", "120"


@pytest.fixture(scope="session")
def start_server(options, tmp_path_factory):
    """A function that starts a server with some modules preloaded."""

    def start(*modules):
        preloads = [word for module in modules for word in ("--preload", module)]
        return Server(tmp_path_factory.mktemp("store"), *options, *preloads)

    return start


@pytest.fixture(scope="session")
def lasting_server(start_server):
    """A function that gives the one server with those preloads, which lasts until all tests have run."""
    with contextlib.ExitStack() as servers:
        yield functools.cache(lambda *modules: servers.enter_context(start_server(*modules)))
