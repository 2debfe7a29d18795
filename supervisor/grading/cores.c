#include "supervisor/grading/cores.h"

#include <math.h>
#include <sched.h>

#include "policy/common/kernel_file.h"

/* The number at this place in a short file, or 0. */
static double read_number(const char *path, int place)
{
    char text[64], *rest = text;
    if (!kernel_file_read(AT_FDCWD, path, text, sizeof text))
        return 0;
    double number = 0;
    for (int i = 0; i <= place; i++)
        number = strtod(rest, &rest);
    return number;
}

/* In cores; not above zero, or not a number, if there is none. */
static double quota(void)
{
    static const char unified[] = "/sys/fs/cgroup/cpu.max";
    if (read_number(unified, 0) > 0)
        return read_number(unified, 0) / read_number(unified, 1);
    return read_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0) /
           read_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
}

unsigned cores_available(void)
{
    static unsigned cores;
    if (cores == 0) {
        cpu_set_t allowed;
        double count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : fmax((double)sysconf(_SC_NPROCESSORS_ONLN), 1);
        double share = quota();
        cores = (unsigned)(share > 0 ? fmin(ceil(share), count) : count);
    }
    return cores;
}
