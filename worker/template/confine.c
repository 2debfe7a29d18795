#include "worker/template/confine.h"

#include <signal.h>
#include <sys/prctl.h>

#include "policy/common/kernel_file.h"
#include "policy/confine/filter.h"
#include "policy/confine/landlock.h"
#include "policy/confine/namespaces.h"
#include "policy/confine/privileges.h"
#include "worker/folders.h"
#include "worker/template/cores.h"
#include "worker/template/reuse.h"
#include "worker/template/scratch.h"
#include "worker/template/tracking.h"
#include "worker/template/workspace.h"

static bool join_cgroups(const struct confinement *confinement, const struct control_fds *fds,
                         struct error *error)
{
    const struct control_spawn *spawn = confinement->spawn;
    if (confinement->template->lacks_clone3 &&
        !kernel_file_write(fds->items[SPAWN_CGROUPS], "cgroup.procs", "0"))
        return error_errno(error, ERROR_ISOLATION, "cannot join a session's cgroup");
    /* A lone thread that moves itself through `tasks` takes none of the kernel's global locks. */
    size_t end = fds->count - (spawn->has_watchdog ? 1U : 0U);
    for (size_t i = SPAWN_CGROUPS + (spawn->has_unified_cgroup ? 1U : 0U); i < end; i++)
        if (write(fds->items[i], "0", 1) != 1)
            return error_errno(error, ERROR_ISOLATION, "cannot join a session's cgroup");
    return true;
}

static bool size_machine(struct confinement *confinement, struct error *error)
{
    const struct limits *limits = &confinement->spawn->limits;
    confinement->facts = confinement->template->facts;
    confinement->facts.memory = limits->memory;
    confinement->facts.cores = cores_take_share(limits, confinement->template->turn, error);
    return confinement->facts.cores > 0;
}

/* Descriptor 0 is opened afresh, so that no two workers share its flags. */
bool confine_take_streams(struct confinement *confinement, const struct control_fds *fds, struct error *error)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    confinement->channel = fcntl(fds->items[SPAWN_CHANNEL], F_DUPFD_CLOEXEC, CONFINE_CHANNEL_FD);
    if (confinement->channel < 0 && errno == EINVAL)
        return error_set(error, ERROR_USAGE,
                         "the limit on open files is too low for a session; raise it with ulimit -n 1024");
    if (null < 0 || confinement->channel < 0 || dup2(null, STDIN_FILENO) < 0 ||
        dup2(fds->items[SPAWN_STDOUT], STDOUT_FILENO) < 0 ||
        dup2(fds->items[SPAWN_STDERR], STDERR_FILENO) < 0)
        return error_errno(error, ERROR_ISOLATION, "cannot arrange a session's descriptors");
    int kept[] = {confinement->link,     confinement->watchdog, confinement->channel,
                  confinement->children, confinement->notices,  folder_script};
    return privileges_close_others(kept, COUNT_OF(kept), error);
}

static bool leave_the_template(struct error *error)
{
    if (setsid() < 0)
        return error_errno(error, ERROR_ISOLATION, "cannot leave the template's process group");
    /* When the whole host is short of memory, sessions go before the supervisor does. */
    if (!kernel_file_write(AT_FDCWD, "/proc/self/oom_score_adj", "1000"))
        return error_errno(error, ERROR_ISOLATION, "cannot set a session's oom_score_adj");
    return true;
}

/* Others of the same uid can reach a dumpable process's memory and descriptors through /proc. So can it
 * itself. */
static bool set_dumpable(bool dumpable, struct error *error)
{
    return prctl(PR_SET_DUMPABLE, (unsigned long)dumpable) == 0 ||
           error_errno(error, ERROR_ISOLATION, "cannot set who may inspect a session");
}

static bool enforce_root_rules(const struct root *root, struct error *error)
{
    if (landlock_abi() == 0)
        return true;
    AUTO_CLOSE int ruleset = landlock_deny_all(error);
    return ruleset >= 0 && root_grant(root, ruleset, error) && landlock_enforce(ruleset, error);
}

static bool confine_in_namespaces(struct confinement *confinement, struct error *error)
{
    const struct template *template = confinement->template;
    const struct control_spawn *spawn = confinement->spawn;
    /* These need the template's capabilities. */
    if (!namespaces_enter_session(error) || !workspace_mount(confinement, error) ||
        !root_furnish(spawn, &confinement->facts, error))
        return false;
    if (!leave_the_template(error))
        return false;
    if (spawn->uid != 0 && !privileges_become(spawn->uid, spawn->uid, error))
        return false;
    /* Closing its last copy sleeps for milliseconds. So init keeps one, and a lone command, which would wait
     * for that at its exit, does without. */
    if (spawn->use == USE_ONCE && template->setup->warm)
        workspace_watch();

    /* The kernel counts processes by user namespace, so the limits are set inside the session's own. */
    if (!namespaces_enter_user(error) || !privileges_limit(TIER_NAMESPACES, spawn, error))
        return false;
    if (!privileges_drop(error) || !set_dumpable(false, error))
        return false;
    if (!enforce_root_rules(&template->root, error))
        return false;
    if (spawn->use != USE_ONCE)
        reuse_prepare(confinement);
    /* Nothing that is graded is saved. */
    confinement->is_tracking = template->is_tracking && spawn->use == USE_ONCE;
    return filter_install(buffer_bytes(&template->filter), NULL, error) &&
           (confinement->is_tracking == template->is_tracking || filter_refuse_tracking(error));
}

