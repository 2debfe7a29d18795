"""What MCP's revisions and models' endpoints ask of `cellkeep mcp`."""

import base64
import io
import json
import random
import re
import subprocess
import sys

import pytest
from mcp_types.methods import validate_server_result
from PIL import Image

from support import CELLKEEP

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
MIB = 1 << 20


class Mcp:
    """Checks each result against the official package's models, which are generated from the schema."""

    def __init__(self, store, *options):
        command = [CELLKEEP, "mcp", "--store", store, "--timeout", "200", *options]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def send(self, message):
        text = message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", **message})
        self.process.stdin.write(f"{text}\n".encode())
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert len(line) < 5_000_000
        return json.loads(line)

    def ask(self, method, revision="2026-07-28", **params):
        params |= {"_meta": META} if revision == "2026-07-28" else {}
        result = self.send({"id": 1, "method": method, "params": params})["result"]
        validate_server_result(method, revision, result)
        return result

    def call(self, tool, **arguments):
        """The text, and the images as bytes."""
        text, *blocks = self.ask("tools/call", name=tool, arguments=arguments)["content"]
        images = [base64.b64decode(block["data"]) for block in blocks]
        for block, image in zip(blocks, map(decode, images), strict=True):
            assert (block["mimeType"], max(image.size) <= 2000) == (image.get_format_mimetype(), True)
        return text["text"], images

    def read(self, data, path="a.png"):
        self.call("write_file", path=path, content=base64.b64encode(data).decode(), base64=True)
        return self.call("read_file", path=path)


def decode(data):
    image = Image.open(io.BytesIO(data))
    image.load()
    return image


