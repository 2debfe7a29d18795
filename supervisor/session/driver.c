#include "supervisor/session/driver.h"

#include <inttypes.h>

#include "policy/common/clock.h"
#include "supervisor/session/eviction.h"
#include "supervisor/session/imaging.h"
#include "supervisor/session/jobs.h"
#include "supervisor/session/lease.h"
#include "supervisor/session/meter.h"
#include "supervisor/session/network.h"
#include "supervisor/session/receipt_store.h"
#include "supervisor/session/restore.h"
#include "supervisor/session/scheduler.h"
#include "supervisor/session/session_table.h"
#include "supervisor/session/task.h"

/* For a tenant whose queue has a limit. Requests outlive their connections, whose limits are not enough. */
#define MAX_REQUEST_BYTES (512 * MIB)
/* How far past max_queued `close` and `delete` may wait, as they are the remedy for a full server. */
#define EXTRA_QUEUED_TO_FREE 4096

static bool check_load(const struct request *request, struct error *error)
{
    const struct tenant_state *owner = request->owner;
    uint64_t queued = owner->requests - 1 - owner->receipts.waiters -
                      resources_total(owner->in_use, RESOURCE_TURNS) - owner->waiting_unrefusable;
    bool frees = request_has_trait(request, METHOD_FREES);
    if (owner->is_removed)
        return error_set(error, ERROR_UNAUTHORIZED, "the tenant '%s' has been removed", owner->tenant->name);
    if (frees && !request_has_trait(request, METHOD_IN_SESSION))
        return true;
    if (owner->service->is_stopping && (!frees || clock_now() > owner->service->grace_ends))
        return error_set(error, ERROR_SHUTTING_DOWN, "the supervisor is shutting down");
    if (owner->tenant->max_queued == 0 || request_has_trait(request, METHOD_UNREFUSABLE))
        return true;
    if (queued >= owner->tenant->max_queued &&
        (!frees || queued - owner->tenant->max_queued >= EXTRA_QUEUED_TO_FREE))
        return error_set(error, ERROR_OVERLOADED,
                         "the queue is full: %" PRIu64 " requests are waiting (max_queued); try again later",
                         queued);
    return frees || owner->request_bytes <= MAX_REQUEST_BYTES ||
           error_set(error, ERROR_OVERLOADED,
                     "the queue is full: the tenant's requests hold over %d MiB; try again later",
                     (int)(MAX_REQUEST_BYTES / MIB));
}

static bool join_session(struct request *request, struct bytes name, struct error *error)
{
    char made_up[SESSION_NAME_SIZE];
    if (name.size > 0)
        return session_check_name(wire_text(name), error) && session_join(request, wire_text(name), error);
    session_make_up_name(made_up);
    return session_join(request, bytes_of_string(made_up), error);
}

void driver_submit(struct request *request)
{
    const struct method *method = request->method;
    struct bytes name =
        method->session != NULL ? method->session(request) : request_param(request, "session");
    bool is_in_session =
        method->session != NULL ? name.size > 0 : request_has_trait(request, METHOD_IN_SESSION);
    if (!check_load(request, &request->error) ||
        (is_in_session && !join_session(request, name, &request->error))) {
        request_fail_noted(request);
        return;
    }
    /* Such a one may yet turn out to be a repeat. */
    if ((request->needs & NEED_RECEIPT) == 0)
        meter_count_request(request);
    if (!is_in_session)
        request_continue(request);
}

static void leave(struct request *request)
{
    scheduler_release(&request->reservation);
    if (request->session != NULL)
        session_leave(request);
}

void driver_move(struct request *request, const char *session, unsigned needs, step *next)
{
    leave(request);
    request_plan(request, NEED_TURN | needs, next);
    if (!session_join(request, bytes_of_string(session), &request->error))
        request_fail_noted(request);
}

