/* What belongs to the session but not to its namespace, such as the source of its functions. */
#ifndef WORKER_RUNTIME_EXTRAS_H
#define WORKER_RUNTIME_EXTRAS_H

#include "worker/embed.h"

/* A dict (borrowed), which is saved with the graph; a restore fills this same one. NULL only at start-up. */
PyObject *extras_dict(void);

#endif
