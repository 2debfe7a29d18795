/*
 * resolve, gather and call. A call takes up to four steps:
 *
 *   survey    a throwaway worker that sees the search paths finds the code, and describes it in a plan
 *   compare   the session says which units of the plan it lacks
 *   stage     the throwaway worker sends those, and the supervisor passes them on unread
 *   call      the session runs the function
 */
#include <math.h>

#include "supervisor/methods/methods.h"
#include "supervisor/methods/search_paths.h"
#include "supervisor/session/task.h"
#include "supervisor/session/tenant_state.h"

/* A short limit for runs was not meant to cover reading a package. */
#define MIN_TIMEOUT 30.0
/* With no session to set a limit, this keeps the list of files within a message. */
#define MAX_RESOLVED_FILES 200000

struct discovery {
    struct search_paths paths;
    struct buffer survey; /* its reply; empty if the request has nothing to search */
    struct buffer wanted; /* an array of the plan's units */
    bool is_sending;
};

static void release(void *work)
{
    struct discovery *discovery = work;
    search_paths_free(&discovery->paths);
    buffer_free(&discovery->survey);
    buffer_free(&discovery->wanted);
}

static bool ask_worker(struct request *request, enum operation_id op, const struct buffer *message,
                       const struct exchange_events *events)
{
    struct exchange exchange = {
        .op = op,
        .request = message,
        .limits.timeout = fmax(request_profile(request)->limits.timeout, MIN_TIMEOUT),
        .stay_thawed = true,
        .events = events,
        .context = request,
    };
    return monitor_exchange(request->throwaway, &exchange, &request->error);
}

static void cancel_worker(struct request *request)
{
    monitor_cancel(request->throwaway);
}

/* Starts the worker, and asks it about the request's `ref`, within the disk and files of `limits`. */
static void search(struct request *request, enum operation_id op, const struct limits *limits,
                   const struct exchange_events *events)
{
    const struct discovery *discovery = request->work;
    AUTO_BUFFER struct buffer message = {0};
    struct wire_map fields = operation_begin(&message, op);
    if (op != OP_GATHER) {
        wire_add_value(&fields, "ref", request_param(request, "ref"));
        wire_add_value(&fields, "include", request_param(request, "include"));
        wire_add_int(&fields, "disk", (int64_t)limits->disk);
    }
    wire_add_value(&fields, "paths", buffer_bytes(&discovery->paths.pairs));
    wire_add_int(&fields, "files", (int64_t)limits->files);

    struct sandbox_spec spec = {.limits = request_profile(request)->limits};
    spec.limits.memory = DISCOVERY_MEMORY;
    spec.search_paths = discovery->paths.shown.count > 0 ? &discovery->paths.shown : NULL;
    request->throwaway =
        tenant_state_start_throwaway(request->owner, request_profile(request), &spec, &request->error);
    if (request->throwaway == NULL || !ask_worker(request, op, &message, events))
        request_fail_noted(request);
    else
        request->on_cancel = cancel_worker;
}

static void fail_search(struct request *request, const struct outcome *outcome)
{
    request->error = outcome->error;
    if (outcome->kind != OUTCOME_REFUSED && outcome->kind != OUTCOME_FAILED)
        error_prefix(&request->error, "discovery did not finish");
    request_fail_noted(request);
}

static void reply_with(struct request *request, enum operation_id op, const struct outcome *outcome)
{
    if (outcome->kind != OUTCOME_REPLIED) {
        fail_search(request, outcome);
        return;
    }
    schema_put_record(&request->result, operations[op].reply, outcome->reply);
    request_reply(request);
}

static void resolved(void *request, const struct outcome *outcome)
{
    reply_with(request, OP_RESOLVE, outcome);
}

static void gathered(void *request, const struct outcome *outcome)
{
    reply_with(request, OP_GATHER, outcome);
}

static void resolve(struct request *request)
{
    static const struct exchange_events events = {.done = resolved};
    search(request, OP_RESOLVE, &(struct limits){.files = MAX_RESOLVED_FILES}, &events);
}

static void gather(struct request *request)
{
    static const struct exchange_events events = {.done = gathered};
    search(request, OP_GATHER, &request_profile(request)->limits, &events);
}

static void search_alone(struct request *request, step *next)
{
    struct discovery *discovery = request_work(request, sizeof *discovery, release, &request->error);
    if (discovery == NULL) {
        request_fail_noted(request);
        return;
    }
    request->reservation.room = (struct room){.sandboxes = 1, .memory = DISCOVERY_MEMORY};
    request_plan(request, NEED_ROOM, next);
    search_paths_resolve(&discovery->paths, request, false);
}

