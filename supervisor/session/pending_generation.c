/*
 * The store's thread takes a tenant's jobs in order, so a pending generation never waits for one job before
 * it submits the next: the commit finds the ids, or the failure, that the batches before it left behind.
 */
#include "supervisor/session/pending_generation.h"

#include <inttypes.h>

#include "policy/protocol/record.h"

#define BATCH_SIZE (1 * MIB)
#define BATCH_CHUNKS 256
#define MAX_BATCHES_AHEAD 2
#define MAX_CHUNKS (1 * MIB)
#define ENTRY_SIZE (1 * KIB) /* more than a file needs, on average, to be listed */
#define MAX_INDEX_SIZE (4 * MIB)
#define MAX_CODE_SIZE (64 * KIB)
/*
 * A commit, and the pruning after it, hold up other tenants for a time that follows the number of breaks: the
 * places where a chunk's id does not follow the one before. So past MAX_BREAKS, a short range of old chunks
 * is stored again, in batches and with consecutive ids. There can be only so many long ranges.
 */
#define MAX_BREAKS 32768
#define LONG_RANGE_SIZE (256 * KIB)

struct batch {
    struct buffer data;
    size_t size;                       /* of its chunks, including the copies that are not in `data` yet */
    int64_t sources[BATCH_CHUNKS];     /* the chunk to copy, or STORE_NEW_CHUNK */
    struct bytes chunks[BATCH_CHUNKS]; /* only sizes, until `data` has stopped moving */
    bool by_content[BATCH_CHUNKS];
    size_t count;
};

struct put {
    struct store_job job;
    struct pending_generation *pending;
    struct batch batch;
};

struct pending_generation {
    const struct session *session;
    const struct manifest *base;
    struct store_queue *queue;
    struct store_lease lease;
    uint64_t max_size;
    uint64_t added_bytes, added_file_bytes;
    struct manifest manifest;
    size_t capacity; /* of the manifest's arrays */
    size_t breaks;
    size_t moved; /* how many chunks came first, and are now last */
    struct buffer uncut;
    struct batch filling;
    unsigned batches_ahead;
    bool needs_discard;
    void (*caught_up)(void *context);
    pending_generation_done *done;
    void *context;

    struct store_job job;
    struct store_commit commit;
    struct buffer code, index;

    /* The store thread's. */
    struct buffer put_ids;
    bool put_failed;
    struct error put_error;
};

struct pending_generation *pending_generation_create(const struct session *session, struct error *error)
{
    struct pending_generation *pending = allocate(sizeof *pending, error);
    if (pending == NULL)
        return NULL;
    const struct limits *limits = &session->settings.limits;
    pending->session = session;
    pending->base = &session->manifest;
    pending->queue = session->owner->service->store;
    pending->job.tenant = session->owner;
    pending->lease = session->lease;
    /* An object can take more room in a snapshot than in memory, but not this much more. */
    pending->max_size = 4 * limits->memory + limits->disk + limits->files * ENTRY_SIZE;
    pending->commit.keep = limits->generations;
    return pending;
}

static void release(struct pending_generation *pending)
{
    manifest_free(&pending->manifest);
    buffer_free(&pending->filling.data);
    buffer_free(&pending->uncut);
    buffer_free(&pending->code);
    buffer_free(&pending->index);
    buffer_free(&pending->put_ids);
    free(pending);
}

static bool run_discard(struct store_job *job, struct store *store, struct error *error)
{
    (void)error;
    store_discard(store, CONTAINER_OF(job, struct pending_generation, job)->lease);
    return true;
}

static void discard_done(struct store_job *job, const struct error *error)
{
    (void)error;
    release(CONTAINER_OF(job, struct pending_generation, job));
}

void pending_generation_free(struct pending_generation *pending)
{
    if (pending == NULL)
        return;
    if (!pending->needs_discard) {
        release(pending);
        return;
    }
    pending->caught_up = NULL;
    pending->job.run = run_discard;
    pending->job.done = discard_done;
    store_queue_submit(pending->queue, &pending->job);
}

/* Reads the copies in behind the chunks that the worker sent, and points at them all. */
static bool finish_batch(const struct pending_generation *pending, struct batch *batch, struct store *store,
                         struct error *error)
{
    size_t sent = 0, copied = batch->data.size;
    for (size_t i = 0; i < batch->count; i++)
        if (batch->sources[i] != STORE_NEW_CHUNK &&
            !store_read_chunk(store, pending->lease.session_id, batch->sources[i], &batch->data, error))
            return false;
    if (batch->data.size != batch->size)
        return error_set(error, ERROR_STORE_DAMAGED, "a stored chunk has changed its size");
    for (size_t i = 0; i < batch->count; i++) {
        size_t *offset = batch->sources[i] == STORE_NEW_CHUNK ? &sent : &copied;
        batch->chunks[i].data = batch->data.data + *offset;
        *offset += batch->chunks[i].size;
    }
    return true;
}

