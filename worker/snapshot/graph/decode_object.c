/* Builds instances, follows recipes, takes actions, and puts a placeholder where any of that fails. */
#include "worker/snapshot/graph/build.h"

#include "worker/snapshot/bridge.h"
#include "worker/snapshot/graph/hashed.h"
#include "worker/snapshot/graph/scalar.h"
#include "worker/snapshot/guard.h"
#include "worker/snapshot/preview.h"

struct decoder *decoder_current;

static bool is_step(const struct level *level)
{
    return level->op == OP_TUPLE && (level[-1].op == OP_RECIPE || level[-1].op == OP_ACTION);
}

static bool is_namespace(const struct level *dict)
{
    return is_step(dict - 1) ||
           (dict[-1].key == Py_None && (dict[-1].op != OP_DICT || is_namespace(dict - 1)));
}

static struct path_step step_at(const void *context, size_t depth)
{
    const struct level *level = &ARRAY_ITEMS(&((const struct decoder *)context)->levels, struct level)[depth];
    struct path_step step = {PATH_SILENT, level->key, (Py_ssize_t)level->index};
    if (level->op == OP_INSTANCE || level->op == OP_DERIVED)
        step.style = PATH_ATTRIBUTE;
    else if (level->op == OP_DICT && level->key != NULL)
        step.style = is_namespace(level) ? PATH_ATTRIBUTE : PATH_ITEM;
    else if (level->op == OP_LIST || (level->op == OP_TUPLE && !is_step(level)))
        step.style = PATH_ITEM;
    return step;
}

PyObject *decode_loss(struct decoder *decoder, size_t depth, PyObject *class)
{
    AUTO_DECREF PyObject *reason = lost_reason("restoring it");
    if (reason == NULL)
        return NULL;
    AUTO_DECREF PyObject *type = class == NULL || !PyType_Check(class)
                                     ? PyUnicode_FromString("object")
                                     : lost_type_name((PyTypeObject *)class);
    if (type == NULL)
        return NULL;
    AUTO_BUFFER struct buffer path = {0};
    preview_path(&path, decoder->root, depth, step_at, decoder);
    losses_add_value(decoder->losses, buffer_bytes(&path), type, reason);
    return lost_placeholder(buffer_bytes(&path), type, reason);
}

bool decode_failure(struct decoder *decoder, struct level *level, PyObject *class)
{
    level->failed = true;
    if (level->object != NULL)
        class = (PyObject *)Py_TYPE(level->object);
    return build_adopt(decoder, level, decode_loss(decoder, build_depth(decoder) - 1, class));
}

/* Takes `parts`, the arguments of tp_new. */
static PyObject *new_instance(PyObject *class, PyObject *parts)
{
    AUTO_DECREF PyObject *taken = parts;
    if (!PyType_Check(class) || !fields_suffice((PyTypeObject *)class))
        return PyErr_Format(lost_cannot_save, "its class is now %.200R", class);
    return taken != NULL
               ? fields_native_base((PyTypeObject *)class)->tp_new((PyTypeObject *)class, taken, NULL)
               : NULL;
}

bool decode_derived(struct decoder *decoder, struct level *instance, PyObject **container)
{
    PyObject *class = instance->members;
    AUTO_DECREF PyObject *made =
        new_instance(class, PyTuple_Check(*container) ? PyTuple_Pack(1, *container) : PyTuple_New(0));
    if (made != NULL && !PyObject_TypeCheck(made, Py_TYPE(*container))) {
        Py_CLEAR(made);
        PyErr_SetString(lost_cannot_save, "its class has another base now");
    }
    if (made == NULL)
        return decode_failure(decoder, instance, class);
    Py_SETREF(*container, Py_NewRef(made));
    return build_adopt(decoder, instance, Py_NewRef(made));
}

