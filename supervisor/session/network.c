#include "supervisor/session/network.h"

#include <stdio.h>
#include <sys/socket.h>

#include "policy/protocol/account.h"
#include "supervisor/sandbox/proxy_link.h"
#include "supervisor/session/certificates.h"
#include "supervisor/session/tenant_state.h"
#include "supervisor/thread/loop.h"

#define MAX_NOTES 5
/* For each tenant. One takes up to 64 KiB. */
#define MAX_KEPT_ACCOUNTS 256
#define PROXY_DIED                                                                                           \
    "the network's proxy ended, and is started again; open connections were cut, and part of `network` may " \
    "be missing"

struct network {
    struct proxy_link *link;
    struct certificate_list certificates;
    bool is_started; /* for the configuration in force */
    int64_t last_id;
    LIST_HEAD(, session_network) attached;
};

/* It outlives its session for as long as an answer is due, or it is kept for that session to wake. */
struct session_network {
    struct tenant_state *owner;
    struct session *session;          /* NULL once that is let go */
    int listener;                     /* or -1 */
    struct event *knock;              /* pending while there is a listener that is not attached */
    int64_t id;                       /* by which the proxy knows it; 0 unless it is attached */
    int64_t kept_for;                 /* the session's id in the store; 0 unless it is kept */
    LIST_ENTRY(session_network) link; /* among the attached, or the kept */
    unsigned answers_due, attachments_due;
    struct request *waiter; /* for those; or NULL */
    /* For the next result. */
    struct account account;
    struct string_list notes;
};

static struct network *network_of(const struct session_network *state)
{
    return state->owner->service->network;
}

static void note(struct session_network *state, struct bytes text)
{
    struct error unused;
    for (size_t i = 0; i < state->notes.count; i++)
        if (bytes_is(text, state->notes.items[i]))
            return;
    if (state->notes.count < MAX_NOTES || bytes_is(text, PROXY_DIED))
        (void)!string_list_add(&state->notes, text, &unused);
}

static void note_failure(struct session_network *state, const struct error *cause)
{
    struct error warning = *cause;
    error_prefix(&warning, "the network is not available");
    note(state, bytes_of_string(warning.message));
}

static bool has_news(const struct session_network *state)
{
    return state->account.rows.size > 0 || state->notes.count > 0;
}

static void discard(struct session_network *state)
{
    if (state->kept_for != 0)
        LIST_REMOVE(state, link);
    account_free(&state->account);
    string_list_free(&state->notes);
    free(state);
}

static void keep_newest(struct tenant_state *owner, size_t most)
{
    size_t count = 0;
    for (struct session_network *state = LIST_FIRST(&owner->kept_accounts), *next; state != NULL;
         state = next) {
        next = LIST_NEXT(state, link);
        if (state->answers_due == 0 && ++count > most)
            discard(state);
    }
}

static struct session_network *take_kept(struct session *session)
{
    struct session_network *state =
        session->settings.temporary ? NULL : LIST_FIRST(&session->owner->kept_accounts);
    while (state != NULL && state->kept_for != session->lease.session_id)
        state = LIST_NEXT(state, link);
    if (state != NULL) {
        LIST_REMOVE(state, link);
        state->kept_for = 0;
        state->session = session;
    }
    return state;
}

static void settle(struct session_network *state)
{
    if (state->answers_due > 0)
        return;
    if (state->waiter != NULL)
        request_continue(take_pointer(&state->waiter));
    if (state->session != NULL)
        return;
    if (state->kept_for != 0 && has_news(state))
        keep_newest(state->owner, MAX_KEPT_ACCOUNTS);
    else
        discard(state);
}

static bool ask(struct session_network *state, enum proxy_kind kind, struct buffer *body, int fd,
                proxy_answered *answered)
{
    struct error error;
    bool is_asked = proxy_link_ask(network_of(state)->link, kind, body, fd, answered, state, &error);
    state->answers_due += is_asked;
    if (!is_asked)
        note_failure(state, &error);
    return is_asked;
}

static uint64_t count_of(struct bytes row, const char *key)
{
    return (uint64_t)wire_int(wire_get(row, key), 0);
}

