/* The time that an exchange has left. Waiting on the host has an allowance of its own, and waiting on us is
 * free. */
#ifndef SUPERVISOR_MONITOR_DEADLINE_H
#define SUPERVISOR_MONITOR_DEADLINE_H

enum deadline_clock {
    DEADLINE_WORKER,
    DEADLINE_HOST,
    DEADLINE_SUPERVISOR,
    DEADLINE_CLOCK_COUNT
};

struct deadline {
    double left[DEADLINE_CLOCK_COUNT];
    enum deadline_clock running;
    double since;
};

void deadline_start(struct deadline *deadline, double worker_seconds, double host_seconds);
/* Charges the time so far to the clock that was running, then runs `clock`. Returns what that one has left.
 */
double deadline_run(struct deadline *deadline, enum deadline_clock clock);

#endif
