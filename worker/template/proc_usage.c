#include "worker/template/proc_usage.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "worker/folders.h"

#define MAX_UNNAMED_FILES 256
#define STAT_SIZE 1024

/* Fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
    STAT_STATE = 3,
    STAT_UTIME = 14,
    STAT_STIME,
    STAT_CUTIME,
    STAT_CSTIME,
    STAT_THREADS = 20
};

struct counter {
    struct proc_usage usage;
    dev_t workspace;
    ino_t seen[MAX_UNNAMED_FILES];
    size_t seen_count;
};

/* Reads a `stat` file and returns the bracket before its fields, or NULL. The name may hold brackets too. */
static char *read_stat(int folder, char text[STAT_SIZE])
{
    char *rest = kernel_file_read(folder, "stat", text, STAT_SIZE) ? strrchr(text, ')') : NULL;
    return rest != NULL && strlen(rest) >= 4 ? rest : NULL;
}

static bool is_awake(const char *fields)
{
    return fields != NULL && (fields[2] == 'R' || fields[2] == 'S');
}

/* A process's state is that of its first thread, which may stop or exit before the rest. */
static bool has_thread_awake(int process)
{
    AUTO_CLOSEDIR DIR *threads = listing_open(process, "task");
    for (const char *name; (name = listing_next(threads)) != NULL;) {
        char text[STAT_SIZE];
        AUTO_CLOSE int thread = openat(dirfd(threads), name, O_PATH | O_CLOEXEC);
        if (is_awake(read_stat(thread, text)))
            return true;
    }
    return false;
}

static void count_time(struct proc_usage *usage, int process, bool is_worker)
{
    char text[STAT_SIZE];
    char *rest = read_stat(process, text);
    if (rest == NULL)
        return;
    usage->has_running_task |= is_awake(rest);
    rest += 3;
    uint64_t fields[STAT_THREADS + 1] = {0};
    for (size_t i = STAT_STATE + 1; i < COUNT_OF(fields); i++)
        fields[i] = strtoull(rest, &rest, 10);
    uint64_t ticks =
        fields[STAT_CUTIME] + fields[STAT_CSTIME] + (is_worker ? 0 : fields[STAT_UTIME] + fields[STAT_STIME]);
    usage->cpu += (double)ticks / (double)sysconf(_SC_CLK_TCK);
    usage->tasks += fields[STAT_THREADS];
    if (!usage->has_running_task && fields[STAT_THREADS] > 1)
        usage->has_running_task = has_thread_awake(process);
}

static bool is_first_sight(struct counter *counter, ino_t inode)
{
    for (size_t i = 0; i < counter->seen_count; i++)
        if (counter->seen[i] == inode)
            return false;
    if (counter->seen_count < COUNT_OF(counter->seen))
        counter->seen[counter->seen_count++] = inode;
    return true;
}

/* A memfd, or a file that was removed while open, is in no folder and need be in no mapping. */
static void count_unnamed_files(struct counter *counter, int thread)
{
    AUTO_CLOSEDIR DIR *listing = listing_open(thread, "fd");
    for (const char *name; (name = listing_next(listing)) != NULL;) {
        struct stat status;
        if (fstatat(dirfd(listing), name, &status, 0) == 0 && S_ISREG(status.st_mode) &&
            status.st_nlink == 0 && is_first_sight(counter, status.st_ino))
            *(status.st_dev == counter->workspace ? &counter->usage.removed_bytes : &counter->usage.memory) +=
                (uint64_t)status.st_blocks * S_BLKSIZE;
    }
}

/* False if this thread has exited, and so no longer shows its process's memory. */
static bool count_through(struct counter *counter, int thread, bool is_exact)
{
    char text[4096];
    if (!kernel_file_read(thread, "status", text, sizeof text) || strstr(text, "\nRssAnon:") == NULL)
        return false;
    uint64_t tables = kernel_file_number(text, "VmPTE:");
    uint64_t pages = kernel_file_number(text, "RssAnon:") + kernel_file_number(text, "RssShmem:") +
                     kernel_file_number(text, "VmSwap:");
    if (is_exact && kernel_file_read(thread, "smaps_rollup", text, sizeof text) && text[0] != '\0')
        pages = kernel_file_number(text, "Pss_Anon:") + kernel_file_number(text, "Pss_Shmem:") +
                kernel_file_number(text, "SwapPss:");
    counter->usage.memory += KIB * (pages + tables);
    count_unnamed_files(counter, thread);
    return true;
}

static void count_memory(struct counter *counter, int process, bool is_exact)
{
    if (count_through(counter, process, is_exact))
        return;
    AUTO_CLOSEDIR DIR *threads = listing_open(process, "task");
    for (const char *name; (name = listing_next(threads)) != NULL;) {
        AUTO_CLOSE int thread = openat(dirfd(threads), name, O_PATH | O_CLOEXEC);
        if (count_through(counter, thread, is_exact))
            return;
    }
}

static double seconds_of(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

struct proc_usage proc_usage_measure(pid_t worker, bool is_exact)
{
    struct stat workspace;
    struct counter counter = {
        .workspace = stat(folder_paths[FOLDER_WORKSPACE], &workspace) == 0 ? workspace.st_dev : 0};
    struct rusage reaped;
    if (getrusage(RUSAGE_CHILDREN, &reaped) == 0)
        counter.usage.cpu = seconds_of(reaped.ru_utime) + seconds_of(reaped.ru_stime);
    pid_t self = getpid();
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, "/proc");
    for (const char *name; (name = listing_next(listing)) != NULL;) {
        pid_t pid = (pid_t)strtol(name, NULL, 10);
        if (pid <= 0 || pid == self || kill(pid, 0) != 0)
            continue;
        AUTO_CLOSE int process = openat(dirfd(listing), name, O_PATH | O_CLOEXEC);
        count_time(&counter.usage, process, pid == worker);
        count_memory(&counter, process, is_exact);
    }
    return counter.usage;
}
