"""The servers of these tests. The guard lets their ports through."""

import contextlib
import http.server
import threading

from frameworks import guard

import cellkeep
from support.listening import Listener, tenant, token_of

TOKEN = token_of("agents")


class Server(Listener):
    """`config` follows the section of its one tenant. `source` leads an adapter to it by its URL."""

    def __init__(self, folder, config="", *options):
        super().__init__(folder, tenant("agents") + config, *options)
        guard.ports.add(self.port)
        # What is closed after the server has stopped would otherwise try for a minute.
        self.source = {"server": self.url, "token": TOKEN, "retry_for": 1}

    def client(self):
        return cellkeep.Supervisor.connect(self.url, token=TOKEN)

    def sessions(self):
        with self.client() as supervisor:
            return [info.session for info in supervisor.sessions()]


@contextlib.contextmanager
def serving(handler):
    """Gives HOST:PORT."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
