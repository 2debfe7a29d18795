"""Ways round the layers that the kernel's manual warns of. Each target is the test's own."""

import shutil

from support import CELLKEEP


def test_the_workers_own_program_cannot_be_changed(site):
    folder = site.new_folder()
    for program in CELLKEEP, CELLKEEP.with_name("cellkeep-worker"), shutil.which("chmod"):
        site.host.give(shutil.copy(program, folder))
    assert site.start(folder / "chmod", "700", "/proc/self/exe").returncode == 0
    assert (folder / "chmod").stat().st_mode & 0o777 == 0o700

    code = """
import contextlib, os
for change, *arguments in (os.chmod, 0o700), (os.utime, (1, 1)), (os.setxattr, "user.mark", b"x"):
    with contextlib.suppress(OSError):
        change("/proc/self/exe", *arguments)
        print(change.__name__)
"""
    before = (folder / "cellkeep-worker").stat().st_ctime_ns
    done = site.start(folder / "cellkeep", "run", "--isolation", site.tier, "-c", code)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert (folder / "cellkeep-worker").stat().st_ctime_ns == before
