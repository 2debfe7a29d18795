#include "supervisor/cli/grade/common.h"

#include <math.h>

#include "policy/confine/view.h"
#include "supervisor/cli/print.h"
#include "supervisor/cli/target.h"
#include "supervisor/config/keys.h"

/* clang-format off */
const struct command_option
    option_junit = {.name = "--junit", .value = "FILE", .help = "write a JUnit XML report too"},
    option_one_process = {.name = "--one-process", .help = "run the tests beside the solution, which CAN CHEAT"};

/* The workers' own modules, and those that solutions and tests import most. */
static const char preloads[] = "_cellkeep.grade.candidate _cellkeep.grade.checker _cellkeep.script "
                               "math string copy heapq bisect";
/* clang-format on */

bool grade_parse_rate(const char *text, double *rate, struct error *error)
{
    if (text == NULL)
        return true;
    char *end;
    *rate = strtod(text, &end);
    bool is_percentage = strcmp(end, "%") == 0;
    *rate /= is_percentage ? 100 : 1;
    return (end != text && (*end == '\0' || is_percentage) && *rate >= 0 && *rate <= 1) ||
           error_set(error, ERROR_USAGE, "--min-pass takes a rate from 0 to 1, or such as 80%%, not '%s'",
                     text);
}

void grade_require_rate(struct invocation *invocation, const char *name, double rate, double min_rate)
{
    rate = isnan(rate) ? 0 : rate;
    /* A mean of fractions can fall a rounding error short of the rate that it equals. */
    if (rate < min_rate - 1e-12) {
        print_note("%s is %.4f, below --min-pass %g", name, rate, min_rate);
        invocation->status = STATUS_EXCEPTION;
    }
}

bool grade_add_options(struct wire_map *params, const struct invocation *invocation, const char *timeout,
                       const char *memory, struct error *error)
{
    struct limits asked = invocation->config.profiles[0]->limits;
    if ((timeout != NULL && !limits_parse(&asked, "timeout", timeout, error)) ||
        (memory != NULL && !limits_parse(&asked, "memory", memory, error))) {
        error->code = ERROR_USAGE;
        return false;
    }
    wire_add_bool(params, "one_process", invocation_value(invocation, &option_one_process) != NULL);
    if (timeout != NULL)
        wire_add_float(params, "timeout", asked.timeout);
    if (memory != NULL)
        wire_add_int(params, "memory", (int64_t)asked.memory);
    return true;
}

/* Forks of a template that holds only what grading needs cost less than those of a server's. */
bool grade_add_preloads(struct config *config, struct error *error)
{
    return config_key_override(config, "--preload", "preload", preloads, error);
}

bool grade_add_report(struct config *config, const char *path, struct error *error)
{
    if (target_is_stream(path))
        return error_set(error, ERROR_USAGE, "a report needs a regular file, and '%s' is not one", path);
    return config_add_output(config, path, OUTPUT_REPORT, error);
}

bool grade_try_report(const char *path, struct error *error)
{
    struct target target = {.fd = -1};
    bool can_write = path == NULL || target_open(&target, path, error);
    target_free(&target);
    return can_write;
}

static bool is_within(const char *real_path, const char *folder)
{
    AUTO_FREE char *real_folder = folder != NULL ? realpath(folder, NULL) : NULL;
    return real_folder != NULL && view_is_within(real_path, real_folder);
}

/* The human-eval package keeps its problems among the installed packages, for one. */
void grade_find_exposure(struct invocation *invocation, const char *tests)
{
    const struct profile *profile = invocation->config.profiles[0];
    AUTO_FREE char *path = realpath(tests, NULL);
    if (path == NULL)
        return;
    bool exposed = is_within(path, profile->venv) || strstr(path, "/site-packages/") != NULL ||
                   strstr(path, "/dist-packages/") != NULL;
    for (size_t i = 0; i < profile->ro_binds.count; i++)
        exposed = exposed || is_within(path, profile->ro_binds.items[i]);
    invocation->findings |= exposed ? FOUND_TESTS_EXPOSED : 0;
}

void grade_warn_if_exposed(const struct invocation *invocation, const char *tests)
{
    if (invocation->findings & FOUND_TESTS_EXPOSED)
        print_note("warning: %s is among installed packages or in a --ro-bind folder, where solutions may be "
                   "able to read its tests",
                   tests);
}

void grade_warn_if_joined(const struct invocation *invocation)
{
    if (invocation_value(invocation, &option_one_process) != NULL)
        print_note("with --one-process the solutions could read the tests and forge these verdicts");
}
