/* `test`: one folder of tests against one of code. Both are only named here: a worker opens them. */
#include <stdio.h>
#include <sys/stat.h>

#include "supervisor/cli/grade/common.h"
#include "supervisor/cli/grade/suite_report.h"
#include "supervisor/cli/print.h"
#include "supervisor/cli/runner.h"

/* clang-format off */
static const struct command_option
    option_solution = {.name = "--solution", .value = "DIR", .help = "the code under test"},
    option_tests = {.name = "--tests", .value = "DIR", .help = "a pytest or unittest suite, or one file of it"},
    option_module = {.name = "--module", .value = "NAME", .help = "take this from the solution, though it is installed",
                     .repeats = true},
    option_allow_skips = {.name = "--allow-skips", .help = "let tests skip on any condition, even one that the solution sets"},
    option_min_pass = {.name = "--min-pass", .value = "RATE", .help = "exit with 1 only if the score is below, say, 0.8"},
    option_timeout = {.name = "--timeout", .value = "SECONDS", .help = "CPU time a test (default 60)"},
    option_memory = {.name = "--memory", .value = "SIZE", .help = "the solution's memory, such as 512M (default 1G)"};
/* clang-format on */

struct suite {
    struct buffer params; /* of `grade` */
    struct wire_map fields;
    struct string_list modules;
    double min_rate;
    struct buffer result;
};

/* The launcher will show a worker these two paths and no others. */
static bool add_path(struct invocation *invocation, const struct command_option *option, struct error *error)
{
    const char *path = invocation_value(invocation, option);
    if (path == NULL)
        return error_set(error, ERROR_USAGE, "%s %s is missing", option->name, option->value);
    return invocation_paths(invocation, option, &invocation->search_paths, error) &&
           (access(path, F_OK) == 0 ||
            error_errno(error, ERROR_BAD_INPUT, "%s: cannot use '%s'", option->name, path));
}

static bool check_modules(const struct string_list *modules, struct error *error)
{
    for (size_t i = 0; i < modules->count; i++)
        if (modules->items[i][0] == '\0' || strpbrk(modules->items[i], "./ ,") != NULL)
            return error_set(error, ERROR_USAGE, "--module takes one top-level name, not '%s'",
                             modules->items[i]);
    return true;
}

/* Workers are shown only the file, and a fixture that is missing could change a verdict. */
static const struct neighbour {
    const char *name;
    enum invocation_finding finding;
} neighbours[] = {{"conftest.py", FOUND_CONFTEST}, {"__init__.py", FOUND_INIT}};

static void find_neighbours(struct invocation *invocation, const char *tests)
{
    struct stat status;
    if (stat(tests, &status) != 0 || S_ISDIR(status.st_mode))
        return;
    for (size_t i = 0; i < COUNT_OF(neighbours); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s", (int)(basename(tests) - tests), tests, neighbours[i].name);
        invocation->findings |= access(path, F_OK) == 0 ? neighbours[i].finding : 0;
    }
}

static void warn_of_neighbours(const struct invocation *invocation)
{
    for (size_t i = 0; i < COUNT_OF(neighbours); i++)
        if (invocation->findings & neighbours[i].finding)
            print_note(
                "warning: --tests names one file, so the %s beside it is not used; name its folder instead",
                neighbours[i].name);
}

static bool prepare_suite(struct invocation *invocation, struct error *error)
{
    const char *tests = invocation_value(invocation, &option_tests);
    const char *junit = invocation_value(invocation, &option_junit);
    if (!add_path(invocation, &option_solution, error) || !add_path(invocation, &option_tests, error))
        return false;
    find_neighbours(invocation, tests);
    grade_find_exposure(invocation, tests);
    return (junit == NULL || grade_add_report(&invocation->config, junit, error)) &&
           grade_add_preloads(&invocation->config, error);
}

static bool read_options(struct suite *suite, const struct invocation *invocation, struct error *error)
{
    const char *timeout = invocation_value(invocation, &option_timeout);
    suite->fields = wire_begin_map(&suite->params);
    return invocation_values(invocation, &option_module, &suite->modules, error) &&
           check_modules(&suite->modules, error) &&
           grade_parse_rate(invocation_value(invocation, &option_min_pass), &suite->min_rate, error) &&
           grade_add_options(&suite->fields, invocation, timeout != NULL ? timeout : "60",
                             invocation_value(invocation, &option_memory), error);
}

