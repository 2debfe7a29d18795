/* One template, as the launcher sees it: starting it, reading what it sends, and ending it when it is unused.
 */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "policy/common/clock.h"
#include "policy/common/syscalls.h"
#include "policy/confine/landlock.h"
#include "policy/protocol/wire.h"
#include "supervisor/launcher/internal.h"
#include "supervisor/launcher/remedy.h"
#include "supervisor/thread/loop.h"

/* Landlock does not judge a change of mode, times or attributes, and a session may have the launcher's uid.
 */
static bool is_program_exposed(const struct machine *machine)
{
    struct stat status;
    return machine->tier == TIER_NAMESPACES && machine->uids.count == 0 &&
           (stat(machine->program, &status) != 0 || status.st_uid == geteuid() ||
            faccessat(AT_FDCWD, machine->program, W_OK, AT_EACCESS) == 0);
}

/* All other descriptors close on exec, and the template checks that. */
bool program_start(const char *path, const char *const *arguments, int fd, pid_t *child, struct error *error)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int status = ENOMEM;
    if (posix_spawn_file_actions_adddup2(&actions, fd, CONTROL_FD) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) == 0)
        status = posix_spawn(child, path, &actions, &attributes, (char **)arguments, (char *[]){NULL});
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return (errno = status) == 0 || error_errno(error, ERROR_WORKER_FAILED, "cannot start %s", path);
}

static bool send_setup(const struct template *template, struct error *error)
{
    const struct spare_pool *pool = template->pool;
    const struct machine *machine = pool->machine;
    const struct profile *profile = pool->profile;
    struct control_setup setup = {
        .tier = machine->tier,
        .venv = profile->venv,
        .store = machine->store,
        .temporary = profile->is_on_disk ? machine->disk_folder : machine->temporary,
        .preloads = profile->preloads,
        .rules = profile->rules,
        .ro_binds = profile->ro_binds,
        .writable = profile->writable,
        .environment = profile->environment,
        .hash_seed = pool->hash_seed,
        .cores = LIMITS_CORES(&profile->limits),
        .landlock_abi = landlock_abi(),
        .warm = !machine->config->one_shot,
        .has_uids = machine->uids.count > 0,
    };
    AUTO_BUFFER struct buffer body = {0};
    control_setup_pack(&body, &setup);
    return control_send(template->control, CONTROL_SETUP, &body, NULL, error);
}

static bool send_filter(const struct template *template, struct error *error)
{
    struct bytes program;
    struct machine *machine = template->pool->machine;
    /* A session must not be able to keep busy an init that is also its watchdog. */
    bool is_tracking = template->pool->profile->tracks_writes && machine->tier == TIER_NAMESPACES &&
                       !machine->has_watchdog && !machine->config->one_shot;
    if (!machine_filter(machine, is_tracking, &program, error))
        return false;
    AUTO_BUFFER struct buffer body = {0};
    struct wire_map map = wire_begin_map(&body);
    wire_add_bin(&map, "program", program);
    wire_add_bool(&map, "is_tracking", is_tracking);
    /* A template that has failed already has left its reason to be read. */
    return control_send(template->control, CONTROL_FILTER, &body, NULL, error) ||
           error->code == ERROR_WORKER_FAILED;
}

static void stop(struct template *template)
{
    loop_free_event(&template->control_event);
    close_fd(&template->control);
    if (template->cleanup != NULL)
        cleanup_schedule(template->pool->machine, take_pointer(&template->cleanup));
}

static bool handle_serving(struct template *template, msgpack_object body, struct error *error)
{
    AUTO_STRING_LIST struct string_list shown = {0};
    AUTO_STRING_LIST struct string_list packages = {0};
    snprintf(template->python, sizeof template->python, "%.*s",
             BYTES_FORMAT(unpack_data(unpack_get(body, "python"))));
    template->is_serving = unpack_strings(&packages, unpack_get(body, "packages"), error) &&
                           unpack_strings(&shown, unpack_get(body, "shown"), error) &&
                           path_watch_add_all(&template->paths, &packages, WATCH_ENTRIES, error) &&
                           path_watch_add_all(&template->paths, &shown, WATCH_IDENTITY, error);
    return template->is_serving;
}

/* Returns what the template said, with a failure as CONTROL_CLOSED. */
static enum control_progress read_message(struct template *template, struct error *failure)
{
    AUTO_CONTROL_MESSAGE struct control_message message = {0};
    enum control_progress progress = control_receive(template->control, &message);
    if (progress == CONTROL_NOTHING_YET)
        return progress;
    if (progress == CONTROL_CLOSED)
        error_format(failure, ERROR_WORKER_FAILED, 0, "%s ended without a word",
                     template->pool->machine->program);
    else if (message.kind != CONTROL_SERVING)
        unpack_error(failure, message.packed, ERROR_WORKER_FAILED);
    else if (handle_serving(template, message.body.data, failure))
        return progress;
    return CONTROL_CLOSED;
}

void template_read_messages(struct template *template)
{
    struct spare_pool *pool = template->pool;
    if (template->control < 0)
        return;
    enum control_progress progress;
    while ((progress = read_message(template, &template->failure)) == CONTROL_RECEIVED)
        continue;
    if (progress == CONTROL_NOTHING_YET)
        return;
    remedy_append(pool->machine->tier, &template->failure);
    stop(template);
    if (pool->template == template)
        spare_pool_lose_template(pool);
}

static void on_control(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    template_read_messages(argument);
}

static bool watch_profile(struct path_watch *watch, const struct profile *profile, struct error *error)
{
    path_watch_begin(watch);
    return (profile->venv == NULL || path_watch_add(watch, profile->venv, WATCH_IDENTITY, error)) &&
           path_watch_add_all(watch, &profile->ro_binds, WATCH_IDENTITY, error);
}

static bool start(struct template *template, struct error *error)
{
    struct machine *machine = template->pool->machine;
    AUTO_CONTROL_FDS struct control_fds theirs = {.count = 0};
    if (!launch_add_stream(SOCK_SEQPACKET, &template->control, &theirs, error))
        return false;
    template->cleanup = cleanup_create(machine, error);
    if (template->cleanup == NULL)
        return false;
    if (!loop_watch(&template->control_event, machine->loop, template->control, EV_READ | EV_PERSIST,
                    on_control, template, error))
        return false;
    if (!watch_profile(&template->paths, template->pool->profile, error) || !send_setup(template, error))
        return false;
    const char *option = is_program_exposed(machine) ? CONTROL_RESTART_READ_ONLY : NULL;
    const char *arguments[] = {strrchr(machine->program, '/') + 1, option, NULL};
    if (!program_start(machine->program, arguments, theirs.items[0], &template->cleanup->parent, error))
        return false;
    /* The first template starts Python while the filter is being compiled. */
    return send_filter(template, error);
}

struct template *template_start(struct spare_pool *pool, struct error *error)
{
    struct template *template = allocate(sizeof *template, error);
    if (template == NULL)
        return NULL;
    *template = (struct template){.pool = pool, .users = 1, .control = -1, .started_at = clock_now()};
    if (start(template, error))
        return template;
    template_release(template);
    return NULL;
}

void template_release(struct template *template)
{
    if (template == NULL || --template->users > 0)
        return;
    stop(template);
    path_watch_free(&template->paths);
    free(template);
}
