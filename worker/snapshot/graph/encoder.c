#include "worker/snapshot/graph/encoder.h"

#include "worker/snapshot/bridge.h"
#include "worker/snapshot/graph/hashed.h"
#include "worker/snapshot/graph/scalar.h"
#include "worker/snapshot/library/library.h"
#include "worker/snapshot/preview.h"

/* How often an object may turn up among what is needed to make it. Each time it is tried again. */
#define MOST_ATTEMPTS 200
/* Recipes may nest this deep, and far less where each makes up the next. */
#define MOST_RECIPE_WEIGHT 500000
#define TEMPORARY_RECIPE_WEIGHT 1000

enum level_kind {
    LEVEL_SEQUENCE,
    LEVEL_DICT,
    LEVEL_SET,
    LEVEL_QUEUE,
    LEVEL_RECIPE
};

/* A value whose children are being written. */
struct level {
    enum level_kind kind;
    enum path_style style;
    bool temporary;    /* it dies with the recipe that made it, so nothing can lead to it again */
    bool in_pairs;     /* a sequence or queue of keys and values */
    PyObject *object;  /* for a recipe, its steps */
    PyObject *key;     /* of the child being written */
    PyObject *pending; /* a dict's value whose key is being written; a recipe's named object */
    Py_ssize_t position;
    Py_ssize_t left;
    size_t start; /* of a queue; a recipe's weight */
};

/* How an object was met. */
struct meeting {
    bool shared;
    bool temporary;
    enum path_style style; /* for its children, if it is a container */
};

static struct encoder *current;

static size_t depth_of(const struct encoder *encoder)
{
    return ARRAY_COUNT(&encoder->levels, struct level);
}

static struct level *top_of(const struct encoder *encoder)
{
    return &ARRAY_ITEMS(&encoder->levels, struct level)[depth_of(encoder) - 1];
}

static inline bool push(struct encoder *encoder, struct level level)
{
    struct level *added = ARRAY_PUSH(&encoder->levels, struct level);
    if (added == NULL)
        return PyErr_NoMemory() != NULL;
    *added = level;
    Py_XINCREF(level.object);
    return true;
}

static void pop(struct encoder *encoder)
{
    struct level *level = top_of(encoder);
    encoder->levels.size -= sizeof *level;
    if (level->kind == LEVEL_RECIPE)
        encoder->recipe_weight -= level->start;
    while (level->kind == LEVEL_QUEUE && ARRAY_COUNT(&encoder->queue, PyObject *) > level->start) {
        encoder->queue.size -= sizeof(PyObject *);
        Py_DECREF(ARRAY_ITEMS(&encoder->queue, PyObject *)[ARRAY_COUNT(&encoder->queue, PyObject *)]);
    }
    Py_XDECREF(level->key);
    Py_XDECREF(level->pending);
    Py_XDECREF(level->object);
}

static struct path_step step_at(const void *context, size_t depth)
{
    const struct encoder *encoder = context;
    const struct level *level = &ARRAY_ITEMS(&encoder->levels, struct level)[depth];
    bool is_indexed = level->kind == LEVEL_SEQUENCE && !level->in_pairs;
    return (struct path_step){is_indexed || level->key != NULL ? level->style : PATH_SILENT, level->key,
                              level->position - 1};
}

static void report(struct encoder *encoder, PyObject *suffix, PyObject *type, PyObject *reason)
{
    AUTO_BUFFER struct buffer path = {0};
    if (encoder->root != NULL)
        preview_path(&path, encoder->root, depth_of(encoder), step_at, encoder);
    if (suffix != NULL)
        preview_text(&path, suffix, FORMAT_LARGE);
    losses_add_value(encoder->losses, buffer_bytes(&path), type, reason);
}

