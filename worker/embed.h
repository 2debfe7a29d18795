/* CPython's API, and the glue between its conventions and ours. Include it first. */
#ifndef WORKER_EMBED_H
#define WORKER_EMBED_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "policy/error.h"

#define AUTO_DECREF __attribute__((cleanup(embed_release)))

static inline void embed_release(PyObject **object)
{
    Py_XDECREF(*object);
}

/* The `_cellkeep` package, compiled in from worker/python by freeze.py. */
extern const struct _frozen embed_frozen_modules[];

/* Imports `module` and returns its attribute: a new reference, or NULL with an exception set. */
MUST_CHECK PyObject *embed_lookup(const char *module, const char *attribute);
/* Calls `module.function` with the arguments that Py_BuildValue makes of `format`, which must give a tuple.
 */
MUST_CHECK PyObject *embed_call(const char *module, const char *function, const char *format, ...);
/* Takes the current exception, normalised and with its traceback: a new reference, or NULL if there is none.
 */
PyObject *embed_take_exception(void);
/* Moves the current exception into `error`, and is false. A `_cellkeep.Refusal` brings its own code. */
bool embed_fail(struct error *error, enum error_code code);

#endif
