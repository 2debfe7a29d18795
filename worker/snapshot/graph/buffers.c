#include "worker/snapshot/graph/buffers.h"

#include "worker/snapshot/library/library.h"
#include "worker/snapshot/table.h"

struct search {
    PyObject *classes;
    PyObject *found;
    struct table seen;
    struct buffer pending; /* of borrowed objects: no Python runs, so none can go */
    PyTypeObject *last_type;
    bool wants_last_type;
};

static bool is_wanted(struct search *search, PyTypeObject *type)
{
    if (type == search->last_type)
        return search->wants_last_type;
    bool wanted = type->tp_as_buffer != NULL && type->tp_as_buffer->bf_getbuffer != NULL;
    for (Py_ssize_t i = 0; !wanted && i < PyTuple_GET_SIZE(search->classes); i++)
        wanted = PyType_IsSubtype(type, (PyTypeObject *)PyTuple_GET_ITEM(search->classes, i)) != 0;
    search->last_type = type;
    return search->wants_last_type = wanted;
}

static int visit(PyObject *object, void *context)
{
    struct search *search = context;
    /* Whatever borrows from a bytes object holds a second reference to it. */
    bool is_shared = Py_REFCNT(object) > 1;
    bool wanted = is_wanted(search, Py_TYPE(object)) && (is_shared || !PyBytes_CheckExact(object));
    bool has_children = PyObject_IS_GC(object) != 0;
    if (!wanted && !has_children)
        return 0;
    if (is_shared) {
        if (table_get(&search->seen, (uintptr_t)object) != 0 || library_owns(object))
            return 0;
        if (!table_set(&search->seen, (uintptr_t)object, 1))
            return -1;
    }
    if (wanted && PyList_Append(search->found, object) < 0)
        return -1;
    if (!has_children)
        return 0;
    PyObject **slot = ARRAY_PUSH(&search->pending, PyObject *);
    if (slot == NULL)
        return -1;
    *slot = object;
    return 0;
}

PyObject *buffers_find(PyObject *root, PyObject *classes)
{
    AUTO_DECREF PyObject *found = PyList_New(0);
    struct search search = {.classes = classes, .found = found};
    bool failed = found == NULL || !table_set(&search.seen, (uintptr_t)root, 1) ||
                  Py_TYPE(root)->tp_traverse(root, visit, &search) != 0;
    while (!failed && search.pending.size > 0) {
        search.pending.size -= sizeof(PyObject *);
        PyObject *next = ARRAY_ITEMS(&search.pending, PyObject *)[ARRAY_COUNT(&search.pending, PyObject *)];
        failed = Py_TYPE(next)->tp_traverse(next, visit, &search) != 0;
    }
    table_free(&search.seen);
    buffer_free(&search.pending);
    return failed ? PyErr_NoMemory() : Py_NewRef(found);
}
