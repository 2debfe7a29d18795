/*
 * One sandbox's life in the supervisor. The launcher starts and ends its processes. Between the two, the
 * supervisor freezes, thaws and measures it through the descriptors that it was given.
 *
 *   REQUESTED -> STARTING -> RUNNING -> FREEZING -> FROZEN       the last two go back to RUNNING
 *   REQUESTED, STARTING -> RETRYING -> REQUESTED                 twice at most
 *   any -> ENDING -> ENDED
 */
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "policy/common/clock.h"
#include "policy/protocol/frame.h"
#include "policy/protocol/wire.h"
#include "supervisor/sandbox/internal.h"
#include "supervisor/thread/loop.h"

/* The kernel announces a freeze at most every 10 ms, so it is polled: at first without leaving the call. */
#define FREEZE_SPIN_SECONDS 0.0002
#define FREEZE_FIRST_DELAY 0.0002
#define FREEZE_LONGEST_DELAY 0.01
/* Cgroup v1 kills one process and spares the rest, which might then wait for it until their time is up. */
#define MEMORY_KILL_INTERVAL 0.05
/* A dying template's sessions go before its socket does. */
#define RETRY_DELAY 0.02

static void set_state(struct sandbox *sandbox, enum sandbox_state state)
{
    sandbox->state = state;
    evtimer_del(sandbox->timer);
    if (state == STATE_ENDING)
        event_active(sandbox->timer, EV_TIMEOUT, 0);
}

static bool request(struct sandbox *sandbox, struct error *error)
{
    struct launcher *launcher = sandbox->pool->launcher;
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = wire_begin_map(&fields);
    wire_add_int(&map, "id", ++launcher->last_id);
    wire_add_int(&map, "pool", sandbox->pool->id);
    wire_add_int(&map, "use", sandbox->use);
    wire_add_bool(&map, "fills_base", sandbox->fills_base);
    wire_add_bool(&map, "is_data", sandbox->is_data);
    wire_add_int(&map, "base", sandbox->base);
    wire_put_strings(wire_add_key(&map, "search_paths"), &sandbox->search_paths);
    struct wire_map limits = wire_begin_map(wire_add_key(&map, "limits"));
    wire_add_int(&limits, "memory", (int64_t)sandbox->limits.memory);
    wire_add_int(&limits, "processes", (int64_t)sandbox->limits.processes);
    wire_add_int(&limits, "disk", (int64_t)sandbox->limits.disk);
    wire_add_int(&limits, "files", (int64_t)sandbox->limits.files);
    if (!launcher_send(LAUNCHER_START, &fields, error))
        return false;
    sandbox->id = launcher->last_id;
    LIST_INSERT_HEAD(&launcher->sandboxes, sandbox, entry);
    set_state(sandbox, STATE_REQUESTED);
    return true;
}

/* Has the launcher kill every process, and closes the descriptors from `first` on. */
static void release(struct sandbox *sandbox, enum sandbox_fd first)
{
    if (sandbox->id != 0) {
        launcher_send_id(LAUNCHER_RELEASE, sandbox->id);
        LIST_REMOVE(sandbox, entry);
        sandbox->id = 0;
    }
    loop_free_event(&sandbox->first_frame_event);
    loop_free_event(&sandbox->watchdog_event);
    for (enum sandbox_fd which = first; which < SANDBOX_FD_COUNT; which++)
        close_fd(&sandbox->fds[which]);
}

/* The accounts go with the cgroup, so they are read for the last time. The streams may still hold output. */
static void end(struct sandbox *sandbox, struct sandbox_end how)
{
    sandbox->peak_memory = sandbox_peak_memory(sandbox);
    sandbox->end = how;
    release(sandbox, SANDBOX_FD_WATCHDOG);
    set_state(sandbox, STATE_ENDING);
}

static void refuse(struct sandbox *sandbox, const struct error *error)
{
    struct sandbox_end how = {.cause = SANDBOX_NOT_STARTED, .error = *error};
    if (sandbox->is_data && (error->code == ERROR_NOT_FOUND || error->code == ERROR_FORBIDDEN))
        error_prefix(&how.error, "the session must be opened with another ro_bind");
    end(sandbox, how);
}

