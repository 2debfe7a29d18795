import collections
import enum
import os
import struct
import threading

import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cellkeep
from cellkeep import _plain

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary()
scalars |= st.lists(st.sampled_from("a\0é\U0001f600\ud800\udc80")).map("".join) | st.integers(
    1 << 62, 1 << 65
).map(lambda n: -n)
keys = st.recursive(scalars, lambda inner: st.lists(inner).map(tuple) | st.frozensets(inner), max_leaves=4)
values = st.recursive(
    keys | st.sets(keys), lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8
)


@given(values)
@settings(deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck))
def test_values_survive_encoding(value):
    assert _plain.decode(_plain.encode(value)) == value


@given(st.integers(0, 127), st.binary(max_size=40))
@settings(deadline=None, database=None, max_examples=300, suppress_health_check=list(HealthCheck))
def test_any_extension_is_a_value_or_a_bad_value(code, payload):
    try:
        value = _plain.decode(msgpack.packb(msgpack.ExtType(code % 7, payload)))
    except cellkeep.BadValue:
        return
    assert type(value) in (int, tuple, set, frozenset, str)


def test_the_worker_agrees_on_every_type(session):
    value = [
        None,
        True,
        -0.0,
        2**64 - 1,
        2**64,
        -(2**63) - 1,
        "é\udc80",
        b"\0",
        (1, [2]),
        {3},
        {frozenset({4}): ()},
    ]
    result = session.run("repr(x), x", inputs={"x": value})
    assert result.value[0] == repr(result.value[1]) == repr(value)


def test_subclasses_cross_as_their_base_type(session):
    point = collections.namedtuple("Point", "x y")(1, 2)
    value = [collections.Counter("aa"), point, enum.IntEnum("Level", "LOW").LOW, bytearray(b"x")]
    assert session.run("x", inputs={"x": value}).repr == "[{'a': 2}, (1, 2), 1, b'x']"


def test_a_50_mb_input_arrives_unchanged(session):
    data = os.urandom(50_000_000)
    session.run("", inputs={"data": data}).check()
    assert b"".join(session.run(f"data[{part}]").value for part in (":25_000_000", "25_000_000:")) == data


def test_what_cannot_be_sent_is_refused_before_it_is(impostor):
    cycle = []
    cycle.append((cycle,))
    for value, kind, text in [
        (bytes(64 << 20), cellkeep.TooLarge, "64 MiB"),
        (cycle, cellkeep.TooLarge, "200 levels"),
        ([{"a": object()}], TypeError, "'object' is not plain data"),
    ]:
        with pytest.raises(kind, match=text):
            impostor.session.run("", inputs={"x": value})
    impostor.supervisor.hello()
    assert [method for _, method, _ in impostor.requests] == ["hello", "open", "hello"]


def extension(code, payload):
    return b"\xc9" + struct.pack(">Ib", len(payload), code) + payload


def nested_tuples(depth, core=b"\xc0"):
    for _ in range(depth):
        core = extension(2, b"\x91" + core)
    return core


def colliding_set(count):
    return extension(3, _plain.encode([number * (2**61 - 1) for number in range(count)]))


MALFORMED = {
    "unhashable key": lambda: b"\x81\x90\x01",
    "unhashable member": lambda: extension(3, b"\x91\x90"),
    "unknown extension": lambda: extension(99, b"x"),
    "negative extension": lambda: extension(-1, b"x"),
    "empty payload": lambda: extension(2, b""),
    "not an array": lambda: extension(2, b"\x01"),
    "cut short": lambda: extension(2, b"\x92\x01"),
    "trailing bytes": lambda: extension(2, b"\x90\x01"),
    "false lengths": lambda: extension(2, b"\xdd\x03\xff\xff\xff" * 500),
    "not UTF-8": lambda: extension(5, b"\xff"),
    "deep tuples": lambda: nested_tuples(5000),
    "deep lists": lambda: extension(2, b"\x91" * 100_000 + b"\xc0"),
    "deep and large": lambda: nested_tuples(100, msgpack.packb(bytes(4 << 20))),
    "colliding keys": lambda: colliding_set(40_000),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_value_fails_only_its_call(impostor, name):
    replies = iter([MALFORMED[name](), b"\x2a"])
    impostor.methods["run"] = lambda number, _: impostor.reply(number, {"value": None})[:-1] + next(replies)
    with pytest.raises(cellkeep.BadValue, match="not plain data"):
        impostor.session.run("")
    assert impostor.session.run("").value == 42


def test_a_malformed_argument_fails_only_its_host_call(impostor):
    call = msgpack.packb([0, 7, "host_call", [{"name": "f", "args": ["?"], "kwargs": {}, "session": "test"}]])
    impostor.methods["run"] = lambda *_: call.replace(b"\xa1?", b"\x81\x90\x01")
    impostor.methods["answer"] = lambda _, error: impostor.reply(impostor.requests[-1][0], {"value": error})
    assert impostor.session.run("", functions={"f": print}).value["type"] == "BadValue"


def test_the_deepest_value_fits_a_small_stack():
    decoded = []
    before = threading.stack_size(1 << 20)
    try:
        thread = threading.Thread(target=lambda: decoded.append(_plain.decode(nested_tuples(196))))
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert repr(decoded[0]).count("(") == 196
