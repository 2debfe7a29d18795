/* One sandbox's cgroup, across every hierarchy in use. With none in use, these succeed and do nothing. */
#ifndef SUPERVISOR_SANDBOX_CGROUP_H
#define SUPERVISOR_SANDBOX_CGROUP_H

#include "supervisor/sandbox/cgroups.h"

/* What is read or written at every run stays open. */
enum cgroup_file {
    CGROUP_FREEZE,
    CGROUP_EVENTS,
    CGROUP_CPU,
    CGROUP_MEMORY,
    CGROUP_KILLS,
    CGROUP_FILE_COUNT
};

struct cgroup {
    const struct cgroups *cgroups; /* NULL until it is created */
    uint64_t serial;
    uint64_t memory, processes; /* the limits in force; 0 for none yet */
    int files[CGROUP_FILE_COUNT];
};

/* Adds to `fds` what init needs to join it. Even after a failure, call cgroup_remove. */
MUST_CHECK bool cgroup_create(struct cgroup *cgroup, const struct cgroups *cgroups, uint64_t serial,
                              struct control_fds *fds, struct error *error);
MUST_CHECK bool cgroup_limit(struct cgroup *cgroup, const struct limits *limits, struct error *error);
/* False while a process is still in it, which v2 is then told to kill: try again later. */
MUST_CHECK bool cgroup_remove(struct cgroup *cgroup);

/* These three need the unified hierarchy. */
MUST_CHECK bool cgroup_set_frozen(const struct cgroup *cgroup, bool frozen);
bool cgroup_is_frozen(const struct cgroup *cgroup);
double cgroup_cpu(const struct cgroup *cgroup);

/* These are 0 or false without the memory controller. */
uint64_t cgroup_memory(const struct cgroup *cgroup);
uint64_t cgroup_peak_memory(const struct cgroup *cgroup);
bool cgroup_ran_out_of_memory(const struct cgroup *cgroup);

#endif
