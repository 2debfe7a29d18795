#include "worker/template/scratch.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/common/random.h"
#include "policy/common/syscalls.h"

/* Each level holds a descriptor. */
#define MAX_DEPTH 256
/* A name is this, its maker's pid in six hexadecimal digits, and ten random ones. */
#define PREFIX "cellkeep-"

char *scratch_create_named(const char *parent, const char *name, struct error *error)
{
    char *path;
    if (asprintf(&path, "%s/%s", parent, name) < 0) {
        (void)error_no_memory(error);
        return NULL;
    }
    if (mkdir(path, S_IRWXU) == 0)
        return path;
    error_format(error, ERROR_WORKER_FAILED, errno, "cannot create a folder for sessions in %s", parent);
    free(path);
    return NULL;
}

char *scratch_create(const char *parent, struct error *error)
{
    char name[32];
    snprintf(name, sizeof name, PREFIX "%06x%010" PRIx64, (unsigned)getpid(), random_bits() >> 24);
    return scratch_create_named(parent, name, error);
}

/* Returns an O_PATH descriptor of a folder that is now open to its owner, or -1. `*mode` is what it was. */
static int unlock(int parent, const char *name, mode_t needed, mode_t *mode)
{
    AUTO_CLOSE int folder = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (folder < 0 || fstat(folder, &status) != 0)
        return -1;
    *mode = status.st_mode & ALLPERMS;
    if ((*mode & needed) != needed)
        chmod(path_of_fd(folder).text, *mode | needed);
    return take_fd(&folder);
}

static void measure(int parent, const char *name, unsigned depth, struct scratch_usage *usage)
{
    const mode_t needed = S_IRUSR | S_IXUSR;
    mode_t mode;
    AUTO_CLOSE int folder = unlock(parent, name, needed, &mode);
    if (folder < 0)
        return;
    AUTO_CLOSEDIR DIR *listing = depth < MAX_DEPTH ? listing_open(folder, ".") : NULL;
    usage->is_too_deep |= depth >= MAX_DEPTH;
    for (const char *entry; (entry = listing_next(listing)) != NULL;) {
        struct stat status;
        if (fstatat(folder, entry, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        /* As on a tmpfs, a folder takes no space. */
        usage->files++;
        if (S_ISDIR(status.st_mode))
            measure(folder, entry, depth + 1, usage);
        else if (status.st_nlink > 0)
            usage->bytes += (uint64_t)status.st_blocks * S_BLKSIZE / status.st_nlink;
    }
    if ((mode & needed) != needed)
        chmod(path_of_fd(folder).text, mode);
}

struct scratch_usage scratch_measure(const char *folder)
{
    struct scratch_usage usage = {0};
    measure(AT_FDCWD, folder, 0, &usage);
    return usage;
}

/* Removes a folder of `top`, having moved the folders in it up to `top`. So depth costs nothing. */
static bool dissolve(int top, const char *name)
{
    mode_t unused;
    AUTO_CLOSE int folder = unlock(top, name, S_IRWXU, &unused);
    AUTO_CLOSEDIR DIR *listing = listing_open(folder, ".");
    for (const char *entry; (entry = listing_next(listing)) != NULL;) {
        if (unlinkat(folder, entry, 0) == 0 || unlinkat(folder, entry, AT_REMOVEDIR) == 0)
            continue;
        char new_name[24];
        snprintf(new_name, sizeof new_name, "%016" PRIx64, random_bits());
        int inner = unlock(folder, entry, S_IRWXU, &unused);
        close_fd(&inner);
        renameat(folder, entry, top, new_name);
    }
    return unlinkat(top, name, AT_REMOVEDIR) == 0;
}

void scratch_remove(const char *folder)
{
    mode_t unused;
    AUTO_CLOSE int top = unlock(AT_FDCWD, folder, S_IRWXU, &unused);
    for (bool has_progressed = true; has_progressed && rmdir(folder) != 0;) {
        has_progressed = false;
        AUTO_CLOSEDIR DIR *listing = listing_open(top, ".");
        for (const char *name; (name = listing_next(listing)) != NULL;)
            has_progressed |= unlinkat(top, name, 0) == 0 || dissolve(top, name);
    }
}

static bool has_maker_ended(const char *name)
{
    char digits[7];
    if (sscanf(name, PREFIX "%6s", digits) != 1)
        return false;
    AUTO_CLOSE int maker = sys_pidfd_open((pid_t)strtol(digits, NULL, 16));
    return maker < 0 ? errno == ESRCH : poll(&(struct pollfd){.fd = maker, .events = POLLIN}, 1, 0) > 0;
}

void scratch_sweep(const char *parent)
{
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, parent);
    for (const char *name; (name = listing_next(listing)) != NULL;) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", parent, name);
        if (has_maker_ended(name))
            scratch_remove(path);
    }
}
