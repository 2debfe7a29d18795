/* start, and the methods for a job that has started. Those join no queue, so that a run does not hold them
 * up. */
#include "supervisor/session/jobs.h"

#include <math.h>
#include <signal.h>

#include "policy/common/clock.h"
#include "supervisor/methods/methods.h"
#include "supervisor/session/session_table.h"
#include "supervisor/session/task.h"
#include "supervisor/thread/loop.h"

#define MAX_WAIT_SECONDS 86400.0
/* Reads join no queue, so large ones are spaced out, or many at once would hold up the loop. */
#define LARGE_READ (64 * KIB)
#define READ_BYTES_A_SECOND (128.0 * MIB)

static void started(struct request *request, const struct task_report *report)
{
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_string(&out, "job", request->work);
    result_add_state(&out, request->session, report);
    request_reply(request);
}

void method_start(struct request *request)
{
    AUTO_CLOSE int theirs = -1;
    char *id = request_work(request, JOB_ID_SIZE, NULL, &request->error);
    struct job *job = id != NULL ? jobs_add(request->session, &theirs, &request->error) : NULL;
    if (job == NULL) {
        request_fail_noted(request);
        return;
    }
    memcpy(id, job->id, JOB_ID_SIZE);
    buffer_append_bytes(&job->argv, request_param(request, "argv"));
    job->keeps_output = wire_bool(request_param(request, "keep_output"), false);
    job_note_read(job, 0);
    AUTO_BUFFER struct buffer fields = {0};
    AUTO_BUFFER struct buffer code = {0};
    struct wire_map map = wire_begin_map(&fields);
    wire_add_string(&map, "job", id);
    fields.failed |= job->argv.failed;
    method_describe_command(&code, request);
    task_start(request, &(struct task){.op = OP_START,
                                       .fields = &fields,
                                       .attached = &theirs,
                                       .code = buffer_bytes(&code),
                                       .done = started});
}

/* A client that does not get a job's id could not end it. */
void method_start_ended(struct request *request, const struct error *error)
{
    struct job *job = error != NULL && request->work != NULL
                          ? job_list_find(request->session, bytes_of_string(request->work))
                          : NULL;
    if (job != NULL) {
        job_list_remove(request->session, job);
        session_recount(request->session);
    }
}

static bool find_session(const struct request *request, struct session **session, struct error *error)
{
    struct bytes name = wire_text(request_param(request, "session"));
    if (!session_check_name(name, error))
        return false;
    *session = session_find(request->owner, name);
    return true;
}

static struct job *find_job(struct request *request)
{
    struct session *session;
    struct bytes id = wire_text(request_param(request, "job"));
    if (!find_session(request, &session, &request->error))
        return NULL;
    struct job *job = session != NULL ? job_list_find(session, id) : NULL;
    if (job == NULL)
        error_set(&request->error, ERROR_NOT_FOUND,
                  "the session has no job '%.*s'. A job ends and is forgotten when its session is closed or "
                  "evicted, or the supervisor restarts, and only the last %d are kept",
                  BYTES_FORMAT(bytes_head(id, 64)), JOBS_MAX);
    return job;
}

static void add_status(struct wire_map *out, const struct job *job)
{
    bool is_running = job_is_running(job);
    wire_add_bool(out, "running", is_running);
    if (is_running)
        wire_put_nil(wire_add_key(out, "exit_code"));
    else
        wire_add_int(out, "exit_code", job->exit_code);
    wire_add_string(out, "cause", !is_running && job->cause.message[0] != '\0' ? job->cause.message : NULL);
}

void method_jobs(struct request *request)
{
    struct session *session;
    if (!find_session(request, &session, &request->error)) {
        request_fail_noted(request);
        return;
    }
    struct wire_map out = wire_begin_map(&request->result);
    struct buffer *list = wire_add_key(&out, "jobs");
    wire_put_array(list, session != NULL ? session->jobs.count : 0);
    const struct job *job = session != NULL ? TAILQ_FIRST(&session->jobs.all) : NULL;
    for (; job != NULL; job = TAILQ_NEXT(job, link)) {
        struct wire_map entry = wire_begin_map(list);
        wire_add_string(&entry, "job", job->id);
        wire_add_value(&entry, "argv", buffer_bytes(&job->argv));
        add_status(&entry, job);
    }
    request_reply(request);
}

struct reading {
    struct job_waiter waiter;
    struct request *request;
    struct event *timer;
};

static void stop_waiting(void *work)
{
    struct reading *reading = work;
    job_stop_waiting(&reading->waiter);
    loop_free_event(&reading->timer);
}

static void end_wait(struct request *request)
{
    stop_waiting(request->work);
    request_continue(request);
}

static void on_news(struct job_waiter *waiter)
{
    end_wait(CONTAINER_OF(waiter, struct reading, waiter)->request);
}

static void on_wait_over(evutil_socket_t fd, short what, void *request)
{
    (void)fd, (void)what;
    end_wait(request);
}

