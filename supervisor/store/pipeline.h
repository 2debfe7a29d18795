/*
 * One connection to PostgreSQL, on which statements are sent without waiting for each answer, and no wait is
 * endless. Failures go to db_fail. Once the connection has broken, it is closed and calls do nothing.
 */
#ifndef SUPERVISOR_STORE_PIPELINE_H
#define SUPERVISOR_STORE_PIPELINE_H

#include "supervisor/store/db.h"
#include "supervisor/store/libpq.h"

struct pipeline {
    struct db db;
    struct libpq pq;
    PGconn *connection;
    PGresult *result; /* of the last statement before the last wait */
    int row;
    int reply_seconds; /* the longest silence to wait through; pipeline_connect sets it */
    bool has_answered;
    bool prepared[SQL_STATEMENT_COUNT];
    struct error outage; /* repeated until `retry_time`, so that queued jobs do not each wait for it */
    double retry_time;
};

void pipeline_connect(struct pipeline *pipeline, const char *url);
void pipeline_close(struct pipeline *pipeline);
/* Between transactions. Closes a connection that the server has ended, which is not a failure. */
MUST_CHECK bool pipeline_is_connected(struct pipeline *pipeline);

/* Sends a statement that is not in the table. `argument` is its $1, if it has one. */
void pipeline_send_text(struct pipeline *pipeline, const char *text, int64_t argument);
/* Waits for all that was sent. True if the last statement gave a row. */
bool pipeline_wait(struct pipeline *pipeline);

/* These belong to the driver. */
void pipeline_run(struct db *db, struct db_call call);
bool pipeline_query(struct db *db, struct db_call call);
bool pipeline_next(struct db *db);
/* Reads a bigint, or a narrower integer or boolean that is not negative. */
int64_t pipeline_int(struct db *db, int column);
struct bytes pipeline_bytes(struct db *db, int column);

#endif
