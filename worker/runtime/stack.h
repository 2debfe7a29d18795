/* Answers FRAME_TRACEBACK_SIGNAL with where the session's main thread is. */
#ifndef WORKER_RUNTIME_STACK_H
#define WORKER_RUNTIME_STACK_H

#include "worker/embed.h"

/* Whether a coroutine that is suspended in an `await` reads through its struct as it does from Python. */
bool stack_layout_holds(void *coroutine);
/* In the worker's main thread. */
MUST_CHECK bool stack_after_fork(struct error *error);
/* The signal is answered only while this is on: between host_begin and the reply. */
void stack_watch(bool on);
/* The coroutine (borrowed) that the run is awaiting, or NULL. While it waits, it is on no thread's stack. */
void stack_awaiting(PyObject *coroutine);

#endif
