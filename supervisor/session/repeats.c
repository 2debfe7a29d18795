/*
 * A waiter that counts its events (see `seen` in service.h) gets all that follow those it has, and they are
 * kept until it confirms them. Any other cannot tell an event from its copy, so each goes to only one of
 * those, the newest, and is then gone.
 */
#include "supervisor/session/repeats.h"

#include <stdio.h>

#include "supervisor/session/driver.h"
#include "supervisor/session/receipt_store.h"
#include "supervisor/session/request_digest.h"
#include "supervisor/session/session_table.h"
#include "supervisor/thread/loop.h"

#define MAX_ID_SIZE 255
#define MAX_WAITERS 64
/* Of the copies that are made at once for one request's waiters, though two are always made. */
#define MAX_COPIED (64 * MIB)
/* Past this, a run's output is held. */
#define MAX_UNCONFIRMED_OUTPUT (2 * MIB)
/* For a request that nobody waits for: if it cannot go on without a caller, and in any case. */
#define DEFAULT_PATIENCE 60.0
#define MAX_ORPHAN_SECONDS 3600.0

static bool has_room(const struct receipt *receipt)
{
    return receipt->output_bytes < MAX_UNCONFIRMED_OUTPUT;
}

static bool counts_events(const struct request *waiter)
{
    return waiter->events->seen != NULL;
}

static void answer(struct receipt *receipt, uint32_t call, struct bytes failure, struct bytes value)
{
    if (!receipt_close_call(receipt, call))
        return;
    struct receipt_event *event;
    TAILQ_FOREACH_REVERSE (event, &receipt->events, receipt_events, link)
        if (event->is_call && event->ticket == call)
            break;
    if (event != NULL)
        free(receipt_take_event(receipt, event));
    if (receipt->request != NULL)
        request_answer(receipt->request, call, failure, value);
}

/* A call that comes with the reply can no longer be answered, so it is not made. */
static void send_event(struct request *waiter, const struct receipt_event *event)
{
    const struct request_events *events = waiter->events;
    struct bytes params = bytes_of(event->params, event->size);
    waiter->wait.last_event = event->number;
    if (!event->is_call && events->output != NULL)
        waiter->wait.is_behind = !events->output(waiter->context, params);
    else if (event->is_call && waiter->wait.receipt->request != NULL)
        events->host_call(waiter->context, event->ticket, params);
}

static void send_copies(struct request *waiter)
{
    struct receipt_event *first = NULL, *event;
    TAILQ_FOREACH_REVERSE (event, &waiter->wait.receipt->events, receipt_events, link) {
        if (event->number <= waiter->wait.last_event)
            break;
        first = event;
    }
    for (event = first; event != NULL; event = TAILQ_NEXT(event, link))
        send_event(waiter, event);
}

static void hand_over(struct request *waiter)
{
    struct receipt *receipt = waiter->wait.receipt;
    for (struct receipt_event *first; (first = TAILQ_FIRST(&receipt->events)) != NULL;) {
        if (receipt->request != NULL &&
            (waiter->wait.is_behind || (first->is_call && waiter->events->host_call == NULL)))
            return;
        AUTO_FREE struct receipt_event *event = receipt_take_event(receipt, first);
        send_event(waiter, event);
    }
}

/* The driver frees it. */
static void release(struct request *waiter)
{
    LIST_REMOVE(waiter, wait.link);
    waiter->wait.receipt = NULL;
    waiter->events = NULL;
    request_plan(waiter, 0, NULL);
    if (!waiter->is_runnable)
        request_continue(waiter);
}

/* Whether its caller had the reply. One that has gone abandons it meanwhile. */
static bool reply_to(struct request *waiter, const struct error *error, struct bytes result)
{
    waiter->events->reply(waiter->context, error, result);
    if (waiter->wait.receipt == NULL)
        return false;
    release(waiter);
    return true;
}

