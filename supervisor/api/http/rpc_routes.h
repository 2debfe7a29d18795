/*
 * msgpack-RPC over HTTP, for clients that need plain data exactly, and host calls. Each HTTP request carries
 * one RPC request, and its reply carries the messages that the socket would. docs/remote.md describes it.
 */
#ifndef SUPERVISOR_API_HTTP_RPC_ROUTES_H
#define SUPERVISOR_API_HTTP_RPC_ROUTES_H

#include "supervisor/api/http/http.h"
#include "supervisor/api/http/route.h"

/* For a route that route_is_rpc. If it fails, the caller is to refuse the request. */
MUST_CHECK bool rpc_routes_serve(const struct http_server *server, struct http_peer *peer,
                                 const struct route *route, const struct http_request *request,
                                 struct error *error);

#endif
