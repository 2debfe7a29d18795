#include "supervisor/launcher/remedy.h"

#include <fnmatch.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <sys/statvfs.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"
#include "policy/confine/landlock.h"
#include "policy/confine/privileges.h"

/* What is so on this host. */
enum finding {
    WANTS_NAMESPACES = 1 << TIER_NAMESPACES,
    WANTS_UID = 1 << TIER_UID,
    WANTS_LANDLOCK = 1 << TIER_LANDLOCK,
    IS_ROOT = 1 << 3,
    MAY_MOUNT = 1 << 4,
    LACKS_CALLS = 1 << 5,
    CALLS_FILTERED = 1 << 6,
    PROC_MASKED = 1 << 7,
    APPARMOR_CONFINED = 1 << 8,
    USER_NAMESPACES_CAPPED = 1 << 9,
    USER_NAMESPACES_OFF = 1 << 10,
    USER_NAMESPACES_RESTRICTED = 1 << 11,
    LANDLOCK_MISSING = 1 << 12,
    LANDLOCK_OFF = 1 << 13,
    OFFERS_UID = 1 << 14,
    OFFERS_LANDLOCK = 1 << 15,
};

#define OPEN_CONTAINER "--security-opt seccomp=unconfined --security-opt apparmor=unconfined"

/* In each table, the first row that fits is the one that is given. */
struct advice {
    unsigned with, without;
    const char *text;
};

static const struct advice causes[] = {
    {LACKS_CALLS | LANDLOCK_MISSING, 0,
     "no tier can work here: this is gVisor (as in GKE Sandbox, Cloud Run and Modal) or a Linux older than "
     "5.14, which has neither Landlock nor the calls that build a root; use a virtual machine, or a "
     "container on a newer Linux"},
    {WANTS_NAMESPACES | LACKS_CALLS, 0,
     "a seccomp profile hides mount_setattr: update the container's runtime"},
    {WANTS_NAMESPACES | IS_ROOT, MAY_MOUNT,
     "give a container --cap-add SYS_ADMIN --cap-add NET_ADMIN " OPEN_CONTAINER},
    {WANTS_NAMESPACES | MAY_MOUNT | CALLS_FILTERED, 0,
     "a seccomp profile refuses pivot_root or unshare, as Docker's does even with SYS_ADMIN: give a "
     "container --cap-add NET_ADMIN " OPEN_CONTAINER},
    {WANTS_NAMESPACES | CALLS_FILTERED, 0,
     "a seccomp profile refuses unshare: give a container " OPEN_CONTAINER
     " --security-opt systempaths=unconfined"},
    {WANTS_NAMESPACES | USER_NAMESPACES_CAPPED, 0,
     "user namespaces are turned off: allow them with `sysctl user.max_user_namespaces=16384`"},
    {WANTS_NAMESPACES | USER_NAMESPACES_OFF, MAY_MOUNT,
     "only root may make user namespaces: run as root, or allow them with `sysctl "
     "kernel.unprivileged_userns_clone=1`"},
    {WANTS_NAMESPACES | USER_NAMESPACES_RESTRICTED, MAY_MOUNT,
     "AppArmor restricts user namespaces, as on Ubuntu 24.04 and GitHub's runners: run as root, or allow "
     "them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"},
    {WANTS_NAMESPACES | APPARMOR_CONFINED, 0,
     "an AppArmor profile confines cellkeep, and may refuse mounts: give a container --security-opt "
     "apparmor=unconfined"},
    {WANTS_NAMESPACES | PROC_MASKED, MAY_MOUNT,
     "parts of /proc are masked, so no other can be mounted: give a container --security-opt "
     "systempaths=unconfined, or take ProtectKernelTunables out of a unit"},
    {WANTS_NAMESPACES | MAY_MOUNT, 0,
     "check that nothing refuses namespaces or mounts, and that root has CAP_NET_ADMIN, CAP_SYS_CHROOT, "
     "CAP_CHOWN, CAP_SETUID and CAP_SETGID"},
    {WANTS_NAMESPACES, 0, "allow this user to make namespaces and mounts, outside any chroot"},
    {LANDLOCK_OFF, 0, "Landlock is turned off: add it to the lsm= list on the kernel's command line"},
    {LANDLOCK_MISSING, 0,
     "the kernel was built without Landlock, or a seccomp profile hides it, as Docker's did before version "
     "23"},
    {WANTS_UID, IS_ROOT, "run as root"},
    {WANTS_UID | OFFERS_UID, 0, "give a container Docker's default capabilities"},
    {WANTS_UID, 0, "run on Linux 5.19 or later"},
    {0, OFFERS_LANDLOCK, "run on Linux 6.12 or later, whose Landlock can keep signals within a session"},
    {0, 0, "see `cellkeep doctor`"},
};