/* Also until the job has news, unless that is NULL. The handler is then called again. */
static bool wait_for(struct request *request, struct job *job, double seconds, struct error *error)
{
    struct reading *reading = request_work(request, sizeof *reading, stop_waiting, error);
    if (reading == NULL)
        return false;
    *reading = (struct reading){.waiter.wake = on_news,
                                .request = request,
                                .timer = evtimer_new(request->owner->service->loop, on_wait_over, request)};
    if (reading->timer == NULL || !loop_set_timer(reading->timer, fmin(seconds, MAX_WAIT_SECONDS)))
        return error_no_memory(error);
    if (job != NULL)
        job_wait(job, &reading->waiter);
    request->on_cancel = end_wait;
    return true;
}

static void reply_read(struct request *request, struct job *job, uint64_t cursor)
{
    struct buffer streams[2] = {0};
    bool is_whole = job_log_read(&job->log, cursor, streams);
    struct wire_map out = wire_begin_map(&request->result);
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        wire_add_bin(&out, i == 0 ? "stdout" : "stderr", buffer_bytes(&streams[i]));
        request->result.failed |= streams[i].failed;
        buffer_free(&streams[i]);
    }
    wire_add_int(&out, "cursor", (int64_t)job->log.end);
    add_status(&out, job);
    wire_add_bool(&out, "truncated", !is_whole);
    job->is_end_read = !job_is_running(job);
    request_reply(request);
}

/* Returns how long the read must wait for it. */
static double take_turn(struct tenant_state *owner, const struct job_log *log, uint64_t cursor)
{
    double size = fmin((double)(log->end - cursor), (double)log->ring.size);
    if (size < LARGE_READ)
        return 0;
    double now = clock_now();
    double delay = fmax(owner->job_reads_end - now, 0);
    owner->job_reads_end = now + delay + size / READ_BYTES_A_SECOND;
    return delay;
}

static void read_when_due(struct request *request, struct job *job, uint64_t cursor, double wait)
{
    job_note_read(job, cursor);
    bool has_news = cursor < job->log.end || !job_is_running(job);
    double delay = request->work != NULL ? 0 : has_news ? take_turn(request->owner, &job->log, cursor) : wait;
    if (delay == 0)
        reply_read(request, job, cursor);
    else if (!wait_for(request, has_news ? NULL : job, delay, &request->error))
        request_fail_noted(request);
}

void method_job_read(struct request *request)
{
    struct job *job = find_job(request);
    uint64_t cursor = (uint64_t)wire_int(request_param(request, "cursor"), 0);
    double wait = wire_number(request_param(request, "wait"), 0);
    if (job == NULL)
        request_fail_noted(request);
    else if (!(wait >= 0))
        request_refuse(request, ERROR_BAD_PARAMS, "job_read: 'wait' must be a number of seconds from 0 up");
    else if (cursor > job->log.end)
        request_refuse(request, ERROR_BAD_PARAMS, "job_read: 'cursor' is past the end of the job's output");
    else
        read_when_due(request, job, cursor, wait);
}

static void reply_status(struct request *request, const struct job *job)
{
    struct wire_map out = wire_begin_map(&request->result);
    add_status(&out, job);
    request_reply(request);
}

void method_job_write(struct request *request)
{
    struct job *job = find_job(request);
    struct bytes data = wire_data(request_param(request, "data"));
    bool closes = wire_bool(request_param(request, "close"), false);
    if (job != NULL && !job_is_running(job) && data.size > 0)
        request_refuse(request, ERROR_BAD_PARAMS, "job %s has ended with status %d, and takes no more input",
                       job->id, job->exit_code);
    else if (job == NULL || (job_is_running(job) && !job_write(job, data, closes, &request->error)))
        request_fail_noted(request);
    else
        reply_status(request, job);
}

/* 0 if it names none. */
static int signal_of(struct bytes given)
{
#define NAMED(name) [SIG##name] = #name
    static const char *const names[] = {NAMED(HUP),  NAMED(INT),  NAMED(QUIT), NAMED(ABRT), NAMED(KILL),
                                        NAMED(USR1), NAMED(USR2), NAMED(ALRM), NAMED(TERM), NAMED(CONT),
                                        NAMED(STOP), NAMED(TSTP), NAMED(WINCH)};
    int64_t number = wire_int(given, 0);
    struct bytes name = wire_text(given);
    if (bytes_is(bytes_head(name, 3), "SIG"))
        bytes_skip(&name, 3);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i] != NULL && bytes_is(name, names[i]))
            return (int)i;
    return number > 0 && number <= SIGRTMAX ? (int)number : 0;
}

void method_job_signal(struct request *request)
{
    struct job *job = find_job(request);
    int number = signal_of(request_param(request, "signal"));
    if (job == NULL) {
        request_fail_noted(request);
    } else if (number == 0) {
        request_refuse(request, ERROR_BAD_PARAMS,
                       "job_signal: 'signal' must be a signal's number, or a name such as TERM, INT or KILL");
    } else if (job_is_running(job) && !job_signal(job, number)) {
        request_refuse(request, ERROR_OVERLOADED, "job %s has yet to take its earlier signals; try again",
                       job->id);
    } else {
        reply_status(request, job);
    }
}
