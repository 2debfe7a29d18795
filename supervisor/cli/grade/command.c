/* `grade`: a samples file through the `grade` method. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "policy/common/clock.h"
#include "supervisor/cli/grade/batch.h"
#include "supervisor/cli/grade/common.h"
#include "supervisor/cli/grade/report.h"
#include "supervisor/cli/input.h"
#include "supervisor/cli/options.h"
#include "supervisor/cli/print.h"
#include "supervisor/cli/runner.h"
#include "supervisor/grading/cores.h"
#include "supervisor/thread/loop.h"

#define MAX_KS 32
#define MAX_JOBS 65536
#define PROGRESS_SECONDS 0.2
/* Of the samples, above which fences are likely to be a chat model's, and not a stray string. */
#define MANY_FENCED 0.1
#define CLEAR_LINE "\r\033[K"

/* clang-format off */
static const struct command_option
    option_problems = {.name = "--problems", .value = "FILE", .help = "the problems and their tests"},
    option_timeout = {.name = "--timeout", .value = "SECONDS", .help = "CPU time a sample (default 3)"},
    option_memory = {.name = "--memory", .value = "SIZE", .help = "memory a sample, such as 512M (default 1G; EvalPlus 2G)"},
    option_jobs = {.name = "--jobs", .value = "N", .help = "samples at once (default: twice the cores)"},
    option_k = {.name = "--k", .value = "K,...", .help = "which pass@k to report (default 1,10,100)"},
    option_output = {.name = "--output", .value = "FILE", .help = "the results (default SAMPLES_results.jsonl)"},
    option_min_pass = {.name = "--min-pass", .value = "RATE", .help = "exit with 1 if pass@1 is below, say, 0.8"},
    option_extract = {.name = "--extract", .help = "take the code out of each chat reply"},
    option_compare = {.name = "--compare", .value = "HOW", .help = "a script's output by lines or tokens"},
    option_tolerance = {.name = "--tolerance", .value = "X", .help = "for numbers, absolute or relative; implies tokens"},
    option_strict = {.name = "--strict", .help = "none of the contest harnesses' leniencies"},
    option_predict = {.name = "--predict", .value = "WHAT", .help = "what CRUXEval's samples predict: input or output"},
    option_all_tests = {.name = "--all-tests", .help = "run on after a failure, and give each sample a score"},
    option_skip_bad = {.name = "--skip-bad", .help = "list each unusable problem or sample, and go on"},
    option_grader_fd = {.name = "--grader-fd", .value = "N", .help = "ask this socket for the verdicts"};
/* clang-format on */

/* The places in an invocation's `files`. */
enum {
    PROBLEMS_FILE,
    SAMPLES_FILE,
    GRADER_SOCKET
};

/* The places in its configuration's `outputs`. A JUnit report follows. */
enum {
    RESULTS_OUTPUT,
    JOURNAL_OUTPUT
};

struct grade_command {
    struct grade_job job;
    struct buffer options, environment;
    const char *junit;
    uint64_t ks[MAX_KS];
    size_t k_count;
    double min_rate;
    int socket;
    double started;
};

static bool parse_ks(struct grade_command *command, const char *text, struct error *error)
{
    for (const char *at = text;;) {
        char *end;
        errno = 0;
        long long k = strtoll(at, &end, 10);
        if (k < 1 || errno != 0 || (*end != ',' && *end != '\0') || command->k_count == MAX_KS)
            return error_set(error, ERROR_USAGE,
                             "--k takes up to %d numbers from 1 up, such as 1,10, not '%s'", MAX_KS, text);
        size_t place = 0;
        while (place < command->k_count && command->ks[place] != (uint64_t)k)
            place++;
        command->ks[place] = (uint64_t)k;
        command->k_count += place == command->k_count;
        if (*end == '\0')
            return true;
        at = end + 1;
    }
}

/* Only for a k that was asked for: the default ones are often too large. */
static void explain_missing_ks(const struct grade_command *command)
{
    for (size_t i = 0; i < command->k_count; i++)
        if (isnan(tasks_pass_at(&command->job.tasks, command->ks[i])))
            print_note("pass@%" PRIu64 " is left out, as a task has fewer samples than that", command->ks[i]);
}

/* Before the fork, as the number could later be that of the launcher's socket. */
static bool choose_grader(struct invocation *invocation, struct error *error)
{
    const char *socket = invocation_value(invocation, &option_grader_fd);
    /* Not the default store: a samples file should not be able to name the user's own sessions unasked. */
    invocation->uses_store = invocation->config.store != NULL && socket == NULL;
    if (socket == NULL)
        return grade_add_preloads(&invocation->config, error);
    int64_t number;
    struct stat status;
    if (!options_parse_count("--grader-fd", socket, &number, error) || number > INT32_MAX ||
        fstat((int)number, &status) != 0 || !S_ISSOCK(status.st_mode))
        return error_set(error, ERROR_USAGE, "--grader-fd must name an inherited socket, not '%s'", socket);
    invocation->files[GRADER_SOCKET] = fcntl((int)number, F_DUPFD_CLOEXEC, 0);
    return invocation->files[GRADER_SOCKET] >= 0 ||
           error_errno(error, ERROR_INTERNAL, "cannot use --grader-fd");
}

