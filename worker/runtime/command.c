#include "worker/runtime/run.h"

#include <sys/wait.h>

#include "policy/common/string_list.h"
#include "policy/protocol/unpack.h"
#include "policy/protocol/wire.h"
#include "worker/folders.h"
#include "worker/runtime/streams.h"

/* What a shell reports for a command that a signal ended. */
#define SIGNALLED_BASE 128

/* Returns why it could not. Unlike execvp, it does not hand a file of unknown format to the shell. */
static int execute(char **argv, const char *search)
{
    if (argv[0][0] == '\0' || strchr(argv[0], '/') != NULL) {
        execv(argv[0], argv);
        return errno;
    }
    for (int failure = ENOENT;; search++) {
        int length = (int)strcspn(search, ":");
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%.*s%s%s", length, search, length > 0 ? "/" : "", argv[0]) >=
            PATH_MAX)
            return ENAMETOOLONG;
        execv(path, argv);
        if (errno == EACCES)
            failure = EACCES;
        else if (errno != ENOENT && errno != ENOTDIR)
            return errno;
        search += length;
        if (*search == '\0')
            return failure;
    }
}

/* The command gets the signals back that Python ignores. Returns only an errno. */
static int become_command(char **argv)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    const char *search = getenv("PATH");
    return chdir(folder_paths[FOLDER_WORKSPACE]) != 0
               ? errno
               : execute(argv, search != NULL ? search : "/bin:/usr/bin");
}

/* Returns 0 or an errno. posix_spawn cannot change the child's folder before glibc 2.29. */
static int spawn(char **argv, pid_t *child)
{
    /* The child borrows this memory, so no handler may run in it. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    volatile int failure = 0;
    pid_t pid = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
    if (pid == 0) {
        failure = become_command(argv); /* NOLINT(clang-analyzer-unix.Vfork) */
        _exit(EXIT_FAILURE);
    }
    if (pid < 0)
        failure = errno;
    else if (failure != 0)
        waitpid(pid, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    *child = pid;
    return failure;
}

static bool run_to_end(char **argv, int *status, struct error *error)
{
    pid_t child;
    int failure = errno = spawn(argv, &child);
    if (failure == ENOENT)
        return error_set(error, ERROR_NOT_FOUND, "%s: no such command in the session", argv[0]);
    if (failure != 0)
        return error_errno(error, failure == EAGAIN || failure == ENOMEM ? ERROR_LIMIT : ERROR_FILE,
                           "cannot run %s", argv[0]);
    PyThreadState *thread = PyEval_SaveThread();
    pid_t waited = (pid_t)TEMP_FAILURE_RETRY(waitpid(child, status, 0));
    PyEval_RestoreThread(thread);
    return waited == child ||
           error_errno(error, ERROR_INTERNAL, "the session took the status of %s", argv[0]);
}

bool run_command(struct channel *channel, struct bytes request, struct buffer *reply, struct error *error)
{
    AUTO_STRING_LIST struct string_list argv = {0};
    AUTO_UNPACKED msgpack_unpacked words = {0};
    if (!unpack(&words, wire_get(request, "argv"), error) || !unpack_strings(&argv, words.data, error))
        return false;
    if (argv.count == 0)
        return error_set(error, ERROR_BAD_PARAMS, "argv must name a command");
    if (!streams_renew(channel, request, error))
        return false;

    /* A session that ignores SIGCHLD, or reaps in a handler, would lose the status. */
    struct sigaction previous;
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &previous);
    int status;
    bool ran = run_to_end(argv.items, &status, error);
    sigaction(SIGCHLD, &previous, NULL);
    if (!ran)
        return false;
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : SIGNALLED_BASE + WTERMSIG(status);
    result_pack(reply, &(struct result){.exited = code != 0, .has_exit_code = true, .exit_code = code});
    return true;
}
