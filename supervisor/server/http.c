#include "supervisor/server/http.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include <event2/buffer.h>

#include "policy/wire.h"
#include "supervisor/json/json.h"
#include "supervisor/server/http_guard.h"
#include "supervisor/server/http_peer.h"
#include "supervisor/server/run_code.h"

#define JSON "application/json"
#define JSON_LINES "application/x-ndjson"
#define HTTP_UNSUPPORTED_TYPE 415

struct http_server {
    struct service *service;
    const struct config *config;
    const struct telemetry *telemetry;
    struct http_peers *peers;
    struct run_code *run_code;
};

/* A request that the service has. */
struct call {
    struct http_peer *peer;
    struct request *request;
    enum route_kind kind;
    bool streams, has_streamed;
};

static void reply_text(struct http_peer *peer, const char *json)
{
    AUTO_BUFFER struct buffer body = {0};
    buffer_append_bytes(&body, bytes_of_string(json));
    http_peer_reply(peer, HTTP_OK, JSON, &body);
}

static void reply_error(struct http_peer *peer, int status, const struct error *error)
{
    AUTO_BUFFER struct buffer body = {0};
    json_from_error(&body, error);
    buffer_append(&body, "\n", 1);
    http_peer_reply(peer, status, JSON, &body);
}

static void refuse(struct http_peer *peer, const struct error *error)
{
    if (error->code == ERROR_UNAUTHORIZED)
        http_peer_add_header(peer, "WWW-Authenticate", "Bearer");
    if (error->code == ERROR_OVERLOADED)
        http_peer_add_header(peer, "Retry-After", "1");
    reply_error(peer, route_status_of(error->code), error);
}

static void reply_file(struct http_peer *peer, struct bytes result)
{
    char size[24];
    snprintf(size, sizeof size, "%" PRId64, wire_int(wire_get(result, "size"), 0));
    http_peer_add_header(peer, "Cellkeep-File-Size", size);
    AUTO_BUFFER struct buffer body = {0};
    buffer_append_bytes(&body, wire_data(wire_get(result, "data")));
    http_peer_reply(peer, HTTP_OK, "application/octet-stream", &body);
}

static void reply_result(const struct call *call, struct bytes result)
{
    AUTO_BUFFER struct buffer body = {0};
    buffer_printf(&body, "%s", call->streams ? "{\"result\":" : "");
    json_from_result(&body, result);
    buffer_printf(&body, "%s\n", call->streams ? "}" : "");
    http_peer_reply(call->peer, HTTP_OK, call->streams ? JSON_LINES : JSON, &body);
}

/* The probe asks the store for a session. Any answer but the store's own failure will do. */
static void reply_readiness(struct http_peer *peer, const struct error *error)
{
    if (error != NULL && route_status_of(error->code) >= HTTP_INTERNAL) {
        struct error public;
        error_set(&public, error->code, "the server is not ready");
        reply_error(peer, HTTP_SERVUNAVAIL, &public);
    } else {
        reply_text(peer, "{\"status\":\"ready\"}\n");
    }
}

static void on_reply(void *context, const struct error *error, struct bytes result)
{
    AUTO_FREE struct call *call = context;
    if (call->kind == ROUTE_READY)
        reply_readiness(call->peer, error);
    else if (error != NULL && call->has_streamed)
        reply_error(call->peer, HTTP_OK, error);
    else if (error != NULL)
        refuse(call->peer, error);
    else if (call->kind == ROUTE_DOWNLOAD)
        reply_file(call->peer, result);
    else
        reply_result(call, result);
}

static bool on_output(void *context, struct bytes params)
{
    struct call *call = context;
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "{\"output\":");
    json_from_wire(&line, params);
    buffer_printf(&line, "}\n");
    call->has_streamed = true;
    return http_peer_send_piece(call->peer, JSON_LINES, &line);
}

static void on_drained(void *context)
{
    request_resume(((struct call *)context)->request);
}

static void on_gone(void *context)
{
    AUTO_FREE struct call *call = context;
    request_abandon(call->request);
}

static bool start_call(struct http_server *server, const struct call *wanted, const struct tenant *tenant,
                       const char *method, const struct buffer *params, struct error *error)
{
    static const struct request_events events = {.reply = on_reply, .output = on_output};
    static const struct http_peer_events peer_events = {.gone = on_gone, .drained = on_drained};
    AUTO_FREE struct call *call = params->failed ? NULL : malloc(sizeof *call);
    if (call == NULL)
        return error_no_memory(error);
    *call = *wanted;
    call->streams = wire_bool(wire_get(buffer_bytes(params), "stream"), false);
    call->request = service_request(server->service, tenant, bytes_of_string(method), buffer_bytes(params),
                                    &events, call, error);
    if (call->request == NULL)
        return false;
    http_peer_watch(wanted->peer, &peer_events, take_pointer(&call));
    return true;
}

