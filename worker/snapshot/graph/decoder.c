#include "worker/snapshot/graph/decoder.h"

#include "worker/snapshot/bridge.h"
#include "worker/snapshot/graph/hashed.h"
#include "worker/snapshot/graph/identity.h"
#include "worker/snapshot/graph/scalar.h"
#include "worker/snapshot/guard.h"
#include "worker/snapshot/library/library.h"
#include "worker/snapshot/preview.h"

#define NO_ID UINT64_MAX
#define IDS_IN_PAGE 512
/* A count is only a claim, so room beyond this is taken as items arrive. */
#define MOST_RESERVED_ITEMS (16 * MIB)

/* Where a value is kept for later references. */
struct label {
    uint64_t id;
    size_t position; /* in the trail, plus 1 */
    bool interned;
};

/* A value whose children are being read. */
struct level {
    enum op op;
    bool failed; /* `object` is a placeholder, and further children are dropped */
    bool is_ordered;
    bool is_unsettled;
    uint64_t index, count;
    PyObject *object;
    PyObject *key;     /* or whichever earlier child is still needed */
    PyObject *members; /* a list that waits to be hashed; an instance's class */
    struct label label;
};

struct decoder {
    struct reader *reader;
    struct losses *losses;
    PyObject *home;
    struct buffer levels;
    struct buffer pages;     /* each of IDS_IN_PAGE objects, or NULL */
    struct buffer trail;     /* of objects */
    struct buffer unsettled; /* of (root, table, members, layout) */
    struct buffer deferred;  /* of (root, (object, function, *arguments)) */
    PyObject *gap;           /* stands in an unfinished tuple, and cannot be hashed */
    PyObject *root;
    size_t open_recipes;
};

static struct decoder *current;

static size_t depth_of(const struct decoder *decoder)
{
    return ARRAY_COUNT(&decoder->levels, struct level);
}

static struct level *top_of(const struct decoder *decoder)
{
    return &ARRAY_ITEMS(&decoder->levels, struct level)[depth_of(decoder) - 1];
}

static inline PyObject *find_id(const struct decoder *decoder, uint64_t id)
{
    if (id / IDS_IN_PAGE >= ARRAY_COUNT(&decoder->pages, PyObject **))
        return NULL;
    PyObject **page = ARRAY_ITEMS(&decoder->pages, PyObject **)[id / IDS_IN_PAGE];
    return page != NULL ? page[id % IDS_IN_PAGE] : NULL;
}

static bool keep_under_id(struct decoder *decoder, uint64_t id, PyObject *object)
{
    while (id / IDS_IN_PAGE >= ARRAY_COUNT(&decoder->pages, PyObject **)) {
        PyObject ***added = ARRAY_PUSH(&decoder->pages, PyObject **);
        if (added == NULL)
            return PyErr_NoMemory() != NULL;
        *added = NULL;
    }
    PyObject ***page = &ARRAY_ITEMS(&decoder->pages, PyObject **)[id / IDS_IN_PAGE];
    if (*page == NULL && (*page = (PyObject **)calloc(IDS_IN_PAGE, sizeof **page)) == NULL)
        return PyErr_NoMemory() != NULL;
    Py_XSETREF((*page)[id % IDS_IN_PAGE], Py_NewRef(object));
    return true;
}

static inline bool keep(struct decoder *decoder, struct label label, PyObject *object)
{
    if (label.position > 0)
        Py_XSETREF(ARRAY_ITEMS(&decoder->trail, PyObject *)[label.position - 1], Py_NewRef(object));
    return label.id == NO_ID || keep_under_id(decoder, label.id, object);
}

/* Takes `object`, which may be NULL for a failure. */
static inline bool settle_on(struct decoder *decoder, struct level *level, PyObject *object)
{
    Py_XSETREF(level->object, object);
    return object != NULL && keep(decoder, level->label, object);
}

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

/* Takes the current exception, and names the value at `depth` in the list. Returns a placeholder for it. */
static PyObject *lose(struct decoder *decoder, size_t depth, PyObject *sample)
{
    AUTO_DECREF PyObject *reason = lost_reason("restoring it");
    AUTO_DECREF PyObject *type = sample == NULL || !PyType_Check(sample)
                                     ? PyUnicode_FromString("object")
                                     : lost_type_name((PyTypeObject *)sample);
    if (reason == NULL || type == NULL)
        return NULL;
    AUTO_BUFFER struct buffer path = {0};
    preview_path(&path, decoder->root, depth, step_at, decoder);
    losses_add_value(decoder->losses, buffer_bytes(&path), type, reason);
    return lost_placeholder(buffer_bytes(&path), type, reason);
}

