/*
 * The storage quota. Each transaction that adds or removes something changes its tenant's counters, so a
 * check reads only those. Garbage counts until it is collected, but a write is refused only once the tenant
 * has none.
 *
 * Builds that do not know `row_usage` keep only `usage` up to date. `chunk_bytes` repeats what this build
 * adds to `usage`, so the two sums differ once such a build has stored or collected a chunk. Then, or if the
 * tenant has no correction yet, its rows are counted afresh, and the difference is kept in the correction's
 * slot.
 */
#include <inttypes.h>

#include "supervisor/store/internal.h"

enum {
    GENERATION_OVERHEAD = 256,
    SESSION_OVERHEAD = 512,    /* its name included */
    MIN_SETTINGS_BYTES = 1536, /* so that ordinary settings can change when the quota is used up */
    CORRECTION_SLOT = -1,
    /* A write this many times smaller than the room left takes no lock: as many could be under way at once.
     */
    UNLOCKED_WRITES = 1024,
    MAX_COLLECTIONS = 3 /* another supervisor may take the room that one has made */
};

/* Ids, holders and names are locked too, and none of them has these top bits. */
#define QUOTA_LOCK(tenant) ((int64_t)1 << 62 | (tenant))

struct usage {
    int64_t chunk_bytes, row_bytes, repeated_chunk_bytes;
    bool has_correction;
    int64_t row_correction, chunk_correction;
};

int64_t quota_session_bytes(int64_t settings_size)
{
    return SESSION_OVERHEAD + (settings_size > MIN_SETTINGS_BYTES ? settings_size : MIN_SETTINGS_BYTES);
}

int64_t quota_generation_bytes(int64_t blobs_size)
{
    return GENERATION_OVERHEAD + blobs_size;
}

void quota_count(struct db *db, int64_t tenant, int64_t chunk_bytes, int64_t row_bytes)
{
    if (chunk_bytes != 0)
        db_run(db, SQL_USAGE_ADD_CHUNKS, DB_INT(tenant), DB_INT(db->usage_slot), DB_INT(chunk_bytes));
    if (chunk_bytes != 0 || row_bytes != 0)
        db_run(db, SQL_USAGE_ADD_ROWS, DB_INT(tenant), DB_INT(db->usage_slot), DB_INT(row_bytes),
               DB_INT(chunk_bytes));
}

void quota_start_counting(struct db *db, int64_t tenant)
{
    db_run(db, SQL_USAGE_CORRECT, DB_INT(tenant), DB_INT(CORRECTION_SLOT), DB_INT(0), DB_INT(0));
}

static struct usage read_usage(struct db *db, int64_t tenant)
{
    if (!db_query(db, SQL_USAGE_READ, DB_INT(tenant)))
        return (struct usage){0};
    return (struct usage){db_int(db, 0),     db_int(db, 1), db_int(db, 2),
                          db_int(db, 3) > 0, db_int(db, 4), db_int(db, 5)};
}

int64_t quota_used(struct db *db, int64_t tenant)
{
    struct usage usage = read_usage(db, tenant);
    return usage.chunk_bytes + usage.row_bytes;
}

static bool fits(const struct quota *quota, struct usage usage, int64_t bytes)
{
    int64_t total = usage.chunk_bytes + usage.row_bytes + bytes - (int64_t)quota->credit;
    return total <= 0 || (uint64_t)total <= quota->limit;
}

void quota_check(struct store *store, struct quota *quota, int64_t tenant, int64_t bytes)
{
    struct db *db = store->db;
    if (quota->limit == 0)
        return;
    struct usage usage = read_usage(db, tenant);
    if (db->has_concurrent_writers && !fits(quota, usage, bytes * UNLOCKED_WRITES)) {
        db_run(db, SQL_LOCK, DB_INT(QUOTA_LOCK(tenant)));
        usage = read_usage(db, tenant);
    }
    bool needs_recount = (!usage.has_correction || usage.repeated_chunk_bytes != usage.chunk_bytes) &&
                         store_note(&store->recounted, tenant) == 0;
    if (db->failed || (!needs_recount && fits(quota, usage, bytes)))
        return;
    quota->verdict = needs_recount ? QUOTA_UNCOUNTED : QUOTA_EXCEEDED;
    quota->tenant = tenant;
    quota->wanted = bytes;
    db_fail(db, ERROR_LIMIT,
            "the storage quota of %" PRIu64
            " bytes has no room for this: delete a session, delete large variables or "
            "files, unpin a generation, or open a session with a lower limit on generations beside its other "
            "limits",
            quota->limit);
}

