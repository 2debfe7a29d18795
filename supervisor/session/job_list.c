#include "supervisor/session/job_list.h"

/* No budget counts a session that has no worker. */
#define LOG_WITHOUT_WORKER (64 * KIB)
#define MAX_WARNING (4 * KIB)

struct job *job_list_find(const struct session *session, struct bytes id)
{
    struct job *job;
    TAILQ_FOREACH (job, &session->jobs.all, link)
        if (bytes_is(id, job->id))
            return job;
    return NULL;
}

uint64_t job_list_memory(const struct session *session)
{
    uint64_t size = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &session->jobs.all, link)
        size += job->argv.size + job->log.limit + (job_is_running(job) ? JOB_MAX_INPUT : 0);
    return size;
}

void job_list_remove(struct session *session, struct job *job)
{
    if (job_is_running(job))
        job_end(job, "");
    TAILQ_REMOVE(&session->jobs.all, job, link);
    session->jobs.count--;
    job_free(job);
}

static void warn_of_loss(struct session *session, const char *cause)
{
    struct buffer *warning = &session->report.ended_jobs;
    if (warning->size > MAX_WARNING)
        return;
    buffer_printf(warning, "%sany files that a job wrote after the last snapshot were dropped, as %s",
                  warning->size > 0 ? "; " : "", cause);
    const char *lead = "; these jobs ended: ";
    const struct job *job;
    TAILQ_FOREACH (job, &session->jobs.all, link) {
        if (job_is_running(job)) {
            buffer_printf(warning, "%s%s", lead, job->id);
            lead = ", ";
        }
    }
}

void job_list_end_all(struct session *session, const char *cause)
{
    if (session->jobs.has_run_since_save)
        warn_of_loss(session, cause);
    session->jobs.has_run_since_save = false;
    struct job *job;
    TAILQ_FOREACH (job, &session->jobs.all, link) {
        if (job_is_running(job)) {
            /* Even if its status has just come: what ended the worker may have ended it, and its files go. */
            if (job->cause.message[0] == '\0')
                error_set(&job->cause, ERROR_CANCELLED, "%s", cause);
            job_end(job, cause);
        }
        job_log_shrink(&job->log, LOG_WITHOUT_WORKER);
    }
}

void job_list_free(struct session *session)
{
    for (struct job *job = TAILQ_FIRST(&session->jobs.all), *next; job != NULL; job = next) {
        next = TAILQ_NEXT(job, link);
        job_list_remove(session, job);
    }
}
