#include <signal.h>

#include "supervisor/cli/runner.h"
#include "supervisor/front/rpc.h"

/* Seconds that runs get to finish after SIGTERM, and that the client then gets to take its replies. */
#define GRACE 5.0

static const struct command_option option_stdio = {.name = "--stdio",
                                                   .help = "speak on standard input and output"};

static bool serve_stdio(struct runner *runner, void *context, struct error *error)
{
    (void)context;
    bool finished = false;
    struct rpc_setup setup = {
        .loop = runner->loop,
        .service = runner->service,
        .input = STDIN_FILENO,
        .output = STDOUT_FILENO,
        .tenant = runner->invocation->config.tenants,
        .finished = runner_set_finished,
        .context = &finished,
    };
    struct rpc *rpc = rpc_create(&setup, error);
    if (rpc == NULL)
        return false;
    runner_wait(runner, &finished);
    bool saved = runner_stop(runner, runner->signal == SIGTERM ? GRACE : 0, error);
    rpc_end_input(rpc);
    runner_linger(runner, &finished, GRACE);
    rpc_free(rpc);
    return saved;
}

static bool serve(struct invocation *invocation, struct error *error)
{
    if (invocation_value(invocation, &option_stdio) == NULL)
        return error_set(error, ERROR_USAGE, "say where to serve: --stdio");
    invocation->config.one_shot = false;
    return runner_do(invocation, true, serve_stdio, NULL, error);
}

const struct command command_serve = {
    .name = "serve",
    .synopsis = "--stdio",
    .summary = "Serve sessions to programs over msgpack-RPC",
    .details =
        "At the end of its input it finishes the requests that it has, saves every session and exits.\n"
        "SIGTERM gives runs five seconds, and SIGINT none, before they are cancelled.\n\n"
        "Example:\n"
        "  cellkeep serve --stdio --store ./store --venv ./venv --preload numpy\n",
    .uses = USES_STORE | USES_WORKERS | USES_LIMITS,
    .options = (const struct command_option *const[]){&option_stdio, NULL},
    .run = serve,
};
