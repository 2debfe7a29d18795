#include "worker/template/broker.h"

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"
#include "policy/confine/view.h"
#include "worker/folders.h"

/* How libc names an open file when it must pass a path. */
#define OWN_DESCRIPTORS "/proc/self/fd/"

/* The kernel goes on with the call, and Landlock judges it. No errno is negative. */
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

static bool find_real_path(int fd, char real[PATH_MAX])
{
    ssize_t length = readlink(path_of_fd(fd).text, real, PATH_MAX - 1);
    real[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* Returns 0 or an errno. Landlock lets no file be linked or moved into the folder from outside. */
static int change_file(int process, const struct file_change *call, const char *folder)
{
    AUTO_CLOSE int target = open_target(process, call);
    if (target < 0)
        return errno;
    char real[PATH_MAX];
    if (!find_real_path(target, real) || !view_is_within(real, folder))
        return EPERM;
    if (!call->sets_times)
        return chmod(path_of_fd(target).text, (mode_t)call->value & ACCESSPERMS) == 0 ? 0 : errno;
    struct timespec times[2];
    if (call->value != 0 && read_memory(process, call->value, times, sizeof times) != sizeof times)
        return EFAULT;
    return utimensat(AT_FDCWD, path_of_fd(target).text, call->value != 0 ? times : NULL, 0) == 0 ? 0 : errno;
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

/* Init and the caller are two. */
static bool has_other_processes(void)
{
    unsigned count = 0;
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, "/proc");
    for (const char *name; (name = listing_next(listing)) != NULL;)
        count += strtol(name, NULL, 10) > 0 && kill((pid_t)strtol(name, NULL, 10), 0) == 0;
    return count != 2;
}

/* -1 if `path` is not one of the session's own files, nor about one of its processes. */
static int open_own(int caller, const char *path, const struct machine_facts *facts)
{
    if (strcmp(path, FOLDER_OTHERS) == 0)
        return has_other_processes() ? memfd_create(path, MFD_CLOEXEC) : -1;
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
    return view_is_within_any(real, &confinement->granted) || view_is_within(real, confinement->folder);
}

/* Whether `path` is that of a file in /dev/shm. If so, it becomes that of the file which stands in for it. */
static bool redirect_shared(char path[PATH_MAX + 1], const char *folder)
{
    char name[NAME_MAX + 1];
    int length = 0;
    return sscanf(path, "/dev/shm/%240[^/]%n", name, &length) == 1 && path[length] == '\0' &&
           snprintf(path, PATH_MAX, "%s/shm.%s", folder, name) < PATH_MAX;
}

/* Each of the next three returns an errno, CONTINUE, or 0 for success. */

static int open_file(int caller, const uint64_t *arguments, const struct confinement *confinement, int *file)
{
    char path[PATH_MAX + 1] = "", real[PATH_MAX];
    int flags = (int)arguments[2] & (O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND);
    if (read_memory(caller, arguments[1], path, PATH_MAX) > 0 && !is_granted(path, confinement) &&
        redirect_shared(path, confinement->folder)) {
        /* The session may have put a link or a pipe there. */
        *file = open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, (mode_t)arguments[3] & ACCESSPERMS);
        return *file >= 0 ? 0 : errno;
    }
    if (flags != O_RDONLY || !is_in_system_folder(path))
        return CONTINUE;
    AUTO_CLOSE int hosts = sys_openat2(AT_FDCWD, path, O_PATH | O_CLOEXEC, RESOLVE_NO_MAGICLINKS);
    bool exists = hosts >= 0 && find_real_path(hosts, real);
    if (exists && is_granted(real, confinement))
        return CONTINUE;
    *file = open_own(caller, path, &confinement->facts);
    return *file >= 0 ? 0 : exists && is_in_system_folder(real) ? ENOENT : CONTINUE;
}

/* Links the file at the first address to the second; or removes it, if the second is 0. */
static int link_shared(int caller, uint64_t first, uint64_t second, const char *folder)
{
    char from[PATH_MAX + 1] = "", to[PATH_MAX + 1] = "";
    if (read_memory(caller, first, from, PATH_MAX) <= 0 || !redirect_shared(from, folder))
        return CONTINUE;
    if (second != 0 && (read_memory(caller, second, to, PATH_MAX) <= 0 || !redirect_shared(to, folder)))
        return EXDEV;
    return (second != 0 ? link(from, to) : unlink(from)) == 0 ? 0 : errno;
}

static int perform(int caller, const struct sys_seccomp_data *call, const struct confinement *confinement,
                   int *file)
{
    const uint64_t *arguments = call->args;
    if (call->nr == SYS_openat)
        return open_file(caller, arguments, confinement, file);
    if (call->nr == SYS_linkat || call->nr == SYS_unlinkat)
        return link_shared(caller, arguments[1], call->nr == SYS_linkat ? arguments[3] : 0,
                           confinement->folder);
#ifdef SYS_link
    if (call->nr == SYS_link || call->nr == SYS_unlink)
        return link_shared(caller, arguments[0], call->nr == SYS_link ? arguments[1] : 0,
                           confinement->folder);
#endif
    struct file_change change = decode(call);
    return change_file(caller, &change, confinement->folder);
}

static void answer(int listener, struct sys_seccomp_notif request, const struct confinement *confinement)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%u", request.pid);
    AUTO_CLOSE int caller = open(path, O_PATH | O_CLOEXEC);
    /* While the call still waits, its pid cannot have passed to another process. */
    if (ioctl(listener, SYS_SECCOMP_NOTIF_ID_VALID, &request.id) != 0)
        return;
    AUTO_CLOSE int file = -1;
    int outcome = perform(caller, &request.data, confinement, &file);
    struct sys_seccomp_notif_addfd result = {request.id, SYS_SECCOMP_ADDFD_SEND, .srcfd = (uint32_t)file,
                                             .newfd_flags = (uint32_t)request.data.args[2] & O_CLOEXEC};
    /* Handing over a file answers the call too. */
    if (file >= 0 && ioctl(listener, SYS_SECCOMP_NOTIF_ADDFD, &result) >= 0)
        return;
    struct sys_seccomp_notif_resp response = {request.id, .error = file >= 0 ? -errno : -outcome};
    if (outcome == CONTINUE)
        response = (struct sys_seccomp_notif_resp){request.id, .flags = SYS_SECCOMP_RESP_CONTINUE};
    ioctl(listener, SYS_SECCOMP_NOTIF_SEND, &response);
}

/* Receiving fails with ENOENT if the caller has just been killed, and hangs up once every process has been.
 */
static void *serve(void *argument)
{
    const struct confinement *confinement = argument;
    struct pollfd calls = {.fd = confinement->handed, .events = POLLIN};
    while (TEMP_FAILURE_RETRY(poll(&calls, 1, -1)) > 0 && (calls.revents & POLLIN)) {
        struct sys_seccomp_notif request = {0};
        if (ioctl(calls.fd, SYS_SECCOMP_NOTIF_RECV, &request) == 0)
            answer(calls.fd, request, confinement);
    }
    return NULL;
}

bool broker_start(struct confinement *confinement, struct error *error)
{
    /* From Linux 6.6, the broker can take over the waiting caller's core, which is several times faster. */
    ioctl(confinement->handed, SYS_SECCOMP_NOTIF_SET_FLAGS, SYS_SECCOMP_SYNC_WAKE_UP);
    pthread_t thread;
    errno = pthread_create(&thread, NULL, serve, confinement);
    return errno == 0 || error_errno(error, ERROR_OVERLOADED, "cannot start a session's broker");
}
