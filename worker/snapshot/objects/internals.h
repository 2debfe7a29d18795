/*
 * CPython's internal headers. Include it first. Their structs may change in a patch release, so what is read
 * through them needs a check in worker/interpreter/compatibility.c.
 */
#ifndef WORKER_SNAPSHOT_OBJECTS_INTERNALS_H
#define WORKER_SNAPSHOT_OBJECTS_INTERNALS_H

#define Py_BUILD_CORE_MODULE
#include "worker/embed.h"

#if PY_VERSION_HEX >= 0x03100000
#error "check how this version of CPython stores attributes and lays out frames"
#endif

/* They have an `enum error_code` of their own. */
#define error_code cpython_error_code
#include <frameobject.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_object.h>
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_genobject.h>
#include <internal/pycore_interpframe.h>
#endif
#undef error_code

#endif