bool decode_instance_part(struct decoder *decoder, struct level *level, PyObject *child)
{
    uint64_t first_field = format_ops[level->op].fixed;
    if (level->index == 0)
        level->members = Py_NewRef(child);
    if (level->index + 1 == first_field && level->object == NULL) {
        PyObject *made =
            new_instance(level->members, level->op == OP_DERIVED ? PyTuple_Pack(1, child) : PyTuple_New(0));
        return made != NULL ? build_adopt(decoder, level, made)
                            : decode_failure(decoder, level, level->members);
    }
    if (level->index < first_field)
        return true;
    if (level->key == NULL) {
        level->key = Py_NewRef(child);
        return true;
    }
    AUTO_DECREF PyObject *key = take_pointer((void *)&level->key);
    return fields_set(level->object, key, child) || decode_failure(decoder, level, NULL);
}

/* Calls the first item with the rest. The worker's own functions need no guard. */
static PyObject *call(PyObject *const *items, size_t count)
{
    bool is_own = items[0] == (PyObject *)&PyCode_Type ||
                  (PyCFunction_Check(items[0]) &&
                   PyCFunction_GET_SELF(items[0]) == PyCFunction_GET_SELF(NATIVE("make_class")));
    return is_own ? PyObject_Vectorcall(items[0], items + 1, count - 1, NULL)
                  : guard_call(items[0], items + 1, count - 1);
}

/* Calls `step[0](object, *step[1:])`. */
static bool call_on(PyObject *object, PyObject *const *step, size_t count)
{
    AUTO_FREE PyObject **items = (PyObject **)malloc((count + 1) * sizeof(PyObject *));
    if (items == NULL)
        return PyErr_NoMemory() != NULL;
    memcpy((void *)(items + 1), (const void *)step, count * sizeof(PyObject *));
    items[0] = step[0];
    items[1] = object;
    AUTO_DECREF PyObject *result = call(items, count + 1);
    return result != NULL;
}

static bool is_call(PyObject *step)
{
    if (PyTuple_CheckExact(step) && PyTuple_GET_SIZE(step) > 0)
        return true;
    PyErr_Format(lost_cannot_save, "a part of it is %.200R", step);
    return false;
}

bool decode_step(struct decoder *decoder, struct level *level, PyObject *step)
{
    PyObject *made = level->index == 0 && level->label.id != NO_ID
                         ? references_find(&decoder->references, level->label.id)
                         : NULL;
    if (made != NULL) /* by a recipe inside this step */
        return build_adopt(decoder, level, Py_NewRef(made));
    if (level->index > 0 && step == Py_None) /* OP_CONTENTS, which is done */
        return true;
    if (!is_call(step))
        return decode_failure(decoder, level, NULL);
    PyObject **items = PySequence_Fast_ITEMS(step);
    size_t count = (size_t)PyTuple_GET_SIZE(step);
    if (level->index > 0)
        return call_on(level->object, items, count) || decode_failure(decoder, level, NULL);
    made = call(items, count);
    return made != NULL ? build_adopt(decoder, level, made) : decode_failure(decoder, level, items[0]);
}

bool decode_contents(struct decoder *decoder, uint64_t size)
{
    struct level *level = build_top(decoder);
    if (level->op != OP_RECIPE || level->index == 0)
        return reader_damaged(decoder->reader, "a buffer's contents are out of place");
    Py_buffer view;
    if (level->failed || PyObject_GetBuffer(level->object, &view, PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE) < 0)
        return (level->failed || decode_failure(decoder, level, NULL)) &&
               reader_skip_bins(decoder->reader, size);
    bool fits = (uint64_t)view.len == size;
    bool read =
        fits ? scalar_read_into(decoder->reader, view.buf, size) : reader_skip_bins(decoder->reader, size);
    PyBuffer_Release(&view);
    if (read && !fits)
        PyErr_SetString(lost_cannot_save, "its buffer has another size now");
    return read && (fits || decode_failure(decoder, level, NULL));
}

