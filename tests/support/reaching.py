"""Sessions that reach the servers of support.network, by their addresses."""

import re
import secrets
from pathlib import Path

from support.processes import descendants

VALUE = f"real-{secrets.token_hex(12)}"
GET = """
import os, urllib.request
def get(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=20) as response:
        return response.read().decode()
"""
WITH_TOKEN = "Authorization=os.environ['TOKEN']"


def host(site):
    return f"127.0.0.1:{site.port}"


def url(site, path="/"):
    return site.url(path, host="127.0.0.1")


def getter(server, name=None, **params):
    session = server.open(name, **params)
    session.value(GET)
    return session


def get(session, address, headers="", **params):
    return session.run(f"get({address!r}, {headers})", **params)


def verdicts(result):
    return [(row["port"], row["allowed"]) for row in result["network"]]


def proxies(supervisor):
    def is_live_proxy(pid):
        try:
            return re.search(r"\(cellkeep-proxy\) [^Z]", Path(f"/proc/{pid}/stat").read_text())
        except OSError:
            return False

    return [process.pid for process in descendants(supervisor.process.pid) if is_live_proxy(process.pid)]


def profile_with_secret(folder, site, authority, *lines):
    (folder / "token").write_text(f"{VALUE}\n")
    secret = f"[secret TOKEN]\nfile = {folder}/token\nhost = {host(site)}\n"
    profile = ["[profile default]", f"allow_host = {host(site)}", f"ca_file = {authority.path}", *lines, ""]
    return secret + "\n".join(profile)
