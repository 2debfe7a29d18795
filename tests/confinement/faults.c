/*
 * Fails one step of confinement. It is linked only into the programs of `make test-confinement-faults`, and
 * takes its orders from the file PROGRAM.plan, which all the processes of that program map.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#include "policy/common/common.h"

struct plan {
    uint32_t failing_step; /* from 1; 0 for none */
    atomic_uint steps;
    atomic_uint is_over;
    char failed[116];
};

static struct plan *plan;

__attribute__((constructor)) static void map_plan(void)
{
    char program[PATH_MAX] = "", path[PATH_MAX + 8];
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        abort();
    snprintf(path, sizeof path, "%s.plan", program);
    AUTO_CLOSE int file = open(path, O_RDWR | O_CLOEXEC);
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (plan == MAP_FAILED)
        abort();
}

static bool must_fail(const char *name)
{
    if (plan->is_over || ++plan->steps != plan->failing_step)
        return false;
    snprintf(plan->failed, sizeof plan->failed, "%s", name);
    errno = EIO;
    return true;
}

/* On x86-64 and arm64, each of these functions takes its arguments in the first six registers. */
#define PARAMETERS long a, long b, long c, long d, long e, long f
#define DECLARE(name)                            \
    long real_##name(PARAMETERS) __asm__(#name); \
    long faulty_##name(PARAMETERS);
#define DEFINE_FAULTY(name, failure)                                         \
    DECLARE(name)                                                            \
    long faulty_##name(PARAMETERS)                                           \
    {                                                                        \
        return must_fail(#name) ? (failure) : real_##name(a, b, c, d, e, f); \
    }

/* clang-format off */
#define STEPS(X) \
    X(unshare, -1) X(setns, -1) X(clone, -1) X(fork, -1) X(setsid, -1) X(syscall, -1) X(prctl, -1) \
    X(mount, -1) X(umount2, -1) X(sys_open_tree, -1) X(sys_move_mount, -1) X(sys_mount_setattr, -1) \
    X(chdir, -1) X(chroot, -1) X(setgroups, -1) X(setresuid, -1) X(setresgid, -1) X(getrlimit, -1) X(setrlimit, -1) \
    X(sethostname, -1) X(setdomainname, -1) X(socket, -1) X(socketpair, -1) X(ioctl, -1) \
    X(open, -1) X(openat, -1) X(write, -1) X(pipe2, -1) X(dup2, -1) X(fcntl, -1) X(sys_close_range, -1) \
    X(mkdir, -1) X(mkdirat, -1) X(mknod, -1) X(symlink, -1) X(chown, -1) X(fchown, -1) X(chmod, -1) \
    X(stat, -1) X(lstat, -1) X(fstat, -1) X(realpath, 0) X(memfd_create, -1) \
    X(sched_getaffinity, -1) X(sched_setaffinity, -1) X(path_pin, -1) X(mknodat, -1) X(symlinkat, -1) \
    X(listing_open, 0) X(kernel_file_read, 0) X(kernel_file_write, 0) X(seccomp_init, 0) \
    X(seccomp_attr_set, -EIO) X(seccomp_export_bpf, -EIO)
/* clang-format on */

STEPS(DEFINE_FAULTY)

#define DEFINE_LAST(name)                     \
    DECLARE(name)                             \
    long faulty_##name(PARAMETERS)            \
    {                                         \
        plan->is_over = true;                 \
        return real_##name(a, b, c, d, e, f); \
    }

/* The worker's first frame says that it is confined. */
DEFINE_LAST(channel_send)
/* The supervisor is removing a cgroup, which takes more steps the longer its processes take to end. */
DEFINE_LAST(unlinkat)
