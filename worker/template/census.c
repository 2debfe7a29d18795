#include "worker/template/census.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "policy/kernel_file.h"
#include "worker/folders.h"

#define MOST_UNNAMED_FILES 256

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
    struct census census;
    dev_t workspace;
    ino_t seen[MOST_UNNAMED_FILES];
    size_t seen_count;
};

static void count_time(struct census *census, int process, bool is_worker)
{
    char text[1024];
    /* The name before the fields is the process's own choice, brackets included. */
    char *rest = kernel_file_read(process, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    if (rest == NULL || strlen(rest) < 4)
        return;
    census->is_stirring |= rest[2] == 'R' || rest[2] == 'S';
    rest += 3;
    uint64_t fields[STAT_THREADS + 1] = {0};
    for (size_t i = STAT_STATE + 1; i < COUNT_OF(fields); i++)
        fields[i] = strtoull(rest, &rest, 10);
    uint64_t ticks =
        fields[STAT_CUTIME] + fields[STAT_CSTIME] + (is_worker ? 0 : fields[STAT_UTIME] + fields[STAT_STIME]);
    census->cpu += (double)ticks / (double)sysconf(_SC_CLK_TCK);
    census->tasks += fields[STAT_THREADS];
}

/* False if this thread has exited, and so no longer shows its process's memory. */
static bool count_pages(struct census *census, int thread, bool is_exact)
{
    char text[4096];
    if (is_exact && kernel_file_read(thread, "smaps_rollup", text, sizeof text) && text[0] != '\0') {
        census->memory +=
            KIB * (kernel_file_number(text, "Pss_Anon:") + kernel_file_number(text, "Pss_Shmem:") +
                   kernel_file_number(text, "SwapPss:"));
        return true;
    }
    if (!kernel_file_read(thread, "status", text, sizeof text) || strstr(text, "\nRssAnon:") == NULL)
        return false;
    census->memory += KIB * (kernel_file_number(text, "RssAnon:") + kernel_file_number(text, "RssShmem:") +
                             kernel_file_number(text, "VmSwap:") + kernel_file_number(text, "VmPTE:"));
    return true;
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
            *(status.st_dev == counter->workspace ? &counter->census.removed_bytes
                                                  : &counter->census.memory) +=
                (uint64_t)status.st_blocks * S_BLKSIZE;
    }
}

static void count_memory(struct counter *counter, int process, bool is_exact)
{
    if (count_pages(&counter->census, process, is_exact)) {
        count_unnamed_files(counter, process);
        return;
    }
    AUTO_CLOSEDIR DIR *threads = listing_open(process, "task");
    for (const char *name; (name = listing_next(threads)) != NULL;) {
        AUTO_CLOSE int thread = openat(dirfd(threads), name, O_PATH | O_CLOEXEC);
        if (count_pages(&counter->census, thread, is_exact)) {
            count_unnamed_files(counter, thread);
            return;
        }
    }
}

static double seconds_of(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

struct census census_take(pid_t worker, bool is_exact)
{
    struct stat workspace;
    struct counter counter = {
        .workspace = stat(folder_paths[FOLDER_WORKSPACE], &workspace) == 0 ? workspace.st_dev : 0};
    struct rusage reaped;
    if (getrusage(RUSAGE_CHILDREN, &reaped) == 0)
        counter.census.cpu = seconds_of(reaped.ru_utime) + seconds_of(reaped.ru_stime);
    pid_t self = getpid();
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, "/proc");
    for (const char *name; (name = listing_next(listing)) != NULL;) {
        pid_t pid = (pid_t)strtol(name, NULL, 10);
        if (pid <= 0 || pid == self || kill(pid, 0) != 0)
            continue;
        AUTO_CLOSE int process = openat(dirfd(listing), name, O_PATH | O_CLOEXEC);
        count_time(&counter.census, process, pid == worker);
        count_memory(&counter, process, is_exact);
    }
    return counter.census;
}