/* Writes a shared object's id. Sets `*mark`, which is NULL for an object that has none. */
static inline bool introduce(struct encoder *encoder, PyObject *object, struct meeting meeting, enum op op,
                             struct mark **mark)
{
    *mark = NULL;
    if (!meeting.shared)
        return !format_ops[op].is_mutable ||
               identity_note(&encoder->identity, meeting.temporary ? NULL : object);
    *mark = identity_find(&encoder->identity, object);
    if (*mark == NULL && (*mark = identity_name(&encoder->identity, object)) == NULL)
        return false;
    writer_put_marker(encoder->writer, OP_NAME, (*mark)->id);
    return true;
}

static bool put_number(struct writer *writer, PyObject *number)
{
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow != 0)
        return scalar_put_big_int(writer, number);
    writer_put_int(writer, value);
    return true;
}

static inline bool put_bare_scalar(struct writer *writer, PyTypeObject *type, PyObject *object)
{
    if (type == &PyUnicode_Type)
        return scalar_put_text(writer, object);
    if (type == &PyLong_Type)
        return put_number(writer, object);
    if (type == &PyFloat_Type)
        writer_put_float(writer, PyFloat_AS_DOUBLE(object));
    else
        scalar_put_bytes(writer, embed_bytes(object));
    return true;
}

static inline bool is_scalar_type(const PyTypeObject *type)
{
    return type == &PyUnicode_Type || type == &PyLong_Type || type == &PyFloat_Type || type == &PyBytes_Type;
}

static inline bool is_scalar(PyObject *object)
{
    return is_scalar_type(Py_TYPE(object)) || object == Py_None || PyBool_Check(object);
}

/* CPython has only one of each of these, so they need no id. */
static inline bool is_unique(PyObject *scalar)
{
    static uintptr_t small_ints[2];
    if (small_ints[0] == 0) {
        small_ints[0] = (uintptr_t)PyLong_FromLong(-5);
        small_ints[1] = (uintptr_t)PyLong_FromLong(256);
    }
    if (PyUnicode_CheckExact(scalar))
        return PyUnicode_GET_LENGTH(scalar) <= 1 && PyUnicode_KIND(scalar) == PyUnicode_1BYTE_KIND;
    return (uintptr_t)scalar >= small_ints[0] && (uintptr_t)scalar <= small_ints[1];
}

/* Runs no Python, so the caller's borrowed references stay good. */
static inline bool put_scalar(struct encoder *encoder, PyObject *scalar, bool shared)
{
    struct writer *writer = encoder->writer;
    PyTypeObject *type = Py_TYPE(scalar);
    if (!is_scalar_type(type)) {
        writer_put_tag(writer, scalar == Py_None ? TAG_NIL : scalar == Py_True ? TAG_TRUE : TAG_FALSE);
        return true;
    }
    bool interned = type == &PyUnicode_Type && PyUnicode_CHECK_INTERNED(scalar);
    if ((shared || interned) && !is_unique(scalar)) {
        const struct mark *mark = identity_find(&encoder->identity, scalar);
        if (mark != NULL) {
            writer_put_marker(writer, OP_REFERENCE, mark->id);
            return true;
        }
        if ((mark = identity_name(&encoder->identity, scalar)) == NULL)
            return false;
        writer_put_marker(writer, interned ? OP_INTERNED : OP_NAME, mark->id);
    }
    return put_bare_scalar(writer, type, scalar);
}

static enum op op_of_container(const PyTypeObject *type)
{
    return type == &PyDict_Type        ? OP_DICT
           : type == &PyList_Type      ? OP_LIST
           : type == &PyTuple_Type     ? OP_TUPLE
           : type == &PySet_Type       ? OP_SET
           : type == &PyFrozenSet_Type ? OP_FROZENSET
                                       : 0;
}

