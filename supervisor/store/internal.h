/* What the files of the store's logic share. Unless it says otherwise, each call is part of a transaction. */
#ifndef SUPERVISOR_STORE_INTERNAL_H
#define SUPERVISOR_STORE_INTERNAL_H

#include "supervisor/store/blob.h"
#include "supervisor/store/db.h"
#include "supervisor/store/id_ranges.h"
#include "supervisor/store/receipts.h"
#include "supervisor/thread/queue.h"

enum {
    HOLDER_NONE = 0,
    HOLDER_DELETED = -1
};

/* Work on one session that is left for the collector. */
struct maintenance_task {
    enum {
        TASK_PRUNE,  /* the generations below `number` */
        TASK_RELEASE /* the lease with the fence `number` */
    } kind;
    int64_t tenant; /* 0 if unknown */
    int64_t session_id;
    int64_t number;
};

struct store_queue {
    struct thread_queue *thread; /* NULL until the store has a queue */
};

struct store {
    struct db *db;
    char *location;
    struct blob_codec codec;
    struct store_queue queue;
    bool is_writer;       /* only then does it collect garbage */
    struct buffer tasks;  /* of struct maintenance_task */
    bool has_garbage;     /* as far as this supervisor knows */
    int64_t swept_holder; /* where the search for holders that have gone stands */
    double sweep_time, renew_time, retry_time;
    struct buffer recounted;   /* notes: 1 for each tenant that this supervisor has recounted */
    struct buffer unconfirmed; /* notes: for a session whose last commit got no answer, the last that did */
    bool has_receipts;         /* the table is known to be there */
    struct store_receipt_key receipt; /* of the job that is running */
};

struct session_row {
    int64_t id, tenant, family, holder, fence;
    bool is_visible;
    int64_t base;    /* 0 unless it is a fork */
    bool has_pinned; /* now or ever: only then can its numbers have gaps, but for one after the base */
};

struct tenant_row {
    int64_t id;
    uint32_t hash_seed;
};

/* The numbers of a session's generations, and the size of the newest. All zeros if it has none. */
struct generation_span {
    int64_t oldest, newest;
    uint64_t size;
};

/* store.c */

/* Unix microseconds. */
int64_t store_time(void);
/* Outside a transaction: lets other tenants' jobs run, if it is their turn. */
void store_yield(struct store *store);
/* Commits, yields and begins another transaction. A failure sticks, for the one db_end to report. */
void store_split_transaction(struct store *store, enum db_mode mode);
/* Encodes `data` in the empty buffer `room`, and returns the result. */
struct bytes store_encode(struct store *store, struct bytes data, struct buffer *room);
struct bytes store_encode_ids(struct store *store, const struct id_ranges *ranges, struct buffer *room);
/* These append. `what` names the blob if it is damaged. */
void store_decode(struct store *store, struct bytes blob, const char *what, struct buffer *out);
void store_decode_ids(struct store *store, struct bytes blob, struct id_ranges *ranges);
/* For work that damage must not stop. If this is false, `ranges` is left empty. */
bool store_try_decode_ids(struct store *store, struct bytes blob, struct id_ranges *ranges);
/* Fails the transaction if the buffer has failed. */
void store_check_memory(struct store *store, const struct buffer *buffer);
/* The id is 0 if there is no such tenant. */
struct tenant_row store_find_tenant(struct db *db, const char *name);
/* Adds the tenant if it is new. */
struct tenant_row store_tenant(struct store *store, const char *name);
/* A small table of numbers by id, in a buffer. 0 is the number of an id that it lacks. */
int64_t store_note(const struct buffer *notes, int64_t id);
void store_set_note(struct buffer *notes, int64_t id, int64_t value);

/* quota.c */

/* What each reference to a chunk counts for: it has a row of `chunks`, or a share in a row of `shares`. */
#define QUOTA_REFERENCE_BYTES 64

/* One call's dealings with its tenant's quota, over all its attempts. */
struct quota {
    uint64_t limit;  /* 0 for none */
    uint64_t credit; /* what the call will free once it has succeeded */
    /* Set when quota_check fails. */
    enum {
        QUOTA_PASSED,
        QUOTA_EXCEEDED,
        QUOTA_UNCOUNTED
    } verdict;
    int64_t tenant, wanted;
    int collections; /* how often garbage has been collected for the call */
};

