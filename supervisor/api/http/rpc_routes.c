#include "supervisor/api/http/rpc_routes.h"

#include <math.h>

#include "policy/protocol/schema.h"
#include "supervisor/api/rpc/reader.h"
#include "supervisor/thread/loop.h"

/* Well within the time for which proxies and clients wait on a silent connection. */
#define HEARTBEAT_SECONDS 10.0

/* A request that the service has. */
struct rpc_exchange {
    struct http_peer *peer;
    struct request *request;
    struct event *heartbeat;
    uint64_t seen;
    int64_t number; /* the message's id */
    bool has_begun; /* its reply has */
};

static void exchange_free(struct rpc_exchange *exchange)
{
    loop_free_event(&exchange->heartbeat);
    free(exchange);
}

/* A notification, unless `call` is given. */
static bool send_message(struct rpc_exchange *exchange, const uint32_t *call, const char *method,
                         struct bytes params)
{
    AUTO_BUFFER struct buffer message = {0};
    wire_put_array(&message, call != NULL ? 4 : 3);
    wire_put_int(&message, call != NULL ? RPC_REQUEST : RPC_NOTIFICATION);
    if (call != NULL)
        wire_put_uint(&message, *call);
    wire_put_string(&message, method);
    wire_put_array(&message, params.size > 0);
    buffer_append_bytes(&message, params);
    exchange->has_begun = true;
    return http_peer_send_piece(exchange->peer, HTTP_MSGPACK, &message);
}

static bool on_output(void *exchange, struct bytes params)
{
    return send_message(exchange, NULL, "output", params);
}

static void on_host_call(void *exchange, uint32_t call, struct bytes params)
{
    send_message(exchange, &call, "host_call", params);
}

static void on_heartbeat(evutil_socket_t fd, short what, void *exchange)
{
    (void)fd, (void)what;
    send_message(exchange, NULL, "heartbeat", BYTES_NONE);
}

static void on_reply(void *context, const struct error *error, struct bytes result)
{
    struct rpc_exchange *exchange = context;
    AUTO_BUFFER struct buffer message = {0};
    /* A client that has gone hears of no rollback. */
    if (http_peer_has_left(exchange->peer))
        request_abandon(exchange->request);
    /* A proxy that sees these statuses can try another server. */
    if (error != NULL && !exchange->has_begun &&
        (error->code == ERROR_OVERLOADED || error->code == ERROR_SHUTTING_DOWN)) {
        http_peer_refuse(exchange->peer, route_status_of(error->code), error);
    } else {
        wire_put_array(&message, 4);
        wire_put_int(&message, RPC_RESPONSE);
        wire_put_int(&message, exchange->number);
        if (error != NULL)
            wire_put_error(&message, error);
        else
            wire_put_nil(&message);
        wire_put_value(&message, result);
        http_peer_reply(exchange->peer, HTTP_OK, HTTP_MSGPACK, &message);
    }
    exchange_free(exchange);
}

static uint64_t seen(void *exchange)
{
    return ((const struct rpc_exchange *)exchange)->seen;
}

static void on_gone(void *context)
{
    struct rpc_exchange *exchange = context;
    request_abandon(exchange->request);
    exchange_free(exchange);
}

static void on_drained(void *exchange)
{
    request_resume(((struct rpc_exchange *)exchange)->request);
}

static bool read_message(const struct http_request *request, enum rpc_kind kind,
                         struct rpc_envelope *envelope, struct error *error)
{
    if (!wire_check(buffer_bytes(&request->body), error) ||
        !rpc_read_envelope(buffer_bytes(&request->body), envelope, error))
        return error_prefix(error, "the body");
    return (envelope->kind == kind && wire_type_of(envelope->id) == WIRE_INT) ||
           error_set(error, ERROR_BAD_MESSAGE, "the body must be %s",
                     kind == RPC_REQUEST ? "a request, [0, id, method, [params]]"
                                         : "a reply, [1, id, error, result]");
}

struct rpc_input {
    const struct listener *listener;
    struct http_peer *peer;
    const struct tenant *tenant;
    const struct http_request *request;
    struct bytes id; /* from the path */
    uint64_t seen;
};

