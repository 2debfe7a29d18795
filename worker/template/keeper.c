#include "worker/template/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "policy/namespaces.h"

/* The end of what the template printed, which explains a crash. */
struct last_words {
    char text[600];
    size_t size;
};

static bool read_last_words(int output, struct last_words *words)
{
    const size_t half = sizeof words->text / 2;
    if (words->size == sizeof words->text) {
        memcpy(words->text, words->text + half, half);
        words->size = half;
    }
    ssize_t count = read(output, words->text + words->size, sizeof words->text - words->size);
    words->size += count > 0 ? (size_t)count : 0;
    return count > 0;
}

static void report_end(int status, const struct last_words *words)
{
    struct error error;
    error_format(&error, ERROR_WORKER_FAILED, 0, "the template %s %d%s%.*s",
                 WIFSIGNALED(status) ? "was ended by signal" : "exited with status",
                 WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status), words->size > 0 ? ": " : "",
                 (int)words->size, words->text);
    control_send_failure(CONTROL_FD, &error);
}

static _Noreturn void keep(pid_t template, int output)
{
    enum {
        SUPERVISOR,
        TEMPLATE,
        OUTPUT
    };
    struct pollfd watched[] = {
        [SUPERVISOR] = {.fd = CONTROL_FD, .events = POLLRDHUP},
        [TEMPLATE] = {.fd = pidfd_open(template, 0), .events = POLLIN},
        [OUTPUT] = {.fd = output, .events = POLLIN},
    };
    struct last_words words = {.size = 0};
    while (watched[TEMPLATE].fd >= 0 && TEMP_FAILURE_RETRY(poll(watched, COUNT_OF(watched), -1)) > 0) {
        if (watched[SUPERVISOR].revents != 0 ||
            (watched[TEMPLATE].revents != 0 && watched[OUTPUT].revents == 0))
            break;
        if (!read_last_words(output, &words))
            watched[OUTPUT].fd = -1;
    }
    /* As pid 1 of a namespace, the template takes every session with it, frozen or not. */
    int status = 0;
    kill(template, SIGKILL);
    waitpid(template, &status, 0);
    report_end(status, &words);
    _exit(0);
}

bool keeper_fork_template(const struct control_setup *setup, struct error *error)
{
    if (setup->tier == TIER_NAMESPACES && !namespaces_prepare_template(setup->has_uids, error))
        return false;
    /* Python asks once whether its streams can seek, so the template's must be pipes as a session's are. */
    int output[2];
    if (chdir("/") != 0 || pipe2(output, O_CLOEXEC) != 0)
        return error_errno(error, ERROR_WORKER_FAILED, "cannot prepare the template's output");
    AUTO_CLOSE int reading = output[0];
    AUTO_CLOSE int writing = output[1];
    pid_t template = fork();
    if (template <0)
        return error_errno(error, ERROR_WORKER_FAILED, "cannot fork the template");
    if (template > 0) {
        close_fd(&writing);
        keep(template, reading);
    }
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || dup2(writing, STDOUT_FILENO) < 0 ||
        dup2(writing, STDERR_FILENO) < 0)
        return error_errno(error, ERROR_WORKER_FAILED, "cannot tie the template to its keeper");
    return true;
}
