/* An int of any size as big-endian two's complement, to and from the stream, with no copy of the whole. */
#ifndef WORKER_SNAPSHOT_GRAPH_BIG_INT_H
#define WORKER_SNAPSHOT_GRAPH_BIG_INT_H

#include "worker/embed.h"

#include "worker/snapshot/stream/reader.h"
#include "worker/snapshot/stream/writer.h"

/* Fails with an exception set. */
MUST_CHECK bool big_int_put(struct writer *writer, PyObject *number);
/* A new reference, or NULL with either an exception or the reader's error set. */
MUST_CHECK PyObject *big_int_read(struct reader *reader, uint64_t size);

#endif
