#include "supervisor/session/result.h"

#include <inttypes.h>

#include "supervisor/session/network.h"
#include "supervisor/session/network_advice.h"

/* The status, and the error's type, of each way that a worker can end. */
static const struct {
    const char *status, *type;
} endings[] = {
    [OUTCOME_TIMEOUT] = {"timeout", "TimeoutError"},
    [OUTCOME_MEMORY] = {"memory", "MemoryError"},
    [OUTCOME_CRASHED] = {"crashed", "Crash"},
    [OUTCOME_CANCELLED] = {"cancelled", "Cancelled"},
};

const char *result_status(const struct outcome *outcome)
{
    if (!outcome_worker_lives(outcome))
        return endings[outcome->kind].status;
    if (outcome->is_suspended)
        return "suspended";
    if (outcome->interruption != OUTCOME_REPLIED)
        return endings[outcome->interruption].status;
    struct bytes status = wire_text(wire_get(outcome->reply, "status"));
    return bytes_is(status, "ok") ? "ok" : bytes_is(status, "exit") ? "exit" : "error";
}

static int compare_names(const void *a, const void *b)
{
    const struct bytes *left = a;
    const struct bytes *right = b;
    if (left->size != right->size)
        return left->size < right->size ? -1 : 1;
    return left->size > 0 ? memcmp(left->data, right->data, left->size) : 0;
}

/* What a restore could not bring back is in the next snapshot as a placeholder, and is named once. */
static void put_lost(struct buffer *out, struct bytes at_restore, struct bytes at_save, bool names_jobs)
{
    AUTO_BUFFER struct buffer names = {0};
    AUTO_BUFFER struct buffer entries = {0};
    struct wire_items items = wire_items_of(at_restore);
    size_t count = items.left;
    struct bytes entry;
    while (wire_next(&items, &entry)) {
        struct bytes name = wire_text(wire_get(entry, "name"));
        buffer_append(&names, &name, sizeof name);
        schema_put_record(&entries, operation_lost, entry);
    }
    size_t restored = names.data != NULL ? names.size / sizeof entry : 0;
    if (restored > 0)
        qsort(names.data, restored, sizeof entry, compare_names);

    for (items = wire_items_of(at_save); wire_next(&items, &entry);) {
        struct bytes name = wire_text(wire_get(entry, "name"));
        if (!names_jobs && bytes_is(wire_text(wire_get(entry, "type")), "job"))
            continue;
        if (restored == 0 || bsearch(&name, names.data, restored, sizeof name, compare_names) == NULL) {
            schema_put_record(&entries, operation_lost, entry);
            count++;
        }
    }
    wire_put_array(out, count);
    buffer_append_bytes(out, buffer_bytes(&entries));
    out->failed |= entries.failed;
}

static void put_unsaved(struct buffer *out, const struct session *session, const struct error *cause)
{
    struct error warning = *cause;
    error_prefix(&warning, "the state was not saved, and the store still has generation %" PRId64,
                 session->manifest.generation);
    wire_put_string(out, warning.message);
}

