/* Refuses, with the reason, a Python that differs from the one that the worker was compiled against. */
#ifndef WORKER_INTERPRETER_COMPATIBILITY_H
#define WORKER_INTERPRETER_COMPATIBILITY_H

#include "worker/embed.h"

/* Before any other use of CPython. */
MUST_CHECK bool compatibility_check_build(struct error *error);
/* As soon as CPython has started, before any of the worker's own Python has run. */
MUST_CHECK bool compatibility_check_layouts(struct error *error);

#endif
