/* Closing a session that no client asked to close. */
#ifndef SUPERVISOR_SESSION_EVICTION_H
#define SUPERVISOR_SESSION_EVICTION_H

#include "supervisor/session/session.h"

/*
 * Saves a session that has no request, ends its worker and gives up its lease, in a request of the service's
 * own. One that has a rollback to tell stays, without a worker, until it has. False for want of memory.
 */
MUST_CHECK bool eviction_start(struct session *session);
/* Whether that would leave it as it is. */
bool eviction_must_wait(const struct session *session);
/* Whether its sandbox is outdated, and ending that would cost it no more than any eviction does. */
bool eviction_would_renew(const struct session *session);
/* Evicts it after its present requests, if that is so by then. False for want of memory. */
MUST_CHECK bool eviction_start_renewal(struct session *session);
/* For a service that is stopping: lets go of the session whatever it holds, and notes the loss. */
void eviction_force(struct session *session, const struct error *cause);

#endif