static inline bool open_container(struct encoder *encoder, enum op op, PyObject *object,
                                  struct meeting meeting)
{
    struct level level = {.style = meeting.style, .temporary = meeting.temporary, .object = object};
    bool is_set = op == OP_SET || op == OP_FROZENSET;
    level.kind = op == OP_DICT ? LEVEL_DICT : is_set ? LEVEL_SET : LEVEL_SEQUENCE;
    level.left = op == OP_DICT ? PyDict_GET_SIZE(object) : is_set ? PySet_GET_SIZE(object) : Py_SIZE(object);
    writer_put_marker(encoder->writer, op, (uint64_t)level.left);
    if (is_set) {
        AUTO_DECREF PyObject *layout = hashed_layout(object);
        if (layout == NULL)
            return false;
        scalar_put_bytes(encoder->writer, embed_bytes(layout));
    }
    return level.left == 0 || push(encoder, level);
}

static bool put_lost(struct encoder *encoder, PyObject *object, struct meeting meeting, PyObject *type,
                     PyObject *reason)
{
    struct mark *mark;
    if (type == NULL || reason == NULL || !introduce(encoder, object, meeting, OP_LOST, &mark))
        return false;
    if (mark != NULL) {
        mark->making = 0;
        AUTO_DECREF PyObject *address = PyLong_FromVoidPtr(object);
        AUTO_DECREF PyObject *loss = address != NULL ? PyTuple_Pack(2, type, reason) : NULL;
        if (loss == NULL || PyDict_SetItem(encoder->lost, address, loss) < 0)
            return false;
    }
    report(encoder, NULL, type, reason);
    writer_put_marker(encoder->writer, OP_LOST, 0);
    return scalar_put_text(encoder->writer, type) && scalar_put_text(encoder->writer, reason);
}

/* Takes the current exception for the reason. */
static bool lose(struct encoder *encoder, PyObject *object, struct meeting meeting)
{
    AUTO_DECREF PyObject *reason = lost_reason("saving it");
    AUTO_DECREF PyObject *type = reason != NULL ? lost_type_name(Py_TYPE(object)) : NULL;
    return put_lost(encoder, object, meeting, type, reason);
}

static bool put_global(struct encoder *encoder, PyObject *object, struct meeting meeting)
{
    AUTO_DECREF PyObject *path = library_path(object);
    struct mark *mark;
    if (path == NULL || !introduce(encoder, object, meeting, OP_GLOBAL, &mark))
        return false;
    writer_put_marker(encoder->writer, OP_GLOBAL, (uint64_t)PyTuple_GET_SIZE(path));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(path); i++)
        if (!scalar_put_text(encoder->writer, PyTuple_GET_ITEM(path, i)))
            return false;
    return !PyModule_Check(object) || PyList_Append(encoder->packages, PyTuple_GET_ITEM(path, 0)) == 0;
}

/* As OP_CONTENTS, or as the bytes or bytearray that a PickleBuffer becomes. */
static bool put_buffer(struct encoder *encoder, PyObject *object, struct meeting meeting, bool is_step)
{
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_ANY_CONTIGUOUS) < 0)
        return lose(encoder, object, meeting);
    enum op op = is_step ? OP_CONTENTS : view.readonly ? OP_BYTES : OP_BYTEARRAY;
    struct mark *mark;
    bool introduced = introduce(encoder, object, meeting, op, &mark);
    if (introduced)
        scalar_put_blob(encoder->writer, op, bytes_of(view.buf, (size_t)view.len));
    PyBuffer_Release(&view);
    return introduced;
}

static bool open_recipe(struct encoder *encoder, PyObject *object, struct meeting meeting, PyObject *steps)
{
    struct mark *mark;
    if (!introduce(encoder, object, meeting, OP_RECIPE, &mark))
        return false;
    if (mark != NULL)
        mark->making++;
    size_t weight = meeting.temporary ? TEMPORARY_RECIPE_WEIGHT : 1;
    writer_put_marker(encoder->writer, OP_RECIPE, (uint64_t)PyTuple_GET_SIZE(steps));
    if (!push(encoder, (struct level){.kind = LEVEL_RECIPE, .object = steps, .start = weight}))
        return false;
    top_of(encoder)->pending = mark != NULL ? Py_NewRef(object) : NULL;
    encoder->recipe_weight += weight;
    return !PyType_Check(object) || !fields_is_python_class((PyTypeObject *)object) ||
           table_set(&encoder->namespaces, (uintptr_t)((PyTypeObject *)object)->tp_dict, (uintptr_t)object) ||
           PyErr_NoMemory() != NULL;
}

