/*
 * The command line is two kinds of table. To add a command, define a `struct command` beside its code,
 * declare it below and list it in command.c. To add an option, list it in its command's `options`.
 */
#ifndef SUPERVISOR_CLI_COMMAND_H
#define SUPERVISOR_CLI_COMMAND_H

#include "supervisor/config/config.h"

enum {
    STATUS_EXCEPTION = 1,
    STATUS_WRONG_CALL = 2,
    STATUS_SUSPENDED = 75, /* EX_TEMPFAIL */
    STATUS_TIMEOUT = 124,
    STATUS_FAILED = 125,
    STATUS_SIGNAL = 128 /* plus the signal */
};

struct invocation;

struct command_option {
    const char *name;  /* with its dashes */
    const char *value; /* what help calls its value, or NULL for a flag */
    const char *help;
    bool repeats; /* otherwise a second use is an error */
    /* Either takes effect before the command runs. With neither, the command uses invocation_value. */
    bool (*apply)(struct invocation *invocation, const char *value, struct error *error);
    const char *key; /* of the configuration file, which the option overrides */
};

/* Every command accepts the common options. These say which of them its help lists. */
enum command_uses {
    USES_STORE = 1,
    USES_WORKERS = 2,
    USES_LIMITS = 4,
    USES_STORE_FOR_SESSION = 8 /* beside USES_STORE: without --session, nothing is kept */
};

struct command {
    const char *name;
    const char *synopsis; /* what follows the name */
    const char *summary;  /* one line */
    const char *details;  /* ends with an example */
    size_t min_operands, max_operands;
    unsigned uses;
    /* Ends with NULL, and may be NULL. One of these hides a common option of the same name. */
    const struct command_option *const *options;
    /* Each changes the configuration before the options do, and may be NULL. */
    bool (*read_config)(struct invocation *invocation, struct error *error);
    void (*set_defaults)(struct config *config);
    /*
     * Runs with the operator's privileges, before the launcher is forked and a store's folder is made. It
     * completes the configuration, opens files, and refuses a call that is plainly wrong. It reads no input,
     * prints nothing, and leaves to `run` all that it can. May be NULL.
     */
    bool (*prepare)(struct invocation *invocation, struct error *error);
    /* Runs confined. A failure of either is printed for the command, and its code decides the exit status. */
    bool (*run)(struct invocation *invocation, struct error *error);
};

struct given_option {
    const struct command_option *option;
    const char *value; /* "" for a flag */
};

/* What only `prepare` can be sure to see, and `run` warns of. */
enum invocation_finding {
    FOUND_TESTS_EXPOSED = 1,
    FOUND_CONFTEST = 2, /* these two lie beside the one file that --tests names */
    FOUND_INIT = 4
};

struct invocation {
    const struct command *command;
    /* The common options, applied. `one_shot` is set. `store` is NULL in `run` if nothing is to be kept. */
    struct config config;
    bool uses_store; /* as the command's `uses` says, unless `prepare` changes it */
    /* What `prepare` leaves for `run`. */
    int files[3];                    /* or -1; closed afterwards */
    struct string_list search_paths; /* the launcher will show a worker these */
    unsigned findings;
    void *prepared;                 /* or NULL; given to free afterwards */
    uid_t starter;                  /* who started cellkeep; the supervisor may have become another */
    int launcher_ended;             /* as in struct separation */
    int64_t generation;             /* that the command names; or -1 */
    bool wants_help, wants_version; /* in place of running the command */
    bool json;
    bool answered; /* standard output has its JSON object, so a later failure goes to standard error */
    int status;    /* to exit with, if the command does not fail */
    const char **operands;
    size_t operand_count;
    struct given_option *given;
    size_t given_count;
};

/* The `count` words follow the program's name, and NULL follows them. Returns the exit status. */
int command_line_run(size_t count, char *const *words);

/* The option's last value, "" for a flag, or NULL if it was not given. */
const char *invocation_value(const struct invocation *invocation, const struct command_option *option);
/* Each adds every value of the option to `list`: as it was given, or as an absolute path. */
MUST_CHECK bool invocation_values(const struct invocation *invocation, const struct command_option *option,
                                  struct string_list *list, struct error *error);
MUST_CHECK bool invocation_paths(const struct invocation *invocation, const struct command_option *option,
                                 struct string_list *list, struct error *error);

/* Ends with NULL. */
extern const struct command *const commands[];

extern const struct command command_run, command_exec, command_call, command_resume, command_resolve;
extern const struct command command_sessions, command_info, command_usage, command_history, command_vars;
extern const struct command command_fork, command_rewind, command_rm;
extern const struct command command_diff, command_merge, command_pin;
extern const struct command command_export, command_import;
extern const struct command command_grade, command_test;
extern const struct command command_serve, command_mcp, command_doctor;

#endif
