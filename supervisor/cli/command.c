/* The start of every command, which has the operator's privileges. confined.c has the rest. */
#include "supervisor/cli/command.h"

#include <ctype.h>
#include <stdio.h>

#include "policy/confine/privileges.h"
#include "supervisor/cli/confined.h"
#include "supervisor/cli/execute.h"
#include "supervisor/cli/options.h"
#include "supervisor/grading/cores.h"

/* In the order of the help. */
/* clang-format off */
const struct command *const commands[] = {
    &command_run,
    &command_exec,
    &command_call,
    &command_resume,
    &command_resolve,
    &command_sessions,
    &command_info,
    &command_history,
    &command_vars,
    &command_fork,
    &command_rewind,
    &command_diff,
    &command_merge,
    &command_pin,
    &command_export,
    &command_import,
    &command_rm,
    &command_usage,
    &command_grade,
    &command_test,
    &command_serve,
    &command_mcp,
    &command_doctor,
    NULL,
};
/* clang-format on */

/* A negative number is an operand, so that its error is about the number. */
static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] != '\0' && !isdigit((unsigned char)word[1]);
}

/* Splits "--name=value" and "-cvalue". `*value` is NULL if the word holds none. */
static struct bytes option_name(const char *word, const char **value)
{
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(word, "=") : 2;
    *value = word[length] == '\0' ? NULL : word + length + is_long;
    return bytes_is(bytes_of(word, length), "-h") && *value == NULL ? bytes_of_string("--help")
                                                                    : bytes_of(word, length);
}

static const struct command_option *find_own_option(const struct command *command, struct bytes name)
{
    for (size_t i = 0; command->options != NULL && command->options[i] != NULL; i++)
        if (bytes_is(name, command->options[i]->name))
            return command->options[i];
    return NULL;
}

/* Without a command, any command's option will do: it is enough to tell whether a value follows. */
static const struct command_option *find_option(const struct command *command, struct bytes name)
{
    const struct command_option *option = command != NULL ? find_own_option(command, name) : NULL;
    for (size_t i = 0; option == NULL && common_options[i].option != NULL; i++)
        if (bytes_is(name, common_options[i].option->name))
            option = common_options[i].option;
    for (size_t i = 0; option == NULL && command == NULL && commands[i] != NULL; i++)
        option = find_own_option(commands[i], name);
    return option;
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; commands[i] != NULL; i++)
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    return NULL;
}

/* Reads the option at `**cursor`, and leaves the cursor on its last word. */
static bool read_option(struct invocation *invocation, char *const **cursor, struct error *error)
{
    const char *word = **cursor;
    const char *value;
    struct bytes name = option_name(word, &value);
    const struct command_option *option = find_option(invocation->command, name);
    if (option == NULL)
        return error_set(error, ERROR_USAGE, "unknown option '%.*s'",
                         BYTES_FORMAT(word[1] == '-' ? name : bytes_of_string(word)));
    if (option->value == NULL && value != NULL)
        return error_set(error, ERROR_USAGE, "%s takes no value", option->name);
    if (option->value != NULL && value == NULL && (*cursor)[1] == NULL)
        return error_set(error, ERROR_USAGE, "%s needs a value: %s", option->name, option->value);
    if (value == NULL)
        value = option->value != NULL ? *++*cursor : "";
    if (option->value != NULL && !option->repeats && invocation_value(invocation, option) != NULL)
        return error_set(error, ERROR_USAGE, "%s is given twice", option->name);
    invocation->given[invocation->given_count++] = (struct given_option){option, value};
    return true;
}

/* Goes on after a mistake, since a later --json decides how the first one is told. */
static bool read_words(struct invocation *invocation, char *const *words, struct error *error)
{
    struct error later;
    bool options_ended = false;
    bool correct = true;
    invocation->operand_count = invocation->given_count = 0;
    for (; *words != NULL; words++) {
        if (options_ended || !is_option(*words))
            invocation->operands[invocation->operand_count++] = *words;
        else if (strcmp(*words, "--") == 0)
            options_ended = true;
        else if (!read_option(invocation, &words, correct ? error : &later))
            correct = false;
    }
    invocation->json = invocation_value(invocation, &option_json) != NULL;
    invocation->wants_version = invocation_value(invocation, &option_version) != NULL;
    return correct;
}

static void drop_first_operand(struct invocation *invocation)
{
    invocation->operand_count--;
    memmove(invocation->operands, invocation->operands + 1, invocation->operand_count * sizeof(char *));
}

