/* Rewind and fork: each copies a generation's row, and shares its chunks. */
#include <inttypes.h>
#include <stdio.h>

#include "supervisor/store/internal.h"

enum {
    STEPS_IN_TRANSACTION = 16 /* of shares_add_some */
};

struct copy {
    struct session_row source, target;
    const struct store_name *source_name; /* NULL if the source is the target, whose lease keeps it there */
    int64_t number;
    struct generation_row row;
    struct id_ranges chunks; /* the set that the row lists */
    bool is_split;           /* a part has been committed, and must be undone if the rest fails */
};

#define AUTO_COPY __attribute__((cleanup(free_copy)))

static void free_copy(struct copy *copy)
{
    generations_free_row(&copy->row);
    id_ranges_free(&copy->chunks);
}

static struct store_lease lease_of(const struct copy *copy)
{
    return (struct store_lease){.session_id = copy->target.id, .fence = copy->target.fence};
}

/* Fails if the generation has been pruned, or its session deleted, since it was chosen. */
static void check_source(struct store *store, const struct copy *copy)
{
    generations_choose(store, &copy->source, generations_span(store, copy->source.id, NULL), copy->number);
    if (copy->source_name != NULL)
        sessions_check_still_named(store->db, *copy->source_name, copy->source.id);
}

static void read_source(struct store *store, struct copy *copy)
{
    if (!generations_read(store, &copy->source, copy->number, &copy->row)) {
        check_source(store, copy);
        db_fail_index(store->db);
    }
    store_decode_ids(store, buffer_bytes(&copy->row.chunks), &copy->chunks);
    id_ranges_make_set(&copy->chunks);
}

/*
 * References the chunks of `wanted`, which is used up, and counts them, the session that has just been added
 * and the row that is about to be. The caller has called shares_lock. A long list takes several transactions,
 * and until the last of them its references are recorded as if the chunks had been put.
 */
static void share_chunks(struct store *store, struct copy *copy, struct id_ranges *wanted,
                         int64_t session_bytes, int64_t row_bytes, struct quota *quota)
{
    struct db *db = store->db;
    const struct session_row *target = &copy->target;
    store_check_memory(store, &wanted->memory);
    for (int64_t left = id_ranges_size(wanted);; session_bytes = 0) {
        quota_check(store, quota, target->tenant, session_bytes + row_bytes + left * QUOTA_REFERENCE_BYTES);
        AUTO_ID_RANGES struct id_ranges part = {0};
        for (int i = 0; i < STEPS_IN_TRANSACTION; i++)
            shares_add_some(store, wanted, &part);
        left -= id_ranges_size(&part);
        quota_count(db, target->tenant, 0,
                    session_bytes + id_ranges_size(&part) * QUOTA_REFERENCE_BYTES +
                        (left == 0 ? row_bytes : 0));
        if (left == 0 || db->failed)
            break;
        if (!copy->is_split)
            sessions_abandon_puts(store, target->id);
        chunks_note_put(store, target, db_new_ids(db, 1), &part);
        copy->is_split |= !db->failed;
        store_split_transaction(store, DB_DURABLE); /* any may turn out to be the last */
        sessions_leased(db, lease_of(copy));
        shares_lock(db, target->tenant);
        check_source(store, copy);
    }
    if (copy->is_split) {
        db_run(db, SQL_UNREFERENCED_OF_SESSION, DB_INT(target->id));
        db_run(db, SQL_UNREFERENCED_REMOVE_OF_SESSION, DB_INT(target->id));
    }
}

bool store_rewind(struct store *store, struct store_lease lease, int64_t target, uint64_t keep,
                  struct error *error)
{
    struct db *db = store->db;
    struct quota quota = {.limit = lease.max_storage};
    for (;;) {
        AUTO_COPY struct copy copy = {0};
        AUTO_ID_RANGES struct id_ranges newest = {0}, wanted = {0};
        db_begin(db, DB_DURABLE);
        copy.source = copy.target = sessions_leased(db, lease);
        struct generation_span before = generations_span(store, lease.session_id, &newest);
        copy.number = generations_choose(store, &copy.source, before, target);
        read_source(store, &copy);
        char code[64];
        snprintf(code, sizeof code, STORE_REWIND_CODE "%" PRId64, copy.number);
        buffer_clear(&copy.row.code);
        store_encode(store, bytes_of_string(code), &copy.row.code);
        snprintf(copy.row.status, sizeof copy.row.status, "ok");

        id_ranges_append_difference(&wanted, &copy.chunks, &newest);
        shares_lock(db, copy.target.tenant);
        share_chunks(store, &copy, &wanted, 0, generations_row_bytes(&copy.row), &quota);
        if (generations_append(store, &copy.target, before, keep, &copy.row, &quota, error))
            return true;
        if (copy.is_split)
            store_discard(store, lease);
        if (!generations_make_room(store, lease, keep, &copy.chunks, &quota, error))
            return false;
    }
}

bool store_fork(struct store *store, struct store_name source, int64_t generation, const char *name,
                uint64_t max_sessions, uint64_t max_storage, int64_t *source_id, struct error *error)
{
    struct db *db = store->db;
    struct quota quota = {.limit = max_storage};
    do {
        AUTO_COPY struct copy copy = {.source_name = &source};
        int64_t session_bytes = 0;
        db_begin(db, DB_DURABLE);
        copy.source = sessions_find(db, source);
        copy.target = sessions_add_fork(store, &copy.source, name, max_sessions, &session_bytes);
        maintenance_forget_release(store, copy.target.id);
        /* From here on, the collector leaves alone whatever the source is seen to reference. */
        shares_lock(db, copy.source.tenant);
        copy.number = generations_choose(store, &copy.source, generations_span(store, copy.source.id, NULL),
                                         generation);
        read_source(store, &copy);
        bool has_row = copy.number > 0;
        share_chunks(store, &copy, &copy.chunks, session_bytes,
                     has_row ? generations_row_bytes(&copy.row) : 0, &quota);
        if (has_row)
            generations_add(store, copy.target.id,
                            (struct generation_span){.oldest = copy.number, .newest = copy.number},
                            &copy.row);
        db_run(db, SQL_SESSION_SET_PARENT, DB_INT(copy.target.id), DB_INT(copy.source.id),
               DB_TEXT(source.session), DB_INT(copy.number));
        db_run(db, SQL_SESSION_SHOW, DB_INT(copy.target.id), DB_INT(HOLDER_NONE));
        /* A source that was deleted meanwhile may have looked empty. */
        sessions_check_still_named(db, source, copy.source.id);
        receipts_mark(store, name, copy.number);
        if (source_id != NULL)
            *source_id = copy.source.id;
        if (db_end(db, error))
            return true;
        if (copy.is_split)
            store_release(store, lease_of(&copy));
    } while (quota_make_room(store, &quota, error));
    return false;
}