/* What a row counts for, given the size of its blobs. */
int64_t quota_session_bytes(int64_t settings_size);
int64_t quota_generation_bytes(int64_t blobs_size);
/* Before `bytes` are written. Fails with ERROR_LIMIT unless they fit. */
void quota_check(struct store *store, struct quota *quota, int64_t tenant, int64_t bytes);
/* Counts what has been written or, if negative, removed. `row_bytes` is all but the data of chunks. */
void quota_count(struct db *db, int64_t tenant, int64_t chunk_bytes, int64_t row_bytes);
/* For a tenant that has just been added. */
void quota_start_counting(struct db *db, int64_t tenant);
int64_t quota_used(struct db *db, int64_t tenant);
/* Outside a transaction, after an attempt has failed with `error`. True if another is worth making. */
MUST_CHECK bool quota_make_room(struct store *store, struct quota *quota, struct error *error);

/* sessions.c */

/* The row that one of the statements that select a session has just found. */
struct session_row sessions_row(struct db *db);
/* Runs one of those statements. False if it finds no session. */
#define sessions_query(db, session, ...) sessions_query_call(db, session, DB_CALL(__VA_ARGS__))
MUST_CHECK bool sessions_query_call(struct db *db, struct session_row *session, struct db_call call);
/* For readers. Fails with ERROR_UNKNOWN_SESSION. */
struct session_row sessions_find(struct db *db, struct store_name name);
/* For a session that was found earlier in the call. Fails with ERROR_UNKNOWN_SESSION. */
void sessions_check_still_named(struct db *db, struct store_name name, int64_t id);
/* Keeps the lease from being taken until the transaction ends. Fails with ERROR_LEASE_LOST. */
struct session_row sessions_leased(struct db *db, struct store_lease lease);
/*
 * Adds an invisible session that this supervisor holds, with the family and settings of `source`. The caller
 * checks and counts `*bytes`. Fails with ERROR_SESSION_EXISTS.
 */
struct session_row sessions_add_fork(struct store *store, const struct session_row *source, const char *name,
                                     uint64_t max_sessions, int64_t *bytes);
/* Hands the chunks that were put and not committed to the collector. */
void sessions_abandon_puts(struct store *store, int64_t session_id);
void sessions_set_holder(struct db *db, const struct session_row *session, int64_t holder);
/* Ends one of the holder's leases. False if it has none. */
bool sessions_end_a_lease_of(struct store *store, int64_t holder);
/* A transaction of its own. True if the lease has ended, now or earlier. */
MUST_CHECK bool sessions_release(struct store *store, struct store_lease lease, struct error *error);

/* generations.c */

/* A generation's columns, with the blobs encoded. */
struct generation_row {
    uint64_t size, stored_bytes;
    uint32_t hash_seed;
    char status[32];
    struct buffer chunks, code, lost, variables;
};

#define AUTO_GENERATION_ROW __attribute__((cleanup(generations_free_row)))

void generations_free_row(struct generation_row *row);
/* What it counts for against the quota. */
int64_t generations_row_bytes(const struct generation_row *row);
/* Also gives the newest generation's set of chunks, unless `chunks` is NULL. */
struct generation_span generations_span(struct store *store, int64_t session_id, struct id_ranges *chunks);
/* Resolves STORE_NEWEST. Fails with ERROR_UNKNOWN_GENERATION. */
int64_t generations_choose(struct store *store, const struct session_row *session,
                           struct generation_span span, int64_t number);
/* Fills an empty row. Generation 0 is made up. False if there is no such row. */
MUST_CHECK bool generations_read(struct store *store, const struct session_row *session, int64_t number,
                                 struct generation_row *row);
/* The oldest generation of `span` that is among the newest `keep` that are not pinned. */
int64_t generations_oldest_kept(struct store *store, const struct session_row *session,
                                struct generation_span span, uint64_t keep);
/* Adds the row as the newest generation of `span`. */
void generations_add(struct store *store, int64_t session_id, struct generation_span span,
                     const struct generation_row *row);
/* Adds the generation that follows `before`, and ends the transaction. */
MUST_CHECK bool generations_append(struct store *store, const struct session_row *session,
                                   struct generation_span before, uint64_t keep,
                                   const struct generation_row *row, const struct quota *quota,
                                   struct error *error);
/* As quota_make_room, for a call that leads to the next generation, which lists at least the set `listed`. */
MUST_CHECK bool generations_make_room(struct store *store, struct store_lease lease, uint64_t keep,
                                      const struct id_ranges *listed, struct quota *quota,
                                      struct error *error);

/* receipts.c */

/* This transaction carries out the request of the job, if that has a receipt. `session` is "" for its own. */
void receipts_mark(struct store *store, const char *session, int64_t generation);

/* pins.c */

/* These fill an empty set with numbers of generations. */
void pins_read(struct store *store, int64_t session_id, struct id_ranges *pins);
void pins_read_with_base(struct store *store, const struct session_row *session, struct id_ranges *kept);

/* survey.c */

