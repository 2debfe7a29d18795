#include "supervisor/session/imaging.h"

#include <math.h>

#include "supervisor/session/images.h"

/* Below both, a snapshot restores about as fast as an image. The memory stands for imported libraries. */
#define LARGE_SNAPSHOT (512 * KIB)
#define LARGE_MEMORY (16 * MIB)
/* Past either, an image leaves the files to the snapshot. */
#define MANY_FILES 2000
#define MANY_FILE_BYTES (20 * MIB)
#define BLOCK_SIZE (4 * KIB)
#define ENTRY_MEMORY (2 * KIB) /* the kernel's and the worker's, for each file */
/* What the worker needs for its tables: this much, and a share of its memory. */
#define MIN_HEADROOM (4 * MIB)
#define HEADROOM_SHARE 64
/* An image also has the template's pages, and shared ones, for which the session is not charged. */
#define UNCHARGED_SIZE (1 * GIB)
#define MIN_TIMEOUT 20.0
/* After each failure in a row, `auto` lets twice as many commits pass, up to 63. */
#define MAX_DOUBLINGS 6

struct pending_image {
    struct session *session;
    struct image_layers layers; /* the last base, if it is still held, and the new layer as `top` */
    bool has_failed;
    struct error error;
    void (*done)(void *context);
    void *context;
};

static bool may_omit_files(const struct session *session)
{
    const struct manifest *manifest = &session->manifest;
    return manifest->files.entries >= MANY_FILES || manifest->files.blocks * BLOCK_SIZE >= MANY_FILE_BYTES;
}

/* What its footprint would be without the files that an image would omit. */
static uint64_t memory_to_copy(const struct session *session)
{
    const struct manifest *manifest = &session->manifest;
    uint64_t file_bytes = session->settings.profile->is_on_disk ? 0 : manifest->files.blocks * BLOCK_SIZE;
    uint64_t omitted = may_omit_files(session) ? file_bytes + manifest->files.entries * ENTRY_MEMORY : 0;
    return session_footprint(session) > omitted ? session_footprint(session) - omitted : 0;
}

static bool is_large(const struct session *session)
{
    const struct manifest *manifest = &session->manifest;
    return manifest->size - (may_omit_files(session) ? manifest->files.size : 0) >= LARGE_SNAPSHOT ||
           memory_to_copy(session) >= LARGE_MEMORY;
}

/* A command's images would end with it, as would those of a server that is stopping. */
bool imaging_is_wanted(const struct session *session)
{
    const struct service *service = session->owner->service;
    return images_mode_of(session) != EXACT_NEVER && !service->config->one_shot && !service->is_stopping &&
           session->state == SESSION_IDLE_SAVED && !session_may_have_changes(session) &&
           session->manifest.chunks.count > 0 && images_find(session, session_image_origin(session)) == NULL;
}

bool imaging_note_commit(struct request *request, struct bytes saved)
{
    struct imaging *imaging = &request->session->imaging;
    bool is_waiting = imaging->commits_to_skip > 0;
    imaging->commits_to_skip -= is_waiting;
    imaging->snapshot_has_losses = wire_items_of(wire_get(saved, "lost")).left > 0;
    bool would_pay = imaging->snapshot_has_losses || (imaging->goes_back && is_large(request->session));
    enum exact_mode mode = images_mode_of(request->session);
    request->owes_image = mode == EXACT_AUTO && would_pay && !is_waiting;
    return mode == EXACT_ALWAYS && imaging_is_wanted(request->session);
}

bool imaging_is_due_for_fork(const struct session *session)
{
    bool would_pay = session->imaging.snapshot_has_losses || is_large(session);
    bool has_failed = session->imaging.failed_generation == session->manifest.generation;
    return (images_mode_of(session) == EXACT_ALWAYS || (would_pay && !has_failed)) &&
           imaging_is_wanted(session);
}

static void note_failure(struct session *session, const struct error *cause)
{
    images_note_failure(session, cause);
    session->imaging.failed_generation = session->manifest.generation;
    session->imaging.commits_to_skip = (1U << session->imaging.failures) - 1;
    session->imaging.failures += session->imaging.failures < MAX_DOUBLINGS;
}