static void take_account(void *asker, const struct proxy_answer *answer)
{
    struct session_network *state = asker;
    struct network_use *use = &state->owner->network_use;
    if (answer->done == NULL && answer->refusal == NULL)
        note(state, bytes_of_string(PROXY_DIED));
    struct bytes rows = answer->done != NULL ? wire_get(answer->done->packed, "network") : BYTES_NONE, fields;
    for (struct wire_items items = wire_items_of(rows); wire_next(&items, &fields);) {
        struct account_row row = {.port = (uint16_t)count_of(fields, "port"),
                                  .is_allowed = wire_bool(wire_get(fields, "allowed"), false),
                                  .sent = count_of(fields, "sent"),
                                  .received = count_of(fields, "received"),
                                  .connections = count_of(fields, "connections")};
        snprintf(row.host, sizeof row.host, "%.*s", BYTES_FORMAT(wire_text(wire_get(fields, "host"))));
        account_add(&state->account, &row);
        *(row.is_allowed ? &use->connections : &use->refusals) += row.connections;
        use->sent += row.sent;
        use->received += row.received;
        state->owner->meter.counts[STORE_NETWORK_SENT] += (int64_t)row.sent;
        state->owner->meter.counts[STORE_NETWORK_RECEIVED] += (int64_t)row.received;
    }
    state->answers_due--;
    settle(state);
}

/* With `renews`, the limits of a run start again. */
static void ask_for_account(struct session_network *state, enum proxy_kind kind, bool renews)
{
    struct buffer body = {0};
    struct wire_map map = wire_begin_map(&body);
    wire_add_int(&map, "id", state->id);
    if (renews)
        wire_add_bool(&map, "renew", true);
    ask(state, kind, &body, -1, take_account);
}

static void watch_again(struct session_network *state)
{
    if (state->id != 0)
        LIST_REMOVE(state, link);
    state->id = 0;
    if (state->knock != NULL)
        event_add(state->knock, NULL);
}

static void close_listener(struct session_network *state)
{
    loop_free_event(&state->knock);
    close_fd(&state->listener);
}

/* Resets the connections that wait, which would otherwise hang. */
static void turn_away(struct session_network *state)
{
    if (shutdown(state->listener, SHUT_RD) != 0 || listen(state->listener, SOMAXCONN) != 0)
        close_listener(state);
    watch_again(state);
}

static void take_attachment(void *asker, const struct proxy_answer *answer)
{
    struct session_network *state = asker;
    bool is_current = --state->attachments_due == 0 && state->id != 0;
    if (answer->refusal != NULL && is_current) {
        note_failure(state, answer->refusal);
        turn_away(state);
    }
    state->answers_due--;
    settle(state);
}

static void on_knock(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    struct session_network *state = context;
    struct network *network = network_of(state);
    const struct tenant *tenant = state->owner->tenant;
    /* What the operator allows now, whatever the sandbox was started with. */
    const struct profile *profile = settings_granted_profile(&state->session->settings, tenant);
    if (state->owner->is_removed || profile == NULL || !profile_has_network(profile)) {
        note(state, bytes_of_string("the network is not available: the operator has withdrawn it"));
        turn_away(state);
        return;
    }
    state->id = ++network->last_id;
    LIST_INSERT_HEAD(&network->attached, state, link);
    struct buffer body = {0};
    struct wire_map map = wire_begin_map(&body);
    wire_add_int(&map, "id", state->id);
    wire_add_string(&map, "session", state->session->name);
    network_config_add_rules(&map, tenant, profile);
    narrowing_add(&map, "narrow", &state->session->settings.narrowing);
    if (ask(state, PROXY_ATTACH, &body, listener, take_attachment))
        state->attachments_due++;
    else
        turn_away(state);
}

static void on_listening(void *context, int listener)
{
    struct session *session = context;
    struct session_network *state = session->network;
    struct error error;
    state->listener = listener;
    if (listener < 0)
        error_set(&error, ERROR_LIMIT, "the worker ran out of memory, disk or descriptors as it joined");
    else if (loop_watch(&state->knock, state->owner->service->loop, listener, EV_READ, on_knock, state,
                        &error))
        return;
    note_failure(state, &error);
    close_listener(state);
}

