#include <signal.h>
#include <sys/stat.h>

#include "policy/confine/view.h"
#include "supervisor/api/access.h"
#include "supervisor/api/rpc/reader.h"
#include "supervisor/api/rpc/rpc.h"
#include "supervisor/api/server.h"
#include "supervisor/cli/options.h"
#include "supervisor/cli/print.h"
#include "supervisor/cli/runner.h"
#include "supervisor/config/file.h"

/* Seconds that clients get to take their last replies. */
#define LINGER 5.0

static bool apply_socket(struct invocation *invocation, const char *value, struct error *error)
{
    free(invocation->config.socket);
    return (invocation->config.socket = strdup(value)) != NULL || error_no_memory(error);
}

static const struct command_option option_stdio = {.name = "--stdio",
                                                   .help = "speak on standard input and output"};
static const struct command_option option_socket = {"--socket", "PATH", "listen on a Unix socket",
                                                    .apply = apply_socket};
static const struct command_option option_http = {"--http", "HOST:PORT", "listen for HTTP; port 0 picks one",
                                                  .key = "http"};
static const struct command_option option_config = {
    .name = "--config", .value = "FILE", .help = "profiles, tenants and settings; options override it"};
static const struct command_option option_search_root = {
    .name = "--search-root",
    .value = "DIR",
    .repeats = true,
    .help = "where a listener without tenants lets call and resolve search"};
static const struct command_option option_data_root = {
    .name = "--data-root",
    .value = "DIR",
    .repeats = true,
    .help = "where a listener without tenants lets a session's ro_bind lie"};
static const struct command_option option_no_cgroups = {.name = "--allow-no-cgroups",
                                                        .help = "listen even without a true memory cap"};

static double grace_of(const struct runner *runner)
{
    return runner->signal == SIGTERM ? runner->invocation->config.grace : 0;
}

struct stdio_client {
    bool finished; /* first, for runner_set_finished */
    const struct config *config;
    uid_t uid; /* of whoever started cellkeep */
};

static const struct tenant *identify(void *context, struct bytes params, struct error *error)
{
    const struct stdio_client *client = context;
    struct credential credential = access_read_hello(params, client->uid);
    return access_by_credential(client->config, &credential, error);
}

static bool serve_stdio(struct runner *runner, void *context, struct error *error)
{
    (void)context;
    struct error needs_hello;
    struct stdio_client client = {.config = &runner->invocation->config, .uid = runner->invocation->starter};
    struct rpc_setup setup = {
        .loop = runner->loop,
        .service = runner->service,
        .input = STDIN_FILENO,
        .output = STDOUT_FILENO,
        .tenant = access_by_uid(client.config, client.uid, &needs_hello),
        .identify = identify,
        .finished = runner_set_finished,
        .context = &client,
    };
    struct rpc *rpc = rpc_create(&setup, error);
    if (rpc == NULL)
        return false;
    runner_wait(runner, &client.finished);
    bool saved = runner_stop(runner, grace_of(runner), error);
    rpc_end_input(rpc);
    runner_linger(runner, &client.finished, LINGER);
    rpc_free(rpc);
    return saved;
}

static void reload(void *server)
{
    server_reload(server);
}

static bool serve_clients(struct runner *runner, void *context, struct error *error)
{
    struct server *server = context;
    bool served = runner_try_profiles(runner, error) &&
                  server_start(server, runner->loop, runner->service, error) &&
                  runner_take_hangup(runner, reload, server, error);
    if (served) {
        server_announce(server);
        runner_wait(runner, &(bool){false});
        served = runner_stop(runner, grace_of(runner), error);
        server_drain(server);
        runner_linger(runner, &server->socket_drained, LINGER);
        runner_linger(runner, &server->http_drained, LINGER);
    }
    server_stop(server);
    return served;
}

/* Only as the file is read: a tenant that can write above its root could later put a link there, to anywhere.
 */
static bool resolve_roots(struct string_list *roots, const char *kind, struct error *error)
{
    for (size_t i = 0; i < roots->count; i++) {
        char *real = realpath(roots->items[i], NULL);
        if (real == NULL)
            return error_errno(error, ERROR_USAGE, "cannot use the %s root %s", kind, roots->items[i]);
        free(roots->items[i]);
        roots->items[i] = real;
    }
    return true;
}

static bool settle_roots(struct invocation *invocation, struct error *error)
{
    struct config *config = &invocation->config;
    if (config->has_tenants && (invocation_value(invocation, &option_search_root) != NULL ||
                                invocation_value(invocation, &option_data_root) != NULL))
        return error_set(error, ERROR_USAGE,
                         "with tenants, give each its own search_root or data_root in the file");
    bool is_settled =
        invocation_paths(invocation, &option_search_root, &config->tenants[0]->search_roots, error) &&
        invocation_paths(invocation, &option_data_root, &config->tenants[0]->data_roots, error);
    for (size_t i = 0; is_settled && i < config->tenant_count; i++)
        is_settled = resolve_roots(&config->tenants[i]->search_roots, "search", error) &&
                     resolve_roots(&config->tenants[i]->data_roots, "data", error);
    return is_settled && config_check_secrets_hidden(config, error);
}

