/*
 * Reading the configuration again. Nothing changes until all of it has been found to work:
 *
 *   read     the launcher reads the file, and keeps the result beside the configuration in force
 *   try      one worker is started for each profile that is new or has changed
 *   seed     the store gives each new tenant its hash seed
 *   commit   the launcher, the proxy and then the service change over, within one turn of the loop
 *
 * It is a request of the first tenant's, so that a service that is stopping waits for it or cancels it.
 */
#include <signal.h>

#include "policy/common/random.h"
#include "supervisor/sandbox/requests.h"
#include "supervisor/session/eviction.h"
#include "supervisor/session/images.h"
#include "supervisor/session/network.h"
#include "supervisor/session/session_table.h"
#include "supervisor/session/tenant_state.h"

struct reload {
    struct config fresh;        /* and after the commit, the old one */
    const struct config *tried; /* that, or at the server's start the one in force */
    size_t profile;             /* the next of its profiles to try */
    step *after_trials;
    uint32_t *seeds; /* for each of its tenants */
};

static void release(void *work)
{
    struct reload *reload = work;
    config_free(&reload->fresh);
    free(reload->seeds);
}

static const struct tenant *find_user(const struct config *config, const struct profile *profile)
{
    for (size_t i = 0; i < config->tenant_count; i++)
        if (tenant_find_profile(config->tenants[i], bytes_of_string(profile->name)) == profile)
            return config->tenants[i];
    return NULL;
}

/* At the server's start, the tenant keeps the template. */
static struct monitor *start_trial(struct request *request, const struct tenant *tenant,
                                   const struct profile *profile)
{
    struct service *service = request->owner->service;
    const struct reload *reload = request->work;
    struct sandbox_spec spec = {.limits = profile->limits};
    if (reload->tried == service->config)
        return tenant_state_start_throwaway(service->owners[tenant->number], profile, &spec, &request->error);
    struct pool *pool = pool_create(
        service->launcher, &(struct pool_spec){tenant, profile, random_hash_seed(), .is_trial = true},
        &request->error);
    struct monitor *worker =
        pool != NULL ? monitor_start(service->loop, pool, &spec, NULL, NULL, &request->error) : NULL;
    pool_free(pool);
    return worker;
}

static void fail_trial(struct request *request)
{
    const struct reload *reload = request->work;
    error_prefix(&request->error, "the profile '%s'", reload->tried->profiles[reload->profile - 1]->name);
    request_fail_noted(request);
}

static step try_next;

static void tried(void *context, const struct outcome *outcome)
{
    struct request *request = context;
    bool works = outcome->kind == OUTCOME_REPLIED;
    request->error = outcome->error;
    request->on_cancel = NULL;
    monitor_free(take_pointer(&request->throwaway));
    request_then(request, 0, works ? try_next : fail_trial);
}

static void cancel_trial(struct request *request)
{
    monitor_cancel(request->throwaway);
}

static void try_next(struct request *request)
{
    static const struct exchange_events events = {.done = tried};
    const struct config *current = request->owner->service->config;
    struct reload *reload = request->work;
    while (reload->profile < reload->tried->profile_count && !request->is_cancelled) {
        const struct profile *profile = reload->tried->profiles[reload->profile++];
        const struct tenant *tenant = find_user(reload->tried, profile);
        if (tenant == NULL || (reload->tried != current && find_user(current, profile) != NULL))
            continue;
        request->throwaway = start_trial(request, tenant, profile);
        if (request->throwaway != NULL &&
            monitor_describe(request->throwaway, &events, request, &request->error))
            request->on_cancel = cancel_trial;
        else
            fail_trial(request);
        return;
    }
    request_then(request, 0, reload->after_trials);
}

static bool are_equal(const struct string_list *one, const struct string_list *other)
{
    bool is_same = one->count == other->count;
    for (size_t i = 0; is_same && i < one->count; i++)
        is_same = strcmp(one->items[i], other->items[i]) == 0;
    return is_same;
}

/* Whether a new worker would be given anything else than this one was, by a tenant that has just changed. */
static bool is_outdated(const struct session *session)
{
    const struct tenant *tenant = session->owner->tenant, *earlier = tenant->earlier;
    return settings_granted_profile(&session->settings, tenant) != session->settings.profile ||
           !are_equal(&tenant->secrets.texts, &earlier->secrets.texts) ||
           (settings_have_data(&session->settings) && !are_equal(&tenant->data_roots, &earlier->data_roots));
}

/* Its jobs end even if it cannot be saved. */
static void end_session(struct session *session)
{
    struct job *job;
    TAILQ_FOREACH (job, &session->jobs.all, link)
        if (job_is_running(job))
            (void)!job_signal(job, SIGKILL);
    (void)!eviction_start(session);
}

/* If there is no memory for an eviction, the upkeep starts one later. */
static void review_session(struct session *session)
{
    const struct tenant_state *owner = session->owner;
    if (!session_is_held(session) || !owner->is_under_review || !(owner->is_removed || is_outdated(session)))
        return;
    network_reconsider(session);
    session->is_outdated = session->worker != NULL;
    if (owner->is_removed)
        end_session(session);
    else if (session->is_outdated)
        (void)!eviction_start_renewal(session);
}

struct tally {
    int64_t added, changed, removed;
};

static void adopt_tenant(struct tenant_state *owner, struct tenant *tenant, struct tally *tally)
{
    const struct tenant *earlier = owner->tenant;
    owner->is_under_review = tenant != earlier;
    tally->added += owner->is_removed;
    tally->changed += !owner->is_removed && tenant != earlier;
    /* An image has the placeholders of the secrets that its worker was given. */
    if (!are_equal(&tenant->secrets.texts, &earlier->secrets.texts))
        images_drop_all(owner);
    tenant_state_serve(owner, tenant);
}

