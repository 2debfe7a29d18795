/*
 * The supervisor's side of one worker. It sends a request and follows the answer to its outcome: it holds the
 * worker to the frames that are allowed at each point and to its deadlines, captures its output, and freezes
 * it afterwards. Any violation ends the worker. No event is delivered from inside a call.
 */
#ifndef SUPERVISOR_MONITOR_MONITOR_H
#define SUPERVISOR_MONITOR_MONITOR_H

#include "policy/protocol/operations.h"
#include "supervisor/sandbox/sandbox.h"

struct monitor;

/* The worker lives on only after the first two. */
enum outcome_kind {
    OUTCOME_REPLIED,
    OUTCOME_REFUSED, /* the request, or else the save, if `reply` is there */
    OUTCOME_TIMEOUT,
    OUTCOME_MEMORY,
    OUTCOME_CRASHED, /* a signal, an exit of its own, or a violation */
    OUTCOME_CANCELLED,
    OUTCOME_FAILED /* through no fault of the tenant's code: the worker did not start, or the supervisor
                      failed */
};

/* Valid only during `done`. What the worker said is checked msgpack, and otherwise the tenant's word. */
struct outcome {
    enum outcome_kind kind;
    /* OUTCOME_TIMEOUT or OUTCOME_CANCELLED if the code was interrupted for that; otherwise OUTCOME_REPLIED.
     */
    enum outcome_kind interruption;
    struct error why_interrupted;
    struct error error;     /* what happened, unless the worker replied */
    struct bytes reply;     /* to the request, if it came */
    struct bytes saved;     /* to the save, if it came */
    struct bytes traceback; /* where the code was when it was stopped, if the worker could say */
    struct bytes out, err;
    struct bytes outputs; /* a Result's, if the worker ran a notebook cell */
    bool truncated;       /* either of them */
    bool out_truncated;
    bool is_suspended; /* the run waits for `resume` */
    bool is_blocked;   /* and a thread is in the middle of it, so it cannot be saved */
    int exit_code;     /* of a worker that exited, or -1 */
    int signal;        /* that ended it, or 0 */
    double wall;
    struct sandbox_usage usage; /* with the CPU time of this exchange, and any that was carried over */
};

/* A frame that the operation does not allow, or that has no event to go to, is a violation. Only `done` may
 * free the monitor or begin another exchange. */
struct exchange_events {
    void (*done)(void *context, const struct outcome *outcome);
    void (*output)(void *context, const char *stream, struct bytes text);
    /* There is room for more monitor_send. */
    void (*drained)(void *context);
    /* A HOST_CALL's payload, for monitor_answer. */
    void (*host_call)(void *context, uint32_t ticket, struct bytes call);
    /* Returning false ends the worker: with OUTCOME_CRASHED for ERROR_BAD_MESSAGE, otherwise OUTCOME_FAILED.
     */
    bool (*data)(void *context, struct bytes data, struct error *error); /* DATA before the reply */
    bool (*fetch)(void *context, uint64_t snapshot, uint64_t first, uint64_t count, struct error *error);
    /* The frames of a snapshot, which is thrown away if these two are NULL. */
    bool (*chunk)(void *context, struct bytes chunk, struct error *error);
    bool (*reuse)(void *context, uint64_t first, uint64_t count, struct error *error);
};

struct exchange {
    enum operation_id op;
    const struct buffer *request; /* begun with operation_begin; copied */
    bool then_saves;              /* it carries `save` */
    const int *attached;  /* a descriptor, of which the worker gets a duplicate with the request; or NULL */
    struct limits limits; /* timeout, cpu, host_timeout, host_calls and output apply here */
    double save_timeout;
    bool may_be_cell; /* OUTPUT frames are allowed, and the order of the output is noted */
    bool may_suspend;
    bool interrupts;   /* at its time limit, and ends the worker only if the code will not stop */
    bool stay_thawed;  /* for a worker that is about to be used again or freed */
    bool carries_over; /* no client hears of it, so the next exchange reports its output and CPU time */
    const struct exchange_events *events;
    void *context;
};

/* `died`, which may be NULL and may free the monitor, tells of a worker that ends between exchanges. */
MUST_CHECK struct monitor *monitor_start(struct event_base *loop, struct pool *pool,
                                         const struct sandbox_spec *spec,
                                         void (*died)(void *context, const struct error *cause),
                                         void *context, struct error *error);
