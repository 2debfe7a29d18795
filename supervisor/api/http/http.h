/* The HTTP front end. */
#ifndef SUPERVISOR_API_HTTP_HTTP_H
#define SUPERVISOR_API_HTTP_HTTP_H

#include "supervisor/api/http/peer.h"
#include "supervisor/api/telemetry.h"

/* All zeros has not started. */
struct http_server {
    struct http_handler handler;
    struct telemetry *telemetry;
    struct connections *connections;
    char instance[17];            /* random, so that a client can tell that the server has restarted */
    struct thread_queue **queues; /* for each tenant, once it has needed one */
    size_t queue_count;
    struct request *probe;          /* of the store, or NULL */
    LIST_HEAD(, http_call) probing; /* the requests for /readyz that wait for it */
};

/* http_server_stop follows, even after a failure. */
MUST_CHECK bool http_server_start(struct http_server *server, const struct listener *listener,
                                  struct telemetry *telemetry, struct error *error);
void http_server_stop(struct http_server *server);

#endif
