#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "policy/clock.h"
#include "policy/landlock.h"
#include "policy/wire.h"
#include "supervisor/sandbox/internal.h"

/* Few enough that their requests always fit in the template's socket. */
#define MOST_STARTING 16
/* A template that fails sooner than this is not started again until as long has passed, and someone asks. */
#define SETTLING_SECONDS 1.0
/* Lets the request that took a spare go first. */
#define REFILL_DELAY 0.005
#define BEHIND_SECONDS 0.05

/* Landlock does not judge a change of mode, times or attributes, and a session may have our uid. */
static bool is_program_exposed(const struct host *host)
{
    struct stat status;
    return host->config->tier == TIER_NAMESPACES && host->uids.count == 0 &&
           (stat(host->program, &status) != 0 || status.st_uid == geteuid() ||
            faccessat(AT_FDCWD, host->program, W_OK, AT_EACCESS) == 0);
}

/* The keeper gets its socket, /dev/null and no environment. Its own session keeps a terminal's signals away.
 */
static int spawn_keeper(const struct host *host, int socket, pid_t *keeper)
{
    char restart[] = CONTROL_RESTART_READ_ONLY;
    char *arguments[] = {strrchr(host->program, '/') + 1, is_program_exposed(host) ? restart : NULL, NULL};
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
    if (posix_spawn_file_actions_adddup2(&actions, socket, CONTROL_FD) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
        posix_spawn_file_actions_addclosefrom_np(&actions, CONTROL_FD + 1) == 0)
        status = posix_spawn(keeper, host->program, &actions, &attributes, arguments, (char *[]){NULL});
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

static bool send_setup(const struct pool *pool, struct error *error)
{
    const struct host *host = pool->host;
    const struct profile *profile = pool->profile;
    struct control_setup setup = {
        .tier = host->config->tier,
        .venv = profile->venv,
        .store = host->store,
        .temporary = host->temporary,
        .preloads = profile->preloads,
        .rules = profile->rules,
        .ro_binds = profile->ro_binds,
        .environment = profile->environment,
        .hash_seed = pool->hash_seed,
        .landlock_abi = landlock_abi(),
        .warm = !host->config->one_shot,
        .has_uids = host->uids.count > 0,
    };
    AUTO_BUFFER struct buffer body = {0};
    control_setup_pack(&body, &setup);
    return control_send(pool->control, CONTROL_SETUP, &body, NULL, error);
}

static bool send_filter(const struct pool *pool, struct error *error)
{
    struct bytes program;
    if (!host_filter(pool->host, &program, error))
        return false;
    AUTO_BUFFER struct buffer body = {0};
    wire_put_map(&body, 1);
    wire_field_bin(&body, "program", program);
    /* A template that has failed already has left its reason to be read. */
    return control_send(pool->control, CONTROL_FILTER, &body, NULL, error) ||
           error->code == ERROR_WORKER_FAILED;
}

static void stop_template(struct pool *pool)
{
    if (pool->control_event != NULL)
        event_free(take_pointer(&pool->control_event));
    close_fd(&pool->control);
    if (pool->remains != NULL)
        host_bury(pool->host, take_pointer(&pool->remains));
    pool->is_serving = false;
}

static void lose_template(struct pool *pool)
{
    bool was_serving = pool->is_serving;
    stop_template(pool);
    pool->retry_at = was_serving ? 0 : clock_now() + SETTLING_SECONDS;
    pool->spares_fail = !was_serving || clock_now() < pool->started_at + SETTLING_SECONDS;
    pool_tend(pool);
}

void pool_hear_template(struct pool *pool)
{
    while (pool->control >= 0) {
        AUTO_CONTROL_MESSAGE struct control_message message = {0};
        enum control_progress progress = control_receive(pool->control, &message);
        if (progress == CONTROL_NOTHING_YET)
            return;
        if (progress == CONTROL_RECEIVED && message.kind == CONTROL_SERVING) {
            snprintf(pool->python, sizeof pool->python, "%.*s",
                     BYTES_FORMAT(wire_text(wire_get(message.body, "python"))));
            pool->is_serving = true;
            continue;
        }
        if (progress == CONTROL_RECEIVED)
            error_unpack(&pool->failure, message.body, ERROR_WORKER_FAILED);
        else
            error_format(&pool->failure, ERROR_WORKER_FAILED, 0, "%s ended without a word",
                         pool->host->program);
        host_advise(pool->host, &pool->failure);
        lose_template(pool);
    }
}

static void on_control(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    pool_hear_template(argument);
}

static bool start_template(struct pool *pool, struct error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return error_errno(error, ERROR_WORKER_FAILED, "cannot create the template's socket");
    pool->control = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    pool->started_at = clock_now();
    pool->remains = remains_create(error);
    pool->control_event = event_new(pool->host->loop, pool->control, EV_READ | EV_PERSIST, on_control, pool);
    if (pool->remains == NULL || pool->control_event == NULL ||
        fcntl(pool->control, F_SETFL, O_NONBLOCK) != 0 || event_add(pool->control_event, NULL) != 0)
        return error_no_memory(error);
    if (!send_setup(pool, error))
        return false;
    errno = spawn_keeper(pool->host, theirs, &pool->remains->keeper);
    if (errno != 0)
        return error_errno(error, ERROR_WORKER_FAILED, "cannot start %s", pool->host->program);
    /* The first template starts Python while the filter is being compiled. */
    return send_filter(pool, error);
}

bool pool_ensure_template(struct pool *pool, struct error *error)
{
    if (pool->control >= 0)
        return true;
    if (clock_now() < pool->retry_at) {
        *error = pool->failure;
        return false;
    }
    if (start_template(pool, error))
        return true;
    stop_template(pool);
    return false;
}

static void add_spare(struct pool *pool)
{
    struct error unused;
    struct sandbox *spare =
        sandbox_create(pool, &(struct sandbox_spec){.limits = pool->spare_limits}, &unused);
    if (spare == NULL) {
        pool->spares_fail = true;
        return;
    }
    TAILQ_INSERT_TAIL(&pool->spares, spare, entry);
    pool->spare_count++;
    sandbox_begin(spare);
}

static bool wants_spare(const struct pool *pool)
{
    const struct config *config = pool->host->config;
    return !config->one_shot && !pool->spares_fail && pool->spare_count < config->ready_workers;
}

/* One at a time, so that the loop turns between them. */
static void on_tender(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct pool *pool = argument;
    struct sandbox *first = TAILQ_FIRST(&pool->waiting);
    if (pool->starting_count >= MOST_STARTING)
        return;
    if (first != NULL) {
        TAILQ_REMOVE(&pool->waiting, first, entry);
        sandbox_begin(first);
    } else if (wants_spare(pool)) {
        add_spare(pool);
    }
    pool_tend(pool);
}

void pool_tend(struct pool *pool)
{
    bool is_urgent =
        !TAILQ_EMPTY(&pool->waiting) || 2 * pool->spare_count < pool->host->config->ready_workers;
    struct timeval delay = clock_interval(is_urgent ? 0 : REFILL_DELAY);
    if ((!TAILQ_EMPTY(&pool->waiting) || wants_spare(pool)) &&
        (is_urgent || !evtimer_pending(pool->tender, NULL)))
        evtimer_add(pool->tender, &delay);
}

static bool check_exists(const char *path, const char *role, struct error *error)
{
    struct stat status;
    return stat(path, &status) == 0 || error_errno(error, ERROR_USAGE, "cannot use the %s %s", role, path);
}

static bool prepare(struct pool *pool, struct error *error)
{
    const struct profile *profile = pool->profile;
    if (profile->venv != NULL && !check_exists(profile->venv, "virtualenv", error))
        return false;
    for (size_t i = 0; i < profile->ro_binds.count; i++)
        if (!check_exists(profile->ro_binds.items[i], "read-only path", error))
            return false;
    pool->tender = evtimer_new(pool->host->loop, on_tender, pool);
    return pool->tender != NULL ? pool_ensure_template(pool, error) : error_no_memory(error);
}

struct pool *pool_create(struct host *host, const struct profile *profile, uint32_t hash_seed,
                         struct error *error)
{
    struct pool *pool = malloc(sizeof *pool);
    if (pool == NULL) {
        (void)error_no_memory(error);
        return NULL;
    }
    *pool = (struct pool){.host = host,
                          .profile = profile,
                          .hash_seed = hash_seed,
                          .control = -1,
                          .spare_limits = profile->limits};
    TAILQ_INIT(&pool->spares);
    TAILQ_INIT(&pool->waiting);
    if (!prepare(pool, error)) {
        pool_free(pool);
        return NULL;
    }
    pool_tend(pool);
    return pool;
}

void pool_free(struct pool *pool)
{
    if (pool == NULL)
        return;
    while (!TAILQ_EMPTY(&pool->spares))
        sandbox_free(TAILQ_FIRST(&pool->spares));
    stop_template(pool);
    if (pool->tender != NULL)
        event_free(pool->tender);
    free(pool);
}

/* A cgroup's limits can be changed from outside. A mount's size and a process's rlimits are fixed as it
 * starts. */
static bool fits(const struct sandbox *spare, const struct limits *wanted)
{
    const struct limits *own = &spare->limits;
    return (spare->state == STATE_STARTING || spare->state == STATE_READY) && own->disk == wanted->disk &&
           own->files == wanted->files &&
           (cgroups_can_cap(&spare->pool->host->cgroups) ||
            (own->memory == wanted->memory && own->processes == wanted->processes));
}

static struct sandbox *take_spare(struct pool *pool, const struct limits *limits)
{
    pool->spare_limits = *limits;
    struct sandbox *chosen = NULL, *spare;
    TAILQ_FOREACH (spare, &pool->spares, entry)
        if (fits(spare, limits) && (chosen == NULL || spare->state > chosen->state))
            chosen = spare;
    if (pool->is_serving && (chosen == NULL || chosen->state != STATE_READY))
        pool->behind_until = clock_now() + BEHIND_SECONDS;
    struct error unused;
    if (chosen == NULL || !cgroup_limit(&chosen->remains->cgroup, limits, &unused)) {
        /* One makes way at each miss, so the spares follow what is asked for and a lone request costs little.
         */
        sandbox_free(chosen != NULL ? chosen : TAILQ_FIRST(&pool->spares));
        return NULL;
    }
    TAILQ_REMOVE(&pool->spares, chosen, entry);
    pool->spare_count--;
    chosen->limits = *limits;
    return chosen;
}

struct sandbox *sandbox_start(struct pool *pool, const struct sandbox_spec *spec,
                              const struct sandbox_events *events, void *context, struct error *error)
{
    bool is_ordinary = spec->search_paths == NULL || spec->search_paths->count == 0;
    struct sandbox *sandbox = is_ordinary ? take_spare(pool, &spec->limits) : NULL;
    if (sandbox == NULL) {
        sandbox = sandbox_create(pool, spec, error);
        if (sandbox == NULL)
            return NULL;
        TAILQ_INSERT_TAIL(&pool->waiting, sandbox, entry);
    }
    sandbox_assign(sandbox, events, context);
    pool_tend(pool);
    return sandbox;
}
