/* Turns each HTTP request into a request of the service, and its result into the reply. */
#include "supervisor/api/http/http.h"

#include <inttypes.h>
#include <stdio.h>

#include "policy/common/random.h"
#include "policy/protocol/wire.h"
#include "supervisor/api/http/guard.h"
#include "supervisor/api/http/rpc_routes.h"
#include "supervisor/api/http/sandboxfusion.h"
#include "supervisor/json/json.h"
#include "supervisor/thread/queue.h"

#define BINARY "application/octet-stream"
#define JSON_LINES "application/x-ndjson"
/* The JSON of more than this can take the loop tens of milliseconds. */
#define LARGE_MESSAGE (64 * KIB)

/* A request on its way: its body becomes params, the service serves those, and the result becomes JSON. */
struct http_call {
    LIST_ENTRY(http_call) link; /* for /readyz */
    struct http_server *server;
    struct http_peer *peer; /* NULL if the client left during a conversion */
    const struct tenant *tenant;
    const struct route *route;
    char *path, *query;
    char *key;               /* the Idempotency-Key; or NULL */
    struct request *request; /* while the service has it */
    bool streams, is_head;
    /* Of a long upload or download. */
    int64_t cursor;       /* or 0, for the first piece */
    uint64_t body_digest; /* so far */
    bool has_more, waits_for_client;

    struct thread_job conversion;
    struct buffer input, output; /* the body and the params, and later the result and its JSON */
    bool has_params, is_python;
    struct error error;
};

static void call_free(struct http_call *call)
{
    free(call->path);
    free(call->query);
    free(call->key);
    buffer_free(&call->input);
    buffer_free(&call->output);
    free(call);
}

/* NULL for want of memory. A reload can add tenants, so the array grows. */
static struct thread_queue **queue_of(const struct http_call *call)
{
    struct http_server *server = call->server;
    if (call->tenant->number >= server->queue_count) {
        struct thread_queue **queues =
            reallocarray(server->queues, call->tenant->number + 1, sizeof(struct thread_queue *));
        if (queues == NULL)
            return NULL;
        while (server->queue_count <= call->tenant->number)
            queues[server->queue_count++] = NULL;
        server->queues = queues;
    }
    return &server->queues[call->tenant->number];
}

/* Small input is converted at once, and large input on the tenant's thread. */
static void convert(struct http_call *call, void (*run)(struct thread_job *),
                    void (*done)(struct thread_job *))
{
    struct thread_queue **queue = queue_of(call);
    struct event_base *loop = call->server->handler.listener->loop;
    call->conversion = (struct thread_job){.run = run, .done = done};
    if (call->input.size > LARGE_MESSAGE && queue != NULL &&
        (*queue != NULL || (*queue = thread_queue_create(loop, &call->error)) != NULL)) {
        thread_queue_submit(*queue, &call->conversion);
    } else {
        run(&call->conversion);
        done(&call->conversion);
    }
}

static void reply_text(struct http_peer *peer, const char *json)
{
    AUTO_BUFFER struct buffer body = {0};
    buffer_append_bytes(&body, bytes_of_string(json));
    http_peer_reply(peer, HTTP_OK, HTTP_JSON, &body);
}

static void refuse(struct http_peer *peer, const struct error *error)
{
    if (error->code == ERROR_UNAUTHORIZED)
        http_peer_add_header(peer, "WWW-Authenticate", "Bearer");
    if (error->code == ERROR_OVERLOADED)
        http_peer_add_header(peer, "Retry-After", "1");
    http_peer_refuse(peer, route_status_of(error->code), error);
}

/* verl scores a script that was not run as a wrong answer, and trains on. Only the operator can notice. */
static void warn_if_script(struct http_server *server, const struct route *route, const struct tenant *tenant,
                           const struct error *error)
{
    if (route->kind == ROUTE_RUN_CODE)
        telemetry_warn_unserved(server->telemetry, tenant, error);
}

static void reply_file(struct http_peer *peer, struct bytes result)
{
    char size[24];
    snprintf(size, sizeof size, "%" PRId64, wire_int(wire_get(result, "size"), 0));
    http_peer_add_header(peer, "Cellkeep-File-Size", size);
    AUTO_BUFFER struct buffer body = {0};
    buffer_append_bytes(&body, wire_data(wire_get(result, "data")));
    http_peer_reply(peer, HTTP_OK, BINARY, &body);
}

/* verl scores a refusal as a wrong answer, and retries only on 504. So a fault of the sandbox is a 200 too.
 */
static void reply_sandbox_fault(struct http_peer *peer, const struct error *error)
{
    AUTO_BUFFER struct buffer body = {0};
    sandboxfusion_write_fault(&body, error->message);
    bool is_worth_retrying = error->code == ERROR_SHUTTING_DOWN || error->code == ERROR_CANCELLED;
    http_peer_reply(peer, is_worth_retrying ? 504 : HTTP_OK, HTTP_JSON, &body);
}

