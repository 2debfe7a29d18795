#include <stdio.h>

#include "supervisor/store/internal.h"

/* What a reply counts for beside its bytes. */
#define REPLY_OVERHEAD 64

/* A store whose clients give no id never gets the table. */
static void begin(struct store *store)
{
    struct db *db = store->db;
    store->is_writer = true;
    db_begin(db, DB_WRITE);
    if (store->has_receipts)
        return;
    db_run_call(db, (struct db_call){.statement = SQL_ADD_RECEIPTS});
    store_split_transaction(store, DB_WRITE);
    store->has_receipts = !db->failed;
}

/* Ids are locked too, and are positive. */
static void lock_receipts(struct db *db, int64_t tenant)
{
    db_run(db, SQL_LOCK, DB_INT(-tenant));
}

static void add(struct db *db, int64_t tenant, const char *id, struct store_receipt *receipt)
{
    int64_t number = (db_query(db, SQL_RECEIPT_LAST_NUMBER, DB_INT(tenant)) ? db_int(db, 0) : 0) + 1;
    db_run(db, SQL_RECEIPT_ADD, DB_INT(tenant), DB_TEXT(id), DB_INT(number), DB_INT(receipt->digest),
           DB_INT(db->holder), DB_TEXT(receipt->session));
    if (number > STORE_MAX_RECEIPTS)
        db_run(db, SQL_RECEIPT_REMOVE_OLD, DB_INT(tenant), DB_INT(number - STORE_MAX_RECEIPTS));
    receipt->key = (struct store_receipt_key){tenant, number};
}

static void read_found(struct store *store, int64_t tenant, bool takes_over, struct store_receipt *receipt)
{
    struct db *db = store->db;
    int64_t number = db_int(db, 0), holder = db_int(db, 1), state = db_int(db, 2);
    bool is_same = receipt->digest == (uint64_t)db_int(db, 3);
    receipt->digest = (uint64_t)db_int(db, 3);
    receipt->generation = db_int(db, 4);
    struct bytes session = db_bytes(db, 5), reply = db_bytes(db, 6);
    snprintf(receipt->session, sizeof receipt->session, "%.*s", BYTES_FORMAT(session));
    if (reply.size > 0)
        store_decode(store, reply, "a kept reply", &receipt->reply);
    if (state < RECEIPT_BEGUN || state > RECEIPT_ROLLED_BACK) {
        db_fail_damaged(db, "a request's receipt has an unknown state");
        return;
    }
    receipt->state = (enum receipt_state)state;
    if (!is_same || state > RECEIPT_COMMITTED)
        return;
    if (holder != db->holder && db_presence(db, holder) == DB_PRESENT) {
        db_fail(db, ERROR_SESSION_BUSY, "another cellkeep process is serving the request with this id");
    } else if (takes_over && state == RECEIPT_BEGUN) {
        db_run(db, SQL_RECEIPT_HOLD, DB_INT(tenant), DB_INT(number), DB_INT(db->holder));
        receipt->key = (struct store_receipt_key){tenant, number};
    }
}

bool store_claim_receipt(struct store *store, const char *tenant_name, const char *id, bool takes_over,
                         struct store_receipt *receipt, struct error *error)
{
    struct db *db = store->db;
    begin(store);
    int64_t tenant = store_tenant(store, tenant_name).id;
    lock_receipts(db, tenant);
    if (db_query(db, SQL_RECEIPT_FIND, DB_INT(tenant), DB_TEXT(id)))
        read_found(store, tenant, takes_over, receipt);
    else
        add(db, tenant, id, receipt);
    return db_end(db, error);
}

void receipts_mark(struct store *store, const char *session, int64_t generation)
{
    struct store_receipt_key key = store->receipt;
    if (key.number != 0)
        db_run(store->db, SQL_RECEIPT_MARK, DB_INT(key.tenant), DB_INT(key.number), DB_TEXT(session),
               DB_INT(generation));
}

/* A reply's `position` is the size of all the tenant's replies up to it, so the oldest are a range. */
static void add_reply(struct db *db, struct store_receipt_key key, struct bytes blob)
{
    lock_receipts(db, key.tenant);
    int64_t position = (db_query(db, SQL_RECEIPT_LAST_POSITION, DB_INT(key.tenant)) ? db_int(db, 0) : 0) +
                       (int64_t)blob.size + REPLY_OVERHEAD;
    db_run(db, SQL_RECEIPT_ADD_REPLY, DB_INT(key.tenant), DB_INT(key.number), DB_INT(position),
           DB_BLOB(blob));
    /* The oldest that stays may begin before the range. */
    int64_t dropped = position - (int64_t)(STORE_MAX_REPLY_BYTES - STORE_MAX_REPLY_SIZE);
    if (dropped > 0)
        db_run(db, SQL_RECEIPT_DROP_REPLIES, DB_INT(key.tenant), DB_INT(dropped));
}

bool store_settle_receipt(struct store *store, const struct store_receipt *receipt, struct error *error)
{
    struct db *db = store->db;
    AUTO_BUFFER struct buffer blob = {0};
    if (receipt->reply.size > 0)
        encode_blob(&store->codec, buffer_bytes(&receipt->reply), &blob);
    db_begin_storing(db, DB_WRITE, blob.size);
    if (blob.size > 0 && !blob.failed)
        add_reply(db, receipt->key, buffer_bytes(&blob));
    db_run(db, SQL_RECEIPT_SETTLE, DB_INT(receipt->key.tenant), DB_INT(receipt->key.number),
           DB_INT(receipt->state), DB_TEXT(receipt->session), DB_INT(receipt->generation));
    return db_end(db, error);
}

bool store_withdraw_receipt(struct store *store, struct store_receipt_key key, struct error *error)
{
    db_begin(store->db, DB_WRITE);
    db_run(store->db, SQL_RECEIPT_WITHDRAW, DB_INT(key.tenant), DB_INT(key.number));
    return db_end(store->db, error);
}
