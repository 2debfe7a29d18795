/*
 * Suspended generators, coroutines and asynchronous generators, and the frames that tracebacks hold. This is
 * the one file that knows how CPython lays a frame out. The three kinds of generator share one layout.
 */
#include "worker/snapshot/objects/internals.h"

#include "worker/snapshot/bridge.h"
#include "worker/snapshot/library/library.h"
#include "worker/snapshot/lost.h"
#include "worker/snapshot/objects/recipes.h"

#if PY_VERSION_HEX >= 0x030d0000
#define CODE_OF(frame) _PyFrame_GetCode(frame)
#define INSTRUCTION instr_ptr
#else
#define CODE_OF(frame) ((frame)->f_code)
#define INSTRUCTION prev_instr
#endif

#if PY_VERSION_HEX >= 0x030e0000
static Py_ssize_t slot_count(_PyInterpreterFrame *frame)
{
    return frame->stackpointer - frame->localsplus;
}

static void set_slot_count(_PyInterpreterFrame *frame, int count)
{
    for (Py_ssize_t i = slot_count(frame); i < count; i++)
        frame->localsplus[i] = PyStackRef_NULL;
    frame->stackpointer = frame->localsplus + count;
}

/* A slot may hold a bare number, which goes under the complement of its index. */
static bool save_slot(_PyInterpreterFrame *frame, Py_ssize_t index, PyObject **value, bool *is_bare)
{
    _PyStackRef slot = frame->localsplus[index];
    *is_bare = PyStackRef_IsTaggedInt(slot);
    *value = *is_bare                  ? PyLong_FromSsize_t(PyStackRef_UntagInt(slot))
             : PyStackRef_IsNull(slot) ? NULL
                                       : Py_NewRef(PyStackRef_AsPyObjectBorrow(slot));
    return !*is_bare || *value != NULL;
}

static void set_slot(_PyInterpreterFrame *frame, Py_ssize_t index, PyObject *value, bool is_bare)
{
    frame->localsplus[index] =
        is_bare ? PyStackRef_TagInt(PyLong_AsSsize_t(value)) : PyStackRef_FromPyObjectNew(value);
}
#else
static Py_ssize_t slot_count(_PyInterpreterFrame *frame)
{
    return frame->stacktop;
}

static void set_slot_count(_PyInterpreterFrame *frame, int count)
{
    for (Py_ssize_t i = slot_count(frame); i < count; i++)
        frame->localsplus[i] = NULL;
    frame->stacktop = count;
}

static bool save_slot(_PyInterpreterFrame *frame, Py_ssize_t index, PyObject **value, bool *is_bare)
{
    *is_bare = false;
    *value = Py_XNewRef(frame->localsplus[index]);
    return true;
}

static void set_slot(_PyInterpreterFrame *frame, Py_ssize_t index, PyObject *value, bool Py_UNUSED(is_bare))
{
    frame->localsplus[index] = Py_NewRef(value);
}
#endif

static _PyInterpreterFrame *frame_in(PyObject *generator)
{
    return (_PyInterpreterFrame *)(void *)&((PyGenObject *)generator)->gi_iframe;
}

static Py_ssize_t position_of(_PyInterpreterFrame *frame)
{
    return frame->INSTRUCTION - _PyCode_CODE(CODE_OF(frame));
}

/* The first `count` slots that are set: locals under their names, and the rest under their indices. */
static PyObject *slots_of(_PyInterpreterFrame *frame, Py_ssize_t count)
{
    PyObject *names = CODE_OF(frame)->co_localsplusnames;
    AUTO_DECREF PyObject *slots = PyDict_New();
    for (Py_ssize_t i = 0; slots != NULL && i < count; i++) {
        AUTO_DECREF PyObject *value = NULL;
        bool is_bare;
        if (!save_slot(frame, i, &value, &is_bare))
            return NULL;
        if (value == NULL)
            continue;
        bool is_named =
            i < PyTuple_GET_SIZE(names) && PySequence_Index(names, PyTuple_GET_ITEM(names, i)) == i;
        AUTO_DECREF PyObject *key =
            is_named ? Py_NewRef(PyTuple_GET_ITEM(names, i)) : PyLong_FromSsize_t(is_bare ? ~i : i);
        if (key == NULL || PyDict_SetItem(slots, key, value) < 0)
            return NULL;
    }
    return Py_XNewRef(slots);
}

