#include "supervisor/session/lifecycle.h"

#include <math.h>

#include "policy/common/clock.h"
#include "supervisor/session/eviction.h"
#include "supervisor/session/meter.h"
#include "supervisor/session/network.h"
#include "supervisor/session/session_table.h"
#include "supervisor/session/tenant_state.h"
#include "supervisor/thread/loop.h"

#define MIN_UPKEEP_SECONDS 0.05
#define MAX_UPKEEP_SECONDS 1.0
#define MAX_SWEEP_SECONDS 5.0
#define MAX_GRACE_SECONDS 1e6

/* A session must be let go before the store can expire it. */
static double idle_limit(const struct config *config)
{
    return fmin(config->idle_timeout > 0 ? config->idle_timeout : INFINITY,
                config->session_ttl > 0 ? config->session_ttl : INFINITY);
}

static bool run_expiry(struct store_job *job, struct store *store, struct error *error)
{
    struct service *service = CONTAINER_OF(job, struct service, expiry);
    return (!service->is_sweeping || store_expire(store, service->config->session_ttl, error)) &&
           store_expire_by_ttl(store, error);
}

/* A failure needs no report of its own: a later round tries again, and requests tell of a failing store. */
static void expiry_done(struct store_job *job, const struct error *error)
{
    (void)error;
    CONTAINER_OF(job, struct service, expiry)->is_expiring = false;
}

static void start_expiry(struct service *service)
{
    const struct config *config = service->config;
    double now = clock_now();
    if (service->store == NULL || service->is_expiring || config->one_shot)
        return;
    service->is_sweeping = config->session_ttl > 0 && now >= service->next_sweep;
    if (service->is_sweeping)
        service->next_sweep = now + fmin(idle_limit(config) / 4, MAX_SWEEP_SECONDS);
    service->is_expiring = true;
    store_queue_submit(service->store, &service->expiry);
}

static bool is_due_for_eviction(const struct session *session, double now)
{
    bool has_failed = session->eviction_failed_at > session->used_at;
    if (eviction_must_wait(session))
        return false;
    if (session->owner->is_removed || eviction_would_renew(session))
        return !has_failed;
    /* `job_time` is what bounds a session that has a job. */
    double ttl = session->settings.ttl;
    return session->jobs.running == 0 &&
           (now - session->idle_since >= idle_limit(session->owner->service->config) ||
            (ttl > 0 && now - session->used_at >= ttl && !has_failed));
}

static void on_upkeep(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct service *service = context;
    double now = clock_now();
    for (struct session *session = TAILQ_FIRST(&service->idle), *next; session != NULL; session = next) {
        next = TAILQ_NEXT(session, idle_link);
        if (session->jobs.running > 0) {
            session->used_at = now;
            network_collect(session);
        }
        if (is_due_for_eviction(session, now) && !eviction_start(session))
            break;
    }
    for (struct tenant_state *owner = TAILQ_FIRST(&service->tenants), *next; owner != NULL; owner = next) {
        next = TAILQ_NEXT(owner, link);
        meter_flush(owner, false);
        if (owner->is_removed && owner->meter.flushes == 0)
            tenant_state_tidy(owner);
    }
    start_expiry(service);
}

static void on_grace_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct service *service = context;
    struct request *request;
    /* First, as cancelling a repeat cancels the request that it waits for. */
    TAILQ_FOREACH (request, &service->requests, link)
        request->is_cancelled_by_stop |= !request->is_cancelled && !request_has_trait(request, METHOD_FREES);
    TAILQ_FOREACH (request, &service->requests, link)
        request_cancel(request);
}

void lifecycle_review(struct service *service)
{
    struct session *session;
    while (service->is_stopping && (session = TAILQ_FIRST(&service->idle)) != NULL) {
        struct error error;
        if (eviction_start(session))
            continue;
        error_no_memory(&error);
        eviction_force(session, &error);
        session_remove(session);
    }
    void (*stopped)(void *, const struct error *) = service->stopped;
    if (stopped != NULL && TAILQ_EMPTY(&service->requests)) {
        service->stopped = NULL;
        evtimer_del(service->grace);
        stopped(service->stopped_context, service->stop_failed ? &service->stop_error : NULL);
    }
}

void service_stop(struct service *service, double grace,
                  void (*stopped)(void *context, const struct error *error), void *context)
{
    double deadline = clock_now() + fmin(grace, MAX_GRACE_SECONDS);
    if (!service->is_stopping || deadline < service->grace_ends) {
        service->grace_ends = deadline;
        loop_set_timer(service->grace, deadline - clock_now());
    }
    service->is_stopping = true;
    service->stopped = stopped;
    service->stopped_context = context;
    event_del(service->upkeep);
    service_wake(service);
}

bool lifecycle_init(struct service *service, struct error *error)
{
    service->expiry = (struct store_job){.run = run_expiry, .done = expiry_done};
    service->upkeep = event_new(service->loop, -1, EV_PERSIST, on_upkeep, service);
    service->grace = evtimer_new(service->loop, on_grace_over, service);
    if (service->upkeep == NULL || service->grace == NULL)
        return error_no_memory(error);
    double limit = idle_limit(service->config);
    double interval = fmax(fmin(limit / 4, MAX_UPKEEP_SECONDS), MIN_UPKEEP_SECONDS);
    return loop_set_timer(service->upkeep, interval) || error_no_memory(error);
}

void lifecycle_free(struct service *service)
{
    loop_free_event(&service->upkeep);
    loop_free_event(&service->grace);
}