/* What goes wrong here cannot be undone, so it is only named. */
static bool name_failure(struct decoder *decoder, PyObject *root, PyObject *object)
{
    Py_XSETREF(decoder->root, Py_NewRef(root));
    AUTO_DECREF PyObject *placeholder =
        decode_loss(decoder, 0, object != NULL ? (PyObject *)Py_TYPE(object) : NULL);
    return placeholder != NULL;
}

bool decode_settle(struct decoder *decoder)
{
    AUTO_OBJECTS struct buffer tables = buffer_take(&decoder->unsettled);
    for (size_t i = 0; i < ARRAY_COUNT(&tables, PyObject *); i++) {
        PyObject **entry = PySequence_Fast_ITEMS(ARRAY_ITEMS(&tables, PyObject *)[i]);
        if (!hashed_verify(entry[1], entry[2], entry[3]) && !name_failure(decoder, entry[0], entry[1]))
            return false;
    }
    AUTO_OBJECTS struct buffer steps = buffer_take(&decoder->deferred);
    for (size_t i = 0; i < ARRAY_COUNT(&steps, PyObject *); i++) {
        PyObject **entry = PySequence_Fast_ITEMS(ARRAY_ITEMS(&steps, PyObject *)[i]);
        PyObject **step = PySequence_Fast_ITEMS(entry[1]);
        if (!call_on(step[0], step + 1, (size_t)PyTuple_GET_SIZE(entry[1]) - 1) &&
            !name_failure(decoder, entry[0], step[0]))
            return false;
    }
    return true;
}

bool decode_action(struct decoder *decoder, PyObject *name, PyObject *step)
{
    if (!decode_settle(decoder))
        return false;
    guard_heed_warnings();
    Py_XSETREF(decoder->root, Py_NewRef(name));
    PyObject **items = is_call(step) ? PySequence_Fast_ITEMS(step) : NULL;
    AUTO_DECREF PyObject *result =
        items != NULL ? PyObject_Vectorcall(items[0], items + 1, (size_t)PyTuple_GET_SIZE(step) - 1, NULL)
                      : NULL;
    return result != NULL || name_failure(decoder, name, NULL);
}

bool decode_placeholder(struct decoder *decoder, struct level *level, PyObject *reason)
{
    if (!PyUnicode_CheckExact(level->key) || !PyUnicode_CheckExact(reason))
        return reader_damaged(decoder->reader, "a lost value has no reason");
    AUTO_BUFFER struct buffer path = {0};
    preview_path(&path, decoder->root, build_depth(decoder) - 1, step_at, decoder);
    return build_adopt(decoder, level, lost_placeholder(buffer_bytes(&path), level->key, reason));
}

static PyObject *defer(PyObject *Py_UNUSED(module), PyObject *step)
{
    if (decoder_current == NULL || PyTuple_GET_SIZE(step) < 2)
        return PyErr_Format(PyExc_RuntimeError, "only a recipe that is being followed can defer a step");
    AUTO_DECREF PyObject *entry = PyTuple_Pack(2, decoder_current->root, step);
    return entry != NULL && objects_push(&decoder_current->deferred, entry) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *report_unrestored(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *name;
    PyObject *type;
    PyObject *reason;
    if (!PyArg_ParseTuple(arguments, "UUU", &name, &type, &reason))
        return NULL;
    if (decoder_current != NULL) {
        AUTO_BUFFER struct buffer path = {0};
        preview_path(&path, decoder_current->root, build_depth(decoder_current), step_at, decoder_current);
        preview_text(&path, name, FORMAT_LARGE);
        losses_add_value(decoder_current->losses, buffer_bytes(&path), type, reason);
    }
    Py_RETURN_NONE;
}

PyMethodDef decoder_functions[] = {
    {"defer", defer, METH_VARARGS, NULL},
    {"report_unrestored", report_unrestored, METH_VARARGS, NULL},
    {0},
};
