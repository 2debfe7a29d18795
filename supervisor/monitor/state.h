/*
 *   STARTING -> IDLE -> WORKING -> SAVING -> FREEZING -> IDLE
 *
 * A deadline or a cancel leads to REPORTING, where the worker has a moment to say where it was. A closed
 * channel leads to CLOSED, which waits for the sandbox to say why. Both end in DEAD, as any phase can.
 * Whatever is asked of the monitor from outside only changes its state and sets the timer, so that events
 * come from the loop alone.
 */
#ifndef SUPERVISOR_MONITOR_STATE_H
#define SUPERVISOR_MONITOR_STATE_H

#include "supervisor/monitor/deadline.h"
#include "supervisor/monitor/host_calls.h"
#include "supervisor/monitor/link.h"
#include "supervisor/monitor/monitor.h"
#include "supervisor/monitor/output.h"

#define FREEZE_SECONDS 5.0
#define CLOSED_SECONDS 5.0
#define FULL_BACKLOG (1 * MIB)

enum phase {
    STARTING,
    IDLE,
    WORKING,
    SAVING,
    FREEZING,
    REPORTING,
    CLOSED,
    FAILING, /* the outcome is set, and the timer will deliver it */
    DEAD,
    PHASE_COUNT
};

struct monitor {
    struct event_base *loop;
    struct sandbox *sandbox;
    void (*died)(void *context, const struct error *cause);
    void *owner;
    enum phase phase;
    bool frozen;
    struct link link;
    struct event *readable, *writable, *timer;
    struct output outputs[2];
    struct sandbox_usage usage; /* when the last exchange ended */
    double carried_cpu;
    bool keeps_thawed;
    bool has_run_idle; /* since `usage` was taken */
    double idle_cpu;   /* for monitor_take_idle_cpu */
    struct strays strays;
    struct buffer network; /* a NETWORK frame but for its kind, until the first exchange */
    int certificates;      /* to go with that; or -1 */
    void (*listening)(void *owner, int listener); /* while a LISTENER frame is due; or NULL */
    double wait_limit, wait_ends;                 /* from monitor_limit_wait; or 0 */

    /* The exchange under way, if `exchange.events` is set. */
    struct exchange exchange;
    struct outcome outcome;
    struct buffer reply, saved, traceback;
    struct host_calls host_calls;
    struct timeline timeline;
    bool is_cell;             /* an OUTPUT frame has come */
    struct buffer held_frame; /* an OUTPUT frame that waits until the output is no longer held; or empty */
    struct deadline deadline;
    double started, paused_at;
    bool only_describes;
    bool has_moved_streams;
    unsigned interrupts; /* how many have been sent */
    bool frames_held;
    bool wants_drained;
};

/* Makes the events that are armed agree with the state. */
void monitor_rearm(struct monitor *monitor);
void monitor_enter(struct monitor *monitor, enum phase phase, double seconds);
/* Whose time is passing now. */
enum deadline_clock monitor_clock(const struct monitor *monitor);
/* Sets the outcome, unless an earlier cause of the worker's end has. */
void monitor_note_end(struct monitor *monitor, enum outcome_kind kind, const struct error *cause);
/* Each notes the end. The second first gives a worker that is busy a moment to say where it was. */
void monitor_fail_later(struct monitor *monitor, enum outcome_kind kind, const struct error *cause);
void monitor_interrupt(struct monitor *monitor, enum outcome_kind kind, const struct error *cause);
/* As monitor_interrupt. But code is first given the chance to stop, if `gently`, or if it has been already.
 */
void monitor_stop(struct monitor *monitor, enum outcome_kind kind, const struct error *cause, bool gently);
/* Moves what the sandbox has used since its last exchange to the next one's account. */
void monitor_note_idle_cpu(struct monitor *monitor);
/* False, with the worker being stopped, if it has passed its CPU limit. */
bool monitor_check_cpu(struct monitor *monitor);
/* Reads the channel once and acts on each whole frame. ERROR_BAD_MESSAGE is the worker's fault. */
MUST_CHECK bool monitor_take_frames(struct monitor *monitor, struct error *error);

#endif
