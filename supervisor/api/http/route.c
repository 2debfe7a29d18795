#include "supervisor/api/http/route.h"

#include <ctype.h>

#include "policy/common/utf8.h"
#include "policy/protocol/wire.h"
#include "supervisor/json/json.h"

static const struct route routes[] = {
    {"POST", "/run_code", ROUTE_RUN_CODE, NULL},
    {"GET", "/v1/ping", ROUTE_FIXED, "\"pong\""},
    {"GET", "/healthz", ROUTE_FIXED, "{\"status\":\"ok\"}\n"},
    {"GET", "/readyz", ROUTE_READY, NULL},
    {"GET", "/metrics", ROUTE_METRICS, NULL},
    {"POST", "/v1/rpc", ROUTE_RPC, NULL},
    {"POST", "/v1/requests/*/answer", ROUTE_RPC_ANSWER, NULL},
    {"POST", "/v1/requests/*/confirm", ROUTE_RPC_CONFIRM, NULL},
    {"POST", "/v1/requests/*/cancel", ROUTE_RPC_CANCEL, NULL},
    {"GET", "/v1/hello", ROUTE_JSON, "hello"},
    {"POST", "/v1/resolve", ROUTE_JSON, "resolve"},
    {"POST", "/v1/grade", ROUTE_JSON, "grade"},
    {"GET", "/v1/sessions", ROUTE_JSON, "sessions"},
    {"POST", "/v1/sessions", ROUTE_JSON, "open"},
    {"GET", "/v1/usage", ROUTE_JSON, "usage"},
    {"GET", "/v1/sessions/*", ROUTE_JSON, "info"},
    {"DELETE", "/v1/sessions/*", ROUTE_JSON, "delete"},
    {"POST", "/v1/sessions/*/run", ROUTE_JSON, "run"},
    {"POST", "/v1/sessions/*/exec", ROUTE_JSON, "exec"},
    {"POST", "/v1/sessions/*/call", ROUTE_JSON, "call"},
    {"POST", "/v1/sessions/*/resume", ROUTE_JSON, "resume"},
    {"POST", "/v1/sessions/*/cancel", ROUTE_JSON, "cancel"},
    {"POST", "/v1/sessions/*/start", ROUTE_JSON, "start"},
    {"GET", "/v1/sessions/*/jobs", ROUTE_JSON, "jobs"},
    {"GET", "/v1/sessions/*/job_read", ROUTE_JSON, "job_read"},
    {"POST", "/v1/sessions/*/job_write", ROUTE_JSON, "job_write"},
    {"POST", "/v1/sessions/*/job_signal", ROUTE_JSON, "job_signal"},
    {"POST", "/v1/sessions/*/snapshot", ROUTE_JSON, "snapshot"},
    {"POST", "/v1/sessions/*/close", ROUTE_JSON, "close"},
    {"POST", "/v1/sessions/*/fork", ROUTE_JSON, "fork"},
    {"POST", "/v1/sessions/*/rewind", ROUTE_JSON, "rewind"},
    {"POST", "/v1/sessions/*/pin", ROUTE_JSON, "pin"},
    {"POST", "/v1/sessions/*/merge", ROUTE_JSON, "merge"},
    {"GET", "/v1/sessions/*/diff", ROUTE_JSON, "diff"},
    {"POST", "/v1/sessions/*/diff", ROUTE_JSON, "diff"},
    {"GET", "/v1/sessions/*/history", ROUTE_JSON, "history"},
    {"GET", "/v1/sessions/*/vars", ROUTE_JSON, "vars"},
    {"GET", "/v1/sessions/*/export", ROUTE_JSON, "export"},
    {"PUT", "/v1/sessions/*/import", ROUTE_UPLOAD, "import"},
    {"GET", "/v1/sessions/*/files", ROUTE_JSON, "list_files"},
    {"GET", "/v1/sessions/*/file", ROUTE_DOWNLOAD, "read_file"},
    {"PUT", "/v1/sessions/*/file", ROUTE_UPLOAD, "write_file"},
    {"DELETE", "/v1/sessions/*/file", ROUTE_JSON, "remove_file"},
    {"GET", "/v1/sessions/*/stat_file", ROUTE_JSON, "stat_file"},
    {"POST", "/v1/sessions/*/make_folder", ROUTE_JSON, "make_folder"},
    {"POST", "/v1/sessions/*/move_file", ROUTE_JSON, "move_file"},
    {"GET", "/v1/sessions/*/folder", ROUTE_LONG_DOWNLOAD, "read_folder"},
    {"PUT", "/v1/sessions/*/folder", ROUTE_LONG_UPLOAD, "write_folder"},
    {"POST", "/v1/sessions/*/folder", ROUTE_LONG_UPLOAD, "write_folder"},
};