static void put_batch(struct pending_generation *pending, struct batch *batch, struct store *store)
{
    int64_t ids[BATCH_CHUNKS];
    if (pending->put_failed || batch->count == 0)
        return;
    pending->put_failed = !finish_batch(pending, batch, store, &pending->put_error) ||
                          !store_put(store, pending->lease,
                                     (struct store_batch){batch->chunks, batch->count, batch->by_content},
                                     ids, &pending->commit, &pending->put_error);
    if (!pending->put_failed)
        buffer_append(&pending->put_ids, ids, batch->count * sizeof *ids);
}

static bool run_put(struct store_job *job, struct store *store, struct error *error)
{
    (void)error;
    struct put *put = CONTAINER_OF(job, struct put, job);
    put_batch(put->pending, &put->batch, store);
    return true;
}

static void put_done(struct store_job *job, const struct error *error)
{
    (void)error;
    struct put *put = CONTAINER_OF(job, struct put, job);
    struct pending_generation *pending = put->pending;
    buffer_free(&put->batch.data);
    free(put);
    pending->batches_ahead--;
    void (*caught_up)(void *) = pending->caught_up;
    pending->caught_up = NULL;
    if (caught_up != NULL)
        caught_up(pending->context);
}

static bool send_ahead(struct pending_generation *pending, struct error *error)
{
    struct put *put = allocate(sizeof *put, error);
    if (put == NULL)
        return false;
    *put = (struct put){.job = {.run = run_put, .done = put_done, .tenant = pending->job.tenant},
                        .pending = pending,
                        .batch = pending->filling};
    pending->filling.data = (struct buffer){0};
    pending->filling.count = pending->filling.size = 0;
    pending->batches_ahead++;
    pending->needs_discard = true;
    store_queue_submit(pending->queue, &put->job);
    return true;
}

bool pending_generation_must_wait(struct pending_generation *pending, void (*caught_up)(void *context),
                                  void *context)
{
    if (pending->batches_ahead < MAX_BATCHES_AHEAD)
        return false;
    pending->caught_up = caught_up;
    pending->context = context;
    return true;
}

static bool is_break(const struct manifest *manifest, int64_t id)
{
    int64_t last =
        manifest->chunks.count > 0 ? manifest->chunks.ids[manifest->chunks.count - 1] : STORE_NEW_CHUNK;
    return id != (last == STORE_NEW_CHUNK ? STORE_NEW_CHUNK : last + 1);
}

/* The ids are consecutive. */
static bool extend(struct pending_generation *pending, const int64_t *ids, const uint32_t *sizes,
                   size_t count, struct error *error)
{
    struct manifest *manifest = &pending->manifest;
    size_t total = manifest->chunks.count + count;
    for (size_t i = 0; i < count; i++)
        manifest->size += sizes[i];
    if (manifest->size > pending->max_size || total > MAX_CHUNKS)
        return error_set(error, ERROR_LIMIT,
                         "the snapshot is larger than the session's memory and disk limits allow (%" PRIu64
                         " MiB)",
                         pending->max_size / MIB);
    if (total > pending->capacity) {
        int64_t *more_ids = reallocarray(manifest->chunks.ids, 2 * total, sizeof *ids);
        manifest->chunks.ids = more_ids != NULL ? more_ids : manifest->chunks.ids;
        uint32_t *more_sizes = reallocarray(manifest->sizes, 2 * total, sizeof *sizes);
        manifest->sizes = more_sizes != NULL ? more_sizes : manifest->sizes;
        if (more_ids == NULL || more_sizes == NULL)
            return error_no_memory(error);
        pending->capacity = 2 * total;
    }
    pending->breaks += is_break(manifest, *ids);
    memcpy(manifest->chunks.ids + manifest->chunks.count, ids, count * sizeof *ids);
    memcpy(manifest->sizes + manifest->chunks.count, sizes, count * sizeof *sizes);
    manifest->chunks.count = total;
    return true;
}

static bool add_to_batch(struct pending_generation *pending, int64_t source, uint32_t size,
                         struct error *error)
{
    struct batch *batch = &pending->filling;
    if ((batch->count == BATCH_CHUNKS || batch->size + size > BATCH_SIZE) && !send_ahead(pending, error))
        return false;
    if (!extend(pending, &(int64_t){STORE_NEW_CHUNK}, &size, 1, error))
        return false;
    batch->size += size;
    batch->sources[batch->count] = source;
    batch->by_content[batch->count] = false;
    batch->chunks[batch->count++].size = size;
    return true;
}

