/*
 * Keeps the volumes that sandboxes have filled, for others to start from. The launcher holds each as a mount
 * that is attached nowhere, and never looks inside. The kernel frees it when that and its last user have
 * gone.
 */
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"
#include "policy/confine/namespaces.h"
#include "policy/confine/privileges.h"
#include "supervisor/launcher/internal.h"

/* A read-only copy of a mount, in which the files of `owner` are those of `uid`; or -1. */
static int lend(int mount, uid_t owner, uid_t uid)
{
    AUTO_CLOSE int copy = volume_copy(mount);
    return copy >= 0 && namespaces_lend(copy, owner, owner, uid) ? take_fd(&copy) : -1;
}

/*
 * Linux copies a mount that is attached nowhere from 6.15. An overlay keeps renames and inode numbers only
 * for the host's own root, with these capabilities. One command has no use for a base, and is spared the
 * trial.
 */
bool base_is_possible(const struct machine *machine)
{
    char map[64];
    if (machine->tier != TIER_NAMESPACES || machine->uids.count == 0 || machine->config->one_shot ||
        !privileges_include(CAP_FOWNER) || !privileges_include(CAP_FSETID) ||
        !privileges_include(CAP_DAC_READ_SEARCH) ||
        !kernel_file_read(AT_FDCWD, "/proc/self/uid_map", map, sizeof map) ||
        strstr(map, " 4294967295") == NULL)
        return false;
    /* With no layers it is refused, but with ENODEV only if the kernel has no overlays. */
    if (volume_mount("overlay", "overlay") < 0 && errno != EINVAL)
        return false;
    AUTO_CLOSE int trial = volume_mount("tmpfs", "tmpfs");
    AUTO_CLOSE int lent = lend(trial, machine->uids.first, machine->uids.first);
    return lent >= 0;
}

bool base_keep(struct launch *launch, struct error *error)
{
    struct machine *machine = launch->pool->machine;
    if (!launch->extras.fills_base || launch->state != LAUNCH_LIVE)
        return error_set(error, ERROR_FORBIDDEN, "that sandbox is not filling a base");
    uint64_t all = 0, own = 0;
    struct base *base;
    LIST_FOREACH (base, &machine->bases, entry)
        all++, own += tenant_is(base->tenant, launch->pool->tenant);
    if (own >= LAUNCHER_MAX_BASES || all >= machine->max_spares)
        return error_set(error, ERROR_OVERLOADED, "there is no room for another base");
    if ((base = allocate(sizeof *base, error)) == NULL)
        return false;
    /* Its sandbox is alive, so the thread has sent the volume and has nothing left to wait for. */
    AUTO_FREE struct volume *volume = take_pointer(&launch->cleanup->volume);
    pthread_join(volume->maker, NULL);
    sys_pidfd_send_signal(launch->init, SIGKILL);
    *base = (struct base){.id = launch->id,
                          .tenant = tenant_hold(launch->pool->tenant),
                          .users = 1,
                          .owner = launch->cleanup->uid,
                          .mount = volume->mount,
                          .filler = take_fd(&launch->init)};
    LIST_INSERT_HEAD(&machine->bases, base, entry);
    return true;
}

bool base_send(const struct base *base, const struct pending_cleanup *sandbox, struct error *error)
{
    AUTO_CLOSE int lent = lend(base->mount, base->owner, sandbox->uid);
    return lent >= 0 ? control_send(sandbox->link, CONTROL_BASE, NULL,
                                    &(struct control_fds){{lent, base->filler}, 2}, error)
                     : error_errno(error, ERROR_WORKER_FAILED, "cannot show a base to a session");
}

void base_release(struct base *base)
{
    if (base == NULL || --base->users > 0)
        return;
    volume_close(base->mount);
    close_fd(&base->filler);
    tenant_release(base->tenant);
    free(base);
}

void base_drop(struct base *base)
{
    LIST_REMOVE(base, entry);
    base_release(base);
}
