/* clang-format off */
/*
 * Format version 2. Times are Unix microseconds. Every blob is encoded as in blob.h, and every list of chunks
 * as in id_ranges.h. Tenants, sessions, chunks and rows of `loose` draw their ids from one counter, and no id
 * is used twice.
 *
 * tenants      A name, and the hash seed of the tenant's new sessions.
 * usage        The bytes of a tenant's chunks are the sum of its slots. Supervisors on PostgreSQL write to
 *              different slots, so that one commit does not wait for another.
 * row_usage    Likewise for all else that counts against a quota. The first writer adds this table, and
 *              builds that do not know it ignore it. quota.c explains `chunk_bytes` and the slot -1.
 * meters       A tenant's totals, by enum store_counter. The first writer adds this table too.
 * sessions     `holder` is the supervisor that has the lease, 0 for none, or -1 once the session is deleted
 *              and awaits collection. `fence` rises with each lease. `seen` is 0 while the session is
 *              invisible to other supervisors. A fork has the `family` of its source, whose id and name were
 *              `parent` and `parent_name`, and began as its generation `base`. `pins` is NULL until a
 *              generation is first pinned, and then lists numbers as others list chunks. Unless `expires`
 *              is NULL, the session is deleted that long after `used`. Labels are in `settings`, and nothing
 *              uses `labels`.
 * generations  A session's numbers are consecutive from the newest one's `oldest`. Those below it await
 *              collection, but for the pinned ones and the base.
 * chunks       Each belongs to one family or, if it may be shared by content, has its tenant as `family`.
 * digests      The XXH3-64 of the plain bytes of each chunk that may be shared by content.
 * shares       A chunk has one reference for each unbroken series of a session's rows in `generations` that
 *              lists it, so an ordinary commit changes no count, and one for each time that `loose` lists it.
 *              Forks, rewinds and sharing by content start new series. `holds` counts the references after
 *              the first, for each of the `span` chunks from `id`.
 * loose        Lists of chunks that no generation references: those that `session` has put and not yet
 *              committed or, where `session` is 0, those from which the collector must drop one reference.
 * receipts     Requests that had an id, as receipts.h describes them. `number` rises with each of a tenant's,
 *              and `holder` is the supervisor that served it. `position` is NULL unless it has a `reply`. The
 *              first request with an id adds this table, and builds that do not know it ignore it.
 */
#include "supervisor/store/statements.h"

#define TABLES(KEY, TEXT, BLOB)                                                                              \
    "CREATE TABLE tenants (id " KEY ", name " TEXT " NOT NULL UNIQUE, hash_seed bigint NOT NULL);"           \
    "CREATE TABLE usage (tenant bigint, slot bigint, bytes bigint NOT NULL, PRIMARY KEY (tenant, slot));"    \
    "CREATE TABLE sessions (id " KEY ", tenant bigint NOT NULL, family bigint NOT NULL,"                     \
    " holder bigint NOT NULL, fence bigint NOT NULL, seen bigint NOT NULL, created bigint NOT NULL,"         \
    " used bigint NOT NULL, name " TEXT ", settings " BLOB " NOT NULL, UNIQUE (tenant, name));"              \
    "CREATE INDEX sessions_by_holder ON sessions (holder, used);"                                            \
    "CREATE TABLE generations (session bigint NOT NULL, number bigint NOT NULL, oldest bigint NOT NULL,"     \
    " time bigint NOT NULL, size bigint NOT NULL, bytes bigint NOT NULL, hash_seed bigint NOT NULL,"         \
    " status " TEXT " NOT NULL, chunks " BLOB " NOT NULL, code " BLOB " NOT NULL, lost " BLOB " NOT NULL,"   \
    " variables " BLOB " NOT NULL, PRIMARY KEY (session, number));"                                          \
    "CREATE TABLE chunks (id " KEY ", family bigint NOT NULL, bytes bigint NOT NULL,"                        \
    " data " BLOB " NOT NULL);"                                                                              \
    "CREATE TABLE shares (id " KEY ", holds bigint NOT NULL);"                                               \
    "CREATE TABLE loose (id " KEY ", session bigint NOT NULL, tenant bigint NOT NULL,"                       \
    " family bigint NOT NULL, chunks " BLOB " NOT NULL);"                                                    \
    "CREATE INDEX loose_by_session ON loose (session);"

