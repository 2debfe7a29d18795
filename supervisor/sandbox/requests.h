/* The supervisor's end of its socket to the launcher. A process has one launcher, and any thread may ask. */
#ifndef SUPERVISOR_SANDBOX_REQUESTS_H
#define SUPERVISOR_SANDBOX_REQUESTS_H

#include <limits.h>

#include "supervisor/config/config.h"

/* Borrows the socket that launcher_separate gave, for all later requests. */
void launcher_attach(int socket);

/*
 * Finds the real path of a search path, if the tenant may search it, or with `is_data` show it to a session.
 * Leaves `real` empty if an operator's path leads to no folder or file. On a network mount it can wait
 * without end, and holds up only its thread.
 */
MUST_CHECK bool launcher_locate(const struct tenant *tenant, bool is_data, const char *named,
                                char real[PATH_MAX], struct error *error);

/* Once the launcher is open. Ends the last proxy, and returns the socket of a new one, or -1. */
MUST_CHECK int launcher_start_proxy(struct error *error);

/* Once the launcher is open. It reads the configuration again, and `fresh` is filled as by config_unpack. */
MUST_CHECK bool launcher_read_config(struct config *fresh, const struct config *current, struct error *error);
/* Puts that in force in the launcher, or undoes that. */
MUST_CHECK bool launcher_swap_config(bool *is_proxy_outdated, struct error *error);

/* Each takes the name of one of the configuration's outputs. The first returns a descriptor, or -1. */
MUST_CHECK int launcher_open_file(const char *name, struct error *error);
/* Gives the file that was last opened its name. */
MUST_CHECK bool launcher_commit_file(const char *name, struct error *error);
/* Removes a journal or a temporary file, and of any other output what has not been committed. */
void launcher_remove_file(const char *name);

#endif
