"""Loaded by the SDK's own tests, in which it puts cellkeep in the place of the local backend."""

import os
from urllib.parse import urlsplit

from agents.sandbox import sandboxes
from agents.sandbox.sandboxes import unix_local
from frameworks import guard

from cellkeep.openai_agents import CellkeepSandboxClient

guard.ports.add(urlsplit(os.environ["CELLKEEP_SERVER"]).port)


class Client(CellkeepSandboxClient):
    backend_id = "unix_local"  # some of the tests compare this name

    def __init__(self, inherit_host_environment=False):
        super().__init__()


sandboxes.UnixLocalSandboxClient = unix_local.UnixLocalSandboxClient = Client
