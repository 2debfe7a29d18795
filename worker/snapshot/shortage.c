/* Tells a lack of memory or time from the failures that belong to a value. */
#include "worker/snapshot/shortage.h"

/* A chain of exceptions can be a cycle. */
#define MAX_CHAIN 32

static PyObject *out_of_time;

static bool is_enomem(PyObject *exception)
{
    if (!PyErr_GivenExceptionMatches(exception, PyExc_OSError))
        return false;
    PyObject *number = ((PyOSErrorObject *)exception)->myerrno;
    int overflow;
    return number != NULL && PyLong_Check(number) && PyLong_AsLongAndOverflow(number, &overflow) == ENOMEM;
}

/* Libraries wrap what they catch, as in an ImportError, so the whole chain counts. */
static const char *lacking(PyObject *exception)
{
    for (int i = 0; i < MAX_CHAIN && exception != NULL && PyExceptionInstance_Check(exception); i++) {
        if (PyErr_GivenExceptionMatches(exception, PyExc_MemoryError) || is_enomem(exception))
            return "memory";
        if ((PyObject *)Py_TYPE(exception) == out_of_time)
            return "time";
        const PyBaseExceptionObject *link = (PyBaseExceptionObject *)exception;
        exception = link->cause != NULL ? link->cause : link->context;
    }
    return NULL;
}

bool shortage_pending(void)
{
    PyObject *exception = embed_take_exception();
    if (exception == NULL)
        return false;
    bool is_shortage = lacking(exception) != NULL;
    PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
    return is_shortage;
}

void shortage_raise_timeout(void)
{
    PyErr_Clear();
    if (out_of_time == NULL)
        out_of_time = PyErr_NewException("cellkeep.OutOfTime", PyExc_BaseException, NULL);
    if (out_of_time != NULL)
        PyErr_SetNone(out_of_time);
}

const char *shortage_take(void)
{
    AUTO_DECREF PyObject *exception = embed_take_exception();
    return lacking(exception);
}

static PyObject *is_shortage(PyObject *Py_UNUSED(module), PyObject *exception)
{
    return PyBool_FromLong(lacking(exception) != NULL);
}

PyMethodDef shortage_functions[] = {
    {"is_shortage", is_shortage, METH_O, NULL},
    {0},
};
