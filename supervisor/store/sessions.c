/*
 * Sessions and their leases. A lease is a session's row naming its holder; the database's driver says whether
 * that holder is still there. So a lease costs no descriptor, lock or renewal of its own.
 *
 * Locks are taken in this order: a name, a session's row, a tenant, its chunks, a quota, a slot of usage.
 */
#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "supervisor/store/internal.h"

enum {
    MAX_EXPIRED_AT_ONCE = 256,
    EXPIRED_IN_TRANSACTION = 16,
    MAX_GROWTH_BY_LOWERING = 64 /* past the quota, of settings that first name `generations` */
};

struct session_row sessions_row(struct db *db)
{
    return (struct session_row){.id = db_int(db, 0),
                                .tenant = db_int(db, 1),
                                .family = db_int(db, 2),
                                .holder = db_int(db, 3),
                                .fence = db_int(db, 4),
                                .is_visible = db_int(db, 5) != 0,
                                .base = db_int(db, 6),
                                .has_pinned = db_int(db, 7) != 0};
}

bool sessions_query_call(struct db *db, struct session_row *session, struct db_call call)
{
    bool found = db_query_call(db, call);
    *session = found ? sessions_row(db) : (struct session_row){0};
    return found;
}

static void fail_unknown(struct db *db, const char *name)
{
    db_fail(db, ERROR_UNKNOWN_SESSION, "there is no session named '%s'", name);
}

/* `statement` is one of the two that find a session by its name. */
static bool find_named(struct db *db, enum statement statement, int64_t tenant, const char *name,
                       struct session_row *session)
{
    if (sessions_query(db, session, statement, DB_INT(tenant), DB_TEXT(name)))
        return true;
    db_run(db, SQL_SESSION_NOT_HIDDEN, DB_INT(tenant), DB_TEXT(name));
    return false;
}

struct session_row sessions_find(struct db *db, struct store_name name)
{
    struct session_row session;
    if (!find_named(db, SQL_SESSION_NAMED, store_find_tenant(db, name.tenant).id, name.session, &session) ||
        (!session.is_visible && session.holder != db->holder))
        fail_unknown(db, name.session);
    return session;
}

void sessions_check_still_named(struct db *db, struct store_name name, int64_t id)
{
    if (sessions_find(db, name).id != id)
        db_fail(db, ERROR_UNKNOWN_SESSION, "the session '%s' has just been deleted", name.session);
}

static bool find_leased(struct db *db, struct store_lease lease, struct session_row *session)
{
    return sessions_query(db, session, SQL_SESSION_BY_ID, DB_INT(lease.session_id)) &&
           session->holder == db->holder && session->fence == lease.fence;
}

struct session_row sessions_leased(struct db *db, struct store_lease lease)
{
    struct session_row session;
    if (!find_leased(db, lease, &session))
        db_fail(db, ERROR_LEASE_LOST, "this supervisor's lease has ended: another has taken the session");
    return session;
}

void sessions_abandon_puts(struct store *store, int64_t session_id)
{
    if (!db_query(store->db, SQL_UNREFERENCED_OF_SESSION, DB_INT(session_id)))
        return;
    while (db_next(store->db)) /* which checks each row */
        continue;
    db_run(store->db, SQL_UNREFERENCED_ABANDON, DB_INT(session_id));
    store->has_garbage = true;
}

static void mark_deleted(struct store *store, int64_t session_id)
{
    sessions_abandon_puts(store, session_id);
    db_run(store->db, SQL_SESSION_MARK_DELETED, DB_INT(session_id));
    store->has_garbage = true;
}

static void set_holder(struct db *db, const struct session_row *session, int64_t holder, double unused_for)
{
    db_run(db, SQL_SESSION_HOLD, DB_INT(session->id), DB_INT(holder), DB_INT(session->fence),
           DB_INT(store_time() - llround(unused_for * 1e6)));
}

void sessions_set_holder(struct db *db, const struct session_row *session, int64_t holder)
{
    set_holder(db, session, holder, 0);
}

