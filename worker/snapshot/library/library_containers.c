#include "worker/snapshot/library/library_containers.h"

#include "worker/snapshot/library/library.h"
#include "worker/snapshot/library/watch.h"
#include "worker/snapshot/objects/fields.h"

/* A watched object. An instance may have two of these: one for its dict, and one for its slots. */
struct container {
    PyObject *object;
    PyObject *live;     /* the container or the instance's dict; NULL for state inside the object */
    PyObject *baseline; /* a dict or list; with no `live`, a dict of the slots */
    PyObject *image; /* with no `live`, the object's bytes; of a changed dict, a copy from before an import */
    /* Of a baseline that is a list, which a poll then seldom needs to fetch. */
    Py_ssize_t size;
    PyObject *first;
    unsigned depth;
    bool changed;
};

static struct {
    struct buffer dicts; /* in the order of `watch` */
    struct buffer others;
    struct table dict_numbers; /* from an object to its container's number plus 1 */
    struct table other_numbers;
    struct watch watch;
    uint64_t changed;
} containers;

/* C types whose state changes as they are used, such as random generators. */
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

static struct container *container_at(const struct buffer *array, size_t number)
{
    return &ARRAY_ITEMS(array, struct container)[number];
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

static bool take_baseline(struct container *container)
{
    PyObject *baseline = container->live != NULL ? copy_of(container->live) : slots_of(container->object);
    if (baseline == NULL)
        return false;
    /* The collector need not walk it, and gc.get_referrers must not show it. */
    PyObject_GC_UnTrack(baseline);
    Py_XSETREF(container->baseline, baseline);
    container->size = PyList_Check(baseline) ? PyList_GET_SIZE(baseline) : 0;
    container->first = container->size > 0 ? PyList_GET_ITEM(baseline, 0) : NULL;
    if (container->live != NULL)
        return true;
    struct bytes body = body_of(container->object);
    Py_XSETREF(container->image, PyBytes_FromStringAndSize((const char *)body.data, (Py_ssize_t)body.size));
    return container->image != NULL;
}

/* Borrowed. NULL unless the class, which is written in Python, is the standard library's. */
static PyObject *standard_module(PyTypeObject *type)
{
    PyObject *module = PyDict_GetItem(type->tp_dict, EMBED_NAME("__module__"));
    return module != NULL && PyUnicode_Check(module) && library_is_standard(module) ? module : NULL;
}

/* Of the standard library's classes, only plain holders are watched. State savers keep loggers and others. */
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

/* Whether it is an instance to watch. Descriptors and the standard library's callables count as code. */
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

static bool is_collection(PyObject *object)
{
    return PyDict_Check(object) || PyList_CheckExact(object) || PySet_Check(object);
}

static bool add_part(const struct container *holder, PyObject *key, PyObject *value)
{
    PyTypeObject *type = Py_TYPE(value);
    if (holder->depth == 0 || PyUnicode_Check(value) || PyLong_Check(value) ||
        !(PyUnicode_CheckExact(key) || (holder->live == NULL && PyBytes_Check(key))))
        return true;
    /* A bare object() can only be a sentinel, which must come back as itself. */
    bool is_part = type == &PyBaseObject_Type || is_collection(value) || is_instance(value, holder->depth) ||
                   (type->tp_call == NULL && find_stream(fields_native_base(type)) != NULL);
    return !is_part || library_owns(value) ||
           (library_claim_part(holder->object, key, holder->live == holder->object, value) &&
            library_containers_add(value, holder->depth - 1));
}

/* The container is a copy, as adding more may move the array. */
static bool add_parts(struct container container)
{
    AUTO_DECREF PyObject *baseline = Py_NewRef(container.baseline);
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t position = 0; PyDict_Check(baseline) && PyDict_Next(baseline, &position, &key, &value);)
        if (!add_part(&container, key, value))
            return false;
    return true;
}

