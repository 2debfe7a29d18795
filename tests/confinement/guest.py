"""Pid 1 of the machine that boot_kernel.sh starts: runs these tests as root, then as a user with a cgroup."""

import os
import subprocess
import sys
from pathlib import Path

from support import CELLKEEP, ROOT, hosts

CGROUPS = Path("/sys/fs/cgroup")
POWER_OFF = 0x4321FEDC


def delegate(name, uid):
    """As systemd does for user@.service. Returns the cgroup, which holds a leaf for the tests themselves."""
    top = CGROUPS / name
    (top / "tests").mkdir(parents=True)
    for cgroup in CGROUPS, top:
        (cgroup / "cgroup.subtree_control").write_text("+memory +pids +cpu")
    for path in top, *(top / name for name in ("cgroup.procs", "cgroup.subtree_control", "cgroup.threads")):
        os.chown(path, uid, uid)
    return top


def run_tests(name, uid):
    scopes = delegate(name, uid)

    def enter():
        (scopes / "tests/cgroup.procs").write_text("0")
        if uid != 0:
            hosts.enter_own_mounts()
            hosts.open_the_way_to([sys.base_prefix, sys.prefix, ROOT, CELLKEEP.parent])
            hosts.become(uid)

    print(f"Linux {os.uname().release}, Landlock ABI {hosts.LANDLOCK_ABI}, as {name}", flush=True)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "pytest_timeout"]
    # Emulation is slow enough without the other plugins.
    settings = {"CELLKEEP_TEST_SCOPES": str(scopes), "USER": name, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    tests = subprocess.Popen(
        [*command, "--tb=short", "--color=no", "-rfE", Path(__file__).parent, *sys.argv[1:]],
        env=os.environ | settings,
        preexec_fn=enter,
    )
    while (ended := os.wait())[0] != tests.pid:
        pass
    return ended[1] == 0


if __name__ == "__main__" and os.getpid() == 1:
    if all([run_tests("root", 0), run_tests("user", hosts.ORDINARY_ID)]):
        print("every run passed", flush=True)
    hosts.libc.reboot(POWER_OFF)
