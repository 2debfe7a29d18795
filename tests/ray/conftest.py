import contextlib
import os
import signal
import tempfile
from pathlib import Path

import pytest

from cellkeep.ray.__main__ import private_settings
from support import CELLKEEP, ROOT
from support.waiting import wait_until


def unroutable_attempts():
    """How often anything in this namespace has aimed at an address beyond loopback."""
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


@pytest.fixture(scope="session", autouse=True)
def offline():
    if "CELLKEEP_TEST_OFFLINE" not in os.environ:
        pytest.skip("Ray must run in a network namespace of its own: use `make test-ray`")
    # Short, as Ray's sockets lie in it.
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as folder:
        os.environ.update(CELLKEEP=str(CELLKEEP), PYTHONPATH=str(ROOT / "client"), RAY_TMPDIR=folder)
        yield dict(os.environ)
    assert unroutable_attempts() == 0


def read_proc(pid, name):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}", name).read_text().strip()
    return ""


def descendants(pid):
    processes = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    parents = {child: read_proc(child, "stat").rpartition(")")[2].split()[1:2] for child in processes}
    found = [pid]
    for parent in found:
        found += [child for child in processes if parents[child] == [str(parent)]]
    return found


class TwoNodes:
    def __init__(self, cluster):
        self.cluster = cluster
        self.address = cluster.address
        self.second = None

    def revive(self):
        import ray

        self.second = self.second or self.cluster.add_node(
            num_cpus=1, resources={"second": 1, "TPU": 0}, node_ip_address="127.0.0.2"
        )
        # A driver cannot outlive its own node. Ray 2.41 gives it any node that has the address in this file.
        for file in Path(self.second.get_session_dir_path()).glob("node_ip_address.json"):
            file.write_text(file.read_text().replace("127.0.0.2", "127.0.0.1"))
        # Ray may have yet to notice the node that the last test killed.
        wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 2)

    def second_processes(self, named=None):
        found = descendants(self.second.all_processes["raylet"][0].process.pid)
        return [pid for pid in found if named in (None, read_proc(pid, "comm"))]

    def second_is_sleeping(self):
        return any("nanosleep" in read_proc(pid, "wchan") for pid in self.second_processes("cellkeep-worker"))

    def kill_second(self):
        """As a power cut would: the raylet, its workers and their supervisors, with no time to tidy up."""
        victims = self.second_processes()
        for number in signal.SIGSTOP, signal.SIGKILL:
            for pid in victims:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
        self.cluster.remove_node(self.second, allow_graceful=False)
        self.second = None


@pytest.fixture(scope="session")
def started(offline):
    with private_settings():
        import ray
        from ray.cluster_utils import Cluster

        checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        cluster = Cluster()
        try:
            cluster.add_node(num_cpus=1, resources={"TPU": 0}, include_dashboard=False, _system_config=checks)
            ray.init(cluster.address, log_to_driver=False)
            yield TwoNodes(cluster)
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture
def cluster(started):
    started.revive()
    return started
