/*
 * The connections of one listening socket, bounded in number and memory and shared fairly among tenants. A
 * connection that no tenant has claimed may be closed at any time to make room for a new one.
 */
#ifndef SUPERVISOR_API_CONNECTIONS_H
#define SUPERVISOR_API_CONNECTIONS_H

#include <sys/queue.h>

#include "supervisor/session/service.h"

struct connections;

/* Embedded in the front end's own structure, which only reads it. */
struct connection {
    TAILQ_ENTRY(connection) link;
    struct connections *all;
    const struct tenant *tenant; /* or NULL */
    size_t memory;
    int fd;
};

/* What a front end listens with. It outlives the connections. */
struct listener {
    struct event_base *loop;
    struct service *service;
    const struct config *config;
    int fd; /* stays the caller's */
    size_t max_connections;
};

struct connection_events {
    /* Must pass `fd` to connection_add, or else return false. */
    bool (*accepted)(void *context, struct connections *all, int fd);
    /* Reads no more, and has the connection closed from the loop once its replies are sent. */
    void (*finish)(struct connection *connection);
    /* Frees the structure around `connection`. Its descriptor is closed afterwards. */
    void (*closed)(struct connection *connection);
    /* After a reload: whether it is still its tenant's. NULL if each request says anew whose it is. */
    bool (*is_still_allowed)(struct connection *connection);
};

MUST_CHECK struct connections *connections_create(const struct listener *listener, size_t max_unclaimed,
                                                  const struct connection_events *events, void *context,
                                                  struct error *error);
/* Accepts no more, has each connection finish, and sets `*drained` when none is left. */
void connections_drain(struct connections *all, bool *drained);
/* After a reload: closes each that is no longer allowed. NULL is allowed. */
void connections_review(struct connections *all);
/* Calls `closed` for each connection. NULL is allowed. */
void connections_free(struct connections *all);
size_t connections_claimed_by(const struct connections *all, const struct tenant *tenant);

void connection_add(struct connections *all, struct connection *connection, int fd);
/* Calls `closed`. */
void connection_close(struct connection *connection);
/* Counts the connection as `tenant`'s. ERROR_OVERLOADED if that would leave too few for others. */
MUST_CHECK bool connection_claim(struct connection *connection, const struct tenant *tenant,
                                 struct error *error);
/* False for NULL. */
bool connection_is_of(const struct connection *connection, const struct tenant *tenant);
void connection_release(struct connection *connection);
/* Says how many bytes the connection holds. When all together hold too many, some will be closed. */
void connection_set_memory(struct connection *connection, size_t memory);

#endif
