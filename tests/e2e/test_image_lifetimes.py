"""When a page image is made, what it costs, and when it is dropped."""

import os
import signal

import pytest

from support.images import CRASH, HIDDEN, LARGE, REVEAL, exact_fork, fork, ids_of, layers_of, needs_images
from support.listening import Listener
from support.processes import descendants
from support.rpc import Server, refusal
from support.waiting import wait_until

pytestmark = needs_images


def test_auto_makes_images_only_where_they_pay(server):
    small, large, lossy = (server.open(name) for name in ("small", "large", "lossy"))
    small.value("x = 1")
    large.value(LARGE)
    assert fork(small)[1]["restored_from"] == "snapshot"
    large.call("history")  # which waits for any image that the run has left to make
    assert layers_of(server.process) == []

    exact_fork(large)
    large.value("data.append(1)")
    for source in ("snapshot", "image"):
        large.run(CRASH)
        assert large.run("pass")["restored_from"] == source

    lossy.value(HIDDEN)
    lossy.run(CRASH)
    assert lossy.value(REVEAL) == b"hidden"
    lossy.call("close")
    assert lossy.call("open")["restored_from"] == "snapshot"


def test_auto_does_not_bring_back_a_runaway_thread_for_ever(session):
    session.value(
        "import os, threading; go = threading.Event(); x = 1\n"
        "threading.Thread(target=lambda: (go.wait(), os.abort())).start()"
    )
    results = [session.run("go.set(); [t.join() for t in threading.enumerate()[1:]]; x") for _ in range(3)]
    assert [(result["status"], result.get("restored_from")) for result in results] == [
        ("crashed", None),
        ("crashed", "image"),
        ("ok", "snapshot"),
    ]


def test_a_later_image_has_only_the_pages_that_changed(server, exact):
    exact.value("data = bytearray(__import__('random').randbytes(16 << 20))")
    exact.value("data[0] ^= 1")
    small, large = sorted(map(os.path.getsize, layers_of(server.process)))
    assert small < 4 << 20 and large > 16 << 20


def test_forks_share_pages_until_they_write(exact):
    exact.value("data = __import__('random').randbytes(48 << 20)")
    assert exact_fork(exact).run("data.count(b'x')")["usage"]["memory"] < 24 << 20


def test_the_mode_is_the_profiles_unless_open_names_one_and_a_fork_inherits_it(store):
    with Server(store, "--exact", "never") as server:
        usual, named = server.open("usual"), server.open("named", exact="always")
        usual.value(HIDDEN)
        assert fork(usual)[1]["restored_from"] == "snapshot"
        named.value("x = 1")
        copy = exact_fork(named)
        copy.value("x = 2")
        copy.call("close")
        assert server.call("open", session=copy.name, exact="never")["restored_from"] == "snapshot"
        assert refusal(server.open, exact="sometimes").code == "bad_params"


def test_an_image_serves_only_its_own_generation_and_limits(server, exact, store):
    exact.value("x = 'old'")
    exact.call("close")
    with Server(store) as other:
        other.call("delete", session=exact.name)
        other.open(exact.name, exact="always").value("x = 'new'")
    result = exact.run("x")
    assert (result["value"], result["restored_from"]) == ("new", "snapshot")
    opened = server.call("open", session=exact.name, exact="always", limits={"memory": 256 << 20})
    assert opened["restored_from"] == "snapshot"


def test_images_go_with_their_session(server, exact):
    exact.value("x = 1")
    copy = exact_fork(exact)
    exact.call("delete")
    assert len(layers_of(server.process)) == 1
    copy.call("delete")
    assert layers_of(server.process) == []


def test_a_large_layer_is_closed_too(server, exact):
    exact.value("data = bytearray(b'x') * (24 << 20)")
    assert len(layers_of(server.process)) == 1
    exact.call("delete")
    wait_until(lambda: layers_of(server.process) == [])