static bool put_by_recipe(struct encoder *encoder, PyObject *object, struct meeting meeting,
                          struct plan *plan)
{
    if (encoder->recipe_weight > MOST_RECIPE_WEIGHT && plan->rule != NULL && plan->refusal == NULL &&
        (plan->refusal = PyUnicode_FromString("its reducer makes new objects without end")) == NULL)
        return false;
    /* A weak reference may lead back to it while it is being made. */
    Py_ssize_t weak_list = Py_TYPE(object)->tp_weaklistoffset;
    meeting.shared |= weak_list != 0 && *(PyObject **)(void *)((char *)object + weak_list) != NULL;
    AUTO_DECREF PyObject *kept = Py_NewRef(object);
    AUTO_DECREF PyObject *steps = plan_recipe(plan, kept);
    if (steps != NULL && identity_find(&encoder->identity, kept) != NULL)
        Py_SETREF(steps, plan_second_attempt(steps));
    return steps != NULL ? open_recipe(encoder, kept, meeting, steps) : lose(encoder, kept, meeting);
}

/* Opens a level for what the queue has gained since it held `start` objects. */
static bool open_queue(struct encoder *encoder, size_t start, struct meeting meeting, bool in_pairs)
{
    Py_ssize_t count = (Py_ssize_t)(ARRAY_COUNT(&encoder->queue, PyObject *) - start);
    return count == 0 || push(encoder, (struct level){.kind = LEVEL_QUEUE,
                                                      .style = meeting.style,
                                                      .temporary = meeting.temporary,
                                                      .in_pairs = in_pairs,
                                                      .left = count,
                                                      .start = start});
}

/* The built-in value that an instance of a subclass is. `ordered` is an OrderedDict's members. */
static bool put_base_value(struct encoder *encoder, PyObject *object, struct meeting meeting,
                           PyTypeObject *base, PyObject *ordered)
{
    if (is_scalar_type(base))
        return put_bare_scalar(encoder->writer, base, object);
    enum op op = PyDict_Check(object) ? OP_DICT : op_of_container(base);
    meeting.style = PATH_ITEM;
    if (format_ops[op].is_mutable && !identity_note(&encoder->identity, NULL))
        return false;
    if (ordered == NULL)
        return open_container(encoder, op, object, meeting);
    writer_put_marker(encoder->writer, OP_DICT, (uint64_t)PyList_GET_SIZE(ordered) / 2);
    size_t start = ARRAY_COUNT(&encoder->queue, PyObject *);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(ordered); i++)
        if (!objects_push(&encoder->queue, PyList_GET_ITEM(ordered, i)))
            return false;
    return open_queue(encoder, start, meeting, true);
}

static bool put_by_fields(struct encoder *encoder, PyObject *object, struct meeting meeting,
                          PyTypeObject *base)
{
    size_t start = ARRAY_COUNT(&encoder->queue, PyObject *);
    const struct mark *class_mark = identity_find(&encoder->identity, (PyObject *)Py_TYPE(object));
    /* The class goes first and apart, as it may hold this very instance. */
    if (class_mark == NULL || class_mark->making > 0) {
        writer_put_marker(encoder->writer, OP_AFTER, 0);
        return objects_push(&encoder->queue, (PyObject *)Py_TYPE(object)) &&
               objects_push(&encoder->queue, object) && open_queue(encoder, start, meeting, false);
    }
    uint32_t class_id = class_mark->id;
    bool is_derived = base != &PyBaseObject_Type &&
                      (is_scalar_type(base) || op_of_container(base) != 0 || PyDict_Check(object));
    bool is_ordered = is_derived && PyODict_Check(object);
    AUTO_DECREF PyObject *ordered = is_ordered ? hashed_members(object) : NULL;
    if (is_ordered && ordered == NULL)
        return lose(encoder, object, meeting);
    enum op op = is_derived ? OP_DERIVED : OP_INSTANCE;
    struct mark *mark;
    if (!introduce(encoder, object, meeting, op, &mark) || !fields_collect(object, &encoder->queue))
        return false;
    writer_put_marker(encoder->writer, op, (ARRAY_COUNT(&encoder->queue, PyObject *) - start) / 2);
    writer_put_marker(encoder->writer, OP_REFERENCE, class_id);
    meeting.style = PATH_ATTRIBUTE;
    return open_queue(encoder, start, meeting, true) &&
           (!is_derived || put_base_value(encoder, object, meeting, base, ordered));
}

