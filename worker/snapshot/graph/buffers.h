/* Finds a session's buffers ahead of the encoder, which meets one that borrows memory before its owner. */
#ifndef WORKER_SNAPSHOT_GRAPH_BUFFERS_H
#define WORKER_SNAPSHOT_GRAPH_BUFFERS_H

#include "worker/embed.h"

/*
 * A new list of the objects that export a buffer or are instances of `classes`, a tuple of types. It follows
 * what the collector would from the dict `root`, but not into what libraries own. Fails with MemoryError set.
 */
MUST_CHECK PyObject *buffers_find(PyObject *root, PyObject *classes);

#endif
