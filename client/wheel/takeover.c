/* Runs the worker in place of the `python` that cellkeep-worker.so was preloaded into. start_python.c says
 * why. Whether this Python will do is for worker/interpreter/compatibility.c to say.
 */
#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

/* The worker's own, which no other object can see. */
int main(int count, char **arguments);

__attribute__((constructor)) static void take_over(void)
{
    prctl(PR_SET_NAME, "cellkeep-worker");
    /* The process's own arguments are Python's, and start_python.c has dealt with the worker's. */
    _exit(main(1, (char *[]){program_invocation_name, NULL}));
}
