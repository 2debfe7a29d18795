/* What `_cellkeep.discovery` needs of C. worker/python/_cellkeep_runtime.pyi describes each function. */
#ifndef WORKER_DISCOVERY_DISCOVERY_H
#define WORKER_DISCOVERY_DISCOVERY_H

#include "worker/embed.h"

PyObject *discovery_may_import(PyObject *module, PyObject *arguments);
PyObject *discovery_file_may_import(PyObject *module, PyObject *arguments);
PyObject *discovery_digest(PyObject *module, PyObject *arguments);

#endif
