/* One sandbox in the launcher: its descriptors, cgroup and uid, its processes, and the events about them. */
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "policy/common/clock.h"
#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"
#include "policy/confine/filter.h"
#include "policy/protocol/wire.h"
#include "supervisor/launcher/internal.h"
#include "supervisor/launcher/remedy.h"
#include "supervisor/thread/loop.h"

#define KILLED W_EXITCODE(0, SIGKILL)
#define THAW_INTERVAL 0.01
/* Bounds how long anything that went unnoticed could last. */
#define MAX_RENEWALS 99

static void set_state(struct launch *launch, enum launch_state state)
{
    struct spare_pool *pool = launch->pool;
    if (launch->state == LAUNCH_WAITING && launch->id != 0)
        TAILQ_REMOVE(&pool->waiting, launch, pool_entry);
    if (launch->state == LAUNCH_STARTING) {
        pool->starting_count--;
        spare_pool_schedule_refill(pool);
    }
    if (state == LAUNCH_STARTING)
        pool->starting_count++;
    launch->state = state;
}

static void close_handed(struct launch *launch)
{
    for (size_t i = 0; i < SANDBOX_FD_COUNT; i++)
        close_fd(&launch->handed[i]);
}

static void kill_processes(struct launch *launch)
{
    loop_free_event(&launch->link_event);
    loop_free_event(&launch->worker_event);
    launch_signal(launch, SIGKILL);
    /* Pid 1 takes its namespace with it, frozen or not. Any other init must live to end the rest. */
    if (launch->init >= 0 && launch->pool->machine->tier == TIER_NAMESPACES)
        sys_pidfd_send_signal(launch->init, SIGKILL);
    /* It does so only once it gets a core, which the session may have made it wait for. */
    if (launch->init >= 0 && launch->pool->machine->has_freezer)
        cgroup_kill(&launch->cleanup->cgroup);
    if (launch->cleanup != NULL && launch->cleanup->link >= 0)
        shutdown(launch->cleanup->link, SHUT_WR);
    close_fd(&launch->worker);
    close_fd(&launch->init);
    close_handed(launch);
}

/* Without a v2 cgroup, the supervisor reads the worker's CPU clock, which goes by pid. 0 if it has ended. */
static pid_t worker_pid(const struct launch *launch)
{
    char path[48], text[512];
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", launch->worker);
    pid_t pid =
        kernel_file_read(AT_FDCWD, path, text, sizeof text) ? (pid_t)kernel_file_number(text, "Pid:") : 0;
    return pid > 0 ? pid : 0;
}

static void pack_start(const struct launch *launch, struct wire_map *map, struct control_fds *fds)
{
    int64_t held = 0;
    for (size_t i = 0; i < SANDBOX_FD_COUNT; i++) {
        if (launch->handed[i] >= 0) {
            held |= 1 << i;
            fds->items[fds->count++] = launch->handed[i];
        }
    }
    wire_add_int(map, "held", held);
    wire_add_string(map, "python", launch->template->python);
    wire_add_int(map, "template", (int64_t)(launch->template->started_at * 1e6));
    if (launch->handed[SANDBOX_FD_CPU] < 0)
        wire_add_int(map, "pid", worker_pid(launch));
}

static void pack_end(const struct launch *launch, struct wire_map *map)
{
    wire_add_int(map, "status", launch->status);
    wire_add_bool(map, "out_of_memory", launch->out_of_memory);
    wire_add_bool(map, "may_retry", launch->may_retry);
    if (launch->has_error)
        wire_put_error(wire_add_key(map, "error"), &launch->error);
}

/* Tells the supervisor how the sandbox stands now. False if the socket has no room. */
static bool send_event(struct launch *launch)
{
    int socket = launch->pool->machine->events;
    /* It fits, so no event is lost when memory has run out. */
    uint8_t room[LAUNCHER_MAX_ANSWER];
    struct buffer body = {.data = room, .capacity = sizeof room};
    struct wire_map map = wire_begin_map(&body);
    struct control_fds borrowed = {.count = 0};
    wire_add_int(&map, "id", launch->id);
    bool is_live = launch->state == LAUNCH_LIVE;
    if (is_live)
        pack_start(launch, &map, &borrowed);
    else
        pack_end(launch, &map);
    struct error error;
    if (control_send(socket, is_live ? LAUNCHER_STARTED : LAUNCHER_ENDED, &body, &borrowed, &error)) {
        close_handed(launch);
        return true;
    }
    if (errno == EAGAIN)
        return false;
    if (!is_live)
        return true;
    /* The kernel also limits how many descriptors a user has in flight. */
    launch->error = error;
    launch->has_error = true;
    kill_processes(launch);
    set_state(launch, LAUNCH_ENDED);
    return send_event(launch);
}

