#include "supervisor/session/task.h"

#include <inttypes.h>
#include <math.h>

#include "policy/common/clock.h"
#include "supervisor/session/imaging.h"
#include "supervisor/session/relay.h"
#include "supervisor/session/tenant_state.h"
#include "supervisor/session/trial_restore.h"

/* A short limit for runs was not meant to make a large session impossible to save. */
#define MIN_SAVE_TIMEOUT 20.0

struct running_task {
    struct task task;
    struct request *request;
    struct buffer code;
    struct pending_generation *pending; /* if a snapshot is expected */
    struct chunk_server *server;        /* during the exchange, if the task serves snapshots */
    struct outcome outcome;
    struct buffer kept; /* what `outcome` points to while the commit is under way */
    struct trial_restore trial;
    double trial_began;
    bool had_jobs; /* running as it began, so that its snapshot may miss their last changes */
};

static void release(struct running_task *running)
{
    pending_generation_free(running->pending);
    chunk_server_free(running->server);
    buffer_free(&running->code);
    buffer_free(&running->kept);
    free(running);
}

static void fail_unsaved(struct running_task *running, const struct error *cause)
{
    struct request *request = running->request;
    const char *lead =
        running->task.op == OP_SAVE ? "the session" : "the request was carried out, but the session";
    request->error = *cause;
    if (cause->code == ERROR_LEASE_LOST)
        error_prefix(&request->error, "%s was not saved", lead);
    else
        error_prefix(&request->error, "%s was not saved (the last commit was generation %" PRId64 ")", lead,
                     request->session->manifest.generation);
    request_fail_noted(request);
}

static void roll_back(struct running_task *running, const struct error *cause)
{
    struct request *request = running->request;
    struct session *session = request->session;
    if (session->worker != NULL)
        session_lose_worker(session, "during a request whose client had gone", cause);
    request->tells_rollback = true;
    request->error = *cause;
    error_prefix(&request->error, "the %s could not be saved, so the session is back at generation %" PRId64,
                 request->method->name, session->manifest.generation);
    request_fail_noted(request);
}

/* The worker made a snapshot, or tried to, and the store does not have it. */
static void end_unsaved(struct running_task *running, const struct outcome *outcome,
                        const struct error *cause, bool is_for_limits)
{
    struct session *session = running->request->session;
    manifest_forget_sizes(&session->manifest);
    if (running->task.is_all_or_nothing) {
        roll_back(running, cause);
    } else if (is_for_limits && running->task.op != OP_SAVE && session->worker != NULL) {
        /* If only the limits keep a sound state from the store, a result is still delivered. */
        struct outcome replied = *outcome;
        replied.kind = OUTCOME_REPLIED;
        replied.saved = BYTES_NONE;
        running->task.done(running->request, &(struct task_report){.outcome = &replied, .unsaved = cause});
    } else {
        fail_unsaved(running, cause);
    }
    release(running);
}

static void abandon_commit(struct running_task *running, const struct error *cause, bool is_for_limits)
{
    session_apply(running->request->session, EVENT_COMMIT_FAILED);
    end_unsaved(running, &running->outcome, cause, is_for_limits);
}

static void report_commit(void *context)
{
    struct running_task *running = context;
    running->task.done(
        running->request,
        &(struct task_report){.outcome = &running->outcome,
                              .stored_bytes = pending_generation_stored_bytes(running->pending)});
    release(running);
}

static void committed(void *context, const struct error *error)
{
    struct running_task *running = context;
    struct session *session = running->request->session;
    if (error != NULL) {
        abandon_commit(running, error, false);
        return;
    }
    session_adopt(session, pending_generation_manifest(running->pending));
    session->jobs.has_run_since_save = running->had_jobs && session->worker != NULL;
    session_apply(session, EVENT_COMMIT);
    if (imaging_note_commit(running->request, running->outcome.saved))
        imaging_start(running->request, report_commit, running);
    else
        report_commit(running);
}

static void commit(struct running_task *running)
{
    bool ran_code = operations[running->task.op].effect == EFFECT_RUNS_CODE;
    struct pending_generation_record record = {
        .code = buffer_bytes(&running->code),
        .status = ran_code ? result_status(&running->outcome) : "ok",
        .index = running->outcome.saved,
        .hash_seed = running->request->session->pool->hash_seed,
    };
    pending_generation_commit(running->pending, &record, committed, running);
}

