#include "worker/template/init.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "policy/filter.h"
#include "policy/kernel_file.h"
#include "policy/landlock.h"
#include "policy/namespaces.h"
#include "policy/privileges.h"
#include "policy/wire.h"
#include "worker/runtime/runtime.h"
#include "worker/template/watchdog.h"

/* Clear of the numbers that programs pick for themselves, and below the usual limit of 1024. */
#define CHANNEL_FD 500

struct session {
    const struct template *template;
    const struct control_spawn *spawn;
    int link, channel;
};

static _Noreturn void give_up(const struct session *session, const struct error *error)
{
    control_send_failure(session->link, error);
    _exit(1);
}

static bool join_cgroups(const struct control_spawn *spawn, const struct control_fds *fds,
                         struct error *error)
{
    /* A lone thread that moves itself through `tasks` takes none of the kernel's global locks. */
    for (size_t i = SPAWN_CGROUPS + (spawn->has_unified_cgroup ? 1U : 0U); i < fds->count; i++)
        if (write(fds->items[i], "0", 1) != 1)
            return error_errno(error, ERROR_ISOLATION, "cannot join a session's cgroup");
    return true;
}

static bool arrange_descriptors(struct session *session, const struct control_fds *fds, struct error *error)
{
    uid_t uid = session->spawn->uid;
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    session->channel = fcntl(fds->items[SPAWN_CHANNEL], F_DUPFD_CLOEXEC, CHANNEL_FD);
    if (null < 0 || session->channel < 0 || dup2(null, STDIN_FILENO) < 0 ||
        dup2(fds->items[SPAWN_STDOUT], STDOUT_FILENO) < 0 ||
        dup2(fds->items[SPAWN_STDERR], STDERR_FILENO) < 0)
        return error_errno(error, ERROR_ISOLATION, "cannot arrange a session's descriptors");
    /* Opening /dev/stdout checks the pipe's owner. */
    if (uid != 0 && (fchown(STDOUT_FILENO, uid, uid) != 0 || fchown(STDERR_FILENO, uid, uid) != 0))
        return error_errno(error, ERROR_ISOLATION, "cannot give a session its pipes");
    int kept[] = {session->link, session->channel, null};
    return privileges_close_others(kept, COUNT_OF(kept), error);
}

static bool leave_the_host(struct error *error)
{
    if (setsid() < 0)
        return error_errno(error, ERROR_ISOLATION, "cannot leave the template's process group");
    /* When the whole host is short of memory, sessions go before the supervisor does. */
    if (!kernel_file_write(AT_FDCWD, "/proc/self/oom_score_adj", "1000"))
        return error_errno(error, ERROR_ISOLATION, "cannot set a session's oom_score_adj");
    return true;
}

static bool enforce_landlock(struct error *error)
{
    if (landlock_abi() == 0)
        return true;
    AUTO_CLOSE int ruleset = landlock_deny_all(error);
    return ruleset >= 0 && root_grant(ruleset, error) && landlock_enforce(ruleset, error);
}

/* The worker has init's uid, and could otherwise reach its memory and its link through /proc. */
static bool shield_init(struct error *error)
{
    return prctl(PR_SET_DUMPABLE, 0) == 0 ||
           error_errno(error, ERROR_ISOLATION, "cannot shield a session's init");
}

static bool confine(const struct session *session, struct error *error)
{
    const struct template *template = session->template;
    const struct control_spawn *spawn = session->spawn;
    return namespaces_enter_session(error) &&
           root_furnish(&template->root, &spawn->limits, spawn->uid, error) && leave_the_host(error) &&
           (spawn->uid == 0 || privileges_become(spawn->uid, spawn->uid, error)) &&
           namespaces_enter_user(error) && privileges_limit(TIER_NAMESPACES, spawn, error) &&
           privileges_drop(error) && shield_init(error) && enforce_landlock(error) &&
           filter_install(buffer_bytes(&template->filter), error);
}

static _Noreturn void run_worker(struct session *session)
{
    static const uint8_t empty_map = 0x80;
    struct channel channel = {.fd = session->channel};
    struct error error;
    if (prctl(PR_SET_DUMPABLE, 1) != 0) {
        error_format(&error, ERROR_ISOLATION, errno, "cannot give the worker its /proc/self");
        give_up(session, &error);
    }
    if (!runtime_after_fork(&error))
        give_up(session, &error);
    if (close(session->link) != 0 || !channel_send(&channel, FRAME_READY, bytes_of(&empty_map, 1), &error))
        _exit(1);
    runtime_serve(&channel);
}

