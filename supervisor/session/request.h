/*
 * A request, and what its steps can do with it.
 *
 * A request is served as a chain of steps, which driver.c calls from the loop. Each step says what comes
 * next, at once or from the callback of something that it has started, by exactly one call of
 * request_then, request_continue, request_reply or request_fail. None of those does more than leave a note
 * for the driver, so no request or session is ever freed beneath a step.
 */
#ifndef SUPERVISOR_SESSION_REQUEST_H
#define SUPERVISOR_SESSION_REQUEST_H

#include "supervisor/session/service_state.h"
#include "supervisor/session/settings.h"

typedef void step(struct request *request);
typedef bool store_step(struct request *request, struct store *store, struct error *error);

/* What the driver sees to, in this order, before it calls a step. */
enum need {
    NEED_RECEIPT = 32, /* the store has the request's id, and did not have it before */
    NEED_TURN = 1,     /* the session's earlier requests have ended; every first step has this */
    NEED_LEASE = 2,    /* taken as the request's `claim` says */
    NEED_ROOM = 4,     /* the scheduler has granted the request's `reservation` */
    NEED_SAVED = 8,    /* the store has all of the session's state, unless the session is temporary */
    NEED_WORKER = 16   /* the lease, room, and a worker that holds the session's state */
};

enum method_trait {
    METHOD_IN_SESSION = 1,        /* joins the queue of the session that it names, or of a new one */
    METHOD_RUNS_CODE = 2,         /* answers with a Result, and is what `cancel` stops */
    METHOD_GRADES = 4,            /* runs code too, but in no session's worker */
    METHOD_FREES = 8,             /* frees what it names, so it needs no room, and is not cancelled */
    METHOD_UNREFUSABLE = 16,      /* waits for room however long, where others get ERROR_OVERLOADED */
    METHOD_KEEPS_IMPORT = 32,     /* any other ends an unfinished import */
    METHOD_IGNORES_ROLLBACK = 64, /* any other is refused, to tell of one */
    METHOD_RESUMES = 128,         /* goes on with a run that has `suspend`, and may be a notebook cell */
    METHOD_WHILE_BLOCKED = 256,   /* any other is refused the worker of a blocked run */
    METHOD_CANCELLABLE = 512,     /* `cancel` stops it too, though it runs no code */
    METHOD_UNMETERED = 1024,      /* `usage` does not count it */
    METHOD_STARTS_JOB = 2048,
    /* Without either of these, the reply to a request with an id is kept in memory alone. */
    METHOD_CHANGES_SESSION = 4096, /* it is kept in the store too */
    METHOD_ONLY_READS = 8192,      /* it is not kept, unless it tells of a rollback */
};

struct method {
    const char *name;
    unsigned traits;
    unsigned needs;
    step *handler;
    const struct schema *params;
    /* Each may be NULL. The first refuses what the schema cannot, before any need is met. */
    bool (*check)(struct request *request, struct error *error);
    void (*ended)(struct request *request, const struct error *error);
    /* For a method that is in a session only at times: a str that names it, or nothing. */
    struct bytes (*session)(const struct request *request);
};

/* A generation whose image may serve. */
struct image_origin {
    int64_t session_id; /* not its name, which a later session may take */
    int64_t generation;
};

/* How the lease is taken. All zeros resumes a stored session as it is. */
struct claim {
    enum store_creation creation;
    bool has_settings; /* to replace those stored */
    struct settings settings;
    /* What came of it. */
    struct store_lease lease;
    bool created;
};

/* Room for workers. */
struct room {
    enum lane_id lane;
    uint64_t sandboxes; /* 0 for the session's own worker, up to its memory limit */
    uint64_t memory;
};

struct reservation {
    enum {
        RESERVATION_NONE,
        RESERVATION_WAITING,
        RESERVATION_GRANTED
    } state;
    struct room room;
    double time_used; /* by a script, in seconds of a core */
    void *context;    /* for `granted` */
    /* The scheduler's. */
    struct request *request;
    void (*granted)(struct reservation *reservation);
    struct resources charged;
    uint64_t first_review;
    TAILQ_ENTRY(reservation) link;
};

/* What serves in place of the functions of service.h. */
struct waiter_methods {
    void (*resume)(struct request *waiter);
    void (*answer)(struct request *waiter, uint32_t call, struct bytes failure, struct bytes value);
    void (*cancel)(struct request *waiter);
    void (*abandon)(struct request *waiter);
};

/* Of a request that only waits for another with its id. See repeats.h. */
struct request_wait {
    const struct waiter_methods *methods; /* NULL unless it is one */
    struct receipt *receipt;              /* NULL once it has stopped waiting */
    uint64_t last_event;
    bool streams, is_behind;
    LIST_ENTRY(request) link;
};