static const char *const schemas[] = {
    [DIALECT_SQLITE] =
        TABLES("integer PRIMARY KEY", "text", "blob")
        "CREATE TABLE blocks (last bigint NOT NULL);"
        "INSERT INTO blocks VALUES (0);",
    [DIALECT_POSTGRES] =
        TABLES("bigint PRIMARY KEY", "text COLLATE \"C\"", "bytea")
        "CREATE SEQUENCE blocks;"
        "CREATE TABLE holders (id bigint PRIMARY KEY, pid integer NOT NULL, renewed timestamptz NOT NULL,"
        " expires timestamptz NOT NULL);"
        /* What is worth compressing arrives compressed. */
        "ALTER TABLE chunks ALTER data SET STORAGE EXTERNAL;",
};

/* A new store is made in format 1 and upgraded, so that it cannot differ from an old one. */
#define UPGRADE(KEY, TEXT, BLOB)                                                                             \
    "ALTER TABLE sessions ADD parent bigint NOT NULL DEFAULT 0;"                                             \
    "ALTER TABLE sessions ADD parent_name " TEXT ";"                                                         \
    "ALTER TABLE sessions ADD base bigint NOT NULL DEFAULT 0;"                                               \
    "ALTER TABLE sessions ADD pins " BLOB ";"                                                                \
    "ALTER TABLE sessions ADD expires bigint;"                                                               \
    "ALTER TABLE sessions ADD labels " BLOB ";"                                                              \
    "ALTER TABLE shares ADD span bigint NOT NULL DEFAULT 1;"                                                 \
    "CREATE TABLE digests (id " KEY ", tenant bigint NOT NULL, digest bigint NOT NULL);"                     \
    "CREATE INDEX digests_by_value ON digests (tenant, digest);"

static const char *const upgrades[] = {
    [DIALECT_SQLITE] = UPGRADE("integer PRIMARY KEY", "text", "blob"),
    [DIALECT_POSTGRES] =
        UPGRADE("bigint PRIMARY KEY", "text COLLATE \"C\"", "bytea")
        /* An older supervisor that read the version just before the upgrade gives none here, and cannot join. */
        "ALTER TABLE holders ADD version bigint NOT NULL DEFAULT 1;"
        "ALTER TABLE holders ALTER version DROP DEFAULT;",
};

#define ROW_USAGE                                                                                            \
    "CREATE TABLE IF NOT EXISTS row_usage (tenant bigint, slot bigint, bytes bigint NOT NULL,"               \
    " chunk_bytes bigint NOT NULL, PRIMARY KEY (tenant, slot))"

#define RECEIPTS(TEXT, BLOB)                                                                                 \
    "CREATE TABLE IF NOT EXISTS receipts (tenant bigint NOT NULL, id " TEXT " NOT NULL,"                     \
    " number bigint NOT NULL, digest bigint NOT NULL, holder bigint NOT NULL, state bigint NOT NULL,"        \
    " session " TEXT " NOT NULL, generation bigint NOT NULL, position bigint, reply " BLOB " NOT NULL,"      \
    " UNIQUE (tenant, id), UNIQUE (tenant, number), UNIQUE (tenant, position))"
#define METERS                                                                                               \
    "CREATE TABLE IF NOT EXISTS meters (tenant bigint, counter bigint, amount bigint NOT NULL,"              \
    " PRIMARY KEY (tenant, counter))"
#define EXPIRY_INDEX                                                                                         \
    "CREATE INDEX IF NOT EXISTS sessions_by_expiry ON sessions ((used + expires)) WHERE expires IS NOT NULL"
