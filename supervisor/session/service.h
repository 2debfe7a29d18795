/*
 * The session API. Every front end turns what it receives into a method and a msgpack map, and turns the
 * answer back. docs/protocol.md lists the methods. All of it runs on the loop's thread.
 */
#ifndef SUPERVISOR_SESSION_SERVICE_H
#define SUPERVISOR_SESSION_SERVICE_H

#include <event2/event.h>

#include "supervisor/config/config.h"

#define SERVICE_PROTOCOL 1

struct service;
struct request;

/* Connects to the launcher and opens the store. The caller must have SIGPIPE and SIGXFSZ ignored. */
MUST_CHECK struct service *service_create(struct event_base *loop, struct config *config,
                                          struct error *error);
/*
 * Refuses new requests, gives those under way `grace` seconds (INFINITY will do) before it cancels them,
 * saves and closes every session, then calls `stopped`, with an error if some state could not be saved. A
 * second call can shorten the grace.
 */
void service_stop(struct service *service, double grace,
                  void (*stopped)(void *context, const struct error *error), void *context);
/* After `stopped`, or before any request. */
void service_free(struct service *service);

/* Each request checks its own. This is for a name that is given ahead of any. */
MUST_CHECK bool session_check_name(struct bytes name, struct error *error);

/* A request that has ended, for logs and metrics. Valid only during the call. */
struct service_record {
    const struct tenant *tenant;
    const char *method;        /* NULL if there is no such method, or its params did not fit */
    bool is_run;               /* the method runs a tenant's code */
    const char *session;       /* or NULL */
    const struct error *error; /* or NULL */
    struct bytes result;
    double seconds;
    /* Unless empty, it is no request but the fields of a line for the log, and only `tenant` may be set too.
     */
    struct bytes network;
};

/* Tells `observer` of each request, the service's own evictions included. */
void service_observe(struct service *service,
                     void (*observer)(void *context, const struct service_record *record), void *context);

struct service_load {
    uint64_t workers;  /* alive, or admitted to start */
    uint64_t memory;   /* bytes counted against the budget */
    uint64_t requests; /* not yet answered */
    uint64_t running;  /* those that use a worker now */
    bool stopping;
};

struct service_load service_load(const struct service *service);

struct network_use {
    uint64_t connections, refusals, sent, received;
};

/* Of one tenant, or of all if that is NULL, up to each session's last result. */
struct network_use service_network_use(const struct service *service, const struct tenant *tenant);

/* Their arguments are valid only during the call. None is called from inside a function of this header. */
struct request_events {
    /* Once, and last: the request is gone when it returns. `error` is NULL, or else `result` is empty. */
    void (*reply)(void *context, const struct error *error, struct bytes result);
    /* {session, stream, data}, if `stream` was asked for. False holds the run's output until request_resume.
     * May be NULL. */
    bool (*output)(void *context, struct bytes params);
    /* {session, name, args, kwargs}, to be answered with request_answer. If NULL, `functions` is refused. */
    void (*host_call)(void *context, uint32_t call, struct bytes params);
    /* As a `run` starts: a descriptor that its code is to have as stdin, or -1. The tenant gets a duplicate,
     * so it must have been made for the purpose. May be NULL. */
    int (*input)(void *context);
    /* After a wait for room, and while a script runs: whether the caller has gone without a word, so that
     * the request is to be cancelled. May be NULL. */
    bool (*has_left)(void *context);
    bool is_unmetered; /* the server asks for itself, so `usage` does not count it */
    /* These two are for a request with an id, may be NULL, and are called from inside service_request. */
    /* How many `output` and `host_call` events the caller has had from earlier attempts. It then gets all the
     * rest, whatever `output` returns, and must tell service_confirm of its progress. */
    uint64_t (*seen)(void *context);
    /* For the last piece of an upload that the front end cuts as it comes: a digest of the whole, which a
     * repeat must match in place of `data` and `cursor`. */
    uint64_t (*whole_data)(void *context);
};

/*
 * `params` is a checked msgpack value or empty, and is copied. Fails only for want of memory; any other
 * refusal comes as the reply. Requests that name one session are served in the order of these calls.
 */
MUST_CHECK struct request *service_request(struct service *service, const struct tenant *tenant,
                                           struct bytes method, struct bytes params,
                                           const struct request_events *events, void *context,
                                           struct error *error);
/*
 * Likewise, for a script in a session of its own. It is never refused for load, and few run at once. The
 * params are {code, stdin?, limits, files, fetch_files?}, where `files` maps paths to bytes. Limits above the
 * tenant's are lowered. The result is a run's, with `stdout_truncated`; with `warning`, if the server may be
 * why it failed; and unless the worker has ended, with `files`: those of `fetch_files` that there are.
 */
MUST_CHECK struct request *service_run_code(struct service *service, const struct tenant *tenant,
                                            struct bytes params, const struct request_events *events,
                                            void *context, struct error *error);
/* Likewise, for `cellkeep test`. The params are {paths: [solution, tests]}, and the result is OP_GATHER's. */
MUST_CHECK struct request *service_gather(struct service *service, const struct tenant *tenant,
                                          struct bytes params, const struct request_events *events,
                                          void *context, struct error *error);
/* Starts one worker of each profile in use, so that one that cannot work is found before a client comes. */
MUST_CHECK struct request *service_try_profiles(struct service *service, const struct request_events *events,
                                                void *context, struct error *error);
/*
 * Reads the configuration again, one reload at a time. If the reply is an error, the old one is still in
 * force. Otherwise it is {added, changed, removed, warning?}, which count tenants. A front end may go on
 * using a tenant of the old one, which then stands for its successor.
 */
MUST_CHECK struct request *service_reload(struct service *service, const struct request_events *events,
                                          void *context, struct error *error);
/* Whether its params were accepted, and ask for `output`. */
bool request_streams(const struct request *request);
void request_resume(struct request *request);
/* `failure` is the host's {type, message} (or a bare string), or else absent or nil. A late answer is
 * ignored. */
void request_answer(struct request *request, uint32_t call, struct bytes failure, struct bytes value);
/* Stops this request, waiting or under way, where that is possible. Its reply still comes. */
void request_cancel(struct request *request);
/* The caller has gone: cancels the request, unless it has an id, and delivers no more events. From inside
 * `reply`, it says that the reply reached nobody. */
void request_abandon(struct request *request);

/* For a caller that knows a request only by its id. Each is false if the tenant has none under way. */
bool service_answer(struct service *service, const struct tenant *tenant, struct bytes id, uint32_t call,
                    struct bytes failure, struct bytes value);
bool service_confirm(struct service *service, const struct tenant *tenant, struct bytes id, uint64_t seen);
bool service_cancel(struct service *service, const struct tenant *tenant, struct bytes id);

#endif
