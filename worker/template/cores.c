#include "worker/template/cores.h"

#include <sched.h>

/* The most that a kernel can be built for. */
#define MAX_CORES 8192

unsigned cores_take_share(const struct limits *limits, unsigned turn, struct error *error)
{
    cpu_set_t set[MAX_CORES / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof set, set) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot count the host's cores");
    unsigned offered = (unsigned)CPU_COUNT_S(sizeof set, set);
    unsigned wanted = LIMITS_CORES(limits);
    if (offered <= wanted)
        return offered;
    unsigned place = turn % offered * wanted;
    for (size_t core = 0; core < MAX_CORES; core++)
        if (CPU_ISSET_S(core, sizeof set, set) && place++ % offered >= wanted)
            CPU_CLR_S(core, sizeof set, set);
    if (sched_setaffinity(0, sizeof set, set) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot choose a session's cores");
    return wanted;
}