static bool gather(struct runner *runner, struct buffer *found, struct error *error)
{
    AUTO_BUFFER struct buffer params = {0};
    struct wire_map fields = wire_begin_map(&params);
    wire_put_strings(wire_add_key(&fields, "paths"), &runner->invocation->search_paths);
    if (runner_gather(runner, &params, found, error))
        return true;
    if (error->code == ERROR_FILE || error->code == ERROR_TOO_LARGE)
        error->code = ERROR_BAD_INPUT;
    return false;
}

static bool run_suite(struct runner *runner, void *context, struct error *error)
{
    struct suite *suite = context;
    AUTO_BUFFER struct buffer found = {0};
    if (!gather(runner, &found, error))
        return false;
    print_losses(buffer_bytes(&found));
    wire_add_bool(&suite->fields, "all_tests", true);
    wire_add_bool(&suite->fields, "details", true);

    struct wire_map sample = wire_begin_map(wire_add_key(&suite->fields, "sample"));
    wire_add_value(&sample, "files", wire_get(buffer_bytes(&found), "solution"));
    struct wire_map problem = wire_begin_map(wire_add_key(&suite->fields, "problem"));
    wire_add_value(&problem, "files", wire_get(buffer_bytes(&found), "tests"));
    wire_add_value(&problem, "solution_folder", wire_get(buffer_bytes(&found), "solution_folder"));
    wire_add_bool(&problem, "allow_skips", invocation_value(runner->invocation, &option_allow_skips) != NULL);
    wire_put_array(wire_add_key(&problem, "modules"), suite->modules.count);
    for (size_t i = 0; i < suite->modules.count; i++)
        wire_put_string(&suite->params, suite->modules.items[i]);
    buffer_free(&found);
    return runner_ask(runner, "grade", &suite->params, &suite->result, error);
}

static bool run_and_report(struct suite *suite, struct invocation *invocation, struct error *error)
{
    const char *junit = invocation_value(invocation, &option_junit);
    if (!read_options(suite, invocation, error) || !grade_try_report(junit, error) ||
        !runner_do(invocation, run_suite, suite, error))
        return false;
    struct bytes result = buffer_bytes(&suite->result);
    if ((junit != NULL && !suite_write_junit(result, junit, error)) ||
        !suite_print(invocation, result, error))
        return false;
    grade_warn_if_joined(invocation);
    if (invocation_value(invocation, &option_min_pass) != NULL)
        grade_require_rate(invocation, "the score", wire_number(wire_get(result, "score"), 0),
                           suite->min_rate);
    else if (!wire_bool(wire_get(result, "passed"), false))
        invocation->status = STATUS_EXCEPTION;
    return true;
}

static bool test(struct invocation *invocation, struct error *error)
{
    warn_of_neighbours(invocation);
    grade_warn_if_exposed(invocation, invocation_value(invocation, &option_tests));
    struct suite suite = {0};
    bool succeeded = run_and_report(&suite, invocation, error);
    buffer_free(&suite.params);
    buffer_free(&suite.result);
    string_list_free(&suite.modules);
    return succeeded;
}

const struct command command_test = {
    .name = "test",
    .synopsis = "--solution DIR --tests DIR",
    .summary = "Run a pytest or unittest suite where the code under test cannot cheat it",
    .details =
        "The tests run in one confined worker, and the solution in another, which never sees them. Prints\n"
        "each test that did not pass, and a summary. pytest and other packages come from --venv. If a test\n"
        "fails only here, try --one-process, and see \"What does not cross\" in the manual.\n\n"
        "Exit status: 0; 1 if a test fails; 2 for a wrong call or no tests; 125 if cellkeep fails.\n\n"
        "Example:\n"
        "  cellkeep test --solution src --tests tests --venv .venv --junit report.xml\n",
    .uses = USES_WORKERS,
    .options =
        (const struct command_option *const[]){&option_solution, &option_tests, &option_junit,
                                               &option_min_pass, &option_module, &option_allow_skips,
                                               &option_timeout, &option_memory, &option_one_process, NULL},
    .prepare = prepare_suite,
    .run = test,
};
