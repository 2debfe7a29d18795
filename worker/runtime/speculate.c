#include "worker/runtime/speculate.h"

#include <setjmp.h>
#include <signal.h>
#include <stddef.h>

static sigjmp_buf before_test;

static void on_fault(int number)
{
    siglongjmp(before_test, number);
}

static bool run_test(bool (*test)(void *subject), void *subject)
{
    if (sigsetjmp(before_test, 1) != 0)
        return false;
    return test(subject);
}

bool speculate(bool (*test)(void *subject), void *subject)
{
    struct sigaction catching = {.sa_handler = on_fault}, segmentation, bus;
    sigaction(SIGSEGV, &catching, &segmentation);
    sigaction(SIGBUS, &catching, &bus);
    bool holds = run_test(test, subject);
    sigaction(SIGSEGV, &segmentation, NULL);
    sigaction(SIGBUS, &bus, NULL);
    return holds;
}
