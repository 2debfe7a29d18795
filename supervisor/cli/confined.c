#include "supervisor/cli/confined.h"

#include "supervisor/cli/help.h"
#include "supervisor/cli/print.h"
#include "supervisor/cli/restrict.h"
#include "supervisor/json/json.h"
#include "supervisor/sandbox/requests.h"
#include "supervisor/session/network_config.h"
#include "supervisor/store/store.h"

/* The caller can mend these by calling differently. Anything else is cellkeep's failure or refusal. */
static const enum error_code wrong_calls[] = {
    ERROR_USAGE,           ERROR_BAD_INPUT,          ERROR_BAD_PARAMS,     ERROR_BAD_SESSION_NAME,
    ERROR_UNKNOWN_SESSION, ERROR_UNKNOWN_GENERATION, ERROR_SESSION_EXISTS, ERROR_BAD_REF,
    ERROR_NOT_FOUND,       ERROR_NOT_A_PACKAGE,      ERROR_NOT_SUSPENDED,
};

/* Those that `prepare` made, such as a server's socket. It still listens, so its file cannot be a
 * successor's. */
static void remove_temporary_files(const struct config *config)
{
    for (size_t i = 0; i < config->output_count; i++)
        if (config->outputs[i].kind == OUTPUT_TEMPORARY)
            launcher_remove_file(config->outputs[i].name);
}

static bool run_with_launcher(struct invocation *invocation, struct separation *separation,
                              struct error *error)
{
    bool is_inside_store;
    bool is_restricted =
        restrict_supervisor(&invocation->config, &separation->rights, &is_inside_store, error);
    if (!is_restricted)
        restrict_to_printing(&separation->rights);
    launcher_attach(separation->socket);
    invocation->launcher_ended = separation->ended;
    bool succeeded = is_restricted && network_config_check(&invocation->config, error) &&
                     (!is_inside_store || store_use_working_folder(error)) &&
                     invocation->command->run(invocation, error);
    remove_temporary_files(&invocation->config);
    return succeeded;
}

static bool dispatch(struct invocation *invocation, struct separation *separation, struct error *error)
{
    if (invocation->wants_help)
        return help_print(invocation->command, error);
    if (invocation->wants_version)
        return print_bytes(STDOUT_FILENO,
                           bytes_of_string(invocation->json ? "{\"version\":\"" CELLKEEP_VERSION "\"}\n"
                                                            : "cellkeep " CELLKEEP_VERSION "\n"),
                           error);
    return run_with_launcher(invocation, separation, error);
}

static void release(struct invocation *invocation)
{
    for (size_t i = 0; i < COUNT_OF(invocation->files); i++)
        close_fd(&invocation->files[i]);
    config_free(&invocation->config);
    string_list_free(&invocation->search_paths);
    free(invocation->prepared);
    free(invocation->operands);
    free(invocation->given);
}

static int report_failure(const struct invocation *invocation, const struct error *error)
{
    AUTO_BUFFER struct buffer out = {0};
    struct error ignored;
    bool as_json = invocation->json && !invocation->answered;
    if (as_json) {
        json_from_error(&out, error);
        buffer_printf(&out, "\n");
    }
    if (!as_json || !print_buffer(STDOUT_FILENO, &out, &ignored)) {
        print_note("%s", error->message);
        if (error->code == ERROR_USAGE)
            print_note("see 'cellkeep %s%s--help'",
                       invocation->command != NULL ? invocation->command->name : "",
                       invocation->command != NULL ? " " : "");
    }
    for (size_t i = 0; i < COUNT_OF(wrong_calls); i++)
        if (error->code == wrong_calls[i])
            return STATUS_WRONG_CALL;
    return invocation->status > STATUS_SIGNAL ? invocation->status : STATUS_FAILED;
}

int run_confined(struct invocation *invocation, struct separation *separation, bool has_started,
                 struct error *error)
{
    if (!has_started || separation->launcher == 0)
        restrict_to_printing(&separation->rights);
    bool succeeded = has_started && dispatch(invocation, separation, error);
    release(invocation);
    close_fd(&separation->socket);
    close_fd(&separation->ended);
    if (!launcher_wait(separation, error)) {
        invocation->status = STATUS_FAILED;
        succeeded = false;
    }
    return succeeded ? invocation->status : report_failure(invocation, error);
}
