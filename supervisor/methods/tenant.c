/* hello and usage: the methods that are about the tenant itself. */
#include "supervisor/methods/methods.h"
#include "supervisor/session/driver.h"
#include "supervisor/session/meter.h"
#include "supervisor/session/tenant_state.h"

/* No session can have this name. Those who wait for the first description queue under it. */
#define HELLO_QUEUE ".hello"

static void say_hello(struct request *request)
{
    struct bytes description = buffer_bytes(&request->owner->description);
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_string(&out, "version", CELLKEEP_VERSION);
    wire_add_int(&out, "protocol", SERVICE_PROTOCOL);
    wire_add_value(&out, "python", wire_get(description, "python"));
    wire_add_value(&out, "isolation", wire_get(description, "isolation"));
    request_reply(request);
}

static void described(void *context, const struct outcome *outcome)
{
    struct request *request = context;
    struct buffer *description = &request->owner->description;
    monitor_free(take_pointer(&request->throwaway));
    if (outcome->kind != OUTCOME_REPLIED) {
        request_fail(request, &outcome->error);
        return;
    }
    buffer_clear(description);
    buffer_append_bytes(description, outcome->reply);
    request->result.failed = description->failed;
    say_hello(request);
}

/* The layers in force are those of a real worker. It runs nothing, and there is one at a time, so it need not
 * wait for room. */
static void describe(struct request *request)
{
    static const struct exchange_events events = {.done = described};
    struct tenant_state *owner = request->owner;
    if (owner->description.size > 0) {
        say_hello(request);
        return;
    }
    struct sandbox_spec spec = {.limits = owner->tenant->profile->limits};
    request->throwaway = tenant_state_start_throwaway(owner, owner->tenant->profile, &spec, &request->error);
    if (request->throwaway == NULL ||
        !monitor_describe(request->throwaway, &events, request, &request->error))
        request_fail_noted(request);
}

void method_hello(struct request *request)
{
    if (request->owner->description.size > 0)
        say_hello(request);
    else
        driver_move(request, HELLO_QUEUE, 0, describe);
}

static bool exchange_usage(struct request *request, struct store *store, struct error *error)
{
    struct meter_reading *reading = request->work;
    return meter_send(reading, store, error) &&
           store_read_usage(store, reading->owner->tenant->name, &reading->totals, error);
}

static void reply_usage(struct request *request)
{
    const struct meter_reading *reading = request->work;
    const int64_t *counts = reading->totals.counts;
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_float(&out, "cpu", (double)counts[STORE_CPU_MICROSECONDS] / 1e6);
    wire_add_int(&out, "requests", counts[STORE_REQUESTS]);
    wire_add_int(&out, "runs", counts[STORE_RUNS]);
    wire_add_int(&out, "network_sent", counts[STORE_NETWORK_SENT]);
    wire_add_int(&out, "network_received", counts[STORE_NETWORK_RECEIVED]);
    wire_add_int(&out, "stored_bytes", reading->totals.stored_bytes);
    wire_add_int(&out, "sessions", reading->totals.sessions);
    wire_add_int(&out, "workers", (int64_t)resources_total(request->owner->in_use, RESOURCE_WORKERS));
    request_reply(request);
}

static void release(void *reading)
{
    meter_give_back(reading);
}

/* What it reports is in the store first, so that no later answer is lower, even after a crash. */
void method_usage(struct request *request)
{
    struct meter_reading *reading = request_work(request, sizeof *reading, release, &request->error);
    if (reading == NULL) {
        request_fail_noted(request);
        return;
    }
    *reading = meter_take(request->owner);
    request_store(request, exchange_usage, reply_usage);
}
