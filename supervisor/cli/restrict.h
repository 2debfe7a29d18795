/* The layers of the supervisor's confinement that take no privilege: Landlock and seccomp. */
#ifndef SUPERVISOR_CLI_RESTRICT_H
#define SUPERVISOR_CLI_RESTRICT_H

#include "supervisor/launcher/confine.h"

/*
 * Follows confine_supervisor, before any thread starts, and releases `rights`. It may add options to a URL in
 * `config->store`. `*is_inside_store` says that the supervisor may not pass through a folder above the store,
 * which is therefore its working folder.
 */
MUST_CHECK bool restrict_supervisor(struct config *config, struct supervisor_rights *rights,
                                    bool *is_inside_store, struct error *error);
/*
 * For a process that will only print the help, the version or an error. It releases `rights`. A layer that
 * the host refuses is passed over, since that refusal may be the very error to print.
 */
void restrict_to_printing(struct supervisor_rights *rights);

/* restrict_postgres.c */
/* Before Landlock is enforced. It may add options to `*url`. */
MUST_CHECK bool restrict_prepare_postgres(char **url, struct supervisor_rights *rights, struct error *error);

/* restrict_filter.c */
/* `context` is a set of enum filter_context. The caller must have set no_new_privs. */
MUST_CHECK bool restrict_system_calls(unsigned context, struct error *error);

#endif
