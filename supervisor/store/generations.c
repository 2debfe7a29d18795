/* Finding a session's generations, and adding one by a commit. */
#include <inttypes.h>
#include <stdio.h>

#include "policy/common/clock.h"
#include "policy/common/utf8.h"
#include "supervisor/store/internal.h"

enum {
    MAX_CODE_KEPT = 16 * 1024,
    /* The old generations of a small session are pruned several at a time, which costs far less. */
    SMALL_SNAPSHOT_SIZE = 1024 * 1024,
    PRUNING_INTERVAL = 16,
    MAX_RANGES_NAMED = 16, /* in a message */
    CHUNKS_MEASURED_AT_ONCE = 256
};

#define FULL_DISK_COLLECTION_SECONDS 0.25

void generations_free_row(struct generation_row *row)
{
    buffer_free(&row->chunks);
    buffer_free(&row->code);
    buffer_free(&row->lost);
    buffer_free(&row->variables);
}

int64_t generations_row_bytes(const struct generation_row *row)
{
    return quota_generation_bytes(
        (int64_t)(row->chunks.size + row->code.size + row->lost.size + row->variables.size));
}

static void check_row_memory(struct db *db, const struct generation_row *row)
{
    if (row->chunks.failed || row->code.failed || row->lost.failed || row->variables.failed)
        db_fail_no_memory(db);
}

struct generation_span generations_span(struct store *store, int64_t session_id, struct id_ranges *chunks)
{
    struct db *db = store->db;
    if (!db_query(db, SQL_GENERATION_NEWEST, DB_INT(session_id))) {
        db_run(db, SQL_GENERATION_NOT_HIDDEN, DB_INT(session_id));
        return (struct generation_span){0};
    }
    struct generation_span span = {
        .newest = db_int(db, 0), .oldest = db_int(db, 1), .size = (uint64_t)db_int(db, 2)};
    if (chunks != NULL) {
        store_decode_ids(store, db_bytes(db, 3), chunks);
        id_ranges_make_set(chunks);
    }
    return span;
}

static void fail_unknown(struct db *db, int64_t number, const struct id_ranges *existing)
{
    AUTO_BUFFER struct buffer others = {0};
    for (size_t i = 0, count = id_ranges_count(existing); i < count; i++) {
        if (i == MAX_RANGES_NAMED - 1 && i < count - 1) {
            buffer_printf(&others, ", more that are pinned,");
            i = count - 1;
        }
        struct id_range range = *id_ranges_at(existing, i);
        buffer_printf(&others, "%s%" PRId64, i < count - 1 ? ", " : " and ", range.first);
        if (range.end - range.first > 1)
            buffer_printf(&others, " to %" PRId64, range.end - 1);
    }
    db_fail(db, ERROR_UNKNOWN_GENERATION, "there is no generation %" PRId64 ": the session has 0%.*s", number,
            BYTES_FORMAT(buffer_bytes(&others)));
}

int64_t generations_choose(struct store *store, const struct session_row *session,
                           struct generation_span span, int64_t number)
{
    if (number == STORE_NEWEST)
        return span.newest;
    if (number == 0 || (number >= span.oldest && number <= span.newest))
        return number;
    AUTO_ID_RANGES struct id_ranges existing = {0};
    pins_read_with_base(store, session, &existing);
    if (id_ranges_contain(&existing, number))
        return number;
    if (span.newest > 0)
        id_ranges_append(&existing, span.oldest, span.newest + 1);
    id_ranges_make_set(&existing);
    fail_unknown(store->db, number, &existing);
    return 0;
}

bool generations_read(struct store *store, const struct session_row *session, int64_t number,
                      struct generation_row *row)
{
    struct db *db = store->db;
    if (number == 0) {
        if (db_query(db, SQL_TENANT_SEED, DB_INT(session->tenant)))
            row->hash_seed = (uint32_t)db_int(db, 0);
        store_encode(store, BYTES_NONE, &row->chunks);
        store_encode(store, BYTES_NONE, &row->lost);
        store_encode(store, BYTES_NONE, &row->variables);
        return true;
    }
    if (!db_query(db, SQL_GENERATION_READ, DB_INT(session->id), DB_INT(number)))
        return false;
    row->size = (uint64_t)db_int(db, 0);
    row->hash_seed = (uint32_t)db_int(db, 1);
    struct bytes status = db_bytes(db, 2);
    snprintf(row->status, sizeof row->status, "%.*s", BYTES_FORMAT(status));
    buffer_append_bytes(&row->chunks, db_bytes(db, 3));
    buffer_append_bytes(&row->code, db_bytes(db, 4));
    buffer_append_bytes(&row->lost, db_bytes(db, 5));
    buffer_append_bytes(&row->variables, db_bytes(db, 6));
    check_row_memory(db, row);
    return true;
}

