#include "supervisor/session/restore.h"

#include <inttypes.h>

#include "supervisor/session/bases.h"
#include "supervisor/session/environments.h"
#include "supervisor/session/images.h"
#include "supervisor/session/network.h"
#include "supervisor/session/result.h"
#include "supervisor/session/snapshot_loader.h"
#include "supervisor/session/tenant_state.h"
#include "supervisor/session/trial_restore.h"

#define MAX_ROLLBACKS_TO_IMAGE 1

static void on_death(void *context, const struct error *cause)
{
    struct session *session = context;
    session_lose_worker(session, "between requests", cause);
    service_wake(session->owner->service);
}

/* The scheduler has not counted this worker, so only a request that is alone in the server gets one. */
void restore_start_early(struct request *request)
{
    struct tenant_state *owner = request->owner;
    const struct settings *settings = &request->claim.settings;
    struct sandbox_spec spec = settings_spec(settings);
    bool is_alone = TAILQ_FIRST(&owner->service->requests) == request && TAILQ_NEXT(request, link) == NULL;
    if (!is_alone || LIST_EMPTY(&owner->pools))
        return;
    request->early = tenant_state_start_throwaway(owner, settings->profile, &spec, &request->error);
    request->early_shape = settings_shape(settings);
}

/* What a fork or a rewind has just copied. Its session is 0 for any other request. */
static struct image_origin copied_by(const struct request *request)
{
    struct image_origin copied = request->copied;
    if (copied.generation == STORE_NEWEST)
        copied.generation = request->session->manifest.generation;
    return copied;
}

static bool start_worker(struct request *request, uint32_t hash_seed, bool may_have_base, struct error *error)
{
    struct session *session = request->session;
    struct tenant_state *owner = session->owner;
    struct shared_pool *pool = tenant_state_use_pool(owner, session->settings.profile, hash_seed, error);
    if (pool == NULL)
        return false;
    tenant_state_release_pool(owner, session->pool);
    session->pool = pool;
    struct kept_base *base =
        may_have_base && bases_are_possible(session) ? bases_take(session, copied_by(request)) : NULL;
    struct sandbox_spec spec = settings_spec(&session->settings);
    spec.use = session->settings.use;
    spec.base = base != NULL ? base->number : 0;
    bool early_fits =
        hash_seed == owner->hash_seed && settings_have_shape(&session->settings, request->early_shape);
    struct monitor *ready = base != NULL ? bases_take_spare(session, base)
                            : early_fits ? take_pointer(&request->early)
                                         : NULL;
    if (ready != NULL && !monitor_adopt(ready, on_death, session))
        monitor_free(take_pointer(&ready));
    session->worker = ready != NULL
                          ? ready
                          : monitor_start(owner->service->loop, pool->pool, &spec, on_death, session, error);
    if (session->worker != NULL)
        session->base = base;
    else
        bases_release(base);
    return session->worker != NULL;
}

/* A worker that will replay an image gets its variables from that. */
static bool equip_worker(struct session *session, bool will_replay, struct error *error)
{
    session->report.lacks_environment =
        environments_are_missing(session->owner, session->name, &session->settings);
    return network_join(session, will_replay, error) &&
           (will_replay || environments_give(session, &session->settings, session->worker, error));
}

static void fail(struct request *request, const struct outcome *outcome)
{
    struct session *session = request->session;
    int64_t generation = session->manifest.generation;
    session_end_worker(session);
    if (outcome->kind == OUTCOME_CANCELLED)
        result_reply_cancelled(request);
    else if (outcome->kind == OUTCOME_FAILED)
        request_fail(request, &outcome->error);
    else if (outcome->kind == OUTCOME_CRASHED && outcome->signal == SIGKILL)
        request_refuse(request, ERROR_WORKER_FAILED,
                       "the worker was killed while it restored generation %" PRId64
                       " of '%s'; nothing was changed",
                       generation, session->name);
    else if (outcome->kind == OUTCOME_TIMEOUT)
        request_refuse(request, ERROR_RESTORE_FAILED,
                       "generation %" PRId64 " of '%s' did not restore within %g s. It stays in the store; "
                       "try again, or with a longer timeout",
                       generation, session->name, snapshot_loader_timeout(request));
    else
        request_refuse(request, ERROR_RESTORE_FAILED,
                       "generation %" PRId64 " of '%s' will not restore: %s. It stays in the store; "
                       "%s",
                       generation, session->name, outcome->error.message,
                       request->claim.has_settings
                           ? "mend the cause, or rewind to an earlier generation. The session now has the "
                             "settings of this `open`, which another can change"
                           : "mend the cause, or rewind to an earlier generation");
}

