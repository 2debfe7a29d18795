/* Tests a guess about memory that belongs to CPython, where a wrong guess follows a wild pointer. */
#ifndef WORKER_RUNTIME_SPECULATE_H
#define WORKER_RUNTIME_SPECULATE_H

#include <stdbool.h>

/*
 * What `test` says of `subject`, or false if it faults. A fault abandons it, so if the process is to go on,
 * it must only read. For the template's start: this needs a process with one thread, and does not nest.
 */
bool speculate(bool (*test)(void *subject), void *subject);

#endif