static bool serve_request(const struct rpc_input *input, struct error *error)
{
    static const struct request_events events = {
        .reply = on_reply, .output = on_output, .host_call = on_host_call, .seen = seen};
    static const struct http_watcher watcher = {on_gone, on_drained};
    struct rpc_envelope envelope;
    if (!read_message(input->request, RPC_REQUEST, &envelope, error))
        return false;
    /* Host calls are answered by the id. */
    struct bytes id = wire_text(wire_get(envelope.second, "request_id"));
    const char *key = input->request->headers[HEADER_IDEMPOTENCY_KEY];
    if (id.size == 0 || (key != NULL && !bytes_is(id, key)))
        return error_set(
            error, ERROR_BAD_PARAMS,
            "on this route the params must have a 'request_id', which any Idempotency-Key must equal");

    const struct listener *listener = input->listener;
    struct rpc_exchange *exchange = allocate(sizeof *exchange, error);
    if (exchange == NULL)
        return false;
    *exchange =
        (struct rpc_exchange){.peer = input->peer,
                              .heartbeat = event_new(listener->loop, -1, EV_PERSIST, on_heartbeat, exchange),
                              .seen = input->seen,
                              .number = wire_int(envelope.id, 0)};
    double timeout = listener->config->client_timeout;
    if ((exchange->heartbeat != NULL &&
         loop_set_timer(exchange->heartbeat,
                        fmin(HEARTBEAT_SECONDS, timeout > 0 ? timeout / 2 : INFINITY))) ||
        error_no_memory(error))
        exchange->request = service_request(listener->service, input->tenant, envelope.first, envelope.second,
                                            &events, exchange, error);
    if (exchange->request == NULL) {
        exchange_free(exchange);
        return false;
    }
    http_peer_watch(input->peer, &watcher, exchange);
    return true;
}

/* One that has ended, one that has yet to come and another tenant's are all alike. */
static bool reply_found(const struct rpc_input *input, bool was_found, struct error *error)
{
    if (!was_found)
        return error_set(error, ERROR_NOT_FOUND, "no request with this id is under way");
    AUTO_BUFFER struct buffer body = {0};
    buffer_printf(&body, "{}\n");
    http_peer_reply(input->peer, HTTP_OK, HTTP_JSON, &body);
    return true;
}

static bool serve_answer(const struct rpc_input *input, struct error *error)
{
    struct rpc_envelope envelope;
    if (!read_message(input->request, RPC_RESPONSE, &envelope, error))
        return false;
    int64_t call = wire_int(envelope.id, 0);
    if (call < 0 || call > UINT32_MAX)
        return error_set(error, ERROR_BAD_MESSAGE, "no host call has such an id");
    return reply_found(input,
                       service_answer(input->listener->service, input->tenant, input->id, (uint32_t)call,
                                      envelope.first, envelope.second),
                       error);
}

static bool serve_confirm(const struct rpc_input *input, struct error *error)
{
    return reply_found(
        input, service_confirm(input->listener->service, input->tenant, input->id, input->seen), error);
}

static bool serve_cancel(const struct rpc_input *input, struct error *error)
{
    return reply_found(input, service_cancel(input->listener->service, input->tenant, input->id), error);
}

bool rpc_routes_serve(const struct http_server *server, struct http_peer *peer, const struct route *route,
                      const struct http_request *request, struct error *error)
{
    static const struct schema request_fields[] = {OPTIONAL("seen", COUNT), OPTIONAL("instance", TEXT), {0}};
    static const struct schema confirm_fields[] = {
        REQUIRED("seen", COUNT), REQUIRED("request_id", TEXT), {0}};
    /* In the order of enum route_kind. */
    static const struct {
        bool (*serve)(const struct rpc_input *input, struct error *error);
        const struct schema *fields; /* of the path and the query */
    } kinds[] = {
        {serve_request, request_fields},
        {serve_answer, confirm_fields + 1},
        {serve_confirm, confirm_fields},
        {serve_cancel, confirm_fields + 1},
    };
    AUTO_BUFFER struct buffer params = {0};
    struct bytes given[SCHEMA_MAX_FIELDS];
    if (!route_params(route, &(struct route_input){.path = request->path, .query = request->query}, &params,
                      error) ||
        !schema_check(kinds[route->kind - ROUTE_RPC].fields, buffer_bytes(&params), given, error))
        return false;
    struct bytes instance = wire_get(buffer_bytes(&params), "instance");
    http_peer_add_header(peer, "Cellkeep-Instance", server->instance);
    if (wire_is_given(instance) && !bytes_is(wire_text(instance), server->instance))
        return error_set(error, ERROR_INTERRUPTED, "the server is not that instance: it has restarted");
    struct rpc_input input = {.listener = server->handler.listener,
                              .peer = peer,
                              .tenant = http_peer_connection(peer)->tenant,
                              .request = request,
                              .id = wire_text(wire_get(buffer_bytes(&params), "request_id")),
                              .seen = (uint64_t)wire_int(wire_get(buffer_bytes(&params), "seen"), 0)};
    return kinds[route->kind - ROUTE_RPC].serve(&input, error);
}
