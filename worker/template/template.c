#include "worker/template/template.h"

#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>

#include "policy/common/random.h"
#include "policy/common/syscalls.h"
#include "policy/confine/landlock.h"
#include "policy/confine/namespaces.h"
#include "policy/confine/privileges.h"
#include "policy/protocol/wire.h"
#include "worker/environment.h"
#include "worker/folders.h"
#include "worker/interpreter/interpreter.h"
#include "worker/template/init.h"
#include "worker/template/leftovers.h"
#include "worker/template/scratch.h"

/* Writable in the template and in each session, never the host's, and no part of a snapshot. */
#define CACHE_MOUNT "/dev/shm"
#define CACHE_FOLDER CACHE_MOUNT "/.cache"

/* To read the operator's files, to empty a session's bounding set, and to fix its oom_score_adj. */
#define EVERY_TIER_NEEDS (PRIVILEGE(CAP_DAC_OVERRIDE) | PRIVILEGE(CAP_SETPCAP) | PRIVILEGE(CAP_SYS_RESOURCE))
#define OWN_UID_NEEDS (PRIVILEGE(CAP_SETUID) | PRIVILEGE(CAP_SETGID) | PRIVILEGE(CAP_CHOWN))
/* To make namespaces and mounts, to enter a mount namespace, and to bring up loopback. */
#define NAMESPACES_NEED (PRIVILEGE(CAP_SYS_ADMIN) | PRIVILEGE(CAP_SYS_CHROOT) | PRIVILEGE(CAP_NET_ADMIN))
/* An overlay acts with the rights of whoever mounted it: it copies files with their modes, and finds their
 * origins. */
#define OVERLAY_NEEDS (PRIVILEGE(CAP_FOWNER) | PRIVILEGE(CAP_FSETID) | PRIVILEGE(CAP_DAC_READ_SEARCH))

/* What it takes to make a sandbox. */
static uint64_t needed_capabilities(const struct control_setup *setup)
{
    /* With no pid namespace, each init learns of the template's end by a signal, which is sent in its name.
     */
    return EVERY_TIER_NEEDS | (setup->tier == TIER_UID ? PRIVILEGE(CAP_KILL) : 0) |
           (setup->has_uids ? OWN_UID_NEEDS : 0) | (setup->tier == TIER_NAMESPACES ? NAMESPACES_NEED : 0) |
           (setup->has_uids && setup->tier == TIER_NAMESPACES ? OVERLAY_NEEDS : 0);
}

