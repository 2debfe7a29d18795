#include "supervisor/api/telemetry.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <time.h>

#include "policy/common/clock.h"
#include "policy/protocol/schema.h"
#include "policy/protocol/wire.h"
#include "supervisor/json/json.h"

/* Even when each byte is escaped, a line stays within what a pipe takes in one write. */
#define MAX_TENANT_TEXT 200

static const double bucket_bounds[TELEMETRY_BUCKETS] = {0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 30, 120};

enum {
    STATUS,
    RUN_ERROR,
    GENERATION,
    USAGE,
    WARNING
};

/* Read in one pass, since they come after the run's value, which may be large. */
static const struct schema result_schema[] = {
    [STATUS] = {"status", SCHEMA_TEXT, false, NULL},        [RUN_ERROR] = {"error", SCHEMA_ANY, false, NULL},
    [GENERATION] = {"generation", SCHEMA_ANY, false, NULL}, [USAGE] = {"usage", SCHEMA_ANY, false, NULL},
    [WARNING] = {"warning", SCHEMA_TEXT, false, NULL},      {0}};

/* Methods and outcomes are words of the supervisor's own, so there are few of these. */
struct counter {
    const char *method;
    char outcome[32];
    uint64_t count;
};

static void count(struct telemetry *telemetry, const char *method, struct bytes outcome)
{
    struct counter *counters = (struct counter *)(void *)telemetry->counters.data;
    for (size_t i = 0; i < telemetry->counters.size / sizeof *counters; i++) {
        if (strcmp(counters[i].method, method) == 0 && bytes_is(outcome, counters[i].outcome)) {
            counters[i].count++;
            return;
        }
    }
    struct counter first = {.method = method, .count = 1};
    snprintf(first.outcome, sizeof first.outcome, "%.*s", BYTES_FORMAT(outcome));
    buffer_append(&telemetry->counters, &first, sizeof first);
    telemetry->counters.failed = false;
}

/* A log that nobody reads must not stop the server, so a line that would block is counted and dropped. */
static void write_line(struct telemetry *telemetry, const struct buffer *fields)
{
    AUTO_BUFFER struct buffer line = {0};
    if (!fields->failed)
        json_from_wire(&line, buffer_bytes(fields));
    buffer_append(&line, "\n", 1);
    struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (fields->failed || line.failed || poll(&log, 1, 0) != 1 ||
        write(STDERR_FILENO, line.data, line.size) < 0)
        telemetry->dropped_lines++;
}

static struct wire_map begin_line(struct buffer *fields, const struct tenant *tenant)
{
    char stamp[40];
    struct timespec now;
    struct tm calendar;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &calendar));
    snprintf(stamp + length, sizeof stamp - length, ".%03ldZ", now.tv_nsec / 1000000);
    struct wire_map map = wire_begin_map(fields);
    wire_add_string(&map, "time", stamp);
    wire_add_string(&map, "tenant", tenant != NULL ? tenant->name : NULL);
    return map;
}

void telemetry_warn_unserved(struct telemetry *telemetry, const struct tenant *tenant,
                             const struct error *error)
{
    double now = clock_now();
    telemetry->warnings++;
    if (now < telemetry->warned_at[error->code] + 1)
        return;
    telemetry->warned_at[error->code] = now;
    struct error warning = *error;
    error_prefix(&warning, "a request to /run_code got no result");
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = begin_line(&fields, tenant);
    wire_add_string(&map, "outcome", error_code_name(error->code));
    wire_add_text(&map, "warning", bytes_head(bytes_of_string(warning.message), MAX_TENANT_TEXT));
    write_line(telemetry, &fields);
}

void telemetry_log_reload(struct telemetry *telemetry, const struct error *error, struct bytes result)
{
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = begin_line(&fields, NULL);
    wire_add_string(&map, "event", "reload");
    wire_add_string(&map, "outcome", error != NULL ? error_code_name(error->code) : "ok");
    if (error != NULL) {
        wire_add_string(&map, "error", error->message);
        wire_add_string(&map, "warning", "the old configuration is still in force");
    }
    struct wire_items items = wire_items_of(result);
    for (struct bytes key, value; wire_next_pair(&items, &key, &value);)
        wire_put_value(wire_add_text_key(&map, wire_text(key)), value);
    write_line(telemetry, &fields);
}

static void log_run(struct telemetry *telemetry, const struct service_record *record, struct bytes outcome,
                    const struct bytes *result)
{
    struct bytes problem = record->error != NULL ? bytes_of_string(record->error->message)
                                                 : wire_text(wire_get(result[RUN_ERROR], "type"));

    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = begin_line(&fields, record->tenant);
    wire_add_string(&map, "session", record->session);
    wire_add_string(&map, "method", record->method);
    wire_add_text(&map, "outcome", outcome);
    wire_add_text(&map, "error", bytes_head(problem, MAX_TENANT_TEXT));
    wire_add_value(&map, "generation", result[GENERATION]);
    wire_add_float(&map, "seconds", record->seconds);
    wire_add_value(&map, "usage", result[USAGE]);
    if (result[WARNING].size > 0)
        wire_add_value(&map, "warning", result[WARNING]);
    write_line(telemetry, &fields);
}

