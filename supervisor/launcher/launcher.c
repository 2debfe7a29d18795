/* The fork, and the life of the launcher's process. */
#include "supervisor/launcher/launcher.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "policy/common/syscalls.h"
#include "supervisor/launcher/confine.h"
#include "supervisor/launcher/internal.h"

#define SOCKET_FD 3
#define ENDED_FD 4

/*
 * The launcher ends when the supervisor does and not before, so that it can always clean up: a signal to the
 * terminal's group, or to all of a service's processes, is the supervisor's to act on. It keeps none of the
 * supervisor's descriptors but standard error, so that clients see those close at once.
 */
static bool leave_the_supervisor(int socket, int ended)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGHUP);
    if (sigprocmask(SIG_BLOCK, &stops, NULL) != 0 || setsid() < 0)
        return false;
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 ||
        dup2(socket, SOCKET_FD) < 0 || dup2(ended, ENDED_FD) < 0)
        return false;
    /* A host that refuses this call can start no session. The launcher lives on there only to say why. */
    (void)sys_close_range(ENDED_FD + 1, UINT_MAX);
    return fcntl(ENDED_FD, F_SETFD, FD_CLOEXEC) == 0 && fcntl(SOCKET_FD, F_SETFL, O_NONBLOCK) == 0;
}

bool launcher_in_background(void *(*job)(void *), void *argument)
{
    pthread_t thread;
    return (errno = pthread_create(&thread, NULL, job, argument)) == 0 && pthread_detach(thread) == 0;
}

static void on_request(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct launcher_state *launcher = argument;
    if (!requests_answer_next(launcher))
        event_base_loopbreak(launcher->loop);
}

/* The process exits next, so the loop is not freed. */
static bool answer_requests(struct config *config, pid_t supervisor)
{
    struct launcher_state launcher = {
        .loop = event_base_new(), .config = config, .supervisor = supervisor, .socket = SOCKET_FD};
    if (launcher.loop == NULL)
        return false;
    struct event *readable = event_new(launcher.loop, SOCKET_FD, EV_READ | EV_PERSIST, on_request, &launcher);
    bool served =
        readable != NULL && event_add(readable, NULL) == 0 && event_base_dispatch(launcher.loop) == 0;
    requests_finish(&launcher);
    return served;
}

/* Both processes hold several for each sandbox. */
static void allow_all_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static bool fork_launcher(struct separation *separation, struct config *config, struct error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return error_errno(error, ERROR_INTERNAL, "cannot create the launcher's socket");
    separation->socket = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    if (pipe2(pair, O_CLOEXEC) != 0)
        return error_errno(error, ERROR_INTERNAL, "cannot create the launcher's pipe");
    separation->ended = pair[0];
    AUTO_CLOSE int ended = pair[1];
    /* If it were ignored, no wait would learn how a child had ended. */
    signal(SIGCHLD, SIG_DFL);
    pid_t supervisor = getpid();
    pid_t launcher = fork();
    if (launcher == 0)
        _exit(close(separation->socket) == 0 && leave_the_supervisor(theirs, ended) &&
                      answer_requests(config, supervisor)
                  ? EXIT_SUCCESS
                  : EXIT_FAILURE);
    if (launcher < 0)
        return error_errno(error, ERROR_INTERNAL, "cannot fork the launcher");
    separation->launcher = launcher;
    return true;
}

bool launcher_separate(struct separation *separation, struct config *config, struct error *error)
{
    *separation = (struct separation){.socket = -1, .ended = -1, .rights.ruleset = -1};
    allow_all_descriptors();
    return fork_launcher(separation, config, error) && confine_supervisor(config, &separation->rights, error);
}

bool launcher_wait(const struct separation *separation, struct error *error)
{
    int status = 0;
    if (separation->launcher != 0)
        TEMP_FAILURE_RETRY(waitpid(separation->launcher, &status, 0));
    return status == 0 || error_set(error, ERROR_INTERNAL, "the launcher %s %d",
                                    WIFSIGNALED(status) ? "was ended by signal" : "exited with status",
                                    WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
}
