/*
 * Where sessions are kept. A session is a list of generations, and a generation is a list of chunk ids; the
 * store never looks inside a chunk. Any number of supervisors may share a store, and one at a time holds a
 * session's lease. Every call blocks and belongs on the store's thread (queue.h). A call that fails changes
 * nothing. A call that may take long does its work in several transactions, and lets other tenants' jobs run
 * between them.
 */
#ifndef SUPERVISOR_STORE_STORE_H
#define SUPERVISOR_STORE_STORE_H

#include "policy/common/error.h"

#define STORE_NEWEST (-1)       /* as a generation */
#define STORE_NEW_CHUNK 0       /* as a chunk id; real ids are positive */
#define STORE_MAX_NAME_SIZE 255 /* of a session; callers allow less */

struct store;

struct store_name {
    const char *tenant, *session;
};

/* Chunk ids in a snapshot's order. The holder frees `ids`. */
struct store_chunks {
    int64_t *ids;
    size_t count;
};

/* The right to change one session. */
struct store_lease {
    int64_t session_id;
    int64_t fence;
    uint64_t max_storage; /* from the claim */
    double unused_for;    /* for store_release: seconds since the session was last used */
};

/*
 * Says that the working folder is the store's, for a supervisor that may not pass through a folder above it:
 * one that has become another user, or is root without its capabilities. Call it before any store is opened.
 */
MUST_CHECK bool store_use_working_folder(struct error *error);
/* `location` is a folder, made with mode 0700 if missing, or a postgresql:// URL. */
MUST_CHECK struct store *store_open(const char *location, bool durable, struct error *error);
/* Releases any lease still held. */
void store_close(struct store *store);

/* The hash seed of the tenant's new sessions: random, not 0, and the same ever after. */
MUST_CHECK bool store_hash_seed(struct store *store, const char *tenant, uint32_t *seed, struct error *error);

enum store_creation {
    STORE_MUST_EXIST,
    STORE_CREATE,          /* if missing, at generation 0 */
    STORE_CREATE_ON_COMMIT /* if missing; invisible until a commit, and gone if the lease ends without one */
};

struct store_claim {
    struct store_name name;
    enum store_creation creation;
    struct bytes settings; /* for a session that is created; unless empty, damaged ones are read as none */
    uint64_t max_sessions; /* ERROR_LIMIT rather than give the tenant more; 0 for no limit */
    uint64_t max_storage;  /* likewise in bytes, for all that is written under the lease */
};

struct store_session {
    struct store_lease lease;
    bool created;
    struct buffer settings; /* opaque here; the caller frees it */
    double ttl;             /* seconds; 0 for none */
    bool has_lost_settings; /* they were damaged, and the claim has others */
};

/* ERROR_UNKNOWN_SESSION; ERROR_SESSION_BUSY, at once, if another supervisor holds it. */
MUST_CHECK bool store_acquire(struct store *store, const struct store_claim *claim,
                              struct store_session *session, struct error *error);
/* Replaces the settings and, unless `keep` is 0, drops all but the newest `keep` generations. */
MUST_CHECK bool store_configure(struct store *store, struct store_lease lease, struct bytes settings,
                                uint64_t keep, struct error *error);
/* The session, and each fork made of it from now on, expires after so many seconds without use; 0 for never.
 */
MUST_CHECK bool store_set_ttl(struct store *store, struct store_lease lease, double ttl, struct error *error);
/* Also drops chunks that were put and not committed, and notes when the session was used. */
void store_release(struct store *store, struct store_lease lease);
/* Deletes the session and ends the lease. Its chunks are collected later. */
MUST_CHECK bool store_delete(struct store *store, struct store_lease lease, struct error *error);

/* Chunks that are not stored yet. */
struct store_batch {
    const struct bytes *chunks;
    size_t count;
    /*
     * NULL, or for each: whether to share it with any chunk of the tenant's that has the same bytes and was
     * marked too. So its id may be an old one, and may come twice.
     */
    const bool *by_content;
};

/* How far a save has broken up its list of chunks by sharing them. */
struct store_sharing {
    uint64_t bytes, breaks;
    int64_t last_id; /* of the last chunk, if that was shared */
};

struct store_commit {
    /* Ids of the newest generation or from store_put. Each STORE_NEW_CHUNK stands for the next chunk of
     * `batch`, and is overwritten with its id. */
    struct store_chunks chunks;
    struct store_batch batch;
    uint64_t size;         /* of the whole snapshot */
    uint64_t stored_bytes; /* from store_put; the commit adds its own */
    uint32_t hash_seed;
    struct bytes code; /* what led to it, for the history */
    const char *status;
    struct bytes variables; /* opaque here */
    struct bytes lost;      /* opaque here */
    uint64_t keep;          /* of the generations that are not pinned, all but the newest `keep` go */
    /* The store's own. They start as zeros for each save. */
    uint64_t put_credit;
    struct store_sharing sharing;
};

/*
 * Stores chunks ahead of `commit`, so that none waits in memory, and fills `ids`. Of the commit, only `keep`
 * need be set by then.
 */
MUST_CHECK bool store_put(struct store *store, struct store_lease lease, struct store_batch batch,
                          int64_t *ids, struct store_commit *commit, struct error *error);
/* Drops the chunks that were put since the last commit. */
void store_discard(struct store *store, struct store_lease lease);