/* Python starts among the host's files, because only it can say which of them it needs. */
static bool prepare_mounts(struct template *template, struct error *error)
{
    if (!namespaces_copy_host_mounts(&template->host_mounts, error) ||
        !namespaces_branch(template->host_mounts, error))
        return false;
    const char *venv = template->setup->venv;
    if (venv != NULL && view_is_within(venv, CACHE_MOUNT))
        return true;
    if (mount("tmpfs", CACHE_MOUNT, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700") != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot mount the template's " CACHE_MOUNT);
    return true;
}

static bool gather_view(struct view *view, const struct control_setup *setup, struct error *error)
{
    view->store = setup->store;
    view->writable = setup->writable;
    for (size_t i = 0; i < setup->ro_binds.count; i++)
        if (!string_list_add(&view->required, bytes_of_string(setup->ro_binds.items[i]), error))
            return false;
    if (setup->venv != NULL && !string_list_add(&view->required, bytes_of_string(setup->venv), error))
        return false;
    return view_add_system(view, error) && interpreter_paths(&view->runtime, error) &&
           interpreter_listed_folders(&view->listed, error);
}

static bool receive_filter(struct template *template, struct error *error)
{
    AUTO_CONTROL_MESSAGE struct control_message message = {0};
    if (control_receive(CONTROL_FD, &message) != CONTROL_RECEIVED || message.kind != CONTROL_FILTER)
        return error_set(error, ERROR_ISOLATION, "the template was given no system-call filter");
    template->is_tracking = unpack_bool(unpack_get(message.body.data, "is_tracking"));
    buffer_append_bytes(&template->filter, unpack_data(unpack_get(message.body.data, "program")));
    return !template->filter.failed || error_no_memory(error);
}

static bool announce(const struct view *view, struct error *error)
{
    AUTO_STRING_LIST struct string_list packages = {0};
    if (!interpreter_package_folders(&packages, error))
        return false;
    AUTO_BUFFER struct buffer body = {0};
    struct wire_map map = wire_begin_map(&body);
    wire_add_string(&map, "python", interpreter_version());
    wire_put_strings(wire_add_key(&map, "shown"), &view->runtime);
    wire_put_strings(wire_add_key(&map, "packages"), &packages);
    return control_send(CONTROL_FD, CONTROL_SERVING, &body, NULL, error);
}

static bool start_python(const struct template *template, const char *cache, struct error *error)
{
    const struct control_setup *setup = template->setup;
    struct leftovers leftovers = {.own_fd = template->host_mounts, .has_preloads = setup->preloads.count > 0};
    struct interpreter_config config = {setup, .after_import = leftovers_note, .context = &leftovers};
    /* Preloads and .pth files run with only the right to read in force, and can never regain the unneeded. */
    uint64_t needed = needed_capabilities(setup);
    if (!privileges_bound(needed, error) || !privileges_keep(needed, PRIVILEGE(CAP_DAC_OVERRIDE), error))
        return false;
    if (!environment_prepare(setup, cache, error) || !interpreter_start(&config, error))
        return false;
    return leftovers_check(&leftovers, error);
}

static bool start_in_namespaces(struct template *template, struct error *error)
{
    return prepare_mounts(template, error) && start_python(template, CACHE_FOLDER, error) &&
           environment_update(template->setup, "HOME", folder_paths[FOLDER_TMP], error);
}

static bool start_on_host(const struct template *template, struct error *error)
{
    AUTO_FREE char *cache = scratch_create(template->view.scratch, error);
    return cache != NULL && start_python(template, cache, error);
}

static bool start(struct template *template, struct error *error)
{
    const struct control_setup *setup = template->setup;
    if (landlock_abi() != setup->landlock_abi)
        return error_set(error, ERROR_ISOLATION, "the template cannot use Landlock as the launcher can");
    if (!(setup->tier == TIER_NAMESPACES ? start_in_namespaces(template, error)
                                         : start_on_host(template, error)))
        return false;
    if (!gather_view(&template->view, setup, error) || !receive_filter(template, error))
        return false;
    if (!announce(&template->view, error))
        return false;
    /* No more Python runs in this process. */
    return privileges_keep(needed_capabilities(setup), needed_capabilities(setup), error);
}

static bool prepare_root(struct template *template, const struct control_spawn *spawn, struct error *error)
{
    struct view view = template->view;
    view.search_paths = spawn->search_paths.count > 0 ? &spawn->search_paths : NULL;
    if (template->root.is_shareable && view.search_paths == NULL)
        return true;
    /* A discovery worker saves nothing, and its search paths may be anywhere. */
    if (spawn->is_discovery)
        view.writable.count = 0;
    template->root.is_shareable = false;
    return namespaces_branch(template->host_mounts, error) &&
           root_build(&template->root, &view, PYTHON_EXECUTABLE, &template->facts, spawn->uid, error);
}

/* As fork. Moving a process into a v2 cgroup later waits for an RCU grace period, so that is the last resort.
 */
static pid_t clone_init(struct template *template, uint64_t flags, const struct control_spawn *spawn,
                        const struct control_fds *fds)
{
    if (spawn->has_unified_cgroup && !template->lacks_clone3) {
        struct sys_clone_args arguments = {.flags = flags | CLONE_INTO_CGROUP,
                                           .exit_signal = SIGCHLD,
                                           .cgroup = (unsigned)fds->items[SPAWN_CGROUPS]};
        pid_t init = (pid_t)syscall(NR_CLONE3, &arguments, sizeof arguments);
        template->lacks_clone3 = init < 0 && errno == ENOSYS;
        if (!template->lacks_clone3)
            return init;
    }
    return (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, NULL, NULL, NULL);
}

static bool fork_session(struct template *template, const struct control_spawn *spawn,
                         const struct control_fds *fds, struct error *error)
{
    bool has_namespaces = template->setup->tier == TIER_NAMESPACES;
    if (has_namespaces && !prepare_root(template, spawn, error))
        return false;
    template->turn++;
    pid_t init = clone_init(template, has_namespaces ? CLONE_NEWPID : 0, spawn, fds);
    if (init == 0)
        init_run(template, spawn, fds);
    return init > 0 ||
           error_errno(error, errno == EAGAIN || errno == ENOMEM ? ERROR_OVERLOADED : ERROR_ISOLATION,
                       "cannot start a session's first process");
}

bool template_serve(const struct control_setup *setup, const char *scratch, struct error *error)
{
    struct template template = {
        .setup = setup, .view.scratch = scratch, .host_mounts = -1, .turn = (unsigned)random_bits()};
    own_files_learn_host(&template.facts);
    if (!start(&template, error))
        return false;
    /* Each init reports for itself, so the kernel may reap them. */
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        AUTO_CONTROL_MESSAGE struct control_message message = {0};
        if (control_receive(CONTROL_FD, &message) != CONTROL_RECEIVED)
            return true;
        if (message.kind != CONTROL_SPAWN || message.fds.count < SPAWN_CGROUPS)
            return error_set(error, ERROR_WORKER_FAILED, "the template was sent a message out of turn");
        struct control_spawn spawn;
        if (!control_spawn_unpack(&spawn, message.body.data, error) ||
            !fork_session(&template, &spawn, &message.fds, error))
            control_send_failure(message.fds.items[SPAWN_LINK], error);
        string_list_free(&spawn.search_paths);
    }
}
