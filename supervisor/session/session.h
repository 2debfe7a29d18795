/*
 * A session in memory, and the states of its life. One that has no request, no lease and nothing to tell is
 * only in the store. The main paths are these; the table in session.c has them all.
 *
 *                 lease          start                 restored
 *      STORED <---------> LEASED -------> RESTORING -------------> IDLE_SAVED <-----------------+
 *         ^      release   ^  ^                                     |   ^                       |
 *         |                |  +--- the worker ends ---+       begin v   | end                   | commit
 *         | told      told |                          +-------- RUNNING_SAVED                   |
 *         |                |                                        | change                    |
 *     DISOWNED <------ ROLLED_BACK                                  v           snapshot        |
 *          the lease       ^                          +-------- RUNNING_UNSAVED ----------> COMMITTING
 *          is lost         +------ the worker ends ---+         end |   ^ begin                 |
 *                                                                   v   |                       | it fails
 *                                                                 IDLE_UNSAVED <----------------+
 *
 * A run with `suspend` that waits only on awaited calls needs no state here. It is in the snapshot, like a
 * variable, so its session is IDLE_SAVED or STORED and can be forked, rewound or evicted. A run that waits in
 * any other call cannot be saved, and has these two:
 *
 *                          block             begin               change
 *         RUNNING_UNSAVED -------> BLOCKED <-------> RESUMING ----------> RUNNING_UNSAVED
 *                                            end, if the answers are refused
 *
 * These always hold, and each change of state asserts them:
 *
 *   1. A session has a worker in just the states that name its work: RESTORING to COMMITTING.
 *   2. A worker runs, and a snapshot is committed, only for the first request in the session's queue. But a
 *      sandbox that has a running job is not frozen between requests.
 *   3. That request has been given room by the scheduler, unless it is closing the session.
 *   4. A session that is held and not temporary has all that it needs to give its lease back.
 *   5. A temporary session has no snapshot, and none on the way.
 *   6. An unfinished import has the lease, and has it to itself: no worker is making another snapshot.
 *   7. Only a live worker holds memory, or may reuse the chunks of the last snapshot.
 *   8. The worker of a blocked run serves only `resume`.
 *
 * The table itself gives one more. Changes that no snapshot holds can leave in only two ways: by
 * EVENT_DISCARD, because a client asked, or through ROLLED_BACK or DISOWNED, which last until a client has
 * been told.
 *
 * A state that outlasts a request is one more row of the table, with its traits beside it. Callers ask
 * about traits, through the functions below, and seldom name a state.
 */
#ifndef SUPERVISOR_SESSION_SESSION_H
#define SUPERVISOR_SESSION_SESSION_H

#include "supervisor/monitor/job.h"
#include "supervisor/session/manifest.h"
#include "supervisor/session/request.h"

#define SESSION_NAME_SIZE 129

enum session_state {
    SESSION_STORED = 1,      /* not held here, and perhaps not in the store either */
    SESSION_PROVISIONAL,     /* held for an import, without which it will not exist */
    SESSION_LEASED,          /* held, with no worker; a temporary session is held without a lease */
    SESSION_RESTORING,       /* a new worker is reading the newest generation */
    SESSION_IDLE_SAVED,      /* the worker is frozen, and the store has its state */
    SESSION_IDLE_UNSAVED,    /* the worker is frozen, and holds changes that no generation does */
    SESSION_RUNNING_SAVED,   /* the worker is serving a request, and had no such changes */
    SESSION_RUNNING_UNSAVED, /* likewise, and has some */
    SESSION_BLOCKED,         /* the worker is frozen in the middle of a run, which no snapshot can hold */
    SESSION_RESUMING,        /* that worker has been sent answers, and has yet to reply */
    SESSION_COMMITTING,      /* the worker is frozen, and a snapshot of its changes is going to the store */
    SESSION_ROLLED_BACK,     /* the worker took changes with it, and no client has been told */
    SESSION_DISOWNED,        /* likewise, and another supervisor has taken the lease */
    SESSION_STATE_END
};

enum session_event {
    EVENT_LEASE,
    EVENT_LEASE_FOR_IMPORT, /* of a session that did not exist */
    EVENT_START,            /* of a worker */
    EVENT_RESTORED,
    EVENT_BEGIN,    /* of an exchange with the worker */
    EVENT_CHANGE,   /* it has replied to an operation that changes the state */
    EVENT_END,      /* of an exchange that made no snapshot */
    EVENT_SNAPSHOT, /* the end of one that did */
    EVENT_BLOCK,    /* the end of one whose run is blocked */
    EVENT_COMMIT,
    EVENT_COMMIT_FAILED,
    EVENT_WORKER_ENDED,
    EVENT_TOLD,    /* a client has heard of the rollback */
    EVENT_DISCARD, /* a client has asked for something that replaces or ends the state */
    EVENT_RELEASE,
    EVENT_LEASE_LOST,
    EVENT_COUNT
};

/* What the last restore of a worker's state took, and how far the state has moved since. */
struct restore_cost {
    bool is_known;
    uint64_t peak;
    uint64_t memory;  /* of the session's worker at the time */
    uint64_t changed; /* bytes of snapshots */
};

