#include "policy/confine/own_files.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/sysinfo.h>

#include "policy/common/clock.h"
#include "policy/common/kernel_file.h"
#include "policy/confine/namespaces.h"

#define NO_MEMORY_USED                                                                                      \
    "Buffers: 0 kB\nCached: 0 kB\nActive: 0 kB\nInactive: 0 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\nShmem: 0 " \
    "kB\n"
#define NO_TIME_SPENT "0 0 0 0 0 0 0 0 0 0\n"

/* What libraries choose their vector code by, on x86-64 and arm64. Not the microcode, nor the known bugs. */
static const char *const processor_keys[] = {
    "vendor_id", "cpu family", "model", "stepping", "cpu MHz", "cache size", "flags", "Features", "CPU ",
};

void own_files_learn_host(struct machine_facts *facts)
{
    *facts = (struct machine_facts){
        .possible_cores = (unsigned)get_nprocs_conf(), .uid = SESSION_ID, .gid = SESSION_ID, .home = "/tmp"};
    /* A container may hide the file. Programs then find out less, as they would outside a session. */
    char text[sizeof facts->processor - 1], *end = facts->processor;
    (void)!kernel_file_read(AT_FDCWD, "/proc/cpuinfo", text, sizeof text);
    for (char *rest = text, *line; (line = strsep(&rest, "\n")) != NULL && line[0] != '\0';)
        for (size_t i = 0; i < COUNT_OF(processor_keys); i++)
            if (strncmp(line, processor_keys[i], strlen(processor_keys[i])) == 0)
                end = stpcpy(stpcpy(end, line), "\n");
}

static void describe_users(struct buffer *out, const struct machine_facts *facts)
{
    buffer_printf(out,
                  SESSION_USER ":x:%u:%u:" SESSION_USER ":%s:/bin/sh\n"
                               "root:x:0:0::/nonexistent:/bin/false\n"
                               "nobody:x:65534:65534::/nonexistent:/bin/false\n",
                  facts->uid, facts->gid, facts->home);
}

static void describe_groups(struct buffer *out, const struct machine_facts *facts)
{
    buffer_printf(out, SESSION_USER ":x:%u:\nroot:x:0:\nnogroup:x:65534:\n", facts->gid);
}

static void describe_processors(struct buffer *out, const struct machine_facts *facts)
{
    for (unsigned core = 0; core < facts->cores; core++)
        buffer_printf(
            out,
            "processor\t: %u\n%sphysical id\t: 0\nsiblings\t: %u\ncore id\t\t: %u\ncpu cores\t: %u\n"
            "apicid\t\t: %u\n\n",
            core, facts->processor, facts->cores, core, facts->cores, core);
}

static void describe_memory(struct buffer *out, const struct machine_facts *facts)
{
    uint64_t size = facts->memory / KIB;
    buffer_printf(out,
                  "MemTotal: %" PRIu64 " kB\nMemFree: %" PRIu64 " kB\nMemAvailable: %" PRIu64
                  " kB\n" NO_MEMORY_USED,
                  size, size, size);
}

/* A process's start is given in ticks since the boot, so the time of the boot must be the real one. */
static void describe_activity(struct buffer *out, const struct machine_facts *facts)
{
    buffer_printf(out, "cpu  " NO_TIME_SPENT);
    for (unsigned core = 0; core < facts->cores; core++)
        buffer_printf(out, "cpu%u " NO_TIME_SPENT, core);
    buffer_printf(
        out, "intr 0\nctxt 0\nbtime %" PRId64 "\nprocesses 0\nprocs_running 1\nprocs_blocked 0\nsoftirq 0\n",
        (int64_t)(clock_seconds(CLOCK_REALTIME) - clock_seconds(CLOCK_BOOTTIME)));
}

static void describe_cores(struct buffer *out, const struct machine_facts *facts)
{
    buffer_printf(out, "0-%u\n", facts->cores - 1);
}

static void describe_possible_cores(struct buffer *out, const struct machine_facts *facts)
{
    buffer_printf(out, "0-%u\n", facts->possible_cores - 1);
}

static void describe_limit(struct buffer *out, const struct machine_facts *facts)
{
    buffer_printf(out, "%" PRIu64 "\n", facts->memory);
}

const struct own_file own_files[] = {
    /* Names of users and hosts, which must resolve without showing the host's. */
    {"/etc/passwd", .describe = describe_users},
    {"/etc/group", .describe = describe_groups},
    {"/etc/hosts", .text = "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 " SESSION_HOST "\n"},
    {"/etc/nsswitch.conf", .text = "passwd: files\ngroup: files\nhosts: files\n"},
    /* The host's may hold tokens, and git stops if it can see one that it cannot read. */
    {"/etc/gitconfig", .text = ""},

    /* torch, psutil, ps, free, node, and the C library's count of cores. */
    {"/proc/cpuinfo", .describe = describe_processors, .is_per_session = true},
    {"/proc/meminfo", .describe = describe_memory, .is_per_session = true},
    {"/proc/stat", .describe = describe_activity, .is_per_session = true},
    {"/proc/vmstat", .text = "pswpin 0\npswpout 0\n", .is_per_session = true},
    {"/sys/devices/system/cpu/online", .describe = describe_cores, .is_per_session = true},
    {"/sys/devices/system/cpu/present", .describe = describe_cores, .is_per_session = true},
    {"/sys/devices/system/cpu/possible", .describe = describe_possible_cores},

    /* duckdb and joblib look for a container's limits, by either version of cgroups. */
    {"/proc/self/cgroup", .text = "1:memory:/\n0::/\n"},
    {"/sys/fs/cgroup/memory.max", .describe = describe_limit, .is_per_session = true},
    {"/sys/fs/cgroup/memory/memory.limit_in_bytes", .describe = describe_limit, .is_per_session = true},
    {"/sys/fs/cgroup/cpu.max", .text = "max 100000\n"},
    {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", .text = "-1\n"},
    {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", .text = "100000\n"},

    /* ps, top and uptime need these, and the sysinfo call says as much. */
    {.path = "/proc/uptime"},
    {.path = "/proc/loadavg"},
    {.path = NULL},
};

const struct own_file *own_file_named(const char *path)
{
    const struct own_file *file = own_files;
    while (file->path != NULL && strcmp(file->path, path) != 0)
        file++;
    return file->path != NULL ? file : NULL;
}

bool own_file_is_hosts(const struct own_file *file)
{
    return file->text == NULL && file->describe == NULL;
}

bool own_file_write(const struct own_file *file, const struct machine_facts *facts, int fd)
{
    AUTO_BUFFER struct buffer text = {0};
    if (file->describe != NULL)
        file->describe(&text, facts);
    else
        buffer_printf(&text, "%s", file->text);
    return fd >= 0 && !text.failed && pwrite(fd, text.data, text.size, 0) == (ssize_t)text.size;
}
