/* What the rules for views, iterators and weak references need and Python does not offer. */
#include "worker/snapshot/objects/recipes.h"

static PyObject *weak_target(PyObject *Py_UNUSED(module), PyObject *weak)
{
    if (!PyWeakref_Check(weak))
        return PyErr_Format(PyExc_TypeError, "a weak reference or proxy is required");
    const PyWeakReference *reference = (PyWeakReference *)weak;
    return PyTuple_Pack(2, Py_REFCNT(reference->wr_object) > 0 ? reference->wr_object : Py_None,
                        reference->wr_callback != NULL ? reference->wr_callback : Py_None);
}

static PyObject *buffer_address(PyObject *Py_UNUSED(module), PyObject *object)
{
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_STRIDES) < 0)
        return NULL;
    PyObject *address = PyLong_FromVoidPtr(view.buf);
    PyBuffer_Release(&view);
    return address;
}

/* For an iterator that must exist before what it iterates over is whole. */
static PyObject *swap_iterators(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *first;
    PyObject *second;
    if (!PyArg_ParseTuple(arguments, "OO", &first, &second))
        return NULL;
    PyTypeObject *type = Py_TYPE(first);
    if (type != Py_TYPE(second) || type->tp_iternext == NULL || type->tp_weaklistoffset != 0 ||
        PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE))
        return PyErr_Format(PyExc_TypeError, "two built-in iterators of one type are required");
    for (Py_ssize_t i = sizeof(PyObject); i < type->tp_basicsize; i++) {
        char kept = ((char *)first)[i];
        ((char *)first)[i] = ((char *)second)[i];
        ((char *)second)[i] = kept;
    }
    Py_RETURN_NONE;
}

PyMethodDef view_functions[] = {
    {"weak_target", weak_target, METH_O, NULL},
    {"buffer_address", buffer_address, METH_O, NULL},
    {"swap_iterators", swap_iterators, METH_VARARGS, NULL},
    {0},
};
