"""Folders in pieces: over HTTP as one body, and over RPC with a cursor."""

import http.client
import io
import subprocess
import tarfile

import pytest

from support.rpc import refusal


def archive_of(size):
    member = tarfile.TarInfo("big")
    member.size = size
    return member.tobuf() + b"x" * size + bytes(1024)


def test_curl_is_all_that_it_takes_past_the_size_of_a_message(listen, tmp_path):
    listener = listen()
    listener.request("POST", "/v1/sessions", {"session": "a", "temporary": True})
    (tmp_path / "in.tar").write_bytes(archive_of(66 << 20))
    curl = ["curl", "-fsS", "--noproxy", "*", f"http://127.0.0.1:{listener.port}/v1/sessions/a/folder?path=7"]
    assert b'"state"' in subprocess.check_output([*curl, "--data-binary", "@in.tar"], cwd=tmp_path)
    subprocess.run([*curl, "-o", "out.tar"], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "out.tar") as back:
        assert back.extractfile("big").read() == b"x" * (66 << 20)


def test_a_refusal_reaches_a_client_that_is_still_sending(listen):
    listener = listen()
    listener.request("POST", "/v1/sessions", {"session": "a", "limits": {"disk": 5 << 20}})
    reply = listener.request("PUT", "/v1/sessions/a/folder", archive_of(20 << 20))
    assert (reply.status, reply.code, reply.json["error"]["errno"]) == (422, "limit_exceeded", "ENOSPC")
    from_a_page = {"Origin": "http://localhost:1", "Content-Type": "text/plain"}
    assert listener.request("POST", "/v1/sessions/a/folder", archive_of(0), headers=from_a_page).status == 403
    packed = listener.request("GET", "/v1/sessions/a/folder?gzip=true").body
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r:gz") as back:
        assert back.getnames() == ["."]


def test_a_download_that_is_overtaken_by_a_change_breaks(listen):
    listener = listen()
    listener.request("POST", "/v1/sessions", {"session": "a", "temporary": True})
    listener.request("POST", "/v1/sessions/a/run", {"code": "open('big', 'w').truncate(200 << 20)"})
    assert listener.request("HEAD", "/v1/sessions/a/folder").status == 200
    left, overtaken = listener.http(), listener.http()
    for link in left, overtaken:
        link.request("GET", "/v1/sessions/a/folder")
        reply = link.getresponse()
        if link is left:
            reply.close()
            link.close()
    assert listener.request("DELETE", "/v1/sessions/a/file?path=big").status == 200
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        reply.read()
    overtaken.close()


def test_a_jobs_end_spares_a_download_and_is_named_when_it_ends_an_upload(listen):
    with listen().connect() as client:
        session = client.open("a")
        session.value("open('big', 'w').truncate(6 << 20)")
        job = session.call("start", argv=["cat"])["job"]
        download = session.call("read_folder")
        upload = session.call("write_folder", data=archive_of(4096)[:2000], more=True)
        session.call("job_signal", job=job, signal=9)
        assert not session.call("job_read", job=job, wait=30)["running"]
        session.call("snapshot")
        assert "job ends" in refusal(session.call, "write_folder", data=b"", cursor=upload["cursor"]).message
        rest = session.call("read_folder", cursor=download["cursor"])
        with tarfile.open(fileobj=io.BytesIO(download["data"] + rest["data"])) as archive:
            assert archive.getnames() == [".", "big"]


def test_a_page_image_gives_way_to_a_download(listen):
    with listen().connect() as client:
        session = client.open("a", exact="always")
        session.value("open('big', 'w').truncate(6 << 20)")
        download = session.call("read_folder")
        session.call("snapshot")
        assert session.call("read_folder", cursor=download["cursor"])["cursor"] is None


def test_nothing_meets_half_an_upload(listen):
    data = archive_of(4096)
    with listen().connect() as client:
        session = client.open("a")
        for method, params in [
            ("run", {"code": "import os; assert os.listdir() == []"}),
            ("snapshot", {}),
            ("close", {}),
            ("write_folder", {"data": data[:2000], "more": True}),
        ]:
            cursor = session.call("write_folder", data=data[:2000], more=True)["cursor"]
            assert session.call("list_files")["files"] == []
            cursor = session.call("write_folder", data=b"", cursor=cursor, more=True)["cursor"]
            assert session.call(method, **params).get("status", "ok") == "ok"
            assert (
                "begin again"
                in refusal(session.call, "write_folder", data=data[2000:], cursor=cursor).message
            )
        session.call("close")
        assert session.value("os.listdir()") == []
