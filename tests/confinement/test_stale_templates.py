"""A template is replaced when the paths that it shows, or the packages that it found, are."""

import shutil
import sys

import pytest

from support.processes import descendants
from support.rpc import RpcError, refusal
from support.waiting import wait_until

PACKAGES = "lib/python{}.{}/site-packages".format(*sys.version_info)


def make_venv(venv, edition):
    (venv / PACKAGES).mkdir(parents=True)
    (venv / "pyvenv.cfg").touch()
    (venv / PACKAGES / "shop.py").write_text(f"class Cart:\n    edition = {edition}")
    return venv


def templates(server):
    return {process.pid for process in descendants(server.process.pid) if process.depth == 2}


def rebuild(venv):
    shutil.rmtree(venv.resolve())
    make_venv(venv.resolve(), 22)


def rename_over(venv):
    real = venv.resolve()
    real.rename(real.with_name("old"))
    make_venv(real.with_name("new"), 22).rename(real)


def repoint(venv):
    venv.unlink()
    venv.symlink_to(make_venv(venv.with_name("new"), 22))


def upgrade(venv):
    (venv / PACKAGES / "shop.py").unlink()
    (venv / PACKAGES / "shop.py").write_text("class Cart:\n    edition = 22")


@pytest.mark.parametrize("replace", [rebuild, rename_over, repoint, upgrade])
def test_sessions_wake_into_the_new_virtualenv(site, replace):
    venv = site.new_folder() / "venv"
    venv.symlink_to(make_venv(venv.with_name("first"), 1))
    with site.serve("--venv", venv, "--preload", "shop") as server:
        asleep, awake = server.open(), server.open(temporary=True)
        for session in asleep, awake:
            assert session.value("import shop; cart = shop.Cart(); cart.edition") == 1
        asleep.restart()
        stale = templates(server)
        replace(venv)
        result = asleep.run("cart.edition")
        assert (result["value"], result["lost"], result["warnings"]) == (22, [], [])
        assert [server.open().value("import shop; shop.Cart.edition") for _ in range(4)] == [22] * 4
        assert awake.value("cart.edition") == 1
        awake.call("close")
        wait_until(lambda: not stale & templates(server))


def test_nothing_wakes_while_the_virtualenv_is_missing(site):
    venv = make_venv(site.new_folder() / "venv", 1)
    with site.serve("--venv", venv) as server:
        session = server.open()
        session.value("import shop; cart = shop.Cart()")
        session.restart()
        shutil.rmtree(venv)
        assert f"{venv} is not a virtualenv" in refusal(session.run, "cart.edition").message
        make_venv(venv, 22)

        def edition():
            try:
                return session.value("cart.edition")
            except RpcError:
                return None

        assert wait_until(edition) == 22


def test_a_read_only_path_is_followed_and_its_contents_start_no_template(site):
    folder, table = site.new_folder(), site.new_folder() / "table"
    table.write_text("old")
    with site.serve("--ro-bind", folder, "--ro-bind", table) as server:
        assert server.open().value(f"open('{table}').read()") == "old"
        first = templates(server)
        (folder / "added").write_text("added")
        assert server.open().value(f"open('{folder}/added').read()") == "added"
        assert templates(server) == first
        table.with_name("next").write_text("new")
        table.with_name("next").rename(table)
        assert server.open().value(f"open('{table}').read()") == "new"


def test_a_package_installed_beside_a_running_session_has_its_version_noted(site):
    venv = make_venv(site.new_folder() / "venv", 1)
    packages = venv / PACKAGES
    with site.serve("--venv", venv) as server:
        session = server.open()
        session.value("import shop")
        (packages / "late.py").touch()
        (packages / "late-1.0.dist-info").mkdir()
        session.value("import importlib; importlib.invalidate_caches(); import late")
        session.restart()
        (packages / "late-1.0.dist-info").rename(packages / "late-2.0.dist-info")
        assert session.run("1")["warnings"] == [
            "the snapshot was made with late 1.0, and is restored with late 2.0"
        ]