void method_resolve(struct request *request)
{
    search_alone(request, resolve);
}

void method_gather(struct request *request)
{
    search_alone(request, gather);
}

static void call(struct request *request)
{
    struct discovery *discovery = request->work;
    AUTO_BUFFER struct buffer code = {0};
    buffer_printf(&code, "# call %.*s", BYTES_FORMAT(wire_text(request_param(request, "ref"))));
    request->warnings = schema_get(operations[OP_SURVEY].reply, buffer_bytes(&discovery->survey), "warnings");
    task_start(request, &(struct task){.op = OP_CALL, .code = buffer_bytes(&code), .done = result_reply});
}

static void staged(struct request *request, const struct task_report *report)
{
    (void)report;
    monitor_free(take_pointer(&request->throwaway));
    request_then(request, NEED_WORKER, call);
}

/* The session's worker may have answered or ended already. Then the request has no monitor. */
static bool pass_on_data(void *context, struct bytes data, struct error *error)
{
    (void)error;
    struct request *request = context;
    if (request->monitor == NULL || !monitor_send(request->monitor, FRAME_DATA, data))
        monitor_hold_frames(request->throwaway, true);
    return true;
}

/* However the throwaway worker ended: the session can tell whether it has been sent everything. */
static void sent(void *context, const struct outcome *outcome)
{
    (void)outcome;
    const struct request *request = context;
    if (request->monitor != NULL)
        monitor_send(request->monitor, FRAME_END, BYTES_NONE);
}

static void feed(struct request *request, struct monitor *session_worker)
{
    static const struct exchange_events events = {.done = sent, .data = pass_on_data};
    struct discovery *discovery = request->work;
    if (discovery->is_sending) {
        monitor_hold_frames(request->throwaway, false);
        return;
    }
    discovery->is_sending = true;
    AUTO_BUFFER struct buffer message = {0};
    struct wire_map fields = operation_begin(&message, OP_SEND);
    wire_add_value(&fields, "wanted", buffer_bytes(&discovery->wanted));
    if (!ask_worker(request, OP_SEND, &message, &events))
        monitor_send(session_worker, FRAME_END, BYTES_NONE);
}

/* Starts a task that is given the plan, and the units that are wanted of it. */
static void start_with_plan(struct request *request, struct task task)
{
    const struct discovery *discovery = request->work;
    AUTO_BUFFER struct buffer fields = {.failed = discovery->survey.failed || discovery->wanted.failed};
    struct wire_map map = wire_begin_map(&fields);
    wire_add_value(&map, "plan", wire_get(buffer_bytes(&discovery->survey), "plan"));
    wire_add_value(&map, "wanted", buffer_bytes(&discovery->wanted));
    task.fields = &fields;
    task_start(request, &task);
}

static void stage(struct request *request)
{
    start_with_plan(request, (struct task){.op = OP_STAGE, .feed = feed, .done = staged});
}

static void compared(struct request *request, const struct task_report *report)
{
    struct discovery *discovery = request->work;
    struct bytes wanted = schema_get(operations[OP_COMPARE].reply, report->outcome->reply, "wanted");
    if (request->throwaway == NULL || wire_items_of(wanted).left == 0) {
        staged(request, report);
        return;
    }
    buffer_append_bytes(&discovery->wanted, wanted);
    request_then(request, NEED_WORKER, stage);
}

static void compare(struct request *request)
{
    start_with_plan(request, (struct task){.op = OP_COMPARE, .done = compared});
}

static void surveyed(void *context, const struct outcome *outcome)
{
    struct request *request = context;
    if (outcome->kind != OUTCOME_REPLIED && !request->is_cancelled) {
        fail_search(request, outcome);
        return;
    }
    buffer_append_bytes(&((struct discovery *)request->work)->survey, outcome->reply);
    request_then(request, NEED_WORKER, compare);
}

static void survey(struct request *request)
{
    static const struct exchange_events events = {.done = surveyed};
    search(request, OP_SURVEY, &request->session->settings.limits, &events);
}

void method_call(struct request *request)
{
    struct discovery *discovery = request_work(request, sizeof *discovery, release, &request->error);
    if (discovery == NULL) {
        request_fail_noted(request);
    } else if (wire_items_of(request_param(request, "paths")).left == 0 &&
               wire_items_of(request_param(request, "include")).left == 0) {
        request_then(request, NEED_WORKER, compare);
    } else {
        request->reservation.room = (struct room){
            .sandboxes = 2, .memory = request->session->settings.limits.memory + DISCOVERY_MEMORY};
        request_plan(request, NEED_ROOM, survey);
        search_paths_resolve(&discovery->paths, request, false);
    }
}
