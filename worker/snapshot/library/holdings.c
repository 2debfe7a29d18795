#include "worker/snapshot/library/holdings.h"

#include "worker/snapshot/library/library.h"
#include "worker/snapshot/library/watch.h"
#include "worker/snapshot/objects/fields.h"

/* An instance may have two: one for its dict, and one for its slots. */
struct holding {
    PyObject *object;
    PyObject *live;     /* the container or the instance's dict; NULL for state inside the object */
    PyObject *baseline; /* a dict or list; with no `live`, a dict of the slots */
    PyObject *image; /* with no `live`, the object's bytes; of a marked dict, a copy from before an import */
    /* Of a baseline that is a list, which a poll then seldom needs to fetch. */
    Py_ssize_t size;
    PyObject *first;
    unsigned depth;
    bool marked;
};

static struct {
    struct buffer dicts; /* in the order of `watch` */
    struct buffer others;
    struct table dict_numbers; /* from an object to its holding's number plus 1 */
    struct table other_numbers;
    struct watch watch;
    uint64_t marked;
} holdings;

/* Types of C whose state moves on as they are used. */
static const struct stream {
    const char *type;
    bool is_inline; /* otherwise nothing cheap shows a change, and it always counts as changed */
} streams[] = {
    {"_random.Random", true},
    {"itertools.count", true},
    {"collections.deque", true},
    {"numpy.random._generator.Generator", false},
    {"numpy.random.mtrand.RandomState", false},
};

static struct holding *holding_at(const struct buffer *array, size_t number)
{
    return &ARRAY_ITEMS(array, struct holding)[number];
}

static const struct stream *find_stream(const PyTypeObject *base)
{
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        if (strcmp(base->tp_name, streams[i].type) == 0)
            return &streams[i];
    return NULL;
}

static PyObject *copy_of(PyObject *live)
{
    if (!PyDict_Check(live))
        return PySequence_List(live);
    if (PyDict_CheckExact(live))
        return PyDict_Copy(live);
    /* PyDict_Copy would call a subclass's own methods. */
    AUTO_DECREF PyObject *copy = PyDict_New();
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t position = 0; copy != NULL && PyDict_Next(live, &position, &key, &value);)
        if (PyDict_SetItem(copy, key, value) < 0)
            return NULL;
    return Py_XNewRef(copy);
}

static struct bytes body_of(PyObject *object)
{
    return bytes_of(object + 1, (size_t)Py_TYPE(object)->tp_basicsize - sizeof *object);
}

static PyObject *slots_of(PyObject *object)
{
    AUTO_OBJECTS struct buffer fields = {0};
    AUTO_DECREF PyObject *slots = fields_collect(object, &fields) ? PyDict_New() : NULL;
    PyObject **items = ARRAY_ITEMS(&fields, PyObject *);
    for (size_t i = 0; slots != NULL && i < ARRAY_COUNT(&fields, PyObject *); i += 2)
        if (PyBytes_Check(items[i]) && PyDict_SetDefault(slots, items[i], items[i + 1]) == NULL)
            return NULL;
    return Py_XNewRef(slots);
}

static bool take_baseline(struct holding *holding)
{
    PyObject *baseline = holding->live != NULL ? copy_of(holding->live) : slots_of(holding->object);
    if (baseline == NULL)
        return false;
    /* The collector need not walk it, and gc.get_referrers must not show it. */
    PyObject_GC_UnTrack(baseline);
    Py_XSETREF(holding->baseline, baseline);
    holding->size = PyList_Check(baseline) ? PyList_GET_SIZE(baseline) : 0;
    holding->first = holding->size > 0 ? PyList_GET_ITEM(baseline, 0) : NULL;
    if (holding->live != NULL)
        return true;
    struct bytes body = body_of(holding->object);
    Py_XSETREF(holding->image, PyBytes_FromStringAndSize((const char *)body.data, (Py_ssize_t)body.size));
    return holding->image != NULL;
}

