/*
 * Stands in for a library's function or method, and tells an observer of each call once it has ended.
 * A wrapper written in Python would add a frame, and some functions look for variables in their caller's.
 */
#include "worker/snapshot/native/native.h"

struct observed {
    PyObject head;
    PyObject *original, *observer;
};

static PyObject *call(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    const struct observed *observed = (struct observed *)self;
    AUTO_DECREF PyObject *result = PyObject_Call(observed->original, arguments, keywords);
    PyObject *type, *failure, *traceback;
    PyErr_Fetch(&type, &failure, &traceback);
    AUTO_DECREF PyObject *named = keywords != NULL ? Py_NewRef(keywords) : PyDict_New();
    AUTO_DECREF PyObject *noted =
        named != NULL ? PyObject_CallFunctionObjArgs(observed->observer, arguments, named, result, NULL)
                      : NULL;
    if (result == NULL)
        PyErr_Restore(type, failure, traceback);
    return noted != NULL ? Py_XNewRef(result) : NULL;
}

static PyObject *bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type))
{
    bool is_method = Py_TYPE(((struct observed *)self)->original)->tp_descr_get != NULL;
    return is_method && instance != NULL ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *get_attribute(PyObject *self, PyObject *name)
{
    PyObject *original = ((struct observed *)self)->original;
    if (PyUnicode_CompareWithASCIIString(name, "__wrapped__") == 0)
        return Py_NewRef(original);
    return PyObject_GetAttr(original, name);
}

static PyObject *show(PyObject *self)
{
    return PyObject_Repr(((struct observed *)self)->original);
}

static void release(PyObject *self)
{
    Py_DECREF(((struct observed *)self)->original);
    Py_DECREF(((struct observed *)self)->observer);
    PyObject_Free(self);
}

static PyTypeObject observed_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "cellkeep.observed",
    .tp_basicsize = sizeof(struct observed),
    .tp_call = call,
    .tp_descr_get = bind,
    .tp_getattro = get_attribute,
    .tp_repr = show,
    .tp_dealloc = release,
};

static PyObject *observe(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *original, *observer;
    if (!PyArg_ParseTuple(arguments, "OO", &original, &observer) || PyType_Ready(&observed_type) < 0)
        return NULL;
    struct observed *observed = PyObject_New(struct observed, &observed_type);
    if (observed != NULL) {
        observed->original = Py_NewRef(original);
        observed->observer = Py_NewRef(observer);
    }
    return (PyObject *)observed;
}

PyMethodDef observed_functions[] = {
    {"observe", observe, METH_VARARGS, NULL},
    {0},
};