/* Whatever came of it, the driver then finds that the session still has no worker. */
static void base_filled(void *context, const struct outcome *outcome, uint32_t *sizes)
{
    struct request *request = context;
    if (outcome->kind == OUTCOME_REPLIED)
        bases_keep(request->session, copied_by(request), request->throwaway, outcome->usage.memory, sizes);
    free(sizes);
    request->monitor = NULL;
    monitor_free(take_pointer(&request->throwaway));
    request_continue(request);
}

/* The worker that fills it takes the room of the session's own. */
static void make_base(struct request *request)
{
    struct session *session = request->session;
    struct sandbox_spec spec = {.limits = session->settings.limits, .fills_base = true};
    session_end_worker(session);
    request->base_attempt = BASE_MADE;
    request->monitor = request->throwaway =
        monitor_start(session->owner->service->loop, session->pool->pool, &spec, NULL, NULL, &request->error);
    if (request->throwaway == NULL)
        request_continue(request);
    else
        snapshot_loader_start(request, request->throwaway, LOAD_BASE, session->manifest.chunks, base_filled,
                              request);
}

/* A base pays only if the files will be restored again, which is unlikely of a session that just wakes. */
static bool would_make_base(const struct request *request)
{
    const struct session *session = request->session;
    return request->base_attempt == BASE_UNTRIED && request->throwaway == NULL &&
           (request->was_carried_out || session->imaging.goes_back) && bases_are_possible(session) &&
           bases_have_room_for(session);
}

/* After a failed restore. False if a base has nothing to do with it. */
static bool retry_with_other_base(struct request *request, const struct outcome *outcome)
{
    struct session *session = request->session;
    request->monitor = NULL;
    if (outcome->kind == OUTCOME_REFUSED && outcome->error.code == ERROR_TOO_LARGE &&
        would_make_base(request)) {
        make_base(request);
        return true;
    }
    if (outcome->kind == OUTCOME_CANCELLED || outcome->kind == OUTCOME_TIMEOUT || session->base == NULL)
        return false;
    bases_drop(session->base);
    session_end_worker(session);
    request->base_attempt = BASE_FAILED;
    request_continue(request);
    return true;
}

/* Without them all, the worker's next save reuses no chunk. */
static void take_sizes(struct session *session, uint32_t *sizes, struct bytes reply)
{
    struct manifest *manifest = &session->manifest;
    if (!bases_complete_sizes(session->base, manifest->chunks, sizes)) {
        free(sizes);
        if (session->base != NULL)
            bases_drop(session->base);
        return;
    }
    manifest->sizes = sizes;
    manifest_note_files(manifest, reply);
}

static void restored(void *context, const struct outcome *outcome, uint32_t *sizes)
{
    struct request *request = context;
    struct session *session = request->session;
    request->monitor = NULL;
    if (outcome->kind != OUTCOME_REPLIED) {
        if (!retry_with_other_base(request, outcome))
            fail(request, outcome);
        return;
    }
    take_sizes(session, sizes, outcome->reply);
    session->memory = outcome->usage.memory;
    session->imaging.mapped_size = session->base != NULL ? session->base->memory : 0;
    trial_restore_note_cost(session, session->worker);
    session->restore_cost.peak += session->imaging.mapped_size;
    buffer_clear(&session->report.reply);
    buffer_append_bytes(&session->report.reply, outcome->reply);
    if (session->report.reply.failed) {
        session_end_worker(session);
        error_no_memory(&request->error);
        request_fail_noted(request);
        return;
    }
    request->restored_from = "snapshot";
    if (request->was_carried_out)
        bases_start_spare(session);
    session_apply(session, EVENT_RESTORED);
    request_continue(request);
}

static struct image *find_image(const struct request *request)
{
    const struct session *session = request->session;
    enum exact_mode mode = images_mode_of(session);
    /* An image keeps a runaway thread too, which would then end each worker in turn. */
    if (mode == EXACT_NEVER || (mode == EXACT_AUTO && session->imaging.rollbacks > MAX_ROLLBACKS_TO_IMAGE))
        return NULL;
    struct image *image = images_find(session, session_image_origin(session));
    return image != NULL ? image : images_find(session, copied_by(request));
}

/* The driver then finds that the session still has no worker, and no image either. */
static void give_up_image(struct request *request, const struct error *cause)
{
    struct session *session = request->session;
    /* The cause is the worker's word, so it says nothing of other images. */
    images_drop_layers(session->owner, session->imaging.mapped);
    if (session->worker != NULL)
        images_drop_outdated(session);
    session->imaging.last_failure = *cause;
    session->report.image_failed = images_mode_of(session) == EXACT_ALWAYS;
    session_end_worker(session);
    request_continue(request);
}

static bool has_replied(struct request *request, const struct outcome *outcome)
{
    request->monitor = NULL;
    if (outcome->kind == OUTCOME_CANCELLED)
        fail(request, outcome);
    else if (outcome->kind != OUTCOME_REPLIED)
        give_up_image(request, &outcome->error);
    return outcome->kind == OUTCOME_REPLIED;
}

