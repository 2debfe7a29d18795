/*
 * The collector. Each step is one short transaction. Generations that are no longer kept become lists of
 * unreferenced chunks, and a chunk goes with its last reference. All that is still to do can be found in the
 * store, so any supervisor may finish what another began.
 */
#include <math.h>

#include "policy/common/clock.h"
#include "supervisor/store/internal.h"

#define STEP_SECONDS 0.001
#define SWEEP_SECONDS 5.0 /* between searches for what other supervisors have left */
#define RETRY_SECONDS 1.0

static size_t task_count(const struct store *store)
{
    return store->tasks.size / sizeof(struct maintenance_task);
}

static struct maintenance_task *task_at(const struct store *store, size_t index)
{
    return (struct maintenance_task *)(void *)store->tasks.data + index;
}

static void remove_task(struct store *store, size_t index)
{
    *task_at(store, index) = *task_at(store, task_count(store) - 1);
    store->tasks.size -= sizeof(struct maintenance_task);
}

void maintenance_add_task(struct store *store, struct maintenance_task task)
{
    if (store->db->failed)
        return;
    buffer_append(&store->tasks, &task, sizeof task);
    store->tasks.failed = false;
}

/*
 * A holder whose last commit got no answer builds on an earlier generation, however few it keeps. Only this
 * supervisor's own such commits are known, so another's session keeps the generation before its newest.
 */
void maintenance_plan_pruning(struct store *store, const struct session_row *session,
                              struct generation_span span)
{
    bool is_anothers = session->holder != HOLDER_NONE && session->holder != store->db->holder;
    int64_t limit = span.oldest - (is_anothers && span.oldest == span.newest);
    int64_t confirmed = store_note(&store->unconfirmed, session->id);
    if (confirmed != 0 && confirmed < limit)
        limit = confirmed;
    if (limit > 1)
        maintenance_add_task(store,
                             (struct maintenance_task){TASK_PRUNE, session->tenant, session->id, limit});
}

void maintenance_forget_release(struct store *store, int64_t session_id)
{
    for (size_t i = task_count(store); i-- > 0;)
        if (task_at(store, i)->kind == TASK_RELEASE && task_at(store, i)->session_id == session_id)
            remove_task(store, i);
}

/* Removes some of the session's generations below `limit`. True if no more are left. */
static bool prune(struct store *store, const struct session_row *session, int64_t limit)
{
    struct db *db = store->db;
    AUTO_ID_RANGES struct id_ranges kept = {0};
    if (session->holder != HOLDER_DELETED)
        pins_read_with_base(store, session, &kept);
    struct survey survey = survey_generations(store, session, &kept, 1, limit);
    AUTO_ID_RANGES struct id_ranges references = survey.references;
    if (survey.end == survey.first)
        return true;
    /* A session that lives on must have a generation left. */
    if (!survey.has_successor && session->holder != HOLDER_DELETED)
        db_fail_index(db);
    db_run(db, SQL_GENERATION_REMOVE, DB_INT(session->id), DB_INT(survey.first), DB_INT(survey.end - 1));
    chunks_release(store, session, &references);
    quota_count(db, session->tenant, 0, -survey.row_bytes);
    return survey.is_complete;
}

/* A task that meets damage is dropped. */
static bool do_task(struct store *store, size_t index, struct error *error)
{
    struct db *db = store->db;
    struct maintenance_task task = *task_at(store, index);
    bool is_finished = true, succeeded;
    struct error cause;
    if (task.kind == TASK_RELEASE) {
        succeeded =
            sessions_release(store, (struct store_lease){task.session_id, .fence = task.number}, &cause);
    } else {
        db_begin(db, DB_WRITE);
        struct session_row session;
        if (sessions_query(db, &session, SQL_SESSION_BY_ID, DB_INT(task.session_id))) {
            int64_t oldest = generations_span(store, session.id, NULL).oldest;
            is_finished = prune(store, &session, task.number < oldest ? task.number : oldest);
        }
        succeeded = db_end(db, &cause);
    }
    if (!succeeded && cause.code != ERROR_STORE_DAMAGED) {
        *error = cause;
        return false;
    }
    if (is_finished || !succeeded)
        remove_task(store, index);
    return true;
}

/* Returns the bytes that this frees. */
static int64_t remove_chunks(struct db *db, int64_t tenant, int64_t family, struct id_range range)
{
    int64_t freed = 0, first = range.first, last = range.end - 1;
    bool has_digests = false;
    for (bool row =
             db_query(db, SQL_CHUNK_REMOVE, DB_INT(first), DB_INT(last), DB_INT(family), DB_INT(tenant));
         row; row = db_next(db)) {
        freed += db_int(db, 0);
        has_digests |= db_int(db, 1) == tenant;
    }
    if (has_digests)
        db_run(db, SQL_DIGEST_REMOVE, DB_INT(first), DB_INT(last));
    return freed;
}

