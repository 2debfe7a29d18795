/* The session's namespace, and the index that lists it. */
#ifndef WORKER_SNAPSHOT_VARIABLES_H
#define WORKER_SNAPSHOT_VARIABLES_H

#include "worker/snapshot/graph/encoder.h"

/* All zeros is an empty index. */
struct variables {
    struct buffer items; /* maps, one after another */
    size_t count;
    PyObject *unfinished; /* the name of the variable at which the save failed */
    struct buffer scratch;
};

#define AUTO_VARIABLES __attribute__((cleanup(variables_free)))

/* Writes the namespace as a root, and lists it. It fails as the encoder does. */
MUST_CHECK bool variables_save(struct variables *variables, struct encoder *encoder);
/* Moves the exception that ended a save into `error`, and is false. A shortage is ERROR_LIMIT. */
bool variables_fail(const struct variables *variables, struct error *error);
struct wire_items variables_listed(const struct variables *variables);
void variables_free(struct variables *variables);

#endif
