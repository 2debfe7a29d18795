/* diff: a throwaway worker compares two stored snapshots. No lease is needed. */
#include <math.h>

#include "supervisor/methods/comparison.h"
#include "supervisor/methods/methods.h"
#include "supervisor/session/lease.h"
#include "supervisor/session/scheduler.h"
#include "supervisor/session/tenant_state.h"

/* Small limits for runs were not meant to cover reading two snapshots, or making a patch. */
#define MIN_TIMEOUT 60.0
#define MIN_MEMORY (256 * MIB)

static bool on_fetch(void *context, uint64_t snapshot, uint64_t first, uint64_t count, struct error *error)
{
    const struct comparison *comparison = ((struct request *)context)->work;
    return chunk_server_fetch(comparison->server, snapshot, first, count, error);
}

static void on_drained(void *context)
{
    const struct comparison *comparison = ((struct request *)context)->work;
    chunk_server_resume(comparison->server);
}

static void on_done(void *context, const struct outcome *outcome)
{
    struct request *request = context;
    struct comparison *comparison = request->work;
    chunk_server_free(take_pointer(&comparison->server));
    if (outcome->kind != OUTCOME_REPLIED) {
        request->error = outcome->error;
        if (outcome->kind != OUTCOME_REFUSED && outcome->kind != OUTCOME_FAILED)
            error_prefix(&request->error, "the diff did not finish");
        request_fail_noted(request);
        return;
    }
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_int(&out, "generation", comparison->sides[SIDE_CHANGED].stored.number);
    comparison_add_base(comparison, &out);
    schema_copy(&out, operations[OP_DIFF].reply, outcome->reply);
    request_reply(request);
}

static bool ask_worker(struct request *request, struct error *error)
{
    static const struct exchange_events events = {.done = on_done, .drained = on_drained, .fetch = on_fetch};
    struct comparison *comparison = request->work;
    const struct limits *limits = &comparison->settings.limits;
    struct served_snapshot served[SIDE_COUNT];
    AUTO_BUFFER struct buffer message = {0};
    struct wire_map fields = operation_begin(&message, OP_DIFF);
    comparison_serve(comparison, served, &fields);
    wire_add_value(&fields, "paths", request_param(request, "paths"));
    wire_add_value(&fields, "patch", request_param(request, "patch"));
    struct exchange exchange = {
        .op = OP_DIFF,
        .request = &message,
        .limits.timeout = fmax(fmax(limits->timeout, MIN_TIMEOUT), settings_time_to_fill_disk(limits)),
        .stay_thawed = true,
        .events = &events,
        .context = request,
    };
    request->throwaway = tenant_state_start_throwaway(request->owner, comparison->settings.profile,
                                                      &(struct sandbox_spec){.limits = *limits}, error);
    if (request->throwaway == NULL)
        return false;
    comparison->server =
        chunk_server_create(request->owner, request->throwaway, served, comparison->side_count, error);
    return comparison->server != NULL && monitor_exchange(request->throwaway, &exchange, error);
}

static void cancel_worker(struct request *request)
{
    monitor_cancel(request->throwaway);
}

static void compare(struct request *request)
{
    if (ask_worker(request, &request->error))
        request->on_cancel = cancel_worker;
    else
        request_fail_noted(request);
}

/* Any room that a save had is too small. This room takes over what the session's own worker holds. */
static void find_room(struct request *request)
{
    struct limits *limits = &((struct comparison *)request->work)->settings.limits;
    const struct resources *held = &request->session->charged;
    limits->memory = limits->memory > MIN_MEMORY ? limits->memory : MIN_MEMORY;
    scheduler_release(&request->reservation);
    request->reservation.room = (struct room){.sandboxes = 1 + held->of[RESOURCE_SANDBOXES],
                                              .memory = limits->memory + held->of[RESOURCE_MEMORY]};
    request_then(request, NEED_ROOM, compare);
}

static bool read_sides(struct request *request, struct store *store, struct error *error)
{
    struct comparison *comparison = request->work;
    struct side *base = &comparison->sides[SIDE_BASE], *changed = &comparison->sides[SIDE_CHANGED];
    if (base->name[0] == '\0') {
        struct store_parent parent;
        if (!store_read_parent(store, session_store_name(request->session), &parent, error))
            return false;
        memcpy(base->name, changed->name, sizeof base->name);
        base->generation = parent.base;
    }
    if (!comparison_read_side(request, changed, store, error) ||
        !comparison_read_side(request, base, store, error))
        return false;
    request->stored.session_id = changed->stored.session_id;
    return lease_read_settings(request, store, &comparison->settings, error);
}

static void begin(struct request *request)
{
    request_store(request, read_sides, find_room);
}

static void save_own(struct request *request)
{
    const struct comparison *comparison = request->work;
    bool wants_newest = false;
    for (size_t i = 0; i < comparison->side_count; i++)
        wants_newest |= comparison->sides[i].generation == STORE_NEWEST &&
                        strcmp(comparison->sides[i].name, comparison->home) == 0;
    request_then(request, wants_newest ? NEED_SAVED : 0, begin);
}

void method_diff(struct request *request)
{
    struct comparison *comparison = comparison_create(request, SIDE_CHANGED + 1, &request->error);
    if (comparison == NULL) {
        request_fail_noted(request);
        return;
    }
    comparison->sides[SIDE_CHANGED].generation = wire_int(request_param(request, "generation"), STORE_NEWEST);
    comparison_save_others(request, save_own);
}
