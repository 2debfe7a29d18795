/* The supervisor's filter. It starts no program or process, and changes no mode, owner, mount or identity. */
#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "policy/confine/filter_table.h"
#include "supervisor/cli/restrict.h"

static uint64_t own_pid;

static const struct filter_rule rules[] = {
    /* Descriptors that it holds, and the loop. */
    {.calls = "read write readv writev pread64 pwrite64 lseek close dup pipe2 tee splice fsync fdatasync "
              "ftruncate "
              "fallocate flock fstat fstatfs getdents64 poll ppoll epoll_create1 epoll_ctl epoll_wait "
              "epoll_pwait epoll_pwait2 eventfd2 signalfd4 timerfd_create timerfd_settime"},
    {.calls = "fcntl",
     .when = ONE_OF(1, F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_GETLK, F_SETLK,
                    F_SETLKW, F_OFD_GETLK, F_OFD_SETLK, F_GETPIPE_SZ, F_SETPIPE_SZ, F_ADD_SEALS)},
    /* Not TIOCSTI, which would type into the operator's terminal. */
    {.calls = "ioctl", .when = ONE_OF(1, FIONREAD, FIONBIO, TCGETS, TERMIOS2_GET, TIOCOUTQ)},

    /* Paths, which Landlock judges. A new file is never setuid or setgid. */
    {.calls = "stat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat getcwd mkdir "
              "mkdirat unlink unlinkat"},
    {.calls = "open", .needs = FILTER_TRUNCATION_JUDGED, .when = MASKED(2, S_ISUID | S_ISGID, 0)},
    {.calls = "openat", .needs = FILTER_TRUNCATION_JUDGED, .when = MASKED(3, S_ISUID | S_ISGID, 0)},
    {.calls = "open",
     .unless = FILTER_TRUNCATION_JUDGED,
     .when = OPENS_PLAINLY(1),
     .and_when = MASKED(2, S_ISUID | S_ISGID, 0)},
    {.calls = "openat",
     .unless = FILTER_TRUNCATION_JUDGED,
     .when = OPENS_PLAINLY(2),
     .and_when = MASKED(3, S_ISUID | S_ISGID, 0)},
    /* glibc makes the first of these calls before 2.33, and the second from then on. */
    {.calls = "mknod", .when = MASKED(1, S_IFMT | S_ISUID | S_ISGID, S_IFREG)},
    {.calls = "mknodat", .when = MASKED(2, S_IFMT | S_ISUID | S_ISGID, S_IFREG)},

    /* Its own memory, threads, signals and clocks. wait4 is for the launcher's exit. */
    {.calls =
         "memfd_create brk mmap munmap mremap mprotect madvise futex set_robust_list rseq exit "
         "exit_group wait4 "
         "sched_yield sched_getaffinity restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn "
         "clock_gettime clock_getres clock_nanosleep gettimeofday time getrandom getrusage getpid gettid "
         "getuid geteuid getgid getegid uname sysinfo"},
    {.calls = "nanosleep"}, /* how glibc sleeps before 2.31 */
    {.calls = "tgkill", .when = {0, UINT32_MAX, &own_pid, 1}},
    {.calls = "prlimit64", .when = ONE_OF(0, 0)},
#ifndef __SANITIZE_ADDRESS__
    {.calls = "clone", .when = MASKED(0, CLONE_THREAD, CLONE_THREAD)},
    {.calls = "ptrace", .refusal = EPERM},
#else
    /* The leak check stops the threads from a process of its own. */
    {.calls = "clone ptrace prctl sigaltstack getppid getdents"},
#endif

    /* Its listeners are bound already. With MSG_FASTOPEN, sending would connect. */
    {.calls =
         "accept accept4 listen shutdown getsockname getpeername getsockopt setsockopt recvfrom recvmsg"},
    {.calls = "sendto", .when = MASKED(3, MSG_FASTOPEN, 0)},
    {.calls = "sendmsg", .when = MASKED(2, MSG_FASTOPEN, 0)},
    {.calls = "socketpair",
     .when = ONE_OF(0, AF_UNIX),
     .and_when = MASKED(1, SOCKET_TYPE_BITS, SOCK_STREAM, SOCK_SEQPACKET)},
    /* libpq, and glibc's lookup of names, which asks the kernel for the host's addresses. */
    {.calls = "connect bind sendmmsg rt_sigpending rt_sigtimedwait", .needs = FILTER_REMOTE_STORE},
    {.calls = "socket", .needs = FILTER_REMOTE_STORE, .when = ONE_OF(0, AF_UNIX, AF_INET, AF_INET6)},
    {.calls = "socket",
     .needs = FILTER_REMOTE_STORE,
     .when = ONE_OF(0, AF_NETLINK),
     .and_when = ONE_OF(2, NETLINK_ROUTE)},
    {.calls = "socket", .unless = FILTER_REMOTE_STORE, .refusal = EPERM},

    /* SQLite tries the first two, and does without. */
    {.calls = "fchmod fchown execve execveat kill mount", .refusal = EPERM},
};

bool restrict_system_calls(unsigned context, struct error *error)
{
    own_pid = (uint64_t)getpid();
    AUTO_BUFFER struct buffer program = {0};
    return filter_compile_rules(rules, COUNT_OF(rules), context, SCMP_ARCH_NATIVE, &program, error) &&
           filter_install(buffer_bytes(&program), NULL, error);
}
