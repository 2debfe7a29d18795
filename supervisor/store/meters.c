/* What each tenant has used, for good: the sums that every supervisor on the store adds to. */
#include "supervisor/store/internal.h"

bool store_add_usage(struct store *store, const char *tenant, int64_t counts[STORE_COUNTER_COUNT],
                     struct error *error)
{
    struct db *db = store->db;
    db_begin(db, DB_DURABLE);
    int64_t id = store_tenant(store, tenant).id;
    for (int64_t counter = 0; counter < STORE_COUNTER_COUNT; counter++)
        if (counts[counter] != 0)
            db_run(db, SQL_METER_ADD, DB_INT(id), DB_INT(counter), DB_INT(counts[counter]));
    bool reached_commit = !db->failed, is_added = db_end(db, error);
    /* The answer to a commit can be lost only on its way from a server. */
    if (is_added || (reached_commit && db->has_concurrent_writers))
        memset(counts, 0, STORE_COUNTER_COUNT * sizeof *counts);
    return is_added;
}

bool store_read_usage(struct store *store, const char *tenant, struct store_usage *usage, struct error *error)
{
    struct db *db = store->db;
    db_begin(db, DB_READ);
    int64_t id = store_find_tenant(db, tenant).id;
    *usage = (struct store_usage){.stored_bytes = quota_used(db, id)};
    if (db_query(db, SQL_TENANT_SESSIONS, DB_INT(id)))
        usage->sessions = db_int(db, 0);
    for (bool row = db_query(db, SQL_METER_READ, DB_INT(id)); row; row = db_next(db))
        if (db_int(db, 0) >= 0 && db_int(db, 0) < STORE_COUNTER_COUNT)
            usage->counts[db_int(db, 0)] = db_int(db, 1);
    return db_end(db, error);
}
