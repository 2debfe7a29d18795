#include "supervisor/session/request.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "policy/common/clock.h"

/* What a front end may put around a result. */
#define ENVELOPE_SIZE 64

struct request *request_create(struct tenant_state *owner)
{
    struct request *request = calloc(1, sizeof *request);
    if (request == NULL)
        return NULL;
    request->owner = owner;
    request->serial = ++owner->service->last_serial;
    request->received = clock_now();
    owner->requests++;
    TAILQ_INSERT_TAIL(&owner->service->requests, request, link);
    return request;
}

void request_begin(struct request *request, const struct method *method)
{
    request->method = method;
    request->traits = method->traits;
    request_plan(request, NEED_TURN | method->needs, method->handler);
    if (!request_has_trait(request, METHOD_UNREFUSABLE))
        request->owner->request_bytes += request->params.size;
}

void request_free(struct request *request)
{
    assert(request->session == NULL && request->reservation.state == RESERVATION_NONE);
    struct tenant_state *owner = request->owner;
    owner->requests--;
    owner->receipts.waiters -= request_is_waiter(request);
    if (request->method != NULL && !request_has_trait(request, METHOD_UNREFUSABLE))
        owner->request_bytes -= request->params.size;
    TAILQ_REMOVE(&owner->service->requests, request, link);
    monitor_free(request->throwaway);
    monitor_free(request->early);
    if (request->free_work != NULL)
        request->free_work(request->work);
    free(request->work);
    store_generation_free(&request->stored);
    buffer_free(&request->params);
    buffer_free(&request->saved);
    buffer_free(&request->result);
    free(request);
}

void request_plan(struct request *request, unsigned needs, step *next)
{
    request->needs = needs;
    request->next = next;
}

void request_continue(struct request *request)
{
    struct service *service = request->owner->service;
    assert(!request->is_runnable && request->monitor == NULL);
    request->is_runnable = true;
    request->on_cancel = NULL;
    TAILQ_INSERT_TAIL(&service->runnable, request, runnable_link);
    service_wake(service);
}

void request_then(struct request *request, unsigned needs, step *next)
{
    request_plan(request, needs, next);
    request_continue(request);
}

void request_reply(struct request *request)
{
    if (request->result.failed)
        request_refuse(request, ERROR_NO_MEMORY,
                       "the request was carried out, but cellkeep ran out of memory for its reply");
    else if (request->result.size > WIRE_MAX_SIZE - ENVELOPE_SIZE)
        request_refuse(request, ERROR_TOO_LARGE,
                       "the request was carried out, but its reply is larger than the limit of %d MiB",
                       (int)(WIRE_MAX_SIZE / MIB));
    else
        request_then(request, 0, NULL);
}

void request_fail(struct request *request, const struct error *error)
{
    request->error = *error;
    request_fail_noted(request);
}

void request_fail_noted(struct request *request)
{
    request->has_failed = true;
    request_then(request, 0, NULL);
}

void request_refuse(struct request *request, enum error_code code, const char *format, ...)
{
    char message[sizeof request->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(&request->error, code, "%s", message);
    request_fail_noted(request);
}

static bool run_job(struct store_job *job, struct store *store, struct error *error)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    return request->on_store(request, store, error);
}

static void job_done(struct store_job *job, const struct error *error)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    if (error != NULL)
        request_fail(request, error);
    else
        request->after_store(request);
}

void request_store(struct request *request, store_step *on_store, step *after)
{
    struct store_queue *store = request->owner->service->store;
    if (store == NULL) {
        request_refuse(request, ERROR_STORE_UNAVAILABLE,
                       "this supervisor has no store, so its sessions must be temporary");
        return;
    }
    request->on_store = on_store;
    request->after_store = after;
    request->job.run = run_job;
    request->job.done = job_done;
    request->job.tenant = request->owner;
    /* An `open` that fails erases the session that it made, and that is not to count as its work. */
    request->job.receipt = request->claim.created ? (struct store_receipt_key){0} : request->receipt_key;
    store_queue_submit(store, &request->job);
}

void *request_work(struct request *request, size_t size, void (*release)(void *work), struct error *error)
{
    assert(request->work == NULL);
    request->work = allocate(size, error);
    request->free_work = request->work != NULL ? release : NULL;
    return request->work;
}

struct bytes request_param(const struct request *request, const char *name)
{
    const struct schema *schema = request->method != NULL ? request->method->params : NULL;
    for (size_t i = 0; schema != NULL && schema[i].name != NULL; i++)
        if (strcmp(schema[i].name, name) == 0 && wire_is_given(request->given[i]))
            return request->given[i];
    return BYTES_NONE;
}

bool request_streams(const struct request *request)
{
    return request_is_waiter(request) ? request->wait.streams
                                      : wire_bool(request_param(request, "stream"), false);
}
