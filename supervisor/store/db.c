#include "supervisor/store/db.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "policy/common/random.h"

/* Part of the format: block n holds the ids from n times this. */
#define IDS_IN_BLOCK ((int64_t)1 << 20)

void db_init(struct db *db, const struct db_driver *driver, const char *name)
{
    db->driver = driver;
    db->holder = (int64_t)(random_bits() >> 2 | (uint64_t)1 << 61);
    snprintf(db->name, sizeof db->name, "%s", name);
}

void db_check_version(struct db *db, int64_t version)
{
    if (version != STORE_FORMAT_VERSION)
        db_fail(db, ERROR_STORE_UNAVAILABLE,
                "the store %s has format version %" PRId64
                ", and this cellkeep reads version %d: use a newer "
                "cellkeep, or another store",
                db->name, version, STORE_FORMAT_VERSION);
}

void db_fail_in_use(struct db *db)
{
    db_fail(db, ERROR_STORE_UNAVAILABLE, "an older cellkeep has the store %s open; stop it, and try again",
            db->name);
}

void db_explain_upgrade(struct db *db)
{
    if (db->failed)
        error_format_prefix(&db->error,
                            "the store has format version 1, and cannot be upgraded to version %d",
                            STORE_FORMAT_VERSION);
}

void db_begin(struct db *db, enum db_mode mode)
{
    db_begin_storing(db, mode, 0);
}

/* Waits for the first write, so that a store that cannot be written can still be read. */
static void add_tables(struct db *db)
{
    db->driver->begin(db, DB_WRITE, 0);
    for (enum statement addition = SQL_ADD_TABLES; addition <= SQL_ADD_EXPIRY_INDEX; addition++)
        db_run_call(db, (struct db_call){.statement = addition});
    if (!db->failed)
        db->driver->commit(db);
    db->has_all_tables = !db->failed;
}

void db_begin_storing(struct db *db, enum db_mode mode, size_t growth)
{
    if (mode != DB_READ && !db->has_all_tables)
        add_tables(db);
    if (!db->failed)
        db->driver->begin(db, mode, growth);
}

bool db_end(struct db *db, struct error *error)
{
    if (!db->failed)
        db->driver->commit(db);
    if (!db->failed)
        return true;
    db->driver->rollback(db);
    db->end_id = db->next_id; /* the reservation may have been undone too */
    db->failed = false;
    *error = db->error;
    return false;
}

void db_fail(struct db *db, enum error_code code, const char *format, ...)
{
    if (db->failed)
        return;
    char message[sizeof db->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_format(&db->error, code, 0, "%s", message);
    db->failed = true;
}

void db_fail_no_memory(struct db *db)
{
    if (!db->failed)
        db->failed = !error_no_memory(&db->error);
}

void db_fail_damaged(struct db *db, const char *cause)
{
    db_fail(db, ERROR_STORE_DAMAGED, "the store %s is damaged: %s", db->name, cause);
}

void db_fail_index(struct db *db)
{
    db_fail_damaged(db, "an index does not match its table (REINDEX rebuilds it)");
}

void db_run_call(struct db *db, struct db_call call)
{
    if (statements_is_checked(call.statement))
        for (bool row = db_query_call(db, call); row;)
            row = db_next(db);
    else if (!db->failed)
        db->driver->run(db, call);
}

static bool check_row(struct db *db)
{
    if (db->is_checked && db->driver->integer(db, 0) == 0)
        db_fail_index(db);
    return !db->failed;
}

bool db_query_call(struct db *db, struct db_call call)
{
    db->is_checked = statements_is_checked(call.statement);
    return !db->failed && db->driver->query(db, call) && check_row(db);
}

bool db_next(struct db *db)
{
    return !db->failed && db->driver->next(db) && check_row(db);
}

int64_t db_int(struct db *db, int column)
{
    return db->failed ? 0 : db->driver->integer(db, column + db->is_checked);
}

struct bytes db_bytes(struct db *db, int column)
{
    return db->failed ? BYTES_NONE : db->driver->bytes(db, column + db->is_checked);
}

int64_t db_new_ids(struct db *db, size_t count)
{
    if (count > (size_t)IDS_IN_BLOCK) {
        db_fail(db, ERROR_TOO_LARGE, "the store takes at most %" PRId64 " chunks at once", IDS_IN_BLOCK);
        return 0;
    }
    if ((int64_t)count > db->end_id - db->next_id) {
        int64_t block = db_query_call(db, (struct db_call){.statement = SQL_RESERVE_IDS}) ? db_int(db, 0) : 0;
        if (block <= 0 || block >= INT64_MAX / 4 / IDS_IN_BLOCK) {
            db_fail_damaged(db, "its counter of ids is wrong");
            return 0;
        }
        db->next_id = block * IDS_IN_BLOCK;
        db->end_id = db->next_id + IDS_IN_BLOCK;
    }
    db->next_id += (int64_t)count;
    return db->next_id - (int64_t)count;
}

void db_return_ids(struct db *db, size_t count)
{
    if (!db->failed)
        db->next_id -= (int64_t)count;
}

enum db_presence db_presence(struct db *db, int64_t holder)
{
    return db->failed || holder == db->holder ? DB_PRESENT : db->driver->presence(db, holder);
}