static void finish(struct pending_image *pending)
{
    struct pending_image ended = *pending;
    free(pending);
    if (ended.has_failed) {
        note_failure(ended.session, &ended.error);
    } else {
        ended.session->imaging.last_failure.message[0] = '\0';
        ended.session->imaging.failures = 0;
    }
    layers_release(&ended.layers);
    ended.done(ended.context);
}

/* An image that does not fit is read to its end and thrown away, so that its worker can go on. */
static bool on_data(void *context, struct bytes data, struct error *error)
{
    (void)error;
    struct pending_image *pending = context;
    const struct limits *limits = &pending->session->settings.limits;
    if (pending->has_failed)
        return true;
    if (pending->layers.top->size + data.size > limits->memory + limits->disk + UNCHARGED_SIZE)
        pending->has_failed =
            !error_set(&pending->error, ERROR_LIMIT, "it is larger than the session's limits");
    else
        pending->has_failed = !layer_append(pending->layers.top, data, &pending->error);
    return true;
}

static bool keep(struct pending_image *pending, struct bytes reply)
{
    struct image_layers layers = pending->layers;
    layers.top->omits_files = wire_bool(wire_get(reply, "omits_files"), false);
    if (wire_bool(wire_get(reply, "is_base"), false) || layers.base == NULL)
        layers = (struct image_layers){.base = layers.top};
    if (!layer_seal(pending->layers.top, &pending->error) ||
        !images_add(pending->session, layers, &pending->error))
        return false;
    pending->session->imaging.base_serial = layers.base->serial;
    return true;
}

static void on_done(void *context, const struct outcome *outcome)
{
    struct pending_image *pending = context;
    struct session *session = pending->session;
    session->imaging.base_serial = 0;
    if (outcome->kind != OUTCOME_REPLIED) {
        pending->has_failed = true;
        pending->error = outcome->error;
    }
    pending->has_failed = pending->has_failed || !keep(pending, outcome->reply);
    if (outcome_worker_lives(outcome))
        session_apply(session, EVENT_END);
    else
        session_end_worker(session);
    finish(pending);
}

static bool check_possible(const struct session *session, struct error *error)
{
    /* In the others, each sandbox has its folders and its process ids somewhere else. */
    if (session->owner->service->config->tier != TIER_NAMESPACES)
        return error_set(error, ERROR_ISOLATION, "images need the namespaces tier");
    if (session->memory + MIN_HEADROOM + session->memory / HEADROOM_SHARE > session->settings.limits.memory)
        return error_set(error, ERROR_LIMIT, "the session is too near its memory limit");
    /* Trying would only push out the images of others. */
    return memory_to_copy(session) <= session->owner->service->image_budget[IMAGE_BYTES] ||
           error_set(error, ERROR_LIMIT, "the server has no room for it (image_budget)");
}

static bool begin(struct pending_image *pending, struct error *error)
{
    static const struct exchange_events events = {.done = on_done, .data = on_data};
    struct session *session = pending->session;
    const struct limits *limits = &session->settings.limits;
    pending->layers.base = layer_hold(images_base_of(session));
    if (!check_possible(session, error) ||
        (pending->layers.top = layer_create(session->owner, error)) == NULL)
        return false;
    AUTO_BUFFER struct buffer message = {0};
    struct wire_map fields = operation_begin(&message, OP_IMAGE);
    wire_add_bool(&fields, "fresh", pending->layers.base == NULL);
    wire_add_bool(&fields, "may_omit_files", may_omit_files(session));
    struct exchange exchange = {
        .op = OP_IMAGE,
        .request = &message,
        .limits = {.timeout = fmax(limits->timeout, MIN_TIMEOUT), .output = limits->output},
        .carries_over = true,
        .events = &events,
        .context = pending,
    };
    return monitor_exchange(session->worker, &exchange, error);
}

void imaging_start(struct request *request, void (*done)(void *context), void *context)
{
    struct pending_image *pending = malloc(sizeof *pending);
    if (pending == NULL) {
        done(context);
        return;
    }
    *pending = (struct pending_image){.session = request->session, .done = done, .context = context};
    if (begin(pending, &pending->error)) {
        session_apply(request->session, EVENT_BEGIN);
        return;
    }
    pending->has_failed = true;
    finish(pending);
}
