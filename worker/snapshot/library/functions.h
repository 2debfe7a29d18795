/*
 * Notes the code and defaults of a library's function before the session can change them, as in
 * `numpy.load.__defaults__ = ...`. Such a function is saved by name, so that would otherwise go unnoticed.
 */
#ifndef WORKER_SNAPSHOT_LIBRARY_FUNCTIONS_H
#define WORKER_SNAPSHOT_LIBRARY_FUNCTIONS_H

#include "worker/embed.h"

/* Fails with an exception set. */
MUST_CHECK bool functions_start(void);

#endif
