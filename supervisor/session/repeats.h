/*
 * Requests that have an id. Such a request is served for its receipt, and not for a caller, so it outlives
 * any connection. What each caller holds is a waiter: a request with no method, which gets the events and the
 * reply from the receipt. So the first caller and those who repeat it are alike.
 */
#ifndef SUPERVISOR_SESSION_REPEATS_H
#define SUPERVISOR_SESSION_REPEATS_H

#include "supervisor/session/request.h"

/* Makes a waiter of `request`, whose params have passed the method's schema, or refuses it. */
void repeats_submit(struct request *request, const struct method *method, struct bytes id);

#endif
