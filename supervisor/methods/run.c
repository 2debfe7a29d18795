/* run, exec and cancel. */
#include "supervisor/methods/methods.h"
#include "supervisor/session/session_table.h"
#include "supervisor/session/task.h"

/* The supervisor keeps a job's `argv`, and the worker looks through `env` for each variable of its own. */
#define MAX_COMMAND_SIZE (256 * KIB)

bool method_check_run(struct request *request, struct error *error)
{
    if (request_is_cell(request) && wire_bool(request_param(request, "script"), false))
        return error_set(error, ERROR_BAD_PARAMS,
                         "run: code is either a 'script' or a 'notebook' cell, not both");
    return task_check_params(request, error);
}

void method_run(struct request *request)
{
    const struct request_events *events = request->events;
    int input = events != NULL && events->input != NULL ? events->input(request->context) : -1;
    AUTO_BUFFER struct buffer fields = {0};
    if (input >= 0) {
        struct wire_map map = wire_begin_map(&fields);
        wire_add_bool(&map, "stdin_attached", true);
    }
    task_start(request, &(struct task){.op = OP_RUN,
                                       .fields = &fields,
                                       .attached = input >= 0 ? &input : NULL,
                                       .code = wire_data(request_param(request, "code")),
                                       .done = result_reply});
}

static bool has_byte(struct bytes text, int byte)
{
    return text.size > 0 && memchr(text.data, byte, text.size) != NULL;
}

/* No message quotes a value, which may be a secret. */
bool method_check_environment(struct bytes environment, struct error *error)
{
    struct wire_items items = wire_items_of(environment);
    for (struct bytes key, value; wire_next_pair(&items, &key, &value);) {
        struct bytes name = wire_text(key);
        if (name.size == 0 || has_byte(name, '=') || has_byte(name, '\0'))
            return error_set(error, ERROR_BAD_PARAMS, "a name in 'env' is empty, or has '=' or a NUL in it");
        if ((wire_type_of(value) != WIRE_STR && wire_type_of(value) != WIRE_BIN) ||
            has_byte(wire_data(value), '\0'))
            return error_set(error, ERROR_BAD_PARAMS,
                             "the value of %.*s in 'env' must be a string with no NUL",
                             BYTES_FORMAT(bytes_head(name, 64)));
    }
    return true;
}

static bool check_command(const struct request *request, struct error *error)
{
    struct bytes argv = request_param(request, "argv");
    struct bytes environment = request_param(request, "env");
    if (wire_items_of(argv).left == 0)
        return error_set(error, ERROR_BAD_PARAMS, "'argv' must name a command");
    if (has_byte(wire_data(request_param(request, "cwd")), '\0'))
        return error_set(error, ERROR_BAD_PARAMS, "'cwd' cannot hold a NUL character");
    if (environment.size > MAX_COMMAND_SIZE ||
        (argv.size > MAX_COMMAND_SIZE && !request_has_trait(request, METHOD_RUNS_CODE)))
        return error_set(error, ERROR_TOO_LARGE, "'env', and a job's 'argv', can each have up to %d KiB",
                         (int)(MAX_COMMAND_SIZE / KIB));
    return method_check_environment(environment, error);
}

bool method_check_command(struct request *request, struct error *error)
{
    return (check_command(request, error) || error_prefix(error, "%s", request->method->name)) &&
           task_check_params(request, error);
}

void method_describe_command(struct buffer *code, const struct request *request)
{
    buffer_printf(code, "# %s", request->method->name);
    struct bytes word;
    for (struct wire_items argv = wire_items_of(request_param(request, "argv")); wire_next(&argv, &word);) {
        buffer_append(code, " ", 1);
        buffer_append_bytes(code, wire_data(word));
    }
}

void method_exec(struct request *request)
{
    AUTO_BUFFER struct buffer code = {0};
    method_describe_command(&code, request);
    task_start(request, &(struct task){.op = OP_EXEC, .code = buffer_bytes(&code), .done = result_reply});
}

/* Under way or next in line: a caller cannot know which. */
static struct request *first_run(struct session *session)
{
    struct request *request;
    TAILQ_FOREACH (request, &session->requests, session_link)
        if (request_has_trait(request, METHOD_RUNS_CODE | METHOD_CANCELLABLE) && !request->is_cancelled &&
            request->away_from == NULL)
            return request;
    return NULL;
}

static struct request *first_away(const struct tenant_state *owner, struct bytes name)
{
    struct request *request;
    TAILQ_FOREACH (request, &owner->service->requests, link)
        if (request->owner == owner && request->away_from != NULL && bytes_is(name, request->away_from) &&
            !request->is_cancelled)
            return request;
    return NULL;
}

void method_cancel(struct request *request)
{
    struct bytes name = wire_text(request_param(request, "session"));
    if (!session_check_name(name, &request->error)) {
        request_fail_noted(request);
        return;
    }
    struct session *session = session_find(request->owner, name);
    struct request *run = session != NULL ? first_run(session) : NULL;
    if (run == NULL)
        run = first_away(request->owner, name);
    /* A run that was sent after the cancel is not the one that was meant. */
    if (run != NULL && run->serial > request->serial)
        run = NULL;
    if (run != NULL) {
        run->is_cancelled_gently = wire_bool(request_param(request, "interrupt"), false);
        request_cancel(run);
    }
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_bool(&out, "cancelled", run != NULL);
    request_reply(request);
}