static bool add(struct container container)
{
    bool is_dict = container.live != NULL && PyDict_Check(container.live);
    if (is_dict && watch_find(&containers.watch, container.live) != 0)
        return true;
    if (!take_baseline(&container))
        return false;
    struct buffer *array = is_dict ? &containers.dicts : &containers.others;
    struct container *added = ARRAY_PUSH(array, struct container);
    if (added == NULL)
        return PyErr_NoMemory() != NULL;
    *added = container;
    Py_XINCREF(container.live);
    containers.changed += container.changed;
    if (is_dict && !watch_add(&containers.watch, container.live))
        return false;
    if (!table_set(is_dict ? &containers.dict_numbers : &containers.other_numbers,
                   (uintptr_t)container.object, ARRAY_COUNT(array, struct container)))
        return PyErr_NoMemory() != NULL;
    return add_parts(container);
}

/*
 * Python 3.13.0 tells no watcher of a dict when an attribute changes that is stored inside the instance. The
 * values move into the dict when the instance is given another.
 */
static bool make_watchable(PyObject *instance, PyObject *dict)
{
    if (Py_Version >> 8 != 0x030d00)
        return true;
    AUTO_DECREF PyObject *other = PyDict_New();
    return other != NULL && fields_set(instance, Py_None, other) && fields_set(instance, Py_None, dict);
}

static bool add_instance(struct container container)
{
    PyTypeObject *type = Py_TYPE(container.object);
    PyTypeObject *base = fields_native_base(type);
    if (fields_has_slots(type) && !add(container))
        return false;
    if (base == &PyBaseObject_Type && type->tp_dictoffset == 0)
        return true;
    /* A thread-local gives this thread's. */
    AUTO_DECREF PyObject *dict = base == &PyBaseObject_Type
                                     ? PyObject_GenericGetDict(container.object, NULL)
                                     : base->tp_getattro(container.object, EMBED_NAME("__dict__"));
    container.live = dict;
    if (dict == NULL || (base == &PyBaseObject_Type && !make_watchable(container.object, dict)))
        return false;
    return !PyDict_Check(dict) || add(container);
}

/* A package's subclass of a container may have attributes beside its items. */
static bool add_attributes(PyObject *collection, unsigned depth)
{
    PyTypeObject *type = Py_TYPE(collection);
    if (depth == 0 || type->tp_dictoffset == 0 || fields_native_base(type) == type ||
        standard_module(type) != NULL)
        return true;
    AUTO_DECREF PyObject *dict = PyObject_GenericGetDict(collection, NULL);
    return dict != NULL &&
           (library_owns(dict) || (library_claim_part(collection, EMBED_NAME("__dict__"), false, dict) &&
                                   library_containers_add(dict, depth - 1)));
}

bool library_containers_add(PyObject *object, unsigned depth)
{
    struct container container = {.object = object, .depth = depth};
    if (is_collection(object)) {
        container.live = object;
        return add(container) && add_attributes(object, depth);
    }
    if (is_instance(object, depth))
        return add_instance(container);
    const struct stream *stream =
        Py_TYPE(object)->tp_call == NULL ? find_stream(fields_native_base(Py_TYPE(object))) : NULL;
    container.changed = stream != NULL && !stream->is_inline;
    return stream == NULL || add(container);
}

/* Only dicts have a version. A set that only trades one member for another goes unnoticed. */
static bool differs(const struct container *container)
{
    if (container->live == NULL)
        return !bytes_equal(body_of(container->object), embed_bytes(container->image));
    if (!PyList_Check(container->live))
        return PySet_GET_SIZE(container->live) != container->size;
    if (PyList_GET_SIZE(container->live) != container->size)
        return true;
    PyObject **items = ((PyListObject *)container->live)->ob_item;
    if (container->size <= 1)
        return container->size == 1 && items[0] != container->first;
    return memcmp((void *)items, (void *)((PyListObject *)container->baseline)->ob_item,
                  (size_t)container->size * sizeof(PyObject *)) != 0;
}

