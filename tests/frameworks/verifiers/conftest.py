import contextlib
import http.server
import json
import os
import sys
import tempfile
import threading

import pytest

import cellkeep
from support.listening import Listener
from support.processes import descendants


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CELLKEEP_SERVER", raising=False)


@pytest.fixture
def listener(tmp_path):
    (tmp_path / "package").mkdir(exist_ok=True)
    with Listener(tmp_path, "", "--venv", sys.prefix, "--search-root", tmp_path / "package") as running:
        yield running


@pytest.fixture(params=["own", "server"])
def source(request, tmp_path, monkeypatch):
    """Afterwards, nothing is left."""
    if request.param == "server":
        listener = request.getfixturevalue("listener")
        yield {"server": listener.path}
        with cellkeep.Supervisor.connect(listener.path) as supervisor:
            assert supervisor.sessions() == []
    else:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        yield {}
        assert descendants(os.getpid()) == []
        assert list(tmp_path.glob("cellkeep-*")) == []


@pytest.fixture
def serve():
    """Starts an HTTP server on loopback, and gives its URL."""

    def start(handler):
        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def model(serve):
    """Starts a model that makes each (tool, arguments) call in turn and then replies. Gives its URL."""

    def start(*calls, reply="done"):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                step = sum(message["role"] == "assistant" for message in request["messages"])
                message, reason = {"role": "assistant", "content": reply}, "stop"
                if step < len(calls):
                    function = {"name": calls[step][0], "arguments": json.dumps(calls[step][1])}
                    call = {"index": 0, "id": f"call{step}", "type": "function", "function": function}
                    message, reason = (
                        {"role": "assistant", "content": None, "tool_calls": [call]},
                        "tool_calls",
                    )
                is_stream = request.get("stream")
                choice = {"index": 0, "delta" if is_stream else "message": message, "finish_reason": reason}
                body = json.dumps(
                    {
                        "id": "reply",
                        "object": "chat.completion.chunk" if is_stream else "chat.completion",
                        "created": 0,
                        "model": "scripted",
                        "choices": [choice],
                        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
                    }
                )
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
                self.end_headers()
                self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if is_stream else body).encode())

        return f"{serve(Handler)}/v1"

    return start
