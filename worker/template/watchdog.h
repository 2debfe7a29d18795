/*
 * Does, from a session's init, what no cgroup or mount does for it: stops and continues its processes,
 * measures them, and finds when they have passed a limit. It looks at intervals, so a session can overshoot
 * briefly.
 */
#ifndef WORKER_TEMPLATE_WATCHDOG_H
#define WORKER_TEMPLATE_WATCHDOG_H

#include "worker/template/confine.h"

/* Set the first two. It sleeps until it is first continued or stopped. */
struct watchdog {
    const struct confinement *confinement;
    pid_t worker;
    enum {
        WATCHDOG_ASLEEP,
        WATCHDOG_RUNNING,
        WATCHDOG_STOPPING,
        WATCHDOG_STOPPED
    } state;
    double due;        /* when it looks next */
    uint64_t stops;    /* how many were asked for */
    unsigned attempts; /* at the last of them */
};

void watchdog_stop(struct watchdog *watchdog);
void watchdog_continue(struct watchdog *watchdog);
/* Looks, if that is due, and sends USAGE. */
enum watchdog_verdict watchdog_check_limits(struct watchdog *watchdog);
/* Milliseconds until the next check, or -1. */
int watchdog_rest(const struct watchdog *watchdog);

#endif
