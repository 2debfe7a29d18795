"""A lane is one client's connection. It plays its steps of a round, and notes what comes back and when."""

import base64
import contextlib
import http.client
import json
import time
from urllib.parse import urlencode

import msgpack

from model.steps import Step, refused
from support.listening import token_of
from support.rpc import RpcError


def without_image_warnings(reply):
    """Whether a restore has an image must change nothing else, so the model does not follow that."""
    if reply is None or "warnings" not in reply:
        return reply
    about_images = ("no image was kept", "the image could not be used")
    return reply | {"warnings": [text for text in reply["warnings"] if not text.startswith(about_images)]}


class Lane:
    def __init__(self, tenant, server, number):
        self.tenant, self.server, self.number = tenant, server, number
        self.link = None

    def __str__(self):
        return f"{self.tenant}/{self.kind}{self.number}" + ("@rival" if self.server else "")

    def follow_ups(self, step):
        """What a client sends because of a reply."""
        if step.method == "export" and step.reply.get("cursor") is not None:
            more = {name: step.reply[name] for name in ("generation", "cursor")}
            yield Step("export", step.params | more, self.tenant, number=step.number, lane=self)


class SocketLane(Lane):
    kind = "socket"

    def close(self):
        if self.link is not None:
            self.link.socket.close()
        self.link = None

    def play(self, listener, steps, react, *, leaves):
        """Pipelines the steps. If it `leaves`, it drops the connection once the server has read them."""
        self.steps, self.waiting = steps, {}
        try:
            self.link = self.link or listener.connect(self.tenant)
            for step in list(steps):
                self.send(step)
            # The reply to this shows that the server has all the others, so that its metrics count them.
            marker = self.link.send("hello", token=token_of(self.tenant))
            has_marker = False
            while not has_marker or (self.waiting and not leaves):
                message = self.link.read()
                has_marker |= message[:2] == [1, marker]
                leaves |= self.take(message, marker, react)
        except (EOFError, OSError):
            self.close()
            return False
        except RpcError:
            return False
        if leaves:
            self.close()
        return True

    def send(self, step):
        step.sent = time.monotonic()
        self.waiting[self.link.send(step.method, **step.params)] = step

    def running(self, session):
        """The server may speak of a session only to a client whose run it has under way."""
        runs = [step for step in self.waiting.values() if step.cell and step.params["session"] == session]
        assert runs, f"{self} heard of the session {session!r}, in which it has no run"
        return runs[0]

    def take(self, message, marker, react):
        """Returns whether the client leaves."""
        match message:
            case [1, number, error, result] if number != marker:
                step = self.waiting.pop(number)
                step.answered = time.monotonic()
                step.reply = without_image_warnings(
                    result if error is None else refused(error["code"], error["message"])
                )
                for follow_up in self.follow_ups(step):
                    self.steps.append(follow_up)
                    self.send(follow_up)
            case [2, "output", [output]]:
                return hear(self.running(output["session"]), output, react)
            case [0, number, "host_call", [call]]:
                self.running(call["session"]).host_calls.append([call["name"], *call["args"]])
                (argument,) = call["args"]
                error = {"type": "LookupError", "message": "nothing asked"}
                answer = [error, None] if argument is None else [None, -argument]
                self.link.write(msgpack.packb([1, number, *answer]))
            case _:
                assert message[:2] == [1, marker], message
        return False


def hear(step, output, react):
    assert step.params.get("stream"), f"output that was not asked for: {step}"
    is_first = not step.streamed
    if output["stream"] == "stdout":
        step.streamed += output["data"]
    if is_first and step.streamed and step.reaction is not None:
        react(step)
        return step.reaction == "leave"
    return False


ROUTES = {
    "hello": ("GET", "hello"),
    "sessions": ("GET", "sessions"),
    "usage": ("GET", "usage"),
    "info": ("GET", "sessions/{}"),
    "open": ("POST", "sessions"),
    "resolve": ("POST", "resolve"),
    "grade": ("POST", "grade"),
    "delete": ("DELETE", "sessions/{}"),
    "list_files": ("GET", "sessions/{}/files"),
    "read_file": ("GET", "sessions/{}/file"),
    "write_file": ("PUT", "sessions/{}/file"),
    "remove_file": ("DELETE", "sessions/{}/file"),
    "read_folder": ("GET", "sessions/{}/folder"),
    "write_folder": ("PUT", "sessions/{}/folder"),
    "import": ("PUT", "sessions/{}/import"),
    **{
        method: ("GET", "sessions/{}/" + method)
        for method in ("history", "vars", "export", "jobs", "job_read", "stat_file")
    },
}


def from_json(text):
    return json.loads(
        text, object_hook=lambda map_: base64.b64decode(map_["$bytes"]) if "$bytes" in map_ else map_
    )


class HttpLane(Lane):
    kind = "http"

    def close(self):
        if self.link is not None:
            self.link.close()
        self.link = None

    def play(self, listener, steps, react, *, leaves):
        """Sends the steps one after another. It leaves only as the reaction to a run's output."""
        queue = list(steps)
        try:
            while queue:
                self.link = self.link or listener.http()
                step = queue.pop(0)
                step.sent = time.monotonic()
                with contextlib.closing(self.send(step)) as response:
                    reply = self.receive(step, response, react)
                if reply is None:
                    self.close()
                    return step.reaction == "leave"
                step.answered, step.reply = time.monotonic(), without_image_warnings(reply)
                follow_ups = list(self.follow_ups(step))
                steps += follow_ups
                queue[:0] = follow_ups
        except (OSError, http.client.HTTPException):
            self.close()
            return False
        return True

    def send(self, step):
        params, body = dict(step.params), None
        verb, path = ROUTES.get(step.method, ("POST", "sessions/{}/" + step.method))
        path = "/v1/" + (path.format(params.pop("session")) if "{}" in path else path)
        headers = {"Authorization": f"Bearer {token_of(self.tenant)}"}
        if verb == "POST":
            body, headers["Content-Type"] = json.dumps(params).encode(), "application/json"
        else:
            body = params.pop("data", None)
            query = {
                name: value if isinstance(value, str) else json.dumps(value) for name, value in params.items()
            }
            path += "?" + urlencode(query) if query else ""
        self.link.request(verb, path, body, headers)
        return self.link.getresponse()

    def receive(self, step, response, react):
        if response.status != 200:
            error = from_json(response.read())["error"]
            return refused(error["code"], error["message"])
        if step.method == "read_folder":
            return {"data": response.read()}
        if step.method == "read_file":
            return {"data": response.read(), "size": int(response.headers["Cellkeep-File-Size"])}
        if not step.params.get("stream"):
            return from_json(response.read())
        for line in map(from_json, response):
            if "output" not in line:
                assert not response.read(), f"more follows the end of a stream: {step}"
                return line.get("result") or refused(line["error"]["code"], line["error"]["message"])
            if hear(step, line["output"], react):
                break
        return None