/* Options may come before the command's name, so one reading finds the command, and another its options. */
static bool parse(struct invocation *invocation, char *const *words, struct error *error)
{
    bool correct = read_words(invocation, words, error);
    size_t name_at = invocation->operand_count > 0 && strcmp(invocation->operands[0], "help") == 0 ? 1 : 0;
    invocation->wants_help = name_at > 0 || invocation_value(invocation, &option_help) != NULL;
    if (invocation->operand_count == name_at)
        return correct;
    invocation->command = find_command(invocation->operands[name_at]);
    if (invocation->command == NULL)
        return correct &&
               error_set(error, ERROR_USAGE, "unknown command '%s'", invocation->operands[name_at]);
    if (invocation->wants_help)
        return true;
    if (!read_words(invocation, words, error))
        return false;
    drop_first_operand(invocation);
    return true;
}

static bool check_operands(const struct invocation *invocation, struct error *error)
{
    const struct command *command = invocation->command;
    if (command == NULL)
        return error_set(error, ERROR_USAGE, "no command was given");
    if (invocation->operand_count > command->max_operands)
        return error_set(error, ERROR_USAGE, "unexpected operand '%s'",
                         invocation->operands[command->max_operands]);
    if (invocation->operand_count < command->min_operands)
        return error_set(error, ERROR_USAGE, "an operand is missing from: cellkeep %s %s", command->name,
                         command->synopsis);
    return true;
}

static bool prepare_command(struct invocation *invocation, struct error *error)
{
    const struct command *command = invocation->command;
    struct config *config = &invocation->config;
    invocation->uses_store = command->uses & USES_STORE_FOR_SESSION
                                 ? invocation_value(invocation, &option_session) != NULL
                                 : command->uses & USES_STORE;
    if ((command->read_config != NULL && !command->read_config(invocation, error)) ||
        !options_apply(invocation, error))
        return false;
    if (command->prepare != NULL && !command->prepare(invocation, error))
        return false;
    for (size_t i = 0; i < invocation->search_paths.count; i++) {
        AUTO_FREE char *real = realpath(invocation->search_paths.items[i], NULL);
        if (real != NULL && !string_list_add(&config->tenants[0]->search_roots, bytes_of_string(real), error))
            return false;
    }
    if (!options_default_store(config, error) && (invocation->uses_store || error->code == ERROR_NO_MEMORY))
        return false;
    if (!invocation->uses_store)
        config->unused_store = take_pointer(&config->store);
    cores_read_quota();
    return true;
}

/* Unless help or the version is all that is wanted, success leaves a launcher, and no privilege here. */
static bool start(struct invocation *invocation, char *const *words, struct separation *separation,
                  struct error *error)
{
    if (invocation->operands == NULL || invocation->given == NULL)
        return error_no_memory(error);
    if (!config_init(&invocation->config, error) || !parse(invocation, words, error))
        return false;
    return invocation->wants_help || invocation->wants_version ||
           (check_operands(invocation, error) && prepare_command(invocation, error) &&
            launcher_separate(separation, &invocation->config, error));
}

/*
 * No command will run. What is left is to print the help, the version or an error, which takes no privilege.
 * A layer that the host refuses is passed over, since that refusal may be the very error to print.
 */
static void confine_without_command(const struct config *config)
{
    for (size_t i = 0; i < config->output_count; i++)
        if (config->outputs[i].kind == OUTPUT_TEMPORARY)
            remove(config->outputs[i].path);
    struct error refusal;
    (void)!privileges_drop(&refusal);
}

int command_line_run(size_t count, char *const *words)
{
    struct invocation invocation = {.operands = calloc(count + 1, sizeof *invocation.operands),
                                    .given = calloc(count + 1, sizeof *invocation.given),
                                    .starter = geteuid(),
                                    .generation = -1,
                                    .files = {-1, -1, -1}};
    struct separation separation = {.socket = -1, .ended = -1, .rights.ruleset = -1};
    struct error error;
    bool has_started = start(&invocation, words, &separation, &error);
    if (!has_started || separation.launcher == 0)
        confine_without_command(&invocation.config);
    return run_confined(&invocation, &separation, has_started, &error);
}

const char *invocation_value(const struct invocation *invocation, const struct command_option *option)
{
    for (size_t i = invocation->given_count; i-- > 0;)
        if (invocation->given[i].option == option)
            return invocation->given[i].value;
    return NULL;
}

bool invocation_values(const struct invocation *invocation, const struct command_option *option,
                       struct string_list *list, struct error *error)
{
    for (size_t i = 0; i < invocation->given_count; i++)
        if (invocation->given[i].option == option &&
            !string_list_add(list, bytes_of_string(invocation->given[i].value), error))
            return false;
    return true;
}

bool invocation_paths(const struct invocation *invocation, const struct command_option *option,
                      struct string_list *list, struct error *error)
{
    for (size_t i = 0; i < invocation->given_count; i++) {
        if (invocation->given[i].option != option)
            continue;
        AUTO_FREE char *path = options_absolute_path(invocation->given[i].value, error);
        if (path == NULL)
            return error_prefix(error, "%s", option->name);
        if (!string_list_add(list, bytes_of_string(path), error))
            return false;
    }
    return true;
}
