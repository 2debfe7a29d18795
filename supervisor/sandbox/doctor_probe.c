#include "supervisor/sandbox/doctor_probe.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

#include "policy/common/random.h"
#include "policy/protocol/channel.h"
#include "policy/protocol/operations.h"
#include "policy/protocol/wire.h"
#include "supervisor/sandbox/internal.h"
#include "supervisor/thread/loop.h"

static const struct timeval timeout = {.tv_sec = 60};

struct attempt {
    struct doctor_probe_outcome *outcome;
    int channel;
    bool has_event;
};

static void on_ready(void *context, struct sandbox_streams streams)
{
    struct attempt *attempt = context;
    attempt->channel = streams.channel;
    attempt->has_event = true;
}

static void on_frozen(void *context)
{
    ((struct attempt *)context)->has_event = true;
}

static void on_ended(void *context, const struct sandbox_end *end)
{
    struct attempt *attempt = context;
    attempt->outcome->end = *end;
    attempt->outcome->has_ended = attempt->has_event = true;
}

static bool await_event(struct doctor_probe *probe, struct attempt *attempt, struct error *error)
{
    bool is_late = false;
    AUTO_EVENT struct event *timer = evtimer_new(probe->loop, loop_set_flag, &is_late);
    if (timer == NULL)
        return error_no_memory(error);
    evtimer_add(timer, &timeout);
    for (attempt->has_event = attempt->outcome->has_ended; !attempt->has_event && !is_late;)
        is_late |= event_base_loop(probe->loop, EVLOOP_ONCE) != 0;
    return attempt->has_event || error_set(error, ERROR_WORKER_FAILED, "the worker did not answer in time");
}

/* Each of the next five is false if the worker has gone. */

static bool send_request(struct channel *channel, const struct buffer *request)
{
    struct error unused;
    return !request->failed && channel_send(channel, FRAME_REQUEST, buffer_bytes(request), &unused);
}

static bool send_chunks(struct channel *channel, const struct doctor_probe_snapshot *snapshot,
                        struct bytes fetch)
{
    struct wire_items range = wire_items_of(fetch);
    struct bytes which, first, count, chunk = BYTES_NONE;
    struct error unused;
    bool is_sent = wire_next(&range, &which) && wire_next_pair(&range, &first, &count) && snapshot->count > 0;
    for (int64_t i = 0; is_sent && i < wire_int(count, 0); i++) {
        struct wire_items chunks = {
            buffer_bytes(&snapshot->chunks),
            (uint64_t)(wire_int(first, 0) + i + snapshot->contents) % snapshot->count + 1};
        while (wire_next(&chunks, &chunk))
            continue;
        is_sent = channel_send(channel, FRAME_DATA, wire_data(chunk), &unused);
    }
    return is_sent;
}

/* Keeps or sends the snapshot's chunks, and keeps what the answer says if it says anything. */
static bool await_answer(struct channel *channel, struct doctor_probe_snapshot *snapshot,
                         struct doctor_probe_outcome *outcome)
{
    struct frame frame;
    struct error unused;
    do {
        if (!channel_receive(channel, &frame, &unused) ||
            (frame.kind == FRAME_FETCH &&
             (snapshot == NULL || !send_chunks(channel, snapshot, frame.payload))))
            return false;
        if (frame.kind == FRAME_DATA && snapshot != NULL) {
            wire_put_bin(&snapshot->chunks, frame.payload);
            snapshot->count++;
        }
    } while (frame.kind != FRAME_REPLY && frame.kind != FRAME_REFUSAL);
    if (snapshot != NULL)
        snapshot->contents = wire_int(wire_get(frame.payload, "contents"), 0);
    struct bytes failure = wire_get(frame.payload, "error");
    struct bytes text = wire_text(
        wire_is_given(failure) ? wire_get(failure, "type")
                               : wire_get(frame.payload, frame.kind == FRAME_REPLY ? "value" : "message"));
    if (outcome->value[0] == '\0')
        snprintf(outcome->value, sizeof outcome->value, "%.*s", BYTES_FORMAT(text));
    return true;
}

static bool restore(struct channel *channel, struct doctor_probe_snapshot *snapshot,
                    struct doctor_probe_outcome *outcome)
{
    AUTO_BUFFER struct buffer request = {0};
    struct wire_map fields = operation_begin(&request, OP_RESTORE);
    wire_add_int(&fields, "chunks", (int64_t)snapshot->count);
    return send_request(channel, &request) && await_answer(channel, snapshot, outcome);
}

static bool ask(int socket, const struct doctor_probe_job *job, struct doctor_probe_outcome *outcome)
{
    __attribute__((cleanup(channel_close))) struct channel channel = {.fd =
                                                                          fcntl(socket, F_DUPFD_CLOEXEC, 0)};
    if (fcntl(channel.fd, F_SETFL, 0) != 0 ||
        setsockopt(channel.fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) != 0)
        return false;
    if (job->restore_from != NULL && !restore(&channel, job->restore_from, outcome))
        return false;
    AUTO_BUFFER struct buffer request = {0};
    struct wire_map map = operation_begin(&request, OP_RUN);
    wire_add_string(&map, "code", job->code);
    wire_add_value(&map, "inputs", job->inputs);
    if (job->save_to != NULL)
        operation_add_save(&map, true, (double)timeout.tv_sec, job->limits->memory);
    return send_request(&channel, &request) && await_answer(&channel, NULL, outcome) &&
           (job->save_to == NULL || await_answer(&channel, job->save_to, outcome));
}

static bool run_attempt(struct doctor_probe *probe, struct sandbox *sandbox, struct attempt *attempt,
                        const struct doctor_probe_job *job, struct error *error)
{
    if (!await_event(probe, attempt, error))
        return false;
    if (attempt->outcome->has_ended && attempt->outcome->end.cause == SANDBOX_NOT_STARTED) {
        *error = attempt->outcome->end.error;
        return false;
    }
    memcpy(probe->python, sandbox->python, sizeof probe->python);
    return (ask(attempt->channel, job, attempt->outcome) && sandbox_freeze(sandbox)) ||
           await_event(probe, attempt, error);
}

bool doctor_probe_run(struct doctor_probe *probe, const struct doctor_probe_job *job,
                      struct doctor_probe_outcome *outcome, struct error *error)
{
    static const struct sandbox_events events = {on_ready, on_frozen, on_ended};
    *outcome = (struct doctor_probe_outcome){0};
    struct attempt attempt = {.outcome = outcome};
    struct sandbox *sandbox =
        sandbox_start(probe->pool, &(struct sandbox_spec){.limits = *job->limits}, &events, &attempt, error);
    bool done = sandbox != NULL && run_attempt(probe, sandbox, &attempt, job, error);
    sandbox_free(sandbox);
    return done;
}

bool doctor_probe_open(struct doctor_probe *probe, const struct config *config, enum tier tier,
                       struct error *error)
{
    *probe = (struct doctor_probe){.loop = event_base_new()};
    if (probe->loop == NULL)
        return error_no_memory(error);
    probe->launcher = launcher_open_tier(probe->loop, tier, error);
    if (probe->launcher != NULL)
        probe->pool = pool_create(probe->launcher,
                                  &(struct pool_spec){config->tenants[0], config->tenants[0]->profile,
                                                      .hash_seed = random_hash_seed()},
                                  error);
    return probe->pool != NULL;
}

void doctor_probe_close(struct doctor_probe *probe)
{
    pool_free(probe->pool);
    launcher_close(probe->launcher);
    if (probe->loop != NULL)
        event_base_free(probe->loop);
}
