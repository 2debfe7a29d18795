#include "supervisor/cli/help.h"

#include "supervisor/cli/options.h"
#include "supervisor/cli/print.h"

enum {
    OPTION_WIDTH = 21
};

static void describe_program(struct buffer *out)
{
    buffer_printf(out, "usage: cellkeep COMMAND [OPTION]...\n\n"
                       "Runs untrusted Python in confined sessions that outlive their process.\n\n"
                       "Commands:\n");
    for (size_t i = 0; commands[i] != NULL; i++)
        buffer_printf(out, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    buffer_printf(out,
                  "\nExample:\n"
                  "  cellkeep run --session demo -c 'x = 21'\n"
                  "  cellkeep run --session demo -c 'x * 2'\n\n"
                  "'cellkeep COMMAND --help' describes a command. 'cellkeep --version' shows the version.\n");
}

static void describe_option(struct buffer *out, const struct command_option *option)
{
    int width = OPTION_WIDTH - (int)strlen(option->name);
    buffer_printf(out, "  %s %-*s %s%s\n", option->name, width, option->value != NULL ? option->value : "",
                  option->help, option->repeats ? "; may repeat" : "");
}

static void describe_command(struct buffer *out, const struct command *command)
{
    buffer_printf(out, "usage: cellkeep %s %s%s[OPTION]...\n\n%s.\n\n%s\nOptions:\n", command->name,
                  command->synopsis, command->synopsis[0] != '\0' ? " " : "", command->summary,
                  command->details);
    for (size_t i = 0; command->options != NULL && command->options[i] != NULL; i++)
        describe_option(out, command->options[i]);
    for (const struct common_option *common = common_options; common->option != NULL; common++)
        if ((common->use == 0 || (common->use & command->uses) != 0) && common->option != &option_version)
            describe_option(out, common->option);
}

bool help_print(const struct command *command, struct error *error)
{
    AUTO_BUFFER struct buffer out = {0};
    if (command != NULL)
        describe_command(&out, command);
    else
        describe_program(&out);
    return print_buffer(STDOUT_FILENO, &out, error);
}