static bool choose_jobs(struct invocation *invocation, struct error *error)
{
    const char *jobs = invocation_value(invocation, &option_jobs);
    int64_t number = cores_grade_jobs(&invocation->config);
    if (jobs != NULL &&
        (!options_parse_count("--jobs", jobs, &number, error) || number < 1 || number > MAX_JOBS))
        return error_set(error, ERROR_USAGE, "--jobs must be from 1 to %d, not '%s'", MAX_JOBS, jobs);
    invocation->config.grade_jobs = (unsigned)number;
    return true;
}

static void pack_list(struct buffer *out, const struct string_list *list)
{
    wire_put_array(out, list->count);
    for (size_t i = 0; i < list->count; i++)
        wire_put_string(out, list->items[i]);
}

/* Each only if it is given, as these bytes are in the digests of journals. */
static bool add_comparison(struct wire_map *map, const struct invocation *invocation, struct error *error)
{
    const char *compare = invocation_value(invocation, &option_compare);
    const char *tolerance = invocation_value(invocation, &option_tolerance);
    if (invocation_value(invocation, &option_extract) != NULL)
        wire_add_bool(map, "extract", true);
    if (invocation_value(invocation, &option_strict) != NULL)
        wire_add_bool(map, "strict", true);
    if (invocation_value(invocation, &option_all_tests) != NULL)
        wire_add_bool(map, "all_tests", true);
    if (compare != NULL && strcmp(compare, "lines") != 0 && strcmp(compare, "tokens") != 0)
        return error_set(error, ERROR_USAGE, "--compare takes lines or tokens, not '%s'", compare);
    if (compare != NULL)
        wire_add_string(map, "compare", compare);
    if (tolerance == NULL)
        return true;
    char *end;
    double number = strtod(tolerance, &end);
    wire_add_float(map, "tolerance", number);
    return (end != tolerance && *end == '\0' && isfinite(number) && number >= 0) ||
           error_set(error, ERROR_USAGE, "--tolerance takes a number from 0 up, such as 1e-6, not '%s'",
                     tolerance);
}

static bool choose_options(struct grade_command *command, const struct invocation *invocation,
                           struct error *error)
{
    const struct profile *profile = invocation->config.profiles[0];
    struct wire_map map = wire_begin_map(&command->options);
    if (!grade_add_options(&map, invocation, invocation_value(invocation, &option_timeout),
                           invocation_value(invocation, &option_memory), error) ||
        !add_comparison(&map, invocation, error))
        return false;

