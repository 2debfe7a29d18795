/*
 * What each tenant has used. The counts gather in memory, and are added to the store's about once a second,
 * so that no request waits for them. A tenant's pools count the CPU time of every sandbox, whatever it was
 * started for.
 */
#ifndef SUPERVISOR_SESSION_METER_H
#define SUPERVISOR_SESSION_METER_H

#include "supervisor/session/request.h"

/* Counts on their way to the store. */
struct meter_reading {
    struct tenant_state *owner;
    int64_t counts[STORE_COUNTER_COUNT];
    struct store_usage totals; /* for whoever reads those next */
};

/* Of a client's, once it has been accepted. */
void meter_count_request(const struct request *request);
/* Sends what has gathered, unless an earlier reading is still on its way and this is not the last. */
void meter_flush(struct tenant_state *owner, bool is_last);

/* These three are the steps of that. Only the second is for the store's thread. */
struct meter_reading meter_take(struct tenant_state *owner);
MUST_CHECK bool meter_send(struct meter_reading *reading, struct store *store, struct error *error);
/* Whatever is known not to have reached the store is kept for the next reading. */
void meter_give_back(const struct meter_reading *reading);

#endif