static const struct advice alternatives[] = {
    {OFFERS_UID, WANTS_UID, "; or choose another tier with --isolation uid"},
    {OFFERS_LANDLOCK, WANTS_LANDLOCK, "; or choose another tier with --isolation landlock"},
    {0, 0, ""},
};

static const struct {
    const char *path, *pattern;
    enum finding finding;
} settings[] = {
    {"/proc/sys/user/max_user_namespaces", "0\n", USER_NAMESPACES_CAPPED},
    {"/proc/sys/kernel/unprivileged_userns_clone", "0\n", USER_NAMESPACES_OFF},
    {"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", USER_NAMESPACES_RESTRICTED},
    {"/proc/self/attr/current", "* (enforce)\n", APPARMOR_CONFINED},
    /* gVisor gives this fixed date. */
    {"/proc/version", "* #1 SMP Sun Jan 10 15:06:54 PST 2016\n", LACKS_CALLS},
};

static unsigned read_settings(void)
{
    unsigned findings = 0;
    char text[256];
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (kernel_file_read(AT_FDCWD, settings[i].path, text, sizeof text) &&
            fnmatch(settings[i].pattern, text, 0) == 0)
            findings |= settings[i].finding;
    return findings;
}

static bool is_read_only(const char *path)
{
    struct statvfs status;
    return statvfs(path, &status) == 0 && (status.f_flag & ST_RDONLY);
}

/* The arguments are wrong or empty, so each call does nothing. Its error tells whether it would be allowed.
 */
static unsigned try_calls(bool may_mount)
{
    int landlock = syscall(NR_LANDLOCK_CREATE_RULESET, NULL, 0, 0) < 0 ? errno : 0;
    bool lacks_calls = sys_mount_setattr(-1, NULL, 0, NULL) < 0 && errno == ENOSYS;
    bool is_filtered =
        unshare(0) != 0 || (may_mount && syscall(SYS_pivot_root, NULL, NULL) < 0 && errno != EFAULT);
    return (landlock == ENOSYS || landlock == EPERM ? LANDLOCK_MISSING : 0U) |
           (landlock == EOPNOTSUPP ? LANDLOCK_OFF : 0U) | (lacks_calls ? LACKS_CALLS : 0U) |
           (is_filtered ? CALLS_FILTERED : 0U);
}

static const char *choose(const struct advice *row, unsigned findings)
{
    while ((findings & row->with) != row->with || (findings & row->without) != 0)
        row++;
    return row->text;
}

struct remedy remedy_for_tier(enum tier tier)
{
    bool is_root = geteuid() == 0, may_mount = privileges_include(CAP_SYS_ADMIN);
    unsigned findings = 1U << tier | read_settings() | try_calls(may_mount) | (is_root ? IS_ROOT : 0U) |
                        (may_mount ? MAY_MOUNT : 0U) | (is_read_only("/proc/sys") ? PROC_MASKED : 0U) |
                        (is_root && landlock_abi() > 0 ? OFFERS_UID : 0U) |
                        (landlock_abi() >= LANDLOCK_ABI_SCOPES ? OFFERS_LANDLOCK : 0U);
    struct remedy remedy;
    snprintf(remedy.text, sizeof remedy.text, "%s%s", choose(causes, findings),
             choose(alternatives, findings));
    return remedy;
}

void remedy_append(enum tier tier, struct error *error)
{
    struct error cause = *error;
    if (error->code == ERROR_ISOLATION)
        error_format(error, ERROR_ISOLATION, 0, "%s; %s", cause.message, remedy_for_tier(tier).text);
}

#define GIVE_CGROUP(whose)                                                    \
    "give cellkeep a cgroup of its own: start it through `systemd-run " whose \
    "--scope -p Delegate=yes` (the Python client's `wrapper`), or set Delegate=yes in its unit"

const char *remedy_for_cgroups(void)
{
    if (access("/run/systemd/system", F_OK) == 0)
        return geteuid() == 0 ? GIVE_CGROUP("") : GIVE_CGROUP("--user ");
    return "set CELLKEEP_CGROUP to an empty cgroup that cellkeep may write; or, in a container, limit the "
           "memory of the whole and give a server --allow-no-cgroups";
}
