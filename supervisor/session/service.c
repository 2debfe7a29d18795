#include "supervisor/session/driver.h"
#include "supervisor/session/images.h"
#include "supervisor/session/lifecycle.h"
#include "supervisor/session/meter.h"
#include "supervisor/session/network.h"
#include "supervisor/session/scheduler.h"
#include "supervisor/session/tenant_state.h"
#include "supervisor/thread/loop.h"

static void on_dispatch(evutil_socket_t fd, short what, void *service)
{
    (void)fd, (void)what;
    driver_run(service);
    scheduler_review(service);
    lifecycle_review(service);
}

static bool open_tenant(struct service *service, struct tenant *tenant, struct store *store,
                        struct error *error)
{
    struct tenant_state *owner = tenant_state_create(service, tenant, error);
    if (owner == NULL)
        return false;
    tenant_state_serve(owner, tenant);
    return store == NULL || store_hash_seed(store, tenant->name, &owner->hash_seed, error);
}

static bool open_tenants(struct service *service, struct error *error)
{
    const struct config *config = service->config;
    struct store *store = NULL;
    if (config->store != NULL && (store = store_open(config->store, config->durable, error)) == NULL)
        return false;
    for (size_t i = 0; i < config->tenant_count; i++) {
        if (!open_tenant(service, config->tenants[i], store, error)) {
            if (store != NULL)
                store_close(store);
            return false;
        }
    }
    return store == NULL || (service->store = store_queue_create(service->loop, store, error)) != NULL;
}

/* A lone tenant's template starts ahead of its first request. Among many, most would wait unused. */
static bool start_template(struct service *service, struct error *error)
{
    struct tenant_state *owner = service->owners[0];
    if (service->config->one_shot || service->config->tenant_count > 1)
        return true;
    struct shared_pool *pool = tenant_state_use_pool(owner, owner->tenant->profile, owner->hash_seed, error);
    tenant_state_release_pool(owner, pool);
    return pool != NULL;
}

static bool start(struct service *service, struct error *error)
{
    const struct config *config = service->config;
    TAILQ_INIT(&service->requests);
    TAILQ_INIT(&service->runnable);
    TAILQ_INIT(&service->idle);
    TAILQ_INIT(&service->tenants);
    service->dispatch = evtimer_new(service->loop, on_dispatch, service);
    if (service->dispatch == NULL)
        return error_no_memory(error);
    if (!images_check_modes(config, error))
        return false;
    images_init(service);
    /* A command that only reads the store must work on a host that cannot confine. */
    if (!config->one_shot && !service_open_launcher(service, error))
        return false;
    return lifecycle_init(service, error) && open_tenants(service, error) && start_template(service, error) &&
           network_open(service, config, false, error);
}

struct service *service_create(struct event_base *loop, struct config *config, struct error *error)
{
    struct service *service = allocate(sizeof *service, error);
    if (service == NULL)
        return NULL;
    service->loop = loop;
    service->config = config;
    if (start(service, error))
        return service;
    service_free(service);
    return NULL;
}

void service_free(struct service *service)
{
    network_close(service);
    for (size_t i = 0; i < service->owner_count; i++)
        meter_flush(service->owners[i], true);
    if (service->store != NULL)
        store_queue_free(service->store);
    for (size_t i = 0; i < service->owner_count; i++)
        tenant_state_free(service->owners[i]);
    launcher_close(service->launcher);
    lifecycle_free(service);
    loop_free_event(&service->jobs_tick);
    loop_free_event(&service->dispatch);
    free(service->owners);
    free(service);
}

void service_observe(struct service *service,
                     void (*observer)(void *context, const struct service_record *record), void *context)
{
    service->observer = observer;
    service->observer_context = context;
}

struct service_load service_load(const struct service *service)
{
    struct service_load load = {.workers = resources_total(service->in_use, RESOURCE_WORKERS),
                                .memory = resources_total(service->in_use, RESOURCE_MEMORY),
                                .running = resources_total(service->in_use, RESOURCE_TURNS),
                                .stopping = service->is_stopping};
    const struct tenant_state *owner;
    TAILQ_FOREACH (owner, &service->tenants, link)
        load.requests += owner->requests - owner->receipts.waiters;
    return load;
}

struct network_use service_network_use(const struct service *service, const struct tenant *tenant)
{
    struct network_use sum = {0};
    for (size_t i = 0; i < service->owner_count; i++) {
        const struct network_use *use = &service->owners[i]->network_use;
        if (tenant == NULL || tenant->number == i)
            sum = (struct network_use){sum.connections + use->connections, sum.refusals + use->refusals,
                                       sum.sent + use->sent, sum.received + use->received};
    }
    return sum;
}
