/* Waits for ended sandboxes and templates to be gone, and then gives back their cgroups and uids. */
#include <sys/wait.h>

#include "policy/common/clock.h"
#include "supervisor/launcher/internal.h"
#include "supervisor/thread/loop.h"

#define CLEANUP_INTERVAL 0.005
#define CLEANUPS_PER_TURN 2
/* A process in the middle of a call on a stalled file system cannot be waited for without end. */
#define MAX_DRAINING_SECONDS 10

struct pending_cleanup *cleanup_create(struct machine *machine, struct error *error)
{
    /* Starting and releasing in a loop must not pile up processes faster than they end. */
    if (machine->cleanup_count >= 2 * machine->max_requested + machine->max_spares) {
        (void)error_set(error, ERROR_OVERLOADED, "too many workers are still ending; try again");
        return NULL;
    }
    struct pending_cleanup *cleanup = allocate(sizeof *cleanup, error);
    if (cleanup == NULL)
        return NULL;
    *cleanup = (struct pending_cleanup){.link = -1};
    machine->cleanup_count++;
    return cleanup;
}

static void cleanup_free(struct machine *machine, struct pending_cleanup *cleanup)
{
    TAILQ_REMOVE(&machine->cleanup_queue, cleanup, entry);
    machine->cleanup_count--;
    close_fd(&cleanup->link);
    free(cleanup);
}

static bool is_link_closed(int link)
{
    for (enum control_progress progress = CONTROL_RECEIVED; link >= 0 && progress != CONTROL_CLOSED;) {
        AUTO_CONTROL_MESSAGE struct control_message unread = {0};
        progress = control_receive(link, &unread);
        if (progress == CONTROL_NOTHING_YET)
            return false;
    }
    return true;
}

static bool try_cleanup(struct machine *machine, struct pending_cleanup *cleanup)
{
    if (cleanup->parent != 0 && waitpid(cleanup->parent, NULL, WNOHANG) == 0)
        return false;
    cleanup->parent = 0;
    if (cleanup->volume != NULL && !volume_try_free(cleanup->volume))
        return false;
    cleanup->volume = NULL;
    if (!is_link_closed(cleanup->link))
        return false;
    close_fd(&cleanup->link);
    if (!cgroup_remove(&cleanup->cgroup))
        return false;
    if (cleanup->uid != 0)
        uids_give_back(&machine->uids, cleanup->uid);
    return true;
}

/* True if it stopped early, to let the loop turn. */
static bool run_cleanups(struct machine *machine)
{
    unsigned done = 0;
    for (struct pending_cleanup *cleanup = TAILQ_FIRST(&machine->cleanup_queue), *next; cleanup != NULL;
         cleanup = next) {
        if (done == CLEANUPS_PER_TURN)
            return true;
        next = TAILQ_NEXT(cleanup, entry);
        if (try_cleanup(machine, cleanup)) {
            cleanup_free(machine, cleanup);
            done++;
        }
    }
    return false;
}

static void arm_timer(struct machine *machine, double seconds)
{
    if (!TAILQ_EMPTY(&machine->cleanup_queue) && !evtimer_pending(machine->cleanup_timer, NULL))
        loop_set_timer(machine->cleanup_timer, seconds);
}

void cleanup_on_timer(evutil_socket_t fd, short what, void *machine)
{
    (void)fd, (void)what;
    arm_timer(machine, run_cleanups(machine) ? 0 : CLEANUP_INTERVAL);
}

void cleanup_schedule(struct machine *machine, struct pending_cleanup *cleanup)
{
    TAILQ_INSERT_TAIL(&machine->cleanup_queue, cleanup, entry);
    arm_timer(machine, CLEANUP_INTERVAL);
}

void cleanup_drain(struct machine *machine)
{
    double deadline = clock_now() + MAX_DRAINING_SECONDS;
    while (!TAILQ_EMPTY(&machine->cleanup_queue) && clock_now() < deadline)
        if (!run_cleanups(machine) && !TAILQ_EMPTY(&machine->cleanup_queue))
            nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    while (!TAILQ_EMPTY(&machine->cleanup_queue))
        cleanup_free(machine, TAILQ_FIRST(&machine->cleanup_queue));
}