bool network_join(struct session *session, bool will_replay, struct error *error)
{
    if (!network_is_offered(session))
        return true;
    if (session->network == NULL && (session->network = take_kept(session)) == NULL) {
        if ((session->network = allocate(sizeof *session->network, error)) == NULL)
            return false;
        *session->network =
            (struct session_network){.owner = session->owner, .session = session, .listener = -1};
    }
    const struct service *service = session->owner->service;
    const struct tenant *tenant = session->owner->tenant;
    const struct profile *profile = session->settings.profile;
    bool needs_certificates =
        !will_replay && tenant->secrets.texts.count + profile->network[NETWORK_CA_FILE].texts.count > 0;
    AUTO_BUFFER struct buffer settings = {0};
    if (will_replay)
        wire_put_map(&settings, 0);
    else
        network_config_pack_for_worker(&settings, tenant, profile, needs_certificates);
    if (settings.failed)
        return error_no_memory(error);
    return monitor_join_network(
        session->worker, buffer_bytes(&settings),
        needs_certificates ? certificates_find(&service->network->certificates, profile) : -1, on_listening,
        error);
}

static void detach(struct session_network *state)
{
    if (state->id == 0)
        return;
    ask_for_account(state, PROXY_DROP, false);
    watch_again(state);
}

void network_narrow(struct session *session, const struct narrowing *narrowing)
{
    const struct narrowing *before = &session->settings.narrowing;
    if (session->network != NULL &&
        (before->is_given != narrowing->is_given || strcmp(before->patterns, narrowing->patterns) != 0))
        detach(session->network);
}

void network_collect(const struct session *session)
{
    struct session_network *state = session->network;
    if (state != NULL && state->id != 0 && state->answers_due == 0)
        ask_for_account(state, PROXY_ACCOUNT, false);
}

void network_reconsider(struct session *session)
{
    if (session->network != NULL)
        detach(session->network);
}

void network_leave(struct session *session)
{
    if (session->network == NULL)
        return;
    close_listener(session->network);
    detach(session->network);
}

void network_forget(struct session *session, bool may_wake)
{
    struct session_network *state = take_pointer(&session->network);
    if (state == NULL)
        return;
    state->session = NULL;
    state->kept_for = may_wake ? session->lease.session_id : 0;
    if (state->kept_for != 0)
        LIST_INSERT_HEAD(&state->owner->kept_accounts, state, link);
    settle(state);
}

static void put_warnings(struct buffer *out, struct bytes earlier, const struct string_list *notes)
{
    struct wire_items items = wire_items_of(earlier);
    wire_put_array(out, items.left + notes->count);
    buffer_append_bytes(out, items.rest);
    for (size_t i = 0; i < notes->count; i++)
        wire_put_string(out, notes->items[i]);
}

static void rewrite_result(struct request *request, struct session_network *state)
{
    const struct schema *row =
        SCHEMA(REQUIRED("host", TEXT), REQUIRED("port", COUNT), REQUIRED("allowed", BOOL),
               REQUIRED("sent", COUNT), REQUIRED("received", COUNT));
    AUTO_BUFFER struct buffer rows = {0};
    AUTO_BUFFER struct buffer before = buffer_take(&request->result);
    struct account copy = state->account;
    copy.rows = (struct buffer){0};
    buffer_append_bytes(&copy.rows, buffer_bytes(&state->account.rows));
    rows.failed = copy.rows.failed;
    account_take(&copy, &rows);
    struct wire_map out = wire_begin_map(&request->result);
    struct wire_items items = wire_items_of(buffer_bytes(&before));
    for (struct bytes key, value; !rows.failed && wire_next_pair(&items, &key, &value);) {
        wire_add_text_key(&out, wire_text(key));
        if (bytes_is(wire_text(key), "network"))
            schema_put_records(out.out, row, buffer_bytes(&rows));
        else if (bytes_is(wire_text(key), "warnings"))
            put_warnings(out.out, value, &state->notes);
        else
            wire_put_value(out.out, value);
    }
    if (rows.failed || request->result.failed)
        request->has_failed = !error_no_memory(&request->error);
}

static bool has_result(const struct request *request)
{
    return !request->has_failed && request_has_trait(request, METHOD_RUNS_CODE);
}

