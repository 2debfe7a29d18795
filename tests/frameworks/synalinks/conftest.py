import gc
import http.server
import os
import tempfile

import pytest
from frameworks.servers import Server, serving

# Before synalinks is imported, which writes to its home.
HOME = tempfile.TemporaryDirectory()
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "SYNALINKS_HOME": HOME.name}


@pytest.fixture
def site():
    """A web server of ours, as HOST:PORT."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"served")

    with serving(Handler) as address:
        yield address


@pytest.fixture
def listening(tmp_path):
    """The options that lead to a server of this test's own, since a dropped sandbox goes in its own time."""
    with Server(tmp_path, "[profile default]\ntimeout = 300") as listener:
        yield listener.source


@pytest.fixture(params=["own", "server"])
def source(request, tmp_path):
    return (
        request.getfixturevalue("listening") if request.param == "server" else {"store": tmp_path / "store"}
    )


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """synalinks' tests collect garbage after each, which need not walk all that has been imported."""
    gc.freeze()