/* The limit on the memory of connections acts only once the copies have been made. */
static void refuse_oldest(struct receipt *receipt, size_t reply_size)
{
    static const struct error too_many = {
        .code = ERROR_OVERLOADED,
        .message = "too many copies of this request were waiting for so much data; send it again"};
    size_t count = 0, copied = 0;
    for (struct request *waiter = LIST_FIRST(&receipt->waiters), *next; waiter != NULL; waiter = next) {
        next = LIST_NEXT(waiter, wait.link);
        size_t size = reply_size + (counts_events(waiter) ? receipt->event_bytes : 0);
        copied += size;
        if (size > 0 && ++count > 2 && copied > MAX_COPIED)
            reply_to(waiter, &too_many, BYTES_NONE);
    }
}

static void send_events(struct receipt *receipt)
{
    refuse_oldest(receipt, 0);
    bool is_counted = false;
    struct request *waiter;
    LIST_FOREACH (waiter, &receipt->waiters, wait.link) {
        if (counts_events(waiter)) {
            is_counted = true;
            send_copies(waiter);
        }
    }
    if (!is_counted && !LIST_EMPTY(&receipt->waiters))
        hand_over(LIST_FIRST(&receipt->waiters));
}

static void confirm(struct receipt *receipt, uint64_t seen)
{
    receipt_drop_events(receipt, seen);
    if (receipt->request != NULL && has_room(receipt))
        request_resume(receipt->request);
}

/* Whether any caller had it. */
static bool send_reply(struct receipt *receipt, const struct error *error, struct bytes result)
{
    bool was_heard = false;
    refuse_oldest(receipt, result.size);
    send_events(receipt);
    for (struct request *waiter; (waiter = LIST_FIRST(&receipt->waiters)) != NULL;)
        was_heard |= reply_to(waiter, error, result);
    return was_heard;
}

static void note_told(struct tenant_state *owner, struct receipt *receipt)
{
    AUTO_FREE char *name = take_pointer(&receipt->untold);
    struct session *session = name != NULL ? session_find(owner, bytes_of_string(name)) : NULL;
    if (session == NULL || !session_is_rolled_back(session) || session->unheard_request != receipt->serial)
        return;
    session_apply(session, EVENT_TOLD);
    if (session->state == SESSION_STORED && TAILQ_EMPTY(&session->requests))
        session_remove(session);
}

static void catch_up(struct request *waiter)
{
    struct receipt *receipt = waiter->wait.receipt;
    if (receipt->request != NULL) {
        send_events(receipt);
        confirm(receipt, 0);
        return;
    }
    struct error error;
    struct bytes result = BYTES_NONE;
    if (receipt->reply.size == 0)
        receipt_explain(receipt->state, BYTES_NONE, receipt->generation, &error);
    bool succeeded =
        receipt->reply.size > 0 && receipt_unpack_reply(buffer_bytes(&receipt->reply), &result, &error);
    if (send_reply(receipt, succeeded ? NULL : &error, result))
        note_told(waiter->owner, receipt);
}

static void on_reply(void *context, const struct error *error, struct bytes result)
{
    struct receipt *receipt = context;
    struct request *request = take_pointer(&receipt->request);
    request->receipt = NULL;
    if (!send_reply(receipt, error, result)) {
        /* The session's next request tells of a rollback, unless a repeat comes first. */
        request->events = NULL;
        if (request->tells_rollback && request->session != NULL && request->away_from == NULL) {
            receipt->untold = strdup(request->session->name);
            receipt->serial = request->session->unheard_request = request->serial;
        }
    }
    if (receipt->state == RECEIPT_BEGUN)
        receipt_table_forget(&request->owner->receipts, receipt);
    else
        receipt_table_keep(&request->owner->receipts, receipt);
}

static void add_event(struct receipt *receipt, bool is_call, uint32_t ticket, struct bytes params)
{
    struct receipt_event *event = receipt_add_event(receipt, is_call, params);
    if (event == NULL || (is_call && !receipt_open_call(receipt, ticket))) {
        error_no_memory(&receipt->request->error);
        monitor_fail(receipt->request->monitor, &receipt->request->error);
        return;
    }
    event->ticket = ticket;
    send_events(receipt);
}