/* Works on the list that `find` selects. False if there is none. */
static bool collect_unreferenced_chunks(struct store *store, struct db_call find)
{
    struct db *db = store->db;
    if (!db_query_call(db, find))
        return false;
    int64_t id = db_int(db, 0), tenant = db_int(db, 1), family = db_int(db, 2), freed = 0;
    AUTO_ID_RANGES struct id_ranges list = {0};
    store_try_decode_ids(store, db_bytes(db, 3), &list);
    int64_t references = id_ranges_size(&list);
    id_ranges_sort(&list);
    shares_lock(db, tenant);

    double deadline = clock_now() + STEP_SECONDS;
    do {
        AUTO_ID_RANGES struct id_ranges unshared = {0};
        shares_drop_some(store, &list, &unshared);
        for (size_t i = 0; i < id_ranges_count(&unshared); i++)
            freed += remove_chunks(db, tenant, family, *id_ranges_at(&unshared, i));
    } while (id_ranges_count(&list) > 0 && !db->failed && clock_now() < deadline);
    if (id_ranges_count(&list) == 0) {
        db_run(db, SQL_UNREFERENCED_REMOVE, DB_INT(id));
    } else {
        AUTO_BUFFER struct buffer room = {0};
        struct bytes rest = store_encode_ids(store, &list, &room);
        db_run(db, SQL_UNREFERENCED_SHORTEN, DB_INT(id), DB_BLOB(rest));
    }
    quota_count(db, tenant, -freed, (id_ranges_size(&list) - references) * QUOTA_REFERENCE_BYTES);
    return true;
}

/* Works on the deleted session that `find` selects, and gives its row. False if there is none. */
static bool collect_deleted_session(struct store *store, struct db_call find, struct session_row *session)
{
    struct db *db = store->db;
    if (!sessions_query_call(db, session, find))
        return false;
    if (prune(store, session, INT64_MAX) && db_query(db, SQL_SESSION_REMOVE, DB_INT(session->id)))
        quota_count(db, session->tenant, 0, -quota_session_bytes(db_int(db, 0)));
    return true;
}

static bool collect_garbage(struct store *store, struct error *error)
{
    struct db *db = store->db;
    struct session_row session = {0};
    db_begin(db, DB_WRITE);
    bool found =
        collect_unreferenced_chunks(store, (struct db_call){.statement = SQL_UNREFERENCED_NEXT}) ||
        collect_deleted_session(store, DB_CALL(SQL_SESSION_HELD_BY, DB_INT(HOLDER_DELETED)), &session);
    if (db_end(db, error)) {
        store->has_garbage = found;
        return true;
    }
    if (session.id != 0 && error->code == ERROR_STORE_DAMAGED) {
        /* Marks it as just used, which puts it behind the other deleted sessions. */
        db_begin(db, DB_WRITE);
        sessions_set_holder(db, &session, HOLDER_DELETED);
        if (!db_end(db, error))
            return false;
    }
    return false;
}

bool maintenance_collect_for(struct store *store, int64_t tenant, bool *found, struct error *error)
{
    *found = true;
    for (size_t i = 0; i < task_count(store); i++)
        if (task_at(store, i)->tenant == tenant)
            return do_task(store, i, error);
    /* Sessions come first, since another supervisor that is collecting one turns it into a list. */
    struct session_row session;
    db_begin(store->db, DB_WRITE);
    *found =
        collect_deleted_session(store, DB_CALL(SQL_SESSION_DELETED_OF_TENANT, DB_INT(tenant)), &session) ||
        collect_unreferenced_chunks(store, DB_CALL(SQL_UNREFERENCED_NEXT_OF_TENANT, DB_INT(tenant)));
    return db_end(store->db, error);
}

/* Looks at the next holder of leases, and ends one of them if it has gone. */
static bool sweep(struct store *store, struct error *error)
{
    struct db *db = store->db;
    db_begin(db, DB_READ);
    int64_t holder =
        db_query(db, SQL_SESSION_NEXT_HOLDER, DB_INT(store->swept_holder)) ? sessions_row(db).holder : 0;
    bool gone = holder != 0 && db_presence(db, holder) == DB_GONE;
    if (!db_end(db, error))
        return false;
    if (gone) {
        db_begin(db, DB_WRITE);
        bool found = sessions_end_a_lease_of(store, holder);
        if (!db_end(db, error))
            return false;
        if (found)
            return true;
    }
    store->swept_holder = holder;
    /* One supervisor that is still there in each sweep, or the cost would grow as the square of their number.
     */
    if (!gone && holder != db->holder) {
        store->sweep_time = clock_now() + SWEEP_SECONDS;
        store->has_garbage = true; /* others may have left some */
    }
    return true;
}

/* When the collector next has something to do. */
static double collection_time(const struct store *store)
{
    if (!store->is_writer) /* a supervisor that only reads writes nothing */
        return INFINITY;
    return fmax(store->retry_time, task_count(store) > 0 || store->has_garbage ? 0 : store->sweep_time);
}

static bool take_step(struct store *store, struct error *error)
{
    if (task_count(store) > 0)
        return do_task(store, task_count(store) - 1, error);
    if (store->sweep_time > clock_now())
        return collect_garbage(store, error);
    if (sweep(store, error))
        return true;
    store->sweep_time = clock_now() + SWEEP_SECONDS;
    return false;
}

bool maintenance_collect(struct store *store, double seconds)
{
    double now = clock_now(), deadline = now + seconds;
    while (now <= deadline && collection_time(store) <= now) {
        struct error error;
        if (!take_step(store, &error))
            store->retry_time = clock_now() + RETRY_SECONDS;
        now = clock_now();
    }
    return collection_time(store) <= now;
}

double maintenance_due_time(void *context)
{
    const struct store *store = context;
    return fmin(store->renew_time, collection_time(store));
}

void maintenance_step(void *context)
{
    struct store *store = context;
    if (store->renew_time <= clock_now()) {
        double interval = store->db->driver->renew(store->db);
        store->renew_time = clock_now() + interval;
    }
    maintenance_collect(store, STEP_SECONDS);
}