/* Borrowed. NULL unless the class, which is written in Python, is the standard library's. */
static PyObject *standard_module(PyTypeObject *type)
{
    PyObject *module = PyDict_GetItem(type->tp_dict, EMBED_NAME("__module__"));
    return module != NULL && PyUnicode_Check(module) && library_is_standard(module) ? module : NULL;
}

/* Of the standard library's classes, these only hold things. Others, such as loggers, have keepers. */
static bool holds_state(PyTypeObject *type)
{
    static const char *const holders[] = {"weakref", "_weakrefset", "collections", "argparse"};
    PyObject *module = standard_module(type);
    if (module == NULL)
        return true;
    for (size_t i = 0; i < COUNT_OF(holders); i++)
        if (PyUnicode_CompareWithASCIIString(module, holders[i]) == 0)
            return true;
    return false;
}

/* A descriptor, or a callable of the standard library's, is a part of the code. */
static bool is_instance(PyObject *object, unsigned depth)
{
    PyTypeObject *type = Py_TYPE(object);
    const PyTypeObject *base = fields_native_base(type);
    if (type->tp_descr_get != NULL)
        return false;
    if (type->tp_call != NULL)
        return base == &PyBaseObject_Type && standard_module(type) == NULL;
    if (base == &PyBaseObject_Type)
        return type != base && (depth == 0 || holds_state(type));
    return strcmp(base->tp_name, "types.SimpleNamespace") == 0 ||
           strcmp(base->tp_name, "_thread._local") == 0;
}

static bool is_container(PyObject *object)
{
    return PyDict_Check(object) || PyList_CheckExact(object) || PySet_Check(object);
}

static bool add_part(const struct holding *holder, PyObject *key, PyObject *value)
{
    PyTypeObject *type = Py_TYPE(value);
    if (holder->depth == 0 || PyUnicode_Check(value) || PyLong_Check(value) ||
        !(PyUnicode_CheckExact(key) || (holder->live == NULL && PyBytes_Check(key))))
        return true;
    /* A bare object() can only be a sentinel, which must come back as itself. */
    bool is_part = type == &PyBaseObject_Type || is_container(value) || is_instance(value, holder->depth) ||
                   (type->tp_call == NULL && find_stream(fields_native_base(type)) != NULL);
    return !is_part || library_owns(value) ||
           (library_claim_part(holder->object, key, holder->live == holder->object, value) &&
            holdings_add(value, holder->depth - 1));
}

/* The holding is a copy, as adding more may move the array. */
static bool add_parts(struct holding holding)
{
    AUTO_DECREF PyObject *baseline = Py_NewRef(holding.baseline);
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t position = 0; PyDict_Check(baseline) && PyDict_Next(baseline, &position, &key, &value);)
        if (!add_part(&holding, key, value))
            return false;
    return true;
}

static bool add(struct holding holding)
{
    bool is_dict = holding.live != NULL && PyDict_Check(holding.live);
    if (is_dict && watch_find(&holdings.watch, holding.live) != 0)
        return true;
    if (!take_baseline(&holding))
        return false;
    struct buffer *array = is_dict ? &holdings.dicts : &holdings.others;
    struct holding *added = ARRAY_PUSH(array, struct holding);
    if (added == NULL)
        return PyErr_NoMemory() != NULL;
    *added = holding;
    Py_XINCREF(holding.live);
    holdings.marked += holding.marked;
    if (is_dict && !watch_add(&holdings.watch, holding.live))
        return false;
    if (!table_set(is_dict ? &holdings.dict_numbers : &holdings.other_numbers, (uintptr_t)holding.object,
                   ARRAY_COUNT(array, struct holding)))
        return PyErr_NoMemory() != NULL;
    return add_parts(holding);
}

static bool add_instance(struct holding holding)
{
    PyTypeObject *type = Py_TYPE(holding.object);
    PyTypeObject *base = fields_native_base(type);
    if (fields_has_slots(type) && !add(holding))
        return false;
    if (base == &PyBaseObject_Type && type->tp_dictoffset == 0)
        return true;
    /* A thread-local gives this thread's. */
    AUTO_DECREF PyObject *dict = base == &PyBaseObject_Type
                                     ? PyObject_GenericGetDict(holding.object, NULL)
                                     : base->tp_getattro(holding.object, EMBED_NAME("__dict__"));
    holding.live = dict;
    return dict != NULL && (!PyDict_Check(dict) || add(holding));
}

