/* Linked into the sanitized worker, whose environment is empty, so that its options cannot come from there.
 */

const char *__asan_default_options(void);
const char *__ubsan_default_options(void);

/*
 * The leak check needs ptrace, which the filter refuses. A session's crashes and failed allocations must
 * reach it as they would in a release build, and a quarantine of the usual size would count against its
 * memory limit.
 */
const char *__asan_default_options(void)
{
    return "detect_leaks=0:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:allocator_may_return_null=1:"
           "quarantine_size_mb=4:abort_on_error=1";
}

const char *__ubsan_default_options(void)
{
    return "print_stacktrace=1:abort_on_error=1";
}
