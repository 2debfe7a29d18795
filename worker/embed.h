/* CPython's API, and the glue between its conventions and ours. Include it first. */
#ifndef WORKER_EMBED_H
#define WORKER_EMBED_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "policy/common/error.h"

#define AUTO_DECREF __attribute__((cleanup(embed_release)))

static inline void embed_release(PyObject **object)
{
    Py_XDECREF(*object);
}

/* The contents of a bytes object. */
static inline struct bytes embed_bytes(PyObject *bytes)
{
    return bytes_of(PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes));
}

/* Whether it is what `lazy import` binds until the name is first used. */
static inline bool embed_is_lazy_import(PyObject *object)
{
    return PY_VERSION_HEX >= 0x030f0000 && !PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE) &&
           strcmp(Py_TYPE(object)->tp_name, "lazy_import") == 0;
}

/* An interned str for a literal, made once: borrowed, or NULL with an exception set. */
#define EMBED_NAME(literal)                                                             \
    __extension__({                                                                     \
        static PyObject *interned;                                                      \
        interned != NULL ? interned : (interned = PyUnicode_InternFromString(literal)); \
    })

/* The `_cellkeep` package, compiled in from worker/python by freeze.py. */
extern const struct _frozen embed_frozen_modules[];
/* The magic number of its bytecode. */
extern const long embed_frozen_magic;

/* Imports `module` and returns its attribute: a new reference, or NULL with an exception set. */
MUST_CHECK PyObject *embed_lookup(const char *module, const char *attribute);
/* Calls `module.function` with the arguments that Py_BuildValue makes of `format`, which must give a tuple.
 */
MUST_CHECK PyObject *embed_call(const char *module, const char *function, const char *format, ...);
/*
 * As embed_call, but with the original builtins, no tracing and the default recursion limit. The module is
 * imported past any of the session's files that shadow the standard library.
 */
MUST_CHECK PyObject *embed_call_clean(const char *module, const char *function, const char *format, ...);
/* Raises the recursion limit to the default if it is below. Give the result to embed_restore_recursion. */
MUST_CHECK int embed_allow_recursion(void);
void embed_restore_recursion(int limit);
/* Takes the current exception, normalised and with its traceback: a new reference, or NULL if there is none.
 */
PyObject *embed_take_exception(void);
/* Moves the current exception into `error`, and is false. A `_cellkeep.Refusal` brings its own code. */
bool embed_fail(struct error *error, enum error_code code);

#endif