/* A package's subclass of a container may have attributes beside its items. */
static bool add_attributes(PyObject *container, unsigned depth)
{
    PyTypeObject *type = Py_TYPE(container);
    if (depth == 0 || type->tp_dictoffset == 0 || fields_native_base(type) == type ||
        standard_module(type) != NULL)
        return true;
    AUTO_DECREF PyObject *dict = PyObject_GenericGetDict(container, NULL);
    return dict != NULL &&
           (library_owns(dict) || (library_claim_part(container, EMBED_NAME("__dict__"), false, dict) &&
                                   holdings_add(dict, depth - 1)));
}

bool holdings_add(PyObject *object, unsigned depth)
{
    struct holding holding = {.object = object, .depth = depth};
    if (is_container(object)) {
        holding.live = object;
        return add(holding) && add_attributes(object, depth);
    }
    if (is_instance(object, depth))
        return add_instance(holding);
    const struct stream *stream =
        Py_TYPE(object)->tp_call == NULL ? find_stream(fields_native_base(Py_TYPE(object))) : NULL;
    holding.marked = stream != NULL && !stream->is_inline;
    return stream == NULL || add(holding);
}

/* These keep no version. A set that only trades one member for another goes unnoticed. */
static bool differs(const struct holding *holding)
{
    if (holding->live == NULL)
        return !bytes_equal(body_of(holding->object), embed_bytes(holding->image));
    if (!PyList_Check(holding->live))
        return PySet_GET_SIZE(holding->live) != holding->size;
    if (PyList_GET_SIZE(holding->live) != holding->size)
        return true;
    PyObject **items = ((PyListObject *)holding->live)->ob_item;
    if (holding->size <= 1)
        return holding->size == 1 && items[0] != holding->first;
    return memcmp((void *)items, (void *)((PyListObject *)holding->baseline)->ob_item,
                  (size_t)holding->size * sizeof(PyObject *)) != 0;
}

static bool mark(struct holding *holding)
{
    holdings.marked += !holding->marked;
    return holding->marked = true;
}

/* The entries of `live` that `baseline` does not have as they are: a new dict. */
static PyObject *changed_entries(PyObject *live, PyObject *baseline)
{
    AUTO_DECREF PyObject *changed = PyDict_New();
    PyObject *key;
    PyObject *value;
    Py_ssize_t beside = 0;
    for (Py_ssize_t position = 0; changed != NULL && PyDict_Next(live, &position, &key, &value);) {
        AUTO_DECREF PyObject *held_key = Py_NewRef(key);
        AUTO_DECREF PyObject *held_value = Py_NewRef(value);
        /* The two are mostly in the same order, which spares a lookup. */
        PyObject *old_key = NULL;
        PyObject *old = NULL;
        if (!PyDict_Next(baseline, &beside, &old_key, &old) || old_key != key)
            old = PyDict_GetItem(baseline, key);
        if (old != held_value && PyDict_SetItem(changed, held_key, held_value) < 0)
            return NULL;
    }
    return Py_XNewRef(changed);
}

static bool absorb(struct holding *holding)
{
    if (!holding->marked)
        return take_baseline(holding) && add_parts(*holding);
    if (holding->live == NULL || holding->image == NULL)
        return true;
    AUTO_DECREF PyObject *added = changed_entries(holding->live, holding->image);
    return added != NULL && PyDict_Update(holding->baseline, added) == 0 && add_parts(*holding);
}

static bool mark_dict(size_t number)
{
    return mark(holding_at(&holdings.dicts, number));
}

static bool absorb_dict(size_t number)
{
    return absorb(holding_at(&holdings.dicts, number));
}

/* A poll meets thousands of lists that are out of the cache. Unless inlined, gcc drops this as doing nothing.
 */
