#include "supervisor/store/pooler.h"

#include <inttypes.h>
#include <stdio.h>

#include "policy/common/random.h"

#define MARK "current_setting('cellkeep.mark', true)"
#define WRONG_MODE                                                                                      \
    "its connection pooler shares one server connection among clients, as in transaction or statement " \
    "mode: set pool_mode = session for this database in PgBouncer, or connect to PostgreSQL directly"

enum {
    ROUNDS = 4,
    /* In session mode, a full pool makes a client wait until another leaves. */
    SECOND_CLIENT_SECONDS = 1
};

static bool has_mark(struct pipeline *pipeline, int64_t mark)
{
    pipeline_send_text(pipeline, "SELECT 1 WHERE " MARK " = $1::text", mark);
    return pipeline_wait(pipeline);
}

/*
 * A pooler does not tell its mode. One that shares backends lends either the one that was used last, and then
 * a second client finds our mark, or each in turn, and then we lose it. A second client that fails proves
 * nothing, and is ignored.
 */
static bool is_shared(struct pipeline *pipeline, const char *url, int64_t mark)
{
    struct pipeline second = {.pq = pipeline->pq};
    pipeline_connect(&second, url);
    second.reply_seconds = SECOND_CLIENT_SECONDS;
    bool shared = false;
    for (int round = 0; round < ROUNDS && !shared; round++)
        shared = !has_mark(pipeline, mark) || has_mark(&second, mark);
    pipeline_close(&second);
    return shared;
}

int64_t pooler_claim_backend(struct pipeline *pipeline, const char *url)
{
    /* The pid that a pooler gives at login is made up, since it has yet to choose a backend. */
    pipeline_send_text(pipeline, "SELECT pg_backend_pid()", 0);
    if (!pipeline_wait(pipeline) ||
        pipeline_int(&pipeline->db, 0) == pipeline->pq.backendPID(pipeline->connection))
        return 0;
    int64_t mark = (int64_t)(random_bits() >> 1 | 1);
    pipeline_send_text(pipeline, "SELECT set_config('cellkeep.mark', $1::text, false)", mark);
    if (pipeline_wait(pipeline) && is_shared(pipeline, url, mark))
        db_fail(&pipeline->db, ERROR_STORE_UNAVAILABLE, "cannot use the store %s: " WRONG_MODE,
                pipeline->db.name);
    if (pipeline->db.failed)
        pipeline_close(pipeline);
    /* PgBouncer does both by default, but its server_reset_query can be changed. */
    pipeline_send_text(pipeline, "DEALLOCATE ALL", 0);
    pipeline_send_text(pipeline, "SELECT pg_advisory_unlock_all()", 0);
    return mark;
}

void pooler_check_backend(struct pipeline *pipeline, int64_t mark)
{
    /* An answer would cost a round trip. */
    char text[512];
    snprintf(text, sizeof text,
             "DO $$ BEGIN IF " MARK " IS DISTINCT FROM '%" PRId64 "' THEN"
             " RAISE connection_exception USING MESSAGE = '" WRONG_MODE "'; END IF; END $$",
             mark);
    pipeline_send_text(pipeline, text, 0);
}