static bool report_start(const struct session *session, pid_t worker, struct error *error)
{
    AUTO_CONTROL_FDS struct control_fds pidfds = {{pidfd_open(getpid(), 0), pidfd_open(worker, 0)}, 2};
    if (pidfds.items[0] < 0 || pidfds.items[1] < 0)
        return error_errno(error, ERROR_ISOLATION, "cannot open a pidfd");
    return control_send(session->link, CONTROL_STARTED, NULL, &pidfds, error);
}

static void report_end(const struct session *session, int status, bool out_of_memory)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error unheard;
    wire_put_map(&body, 2);
    wire_field_int(&body, "status", status);
    wire_field_bool(&body, "out_of_memory", out_of_memory);
    (void)!control_send(session->link, CONTROL_ENDED, &body, NULL, &unheard);
}

/* Each of these three is false once the session is over. */
static bool reap(const struct session *session, pid_t worker)
{
    int status;
    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (ended == worker) {
            report_end(session, status, false);
            return false;
        }
    }
    return true;
}

static bool obey(const struct session *session, struct watchdog *watchdog)
{
    AUTO_CONTROL_MESSAGE struct control_message message = {0};
    if (control_receive(session->link, &message) != CONTROL_RECEIVED)
        return false;
    if (message.kind == CONTROL_STOP)
        watchdog_stop(watchdog);
    else
        watchdog_continue(watchdog);
    return true;
}

static bool patrol(const struct session *session, struct watchdog *watchdog)
{
    enum watchdog_verdict verdict = watchdog_patrol(watchdog);
    if (verdict != WATCHDOG_WITHIN_LIMITS)
        report_end(session, W_EXITCODE(0, verdict == WATCHDOG_OVER_DISK ? SIGXFSZ : SIGKILL),
                   verdict == WATCHDOG_OVER_MEMORY);
    return verdict == WATCHDOG_WITHIN_LIMITS;
}

/* Python's handlers came with the fork, and must not run here. Returns a descriptor for SIGCHLD, or -1. */
static int block_signals(void)
{
    sigset_t all, child;
    sigfillset(&all);
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    return sigprocmask(SIG_SETMASK, &all, NULL) == 0 ? signalfd(-1, &child, SFD_NONBLOCK) : -1;
}

static bool watch(const struct session *session, pid_t worker, struct error *error)
{
    struct pollfd watched[] = {{.fd = session->link, .events = POLLIN},
                               {.fd = block_signals(), .events = POLLIN}};
    if (watched[1].fd < 0)
        return error_errno(error, ERROR_ISOLATION, "cannot watch a session's processes");
    if (!report_start(session, worker, error))
        return false;
    struct watchdog watchdog = {.tier = session->template->setup->tier,
                                .spawn = session->spawn,
                                .link = session->link,
                                .worker = worker};
    while (reap(session, worker) && patrol(session, &watchdog) &&
           TEMP_FAILURE_RETRY(poll(watched, COUNT_OF(watched), watchdog_rest(&watchdog))) >= 0) {
        struct signalfd_siginfo unused;
        if (watched[0].revents != 0 && !obey(session, &watchdog))
            break;
        if (watched[1].revents != 0 && read(watched[1].fd, &unused, sizeof unused) < 0)
            break;
    }
    return true;
}

_Noreturn void init_run(const struct template *template, const struct control_spawn *spawn,
                        const struct control_fds *fds)
{
    struct session session = {.template = template, .spawn = spawn, .link = fds->items[SPAWN_LINK]};
    struct error error;
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (!join_cgroups(spawn, fds, &error) || !arrange_descriptors(&session, fds, &error) ||
        !confine(&session, &error))
        give_up(&session, &error);

    pid_t worker = fork();
    if (worker == 0)
        run_worker(&session);
    if (worker < 0) {
        error_format(&error, ERROR_OVERLOADED, errno, "cannot fork the worker");
        give_up(&session, &error);
    }
    close(session.channel);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    if (!watch(&session, worker, &error))
        give_up(&session, &error);
    _exit(0);
}