static void convert_result(struct thread_job *job)
{
    struct http_call *call = CONTAINER_OF(job, struct http_call, conversion);
    call->output.failed = call->input.failed;
    if (call->route->kind == ROUTE_RUN_CODE) {
        sandboxfusion_write_reply(&call->output, buffer_bytes(&call->input));
    } else {
        buffer_printf(&call->output, "%s", call->streams ? "{\"result\":" : "");
        json_from_result(&call->output, buffer_bytes(&call->input));
        buffer_printf(&call->output, "%s\n", call->streams ? "}" : "");
    }
    buffer_free(&call->input);
}

static void send_result(struct thread_job *job)
{
    struct http_call *call = CONTAINER_OF(job, struct http_call, conversion);
    if (call->peer != NULL)
        http_peer_reply(call->peer, HTTP_OK, call->streams ? JSON_LINES : HTTP_JSON, &call->output);
    call_free(call);
}

static void convert_body(struct thread_job *job);
static void serve_params(struct thread_job *job);

/* Asks for the next piece once the client has room for it. It may free the call. */
static void reply_piece(struct http_call *call, struct bytes result)
{
    AUTO_BUFFER struct buffer piece = {0};
    buffer_append_bytes(&piece, wire_data(wire_get(result, "data")));
    call->cursor = wire_int(wire_get(result, "cursor"), 0);
    if (call->cursor != 0)
        call->waits_for_client = !http_peer_send_piece(call->peer, BINARY, &piece);
    if (call->cursor == 0 || call->is_head) {
        http_peer_reply(call->peer, HTTP_OK, BINARY, &piece);
        call_free(call);
    } else if (!call->waits_for_client) {
        convert(call, convert_body, serve_params);
    }
}

/* Once a download has begun, only a connection that breaks can tell the client that it is not whole. */
static void refuse_call(const struct http_call *call, const struct error *error)
{
    if (call->route->kind == ROUTE_LONG_DOWNLOAD && call->cursor != 0)
        http_peer_reply(call->peer, HTTP_OK, BINARY, &(struct buffer){.failed = true});
    else
        refuse(call->peer, error);
}

static void on_reply(void *context, const struct error *error, struct bytes result)
{
    struct http_call *call = context;
    /* A client that has given up hears of no rollback, and nor does one that gets no body. One that only half
     * closed must get past a refusal. */
    if (call->is_head || (error == NULL && http_peer_has_left(call->peer)))
        request_abandon(call->request);
    call->request = NULL;
    if (error != NULL)
        warn_if_script(call->server, call->route, call->tenant, error);
    if (call->route->kind == ROUTE_RUN_CODE &&
        (error != NULL || bytes_is(wire_text(wire_get(result, "status")), "cancelled"))) {
        reply_sandbox_fault(call->peer, error != NULL ? error
                                                      : &(struct error){.code = ERROR_CANCELLED,
                                                                        .message = "the run was cancelled"});
    } else if (error != NULL) {
        refuse_call(call, error);
    } else if (call->has_more) {
        http_peer_read_on(call->peer, wire_int(wire_get(result, "cursor"), 0));
    } else if (call->route->kind == ROUTE_LONG_DOWNLOAD) {
        reply_piece(call, result);
        return;
    } else if (call->route->kind == ROUTE_DOWNLOAD) {
        reply_file(call->peer, result);
    } else {
        buffer_append_bytes(&call->input, result);
        http_peer_hold(call->peer, result.size);
        convert(call, convert_result, send_result);
        return;
    }
    call_free(call);
}

static bool on_output(void *context, struct bytes params)
{
    struct http_call *call = context;
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "{\"output\":");
    json_from_wire(&line, params);
    buffer_printf(&line, "}\n");
    return http_peer_send_piece(call->peer, JSON_LINES, &line);
}

static void on_drained(void *context)
{
    struct http_call *call = context;
    if (call->request != NULL)
        request_resume(call->request);
    if (call->waits_for_client) {
        call->waits_for_client = false;
        convert(call, convert_body, serve_params);
    }
}

static void on_gone(void *context)
{
    struct http_call *call = context;
    call->peer = NULL;
    if (call->route->kind == ROUTE_READY)
        LIST_REMOVE(call, link);
    else if (call->request != NULL)
        request_abandon(call->request);
    else if (!call->waits_for_client && !thread_queue_withdraw(*queue_of(call), &call->conversion))
        return;
    call_free(call);
}

/* A client of /run_code that gives up and retries must not leave the server at work for nobody. */
static bool has_left(void *context)
{
    const struct http_call *call = context;
    return call->route->kind == ROUTE_RUN_CODE && http_peer_has_left(call->peer);
}

