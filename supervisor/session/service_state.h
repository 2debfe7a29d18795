/* What the service keeps for itself and for each tenant. Only session/ and methods/ see it. */
#ifndef SUPERVISOR_SESSION_SERVICE_STATE_H
#define SUPERVISOR_SESSION_SERVICE_STATE_H

#include <sys/queue.h>

#include "supervisor/grading/answers.h"
#include "supervisor/monitor/monitor.h"
#include "supervisor/session/receipt_table.h"
#include "supervisor/session/service.h"
#include "supervisor/session/settings.h"
#include "supervisor/store/queue.h"

TAILQ_HEAD(request_list, request);
TAILQ_HEAD(image_list, image);
TAILQ_HEAD(base_list, kept_base);

enum resource {
    RESOURCE_TURNS,       /* requests that use workers */
    RESOURCE_BATCH_TURNS, /* those among them that came through LANE_BATCH */
    RESOURCE_LONG_TURNS,  /* and through LANE_LONG */
    RESOURCE_WORKERS,     /* as max_workers counts them: one for each request or idle session */
    RESOURCE_SANDBOXES,   /* each of which takes descriptors */
    RESOURCE_MEMORY,
    RESOURCE_TRIALS,      /* trial restores */
    RESOURCE_TEMPORARIES, /* these two cost memory in the supervisor even without a worker */
    RESOURCE_IMPORTS,
    RESOURCE_PAUSED, /* scripts that wait in LANE_LONG */
    RESOURCE_PAUSED_MEMORY,
    RESOURCE_COUNT
};

struct resources {
    uint64_t of[RESOURCE_COUNT];
};

/* What page images take. Nothing waits for these: an image gives way, or is not made. */
enum image_resource {
    IMAGE_BYTES,
    IMAGE_LAYERS, /* each of which takes a descriptor */
    IMAGE_RESOURCE_COUNT
};

/* A request's room comes back when it ends. A session's stays taken until something is done about it. */
enum holder {
    HELD_BY_REQUESTS,
    HELD_BY_SESSIONS,
    HOLDER_COUNT
};

/* A tenant's queues for room. One that is stuck does not hold up the others. */
enum lane_id {
    LANE_SESSIONS,
    LANE_BATCH, /* work that comes in crowds, and would miss its wall time if it all ran at once */
    LANE_LONG,  /* scripts that have outlasted a time slice; whichever has had the least time is first */
    LANE_TRIALS,
    LANE_COUNT
};

struct lane {
    TAILQ_HEAD(, reservation) waiting;
    uint64_t last_turn;
    uint64_t stuck_in_review; /* the last review in which nothing could be done for its first */
};

struct service {
    struct event_base *loop;
    struct config *config;     /* only reload.c changes it */
    struct launcher *launcher; /* opened when first needed, if the service is for one command */
    uint64_t max_sandboxes;    /* 0 until then */
    struct store_queue *store; /* or NULL */
    /* One for each tenant that it has ever had, by number. The list leaves out those that have gone and hold
     * nothing. */
    struct tenant_state **owners;
    size_t owner_count;
    TAILQ_HEAD(, tenant_state) tenants;
    void (*observer)(void *context, const struct service_record *record);
    void *observer_context;

    struct request_list requests;
    struct request_list runnable;
    uint64_t last_serial;
    struct event *dispatch; /* runs those, and then the scheduler */

    /* The scheduler's. */
    TAILQ_HEAD(, session) idle; /* least recently used first */
    struct resources in_use[HOLDER_COUNT];
    uint64_t waiting, evictions, turns, reviews;

    /* images.c's. */
    uint64_t image_budget[IMAGE_RESOURCE_COUNT], image_use[IMAGE_RESOURCE_COUNT];

    /* bases.c's. */
    uint64_t base_memory;

    /* network.c's; NULL if no profile allows a host. */
    struct network *network;

    /* jobs.c's. */
    LIST_HEAD(, session) with_jobs;
    struct event *jobs_tick; /* or NULL */
    double jobs_ticked_at;

    /* lifecycle.c's. */
    struct event *upkeep, *grace;
    struct store_job expiry;
    bool is_expiring, is_sweeping;
    double next_sweep; /* for what has passed session_ttl */
    bool is_stopping;
    double grace_ends;
    void (*stopped)(void *context, const struct error *error);
    void *stopped_context;
    bool stop_failed;
    struct error stop_error;
};

/* One tenant's share of the service. */
struct tenant_state {
    struct service *service;
    /* It is a user of the newest, and through that of all before. Other threads read this as a reload changes
     * it. */
    struct tenant *_Atomic tenant;
    bool is_removed; /* from the configuration */
    bool is_listed;
    bool is_under_review; /* during a reload that has changed or removed it */
    TAILQ_ENTRY(tenant_state) link;
    uint32_t hash_seed;
    LIST_HEAD(, shared_pool) pools;
    struct buffer description;  /* {python, isolation}, once a worker has shown them */
    struct thread_queue *paths; /* where its search paths are resolved, once it has named any */
    struct answers answers;
    void *sessions;         /* a tsearch tree, by name */
    uint64_t requests;      /* not yet answered */
    uint64_t request_bytes; /* of their params, as far as max_queued applies to them */
    struct receipt_table receipts;

    /* images.c's. */
    struct image_list images;
    size_t image_count;
    uint64_t image_use[IMAGE_RESOURCE_COUNT];

    /* bases.c's. */
    struct base_list bases;
    size_t base_count;
    struct {
        struct monitor *worker; /* or NULL */
        const struct kept_base *base;
        struct sandbox_shape shape;
    } base_spare;
    uint64_t base_memory;

    /* environments.c's. */
    struct {
        void *by_session;                 /* a tsearch tree */
        TAILQ_HEAD(, environment) by_use; /* least recently used first */
        size_t bytes;
    } environments;

    /* meter.c's. The store has yet to be told of these. */
    struct {
        int64_t counts[STORE_COUNTER_COUNT];
        double cpu;
        bool has_had_request;
        unsigned flushes; /* under way */
    } meter;

    /* network.c's. */
    struct network_use network_use;
    LIST_HEAD(, session_network) kept_accounts; /* of sessions that were let go, newest first */

    /* jobs.c's. */
    uint64_t running_jobs;
    double job_allowance; /* seconds of CPU time */
    double job_reads_end; /* when the large reads that it has asked for will have had their turns */

    /* The scheduler's. */
    struct lane lanes[LANE_COUNT];
    struct resources in_use[HOLDER_COUNT];
    uint64_t waiting_unrefusable, evictions, last_turn;
};

static inline uint64_t resources_total(const struct resources in_use[HOLDER_COUNT], enum resource resource)
{
    return in_use[HELD_BY_REQUESTS].of[resource] + in_use[HELD_BY_SESSIONS].of[resource];
}

/* Has the driver and the scheduler look for work, from the loop. */
static inline void service_wake(struct service *service)
{
    event_active(service->dispatch, 0, 0);
}

#endif
