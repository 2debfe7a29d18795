#include "supervisor/session/jobs.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>

#include "policy/common/clock.h"
#include "supervisor/grading/cores.h"
#include "supervisor/session/network.h"
#include "supervisor/session/session_table.h"
#include "supervisor/thread/loop.h"

#define TICK_SECONDS 0.05
/* How long an allowance can be saved up for. */
#define BURST_SECONDS 1.0
/* For a runner to end its job, and to say so. */
#define KILL_SECONDS 1.0

static void update(struct session *session)
{
    if (session->worker != NULL)
        monitor_keep_thawed(session->worker, session->jobs.running > 0 && session->owner->job_allowance > 0);
    session_recount(session);
}

/* If this fails, the files wait for the next save, and a rollback tells of their loss. */
static void save_files(struct session *session)
{
    static const struct method save = {"save_job", METHOD_IN_SESSION | METHOD_IGNORES_ROLLBACK, NEED_SAVED,
                                       .handler = request_reply};
    session_submit_own(session, &save);
}

static void note_end(void *context, bool has_exited)
{
    struct session *session = context;
    struct tenant_state *owner = session->owner;
    owner->running_jobs--;
    if (--session->jobs.running == 0) {
        LIST_REMOVE(session, jobs.link);
        /* Its memory no longer counts in full, and it may be evicted for being idle. */
        if (session->worker != NULL)
            session->memory = monitor_memory(session->worker);
        service_wake(owner->service);
    }
    update(session);
    network_collect(session);
    if (has_exited && session->worker != NULL && !session->settings.manual && !session->settings.temporary &&
        !owner->service->is_stopping)
        save_files(session);
}

static bool is_dying(void *context)
{
    const struct session *session = context;
    return session->worker != NULL && monitor_ran_out_of_memory(session->worker);
}

static uint64_t count_rivals(void *context)
{
    return ((const struct session *)context)->owner->running_jobs;
}

/* On a shared server, one share is kept for the requests of tenants that have no job. */
static double cores_of(const struct tenant_state *owner, size_t tenants_with_jobs)
{
    size_t shares = tenants_with_jobs + (owner->service->config->tenant_count > tenants_with_jobs);
    double cores = (double)cores_available() / (double)shares;
    return owner->tenant->max_running > 0 ? fmin(cores, (double)owner->tenant->max_running) : cores;
}

static void grow_allowances(struct service *service, double seconds)
{
    struct tenant_state *owner;
    size_t tenants_with_jobs = 0;
    TAILQ_FOREACH (owner, &service->tenants, link)
        tenants_with_jobs += owner->running_jobs > 0;
    TAILQ_FOREACH (owner, &service->tenants, link) {
        double cores = owner->running_jobs > 0 ? cores_of(owner, tenants_with_jobs) : 0;
        if (cores > 0)
            owner->job_allowance = fmin(owner->job_allowance + cores * seconds, cores * BURST_SECONDS);
    }
}

static void tend_jobs(struct session *session, double now)
{
    struct job *job;
    TAILQ_FOREACH (job, &session->jobs.all, link) {
        if (!job_is_running(job))
            continue;
        job_send_waiting(job);
        if (now < job->deadline)
            continue;
        if (job->cause.message[0] != '\0') {
            job_end(job, "");
            continue;
        }
        error_set(&job->cause, ERROR_LIMIT, "it ran for longer than %g s (job_time)",
                  session->settings.limits.job_time);
        job->deadline = now + KILL_SECONDS;
        job_signal(job, SIGKILL);
    }
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct service *service = argument;
    double now = clock_now();
    grow_allowances(service, now - service->jobs_ticked_at);
    service->jobs_ticked_at = now;
    struct session *session, *next;
    LIST_FOREACH (session, &service->with_jobs, jobs.link)
        session->owner->job_allowance -= monitor_take_idle_cpu(session->worker);
    for (session = LIST_FIRST(&service->with_jobs); session != NULL; session = next) {
        next = LIST_NEXT(session, jobs.link);
        tend_jobs(session, now);
        update(session);
    }
    if (LIST_EMPTY(&service->with_jobs))
        event_del(service->jobs_tick);
}

static bool start_ticking(struct service *service, struct error *error)
{
    if (service->jobs_tick == NULL)
        service->jobs_tick = event_new(service->loop, -1, EV_PERSIST, on_tick, service);
    if (service->jobs_tick != NULL && evtimer_pending(service->jobs_tick, NULL))
        return true;
    /* The next tick gives an allowance for the time since the last. */
    return (service->jobs_tick != NULL && loop_set_timer(service->jobs_tick, TICK_SECONDS)) ||
           error_no_memory(error);
}

static bool check_room(const struct session *session, struct error *error)
{
    const struct service *service = session->owner->service;
    /* Each takes a descriptor, where a sandbox takes several. */
    uint64_t share = service->max_sandboxes / service->config->tenant_count;
    if (session->jobs.running >= JOBS_MAX)
        return error_set(error, ERROR_LIMIT, "a session can run %d jobs at once; end one with job_signal",
                         JOBS_MAX);
    return session->owner->running_jobs <= share ||
           error_set(error, ERROR_OVERLOADED,
                     "%" PRIu64
                     " jobs are running, which is all that the server's limit on open files allows",
                     session->owner->running_jobs);
}

static bool is_awaited(const struct job *job)
{
    return job->keeps_output && !job->is_end_read;
}

static bool goes_before(const struct job *job, const struct job *other)
{
    return is_awaited(job) == is_awaited(other) ? job->ended_at < other->ended_at : is_awaited(other);
}

/* Not the first to have started: that may only just have ended, and its client has yet to read how. */
static void forget_first_ended(struct session *session)
{
    struct job *first = NULL, *job;
    TAILQ_FOREACH (job, &session->jobs.all, link)
        if (!job_is_running(job) && (first == NULL || goes_before(job, first)))
            first = job;
    job_list_remove(session, first);
}

struct job *jobs_add(struct session *session, int *theirs, struct error *error)
{
    static const struct job_owner events = {.ended = note_end, .is_dying = is_dying, .rivals = count_rivals};
    struct session_jobs *jobs = &session->jobs;
    struct tenant_state *owner = session->owner;
    const struct limits *limits = &session->settings.limits;
    if (!check_room(session, error) || !start_ticking(owner->service, error))
        return NULL;
    struct job *job = job_create(owner->service->loop, limits->output, &events, session, theirs, error);
    if (job == NULL)
        return NULL;
    if (jobs->count == JOBS_MAX)
        forget_first_ended(session);
    job->deadline = clock_now() + limits->job_time;
    TAILQ_INSERT_TAIL(&jobs->all, job, link);
    jobs->count++;
    jobs->has_run_since_save = true;
    if (jobs->running++ == 0)
        LIST_INSERT_HEAD(&owner->service->with_jobs, session, jobs.link);
    if (owner->running_jobs++ == 0 && owner->job_allowance == 0)
        owner->job_allowance = TICK_SECONDS;
    update(session);
    return job;
}
