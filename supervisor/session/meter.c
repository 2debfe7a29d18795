#include "supervisor/session/meter.h"

#include <math.h>

struct flush {
    struct store_job job;
    struct meter_reading reading;
};

void meter_count_request(const struct request *request)
{
    struct tenant_state *owner = request->owner;
    if (request_has_trait(request, METHOD_UNMETERED) ||
        (request->events != NULL && request->events->is_unmetered))
        return;
    owner->meter.has_had_request = true;
    owner->meter.counts[STORE_REQUESTS]++;
    owner->meter.counts[STORE_RUNS] +=
        (request->traits & (METHOD_RUNS_CODE | METHOD_GRADES | METHOD_UNREFUSABLE)) != 0;
}

struct meter_reading meter_take(struct tenant_state *owner)
{
    struct meter_reading reading = {.owner = owner};
    /* Until then, only the server has started workers, to try a profile. */
    if (owner->meter.has_had_request)
        owner->meter.counts[STORE_CPU_MICROSECONDS] += llround(owner->meter.cpu * 1e6);
    owner->meter.cpu = 0;
    memcpy(reading.counts, owner->meter.counts, sizeof reading.counts);
    memset(owner->meter.counts, 0, sizeof owner->meter.counts);
    return reading;
}

bool meter_send(struct meter_reading *reading, struct store *store, struct error *error)
{
    return store_add_usage(store, reading->owner->tenant->name, reading->counts, error);
}

void meter_give_back(const struct meter_reading *reading)
{
    for (size_t i = 0; reading->owner != NULL && i < STORE_COUNTER_COUNT; i++)
        reading->owner->meter.counts[i] += reading->counts[i];
}

static bool run_flush(struct store_job *job, struct store *store, struct error *error)
{
    return meter_send(&CONTAINER_OF(job, struct flush, job)->reading, store, error);
}

/* A failure needs no report of its own: the next flush tries again, and requests tell of a failing store. */
static void flushed(struct store_job *job, const struct error *error)
{
    (void)error;
    AUTO_FREE struct flush *flush = CONTAINER_OF(job, struct flush, job);
    meter_give_back(&flush->reading);
    flush->reading.owner->meter.flushes--;
}

static bool has_news(const struct tenant_state *owner)
{
    /* A command that has only read the store must not write to it. */
    if (owner->service->config->one_shot)
        return owner->meter.cpu > 0;
    bool has_any = owner->meter.cpu > 0;
    for (size_t i = 0; i < STORE_COUNTER_COUNT; i++)
        has_any |= owner->meter.counts[i] != 0;
    return has_any && owner->meter.has_had_request;
}

void meter_flush(struct tenant_state *owner, bool is_last)
{
    struct store_queue *store = owner->service->store;
    if (store == NULL || (owner->meter.flushes > 0 && !is_last) || !has_news(owner))
        return;
    struct flush *flush = malloc(sizeof *flush);
    if (flush == NULL)
        return;
    *flush = (struct flush){{.run = run_flush, .done = flushed, .tenant = owner}, meter_take(owner)};
    owner->meter.flushes++;
    store_queue_submit(store, &flush->job);
}
