#ifndef SUPERVISOR_CLI_HELP_H
#define SUPERVISOR_CLI_HELP_H

#include "supervisor/cli/command.h"

/* Prints a command's help, or the program's for NULL. */
MUST_CHECK bool help_print(const struct command *command, struct error *error);

#endif