/* `reader` has a connection of its own, so that it keeps one view of the tables while `store` does other
 * jobs. */
static int64_t count_rows(struct store *store, struct store *reader, int64_t tenant)
{
    struct db *db = reader->db;
    AUTO_BUFFER struct buffer sessions = {0};
    int64_t bytes = 0;
    for (bool row = db_query(db, SQL_UNREFERENCED_OF_TENANT, DB_INT(tenant)); row; row = db_next(db)) {
        AUTO_ID_RANGES struct id_ranges list = {0};
        store_try_decode_ids(reader, db_bytes(db, 0), &list);
        bytes += id_ranges_size(&list) * QUOTA_REFERENCE_BYTES;
    }
    for (bool row = db_query(db, SQL_SESSION_SIZES, DB_INT(tenant)); row; row = db_next(db)) {
        buffer_append(&sessions, &(int64_t){db_int(db, 0)}, sizeof(int64_t));
        bytes += quota_session_bytes(db_int(db, 1));
    }
    store_check_memory(reader, &sessions);
    const int64_t *ids = (const void *)sessions.data;
    for (size_t i = 0; i < sessions.size / sizeof *ids; i++)
        for (struct survey survey = {.end = 1}; !survey.is_complete; store_yield(store)) {
            struct session_row session = {.id = ids[i], .has_pinned = true}; /* for all we know */
            survey = survey_generations(reader, &session, &(struct id_ranges){0}, survey.end, INT64_MAX);
            bytes += survey.row_bytes + id_ranges_size(&survey.references) * QUOTA_REFERENCE_BYTES;
            id_ranges_free(&survey.references);
        }
    return bytes;
}

/* The correction does not depend on the one before it, so supervisors that recount at once agree. */
static bool recount(struct store *store, int64_t tenant, struct error *error)
{
    struct store *reader = store_open(store->location, false, error);
    if (reader == NULL)
        return false;
    db_begin(reader->db, DB_READ);
    struct usage usage = read_usage(reader->db, tenant);
    int64_t row_bytes = count_rows(store, reader, tenant);
    bool is_counted = db_end(reader->db, error);
    store_close(reader);
    if (is_counted) {
        db_begin(store->db, DB_WRITE);
        db_run(store->db, SQL_USAGE_CORRECT, DB_INT(tenant), DB_INT(CORRECTION_SLOT),
               DB_INT(usage.row_correction + row_bytes - usage.row_bytes),
               DB_INT(usage.chunk_correction + usage.chunk_bytes - usage.repeated_chunk_bytes));
        is_counted = db_end(store->db, error);
    }
    /* One damaged session must not stop the tenant's others. The next supervisor tries again. */
    if (!is_counted && error->code != ERROR_STORE_DAMAGED)
        return false;
    store_set_note(&store->recounted, tenant, 1);
    return store_note(&store->recounted, tenant) != 0 || error_no_memory(error);
}

static bool plan_pruning(struct store *store, const struct session_entry *session, void *context)
{
    (void)context;
    if (session->has_garbage)
        maintenance_plan_pruning(store, &session->row, session->span);
    return true;
}

/* Collects the tenant's garbage until the write fits. If it never does, `error` stays as it is. */
static bool collect_until_it_fits(struct store *store, const struct quota *quota, struct error *error)
{
    struct db *db = store->db;
    for (bool has_searched = false, found;; store_yield(store)) {
        if (!maintenance_collect_for(store, quota->tenant, &found, error))
            return false;
        db_begin(db, DB_READ);
        bool has_room = fits(quota, read_usage(db, quota->tenant), quota->wanted);
        bool is_hopeless = !found && has_searched;
        if (!has_room && !found && !has_searched) {
            /* Small sessions put off their pruning, and a supervisor that ended may have left some undone. */
            readers_visit_sessions(store, quota->tenant, "", plan_pruning, NULL);
            has_searched = true;
        }
        if (!db_end(db, error))
            return false;
        if (has_room || is_hopeless)
            return has_room;
    }
}

bool quota_make_room(struct store *store, struct quota *quota, struct error *error)
{
    bool is_uncounted = quota->verdict == QUOTA_UNCOUNTED, is_exceeded = quota->verdict == QUOTA_EXCEEDED;
    quota->verdict = QUOTA_PASSED;
    if (is_uncounted)
        return recount(store, quota->tenant, error);
    return is_exceeded && quota->collections++ < MAX_COLLECTIONS &&
           collect_until_it_fits(store, quota, error);
}
