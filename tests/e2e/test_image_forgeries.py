"""A page image is the word of a worker, which may have damaged or forged it."""

import os

import pytest

from support.images import CRASH, FOOTER_SIZE, HIDDEN, REVEAL, exact_fork, fork, layers_of, needs_images
from support.rpc import Server
from support.waiting import wait_until

pytestmark = needs_images


def test_nobody_can_change_a_layer(server, exact):
    exact.value("x = 1")
    [layer] = layers_of(server.process)
    with open(layer, "r+b", buffering=0) as file, pytest.raises(PermissionError):
        file.write(b"x")


def test_a_layer_whose_attributes_have_changed_is_dropped_when_its_worker_ends(server, exact):
    exact.value("x = 1")
    [layer] = layers_of(server.process)
    copy = exact_fork(exact)
    sealed = os.stat(layer).st_ctime_ns
    wait_until(lambda: os.utime(layer) or os.stat(layer).st_ctime_ns != sealed)
    copy.call("close")
    assert layers_of(server.process) == []


# The session answers the requests of its own worker: a run, its save, and then the request for an image.
FORGER = """
import os, socket
channel = socket.socket(fileno=500)
def send(kind, payload): channel.sendall(bytes([kind]) + len(payload).to_bytes(4, "big") + payload)
send(3, b"\\x80")
for start in range(0, len(snapshot), 1 << 16): send(5, snapshot[start : start + (1 << 16)])
send(3, b"\\x80")
channel.recv(4096)
for start in range(0, len(image), 1 << 16): send(5, image[start : start + (1 << 16)])
send(3, b"\\x81\\xa7is_base\\xc3")
channel.recv(4096)
"""
DAMAGE = {
    "nothing": lambda image: b"",
    "cut short": lambda image: image[:-1],
    "its tables": lambda image: image[:-9000] + bytes(8000) + image[-1000:],
    "its pages": lambda image: bytes(len(image) * 3 // 4) + image[len(image) * 3 // 4 :],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_image_falls_back(server, exact, damage):
    exact.value(f"x = 'saved'; {HIDDEN}")
    [layer] = layers_of(server.process)
    with open(layer, "rb") as file:
        inputs = {"image": DAMAGE[damage](file.read()), "snapshot": exact.call("export")["data"]}
    forger = server.open("forger", exact="always")
    assert forger.run(FORGER, inputs=inputs)["state"] == "saved"
    copy, reply = fork(forger)
    assert reply["restored_from"] == "snapshot" and "could not be used" in reply["warnings"][0]
    assert copy.value("x") == "saved"
    assert exact_fork(exact).value(REVEAL) == b"hidden"


def test_an_image_that_claims_its_template_has_ended_takes_no_other_with_it(server, exact):
    exact.value(HIDDEN)
    inputs = {"snapshot": exact.call("export")["data"], "image": bytes(FOOTER_SIZE)}
    forger = server.open("forger", exact="always")
    forger.run(FORGER, inputs=inputs)
    assert "template has ended" in fork(forger)[1]["warnings"][0]
    exact.run(CRASH)
    assert exact.run(REVEAL)["restored_from"] == "image"


# The session answers two runs. Its second snapshot repeats the 500 chunks of its first.
MANY_CHUNKS = """
import socket
channel = socket.socket(fileno=500)
for frames, mib in ([(5, b"x")] * 500, 0), ([(7, b"\\x92\\x00\\xcd\\x01\\xf4")] * repeats, 15):
    image = [(5, bytes(1 << 16))] * 16 * mib + [(3, b"\\x81\\xa7is_base\\xc3")]
    for reply in [(3, b"\\x80"), *frames, (3, b"\\x80")], image:
        for kind, payload in reply:
            channel.sendall(bytes([kind]) + len(payload).to_bytes(4, "big") + payload)
        channel.recv(4096)
"""


@pytest.mark.parametrize("repeats, fits", [(1, True), (200, False)])
def test_the_budget_counts_an_images_list_of_chunks(store, tmp_path, repeats, fits):
    (tmp_path / "ini").write_text("[server]\nimage_budget = 16M\n")
    with Server(store, "--config", tmp_path / "ini") as server:
        session = server.open(exact="always")
        assert session.run(MANY_CHUNKS, inputs={"repeats": repeats})["warnings"] == []
        result = session.run("pass")
        assert (result["state"], "image_budget" in "".join(result["warnings"])) == ("saved", not fits)
        assert (15 << 20 in map(os.path.getsize, layers_of(server.process))) == fits
