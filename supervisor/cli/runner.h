/* The loop and the service of one command, which asks one thing at a time and waits for the answer. */
#ifndef SUPERVISOR_CLI_RUNNER_H
#define SUPERVISOR_CLI_RUNNER_H

#include "supervisor/cli/command.h"
#include "supervisor/session/service.h"

struct runner {
    struct invocation *invocation;
    struct event_base *loop;
    struct service *service;
    const struct tenant *tenant; /* who asks: the first */
    /* The first of SIGINT, SIGTERM and SIGHUP to arrive, or 0. It cancels what is being asked. The
     * launcher's end counts as SIGCHLD, since no worker can be started after it. */
    int signal;
    struct request *request; /* that is being asked, or NULL */
    /* If set, takes its `output`. */
    void (*show_output)(void *context, struct bytes params);
    void *output_context;
    int input; /* what a `run` gets as its stdin, borrowed; or -1 */
    /* The rest is runner.c's. */
    void (*on_hangup)(void *context);
    void *hangup_context;
    struct event *signal_events[3], *launcher_event;
    struct buffer *result;
    struct error *error;
    bool succeeded, stopping, stopped;
};

/* Starts the service, calls `work`, and stops the service, which saves what is left to save. */
MUST_CHECK bool runner_do(struct invocation *invocation,
                          bool (*work)(struct runner *runner, void *context, struct error *error),
                          void *context, struct error *error);
/* Calls a method. `params` is reported if it has failed. `result` is overwritten. */
MUST_CHECK bool runner_ask(struct runner *runner, const char *method, const struct buffer *params,
                           struct buffer *result, struct error *error);
/* Likewise, for service_gather. */
MUST_CHECK bool runner_gather(struct runner *runner, const struct buffer *params, struct buffer *result,
                              struct error *error);
/* Likewise, for service_try_profiles. */
MUST_CHECK bool runner_try_profiles(struct runner *runner, struct error *error);
/* From now on, SIGHUP calls `on_hangup` and stops nothing, even under nohup. */
MUST_CHECK bool runner_take_hangup(struct runner *runner, void (*on_hangup)(void *context), void *context,
                                   struct error *error);
/* runner_do around one runner_ask. Printing comes after, so that a pager holds no session and no signal. */
MUST_CHECK bool runner_ask_once(struct invocation *invocation, const char *method,
                                const struct buffer *params, struct buffer *result, struct error *error);
/* Runs the loop until `*done`. False if a signal comes first. */
bool runner_wait(struct runner *runner, const bool *done);
/* Runs the loop until `*done`, or for `seconds`, whatever signals come. */
void runner_linger(struct runner *runner, const bool *done, double seconds);
/* A callback for a front end, which sets the bool that it is given. */
void runner_set_finished(void *flag, const struct error *error);
/* Stops the service now rather than after `work`, for a front end that has last replies to send. */
MUST_CHECK bool runner_stop(struct runner *runner, double grace, struct error *error);
/* Sets the error and the exit status of a command that a signal has stopped. Always false. */
bool runner_interrupted(struct runner *runner, struct error *error);

#endif
