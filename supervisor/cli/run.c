#include <fcntl.h>
#include <math.h>

#include "policy/utf8.h"
#include "policy/wire.h"
#include "supervisor/cli/execute.h"
#include "supervisor/cli/input.h"

/* Seconds to wait for a pipe's first byte: long if the code seems to read, as the writer may be slow. */
#define WAIT_IF_WANTED 3.0
#define WAIT_OTHERWISE 0.01

static const struct command_option option_code = {.name = "-c", .value = "CODE", .help = "the code to run"};
static const struct command_option option_stdin = {
    .name = "--stdin", .help = "read standard input to its end first, however long that takes"};
static const struct command_option option_script = {
    .name = "--script", .help = "end as python does: join threads, run atexit, print no repr"};

static bool mentions_input(struct bytes code)
{
    static const char *const words[] = {"stdin", "input(", "fileinput", "open(0", "read(0"};
    for (size_t i = 0; code.size > 0 && i < COUNT_OF(words); i++)
        if (memmem(code.data, code.size, words[i], strlen(words[i])) != NULL)
            return true;
    return false;
}

/* A run takes its stdin whole and in advance, and many callers leave us a pipe that they never close. */
static bool add_stdin(struct execution *execution, const struct invocation *invocation, struct bytes code,
                      struct error *error)
{
    bool is_forced = invocation_value(invocation, &option_stdin) != NULL;
    /* nohup leaves a descriptor that is open only for writing. */
    if (!is_forced && (isatty(STDIN_FILENO) || (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY))
        return true;
    bool is_wanted = mentions_input(code);
    double first_wait = is_forced ? INFINITY : is_wanted ? WAIT_IF_WANTED : WAIT_OTHERWISE;
    double later_wait = is_forced   ? INFINITY
                        : is_wanted ? invocation->config.profiles->limits.timeout
                                    : WAIT_IF_WANTED;
    AUTO_BUFFER struct buffer data = {0};
    bool ended;
    if (!input_read_all(STDIN_FILENO, "-", &data, first_wait, later_wait, &ended, error))
        return false;
    if (!ended)
        execution->stdin_fate = is_wanted || data.size > 0 ? STDIN_CUT_SHORT : STDIN_PASSED_OVER;
    if (data.size > 0)
        wire_put_bin(execution_field(execution, "stdin"), buffer_bytes(&data));
    return true;
}

static bool add_file(struct execution *execution, const char *path, struct buffer *code, struct error *error)
{
    AUTO_CLOSE int fd = input_open(path, error);
    bool ended;
    if (fd < 0 || !input_read_all(fd, path, code, INFINITY, INFINITY, &ended, error))
        return false;
    wire_put_bin(execution_field(execution, "code"), buffer_bytes(code));
    if (strcmp(path, "-") != 0)
        wire_put_string(execution_field(execution, "filename"), path);
    return true;
}

static bool run(struct invocation *invocation, struct error *error)
{
    const char *text = invocation_value(invocation, &option_code);
    const char *path = invocation->operand_count > 0 ? invocation->operands[0] : NULL;
    if ((text == NULL) == (path == NULL))
        return error_set(error, ERROR_USAGE, "give %s of FILE, - and -c CODE",
                         text == NULL ? "one" : "only one");
    bool code_is_stdin = path != NULL && strcmp(path, "-") == 0;
    if (code_is_stdin && invocation_value(invocation, &option_stdin) != NULL)
        return error_set(error, ERROR_USAGE, "standard input cannot be both the code and its --stdin");

    AUTO_EXECUTION struct execution execution = {.method = "run"};
    AUTO_BUFFER struct buffer contents = {0};
    if (path != NULL && !add_file(&execution, path, &contents, error))
        return false;
    struct bytes code = text != NULL ? bytes_of_string(text) : buffer_bytes(&contents);
    if (text != NULL && !utf8_is_valid(code))
        return error_set(error, ERROR_BAD_INPUT, "byte %zu of the code after -c is not UTF-8",
                         utf8_valid_prefix(code) + 1);
    if (text != NULL)
        wire_put_text(execution_field(&execution, "code"), code);
    execution.is_script = invocation_value(invocation, &option_script) != NULL;
    if (execution.is_script)
        wire_put_bool(execution_field(&execution, "script"), true);
    return (code_is_stdin || add_stdin(&execution, invocation, code, error)) &&
           execution_run(&execution, invocation, error);
}

const struct command command_run = {
    .name = "run",
    .synopsis = "(FILE | - | -c CODE)",
    .summary = "Run Python code in a confined session",
    .details = "Prints the code's output as it comes, then the repr of its last expression. Piped input\n"
               "becomes the code's stdin. Ctrl-C cancels the run.\n\n"
               "Exit status: 0; 1 for an exception; n for sys.exit(n); 124 for a timeout; 128 plus the\n"
               "signal for a crash or memory kill; 2 for a wrong call; 125 if cellkeep fails or refuses.\n\n"
               "Example:\n"
               "  cellkeep run --session demo -c 'from collections import Counter'\n"
               "  cellkeep run --session demo -c 'Counter(\"aa\")[\"a\"]'\n",
    .most_operands = 1,
    .uses = USES_STORE | USES_WORKERS | USES_LIMITS,
    .options = (const struct command_option *const[]){&option_code, &option_session, &option_stdin,
                                                      &option_script, NULL},
    .run = run,
};
