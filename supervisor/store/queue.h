/*
 * The store's thread, so that no write or fsync blocks the loop. It is a thread queue: tenants share it by
 * the time that their jobs take, and the jobs of one tenant run and report in order. Collecting garbage and
 * renewing leases are its background work.
 */
#ifndef SUPERVISOR_STORE_QUEUE_H
#define SUPERVISOR_STORE_QUEUE_H

#include "supervisor/store/receipts.h"
#include "supervisor/thread/queue.h"

struct store_queue;

/* Embedded in the submitter's own structure, which the loop must leave alone until `done`. */
struct store_job {
    /* On the store's thread. Other tenants' jobs may run inside its calls to the store. */
    bool (*run)(struct store_job *job, struct store *store, struct error *error);
    /* On the loop, with NULL for success. May free the job. */
    void (*done)(struct store_job *job, const struct error *error);
    const void *tenant;               /* whose work it is; NULL for the supervisor's own */
    struct store_receipt_key receipt; /* marked by any commit, rewind, fork or deletion that it makes */
    /* The queue's own. */
    struct thread_job inner;
    struct store *store;
    bool succeeded;
    struct error error;
};

/* Takes `store`, even when it fails. */
MUST_CHECK struct store_queue *store_queue_create(struct event_base *loop, struct store *store,
                                                  struct error *error);
/* Cannot fail. `done` is never called from inside. */
void store_queue_submit(struct store_queue *queue, struct store_job *job);
/* Finishes every job, its `done` included, then closes the store. */
void store_queue_free(struct store_queue *queue);

#endif