bool pending_generation_add(struct pending_generation *pending, struct bytes chunk, struct error *error)
{
    if (!add_to_batch(pending, STORE_NEW_CHUNK, (uint32_t)chunk.size, error))
        return false;
    bool is_of_files = record_is_of_files(chunk);
    pending->filling.by_content[pending->filling.count - 1] = is_of_files;
    *(is_of_files ? &pending->added_file_bytes : &pending->added_bytes) += chunk.size;
    buffer_append_bytes(&pending->filling.data, chunk);
    return !pending->filling.data.failed || error_no_memory(error);
}

bool pending_generation_append(struct pending_generation *pending, struct bytes data, bool is_last,
                               struct error *error)
{
    buffer_append_bytes(&pending->uncut, data);
    if (pending->uncut.failed)
        return error_no_memory(error);
    struct bytes rest = buffer_bytes(&pending->uncut);
    while (rest.size >= (is_last ? 1 : RECORD_HEAD_SIZE)) {
        /* What is not a record is for the worker to refuse. */
        uint64_t size = record_size(rest);
        size = size > 0 && size < FRAME_MAX_DATA ? size : FRAME_MAX_DATA;
        if (size > rest.size && !is_last)
            break;
        if (!pending_generation_add(pending, bytes_head(rest, size), error))
            return false;
        bytes_skip(&rest, bytes_head(rest, size).size);
    }
    if (rest.size > 0)
        memmove(pending->uncut.data, rest.data, rest.size);
    pending->uncut.size = rest.size;
    return true;
}

uint64_t pending_generation_appended(const struct pending_generation *pending)
{
    return pending->manifest.size + pending->uncut.size;
}

/* The ids are consecutive. */
static bool reuse_range(struct pending_generation *pending, const int64_t *ids, const uint32_t *sizes,
                        size_t count, struct error *error)
{
    if (pending->breaks < MAX_BREAKS || !is_break(&pending->manifest, *ids))
        return extend(pending, ids, sizes, count, error);
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += sizes[i];
    if (size >= LONG_RANGE_SIZE)
        return extend(pending, ids, sizes, count, error);
    for (size_t i = 0; i < count; i++)
        if (!add_to_batch(pending, ids[i], sizes[i], error))
            return false;
    return true;
}

bool pending_generation_reuse(struct pending_generation *pending, uint64_t first, uint64_t count,
                              struct error *error)
{
    const struct manifest *base = pending->base;
    size_t known = base->sizes != NULL ? base->chunks.count : 0;
    if (first > known || count > known - first)
        return error_set(error, ERROR_BAD_MESSAGE, "it named chunks that its last snapshot does not have");
    const int64_t *ids = base->chunks.ids;
    for (size_t start = first, end = first; start < first + count; start = end) {
        while (++end < first + count && ids[end] == ids[end - 1] + 1)
            continue;
        if (!reuse_range(pending, ids + start, base->sizes + start, end - start, error))
            return false;
    }
    return true;
}

uint64_t pending_generation_added_bytes(const struct pending_generation *pending, bool with_files)
{
    return pending->added_bytes + (with_files ? pending->added_file_bytes : 0);
}

static void reverse(uint8_t *items, size_t count, size_t size)
{
    uint8_t held[sizeof(struct bytes)];
    for (size_t i = 0; i < count / 2; i++) {
        uint8_t *low = items + i * size, *high = items + (count - 1 - i) * size;
        memcpy(held, low, size);
        memcpy(low, high, size);
        memcpy(high, held, size);
    }
}

/* Moves the first `moved` items to the end. */
static void rotate(void *items, size_t count, size_t size, size_t moved)
{
    if (moved == 0)
        return;
    reverse(items, count, size);
    reverse(items, count - moved, size);
    reverse((uint8_t *)items + (count - moved) * size, moved, size);
}

/* The ids are moved later, by the store's thread, since it fills them in the order that they came. */
void pending_generation_arrange(struct pending_generation *pending, struct bytes reply)
{
    struct manifest *manifest = &pending->manifest;
    uint64_t count = (uint64_t)wire_int(wire_get(reply, "contents"), 0);
    pending->moved = count < manifest->chunks.count ? count : 0;
    rotate(manifest->sizes, manifest->chunks.count, sizeof *manifest->sizes, pending->moved);
    manifest_note_files(manifest, reply);
}