static bool fill_slots(_PyInterpreterFrame *frame, Py_ssize_t position, int count, PyObject *slots)
{
    PyCodeObject *code = CODE_OF(frame);
    if (position < -1 || position >= Py_SIZE(code) || count < slot_count(frame) ||
        count > code->co_nlocalsplus + code->co_stacksize) {
        PyErr_SetString(PyExc_ValueError, "its frame does not fit its code");
        return false;
    }
    set_slot_count(frame, count);
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t at = 0; PyDict_Next(slots, &at, &key, &value);) {
        Py_ssize_t number =
            PyUnicode_Check(key) ? PySequence_Index(code->co_localsplusnames, key) : PyLong_AsSsize_t(key);
        Py_ssize_t index = number < 0 ? ~number : number;
        if (index >= count)
            PyErr_SetString(PyExc_ValueError, "a value lies outside its frame");
        if (PyErr_Occurred())
            return false;
        set_slot(frame, index, value, number < 0);
    }
    frame->INSTRUCTION = _PyCode_CODE(code) + position;
    return !PyErr_Occurred();
}

static PyObject *recipe_for_finished(PyGenObject *generator)
{
    return Py_BuildValue("((OOOO))", SUPPORT("finished_generator"), Py_TYPE(generator), generator->gi_name,
                         generator->gi_qualname);
}

PyObject *recipe_for_generator(PyObject *object)
{
    PyGenObject *generator = (PyGenObject *)object;
    if (generator->gi_frame_state == FRAME_EXECUTING)
        return PyErr_Format(lost_cannot_save, "a thread is running it");
    if (generator->gi_frame_state > FRAME_EXECUTING)
        return recipe_for_finished(generator);
    bool is_async = PyAsyncGen_CheckExact(object);
    _PyInterpreterFrame *frame = frame_in(object);
    PyObject *handled = generator->gi_exc_state.exc_value;
    return Py_BuildValue("((OOOOOO)(OinnNOii))", NATIVE("make_generator"), CODE_OF(frame), frame->f_globals,
                         frame->f_locals != NULL ? frame->f_locals : Py_None, generator->gi_name,
                         generator->gi_qualname, NATIVE("fill_generator"), generator->gi_frame_state,
                         position_of(frame), slot_count(frame), slots_of(frame, slot_count(frame)),
                         handled != NULL ? handled : Py_None, is_async && generator->gi_closed,
                         is_async && generator->gi_running_async);
}

static bool has_number(PyObject *object, const char *attribute, Py_ssize_t expected)
{
    AUTO_DECREF PyObject *number = PyObject_GetAttrString(object, attribute);
    return number != NULL && PyLong_AsSsize_t(number) == expected;
}

bool frame_layout_holds(void *sample)
{
    PyGenObject *generator = sample;
    _PyInterpreterFrame *frame = frame_in(sample);
    AUTO_DECREF PyObject *name = PyObject_GetAttrString(sample, "__qualname__");
    AUTO_DECREF PyObject *object = PyObject_GetAttrString(sample, "gi_frame");
    if (object == NULL || ((PyFrameObject *)object)->f_frame != frame ||
        (PyObject *)frame->frame_obj != object)
        return false;
    AUTO_DECREF PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)object);
    AUTO_DECREF PyObject *globals = PyFrame_GetGlobals((PyFrameObject *)object);
    AUTO_DECREF PyObject *slots = slots_of(frame, 1);
    return generator->gi_qualname == name && generator->gi_frame_state == FRAME_SUSPENDED &&
           frame->owner == FRAME_OWNED_BY_GENERATOR && (PyObject *)CODE_OF(frame) == code &&
           frame->f_globals == globals && frame->f_locals == NULL && slot_count(frame) == 1 &&
           slots != NULL && PyDict_GetItemString(slots, "local") == Py_True &&
           has_number(object, "f_lasti", position_of(frame) * (Py_ssize_t)sizeof(_Py_CODEUNIT));
}

static PyFrameObject *new_frame(PyCodeObject *code, PyObject *globals, PyObject *locals)
{
    PyFrameObject *frame = PyFrame_New(PyThreadState_Get(), code, globals, locals != Py_None ? locals : NULL);
    if (frame != NULL && locals == Py_None)
        Py_CLEAR(frame->f_frame->f_locals);
    return frame;
}

/* It counts as running until it is filled, so that nothing can resume it. */
static PyObject *make_generator(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyCodeObject *code;
    PyObject *globals;
    PyObject *locals;
    PyObject *name;
    PyObject *qualified;
    if (!PyArg_ParseTuple(arguments, "O!O!OUU", &PyCode_Type, &code, &PyDict_Type, &globals, &locals, &name,
                          &qualified))
        return NULL;
    PyFrameObject *frame = new_frame(code, globals, locals);
    if (frame == NULL)
        return NULL;
    PyObject *generator = code->co_flags & CO_COROUTINE ? PyCoro_New(frame, name, qualified)
                          : code->co_flags & CO_ASYNC_GENERATOR
                              ? PyAsyncGen_New(frame, name, qualified)
                              : PyGen_NewWithQualName(frame, name, qualified);
    if (generator != NULL)
        ((PyGenObject *)generator)->gi_frame_state = FRAME_EXECUTING;
    return generator;
}

