#include "supervisor/session/receipt_store.h"

#include <stdio.h>

#include "policy/protocol/unpack.h"
#include "supervisor/session/meter.h"
#include "supervisor/session/session_table.h"

struct receipt_job {
    struct store_job job;
    struct request *request;
    struct store_receipt row;
};

static bool submit(struct request *request, const struct store_receipt *row,
                   bool (*run)(struct store_job *, struct store *, struct error *),
                   void (*done)(struct store_job *, const struct error *))
{
    struct receipt_job *job = malloc(sizeof *job);
    if (job == NULL)
        return false;
    *job = (struct receipt_job){{.run = run, .done = done, .tenant = request->owner}, request, *row};
    snprintf(job->row.session, sizeof job->row.session, "%s",
             request->session != NULL ? request->session->name : "");
    store_queue_submit(request->owner->service->store, &job->job);
    return true;
}

bool receipt_unpack_reply(struct bytes reply, struct bytes *result, struct error *error)
{
    struct wire_items parts = wire_items_of(reply);
    struct bytes failure;
    if (!wire_next(&parts, &failure) || !wire_next(&parts, result))
        return error_set(error, ERROR_STORE_DAMAGED, "a kept reply is malformed");
    if (!wire_is_given(failure))
        return true;
    unpack_error(error, failure, ERROR_INTERNAL);
    error_name_errno(error, wire_text(wire_get(failure, "errno")));
    *result = BYTES_NONE;
    return false;
}

/* Nothing is left of a request that a crash cut short, so it can begin again, unless it ran a tenant's code.
 */
static bool run_claim(struct store_job *inner, struct store *store, struct error *error)
{
    struct receipt_job *job = CONTAINER_OF(inner, struct receipt_job, job);
    const struct request *request = job->request;
    return store_claim_receipt(store, request->owner->tenant->name, request->receipt->id,
                               !request_has_trait(request, METHOD_RUNS_CODE | METHOD_STARTS_JOB), &job->row,
                               error);
}

static void answer_repeat(struct request *request, const struct store_receipt *row)
{
    struct bytes reply = buffer_bytes(&row->reply), result = BYTES_NONE;
    struct error *error = &request->error;
    request->is_repeat = request->is_answer_final = true;
    request->has_failed = true;
    if (row->digest != request->receipt->digest)
        receipt_refuse_reuse(error);
    else if (reply.size == 0)
        receipt_explain(row->state, bytes_of_string(row->session), row->generation, error);
    else
        request->has_failed = !wire_check(reply, error) || !receipt_unpack_reply(reply, &result, error);
    buffer_append_bytes(&request->result, result);
    request_reply(request);
}

/* An `open` that begins again keeps the name that was made up for it. */
static void take_name(struct request *request, struct bytes name)
{
    session_leave(request);
    if (!session_check_name(name, &request->error) || !session_join(request, name, &request->error))
        request_fail_noted(request);
}

static void claimed(struct store_job *inner, const struct error *error)
{
    AUTO_FREE struct receipt_job *job = CONTAINER_OF(inner, struct receipt_job, job);
    struct request *request = job->request;
    const struct store_receipt *row = &job->row;
    if (error == NULL)
        request->receipt_key = row->key;
    if (error != NULL || row->key.number != 0)
        meter_count_request(request);
    /* Deleting is the remedy for a full store. */
    if (error != NULL && !(error->code == ERROR_STORE_FULL && request_has_trait(request, METHOD_FREES)))
        request_fail(request, error);
    else if (error == NULL && row->key.number == 0)
        answer_repeat(request, row);
    else if (strcmp(row->session, request->session->name) != 0)
        take_name(request, bytes_of_string(row->session));
    else
        request_continue(request);
    buffer_free(&job->row.reply);
}

void receipt_store_claim(struct request *request)
{
    request->needs &= ~(unsigned)NEED_RECEIPT;
    /* A temporary session ends with its supervisor, so no later repeat could run in it. */
    if (request->owner->service->store == NULL || request->session->settings.temporary ||
        wire_bool(request_param(request, "temporary"), false)) {
        meter_count_request(request);
        request_continue(request);
    } else if (!submit(request, &(struct store_receipt){.digest = request->receipt->digest}, run_claim,
                       claimed)) {
        error_no_memory(&request->error);
        request_fail_noted(request);
    }
}

static bool is_remembered(const struct request *request)
{
    if (request->tells_rollback)
        return true;
    if (request_has_trait(request, METHOD_ONLY_READS))
        return false;
    /* A request that was cancelled is not to run after all. */
    return !request->has_failed || request->has_begun || request->was_carried_out ||
           request->error.code == ERROR_CANCELLED;
}

static void note_answer(struct receipt *receipt, const struct request *request)
{
    struct bytes result = request->has_failed ? BYTES_NONE : buffer_bytes(&request->result);
    receipt->state = request->tells_rollback ? RECEIPT_ROLLED_BACK
                     : request->has_failed   ? RECEIPT_FAILED
                                             : RECEIPT_SUCCEEDED;
    receipt->generation = wire_int(wire_get(result, "generation"), -1);
    wire_put_array(&receipt->reply, 2);
    if (request->has_failed)
        wire_put_error(&receipt->reply, &request->error);
    else
        wire_put_nil(&receipt->reply);
    wire_put_value(&receipt->reply, result);
    if (receipt->reply.failed)
        buffer_free(&receipt->reply);
}

/* Whatever code says can hold its `env`, which must stay out of the store. */
static bool may_show_environment(const struct request *request)
{
    static const char *const fields[] = {"stdout",   "stderr",  "repr",    "error",
                                         "displays", "outputs", "pending", "network"};
    if (!request_has_trait(request, METHOD_RUNS_CODE) ||
        (wire_items_of(request_param(request, "env")).left == 0 &&
         request->session->settings.environment == 0))
        return false;
    for (size_t i = 0; i < COUNT_OF(fields) && !request->has_failed; i++) {
        struct bytes value = wire_get(buffer_bytes(&request->result), fields[i]);
        if (wire_data(value).size > 0 || wire_items_of(value).left > 0)
            return true;
    }
    return request->has_failed;
}

static bool run_settle(struct store_job *inner, struct store *store, struct error *error)
{
    const struct store_receipt *row = &CONTAINER_OF(inner, struct receipt_job, job)->row;
    return row->state == RECEIPT_BEGUN ? store_withdraw_receipt(store, row->key, error)
                                       : store_settle_receipt(store, row, error);
}

/* After a failure the reply is still sent, and the receipt that the store has still keeps a repeat from
 * running code. */
static void settled(struct store_job *inner, const struct error *error)
{
    AUTO_FREE struct receipt_job *job = CONTAINER_OF(inner, struct receipt_job, job);
    job->request->receipt->is_stored = error == NULL && job->row.reply.size > 0;
    request_continue(job->request);
}

bool receipt_store_settle(struct request *request)
{
    struct receipt *receipt = request->receipt;
    if (is_remembered(request))
        note_answer(receipt, request);
    if (request->receipt_key.number == 0)
        return true;
    struct store_receipt row = {
        .key = request->receipt_key, .state = receipt->state, .generation = receipt->generation};
    if (receipt->reply.size <= STORE_MAX_REPLY_SIZE && !may_show_environment(request))
        row.reply = receipt->reply; /* borrowed */
    return !submit(request, &row, run_settle, settled);
}
