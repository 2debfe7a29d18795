/* Hands out sandboxes: keeps a template that is current, and spares that wait ready. */
#include <sys/stat.h>

#include "policy/common/clock.h"
#include "supervisor/launcher/internal.h"
#include "supervisor/thread/loop.h"

/* Few enough that their requests always fit in the template's socket. */
#define MAX_STARTING 16
/* A template that fails sooner than this is not started again until as long has passed, and someone asks. */
#define SETTLING_SECONDS 1.0
/* Lets the request that took a spare go first. */
#define REFILL_DELAY 0.005

void spare_pool_lose_template(struct spare_pool *pool)
{
    struct template *lost = take_pointer(&pool->template);
    pool->failure = lost->failure;
    pool->retry_at = lost->is_serving ? 0 : clock_now() + SETTLING_SECONDS;
    pool->spares_fail = !lost->is_serving || clock_now() < lost->started_at + SETTLING_SECONDS;
    template_release(lost);
    spare_pool_schedule_refill(pool);
}

bool spare_pool_ensure_template(struct spare_pool *pool, struct error *error)
{
    if (pool->template != NULL)
        return true;
    if (clock_now() < pool->retry_at) {
        *error = pool->failure;
        return false;
    }
    pool->template = template_start(pool, error);
    return pool->template != NULL;
}

/* The template lives on for as long as any session that it forked. */
static void retire_template(struct spare_pool *pool)
{
    while (!TAILQ_EMPTY(&pool->spares))
        launch_free(TAILQ_FIRST(&pool->spares));
    template_release(take_pointer(&pool->template));
}

static bool is_serving(const struct spare_pool *pool)
{
    return pool->template != NULL && pool->template->is_serving;
}

static bool wants_spare(const struct spare_pool *pool)
{
    const struct machine *machine = pool->machine;
    /* Reusable sandboxes come back by themselves. */
    bool is_expecting = pool->spare_use != USE_ONCE && pool->requested_count > 0;
    /* A disk takes all of its room on the host from the start. */
    bool has_disk = pool->profile->is_on_disk && machine->tier == TIER_NAMESPACES;
    return !machine->config->one_shot && !pool->spares_fail && !is_expecting && !has_disk &&
           pool->spare_count < machine->config->ready_workers && machine->spare_count < machine->max_spares;
}

/* One at a time, so that the loop turns between them. */
static void on_refill_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct spare_pool *pool = argument;
    if (pool->starting_count >= MAX_STARTING)
        return;
    struct launch *next = TAILQ_FIRST(&pool->waiting);
    if (next == NULL && wants_spare(pool)) {
        struct error unused;
        next = launch_create(pool, 0, pool->spare_use, &pool->spare_limits, &unused);
        pool->spares_fail = next == NULL;
    }
    if (next != NULL)
        launch_begin(next);
    spare_pool_schedule_refill(pool);
}

void spare_pool_schedule_refill(struct spare_pool *pool)
{
    bool is_urgent =
        !TAILQ_EMPTY(&pool->waiting) || 2 * pool->spare_count < pool->machine->config->ready_workers;
    if ((!TAILQ_EMPTY(&pool->waiting) || wants_spare(pool)) &&
        (is_urgent || !evtimer_pending(pool->refill_timer, NULL)))
        loop_set_timer(pool->refill_timer, is_urgent ? 0 : REFILL_DELAY);
}

static bool check_exists(const char *path, const char *role, struct error *error)
{
    struct stat status;
    return stat(path, &status) == 0 || error_errno(error, ERROR_USAGE, "cannot use the %s %s", role, path);
}

static bool prepare(struct spare_pool *pool, struct error *error)
{
    const struct profile *profile = pool->profile;
    if (profile->venv != NULL && !check_exists(profile->venv, "virtualenv", error))
        return false;
    for (size_t i = 0; i < profile->ro_binds.count; i++)
        if (!check_exists(profile->ro_binds.items[i], "read-only path", error))
            return false;
    pool->refill_timer = evtimer_new(pool->machine->loop, on_refill_timer, pool);
    return pool->refill_timer != NULL ? spare_pool_ensure_template(pool, error) : error_no_memory(error);
}