static bool make_folders(struct confinement *confinement, struct error *error)
{
    for (size_t i = 0; i < FOLDER_COUNT; i++) {
        folder_paths[i] = scratch_create_named(confinement->folder, folder_paths[i] + 1, error);
        if (folder_paths[i] == NULL)
            return false;
    }
    return true;
}

/* With no mount namespace, a path cannot be shown past a folder that is closed to the session's uid. */
static bool check_readable(const struct string_list *paths, struct error *error)
{
    for (size_t i = 0; i < paths->count; i++)
        if (faccessat(AT_FDCWD, paths->items[i], R_OK, AT_EACCESS) != 0)
            return error_set(
                error, ERROR_USAGE,
                "in the uid tier a session cannot read %s, as it or a folder above it is closed to other "
                "users; open it with chmod o+rx, or move it",
                paths->items[i]);
    return true;
}

/* Init's own domain holds the worker's, so init can signal the session, and the session cannot signal init.
 */
static bool scope_signals(const char *folder, struct error *error)
{
    AUTO_CLOSE int ruleset = landlock_deny_signals(error);
    return ruleset >= 0 && landlock_grant(ruleset, folder, LANDLOCK_MOVE, error) &&
           landlock_enforce(ruleset, error);
}

static bool adopt_orphans(struct error *error)
{
    if (kill(getppid(), 0) == 0 || errno != EPERM)
        return error_set(error, ERROR_ISOLATION, "a session could signal the host's processes");
    /* The second wakes init when the template goes. */
    return (prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && prctl(PR_SET_PDEATHSIG, SIGCHLD) == 0) ||
           error_errno(error, ERROR_ISOLATION, "cannot adopt a session's orphans");
}

/* In the uid tier, init's real uid is one of its own, which is what puts it beyond the session's signals. */
static bool confine_on_host(struct confinement *confinement, struct error *error)
{
    const struct control_spawn *spawn = confinement->spawn;
    struct view view = confinement->template->view;
    view.search_paths = &spawn->search_paths;
    if (!leave_the_template(error))
        return false;
    confinement->ruleset = landlock_deny_all(error);
    if (confinement->ruleset < 0 || !view_grant(&view, confinement->ruleset, &confinement->granted, error))
        return false;

    if (spawn->uid != 0 && !privileges_become(spawn->uid, spawn->uid + 1, error))
        return false;
    if (!privileges_drop(error))
        return false;
    if (spawn->uid != 0 && !check_readable(&confinement->granted, error))
        return false;

    confinement->folder = scratch_create(view.scratch, error);
    if (confinement->folder == NULL || !make_folders(confinement, error))
        return false;
    confinement->facts.uid = geteuid();
    confinement->facts.gid = getegid();
    confinement->facts.home = folder_paths[FOLDER_TMP];
    if (!landlock_grant(confinement->ruleset, confinement->folder, LANDLOCK_WRITE, error))
        return false;
    if (spawn->uid == 0 && !scope_signals(confinement->folder, error))
        return false;
    return adopt_orphans(error);
}

bool confine_init(struct confinement *confinement, const struct control_fds *fds, struct error *error)
{
    bool has_namespaces = confinement->template->setup->tier == TIER_NAMESPACES;
    folder_is_on_disk = confinement->spawn->is_on_disk;
    if (!join_cgroups(confinement, fds, error) || !size_machine(confinement, error) ||
        !confine_take_streams(confinement, fds, error))
        return false;
    return has_namespaces ? confine_in_namespaces(confinement, error) : confine_on_host(confinement, error);
}

bool confine_worker(struct confinement *confinement, struct error *error)
{
    const struct template *template = confinement->template;
    enum tier tier = template->setup->tier;
    if (tier == TIER_NAMESPACES)
        return set_dumpable(true, error) &&
               (!confinement->is_tracking || tracking_give_up(&confinement->handed, error));
    AUTO_CLOSE int ruleset = take_fd(&confinement->ruleset);
    uid_t uid = confinement->spawn->uid;
    if (uid != 0 && setresuid(uid, uid, uid) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot take the uid %u", uid);
    return set_dumpable(true, error) && privileges_limit(tier, confinement->spawn, error) &&
           landlock_enforce(ruleset, error) &&
           filter_install(buffer_bytes(&template->filter),
                          confinement->spawn->has_broker ? &confinement->handed : NULL, error);
}
