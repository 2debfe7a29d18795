/* The commands that are one request about stored sessions. */
#include "policy/protocol/wire.h"
#include "supervisor/cli/options.h"
#include "supervisor/cli/print.h"
#include "supervisor/cli/runner.h"
#include "supervisor/json/json.h"

struct query {
    const char *method;
    const char *session, *new_session; /* each may be NULL */
    /* What people see: the table of this field, or else where the session now stands, or else nothing. */
    const char *rows;
    const struct print_column *columns;
    bool shows_generation;
    bool shows_fields; /* of the whole reply, one on each line */
};

static void put_fields(struct buffer *out, struct bytes result)
{
    struct wire_items items = wire_items_of(result);
    for (struct bytes key, value; wire_next_pair(&items, &key, &value);) {
        buffer_printf(out, "%-18.*s ", BYTES_FORMAT(wire_text(key)));
        json_from_wire(out, value);
        buffer_printf(out, "\n");
    }
}

static bool show(struct invocation *invocation, const struct query *query, struct bytes result,
                 struct error *error)
{
    if (invocation->json)
        return print_json(invocation, result, error);
    AUTO_BUFFER struct buffer out = {0};
    if (query->rows != NULL)
        print_table(&out, query->columns, wire_get(result, query->rows));
    if (query->shows_fields)
        put_fields(&out, result);
    bool printed =
        query->shows_generation ? print_generation(result, error) : print_buffer(STDOUT_FILENO, &out, error);
    if (wire_bool(wire_get(result, "truncated"), false))
        print_note("the list is truncated: the session has more %s than a snapshot lists", query->rows);
    if (strcmp(query->method, "usage") == 0 && wire_int(wire_get(result, "requests"), 0) == 0)
        print_note("this store has counted no request of the tenant '%s'",
                   invocation->config.tenants[0]->name);
    print_losses(result);
    return printed;
}

static bool run_query(struct invocation *invocation, struct query query, struct error *error)
{
    AUTO_BUFFER struct buffer params = {0};
    struct wire_map map = wire_begin_map(&params);
    if (query.session != NULL)
        wire_add_string(&map, "session", query.session);
    if (query.new_session != NULL)
        wire_add_string(&map, "new", query.new_session);
    if (invocation->generation >= 0)
        wire_add_int(&map, "generation", invocation->generation);
    AUTO_BUFFER struct buffer reply = {0};
    return runner_ask_once(invocation, query.method, &params, &reply, error) &&
           show(invocation, &query, buffer_bytes(&reply), error);
}

static bool list_sessions(struct invocation *invocation, struct error *error)
{
    static const struct print_column columns[] = {
        {"SESSION", "session", print_cell_text},
        {"GENERATION", "generation", print_cell_number},
        {"SIZE", "size", print_cell_size},
        {"UPDATED", "updated", print_cell_time},
        {NULL, NULL, NULL},
    };
    return run_query(invocation, (struct query){.method = "sessions", .rows = "sessions", .columns = columns},
                     error);
}

static bool describe_session(struct invocation *invocation, struct error *error)
{
    return run_query(
        invocation,
        (struct query){.method = "info", .session = invocation->operands[0], .shows_fields = true}, error);
}

static const struct command_option option_tenant = {
    .name = "--tenant", .value = "NAME", .help = "a server's tenant (default: default)"};

static bool show_usage(struct invocation *invocation, struct error *error)
{
    const char *name = invocation_value(invocation, &option_tenant);
    struct tenant *tenant = invocation->config.tenants[0];
    if (name != NULL) {
        free(tenant->name);
        if ((tenant->name = strdup(name)) == NULL)
            return error_no_memory(error);
    }
    return run_query(invocation, (struct query){.method = "usage", .shows_fields = true}, error);
}

static void print_cell_pin(struct buffer *out, struct bytes value)
{
    buffer_printf(out, "%s", wire_bool(value, false) ? "yes" : "");
}

static bool list_history(struct invocation *invocation, struct error *error)
{
    static const struct print_column columns[] = {
        {"GENERATION", "generation", print_cell_number},
        {"TIME", "time", print_cell_time},
        {"STATUS", "status", print_cell_text},
        {"SIZE", "size", print_cell_size},
        {"PINNED", "pinned", print_cell_pin},
        {"CODE", "code", print_cell_excerpt},
        {NULL, NULL, NULL},
    };
    struct query query = {
        .method = "history", .session = invocation->operands[0], .rows = "generations", .columns = columns};
    return run_query(invocation, query, error);
}