static bool put_by_plan(struct encoder *encoder, PyObject *object, struct meeting meeting, bool is_owned)
{
    PyTypeObject *type = Py_TYPE(object);
    if (is_owned && (PyType_Check(object) || PyCFunction_Check(object) || op_of_container(type) != 0))
        return put_global(encoder, object, meeting);
    struct plan *plan = plans_find(&encoder->plans, type);
    if (plan == NULL)
        return false;
    if (is_owned && !plan->covers_owned)
        return put_global(encoder, object, meeting);
    if (plan->native != NULL || plan->rule != NULL || plan->refusal != NULL)
        return put_by_recipe(encoder, object, meeting, plan);
    return put_by_fields(encoder, object, meeting, plan->base);
}

static inline bool put_new(struct encoder *encoder, PyObject *object, struct meeting meeting)
{
    PyTypeObject *type = Py_TYPE(object);
    enum op op = op_of_container(type);
    struct mark *mark;
    if (op != 0)
        return introduce(encoder, object, meeting, op, &mark) && open_container(encoder, op, object, meeting);
    if (type == &PyByteArray_Type || type == &PyPickleBuffer_Type)
        return put_buffer(encoder, object, meeting, false);
    if (type == &lost_placeholder_type)
        return put_lost(encoder, object, meeting, ((struct placeholder *)object)->type,
                        ((struct placeholder *)object)->reason);
    return put_by_plan(encoder, object, meeting, false);
}

static bool put_shared(struct encoder *encoder, PyObject *object, struct meeting meeting)
{
    const struct mark *mark = identity_find(&encoder->identity, object);
    if (object == encoder->home || (mark != NULL && mark->making == 0)) {
        writer_put_marker(encoder->writer, mark != NULL ? OP_REFERENCE : OP_HOME,
                          mark != NULL ? mark->id : 0);
        return true;
    }
    if (mark != NULL && mark->making == MOST_ATTEMPTS) {
        PyErr_SetString(lost_cannot_save, "it is one of the things that are needed to make it");
        return lose(encoder, object, meeting);
    }
    int64_t position;
    if (!identity_trace(&encoder->identity, object, &position))
        return false;
    if (position >= 0) {
        writer_put_marker(encoder->writer, OP_EARLIER, (uint64_t)position);
        return true;
    }
    if (library_owns(object))
        return put_by_plan(encoder, object, meeting, true);
    PyObject *class =
        PyDict_CheckExact(object) ? (PyObject *)table_get(&encoder->namespaces, (uintptr_t)object) : NULL;
    if (class == NULL)
        return put_new(encoder, object, meeting);
    AUTO_DECREF PyObject *steps = Py_BuildValue("((OO))", NATIVE("class_namespace"), class);
    return steps != NULL && open_recipe(encoder, object, meeting, steps);
}

