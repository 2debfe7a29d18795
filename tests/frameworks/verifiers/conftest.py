import contextlib
import http.server
import json
import sys

import pytest
from frameworks.servers import serving


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    return tmp_path_factory.mktemp("packages")


@pytest.fixture(scope="session")
def server_options(packages):
    return [f"search_root = {packages}", "--venv", sys.prefix]


@pytest.fixture
def serve():
    """Starts an HTTP server on loopback, and gives its URL."""
    with contextlib.ExitStack() as stack:
        yield lambda handler: f"http://{stack.enter_context(serving(handler))}"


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
