/* A monitor's life: its worker, its deadlines and its outcome. */
#include "supervisor/monitor/state.h"

#include <fcntl.h>
#include <math.h>

#include "policy/common/clock.h"
#include "supervisor/thread/loop.h"

#define START_SECONDS 120.0 /* a template's preloads can be slow */

/* ERROR_BAD_MESSAGE is the worker's fault. */
static void fail_later_for(struct monitor *monitor, struct error *error)
{
    bool violation = error->code == ERROR_BAD_MESSAGE;
    if (violation) {
        error->code = ERROR_WORKER_FAILED;
        error_prefix(error, "the worker broke the protocol and was ended");
    }
    monitor_fail_later(monitor, violation ? OUTCOME_CRASHED : OUTCOME_FAILED, error);
}

static void end_worker(struct monitor *monitor)
{
    for (size_t i = 0; i < COUNT_OF(monitor->outputs); i++)
        output_close(&monitor->outputs[i]);
    strays_free(&monitor->strays);
    loop_free_event(&monitor->readable);
    loop_free_event(&monitor->writable);
    sandbox_free(take_pointer(&monitor->sandbox));
    monitor->link.fd = -1;
}

static void measure(struct monitor *monitor)
{
    if (monitor->link.fd < 0)
        return;
    struct sandbox_usage now = sandbox_usage(monitor->sandbox);
    double cpu = monitor->carried_cpu + fmax(now.cpu - monitor->usage.cpu, 0);
    monitor->outcome.usage = (struct sandbox_usage){.cpu = cpu, .memory = now.memory};
    monitor->carried_cpu = monitor->exchange.carries_over ? cpu : 0;
    monitor->usage = now;
    if (monitor->outcome.wall == 0 || !outcome_worker_lives(&monitor->outcome))
        monitor->outcome.wall = clock_now() - monitor->started;
}

/* True if the capture that it hands over was truncated. */
static bool take_output(struct output *output, struct capture *capture)
{
    output_drain(output);
    output_hold(output, false);
    *capture = output->capture;
    output->capture = (struct capture){0};
    return capture_finish(capture);
}

static struct buffer take_timeline(struct monitor *monitor, const struct capture captures[2])
{
    struct buffer outputs = {0};
    if (monitor->is_cell)
        timeline_pack(&outputs, &monitor->timeline, captures);
    monitor->is_cell = false;
    timeline_free(&monitor->timeline);
    buffer_free(&monitor->held_frame);
    return outputs;
}

/* Ends the exchange and tells its owner, after which the monitor may be gone. Only the loop's callbacks call
 * it. */
