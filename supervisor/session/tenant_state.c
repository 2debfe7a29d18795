#include "supervisor/session/tenant_state.h"

#include <assert.h>

#include "policy/common/random.h"
#include "supervisor/session/bases.h"
#include "supervisor/session/environments.h"
#include "supervisor/session/images.h"
#include "supervisor/thread/queue.h"

/* An imported snapshot chooses its seed, and each seed takes a template that no budget counts. */
#define MAX_OTHER_SEEDS 8

struct tenant_state *tenant_state_create(struct service *service, struct tenant *tenant, struct error *error)
{
    struct tenant_state **owners =
        reallocarray(service->owners, service->owner_count + 1, sizeof(struct tenant_state *));
    service->owners = owners != NULL ? owners : service->owners;
    struct tenant_state *owner =
        owners != NULL || error_no_memory(error) ? allocate(sizeof *owner, error) : NULL;
    if (owner == NULL)
        return NULL;
    tenant->number = service->owner_count;
    service->owners[service->owner_count++] = owner;
    owner->service = service;
    owner->tenant = tenant_hold(tenant);
    owner->is_removed = true;
    owner->hash_seed = random_hash_seed();
    TAILQ_INIT(&owner->images);
    TAILQ_INIT(&owner->bases);
    receipt_table_init(&owner->receipts);
    TAILQ_INIT(&owner->environments.by_use);
    for (enum lane_id lane = 0; lane < LANE_COUNT; lane++)
        TAILQ_INIT(&owner->lanes[lane].waiting);
    return owner;
}

struct tenant_state *tenant_state_find(const struct service *service, struct bytes name)
{
    for (size_t i = 0; i < service->owner_count; i++)
        if (bytes_is(name, service->owners[i]->tenant->name))
            return service->owners[i];
    return NULL;
}

void tenant_state_serve(struct tenant_state *owner, struct tenant *tenant)
{
    struct tenant *earlier = owner->tenant;
    if (tenant != earlier) {
        tenant->number = earlier->number;
        tenant->earlier = earlier;
        owner->tenant = tenant_hold(tenant);
    }
    if (tenant->profile != earlier->profile)
        buffer_clear(&owner->description);
    if (!owner->is_listed)
        TAILQ_INSERT_TAIL(&owner->service->tenants, owner, link);
    owner->is_listed = true;
    owner->is_removed = false;
}

static bool is_wanted(const struct tenant_state *owner, const struct shared_pool *shared)
{
    return shared->users > 0 ||
           (!owner->is_removed && shared->hash_seed == owner->hash_seed &&
            tenant_find_profile(owner->tenant, bytes_of_string(shared->profile->name)) == shared->profile);
}

static void free_pool(struct tenant_state *owner, struct shared_pool *shared)
{
    images_drop_pool(owner, shared->profile, shared->hash_seed);
    LIST_REMOVE(shared, link);
    pool_free(shared->pool);
    free(shared);
}

void tenant_state_tidy(struct tenant_state *owner)
{
    for (struct shared_pool *shared = LIST_FIRST(&owner->pools), *next; shared != NULL; shared = next) {
        next = LIST_NEXT(shared, link);
        if (!is_wanted(owner, shared))
            free_pool(owner, shared);
    }
    if (!owner->is_removed || owner->requests > 0 || owner->sessions != NULL)
        return;
    bases_drop_all(owner);
    environments_free(owner);
    receipt_table_free(&owner->receipts);
    answers_free(&owner->answers);
    owner->answers = (struct answers){0};
    if (owner->is_listed)
        TAILQ_REMOVE(&owner->service->tenants, owner, link);
    owner->is_listed = false;
}

void tenant_state_free(struct tenant_state *owner)
{
    owner->is_removed = true;
    tenant_state_tidy(owner);
    buffer_free(&owner->description);
    thread_queue_free(owner->paths);
    tenant_release(owner->tenant);
    free(owner);
}

void tenant_state_charge(struct tenant_state *owner, enum holder holder, struct resources *charged,
                         struct resources now)
{
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        uint64_t *tenants = &owner->in_use[holder].of[resource];
        assert(*tenants >= charged->of[resource]);
        *tenants += now.of[resource] - charged->of[resource];
        owner->service->in_use[holder].of[resource] += now.of[resource] - charged->of[resource];
    }
    *charged = now;
}

bool service_open_launcher(struct service *service, struct error *error)
{
    if (service->launcher == NULL &&
        (service->launcher = launcher_open(service->loop, service->config, error)) != NULL)
        service->max_sandboxes =
            launcher_max_sandboxes(service->launcher, config_has_network(service->config));
    return service->launcher != NULL;
}

static struct shared_pool *create_pool(struct tenant_state *owner, const struct profile *profile,
                                       uint32_t hash_seed, struct error *error)
{
    struct service *service = owner->service;
    if (!service_open_launcher(service, error))
        return NULL;
    AUTO_FREE struct shared_pool *shared = allocate(sizeof *shared, error);
    if (shared == NULL)
        return NULL;
    shared->hash_seed = hash_seed;
    shared->profile = profile;
    shared->pool =
        pool_create(service->launcher,
                    &(struct pool_spec){owner->tenant, profile, hash_seed, .cpu = &owner->meter.cpu}, error);
    if (shared->pool == NULL)
        return NULL;
    LIST_INSERT_HEAD(&owner->pools, shared, link);
    return take_pointer(&shared);
}

struct shared_pool *tenant_state_use_pool(struct tenant_state *owner, const struct profile *profile,
                                          uint32_t hash_seed, struct error *error)
{
    struct shared_pool *shared = LIST_FIRST(&owner->pools);
    size_t others = 0;
    for (; shared != NULL && (shared->hash_seed != hash_seed || shared->profile != profile);
         shared = LIST_NEXT(shared, link))
        others += shared->hash_seed != owner->hash_seed;
    if (shared == NULL && hash_seed != owner->hash_seed && others >= MAX_OTHER_SEEDS &&
        !owner->tenant->is_operator) {
        error_set(error, ERROR_OVERLOADED,
                  "sessions imported from %d other stores or tenants are open, which is the most; close some",
                  MAX_OTHER_SEEDS);
        return NULL;
    }
    if (shared == NULL)
        shared = create_pool(owner, profile, hash_seed, error);
    if (shared != NULL)
        shared->users++;
    return shared;
}

void tenant_state_release_pool(struct tenant_state *owner, struct shared_pool *shared)
{
    if (shared != NULL && --shared->users == 0 && !is_wanted(owner, shared))
        free_pool(owner, shared);
}

struct monitor *tenant_state_start_throwaway(struct tenant_state *owner, const struct profile *profile,
                                             const struct sandbox_spec *spec, struct error *error)
{
    struct shared_pool *shared = tenant_state_use_pool(owner, profile, owner->hash_seed, error);
    if (shared == NULL)
        return NULL;
    struct monitor *monitor = monitor_start(owner->service->loop, shared->pool, spec, NULL, NULL, error);
    tenant_state_release_pool(owner, shared);
    return monitor;
}

bool tenant_state_check_limits(const struct tenant_state *owner, const struct profile *profile,
                               const struct limits *limits, struct error *error)
{
    return owner->tenant->is_operator || limits_check_within(limits, &profile->limits, error);
}

bool tenant_state_unpack_limits(const struct tenant_state *owner, const struct profile *profile,
                                struct limits *limits, struct bytes map, struct error *error)
{
    AUTO_UNPACKED msgpack_unpacked named = {0};
    return unpack(&named, map, error) && limits_unpack(limits, named.data, error) &&
           tenant_state_check_limits(owner, profile, limits, error);
}