static bool on_output(void *receipt, struct bytes params)
{
    add_event(receipt, false, 0, params);
    return has_room(receipt);
}

static void on_host_call(void *receipt, uint32_t call, struct bytes params)
{
    add_event(receipt, true, call, params);
}

static double patience(const struct request *request)
{
    double timeout = request->owner->service->config->client_timeout;
    return timeout > 0 ? timeout : DEFAULT_PATIENCE;
}

static bool needs_caller(const struct receipt *receipt)
{
    return !has_room(receipt) || receipt->open_calls.size > 0;
}

static void on_orphan_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct receipt *receipt = context;
    if (needs_caller(receipt) || clock_now() - receipt->orphaned_at >= MAX_ORPHAN_SECONDS ||
        !loop_set_timer(receipt->orphan_timer, patience(receipt->request))) {
        request_resume(receipt->request);
        request_cancel(receipt->request);
    }
}

static void await_repeat(struct receipt *receipt)
{
    struct request *request = receipt->request;
    receipt->orphaned_at = clock_now();
    if (receipt->orphan_timer == NULL)
        receipt->orphan_timer = evtimer_new(request->owner->service->loop, on_orphan_timer, receipt);
    if (receipt->orphan_timer == NULL || !loop_set_timer(receipt->orphan_timer, patience(request)))
        request_cancel(request);
}

static void waiter_resume(struct request *waiter)
{
    waiter->wait.is_behind = false;
    if (waiter->wait.receipt != NULL && !waiter->is_runnable)
        request_then(waiter, 0, catch_up);
}

static void waiter_answer(struct request *waiter, uint32_t call, struct bytes failure, struct bytes value)
{
    if (waiter->wait.receipt != NULL)
        answer(waiter->wait.receipt, call, failure, value);
}

/* The reload that removes a tenant interrupts the request itself, in a way that keeps its session. */
static void waiter_cancel(struct request *waiter)
{
    if (waiter->wait.receipt != NULL && waiter->wait.receipt->request != NULL && !waiter->owner->is_removed)
        request_cancel(waiter->wait.receipt->request);
}

static void waiter_abandon(struct request *waiter)
{
    struct receipt *receipt = waiter->wait.receipt;
    if (receipt == NULL)
        return;
    release(waiter);
    if (receipt->request != NULL && LIST_EMPTY(&receipt->waiters))
        await_repeat(receipt);
    else if (receipt->request != NULL && !LIST_FIRST(&receipt->waiters)->is_runnable)
        request_then(LIST_FIRST(&receipt->waiters), 0, catch_up);
}

static bool read_id(struct bytes given, char id[MAX_ID_SIZE + 1], struct error *error)
{
    bool is_valid = given.size > 0 && given.size <= MAX_ID_SIZE;
    for (size_t i = 0; is_valid && i < given.size; i++)
        is_valid = given.data[i] >= ' ' && given.data[i] != 0x7f;
    snprintf(id, MAX_ID_SIZE + 1, "%.*s", BYTES_FORMAT(bytes_head(given, MAX_ID_SIZE)));
    return is_valid ||
           error_set(error, ERROR_BAD_PARAMS,
                     "'request_id' must have 1 to %d bytes, and no control character", MAX_ID_SIZE);
}

/* Takes the waiter's params. */
static struct receipt *begin(struct request *waiter, const struct method *method, const char *id,
                             struct request_digest digest)
{
    static const struct request_events plain = {.reply = on_reply, .output = on_output};
    static const struct request_events calling = {
        .reply = on_reply, .output = on_output, .host_call = on_host_call};
    struct receipt_table *table = &waiter->owner->receipts;
    struct receipt *receipt = receipt_table_add(table, id);
    struct request *request = receipt != NULL ? request_create(waiter->owner) : NULL;
    if (request == NULL) {
        if (receipt != NULL)
            receipt_table_forget(table, receipt);
        error_no_memory(&waiter->error);
        return NULL;
    }
    receipt->digest = digest.rest;
    receipt->env_digest = digest.env;
    receipt->request = request;
    request->receipt = receipt;
    request->params = buffer_take(&waiter->params);
    memcpy(request->given, waiter->given, sizeof request->given);
    request->events = waiter->events->host_call != NULL ? &calling : &plain;
    request->context = receipt;
    request_begin(request, method);
    request->needs |= request_has_trait(request, METHOD_CHANGES_SESSION) ? NEED_RECEIPT : 0;
    return receipt;
}

