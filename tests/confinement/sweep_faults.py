"""Fails the first step of confinement, then the second, and so on. Run by `make test-confinement-faults`."""

import collections
import shutil
import struct

import pytest

from support import CELLKEEP

PLAN = struct.Struct("III116s")  # struct plan in faults.c

# All that a session can learn of its own confinement.
FINGERPRINT = """
import ctypes, os, resource, socket
def attempt(action, *arguments):
    try:
        return action(*arguments)
    except OSError as failure:
        return failure.errno
def lines(path):
    return open(path).read().splitlines()
libc, capabilities = ctypes.CDLL(None), (ctypes.c_uint32 * 6)()
libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), capabilities)
print(
    "ran", list(capabilities), os.getuid() == 0, len(set(os.getresuid())), len(os.getgroups()),
    [libc.prctl(option, 0, 0, 0, 0) for option in (21, 23, 39)], socket.gethostname(),
    [resource.getrlimit(getattr(resource, "RLIMIT_" + kind)) for kind in ("CORE", "NOFILE", "FSIZE")],
    [fd for fd in range(1024) if attempt(os.get_inheritable, fd) in (True, False)][-1],
    [attempt(lambda: bool(open(path))) for path in ("/etc/hostname", "/proc/1/environ")],
    attempt(lambda: bool(open("/proc/self/comm", "w"))), attempt(os.kill, os.getppid(), 0),
    attempt(lambda: sorted(os.listdir("/usr/src")) if os.getpid() == 2 else 0),
    attempt(lambda: sorted(line.split()[4:6] for line in lines("/proc/self/mountinfo"))),
    attempt(lambda: len(lines("/proc/self/net/dev"))),
)
"""


@pytest.mark.parametrize("program", ["cellkeep", "cellkeep-worker"])
def test_no_code_runs_when_a_step_fails(site, program):
    folder = site.new_folder()
    for name in "cellkeep", "cellkeep-worker":
        shutil.copy(CELLKEEP.parent / "faults" / name, folder)
        (folder / f"{name}.plan").write_bytes(bytes(PLAN.size))
        site.host.give(folder / f"{name}.plan")
    plan = folder / f"{program}.plan"

    def run(failing_step):
        plan.write_bytes(PLAN.pack(failing_step, 0, 0, b""))
        options = ["--isolation", site.tier, "--ro-bind", shown]
        done = site.start(folder / "cellkeep", "run", *options, "-c", FINGERPRINT, timeout=120)
        _, steps, _, failed = PLAN.unpack(plan.read_bytes())
        return done, steps, failed.rstrip(b"\0").decode()

    shown = site.new_folder()
    control, steps, _ = run(0)
    assert control.stdout.startswith("ran"), control.stderr
    survived = collections.Counter()
    for step in range(1, steps + 1):
        done, taken, failed = run(step)
        # On a busy host, the control may have counted checks by the watchdog too.
        if taken < step and site.tier != "namespaces" and done.stdout == control.stdout:
            steps = taken
            break
        where = f"step {step} of {steps}, {failed}: {done.stderr}"
        assert failed, where
        if done.stdout:
            # A step may be tried again in a new worker, or have a second way. Then nothing may differ.
            assert done.stdout == control.stdout, where
            survived[failed] += 1
        else:
            assert done.returncode in (2, 125), where
            assert done.stderr.splitlines()[-1].startswith("cellkeep: "), where
    print(f"\n{site.host.name}, {program}: {steps} steps; fully confined despite {dict(survived)}")
