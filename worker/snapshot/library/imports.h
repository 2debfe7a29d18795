/* Watches modules load, to take each library's baseline before the session can touch it. */
#ifndef WORKER_SNAPSHOT_LIBRARY_IMPORTS_H
#define WORKER_SNAPSHOT_LIBRARY_IMPORTS_H

#include "worker/embed.h"

/* Fails with an exception set. */
MUST_CHECK bool imports_start(void);
/* Whether a library's import is under way. */
bool imports_are_loading(void);

extern PyMethodDef imports_functions[];

#endif