static PyObject *fill_generator(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *object;
    int state;
    Py_ssize_t position;
    int count;
    PyObject *slots;
    PyObject *handled;
    int closed;
    int awaited;
    if (!PyArg_ParseTuple(arguments, "OiniO!Opp", &object, &state, &position, &count, &PyDict_Type, &slots,
                          &handled, &closed, &awaited))
        return NULL;
    PyGenObject *generator = (PyGenObject *)object;
    if (!(PyGen_CheckExact(object) || PyCoro_CheckExact(object) || PyAsyncGen_CheckExact(object)) ||
        generator->gi_frame_state != FRAME_EXECUTING || state < FRAME_CREATED || state >= FRAME_EXECUTING)
        return PyErr_Format(PyExc_ValueError, "this is not a generator that awaits its frame");
    if (!fill_slots(frame_in(object), position, count, slots))
        return NULL;
    if (PyExceptionInstance_Check(handled))
        Py_XSETREF(generator->gi_exc_state.exc_value, Py_NewRef(handled));
    generator->gi_closed = (char)closed;
    generator->gi_running_async = (char)awaited;
    generator->gi_frame_state = (int8_t)state;
    Py_RETURN_NONE;
}

/* What `asend` and `__anext__` return, as Objects/genobject.c has it. */
struct sending {
    PyObject_HEAD
    PyObject *generator;
    PyObject *value;
    int state;
};

static bool knows_sending(void)
{
    if (_PyAsyncGenASend_Type.tp_basicsize == sizeof(struct sending))
        return true;
    PyErr_SetString(lost_cannot_save, LOST_UNKNOWN_LAYOUT);
    return false;
}

PyObject *recipe_for_sending(PyObject *object)
{
    if (!knows_sending())
        return NULL;
    const struct sending *sending = (struct sending *)object;
    return Py_BuildValue("((OOOi))", NATIVE("make_sending"), sending->generator,
                         sending->value != NULL ? sending->value : Py_None, sending->state);
}

static PyObject *make_sending(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *generator;
    PyObject *value;
    int state;
    if (!PyArg_ParseTuple(arguments, "O!Oi", &PyAsyncGen_Type, &generator, &value, &state) ||
        !knows_sending())
        return NULL;
    PyObject *sending = PyObject_CallMethodOneArg(generator, EMBED_NAME("asend"), value);
    if (sending != NULL)
        ((struct sending *)sending)->state = state;
    return sending;
}

/* Only the session's own finished frames keep their locals. A library's frames are saved without them. */
PyObject *recipe_for_frame(PyObject *object)
{
    _PyInterpreterFrame *frame = ((PyFrameObject *)object)->f_frame;
    PyFrameObject *caller = ((PyFrameObject *)object)->f_back;
    Py_ssize_t count = CODE_OF(frame)->co_nlocalsplus;
    bool keeps_locals = frame->owner == FRAME_OWNED_BY_FRAME_OBJECT && slot_count(frame) >= count &&
                        !library_owns(frame->f_globals);
    return Py_BuildValue("((OOOO)(OnNO))", NATIVE("make_frame"), CODE_OF(frame), frame->f_globals,
                         frame->f_locals == frame->f_globals ? frame->f_locals : Py_None,
                         NATIVE("fill_frame"), position_of(frame), slots_of(frame, keeps_locals ? count : 0),
                         caller != NULL ? (PyObject *)caller : Py_None);
}

static PyObject *make_frame(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyCodeObject *code;
    PyObject *globals;
    PyObject *locals;
    if (!PyArg_ParseTuple(arguments, "O!O!O", &PyCode_Type, &code, &PyDict_Type, &globals, &locals))
        return NULL;
    return (PyObject *)new_frame(code, globals, locals);
}

static PyObject *fill_frame(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyFrameObject *frame;
    Py_ssize_t position;
    PyObject *slots;
    PyObject *caller;
    if (!PyArg_ParseTuple(arguments, "O!nO!O", &PyFrame_Type, &frame, &position, &PyDict_Type, &slots,
                          &caller) ||
        !fill_slots(frame->f_frame, position, CODE_OF(frame->f_frame)->co_nlocalsplus, slots))
        return NULL;
    if (PyFrame_Check(caller))
        Py_XSETREF(frame->f_back, (PyFrameObject *)Py_NewRef(caller));
    Py_RETURN_NONE;
}

PyMethodDef frame_functions[] = {
    {"make_generator", make_generator, METH_VARARGS, NULL},
    {"fill_generator", fill_generator, METH_VARARGS, NULL},
    {"make_sending", make_sending, METH_VARARGS, NULL},
    {"make_frame", make_frame, METH_VARARGS, NULL},
    {"fill_frame", fill_frame, METH_VARARGS, NULL},
    {0},
};
