/* What every command does once it has given up its privileges. */
#ifndef SUPERVISOR_CLI_CONFINED_H
#define SUPERVISOR_CLI_CONFINED_H

#include "supervisor/cli/command.h"
#include "supervisor/launcher/launcher.h"

/*
 * First adds Landlock and seccomp. Then runs the command, or prints the help or the version; or, unless
 * `has_started`, reports `error`. Frees all that the invocation holds, waits for the launcher if there is
 * one, and returns the exit status.
 */
int run_confined(struct invocation *invocation, struct separation *separation, bool has_started,
                 struct error *error);

#endif