static bool mark_changed(struct container *container)
{
    containers.changed += !container->changed;
    return container->changed = true;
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

static bool update_baseline(struct container *container)
{
    if (!container->changed)
        return take_baseline(container) && add_parts(*container);
    if (container->live == NULL || container->image == NULL)
        return true;
    AUTO_DECREF PyObject *added = changed_entries(container->live, container->image);
    return added != NULL && PyDict_Update(container->baseline, added) == 0 && add_parts(*container);
}

static bool mark_dict(size_t number)
{
    return mark_changed(container_at(&containers.dicts, number));
}

static bool update_dict(size_t number)
{
    return update_baseline(container_at(&containers.dicts, number));
}

/* A poll reads thousands of lists that are not in the cache. gcc drops this function unless it is inlined. */
static inline __attribute__((always_inline)) void prefetch_after(size_t number)
{
    if (number + 2 * WATCH_AHEAD >= ARRAY_COUNT(&containers.others, struct container))
        return;
    const struct container *far = container_at(&containers.others, number + 2 * WATCH_AHEAD);
    const struct container *near = container_at(&containers.others, number + WATCH_AHEAD);
    __builtin_prefetch(&((PyVarObject *)far->object)->ob_size);
    __builtin_prefetch(far->size > 1 ? far->baseline : far->image);
    if (near->live == NULL || !PyList_CheckExact(near->live))
        return;
    __builtin_prefetch((void *)((PyListObject *)near->live)->ob_item);
    if (near->size > 1)
        __builtin_prefetch((void *)((PyListObject *)near->baseline)->ob_item);
}

static bool poll_others(bool (*on_change)(struct container *))
{
    for (size_t i = 0; i < ARRAY_COUNT(&containers.others, struct container); i++) {
        prefetch_after(i);
        struct container *container = container_at(&containers.others, i);
        if (!container->changed && differs(container) && !on_change(container))
            return false;
    }
    return true;
}

bool library_containers_refresh(uint64_t *found)
{
    static uint64_t counted;
    bool polled = watch_poll(&containers.watch, mark_dict) && poll_others(mark_changed);
    *found += containers.changed - counted;
    counted = containers.changed;
    return polled;
}

bool library_containers_before_import(void)
{
    for (size_t i = 0; i < ARRAY_COUNT(&containers.dicts, struct container); i++) {
        struct container *container = container_at(&containers.dicts, i);
        if (container->changed && container->image == NULL &&
            (container->image = copy_of(container->live)) == NULL)
            return false;
    }
    return true;
}

bool library_containers_update_baselines(void)
{
    bool updated = watch_poll(&containers.watch, update_dict) && poll_others(update_baseline);
    for (size_t i = 0; i < ARRAY_COUNT(&containers.dicts, struct container); i++)
        if (container_at(&containers.dicts, i)->image != NULL)
            Py_CLEAR(container_at(&containers.dicts, i)->image);
    return updated;
}

PyObject *library_containers_part(PyObject *holder, PyObject *name)
{
    size_t number = table_get(&containers.dict_numbers, (uintptr_t)holder);
    PyObject *part =
        number > 0 ? PyDict_GetItem(container_at(&containers.dicts, number - 1)->baseline, name) : NULL;
    if (part != NULL || (number = table_get(&containers.other_numbers, (uintptr_t)holder)) == 0)
        return part;
    AUTO_DECREF PyObject *slot = PyUnicode_AsUTF8String(name);
    PyErr_Clear();
    return slot != NULL ? PyDict_GetItem(container_at(&containers.others, number - 1)->baseline, slot) : NULL;
}

static PyObject *changed_containers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    const struct buffer *arrays[] = {&containers.dicts, &containers.others};
    AUTO_DECREF PyObject *found = PyList_New(0);
    for (size_t i = 0; found != NULL && i < COUNT_OF(arrays); i++) {
        for (size_t j = 0; j < ARRAY_COUNT(arrays[i], struct container); j++) {
            const struct container *container = container_at(arrays[i], j);
            if (!container->changed)
                continue;
            PyObject *live = container->live != NULL ? container->live : Py_None;
            AUTO_DECREF PyObject *entry = PyTuple_Pack(3, container->object, live, container->baseline);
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

PyMethodDef library_containers_functions[] = {
    {"changed_containers", changed_containers, METH_NOARGS, NULL},
    {"dict_changes", dict_changes, METH_VARARGS, NULL},
    {0},
};