/* The innermost value becomes a placeholder. `class` is its class, if that is known. */
static bool fail(struct decoder *decoder, struct level *level, PyObject *class)
{
    level->failed = true;
    if (level->object != NULL)
        class = (PyObject *)Py_TYPE(level->object);
    return settle_on(decoder, level, lose(decoder, depth_of(decoder) - 1, class));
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

static PyObject *new_tuple(struct decoder *decoder, Py_ssize_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple != NULL && i < count; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(decoder->gap));
    return tuple;
}

static PyObject *new_container(struct decoder *decoder, enum op op, Py_ssize_t count)
{
    if (op == OP_DICT)
        return PyDict_New();
    if (op == OP_TUPLE)
        return new_tuple(decoder, count);
    if (op != OP_LIST)
        return op == OP_SET ? PySet_New(NULL) : PyFrozenSet_New(NULL);
    PyObject *list = PyList_New(count < (Py_ssize_t)MOST_RESERVED_ITEMS ? count : 0);
    if (list != NULL)
        Py_SET_SIZE(list, 0);
    return list;
}

/* The container that an instance of a subclass is, is that instance. `*container` is a plain one. */
static bool derive(struct decoder *decoder, struct level *instance, PyObject **container)
{
    PyObject *class = instance->members;
    AUTO_DECREF PyObject *made =
        new_instance(class, PyTuple_Check(*container) ? PyTuple_Pack(1, *container) : PyTuple_New(0));
    if (made != NULL && !PyObject_TypeCheck(made, Py_TYPE(*container))) {
        Py_CLEAR(made);
        PyErr_SetString(lost_cannot_save, "its class has another base now");
    }
    if (made == NULL)
        return fail(decoder, instance, class);
    Py_SETREF(*container, Py_NewRef(made));
    return settle_on(decoder, instance, Py_NewRef(made));
}

static bool open_level(struct decoder *decoder, enum op op, uint64_t number, struct label label)
{
    struct level level = {
        .op = op, .count = format_ops[op].fixed + format_ops[op].each * number, .label = label};
    if (number > UINT32_MAX || (level.count == 0 && (op == OP_RECIPE || op == OP_GLOBAL)))
        return reader_damaged(decoder->reader, "a count is wrong");
    if ((decoder->levels.size == 0) != (op == OP_VARIABLES || op == OP_ACTION))
        return reader_damaged(decoder->reader, "a root is out of place");
    AUTO_DECREF PyObject *container = NULL;
    if (op <= OP_FROZENSET) {
        struct level *parent = top_of(decoder);
        bool is_base_value = parent->op == OP_DERIVED && parent->index == 1 && !parent->failed;
        if ((container = new_container(decoder, op, (Py_ssize_t)number)) == NULL ||
            (is_base_value && !derive(decoder, parent, &container)) || !keep(decoder, label, container))
            return false;
        level.is_ordered = is_base_value && PyODict_Check(container);
    }
    struct level *added = ARRAY_PUSH(&decoder->levels, struct level);
    if (added == NULL)
        return PyErr_NoMemory() != NULL;
    *added = level;
    added->object = take_pointer((void *)&container);
    decoder->open_recipes += op == OP_RECIPE;
    if (op == OP_VARIABLES)
        PyDict_Clear(decoder->home);
    bool collects = op == OP_SET || op == OP_FROZENSET || op == OP_GLOBAL;
    return !collects || (added->members = PyList_New(0)) != NULL;
}

static bool add_pair(struct decoder *decoder, struct level *level, PyObject *value)
{
    AUTO_DECREF PyObject *key = take_pointer((void *)&level->key);
    if (level->members == NULL &&
        (PyUnicode_CheckExact(key) || hashed_is_settled(key, decoder->open_recipes == 0)))
        return (level->is_ordered ? PyODict_SetItem : PyDict_SetItem)(level->object, key, value) == 0;
    level->is_unsettled = true;
    return (level->members != NULL || (level->members = hashed_members(level->object)) != NULL) &&
           PyList_Append(level->members, key) == 0 && PyList_Append(level->members, value) == 0;
}