/* In the launcher, which has a copy of the invocation. A pipe would hold it up, or read as empty. */
static bool read_again(const struct config *config, struct config *fresh, struct error *error)
{
    struct invocation again = *CONTAINER_OF(config, const struct invocation, config);
    const char *file = invocation_value(&again, &option_config);
    struct stat status;
    if (stat(file, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(error, ERROR_BAD_INPUT, "'%s' is not a regular file", file);
    AUTO_FREE char *real = realpath(file, NULL), *store = realpath(config->store, NULL);
    if (real != NULL && store != NULL && view_is_within(real, store))
        return error_set(error, ERROR_BAD_INPUT,
                         "'%s' is in the store's folder, where the supervisor can write", file);
    bool is_read = config_init(&again.config, error) && again.command->read_config(&again, error) &&
                   options_apply(&again, error) && settle_roots(&again, error);
    *fresh = again.config;
    return is_read &&
           (fresh->has_tenants || !config->has_tenants ||
            error_set(error, ERROR_BAD_INPUT, "'%s' has no tenant, so no client would need a token", file));
}

static bool bind_listeners(struct invocation *invocation, struct error *error)
{
    struct config *config = &invocation->config;
    if (config->socket == NULL && config->http == NULL)
        return error_set(error, ERROR_USAGE,
                         "say where to serve: --stdio, --socket PATH or --http HOST:PORT");
    if (!settle_roots(invocation, error))
        return false;
    config->read_again = invocation_value(invocation, &option_config) != NULL ? read_again : NULL;
    config->require_cgroups =
        !config->allow_no_cgroups && invocation_value(invocation, &option_no_cgroups) == NULL;
    return server_bind(invocation->files, config, error);
}

static bool listens(const struct invocation *invocation)
{
    return invocation_value(invocation, &option_stdio) == NULL;
}

static bool read_config(struct invocation *invocation, struct error *error)
{
    const char *file = invocation_value(invocation, &option_config);
    if (listens(invocation))
        config_file_server_defaults(&invocation->config);
    else if (invocation_value(invocation, &option_socket) != NULL ||
             invocation_value(invocation, &option_http) != NULL)
        return error_set(error, ERROR_USAGE, "--stdio goes with neither --socket nor --http");
    return file == NULL || config_file_read(&invocation->config, file, error);
}

static bool prepare_serve(struct invocation *invocation, struct error *error)
{
    invocation->config.one_shot = false;
    invocation->config.operator_searches_anywhere = !listens(invocation);
    return listens(invocation) ? bind_listeners(invocation, error) : settle_roots(invocation, error);
}

/* An error with no id, from which the client learns the code as well as the text. */
static void refuse_client(const struct error *error)
{
    AUTO_BUFFER struct buffer reply = {0};
    struct error unheard;
    wire_put_array(&reply, 4);
    wire_put_int(&reply, RPC_RESPONSE);
    wire_put_nil(&reply);
    wire_put_error(&reply, error);
    wire_put_nil(&reply);
    (void)!print_buffer(STDOUT_FILENO, &reply, &unheard);
}

static bool serve(struct invocation *invocation, struct error *error)
{
    if (listens(invocation)) {
        struct server server = server_on(invocation->files, &invocation->config);
        bool served = runner_do(invocation, serve_clients, &server, error);
        server_close(&server);
        return served;
    }
    if (runner_do(invocation, serve_stdio, NULL, error))
        return true;
    if (error->code == ERROR_ISOLATION)
        refuse_client(error);
    return false;
}

const struct command command_serve = {
    .name = "serve",
    .synopsis = "(--stdio | --socket PATH | --http HOST:PORT) [--config FILE]",
    .summary = "Serve sessions to programs, over msgpack-RPC or HTTP",
    .details =
        "--socket and --http go together. Without tenants in a --config file, the socket is private and\n"
        "HTTP is on loopback only. A listener's limits are the most that a request can ask for.\n\n"
        "At the end of standard input, or at a signal, it saves every session and exits. SIGTERM gives\n"
        "runs five seconds, and SIGINT none, before they are cancelled. A listener takes SIGHUP to mean\n"
        "that it should read its --config file again.\n\n"
        "Examples:\n"
        "  cellkeep serve --stdio --store ./store --venv ./venv --preload numpy\n"
        "  cellkeep serve --http 127.0.0.1:8080\n",
    .uses = USES_STORE | USES_WORKERS | USES_LIMITS,
    .options = (const struct command_option *const[]){&option_stdio, &option_socket, &option_http,
                                                      &option_config, &option_search_root, &option_data_root,
                                                      &option_no_cgroups, &option_exact, &option_reuse, NULL},
    .read_config = read_config,
    .prepare = prepare_serve,
    .run = serve,
};
