#include "supervisor/api/mcp/mcp.h"

#include <inttypes.h>
#include <stdio.h>

#include "policy/common/random.h"
#include "supervisor/cli/options.h"
#include "supervisor/cli/runner.h"

/* A model pays for every byte that it is shown. */
#define DEFAULT_OUTPUT (32 * KIB)
/* Seconds that the client gets to take its last replies. */
#define LINGER 1.0

static const struct command_option option_default_session = {
    .name = "--session", .value = "NAME", .help = "the default session (default: a new one at each start)"};

static void set_defaults(struct config *config)
{
    config->one_shot = false;
    config->ready_workers = 1;
    config->profiles[0]->limits.output = DEFAULT_OUTPUT;
}

static bool serve_mcp(struct runner *runner, void *session, struct error *error)
{
    bool finished = false;
    struct mcp_setup setup = {
        .loop = runner->loop,
        .service = runner->service,
        .input = STDIN_FILENO,
        .output = STDOUT_FILENO,
        .tenant = runner->invocation->config.tenants[0],
        .session = session,
        .finished = runner_set_finished,
        .context = &finished,
    };
    struct mcp *mcp = mcp_create(&setup, error);
    if (mcp == NULL)
        return false;
    runner_wait(runner, &finished);
    /* A client that sends a signal has already waited, and will kill us next. */
    bool saved = runner_stop(runner, 0, error);
    mcp_end_input(mcp);
    runner_linger(runner, &finished, LINGER);
    mcp_free(mcp);
    return saved;
}

static bool run_mcp(struct invocation *invocation, struct error *error)
{
    /* With a fixed name, one conversation's state would reach the next, and two servers would contend. */
    char made_up[32];
    snprintf(made_up, sizeof made_up, "mcp-%010" PRIx64, random_bits() >> 24);
    const char *given = invocation_value(invocation, &option_default_session);
    const char *name = given != NULL ? given : made_up;
    return session_check_name(bytes_of_string(name), error) &&
           runner_do(invocation, serve_mcp, (void *)name, error);
}

const struct command command_mcp = {
    .name = "mcp",
    .synopsis = "",
    .summary = "Serve sessions to a model over the Model Context Protocol",
    .details = "Speaks on standard input and output. Its tools run code and commands, read and write\n"
               "workspace files, list variables, show history, and create, fork and rewind sessions.\n"
               "The model can use every session in the store, so give it a store of its own.\n\n"
               "Example, in an MCP client's settings:\n"
               "  {\"command\": \"cellkeep\", \"args\": [\"mcp\", \"--store\", \"/home/me/agent-store\"]}\n",
    .uses = USES_STORE | USES_WORKERS | USES_LIMITS,
    .options = (const struct command_option *const[]){&option_default_session, &option_exact, NULL},
    .set_defaults = set_defaults,
    .run = run_mcp,
};
