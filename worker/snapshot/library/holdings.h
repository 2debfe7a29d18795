/*
 * The dicts, lists, sets and plain instances that libraries offer under public names, and the private dicts
 * and empty lists, which may be registries. They are saved by name, so a change made in place would otherwise
 * go unnoticed. Functions fail with an exception set.
 */
#ifndef WORKER_SNAPSHOT_LIBRARY_HOLDINGS_H
#define WORKER_SNAPSHOT_LIBRARY_HOLDINGS_H

#include "worker/embed.h"

/* Takes a baseline of the object if it is of such a kind. The caller keeps it alive. */
MUST_CHECK bool holdings_add(PyObject *owner, PyObject *name, PyObject *object);
/* Marks those that have changed, and adds their number to `*found`. */
MUST_CHECK bool holdings_refresh(uint64_t *found);
/* Takes a new baseline of those that have changed and are not marked. */
MUST_CHECK bool holdings_absorb(void);

extern PyMethodDef holdings_functions[];

#endif