void launch_on_events_writable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct machine *machine = argument;
    for (struct launch *launch; (launch = TAILQ_FIRST(&machine->unreported)) != NULL;) {
        if (!send_event(launch)) {
            event_add(machine->events_writable, NULL);
            return;
        }
        TAILQ_REMOVE(&machine->unreported, launch, report_entry);
        launch->is_unreported = false;
    }
}

static void report(struct launch *launch)
{
    struct machine *machine = launch->pool->machine;
    if (launch->state == LAUNCH_LIVE)
        launch->pool->spares_fail = false;
    if (!launch->is_unreported)
        TAILQ_INSERT_TAIL(&machine->unreported, launch, report_entry);
    launch->is_unreported = true;
    launch_on_events_writable(-1, 0, machine);
}

/* `error` may be NULL. A spare is freed. */
static void end(struct launch *launch, const struct error *error)
{
    if (launch->id == 0) {
        launch->pool->spares_fail |= launch->state != LAUNCH_RENEWING;
        launch_free(launch);
        return;
    }
    launch->has_error = error != NULL;
    if (error != NULL)
        launch->error = *error;
    kill_processes(launch);
    set_state(launch, LAUNCH_ENDED);
    report(launch);
}

/* If the template was lost or a spare was killed, another try will do. */
static void handle_exit(struct launch *launch, int status, bool out_of_memory)
{
    struct template *template = launch->template;
    template_read_messages(template);
    launch->status = status;
    launch->out_of_memory = out_of_memory || cgroup_ran_out_of_memory(&launch->cleanup->cgroup);
    launch->may_retry = !launch->out_of_memory && clock_now() >= launch->pool->retry_at;
    end(launch, template->control < 0 ? &template->failure : NULL);
}

/* Init must run to say how the worker ended, and the supervisor may freeze it again before it has. */
static void on_worker_gone(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct launch *launch = argument;
    evtimer_assign(launch->worker_event, launch->pool->machine->loop, on_worker_gone, launch);
    if (!cgroup_thaw(&launch->cleanup->cgroup) || !loop_set_timer(launch->worker_event, THAW_INTERVAL))
        handle_exit(launch, KILLED, false);
}

static bool watch_worker(struct launch *launch)
{
    struct machine *machine = launch->pool->machine;
    struct error unused;
    return !machine->has_freezer || loop_watch(&launch->worker_event, machine->loop, launch->worker, EV_READ,
                                               on_worker_gone, launch, &unused);
}

static void handle_start(struct launch *launch, struct control_fds *pidfds)
{
    /* The count of memory kills never goes down, so the next worker would be blamed. */
    if (pidfds->count != 2 || launch->state == LAUNCH_LIVE ||
        (launch->state == LAUNCH_RENEWING && cgroup_ran_out_of_memory(&launch->cleanup->cgroup))) {
        handle_exit(launch, KILLED, false);
        return;
    }
    close_fd(&launch->init);
    launch->init = take_fd(&pidfds->items[0]);
    launch->worker = take_fd(&pidfds->items[1]);
    if (!watch_worker(launch)) {
        handle_exit(launch, KILLED, false);
        return;
    }
    template_read_messages(launch->template);
    set_state(launch, LAUNCH_LIVE);
    if (launch->id != 0)
        report(launch);
}

static void handle_failure(struct launch *launch, struct bytes body)
{
    struct error error;
    unpack_error(&error, body, ERROR_WORKER_FAILED);
    remedy_append(launch->pool->machine->tier, &error);
    end(launch, &error);
}

/* The template and then init are at the other end. The worker closes its copy before it does anything. */
static void on_link(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct launch *launch = argument;
    AUTO_CONTROL_MESSAGE struct control_message message = {0};
    enum control_progress progress = control_receive(fd, &message);
    if (progress == CONTROL_NOTHING_YET)
        return;
    if (progress == CONTROL_CLOSED)
        handle_exit(launch, KILLED, false);
    else if (message.kind == CONTROL_STARTED)
        handle_start(launch, &message.fds);
    else if (message.kind == CONTROL_SPENT && launch->state != LAUNCH_RENEWING)
        launch->renewals_left = 0;
    else if (message.kind == CONTROL_ENDED)
        handle_exit(launch, (int)unpack_int(unpack_get(message.body.data, "status"), 0),
                    unpack_bool(unpack_get(message.body.data, "out_of_memory")));
    else
        handle_failure(launch, message.packed);
}

