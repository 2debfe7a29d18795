/* Finds what this machine offers for a tier, and claims the uids and cgroups that sandboxes will use. */
#include <limits.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <sys/socket.h>

#include "policy/common/syscalls.h"
#include "policy/confine/filter.h"
#include "policy/confine/landlock.h"
#include "policy/confine/privileges.h"
#include "supervisor/launcher/internal.h"
#include "supervisor/launcher/remedy.h"
#include "supervisor/thread/loop.h"

#define WORKER_PROGRAM "cellkeep-worker"
/* What is handed over, the link and two pidfds. */
#define SPARE_DESCRIPTORS (LAUNCHER_MAX_SANDBOX_FDS + 3)

bool machine_filter(struct machine *machine, bool is_tracking, struct bytes *program, struct error *error)
{
    enum tier tier = machine->tier;
    bool is_unix_scoped = tier == TIER_NAMESPACES || landlock_abi() >= LANDLOCK_ABI_UNIX_PATHS;
    bool is_truncation_judged = tier == TIER_NAMESPACES || landlock_abi() >= LANDLOCK_ABI_TRUNCATION;
    unsigned context =
        (tier == TIER_NAMESPACES ? FILTER_NAMESPACES : 0U) | (tier != TIER_LANDLOCK ? FILTER_OWN_UID : 0U) |
        (machine->has_freezer ? FILTER_FREEZER : 0U) | (machine->has_watchdog ? 0U : FILTER_UNWATCHED) |
        (is_unix_scoped ? FILTER_UNIX_SCOPED : 0U) | (is_truncation_judged ? FILTER_TRUNCATION_JUDGED : 0U) |
        (machine->has_broker ? FILTER_BROKER : 0U) | (is_tracking ? FILTER_TRACKING : 0U);
    struct buffer *filter = &machine->filters[is_tracking];
    if (filter->size == 0) {
        buffer_free(filter);
        if (!filter_compile(context, SCMP_ARCH_NATIVE, filter, error))
            return false;
    }
    *program = buffer_bytes(filter);
    return true;
}

static bool find_program(struct machine *machine, struct error *error)
{
    char *path = machine->program; /* all zeros */
    char *name =
        readlink("/proc/self/exe", path, PATH_MAX - sizeof WORKER_PROGRAM) > 0 ? strrchr(path, '/') : NULL;
    if (name == NULL)
        return error_errno(error, ERROR_WORKER_FAILED,
                           "cannot find " WORKER_PROGRAM " through /proc/self/exe");
    memcpy(name + 1, WORKER_PROGRAM, sizeof WORKER_PROGRAM);
    return true;
}

/* The supervisor has made the store's folder by now, if it uses one and could. */
static bool find_store(struct machine *machine, struct error *error)
{
    const struct config *config = machine->config;
    const char *store = config->store != NULL ? config->store : config->unused_store;
    if (store == NULL || config_is_url(store))
        return true;
    machine->store = realpath(store, NULL);
    return machine->store != NULL || errno != ENOMEM || error_no_memory(error);
}

static bool prepare_lower_tier(struct machine *machine, struct error *error)
{
    bool is_uid = machine->tier == TIER_UID;
    int needed = is_uid ? LANDLOCK_ABI_REPARENTING : LANDLOCK_ABI_SCOPES;
    if (landlock_abi() < needed)
        return error_set(error, ERROR_ISOLATION,
                         "the %s tier needs Landlock ABI %d, and this kernel accepts ABI %d",
                         tier_name(machine->tier), needed, landlock_abi());
    if (is_uid && !(uids_are_available() && privileges_include(CAP_KILL) && privileges_include(CAP_CHOWN) &&
                    privileges_include(CAP_DAC_OVERRIDE)))
        return error_set(
            error, ERROR_ISOLATION,
            "the uid tier needs root, with CAP_SETUID, CAP_SETGID, CAP_KILL, CAP_CHOWN and CAP_DAC_OVERRIDE");
    machine->has_broker = filter_can_broker();
    const char *temporary = getenv("TMPDIR");
    if (temporary == NULL || temporary[0] == '\0')
        temporary = "/tmp";
    machine->temporary = realpath(temporary, NULL);
    if (machine->temporary == NULL)
        return error_errno(error, ERROR_USAGE, "cannot keep sessions' files in %s", temporary);
    return !is_uid || uids_claim(&machine->uids, error);
}

static bool prepare_tier(struct machine *machine, struct error *error)
{
    if (machine->tier != TIER_NAMESPACES)
        return prepare_lower_tier(machine, error);
    if (sys_mount_setattr(-1, NULL, 0, NULL) < 0 && errno == ENOSYS)
        return error_set(error, ERROR_ISOLATION, "the namespaces tier needs the system call mount_setattr");
    if (uids_are_available() && privileges_include(CAP_SYS_ADMIN))
        return uids_claim(&machine->uids, error);
    if (uids_is_host_root())
        return error_set(
            error, ERROR_ISOLATION,
            "cannot create namespaces: root lacks CAP_SYS_ADMIN here, or has no other uid to give a session");
    return true;
}

