#include "worker/template/broker.h"

#include <limits.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"
#include "policy/confine/view.h"

/* How libc names an open file when it must pass a path. */
#define OWN_DESCRIPTORS "/proc/self/fd/"

/* Any of the calls, in the form of the most general. Addresses are the caller's. */
struct file_change {
    int folder;
    uint64_t path; /* 0 for `folder` itself */
    bool sets_times, follows_link;
    uint64_t value; /* a mode, or the address of two times */
};

static struct file_change decode(const struct sys_seccomp_data *data)
{
    const uint64_t *arguments = data->args;
    int first = (int)arguments[0];
    if (data->nr == SYS_utimensat)
        return (struct file_change){first, arguments[1], true, !(arguments[3] & AT_SYMLINK_NOFOLLOW),
                                    arguments[2]};
    if (data->nr == SYS_fchmodat)
        return (struct file_change){first, arguments[1], false, true, arguments[2]};
    if (data->nr == SYS_fchmod)
        return (struct file_change){first, 0, false, true, arguments[1]};
    return (struct file_change){AT_FDCWD, arguments[0], false, true, arguments[1]};
}

static ssize_t read_memory(int process, uint64_t address, void *data, size_t size)
{
    AUTO_CLOSE int memory = openat(process, "mem", O_RDONLY | O_CLOEXEC);
    return memory >= 0 ? pread(memory, data, size, (off_t)address) : -1;
}

static int open_descriptor(int process, long fd)
{
    char name[32] = "cwd";
    if (fd != AT_FDCWD)
        snprintf(name, sizeof name, "fd/%ld", fd);
    int file = openat(process, name, O_PATH | O_CLOEXEC);
    if (file < 0)
        errno = EBADF;
    return file;
}

static int open_target(int process, const struct file_change *call)
{
    if (call->path == 0)
        return open_descriptor(process, call->folder);
    char path[PATH_MAX + 1] = "";
    if (read_memory(process, call->path, path, PATH_MAX) <= 0) {
        errno = EPERM;
        return -1;
    }
    if (strncmp(path, OWN_DESCRIPTORS, strlen(OWN_DESCRIPTORS)) == 0) {
        char *end;
        long fd = strtol(path + strlen(OWN_DESCRIPTORS), &end, 10);
        if (*end == '\0')
            return open_descriptor(process, fd);
    }
    AUTO_CLOSE int start = open_descriptor(process, path[0] == '/' ? AT_FDCWD : call->folder);
    int flags = O_PATH | O_CLOEXEC | (call->follows_link ? 0 : O_NOFOLLOW);
    return start >= 0 ? sys_openat2(start, path, flags, RESOLVE_NO_MAGICLINKS) : -1;
}

/* Returns 0 or an errno. Landlock lets no file be linked or moved into the folder from outside. */
static int perform(int process, const struct file_change *call, const char *folder)
{
    AUTO_CLOSE int target = open_target(process, call);
    if (target < 0)
        return errno;
    char link[32], real[PATH_MAX] = "";
    snprintf(link, sizeof link, OWN_DESCRIPTORS "%d", target);
    if (readlink(link, real, sizeof real - 1) < 0 || !view_is_within(real, folder))
        return EPERM;
    if (!call->sets_times)
        return chmod(link, (mode_t)call->value & ACCESSPERMS) == 0 ? 0 : errno;
    struct timespec times[2];
    if (call->value != 0 && read_memory(process, call->value, times, sizeof times) != sizeof times)
        return EFAULT;
    return utimensat(AT_FDCWD, link, call->value != 0 ? times : NULL, 0) == 0 ? 0 : errno;
}

void broker_answer(int listener, const char *folder)
{
    struct sys_seccomp_notif request = {0};
    if (ioctl(listener, SYS_SECCOMP_NOTIF_RECV, &request) != 0)
        return;
    char path[32];
    snprintf(path, sizeof path, "/proc/%u", request.pid);
    AUTO_CLOSE int process = open(path, O_PATH | O_CLOEXEC);
    /* While the call still waits, its pid cannot have passed to another process. */
    if (ioctl(listener, SYS_SECCOMP_NOTIF_ID_VALID, &request.id) != 0)
        return;
    struct file_change call = decode(&request.data);
    struct sys_seccomp_notif_resp response = {.id = request.id, .error = -perform(process, &call, folder)};
    ioctl(listener, SYS_SECCOMP_NOTIF_SEND, &response);
}