#define UNLESS_THERE(name, statement)                                                                        \
    "DO $$ BEGIN IF to_regclass('" name "') IS NULL THEN PERFORM pg_advisory_xact_lock(0); " statement ";"   \
    " END IF; END $$"

/*
 * No index is trusted: a damaged entry could lead to another tenant's row.
 *
 * The first column of a checked statement tests the row itself, and db.c fails the transaction unless it is
 * true. SQLite reads indexed columns from the index, so there the index yields only a rowid, and the row is
 * joined to it. PostgreSQL reads every column from the row, provided that one of them is not in the index.
 * Its driver writes `ctid` for `rowid`.
 *
 * An update tests the row with IF_ROW, whose NULL breaks a constraint. That needs no answer from the server.
 */
#define CHECKED(text) {text, NULL, true}
#define IF_ROW(condition, value) "CASE WHEN " condition " THEN " value " END"
#define DIRECT(columns, table, condition) "SELECT " condition ", " columns " FROM " table " WHERE " condition
#define JOINED(table, condition, rest)                                                                       \
    "(SELECT rowid AS found FROM " table " WHERE " condition rest ") AS entry"                               \
    " LEFT JOIN " table " ON " table ".rowid = found"
/* SQLite has one writer at a time. PostgreSQL must be told, by `lock`, which rows a transaction will change. */
#define FIND_AND(lock, columns, table, condition, rest)                                                      \
    {"SELECT " condition ", " columns " FROM " JOINED(table, condition, rest),                               \
     DIRECT(columns, table, condition) rest lock, true}
#define FIND(...) FIND_AND("", __VA_ARGS__)
#define FIND_LOCKING(...) FIND_AND(" FOR UPDATE", __VA_ARGS__)
#define FIND_UNLOCKED(...) FIND_AND(" FOR UPDATE SKIP LOCKED", __VA_ARGS__, " LIMIT 1")
/* SQLite has RETURNING only from 3.35, and RHEL 9 has 3.34. So there a query goes first, and the change follows. */
#define REMOVE(query, columns, table, condition)                                                             \
    {query, "DELETE FROM " table " WHERE " condition " RETURNING " columns, true,                            \
     "DELETE FROM " table " WHERE " condition}
#define REMOVE_BY_ID(columns, table, condition)                                                              \
    REMOVE("SELECT " columns " FROM " table " WHERE " condition, columns, table, condition)
#define REMOVE_BY_INDEX(table, condition)                                                                    \
    REMOVE("SELECT " condition " FROM " JOINED(table, condition, ""), condition, table, condition)

/*
 * An entry whose key is damaged hides its row, and can lead a search astray. Such a search ends next to that
 * entry. So before a row is taken to be missing, the rows on both sides must be found by their own keys.
 */
#define HIDES_NO_ROW(table, same_key, side, condition)                                                       \
    "coalesce((SELECT (SELECT NOT " condition " OR EXISTS (SELECT 1 FROM " table " WHERE " same_key ")"      \
    " FROM " table " AS near WHERE near.rowid = next.rowid) IS TRUE"                                         \
    " FROM " table " AS next WHERE " side " LIMIT 1), true)"
#define TENANT_BESIDE(sign, order)                                                                           \
    HIDES_NO_ROW("tenants", "name = near.name", "name " sign " $1 ORDER BY name" order, "true")
#define SESSION_BESIDE(sign, order)                                                                          \
    HIDES_NO_ROW("sessions", "tenant = near.tenant AND name = near.name",                                    \
                 "(tenant, name) " sign " ($1, $2) ORDER BY tenant" order ", name" order, "name IS NOT NULL")
#define GENERATION_BESIDE(sign, order, key, condition)                                                       \
    HIDES_NO_ROW("generations", "session = near.session AND number = near.number",                           \
                 "(session, number) " sign " (" key ") ORDER BY session" order ", number" order, condition)

