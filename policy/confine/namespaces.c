#include "policy/confine/namespaces.h"

#include <limits.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"

static bool write_maps(int process, uid_t inner_uid, uid_t uid, gid_t inner_gid, gid_t gid)
{
    return process >= 0 && kernel_file_write(process, "setgroups", "deny") &&
           kernel_file_write(process, "uid_map", "%u %u 1", inner_uid, uid) &&
           kernel_file_write(process, "gid_map", "%u %u 1", inner_gid, gid);
}

bool namespaces_enter_user(struct error *error)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    /* After a change of uid, /proc/self belongs to root until the process is dumpable again. */
    if (prctl(PR_SET_DUMPABLE, 1) != 0 || unshare(CLONE_NEWUSER) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot create a user namespace");
    AUTO_CLOSE int self = open("/proc/self", O_PATH | O_CLOEXEC);
    if (!write_maps(self, SESSION_ID, uid, SESSION_ID, gid))
        return error_errno(error, ERROR_ISOLATION, "cannot map ids in a user namespace");
    return true;
}

bool namespaces_mount_read_only(const char *program, struct error *error)
{
    struct sys_mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};
    if (!namespaces_enter_user(error))
        return false;
    return (unshare(CLONE_NEWNS) == 0 && mount(program, program, NULL, MS_BIND, NULL) == 0 &&
            sys_mount_setattr(AT_FDCWD, program, 0, &change) == 0) ||
           error_errno(error, ERROR_ISOLATION, "cannot give %s a read-only mount", program);
}

void namespaces_restart_read_only(char *name, struct error *error)
{
    char program[PATH_MAX];
    if (realpath("/proc/self/exe", program) != NULL) {
        if (!namespaces_mount_read_only(program, error))
            return;
        execv(program, (char *[]){name, NULL});
    }
    error_format(error, ERROR_ISOLATION, errno, "cannot start %s from a read-only mount", name);
}

bool namespaces_prepare_template(bool privileged, struct error *error)
{
    if (!privileged && !namespaces_enter_user(error))
        return false;
    if (unshare(CLONE_NEWPID) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot create a pid namespace");
    return true;
}

bool namespaces_copy_host_mounts(int *copy, struct error *error)
{
    /* As a slave it learns of the host's later mounts, and the host never learns of its own. */
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot create a mount namespace");
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot mount /proc");
    *copy = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    return *copy >= 0 || error_errno(error, ERROR_ISOLATION, "cannot open the mount namespace");
}

bool namespaces_branch(int host_mounts, struct error *error)
{
    if (setns(host_mounts, CLONE_NEWNS) != 0 || unshare(CLONE_NEWNS) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot create a mount namespace");
    return true;
}

static bool raise_loopback(void)
{
    AUTO_CLOSE int any = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    return any >= 0 && ioctl(any, SIOCSIFFLAGS, &request) == 0;
}

bool namespaces_enter_session(struct error *error)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot create a session's namespaces");
    if (sethostname(SESSION_HOST, strlen(SESSION_HOST)) != 0 || setdomainname("", 0) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot set a session's host name");
    if (!raise_loopback())
        return error_errno(error, ERROR_ISOLATION, "cannot bring up a session's loopback");
    return true;
}

static int end_at_once(void *unused)
{
    (void)unused;
    return 0;
}

/* Returns a user namespace, or -1. */
static int open_id_mapping(uid_t owner, gid_t group, uid_t uid)
{
    /* Only a process can make a namespace. It keeps it until it is reaped, so it need not stay alive. */
    _Alignas(16) char stack[16 * KIB];
    pid_t child = clone(end_at_once, stack + sizeof stack, CLONE_NEWUSER | CLONE_VM | CLONE_VFORK, NULL);
    if (child < 0)
        return -1;
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", child);
    AUTO_CLOSE int process = open(path, O_PATH | O_CLOEXEC);
    int mapping =
        write_maps(process, owner, uid, group, uid) ? openat(process, "ns/user", O_RDONLY | O_CLOEXEC) : -1;
    waitpid(child, NULL, __WALL);
    return mapping;
}

bool namespaces_lend(int tree, uid_t owner, gid_t group, uid_t uid)
{
    AUTO_CLOSE int mapping = open_id_mapping(owner, group, uid);
    struct sys_mount_attr change = {MOUNT_ATTR_RDONLY | MOUNT_ATTR_IDMAP, .propagation = MS_PRIVATE,
                                    .userns_fd = (unsigned)mapping};
    return mapping >= 0 && sys_mount_setattr(tree, "", AT_EMPTY_PATH, &change) == 0;
}
