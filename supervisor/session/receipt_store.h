/* The two points at which the driver has the store hear of a request with an id. */
#ifndef SUPERVISOR_SESSION_RECEIPT_STORE_H
#define SUPERVISOR_SESSION_RECEIPT_STORE_H

#include "supervisor/session/request.h"

/* Meets NEED_RECEIPT. If the store has the id, this answers the request, which is then a repeat. */
step receipt_store_claim;
/*
 * Writes the request's final answer into its receipt, and from there into the store. False if it must wait
 * for that, and is then continued.
 */
MUST_CHECK bool receipt_store_settle(struct request *request);

/* Reads a kept reply. False if it is an error. */
MUST_CHECK bool receipt_unpack_reply(struct bytes reply, struct bytes *result, struct error *error);

#endif
