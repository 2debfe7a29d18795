"""Common libraries and programs work in each tier, also on a host with very many cores.

docs/isolation.md lists what the lower tiers cannot run.
"""

import contextlib
import dataclasses
import os
import subprocess

import pytest

from support import hosts
from support.sites import open_site

MEMORY = 2 << 30
MANY_CORES = 96
SESSION_CORES = 4
PRELUDE = """
import os, subprocess, sys
def shell(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout
"""

# `cores`, `memory` and `vectors` are what the session should find.
EVERYWHERE = {
    "torch": """
import torch
assert torch.backends.cpu.get_cpu_capability() == vectors
assert (torch.ones(64, 64) @ torch.ones(64, 64)).sum() == 64**3
assert [int(batch) for batch in torch.utils.data.DataLoader([1, 2])] == [1, 2]
""",
    "polars": """
import polars as pl
pl.DataFrame({"a": range(100_000)}).write_parquet("a.parquet")
counts = pl.scan_parquet("a.parquet").group_by(pl.col("a") % 2).len().collect(engine="streaming")
assert (counts["len"].to_list(), pl.thread_pool_size()) == ([50_000] * 2, cores)
""",
    "duckdb": """
import duckdb
query = "select current_setting('threads'), current_setting('memory_limit'), sum(range) from range(1000)"
[(threads, limit, total)] = duckdb.sql(query).fetchall()
assert (threads, total) == (cores, 499500)
if os.path.exists("/sys/fs/cgroup/memory.max") or os.path.exists("/sys/fs/cgroup/memory"):
    assert limit == "1.5 GiB"
""",
    "scikit-learn": """
from sklearn.cluster import KMeans
from sklearn.model_selection import cross_val_score
points = [[0], [1], [9], [10]] * 2
assert len(set(KMeans(2, n_init=1, random_state=0).fit(points).labels_)) == 2
assert len(cross_val_score(KMeans(2, n_init=1), points, cv=2, n_jobs=2)) == 2
""",
    "psutil": """
import psutil, time
assert (psutil.virtual_memory().total, psutil.swap_memory().total) == (memory, 0)
assert (psutil.cpu_count(), len(psutil.cpu_percent(percpu=True))) == (cores, cores)
assert 0 < psutil.Process().memory_info().rss < memory
assert abs(psutil.Process().create_time() - time.time()) < 600
""",
    "pyzmq": """
import contextlib, zmq
first, second = (zmq.Context.instance().socket(zmq.PAIR) for _ in range(2))
first.bind("inproc://pair")
second.connect("inproc://pair")
second.send(b"x")
assert first.recv() == b"x"
with contextlib.suppress(zmq.ZMQError):
    first.bind_to_random_port("tcp://127.0.0.1")
""",
    "pools": """
import concurrent.futures, multiprocessing
with multiprocessing.Pool() as pool, concurrent.futures.ProcessPoolExecutor() as executor:
    assert sum(pool.map(abs, range(100))) == sum(executor.map(abs, range(100))) == 4950
assert os.cpu_count() == cores
""",
    "in-a-child": """
code = "import duckdb, psutil, threadpoolctl; threadpoolctl.threadpool_info(); psutil.Process().memory_info()"
code += "; assert duckdb.sql('select 42').fetchall() == [(42,)]"
subprocess.run([sys.executable, "-c", code], check=True)
""",
    "git": """
shell("git init -q a && cd a && echo x >b && git add b && git -c user.email=a@example.com commit -qm one")
assert shell("git clone -q a c && git -C c gc -q && git -C c log --format=%s") == "one\\n"
""",
    "gcc": """
source = '#include <omp.h>\\n#include <stdio.h>\\nint main() { printf("%d", omp_get_num_procs()); }'
open("a.c", "w").write(source)
assert shell("gcc -O2 -fopenmp a.c && ./a.out") == str(cores)
""",
    "node": """
script = "console.log(os.totalmem(), os.cpus().length, crypto.randomUUID().length)"
assert shell(f"node -e '{script}'") == f"{memory} {cores} 36\\n"
""",
    "java": """
open("A.java", "w").write("class A { public static void main(String[] a) { System.out.print(6 * 7); } }")
assert shell("javac A.java && java A") == "42"
""",
    "free": """
assert int(shell("free -b").split()[7]) == memory
""",
}

