#include "worker/snapshot/library/lookup.h"

#include "worker/snapshot/library/library.h"
#include "worker/snapshot/library/library_containers.h"

static PyObject *find_module(PyObject *name)
{
    /* There is no baseline yet while an operator's rules are imported. */
    PyObject *baseline = library_baseline(PyImport_GetModuleDict());
    PyObject *module = baseline != NULL ? PyDict_GetItemWithError(baseline, name) : NULL;
    if (module != NULL || PyErr_Occurred())
        return Py_XNewRef(module);
    AUTO_DECREF PyObject *top = PyImport_ImportModuleLevelObject(name, NULL, NULL, NULL, 0);
    return top != NULL ? PyObject_GetItem(PyImport_GetModuleDict(), name) : NULL;
}

/* Another version of the library may hold it where no baseline reaches. */
static PyObject *find_part(PyObject *holder, PyObject *step)
{
    AUTO_DECREF PyObject *name = PyUnicode_Substring(step, 1, PY_SSIZE_T_MAX);
    PyObject *part = name != NULL ? library_containers_part(holder, name) : NULL;
    if (part != NULL || name == NULL)
        return Py_XNewRef(part);
    return PyUnicode_READ_CHAR(step, 0) == '[' ? PyObject_GetItem(holder, name)
                                               : PyObject_GetAttr(holder, name);
}

static bool is_part_step(PyObject *step)
{
    Py_UCS4 first =
        PyUnicode_Check(step) && PyUnicode_GET_LENGTH(step) > 0 ? PyUnicode_READ_CHAR(step, 0) : 0;
    return first == '[' || first == '.';
}

static PyObject *find_attribute(PyObject *object, PyObject *name)
{
    if (library_namespace(object) == NULL && is_part_step(name))
        return find_part(object, name);
    PyObject *baseline = library_baseline(object);
    if (baseline != NULL && PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "__dict__") == 0)
        return Py_NewRef(library_namespace(object));
    PyObject *value = baseline != NULL ? PyDict_GetItemWithError(baseline, name) : NULL;
    if (value != NULL && embed_is_lazy_import(value))
        return PyObject_CallMethodNoArgs(value, EMBED_NAME("resolve"));
    if (value != NULL || PyErr_Occurred())
        return Py_XNewRef(value);
    return object == PyImport_GetModuleDict() ? find_module(name) : PyObject_GetAttr(object, name);
}

PyObject *library_lookup(PyObject *path)
{
    if (PyTuple_GET_SIZE(path) == 0)
        return PyErr_Format(PyExc_ValueError, "a path starts with a module's name");
    PyObject *object = find_module(PyTuple_GET_ITEM(path, 0));
    for (Py_ssize_t i = 1; object != NULL && i < PyTuple_GET_SIZE(path); i++)
        Py_SETREF(object, find_attribute(object, PyTuple_GET_ITEM(path, i)));
    return object;
}

static PyObject *lookup(PyObject *Py_UNUSED(module), PyObject *path)
{
    return library_lookup(path);
}

/* Returns the library's own constant if it still equals the saved one, and otherwise the saved one. */
static PyObject *constant(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *saved;
    PyObject *names;
    if (!PyArg_ParseTuple(arguments, "OO!", &saved, &PyTuple_Type, &names))
        return NULL;
    AUTO_DECREF PyObject *found = library_lookup(names);
    AUTO_DECREF PyObject *theirs =
        found != NULL && Py_IS_TYPE(found, Py_TYPE(saved)) ? PyObject_Repr(found) : NULL;
    AUTO_DECREF PyObject *ours = theirs != NULL ? PyObject_Repr(saved) : NULL;
    PyErr_Clear();
    return Py_NewRef(ours != NULL && PyUnicode_Compare(ours, theirs) == 0 ? found : saved);
}

PyMethodDef lookup_functions[] = {
    {"constant", constant, METH_VARARGS, NULL},
    {"lookup", lookup, METH_VARARGS, NULL},
    {0},
};