    wire_put_string(&command->environment, CELLKEEP_VERSION);
    wire_put_string(&command->environment, profile->venv);
    limits_pack_for_grading(&command->environment, &profile->limits);
    pack_list(&command->environment, &profile->ro_binds);
    pack_list(&command->environment, &profile->environment);
    command->job.options = buffer_bytes(&command->options);
    command->job.environment = buffer_bytes(&command->environment);
    return (!command->options.failed && !command->environment.failed) || error_no_memory(error);
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return strcmp(a, b) == 0 || (stat(a, &first) == 0 && stat(b, &second) == 0 &&
                                 first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

static bool add_report(struct invocation *invocation, const char *path, struct error *error)
{
    if (is_same_file(path, invocation->operands[0]) ||
        is_same_file(path, invocation_value(invocation, &option_problems)))
        return error_set(error, ERROR_USAGE, "a report would overwrite the input %s", path);
    return grade_add_report(&invocation->config, path, error);
}

static bool choose_outputs(struct invocation *invocation, struct error *error)
{
    const char *output = invocation_value(invocation, &option_output);
    const char *junit = invocation_value(invocation, &option_junit);
    /* A name that is cut to fit is still too long to open. */
    char results[PATH_MAX + 1], journal[PATH_MAX + 1];
    snprintf(results, sizeof results, "%s%s", output != NULL ? output : invocation->operands[0],
             output != NULL ? "" : "_results.jsonl");
    snprintf(journal, sizeof journal, "%s.partial", results);
    if (junit != NULL && is_same_file(junit, results))
        return error_set(error, ERROR_USAGE, "--junit would overwrite the results");
    return add_report(invocation, results, error) &&
           config_add_output(&invocation->config, journal, OUTPUT_JOURNAL, error) &&
           (junit == NULL || add_report(invocation, junit, error));
}

static void show_progress(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    const struct grade_command *command = context;
    const struct grade_job *job = &command->job;
    double rate = (double)(job->graded - job->resumed) / (clock_now() - command->started);
    dprintf(STDERR_FILENO, CLEAR_LINE "%" PRIu64 "/%" PRIu64 " graded, %" PRIu64 " passed, %.0f a second",
            job->graded, job->total, job->kinds[VERDICT_PASSED], rate);
}

static bool grade_all(struct runner *runner, void *context, struct error *error)
{
    struct grade_command *command = context;
    const struct config *config = &runner->invocation->config;
    struct batch batch = {.job = &command->job,
                          .width = config->grade_jobs,
                          .loop = runner->loop,
                          .socket = command->socket,
                          .service = runner->service,
                          .tenant = config->tenants[0]};
    AUTO_EVENT struct event *progress =
        isatty(STDERR_FILENO) ? event_new(runner->loop, -1, EV_PERSIST, show_progress, command) : NULL;
    command->started = clock_now();
    if (progress != NULL && loop_set_timer(progress, PROGRESS_SECONDS))
        dprintf(STDERR_FILENO, "%" PRIu64 "/%" PRIu64 " graded", command->job.graded, command->job.total);
    bool graded =
        batch_start(&batch, error) && (runner_wait(runner, &batch.done) || runner_interrupted(runner, error));
    if (graded && batch.failed)
        *error = batch.error;
    graded = graded && !batch.failed;
    batch_free(&batch);
    if (progress != NULL)
        dprintf(STDERR_FILENO, CLEAR_LINE);
    if (!graded && command->job.graded > 0)
        print_note("%" PRIu64 " of %" PRIu64 " samples are graded; the same command resumes",
                   command->job.graded, command->job.total);
    return graded;
}

static bool print_summary(const struct grade_command *command, struct bytes summary, struct error *error)
{
    const struct grade_job *job = &command->job;
    AUTO_BUFFER struct buffer out = {0};
    buffer_printf(&out, "%-13s %" PRIu64 "\n%-13s %" PRId64, "samples", job->total, "tasks",
                  wire_int(wire_get(summary, "tasks"), 0));
    int64_t unattempted = wire_int(wire_get(summary, "unattempted"), 0);
    if (unattempted > 0)
        buffer_printf(&out, ", leaving out %" PRId64 " with no sample", unattempted);
    int64_t skipped = wire_int(wire_get(summary, "skipped_problems"), 0);
    if (skipped > 0)
        buffer_printf(&out, ", %s %" PRId64 " skipped", unattempted > 0 ? "and" : "leaving out", skipped);
    buffer_printf(&out, "\n");
    if (job->resumed > 0)
        buffer_printf(&out, "%-13s %" PRIu64 "\n", "resumed", job->resumed);
    for (enum verdict_kind kind = VERDICT_PASSED; kind < VERDICT_KIND_COUNT; kind++)
        if (kind == VERDICT_PASSED || job->kinds[kind] > 0)
            buffer_printf(&out, "%-13s %" PRIu64 "\n", verdict_kind_name(kind), job->kinds[kind]);
    for (size_t i = 0; i < command->k_count; i++) {
        double rate = tasks_pass_at(&job->tasks, command->ks[i]);
        if (!isnan(rate))
            buffer_printf(&out, "pass@%-8" PRIu64 " %.4f\n", command->ks[i], rate);
    }
    if (grade_job_has_option(job, "all_tests"))
        buffer_printf(&out, "%-13s %.4f\n", "score", wire_number(wire_get(summary, "score"), 0));
    buffer_printf(&out, "%-13s ", "results");
    print_escape(&out, bytes_of_string(job->results_path));
    buffer_printf(&out, "\n");
    return print_buffer(STDOUT_FILENO, &out, error);
}

static bool report(struct grade_command *command, struct invocation *invocation, struct error *error)
{
    struct grade_job *job = &command->job;
    if (!report_results(job, error) || (command->junit != NULL && !report_junit(job, command->junit, error)))
        return false;
    job->finished = true;
    AUTO_BUFFER struct buffer summary = {0};
    report_summary(&summary, job, command->ks, command->k_count);
    if (summary.failed)
        return error_no_memory(error);
    if (!(invocation->json ? print_json(invocation, buffer_bytes(&summary), error)
                           : print_summary(command, buffer_bytes(&summary), error)))
        return false;
    if (invocation_value(invocation, &option_k) != NULL)
        explain_missing_ks(command);
    grade_warn_if_joined(invocation);
    grade_require_rate(invocation, "pass@1", tasks_pass_at(&job->tasks, 1), command->min_rate);
    return true;
}

static bool prepare_grade(struct invocation *invocation, struct error *error)
{
    const char *samples = invocation->operands[0];
    const char *problems = invocation_value(invocation, &option_problems);
    if (problems == NULL)
        return error_set(error, ERROR_USAGE, "--problems FILE is missing");
    if (strcmp(samples, "-") == 0 && invocation_value(invocation, &option_output) == NULL)
        return error_set(error, ERROR_USAGE, "samples from standard input need --output FILE");
    grade_find_exposure(invocation, problems);
    return choose_grader(invocation, error) && choose_outputs(invocation, error) &&
           (invocation->files[PROBLEMS_FILE] = input_open(problems, error)) >= 0 &&
           (invocation->files[SAMPLES_FILE] = input_open(samples, error)) >= 0;
}

static bool read_options(struct grade_command *command, const struct invocation *invocation,
                         struct error *error)
{
    struct grade_job *job = &command->job;
    const char *ks = invocation_value(invocation, &option_k);
    job->predict = invocation_value(invocation, &option_predict);
    if (job->predict != NULL && strcmp(job->predict, "input") != 0 && strcmp(job->predict, "output") != 0)
        return error_set(error, ERROR_USAGE, "--predict takes input or output, not '%s'", job->predict);
    job->chooses_memory = invocation_value(invocation, &option_memory) == NULL && command->socket < 0;
    job->skips_bad = invocation_value(invocation, &option_skip_bad) != NULL;
    job->can_read_sessions = invocation->uses_store || command->socket >= 0;
    return parse_ks(command, ks != NULL ? ks : "1,10,100", error) &&
           grade_parse_rate(invocation_value(invocation, &option_min_pass), &command->min_rate, error) &&
           choose_options(command, invocation, error);
}

static bool open_job(struct grade_job *job, struct error *error)
{
    if (!grade_job_open(job, error))
        return false;
    if (!grade_job_has_option(job, "extract") && (double)job->fenced > MANY_FENCED * (double)job->total)
        print_note("%" PRIu64 " of %" PRIu64
                   " samples have a Markdown fence; if they are chat replies, use --extract",
                   job->fenced, job->total);
    return true;
}

static bool grade_and_report(struct grade_command *command, struct invocation *invocation,
                             struct error *error)
{
    grade_warn_if_exposed(invocation, command->job.problems_path);
    if (!choose_jobs(invocation, error) || !read_options(command, invocation, error) ||
        !grade_try_report(command->job.results_path, error) || !grade_try_report(command->junit, error))
        return false;
    bool succeeded = open_job(&command->job, error) && runner_do(invocation, grade_all, command, error) &&
                     report(command, invocation, error);
    grade_job_free(&command->job);
    return succeeded;
}

static bool grade(struct invocation *invocation, struct error *error)
{
    struct grade_command command = {
        .job = {.samples_path = invocation->operands[0],
                .problems_path = invocation_value(invocation, &option_problems),
                .results_path = invocation->config.outputs[RESULTS_OUTPUT].name,
                .journal_path = invocation->config.outputs[JOURNAL_OUTPUT].name,
                .samples = invocation->files[SAMPLES_FILE],
                .problems = invocation->files[PROBLEMS_FILE],
                .journal.fd = -1},
        .junit = invocation_value(invocation, &option_junit),
        .socket = invocation->files[GRADER_SOCKET],
    };
    bool succeeded = grade_and_report(&command, invocation, error);
    buffer_free(&command.options);
    buffer_free(&command.environment);
    return succeeded;
}

const struct command command_grade = {
    .name = "grade",
    .synopsis = "SAMPLES --problems FILE",
    .summary = "Grade model-written solutions, apart from their tests",
    .details =
        "Reads the problems of HumanEval, MBPP, EvalPlus, BigCodeBench, APPS, LiveCodeBench and others as\n"
        "they are, and samples with a task_id and a completion, a solution, files or a session. Writes each\n"
        "sample again with `passed` and `result`, and prints pass@k. After an interruption, the same "
        "command\n"
        "resumes.\n\n"
        "Exit status: 0; 1 below --min-pass; 2 for a wrong call or file; 125 if cellkeep fails.\n\n"
        "Example:\n"
        "  cellkeep grade samples.jsonl --problems HumanEval.jsonl.gz --k 1,10\n",
    .min_operands = 1,
    .max_operands = 1,
    .uses = USES_STORE | USES_WORKERS,
    .options =
        (const struct command_option *const[]){
            &option_problems, &option_timeout, &option_memory, &option_jobs, &option_k, &option_output,
            &option_junit, &option_min_pass, &option_extract, &option_compare, &option_tolerance,
            &option_strict, &option_predict, &option_all_tests, &option_skip_bad, &option_one_process,
            &option_reuse, &option_grader_fd, NULL},
    .prepare = prepare_grade,
    .run = grade,
};