WITH_NAMESPACES = {
    "psutil-of-others": """
import psutil
child = subprocess.Popen(["sleep", "60"])
assert [process.pid for process in psutil.Process().children()] == [child.pid]
assert psutil.net_if_stats()["lo"].isup and "lo" in psutil.net_if_addrs()
assert "sleep 60" in shell("ps aux")
""",
    "pyzmq-over-tcp": """
import zmq
first, second = (zmq.Context.instance().socket(zmq.PAIR) for _ in range(2))
second.connect(f"tcp://127.0.0.1:{first.bind_to_random_port('tcp://127.0.0.1')}")
second.send(b"x")
assert first.recv() == b"x"
""",
    "node-interfaces": """
assert shell("node -p 'os.networkInterfaces().lo[0].address'") == "127.0.0.1\\n"
""",
}


@dataclasses.dataclass(frozen=True)
class Showing:
    """A host on which every user can reach the virtualenv, and that may seem to have many cores."""

    host: hosts.Host
    venv: str
    library: object = None

    def __getattr__(self, name):
        return getattr(self.host, name)

    def enter(self):
        if hosts.IS_PRIVILEGED:
            hosts.enter_own_mounts()
            hosts.open_the_way_to([self.venv])
        if self.library:
            hosts.preload(self.library)
            hosts.mount(
                self.library.with_name("online"), "/sys/devices/system/cpu/online", flags=hosts.MS_BIND
            )
        self.host.enter()


# The cgroups are left in sight, as in a container: duckdb and joblib look for a file before they open it.
UID, LANDLOCK = (dataclasses.replace(host, without_cgroups=False) for host in (hosts.UID, hosts.LANDLOCK))
PLACES = {
    "namespaces": (hosts.NATIVE, False),
    "uid": (UID, False),
    "landlock": (LANDLOCK, False),
    "namespaces-many-cores": (hosts.ORDINARY, True),
    "landlock-many-cores": (LANDLOCK, True),
}


@pytest.fixture(scope="module")
def vectors(venv):
    code = "import torch; print(torch.backends.cpu.get_cpu_capability(), end='')"
    return subprocess.check_output([f"{venv}/bin/python", "-c", code], text=True)


@pytest.fixture(scope="module", params=PLACES)
def place(request, venv):
    """The server, its tier, and the cores that a session should find."""
    host, has_many_cores = PLACES[request.param]
    if has_many_cores and not hosts.IS_PRIVILEGED:
        pytest.skip("only root can imitate another host")
    with open_site(host) as site:
        options, library = ["--venv", venv, "--memory", str(MEMORY)], None
        if has_many_cores:
            library = hosts.build_other_kernel(site.new_folder(), f"CORES={MANY_CORES}")
            library.with_name("online").write_text(f"0-{MANY_CORES - 1}\n")
            options += ["--ro-bind", library, "--env", f"LD_PRELOAD={library}"]
        site.host = Showing(host, venv, library)
        cores = MANY_CORES if has_many_cores else len(os.sched_getaffinity(0))
        site.control("import os; assert len(os.sched_getaffinity(0)) == cores <= os.cpu_count()", cores=cores)
        with site.serve(*options) as server:
            yield server, host.tier, min(cores, SESSION_CORES)


@pytest.mark.parametrize("name", EVERYWHERE | WITH_NAMESPACES)
def test_program(place, vectors, name):
    server, tier, cores = place
    if name in WITH_NAMESPACES and tier != "namespaces":
        pytest.skip("docs/isolation.md lists this among what the tier cannot run")
    session = server.open(temporary=True)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(session.call, "close")
        inputs = {"cores": cores, "memory": MEMORY, "vectors": vectors}
        result = session.run(PRELUDE + (EVERYWHERE | WITH_NAMESPACES)[name], inputs=inputs)
    assert (result["error"], result["stderr"]) == (None, "")
