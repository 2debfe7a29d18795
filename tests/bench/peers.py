"""The other ways to run Python apart, each used as its own documentation shows, with the same interpreter."""

import contextlib
import os
import subprocess
import sys
import tempfile

import pydantic_monty
import sandlock
from jupyter_client.manager import KernelManager

from bench.timing import measure, private_memory, timing

SYSTEM = [path for path in ("/usr", "/lib", "/lib64", "/bin", "/etc/alternatives") if os.path.exists(path)]
READABLE = [*SYSTEM, sys.base_prefix, sys.prefix]
# cellkeep sets these too, so neither side pays for a pool of BLAS threads.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def bubblewrap(code):
    command = [
        "bwrap",
        "--unshare-all",
        "--die-with-parent",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--tmpfs",
        "/tmp",
    ]
    command += [word for path in READABLE for word in ("--ro-bind", path, path)]
    return timing(lambda: subprocess.run([*command, sys.executable, "-c", code], env=ENVIRONMENT, check=True))


def sandlocked(code):
    """None on a kernel whose Landlock is too old for it."""

    def run():
        sandbox = sandlock.Sandbox(fs_readable=[*READABLE, "/etc", "/dev", "/proc"], env=ENVIRONMENT)
        result = sandbox.run([sys.executable, "-c", code], timeout=60)
        assert result.success, result

    return measure(run) if sandlock.landlock_abi_version() >= sandlock.min_landlock_abi() else None


def monty_session(code):
    def run():
        with pool.checkout() as session:
            return session.feed_run(code)

    with pydantic_monty.Monty() as pool:
        return measure(run)


def monty_run(set_up, code, *, dump=False, **options):
    def run():
        session.feed_run(code)
        return session.dump() if dump else None

    with pydantic_monty.Monty() as pool, pool.checkout() as session:
        session.feed_run(set_up)
        return measure(run, **options)


class Kernel:
    def __init__(self, manager, client):
        self._manager = manager
        self._client = client

    def run(self, code):
        reply = self._client.execute_interactive(code, timeout=120, output_hook=lambda _: None)
        assert reply["content"]["status"] == "ok", reply

    def private_memory(self):
        return private_memory(self._manager.provisioner.pid)


@contextlib.contextmanager
def ipykernel():
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(transport="ipc", ip=f"{folder}/kernel")
        manager.start_kernel(env=os.environ | {"IPYTHONDIR": folder}, stderr=subprocess.DEVNULL)
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=120)
            yield Kernel(manager, client)
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
