import io
import os
import random

import pytest

import cellkeep


def tree(top):
    return {
        str(p.relative_to(top)): p.is_file() and (p.read_bytes(), os.access(p, os.X_OK))
        for p in top.rglob("*")
    }


@pytest.fixture
def project(tmp_path):
    top = tmp_path / "project"
    (top / "a/empty").mkdir(parents=True)
    (top / "a/nothing").touch()
    (top / os.fsdecode(b"odd \xff\n")).write_bytes(b"\0\1")
    (top / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (top / "run.sh").chmod(0o755)
    return top


def test_the_four_methods(session):
    assert session.write_file("a/b.txt", "héllo").generation == 1
    session.write_file("a/b.txt", b"J", offset=0)
    assert session.read_file("a/b.txt") == "Jéllo".encode()
    assert session.read_file("a/b.txt", offset=3, length=2) == b"ll"
    assert session.read_file("a/b.txt", offset=99) == b""
    assert [(f.path, f.type, f.size) for f in session.list_files()] == [
        ("a", "directory", 0),
        ("a/b.txt", "file", 6),
    ]
    session.write_file("a/b.txt", b"")
    assert session.read_file("a/b.txt") == b""
    assert session.remove_file("a").state == "saved"
    assert session.list_files() == []


def test_a_change_that_is_not_saved_says_why(supervisor, project):
    session = supervisor.open(limits={"memory": 96 << 20})
    assert session.write_file("note", "x") == cellkeep.Changed("saved", 1, [])
    session.run("class Copied(bytearray):\n    def __reduce_ex__(self, _): return Copied, (bytes(self),)")
    session.run("big = Copied(60 << 20)")
    for changed in session.write_file("note", "y"), session.remove_file("note"), session.upload(project):
        (warning,) = changed.warnings
        assert changed.state == "kept" and "ran out of memory" in warning
    assert session.run("del big").state == "saved"


def test_a_200_mb_file_goes_in_and_out_unchanged(supervisor):
    data = (random.Random(0).randbytes(1_000_003) * 200)[:200_000_000]
    session = supervisor.open()
    session.write_file("big", data)
    session.close()
    assert session.read_file("big") == data


def test_a_folder_goes_in_and_out_in_one_generation(session, project, tmp_path):
    assert session.upload(project, "in/here").generation == 1
    assert session.exec(["in/here/run.sh"]).stdout == "ran\n"
    assert len(session.download("in/here", tmp_path / "back")) == 3
    assert tree(tmp_path / "back") == tree(project)


def test_a_single_file_in_pieces_replaces_its_namesake(session, tmp_path, monkeypatch):
    monkeypatch.setattr(cellkeep._files, "PIECE", 1000)
    (tmp_path / "data").write_bytes(data := os.urandom(3500))
    session.write_file("data", bytes(9000))
    session.upload(tmp_path / "data")
    assert session.download("./data", tmp_path / "copy") == [tmp_path / "copy"]
    assert (tmp_path / "copy").read_bytes() == data


def test_a_text_file_in_pieces_arrives_whole(session, monkeypatch):
    monkeypatch.setattr(cellkeep._files, "PIECE", 4)
    session.write_file("text", io.StringIO("déjà vu, naïve"))
    assert session.read_file("text").decode() == "déjà vu, naïve"


def test_a_file_goes_into_a_target_that_is_a_folder(session, project, tmp_path):
    for target in ".", "bin/":
        session.upload(project / "run.sh", target)
    assert [file.path for file in session.list_files() if file.type == "file"] == ["bin/run.sh", "run.sh"]
    assert session.download("bin/run.sh", tmp_path) == [tmp_path / "run.sh"]
    assert session.download("run.sh", f"{tmp_path}/new/") == [tmp_path / "new/run.sh"]


def test_a_path_may_start_as_the_sessions_code_sees_it(session, project, tmp_path):
    workspace = session.run("import os; os.getcwd()").value
    session.upload(project, f"{workspace}/in")
    session.download(f"{workspace}/in", tmp_path / "back")
    assert tree(tmp_path / "back") == tree(project)


def test_a_wrong_source_or_target_is_named(session, tmp_path):
    with pytest.raises(TypeError, match="contents or an open file, not PosixPath"):
        session.write_file("a", tmp_path)
    with pytest.raises(IsADirectoryError) as refusal:
        session.export(tmp_path)
    assert refusal.value.filename == str(tmp_path)


def test_upload_keeps_inner_links_and_refuses_the_rest(session, project, tmp_path):
    (tmp_path / "secret").write_text("key")
    (project / "a/inner").symlink_to(project / "run.sh")
    (project / "outer").symlink_to("../secret")
    with pytest.raises(cellkeep.UnsafePath, match="outer is a link that leads out"):
        session.upload(project)
    with pytest.raises(cellkeep.UnsafePath):
        session.upload(project / "run.sh", "../run.sh")
    assert session.list_files() == []
    session.upload(project, "skipped", skip_links=True)
    assert [file.path for file in session.list_files() if file.type == "symlink"] == []
    (project / "outer").unlink()
    session.upload(project)
    assert session.exec(["a/inner"]).stdout == "ran\n"


def test_a_full_workspace_is_reported(supervisor, tmp_path):
    (tmp_path / "data").write_bytes(bytes(3 << 20))
    with pytest.raises(cellkeep.FileError, match="No space left"):
        supervisor.open(limits={"disk": 1 << 20}).upload(tmp_path / "data")


def test_download_makes_no_link_and_follows_none_out(session, tmp_path):
    session.run("import os\nos.symlink('..', 'up')")
    session.write_file("sub/file", "x")
    with pytest.raises(cellkeep.UnsafePath, match="'up' is a link"):
        session.download(".", tmp_path / "out")
    assert session.download(".", tmp_path / "out", skip_links=True) == [tmp_path / "out/sub/file"]

    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "trap").mkdir()
    (tmp_path / "trap/sub").symlink_to("../elsewhere")
    with pytest.raises(cellkeep.UnsafePath, match="through a link"):
        session.download(".", tmp_path / "trap", skip_links=True)
    assert list((tmp_path / "elsewhere").iterdir()) == []


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{top}/escaped", "a\0b"])
def test_download_refuses_a_forged_name(impostor, tmp_path, name):
    files = [
        {"path": path, "type": "file", "size": 1, "mode": 0} for path in ("fine", name.format(top=tmp_path))
    ]
    impostor.methods["list_files"] = lambda number, _: impostor.reply(number, {"files": files})
    impostor.methods["read_file"] = lambda number, _: impostor.reply(number, {"size": 1, "data": b"x"})
    with pytest.raises(cellkeep.UnsafePath):
        impostor.session.download(".", tmp_path / "out")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_sparse_file_cannot_fill_the_host(supervisor, tmp_path):
    session = supervisor.open(temporary=True)
    session.run("with open('hole', 'wb') as file: file.truncate(100 << 20)").check()
    with pytest.raises(cellkeep.TooLarge, match="max_bytes"):
        session.read_file("hole", max_bytes=1 << 20)
    with pytest.raises(cellkeep.TooLarge, match="max_bytes"):
        session.download(".", tmp_path / "out", max_bytes=1 << 20)


@pytest.mark.parametrize("mode", ["300", "600"])
def test_a_folder_that_cannot_be_read_is_not_listed_as_empty(session, mode):
    session.exec(["mkdir", "-m", mode, "closed"]).check()
    with pytest.raises(cellkeep.FileError) as raised:
        session.list_files("closed")
    assert raised.value.errno == "EACCES"
    assert [info.path for info in session.list_files()] == ["closed"]
