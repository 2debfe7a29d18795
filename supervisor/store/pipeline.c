#include "supervisor/store/pipeline.h"

#include <endian.h>
#include <poll.h>
#include <stdio.h>

#include "policy/common/clock.h"

#define CONNECT_SECONDS "5"
#define DIVISION_BY_ZERO "22012" /* which only SQL_SAME_STORE can cause */

enum {
    REPLY_TIMEOUT_SECONDS = 10,
    BINARY = 1
};

static const Oid type_oids[] = {[DB_TYPE_INT] = 20, [DB_TYPE_TEXT] = 25, [DB_TYPE_BLOB] = 17};

/* By the start of their SQLSTATE. Any other error leaves the store unavailable. */
static const struct {
    const char *state;
    enum error_code code;
    const char *summary;
} server_errors[] = {
    {"53100", ERROR_STORE_FULL, "is full"},
    {"XX001", ERROR_STORE_DAMAGED, "is damaged"},
    {"XX002", ERROR_STORE_DAMAGED, "is damaged"},
    {"23", ERROR_STORE_DAMAGED, "is damaged"},    /* a constraint */
    {"42703", ERROR_STORE_DAMAGED, "is damaged"}, /* a missing column */
    {"42P", ERROR_STORE_DAMAGED, "is damaged"},   /* a missing or foreign table */
    {"", ERROR_STORE_UNAVAILABLE, "refused a request"},
};

void pipeline_close(struct pipeline *pipeline)
{
    pipeline->pq.clear(take_pointer(&pipeline->result));
    pipeline->pq.finish(take_pointer(&pipeline->connection));
    memset(pipeline->prepared, 0, sizeof pipeline->prepared);
}

/* `waited` is how long it took to find out. */
static void disconnect(struct pipeline *pipeline, const char *cause, double waited)
{
    error_format(&pipeline->outage, ERROR_STORE_UNAVAILABLE, 0, "cannot reach the store %s: %.*s",
                 pipeline->db.name, (int)strcspn(cause, "\n"), cause);
    db_fail(&pipeline->db, pipeline->outage.code, "%s", pipeline->outage.message);
    pipeline->retry_time = clock_now() + waited / 2;
    pipeline_close(pipeline);
}

static bool check(struct pipeline *pipeline, bool succeeded)
{
    if (!succeeded)
        disconnect(pipeline, pipeline->pq.errorMessage(pipeline->connection), 0);
    return succeeded;
}

/* PgBouncer refuses these at login, in words alone: libpq gives no SQLSTATE there. */
static void fail_to_connect(struct pipeline *pipeline, double waited)
{
    const char *message = pipeline->pq.errorMessage(pipeline->connection);
    const char *refusal = strstr(message, "unsupported startup parameter");
    char cause[512];
    if (refusal != NULL)
        snprintf(cause, sizeof cause,
                 "its connection pooler refuses an %.*s; take that out of the URL and the environment "
                 "(PGOPTIONS), and give settings with ALTER DATABASE or ALTER ROLE instead",
                 (int)strcspn(refusal, "\n"), refusal);
    disconnect(pipeline, refusal != NULL ? cause : message, waited);
}

static void ignore_notice(void *argument, const char *message)
{
    (void)argument, (void)message;
}

void pipeline_connect(struct pipeline *pipeline, const char *url)
{
    const struct libpq *pq = &pipeline->pq;
    double start = clock_now();
    if (start < pipeline->retry_time) {
        db_fail(&pipeline->db, pipeline->outage.code, "%s", pipeline->outage.message);
        return;
    }
    /* The URL overrides what comes before it. */
    const char *const keys[] = {"connect_timeout", "fallback_application_name", "dbname", "client_encoding",
                                NULL};
    const char *const values[] = {CONNECT_SECONDS, "cellkeep", url, "UTF8", NULL};
    PGconn *connection = pipeline->connection = pq->connectdbParams(keys, values, true);
    pipeline->reply_seconds = REPLY_TIMEOUT_SECONDS;
    pipeline->has_answered = false;
    if (connection == NULL)
        db_fail_no_memory(&pipeline->db);
    else if (pq->status(connection) != CONNECTION_OK)
        fail_to_connect(pipeline, clock_now() - start);
    else if (check(pipeline, pq->setnonblocking(connection, true) == 0 && pq->enterPipelineMode(connection)))
        pq->setNoticeProcessor(connection, ignore_notice, NULL);
}

