/* The table of HTTP routes, and how a request becomes a method's params. docs/openapi.yaml describes the same
 * routes. */
#ifndef SUPERVISOR_API_HTTP_ROUTE_H
#define SUPERVISOR_API_HTTP_ROUTE_H

#include "policy/common/error.h"

enum route_kind {
    ROUTE_JSON,     /* a method, with its params in the query and in a JSON body */
    ROUTE_UPLOAD,   /* a method whose `data` is the body */
    ROUTE_DOWNLOAD, /* a method whose result's `data` is the reply */
    /* Likewise, of any size: the method is called for each piece, with the `cursor` of its last result. */
    ROUTE_LONG_UPLOAD,
    ROUTE_LONG_DOWNLOAD,
    ROUTE_RUN_CODE,
    /* rpc_routes.h */
    ROUTE_RPC,
    ROUTE_RPC_ANSWER,
    ROUTE_RPC_CONFIRM,
    ROUTE_RPC_CANCEL,
    /* These need no token. */
    ROUTE_FIXED,
    ROUTE_READY,
    ROUTE_METRICS
};

struct route {
    const char *verb;
    const char *path; /* a '*' stands for a session's name, or for rpc_routes.h a request's id */
    enum route_kind kind;
    const char *text; /* the method's name, or the reply of ROUTE_FIXED */
};

/* NULL if there is none. */
const struct route *route_find(const char *verb, const char *path);
/* Appends the verbs that the path takes, as the Allow header lists them. */
void route_list_verbs(const char *path, struct buffer *out);

/* What a method's params are made of. */
struct route_input {
    const char *path, *query;
    const char *key; /* the Idempotency-Key; or NULL */
    struct bytes body;
    bool drops_id; /* it is a piece of a long transfer, and not the one that changes the session */
};

/* Appends the msgpack map of the method's params. Any thread may call it. */
MUST_CHECK bool route_params(const struct route *route, const struct route_input *input, struct buffer *out,
                             struct error *error);
int route_status_of(enum error_code code);

static inline bool route_is_rpc(const struct route *route)
{
    return route->kind >= ROUTE_RPC && route->kind <= ROUTE_RPC_CANCEL;
}

static inline bool route_is_public(const struct route *route)
{
    return route->kind >= ROUTE_FIXED;
}

#endif