static void deliver(struct monitor *monitor)
{
    struct capture captures[2] = {0};
    bool out_truncated = !monitor->exchange.carries_over && take_output(&monitor->outputs[0], &captures[0]);
    bool err_truncated = !monitor->exchange.carries_over && take_output(&monitor->outputs[1], &captures[1]);
    AUTO_BUFFER struct buffer outputs = take_timeline(monitor, captures);
    AUTO_BUFFER struct buffer out = buffer_take(&captures[0].kept);
    AUTO_BUFFER struct buffer err = buffer_take(&captures[1].kept);
    AUTO_BUFFER struct buffer reply = buffer_take(&monitor->reply);
    AUTO_BUFFER struct buffer saved = buffer_take(&monitor->saved);
    AUTO_BUFFER struct buffer traceback = buffer_take(&monitor->traceback);
    struct error error;
    if (out.failed || err.failed || outputs.failed || reply.failed || saved.failed) {
        error_no_memory(&error);
        monitor_note_end(monitor, OUTCOME_FAILED, &error);
    }
    measure(monitor);

    struct outcome outcome = monitor->outcome;
    outcome.reply = buffer_bytes(&reply);
    outcome.saved = buffer_bytes(&saved);
    outcome.traceback = buffer_bytes(&traceback);
    outcome.out = buffer_bytes(&out);
    outcome.err = buffer_bytes(&err);
    outcome.outputs = buffer_bytes(&outputs);
    outcome.truncated = out_truncated || err_truncated;
    outcome.out_truncated = out_truncated;
    outcome.is_suspended = monitor->exchange.may_suspend && outcome_worker_lives(&outcome) &&
                           bytes_is(wire_text(wire_get(outcome.reply, "status")), "suspended");
    outcome.is_blocked = outcome.is_suspended && wire_bool(wire_get(outcome.reply, "is_blocked"), false);

    struct exchange exchange = monitor->exchange;
    monitor->exchange = (struct exchange){0};
    monitor->frames_held = monitor->wants_drained = false;
    host_calls_clear(&monitor->host_calls);
    link_trim(&monitor->link);
    if (!outcome_worker_lives(&outcome))
        end_worker(monitor);
    monitor_enter(monitor, outcome_worker_lives(&outcome) ? IDLE : DEAD, 0);

    if (exchange.events != NULL)
        exchange.events->done(exchange.context, &outcome);
    else if (monitor->died != NULL)
        monitor->died(monitor->owner, &outcome.error);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct monitor *monitor = context;
    struct error error;
    if (!monitor_take_frames(monitor, &error))
        fail_later_for(monitor, &error);

    if (monitor->phase == FREEZING && !monitor->frozen) {
        monitor->frozen = !monitor->exchange.stay_thawed && !monitor->keeps_thawed;
        if (!monitor->frozen || sandbox_freeze(monitor->sandbox)) {
            deliver(monitor);
            return;
        }
    }
    monitor_rearm(monitor);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct monitor *monitor = context;
    link_flush(&monitor->link);
    if (monitor->wants_drained && link_backlog(&monitor->link) <= FULL_BACKLOG) {
        monitor->wants_drained = false;
        monitor->exchange.events->drained(monitor->exchange.context);
    }
    monitor_rearm(monitor);
}

/* Says which deadline has passed, and whose fault that is. */
static enum outcome_kind explain_expiry(const struct monitor *monitor, struct error *error)
{
    const struct exchange *exchange = &monitor->exchange;
    switch (monitor->phase) {
    case STARTING:
        error_set(error, ERROR_WORKER_FAILED, "no worker was ready after %g s", START_SECONDS);
        return OUTCOME_FAILED;
    case IDLE:
        error_set(error, ERROR_LIMIT,
                  "a run that could not be saved was not resumed within %g s (host_timeout)",
                  monitor->wait_limit);
        return OUTCOME_TIMEOUT;
    case CLOSED:
        error_set(error, ERROR_WORKER_FAILED, "the worker closed its channel and was ended");
        return OUTCOME_CRASHED;
    case FREEZING:
        error_set(error, ERROR_LIMIT, "the session's processes did not stop within %g s of its answer",
                  FREEZE_SECONDS);
        return OUTCOME_TIMEOUT;
    case SAVING:
        error_set(error, ERROR_LIMIT, "saving the session took longer than %g s", exchange->save_timeout);
        return OUTCOME_TIMEOUT;
    default:
        if (monitor->deadline.running == DEADLINE_HOST)
            error_set(error, ERROR_LIMIT,
                      "the run waited on host functions for longer than %g s (host_timeout)",
                      exchange->limits.host_timeout);
        else
            error_set(error, ERROR_LIMIT, "timed out after %g s", exchange->limits.timeout);
        return OUTCOME_TIMEOUT;
    }
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct monitor *monitor = context;
    bool described = monitor->phase == WORKING && monitor->only_describes;
    bool expired = monitor->phase == IDLE ? clock_now() >= monitor->wait_ends
                                          : deadline_run(&monitor->deadline, monitor_clock(monitor)) <= 0;
    struct error error;
    if (described || monitor->phase == FAILING || (expired && monitor->phase == REPORTING))
        deliver(monitor);
    else if (expired)
        monitor_stop(monitor, explain_expiry(monitor, &error), &error, monitor->exchange.interrupts);
    else if (monitor_check_cpu(monitor))
        monitor_rearm(monitor);
}

