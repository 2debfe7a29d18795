/*
 * Surrounds a save or a restore. While it stands, the collector, tracing and audit hooks are off. Code that
 * is not the worker's own runs through `guard_call`, which silences it, and interrupts it if it hangs or
 * swells.
 */
#ifndef WORKER_SNAPSHOT_GUARD_H
#define WORKER_SNAPSHOT_GUARD_H

#include "worker/embed.h"

/* `seconds` is the time for the whole operation. */
void guard_raise(double seconds);
void guard_lower(void);
/* Discards output from now until the guard is lowered. */
void guard_silence(void);
/* Puts the session's warning filters back, until the next call. */
void guard_heed_warnings(void);
/* A new reference, or NULL with an exception set. */
MUST_CHECK PyObject *guard_call(PyObject *callable, PyObject *const *arguments, size_t count);
/* Whether the last call was interrupted. */
bool guard_interrupted(void);

extern PyMethodDef guard_functions[];

#endif