/* The chunks that have no id yet are those of the last batch, which must stay in the same order. */
static void move_ids(struct pending_generation *pending)
{
    struct store_chunks chunks = pending->manifest.chunks;
    struct batch *batch = &pending->filling;
    size_t unstored = 0;
    for (size_t i = 0; i < pending->moved; i++)
        unstored += chunks.ids[i] == STORE_NEW_CHUNK;
    rotate(chunks.ids, chunks.count, sizeof *chunks.ids, pending->moved);
    rotate(batch->chunks, batch->count, sizeof *batch->chunks, unstored);
    rotate(batch->by_content, batch->count, sizeof *batch->by_content, unstored);
    pending->moved = 0;
}

/* Writes the ids of the chunks that went ahead into the manifest. */
static bool settle_ids(struct pending_generation *pending, struct error *error)
{
    if (pending->put_failed) {
        *error = pending->put_error;
        return false;
    }
    if (pending->put_ids.failed)
        return error_no_memory(error);
    struct bytes ids = buffer_bytes(&pending->put_ids);
    for (int64_t *id = pending->manifest.chunks.ids; ids.size > 0; id++) {
        if (*id == STORE_NEW_CHUNK) {
            memcpy(id, ids.data, sizeof *id);
            bytes_skip(&ids, sizeof *id);
        }
    }
    buffer_clear(&pending->put_ids);
    return true;
}

static bool run_flush(struct store_job *job, struct store *store, struct error *error)
{
    struct pending_generation *pending = CONTAINER_OF(job, struct pending_generation, job);
    put_batch(pending, &pending->filling, store);
    buffer_free(&pending->filling.data);
    pending->filling.count = pending->filling.size = 0;
    if (!settle_ids(pending, error))
        return false;
    move_ids(pending);
    return true;
}

static bool run_commit(struct store_job *job, struct store *store, struct error *error)
{
    struct pending_generation *pending = CONTAINER_OF(job, struct pending_generation, job);
    if (pending->code.failed || pending->index.failed)
        return error_no_memory(error);
    if (pending->index.size > MAX_INDEX_SIZE)
        return error_set(error, ERROR_LIMIT, "the snapshot's index of variables is larger than %d MiB",
                         (int)(MAX_INDEX_SIZE / MIB));
    struct store_commit *commit = &pending->commit;
    commit->chunks = pending->manifest.chunks;
    commit->batch =
        (struct store_batch){pending->filling.chunks, pending->filling.count, pending->filling.by_content};
    commit->size = pending->manifest.size;
    commit->code = buffer_bytes(&pending->code);
    commit->variables = wire_get(buffer_bytes(&pending->index), "variables");
    commit->lost = wire_get(buffer_bytes(&pending->index), "lost");
    if (!settle_ids(pending, error) || !finish_batch(pending, &pending->filling, store, error))
        return false;
    move_ids(pending);
    return store_commit(store, pending->lease, commit, &pending->manifest.generation, error);
}

static void job_done(struct store_job *job, const struct error *error)
{
    struct pending_generation *pending = CONTAINER_OF(job, struct pending_generation, job);
    if (error == NULL && job->run == run_commit)
        pending->needs_discard = false;
    /* `done` may free the pending generation, which submits this job again. */
    struct error copy = error != NULL ? *error : (struct error){0};
    pending->done(pending->context, error != NULL ? &copy : NULL);
}

static void submit(struct pending_generation *pending, pending_generation_done *done, void *context)
{
    pending->caught_up = NULL;
    pending->done = done;
    pending->context = context;
    pending->job.done = job_done;
    store_queue_submit(pending->queue, &pending->job);
}

void pending_generation_flush(struct pending_generation *pending, pending_generation_done *done,
                              void *context)
{
    pending->needs_discard = true;
    pending->job.run = run_flush;
    submit(pending, done, context);
}

struct manifest *pending_generation_manifest(struct pending_generation *pending)
{
    return &pending->manifest;
}

void pending_generation_commit(struct pending_generation *pending,
                               const struct pending_generation_record *record, pending_generation_done *done,
                               void *context)
{
    buffer_append_bytes(&pending->code, bytes_head(record->code, MAX_CODE_SIZE));
    buffer_append_bytes(&pending->index, bytes_head(record->index, MAX_INDEX_SIZE + 1));
    pending->commit.status = record->status;
    pending->commit.hash_seed = pending->manifest.hash_seed = record->hash_seed;
    /* A save on the way to a request's own step does not carry it out. */
    const struct request *request = TAILQ_FIRST(&pending->session->requests);
    if ((request->needs & NEED_SAVED) == 0)
        pending->job.receipt = request->receipt_key;
    pending->job.run = run_commit;
    submit(pending, done, context);
}

uint64_t pending_generation_stored_bytes(const struct pending_generation *pending)
{
    return pending->commit.stored_bytes;
}
