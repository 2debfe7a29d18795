/* A tenant's sessions in memory, by name, and the queue of requests of each. */
#ifndef SUPERVISOR_SESSION_SESSION_TABLE_H
#define SUPERVISOR_SESSION_SESSION_TABLE_H

#include "supervisor/session/session.h"

void session_make_up_name(char name[SESSION_NAME_SIZE]);
/* NULL if it is not in memory. `name` is no longer than a session's can be. */
struct session *session_find(struct tenant_state *owner, struct bytes name);

/* Puts a request at the end of the queue of the session called `name`. It continues when it is the first. */
MUST_CHECK bool session_join(struct request *request, struct bytes name, struct error *error);
/* Queues a request that no client sent. False for want of memory. */
bool session_submit_own(struct session *session, const struct method *method);
/* Takes the first request out of its queue, and frees the session if nothing more keeps it in memory. */
void session_leave(struct request *request);
/* Each that is in memory, of every tenant. `visit` may queue a request for its session, and may do no more.
 */
void session_visit_all(struct service *service, void (*visit)(struct session *session));
/* Frees a session that has no request and is no longer held. */
void session_remove(struct session *session);

#endif