bool network_finish_result(struct request *request)
{
    struct session_network *state = request->session != NULL ? request->session->network : NULL;
    bool is_result = has_result(request);
    /* An `open` waits too, as the proxy goes by the old list until it has answered DROP. */
    if (state == NULL || !(is_result || request->claim.has_settings))
        return true;
    if (is_result && state->id != 0 && !request->has_asked_for_account)
        ask_for_account(state, PROXY_ACCOUNT, true);
    request->has_asked_for_account = true;
    if (state->answers_due > 0) {
        state->waiter = request;
        return false;
    }
    if (is_result && has_news(state))
        rewrite_result(request, state);
    return true;
}

void network_note_told(const struct request *request)
{
    struct session_network *state = request->session->network;
    if (state == NULL || !has_result(request))
        return;
    account_free(&state->account);
    string_list_free(&state->notes);
}

static void log_line(const struct service *service, const struct tenant *tenant, struct bytes line)
{
    if (service->observer != NULL)
        service->observer(service->observer_context,
                          &(struct service_record){.tenant = tenant, .network = line});
}

/* curl and git show only the status of a refusal or a failure, and nobody sees why a connection was cut or
 * had to wait. So the result gives the reason. */
static void note_reason(const struct tenant_state *owner, struct bytes line)
{
    struct bytes name = wire_text(wire_get(line, "session")), reason = wire_text(wire_get(line, "reason"));
    if (reason.size == 0)
        reason = wire_text(wire_get(line, "warning"));
    if (reason.size == 0)
        return;
    struct session_network *state;
    LIST_FOREACH (state, &owner->service->network->attached, link)
        if (state->owner == owner && bytes_is(name, state->session->name))
            note(state, reason);
}

static void on_logged(void *context, struct bytes line)
{
    struct service *service = context;
    const struct tenant_state *owner = tenant_state_find(service, wire_text(wire_get(line, "tenant")));
    if (owner == NULL)
        return;
    note_reason(owner, line);
    log_line(service, owner->tenant, line);
}

static void on_died(void *context)
{
    struct service *service = context;
    for (struct session_network *state; (state = LIST_FIRST(&service->network->attached)) != NULL;) {
        note(state, bytes_of_string(PROXY_DIED));
        watch_again(state);
    }
    AUTO_BUFFER struct buffer line = {0};
    struct wire_map map = wire_begin_map(&line);
    wire_add_string(&map, "warning", PROXY_DIED);
    if (!line.failed)
        log_line(service, NULL, buffer_bytes(&line));
}

static bool create(struct service *service, struct error *error)
{
    static const struct proxy_link_events events = {.logged = on_logged, .died = on_died};
    AUTO_FREE struct network *network = allocate(sizeof *network, error);
    if (network == NULL ||
        (network->link = proxy_link_create(service->loop, &events, service, error)) == NULL)
        return false;
    service->network = take_pointer(&network);
    if (service->launcher != NULL)
        service->max_sandboxes = launcher_max_sandboxes(service->launcher, true);
    return true;
}

bool network_open(struct service *service, const struct config *config, bool is_proxy_outdated,
                  struct error *error)
{
    if (!config_has_network(config)) {
        if (service->network != NULL) {
            proxy_link_let_rest(service->network->link);
            service->network->is_started = false;
        }
        return true;
    }
    if (service->network == NULL && !create(service, error))
        return false;
    /* A single command has no configuration file, and so no certificates. */
    if (service->config->one_shot)
        return true;
    struct network *network = service->network;
    if (is_proxy_outdated || !network->is_started) {
        struct session_network *state;
        LIST_FOREACH (state, &network->attached, link)
            ask_for_account(state, PROXY_ACCOUNT, false);
        network->is_started = proxy_link_keep_running(network->link, error);
    }
    return network->is_started && certificates_renew(&network->certificates, network->link, config, error);
}

void network_close(struct service *service)
{
    struct network *network = service->network;
    if (network == NULL)
        return;
    proxy_link_free(network->link);
    for (size_t i = 0; i < service->owner_count; i++)
        keep_newest(service->owners[i], 0);
    certificates_free(&network->certificates);
    free(take_pointer(&service->network));
}
