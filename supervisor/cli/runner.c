#include "supervisor/cli/runner.h"

#include <signal.h>

#include "supervisor/thread/loop.h"

enum {
    HANGUP
};

static const int stop_signals[] = {[HANGUP] = SIGHUP, SIGINT, SIGTERM};

static void turn(struct runner *runner)
{
    if (event_base_loop(runner->loop, EVLOOP_ONCE) < 0)
        abort(); /* epoll itself has failed, so nothing can be saved; the workers die with us */
}

static void on_stopped(void *context, const struct error *error)
{
    struct runner *runner = context;
    runner->stopped = true;
    runner->succeeded = error == NULL;
    if (error != NULL)
        *runner->error = *error;
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct runner *runner = context;
    if (number == SIGHUP && runner->on_hangup != NULL) {
        if (runner->signal == 0)
            runner->on_hangup(runner->hangup_context);
        return;
    }
    if (runner->signal == 0)
        runner->signal = number;
    if (runner->request != NULL)
        request_cancel(runner->request);
    else if (runner->stopping && !runner->stopped)
        service_stop(runner->service, 0, on_stopped, runner);
}

static void on_launcher_end(evutil_socket_t fd, short what, void *runner)
{
    (void)fd;
    on_signal(SIGCHLD, what, runner);
}

static bool start(struct runner *runner, struct error *error)
{
    runner->loop = event_base_new();
    if (runner->loop == NULL)
        return error_errno(error, ERROR_INTERNAL, "cannot make an event loop");
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        /* nohup and a shell's & mean a signal to be ignored. */
        struct sigaction inherited;
        if (sigaction(stop_signals[i], NULL, &inherited) == 0 && inherited.sa_handler == SIG_IGN)
            continue;
        if (!loop_watch(&runner->signal_events[i], runner->loop, stop_signals[i], EV_SIGNAL | EV_PERSIST,
                        on_signal, runner, error))
            return error_prefix(error, "cannot watch for signals");
    }
    if (!loop_watch(&runner->launcher_event, runner->loop, runner->invocation->launcher_ended, EV_READ,
                    on_launcher_end, runner, error))
        return false;
    runner->service = service_create(runner->loop, &runner->invocation->config, error);
    return runner->service != NULL;
}

bool runner_take_hangup(struct runner *runner, void (*on_hangup)(void *context), void *context,
                        struct error *error)
{
    runner->on_hangup = on_hangup;
    runner->hangup_context = context;
    return runner->signal_events[HANGUP] != NULL ||
           loop_watch(&runner->signal_events[HANGUP], runner->loop, SIGHUP, EV_SIGNAL | EV_PERSIST, on_signal,
                      runner, error);
}

bool runner_stop(struct runner *runner, double grace, struct error *error)
{
    if (runner->stopping)
        return true;
    runner->stopping = true;
    runner->error = error;
    service_stop(runner->service, grace, on_stopped, runner);
    while (!runner->stopped)
        turn(runner);
    return runner->succeeded;
}

bool runner_do(struct invocation *invocation,
               bool (*work)(struct runner *runner, void *context, struct error *error), void *context,
               struct error *error)
{
    struct runner runner = {.invocation = invocation, .tenant = invocation->config.tenants[0], .input = -1};
    struct error later;
    bool succeeded = start(&runner, error) && work(&runner, context, error);
    if (runner.service != NULL) {
        succeeded = runner_stop(&runner, 0, succeeded ? error : &later) && succeeded;
        service_free(runner.service);
    }
    if (runner.signal == SIGCHLD) {
        invocation->status = STATUS_FAILED;
        succeeded = error_set(error, ERROR_INTERNAL, "the launcher has ended");
    }
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        loop_free_event(&runner.signal_events[i]);
    loop_free_event(&runner.launcher_event);
    if (runner.loop != NULL)
        event_base_free(runner.loop);
    return succeeded;
}

