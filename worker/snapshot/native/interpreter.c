/* Registries that Python can add to, and only the interpreter's state can list. */
#include "worker/snapshot/objects/internals.h"

#include "worker/snapshot/native/native.h"

/* The interpreter's list of audit hooks while they are muted, or NULL. */
static PyObject *muted_hooks;

void interpreter_mute_audits(void)
{
    PyInterpreterState *state = PyInterpreterState_Get();
    muted_hooks = state->audit_hooks;
    state->audit_hooks = NULL;
}

void interpreter_unmute_audits(void)
{
    if (muted_hooks == NULL)
        return;
    PyInterpreterState *state = PyInterpreterState_Get();
    /* A library that was imported meanwhile may have added its own. */
    if (state->audit_hooks != NULL &&
        PyList_SetSlice(muted_hooks, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, state->audit_hooks) < 0)
        PyErr_Clear();
    Py_XSETREF(state->audit_hooks, muted_hooks);
    muted_hooks = NULL;
}

static PyObject *add_audit_hook(PyObject *Py_UNUSED(module), PyObject *hook)
{
    if (muted_hooks == NULL)
        muted_hooks = PyList_New(0);
    return muted_hooks != NULL && PyList_Append(muted_hooks, hook) == 0 ? Py_NewRef(Py_None) : NULL;
}

static PyObject *or_none(PyObject *list)
{
    return list != NULL ? list : Py_None;
}

static PyObject *interpreter_hooks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    const PyInterpreterState *state = PyInterpreterState_Get();
    return PyTuple_Pack(4, or_none(muted_hooks), or_none(state->before_forkers),
                        or_none(state->after_forkers_parent), or_none(state->after_forkers_child));
}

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
    {"add_audit_hook", add_audit_hook, METH_O, NULL},
    {"interpreter_hooks", interpreter_hooks, METH_NOARGS, NULL},
    {0},
};