int64_t generations_oldest_kept(struct store *store, const struct session_row *session,
                                struct generation_span span, uint64_t keep)
{
    if (keep == 0)
        keep = 1;
    if ((uint64_t)(span.newest - span.oldest) < keep)
        return span.oldest;
    int64_t oldest = span.newest - (int64_t)keep + 1;
    AUTO_ID_RANGES struct id_ranges pins = {0};
    if (session->has_pinned)
        pins_read(store, session->id, &pins);
    for (size_t i = id_ranges_count(&pins); i-- > 0 && id_ranges_at(&pins, i)->end > oldest;)
        oldest -= id_ranges_at(&pins, i)->end - id_ranges_at(&pins, i)->first;
    return oldest > span.oldest ? oldest : span.oldest;
}

/* What the span will be with one more generation. */
static struct generation_span next_span(struct store *store, const struct session_row *session,
                                        struct generation_span span, uint64_t keep)
{
    struct generation_span next = {.oldest = span.oldest > 0 ? span.oldest : 1, .newest = span.newest + 1};
    next.oldest = generations_oldest_kept(store, session, next, keep);
    return next;
}

void generations_add(struct store *store, int64_t session_id, struct generation_span span,
                     const struct generation_row *row)
{
    check_row_memory(store->db, row);
    db_run(store->db, SQL_GENERATION_ADD, DB_INT(session_id), DB_INT(span.newest), DB_INT(span.oldest),
           DB_INT(store_time()), DB_INT(row->size), DB_INT(row->stored_bytes), DB_INT(row->hash_seed),
           DB_TEXT(row->status), DB_BLOB(buffer_bytes(&row->chunks)), DB_BLOB(buffer_bytes(&row->code)),
           DB_BLOB(buffer_bytes(&row->lost)), DB_BLOB(buffer_bytes(&row->variables)));
}

/*
 * Only a generation that is known to be committed lets older ones go. After a commit whose answer was lost,
 * the caller builds on the generation before it, which must still be there.
 */
bool generations_append(struct store *store, const struct session_row *session, struct generation_span before,
                        uint64_t keep, const struct generation_row *row, const struct quota *quota,
                        struct error *error)
{
    struct db *db = store->db;
    struct generation_span after = next_span(store, session, before, keep);
    generations_add(store, session->id, after, row);
    if (!session->is_visible)
        db_run(db, SQL_SESSION_SHOW, DB_INT(session->id), DB_INT(db->holder));
    receipts_mark(store, "", after.newest);
    bool reached_commit = !db->failed;
    if (!db_end(db, error)) {
        if (reached_commit && error->code == ERROR_STORE_UNAVAILABLE &&
            store_note(&store->unconfirmed, session->id) == 0)
            store_set_note(&store->unconfirmed, session->id, before.newest);
        return false;
    }
    store_set_note(&store->unconfirmed, session->id, 0);
    if (after.newest % PRUNING_INTERVAL == 0 || after.oldest > before.oldest + 1 ||
        before.size > SMALL_SNAPSHOT_SIZE || row->size > SMALL_SNAPSHOT_SIZE || quota->credit > 0)
        maintenance_plan_pruning(store, session, after);
    return true;
}