static void tried(struct trial_restore *trial, const struct error *error)
{
    struct running_task *running = CONTAINER_OF(trial, struct running_task, trial);
    running->outcome.wall += clock_now() - running->trial_began;
    if (error == NULL)
        commit(running);
    else
        abandon_commit(running, error, error->code == ERROR_LIMIT);
}

static void flushed(void *context, const struct error *error)
{
    struct running_task *running = context;
    running->trial_began = clock_now();
    running->trial =
        (struct trial_restore){.request = running->request, .pending = running->pending, .done = tried};
    if (error != NULL)
        abandon_commit(running, error, false);
    else
        trial_restore_start(&running->trial);
}

static bool keep_outcome(struct running_task *running, const struct outcome *outcome, struct error *error)
{
    struct outcome *copy = &running->outcome;
    *copy = *outcome;
    struct bytes *parts[] = {&copy->reply, &copy->saved, &copy->out, &copy->err, &copy->outputs};
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        size += parts[i]->size;
    if (buffer_reserve(&running->kept, size) == NULL)
        return error_no_memory(error);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const uint8_t *moved = running->kept.data + running->kept.size;
        buffer_append_bytes(&running->kept, *parts[i]);
        parts[i]->data = moved;
    }
    return true;
}

static void take_snapshot(struct running_task *running, const struct outcome *outcome)
{
    struct session *session = running->request->session;
    struct error error;
    session_apply(session, EVENT_SNAPSHOT);
    pending_generation_arrange(running->pending, outcome->saved);
    if (!keep_outcome(running, outcome, &error))
        abandon_commit(running, &error, false);
    else if (trial_restore_is_due(session, running->pending))
        pending_generation_flush(running->pending, flushed, running);
    else
        commit(running);
}

/* The worker has refused to save. It holds memory and a place until it is resumed, so it has only so long. */
static void take_block(struct running_task *running, const struct outcome *outcome)
{
    struct session *session = running->request->session;
    session_apply(session, EVENT_BLOCK);
    monitor_limit_wait(session->worker, session->settings.limits.host_timeout);
    const struct error *unsaved = outcome->kind == OUTCOME_REFUSED ? &outcome->error : NULL;
    running->task.done(running->request, &(struct task_report){.outcome = outcome, .unsaved = unsaved});
    release(running);
}

/* A `resume` that only listed the calls of a saved run. Polling is not to push generations out of the
 * history. */
static bool is_unchanged(const struct running_task *running, const struct outcome *outcome)
{
    return running->task.op == OP_RESUME && outcome->is_suspended && !outcome->is_blocked &&
           !session_is_blocked(running->request->session) &&
           wire_bool(wire_get(outcome->reply, "is_unchanged"), false);
}

static void take_answer(struct running_task *running, const struct outcome *outcome)
{
    struct request *request = running->request;
    struct session *session = request->session;
    bool has_replied = outcome->reply.size > 0;
    session->memory = outcome->usage.memory;
    if (has_replied && session_is_blocked(session))
        monitor_limit_wait(session->worker, 0);
    if (has_replied && operations[running->task.op].effect != EFFECT_NONE && !is_unchanged(running, outcome))
        session_apply(session, EVENT_CHANGE);
    if (outcome->is_blocked) {
        take_block(running, outcome);
        return;
    }
    if (outcome->kind == OUTCOME_REPLIED && running->pending != NULL) {
        take_snapshot(running, outcome);
        return;
    }
    session_apply(session, EVENT_END);
    if (outcome->kind == OUTCOME_REFUSED && (has_replied || running->task.op == OP_SAVE)) {
        end_unsaved(running, outcome, &outcome->error, outcome->error.code == ERROR_LIMIT);
        return;
    }
    if (outcome->kind == OUTCOME_REPLIED)
        running->task.done(request, &(struct task_report){.outcome = outcome});
    else if (running->task.stopped != NULL)
        running->task.stopped(request, outcome);
    else
        request_fail(request, &outcome->error);
    release(running);
}