static bool check_repeat(const struct receipt *receipt, struct request_digest digest, struct error *error)
{
    if (receipt->digest != digest.rest || receipt->env_digest != digest.env) {
        receipt_refuse_reuse(error);
        return false;
    }
    size_t count = 0;
    const struct request *waiter;
    LIST_FOREACH (waiter, &receipt->waiters, wait.link)
        count++;
    return count < MAX_WAITERS ||
           error_set(error, ERROR_OVERLOADED, "%d copies of this request are waiting already", MAX_WAITERS);
}

static void attach(struct request *waiter, struct receipt *receipt)
{
    static const struct waiter_methods methods = {waiter_resume, waiter_answer, waiter_cancel,
                                                  waiter_abandon};
    buffer_free(&waiter->params);
    waiter->wait.methods = &methods;
    waiter->has_been_answered = true;
    waiter->wait.receipt = receipt;
    waiter->owner->receipts.waiters++;
    LIST_INSERT_HEAD(&receipt->waiters, waiter, wait.link);
    if (receipt->orphan_timer != NULL)
        evtimer_del(receipt->orphan_timer);
    if (counts_events(waiter)) {
        waiter->wait.last_event = waiter->events->seen(waiter->context);
        receipt_drop_events(receipt, waiter->wait.last_event);
    }
}

void repeats_submit(struct request *request, const struct method *method, struct bytes given)
{
    char id[MAX_ID_SIZE + 1];
    if (!read_id(given, id, &request->error)) {
        request_fail_noted(request);
        return;
    }
    request->wait.streams = wire_bool(wire_get(buffer_bytes(&request->params), "stream"), false);
    struct request_digest digest = request_digest(request, method);
    struct receipt *receipt = receipt_table_find(&request->owner->receipts, id);
    if (request->owner->is_removed) {
        request_refuse(request, ERROR_UNAUTHORIZED, "the tenant '%s' has been removed",
                       request->owner->tenant->name);
    } else if (receipt != NULL && check_repeat(receipt, digest, &request->error)) {
        attach(request, receipt);
        request_then(request, 0, catch_up);
    } else if (receipt == NULL && (receipt = begin(request, method, id, digest)) != NULL) {
        attach(request, receipt);
        driver_submit(receipt->request);
    } else {
        request_fail_noted(request);
    }
}

static struct receipt *find_under_way(struct service *service, const struct tenant *tenant,
                                      struct bytes given)
{
    struct tenant_state *owner = service->owners[tenant->number];
    char id[MAX_ID_SIZE + 1];
    struct error ignored;
    struct receipt *receipt = read_id(given, id, &ignored) ? receipt_table_find(&owner->receipts, id) : NULL;
    return receipt != NULL && receipt->request != NULL ? receipt : NULL;
}

bool service_answer(struct service *service, const struct tenant *tenant, struct bytes id, uint32_t call,
                    struct bytes failure, struct bytes value)
{
    struct receipt *receipt = find_under_way(service, tenant, id);
    if (receipt != NULL)
        answer(receipt, call, failure, value);
    return receipt != NULL;
}

bool service_confirm(struct service *service, const struct tenant *tenant, struct bytes id, uint64_t seen)
{
    struct receipt *receipt = find_under_way(service, tenant, id);
    if (receipt != NULL)
        confirm(receipt, seen);
    return receipt != NULL;
}

bool service_cancel(struct service *service, const struct tenant *tenant, struct bytes id)
{
    struct receipt *receipt = find_under_way(service, tenant, id);
    if (receipt != NULL)
        request_cancel(receipt->request);
    return receipt != NULL;
}