static bool add_to_instance(struct decoder *decoder, struct level *level, PyObject *child)
{
    uint64_t first_field = format_ops[level->op].fixed;
    if (level->index == 0)
        level->members = Py_NewRef(child);
    if (level->index + 1 == first_field && level->object == NULL) {
        PyObject *made =
            new_instance(level->members, level->op == OP_DERIVED ? PyTuple_Pack(1, child) : PyTuple_New(0));
        return made != NULL ? settle_on(decoder, level, made) : fail(decoder, level, level->members);
    }
    if (level->index < first_field)
        return true;
    if (level->key == NULL) {
        level->key = Py_NewRef(child);
        return true;
    }
    AUTO_DECREF PyObject *key = take_pointer((void *)&level->key);
    return fields_set(level->object, key, child) || fail(decoder, level, NULL);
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
    AUTO_FREE PyObject **items = (PyObject **)malloc((count + 1) * sizeof *items);
    if (items == NULL)
        return PyErr_NoMemory() != NULL;
    memcpy((void *)(items + 1), (const void *)step, count * sizeof *items);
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

static bool take_step(struct decoder *decoder, struct level *level, PyObject *step)
{
    PyObject *made = level->index == 0 && level->label.id != NO_ID ? find_id(decoder, level->label.id) : NULL;
    if (made != NULL) /* by a recipe inside this step */
        return settle_on(decoder, level, Py_NewRef(made));
    if (level->index > 0 && step == Py_None) /* OP_CONTENTS, which is done */
        return true;
    if (!is_call(step))
        return fail(decoder, level, NULL);
    PyObject **items = PySequence_Fast_ITEMS(step);
    size_t count = (size_t)PyTuple_GET_SIZE(step);
    if (level->index > 0)
        return call_on(level->object, items, count) || fail(decoder, level, NULL);
    made = call(items, count);
    return made != NULL ? settle_on(decoder, level, made) : fail(decoder, level, items[0]);
}

static bool read_contents(struct decoder *decoder, uint64_t size)
{
    struct level *level = top_of(decoder);
    if (level->op != OP_RECIPE || level->index == 0)
        return reader_damaged(decoder->reader, "a buffer's contents are out of place");
    Py_buffer view;
    if (level->failed || PyObject_GetBuffer(level->object, &view, PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE) < 0)
        return (level->failed || fail(decoder, level, NULL)) && reader_skip_bins(decoder->reader, size);
    bool fits = (uint64_t)view.len == size;
    bool read =
        fits ? scalar_read_into(decoder->reader, view.buf, size) : reader_skip_bins(decoder->reader, size);
    PyBuffer_Release(&view);
    if (read && !fits)
        PyErr_SetString(lost_cannot_save, "its buffer has another size now");
    return read && (fits || fail(decoder, level, NULL));
}

/* What goes wrong here cannot be undone, so it is only named. */
static bool name_failure(struct decoder *decoder, PyObject *root, PyObject *object)
{
    Py_XSETREF(decoder->root, Py_NewRef(root));
    AUTO_DECREF PyObject *placeholder = lose(decoder, 0, object != NULL ? (PyObject *)Py_TYPE(object) : NULL);
    return placeholder != NULL;
}

/* Now that all before is whole, checks the tables that waited for it, and then takes the steps that did. */
static bool settle(struct decoder *decoder)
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

/* An action may import, which takes as long as it takes, or may set the warning filters. */
static bool act(struct decoder *decoder, PyObject *name, PyObject *step)
{
    if (!settle(decoder))
        return false;
    guard_heed_warnings();
    Py_XSETREF(decoder->root, Py_NewRef(name));
    PyObject **items = is_call(step) ? PySequence_Fast_ITEMS(step) : NULL;
    AUTO_DECREF PyObject *result =
        items != NULL ? PyObject_Vectorcall(items[0], items + 1, (size_t)PyTuple_GET_SIZE(step) - 1, NULL)
                      : NULL;
    return result != NULL || name_failure(decoder, name, NULL);
}

static bool make_placeholder(struct decoder *decoder, struct level *level, PyObject *reason)
{
    if (!PyUnicode_CheckExact(level->key) || !PyUnicode_CheckExact(reason))
        return reader_damaged(decoder->reader, "a lost value has no reason");
    AUTO_BUFFER struct buffer path = {0};
    preview_path(&path, decoder->root, depth_of(decoder) - 1, step_at, decoder);
    return settle_on(decoder, level, lost_placeholder(buffer_bytes(&path), level->key, reason));
}

/* For the operations whose children come in twos. */
static bool add_second(struct decoder *decoder, struct level *level, PyObject *child)
{
    switch (level->op) {
    case OP_DICT:
        return add_pair(decoder, level, child);
    case OP_LOST:
        return make_placeholder(decoder, level, child);
    case OP_AFTER:
        return settle_on(decoder, level, Py_NewRef(child));
    default: {
        AUTO_DECREF PyObject *name = take_pointer((void *)&level->key);
        return level->op == OP_ACTION ? act(decoder, name, child)
                                      : PyDict_SetItem(decoder->home, name, child) == 0;
    }
    }
}

static inline bool add_child(struct decoder *decoder, struct level *level, PyObject *child)
{
    if (level->failed)
        return true;
    switch (level->op) {
    case OP_LIST:
        return PyList_Append(level->object, child) == 0;
    case OP_TUPLE:
        Py_SETREF(((PyTupleObject *)level->object)->ob_item[level->index], Py_NewRef(child));
        return true;
    case OP_INSTANCE:
    case OP_DERIVED:
        return add_to_instance(decoder, level, child);
    case OP_RECIPE:
        return take_step(decoder, level, child);
    case OP_GLOBAL:
        return PyList_Append(level->members, child) == 0;
    case OP_SET:
    case OP_FROZENSET:
        if (level->key == NULL)
            break;
        level->is_unsettled |= !hashed_is_settled(child, decoder->open_recipes == 0);
        return PyList_Append(level->members, child) == 0;
    default:
        if (level->key != NULL)
            return add_second(decoder, level, child);
    }
    level->key = Py_NewRef(child);
    if (level->op == OP_VARIABLES || level->op == OP_ACTION)
        Py_XSETREF(decoder->root, Py_NewRef(child));
    return true;
}

static bool finish_table(struct decoder *decoder, const struct level *level)
{
    PyObject *layout = level->op != OP_DICT && level->key != NULL ? level->key : Py_None;
    bool filled = hashed_fill(level->object, level->members, layout);
    if (!level->is_unsettled)
        return filled;
    PyErr_Clear();
    AUTO_DECREF PyObject *entry = PyTuple_Pack(4, decoder->root, level->object, level->members, layout);
    return entry != NULL && objects_push(&decoder->unsettled, entry);
}

static bool finish_level(struct decoder *decoder, struct level *level)
{
    if (level->members != NULL && level->op <= OP_FROZENSET)
        return finish_table(decoder, level);
    if (level->op == OP_GLOBAL) {
        AUTO_DECREF PyObject *path = PyList_AsTuple(level->members);
        PyObject *found = path != NULL ? library_lookup(path) : NULL;
        return found != NULL ? settle_on(decoder, level, found) : fail(decoder, level, NULL);
    }
    return level->object != NULL || depth_of(decoder) == 1 ||
           reader_damaged(decoder->reader, "a value is cut short");
}

/* Returns the level's object. */
static inline PyObject *pop(struct decoder *decoder)
{
    struct level *level = top_of(decoder);
    decoder->levels.size -= sizeof *level;
    decoder->open_recipes -= level->op == OP_RECIPE;
    Py_XDECREF(level->key);
    Py_XDECREF(level->members);
    return level->object;
}

/* Takes `value`, if there is one, for the innermost level's next child, and closes each level that is full.
 */
static inline bool deliver(struct decoder *decoder, PyObject *value)
{
    while (decoder->levels.size > 0) {
        struct level *level = top_of(decoder);
        if (value != NULL) {
            bool added = add_child(decoder, level, value);
            Py_DECREF(value);
            if (!added)
                return false;
            level->index++;
        }
        if (level->index < level->count)
            return true;
        if (!finish_level(decoder, level))
            return false;
        value = pop(decoder);
    }
    return true;
}

static PyObject *find_earlier(struct decoder *decoder, uint64_t position)
{
    if (position >= ARRAY_COUNT(&decoder->trail, PyObject *))
        return NULL;
    PyObject *found = ARRAY_ITEMS(&decoder->trail, PyObject *)[position];
    if (found != NULL)
        return Py_NewRef(found);
    PyErr_SetString(lost_cannot_save, "it is one of the things that are needed to make it");
    return lose(decoder, depth_of(decoder), NULL);
}

/* A value that has no children: a new reference, or NULL. */
static inline PyObject *read_leaf(struct decoder *decoder, const struct token *token)
{
    uint64_t number = token->value.unsigned_integer;
    if (token->value.type != WIRE_EXT)
        return scalar_of_token(decoder->reader, &token->value);
    if (token->op == OP_CONTENTS)
        return read_contents(decoder, number) ? Py_NewRef(Py_None) : NULL;
    if (format_is_blob(token->op))
        return scalar_read_blob(decoder->reader, token->op, number);
    PyObject *found = token->op == OP_REFERENCE ? Py_XNewRef(find_id(decoder, number))
                      : token->op == OP_HOME    ? Py_NewRef(decoder->home)
                      : token->op == OP_EARLIER ? find_earlier(decoder, number)
                                                : NULL;
    if (found == NULL)
        reader_damaged(decoder->reader, "an item means nothing");
    return found;
}

static inline bool read_value(struct decoder *decoder)
{
    struct token token;
    struct label label = {.id = NO_ID};
    if (!reader_token(decoder->reader, &token))
        return false;
    if (token.op == OP_NAME || token.op == OP_INTERNED) {
        label = (struct label){.id = token.value.unsigned_integer, .interned = token.op == OP_INTERNED};
        if (label.id > FORMAT_MAX_ID)
            return reader_damaged(decoder->reader, "an id is wrong");
        if (!reader_token(decoder->reader, &token))
            return false;
    }
    struct op_shape shape = format_ops[token.op < OP_COUNT ? token.op : 0];
    if (shape.is_mutable && label.id == NO_ID) {
        if (!objects_push(&decoder->trail, NULL))
            return false;
        label.position = ARRAY_COUNT(&decoder->trail, PyObject *);
    }
    if (shape.opens)
        return open_level(decoder, token.op, token.value.unsigned_integer, label) && deliver(decoder, NULL);
    if (decoder->levels.size == 0)
        return reader_damaged(decoder->reader, "a root is out of place");
    if (token.op == OP_STOP) {
        top_of(decoder)->count = top_of(decoder)->index;
        return deliver(decoder, NULL);
    }
    PyObject *value = read_leaf(decoder, &token);
    if (value != NULL && label.interned && PyUnicode_CheckExact(value))
        PyUnicode_InternInPlace(&value);
    if (value != NULL && !keep(decoder, label, value))
        Py_CLEAR(value);
    return value != NULL && deliver(decoder, value);
}

static bool read_roots(struct decoder *decoder, enum record_kind section)
{
    for (bool more; reader_more(decoder->reader, section, &more);) {
        if (!more)
            return true;
        do {
            if (!read_value(decoder))
                return false;
        } while (decoder->levels.size > 0);
    }
    return false;
}

/* The next save then gives each object the id that it has here, and so the same bytes. */
static void release_ids(struct decoder *decoder)
{
    for (size_t i = 0; i < ARRAY_COUNT(&decoder->pages, PyObject **); i++) {
        PyObject **page = ARRAY_ITEMS(&decoder->pages, PyObject **)[i];
        for (size_t j = 0; page != NULL && j < IDS_IN_PAGE; j++) {
            if (page[j] != NULL)
                identity_adopt(page[j], (uint32_t)(i * IDS_IN_PAGE + j));
            Py_XDECREF(page[j]);
        }
        free((void *)page);
    }
    buffer_free(&decoder->pages);
}

bool decoder_run(struct reader *reader, struct losses *losses, PyObject *home)
{
    struct decoder decoder = {
        .reader = reader, .losses = losses, .home = home, .gap = PyList_New(0), .root = Py_NewRef(Py_None)};
    current = &decoder;
    bool decoded = decoder.gap != NULL && read_roots(&decoder, RECORD_PROCESS) &&
                   read_roots(&decoder, RECORD_GRAPH) && settle(&decoder);
    current = NULL;
    /* After a refusal the worker ends, and releasing half-built objects would only run their finalisers. */
    if (!decoded)
        return false;
    release_ids(&decoder);
    objects_free(&decoder.trail);
    objects_free(&decoder.unsettled);
    objects_free(&decoder.deferred);
    buffer_free(&decoder.levels);
    Py_DECREF(decoder.gap);
    Py_DECREF(decoder.root);
    return true;
}

static PyObject *defer(PyObject *Py_UNUSED(module), PyObject *step)
{
    if (current == NULL || PyTuple_GET_SIZE(step) < 2)
        return PyErr_Format(PyExc_RuntimeError, "only a recipe that is being followed can defer a step");
    AUTO_DECREF PyObject *entry = PyTuple_Pack(2, current->root, step);
    return entry != NULL && objects_push(&current->deferred, entry) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *report_unrestored(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *name;
    PyObject *type;
    PyObject *reason;
    if (!PyArg_ParseTuple(arguments, "UUU", &name, &type, &reason))
        return NULL;
    if (current != NULL) {
        AUTO_BUFFER struct buffer path = {0};
        preview_path(&path, current->root, depth_of(current), step_at, current);
        preview_text(&path, name, FORMAT_LARGE);
        losses_add_value(current->losses, buffer_bytes(&path), type, reason);
    }
    Py_RETURN_NONE;
}

PyMethodDef decoder_functions[] = {
    {"defer", defer, METH_VARARGS, NULL},
    {"report_unrestored", report_unrestored, METH_VARARGS, NULL},
    {0},
};