/* What the next reply that has `lost` and `warnings` is to say. */
struct restore_report {
    struct buffer reply;      /* to the last restore */
    struct buffer ended_jobs; /* a warning of the jobs, and their files, that went with a worker */
    bool dropped_changes;
    bool lacks_environment;
    /* For the reason in `imaging.last_failure`: none was made, or one did not replay. */
    bool lacks_image, image_failed;
};

/* Of a page image (images.h). `top` is NULL if the base is all of it. */
struct image_layers {
    struct layer *base, *top;
};

struct imaging {
    bool goes_back;           /* it has been rolled back or rewound, and so may well be again */
    bool snapshot_has_losses; /* the last save named something as lost */
    unsigned rollbacks;       /* in a row, to the newest generation */
    struct error last_failure;
    unsigned failures, commits_to_skip; /* in a row; and how long `auto` waits before it tries again */
    int64_t failed_generation;
    /* While it has a worker. */
    uint64_t base_serial;       /* of the layer that the worker would make its next one on; or 0 */
    struct image_layers mapped; /* what the worker was replayed from */
    uint64_t mapped_size;
};

/* See jobs.h. */
struct session_jobs {
    TAILQ_HEAD(, job) all; /* oldest first */
    unsigned count, running;
    bool has_run_since_save;
    LIST_ENTRY(session) link; /* in the service's list, while any is running */
};

struct session {
    char name[SESSION_NAME_SIZE]; /* first, as the key of the tenant's tree */
    struct tenant_state *owner;
    enum session_state state;
    struct request_list requests; /* the first is being served */
    struct error rollback;        /* how it was ROLLED_BACK or DISOWNED */
    uint64_t unheard_request;     /* whose reply told nobody of that, until another takes its turn; or 0 */

    /* While it is held. */
    struct store_lease lease;
    struct lease_release *release; /* made ahead, so that giving the lease back cannot fail */
    struct settings settings;      /* otherwise zeros, but for a profile */
    double created;                /* if it is temporary: in Unix seconds */
    struct manifest manifest;      /* of the newest generation */
    struct restore_report report;
    struct pending_generation *import; /* the pieces so far; or NULL */
    struct imaging imaging;
    struct session_jobs jobs;
    struct session_network *network; /* network.c's; or NULL */
    struct shared_pool *pool;        /* that its workers come from; or NULL */

    /* While it has a worker. */
    struct monitor *worker;
    uint64_t memory; /* when it was last frozen */
    struct restore_cost restore_cost;
    bool is_outdated;       /* a reload has changed what its sandbox would be given */
    struct kept_base *base; /* that its sandbox was started from; or NULL */

    /* For the scheduler. A session with no request is in the service's idle list. */
    struct resources charged;
    TAILQ_ENTRY(session) idle_link;
    double idle_since;
    double eviction_failed_at;
    double used_at; /* by a client */
};

bool session_is_held(const struct session *session);
/* Whether it has changes that the store does not, in its worker. */
bool session_has_changes(const struct session *session);
/* Also if a job may have written files since the last snapshot. */
bool session_may_have_changes(const struct session *session);
/* Whether such changes are gone, and a client has yet to hear of it. */
bool session_is_rolled_back(const struct session *session);
/* Whether its worker is in the middle of a run that waits for `resume`. */
bool session_is_blocked(const struct session *session);
/* Whether it has a worker that no request is using. */
bool session_is_idle(const struct session *session);

/* The one function that changes a session's state. The fields that go with the new state must be set. */
void session_apply(struct session *session, enum session_event event);
/* Makes what is counted against the tenant agree with the session, and with its first request. */
void session_recount(struct session *session);

/* Before an attempt to take the lease. */
MUST_CHECK bool session_prepare_release(struct session *session, struct error *error);
/* Takes `manifest` as the newest generation. */
void session_adopt(struct session *session, struct manifest *manifest);
/* Holds it with no lease, or changes the settings of one that is held so. */
void session_hold_temporary(struct session *session, const struct settings *settings);

/* The worker has ended, or is to. If changes go with it, the next request is told `when`, and why. */
void session_lose_worker(struct session *session, const char *when, const struct error *cause);
/* Ends the worker, if any, of a session that has no changes. */
void session_end_worker(struct session *session);
/* Ends the worker of a session that is being replaced, and has the report say if changes go with it. */
void session_discard(struct session *session);
/* Ends any import under way. A session that it was to create goes with it. */
void session_drop_import(struct session *session);
/* Lets go of a session that has no changes. The store's thread ends the lease before any later job. */
void session_release(struct session *session);
/* Lets go of a session that the store has erased. */
void session_forget(struct session *session);
void session_lose_lease(struct session *session, const struct error *cause);

/* What its worker would hold if it shared nothing with an image or a base, for which it is not charged. */
static inline uint64_t session_footprint(const struct session *session)
{
    return session->memory + session->imaging.mapped_size;
}

/* Its session's, if that is held, and otherwise its tenant's first. */
static inline const struct profile *request_profile(const struct request *request)
{
    const struct session *session = request->session;
    return session != NULL && session_is_held(session) ? session->settings.profile
                                                       : request->owner->tenant->profile;
}

static inline struct image_origin session_image_origin(const struct session *session)
{
    return (struct image_origin){session->lease.session_id, session->manifest.generation};
}

static inline struct store_name session_store_name(const struct session *session)
{
    return (struct store_name){.tenant = session->owner->tenant->name, .session = session->name};
}

#endif
