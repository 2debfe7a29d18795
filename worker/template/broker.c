#include "worker/template/broker.h"

#include <limits.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"
#include "policy/confine/view.h"

/* How libc names an open file when it must pass a path. */
#define OWN_DESCRIPTORS "/proc/self/fd/"

#define LINK_SIZE 32
/* How an open goes on, as no errno is negative. */
#define CONTINUE (-1)

/* What a session may read about each of its processes. None leads to another file. */
static const char *const process_files[] = {"cmdline", "comm",         "io",   "limits", "maps",
                                            "smaps",   "smaps_rollup", "stat", "statm",  "status"};

static const char *const system_folders[] = {"/etc", "/proc", "/sys"};

/* Any of the calls that change a file, in the form of the most general. Addresses are the caller's. */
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

static bool find_real_path(int fd, char link[LINK_SIZE], char real[PATH_MAX])
{
    snprintf(link, LINK_SIZE, OWN_DESCRIPTORS "%d", fd);
    ssize_t length = readlink(link, real, PATH_MAX - 1);
    real[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* Returns 0 or an errno. Landlock lets no file be linked or moved into the folder from outside. */
static int change_file(int process, const struct file_change *call, const char *folder)
{
    AUTO_CLOSE int target = open_target(process, call);
    if (target < 0)
        return errno;
    char link[LINK_SIZE], real[PATH_MAX];
    if (!find_real_path(target, link, real) || !view_is_within(real, folder))
        return EPERM;
    if (!call->sets_times)
        return chmod(link, (mode_t)call->value & ACCESSPERMS) == 0 ? 0 : errno;
    struct timespec times[2];
    if (call->value != 0 && read_memory(process, call->value, times, sizeof times) != sizeof times)
        return EFAULT;
    return utimensat(AT_FDCWD, link, call->value != 0 ? times : NULL, 0) == 0 ? 0 : errno;
}

/* Init can signal the session's processes and no others, and a folder in /proc serves as a pidfd. */
static int open_process_file(int caller, const char *path)
{
    char process[16], name[16], folder_path[32];
    int length = 0;
    if (sscanf(path, "/proc/%15[0-9self]/%15[a-z_]%n", process, name, &length) != 2 || path[length] != '\0')
        return -1;
    snprintf(folder_path, sizeof folder_path, "/proc/%s", process);
    bool is_callers = strcmp(process, "self") == 0;
    AUTO_CLOSE int folder = is_callers ? -1 : open(folder_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(process_files); i++)
        if (strcmp(name, process_files[i]) == 0 && (is_callers || sys_pidfd_send_signal(folder, 0) == 0))
            return openat(is_callers ? caller : folder, name, O_RDONLY | O_CLOEXEC);
    return -1;
}

/* -1 if `path` is not one of the session's own files, nor about one of its processes. */
static int open_own(int caller, const char *path, const struct machine_facts *facts)
{
    const struct own_file *own = own_file_named(path);
    if (own == NULL)
        return open_process_file(caller, path);
    if (own_file_is_hosts(own))
        return open(own->path, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int file = memfd_create(own->path, MFD_CLOEXEC);
    return own_file_write(own, facts, file) ? take_fd(&file) : -1;
}

static bool is_in_system_folder(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(system_folders); i++)
        if (view_is_within(path, system_folders[i]))
            return true;
    return false;
}

static bool is_granted(const char *real, const struct confinement *confinement)
{
    for (size_t i = 0; i < confinement->granted.count; i++)
        if (view_is_within(real, confinement->granted.items[i]))
            return true;
    return view_is_within(real, confinement->folder);
}

/* Returns an errno, CONTINUE, or 0 with the caller's file in `*file`. */
static int open_file(int caller, uint64_t address, const struct confinement *confinement, int *file)
{
    char path[PATH_MAX + 1] = "", link[LINK_SIZE], real[PATH_MAX];
    if (read_memory(caller, address, path, PATH_MAX) <= 0 || !is_in_system_folder(path))
        return CONTINUE;
    AUTO_CLOSE int hosts = sys_openat2(AT_FDCWD, path, O_PATH | O_CLOEXEC, RESOLVE_NO_MAGICLINKS);
    bool exists = hosts >= 0 && find_real_path(hosts, link, real);
    if (exists && is_granted(real, confinement))
        return CONTINUE;
    *file = open_own(caller, path, &confinement->facts);
    if (*file >= 0)
        return 0;
    return exists && is_in_system_folder(real) ? ENOENT : CONTINUE;
}

static int answer_open(int listener, const struct sys_seccomp_notif *request, int caller,
                       const struct confinement *confinement)
{
    AUTO_CLOSE int file = -1;
    int outcome = open_file(caller, request->data.args[1], confinement, &file);
    struct sys_seccomp_notif_addfd gift = {.id = request->id,
                                           .flags = SYS_SECCOMP_ADDFD_SEND,
                                           .srcfd = (uint32_t)file,
                                           .newfd_flags = (uint32_t)request->data.args[2] & O_CLOEXEC};
    return outcome == 0 && ioctl(listener, SYS_SECCOMP_NOTIF_ADDFD, &gift) < 0 ? errno : outcome;
}

void broker_answer(int listener, const struct confinement *confinement)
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
    bool is_open = request.data.nr == SYS_openat;
    struct file_change change = decode(&request.data);
    int outcome = is_open ? answer_open(listener, &request, process, confinement)
                          : change_file(process, &change, confinement->folder);
    /* Handing over a file has answered the call already. */
    if (is_open && outcome == 0)
        return;
    struct sys_seccomp_notif_resp response = {.id = request.id,
                                              .error = outcome == CONTINUE ? 0 : -outcome,
                                              .flags = outcome == CONTINUE ? SYS_SECCOMP_RESP_CONTINUE : 0};
    ioctl(listener, SYS_SECCOMP_NOTIF_SEND, &response);
}