static uint64_t whole_data(void *context)
{
    return ((const struct http_call *)context)->body_digest;
}

static bool submit(struct http_call *call)
{
    static const struct request_events events = {
        .reply = on_reply, .output = on_output, .has_left = has_left};
    static const struct request_events upload_events = {.reply = on_reply, .whole_data = whole_data};
    struct service *service = call->server->handler.listener->service;
    AUTO_BUFFER struct buffer params = buffer_take(&call->output);
    call->request =
        call->route->kind == ROUTE_RUN_CODE
            ? service_run_code(service, call->tenant, buffer_bytes(&params), &events, call, &call->error)
            : service_request(
                  service, call->tenant, bytes_of_string(call->route->text), buffer_bytes(&params),
                  call->route->kind == ROUTE_LONG_UPLOAD ? &upload_events : &events, call, &call->error);
    call->streams = call->request != NULL && request_streams(call->request);
    return call->request != NULL;
}

static void convert_body(struct thread_job *job)
{
    struct http_call *call = CONTAINER_OF(job, struct http_call, conversion);
    AUTO_BUFFER struct buffer query = {0};
    buffer_printf(&query, "%s%s", call->query, call->has_more ? "&more=true" : "");
    if (call->cursor != 0)
        buffer_printf(&query, "&cursor=%" PRId64, call->cursor);
    struct route_input input = {
        .path = call->path,
        .query = buffer_string(&query),
        .key = call->key,
        .body = buffer_bytes(&call->input),
        .drops_id =
            call->has_more || call->route->kind == ROUTE_LONG_DOWNLOAD || call->route->kind == ROUTE_RUN_CODE,
    };
    call->has_params = (input.query != NULL || error_no_memory(&call->error)) &&
                       route_params(call->route, &input, &call->output, &call->error);
    buffer_free(&call->input);
    if (call->has_params && call->route->kind == ROUTE_RUN_CODE) {
        AUTO_BUFFER struct buffer fields = buffer_take(&call->output);
        call->has_params =
            sandboxfusion_read_request(&call->output, &call->is_python, buffer_bytes(&fields), &call->error);
    }
}

static void serve_params(struct thread_job *job)
{
    static const struct error not_python = {.code = ERROR_BAD_PARAMS,
                                            .message = "cellkeep runs only the language 'python'"};
    struct http_call *call = CONTAINER_OF(job, struct http_call, conversion);
    if (call->peer != NULL && call->has_params && call->route->kind == ROUTE_RUN_CODE && !call->is_python) {
        warn_if_script(call->server, call->route, call->tenant, &not_python);
        reply_sandbox_fault(call->peer, &not_python);
    } else if (call->peer != NULL && !(call->has_params && submit(call))) {
        warn_if_script(call->server, call->route, call->tenant, &call->error);
        refuse_call(call, &call->error);
    }
    if (call->request == NULL)
        call_free(call);
}

/* Any answer but the store's own failure will do. */
static void on_probed(void *context, const struct error *error, struct bytes result)
{
    (void)result;
    struct http_server *server = context;
    for (struct http_call *call = LIST_FIRST(&server->probing), *next; call != NULL; call = next) {
        next = LIST_NEXT(call, link);
        if (error != NULL && route_status_of(error->code) >= 500)
            http_peer_refuse(call->peer, 503,
                             &(struct error){.code = error->code, .message = "the server is not ready"});
        else
            reply_text(call->peer, "{\"status\":\"ready\"}\n");
        call_free(call);
    }
    LIST_INIT(&server->probing);
    server->probe = NULL;
}

/*
 * Asks the store for a session, whose name is random, since a tenant could keep a known one busy. The probe
 * waits in the first tenant's queue, which clients with no token must not fill, so they all share one.
 */
static void probe_readiness(struct http_server *server, struct http_call *call)
{
    static const struct request_events events = {.reply = on_probed, .is_unmetered = true};
    const struct listener *listener = server->handler.listener;
    LIST_INSERT_HEAD(&server->probing, call, link);
    if (server->probe != NULL)
        return;
    char name[32];
    struct error error;
    snprintf(name, sizeof name, "probe-%016" PRIx64, random_bits());
    struct wire_map params = wire_begin_map(&call->output);
    wire_add_string(&params, "session", name);
    wire_add_int(&params, "generation", 0);
    if (!call->output.failed || error_no_memory(&error))
        server->probe =
            service_request(listener->service, listener->config->tenants[0], bytes_of_string("vars"),
                            buffer_bytes(&call->output), &events, server, &error);
    if (server->probe == NULL)
        on_probed(server, &error, BYTES_NONE);
}