static void deliver(const struct request *request, const struct error *error)
{
    const struct service *service = request->owner->service;
    struct service_record record = {
        .tenant = request->owner->tenant,
        .method = request->method != NULL ? request->method->name : NULL,
        .is_run = request_has_trait(request, METHOD_RUNS_CODE) || request_has_trait(request, METHOD_GRADES),
        .session = request->session != NULL ? request->session->name : NULL,
        .error = error,
        .result = error == NULL ? buffer_bytes(&request->result) : BYTES_NONE,
        .seconds = clock_now() - request->received,
    };
    if (service->observer != NULL && !request->is_repeat)
        service->observer(service->observer_context, &record);
    if (request->events != NULL)
        request->events->reply(request->context, error, record.result);
}

static void finish_answer(struct request *request)
{
    struct session *session = request->session;
    if (request->restored_from != NULL && !request->has_failed)
        result_add_source(request);
    struct error *error = request->has_failed ? &request->error : NULL;
    if (error != NULL && session != NULL && request->was_carried_out)
        error_prefix(error, "the %s was carried out, but '%s' did not wake", request->method->name,
                     session->name);
    if (error != NULL && session != NULL && error->code == ERROR_LEASE_LOST && session_is_held(session)) {
        session_lose_lease(session, error);
        request->tells_rollback = true;
    }
    if (error != NULL && session != NULL && request->away_from != NULL)
        error_prefix(
            error, session_is_rolled_back(session) ? "'%s' must have a request of its own first" : "in '%s'",
            session->name);
    request->is_answer_final = true;
}

static void answer(struct request *request)
{
    struct session *session = request->session;
    const struct error *error = request->has_failed ? &request->error : NULL;
    deliver(request, error);
    if (request->is_repeat)
        return;
    /* What the session's own client has not heard of is for the next request to tell. */
    if (session != NULL && request->events != NULL && request->away_from == NULL) {
        network_note_told(request);
        if (request->tells_rollback && session_is_rolled_back(session))
            session_apply(session, EVENT_TOLD);
    }
    if (request->method != NULL && request->method->ended != NULL)
        request->method->ended(request, error);
}

static void image_taken(void *request)
{
    request_reply(request);
}

/* A request that owes an image keeps its place and its room, so that nothing changes the session first. */
static void finish(struct request *request)
{
    if (!request->has_been_answered && !request->is_answer_final) {
        if (!network_finish_result(request))
            return;
        finish_answer(request);
        if (request->receipt != NULL && !receipt_store_settle(request))
            return;
    }
    if (!request->has_been_answered) {
        answer(request);
        request->has_been_answered = true;
        request->events = NULL;
        request->traits &= ~(unsigned)(METHOD_RUNS_CODE | METHOD_CANCELLABLE); /* `cancel` is for the next */
        if (request->owes_image && request_has_room(request) && imaging_is_wanted(request->session)) {
            imaging_start(request, image_taken, request);
            return;
        }
    }
    if (request->session != NULL && !request_has_trait(request, METHOD_IGNORES_ROLLBACK) &&
        eviction_would_renew(request->session))
        (void)!eviction_start_renewal(request->session);
    leave(request);
    request_free(request);
}

static void tell_rollback(struct request *request)
{
    request->tells_rollback = true;
    request_fail(request, &request->session->rollback);
}

static void refuse_while_blocked(struct request *request)
{
    request_refuse(
        request, ERROR_SUSPENDED,
        "a run of this session is suspended in a call that no snapshot can hold, so it can only be "
        "answered with `resume`, or dropped with `rewind` or `delete`");
}

