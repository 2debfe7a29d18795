/* Registries that Python can add to, and only the interpreter's state can list. */
#include "worker/snapshot/objects/internals.h"

#include "worker/snapshot/native/native.h"

static PyObject *exit_callbacks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    const struct atexit_state *state = &PyInterpreterState_Get()->atexit;
#if PY_VERSION_HEX >= 0x030e0000
    AUTO_DECREF PyObject *found = PySequence_List(state->callbacks);
    return found != NULL && PyList_Reverse(found) == 0 ? Py_NewRef(found) : NULL;
#else
    AUTO_DECREF PyObject *found = PyList_New(0);
    for (int i = 0; found != NULL && i < state->ncallbacks; i++) {
        if (state->callbacks[i] == NULL)
            continue;
        PyObject *keywords = state->callbacks[i]->kwargs;
        AUTO_DECREF PyObject *entry = PyTuple_Pack(3, state->callbacks[i]->func, state->callbacks[i]->args,
                                                   keywords != NULL ? keywords : Py_None);
        if (entry == NULL || PyList_Append(found, entry) < 0)
            return NULL;
    }
    return Py_XNewRef(found);
#endif
}

static PyObject *codec_registries(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    const PyInterpreterState *state = PyInterpreterState_Get();
#if PY_VERSION_HEX >= 0x030d0000
    return PyTuple_Pack(2, state->codecs.search_path, state->codecs.error_registry);
#else
    return PyTuple_Pack(2, state->codec_search_path, state->codec_error_registry);
#endif
}

PyMethodDef interpreter_functions[] = {
    {"codec_registries", codec_registries, METH_NOARGS, NULL},
    {"exit_callbacks", exit_callbacks, METH_NOARGS, NULL},
    {0},
};
