/* Taking, using and giving up the lease of a request's session. Each ends with request_continue, or fails. */
#ifndef SUPERVISOR_SESSION_LEASE_H
#define SUPERVISOR_SESSION_LEASE_H

#include "supervisor/session/session.h"

/* As the request's `claim` says. */
step lease_acquire;
/* Stores the claim's settings as they are, for a session that is held. */
step lease_configure;
/* Takes only `generations` from them, and prunes the history to that. */
step lease_shorten_history;
/* Reads the newest generation anew. The session must have no worker. */
step lease_reload;
/* Lets go of the session, and goes on once another supervisor could take it. */
step lease_release;
/* Erases the session from the store, and forgets it. */
step lease_erase;

/* For a use of the session called `name` that needs no lease, and so would not keep it from expiring. */
MUST_CHECK bool lease_note_use(const struct request *request, const char *name, struct store *store,
                               struct error *error);
/* Needs no lease: reads the session's newest generation into the request's `stored`. */
MUST_CHECK store_step lease_read_newest;
/* Nor does this, which reads the settings of the session that `stored` is a generation of. */
MUST_CHECK bool lease_read_settings(const struct request *request, struct store *store,
                                    struct settings *settings, struct error *error);

#endif