/* The image may have been dropped meanwhile. Then the worker's next save reuses no chunk. */
static void replayed(void *context, const struct outcome *outcome)
{
    struct request *request = context;
    struct session *session = request->session;
    if (!has_replied(request, outcome))
        return;
    const struct image_layers *layers = &session->imaging.mapped;
    session->imaging.base_serial = layers->base->serial;
    session->memory = outcome->usage.memory;
    uint64_t size = layers->base->size + (layers->top != NULL ? layers->top->size : 0);
    session->imaging.mapped_size = size > session->memory ? size - session->memory : 0;
    session->imaging.mapped_size += session->base != NULL ? session->base->memory : 0;
    struct image *image = find_image(request);
    if (image != NULL) {
        trial_restore_inherit_cost(session, image->restore_cost, image->footprint);
        images_use(session, image);
    }
    if (request->was_carried_out)
        bases_start_spare(session);
    buffer_clear(&session->report.reply);
    request->restored_from = "image";
    session_apply(session, EVENT_RESTORED);
    request_continue(request);
}

static void send_layer(struct request *request, enum operation_id op, const struct layer *layer,
                       const struct exchange_events *events)
{
    struct session *session = request->session;
    AUTO_BUFFER struct buffer message = {0};
    operation_begin(&message, op);
    struct exchange exchange = {
        .op = op,
        .request = &message,
        .attached = &layer->fd,
        .limits = {.timeout = snapshot_loader_timeout(request), .output = session->settings.limits.output},
        .stay_thawed = op == OP_BASE,
        .carries_over = true,
        .events = events,
        .context = request,
    };
    if (monitor_exchange(session->worker, &exchange, &request->error))
        request->monitor = session->worker;
    else
        give_up_image(request, &request->error);
}

static const struct exchange_events replay_events = {.done = replayed};

static void base_sent(void *context, const struct outcome *outcome)
{
    struct request *request = context;
    if (has_replied(request, outcome))
        send_layer(request, OP_REPLAY, request->session->imaging.mapped.top, &replay_events);
}

static void replay(struct request *request)
{
    static const struct exchange_events base_events = {.done = base_sent};
    struct image_layers layers = request->session->imaging.mapped;
    if (layers.top != NULL)
        send_layer(request, OP_BASE, layers.base, &base_events);
    else
        send_layer(request, OP_REPLAY, layers.base, &replay_events);
}

static void files_restored(void *context, const struct outcome *outcome, uint32_t *sizes)
{
    struct request *request = context;
    free(sizes);
    if (outcome->kind != OUTCOME_REPLIED && retry_with_other_base(request, outcome))
        return;
    if (has_replied(request, outcome))
        replay(request);
}

void restore_start(struct request *request)
{
    struct session *session = request->session;
    if (!settings_follow(&session->settings, session->owner->tenant, &request->error)) {
        request_fail_noted(request);
        return;
    }
    const struct image *image = session->manifest.chunks.count > 0 ? find_image(request) : NULL;
    struct image_layers layers = image != NULL ? image->layers : (struct image_layers){0};
    bool needs_files = session->manifest.chunks.count > 0 &&
                       (image == NULL || (layers.top != NULL ? layers.top : layers.base)->omits_files);
    layers = (struct image_layers){layer_hold(layers.base), layer_hold(layers.top)};
    if (!start_worker(request, session->manifest.hash_seed,
                      needs_files && request->base_attempt != BASE_FAILED, &request->error)) {
        layers_release(&layers);
        request_fail_noted(request);
        return;
    }
    session->imaging.mapped = layers;
    session_apply(session, EVENT_START);
    bool replays = layers.base != NULL;
    if (!equip_worker(session, replays, &request->error)) {
        session_end_worker(session);
        request_fail_noted(request);
    } else if (needs_files) {
        unsigned kind =
            (replays ? LOAD_FOR_REPLAY : LOAD_RESTORE) | (would_make_base(request) ? LOAD_UNLESS_BULKY : 0);
        request->monitor = session->worker;
        snapshot_loader_start(request, session->worker, kind, session->manifest.chunks,
                              replays ? files_restored : restored, request);
    } else if (replays) {
        replay(request);
    } else {
        session_apply(session, EVENT_RESTORED);
        request_continue(request);
    }
}

bool restore_start_empty(struct request *request, uint32_t hash_seed, struct error *error)
{
    struct session *session = request->session;
    if (!settings_follow(&session->settings, session->owner->tenant, error) ||
        !start_worker(request, hash_seed, false, error))
        return false;
    session_apply(session, EVENT_START);
    if (!equip_worker(session, false, error)) {
        session_end_worker(session);
        return false;
    }
    session_apply(session, EVENT_RESTORED);
    return true;
}