bool sandbox_ran_out_of_memory(const struct sandbox *sandbox)
{
    return sandbox_read_number(sandbox, SANDBOX_FD_KILLS, "oom_kill ") > 0;
}

static void end_by_force(struct sandbox *sandbox)
{
    enum sandbox_cause cause = sandbox_ran_out_of_memory(sandbox) ? SANDBOX_OUT_OF_MEMORY : SANDBOX_SIGNALLED;
    end(sandbox, (struct sandbox_end){.cause = cause, .number = SIGKILL});
}

static bool tell_watchdog(const struct sandbox *sandbox, enum control_kind kind)
{
    struct error unused;
    /* If init has gone, the launcher is about to say how. */
    return control_send(sandbox->fds[SANDBOX_FD_WATCHDOG], kind, NULL, NULL, &unused) || errno == EPIPE ||
           errno == ECONNRESET;
}

static void run(struct sandbox *sandbox)
{
    set_state(sandbox, STATE_RUNNING);
    if (sandbox->pool->launcher->cgroup_version == 1)
        loop_set_timer(sandbox->timer, MEMORY_KILL_INTERVAL);
}

/* A session in which any process was killed for its memory is never reported frozen. */
static bool confirm_frozen(struct sandbox *sandbox)
{
    if (sandbox_ran_out_of_memory(sandbox))
        end_by_force(sandbox);
    else
        set_state(sandbox, STATE_FROZEN);
    return sandbox->state == STATE_FROZEN;
}

static bool is_cgroup_frozen(const struct sandbox *sandbox)
{
    return sandbox_read_number(sandbox, SANDBOX_FD_EVENTS, "frozen ") == 1;
}

