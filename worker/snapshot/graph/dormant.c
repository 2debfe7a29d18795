#include "worker/snapshot/graph/dormant.h"

static PyObject *actions;

bool dormant_keep_action(PyObject *name, PyObject *call)
{
    if (actions == NULL && (actions = PyList_New(0)) == NULL)
        return false;
    AUTO_DECREF PyObject *action = PyTuple_Pack(2, name, call);
    return action != NULL && PyList_Append(actions, action) == 0;
}

PyObject *dormant_actions(void)
{
    return actions;
}

void dormant_drop_actions(void)
{
    Py_CLEAR(actions);
}

static PyObject *retry_later(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *name;
    PyObject *call;
    if (!PyArg_ParseTuple(arguments, "UO!", &name, &PyTuple_Type, &call) || !dormant_keep_action(name, call))
        return NULL;
    Py_RETURN_NONE;
}

PyMethodDef dormant_functions[] = {
    {"retry_later", retry_later, METH_VARARGS, NULL},
    {0},
};