static void begin_turn(struct request *request)
{
    struct session *session = request->session;
    bool must_tell = session != NULL && !request_has_trait(request, METHOD_IGNORES_ROLLBACK);
    request->needs &= ~(unsigned)NEED_TURN;
    if (session != NULL && !request_has_trait(request, METHOD_KEEPS_IMPORT))
        session_drop_import(session);
    if (must_tell) {
        session->used_at = clock_now();
        session->unheard_request = 0;
    }

    if (must_tell && session_is_rolled_back(session))
        tell_rollback(request);
    /* A run goes on to the lease, since its Result gives the generation. */
    else if (request->is_cancelled && !request_has_trait(request, METHOD_RUNS_CODE))
        result_reply_cancelled(request);
    else if (request->method->check != NULL && !request->method->check(request, &request->error))
        request_fail_noted(request);
    else
        request_continue(request);
}

/*
 * What to do next for a request: meet the first need that is not met, or else take its own step. This looks
 * only at how things stand, so whatever happened during a wait is seen to before anything relies on it.
 */
static step *choose_step(const struct request *request)
{
    const struct session *session = request->session;
    unsigned needs = request->needs;
    if (needs & NEED_RECEIPT)
        return receipt_store_claim;
    if (needs & NEED_TURN)
        return begin_turn;
    if ((needs & (NEED_LEASE | NEED_WORKER)) && !session_is_held(session))
        return lease_acquire;

    bool must_save = (needs & NEED_SAVED) && !session->settings.temporary &&
                     (session_has_changes(session) || session_is_rolled_back(session) ||
                      (jobs_may_have_changes(session) && request->saved.size == 0));
    bool uses_worker = must_save || (needs & NEED_WORKER);
    bool needs_room = (uses_worker || (needs & NEED_ROOM)) && !request_has_trait(request, METHOD_FREES);
    if (needs_room && request->is_cancelled)
        return result_reply_cancelled;
    if (uses_worker && session_is_rolled_back(session))
        return tell_rollback;
    if (uses_worker && session_is_blocked(session) &&
        (must_save || !request_has_trait(request, METHOD_WHILE_BLOCKED)))
        return refuse_while_blocked;
    if (needs_room && !request_has_room(request))
        return scheduler_admit;
    if (must_save)
        return task_save_changes;
    if (uses_worker && session->worker == NULL)
        return restore_start;
    return request->next;
}

void driver_run(struct service *service)
{
    struct request *request = NULL;
    while (request != NULL || (request = TAILQ_FIRST(&service->runnable)) != NULL) {
        TAILQ_REMOVE(&service->runnable, request, runnable_link);
        request->is_runnable = false;
        if (request->next == NULL) {
            finish(take_pointer(&request));
            continue;
        }
        choose_step(request)(request);
        /* One that need not wait keeps its place, so that requests reach the store in the order that they
         * came. */
        if (!request->is_runnable)
            request = NULL;
    }
}

void request_resume(struct request *request)
{
    if (request_is_waiter(request))
        request->wait.methods->resume(request);
    else if (request->monitor != NULL)
        monitor_hold_output(request->monitor, false);
}

void request_answer(struct request *request, uint32_t call, struct bytes failure, struct bytes value)
{
    if (request_is_waiter(request))
        request->wait.methods->answer(request, call, failure, value);
    else if (request->monitor != NULL)
        monitor_answer(request->monitor, call, failure, value);
}

void request_cancel(struct request *request)
{
    if (request_is_waiter(request))
        request->wait.methods->cancel(request);
    /* Closing and deleting are what a caller who is leaving still wants done. */
    if (request->is_cancelled || request->method == NULL || request_has_trait(request, METHOD_FREES))
        return;
    request->is_cancelled = true;
    if (request->on_cancel != NULL)
        request->on_cancel(request);
    else if (request->monitor != NULL && request->is_cancelled_gently)
        monitor_cancel_gently(request->monitor);
    else if (request->monitor != NULL && request_has_trait(request, METHOD_RUNS_CODE))
        monitor_cancel(request->monitor);
}

void request_abandon(struct request *request)
{
    if (request_is_waiter(request)) {
        request->wait.methods->abandon(request);
        return;
    }
    request->events = NULL;
    request_resume(request);
    request_cancel(request);
}