/* Gives one that has had no exchange its `died`. False if its worker has ended already. */
MUST_CHECK bool monitor_adopt(struct monitor *monitor, void (*died)(void *context, const struct error *cause),
                              void *context);
/*
 * Before its first exchange, which then begins with NETWORK and does not wait for the answer. `listening`
 * gets the context of `died`, and takes the descriptor that the worker sent before any of the tenant's code
 * ran, or -1. `certificates` is -1, or a descriptor, which is duplicated.
 */
MUST_CHECK bool monitor_join_network(struct monitor *monitor, struct bytes settings, int certificates,
                                     void (*listening)(void *context, int listener), struct error *error);
/* Before its first exchange too: a map of variables for the worker, which no snapshot will hold. */
MUST_CHECK bool monitor_set_environment(struct monitor *monitor, struct bytes variables, struct error *error);
/* Ends the worker, and delivers no more events. NULL is allowed. */
void monitor_free(struct monitor *monitor);

/* One at a time; the worker need not be ready yet. After success, `done` follows. After failure, nothing was
 * sent. */
MUST_CHECK bool monitor_exchange(struct monitor *monitor, const struct exchange *exchange,
                                 struct error *error);
/* An exchange that sends nothing. Its reply is the sandbox's own {python, isolation}, once the worker is
 * ready. */
MUST_CHECK bool monitor_describe(struct monitor *monitor, const struct exchange_events *events, void *context,
                                 struct error *error);
/* As sandbox_template; 0 if it has no sandbox. */
int64_t monitor_template(const struct monitor *monitor);
/* As sandbox_keep_base, during the `done` of a worker that lives. */
MUST_CHECK int64_t monitor_keep_base(struct monitor *monitor, struct error *error);
/* Sends DATA or END after the request. True if there is room for more; otherwise wait for `drained`. */
bool monitor_send(struct monitor *monitor, enum frame_kind kind, struct bytes payload);
/* `failure`, if given, is {type, message} or a string. A ticket that no longer waits is ignored. */
void monitor_answer(struct monitor *monitor, uint32_t ticket, struct bytes failure, struct bytes value);

/* Back-pressure, until undone or until the exchange ends. The worker's clock stops while its frames are held.
 */
void monitor_hold_frames(struct monitor *monitor, bool held);
void monitor_hold_output(struct monitor *monitor, bool held);

/* The CPU time of the exchange under way. */
double monitor_cpu_used(struct monitor *monitor);
/* Gives it new limits, which count from now, as does its outcome's CPU time. Returns what it had used. */
double monitor_restart_clocks(struct monitor *monitor, double cpu, double timeout);

/* Whether the worker has the request and has yet to answer it. The next two are only for such a worker. */
bool monitor_is_working(const struct monitor *monitor);
/* Takes these seconds off its clock, and off the outcome's wall time. */
void monitor_refund(struct monitor *monitor, double seconds);
/*
 * Freezes it. Call again until it is true, and then its clock stands still until monitor_resume. `*memory` is
 * what it holds, with the output that is kept for it here.
 */
MUST_CHECK bool monitor_pause(struct monitor *monitor, uint64_t *memory);
void monitor_resume(struct monitor *monitor);

/* Ends the worker if it is between exchanges after this long, which `died` then tells. 0 lifts the limit. */
void monitor_limit_wait(struct monitor *monitor, double seconds);

/* During the `done` of a worker that lives: the most that it has held. */
uint64_t monitor_peak_memory(struct monitor *monitor);

/* What it holds now; 0 if it has no worker. */
uint64_t monitor_memory(struct monitor *monitor);
/* If so, the worker is about to be reported dead. */
bool monitor_ran_out_of_memory(const struct monitor *monitor);

/* Whether the sandbox runs on between exchanges. */
void monitor_keep_thawed(struct monitor *monitor, bool keeps);
/* The CPU time that it has used so, since the last call. The next exchange reports that too. */
double monitor_take_idle_cpu(struct monitor *monitor);

/* Ends the exchange with OUTCOME_CANCELLED. False, doing nothing, once the worker has replied to the request.
 */
bool monitor_cancel(struct monitor *monitor);
/* Likewise, but code that is running is first interrupted. */
void monitor_cancel_gently(struct monitor *monitor);
/* Ends the exchange with OUTCOME_FAILED. */
void monitor_fail(struct monitor *monitor, const struct error *error);

static inline bool outcome_worker_lives(const struct outcome *outcome)
{
    return outcome->kind == OUTCOME_REPLIED || outcome->kind == OUTCOME_REFUSED;
}

#endif