/* What a session's own code or snapshot brought about is no fault of the server's. Any other code is 500. */
static const int statuses[] = {
    [ERROR_USAGE] = 400,
    [ERROR_BAD_INPUT] = 400,
    [ERROR_BAD_MESSAGE] = 400,
    [ERROR_BAD_PARAMS] = 400,
    [ERROR_BAD_SESSION_NAME] = 400,
    [ERROR_BAD_REF] = 400,
    [ERROR_UNAUTHORIZED] = 401,
    [ERROR_FORBIDDEN] = 403,
    [ERROR_OUTSIDE_PATHS] = 403,
    [ERROR_UNKNOWN_METHOD] = 404,
    [ERROR_UNKNOWN_SESSION] = 404,
    [ERROR_UNKNOWN_GENERATION] = 404,
    [ERROR_NOT_FOUND] = 404,
    [ERROR_SESSION_EXISTS] = 409,
    [ERROR_SESSION_BUSY] = 409,
    [ERROR_LEASE_LOST] = 409,
    [ERROR_SUSPENDED] = 409,
    [ERROR_NOT_SUSPENDED] = 409,
    [ERROR_NAME_CLASH] = 409,
    [ERROR_CANCELLED] = 409,
    [ERROR_INTERRUPTED] = 409,
    [ERROR_REPLY_LOST] = 410,
    [ERROR_TOO_LARGE] = 413,
    [ERROR_BAD_SNAPSHOT] = 422,
    [ERROR_SAVE_FAILED] = 422,
    [ERROR_RESTORE_FAILED] = 422,
    [ERROR_WORKER_FAILED] = 422,
    [ERROR_NOT_A_PACKAGE] = 422,
    [ERROR_FILE] = 422,
    [ERROR_LIMIT] = 422,
    [ERROR_OVERLOADED] = 429,
    [ERROR_SHUTTING_DOWN] = 503,
    [ERROR_STORE_UNAVAILABLE] = 503,
    [ERROR_ISOLATION] = 503,
    [ERROR_STORE_FULL] = 507,
};

int route_status_of(enum error_code code)
{
    return code < COUNT_OF(statuses) && statuses[code] != 0 ? statuses[code] : 500;
}

static bool matches(const char *pattern, const char *path)
{
    size_t fixed = strcspn(pattern, "*");
    if (pattern[fixed] == '\0')
        return strcmp(pattern, path) == 0;
    return strncmp(pattern, path, fixed) == 0 &&
           strcmp(pattern + fixed + 1, path + fixed + strcspn(path + fixed, "/")) == 0;
}

const struct route *route_find(const char *verb, const char *path)
{
    /* peer.c leaves out the reply's body. */
    if (strcmp(verb, "HEAD") == 0)
        verb = "GET";
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
        if (strcmp(route->verb, verb) == 0 && matches(route->path, path))
            return route;
    return NULL;
}

void route_list_verbs(const char *path, struct buffer *out)
{
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
        if (matches(route->path, path))
            buffer_printf(out, "%s%s", out->size > 0 ? ", " : "", route->verb);
    if (route_find("HEAD", path) != NULL)
        buffer_printf(out, ", HEAD");
}

/* Appends `text` up to the first of `ends`, with its %XX decoded and each '+' as `plus`. Returns the rest. */
static const char *unescape(struct buffer *out, const char *text, const char *ends, char plus)
{
    for (; strchr(ends, *text) == NULL; text++) {
        char byte = *text;
        if (byte == '+') {
            byte = plus;
        } else if (byte == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2])) {
            byte = (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
            text += 2;
        }
        buffer_append(out, &byte, 1);
    }
    return text;
}