/* Nothing has been sent yet, so the socket has room. The request behind it may have a descriptor of its own.
 */
static void send_network(struct monitor *monitor)
{
    AUTO_BUFFER struct buffer frame = buffer_take(&monitor->network);
    AUTO_CLOSE int certificates = take_fd(&monitor->certificates);
    const struct control_fds fds = {{certificates}, certificates >= 0};
    struct error unused;
    if (frame.size == 0 || control_send(monitor->link.fd, FRAME_NETWORK, &frame, &fds, &unused))
        return;
    monitor->listening(monitor->owner, -1);
    monitor->listening = NULL;
}

static void begin(struct monitor *monitor)
{
    const struct exchange *exchange = &monitor->exchange;
    monitor->started = clock_now();
    send_network(monitor);
    if (monitor->only_describes) {
        sandbox_describe(monitor->sandbox, &monitor->reply);
        monitor_enter(monitor, WORKING, 0);
        return;
    }
    monitor_note_idle_cpu(monitor);
    monitor->has_run_idle = monitor->keeps_thawed;
    /* The request goes first, so that the worker wakes once. */
    link_flush(&monitor->link);
    if (monitor->frozen)
        sandbox_thaw(monitor->sandbox);
    monitor->frozen = false;
    if (exchange->op == OP_SAVE)
        monitor_enter(monitor, SAVING, exchange->save_timeout);
    else
        monitor_enter(monitor, WORKING, exchange->limits.timeout);
}

static bool attach(struct monitor *monitor, struct sandbox_streams streams, struct error *error)
{
    monitor->link.fd = streams.channel;
    monitor->usage = sandbox_usage(monitor->sandbox);
    monitor->readable = event_new(monitor->loop, streams.channel, EV_READ | EV_PERSIST, on_readable, monitor);
    monitor->writable =
        event_new(monitor->loop, streams.channel, EV_WRITE | EV_PERSIST, on_writable, monitor);
    if (monitor->readable == NULL || monitor->writable == NULL || event_add(monitor->readable, NULL) != 0)
        return error_no_memory(error);
    return output_open(&monitor->outputs[0], monitor->loop, streams.stdout_pipe, error) &&
           output_open(&monitor->outputs[1], monitor->loop, streams.stderr_pipe, error);
}

static void on_ready(void *context, struct sandbox_streams streams)
{
    struct monitor *monitor = context;
    struct error error;
    if (monitor->phase != STARTING)
        return;
    if (!attach(monitor, streams, &error))
        monitor_fail_later(monitor, OUTCOME_FAILED, &error);
    else if (monitor->exchange.events != NULL)
        begin(monitor);
    else
        monitor_enter(monitor, IDLE, 0);
}

static void on_frozen(void *context)
{
    struct monitor *monitor = context;
    if (monitor->phase == FREEZING)
        deliver(monitor);
}

static void on_ended(void *context, const struct sandbox_end *end)
{
    struct monitor *monitor = context;
    struct outcome *outcome = &monitor->outcome;
    struct error cause;
    if (!outcome_worker_lives(outcome)) {
        /* We had already decided to end it. */
    } else if (end->cause == SANDBOX_NOT_STARTED) {
        monitor_note_end(monitor, OUTCOME_FAILED, &end->error);
    } else if (end->cause == SANDBOX_OUT_OF_MEMORY) {
        error_set(&cause, ERROR_LIMIT, "the session passed its memory limit%s",
                  monitor->phase == SAVING ? " while it was being saved" : "");
        outcome->signal = SIGKILL;
        monitor_note_end(monitor, OUTCOME_MEMORY, &cause);
    } else if (end->cause == SANDBOX_SIGNALLED) {
        error_set(&cause, ERROR_WORKER_FAILED, "the worker was ended by signal %d (%s)", end->number,
                  strsignal(end->number));
        if (end->limit != NULL)
            error_prefix(&cause, "the session passed its limit on %s", end->limit);
        outcome->signal = end->number;
        monitor_note_end(monitor, OUTCOME_CRASHED, &cause);
    } else {
        error_set(&cause, ERROR_WORKER_FAILED, "the worker exited abruptly with status %d", end->number);
        outcome->exit_code = end->number;
        monitor_note_end(monitor, OUTCOME_CRASHED, &cause);
    }
    deliver(monitor);
}