/* What pruning will free once the next generation is added. 0 if that cannot be found out. */
static uint64_t measure_displaced(struct store *store, int64_t session_id, uint64_t keep,
                                  const struct id_ranges *listed)
{
    struct db *db = store->db;
    db_begin(db, DB_READ);
    struct session_row session;
    AUTO_ID_RANGES struct id_ranges kept = {0};
    if (sessions_query(db, &session, SQL_SESSION_READ, DB_INT(session_id)))
        pins_read_with_base(store, &session, &kept);
    struct generation_span span = generations_span(store, session_id, NULL);
    int64_t bytes = 0, limit = next_span(store, &session, span, keep).oldest;
    for (struct survey survey = {.end = span.oldest}; !survey.is_complete;) {
        survey = survey_generations(store, &session, &kept, survey.end, limit);
        AUTO_ID_RANGES struct id_ranges freed = survey.references;
        id_ranges_make_set(&freed);
        id_ranges_subtract(&freed, listed);
        store_check_memory(store, &freed.memory);
        bytes += survey.row_bytes + id_ranges_size(&freed) * QUOTA_REFERENCE_BYTES;
        do {
            AUTO_ID_RANGES struct id_ranges part = {0};
            id_ranges_move(&part, &freed, CHUNKS_MEASURED_AT_ONCE);
            for (size_t i = 0; i < id_ranges_count(&part); i++)
                if (db_query(db, SQL_CHUNK_UNSHARED_BYTES, DB_INT(id_ranges_at(&part, i)->first),
                             DB_INT(id_ranges_at(&part, i)->end - 1)))
                    bytes += db_int(db, 0);
            store_split_transaction(store, DB_READ);
        } while (id_ranges_count(&freed) > 0 && !db->failed);
    }
    struct error ignored;
    return db_end(db, &ignored) ? (uint64_t)bytes : 0;
}

/* So that garbage does not fill the disk, as far as a short wait allows. */
static void free_disk_space(struct store *store, int64_t session_id)
{
    db_begin(store->db, DB_READ);
    struct generation_span span = generations_span(store, session_id, NULL);
    struct error ignored;
    if (db_end(store->db, &ignored))
        maintenance_plan_pruning(store, &(struct session_row){.id = session_id, .holder = store->db->holder},
                                 span);
    store->has_garbage = true;
    double deadline = clock_now() + FULL_DISK_COLLECTION_SECONDS;
    while (maintenance_collect(store, 0) && clock_now() < deadline)
        store_yield(store);
}

/* Nothing that the session can still return to is removed before its successor is safe: it is only credited.
 */
bool generations_make_room(struct store *store, struct store_lease lease, uint64_t keep,
                           const struct id_ranges *listed, struct quota *quota, struct error *error)
{
    if (error->code == ERROR_STORE_FULL && quota->collections++ == 0) {
        free_disk_space(store, lease.session_id);
        return true;
    }
    if (quota->verdict == QUOTA_EXCEEDED && quota->credit == 0) {
        quota->credit = measure_displaced(store, lease.session_id, keep, listed);
        if (quota->credit > 0) {
            quota->verdict = QUOTA_PASSED;
            return true;
        }
    }
    return quota_make_room(store, quota, error);
}

/* Takes the chunks that were put out of `wanted`, and lets the puts' other references go. */
static void adopt_puts(struct store *store, const struct session_row *session, struct id_ranges *wanted)
{
    struct db *db = store->db;
    AUTO_ID_RANGES struct id_ranges put = {0}, unwanted = {0};
    for (bool row = db_query(db, SQL_UNREFERENCED_OF_SESSION, DB_INT(session->id)); row; row = db_next(db))
        store_decode_ids(store, db_bytes(db, 0), &put);
    if (id_ranges_count(&put) == 0)
        return;
    id_ranges_take_repeats(&put, &unwanted);
    db_run(db, SQL_UNREFERENCED_REMOVE_OF_SESSION, DB_INT(session->id));
    id_ranges_append_difference(&unwanted, &put, wanted);
    chunks_release(store, session, &unwanted);
    id_ranges_subtract(wanted, &put);
}

/* References the chunks of `wanted`. Each must be in the set `found`, or in a generation before `number`. */
static void reference_again(struct store *store, const struct session_row *session, int64_t number,
                            const struct id_ranges *wanted, const struct id_ranges *found)
{
    shares_lock(store->db, session->tenant);
    AUTO_ID_RANGES struct id_ranges missing = {0};
    id_ranges_append_difference(&missing, wanted, found);
    while (id_ranges_count(&missing) > 0 && --number > 0 &&
           db_query(store->db, SQL_GENERATION_LISTS, DB_INT(session->id), DB_INT(number), DB_INT(number),
                    DB_INT(1))) {
        AUTO_ID_RANGES struct id_ranges older = {0};
        store_decode_ids(store, db_bytes(store->db, 1), &older);
        id_ranges_make_set(&older);
        id_ranges_subtract(&missing, &older);
    }
    store_check_memory(store, &missing.memory);
    if (id_ranges_count(&missing) > 0)
        db_fail(store->db, ERROR_SAVE_FAILED,
                "the snapshot lists chunk %" PRId64 ", which the session does not have",
                id_ranges_at(&missing, 0)->first);
    shares_add(store, wanted);
}

