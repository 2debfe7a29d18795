#include "policy/confine/privileges.h"

#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"

#define THREAD_STACK (8 * MIB)
#define OPEN_FILES 4096
#define QUEUED_SIGNALS 1024
/* Room for the user's other processes to grow, where they count against the same rlimit. */
#define SHARED_UID_SLACK 1024

bool privileges_include(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(capability)].effective & (1U << (capability % 32))) != 0;
}

bool privileges_become(uid_t uid, uid_t real_uid, struct error *error)
{
    /* Some hosts let only the capable make a user namespace, which is a later step. */
    if ((prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) != 0 && errno != EPERM) ||
        setgroups(0, NULL) != 0 || setresgid(uid, uid, uid) != 0 || setresuid(real_uid, uid, real_uid) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot take the uid %u", uid);
    return true;
}

bool privileges_bound(uint64_t kept, struct error *error)
{
    /* The loop ends past the last capability; or at once without CAP_SETPCAP, and no_new_privs must do. */
    for (unsigned long capability = 0; capability < 64; capability++)
        if (!(kept & PRIVILEGE(capability)) && prctl(PR_CAPBSET_DROP, capability) != 0)
            return errno == EINVAL || errno == EPERM ||
                   error_errno(error, ERROR_ISOLATION, "cannot reduce the capability bounding set");
    return true;
}

bool privileges_keep(uint64_t kept, uint64_t effective, struct error *error)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (kept != 0 && syscall(SYS_capget, &header, sets) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot read capabilities");
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        uint32_t permitted = sets[i].permitted & (uint32_t)(kept >> 32 * i);
        sets[i] = (struct __user_cap_data_struct){.permitted = permitted,
                                                  .effective = permitted & (uint32_t)(effective >> 32 * i)};
    }
    if (syscall(SYS_capset, &header, sets) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot drop capabilities");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot set no_new_privs");
    return true;
}

bool privileges_drop(struct error *error)
{
    return privileges_bound(0, error) && privileges_keep(0, 0, error);
}

/* A limit that the operator has set lower stays lower. */
static bool lower(__rlimit_resource_t resource, rlim_t max, struct error *error)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max = max < limit.rlim_max ? max : limit.rlim_max;
        if (setrlimit(resource, &limit) == 0)
            return true;
    }
    return error_errno(error, ERROR_ISOLATION, "cannot set rlimit %d", (int)resource);
}

/* RLIMIT_DATA counts what is mapped, used or not: so the template's heap and each thread's stack come on top.
 */
static bool limit_memory(const struct limits *limits, struct error *error)
{
    char status[4096];
    if (!kernel_file_read(AT_FDCWD, "/proc/self/status", status, sizeof status))
        return error_errno(error, ERROR_ISOLATION, "cannot read /proc/self/status");
    uint64_t mapped = kernel_file_number(status, "VmData:") * KIB;
    return lower(RLIMIT_DATA, mapped + limits->memory + limits->processes * THREAD_STACK, error);
}

static bool limit_processes(enum tier tier, const struct limits *limits, struct error *error)
{
    /* The kernel counts by real uid and user namespace. Init shares both only in the namespaces tier. */
    if (tier != TIER_LANDLOCK)
        return lower(RLIMIT_NPROC, limits->processes + (tier == TIER_NAMESPACES ? 1 : 0), error);
    struct sysinfo host;
    if (sysinfo(&host) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot count the host's processes");
    return lower(RLIMIT_NPROC, host.procs + limits->processes + SHARED_UID_SLACK, error);
}

bool privileges_limit(enum tier tier, const struct control_spawn *spawn, struct error *error)
{
    /* A core limit of 1, unlike 0, also keeps the kernel from piping a dump to the host's crash handler. */
    if (!lower(RLIMIT_CORE, 1, error) || !lower(RLIMIT_SIGPENDING, QUEUED_SIGNALS, error) ||
        !lower(RLIMIT_RTPRIO, 0, error) || !lower(RLIMIT_NICE, 0, error))
        return false;
    if (tier != TIER_NAMESPACES && !lower(RLIMIT_FSIZE, spawn->limits.disk, error))
        return false;
    return !spawn->needs_rlimits ||
           (limit_memory(&spawn->limits, error) && limit_processes(tier, &spawn->limits, error));
}

bool privileges_limit_descriptors(struct error *error)
{
    struct rlimit inherited;
    if (getrlimit(RLIMIT_NOFILE, &inherited) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot read the limit on descriptors");
    rlim_t half = inherited.rlim_max / 2;
    return lower(RLIMIT_NOFILE, half < OPEN_FILES ? half : OPEN_FILES, error);
}

bool privileges_close_others(const int *kept, size_t count, struct error *error)
{
    for (unsigned first = STDERR_FILENO + 1;;) {
        unsigned next = UINT_MAX;
        for (size_t i = 0; i < count; i++)
            if (kept[i] >= (int)first && (unsigned)kept[i] < next)
                next = (unsigned)kept[i];
        if (next > first && sys_close_range(first, next - 1) != 0)
            return error_errno(error, ERROR_ISOLATION, "cannot close descriptors");
        if (next == UINT_MAX)
            return true;
        first = next + 1;
    }
}