struct monitor *monitor_start(struct event_base *loop, struct pool *pool, const struct sandbox_spec *spec,
                              void (*died)(void *context, const struct error *cause), void *context,
                              struct error *error)
{
    static const struct sandbox_events events = {.ready = on_ready, .frozen = on_frozen, .ended = on_ended};
    struct monitor *monitor = allocate(sizeof *monitor, error);
    if (monitor == NULL)
        return NULL;
    *monitor = (struct monitor){.loop = loop,
                                .certificates = -1,
                                .died = died,
                                .owner = context,
                                .outputs = {{"stdout", 0}, {"stderr", 1}}};
    monitor->timer = evtimer_new(loop, on_timer, monitor);
    if (link_init(&monitor->link, error) && (monitor->timer != NULL || error_no_memory(error)))
        monitor->sandbox = sandbox_start(pool, spec, &events, monitor, error);
    if (monitor->sandbox == NULL) {
        monitor_free(monitor);
        return NULL;
    }
    monitor_enter(monitor, STARTING, START_SECONDS);
    return monitor;
}

bool monitor_adopt(struct monitor *monitor, void (*died)(void *context, const struct error *cause),
                   void *context)
{
    /* Its end may be still to deliver, and the new owner would take that for another worker's. */
    if (!outcome_worker_lives(&monitor->outcome))
        return false;
    monitor->died = died;
    monitor->owner = context;
    return true;
}

bool monitor_join_network(struct monitor *monitor, struct bytes settings, int certificates,
                          void (*listening)(void *context, int listener), struct error *error)
{
    uint8_t header[FRAME_HEADER_SIZE];
    frame_write_header(header, FRAME_NETWORK, settings.size);
    buffer_append(&monitor->network, header + 1, sizeof header - 1);
    buffer_append_bytes(&monitor->network, settings);
    monitor->listening = listening;
    if (certificates >= 0 && (monitor->certificates = fcntl(certificates, F_DUPFD_CLOEXEC, 0)) < 0)
        return error_errno(error, ERROR_OVERLOADED, "cannot give a worker its certificates");
    return !monitor->network.failed || error_no_memory(error);
}

bool monitor_set_environment(struct monitor *monitor, struct bytes variables, struct error *error)
{
    return link_queue(&monitor->link, FRAME_ENVIRONMENT, variables, error);
}

void monitor_free(struct monitor *monitor)
{
    if (monitor == NULL)
        return;
    end_worker(monitor);
    loop_free_event(&monitor->timer);
    for (size_t i = 0; i < COUNT_OF(monitor->outputs); i++)
        buffer_free(&monitor->outputs[i].capture.kept);
    buffer_free(&monitor->network);
    close_fd(&monitor->certificates);
    buffer_free(&monitor->reply);
    buffer_free(&monitor->saved);
    buffer_free(&monitor->traceback);
    buffer_free(&monitor->held_frame);
    timeline_free(&monitor->timeline);
    host_calls_clear(&monitor->host_calls);
    link_free(&monitor->link);
    free(monitor);
}

