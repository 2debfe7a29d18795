/* The store's tables, and every statement that its logic runs on them. */
#ifndef SUPERVISOR_STORE_STATEMENTS_H
#define SUPERVISOR_STORE_STATEMENTS_H

#include "policy/common/bytes.h"

#define STORE_FORMAT_VERSION 2

enum dialect {
    DIALECT_SQLITE,
    DIALECT_POSTGRES
};

enum statement {
    SQL_RESERVE_IDS,
    SQL_LOCK,
    SQL_SAME_STORE,
    SQL_ADD_TABLES,
    SQL_ADD_METERS,
    SQL_ADD_EXPIRY_INDEX,

    SQL_TENANT_FIND,
    SQL_TENANT_NOT_HIDDEN,
    SQL_TENANT_SEED,
    SQL_TENANT_ADD,
    SQL_TENANT_SESSIONS,

    SQL_USAGE_ADD_CHUNKS,
    SQL_USAGE_ADD_ROWS,
    SQL_USAGE_CORRECT,
    SQL_USAGE_READ,
    SQL_METER_ADD,
    SQL_METER_READ,

    SQL_SESSION_NAMED,
    SQL_SESSION_LOCK_NAMED,
    SQL_SESSION_NOT_HIDDEN,
    SQL_SESSION_READ,
    SQL_SESSION_BY_ID,
    SQL_SESSION_HELD_BY,
    SQL_SESSION_UNUSED,
    SQL_SESSION_EXPIRED,
    SQL_SESSION_ANY_DUE,
    SQL_SESSION_TOUCH,
    SQL_SESSION_SET_TTL,
    SQL_SESSION_DELETED_OF_TENANT,
    SQL_SESSION_NEXT_HOLDER,
    SQL_SESSION_SETTINGS,
    SQL_SESSION_PINS,
    SQL_SESSION_PARENT,
    SQL_SESSION_SIZES,
    SQL_SESSION_LIST,
    SQL_SESSION_ADD,
    SQL_SESSION_HOLD,
    SQL_SESSION_CONFIGURE,
    SQL_SESSION_SET_PINS,
    SQL_SESSION_SET_PARENT,
    SQL_SESSION_SHOW,
    SQL_SESSION_MARK_DELETED,
    SQL_SESSION_REMOVE,

    SQL_GENERATION_NEWEST,
    SQL_GENERATION_NOT_HIDDEN,
    SQL_GENERATION_OLDEST_HINT,
    SQL_GENERATION_READ,
    SQL_GENERATION_NUMBERS,
    SQL_GENERATION_LISTS,
    SQL_GENERATION_HISTORY,
    SQL_GENERATION_ADD,
    SQL_GENERATION_SET_OLDEST,
    SQL_GENERATION_REMOVE,

    SQL_CHUNK_READ,
    SQL_CHUNK_ADD,
    SQL_CHUNK_UNSHARED_BYTES,
    SQL_CHUNK_REMOVE,
    SQL_DIGEST_FIND,
    SQL_DIGEST_ADD,
    SQL_DIGEST_REMOVE,
    SQL_SHARE_FIND,
    SQL_SHARE_ADD,
    SQL_SHARE_REMOVE,

    SQL_UNREFERENCED_OF_SESSION,
    SQL_UNREFERENCED_OF_TENANT,
    SQL_UNREFERENCED_NEXT,
    SQL_UNREFERENCED_NEXT_OF_TENANT,
    SQL_UNREFERENCED_ADD,
    SQL_UNREFERENCED_SHORTEN,
    SQL_UNREFERENCED_REMOVE,
    SQL_UNREFERENCED_ABANDON,
    SQL_UNREFERENCED_REMOVE_OF_SESSION,

    SQL_ADD_RECEIPTS,
    SQL_RECEIPT_FIND,
    SQL_RECEIPT_LAST_NUMBER,
    SQL_RECEIPT_LAST_POSITION,
    SQL_RECEIPT_ADD,
    SQL_RECEIPT_HOLD,
    SQL_RECEIPT_MARK,
    SQL_RECEIPT_SETTLE,
    SQL_RECEIPT_ADD_REPLY,
    SQL_RECEIPT_DROP_REPLIES,
    SQL_RECEIPT_WITHDRAW,
    SQL_RECEIPT_REMOVE_OLD,

    SQL_STATEMENT_COUNT
};

/* The statements that make an empty store of format 1. */
const char *statements_schema(enum dialect dialect);
/* Those that take a store from there to today's format. None of them reads or rewrites a table's rows. */
const char *statements_upgrade(enum dialect dialect);
/* Writes the statement's text, as a string, to the empty buffer `out`. */
void statements_write(struct buffer *out, enum statement statement, enum dialect dialect);
/* Likewise for the change that SQLite must make after the statement's rows are read. False if it has none. */
bool statements_write_change(struct buffer *out, enum statement statement);
/* Whether its first column tells if the row is the one that was sought. */
bool statements_is_checked(enum statement statement);

#endif