static void start_call(struct http_server *server, struct http_peer *peer, const struct route *route,
                       struct http_request *request)
{
    struct http_call *call = malloc(sizeof *call);
    char *path = strdup(request->path);
    char *query = strdup(request->query);
    /* A GET changes nothing, so its key means nothing. */
    const char *header = strcmp(route->verb, "GET") != 0 ? request->headers[HEADER_IDEMPOTENCY_KEY] : NULL;
    char *key = header != NULL ? strdup(header) : NULL;
    if (call == NULL || path == NULL || query == NULL || (header != NULL && key == NULL)) {
        struct error error;
        free(call);
        free(path);
        free(query);
        free(key);
        error_no_memory(&error);
        refuse(peer, &error);
        return;
    }
    *call = (struct http_call){.server = server,
                               .peer = peer,
                               .tenant = http_peer_connection(peer)->tenant,
                               .route = route,
                               .is_head = strcmp(request->verb, "HEAD") == 0,
                               .cursor = request->cursor,
                               .has_more = request->has_more,
                               .path = path,
                               .query = query,
                               .key = key,
                               .body_digest = (uint64_t)request->body_size << 32 | request->body_checksum,
                               .input = buffer_take(&request->body)};
    static const struct http_watcher watcher = {on_gone, on_drained};
    http_peer_watch(peer, &watcher, call);
    if (route->kind == ROUTE_READY)
        probe_readiness(server, call);
    else
        convert(call, convert_body, serve_params);
}

static bool check_type(const struct route *route, const struct http_request *request, struct error *error)
{
    if (route_is_rpc(route))
        return http_guard_check_type(request, BINARY, error) ||
               http_guard_check_type(request, HTTP_MSGPACK, error);
    /* An archive has whatever type curl gave it. A page that posts one is known by its Origin. */
    return route->kind == ROUTE_LONG_UPLOAD || http_guard_check_type(request, HTTP_JSON, error);
}

static void serve(void *context, struct http_peer *peer, struct http_request *request)
{
    struct http_server *server = context;
    const struct route *route = route_find(request->verb, request->path);
    struct error error;
    if (!check_type(route, request, &error)) {
        warn_if_script(server, route, http_peer_connection(peer)->tenant, &error);
        http_peer_refuse(peer, 415, &error);
    } else if (route_is_rpc(route)) {
        if (!rpc_routes_serve(server, peer, route, request, &error))
            refuse(peer, &error);
    } else if (route->kind == ROUTE_FIXED) {
        reply_text(peer, route->text);
    } else if (route->kind == ROUTE_METRICS) {
        AUTO_BUFFER struct buffer metrics = {0};
        telemetry_write_metrics(server->telemetry, server->handler.listener->service,
                                http_guard_bearer(server->handler.listener->config, request), &metrics);
        http_peer_reply(peer, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", &metrics);
    } else {
        start_call(server, peer, route, request);
    }
}

static void refuse_route(struct http_peer *peer, const char *path)
{
    AUTO_BUFFER struct buffer allowed = {0};
    struct error error;
    route_list_verbs(path, &allowed);
    const char *verbs = allowed.size > 0 ? buffer_string(&allowed) : NULL;
    if (verbs != NULL) {
        http_peer_add_header(peer, "Allow", verbs);
        error_set(&error, ERROR_UNKNOWN_METHOD, "this route takes only %s", verbs);
    } else {
        error_set(&error, ERROR_UNKNOWN_METHOD, "there is no such route");
    }
    http_peer_refuse(peer, verbs != NULL ? 405 : 404, &error);
}

static void admit(void *context, struct http_peer *peer, const struct http_request *request)
{
    struct http_server *server = context;
    const struct route *route = route_find(request->verb, request->path);
    const struct tenant *tenant = NULL;
    struct error error;
    if (route == NULL) {
        refuse_route(peer, request->path);
    } else if (!http_guard_admit(server->handler.listener->config, route, request, &tenant, &error) ||
               (tenant != NULL && !connection_claim(http_peer_connection(peer), tenant, &error))) {
        warn_if_script(server, route, tenant, &error);
        refuse(peer, &error);
    } else if (route->kind == ROUTE_LONG_UPLOAD) {
        http_peer_take_parts(peer, request->headers[HEADER_IDEMPOTENCY_KEY] != NULL ||
                                       strstr(request->query, "request_id") != NULL);
    }
}

bool http_server_start(struct http_server *server, const struct listener *listener,
                       struct telemetry *telemetry, struct error *error)
{
    *server = (struct http_server){.handler = {admit, serve, server, listener}, .telemetry = telemetry};
    snprintf(server->instance, sizeof server->instance, "i%015" PRIx64, random_bits() >> 4);
    return (server->connections = http_listen(&server->handler, error)) != NULL;
}

void http_server_stop(struct http_server *server)
{
    connections_free(server->connections);
    if (server->probe != NULL)
        request_abandon(server->probe);
    for (size_t i = 0; i < server->queue_count; i++)
        thread_queue_free(server->queues[i]);
    free(server->queues);
}