def encode(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def noise(side):
    return encode(Image.frombytes("RGB", (side, side), random.randbytes(3 * side * side)), compress_level=0)


@pytest.fixture(scope="module")
def mcp(tmp_path_factory):
    with Mcp(tmp_path_factory.mktemp("mcp") / "store", "--venv", sys.prefix) as running:
        yield running


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"])
def test_each_revision_gets_results_that_fit_its_schema_and_its_form_of_an_unknown_id(store, revision):
    with Mcp(store) as mcp:
        if revision == "2026-07-28":
            mcp.ask("server/discover")
        else:
            assert mcp.ask("initialize", revision, protocolVersion=revision)["protocolVersion"] == revision
        for tool in mcp.ask("tools/list", revision)["tools"]:
            assert mcp.ask("tools/call", revision, name=tool["name"])["content"][0]["text"].strip()
        for message in "{not json", "[]", {"id": None, "method": "tools/list"}:
            expected = "absent" if revision >= "2025-11-25" else None
            assert mcp.send(message).get("id", "absent") == expected


@pytest.mark.parametrize("bad_id", [None, 1.5, [1]])
def test_a_first_request_of_the_stateless_revision_gets_no_bad_id_back(store, bad_id):
    with Mcp(store) as mcp:
        reply = mcp.send({"id": bad_id, "method": "tools/list", "params": {"_meta": META}})
    assert (set(reply), reply["error"]["code"]) == ({"jsonrpc", "error"}, -32600)


def test_handles_keep_conversations_apart_and_outlive_the_process(store):
    with Mcp(store) as mcp:
        handles = [re.search(r"Pass (\S+) as", mcp.call("create_session")[0])[1] for _ in range(2)]
        for number, handle in enumerate(handles):
            mcp.call("run_python", code=f"x = {number}", session=handle)
        handles.append(re.search(r"\[session (\S+),", mcp.call("run_python", code="x = 2")[0])[1])
    with Mcp(store) as mcp:
        for number, handle in enumerate(handles):
            text, _ = mcp.call("run_python", code="x", session=handle)
            assert text == f"{number}\n[session {handle}, generation 2]\n"
        assert "the session was empty" in mcp.call("run_python", code="x", session=handles[0] + "0")[0]


def test_a_large_figure_is_shrunk(mcp):
    code = (
        "import matplotlib.pyplot as plt; plt.figure(figsize=(40, 2)).text(0, 0, 'wide ' * 100); plt.show()"
    )
    text, [image] = mcp.call("run_python", code=code, session="figure")
    assert "this is a copy, with 2000x" in text
    assert decode(image).convert("L").getextrema()[0] < 128


def test_the_pictures_of_a_reply_share_its_room(mcp):
    mcp.call("write_file", path="noise", content=base64.b64encode(noise(500)).decode(), base64=True)
    code = """
from _cellkeep_runtime import shown
shown().extend([{"image/png": open("noise", "rb").read()}] * 8)
class Rich:
    def _repr_html_(self): return ""
Rich()
"""
    text, images = mcp.call("run_python", code=code)
    assert (len(images), "[picture 1 has 500x500 pixels" in text) == (8, True)


def test_a_heavy_file_is_shrunk_and_its_session_is_left_as_it_was(mcp):
    data = noise(1100)
    text, [image] = mcp.read(data)
    assert len(data) > 3 * MIB and len(image) <= MIB
    assert f"has 1100x1100 pixels and {len(data)} bytes" in text
    code = "import os, sys; os.path.getsize('a.png'), 'PIL' in sys.modules"
    assert mcp.call("run_python", code=code)[0].startswith(f"({len(data)}, False)")


@pytest.mark.parametrize(
    ("mode", "kind", "colour", "grey"),
    [
        ("1", "PNG", 1, 255),
        ("I;16", "PNG", 100 * 257, 100),
        ("LA", "PNG", (100, 255), 100),
        ("L", "GIF", 100, 100),
        ("CMYK", "JPEG", (0, 0, 0, 155), 100),
    ],
)
def test_a_small_file_with_many_pixels_is_shrunk_whatever_its_name_and_mode(mcp, mode, kind, colour, grey):
    _, [image] = mcp.read(encode(Image.new(mode, (9000, 9), colour), kind), "nameless")
    assert decode(image).size == (2000, 2)
    assert decode(image).convert("L").getpixel((0, 0)) == pytest.approx(grey, abs=2)


def test_an_animation_gives_its_first_frame(mcp):
    first, second = (Image.new("L", (9, 9), grey) for grey in (50, 200))
    text, [image] = mcp.read(encode(first, "GIF", save_all=True, append_images=[second]))
    assert ("the first frame" in text, decode(image).convert("L").getpixel((0, 0))) == (True, 50)


def test_an_image_in_base64_is_shown(mcp):
    encoded = base64.b64encode(data := noise(9)).decode()
    code = f"class Rich:\n    def _repr_png_(self): return {encoded!r}\nRich()"
    assert mcp.call("run_python", code=code)[1] == [data]


def test_what_cannot_be_shown_is_explained(mcp):
    data = noise(99)
    for damaged in data[:8], data[:9999], data[:50] + data[9999:]:
        text, images = mcp.read(damaged)
        assert ("[picture 1 is not shown: it " in text, images) == (True, [])
    mcp.call("run_command", command="truncate -s 33M a.png")
    text, images = mcp.call("read_file", path="a.png")
    assert ("it is over 32 MiB" in text, images) == (True, [])
    mcp.call("run_command", command="rm a.png")


def test_a_picture_that_passes_the_memory_limit_costs_the_session_nothing(store):
    with Mcp(store, "--venv", sys.prefix, "--memory", "100M") as mcp:
        text, images = mcp.read(encode(Image.new("1", (9000, 9000))))
        assert (re.search(r"(not|no picture is) shown.*(?i:memory)", text) is not None, images) == (True, [])
        assert "a.png" in mcp.call("list_files")[0]


def test_without_pillow_a_picture_is_passed_on_only_if_it_fits(store, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    with Mcp(store, "--venv", tmp_path / "bare") as mcp:
        for kind in "PNG", "JPEG", "GIF":
            data = encode(Image.new("L", (2000, 9)), kind)
            assert mcp.read(data)[1] == [data]
            assert mcp.read(data[:-3])[1] == []
            text, images = mcp.read(encode(Image.new("L", (2001, 9)), kind))
            assert ("2001x9 pixels" in text, "Pillow is not installed" in text, images) == (True, True, [])


def test_a_blank_file_does_not_give_a_blank_block(mcp):
    assert "2 bytes of white space" in mcp.read(b" \n", "blank")[0]
