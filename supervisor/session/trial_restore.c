#include "supervisor/session/trial_restore.h"

#include "supervisor/session/environments.h"
#include "supervisor/session/scheduler.h"
#include "supervisor/session/snapshot_loader.h"
#include "supervisor/session/tenant_state.h"

/* The trial leaves this much of the limit unused: for the next run, and as no two restores are alike. */
#define MIN_RESERVE (2 * MIB)
#define RESERVE_SHARE 32
/* A reducer's bytes are in memory beside the value that is made from them. */
#define COPIES 2
/* How much larger small containers are in memory than in a snapshot. */
#define MAX_EXPANSION 32

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static uint64_t excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static uint64_t memory_for_trial(const struct session *session)
{
    uint64_t limit = session->settings.limits.memory;
    uint64_t reserve = larger(limit / RESERVE_SHARE, MIN_RESERVE);
    return limit > 2 * reserve ? limit - reserve : limit;
}

void trial_restore_note_cost(struct session *session, struct monitor *worker)
{
    session->restore_cost = (struct restore_cost){
        .is_known = true, .peak = monitor_peak_memory(worker), .memory = session_footprint(session)};
}

/* Two workers count one state differently, so it is the growth since the last restore that carries over. */
void trial_restore_inherit_cost(struct session *session, struct restore_cost cost, uint64_t footprint)
{
    cost.memory = excess(session_footprint(session), excess(footprint, cost.memory));
    session->restore_cost = cost;
}

static uint64_t size_in_memory(const struct session *session, const struct manifest *manifest)
{
    return manifest->size - (session->settings.profile->is_on_disk ? manifest->files.size : 0);
}

/* Two estimates, of which either may rule a trial out: one from the state, and one from what has changed. */
bool trial_restore_is_due(struct session *session, struct pending_generation *pending)
{
    struct restore_cost *last = &session->restore_cost;
    uint64_t room = memory_for_trial(session);
    uint64_t size = size_in_memory(session, pending_generation_manifest(pending));
    last->changed += larger(pending_generation_added_bytes(pending, !session->settings.profile->is_on_disk),
                            excess(size, size_in_memory(session, &session->manifest)));
    uint64_t memory = session_footprint(session);
    if (memory + larger(memory, COPIES * size) <= room)
        return false;
    /* At the limit, new objects take the place of cached files, and the session does not seem to grow. */
    uint64_t factor = memory >= room - room / 8 ? MAX_EXPANSION : COPIES;
    return !last->is_known ||
           last->peak + COPIES * excess(memory, last->memory) + factor * last->changed > room;
}

static void finish(struct trial_restore *trial, const struct error *error)
{
    monitor_free(take_pointer(&trial->worker));
    scheduler_release(&trial->reservation);
    trial->done(trial, error);
}

static void fail_untried(struct trial_restore *trial, const struct error *cause)
{
    struct error error = *cause;
    if (cause->code != ERROR_STORE_DAMAGED && cause->code != ERROR_STORE_UNAVAILABLE)
        error_set(&error, ERROR_LIMIT, "it is near its memory limit, and a restore could not be tried: %s",
                  cause->message);
    finish(trial, &error);
}

static void fail(struct trial_restore *trial, const struct outcome *outcome)
{
    struct error error;
    if (outcome->kind == OUTCOME_FAILED) {
        fail_untried(trial, &outcome->error);
        return;
    }
    if (outcome->kind == OUTCOME_MEMORY)
        error_set(&error, ERROR_LIMIT,
                  "it would not fit in its memory limit once restored; delete a large value or file");
    else
        error_set(&error, ERROR_LIMIT, "it is near its memory limit, and a trial restore failed: %s",
                  outcome->error.message);
    finish(trial, &error);
}

static void saved_again(void *context, const struct outcome *outcome)
{
    struct trial_restore *trial = context;
    if (outcome->kind != OUTCOME_REPLIED) {
        fail(trial, outcome);
        return;
    }
    trial_restore_note_cost(trial->request->session, trial->worker);
    finish(trial, NULL);
}

/* Every run ends with a save, so a state that cannot be saved again cannot be run to any purpose. */
static bool save_again(struct trial_restore *trial, struct error *error)
{
    static const struct exchange_events events = {.done = saved_again};
    AUTO_BUFFER struct buffer message = {0};
    struct exchange exchange = {.op = OP_SAVE,
                                .request = &message,
                                .save_timeout = snapshot_loader_timeout(trial->request),
                                .events = &events,
                                .context = trial};
    struct wire_map fields = operation_begin(&message, OP_SAVE);
    operation_add_save(&fields, false, exchange.save_timeout,
                       trial->request->session->settings.limits.memory);
    return monitor_exchange(trial->worker, &exchange, error);
}

static void restored(void *context, const struct outcome *outcome, uint32_t *sizes)
{
    struct error error;
    free(sizes);
    if (outcome->kind != OUTCOME_REPLIED)
        fail(context, outcome);
    else if (!save_again(context, &error))
        fail_untried(context, &error);
}

static void admitted(struct reservation *reservation)
{
    struct trial_restore *trial = CONTAINER_OF(reservation, struct trial_restore, reservation);
    const struct session *session = trial->request->session;
    struct sandbox_spec spec = settings_spec(&session->settings);
    struct error error;
    spec.limits.memory = memory_for_trial(session);
    trial->worker =
        monitor_start(session->owner->service->loop, session->pool->pool, &spec, NULL, NULL, &error);
    if (trial->worker == NULL || !environments_give(session, &session->settings, trial->worker, &error))
        fail_untried(trial, &error);
    else
        snapshot_loader_start(trial->request, trial->worker, LOAD_RESTORE,
                              pending_generation_manifest(trial->pending)->chunks, restored, trial);
}

void trial_restore_start(struct trial_restore *trial)
{
    const struct session *session = trial->request->session;
    /* A request with room counts for the whole limit, which the second worker takes over from the first. */
    uint64_t memory = request_has_room(trial->request) ? session->memory : memory_for_trial(session);
    scheduler_admit_trial(&trial->reservation, trial->request, memory, admitted);
}
