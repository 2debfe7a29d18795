/* Lets a monitor's owner share out the cores: it can stop a worker in the middle of an exchange, or leave it
 * running between two. */
#include "supervisor/monitor/state.h"

#include "policy/common/clock.h"

bool monitor_is_working(const struct monitor *monitor)
{
    return monitor->phase == WORKING;
}

void monitor_refund(struct monitor *monitor, double seconds)
{
    monitor->started += seconds;
    monitor->deadline.left[DEADLINE_WORKER] += seconds;
    monitor_rearm(monitor);
}

bool monitor_pause(struct monitor *monitor, uint64_t *memory)
{
    /* The clock runs until the kernel confirms, so a worker gains nothing by being hard to freeze. */
    if (!sandbox_freeze(monitor->sandbox))
        return false;
    monitor->paused_at = clock_now();
    monitor_hold_frames(monitor, true);
    *memory = sandbox_usage(monitor->sandbox).memory;
    for (size_t i = 0; i < COUNT_OF(monitor->outputs); i++)
        *memory += monitor->outputs[i].capture.kept.capacity;
    return true;
}

void monitor_resume(struct monitor *monitor)
{
    monitor->started += clock_now() - monitor->paused_at;
    monitor_hold_frames(monitor, false);
    sandbox_thaw(monitor->sandbox);
}

double monitor_take_idle_cpu(struct monitor *monitor)
{
    if (monitor->phase == IDLE)
        monitor_note_idle_cpu(monitor);
    double used = monitor->idle_cpu;
    monitor->idle_cpu = 0;
    return used;
}

uint64_t monitor_memory(struct monitor *monitor)
{
    return monitor->link.fd < 0 ? 0 : sandbox_usage(monitor->sandbox).memory;
}

bool monitor_ran_out_of_memory(const struct monitor *monitor)
{
    return monitor->link.fd >= 0 && sandbox_ran_out_of_memory(monitor->sandbox);
}

void monitor_keep_thawed(struct monitor *monitor, bool keeps)
{
    monitor->keeps_thawed = keeps;
    monitor->has_run_idle |= keeps;
    if (monitor->phase != IDLE || monitor->frozen != keeps)
        return;
    monitor->frozen = !keeps;
    /* Nothing waits for this freeze. If it is slow to take hold, the time counts as idle all the same. */
    if (keeps)
        sandbox_thaw(monitor->sandbox);
    else
        (void)!sandbox_freeze(monitor->sandbox);
}