static void take_end(struct running_task *running, const struct outcome *outcome)
{
    struct request *request = running->request;
    bool loses_changes = session_has_changes(request->session);
    session_lose_worker(request->session, "during a request whose client had gone", &outcome->error);
    request->tells_rollback = true;
    if (outcome->kind == OUTCOME_FAILED && !loses_changes && outcome->reply.size == 0)
        request_fail(request, &outcome->error);
    else if (outcome->kind == OUTCOME_FAILED) {
        request->error = outcome->error;
        error_prefix(&request->error, "the session is back at generation %" PRId64,
                     request->session->manifest.generation);
        request_fail_noted(request);
    } else if (running->task.stopped != NULL)
        running->task.stopped(request, outcome);
    else if (request_has_trait(request, METHOD_RUNS_CODE))
        result_reply(request, &(struct task_report){.outcome = outcome});
    else
        request_refuse(request, outcome->error.code, "%s; the session is back at generation %" PRId64,
                       outcome->error.message, request->session->manifest.generation);
    release(running);
}

static void on_done(void *context, const struct outcome *outcome)
{
    struct running_task *running = context;
    running->request->monitor = NULL;
    chunk_server_free(take_pointer(&running->server));
    if (is_unchanged(running, outcome))
        pending_generation_free(take_pointer(&running->pending));
    if (outcome->kind == OUTCOME_REPLIED && running->pending != NULL &&
        pending_generation_manifest(running->pending)->size == 0) {
        struct outcome violation = *outcome;
        violation.kind = OUTCOME_CRASHED;
        error_set(&violation.error, ERROR_WORKER_FAILED,
                  "the worker broke the protocol and was ended: its snapshot was empty");
        take_end(running, &violation);
    } else if (outcome_worker_lives(outcome)) {
        take_answer(running, outcome);
    } else {
        take_end(running, outcome);
    }
}

static void on_store_caught_up(void *context)
{
    struct running_task *running = context;
    monitor_hold_frames(running->request->monitor, false);
}

static bool on_chunk(void *context, struct bytes chunk, struct error *error)
{
    struct running_task *running = context;
    if (!pending_generation_add(running->pending, chunk, error))
        return false;
    if (pending_generation_must_wait(running->pending, on_store_caught_up, running))
        monitor_hold_frames(running->request->monitor, true);
    return true;
}

static bool on_reuse(void *context, uint64_t first, uint64_t count, struct error *error)
{
    return pending_generation_reuse(((struct running_task *)context)->pending, first, count, error);
}

static void on_output(void *context, const char *stream, struct bytes text)
{
    relay_output(((struct running_task *)context)->request, stream, text);
}

static void on_host_call(void *context, uint32_t ticket, struct bytes call)
{
    relay_host_call(((struct running_task *)context)->request, ticket, call);
}

static bool on_fetch(void *context, uint64_t snapshot, uint64_t first, uint64_t count, struct error *error)
{
    return chunk_server_fetch(((struct running_task *)context)->server, snapshot, first, count, error);
}

static void on_drained(void *context)
{
    struct running_task *running = context;
    if (running->server != NULL)
        chunk_server_resume(running->server);
    if (running->task.feed != NULL)
        running->task.feed(running->request, running->request->monitor);
}

static void pack_request(struct buffer *out, const struct running_task *running, double save_timeout)
{
    const struct task *task = &running->task;
    const struct session *session = running->request->session;
    struct wire_map fields = operation_begin(out, task->op);
    if (running->pending != NULL)
        operation_add_save(&fields, session->manifest.sizes == NULL, save_timeout,
                           session->settings.limits.memory);
    if ((task->op == OP_RUN || task->op == OP_CALL) && request_suspends(running->request))
        wire_add_int(&fields, "host_calls", (int64_t)session->settings.limits.host_calls);
    out->failed |= task->fields != NULL && task->fields->failed;
    struct bytes given = task->fields != NULL && !out->failed ? buffer_bytes(task->fields) : BYTES_NONE;
    for (const struct schema *field = operations[task->op].request; field->name != NULL; field++) {
        struct bytes value = wire_get(given, field->name);
        if (value.size == 0)
            value = request_param(running->request, field->name);
        if (value.size > 0)
            wire_add_value(&fields, field->name, value);
    }
}

