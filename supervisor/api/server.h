/* A listening supervisor: its sockets, the front ends on them, and its log. */
#ifndef SUPERVISOR_API_SERVER_H
#define SUPERVISOR_API_SERVER_H

#include "supervisor/api/http/http.h"
#include "supervisor/api/rpc/socket.h"

struct server {
    const struct config *config;
    struct listener unix_listener, tcp_listener;
    struct telemetry telemetry;
    struct connections *socket;
    struct http_server http;
    struct service *service;
    struct request *reload; /* under way; or NULL */
    bool is_reload_due;     /* after that one */
    bool socket_drained, http_drained;
};

/* The places in an array of listening sockets. */
enum {
    SERVER_UNIX,
    SERVER_TCP
};

/*
 * Binds the sockets that `config` names, while that is still allowed, and makes the Unix socket's file one of
 * its temporary outputs. The caller closes them, even after a failure.
 */
MUST_CHECK bool server_bind(int sockets[2], struct config *config, struct error *error);
/* It borrows the sockets. server_close follows. */
struct server server_on(const int sockets[2], const struct config *config);
/* Starts to serve. */
MUST_CHECK bool server_start(struct server *server, struct event_base *loop, struct service *service,
                             struct error *error);
/* Says on standard error where it listens. */
void server_announce(const struct server *server);
/* Reads the configuration again, after any reload that is under way, and logs how that went. */
void server_reload(struct server *server);
/* Once the service has stopped: the two `drained` flags then say when every reply has been sent. */
void server_drain(struct server *server);
/* Drops the clients. After server_start, and before the service is freed. */
void server_stop(struct server *server);
void server_close(struct server *server);

#endif