/* No snapshot holds a job, which is news only when the job is left behind. */
static void add_report(struct wire_map *out, struct request *request, struct bytes saved,
                       const struct error *unsaved, const char *advice)
{
    struct restore_report *report = &request->session->report;
    const struct schema *of_restore = operations[OP_RESTORE].reply;
    put_lost(wire_add_key(out, "lost"), schema_get(of_restore, buffer_bytes(&report->reply), "lost"),
             schema_get(operations[OP_SAVE].reply, saved, "lost"),
             !request_has_trait(request, METHOD_RUNS_CODE));

    struct wire_items earlier =
        wire_items_of(schema_get(of_restore, buffer_bytes(&report->reply), "warnings"));
    struct wire_items own = wire_items_of(request->warnings);
    bool tells_of_image = report->lacks_image || report->image_failed;
    struct buffer *warnings = wire_add_key(out, "warnings");
    wire_put_array(warnings, earlier.left + own.left + request->is_cancelled_by_stop +
                                 report->dropped_changes + report->lacks_environment + tells_of_image +
                                 (unsaved != NULL) + (advice != NULL) + (report->ended_jobs.size > 0));
    buffer_append_bytes(warnings, earlier.rest);
    buffer_append_bytes(warnings, own.rest);
    if (request->is_cancelled_by_stop)
        wire_put_string(warnings,
                        "the supervisor is shutting down, and has cancelled what outlasted its grace");
    if (report->dropped_changes)
        wire_put_string(warnings, "changes that no snapshot held were dropped");
    if (report->lacks_environment)
        wire_put_string(warnings,
                        "the session is without its `env`, which is never stored and which this supervisor "
                        "does not have; give it to `open` again");
    if (report->ended_jobs.size > 0)
        wire_put_text(warnings, buffer_bytes(&report->ended_jobs));
    if (unsaved != NULL)
        put_unsaved(warnings, request->session, unsaved);
    if (advice != NULL)
        wire_put_string(warnings, advice);
    if (tells_of_image) {
        struct error warning = request->session->imaging.last_failure;
        error_prefix(&warning, "%s",
                     report->lacks_image ? "no image was kept, so a restore will use the snapshot"
                                         : "the image could not be used, so the snapshot was");
        wire_put_string(warnings, warning.message);
    }
    report->dropped_changes = report->lacks_environment = report->lacks_image = report->image_failed = false;
    buffer_free(&report->reply);
    buffer_free(&report->ended_jobs);
}

void result_add_report(struct wire_map *out, struct request *request, struct bytes saved)
{
    add_report(out, request, saved, NULL, NULL);
}

static void add_state(struct wire_map *out, const struct session *session, const struct outcome *outcome)
{
    const char *unless_kept = outcome_worker_lives(outcome) ? "saved" : "rolled_back";
    wire_add_string(out, "state", session_has_changes(session) ? "kept" : unless_kept);
    wire_add_int(out, "generation", session->manifest.generation);
}

void result_add_state(struct wire_map *out, const struct session *session, const struct task_report *report)
{
    add_state(out, session, report->outcome);
    if (report->unsaved != NULL) {
        wire_put_array(wire_add_key(out, "warnings"), 1);
        put_unsaved(out->out, session, report->unsaved);
    }
}

/* What a worker would have replied, had it been able to tell of its own end. */
static void put_ending(struct buffer *out, const struct outcome *outcome)
{
    struct wire_map ending = wire_begin_map(out);
    struct wire_map error = wire_begin_map(wire_add_key(&ending, "error"));
    wire_add_string(&error, "type", endings[outcome->kind].type);
    wire_add_string(&error, "message", outcome->error.message);
    wire_add_text(&error, "traceback", outcome->traceback);
    if (outcome->exit_code >= 0)
        wire_add_int(&ending, "exit_code", outcome->exit_code);
}

/* Code may have caught the interrupt and ended in its own way, so what it gave is passed on. */
static void put_interruption(struct buffer *out, const struct outcome *outcome)
{
    struct error cause;
    error_set(&cause, outcome->why_interrupted.code,
              "%s, and was interrupted; the session's variables, files and jobs are kept",
              outcome->why_interrupted.message);
    struct wire_map ending = wire_begin_map(out);
    for (const struct schema *field = operation_ending; field->name != NULL; field++)
        if (strcmp(field->name, "error") != 0)
            wire_add_value(&ending, field->name, wire_get(outcome->reply, field->name));
    struct wire_map error = wire_begin_map(wire_add_key(&ending, "error"));
    wire_add_string(&error, "type", endings[outcome->interruption].type);
    wire_add_string(&error, "message", cause.message);
    wire_add_text(&error, "traceback", wire_text(wire_get(wire_get(outcome->reply, "error"), "traceback")));
}

/* A cell's `displays` are its outputs that are more than plain text. A figure that was its value counts once.
 */
static void put_cell_displays(struct buffer *out, struct bytes outputs)
{
    AUTO_BUFFER struct buffer displays = {0};
    size_t count = 0;
    struct bytes value = BYTES_NONE;
    struct bytes output;
    for (struct wire_items items = wire_items_of(outputs); wire_next(&items, &output);) {
        struct bytes data = wire_get(output, "data");
        uint64_t forms = wire_items_of(data).left / 2;
        if (forms > (wire_get(data, "text/plain").size > 0) && !bytes_equal(data, value)) {
            buffer_append_bytes(&displays, data);
            count++;
        }
        if (bytes_is(wire_text(wire_get(output, "type")), "result"))
            value = data;
    }
    wire_put_array(out, count);
    buffer_append_bytes(out, buffer_bytes(&displays));
    out->failed |= displays.failed;
}

