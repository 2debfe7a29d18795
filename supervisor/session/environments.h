/*
 * The `env` of a tenant's sessions. It may hold secrets, so the store has only a random id, and the values
 * are here in memory. They outlast a session's worker and its lease, but not the supervisor.
 */
#ifndef SUPERVISOR_SESSION_ENVIRONMENTS_H
#define SUPERVISOR_SESSION_ENVIRONMENTS_H

#include "supervisor/session/session.h"

#define ENVIRONMENT_MAX_SIZE (64 * KIB)

/* The id for a checked map of variables. It is the session's present one if they are the same, and 0 for
 * none. */
uint64_t environments_choose_id(const struct session *session, const struct settings *settings,
                                struct bytes variables);
/* Keeps them under the id in the session's settings. That may drop the least recently used of the tenant's.
 */
MUST_CHECK bool environments_keep(const struct session *session, struct bytes variables, struct error *error);
/* For a fork. Without memory for it, the fork is as after a restart. */
void environments_copy(const struct session *source, const char *fork);
void environments_forget(const struct session *session);
void environments_free(struct tenant_state *owner);

/* Whether a session with these settings has an `env` whose values are not here. */
bool environments_are_missing(struct tenant_state *owner, const char *session,
                              const struct settings *settings);
/* Gives them, if they are here, to a worker that has had no exchange. */
MUST_CHECK bool environments_give(const struct session *session, const struct settings *settings,
                                  struct monitor *worker, struct error *error);

#endif