/* Gives the next generation a reference to each chunk of the set `listed`. Returns how many that adds. */
static int64_t reference_for_next(struct store *store, const struct session_row *session,
                                  int64_t newest_number, const struct id_ranges *newest,
                                  const struct id_ranges *listed, const struct id_ranges *found)
{
    AUTO_ID_RANGES struct id_ranges wanted = {0};
    id_ranges_append_difference(&wanted, listed, newest);
    adopt_puts(store, session, &wanted);
    store_check_memory(store, &wanted.memory);
    if (id_ranges_count(&wanted) > 0)
        reference_again(store, session, newest_number, &wanted, found);
    return id_ranges_size(&wanted);
}

/* Lists all the commit's chunks in `all`, and makes `old` the set of those that are stored already. */
static void list_chunks(struct db *db, const struct store_commit *commit, const struct chunk_batch *batch,
                        struct id_ranges *all, struct id_ranges *old)
{
    const int64_t *ids = commit->chunks.ids;
    size_t brought = 0;
    for (size_t start = 0, end; start < commit->chunks.count && !db->failed; start = end) {
        end = start + 1;
        if (ids[start] == STORE_NEW_CHUNK) {
            if (brought < commit->batch.count)
                id_ranges_append(all, chunk_batch_id(batch, brought), chunk_batch_id(batch, brought) + 1);
            brought++;
            continue;
        }
        if (ids[start] < 0 || ids[start] > INT64_MAX / 2) {
            db_fail(db, ERROR_SAVE_FAILED, "%" PRId64 " is not a chunk's id", ids[start]);
            return;
        }
        while (end < commit->chunks.count && ids[end] == ids[end - 1] + 1)
            end++;
        id_ranges_append(all, ids[start], ids[end - 1] + 1);
        id_ranges_append(old, ids[start], ids[end - 1] + 1);
    }
    if (brought != commit->batch.count)
        db_fail(db, ERROR_SAVE_FAILED, "the snapshot lists %zu new chunks, and brings %zu", brought,
                commit->batch.count);
    id_ranges_append_all(old, &batch->found);
    id_ranges_make_set(old);
}

bool store_commit(struct store *store, struct store_lease lease, struct store_commit *commit,
                  int64_t *generation, struct error *error)
{
    AUTO_CHUNK_BATCH struct chunk_batch batch = chunk_batch_encode(store, commit->batch);
    AUTO_GENERATION_ROW struct generation_row row = {.size = commit->size, .hash_seed = commit->hash_seed};
    snprintf(row.status, sizeof row.status, "%s", commit->status != NULL ? commit->status : "");
    struct bytes code = bytes_head(commit->code, MAX_CODE_KEPT);
    code.size -= utf8_unfinished_suffix(code);
    encode_blob(&store->codec, code, &row.code);
    encode_blob(&store->codec, commit->lost, &row.lost);
    encode_blob(&store->codec, commit->variables, &row.variables);

    struct db *db = store->db;
    struct quota quota = {.limit = lease.max_storage};
    for (;;) {
        AUTO_ID_RANGES struct id_ranges newest = {0}, all = {0}, old = {0};
        db_begin_storing(db, DB_DURABLE, batch.data.size + row.variables.size + row.lost.size);
        struct session_row session = sessions_leased(db, lease);
        struct generation_span before = generations_span(store, session.id, &newest);
        chunk_batch_place(store, &session, &batch, commit->sharing);
        row.stored_bytes = commit->stored_bytes + batch.added_bytes;
        list_chunks(db, commit, &batch, &all, &old);
        int64_t references = reference_for_next(store, &session, before.newest, &newest, &old, &batch.found);
        buffer_clear(&row.chunks);
        store_encode_ids(store, &all, &row.chunks);
        chunk_batch_write(store, &session, &batch,
                          generations_row_bytes(&row) + references * QUOTA_REFERENCE_BYTES, &quota);
        if (generations_append(store, &session, before, commit->keep, &row, &quota, error)) {
            *generation = before.newest + 1;
            break;
        }
        if (!generations_make_room(store, lease, commit->keep, &old, &quota, error))
            return false;
    }
    for (size_t i = 0, brought = 0; i < commit->chunks.count; i++)
        if (commit->chunks.ids[i] == STORE_NEW_CHUNK)
            commit->chunks.ids[i] = chunk_batch_id(&batch, brought++);
    commit->stored_bytes = row.stored_bytes;
    return true;
}
