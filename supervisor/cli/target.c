#include "supervisor/cli/target.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

void target_free(struct target *target)
{
    close_fd(&target->fd);
    if (target->partial != NULL)
        unlink(target->partial);
    free(target->partial);
    free(target->path);
}

bool target_open(struct target *target, const char *path, struct error *error)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (strcmp(path, "-") == 0) {
        target->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    } else if (exists && !S_ISREG(status.st_mode)) {
        target->fd = open(path, O_WRONLY | O_CLOEXEC);
    } else {
        char *partial;
        target->path = exists ? realpath(path, NULL) : strdup(path);
        if (target->path != NULL && asprintf(&partial, "%s.XXXXXX", target->path) >= 0) {
            target->fd = mkostemp(partial, O_CLOEXEC);
            target->partial = target->fd >= 0 ? take_pointer(&partial) : NULL;
            free(partial);
        }
    }
    return target->fd >= 0 || error_errno(error, ERROR_BAD_INPUT, "cannot write %s", path);
}

bool target_commit(struct target *target, struct error *error)
{
    if (target->partial == NULL)
        return true;
    if (fsync(target->fd) != 0 || rename(target->partial, target->path) != 0)
        return error_errno(error, ERROR_FILE, "cannot write %s", target->path);
    free(take_pointer(&target->partial));
    return true;
}
