/* A range of memory as a buffer, which keeps the memory's holder alive. rules/memory.py uses it. */
#include "worker/snapshot/native/native.h"

#include <structmember.h>

struct window {
    PyObject ob_base;
    PyObject *holder;
    void *address;
    Py_ssize_t size;
    int is_writable;
};

static PyObject *window_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *holder;
    PyObject *number;
    Py_ssize_t size;
    int is_writable;
    if (!PyArg_ParseTuple(arguments, "OO!np", &holder, &PyLong_Type, &number, &size, &is_writable))
        return NULL;
    void *address = PyLong_AsVoidPtr(number);
    if (PyErr_Occurred())
        return NULL;
    if (size < 0 || (address == NULL && size > 0))
        return PyErr_Format(PyExc_ValueError, "that is no range of memory");
    struct window *window = PyObject_New(struct window, type);
    if (window == NULL)
        return NULL;
    window->holder = Py_NewRef(holder);
    window->address = address;
    window->size = size;
    window->is_writable = is_writable;
    return (PyObject *)window;
}

static void window_free(PyObject *self)
{
    Py_DECREF(((struct window *)self)->holder);
    PyObject_Free(self);
}

static int window_export(PyObject *self, Py_buffer *view, int flags)
{
    const struct window *window = (struct window *)self;
    return PyBuffer_FillInfo(view, self, window->address, window->size, !window->is_writable, flags);
}

static PyBufferProcs buffer_functions = {.bf_getbuffer = window_export};
static PyMemberDef members[] = {
    {"holder", T_OBJECT, offsetof(struct window, holder), READONLY, NULL},
    {0},
};

/* Like an array's base, its holder is hidden from the collector, and so from the search for buffers. */
PyTypeObject window_type = {
    .ob_base = {.ob_base = {.ob_refcnt = 1}},
    .tp_name = "_cellkeep_snapshot.Window",
    .tp_basicsize = sizeof(struct window),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = window_new,
    .tp_dealloc = window_free,
    .tp_as_buffer = &buffer_functions,
    .tp_members = members,
};

static void free_memory(PyObject *capsule)
{
    free(PyCapsule_GetPointer(capsule, NULL));
}

/* Unlike a bytearray's, its pages cost nothing until they are written. */
static PyObject *zeroed(PyObject *Py_UNUSED(module), PyObject *number)
{
    Py_ssize_t size = PyLong_AsSsize_t(number);
    if (size <= 0)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "the size must be positive");
    void *memory = calloc(1, (size_t)size);
    if (memory == NULL)
        return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(memory, NULL, free_memory);
    if (capsule == NULL) {
        free(memory);
        return NULL;
    }
    return PyObject_CallFunction((PyObject *)&window_type, "NNni", capsule, PyLong_FromVoidPtr(memory), size,
                                 1);
}

PyMethodDef window_functions[] = {
    {"zeroed", zeroed, METH_O, NULL},
    {0},
};
