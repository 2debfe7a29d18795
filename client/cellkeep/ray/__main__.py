"""`python -m cellkeep.ray grade`. `cellkeep grade` handles the files, and sends its samples here."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import os
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellkeep import errors
from cellkeep._peer import Options, find_executable
from cellkeep.ray._cluster import Cluster
from cellkeep.ray._grading import Grader, capacity

FAILED = 125
MAX_JOBS = 65536
PRIVATE_SINCE = (2, 61)
NODE_OPTIONS = ("--preload", "--ro-bind", "--env", "--limit", "--isolation")


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="python -m cellkeep.ray",
        usage="%(prog)s grade SAMPLES --problems FILE --address ADDRESS [OPTION...]",
        description="Grade samples on a Ray cluster. Any other option is that of `cellkeep grade`.",
        allow_abbrev=False,
    )
    parser.add_argument("--address", required=True, help="HOST:PORT, auto, or local for a private instance")
    parser.add_argument("--resource", default="CPU", help="use only the nodes that have this Ray resource")
    parser.add_argument(
        "--jobs", metavar="N", help="samples in flight (default: 4 for each CPU in the cluster)"
    )
    parser.add_argument("--venv", metavar="DIR", help="on the nodes (default: the one that runs Ray there)")
    for name in NODE_OPTIONS:
        parser.add_argument(
            name,
            dest="for_nodes",
            metavar="VALUE",
            action="append",
            default=[],
            type=f"{name}={{}}".format,
            help="on the nodes",
        )
    options, rest = parser.parse_known_args(arguments)
    if rest[:1] != ["grade"]:
        parser.error("the only command is grade")
    return options, rest


def can_be_private() -> bool:
    """Ray ignores the settings that it does not know."""
    return tuple(map(int, importlib.metadata.version("ray").split(".")[:2])) >= PRIVATE_SINCE


@contextlib.contextmanager
def private_settings() -> Iterator[None]:
    """Sets the environment in which Ray listens only on loopback, and contacts nothing else."""
    with tempfile.TemporaryDirectory(prefix="cellkeep-") as home:
        # Without this file Ray asks the clouds' metadata addresses where it is, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            RAY_AUTH_MODE="token",  # keeps the machine's other users out
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # loopback only, on Linux too
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="nowhere",  # Ray may report that reporting is off
        )
        yield


@contextlib.contextmanager
def joined(address: str) -> Iterator[None]:
    if importlib.util.find_spec("ray") is None:
        raise errors.Disconnected("Ray is not installed: pip install 'cellkeep[ray]'")
    if address == "local" and not can_be_private():
        raise errors.Disconnected(
            f"--address local needs Ray {'.'.join(map(str, PRIVATE_SINCE))} or later, since an older one may "
            "let other users and machines in; upgrade Ray, or give the address of a cluster"
        )
    with private_settings() if address == "local" else contextlib.nullcontext():
        import ray

        private = {
            "include_dashboard": False,
            "num_gpus": 0,
            "resources": {"TPU": 0},
            "object_store_memory": 256 << 20,
        }
        settings: dict[str, Any] = private if address == "local" else {}
        try:
            ray.init(address, logging_level="error", log_to_driver=False, **settings)
        except Exception as failure:
            raise errors.Disconnected(f"cannot join Ray at {address}: {failure}") from None
        try:
            yield
        finally:
            ray.shutdown()


def grade(options: argparse.Namespace, arguments: list[str], stdout: int) -> int:
    command, environment = [find_executable(), *arguments], dict(os.environ)
    for_nodes: Options = {"arguments": options.for_nodes}
    if options.venv:
        for_nodes["venv"] = os.path.abspath(options.venv)
    # Only so that a job is not resumed with verdicts from under other settings.
    command.append(f"--env=NODES={for_nodes}")
    with joined(options.address), contextlib.closing(Cluster(None, options.resource, for_nodes)) as cluster:
        jobs = options.jobs or min(MAX_JOBS, sum(map(capacity, cluster.require())))
        ours, theirs = socket.socketpair()
        with theirs:
            command += [f"--jobs={jobs}", f"--grader-fd={theirs.fileno()}"]
            process = subprocess.Popen(command, env=environment, stdout=stdout, pass_fds=[theirs.fileno()])
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda number, _: process.send_signal(number))
        threading.Thread(target=Grader(cluster, ours).serve, daemon=True).start()
        status = process.wait()
    return status if status >= 0 else 128 - status


def main() -> int:
    options, arguments = parse(sys.argv[1:])
    # Ray prints its news on standard output, which is the summary's.
    with open(os.dup(sys.stdout.fileno()), "w") as stdout:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            return grade(options, arguments, stdout.fileno())
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except errors.Error as failure:
            if "--json" in arguments:
                print(json.dumps({"error": {"code": failure.code, "message": failure.message}}), file=stdout)
            else:
                print(f"cellkeep: {failure}", file=sys.stderr)
            return FAILED


if __name__ == "__main__":
    sys.exit(main())