static bool limits_of(const struct request *request, struct limits *limits, struct error *error)
{
    struct bytes timeout = request_param(request, "timeout");
    /* Only the timeout is judged: the session may have kept a longer history than the profile's. */
    const struct profile *profile = request_profile(request);
    struct limits asked = profile->limits;
    *limits = request->session->settings.limits;
    if (timeout.size == 0)
        return true;
    if (!limits_set(&asked, bytes_of_string("timeout"), wire_number(timeout, 0), error))
        return false;
    limits->timeout = asked.timeout;
    return tenant_state_check_limits(request->owner, profile, &asked, error);
}

bool task_check_params(struct request *request, struct error *error)
{
    struct limits limits;
    struct bytes remedy = request_param(request, "on_timeout");
    if (remedy.size > 0 && !bytes_is(wire_text(remedy), "rollback") &&
        !bytes_is(wire_text(remedy), "interrupt"))
        return error_set(error, ERROR_BAD_PARAMS, "'on_timeout' must be rollback or interrupt, not '%.*s'",
                         BYTES_FORMAT(bytes_head(wire_text(remedy), 64)));
    /* The timeout is judged again as the run begins, and only then if the session's profile is not yet known.
     */
    bool knows_profile = session_is_held(request->session) || request->owner->tenant->profile_count == 1;
    return relay_check_functions(request, error) && (!knows_profile || limits_of(request, &limits, error));
}

static bool begin(struct running_task *running, struct error *error)
{
    static const struct exchange_events events = {.done = on_done,
                                                  .output = on_output,
                                                  .drained = on_drained,
                                                  .host_call = on_host_call,
                                                  .fetch = on_fetch,
                                                  .chunk = on_chunk,
                                                  .reuse = on_reuse};
    const struct task *task = &running->task;
    struct session *session = running->request->session;
    const struct settings *settings = &session->settings;
    enum operation_effect effect = operations[task->op].effect;
    AUTO_BUFFER struct buffer message = {0};
    struct exchange exchange = {
        .op = task->op,
        .request = &message,
        .then_saves = (effect == EFFECT_RUNS_CODE || effect == EFFECT_CHANGES) &&
                      (!settings->manual || task->is_all_or_nothing) && !settings->temporary,
        .attached = task->attached,
        .interrupts = effect == EFFECT_RUNS_CODE &&
                      bytes_is(wire_text(request_param(running->request, "on_timeout")), "interrupt"),
        .save_timeout = fmax(fmax(settings->limits.timeout, MIN_SAVE_TIMEOUT),
                             settings_time_to_fill_disk(&settings->limits)),
        .may_be_cell =
            request_is_cell(running->request) || request_has_trait(running->request, METHOD_RESUMES),
        .may_suspend = operations[task->op].effect == EFFECT_RUNS_CODE && request_suspends(running->request),
        .events = &events,
        .context = running,
    };
    if (!limits_of(running->request, &exchange.limits, error))
        return false;
    if (effect != EFFECT_RUNS_CODE)
        exchange.limits.timeout = exchange.save_timeout;
    if (exchange.then_saves || task->op == OP_SAVE) {
        if ((running->pending = pending_generation_create(session, error)) == NULL)
            return false;
        buffer_append_bytes(&running->code, task->code);
    }
    if (task->served_count > 0) {
        running->server =
            chunk_server_create(session->owner, session->worker, task->served, task->served_count, error);
        if (running->server == NULL)
            return false;
    }
    pack_request(&message, running, exchange.save_timeout);
    message.failed |= running->code.failed;
    return monitor_exchange(session->worker, &exchange, error);
}

void task_start(struct request *request, const struct task *task)
{
    struct running_task *running = calloc(1, sizeof *running);
    if (running == NULL) {
        error_no_memory(&request->error);
        request_fail_noted(request);
        return;
    }
    running->task = *task;
    running->request = request;
    running->had_jobs = request->session->jobs.running > 0;
    if (!begin(running, &request->error)) {
        release(running);
        request_fail_noted(request);
        return;
    }
    session_apply(request->session, EVENT_BEGIN);
    request->monitor = request->session->worker;
    request->has_begun |= task->op != OP_SAVE;
    on_drained(running);
}

static void changes_saved(struct request *request, const struct task_report *report)
{
    buffer_append_bytes(&request->saved, report->outcome->saved);
    request->result.failed |= request->saved.failed;
    request_continue(request);
}

void task_save_changes(struct request *request)
{
    task_start(request, &(struct task){.op = OP_SAVE, .done = changes_saved});
}
