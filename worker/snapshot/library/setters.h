/*
 * Notices when the session calls a library's function that seeds, sets or registers something in C, where no
 * baseline can see it. `_cellkeep.snapshot.setters` then keeps the setting, or names it as lost.
 *
 * Only a name can say what a function of C is for. The names are `set` and `register`, alone or before a
 * capital or an underscore, and any with `seed` in it.
 */
#ifndef WORKER_SNAPSHOT_LIBRARY_SETTERS_H
#define WORKER_SNAPSHOT_LIBRARY_SETTERS_H

#include "worker/embed.h"

/* Watches a module's attribute if it is such a function. The caller keeps all three alive. Fails with an
 * exception set. */
MUST_CHECK bool setters_watch(PyObject *module_name, PyObject *name, PyObject *value);
/* Watches calls through ctypes too, once that is imported. */
void setters_watch_ctypes(void);

#endif
