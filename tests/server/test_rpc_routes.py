"""msgpack-RPC over HTTP, as a client in another language would use it."""

import msgpack
import pytest

from support.listening import tenant, token_of
from support.waiting import wait_until

TYPE = {"Content-Type": "application/msgpack"}
RUN = {"session": "s", "code": "print(1, end='', flush=True)\nf()", "functions": ["f"], "stream": True}
ROUTES = {"answer": msgpack.packb([1, 1, None, 0]), "confirm?seen=2": b"", "cancel": b""}


def request(method, **params):
    return msgpack.packb([0, 7, method, [params]])


@pytest.fixture
def listener(listen):
    listener = listen("[server]\nclient_timeout = 1\ngrace = 0\n" + tenant("a") + tenant("b"))
    listener.request("POST", "/v1/sessions", {"session": "s"}, name="a")
    return listener


def post(listener, name, path, body):
    return listener.request("POST", f"/v1/{path}", body, name=name, headers=TYPE)


def messages(listener, seen=0, **changes):
    link = listener.http()
    headers = TYPE | {"Authorization": f"Bearer {token_of('a')}"}
    link.request("POST", f"/v1/rpc?seen={seen}", request("run", request_id="r", **RUN | changes), headers)
    reply, unpacker = link.getresponse(), msgpack.Unpacker()
    while data := reply.read1():
        unpacker.feed(data)
        yield from unpacker


def test_only_its_tenant_reaches_a_request(listener):
    stream = messages(listener)
    events = (message for message in stream if message[1] != "heartbeat")
    call = next(message for message in events if message[0] == 0)
    for route, body in ROUTES.items():
        assert post(listener, None, f"requests/r/{route}", body).status == 401
        theirs, nobodys = (post(listener, "b", f"requests/{id}/{route}", body) for id in "rx")
        assert (theirs.status, theirs.body) == (404, nobodys.body)
    same = request("run", request_id="r", **RUN)
    assert post(listener, None, "rpc", same).status == 401
    assert msgpack.unpackb(post(listener, "b", "rpc", same).body)[2]["code"] == "unknown_session"
    assert [2, "heartbeat", []] in stream
    assert post(listener, "a", "requests/r/answer", msgpack.packb([1, call[1], None, 42])).status == 200
    assert [*events][-1][3]["value"] == 42


def test_a_repeat_goes_on_from_what_was_seen(listener):
    def take(count, seen):
        events = (message for message in messages(listener, seen) if message[1] != "heartbeat")
        return [next(events) for _ in range(count)]

    both = take(2, seen=0)
    assert (take(2, seen=0), take(1, seen=1)) == (both, both[1:])
    assert post(listener, "a", "requests/r/cancel", b"").status == 200
    assert take(1, seen=2)[0][3]["status"] == "cancelled"


@pytest.mark.parametrize(
    ("path", "body", "text"),
    [
        ("rpc", b"\xc1", "the body"),
        ("rpc", ROUTES["answer"], "must be a request"),
        ("rpc", request("hello"), "must have a 'request_id'"),
        ("rpc?seen=-1", request("hello", request_id="r"), "'seen' must be"),
        ("requests/r/answer", request("hello"), "must be a reply"),
        ("requests/r/confirm", b"", "'seen' is missing"),
    ],
)
def test_bad_input_is_explained(listener, path, body, text):
    reply = post(listener, "a", path, body)
    assert (reply.status, text in reply.json["error"]["message"]) == (400, True)


def test_a_second_answer_does_not_count_for_another_call(listener):
    calls = (message for message in messages(listener, code="f()\nf()") if message[0] == 0)
    answer = msgpack.packb([1, next(calls)[1], None, 0])
    post(listener, "a", "requests/r/answer", answer)
    next(calls)
    assert post(listener, "a", "requests/r/answer", answer).status == 200
    calls.close()
    wait_until(lambda: post(listener, "a", "requests/r/confirm?seen=0", b"").status == 404)