static void add_displays(struct wire_map *out, const struct request *request, const struct outcome *outcome)
{
    struct bytes outputs = outcome->outputs;
    if (outputs.size == 0 && !request_is_cell(request)) {
        schema_copy(out, operation_displays, outcome_worker_lives(outcome) ? outcome->reply : BYTES_NONE);
        return;
    }
    put_cell_displays(wire_add_key(out, "displays"), outputs);
    if (outputs.size > 0)
        wire_add_value(out, "outputs", outputs);
    else
        wire_put_array(wire_add_key(out, "outputs"), 0);
}

struct wire_map result_begin(struct request *request, const struct task_report *report)
{
    const struct outcome *outcome = report->outcome;
    bool lives = outcome_worker_lives(outcome);
    void (*add_stream)(struct wire_map *, const char *, struct bytes) =
        request_is_binary(request) ? wire_add_bin : wire_add_text;
    AUTO_BUFFER struct buffer ending = {0};
    if (!lives)
        put_ending(&ending, outcome);
    else if (outcome->interruption != OUTCOME_REPLIED && !outcome->is_suspended)
        put_interruption(&ending, outcome);
    buffer_clear(&request->result);
    request->result.failed = ending.failed;

    struct wire_map out = wire_begin_map(&request->result);
    wire_add_string(&out, "status", result_status(outcome));
    schema_copy(&out, operation_ending,
                ending.size > 0 && !ending.failed ? buffer_bytes(&ending) : outcome->reply);
    add_displays(&out, request, outcome);
    if (outcome->is_suspended)
        schema_copy(&out, operation_pending, outcome->reply);
    add_stream(&out, "stdout", outcome->out);
    add_stream(&out, "stderr", outcome->err);
    wire_add_bool(&out, "truncated", outcome->truncated);
    if (outcome->signal != 0)
        wire_add_int(&out, "signal", outcome->signal);
    else
        wire_put_nil(wire_add_key(&out, "signal"));
    add_state(&out, request->session, outcome);
    add_report(&out, request, lives ? outcome->saved : BYTES_NONE, report->unsaved,
               network_advice(request->session, outcome));
    /* network_finish_result fills it in. */
    if (network_is_offered(request->session))
        wire_put_array(wire_add_key(&out, "network"), 0);
    struct wire_map usage = wire_begin_map(wire_add_key(&out, "usage"));
    wire_add_float(&usage, "wall", outcome->wall);
    wire_add_float(&usage, "cpu", outcome->usage.cpu);
    wire_add_int(&usage, "memory", (int64_t)outcome->usage.memory);
    return out;
}

void result_add_source(struct request *request)
{
    AUTO_BUFFER struct buffer before = buffer_take(&request->result);
    struct wire_map out = wire_begin_map(&request->result);
    struct wire_items items = wire_items_of(buffer_bytes(&before));
    for (struct bytes key, value; wire_next_pair(&items, &key, &value);)
        wire_put_value(wire_add_text_key(&out, wire_text(key)), value);
    wire_add_string(&out, "restored_from", request->restored_from);
    if (request->result.failed)
        request->has_failed = !error_no_memory(&request->error);
}

void result_reply(struct request *request, const struct task_report *report)
{
    result_begin(request, report);
    request_reply(request);
}

void result_reply_cancelled(struct request *request)
{
    struct outcome outcome = {.kind = OUTCOME_CANCELLED, .exit_code = -1};
    error_set(&outcome.error, ERROR_CANCELLED, "the request was cancelled before it began");
    /* A refusal is not remembered, so the next supervisor serves the repeat. */
    if (request->is_cancelled_by_stop && request->receipt != NULL && !request->has_begun &&
        !request->was_carried_out)
        request_refuse(request, ERROR_SHUTTING_DOWN, "the supervisor is shutting down");
    else if (request_has_trait(request, METHOD_RUNS_CODE))
        result_reply(request, &(struct task_report){.outcome = &outcome});
    else
        request_fail(request, &outcome.error);
}