static void poll_freeze(struct sandbox *sandbox)
{
    if (!is_cgroup_frozen(sandbox)) {
        sandbox->freeze_delay = fmin(2 * sandbox->freeze_delay, FREEZE_LONGEST_DELAY);
        loop_set_timer(sandbox->timer, sandbox->freeze_delay);
    } else if (confirm_frozen(sandbox)) {
        sandbox->events->frozen(sandbox->context);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct sandbox *sandbox = argument;
    if (sandbox->state == STATE_RETRYING) {
        struct error error;
        if (!request(sandbox, &error))
            refuse(sandbox, &error);
    } else if (sandbox->state == STATE_FREEZING) {
        poll_freeze(sandbox);
    } else if (sandbox->state == STATE_ENDING) {
        struct sandbox_end how = sandbox->end;
        set_state(sandbox, STATE_ENDED);
        sandbox->events->ended(sandbox->context, &how);
    } else if (sandbox_ran_out_of_memory(sandbox)) {
        end_by_force(sandbox);
    } else {
        loop_set_timer(sandbox->timer, MEMORY_KILL_INTERVAL);
    }
}

/* Reads one report. `*has_stopped` says whether it confirms the last STOP. */
static enum control_progress read_report(struct sandbox *sandbox, bool *has_stopped)
{
    struct launcher_answer report;
    enum control_progress progress = launcher_receive(sandbox->fds[SANDBOX_FD_WATCHDOG], &report);
    control_fds_close(&report.message.fds);
    if (progress != CONTROL_RECEIVED)
        return progress;
    struct bytes fields = report.message.packed;
    /* The time of a child that nobody waited for leaves the count with it. */
    sandbox->reported_cpu = fmax(sandbox->reported_cpu, wire_number(wire_get(fields, "cpu"), 0));
    sandbox->usage.memory = (uint64_t)wire_int(wire_get(fields, "memory"), 0);
    if (sandbox->usage.memory > sandbox->peak_memory)
        sandbox->peak_memory = sandbox->usage.memory;
    *has_stopped = (uint64_t)wire_int(wire_get(fields, "stops"), 0) == sandbox->stops;
    return progress;
}

static void on_watchdog(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct sandbox *sandbox = argument;
    bool has_stopped = false;
    if (read_report(sandbox, &has_stopped) == CONTROL_CLOSED)
        event_del(sandbox->watchdog_event);
    else if (has_stopped && sandbox->state == STATE_FREEZING && !sandbox->pool->launcher->has_freezer &&
             confirm_frozen(sandbox))
        sandbox->events->frozen(sandbox->context);
}

static void explain_first_frame(const struct sandbox *sandbox, struct bytes frame, struct error *error)
{
    struct bytes payload = frame;
    bytes_skip(&payload, bytes_head(frame, FRAME_HEADER_SIZE).size);
    if (frame.data[0] != FRAME_REFUSAL || !wire_check(payload, error)) {
        error_format(error, ERROR_WORKER_FAILED, 0, "the worker did not begin with READY");
        return;
    }
    struct error cause;
    unpack_error(&cause, payload, ERROR_WORKER_FAILED);
    *error = cause;
    if (cause.code == ERROR_ISOLATION)
        error_format(error, cause.code, 0, "%s; %s", cause.message, sandbox->pool->launcher->remedy);
}

/* True if the worker has said READY and lives. If it has gone without a word, the launcher will say why. */
static bool read_first_frame(struct sandbox *sandbox)
{
    uint8_t ready[FRAME_HEADER_SIZE + 1] = {[FRAME_HEADER_SIZE] = 0x80}, received[2 * sizeof(struct error)];
    frame_write_header(ready, FRAME_READY, 1);
    int channel = sandbox->fds[SANDBOX_FD_CHANNEL];
    ssize_t count = read(channel, received, sizeof received);
    if (count <= 0)
        return false;
    if (bytes_equal(bytes_of(received, (size_t)count), bytes_of(ready, sizeof ready)))
        return poll(&(struct pollfd){.fd = channel, .events = POLLRDHUP}, 1, 0) == 0;
    struct error error;
    explain_first_frame(sandbox, bytes_of(received, (size_t)count), &error);
    refuse(sandbox, &error);
    return false;
}

static void hand_over(struct sandbox *sandbox)
{
    const int *fds = sandbox->fds;
    if (fds[SANDBOX_FD_WATCHDOG] >= 0 && !tell_watchdog(sandbox, CONTROL_CONTINUE)) {
        struct error error;
        error_format(&error, ERROR_WORKER_FAILED, errno, "cannot start a session's watchdog");
        refuse(sandbox, &error);
        return;
    }
    run(sandbox);
    sandbox->events->ready(
        sandbox->context,
        (struct sandbox_streams){fds[SANDBOX_FD_CHANNEL], fds[SANDBOX_FD_STDOUT], fds[SANDBOX_FD_STDERR]});
}

static void on_first_frame(evutil_socket_t fd, short what, void *sandbox)
{
    (void)fd, (void)what;
    if (read_first_frame(sandbox))
        hand_over(sandbox);
}

static bool watch(struct sandbox *sandbox, struct event **event, enum sandbox_fd which, short what,
                  event_callback_fn callback, struct error *error)
{
    return loop_watch(event, sandbox->pool->launcher->loop, sandbox->fds[which], what, callback, sandbox,
                      error);
}

static bool take_descriptors(struct sandbox *sandbox, struct control_message *event, struct error *error)
{
    if (event->fds.count == 0)
        return error_set(error, ERROR_OVERLOADED, "cellkeep has too many files open to take another worker");
    int64_t held = wire_int(wire_get(event->packed, "held"), 0);
    for (size_t which = 0, next = 0; which < SANDBOX_FD_COUNT && next < event->fds.count; which++)
        if (held & 1 << which)
            sandbox->fds[which] = take_fd(&event->fds.items[next++]);
    return sandbox->fds[SANDBOX_FD_WATCHDOG] < 0 ||
           watch(sandbox, &sandbox->watchdog_event, SANDBOX_FD_WATCHDOG, EV_READ | EV_PERSIST, on_watchdog,
                 error);
}

static void handle_start(struct sandbox *sandbox, struct control_message *event)
{
    snprintf(sandbox->python, sizeof sandbox->python, "%.*s",
             BYTES_FORMAT(wire_text(wire_get(event->packed, "python"))));
    sandbox->template = wire_int(wire_get(event->packed, "template"), 0);
    pid_t pid = (pid_t)wire_int(wire_get(event->packed, "pid"), 0);
    sandbox->has_worker_clock = pid > 0 && clock_getcpuclockid(pid, &sandbox->worker_clock) == 0;
    set_state(sandbox, STATE_STARTING);
    struct error error;
    bool is_whole = take_descriptors(sandbox, event, &error);
    /* A spare's worker has said READY long since. */
    if (is_whole && read_first_frame(sandbox))
        hand_over(sandbox);
    else if (sandbox->state == STATE_STARTING &&
             !(is_whole && watch(sandbox, &sandbox->first_frame_event, SANDBOX_FD_CHANNEL, EV_READ,
                                 on_first_frame, &error)))
        refuse(sandbox, &error);
}

static void retry(struct sandbox *sandbox, double delay)
{
    release(sandbox, SANDBOX_FD_CHANNEL);
    set_state(sandbox, STATE_RETRYING);
    loop_set_timer(sandbox->timer, delay);
}

/* It ended before its owner had it. */
static void handle_early_end(struct sandbox *sandbox, struct bytes event, int status)
{
    /* The worker's own account of its failure may still be unread. */
    if (sandbox->state == STATE_STARTING && !read_first_frame(sandbox) && sandbox->state == STATE_ENDING)
        return;
    /* A reusable one may have been handed out while it was being renewed, and then found not to be as new. */
    if (sandbox->use != USE_ONCE) {
        sandbox->use = USE_ONCE;
        retry(sandbox, 0);
        return;
    }
    if (wire_bool(wire_get(event, "may_retry"), false) && !sandbox->has_retried) {
        sandbox->has_retried = true;
        retry(sandbox, RETRY_DELAY);
        return;
    }
    struct error error;
    if (wire_bool(wire_get(event, "out_of_memory"), false))
        error_format(&error, ERROR_LIMIT, 0, "the memory limit is too low for a worker to start");
    else if (wire_is_given(wire_get(event, "error")))
        launcher_read_error(&error, wire_get(event, "error"));
    else
        error_format(&error, ERROR_WORKER_FAILED, 0, "the worker %s %d before it was ready",
                     WIFSIGNALED(status) ? "was ended by signal" : "exited with status",
                     WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    refuse(sandbox, &error);
}

static const char *limit_passed(int status)
{
    if (WEXITSTATUS(status) == WATCHDOG_OVER_PROCESSES)
        return "processes";
    return WEXITSTATUS(status) == WATCHDOG_OVER_DISK ? "disk or files" : NULL;
}

static void handle_end(struct sandbox *sandbox, struct bytes event)
{
    int status = (int)wire_int(wire_get(event, "status"), 0);
    for (bool unused; sandbox->watchdog_event != NULL && read_report(sandbox, &unused) == CONTROL_RECEIVED;)
        continue;
    if (sandbox->state < STATE_RUNNING)
        handle_early_end(sandbox, event, status);
    else if (wire_bool(wire_get(event, "out_of_memory"), false))
        end(sandbox, (struct sandbox_end){.cause = SANDBOX_OUT_OF_MEMORY, .number = SIGKILL});
    else if (WIFSIGNALED(status))
        end(sandbox, (struct sandbox_end){.cause = SANDBOX_SIGNALLED,
                                          .number = WTERMSIG(status),
                                          .limit = limit_passed(status)});
    else
        end(sandbox, (struct sandbox_end){.cause = SANDBOX_EXITED, .number = WEXITSTATUS(status)});
}

void sandbox_handle_event(struct sandbox *sandbox, struct control_message *event)
{
    if (event->kind == LAUNCHER_STARTED) {
        handle_start(sandbox, event);
    } else if (event->kind == LAUNCHER_ENDED) {
        handle_end(sandbox, event->packed);
    } else {
        struct error error;
        launcher_read_error(&error, event->packed);
        refuse(sandbox, &error);
    }
}

void sandbox_handle_launcher_end(struct sandbox *sandbox)
{
    struct error error;
    error_format(&error, ERROR_WORKER_FAILED, 0, "the launcher has ended");
    if (sandbox->state < STATE_RUNNING)
        refuse(sandbox, &error);
    else
        end_by_force(sandbox);
}

static bool begin(struct sandbox *sandbox, const struct sandbox_spec *spec, struct error *error)
{
    const struct string_list *search_paths = spec->search_paths;
    sandbox->timer = evtimer_new(sandbox->pool->launcher->loop, on_timer, sandbox);
    if (sandbox->timer == NULL)
        return error_no_memory(error);
    for (size_t i = 0; search_paths != NULL && i < search_paths->count; i++)
        if (!string_list_add(&sandbox->search_paths, bytes_of_string(search_paths->items[i]), error))
            return false;
    struct bytes path;
    for (struct wire_items paths = wire_items_of(spec->data_paths); wire_next(&paths, &path);
         sandbox->is_data = true)
        if (!string_list_add(&sandbox->search_paths, wire_data(path), error))
            return false;
    return request(sandbox, error);
}

struct sandbox *sandbox_start(struct pool *pool, const struct sandbox_spec *spec,
                              const struct sandbox_events *events, void *context, struct error *error)
{
    struct sandbox *sandbox = allocate(sizeof *sandbox, error);
    if (sandbox == NULL)
        return NULL;
    *sandbox = (struct sandbox){.pool = pool,
                                .events = events,
                                .context = context,
                                .use = spec->use,
                                .limits = spec->limits,
                                .fills_base = spec->fills_base,
                                .base = spec->base};
    for (size_t i = 0; i < SANDBOX_FD_COUNT; i++)
        sandbox->fds[i] = -1;
    pool->users++;
    if (begin(sandbox, spec, error))
        return sandbox;
    sandbox_free(sandbox);
    return NULL;
}

static bool set_frozen(const struct sandbox *sandbox, bool frozen)
{
    if (!sandbox->pool->launcher->has_freezer)
        return tell_watchdog(sandbox, frozen ? CONTROL_STOP : CONTROL_CONTINUE);
    return pwrite(sandbox->fds[SANDBOX_FD_FREEZE], frozen ? "1" : "0", 1, 0) == 1;
}

static bool spin_until_frozen(const struct sandbox *sandbox)
{
    for (double deadline = clock_now() + FREEZE_SPIN_SECONDS; !is_cgroup_frozen(sandbox); sched_yield())
        if (clock_now() > deadline)
            return false;
    return true;
}

bool sandbox_freeze(struct sandbox *sandbox)
{
    if (sandbox->state != STATE_RUNNING)
        return sandbox->state == STATE_FROZEN;
    set_state(sandbox, STATE_FREEZING);
    sandbox->stops++;
    if (!set_frozen(sandbox, true)) {
        end_by_force(sandbox);
    } else if (sandbox->pool->launcher->has_freezer) {
        if (spin_until_frozen(sandbox))
            return confirm_frozen(sandbox);
        sandbox->freeze_delay = FREEZE_FIRST_DELAY;
        loop_set_timer(sandbox->timer, sandbox->freeze_delay);
    }
    return false;
}

void sandbox_thaw(struct sandbox *sandbox)
{
    if (sandbox->state != STATE_FREEZING && sandbox->state != STATE_FROZEN)
        return;
    if (set_frozen(sandbox, false))
        run(sandbox);
    else
        end_by_force(sandbox);
}

void sandbox_interrupt(struct sandbox *sandbox)
{
    if (sandbox->id != 0)
        launcher_send_id(LAUNCHER_INTERRUPT, sandbox->id);
}

static bool call_about(const struct sandbox *sandbox, enum launcher_message kind, struct error *error)
{
    AUTO_BUFFER struct buffer fields = {0};
    struct wire_map map = wire_begin_map(&fields);
    struct launcher_answer reply;
    wire_add_int(&map, "id", sandbox->id);
    return launcher_call(kind, &fields, &reply, error);
}

void sandbox_stop_code(struct sandbox *sandbox)
{
    struct error unused;
    (void)call_about(sandbox, LAUNCHER_STOP_CODE, &unused);
}

int64_t sandbox_keep_base(struct sandbox *sandbox, struct error *error)
{
    int64_t base = sandbox->id;
    if (!call_about(sandbox, LAUNCHER_KEEP_BASE, error))
        return 0;
    LIST_REMOVE(sandbox, entry);
    sandbox->id = 0;
    return base;
}

void sandbox_free(struct sandbox *sandbox)
{
    if (sandbox == NULL)
        return;
    if (sandbox->state == STATE_RUNNING || sandbox->state == STATE_FREEZING)
        sandbox_read_cpu(sandbox);
    release(sandbox, SANDBOX_FD_CHANNEL);
    pool_free(sandbox->pool);
    loop_free_event(&sandbox->timer);
    string_list_free(&sandbox->search_paths);
    free(sandbox);
}