bool spare_pool_create(struct machine *machine, int64_t id, struct tenant *tenant,
                       const struct profile *profile, uint32_t hash_seed, struct error *error)
{
    struct spare_pool *pool = allocate(sizeof *pool, error);
    if (pool == NULL)
        return false;
    *pool = (struct spare_pool){.machine = machine,
                                .id = id,
                                .tenant = tenant_hold(tenant),
                                .profile = profile,
                                .hash_seed = hash_seed,
                                .spare_limits = profile->limits};
    TAILQ_INIT(&pool->spares);
    TAILQ_INIT(&pool->waiting);
    LIST_INSERT_HEAD(&machine->pools, pool, entry);
    if (!prepare(pool, error)) {
        spare_pool_free(pool);
        return false;
    }
    spare_pool_schedule_refill(pool);
    return true;
}

void spare_pool_free(struct spare_pool *pool)
{
    retire_template(pool);
    LIST_REMOVE(pool, entry);
    loop_free_event(&pool->refill_timer);
    tenant_release(pool->tenant);
    free(pool);
}

/* These are fixed at the start: in a mount's size, in rlimits, and in what the session is told of its
 * machine. */
static bool fits(const struct launch *spare, const struct limits *wanted)
{
    const struct limits *own = &spare->limits;
    return own->disk == wanted->disk && own->files == wanted->files && own->memory == wanted->memory &&
           own->processes == wanted->processes;
}

static struct launch *choose_spare(struct spare_pool *pool, enum sandbox_use use, const struct limits *limits)
{
    pool->spare_limits = *limits;
    pool->spare_use = use;
    struct launch *chosen = NULL, *spare;
    TAILQ_FOREACH (spare, &pool->spares, pool_entry)
        if (spare->use == use && fits(spare, limits) && (chosen == NULL || spare->state > chosen->state))
            chosen = spare;
    /* One makes way at each miss, so the spares follow what is asked for and a lone request costs little. */
    if (chosen == NULL)
        launch_free(TAILQ_FIRST(&pool->spares));
    return chosen;
}

bool spare_pool_request(struct spare_pool *pool, int64_t id, enum sandbox_use use,
                        const struct limits *limits, struct launch_extras *extras, struct error *error)
{
    bool is_plain = extras->search_paths.count == 0 && !extras->fills_base && extras->base == NULL;
    /* A watchdog has to see every process and carries its accounts forward, so its init is not reused. */
    if (!pool->profile->reuses_sandboxes || pool->machine->has_watchdog || !is_plain)
        use = USE_ONCE;
    /* One that is still starting is left to finish, or a long installation would start one per request. */
    if (is_serving(pool) && !path_watch_is_current(&pool->template->paths))
        retire_template(pool);
    struct launch *launch = is_plain ? choose_spare(pool, use, limits) : NULL;
    if (launch != NULL) {
        launch_assign(launch, id);
        return true;
    }
    launch = launch_create(pool, id, use, limits, error);
    if (launch == NULL)
        return false;
    launch->extras = *extras;
    extras->search_paths = (struct string_list){0};
    if (extras->base != NULL)
        extras->base->users++;
    /* A discovery worker writes nothing. */
    launch->is_on_disk &= !extras->is_discovery;
    spare_pool_schedule_refill(pool);
    return true;
}

void spare_pool_release(struct spare_pool *pool, struct launch *launch)
{
    launch_release(launch);
    /* Each sandbox in use is likely to be followed by another, so a busy pool keeps more. */
    while (pool->spare_count > pool->machine->config->ready_workers + pool->requested_count)
        launch_free(TAILQ_FIRST(&pool->spares));
    spare_pool_schedule_refill(pool);
}