/*
 * NEWEST finds a session's newest generation as `newest`. IS_NEWEST checks it, once it is joined as `g`.
 * Without the plus sign, SQLite would seek by the session alone, and scan its generations.
 */
#define NEWEST(id) "(SELECT rowid FROM generations WHERE session = " id " ORDER BY number DESC LIMIT 1)"
#define JOIN_NEWEST " LEFT JOIN generations AS g ON g.rowid = newest"
#define IS_NEWEST(id)                                                                                        \
    "g.session = " id " AND NOT EXISTS (SELECT 1 FROM generations WHERE session = " id                       \
    " AND number > g.number) AND " GENERATION_BESIDE(">", "", id ", +g.number", "session = " id)
#define HAS_NO_GENERATION(id)                                                                                \
    GENERATION_BESIDE("<", " DESC", id ", 9223372036854775807", "true")                                      \
    " AND " GENERATION_BESIDE(">", "", id ", 9223372036854775807", "true")

#define SESSION "id, tenant, family, holder, fence, seen, base, pins IS NOT NULL"
#define SESSION_WITH_ID DIRECT(SESSION, "sessions", "id = $1")
#define GENERATIONS "generations", "session = $1 AND number BETWEEN $2 AND $3", " ORDER BY number LIMIT $4"
#define UNREFERENCED "id, tenant, family, chunks"
#define IN_RANGE "id BETWEEN $1 AND $2"
#define UNSHARED                                                                                             \
    "coalesce((SELECT shares.id + span FROM shares WHERE shares.id <= chunks.id"                             \
    " ORDER BY shares.id DESC LIMIT 1), 0) <= chunks.id"
#define RECEIPT "tenant = $1 AND number = $2"
#define SET_RECEIPT(changes) {"UPDATE receipts SET digest = " IF_ROW(RECEIPT, "digest") ", " changes " WHERE " RECEIPT}
#define SUM(value) "CAST(coalesce(sum(" value "), 0) AS bigint)"
#define ALL_ROWS(condition) "count(*) = count(" IF_ROW(condition, "1") ")"
#define ADD_TO_SLOT(table, bytes)                                                                            \
    " ON CONFLICT (tenant, slot) DO UPDATE SET bytes = "                                                     \
    IF_ROW(table ".tenant = $1 AND " table ".slot = $2", bytes)

