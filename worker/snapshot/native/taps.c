/* Puts a function of ours behind one of CPython's. */
#include "worker/snapshot/native/native.h"

/* The function objects stay the same, as `os.supports_dir_fd` and every `from os import` hold them. */
static bool install(const struct tap *tap)
{
    PyObject *modules = PyImport_GetModuleDict();
    bool was_imported = PyDict_GetItemString(modules, tap->module) != NULL;
    AUTO_DECREF PyObject *names = embed_lookup(tap->module, "__dict__");
    /* A built-in module has one table of functions, however often it is imported. */
    if (names == NULL || (!was_imported && PyDict_DelItemString(modules, tap->module) < 0))
        return false;
    PyObject *function = PyDict_GetItemString(names, tap->name);
    if (function == NULL) /* CPython was built against a C library without it */
        return true;
    if (!PyCFunction_Check(function) || PyCFunction_GET_FLAGS(function) != tap->convention)
        return PyErr_Format(PyExc_SystemError, "%s.%s is not as expected", tap->module, tap->name) != NULL;
    PyMethodDef *definition = ((PyCFunctionObject *)function)->m_ml;
    *tap->original = definition->ml_meth;
    definition->ml_meth = tap->noted;
    return true;
}

bool taps_install(const struct tap *taps, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!install(&taps[i]))
            return false;
    return true;
}