static void end_lease(struct store *store, const struct session_row *session, double unused_for)
{
    store_set_note(&store->unconfirmed, session->id, 0);
    if (!session->is_visible) {
        mark_deleted(store, session->id);
        return;
    }
    sessions_abandon_puts(store, session->id);
    set_holder(store->db, session, HOLDER_NONE, unused_for);
    if (db_query(store->db, SQL_GENERATION_OLDEST_HINT, DB_INT(session->id)) && db_int(store->db, 0) > 1)
        maintenance_add_task(
            store, (struct maintenance_task){TASK_PRUNE, session->tenant, session->id, db_int(store->db, 0)});
}

bool sessions_end_a_lease_of(struct store *store, int64_t holder)
{
    struct session_row session;
    if (!sessions_query(store->db, &session, SQL_SESSION_HELD_BY, DB_INT(holder)))
        return false;
    end_lease(store, &session, 0);
    return true;
}

/* Keeps others from adding or taking the name, and finds its session if there is one. */
static bool lock_name(struct db *db, int64_t tenant, const char *name, struct session_row *session)
{
    /* Ids are locked too, and are positive. */
    uint64_t key = XXH3_64bits_withSeed(name, strlen(name), (uint64_t)tenant) | (uint64_t)1 << 63;
    db_run(db, SQL_LOCK, DB_INT(key));
    return find_named(db, SQL_SESSION_LOCK_NAMED, tenant, name, session);
}

static bool is_held(struct db *db, const struct session_row *session)
{
    return session->holder != HOLDER_NONE && db_presence(db, session->holder) == DB_PRESENT;
}

/* Adds a session that this supervisor holds. `family` is 0 to start one. The caller checks and counts
 * `*bytes`. */
static struct session_row add(struct store *store, const struct store_claim *claim, int64_t tenant,
                              int64_t family, int64_t *bytes)
{
    struct db *db = store->db;
    if (claim->max_sessions > 0) {
        db_run(db, SQL_LOCK, DB_INT(tenant));
        if (db_query(db, SQL_TENANT_SESSIONS, DB_INT(tenant)) &&
            (uint64_t)db_int(db, 0) >= claim->max_sessions)
            db_fail(db, ERROR_LIMIT, "the quota of %" PRIu64 " sessions is used up: delete one",
                    claim->max_sessions);
    }
    AUTO_BUFFER struct buffer room = {0};
    struct bytes settings = store_encode(store, claim->settings, &room);
    *bytes = quota_session_bytes((int64_t)settings.size);
    int64_t id = db_new_ids(db, 1);
    struct session_row row = {.id = id,
                              .tenant = tenant,
                              .family = family != 0 ? family : id,
                              .holder = db->holder,
                              .fence = 1,
                              .is_visible = claim->creation == STORE_CREATE};
    db_run(db, SQL_SESSION_ADD, DB_INT(id), DB_INT(tenant), DB_INT(row.family), DB_INT(row.holder),
           DB_INT(row.fence), DB_INT(row.is_visible), DB_INT(store_time()), DB_TEXT(claim->name.session),
           DB_BLOB(settings));
    return row;
}

/* Damaged settings are read as none for a caller who `has_others` to put in their place. That gives false. */
static bool read_settings(struct store *store, int64_t session_id, bool has_others, struct buffer *out,
                          double *ttl)
{
    if (!db_query(store->db, SQL_SESSION_SETTINGS, DB_INT(session_id)))
        return true;
    if (ttl != NULL)
        *ttl = (double)db_int(store->db, 1) / 1e6;
    bool is_sound = decode_blob(&store->codec, db_bytes(store->db, 0), out);
    if (!is_sound && !has_others)
        db_fail_damaged(store->db, "the record of a session's settings fails its checksum");
    store_check_memory(store, out);
    return is_sound;
}