static const struct {
    const char *text;
    const char *postgres; /* where it differs */
    bool is_checked;
    const char *change; /* what SQLite runs next */
} statements[SQL_STATEMENT_COUNT] = {
    /* A crash of the server must not hand out a block again while a supervisor remembers ids from it. */
    [SQL_RESERVE_IDS] = {"SELECT last + 1 FROM blocks",
                         "SELECT nextval('blocks'), set_config('synchronous_commit', 'on', true)",
                         .change = "UPDATE blocks SET last = last + 1"},
    [SQL_LOCK] = {"SELECT $1", "SELECT pg_advisory_xact_lock($1)"},
    /* Fails, by dividing by zero, if the tables were made anew. An answer would cost a round trip. */
    [SQL_SAME_STORE] = {"SELECT $1", "SELECT 1 / count(*) FROM format WHERE tableoid::bigint = $1"},
    [SQL_ADD_TABLES] = {ROW_USAGE " WITHOUT ROWID", UNLESS_THERE("row_usage", ROW_USAGE)},
    [SQL_ADD_METERS] = {METERS " WITHOUT ROWID", UNLESS_THERE("meters", METERS)},
    [SQL_ADD_EXPIRY_INDEX] = {EXPIRY_INDEX, UNLESS_THERE("sessions_by_expiry", EXPIRY_INDEX)},

    [SQL_TENANT_FIND] = FIND("id, hash_seed", "tenants", "name = $1", ""),
    [SQL_TENANT_NOT_HIDDEN] = CHECKED("SELECT " TENANT_BESIDE("<", " DESC") " AND " TENANT_BESIDE(">", "")),
    [SQL_TENANT_SEED] = CHECKED(DIRECT("hash_seed", "tenants", "id = $1")),
    [SQL_TENANT_ADD] = {"INSERT INTO tenants VALUES ($1, $2, $3) ON CONFLICT (name) DO NOTHING"},
    /* Not checked, since it follows no entry to its row. */
    [SQL_TENANT_SESSIONS] = {"SELECT count(*) FROM sessions WHERE tenant = $1 AND name IS NOT NULL"},

    [SQL_USAGE_ADD_CHUNKS] = {"INSERT INTO usage VALUES ($1, $2, $3)" ADD_TO_SLOT("usage", "usage.bytes + $3")},
    [SQL_USAGE_ADD_ROWS] = {"INSERT INTO row_usage VALUES ($1, $2, $3, $4)"
                            ADD_TO_SLOT("row_usage", "row_usage.bytes + $3")
                            ", chunk_bytes = row_usage.chunk_bytes + $4"},
    [SQL_USAGE_CORRECT] = {"INSERT INTO row_usage VALUES ($1, $2, $3, $4)"
                           ADD_TO_SLOT("row_usage", "$3") ", chunk_bytes = $4"},
    [SQL_USAGE_READ] = CHECKED(
        "SELECT c.ok AND r.ok, c.bytes, r.bytes, r.chunk_bytes, corrections, correction, chunk_correction FROM"
        " (SELECT " ALL_ROWS("tenant = $1") " AS ok, " SUM("bytes") " AS bytes"
        " FROM " JOINED("usage", "tenant = $1", "") ") AS c,"
        " (SELECT " ALL_ROWS("tenant = $1") " AS ok, " SUM("bytes") " AS bytes,"
        " " SUM("chunk_bytes") " AS chunk_bytes, count(" IF_ROW("slot < 0", "1") ") AS corrections,"
        " " SUM(IF_ROW("slot < 0", "bytes")) " AS correction,"
        " " SUM(IF_ROW("slot < 0", "chunk_bytes")) " AS chunk_correction"
        " FROM row_usage WHERE tenant = $1) AS r"),
    [SQL_METER_ADD] = {"INSERT INTO meters VALUES ($1, $2, $3)"
                       " ON CONFLICT (tenant, counter) DO UPDATE SET amount = meters.amount + $3"},
    [SQL_METER_READ] = CHECKED(DIRECT("counter, amount", "meters", "tenant = $1")),

    [SQL_SESSION_NAMED] = FIND(SESSION, "sessions", "tenant = $1 AND name = $2", ""),
    [SQL_SESSION_LOCK_NAMED] = FIND_LOCKING(SESSION, "sessions", "tenant = $1 AND name = $2", ""),
    [SQL_SESSION_NOT_HIDDEN] = CHECKED("SELECT " SESSION_BESIDE("<", " DESC") " AND " SESSION_BESIDE(">", "")),
    [SQL_SESSION_READ] = CHECKED(SESSION_WITH_ID),
    [SQL_SESSION_BY_ID] = {SESSION_WITH_ID, SESSION_WITH_ID " FOR UPDATE", true},
    [SQL_SESSION_HELD_BY] = FIND_UNLOCKED(SESSION, "sessions", "holder = $1"),
    [SQL_SESSION_UNUSED] = FIND_UNLOCKED(SESSION, "sessions", "holder = 0 AND used < $1"),
    /* The plus sign keeps SQLite from choosing the index of holders, which has every session. */
    [SQL_SESSION_EXPIRED] = FIND_UNLOCKED(SESSION, "sessions",
                                          "expires IS NOT NULL AND used + expires <= $1 AND +holder = 0"),
    [SQL_SESSION_ANY_DUE] = {"SELECT 1 FROM sessions WHERE expires IS NOT NULL AND used + expires <= $1 LIMIT 1"},
    [SQL_SESSION_SET_TTL] = {"UPDATE sessions SET base = " IF_ROW("id = $1", "base") ","
                             " expires = nullif(CAST($2 AS bigint), 0) WHERE id = $1"},
    [SQL_SESSION_DELETED_OF_TENANT] = FIND_LOCKING(SESSION, "sessions",
                                                   "tenant = $1 AND name IS NULL AND holder = -1", " LIMIT 1"),
    [SQL_SESSION_NEXT_HOLDER] = FIND(SESSION, "sessions", "holder > $1", " ORDER BY holder LIMIT 1"),
    [SQL_SESSION_SETTINGS] = CHECKED(DIRECT("settings, expires, created", "sessions", "id = $1")),
    [SQL_SESSION_PINS] = CHECKED(DIRECT("pins", "sessions", "id = $1")),
    [SQL_SESSION_PARENT] = CHECKED(DIRECT("parent, parent_name", "sessions", "id = $1") " AND parent <> 0"),
    [SQL_SESSION_SIZES] = FIND("id, length(settings)", "sessions", "tenant = $1", ""),
    [SQL_SESSION_LIST] = CHECKED(
        "SELECT tenant = $1 AND name > $2"
        " AND CASE WHEN newest IS NULL THEN " HAS_NO_GENERATION("s.id") " ELSE " IS_NEWEST("s.id") " END,"
        " " SESSION ", name, created, number, oldest, size, coalesce(time, created),"
        " (SELECT min(number) FROM generations WHERE session = s.id), settings"
        " FROM (SELECT rowid AS found, " NEWEST("sessions.id") " AS newest FROM sessions"
        " WHERE tenant = $1 AND name > $2 ORDER BY name LIMIT $3) AS entry"
        " LEFT JOIN sessions AS s ON s.rowid = found" JOIN_NEWEST),
    [SQL_SESSION_ADD] = {"INSERT INTO sessions (id, tenant, family, holder, fence, seen, created, used, name,"
                         " settings) VALUES ($1, $2, $3, $4, $5, $6, $7, $7, $8, $9)"},
    [SQL_SESSION_HOLD] = {"UPDATE sessions SET holder = " IF_ROW("id = $1", "$2") ", fence = $3,"
                          " used = CASE WHEN used > $4 THEN used ELSE $4 END"
                          " WHERE id = $1"},
    [SQL_SESSION_TOUCH] = {"UPDATE sessions SET used = " IF_ROW("id = $1", "$2") " WHERE id = $1"},
    [SQL_SESSION_CONFIGURE] = {"UPDATE sessions SET settings = " IF_ROW("id = $1", "$2") " WHERE id = $1"},
    [SQL_SESSION_SET_PINS] = {"UPDATE sessions SET base = " IF_ROW("id = $1", "base") ", pins = $2 WHERE id = $1"},
    [SQL_SESSION_SET_PARENT] = {"UPDATE sessions SET parent = " IF_ROW("id = $1", "$2") ", parent_name = $3,"
                                " base = $4, expires = (SELECT expires FROM sessions WHERE id = $2) WHERE id = $1"},
    [SQL_SESSION_SHOW] = {"UPDATE sessions SET seen = " IF_ROW("id = $1", "1") ", holder = $2 WHERE id = $1"},
    [SQL_SESSION_MARK_DELETED] = {"UPDATE sessions SET holder = " IF_ROW("id = $1", "-1") ", seen = 0,"
                                  " name = NULL WHERE id = $1"},
    [SQL_SESSION_REMOVE] = REMOVE_BY_ID("id = $1, length(settings)", "sessions", "id = $1"),

    /* The LIMIT keeps the subquery from being repeated wherever `newest` is named. */
    [SQL_GENERATION_NEWEST] = CHECKED("SELECT " IS_NEWEST("$1") ", number, oldest, size, chunks"
                                      " FROM (SELECT " NEWEST("$1") " AS newest LIMIT 1) AS entry" JOIN_NEWEST
                                      " WHERE newest IS NOT NULL"),
    [SQL_GENERATION_NOT_HIDDEN] = CHECKED("SELECT " HAS_NO_GENERATION("$1")),
    /* Not checked, so that damage cannot keep a lease from ending. The collector checks what it is told. */
    [SQL_GENERATION_OLDEST_HINT] = {"SELECT oldest FROM generations WHERE rowid = " NEWEST("$1")},
    [SQL_GENERATION_READ] = FIND("size, hash_seed, status, chunks, code, lost, variables", "generations",
                                 "session = $1 AND number = $2", ""),
    [SQL_GENERATION_NUMBERS] = FIND("number, oldest", GENERATIONS),
    [SQL_GENERATION_LISTS] = FIND("number, chunks, length(chunks) + length(code) + length(lost) +"
                                  " length(variables)", GENERATIONS),
    [SQL_GENERATION_HISTORY] = FIND("number, time, code, status, size, bytes", GENERATIONS),
    [SQL_GENERATION_ADD] = {"INSERT INTO generations VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)"},
    [SQL_GENERATION_SET_OLDEST] = {"UPDATE generations SET oldest = " IF_ROW("session = $1", "$2")
                                   " WHERE rowid = " NEWEST("$1")},
    [SQL_GENERATION_REMOVE] = REMOVE_BY_INDEX("generations", "session = $1 AND number BETWEEN $2 AND $3"),

    [SQL_CHUNK_READ] = CHECKED(DIRECT("data", "chunks", "id = $2")
                               " AND (SELECT " IF_ROW("id = $1", "chunks.family IN (family, tenant)")
                               " FROM sessions WHERE id = $1)"),
    [SQL_CHUNK_ADD] = {"INSERT INTO chunks VALUES ($1, $2, $3, $4)"},
    [SQL_CHUNK_UNSHARED_BYTES] = CHECKED("SELECT " ALL_ROWS(IN_RANGE) ", " SUM("bytes") " FROM chunks"
                                         " WHERE " IN_RANGE " AND " UNSHARED),
    [SQL_CHUNK_REMOVE] = REMOVE_BY_ID(IN_RANGE " AND family IN ($3, $4), bytes, family", "chunks", IN_RANGE),
    /* Not checked: the chunk's own row gives its tenant and its bytes, and the caller compares those. */
    [SQL_DIGEST_FIND] = {"SELECT id, data FROM chunks WHERE family = $1"
                         " AND id = (SELECT id FROM digests WHERE tenant = $1 AND digest = $2 LIMIT 1)"},
    [SQL_DIGEST_ADD] = {"INSERT INTO digests VALUES ($1, $2, $3)"},
    [SQL_DIGEST_REMOVE] = {"DELETE FROM digests WHERE " IN_RANGE},
    /* From the top down, the rows that may cover an id from $1 to before $2. */
    [SQL_SHARE_FIND] = CHECKED(DIRECT("id, span, holds", "shares", "id < $2")
                               " AND id >= coalesce((SELECT max(id) FROM shares WHERE id <= $1), 0)"
                               " ORDER BY id DESC LIMIT $3"),
    [SQL_SHARE_ADD] = {"INSERT INTO shares VALUES ($1, $2, $3)"},
    /* No index can answer the sum, so a row with another id stays. */
    [SQL_SHARE_REMOVE] = {"DELETE FROM shares WHERE id = $1 AND 0 + id = $1"},

    [SQL_UNREFERENCED_OF_SESSION] = FIND("chunks", "loose", "session = $1", ""),
    [SQL_UNREFERENCED_OF_TENANT] = {"SELECT chunks FROM loose WHERE tenant = $1"}, /* uses no index */
    [SQL_UNREFERENCED_NEXT] = FIND_UNLOCKED(UNREFERENCED, "loose", "session = 0"),
    [SQL_UNREFERENCED_NEXT_OF_TENANT] = FIND_LOCKING(UNREFERENCED, "loose", "session = 0 AND tenant = $1",
                                                     " LIMIT 1"),
    [SQL_UNREFERENCED_ADD] = {"INSERT INTO loose VALUES ($1, $2, $3, $4, $5)"},
    [SQL_UNREFERENCED_SHORTEN] = {"UPDATE loose SET chunks = " IF_ROW("id = $1", "$2") " WHERE id = $1"},
    [SQL_UNREFERENCED_REMOVE] = REMOVE_BY_ID("id = $1", "loose", "id = $1"),
    /* Each of these two follows SQL_UNREFERENCED_OF_SESSION, which has checked the same entries. */
    [SQL_UNREFERENCED_ABANDON] = {"UPDATE loose SET session = 0 WHERE session = $1"},
    [SQL_UNREFERENCED_REMOVE_OF_SESSION] = {"DELETE FROM loose WHERE session = $1"},

    [SQL_ADD_RECEIPTS] = {RECEIPTS("text", "blob"),
                          UNLESS_THERE("receipts", RECEIPTS("text COLLATE \"C\"", "bytea"))},
    [SQL_RECEIPT_FIND] = FIND("number, holder, state, digest, generation, session, reply", "receipts",
                              "tenant = $1 AND id = $2", ""),
    [SQL_RECEIPT_LAST_NUMBER] = {"SELECT coalesce(max(number), 0) FROM receipts WHERE tenant = $1"},
    [SQL_RECEIPT_LAST_POSITION] = {"SELECT coalesce(max(position), 0) FROM receipts WHERE tenant = $1"},
    [SQL_RECEIPT_ADD] = {"INSERT INTO receipts VALUES ($1, $2, $3, $4, $5, 0, $6, -1, NULL, '')"},
    [SQL_RECEIPT_HOLD] = SET_RECEIPT("holder = $3"),
    [SQL_RECEIPT_MARK] = SET_RECEIPT("state = 1, session = coalesce(nullif($3, ''), session), generation = $4"),
    [SQL_RECEIPT_SETTLE] = SET_RECEIPT("state = $3, session = $4, generation = $5"),
    [SQL_RECEIPT_ADD_REPLY] = SET_RECEIPT("position = $3, reply = $4"),
    [SQL_RECEIPT_DROP_REPLIES] = {"UPDATE receipts SET position = NULL, reply = ''"
                                  " WHERE tenant = $1 AND position <= $2"},
    [SQL_RECEIPT_WITHDRAW] = {"DELETE FROM receipts WHERE " RECEIPT " AND state = 0"},
    [SQL_RECEIPT_REMOVE_OLD] = {"DELETE FROM receipts WHERE tenant = $1 AND number <= $2"},
};
/* clang-format on */

