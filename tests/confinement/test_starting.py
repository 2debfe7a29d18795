"""On a host that cannot confine, the error names the cause there, and what it offers instead works."""

import errno
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import CELLKEEP, ROOT, hosts

pytestmark = pytest.mark.skipif(not hosts.IS_PRIVILEGED, reason="only root can imitate other hosts")

CAP_NET_ADMIN = 12
WITH_SYS_ADMIN = hosts.DOCKER_CAPABILITIES | 1 << hosts.CAP_SYS_ADMIN
LANDLOCK_CALLS = "landlock_create_ruleset", "landlock_add_rule", "landlock_restrict_self"
CLIENT = f"import sys; sys.path.insert(0, {str(ROOT / 'client')!r}); import cellkeep\n"


def host(*steps):
    def enter():
        hosts.enter_own_mounts()
        hosts.open_the_way_to([sys.base_prefix, sys.prefix, CELLKEEP.parent, hosts.embedded_prefix()])
        for step, *arguments in steps:
            step(*arguments)
        os.chdir("/")

    return enter


def run(enter, *command):
    return subprocess.run(command, preexec_fn=enter, capture_output=True, text=True)


def run_in(enter, tier):
    return run(enter, CELLKEEP, "run", "--isolation", tier, "-c", "print('ran')")


def mask_proc():
    hosts.mount("/proc/sys", "/proc/sys", flags=hosts.MS_BIND)
    hosts.mount("none", "/proc/sys", flags=hosts.MS_BIND | hosts.MS_REMOUNT | hosts.MS_RDONLY)


AS_USER = hosts.become, hosts.ORDINARY_ID
NO_MOUNTS = hosts.refuse, {"mount": errno.EACCES}
FAILURES = {
    "docker": ("namespaces", "--cap-add SYS_ADMIN", hosts.UID.enter),
    "docker-as-a-user": ("namespaces", "a seccomp profile refuses unshare", hosts.LANDLOCK.enter),
    "docker-with-sys-admin": (
        "namespaces",
        "refuses pivot_root",
        host((hosts.keep_capabilities, WITH_SYS_ADMIN), (hosts.refuse, {"pivot_root": errno.EPERM})),
    ),
    "docker-without-net-admin": (
        "namespaces",
        "CAP_NET_ADMIN",
        host((hosts.keep_capabilities, WITH_SYS_ADMIN)),
    ),
    "masked-proc": ("namespaces", "systempaths=unconfined", host((mask_proc,), AS_USER)),
    "ubuntu": (
        "namespaces",
        "sysctl kernel.apparmor_restrict_unprivileged_userns=0",
        host(
            (hosts.pretend, "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"),
            AS_USER,
            NO_MOUNTS,
        ),
    ),
    "no-user-namespaces": (
        "namespaces",
        "sysctl user.max_user_namespaces",
        host((hosts.pretend, "/proc/sys/user/max_user_namespaces", "0\n"), NO_MOUNTS),
    ),
    "landlock-off": ("uid", "lsm=", host((hosts.refuse, dict.fromkeys(LANDLOCK_CALLS, errno.EOPNOTSUPP)))),
    "old-docker": (
        "uid",
        "before version 23",
        host((hosts.refuse, dict.fromkeys(LANDLOCK_CALLS, errno.ENOSYS))),
    ),
    "not-root": ("uid", "run as root", host(AS_USER)),
}


@pytest.mark.parametrize("name", FAILURES)
def test_the_cause_is_named(name):
    tier, advice, enter = FAILURES[name]
    done = run_in(enter, tier)
    assert (done.returncode, done.stdout) == (125, "")
    assert advice in done.stderr
    if offered := done.stderr.partition("another tier with --isolation ")[2].strip():
        assert run_in(enter, offered).stdout == "ran\n"


def test_the_capabilities_that_the_remedy_names_are_enough():
    enter = host((mask_proc,), (hosts.keep_capabilities, WITH_SYS_ADMIN | 1 << CAP_NET_ADMIN))
    assert run_in(enter, "namespaces").stdout == "ran\n"


@pytest.mark.parametrize("missing", [[], ["close_range", "clone3"]], ids=["gvisor", "old-linux"])
def test_a_host_with_no_tier(missing):
    calls = "openat2", "mount_setattr", *LANDLOCK_CALLS, *missing
    enter = host((hosts.refuse, dict.fromkeys(calls, errno.ENOSYS)))
    report = json.loads(run(enter, CELLKEEP, "doctor", "--json").stdout)
    assert (report["ok"], report["recommended"]) == (False, None)
    remedies = [check["remedy"] for check in report["checks"] if check["name"].endswith(" tier")]
    assert ["no tier can work" in remedy and "gVisor" in remedy for remedy in remedies] == [True] * 3


@pytest.mark.unsanitized
def test_a_kernel_that_reports_more_landlock_than_it_has(public_folder):
    if hosts.LANDLOCK_ABI < 5:
        pytest.skip("this kernel has too little Landlock to imitate that one")
    enter = host((hosts.preload, hosts.build_other_kernel(public_folder, "NO_SIGNAL_SCOPE")))
    assert [run_in(enter, tier).stdout for tier in ("namespaces", "uid")] == ["ran\n"] * 2
    assert "accepts ABI 5; run on Linux 6.12" in run_in(enter, "landlock").stderr


def test_lower_tiers_work_under_another_broker():
    if obstacle := hosts.UID.obstacle:
        pytest.skip(obstacle)
    code = "try: open('/proc/meminfo')\nexcept PermissionError: print('ran')"
    enter = host((hosts.take_the_listener,))
    done = subprocess.run(
        [CELLKEEP, "run", "--isolation", "uid", "-c", code],
        preexec_fn=enter,
        close_fds=False,
        capture_output=True,
    )
    assert done.stdout == b"ran\n"


def test_the_client_raises_what_the_manual_says():
    code = """
try:
    cellkeep.Supervisor().__enter__()
except cellkeep.IsolationUnavailable as failure:
    print(failure.code, isinstance(failure, cellkeep.Disconnected), "--isolation uid" in str(failure))
"""
    done = run(hosts.UID.enter, sys.executable, "-c", CLIENT + code)
    assert done.stdout == "isolation_unavailable True True\n", done.stderr


def test_the_client_warns_when_there_is_no_cgroup_and_takes_a_wrapper(public_folder):
    code = "with cellkeep.Supervisor(wrapper=['sh', '-c', 'touch $0; exec \"$@\"', sys.argv[1]]): pass"
    done = run(hosts.NO_CGROUPS.enter, sys.executable, "-c", CLIENT + code, public_folder / "wrapped")
    assert "warning: no cgroup to use" in done.stderr
    assert (public_folder / "wrapped").exists()


def test_the_manifests_capabilities_are_enough():
    if obstacle := hosts.UID.obstacle:
        pytest.skip(obstacle)
    names = re.search(r"add: \[(.*)\]", (ROOT / "docs/deploy/kubernetes.yaml").read_text())[1].split(", ")
    header = Path("/usr/include/linux/capability.h").read_text()
    kept = sum(1 << int(re.search(rf"#define CAP_{name}\s+(\d+)", header)[1]) for name in names)
    enter = host(
        (hosts.mount, "tmpfs", "/sys/fs/cgroup", b"tmpfs"),
        (hosts.keep_capabilities, kept),
        (hosts.refuse, hosts.DOCKER_REFUSALS),
    )
    assert json.loads(run(enter, CELLKEEP, "doctor", "--isolation", "uid", "--json").stdout)["ok"]
