import gc
import http.server
import os
import sys
import tempfile
import threading

import pytest

from support.listening import Listener, tenant, token_of

# Before synalinks is imported: litellm would fetch its list of prices, and synalinks writes to its home.
HOME = tempfile.TemporaryDirectory()
os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "SYNALINKS_HOME": HOME.name,
}

OUR_PORTS = set()
strays = []


def keep_to_our_servers(event, arguments):
    """Stops a lookup or a connection before it is made."""
    if event == "socket.getaddrinfo":
        address = arguments[:2]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        address = arguments[1][:2]
    else:
        return
    if address[0] != "127.0.0.1" or address[1] not in OUR_PORTS:
        strays.append(address)
        raise ConnectionRefusedError(f"{address} is not a server of these tests")


sys.addaudithook(keep_to_our_servers)


@pytest.fixture(autouse=True)
def offline():
    yield
    found, strays[:] = [*strays], []
    assert not found


@pytest.fixture
def site():
    """A web server of ours, as HOST:PORT."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"served")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        OUR_PORTS.add(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def listening(tmp_path):
    """The options that lead to a server."""
    with Listener(tmp_path, "[profile default]\ntimeout = 300\n" + tenant("agents")) as listener:
        yield {"server": str(listener.path), "token": token_of("agents")}


@pytest.fixture(params=["own", "server"])
def source(request, tmp_path):
    return (
        request.getfixturevalue("listening") if request.param == "server" else {"store": tmp_path / "store"}
    )


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """synalinks' tests collect garbage after each, which need not walk all that has been imported."""
    gc.freeze()