struct request {
    struct tenant_state *owner;
    const struct method *method; /* NULL if it was refused at once */
    unsigned traits;             /* the method's, to begin with */
    struct session *session;     /* whose queue it is in, if any */
    struct buffer params;
    struct bytes given[SCHEMA_MAX_FIELDS]; /* found once, as each search may pass millions of values */
    const struct request_events *events;   /* NULL if nobody is listening */
    void *context;
    uint64_t serial;
    double received;

    step *next; /* NULL once it has its answer */
    unsigned needs;
    bool is_runnable;
    bool is_cancelled;
    bool is_cancelled_gently;  /* set first: its code is to be interrupted, and its session kept */
    bool is_cancelled_by_stop; /* of the service, and by no client before that */
    step *on_cancel;           /* cuts short what the current step waits for; or NULL */
    struct monitor *monitor;   /* of its session's worker, during an exchange */
    struct monitor
        *throwaway;        /* a worker that belongs to no session, and ends with it at the latest; or NULL */
    struct monitor *early; /* from restore_start_early; or NULL */
    struct sandbox_shape early_shape;
    struct claim claim;
    struct reservation reservation;
    void *work; /* the method's own */
    void (*free_work)(void *work);

    struct store_job job;
    store_step *on_store;
    step *after_store;
    struct store_generation stored; /* what the store's thread has read for it */

    struct receipt *receipt;              /* if it has an id, until it is answered */
    struct store_receipt_key receipt_key; /* if the store has that id as its own */
    bool is_repeat;                       /* the store had the id, and gave the answer */
    struct request_wait wait;

    struct buffer result;
    struct error error; /* a place for any step's error */
    bool has_failed;
    bool has_begun;             /* so a failure is no refusal, and a repeat is not to try again */
    bool is_answer_final;       /* it may still have to be stored */
    bool has_asked_for_account; /* of its session's use of the network */
    bool owes_image;            /* its session's worker is to make one once the reply has gone */
    bool has_been_answered;     /* and it lasts only for that */
    bool tells_rollback;        /* its answer says that unsaved changes are gone */
    bool was_carried_out;       /* a fork or rewind is in the store, whatever follows */
    enum {
        BASE_UNTRIED,
        BASE_MADE, /* or it tried to, and will not again */
        BASE_FAILED
    } base_attempt;
    struct image_origin copied; /* what that copied; STORE_NEWEST if it kept its number */
    const char *away_from;      /* its own session, while it waits in another's queue; or NULL */
    const char *restored_from;  /* "image" or "snapshot", once it has restored its session */
    struct buffer saved;        /* the reply to a save that it made on the way */
    struct bytes warnings;      /* an array of more, for its reply; or empty */
    TAILQ_ENTRY(request) link, session_link, runnable_link;
};

/* A request that has no method, params or session yet. NULL for want of memory. */
MUST_CHECK struct request *request_create(struct tenant_state *owner);
/* Sets the method, and makes its handler the first step. */
void request_begin(struct request *request, const struct method *method);
void request_free(struct request *request);

/* Names the next step, for a later request_continue. */
void request_plan(struct request *request, unsigned needs, step *next);
void request_continue(struct request *request);
/* Both at once. */
void request_then(struct request *request, unsigned needs, step *next);

step request_reply; /* with `result` */
void request_fail(struct request *request, const struct error *error);
step request_fail_noted; /* with its own `error` */
PRINTF_LIKE(3, 4) void request_refuse(struct request *request, enum error_code code, const char *format, ...);

/*
 * Runs `on_store` on the store's thread, where it may use the request but must only read its session. If that
 * fails, so does the request. Otherwise `after` is called, and says what comes next.
 */
void request_store(struct request *request, store_step *on_store, step *after);

/* Gives it `size` zeroed bytes as `work`, once. `release`, if not NULL, frees what they own. */
MUST_CHECK void *request_work(struct request *request, size_t size, void (*release)(void *work),
                              struct error *error);

/* Empty if it is absent or nil. */
struct bytes request_param(const struct request *request, const char *name);

static inline bool request_is_cell(const struct request *request)
{
    return wire_bool(request_param(request, "notebook"), false);
}

static inline bool request_is_binary(const struct request *request)
{
    return wire_bool(request_param(request, "binary"), false);
}

static inline bool request_has_trait(const struct request *request, enum method_trait trait)
{
    return (request->traits & trait) != 0;
}

static inline bool request_suspends(const struct request *request)
{
    return request_has_trait(request, METHOD_RESUMES) || wire_bool(request_param(request, "suspend"), false);
}

static inline bool request_caller_has_left(const struct request *request)
{
    const struct request_events *events = request->events;
    return events != NULL && events->has_left != NULL && events->has_left(request->context);
}

static inline bool request_is_waiter(const struct request *request)
{
    return request->wait.methods != NULL;
}

static inline bool request_has_room(const struct request *request)
{
    return request->reservation.state == RESERVATION_GRANTED;
}

#endif