bool launch_add_stream(int socket_type, int *ours, struct control_fds *theirs, struct error *error)
{
    int pair[2];
    if ((socket_type != 0 ? socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, pair)
                          : pipe2(pair, O_CLOEXEC)) == 0) {
        *ours = pair[0];
        theirs->items[theirs->count++] = pair[1];
        if (fcntl(*ours, F_SETFL, O_NONBLOCK) == 0)
            return true;
    }
    return error_errno(error, ERROR_OVERLOADED, "cannot create a worker's streams");
}

static bool add_worker_streams(struct launch *launch, struct control_fds *theirs, struct error *error)
{
    uid_t uid = launch->cleanup->uid;
    if (!launch_add_stream(SOCK_STREAM, &launch->handed[SANDBOX_FD_CHANNEL], theirs, error))
        return false;
    for (size_t which = SANDBOX_FD_STDOUT; which <= SANDBOX_FD_STDERR; which++) {
        if (!launch_add_stream(0, &launch->handed[which], theirs, error))
            return false;
        /* Opening /dev/stdout checks the pipe's owner. */
        if (uid != 0 && fchown(launch->handed[which], uid, uid) != 0)
            return error_errno(error, ERROR_ISOLATION, "cannot give a session its pipes");
    }
    return true;
}

/* Fills `theirs` in the order of enum spawn_fd. */
static bool gather_descriptors(struct launch *launch, struct control_fds *theirs, struct error *error)
{
    struct machine *machine = launch->pool->machine;
    struct cgroup *cgroup = &launch->cleanup->cgroup;
    int *handed = launch->handed;
    if (!add_worker_streams(launch, theirs, error) ||
        !launch_add_stream(SOCK_SEQPACKET, &launch->cleanup->link, theirs, error))
        return false;
    if (!cgroup_create(cgroup, &machine->cgroups, ++machine->last_serial, theirs, error))
        return false;
    cgroup->has_disk = launch->is_on_disk;
    if (!cgroup_open_files(cgroup, machine->has_freezer, handed, error))
        return false;
    return !machine->has_watchdog ||
           launch_add_stream(SOCK_SEQPACKET, &handed[SANDBOX_FD_WATCHDOG], theirs, error);
}

static bool send_spawn(const struct launch *launch, const struct control_fds *theirs, struct error *error)
{
    struct machine *machine = launch->pool->machine;
    if (launch->use != USE_ONCE && machine->reuse_filter.size == 0 &&
        !filter_compile_reuse(&machine->reuse_filter, error))
        return false;
    struct control_spawn spawn = {
        .use = launch->use,
        .uid = launch->cleanup->uid,
        .limits = launch->limits,
        .has_unified_cgroup = machine->cgroups.unified != NULL,
        .has_watchdog = machine->has_watchdog,
        .has_broker = machine->has_broker,
        .is_spare = launch->id == 0 && launch->use == USE_ONCE,
        .needs_rlimits = !cgroups_can_cap(&machine->cgroups),
        .is_on_disk = launch->is_on_disk,
        .fills_base = launch->extras.fills_base,
        .has_base = launch->extras.base != NULL,
        .is_discovery = launch->extras.is_discovery,
        .search_paths = launch->extras.search_paths,
        .reuse_filter = buffer_bytes(&machine->reuse_filter),
    };
    AUTO_BUFFER struct buffer body = {0};
    control_spawn_pack(&body, &spawn);
    /* If the template has gone, the link closes with `theirs`, and that is dealt with as any other loss. */
    return control_send(launch->template->control, CONTROL_SPAWN, &body, theirs, error) ||
           (error->code == ERROR_WORKER_FAILED && (errno == EPIPE || errno == ECONNRESET));
}

static bool send_file_systems(const struct launch *launch, struct error *error)
{
    bool has_volume =
        launch->extras.fills_base || (launch->is_on_disk && launch->pool->machine->tier == TIER_NAMESPACES);
    return (launch->extras.base == NULL || base_send(launch->extras.base, launch->cleanup, error)) &&
           (!has_volume || volume_start(launch, error));
}

static bool spawn(struct launch *launch, struct error *error)
{
    struct spare_pool *pool = launch->pool;
    struct machine *machine = pool->machine;
    if (!spare_pool_ensure_template(pool, error))
        return false;
    struct pending_cleanup *cleanup = launch->cleanup = cleanup_create(machine, error);
    if (cleanup == NULL)
        return false;
    launch->template = pool->template;
    launch->template->users++;
    if (machine->uids.count > 0 && !uids_take(&machine->uids, &cleanup->uid, error))
        return false;

    AUTO_CONTROL_FDS struct control_fds theirs = {.count = 0};
    /* Init and its broker come on top of the session's own tasks. */
    if (!gather_descriptors(launch, &theirs, error) ||
        !cgroup_limit(&cleanup->cgroup, launch->limits.memory,
                      launch->limits.processes + (machine->has_broker ? 2 : 1), error))
        return false;
    return loop_watch(&launch->link_event, machine->loop, cleanup->link, EV_READ | EV_PERSIST, on_link,
                      launch, error) &&
           send_file_systems(launch, error) && send_spawn(launch, &theirs, error);
}

