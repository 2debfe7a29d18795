/* What tells a repeat from another request with the same id. */
#ifndef SUPERVISOR_SESSION_REQUEST_DIGEST_H
#define SUPERVISOR_SESSION_REQUEST_DIGEST_H

#include "supervisor/session/request.h"

/*
 * Neither depends on the order of the params, or on how the first 65,536 values in each were encoded. They
 * are not proof against forgery, by which a tenant could only get its own earlier reply.
 */
struct request_digest {
    uint64_t rest;
    uint64_t env; /* from which a secret could be guessed, so it is never stored */
};

/* For a request whose params have passed the method's schema. */
struct request_digest request_digest(const struct request *request, const struct method *method);

#endif
