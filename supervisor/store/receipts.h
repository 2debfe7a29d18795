/*
 * What the store knows of the requests that had an id. A receipt is added before its request begins, marked
 * in the transaction that commits the request's change, and given the reply before that is sent. So after a
 * crash it tells which of those had happened. Every call belongs on the store's thread.
 */
#ifndef SUPERVISOR_STORE_RECEIPTS_H
#define SUPERVISOR_STORE_RECEIPTS_H

#include "supervisor/store/store.h"

/* For each tenant. The oldest go first, and none of it counts against a quota. */
#define STORE_MAX_RECEIPTS 65536
#define STORE_MAX_REPLY_BYTES (32 * MIB)
#define STORE_MAX_REPLY_SIZE (4 * MIB)

/* The numbers are stored. */
enum receipt_state {
    RECEIPT_BEGUN = 0,
    RECEIPT_COMMITTED = 1, /* its change is in the store, and it has no reply yet */
    RECEIPT_SUCCEEDED = 2,
    RECEIPT_FAILED = 3,
    RECEIPT_ROLLED_BACK = 4 /* its reply says that changes are gone */
};

/* All zeros is no receipt. */
struct store_receipt_key {
    int64_t tenant, number;
};

struct store_receipt {
    struct store_receipt_key key;
    uint64_t digest; /* of the method and its params */
    enum receipt_state state;
    char session[STORE_MAX_NAME_SIZE + 1];
    int64_t generation;  /* -1 if it names none */
    struct buffer reply; /* opaque here, and empty if it was not kept; the caller frees it */
};

/*
 * Adds `receipt` and sets its key, unless the tenant has one with this id. That one is then read into it, and
 * the key stays zeros. But with `takes_over`, one with the same digest that has only begun gets a key too.
 * ERROR_SESSION_BUSY if another supervisor is serving the request.
 */
MUST_CHECK bool store_claim_receipt(struct store *store, const char *tenant, const char *id, bool takes_over,
                                    struct store_receipt *receipt, struct error *error);
/* Records the end of its request. A reply of over STORE_MAX_REPLY_SIZE must be left out. */
MUST_CHECK bool store_settle_receipt(struct store *store, const struct store_receipt *receipt,
                                     struct error *error);
/* For a request that was refused. A receipt that has been marked stays. */
MUST_CHECK bool store_withdraw_receipt(struct store *store, struct store_receipt_key key,
                                       struct error *error);

#endif