static bool list_variables(struct invocation *invocation, struct error *error)
{
    static const struct print_column columns[] = {
        {"NAME", "name", print_cell_text},
        {"TYPE", "type", print_cell_text},
        {"SIZE", "size", print_cell_size},
        {"PREVIEW", "preview", print_cell_excerpt},
        {NULL, NULL, NULL},
    };
    struct query query = {
        .method = "vars", .session = invocation->operands[0], .rows = "variables", .columns = columns};
    return run_query(invocation, query, error);
}

static bool fork_session(struct invocation *invocation, struct error *error)
{
    struct query query = {.method = "fork",
                          .session = invocation->operands[0],
                          .new_session = invocation->operands[1],
                          .shows_generation = true};
    return run_query(invocation, query, error);
}

static bool prepare_rewind(struct invocation *invocation, struct error *error)
{
    return option_generation.apply(invocation, invocation->operands[1], error);
}

static bool rewind_session(struct invocation *invocation, struct error *error)
{
    struct query query = {.method = "rewind", .session = invocation->operands[0], .shows_generation = true};
    return run_query(invocation, query, error);
}

static bool remove_session(struct invocation *invocation, struct error *error)
{
    return run_query(invocation, (struct query){.method = "delete", .session = invocation->operands[0]},
                     error);
}

const struct command command_sessions = {
    .name = "sessions",
    .synopsis = "",
    .summary = "List the stored sessions",
    .details = "Example:\n"
               "  cellkeep sessions --store ./store\n",
    .uses = USES_STORE,
    .run = list_sessions,
};

const struct command command_info = {
    .name = "info",
    .synopsis = "NAME",
    .summary = "Show a session's settings, labels, parent and size",
    .details = "Example:\n"
               "  cellkeep info demo\n",
    .min_operands = 1,
    .max_operands = 1,
    .uses = USES_STORE,
    .run = describe_session,
};

const struct command command_usage = {
    .name = "usage",
    .synopsis = "[--tenant NAME]",
    .summary = "Show the CPU time, requests and storage that a tenant has used",
    .details = "It reads the store, so it also works for a tenant that has been removed.\n\n"
               "Example:\n"
               "  cellkeep usage --store /var/lib/cellkeep --tenant acme\n",
    .uses = USES_STORE,
    .options = (const struct command_option *const[]){&option_tenant, NULL},
    .run = show_usage,
};

const struct command command_history = {
    .name = "history",
    .synopsis = "NAME",
    .summary = "List a session's generations, with the code that made each",
    .details = "The table shortens long code; --json has all that was kept.\n\n"
               "Example:\n"
               "  cellkeep history demo\n",
    .min_operands = 1,
    .max_operands = 1,
    .uses = USES_STORE,
    .run = list_history,
};

const struct command command_vars = {
    .name = "vars",
    .synopsis = "NAME",
    .summary = "List a session's variables, without running anything",
    .details = "Example:\n"
               "  cellkeep vars demo --generation 2\n",
    .min_operands = 1,
    .max_operands = 1,
    .uses = USES_STORE,
    .options = (const struct command_option *const[]){&option_generation, NULL},
    .run = list_variables,
};

const struct command command_fork = {
    .name = "fork",
    .synopsis = "NAME NEW",
    .summary = "Copy a session under a new name",
    .details = "The two share their stored data, and from then on change apart.\n\n"
               "Example:\n"
               "  cellkeep fork demo trial --generation 2\n",
    .min_operands = 2,
    .max_operands = 2,
    .uses = USES_STORE | USES_WORKERS,
    .options = (const struct command_option *const[]){&option_generation, NULL},
    .run = fork_session,
};

const struct command command_rewind = {
    .name = "rewind",
    .synopsis = "NAME N",
    .summary = "Take a session back to generation N",
    .details = "This adds a generation and erases none, so another rewind undoes it.\n\n"
               "Example:\n"
               "  cellkeep rewind demo 1\n",
    .min_operands = 2,
    .max_operands = 2,
    .uses = USES_STORE | USES_WORKERS,
    .prepare = prepare_rewind,
    .run = rewind_session,
};

const struct command command_rm = {
    .name = "rm",
    .synopsis = "NAME",
    .summary = "Erase a session and its history",
    .details = "Its forks stay whole.\n\n"
               "Example:\n"
               "  cellkeep rm demo\n",
    .min_operands = 1,
    .max_operands = 1,
    .uses = USES_STORE,
    .run = remove_session,
};