static bool serve_public(struct http_server *server, struct http_peer *peer, const struct route *route,
                         struct error *error)
{
    AUTO_BUFFER struct buffer buffer = {0};
    if (route->kind == ROUTE_READY) {
        /* A name that the tenant could know, it could keep busy. */
        uint64_t random;
        char name[32];
        if (getrandom(&random, sizeof random, 0) != sizeof random)
            return error_errno(error, ERROR_INTERNAL, "cannot get random bytes");
        snprintf(name, sizeof name, "probe-%016" PRIx64, random);
        wire_put_map(&buffer, 2);
        wire_field_string(&buffer, "session", name);
        wire_field_int(&buffer, "generation", 0);
        return start_call(server, &(struct call){.peer = peer, .kind = ROUTE_READY}, server->config->tenants,
                          "vars", &buffer, error);
    }
    if (route->kind == ROUTE_METRICS) {
        telemetry_write_metrics(server->telemetry, server->service, &buffer);
        http_peer_reply(peer, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", &buffer);
    } else {
        reply_text(peer, route->kind == ROUTE_PING ? "\"pong\"" : "{\"status\":\"ok\"}\n");
    }
    return true;
}

static bool serve(struct http_server *server, struct http_peer *peer, const struct route *route,
                  const struct tenant *tenant, struct evhttp_request *request, struct error *error)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    struct evbuffer *input = evhttp_request_get_input_buffer(request);
    struct bytes body = bytes_of(evbuffer_pullup(input, -1), evbuffer_get_length(input));
    AUTO_BUFFER struct buffer params = {0};
    if (body.size > 0 && body.data == NULL)
        return error_no_memory(error);
    if (server->config->tenant_count > 1 && !http_peer_claim(peer, tenant, error))
        return false;
    if (!route_params(route, evhttp_uri_get_path(uri), evhttp_uri_get_query(uri), body, &params, error))
        return false;
    evbuffer_drain(input, body.size);
    if (route->kind == ROUTE_RUN_CODE)
        return run_code_start(server->run_code, peer, tenant, &params, error);
    return start_call(server, &(struct call){.peer = peer, .kind = route->kind}, tenant, route->method,
                      &params, error);
}

static void refuse_route(struct http_peer *peer, struct buffer *allowed)
{
    struct error error;
    const char *verbs = allowed->size > 0 ? buffer_string(allowed) : NULL;
    /* libevent leaves the body of some verbs unread, and would take it for the next request. */
    http_peer_close_after(peer);
    if (verbs != NULL) {
        http_peer_add_header(peer, "Allow", verbs);
        error_set(&error, ERROR_UNKNOWN_METHOD, "this route takes only %s", verbs);
    } else {
        error_set(&error, ERROR_UNKNOWN_METHOD, "there is no such route");
    }
    reply_error(peer, verbs != NULL ? HTTP_BADMETHOD : HTTP_NOTFOUND, &error);
}

static void on_request(void *context, struct http_peer *peer, struct evhttp_request *request)
{
    struct http_server *server = context;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    AUTO_BUFFER struct buffer allowed = {0};
    const struct route *route =
        path != NULL ? route_find(evhttp_request_get_command(request), path, &allowed) : NULL;
    const struct tenant *tenant = NULL;
    struct error error;
    if (!http_guard_check_framing(request, &error)) {
        http_peer_close_after(peer);
        refuse(peer, &error);
        return;
    }
    if (route == NULL) {
        refuse_route(peer, &allowed);
        return;
    }
    bool admitted = http_guard_admit(server->config, route, request, &tenant, &error);
    if (admitted && route->verb == EVHTTP_REQ_POST && !http_guard_is_json(request)) {
        error_set(&error, ERROR_BAD_MESSAGE, "the Content-Type must be application/json");
        reply_error(peer, HTTP_UNSUPPORTED_TYPE, &error);
    } else if (!admitted || !(route_is_public(route) ? serve_public(server, peer, route, &error)
                                                     : serve(server, peer, route, tenant, request, &error))) {
        refuse(peer, &error);
    }
}

struct http_server *http_server_create(struct event_base *loop, struct service *service,
                                       const struct config *config, const struct telemetry *telemetry, int fd,
                                       struct error *error)
{
    AUTO_CLOSE int listening = fd;
    struct http_server *server = malloc(sizeof *server);
    if (server == NULL) {
        error_no_memory(error);
        return NULL;
    }
    *server = (struct http_server){.service = service, .config = config, .telemetry = telemetry};
    server->run_code = run_code_create(loop, service, config, error);
    if (server->run_code != NULL)
        server->peers =
            http_peers_create(loop, take_fd(&listening), config->client_timeout, on_request, server, error);
    if (server->peers != NULL)
        return server;
    http_server_free(server);
    return NULL;
}

void http_server_drain(struct http_server *server, bool *drained)
{
    http_peers_drain(server->peers, drained);
}

void http_server_free(struct http_server *server)
{
    if (server == NULL)
        return;
    if (server->peers != NULL)
        http_peers_free(server->peers);
    run_code_free(server->run_code);
    free(server);
}
