/* What a sandbox has used, from its cgroup's files or else from its watchdog, and what confines it. */
#include <math.h>

#include "policy/common/kernel_file.h"
#include "policy/confine/landlock.h"
#include "policy/protocol/wire.h"
#include "supervisor/sandbox/internal.h"

uint64_t sandbox_read_number(const struct sandbox *sandbox, enum sandbox_fd file, const char *key)
{
    char text[256];
    if (sandbox->fds[file] < 0 || !kernel_file_reread(sandbox->fds[file], text, sizeof text))
        return 0;
    return kernel_file_number(text, key);
}

static double cpu_used(struct sandbox *sandbox)
{
    if (sandbox->fds[SANDBOX_FD_CPU] >= 0)
        return (double)sandbox_read_number(sandbox, SANDBOX_FD_CPU, "usage_usec ") / 1e6;
    struct timespec own;
    sandbox->has_worker_clock = sandbox->has_worker_clock && clock_gettime(sandbox->worker_clock, &own) == 0;
    if (sandbox->has_worker_clock)
        sandbox->worker_cpu = (double)own.tv_sec + (double)own.tv_nsec / 1e9;
    return sandbox->worker_cpu + sandbox->reported_cpu;
}

/* A reusable sandbox comes with the time of its earlier uses, which has been counted. */
void sandbox_read_cpu(struct sandbox *sandbox)
{
    double now = fmax(cpu_used(sandbox), sandbox->usage.cpu);
    if (sandbox->pool->cpu != NULL && (sandbox->is_metered || sandbox->use == USE_ONCE))
        *sandbox->pool->cpu += now - sandbox->usage.cpu;
    sandbox->is_metered = true;
    sandbox->usage.cpu = now;
}

static bool is_on_disk(const struct sandbox *sandbox)
{
    return sandbox->pool->is_on_disk && (sandbox->search_paths.count == 0 || sandbox->is_data);
}

/* Without the pages and inodes of its disk, which the kernel drops at need. Cgroup v1 does not say how much
 * of the kernel's own memory those are, so there none of that is counted. */
static uint64_t memory_beside_disk(const struct sandbox *sandbox)
{
    char text[8192];
    if (!kernel_file_reread(sandbox->fds[SANDBOX_FD_PEAK], text, sizeof text))
        return sandbox->usage.memory;
    uint64_t shared = kernel_file_number(text, "shmem ");
    if (sandbox->pool->launcher->cgroup_version == 1)
        return shared + kernel_file_number(text, "rss ");
    return shared + kernel_file_number(text, "anon ") + kernel_file_number(text, "kernel_stack ") +
           kernel_file_number(text, "pagetables ") + kernel_file_number(text, "sock ") +
           kernel_file_number(text, "slab_unreclaimable ");
}

struct sandbox_usage sandbox_usage(struct sandbox *sandbox)
{
    if (sandbox->state >= STATE_ENDING)
        return (struct sandbox_usage){sandbox->usage.cpu, sandbox->peak_memory};
    sandbox_read_cpu(sandbox);
    if (sandbox->fds[SANDBOX_FD_MEMORY] >= 0)
        sandbox->usage.memory = is_on_disk(sandbox) ? memory_beside_disk(sandbox)
                                                    : sandbox_read_number(sandbox, SANDBOX_FD_MEMORY, "");
    return sandbox->usage;
}

uint64_t sandbox_peak_memory(struct sandbox *sandbox)
{
    uint64_t now = sandbox_usage(sandbox).memory;
    if (sandbox->fds[SANDBOX_FD_PEAK] >= 0 && !is_on_disk(sandbox))
        sandbox->peak_memory = sandbox_read_number(sandbox, SANDBOX_FD_PEAK, "");
    return sandbox->peak_memory > now ? sandbox->peak_memory : now;
}

int64_t sandbox_template(const struct sandbox *sandbox)
{
    return sandbox->template;
}

void sandbox_describe(const struct sandbox *sandbox, struct buffer *out)
{
    const struct launcher *launcher = sandbox->pool->launcher;
    const struct {
        const char *name;
        bool is_in_force;
    } layers[] = {
        {"namespaces", launcher->tier == TIER_NAMESPACES},
        {"uid", launcher->has_uids},
        {"landlock", landlock_abi() > 0},
        {"seccomp", true},
        {"rlimits", true},
        {"cgroups", launcher->cgroup_version != 0},
        {"freezer", launcher->has_freezer},
        {"watchdog", launcher->has_watchdog},
    };
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        count += layers[i].is_in_force;
    struct wire_map map = wire_begin_map(out);
    wire_add_string(&map, "python", sandbox->python);
    struct wire_map isolation = wire_begin_map(wire_add_key(&map, "isolation"));
    wire_add_string(&isolation, "tier", tier_name(launcher->tier));
    wire_put_array(wire_add_key(&isolation, "layers"), count);
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        if (layers[i].is_in_force)
            wire_put_string(out, layers[i].name);
}
