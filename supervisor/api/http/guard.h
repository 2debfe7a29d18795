/* Decides whom an HTTP request is from, and refuses those that a web page could have made a browser send. */
#ifndef SUPERVISOR_API_HTTP_GUARD_H
#define SUPERVISOR_API_HTTP_GUARD_H

#include "supervisor/api/http/reader.h"
#include "supervisor/api/http/route.h"
#include "supervisor/config/config.h"

/* Sets `*tenant`, unless the route is public. ERROR_UNAUTHORIZED or ERROR_FORBIDDEN. */
MUST_CHECK bool http_guard_admit(const struct config *config, const struct route *route,
                                 const struct http_request *request, const struct tenant **tenant,
                                 struct error *error);
/* For a public route: the tenant whose token came all the same; or NULL. */
const struct tenant *http_guard_bearer(const struct config *config, const struct http_request *request);
/* A POST must say that it is JSON, which no page can send across origins unasked, or be empty and untyped. */
MUST_CHECK bool http_guard_check_type(const struct http_request *request, const char *wanted,
                                      struct error *error);

#endif
