#include "worker/template/init.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "policy/common/syscalls.h"
#include "policy/confine/privileges.h"
#include "policy/protocol/wire.h"
#include "worker/interpreter/interpreter.h"
#include "worker/template/broker.h"
#include "worker/template/confine.h"
#include "worker/template/reuse.h"
#include "worker/template/scratch.h"
#include "worker/template/tracking.h"
#include "worker/template/watchdog.h"

struct init {
    struct confinement confinement;
    pid_t parent, worker;
    sigset_t mask;   /* the template's, which each worker gets */
    int handover[2]; /* carries `confinement.handed` to init, and then any requests of tracking.h */
    struct watchdog watchdog;
};

/* A worker whose writes are tracked keeps its end of the socket, beside its channel, to ask about them. */
static bool hand_over(struct init *init, int *tracking, struct error *error)
{
    AUTO_CONTROL_FDS struct control_fds handed = {{take_fd(&init->confinement.handed)}, 1};
    bool is_done =
        handed.items[0] < 0 || control_send(init->handover[1], CONTROL_STARTED, NULL, &handed, error);
    if (handed.items[0] >= 0 && init->confinement.is_tracking)
        *tracking = fcntl(init->handover[1], F_DUPFD_CLOEXEC, init->confinement.channel);
    close_fd(&init->handover[0]);
    close_fd(&init->handover[1]);
    return is_done;
}

static _Noreturn void run_worker(struct init *init)
{
    struct confinement *confinement = &init->confinement;
    struct interpreter_worker worker = {.setup = confinement->template->setup,
                                        .folder = confinement->folder,
                                        .channel = confinement->channel,
                                        .tracking = -1,
                                        .is_spare = confinement->spawn->is_spare};
    struct error error;
    close_fd(&confinement->link);
    close_fd(&confinement->watchdog);
    close_fd(&confinement->children);
    close_fd(&confinement->notices);
    sigprocmask(SIG_SETMASK, &init->mask, NULL);
    if (!confine_worker(confinement, &error) || !hand_over(init, &worker.tracking, &error) ||
        !privileges_limit_descriptors(&error))
        interpreter_refuse(worker.channel, &error);
    interpreter_run(&worker);
}

static bool fork_worker(struct init *init, struct error *error)
{
    if ((init->confinement.spawn->has_broker || init->confinement.is_tracking) &&
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, init->handover) != 0)
        return error_errno(error, ERROR_OVERLOADED, "cannot create a socket");
    init->worker = fork();
    if (init->worker == 0)
        run_worker(init);
    if (init->worker < 0)
        return error_errno(error, ERROR_OVERLOADED, "cannot fork the worker");
    close_fd(&init->confinement.channel);
    close_fd(&init->confinement.ruleset);
    close_fd(&init->handover[1]);
    dup2(STDIN_FILENO, STDOUT_FILENO);
    dup2(STDIN_FILENO, STDERR_FILENO);
    return true;
}

/* Nothing comes if there is neither a broker nor tracking, or if the worker has failed. */
static bool take_over(struct init *init, struct error *error)
{
    AUTO_CONTROL_MESSAGE struct control_message message = {0};
    AUTO_CLOSE int socket = take_fd(&init->handover[0]);
    if (socket < 0 || control_receive(socket, &message) != CONTROL_RECEIVED || message.fds.count != 1)
        return true;
    init->confinement.handed = take_fd(&message.fds.items[0]);
    if (init->confinement.is_tracking)
        init->handover[0] = take_fd(&socket);
    return init->confinement.is_tracking || broker_start(&init->confinement, error);
}

static bool report_start(const struct init *init, struct error *error)
{
    AUTO_CONTROL_FDS struct control_fds pidfds = {{sys_pidfd_open(getpid()), sys_pidfd_open(init->worker)},
                                                  2};
    if (pidfds.items[0] < 0 || pidfds.items[1] < 0)
        return error_errno(error, ERROR_ISOLATION, "cannot open a pidfd");
    return control_send(init->confinement.link, CONTROL_STARTED, NULL, &pidfds, error);
}

static void report_end(const struct init *init, int status, bool out_of_memory)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error unheard;
    kill(-1, SIGKILL);
    struct wire_map map = wire_begin_map(&body);
    wire_add_int(&map, "status", status);
    wire_add_bool(&map, "out_of_memory", out_of_memory);
    (void)!control_send(init->confinement.link, CONTROL_ENDED, &body, NULL, &unheard);
}

/* Each of these three is false once the session is over. */
static bool reap(const struct init *init)
{
    int status;
    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (ended == init->worker) {
            report_end(init, status, false);
            return false;
        }
    }
    return true;
}

