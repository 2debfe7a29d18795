"""Starts a child as it would start on another kind of host: as an ordinary user, or in a stock container.

Everything here changes only that child, and mounts only in a namespace of its own.
"""

import ctypes
import errno
import itertools
import os
import re
import stat
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support import CELLKEEP, ROOT

libc = ctypes.CDLL(None, use_errno=True)
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p

ORDINARY_ID = 60123
CLONE_NEWNS = 0x20000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 1, 0x20, 0x1000, 0x4000, 0x40000
PR_CAPBSET_DROP = 24
CAP_SYS_ADMIN = 21
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, SETPCAP, NET_BIND_SERVICE, NET_RAW, SYS_CHROOT,
# MKNOD, AUDIT_WRITE and SETFCAP.
DOCKER_CAPABILITIES = 0xA80425FB
DOCKER_REFUSALS = dict.fromkeys(
    [
        "unshare",
        "setns",
        "mount",
        "umount2",
        "pivot_root",
        "open_tree",
        "move_mount",
        "fsopen",
        "mount_setattr",
    ],
    errno.EPERM,
) | {"clone3": errno.ENOSYS}
# A delegated v2 cgroup. Each child gets a cgroup of its own in it, as from `systemd-run --scope`.
SCOPES = os.environ.get("CELLKEEP_TEST_SCOPES")


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


IS_PRIVILEGED = os.geteuid() == 0 and bool(int(status_of("self")["CapEff"], 16) >> CAP_SYS_ADMIN & 1)
LANDLOCK_ABI = max(libc.syscall(444, None, ctypes.c_size_t(0), 1), 0)


def has_bases():
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return IS_PRIVILEGED and release >= (6, 15) and "overlay" in Path("/proc/filesystems").read_text()


def check(status):
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source, target, kind=None, flags=0, options=None):
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options))


def enter_own_mounts():
    os.umask(0o022)
    check(libc.unshare(CLONE_NEWNS))
    mount("none", "/", flags=MS_REC | MS_PRIVATE)


def become(uid):
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)


def open_the_way_to(paths):
    """Where a folder above one of `paths` is closed to others, as /root is, puts an open one in its place."""
    opened = {path: os.open(path, os.O_PATH) for path in sorted({Path(path).resolve() for path in paths})}
    for path, fd in opened.items():
        for parent in reversed(path.parents):
            if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                mount("tmpfs", parent, b"tmpfs", options=b"mode=0755")
        if not path.exists():
            path.mkdir(parents=True)
            mount(f"/proc/self/fd/{fd}", path, flags=MS_BIND | MS_REC)
        os.close(fd)


def refuse(calls):
    """Makes each of the named system calls fail with its errno."""
    rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
    for name, number in calls.items():
        check(
            seccomp.seccomp_rule_add(
                rules, 0x50000 | number, seccomp.seccomp_syscall_resolve_name(name.encode()), 0
            )
        )
    check(seccomp.seccomp_load(rules))


def take_the_listener():
    """As LXD and WSL do. The kernel allows one for each process, so cellkeep can then have none."""
    rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
    check(seccomp.seccomp_rule_add(rules, 0x7FC00000, seccomp.seccomp_syscall_resolve_name(b"acct"), 0))
    check(seccomp.seccomp_load(rules))
    os.set_inheritable(seccomp.seccomp_notify_fd(rules), True)


def pretend(path, text):
    """Gives a file of the kernel's other contents, or adds it. The files beside it go."""
    mount("tmpfs", os.path.dirname(path), b"tmpfs", options=b"mode=0755")
    Path(path).write_text(text)


def build_other_kernel(folder, difference):
    """Returns a library that makes the kernel seem to differ in one of the ways that other_kernel.c lists."""
    library = folder / "other_kernel.so"
    source = Path(__file__).with_name("other_kernel.c")
    command = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-D{difference}", "-o", library, source, "-ldl"]
    subprocess.run(command, check=True)
    (folder / "etc").mkdir()
    (folder / "etc/ld.so.preload").write_text(str(library))
    return library


def preload(library):
    """Loads it into every program that starts among these mounts, whatever its environment."""
    mount("overlay", "/etc", b"overlay", options=f"lowerdir={library.parent}/etc:/etc".encode())


def keep_capabilities(kept):
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        if not kept >> capability & 1:
            check(libc.prctl(PR_CAPBSET_DROP, ctypes.c_ulong(capability), 0, 0, 0))
    kept &= int(status_of("self")["CapPrm"], 16)
    check(libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)(kept, kept)))


def enter_scope():
    for number in itertools.count():
        scope = Path(SCOPES, f"scope-{os.getpid()}-{number}")
        if not scope.exists():
            scope.mkdir()
            (scope / "cgroup.procs").write_text("0")
            return


@dataclass(frozen=True)
class Host:
    name: str
    tier: str = "namespaces"
    as_ordinary_user: bool = False
    in_container: bool = False
    without_cgroups: bool = False

    @property
    def obstacle(self):
        """Why this machine cannot stand in for such a host, or None."""
        needed_abi = {"namespaces": 0, "uid": 2, "landlock": 6}[self.tier]
        if needed_abi > LANDLOCK_ABI:
            return f"the {self.tier} tier needs Landlock ABI {needed_abi}, and this kernel has {LANDLOCK_ABI}"
        if self.tier == "uid" and os.geteuid() != 0:
            return "the uid tier needs root"
        if self.without_cgroups and not self.in_container and not IS_PRIVILEGED:
            return "only root can hide the cgroups"
        if self.as_ordinary_user and not self.in_container and os.geteuid() != 0:
            return "the tests already run as an ordinary user"
        return None

    def give(self, folder):
        """Makes `folder` the child's to write."""
        if self.as_ordinary_user and os.geteuid() == 0:
            os.chown(folder, ORDINARY_ID, ORDINARY_ID)

    def enter(self):
        """For `preexec_fn`."""
        if SCOPES:
            enter_scope()
        if IS_PRIVILEGED and (self.as_ordinary_user or self.in_container or self.without_cgroups):
            enter_own_mounts()
            open_the_way_to(
                [sys.base_prefix, sys.prefix, CELLKEEP.parent, ROOT / "client", embedded_prefix()]
            )
            if self.without_cgroups:
                mount("tmpfs", "/sys/fs/cgroup", b"tmpfs")
        if self.in_container and os.geteuid() == 0:
            keep_capabilities(DOCKER_CAPABILITIES)
        if self.as_ordinary_user and os.geteuid() == 0:
            become(ORDINARY_ID)
        if self.in_container:
            refuse(DOCKER_REFUSALS)
        os.chdir("/")


def embedded_prefix():
    """Of the interpreter that the worker was built with."""
    try:
        executable = (CELLKEEP.parent / "python.mk").read_text().split()[2]
    except FileNotFoundError:
        return sys.base_prefix
    return Path(executable).parents[1]


NATIVE = Host("native")
ORDINARY = Host("ordinary-user", as_ordinary_user=True)
NO_CGROUPS = Host("no-cgroups", without_cgroups=True)
UID = Host("uid-in-container", "uid", in_container=True, without_cgroups=True)
LANDLOCK = Host(
    "landlock-in-container", "landlock", as_ordinary_user=True, in_container=True, without_cgroups=True
)