static void log_network(struct telemetry *telemetry, const struct service_record *record)
{
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = begin_line(&fields, record->tenant);
    wire_add_string(&map, "event", "network");
    struct wire_items items = wire_items_of(record->network);
    for (struct bytes key, value; wire_next_pair(&items, &key, &value);) {
        if (bytes_is(wire_text(key), "lost"))
            telemetry->dropped_lines += (uint64_t)wire_int(value, 0);
        else if (!bytes_is(wire_text(key), "tenant"))
            wire_put_value(wire_add_text_key(&map, wire_text(key)), value);
    }
    write_line(telemetry, &fields);
}

void telemetry_observe(void *context, const struct service_record *record)
{
    struct telemetry *telemetry = context;
    if (record->network.size > 0) {
        log_network(telemetry, record);
        return;
    }
    const char *method = record->method != NULL ? record->method : "invalid";
    struct bytes result[SCHEMA_MAX_FIELDS];
    schema_pick(result_schema, record->is_run ? record->result : BYTES_NONE, result);
    struct bytes outcome = wire_text(result[STATUS]);
    if (outcome.size == 0)
        outcome = bytes_of_string(record->error != NULL ? error_code_name(record->error->code) : "ok");
    count(telemetry, method, outcome);
    if (!record->is_run)
        return;

    telemetry->runs++;
    telemetry->warnings += result[WARNING].size > 0;
    telemetry->run_seconds += record->seconds;
    telemetry->cpu_seconds += wire_number(wire_get(result[USAGE], "cpu"), 0);
    for (size_t i = 0; i < TELEMETRY_BUCKETS; i++)
        telemetry->run_buckets[i] += record->seconds <= bucket_bounds[i];
    log_run(telemetry, record, outcome, result);
}

static void describe(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP cellkeep_%s %s\n# TYPE cellkeep_%s %s\n", name, help, name, type);
}

/* Of all, or of one tenant under names of their own. */
static void write_network_use(const struct service *service, const struct tenant *tenant, struct buffer *out)
{
    struct network_use use = service_network_use(service, tenant);
    const struct {
        const char *name, *help;
        uint64_t value;
    } counters[] = {
        {"connections", "Connections that the proxy allowed.", use.connections},
        {"refusals", "Connections and requests that the proxy refused.", use.refusals},
        {"sent_bytes", "Bytes from sessions to servers.", use.sent},
        {"received_bytes", "Bytes from servers to sessions.", use.received},
    };
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        char name[64];
        snprintf(name, sizeof name, "%snetwork_%s_total", tenant != NULL ? "tenant_" : "", counters[i].name);
        describe(out, name, "counter", counters[i].help);
        buffer_printf(out, "cellkeep_%s", name);
        if (tenant != NULL)
            buffer_printf(out, "{tenant=\"%s\"}", tenant->name);
        buffer_printf(out, " %" PRIu64 "\n", counters[i].value);
    }
}

void telemetry_write_metrics(const struct telemetry *telemetry, const struct service *service,
                             const struct tenant *reader, struct buffer *out)
{
    describe(out, "requests_total", "counter",
             "Requests that have ended, by a run's status or an error's code.");
    const struct counter *counters = (const struct counter *)(const void *)telemetry->counters.data;
    for (size_t i = 0; i < telemetry->counters.size / sizeof *counters; i++)
        buffer_printf(out, "cellkeep_requests_total{method=\"%s\",outcome=\"%s\"} %" PRIu64 "\n",
                      counters[i].method, counters[i].outcome, counters[i].count);

    describe(out, "run_seconds", "histogram", "From a run's arrival to its reply.");
    for (size_t i = 0; i < TELEMETRY_BUCKETS; i++)
        buffer_printf(out, "cellkeep_run_seconds_bucket{le=\"%g\"} %" PRIu64 "\n", bucket_bounds[i],
                      telemetry->run_buckets[i]);
    buffer_printf(out, "cellkeep_run_seconds_bucket{le=\"+Inf\"} %" PRIu64 "\n", telemetry->runs);
    buffer_printf(out, "cellkeep_run_seconds_sum %.6f\ncellkeep_run_seconds_count %" PRIu64 "\n",
                  telemetry->run_seconds, telemetry->runs);

    struct service_load load = service_load(service);
    const struct {
        const char *name, *type, *help;
        double value;
    } plain[] = {
        {"cpu_seconds_total", "counter", "CPU time of runs.", telemetry->cpu_seconds},
        {"log_lines_dropped_total", "counter", "Lines that standard error would not take.",
         (double)telemetry->dropped_lines},
        {"run_code_warnings_total", "counter", "Signs that /run_code may have failed a right script.",
         (double)telemetry->warnings},
        {"workers", "gauge", "Workers that hold a session or serve a request.", (double)load.workers},
        {"memory_bytes", "gauge", "Memory counted against the budget.", (double)load.memory},
        {"requests_running", "gauge", "Requests that use a worker now.", (double)load.running},
        {"requests_waiting", "gauge", "Other requests that have no reply yet.",
         (double)(load.requests - load.running)},
    };
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        describe(out, plain[i].name, plain[i].type, plain[i].help);
        buffer_printf(out, "cellkeep_%s %.15g\n", plain[i].name, plain[i].value);
    }
    write_network_use(service, NULL, out);
    bool has_network = false;
    for (size_t i = 0; reader != NULL && i < reader->profile_count; i++)
        has_network |= profile_has_network(reader->profiles[i]);
    if (has_network)
        write_network_use(service, reader, out);
}

void telemetry_free(struct telemetry *telemetry)
{
    buffer_free(&telemetry->counters);
}