/* Adds a generation in one transaction. ERROR_LEASE_LOST if another supervisor has taken the session. */
MUST_CHECK bool store_commit(struct store *store, struct store_lease lease, struct store_commit *commit,
                             int64_t *generation, struct error *error);
/* Adds a generation that holds what `target` held. */
MUST_CHECK bool store_rewind(struct store *store, struct store_lease lease, int64_t target, uint64_t keep,
                             struct error *error);
/*
 * A pinned generation is never pruned, and does not count towards `keep`. Pinning it again, or pinning
 * generation 0, changes nothing. ERROR_UNKNOWN_GENERATION, naming those that there are.
 */
MUST_CHECK bool store_pin(struct store *store, struct store_lease lease, int64_t generation, bool pinned,
                          struct error *error);
/*
 * Makes the session `name`, with the source's settings and, under the same number, that generation. This is
 * the fork's base, which it keeps even when its history no longer lists it. Stores no chunk. Unless it is
 * NULL, `source_id` gets the id of the session that was copied.
 */
MUST_CHECK bool store_fork(struct store *store, struct store_name source, int64_t generation,
                           const char *name, uint64_t max_sessions, uint64_t max_storage, int64_t *source_id,
                           struct error *error);

/* The code of a generation that does not follow from the one before it. A rewind's ends with its target. */
#define STORE_REWIND_CODE "# rewind to generation "
#define STORE_IMPORT_CODE "# import"

/* Generation 0 always exists, and has no chunks and the tenant's hash seed. */
struct store_generation {
    int64_t session_id;
    int64_t number;
    uint64_t size;
    uint32_t hash_seed;
    struct store_chunks chunks;
    struct buffer variables, lost;
};

/* Readers need no lease. ERROR_UNKNOWN_SESSION; ERROR_UNKNOWN_GENERATION, naming those that there are. */
MUST_CHECK bool store_read_generation(struct store *store, struct store_name name, int64_t number,
                                      struct store_generation *generation, struct error *error);
void store_generation_free(struct store_generation *generation);

/* What a session was forked from. The source may since have been deleted, and its name used again. */
struct store_parent {
    int64_t fork_id;    /* of the session that was asked about */
    int64_t session_id; /* 0 if the session is no fork, or one that format 1 made */
    char name[STORE_MAX_NAME_SIZE + 1];
    int64_t base; /* for store_read_generation on the fork; may be 0 */
};

MUST_CHECK bool store_read_parent(struct store *store, struct store_name name, struct store_parent *parent,
                                  struct error *error);
MUST_CHECK bool store_read_settings(struct store *store, int64_t session_id, struct buffer *out,
                                    struct error *error);
/* Appends one chunk as it was given. ERROR_STORE_DAMAGED if it is missing or fails its checksum. */
MUST_CHECK bool store_read_chunk(struct store *store, int64_t session_id, int64_t chunk_id,
                                 struct buffer *out, struct error *error);

/*
 * Appends an array, oldest first, of {generation, time, code, status, size, bytes, pinned}.
 * Times are Unix seconds.
 */
MUST_CHECK bool store_pack_history(struct store *store, struct store_name name, struct buffer *out,
                                   struct error *error);
/* Times are Unix seconds. */
struct store_entry {
    struct bytes name;
    int64_t generation;
    uint64_t size;
    double created, updated;
};

/* The settings are empty if they are damaged. It returns false to see no more, and must not call the store.
 */
typedef bool store_visitor(void *context, const struct store_entry *entry, struct bytes settings);
/* Visits the tenant's sessions whose names come after `after`, by name. */
MUST_CHECK bool store_list_sessions(struct store *store, const char *tenant, const char *after,
                                    store_visitor *visit, void *context, struct error *error);

struct store_description {
    struct store_entry entry; /* but for its name */
    struct store_parent parent;
    double ttl;
    struct buffer settings; /* the caller frees it, even after a failure */
};

MUST_CHECK bool store_describe(struct store *store, struct store_name name,
                               struct store_description *description, struct error *error);

/* The store keeps these by number, so a new one goes at the end. */
enum store_counter {
    STORE_CPU_MICROSECONDS,
    STORE_REQUESTS,
    STORE_RUNS,
    STORE_NETWORK_SENT,
    STORE_NETWORK_RECEIVED,
    STORE_COUNTER_COUNT
};

struct store_usage {
    int64_t counts[STORE_COUNTER_COUNT];
    int64_t stored_bytes; /* as the quota counts them */
    int64_t sessions;
};

/* Adds them to the tenant's, and zeroes them unless it is sure that they were not added. So none counts
 * twice. */
MUST_CHECK bool store_add_usage(struct store *store, const char *tenant, int64_t counts[STORE_COUNTER_COUNT],
                                struct error *error);
/* After a store_add_usage, which makes the table. */
MUST_CHECK bool store_read_usage(struct store *store, const char *tenant, struct store_usage *usage,
                                 struct error *error);

/* Deletes a bounded number of sessions that nobody holds and that were last used over `age` seconds ago. */
MUST_CHECK bool store_expire(struct store *store, double age, struct error *error);
/* Likewise by their own ttl. */
MUST_CHECK bool store_expire_by_ttl(struct store *store, struct error *error);
/* Notes a use that needs no lease. A session that has no ttl is left as it is, unless `without_ttl`. */
MUST_CHECK bool store_touch(struct store *store, struct store_name name, bool without_ttl,
                            struct error *error);

#endif