static bool prepare_cgroups(struct machine *machine, struct error *error)
{
    cgroups_open(&machine->cgroups, machine->supervisor);
    machine->has_freezer = machine->cgroups.unified != NULL && machine->tier == TIER_NAMESPACES;
    machine->has_watchdog = !machine->has_freezer || !cgroups_can_cap(&machine->cgroups);
    if (machine->config->require_cgroups && !cgroups_can_cap(&machine->cgroups))
        return error_set(error, ERROR_ISOLATION, "no cgroup can cap a session's memory (%s); %s",
                         machine->cgroups.obstacle, remedy_for_cgroups());
    return true;
}

/*
 * The supervisor has the same limit, and could not hold more sandboxes than this. Here each takes three
 * descriptors once it is handed over, which leaves room for the spares and for those that are ending.
 */
static void set_bounds(struct machine *machine)
{
    size_t limit = (size_t)getdtablesize();
    machine->max_requested = limit / LAUNCHER_MAX_SANDBOX_FDS;
    machine->max_spares = limit / 3 / SPARE_DESCRIPTORS;
}

static bool open_events(struct machine *machine, int *theirs, struct error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0)
        return error_errno(error, ERROR_OVERLOADED, "cannot create the launcher's socket");
    machine->events = pair[0];
    *theirs = pair[1];
    /* Nothing reads from this end, so nothing may be sent to it. */
    shutdown(machine->events, SHUT_RD);
    machine->events_writable =
        event_new(machine->loop, machine->events, EV_WRITE, launch_on_events_writable, machine);
    machine->cleanup_timer = evtimer_new(machine->loop, cleanup_on_timer, machine);
    return (machine->events_writable != NULL && machine->cleanup_timer != NULL) || error_no_memory(error);
}

bool machine_prepare_profiles(struct machine *machine, const struct config *config, struct error *error)
{
    bool wants_disks = false;
    for (size_t i = 0; i < config->profile_count; i++) {
        const struct profile *profile = config->profiles[i];
        wants_disks |= profile->is_on_disk;
        if (profile->writable.count > 0 && machine->tier != TIER_NAMESPACES)
            return error_set(
                error, ERROR_USAGE,
                "the writable folder %s needs the namespaces tier, since the %s tier cannot mount it",
                profile->writable.items[0], tier_name(machine->tier));
    }
    return !wants_disks || volume_prepare_disks(machine, error);
}

static bool prepare(struct machine *machine, int *events, struct error *error)
{
    set_bounds(machine);
    if (!open_events(machine, events, error))
        return false;
    if (!prepare_tier(machine, error)) {
        remedy_append(machine->tier, error);
        return false;
    }
    machine->has_bases = base_is_possible(machine);
    return find_program(machine, error) && find_store(machine, error) &&
           machine_prepare_profiles(machine, machine->config, error) && prepare_cgroups(machine, error);
}

struct machine *machine_open(const struct launcher_state *launcher, enum tier tier, int *events,
                             struct error *error)
{
    struct machine *machine = allocate(sizeof *machine, error);
    if (machine == NULL)
        return NULL;
    machine->loop = launcher->loop;
    machine->config = launcher->config;
    machine->supervisor = launcher->supervisor;
    machine->tier = tier;
    machine->events = machine->authority = -1;
    TAILQ_INIT(&machine->cleanup_queue);
    TAILQ_INIT(&machine->unreported);
    if (prepare(machine, events, error))
        return machine;
    machine_close(machine);
    return NULL;
}

void machine_close(struct machine *machine)
{
    if (machine == NULL)
        return;
    while (!LIST_EMPTY(&machine->requested))
        launch_free(LIST_FIRST(&machine->requested));
    while (!LIST_EMPTY(&machine->pools))
        spare_pool_free(LIST_FIRST(&machine->pools));
    while (!LIST_EMPTY(&machine->bases))
        base_drop(LIST_FIRST(&machine->bases));
    proxy_stop(machine);
    close_fd(&machine->authority);
    cleanup_drain(machine);
    cgroups_close(&machine->cgroups);
    uids_release(&machine->uids);
    loop_free_event(&machine->cleanup_timer);
    loop_free_event(&machine->events_writable);
    close_fd(&machine->events);
    buffer_free(&machine->filters[false]);
    buffer_free(&machine->filters[true]);
    buffer_free(&machine->reuse_filter);
    free(machine->store);
    free(machine->temporary);
    free(machine->disk_folder);
    free(machine);
}