static bool takes_string(struct bytes name)
{
    static const char *const names[] = {"code",     "compare",  "cwd",      "data",  "job",     "on_timeout",
                                        "exact",    "filename", "language", "new",   "ref",     "session",
                                        "snapshot", "source",   "stdin",    "token", "profile", "request_id"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (bytes_is(name, names[i]))
            return true;
    return false;
}

/* A path is any bytes. Any other value is read as JSON, unless that would make something else of a string. */
static bool read_as_json(struct buffer *out, struct bytes name, struct bytes value)
{
    struct error ignored;
    if (bytes_is(name, "path") || bytes_is(name, "target") || !json_to_wire(out, value, &ignored))
        return false;
    enum wire_type type = wire_type_of(buffer_bytes(out));
    return type == WIRE_STR || type == WIRE_BIN || !takes_string(name);
}

static void add_query_entry(struct wire_map *params, struct bytes name, struct bytes value)
{
    AUTO_BUFFER struct buffer json = {0};
    struct buffer *out = wire_add_text_key(params, name);
    bool is_json = read_as_json(&json, name, value);
    out->failed |= json.failed;
    if (is_json)
        wire_put_value(out, buffer_bytes(&json));
    else if (utf8_is_valid(value))
        wire_put_text(out, value);
    else
        wire_put_bin(out, value);
}

static void add_query(struct wire_map *params, const char *query, bool drops_id)
{
    while (*(query += strspn(query, "&")) != '\0') {
        AUTO_BUFFER struct buffer name = {0};
        AUTO_BUFFER struct buffer value = {0};
        query = unescape(&name, query, "=&", ' ');
        query = unescape(&value, query + (*query == '='), "&", ' ');
        if (!drops_id || !bytes_is(buffer_bytes(&name), "request_id"))
            add_query_entry(params, buffer_bytes(&name), buffer_bytes(&value));
        params->out->failed |= name.failed || value.failed;
    }
}

static bool add_body(struct wire_map *params, struct bytes body, struct error *error)
{
    AUTO_BUFFER struct buffer object = {0};
    if (!json_to_wire(&object, body, error))
        return error_prefix(error, "the body");
    if (wire_type_of(buffer_bytes(&object)) != WIRE_MAP)
        return error_set(error, ERROR_BAD_PARAMS, "the body must be a JSON object");
    struct bytes key;
    struct bytes value;
    for (struct wire_items items = wire_items_of(buffer_bytes(&object));
         wire_next_pair(&items, &key, &value);)
        wire_put_value(wire_add_text_key(params, wire_text(key)), value);
    return true;
}

static bool add_key(struct wire_map *params, struct bytes key, struct error *error)
{
    struct bytes given = params->out->failed ? BYTES_NONE : wire_get(buffer_bytes(params->out), "request_id");
    if (!utf8_is_valid(key))
        return error_set(error, ERROR_BAD_PARAMS, "the Idempotency-Key is not UTF-8");
    if (given.size == 0)
        wire_add_text(params, "request_id", key);
    return given.size == 0 || bytes_equal(wire_text(given), key) ||
           error_set(error, ERROR_BAD_PARAMS, "the Idempotency-Key and 'request_id' differ; give only one");
}

bool route_params(const struct route *route, const struct route_input *input, struct buffer *out,
                  struct error *error)
{
    struct bytes body = input->body;
    struct wire_map params = wire_begin_map(out);
    const char *wildcard = strchr(route->path, '*');
    if (wildcard != NULL) {
        AUTO_BUFFER struct buffer name = {0};
        unescape(&name, input->path + (wildcard - route->path), "/", '+');
        wire_add_text(&params, route_is_rpc(route) ? "request_id" : "session", buffer_bytes(&name));
        out->failed |= name.failed;
    }
    add_query(&params, input->query, input->drops_id);
    /* In the map, a value of the query is one level deeper than its reader saw. */
    if (!out->failed && !wire_check(buffer_bytes(out), error))
        return error_prefix(error, "the query");
    if (route->kind == ROUTE_UPLOAD || route->kind == ROUTE_LONG_UPLOAD)
        wire_add_bin(&params, "data", body);
    else if (body.size > 0 && !add_body(&params, body, error))
        return false;
    if (input->key != NULL && !input->drops_id && !add_key(&params, bytes_of_string(input->key), error))
        return false;
    return !out->failed || error_no_memory(error);
}