struct session_row sessions_add_fork(struct store *store, const struct session_row *source, const char *name,
                                     uint64_t max_sessions, int64_t *bytes)
{
    struct session_row other;
    if (lock_name(store->db, source->tenant, name, &other)) {
        if (other.is_visible || is_held(store->db, &other))
            db_fail(store->db, ERROR_SESSION_EXISTS, "there is already a session named '%s'", name);
        mark_deleted(store, other.id);
    }
    AUTO_BUFFER struct buffer settings = {0};
    read_settings(store, source->id, false, &settings, NULL);
    struct store_claim claim = {.name.session = name,
                                .creation = STORE_CREATE_ON_COMMIT,
                                .settings = buffer_bytes(&settings),
                                .max_sessions = max_sessions};
    return add(store, &claim, source->tenant, source->family, bytes);
}

static struct session_row create(struct store *store, const struct store_claim *claim, int64_t tenant,
                                 struct quota *quota)
{
    if (claim->creation == STORE_MUST_EXIST)
        fail_unknown(store->db, claim->name.session);
    int64_t bytes;
    struct session_row session = add(store, claim, tenant, 0, &bytes);
    quota_check(store, quota, tenant, bytes);
    quota_count(store->db, tenant, 0, bytes);
    return session;
}

/* False if the session was never visible, and so has ended with its lease. */
static bool take_over(struct store *store, const char *name, struct session_row *session)
{
    struct db *db = store->db;
    if (session->holder != db->holder && is_held(db, session))
        db_fail(db, ERROR_SESSION_BUSY, "another cellkeep process holds the session '%s'", name);
    if (!session->is_visible) {
        mark_deleted(store, session->id);
        return false;
    }
    if (session->holder != HOLDER_NONE)
        sessions_abandon_puts(store, session->id);
    session->fence++;
    sessions_set_holder(db, session, db->holder);
    return true;
}

bool store_acquire(struct store *store, const struct store_claim *claim, struct store_session *session,
                   struct error *error)
{
    struct db *db = store->db;
    struct quota quota = {.limit = claim->max_storage};
    store->is_writer = true;
    do {
        db_begin(db, DB_DURABLE);
        int64_t tenant = store_tenant(store, claim->name.tenant).id;
        struct session_row row;
        bool exists =
            lock_name(db, tenant, claim->name.session, &row) && take_over(store, claim->name.session, &row);
        if (!exists)
            row = create(store, claim, tenant, &quota);
        AUTO_BUFFER struct buffer settings = {0};
        double ttl = 0;
        bool is_sound = read_settings(store, row.id, claim->settings.size > 0, &settings, &ttl);
        bool reached_commit = !db->failed;
        if (db_end(db, error)) {
            maintenance_forget_release(store, row.id);
            *session = (struct store_session){.lease = {row.id, row.fence, .max_storage = claim->max_storage},
                                              .created = !exists,
                                              .settings = buffer_take(&settings),
                                              .ttl = ttl,
                                              .has_lost_settings = !is_sound};
            return true;
        }
        /* A commit whose answer was lost may have given us a lease that nobody would release. */
        if (reached_commit)
            maintenance_add_task(store, (struct maintenance_task){TASK_RELEASE, tenant, row.id, row.fence});
    } while (quota_make_room(store, &quota, error));
    return false;
}

bool store_read_settings(struct store *store, int64_t session_id, struct buffer *out, struct error *error)
{
    db_begin(store->db, DB_READ);
    read_settings(store, session_id, false, out, NULL);
    return db_end(store->db, error);
}

bool store_configure(struct store *store, struct store_lease lease, struct bytes settings, uint64_t keep,
                     struct error *error)
{
    struct db *db = store->db;
    struct quota quota = {.limit = lease.max_storage};
    do {
        db_begin(db, DB_DURABLE);
        struct session_row session = sessions_leased(db, lease);
        struct generation_span span =
            keep > 0 ? generations_span(store, session.id, NULL) : (struct generation_span){0};
        int64_t oldest = generations_oldest_kept(store, &session, span, keep);
        bool drops_generations = oldest > span.oldest;
        span.oldest = oldest;
        if (drops_generations)
            db_run(db, SQL_GENERATION_SET_OLDEST, DB_INT(session.id), DB_INT(span.oldest));

        AUTO_BUFFER struct buffer room = {0};
        struct bytes blob = store_encode(store, settings, &room);
        size_t old_size = db_query(db, SQL_SESSION_SETTINGS, DB_INT(session.id)) ? db_bytes(db, 0).size : 0;
        int64_t growth = quota_session_bytes((int64_t)blob.size) - quota_session_bytes((int64_t)old_size);
        if (growth > (drops_generations ? MAX_GROWTH_BY_LOWERING : 0))
            quota_check(store, &quota, session.tenant, growth);
        db_run(db, SQL_SESSION_CONFIGURE, DB_INT(session.id), DB_BLOB(blob));
        quota_count(db, session.tenant, 0, growth);
        if (db_end(db, error)) {
            if (drops_generations)
                maintenance_plan_pruning(store, &session, span);
            return true;
        }
    } while (quota_make_room(store, &quota, error));
    return false;
}