bool pipeline_is_connected(struct pipeline *pipeline)
{
    while (pipeline->connection != NULL) {
        struct pollfd input = {.fd = pipeline->pq.socket(pipeline->connection), .events = POLLIN};
        if (poll(&input, 1, 0) <= 0)
            return true;
        if (!pipeline->pq.consumeInput(pipeline->connection))
            pipeline_close(pipeline);
    }
    return false;
}

static void report(struct pipeline *pipeline, const PGresult *result)
{
    const char *state = pipeline->pq.resultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = pipeline->pq.resultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    /* No state means an error of libpq's own, 57P that the server is ending the connection, and 08 that the
     * connection is at fault. */
    if (state == NULL || message == NULL || strncmp(state, "57P", 3) == 0 || strncmp(state, "08", 2) == 0) {
        disconnect(pipeline, message != NULL ? message : pipeline->pq.errorMessage(pipeline->connection), 0);
        return;
    }
    if (strcmp(state, DIVISION_BY_ZERO) == 0) {
        db_fail(
            &pipeline->db, ERROR_STORE_UNAVAILABLE,
            "the store %s is no longer the one that was opened: its tables were replaced; restart cellkeep",
            pipeline->db.name);
        return;
    }
    size_t i = 0;
    while (strncmp(state, server_errors[i].state, strlen(server_errors[i].state)) != 0)
        i++;
    db_fail(&pipeline->db, server_errors[i].code, "the store %s %s: %s", pipeline->db.name,
            server_errors[i].summary, message);
}

static void fail_for_silence(struct pipeline *pipeline)
{
    /* A pooler accepts a login at once, and then holds the first statement until it has a backend. */
    static const char hint[] =
        "; a connection pooler does that when it cannot reach the database or its pool "
        "is full, so check that pool_size allows for every supervisor";
    char cause[256];
    snprintf(cause, sizeof cause, "the server has not answered for %d seconds%s", pipeline->reply_seconds,
             pipeline->has_answered ? "" : hint);
    disconnect(pipeline, cause, pipeline->reply_seconds);
}

/* Sends and receives until a result can be taken without blocking. */
static bool await_result(struct pipeline *pipeline)
{
    const struct libpq *pq = &pipeline->pq;
    PGconn *connection = pipeline->connection;
    for (;;) {
        int unsent = pq->flush(connection);
        if (!check(pipeline, unsent >= 0 && pq->status(connection) == CONNECTION_OK))
            return false;
        if (!pq->isBusy(connection))
            return true;
        struct pollfd socket = {.fd = pq->socket(connection), .events = unsent ? POLLIN | POLLOUT : POLLIN};
        if (poll(&socket, 1, pipeline->reply_seconds * 1000) == 0) {
            fail_for_silence(pipeline);
            return false;
        }
        if (!check(pipeline, pq->consumeInput(connection)))
            return false;
    }
}

bool pipeline_wait(struct pipeline *pipeline)
{
    const struct libpq *pq = &pipeline->pq;
    pq->clear(take_pointer(&pipeline->result));
    pipeline->row = 0;
    if (pipeline->connection == NULL || !check(pipeline, pq->pipelineSync(pipeline->connection)))
        return false;
    /* One NULL follows each statement's result. A second means that libpq has lost track. */
    for (int nulls = 0;
         pipeline->connection != NULL && check(pipeline, nulls < 2) && await_result(pipeline);) {
        PGresult *result = pq->getResult(pipeline->connection);
        nulls = result == NULL ? nulls + 1 : 0;
        if (result == NULL)
            continue;
        pipeline->has_answered = true;
        ExecStatusType status = pq->resultStatus(result);
        if (status == PGRES_FATAL_ERROR)
            report(pipeline, result);
        if (status == PGRES_TUPLES_OK || status == PGRES_COMMAND_OK) {
            pq->clear(pipeline->result);
            pipeline->result = take_pointer(&result);
        }
        pq->clear(result);
        if (status == PGRES_PIPELINE_SYNC)
            return !pipeline->db.failed && pq->ntuples(pipeline->result) > 0;
    }
    return false;
}