bool monitor_exchange(struct monitor *monitor, const struct exchange *exchange, struct error *error)
{
    if (monitor->phase == DEAD) {
        *error = monitor->outcome.error;
        return false;
    }
    const struct buffer *request = exchange->request;
    if (request != NULL && request->failed)
        return error_no_memory(error);
    if (request != NULL &&
        !link_queue_request(&monitor->link, buffer_bytes(request), exchange->attached, error))
        return false;
    monitor->exchange = *exchange;
    monitor->exchange.request = NULL;
    monitor->only_describes = request == NULL;
    if (monitor->phase != FAILING)
        monitor->outcome.kind = OUTCOME_REPLIED;
    monitor->outcome.interruption = OUTCOME_REPLIED;
    monitor->interrupts = 0;
    monitor->has_moved_streams = false;
    monitor->outcome.exit_code = -1;
    monitor->outcome.wall = 0;
    monitor->started = clock_now();
    for (size_t i = 0; i < COUNT_OF(monitor->outputs); i++) {
        struct capture *capture = &monitor->outputs[i].capture;
        /* What an earlier exchange left can be carried on only under the same limit. */
        if (capture->limit != exchange->limits.output) {
            buffer_free(&capture->kept);
            *capture = (struct capture){.limit = exchange->limits.output};
        }
        monitor->outputs[i].listener = exchange->events->output;
        monitor->outputs[i].context = exchange->context;
        monitor->outputs[i].timeline = exchange->may_be_cell ? &monitor->timeline : NULL;
    }
    if (monitor->phase == IDLE)
        begin(monitor);
    return true;
}

int64_t monitor_template(const struct monitor *monitor)
{
    return monitor->sandbox != NULL ? sandbox_template(monitor->sandbox) : 0;
}

bool monitor_describe(struct monitor *monitor, const struct exchange_events *events, void *context,
                      struct error *error)
{
    return monitor_exchange(monitor, &(struct exchange){.events = events, .context = context}, error);
}

bool monitor_send(struct monitor *monitor, enum frame_kind kind, struct bytes payload)
{
    struct error error;
    if (monitor->phase != STARTING && monitor->phase != WORKING)
        return false;
    if (!link_queue(&monitor->link, kind, payload, &error)) {
        monitor_fail_later(monitor, OUTCOME_FAILED, &error);
        return false;
    }
    bool has_room = link_backlog(&monitor->link) <= FULL_BACKLOG;
    monitor->wants_drained = !has_room && monitor->exchange.events->drained != NULL;
    monitor_rearm(monitor);
    return has_room;
}

void monitor_hold_frames(struct monitor *monitor, bool held)
{
    monitor->frames_held = held && monitor->exchange.events != NULL;
    monitor_rearm(monitor);
}

void monitor_hold_output(struct monitor *monitor, bool held)
{
    for (size_t i = 0; i < COUNT_OF(monitor->outputs); i++)
        output_hold(&monitor->outputs[i], held);
    if (!held && monitor->held_frame.size > 0 && monitor->phase == WORKING)
        event_active(monitor->readable, EV_READ, 0);
}

int64_t monitor_keep_base(struct monitor *monitor, struct error *error)
{
    return sandbox_keep_base(monitor->sandbox, error);
}

uint64_t monitor_peak_memory(struct monitor *monitor)
{
    return sandbox_peak_memory(monitor->sandbox);
}

static bool cancel(struct monitor *monitor, bool gently)
{
    if (monitor->exchange.events == NULL || (monitor->phase != STARTING && monitor->phase != WORKING))
        return false;
    struct error error;
    error_set(&error, ERROR_CANCELLED, "the request was cancelled");
    if (gently)
        monitor_stop(monitor, OUTCOME_CANCELLED, &error, true);
    else
        monitor_interrupt(monitor, OUTCOME_CANCELLED, &error);
    return true;
}

bool monitor_cancel(struct monitor *monitor)
{
    return cancel(monitor, false);
}

void monitor_cancel_gently(struct monitor *monitor)
{
    cancel(monitor, operations[monitor->exchange.op].effect == EFFECT_RUNS_CODE);
}

void monitor_fail(struct monitor *monitor, const struct error *error)
{
    if (monitor->phase != DEAD)
        monitor_fail_later(monitor, OUTCOME_FAILED, error);
}