const char *statements_schema(enum dialect dialect)
{
    return schemas[dialect];
}

const char *statements_upgrade(enum dialect dialect)
{
    return upgrades[dialect];
}

static void translate(struct buffer *out, const char *text, enum dialect dialect)
{
    buffer_printf(out, "%s", text);
    if (buffer_string(out) == NULL)
        return;
    /* To SQLite $2 is a name, and ?2 the second parameter. */
    const char *from = dialect == DIALECT_SQLITE ? "$" : "rowid",
               *to = dialect == DIALECT_SQLITE ? "?" : "ctid ";
    for (char *at = (char *)out->data; (at = strstr(at, from)) != NULL;)
        at = mempcpy(at, to, strlen(to));
}

void statements_write(struct buffer *out, enum statement statement, enum dialect dialect)
{
    const char *special = dialect == DIALECT_POSTGRES ? statements[statement].postgres : NULL;
    translate(out, special != NULL ? special : statements[statement].text, dialect);
}

bool statements_write_change(struct buffer *out, enum statement statement)
{
    if (statements[statement].change != NULL)
        translate(out, statements[statement].change, DIALECT_SQLITE);
    return statements[statement].change != NULL;
}

bool statements_is_checked(enum statement statement)
{
    return statements[statement].is_checked;
}