static bool prepare(struct pipeline *pipeline, struct db_call call, const char *name)
{
    Oid types[DB_MAX_VALUES];
    for (size_t i = 0; i < call.count; i++)
        types[i] = type_oids[call.values[i].type];
    AUTO_BUFFER struct buffer text = {0};
    statements_write(&text, call.statement, DIALECT_POSTGRES);
    if (text.failed)
        db_fail_no_memory(&pipeline->db);
    else if (check(pipeline, pipeline->pq.sendPrepare(pipeline->connection, name, (const char *)text.data,
                                                      (int)call.count, types)))
        pipeline_wait(pipeline);
    return pipeline->prepared[call.statement] = !pipeline->db.failed;
}

void pipeline_run(struct db *db, struct db_call call)
{
    struct pipeline *pipeline = CONTAINER_OF(db, struct pipeline, db);
    char name[16];
    snprintf(name, sizeof name, "%d", call.statement);
    if (pipeline->connection == NULL ||
        (!pipeline->prepared[call.statement] && !prepare(pipeline, call, name)))
        return;
    uint64_t integers[DB_MAX_VALUES];
    const char *values[DB_MAX_VALUES];
    int sizes[DB_MAX_VALUES], formats[DB_MAX_VALUES];
    for (size_t i = 0; i < call.count; i++) {
        integers[i] = htobe64((uint64_t)call.values[i].integer);
        struct bytes value = call.values[i].type == DB_TYPE_INT ? bytes_of(&integers[i], sizeof *integers)
                                                                : call.values[i].bytes;
        values[i] = value.size > 0 ? (const char *)value.data : "";
        sizes[i] = (int)value.size;
        formats[i] = BINARY;
    }
    check(pipeline, pipeline->pq.sendQueryPrepared(pipeline->connection, name, (int)call.count, values, sizes,
                                                   formats, BINARY));
}

void pipeline_send_text(struct pipeline *pipeline, const char *text, int64_t argument)
{
    uint64_t integer = htobe64((uint64_t)argument);
    const char *value = (const char *)&integer;
    int count = strstr(text, "$1") != NULL, size = sizeof integer, format = BINARY;
    if (pipeline->connection != NULL)
        check(pipeline,
              pipeline->pq.sendQueryParams(pipeline->connection, text, count, &type_oids[DB_TYPE_INT], &value,
                                           &size, &format, BINARY));
}

bool pipeline_query(struct db *db, struct db_call call)
{
    pipeline_run(db, call);
    return pipeline_wait(CONTAINER_OF(db, struct pipeline, db));
}

bool pipeline_next(struct db *db)
{
    struct pipeline *pipeline = CONTAINER_OF(db, struct pipeline, db);
    return ++pipeline->row < pipeline->pq.ntuples(pipeline->result);
}

struct bytes pipeline_bytes(struct db *db, int column)
{
    const struct pipeline *pipeline = CONTAINER_OF(db, struct pipeline, db);
    return bytes_of(pipeline->pq.getvalue(pipeline->result, pipeline->row, column),
                    (size_t)pipeline->pq.getlength(pipeline->result, pipeline->row, column));
}

int64_t pipeline_int(struct db *db, int column)
{
    struct bytes big_endian = pipeline_bytes(db, column);
    uint64_t value = 0;
    for (size_t i = 0; i < big_endian.size; i++)
        value = value << 8 | big_endian.data[i];
    return (int64_t)value;
}