/* `holders` is how many references the child has if its parent is the only one to lead to it. */
static inline bool put_child(struct encoder *encoder, const struct level *parent, PyObject *child,
                             Py_ssize_t holders)
{
    bool shared = Py_REFCNT(child) > holders;
    if (is_scalar(child))
        return put_scalar(encoder, child, shared);
    /* What a recipe passes to a step, and an instance's own dict, read best as attributes. */
    bool is_namespace =
        parent->key == Py_None ? parent->style == PATH_ATTRIBUTE : parent->style == PATH_SILENT;
    struct meeting meeting = {
        .shared = shared,
        .temporary = parent->temporary && !shared,
        .style = is_namespace && PyDict_CheckExact(child) ? PATH_ATTRIBUTE : PATH_ITEM,
    };
    return shared ? put_shared(encoder, child, meeting) : put_new(encoder, child, meeting);
}

/* A reducer or a thread may have shortened the container since its size was written. */
static bool close_level(struct encoder *encoder, const struct level *level)
{
    if (level->left > 0)
        writer_put_marker(encoder->writer, OP_STOP, 0);
    pop(encoder);
    return true;
}

/* Each of these writes children until one is not a scalar, which may move the levels. */
static bool continue_sequence(struct encoder *encoder, struct level *level)
{
    while (level->left > 0 && level->position < Py_SIZE(level->object)) {
        PyObject *item = PySequence_Fast_ITEMS(level->object)[level->position++];
        level->left--;
        if (!is_scalar(item))
            return put_child(encoder, level, item, 1);
        if (!put_scalar(encoder, item, Py_REFCNT(item) > 1))
            return false;
    }
    return close_level(encoder, level);
}

static bool continue_dict(struct encoder *encoder, struct level *level)
{
    if (level->pending != NULL) {
        AUTO_DECREF PyObject *value = take_pointer((void *)&level->pending);
        return put_child(encoder, level, value, 2);
    }
    PyObject *key;
    PyObject *value;
    while (level->left > 0 && PyDict_Next(level->object, &level->position, &key, &value)) {
        level->left--;
        if (!is_scalar(key)) {
            level->pending = Py_NewRef(value);
            Py_XSETREF(level->key, Py_NewRef(key));
            return put_child(encoder, level, key, 2);
        }
        if (!put_scalar(encoder, key, Py_REFCNT(key) > 1))
            return false;
        if (!is_scalar(value)) {
            Py_XSETREF(level->key, Py_NewRef(key));
            return put_child(encoder, level, value, 1);
        }
        if (!put_scalar(encoder, value, Py_REFCNT(value) > 1))
            return false;
    }
    return close_level(encoder, level);
}

static bool continue_set(struct encoder *encoder, struct level *level)
{
    PyObject *member = level->left > 0 ? fields_next_member(level->object, &level->position) : NULL;
    if (member == NULL)
        return close_level(encoder, level);
    level->left--;
    return put_child(encoder, level, member, 1);
}

static bool continue_queue(struct encoder *encoder, struct level *level)
{
    while (level->left > 0) {
        PyObject **item = ARRAY_ITEMS(&encoder->queue, PyObject *) + level->start + level->position++;
        level->left--;
        if (!is_scalar(*item)) {
            bool is_value = level->in_pairs && level->position % 2 == 0;
            Py_XSETREF(level->key, is_value ? Py_NewRef(item[-1]) : NULL);
            return put_child(encoder, level, *item, 2);
        }
        if (!put_scalar(encoder, *item, Py_REFCNT(*item) > 2))
            return false;
    }
    return close_level(encoder, level);
}

static bool open_step(struct encoder *encoder, PyObject *step)
{
    struct meeting meeting = {.temporary = true, .style = PATH_SILENT};
    return PyTuple_CheckExact(step) ? open_container(encoder, OP_TUPLE, step, meeting)
                                    : put_buffer(encoder, step, meeting, true);
}

/* If the first step led back to the object, an inner recipe has made and filled it, and this one ends. */
static bool continue_recipe(struct encoder *encoder, struct level *level)
{
    level->left = PyTuple_GET_SIZE(level->object) - level->position;
    if (level->position == 1 && level->pending != NULL) {
        struct mark *mark = identity_find(&encoder->identity, level->pending);
        if (mark->making == 0)
            return close_level(encoder, level);
        mark->making = 0;
    }
    if (level->left == 0)
        return close_level(encoder, level);
    return open_step(encoder, PyTuple_GET_ITEM(level->object, level->position++));
}

