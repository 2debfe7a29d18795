/* A server's log, one JSON line a run on standard error, and its Prometheus metrics. */
#ifndef SUPERVISOR_API_TELEMETRY_H
#define SUPERVISOR_API_TELEMETRY_H

#include "supervisor/session/service.h"

#define TELEMETRY_BUCKETS 9

/* All zeros has seen nothing. */
struct telemetry {
    struct buffer counters; /* of struct counter */
    uint64_t run_buckets[TELEMETRY_BUCKETS];
    uint64_t runs;
    double run_seconds, cpu_seconds;
    uint64_t dropped_lines;
    uint64_t warnings;
    double warned_at[ERROR_CODE_COUNT];
};

/* An observer of the service, whose context is a `struct telemetry`. */
void telemetry_observe(void *context, const struct service_record *record);
/*
 * Tells of a request to /run_code that got no result. Anyone can cause that, so each error code gets at most
 * one line a second. `tenant` may be NULL.
 */
void telemetry_warn_unserved(struct telemetry *telemetry, const struct tenant *tenant,
                             const struct error *error);
/* With the reply to service_reload. */
void telemetry_log_reload(struct telemetry *telemetry, const struct error *error, struct bytes result);
/* Appends the text format. It names no session, and no tenant but `reader`, which may be NULL. */
void telemetry_write_metrics(const struct telemetry *telemetry, const struct service *service,
                             const struct tenant *reader, struct buffer *out);
void telemetry_free(struct telemetry *telemetry);

#endif