static void on_reply(void *context, const struct error *error, struct bytes result)
{
    struct runner *runner = context;
    runner->request = NULL;
    buffer_clear(runner->result);
    buffer_append_bytes(runner->result, result);
    if (error != NULL)
        *runner->error = *error;
    runner->succeeded = error == NULL && (!runner->result->failed || error_no_memory(runner->error));
}

static bool on_output(void *context, struct bytes params)
{
    struct runner *runner = context;
    if (runner->show_output != NULL)
        runner->show_output(runner->output_context, params);
    return true;
}

static int on_input(void *runner)
{
    return ((struct runner *)runner)->input;
}

static const struct request_events events = {.reply = on_reply, .output = on_output, .input = on_input};

static bool prepare_request(struct runner *runner, const struct buffer *params, struct buffer *result,
                            struct error *error)
{
    runner->result = result;
    runner->error = error;
    if (params->failed)
        return error_no_memory(error);
    return runner->signal == 0 || runner_interrupted(runner, error);
}

/* `request` is NULL if it could not be made. */
static bool await_reply(struct runner *runner, struct request *request)
{
    if (request == NULL)
        return false;
    for (runner->request = request; runner->request != NULL;)
        turn(runner);
    if (!runner->succeeded && runner->error->code == ERROR_CANCELLED && runner->signal != 0)
        return runner_interrupted(runner, runner->error);
    return runner->succeeded;
}

bool runner_ask(struct runner *runner, const char *method, const struct buffer *params, struct buffer *result,
                struct error *error)
{
    return prepare_request(runner, params, result, error) &&
           await_reply(runner, service_request(runner->service, runner->tenant, bytes_of_string(method),
                                               buffer_bytes(params), &events, runner, error));
}

bool runner_gather(struct runner *runner, const struct buffer *params, struct buffer *result,
                   struct error *error)
{
    return prepare_request(runner, params, result, error) &&
           await_reply(runner, service_gather(runner->service, runner->tenant, buffer_bytes(params), &events,
                                              runner, error));
}

bool runner_try_profiles(struct runner *runner, struct error *error)
{
    AUTO_BUFFER struct buffer result = {0};
    return prepare_request(runner, &(struct buffer){0}, &result, error) &&
           await_reply(runner, service_try_profiles(runner->service, &events, runner, error));
}

struct lone_request {
    const char *method;
    const struct buffer *params;
    struct buffer *result;
};

static bool ask_lone_request(struct runner *runner, void *context, struct error *error)
{
    const struct lone_request *request = context;
    return runner_ask(runner, request->method, request->params, request->result, error);
}

bool runner_ask_once(struct invocation *invocation, const char *method, const struct buffer *params,
                     struct buffer *result, struct error *error)
{
    return runner_do(invocation, ask_lone_request, &(struct lone_request){method, params, result}, error);
}

bool runner_wait(struct runner *runner, const bool *done)
{
    while (!*done && runner->signal == 0)
        turn(runner);
    return *done;
}

void runner_set_finished(void *flag, const struct error *error)
{
    (void)error; /* a client that has gone needs no telling, and its sessions are saved all the same */
    *(bool *)flag = true;
}

void runner_linger(struct runner *runner, const bool *done, double seconds)
{
    bool expired = false;
    AUTO_EVENT struct event *timer = evtimer_new(runner->loop, loop_set_flag, &expired);
    for (expired = timer == NULL || !loop_set_timer(timer, seconds); !*done && !expired;)
        turn(runner);
}

bool runner_interrupted(struct runner *runner, struct error *error)
{
    static const char *const names[NSIG] = {
        [SIGINT] = "SIGINT", [SIGTERM] = "SIGTERM", [SIGHUP] = "SIGHUP", [SIGCHLD] = "SIGCHLD"};
    runner->invocation->status = STATUS_SIGNAL + runner->signal;
    return error_set(error, ERROR_CANCELLED, "stopped by %s", names[runner->signal]);
}
