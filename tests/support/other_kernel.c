/*
 * Preloaded, this makes the kernel seem to differ in one way, which a macro chooses:
 *
 *   CORES=N           It has N cores. A process's share is kept in a limit that Linux no longer uses, so that
 *                     its children inherit it.
 *   NO_SIGNAL_SCOPE   Landlock reports ABI 6 and refuses to scope signals, as on some kernels of RHEL 9.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#ifdef CORES

int get_nprocs_conf(void)
{
    return CORES;
}

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    (void)pid;
    struct rlimit share;
    if (getrlimit(RLIMIT_LOCKS, &share) != 0 || size * 8 < CORES)
        return errno = EINVAL, -1;
    CPU_ZERO_S(size, set);
    for (size_t core = 0; core < CORES && core < share.rlim_cur; core++)
        CPU_SET_S(core, size, set);
    return 0;
}

int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t *set)
{
    (void)thread;
    return sched_getaffinity(0, size, set) == 0 ? 0 : errno;
}

int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *set)
{
    (void)pid;
    return setrlimit(RLIMIT_LOCKS, &(struct rlimit){(rlim_t)CPU_COUNT_S(size, set), RLIM_INFINITY});
}

#endif
#ifdef NO_SIGNAL_SCOPE

#define CREATE_RULESET 444
#define ASK_VERSION 1
#define SCOPE_SIGNAL 2

long syscall(long number, const uint64_t *first, long b, long c, long d, long e, long f)
{
    __typeof__(syscall) *real = dlsym(RTLD_NEXT, "syscall");
    if (number == CREATE_RULESET && c == ASK_VERSION)
        return 6;
    if (number == CREATE_RULESET && first != NULL && (first[2] & SCOPE_SIGNAL))
        return errno = EINVAL, -1;
    return real(number, first, b, c, d, e, f);
}

#endif
