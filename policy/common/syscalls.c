#include "policy/common/syscalls.h"

pid_t sys_gettid(void)
{
    return (pid_t)syscall(SYS_gettid);
}

int sys_pidfd_open(pid_t pid)
{
    return (int)syscall(NR_PIDFD_OPEN, pid, 0);
}

int sys_pidfd_send_signal(int pidfd, int signal)
{
    return (int)syscall(NR_PIDFD_SEND_SIGNAL, pidfd, signal, NULL, 0);
}

int sys_openat2(int folder, const char *path, int flags, uint64_t resolve)
{
    struct {
        uint64_t flags, mode, resolve;
    } how = {(unsigned)flags, 0, resolve};
    return (int)syscall(NR_OPENAT2, folder, path, &how, sizeof how);
}

ssize_t sys_getdents64(int folder, void *entries, size_t size)
{
    return syscall(SYS_getdents64, folder, entries, size);
}

int sys_close_range(unsigned first, unsigned last)
{
    return (int)syscall(NR_CLOSE_RANGE, first, last, 0);
}

int sys_open_tree(int folder, const char *path, unsigned flags)
{
    return (int)syscall(NR_OPEN_TREE, folder, path, flags);
}

int sys_move_mount(int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    return (int)syscall(NR_MOVE_MOUNT, from_folder, from, to_folder, to, flags);
}

int sys_mount_setattr(int folder, const char *path, unsigned flags, const struct sys_mount_attr *change)
{
    return (int)syscall(NR_MOUNT_SETATTR, folder, path, flags, change, sizeof *change);
}