void launch_begin(struct launch *launch)
{
    struct error error;
    set_state(launch, LAUNCH_STARTING);
    if (spawn(launch, &error))
        base_release(take_pointer(&launch->extras.base));
    else
        end(launch, &error);
}

static void add_to_requested(struct launch *launch, int64_t id)
{
    struct machine *machine = launch->pool->machine;
    launch->id = id;
    LIST_INSERT_HEAD(&machine->requested, launch, requested_entry);
    machine->requested_count++;
    launch->pool->requested_count++;
}

static void remove_from_requested(struct launch *launch)
{
    struct machine *machine = launch->pool->machine;
    launch->id = 0;
    LIST_REMOVE(launch, requested_entry);
    machine->requested_count--;
    launch->pool->requested_count--;
}

static void add_to_spares(struct launch *launch)
{
    struct spare_pool *pool = launch->pool;
    TAILQ_INSERT_TAIL(&pool->spares, launch, pool_entry);
    pool->spare_count++;
    pool->machine->spare_count++;
}

static void remove_from_spares(struct launch *launch)
{
    struct spare_pool *pool = launch->pool;
    TAILQ_REMOVE(&pool->spares, launch, pool_entry);
    pool->spare_count--;
    pool->machine->spare_count--;
    spare_pool_schedule_refill(pool);
}

struct launch *launch_create(struct spare_pool *pool, int64_t id, enum sandbox_use use,
                             const struct limits *limits, struct error *error)
{
    struct launch *launch = allocate(sizeof *launch, error);
    if (launch == NULL)
        return NULL;
    *launch = (struct launch){
        .pool = pool, .use = use, .limits = *limits, .init = -1, .worker = -1, .status = KILLED};
    launch->is_on_disk = pool->profile->is_on_disk;
    launch->renewals_left = use == USE_ONCE ? 0 : MAX_RENEWALS;
    for (size_t i = 0; i < SANDBOX_FD_COUNT; i++)
        launch->handed[i] = -1;
    if (id != 0) {
        add_to_requested(launch, id);
        TAILQ_INSERT_TAIL(&pool->waiting, launch, pool_entry);
    } else {
        add_to_spares(launch);
    }
    return launch;
}

void launch_assign(struct launch *launch, int64_t id)
{
    add_to_requested(launch, id);
    if (launch->state == LAUNCH_LIVE)
        report(launch);
    remove_from_spares(launch);
}

void launch_signal(const struct launch *launch, int number)
{
    if (launch->worker >= 0)
        sys_pidfd_send_signal(launch->worker, number);
}

static bool can_renew(const struct launch *launch)
{
    const struct machine *machine = launch->pool->machine;
    return launch->renewals_left > 0 && launch->state == LAUNCH_LIVE && !launch->is_unreported &&
           launch->template == launch->pool->template && machine->spare_count < machine->max_spares;
}

void launch_release(struct launch *launch)
{
    AUTO_CONTROL_FDS struct control_fds theirs = {.count = 0};
    struct error unused;
    if (!can_renew(launch) || !add_worker_streams(launch, &theirs, &unused) ||
        !cgroup_open_files(&launch->cleanup->cgroup, true, launch->handed, &unused) ||
        !control_send(launch->cleanup->link, CONTROL_RENEW, NULL, &theirs, &unused) ||
        !cgroup_thaw(&launch->cleanup->cgroup)) {
        launch_free(launch);
        return;
    }
    launch->renewals_left--;
    loop_free_event(&launch->worker_event);
    close_fd(&launch->worker);
    set_state(launch, LAUNCH_RENEWING);
    remove_from_requested(launch);
    add_to_spares(launch);
}

void launch_free(struct launch *launch)
{
    if (launch == NULL)
        return;
    struct machine *machine = launch->pool->machine;
    kill_processes(launch);
    set_state(launch, LAUNCH_ENDED);
    if (launch->id != 0)
        remove_from_requested(launch);
    else
        remove_from_spares(launch);
    if (launch->is_unreported)
        TAILQ_REMOVE(&machine->unreported, launch, report_entry);
    if (launch->cleanup != NULL)
        cleanup_schedule(machine, launch->cleanup);
    template_release(launch->template);
    base_release(launch->extras.base);
    string_list_free(&launch->extras.search_paths);
    free(launch);
}
