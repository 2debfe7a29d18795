/*
 * Says whether a value could be saved whole, and writes nothing. It lets a choice be made before the first
 * byte goes out: between an object's fields and its reducer, or whether a library's entry is worth keeping.
 */
#ifndef WORKER_SNAPSHOT_GRAPH_PROBE_H
#define WORKER_SNAPSHOT_GRAPH_PROBE_H

#include "worker/snapshot/graph/encoder.h"

/*
 * With `by_fields`, the value's own rule is passed over and its fields are judged. A value that holds an
 * address, as id() gives, is not whole: the number would mean nothing in the next worker.
 * Fails with an exception set, which is a shortage.
 */
MUST_CHECK bool probe_value(struct encoder *encoder, PyObject *value, bool by_fields, bool *is_whole);

#endif
