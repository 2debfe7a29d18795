/*
 * Connection poolers, such as PgBouncer. Our settings, our prepared statements and the lock that shows us to
 * be present all live in one backend of the server. So a pooler must be in session mode, which leaves that
 * backend to us alone for as long as we are connected. Failures go to db_fail, and close the connection.
 */
#ifndef SUPERVISOR_STORE_POOLER_H
#define SUPERVISOR_STORE_POOLER_H

#include "supervisor/store/pipeline.h"

/*
 * Comes first on a new connection. Returns 0 if there is no pooler. Otherwise it tests the pooler's mode,
 * clears what earlier clients left in the backend, and returns the mark that it put there.
 */
MUST_CHECK int64_t pooler_claim_backend(struct pipeline *pipeline, const char *url);
/* Sends a statement that fails unless the backend has the mark. A pooler's mode can change at any time. */
void pooler_check_backend(struct pipeline *pipeline, int64_t mark);

#endif
