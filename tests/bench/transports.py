"""The round trip of a run through the Python client, over each transport."""

import functools
import tempfile

import cellkeep
from bench.timing import in_turns, print_table, timing
from support.listening import Listener, tenant, token_of
from support.nginx import Nginx

with (
    tempfile.TemporaryDirectory() as folder,
    Listener(folder, tenant("a")) as server,
    Nginx(server.port) as nginx,
):
    connect = functools.partial(cellkeep.Supervisor.connect, token=token_of("a"))
    with (
        connect(server.path) as local,
        connect(server.url) as plain,
        connect(nginx.url, verify=nginx.ca) as tls,
    ):
        rows = []
        for label, code in ("x = 1", "x = 1"), ("With a host call", "x = f()"):
            runs = [
                functools.partial(one.open().run, code, functions={"f": int}) for one in (local, plain, tls)
            ]
            rows.append([label, *in_turns(*map(timing, runs))])
        print_table(["A saved run, p50 / p99", "Socket", "HTTP", "nginx with TLS"], rows)