static bool read_order(struct init *init)
{
    AUTO_CONTROL_MESSAGE struct control_message message = {0};
    if (control_receive(init->confinement.watchdog, &message) != CONTROL_RECEIVED)
        return false;
    if (message.kind == CONTROL_STOP)
        watchdog_stop(&init->watchdog);
    else
        watchdog_continue(&init->watchdog);
    return true;
}

static bool check_limits(struct init *init)
{
    enum watchdog_verdict verdict = watchdog_check_limits(&init->watchdog);
    if (verdict != WATCHDOG_WITHIN_LIMITS)
        report_end(init, W_EXITCODE((int)verdict, verdict == WATCHDOG_OVER_DISK ? SIGXFSZ : SIGKILL),
                   verdict == WATCHDOG_OVER_MEMORY);
    return verdict == WATCHDOG_WITHIN_LIMITS;
}

/* Python's handlers came with the fork, and must not run here. */
static bool block_signals(struct init *init, struct error *error)
{
    sigset_t all, child;
    sigfillset(&all);
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    if (signal(SIGCHLD, SIG_DFL) != SIG_ERR && sigprocmask(SIG_SETMASK, &all, &init->mask) == 0)
        init->confinement.children = signalfd(-1, &child, SFD_NONBLOCK);
    return init->confinement.children >= 0 ||
           error_errno(error, ERROR_ISOLATION, "cannot watch a session's processes");
}

/* A pid that was skipped went to a thread or a child of the last worker. */
static bool renew(struct init *init)
{
    struct error unheard;
    pid_t last = init->worker;
    return reuse_empty(&init->confinement) && fork_worker(init, &unheard) && init->worker == last + 1 &&
           report_start(init, &unheard);
}

static void watch(struct init *init)
{
    enum {
        LINK,
        ORDERS,
        CHILDREN,
        TRACKING,
        NOTICES
    };
    struct pollfd watched[] = {
        [LINK] = {.fd = init->confinement.link, .events = POLLIN},
        [ORDERS] = {.fd = init->confinement.watchdog, .events = POLLIN},
        [CHILDREN] = {.fd = init->confinement.children, .events = POLLIN},
        [TRACKING] = {.fd = take_fd(&init->handover[0]), .events = POLLIN},
        [NOTICES] = {.fd = init->confinement.notices, .events = POLLIN},
    };
    init->watchdog = (struct watchdog){.confinement = &init->confinement, .worker = init->worker};
    while (getppid() == init->parent && reap(init) && check_limits(init) &&
           TEMP_FAILURE_RETRY(poll(watched, COUNT_OF(watched), watchdog_rest(&init->watchdog))) >= 0) {
        struct signalfd_siginfo unused;
        if (watched[CHILDREN].revents != 0 && read(watched[CHILDREN].fd, &unused, sizeof unused) < 0)
            break;
        if ((watched[NOTICES].revents != 0 && !reuse_answer_call(&init->confinement)) ||
            (watched[LINK].revents != 0 && !renew(init)) ||
            (watched[ORDERS].revents != 0 && !read_order(init)))
            break;
        if (watched[TRACKING].revents != 0 &&
            !tracking_answer(watched[TRACKING].fd, init->confinement.handed, init->worker))
            close_fd(&watched[TRACKING].fd);
    }
}

/* What the kernel does at the exit of pid 1. The link stays open until it is done, and so the uid stays
 * taken. */
static void clean_up(const struct init *init)
{
    if (init->worker > 0) {
        kill(-1, SIGKILL);
        while (waitpid(-1, NULL, __WALL) > 0)
            continue;
    }
    scratch_remove(init->confinement.folder);
}

_Noreturn void init_run(const struct template *template, const struct control_spawn *spawn,
                        const struct control_fds *fds)
{
    struct init init = {.confinement = {.template = template,
                                        .spawn = spawn,
                                        .link = fds->items[SPAWN_LINK],
                                        .watchdog = spawn->has_watchdog ? fds->items[fds->count - 1] : -1,
                                        .channel = -1,
                                        .children = -1,
                                        .notices = -1,
                                        .ruleset = -1,
                                        .handed = -1},
                        .parent = getppid(),
                        .handover = {-1, -1}};
    struct error error;
    if (confine_init(&init.confinement, fds, &error) && block_signals(&init, &error) &&
        fork_worker(&init, &error) && take_over(&init, &error) && report_start(&init, &error))
        watch(&init);
    else
        control_send_failure(init.confinement.link, &error);
    if (init.confinement.folder != NULL)
        clean_up(&init);
    _exit(0);
}