/* What the generations from `first` to before `end` hold, and so what removing them frees. */
struct survey {
    int64_t first, end;
    int64_t row_bytes;           /* as the quota counts them */
    struct id_ranges references; /* an id for each reference; the caller frees it */
    bool has_successor;          /* the session has a generation `end` */
    bool is_complete;            /* none below the limit is left */
};

/*
 * Looks at the generations from `first` that are below `limit` and not in the set `kept`, as far as one short
 * step can. Any earlier ones that are not kept are taken to have been removed.
 */
struct survey survey_generations(struct store *store, const struct session_row *session,
                                 const struct id_ranges *kept, int64_t first, int64_t limit);

/* chunk_batch.c */

/* Chunks that are ready to be written. */
struct chunk_batch {
    struct store_batch given;
    struct chunk_batch_entry *entries;
    struct buffer data;
    /* Set by chunk_batch_place. */
    struct id_range added; /* the ids of the chunks to write */
    uint64_t added_bytes;
    struct id_ranges found;       /* the set of those that the tenant has. The caller must reference them. */
    struct store_sharing sharing; /* with this batch counted */
};

#define AUTO_CHUNK_BATCH __attribute__((cleanup(chunk_batch_free)))

/* Comes before the transaction, so that other supervisors do not wait for the compressor. */
struct chunk_batch chunk_batch_encode(struct store *store, struct store_batch given);
void chunk_batch_free(struct chunk_batch *batch);
/* Gives each chunk an id. Calls shares_lock if any is to be shared by content. */
void chunk_batch_place(struct store *store, const struct session_row *session, struct chunk_batch *batch,
                       struct store_sharing sharing);
/* Only if chunk_batch_place has not failed. */
int64_t chunk_batch_id(const struct chunk_batch *batch, size_t index);
/* Checks that the quota has room for the new chunks and `row_bytes` more, writes them, and counts both. */
void chunk_batch_write(struct store *store, const struct session_row *session,
                       const struct chunk_batch *batch, int64_t row_bytes, struct quota *quota);

/* shares.c */

/* Until the transaction ends, no other removes one of the tenant's chunks or changes a count of references.
 */
void shares_lock(struct db *db, int64_t tenant);
/* Adds a reference to each chunk. The caller has the lock, and has since seen that the chunks are there. */
void shares_add(struct store *store, const struct id_ranges *set);
/* One short step of that, which moves the ids that it has dealt with to `added`. */
void shares_add_some(struct store *store, struct id_ranges *set, struct id_ranges *added);
/*
 * Takes some ids off the end of the list, and drops a reference to each. Those for which that was the last go
 * to `unshared`, and the caller, who has the lock, removes them. A sorted list takes fewer steps.
 */
void shares_drop_some(struct store *store, struct id_ranges *list, struct id_ranges *unshared);

/* chunks.c */

/* Records under `id` that the session has a reference to each chunk, for a generation that is still to come.
 */
void chunks_note_put(struct store *store, const struct session_row *session, int64_t id,
                     const struct id_ranges *list);
/* Hands one reference for each id of the list, which is used up, to the collector. */
void chunks_release(struct store *store, const struct session_row *session, struct id_ranges *list);

/* readers.c */

struct session_entry {
    struct session_row row;
    struct bytes name, settings; /* the second as it is stored */
    int64_t created, updated;
    struct generation_span span;
    bool has_garbage; /* generations below `span.oldest` are still there */
};

/* Visits the tenant's sessions after that name, splitting the transaction as it goes. `visit` runs no
 * statement, and returns false to see no more. */
void readers_visit_sessions(struct store *store, int64_t tenant, const char *after,
                            bool (*visit)(struct store *, const struct session_entry *, void *),
                            void *context);

/* maintenance.c */

/* Without memory for it, a task waits until the session is next used or the store is closed. */
void maintenance_add_task(struct store *store, struct maintenance_task task);
/* Adds a task to remove the generations below `span.oldest`, as far as no holder can still need them. */
void maintenance_plan_pruning(struct store *store, const struct session_row *session,
                              struct generation_span span);
/* For a session that has been leased again: its new fence may be the one that a failed attempt had chosen. */
void maintenance_forget_release(struct store *store, int64_t session_id);
/* Outside a transaction: collects for about that long, but one step at least. True if more is left. */
bool maintenance_collect(struct store *store, double seconds);
/* Outside a transaction: collects one step of the tenant's garbage, and tells whether there was any. */
MUST_CHECK bool maintenance_collect_for(struct store *store, int64_t tenant, bool *found,
                                        struct error *error);
/* The background work of the store's queue. What fails is tried again later. */
double maintenance_due_time(void *store);
void maintenance_step(void *store);

#endif
