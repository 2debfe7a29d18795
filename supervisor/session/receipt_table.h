/* What a tenant's requests with an id have come to, as far as memory keeps it. */
#ifndef SUPERVISOR_SESSION_RECEIPT_TABLE_H
#define SUPERVISOR_SESSION_RECEIPT_TABLE_H

#include <sys/queue.h>

#include "supervisor/store/receipts.h"

/* A piece of output or a host call, until a caller is known to have it. */
struct receipt_event {
    TAILQ_ENTRY(receipt_event) link;
    uint64_t number; /* from 1 */
    bool is_call;
    uint32_t ticket;
    size_t size;
    uint8_t params[];
};

/* Large replies have room of their own, so that one download does not push out thousands of results. */
enum receipt_shelf {
    SHELF_SMALL,
    SHELF_LARGE,
    SHELF_BARE, /* those whose reply has been dropped */
    SHELF_COUNT
};

struct receipt {
    const char *id; /* first, as the key of the tree */
    uint64_t digest, env_digest;
    LIST_HEAD(, request) waiters; /* newest first */
    TAILQ_HEAD(receipt_events, receipt_event) events;
    uint64_t last_event;
    size_t event_bytes, output_bytes;

    /* While it is under way. */
    struct request *request;
    struct event *orphan_timer; /* once it has been left with no waiter */
    double orphaned_at;
    struct buffer open_calls; /* the tickets of the host calls that have no answer */

    /* Afterwards. */
    enum receipt_state state;
    int64_t generation;  /* that the reply names; or -1 */
    struct buffer reply; /* [error, result]; empty once dropped */
    bool is_stored;      /* so is the reply */
    char *untold;        /* a session whose rollback it tells of, if no caller has had it; or NULL */
    uint64_t serial;     /* of its request, in that case */
    enum receipt_shelf shelf;
    size_t charged;
    TAILQ_ENTRY(receipt) link, kept_link;
};

struct receipt_table {
    void *by_id; /* a tsearch tree */
    struct {
        TAILQ_HEAD(, receipt) receipts; /* oldest first */
        size_t bytes;
    } shelves[SHELF_COUNT];
    TAILQ_HEAD(, receipt) kept; /* those of every shelf, in the order that they ended */
    size_t kept_count;
    uint64_t waiters; /* those of the tenant's requests that only wait for another */
};

void receipt_table_init(struct receipt_table *table);
/* After the tenant's last request. It leaves an empty table. */
void receipt_table_free(struct receipt_table *table);

/* Or NULL. */
struct receipt *receipt_table_find(struct receipt_table *table, const char *id);
/* NULL for want of memory. */
MUST_CHECK struct receipt *receipt_table_add(struct receipt_table *table, const char *id);
/* One of these follows once its request has ended. Keeping one may drop others that have no waiter. */
void receipt_table_keep(struct receipt_table *table, struct receipt *receipt);
void receipt_table_forget(struct receipt_table *table, struct receipt *receipt);

/* NULL for want of memory. */
MUST_CHECK struct receipt_event *receipt_add_event(struct receipt *receipt, bool is_call,
                                                   struct bytes params);
/* The caller frees it. */
MUST_CHECK struct receipt_event *receipt_take_event(struct receipt *receipt, struct receipt_event *event);
/* Frees the events up to this number. */
void receipt_drop_events(struct receipt *receipt, uint64_t last);

/* False for want of memory. */
MUST_CHECK bool receipt_open_call(struct receipt *receipt, uint32_t ticket);
/* False if no such call waits for its answer. */
MUST_CHECK bool receipt_close_call(struct receipt *receipt, uint32_t ticket);

/* What a repeat is told of a request that has ended, or was cut short, and whose reply is not to be had. */
void receipt_explain(enum receipt_state state, struct bytes session, int64_t generation, struct error *error);
/* And of an id that another request has had. */
void receipt_refuse_reuse(struct error *error);

#endif