bool store_set_ttl(struct store *store, struct store_lease lease, double ttl, struct error *error)
{
    db_begin(store->db, DB_DURABLE);
    db_run(store->db, SQL_SESSION_SET_TTL, DB_INT(sessions_leased(store->db, lease).id),
           DB_INT((int64_t)ceil(ttl * 1e6)));
    return db_end(store->db, error);
}

bool sessions_release(struct store *store, struct store_lease lease, struct error *error)
{
    db_begin(store->db, DB_DURABLE);
    struct session_row session;
    if (find_leased(store->db, lease, &session))
        end_lease(store, &session, lease.unused_for);
    return db_end(store->db, error);
}

void store_release(struct store *store, struct store_lease lease)
{
    struct error ignored;
    if (!sessions_release(store, lease, &ignored))
        maintenance_add_task(store,
                             (struct maintenance_task){TASK_RELEASE, 0, lease.session_id, lease.fence});
}

/* If this fails, the next commit or the end of the lease drops them. */
void store_discard(struct store *store, struct store_lease lease)
{
    db_begin(store->db, DB_WRITE);
    sessions_abandon_puts(store, sessions_leased(store->db, lease).id);
    struct error ignored;
    if (!db_end(store->db, &ignored))
        return;
}

bool store_delete(struct store *store, struct store_lease lease, struct error *error)
{
    db_begin(store->db, DB_DURABLE);
    mark_deleted(store, sessions_leased(store->db, lease).id);
    receipts_mark(store, "", -1);
    return db_end(store->db, error);
}

static bool expire(struct store *store, enum statement find, int64_t limit, struct error *error)
{
    struct db *db = store->db;
    store->is_writer = true;
    db_begin(db, DB_WRITE);
    for (int i = 1; i <= MAX_EXPIRED_AT_ONCE && db_query(db, find, DB_INT(limit)); i++) {
        mark_deleted(store, sessions_row(db).id);
        if (i % EXPIRED_IN_TRANSACTION == 0)
            store_split_transaction(store, DB_WRITE);
    }
    return db_end(db, error);
}

bool store_expire(struct store *store, double age, struct error *error)
{
    return expire(store, SQL_SESSION_UNUSED, (int64_t)fmax((double)store_time() - age * 1e6, 0), error);
}

/*
 * It reads first, since a store that has no such session need not be written. One that is held may be a dead
 * supervisor's, whose leases only a writer ends.
 */
bool store_expire_by_ttl(struct store *store, struct error *error)
{
    struct db *db = store->db;
    db_begin(db, DB_READ);
    bool is_any_due = db_query(db, SQL_SESSION_ANY_DUE, DB_INT(store_time()));
    return db_end(db, error) && (!is_any_due || expire(store, SQL_SESSION_EXPIRED, store_time(), error));
}

bool store_touch(struct store *store, struct store_name name, bool without_ttl, struct error *error)
{
    struct db *db = store->db;
    db_begin(db, DB_READ);
    int64_t id = sessions_find(db, name).id;
    if (without_ttl || (db_query(db, SQL_SESSION_SETTINGS, DB_INT(id)) && db_int(db, 1) != 0)) {
        store_split_transaction(store, DB_WRITE);
        db_run(db, SQL_SESSION_TOUCH, DB_INT(id), DB_INT(store_time()));
    }
    return db_end(db, error);
}
