/* The session's namespace, and the index that lists it. */
#ifndef WORKER_SNAPSHOT_VARIABLES_H
#define WORKER_SNAPSHOT_VARIABLES_H

#include "worker/snapshot/graph/encoder.h"

/* All zeros is an empty index. */
struct variables {
    struct buffer items; /* maps, one after another */
    size_t count;
    struct buffer scratch;
};

#define AUTO_VARIABLES __attribute__((cleanup(variables_free)))

/* Writes the namespace as a root, and lists it. It fails as the encoder does. */
MUST_CHECK bool variables_save(struct variables *variables, struct encoder *encoder);
struct wire_items variables_listed(const struct variables *variables);
void variables_free(struct variables *variables);

#endif