def test_images_go_with_their_template(server, exact):
    other = server.open("other", exact="always")
    for session in (exact, other):
        session.value("x = 1")
        session.call("close")
    [template] = [process.pid for process in descendants(server.process.pid) if process.depth == 2]
    os.kill(template, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{template}"))
    reply = exact.call("open", exact="always")
    assert reply["restored_from"] == "snapshot" and "template has ended" in reply["warnings"][0]
    assert layers_of(server.process) == []
    assert other.value("x") == 1


def test_an_image_is_not_used_once_a_file_that_it_maps_has_changed(store, tmp_path):
    (shown := tmp_path / "shown").mkdir()
    (shown / "data").write_text("before")
    with Server(store, "--ro-bind", shown) as server:
        session = server.open(exact="always")
        session.value(f"import mmap\nwith open('{shown}/data') as f: m = mmap.mmap(f.fileno(), 0, prot=1)")
        exact_fork(session)
        (shown / "data").write_text("and after")
        assert fork(session)[1]["restored_from"] == "snapshot"


def test_stdin_is_still_empty_after_the_root_that_it_was_opened_under_has_gone(server, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "module.py").write_text("def f(): pass")
    sessions = [server.open(exact="always") for _ in range(2)]
    for _ in range(3):
        server.call("resolve", ref="module:f", paths=[str(project)])
        sessions.append(server.open(exact="always"))
    for session in sessions:
        session.value("pass")
        assert exact_fork(session).value("import os; os.read(0, 1)") == b""


def test_the_oldest_images_give_way_and_one_that_cannot_fit_is_not_kept(tmp_path):
    with Listener(tmp_path, "[server]\nimage_budget = 30M\n") as listener, listener.connect() as client:
        sessions = [client.open(exact="always") for _ in range(5)]
        for session in sessions:
            session.value("x = 1")
            assert sum(map(os.path.getsize, layers_of(listener.process))) <= 30 << 20
        exact_fork(sessions[-1])
        sessions[0].run(CRASH)
        assert sessions[0].run("x")["restored_from"] == "snapshot"
        result = sessions[0].run("big = b'x' * (40 << 20)")
        assert result["state"] == "saved" and "image_budget" in result["warnings"][0]


def test_the_next_run_reports_the_cpu_time_of_an_image(exact):
    first = exact.run("import time; start = time.process_time(); data = b'x' * (64 << 20)")
    second = exact.run("time.process_time() - start")
    assert first["usage"]["cpu"] + second["usage"]["cpu"] > second["value"] - 0.005


def test_what_a_thread_prints_around_an_image_is_delivered(exact):
    count = "import threading, time\ndef count():\n    for n in range(300): print(n); time.sleep(0.0002)\n"
    printed = exact.run(f"{count}(t := threading.Thread(target=count)).start()")["stdout"]
    printed += exact.run("t.join()")["stdout"]
    assert printed.split() == [str(n) for n in range(300)]


def test_a_session_that_grows_between_replays_is_saved_only_while_it_would_restore(server):
    limits = {"memory": 40 << 20}
    session = server.open(exact="always", limits=limits)
    session.value("keep = []")
    states = []
    while len(states) < 8 and "kept" not in states:
        result = session.run("keep.append([str(n) for n in range(100, 120_000)])")
        states.append(result["state"])
        session.call("rewind", generation=result["generation"])
    assert (states[0], states[-1]) == ("saved", "kept")
    session.call("close")
    assert session.call("open", exact="never", limits=limits)["restored_from"] == "snapshot"


def test_a_new_base_is_made_though_each_layer_is_replayed(server, exact):
    exact.value("from random import randbytes")
    [first] = map(os.path.getsize, layers_of(server.process))
    for _ in range(3):
        generation = exact.run(f"data = randbytes({first // 2})")["generation"]
        assert exact.call("rewind", generation=generation)["restored_from"] == "image"
    assert len(set(map(ids_of, layers_of(server.process)))) > 1


def test_an_image_is_as_large_as_its_session_though_that_repeats_its_base(server, exact):
    exact.value("data = [bytearray(b'x') * (1 << 20)]")
    exact.value("data.append(bytearray(b'x') * (32 << 20))")
    assert sum(map(os.path.getsize, layers_of(server.process))) > 33 << 20
    assert exact_fork(exact).value("data[1].count(b'x')") == 32 << 20


def test_a_fork_does_not_get_the_image_of_a_deleted_session_of_the_same_name(server, exact, store):
    exact.value(HIDDEN)
    exact.call("close")
    exact_fork(exact)
    with Server(store) as other:
        other.call("fork", session=exact.name, new="between")
        other.call("delete", session=exact.name)
        other.call("fork", session="between", new=exact.name)
    assert fork(exact)[1]["restored_from"] == "snapshot"


@pytest.mark.parametrize("mode, source", [("auto", "snapshot"), ("always", "image")])
def test_close_treats_the_images_of_an_evicted_session_as_those_of_any_other(tmp_path, mode, source):
    with Listener(tmp_path, "[server]\nidle_timeout = 0.05\n") as listener, listener.connect() as client:
        session = client.open(exact=mode)
        session.value(HIDDEN)
        wait_until(lambda: listener.metric("workers") == 0)
        assert len(layers_of(listener.process)) == 1
        session.call("close")
        assert len(layers_of(listener.process)) == (mode == "always")
        assert session.call("open", exact=mode)["restored_from"] == source
