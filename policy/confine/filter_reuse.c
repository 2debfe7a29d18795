/*
 * The calls after which a sandbox is still as new, because what they make ends with the process. Any other
 * call is reported to init, and then goes ahead if the sessions' filter allows it. So a call that nobody has
 * thought about only costs the sandbox its reuse.
 *
 * Init is under this filter too, and would wait for itself: it must make only calls that are listed here.
 */
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "policy/common/syscalls.h"
#include "policy/confine/filter_table.h"

/* O_TMPFILE is refused without a writing mode. */
#define ONLY_READS(argument) MASKED(argument, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)

static const struct filter_rule rules[] = {
    /* Its streams, pipes and memfds, and the files that it has opened to read. */
    {.calls = "read write readv writev pread64 pwrite64 lseek close close_range dup dup2 dup3 pipe pipe2 "
              "memfd_create ftruncate fstat fstatfs getdents64 sendto recvfrom sendmsg recvmsg poll ppoll "
              "select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 signalfd4"},
    {.calls = "fcntl", .when = ONE_OF(1, F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL)},
    {.calls = "ioctl",
     .when = ONE_OF(1, FIONREAD, FIONBIO, FIOCLEX, FIONCLEX, TCGETS, TERMIOS2_GET, TIOCGWINSZ,
                    SYS_SECCOMP_NOTIF_RECV, SYS_SECCOMP_NOTIF_SEND)},

    /* Reading paths. The sandbox's own mounts keep no access times. */
    {.calls = "stat lstat newfstatat statx statfs access faccessat faccessat2 readlink readlinkat getcwd "
              "chdir fchdir umask"},
    {.calls = "open", .when = ONLY_READS(1)},
    {.calls = "openat", .when = ONLY_READS(2)},

    /* Its own memory, signals and clocks. */
    {.calls = "brk mmap munmap mremap mprotect madvise membarrier futex set_tid_address set_robust_list "
              "rseq prctl seccomp restart_syscall sched_yield rt_sigaction rt_sigprocmask rt_sigreturn "
              "sigaltstack pause clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time "
              "times alarm getitimer setitimer"},
    {.calls = "getpid getppid gettid getuid geteuid getgid getegid getpgrp getrlimit getrusage getcpu "
              "getrandom uname sysinfo sched_getaffinity"},
    /* With any other pid, these could change init, and so each later worker. */
    {.calls = "prlimit64 sched_setaffinity", .when = ONE_OF(0, 0)},

    /* Init forks too. It learns of a worker's threads and children from the pids that they used up. */
    {.calls = "clone exit exit_group wait4 pidfd_open"},
    /* Any other signal could be left queued for init. */
    {.calls = "kill", .when = ONE_OF(1, SIGKILL)},
};

bool filter_compile_reuse(struct buffer *program, struct error *error)
{
    return filter_compile_rules(rules, COUNT_OF(rules), FILTER_NOTIFIES, SCMP_ARCH_NATIVE, program, error);
}