static inline __attribute__((always_inline)) void prefetch_after(size_t number)
{
    if (number + 2 * WATCH_AHEAD >= ARRAY_COUNT(&holdings.others, struct holding))
        return;
    const struct holding *far = holding_at(&holdings.others, number + 2 * WATCH_AHEAD);
    const struct holding *near = holding_at(&holdings.others, number + WATCH_AHEAD);
    __builtin_prefetch(&((PyVarObject *)far->object)->ob_size);
    __builtin_prefetch(far->size > 1 ? far->baseline : far->image);
    if (near->live == NULL || !PyList_CheckExact(near->live))
        return;
    __builtin_prefetch((void *)((PyListObject *)near->live)->ob_item);
    if (near->size > 1)
        __builtin_prefetch((void *)((PyListObject *)near->baseline)->ob_item);
}

static bool poll_others(bool (*changed)(struct holding *))
{
    for (size_t i = 0; i < ARRAY_COUNT(&holdings.others, struct holding); i++) {
        prefetch_after(i);
        struct holding *holding = holding_at(&holdings.others, i);
        if (!holding->marked && differs(holding) && !changed(holding))
            return false;
    }
    return true;
}

bool holdings_refresh(uint64_t *found)
{
    static uint64_t counted;
    bool polled = watch_poll(&holdings.watch, mark_dict) && poll_others(mark);
    *found += holdings.marked - counted;
    counted = holdings.marked;
    return polled;
}

bool holdings_before_import(void)
{
    for (size_t i = 0; i < ARRAY_COUNT(&holdings.dicts, struct holding); i++) {
        struct holding *holding = holding_at(&holdings.dicts, i);
        if (holding->marked && holding->image == NULL && (holding->image = copy_of(holding->live)) == NULL)
            return false;
    }
    return true;
}

bool holdings_absorb(void)
{
    bool absorbed = watch_poll(&holdings.watch, absorb_dict) && poll_others(absorb);
    for (size_t i = 0; i < ARRAY_COUNT(&holdings.dicts, struct holding); i++)
        if (holding_at(&holdings.dicts, i)->image != NULL)
            Py_CLEAR(holding_at(&holdings.dicts, i)->image);
    return absorbed;
}

PyObject *holdings_part(PyObject *holder, PyObject *name)
{
    size_t number = table_get(&holdings.dict_numbers, (uintptr_t)holder);
    PyObject *part =
        number > 0 ? PyDict_GetItem(holding_at(&holdings.dicts, number - 1)->baseline, name) : NULL;
    if (part != NULL || (number = table_get(&holdings.other_numbers, (uintptr_t)holder)) == 0)
        return part;
    AUTO_DECREF PyObject *slot = PyUnicode_AsUTF8String(name);
    PyErr_Clear();
    return slot != NULL ? PyDict_GetItem(holding_at(&holdings.others, number - 1)->baseline, slot) : NULL;
}

static PyObject *changed_holdings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    const struct buffer *arrays[] = {&holdings.dicts, &holdings.others};
    AUTO_DECREF PyObject *found = PyList_New(0);
    for (size_t i = 0; found != NULL && i < COUNT_OF(arrays); i++) {
        for (size_t j = 0; j < ARRAY_COUNT(arrays[i], struct holding); j++) {
            const struct holding *holding = holding_at(arrays[i], j);
            if (!holding->marked)
                continue;
            PyObject *live = holding->live != NULL ? holding->live : Py_None;
            AUTO_DECREF PyObject *entry = PyTuple_Pack(3, holding->object, live, holding->baseline);
            if (entry == NULL || PyList_Append(found, entry) < 0)
                return NULL;
        }
    }
    return Py_XNewRef(found);
}

static PyObject *dict_changes(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *live;
    PyObject *baseline;
    return PyArg_ParseTuple(arguments, "O!O!", &PyDict_Type, &live, &PyDict_Type, &baseline)
               ? changed_entries(live, baseline)
               : NULL;
}

PyMethodDef holdings_functions[] = {
    {"changed_holdings", changed_holdings, METH_NOARGS, NULL},
    {"dict_changes", dict_changes, METH_VARARGS, NULL},
    {0},
};
