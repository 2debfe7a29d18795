/* service_run_code: a script with its files, in a temporary session that lasts as long as the request. */
#include <inttypes.h>

#include "policy/common/clock.h"
#include "supervisor/methods/methods.h"
#include "supervisor/session/task.h"
#include "supervisor/session/time_slices.h"

#define MAX_FETCHED_BYTES (48 * MIB)
/* To ask for more is a mistake, such as a limit in the wrong unit, and is refused. */
#define MAX_LOWERED_MEMORY (512 * GIB)

struct script_run {
    struct wire_items files; /* still to write, or to fetch */
    struct bytes path;       /* the one in hand */
    struct wire_map fetched; /* in the result */
    struct time_slices slices;
    struct error warning; /* the last reason why a right script may fail here, if it has a message */
};

static step write_next, fetch_next;

static void release(void *work)
{
    time_slices_stop(&((struct script_run *)work)->slices);
}

/* A trainer scores a refusal as a wrong answer, and most scripts need far less than it asks for. */
static bool choose_limits(const struct request *request, struct limits *limits, struct error *warning,
                          struct error *error)
{
    const struct tenant *tenant = request->owner->tenant;
    uint64_t budget = request->owner->service->config->memory_budget;
    struct limits ceiling = tenant->profile->limits;
    if (budget != 0 && ceiling.memory > budget)
        ceiling.memory = budget;
    /* Output is compared, so the default, which suits a reader, is too little. */
    if (ceiling.output == limits_default.output)
        ceiling.output = LIMITS_MAX_OUTPUT;
    *limits = ceiling;
    AUTO_UNPACKED msgpack_unpacked named = {0};
    if (!unpack(&named, request_param(request, "limits"), error) || !limits_unpack(limits, named.data, error))
        return false;
    if (limits->memory > MAX_LOWERED_MEMORY && !limits_check_within(limits, &ceiling, error))
        return false;
    if (!limits_check_within(limits, &ceiling, warning)) {
        error_prefix(warning, "the script got less than was asked for");
        limits_clamp(limits, &ceiling);
    }
    return true;
}

bool method_check_run_code(struct request *request, struct error *error)
{
    struct settings *settings = &request->claim.settings;
    struct script_run *run = request_work(request, sizeof *run, release, error);
    bool has_files = wire_items_of(request_param(request, "files")).left > 0;
    *settings = (struct settings){.profile = request->owner->tenant->profile,
                                  .temporary = true,
                                  .is_offline = true,
                                  .use = has_files ? USE_ONCE : USE_RUN_CODE};
    if (run == NULL || !choose_limits(request, &settings->limits, &run->warning, error))
        return false;
    request->reservation.room = (struct room){LANE_BATCH, .sandboxes = 1, .memory = settings->limits.memory};
    return true;
}

static void fail_for_file(struct request *request, const struct outcome *outcome)
{
    request_fail(request, &outcome->error);
}

static void fetch_more(struct request *request)
{
    const struct script_run *run = request->work;
    if (run->files.left > 0)
        request_then(request, NEED_WORKER, fetch_next);
    else
        request_reply(request);
}

static void fetched(struct request *request, const struct task_report *report)
{
    struct script_run *run = request->work;
    struct bytes data = wire_data(wire_get(report->outcome->reply, "data"));
    if (wire_int(wire_get(report->outcome->reply, "size"), 0) > (int64_t)data.size ||
        request->result.size - run->fetched.start + data.size > MAX_FETCHED_BYTES) {
        request_refuse(request, ERROR_TOO_LARGE,
                       "fetch_files takes files of up to 32 MiB, and about 48 MiB in all");
        return;
    }
    wire_put_bin(wire_add_text_key(&run->fetched, wire_text(run->path)), data);
    fetch_more(request);
}

static void not_fetched(struct request *request, const struct outcome *outcome)
{
    if (outcome->error.code == ERROR_NOT_FOUND || outcome->error.code == ERROR_FILE)
        fetch_more(request);
    else
        fail_for_file(request, outcome);
}

static void fetch_next(struct request *request)
{
    struct script_run *run = request->work;
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = wire_begin_map(&fields);
    if (wire_next(&run->files, &run->path))
        wire_add_value(&map, "path", run->path);
    task_start(request, &(struct task){
                            .op = OP_READ_FILE, .fields = &fields, .done = fetched, .stopped = not_fetched});
}

static struct wire_map begin_result(struct request *request, const struct task_report *report)
{
    struct script_run *run = request->work;
    const struct outcome *outcome = report->outcome;
    time_slices_stop(&run->slices);
    if (outcome->kind == OUTCOME_CANCELLED && (request->events == NULL || request_caller_has_left(request)))
        error_set(&run->warning, ERROR_CANCELLED,
                  "the client left after %.1f s, of which the script had a core for %.1f s",
                  clock_now() - request->received, request->reservation.time_used);
    else if (outcome->out_truncated && outcome->kind != OUTCOME_TIMEOUT)
        error_set(&run->warning, ERROR_LIMIT,
                  "standard output passed its limit of %" PRIu64 " bytes and was truncated",
                  request->claim.settings.limits.output);
    struct wire_map out = result_begin(request, report);
    wire_add_bool(&out, "stdout_truncated", outcome->out_truncated);
    if (run->warning.message[0] != '\0')
        wire_add_string(&out, "warning", run->warning.message);
    return out;
}

static void stopped(struct request *request, const struct outcome *outcome)
{
    if (outcome->kind == OUTCOME_REFUSED) {
        request_fail(request, &outcome->error);
        return;
    }
    begin_result(request, &(struct task_report){.outcome = outcome});
    request_reply(request);
}

static void ran(struct request *request, const struct task_report *report)
{
    struct script_run *run = request->work;
    struct wire_map out = begin_result(request, report);
    run->fetched = wire_begin_map(wire_add_key(&out, "files"));
    run->files = wire_items_of(request_param(request, "fetch_files"));
    fetch_more(request);
}

static void written(struct request *request, const struct task_report *report)
{
    (void)report;
    request_then(request, NEED_WORKER, write_next);
}

/* Once no file is left, runs the script. */
static void write_next(struct request *request)
{
    struct script_run *run = request->work;
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = wire_begin_map(&fields);
    struct bytes data;
    if (wire_next_pair(&run->files, &run->path, &data)) {
        wire_add_value(&map, "path", run->path);
        wire_add_value(&map, "data", data);
        task_start(request,
                   &(struct task){
                       .op = OP_WRITE_FILE, .fields = &fields, .done = written, .stopped = fail_for_file});
    } else if (!time_slices_start(&run->slices, request, &request->error)) {
        request_fail_noted(request);
    } else {
        wire_add_bool(&map, "script", true);
        wire_add_int(&map, "stack", (int64_t)request->claim.settings.limits.memory);
        wire_add_string(&map, "filename", "main.py");
        task_start(request, &(struct task){.op = OP_RUN, .fields = &fields, .done = ran, .stopped = stopped});
    }
}

void method_run_code(struct request *request)
{
    struct script_run *run = request->work;
    run->files = wire_items_of(request_param(request, "files"));
    request->traits |= METHOD_RUNS_CODE;
    session_hold_temporary(request->session, &request->claim.settings);
    request_then(request, NEED_WORKER, write_next);
}

void method_run_code_ended(struct request *request, const struct error *error)
{
    (void)error;
    if (request->session != NULL && session_is_held(request->session))
        session_forget(request->session);
}
