/* Reads and fills a large value a piece at a time. */
#include "worker/snapshot/native/native.h"

#include <pthread.h>
#include <sys/mman.h>

#include "worker/snapshot/pages.h"

static bool has_forked;

static void note_fork(void)
{
    has_forked = true;
}

void pieces_after_fork(void)
{
    has_forked = pthread_atfork(note_fork, NULL, NULL) != 0;
}

static PyObject *write_piece(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *target;
    Py_ssize_t offset;
    PyObject *piece;
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "OnS", &target, &offset, &piece) ||
        PyObject_GetBuffer(target, &view, PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE) < 0)
        return NULL;
    bool fits = offset >= 0 && offset <= view.len - PyBytes_GET_SIZE(piece);
    if (fits)
        pages_copy((uint8_t *)view.buf + offset, embed_bytes(piece));
    PyBuffer_Release(&view);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "a piece lies outside its buffer");
}

/* Whether nothing else can write to shared memory while this thread holds the interpreter's lock. */
static bool is_alone(void)
{
    return !has_forked && PyThreadState_Next(PyInterpreterState_ThreadHead(PyInterpreterState_Get())) == NULL;
}

static bool list_runs(PyObject *runs, struct bytes rest, Py_ssize_t offset)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    bool may_remove = is_alone();
    while (rest.size > 0) {
        bool is_zero = pages_are_zero(bytes_head(rest, page));
        struct bytes run = bytes_head(rest, 0);
        do {
            run.size += bytes_head(rest, page).size;
            bytes_skip(&rest, bytes_head(rest, page).size);
        } while (rest.size > 0 && pages_are_zero(bytes_head(rest, page)) == is_zero);
        if (!is_zero) {
            AUTO_DECREF PyObject *entry = Py_BuildValue("(ny#)", offset, run.data, (Py_ssize_t)run.size);
            if (entry == NULL || PyList_Append(runs, entry) < 0)
                return false;
        } else if (may_remove) {
            /* Reading shared memory has made its pages. If this fails they only stay. */
            madvise((void *)(uintptr_t)run.data, run.size - run.size % page, MADV_REMOVE);
        }
        offset += (Py_ssize_t)run.size;
    }
    return true;
}

static PyObject *shared_runs(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer view;
    Py_ssize_t offset;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y*nn", &view, &offset, &size))
        return NULL;
    AUTO_DECREF PyObject *runs = PyList_New(0);
    if (runs != NULL && offset >= 0 && offset < view.len) {
        struct bytes rest = bytes_of((uint8_t *)view.buf + offset, (size_t)(view.len - offset));
        if (!list_runs(runs, bytes_head(rest, (size_t)size), offset))
            Py_CLEAR(runs);
    }
    PyBuffer_Release(&view);
    return Py_XNewRef(runs);
}

/* No other thread runs meanwhile, if the iterator is written in C. */
static PyObject *take(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *iterator;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(arguments, "On", &iterator, &count))
        return NULL;
    if (!PyIter_Check(iterator))
        return PyErr_Format(PyExc_TypeError, "it is not an iterator");
    AUTO_DECREF PyObject *items = PyList_New(0);
    while (items != NULL && PyList_GET_SIZE(items) < count) {
        AUTO_DECREF PyObject *item = PyIter_Next(iterator);
        if (item == NULL || PyList_Append(items, item) < 0)
            break;
    }
    return PyErr_Occurred() ? NULL : Py_XNewRef(items);
}

PyMethodDef pieces_functions[] = {
    {"take", take, METH_VARARGS, NULL},
    {"write_piece", write_piece, METH_VARARGS, NULL},
    {"shared_runs", shared_runs, METH_VARARGS, NULL},
    {0},
};
