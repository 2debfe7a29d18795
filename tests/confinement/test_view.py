"""What the operator shows is there, at the path that was given, and nothing beside it is."""

import os
import subprocess
import sys
import sysconfig

import pytest

from support.rpc import RpcError


def own(site, path, mode):
    path.chmod(mode)
    site.host.give(path)
    return path


def read(site, path, *options):
    return site.cellkeep("run", "-c", f"print(open({str(path)!r}).read())", *options)


def test_a_path_through_links(site):
    top = site.new_folder()
    (top / "real/inner").mkdir(parents=True)
    (top / "real/inner/data").write_text("shown")
    (top / "real/beside").write_text("hidden")
    (top / "absolute").symlink_to(top / "relative")
    (top / "relative").symlink_to("real/../real")
    given = top / "absolute/inner"
    assert read(site, given / "data", "--ro-bind", given).stdout == "shown\n"
    assert read(site, top / "real/beside", "--ro-bind", given).returncode == 1


def test_a_single_file(site):
    path = site.new_folder() / "data"
    path.write_text("shown")
    assert read(site, path, "--ro-bind", path).stdout == "shown\n"


def test_a_private_folder_in_a_private_folder(site):
    inner = own(site, site.new_folder(), 0o700) / "inner"
    inner.mkdir()
    (inner / "data").write_text("shown")
    own(site, inner / "data", 0o600)
    done = read(site, inner / "data", "--ro-bind", own(site, inner, 0o700))
    if site.tier == "uid":
        assert done.returncode != 0
        assert f"cannot read {inner}" in done.stderr
    else:
        assert done.stdout == "shown\n", done.stderr


def test_a_virtualenv_under_tmp_survives_a_snapshot(site):
    venv = site.new_folder() / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (venv / f"lib/python{sysconfig.get_python_version()}/site-packages/extra.py").write_text("answer = 42")
    with site.serve("--venv", venv) as server:
        session = server.open("kept")
        result = session.run("import extra, pathlib; pathlib.Path.home().joinpath('note').write_text('kept')")
        assert (result["status"], result["lost"]) == ("ok", [])
        session.restart()
        assert session.value("[extra.answer, pathlib.Path.home().joinpath('note').read_text()]") == [
            42,
            "kept",
        ]


def test_a_missing_path_is_named(site):
    for option in "--ro-bind", "--venv":
        done = site.cellkeep("run", "-c", "print('ran')", option, site.folder / "absent")
        assert (done.returncode, done.stdout) == (2, "")
        assert str(site.folder / "absent") in done.stderr


def test_the_whole_host_cannot_be_shown(site):
    done = site.cellkeep("run", "-c", "print('ran')", "--ro-bind", "/")
    assert (done.returncode, done.stdout) == (2, "")


def test_the_store_is_hidden_in_a_shown_folder(site):
    top = site.new_folder()
    (top / "data").write_text("shown")
    with site.serve("--ro-bind", top, store=top / "state/store") as server:
        session = server.open("kept")
        assert session.value(f"open('{top}/data').read()") == "shown"
        stored = sorted(path for path in (top / "state/store").iterdir() if path.is_file())
        assert stored
        for path in stored:
            for opened in path, path.parent, path.parent.parent:
                opened.chmod(0o755)
            assert session.run(f"open('{path}', 'rb')")["status"] == "error"
    # Nor is it shown by a command that does not use it.
    options = ["--ro-bind", top, "--store", top / "state/store"]
    assert site.cellkeep("run", "-c", f"open('{top}/data')", *options).returncode == 0
    assert site.cellkeep("run", "-c", f"open('{stored[0]}')", *options).returncode == 1


def test_sessions_never_see_search_paths(site):
    top = own(site, site.new_folder(), 0o755 if site.tier == "uid" else 0o700)
    (top / "tool.py").write_text("def answer(): return 42")
    (top / "key").write_text("secret")
    with site.serve() as server:
        assert server.call("resolve", ref="tool:answer", paths=[str(top)])["origin"] == str(top / "tool.py")
        # More than wait ready, so that some are forked after the discovery worker was.
        for _ in range(6):
            assert server.open(temporary=True).run(f"open('{top}/key')")["status"] == "error"
        with pytest.raises(RpcError, match=f"not_found.*{top}/absent"):
            server.call("resolve", ref="tool:answer", paths=[os.path.join(top, "absent")])


def test_a_sessions_own_read_only_path_is_shown_to_it_alone(site):
    folder = site.new_folder()
    (folder / "rows").write_text("iris")
    read = f"open('{folder}/rows').read()"
    with site.serve() as server:
        session = server.open("own", ro_bind=[str(folder)])
        assert session.value(read) == "iris"
        for change in f"open('{folder}/rows', 'a')", f"open('{folder}/new', 'w')":
            assert session.run(change)["error"]["type"] in ("OSError", "PermissionError")
        assert server.open("other").run(read)["error"]["type"] in ("FileNotFoundError", "PermissionError")
        session.restart()
        assert session.value(read) == "iris"
