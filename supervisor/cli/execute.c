#include "supervisor/cli/execute.h"

#include <signal.h>

#include "policy/wire.h"
#include "supervisor/cli/print.h"
#include "supervisor/cli/runner.h"
#include "supervisor/front/result.h"

const struct command_option option_session = {
    .name = "--session",
    .value = "NAME",
    .help = "create or resume this session; without it nothing is kept"};

struct buffer *execution_field(struct execution *execution, const char *key)
{
    execution->field_count++;
    wire_put_string(&execution->fields, key);
    return &execution->fields;
}

void execution_free(struct execution *execution)
{
    buffer_free(&execution->fields);
}

static int exit_status(struct bytes result, int interrupting_signal)
{
    struct bytes status = wire_text(wire_get(result, "status"));
    int64_t exit_code = wire_int(wire_get(result, "exit_code"), 0) & 0xff;
    int64_t fatal_signal = wire_int(wire_get(result, "signal"), 0) & 0x7f;
    if (bytes_is(status, "ok"))
        return 0;
    if (bytes_is(status, "exit"))
        return (int)exit_code;
    if (bytes_is(status, "timeout"))
        return STATUS_TIMEOUT;
    if (bytes_is(status, "cancelled"))
        return STATUS_SIGNAL + (interrupting_signal != 0 ? interrupting_signal : SIGPIPE);
    if (fatal_signal != 0 || bytes_is(status, "memory"))
        return STATUS_SIGNAL + (fatal_signal != 0 ? (int)fatal_signal : SIGKILL);
    /* A worker that ended by itself has lost the run's changes, so even its 0 is no success. */
    return exit_code != 0 ? (int)exit_code : STATUS_EXCEPTION;
}

static bool show_output(struct bytes params, struct error *error)
{
    bool is_stderr = bytes_is(wire_text(wire_get(params, "stream")), "stderr");
    return print_bytes(is_stderr ? STDERR_FILENO : STDOUT_FILENO, wire_data(wire_get(params, "data")), error);
}

static bool print_line(int fd, struct bytes text, struct error *error)
{
    AUTO_BUFFER struct buffer line = {0};
    buffer_append_bytes(&line, text);
    if (text.size > 0 && text.data[text.size - 1] != '\n')
        buffer_append(&line, "\n", 1);
    return print_buffer(fd, &line, error);
}

static bool show_result(struct bytes result, bool is_kept, struct error *error)
{
    AUTO_BUFFER struct buffer traceback = {0};
    result_describe_error(&traceback, result);
    bool shown = print_line(STDOUT_FILENO, result_echo(result), error) &&
                 print_line(STDERR_FILENO, buffer_bytes(&traceback), error);

    AUTO_BUFFER struct buffer ending = {0};
    result_describe_ending(&ending, result, is_kept);
    if (ending.size > 0)
        print_note("%.*s", BYTES_FORMAT(buffer_bytes(&ending)));
    if (wire_bool(wire_get(result, "truncated"), false))
        print_note("the output passed its limit and was truncated; --limit output=8M raises that");
    print_losses(result);
    return shown;
}

static bool execute(struct runner *runner, void *context, struct error *error)
{
    struct execution *execution = context;
    struct invocation *invocation = runner->invocation;
    const char *name = invocation_value(invocation, &option_session);
    AUTO_BUFFER struct buffer params = {0};
    AUTO_BUFFER struct buffer opened = {0};
    wire_put_map(&params, 2);
    wire_field_string(&params, "session", name);
    wire_field_bool(&params, "temporary", name == NULL);
    if (!runner_ask(runner, "open", &params, &opened, error))
        return false;

    AUTO_BUFFER struct buffer reply = {0};
    buffer_clear(&params);
    wire_put_map(&params, 2 + execution->field_count);
    wire_field_value(&params, "session", wire_get(buffer_bytes(&opened), "session"));
    wire_field_bool(&params, "stream", !invocation->json);
    buffer_append_bytes(&params, buffer_bytes(&execution->fields));
    runner->show_output = show_output;
    if (!runner_ask(runner, execution->method, &params, &reply, error)) {
        print_losses(buffer_bytes(&opened));
        return false;
    }

    AUTO_BUFFER struct buffer merged = {0};
    result_merge_losses(&merged, buffer_bytes(&reply), buffer_bytes(&opened), execution->warning);
    if (merged.failed)
        return error_no_memory(error);
    struct bytes result = buffer_bytes(&merged);
    invocation->status = exit_status(result, runner->signal);
    if (invocation->json)
        return print_json(invocation, result, error);
    if (!show_result(result, name != NULL, error))
        return false;
    if (runner->output_failed)
        *error = runner->output_failure;
    return !runner->output_failed;
}

bool execution_run(struct execution *execution, struct invocation *invocation, struct error *error)
{
    if (execution->fields.failed)
        return error_no_memory(error);
    return runner_do(invocation, invocation_value(invocation, &option_session) != NULL, execute, execution,
                     error);
}