static bool finish_levels(struct encoder *encoder)
{
    static bool (*const continuations[])(struct encoder *, struct level *) = {
        [LEVEL_SEQUENCE] = continue_sequence, [LEVEL_DICT] = continue_dict,     [LEVEL_SET] = continue_set,
        [LEVEL_QUEUE] = continue_queue,       [LEVEL_RECIPE] = continue_recipe,
    };
    while (encoder->levels.size > 0 && !encoder->writer->failed) {
        struct level *level = top_of(encoder);
        if (!continuations[level->kind](encoder, level))
            return false;
    }
    encoder->root = NULL;
    return !encoder->writer->failed;
}

/* A variable is named in the list even if its value was lost under another path. */
static bool report_alias(struct encoder *encoder, PyObject *value)
{
    AUTO_DECREF PyObject *address = PyLong_FromVoidPtr(value);
    PyObject *loss = address != NULL ? PyDict_GetItemWithError(encoder->lost, address) : NULL;
    if (loss != NULL)
        report(encoder, NULL, PyTuple_GET_ITEM(loss, 0), PyTuple_GET_ITEM(loss, 1));
    return !PyErr_Occurred();
}

bool encoder_put_variable(struct encoder *encoder, PyObject *name, PyObject *value)
{
    const struct level namespace = {.style = PATH_ITEM};
    encoder->root = name;
    if (!put_child(encoder, &namespace, name, 1) || !finish_levels(encoder))
        return false;
    encoder->root = name;
    return (PyDict_GET_SIZE(encoder->lost) == 0 || report_alias(encoder, value)) &&
           put_child(encoder, &namespace, value, 2) && finish_levels(encoder);
}

bool encoder_put_actions(struct encoder *encoder, PyObject *actions)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(actions); i++) {
        PyObject *call;
        if (!PyArg_ParseTuple(PyList_GET_ITEM(actions, i), "UO!", &encoder->root, &PyTuple_Type, &call))
            return false;
        writer_put_marker(encoder->writer, OP_ACTION, 0);
        if (!scalar_put_text(encoder->writer, encoder->root) || !open_step(encoder, call) ||
            !finish_levels(encoder))
            return false;
    }
    return true;
}

bool encoder_begin(struct encoder *encoder, struct writer *writer, struct losses *losses, PyObject *home)
{
    *encoder = (struct encoder){.writer = writer, .losses = losses, .home = home};
    identity_begin(&encoder->identity);
    current = encoder;
    encoder->lost = PyDict_New();
    encoder->packages = PyList_New(0);
    return encoder->lost != NULL && encoder->packages != NULL;
}

void encoder_end(struct encoder *encoder)
{
    current = NULL;
    while (encoder->levels.size > 0)
        pop(encoder);
    buffer_free(&encoder->levels);
    objects_free(&encoder->queue);
    table_free(&encoder->namespaces);
    Py_XDECREF(encoder->lost);
    Py_XDECREF(encoder->packages);
    plans_free(&encoder->plans);
    identity_end(&encoder->identity);
}

static PyObject *report_unsaved(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *name;
    PyObject *type;
    PyObject *reason;
    if (!PyArg_ParseTuple(arguments, "UUU", &name, &type, &reason))
        return NULL;
    if (current != NULL)
        report(current, name, type, reason);
    return PyBool_FromLong(current != NULL);
}

static PyObject *is_saved(PyObject *Py_UNUSED(module), PyObject *object)
{
    return PyBool_FromLong(current != NULL && identity_find(&current->identity, object) != NULL);
}

PyMethodDef encoder_functions[] = {
    {"is_saved", is_saved, METH_O, NULL},
    {"report_unsaved", report_unsaved, METH_VARARGS, NULL},
    {0},
};