/* A plain cancel would take a session's unsaved changes with it. */
static void interrupt(struct request *request)
{
    request->is_cancelled_gently |= !request->is_cancelled && request_has_trait(request, METHOD_RUNS_CODE);
    request_cancel(request);
}

static struct tally adopt(struct request *request, struct config *fresh)
{
    struct service *service = request->owner->service;
    struct config *config = service->config;
    struct tally tally = {0};
    config_swap(config, fresh);
    for (size_t i = 0; i < config->tenant_count; i++)
        adopt_tenant(tenant_state_find(service, bytes_of_string(config->tenants[i]->name)),
                     config->tenants[i], &tally);
    for (size_t i = 0; i < fresh->tenant_count; i++) {
        struct tenant_state *owner = service->owners[fresh->tenants[i]->number];
        owner->is_removed = config_find_tenant(config, bytes_of_string(owner->tenant->name)) == NULL;
        owner->is_under_review |= owner->is_removed;
        tally.removed += owner->is_removed;
    }
    struct request *other;
    TAILQ_FOREACH (other, &service->requests, link)
        if (other->owner->is_removed && other != request)
            interrupt(other);
    session_visit_all(service, review_session);
    for (size_t i = 0; i < service->owner_count; i++) {
        struct tenant_state *owner = service->owners[i];
        if (owner->is_under_review && !owner->is_removed)
            tenant_state_tidy(owner);
        owner->is_under_review = false;
    }
    return tally;
}

/* One that is new stays as removed until the commit, and for good if that fails. */
static bool create_owners(struct service *service, const struct reload *reload, struct error *error)
{
    for (size_t i = 0; i < reload->fresh.tenant_count; i++) {
        struct tenant *tenant = reload->fresh.tenants[i];
        if (tenant_state_find(service, bytes_of_string(tenant->name)) != NULL)
            continue;
        struct tenant_state *owner = tenant_state_create(service, tenant, error);
        if (owner == NULL)
            return false;
        owner->hash_seed = reload->seeds[i];
    }
    return true;
}

/* Only a proxy can judge a ca_file or a secret's file, and only the configuration in force can start one. */
static bool change_over(struct service *service, const struct config *fresh, struct error *error)
{
    bool is_proxy_outdated;
    struct error later;
    if (!launcher_swap_config(&is_proxy_outdated, error))
        return false;
    if (network_open(service, fresh, is_proxy_outdated, error))
        return true;
    (void)!(launcher_swap_config(&is_proxy_outdated, &later) &&
            network_open(service, service->config, is_proxy_outdated, &later));
    return false;
}

static void commit(struct request *request)
{
    struct service *service = request->owner->service;
    struct reload *reload = request->work;
    if (service->is_stopping) {
        request_refuse(request, ERROR_SHUTTING_DOWN, "the supervisor is shutting down");
        return;
    }
    if (!create_owners(service, reload, &request->error) ||
        !change_over(service, &reload->fresh, &request->error)) {
        request_fail_noted(request);
        return;
    }
    struct tally tally = adopt(request, &reload->fresh);
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_int(&out, "added", tally.added);
    wire_add_int(&out, "changed", tally.changed);
    wire_add_int(&out, "removed", tally.removed);
    if (reload->fresh.server_digest != service->config->server_digest)
        wire_add_string(&out, "warning", "the changes under [server] take effect only at a restart");
    request_reply(request);
}

/* Only this request changes the configuration, so the store's thread can read it meanwhile. */
static bool read_seeds(struct request *request, struct store *store, struct error *error)
{
    const struct reload *reload = request->work;
    for (size_t i = 0; i < reload->fresh.tenant_count; i++) {
        const char *name = reload->fresh.tenants[i]->name;
        if (config_find_tenant(request->owner->service->config, bytes_of_string(name)) == NULL &&
            !store_hash_seed(store, name, &reload->seeds[i], error))
            return false;
    }
    return true;
}

static void find_seeds(struct request *request)
{
    request_store(request, read_seeds, commit);
}

static void read_again(struct request *request)
{
    struct error *error = &request->error;
    struct reload *reload = request->work;
    reload->tried = &reload->fresh;
    reload->after_trials = find_seeds;
    if (launcher_read_config(&reload->fresh, request->owner->service->config, error) &&
        images_check_modes(&reload->fresh, error) && network_config_check(&reload->fresh, error) &&
        (reload->seeds = allocate(reload->fresh.tenant_count * sizeof *reload->seeds, error)) != NULL)
        try_next(request);
    else
        request_fail_noted(request);
}

static void try_all(struct request *request)
{
    struct reload *reload = request->work;
    reload->tried = request->owner->service->config;
    reload->after_trials = request_reply;
    try_next(request);
}

static struct request *submit(struct service *service, const struct method *method,
                              const struct request_events *events, void *context, struct error *error)
{
    struct request *request = request_create(service->owners[service->config->tenants[0]->number]);
    if (request == NULL) {
        error_no_memory(error);
        return NULL;
    }
    request->events = events;
    request->context = context;
    request_begin(request, method);
    if (request_work(request, sizeof(struct reload), release, &request->error) != NULL)
        request_continue(request);
    else
        request_fail_noted(request);
    return request;
}

struct request *service_try_profiles(struct service *service, const struct request_events *events,
                                     void *context, struct error *error)
{
    static const struct method trial = {"try_profiles", .handler = try_all};
    return submit(service, &trial, events, context, error);
}

struct request *service_reload(struct service *service, const struct request_events *events, void *context,
                               struct error *error)
{
    static const struct method reload = {"reload", .handler = read_again};
    return submit(service, &reload, events, context, error);
}
