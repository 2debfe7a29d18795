#include "worker/snapshot/library/holdings.h"

#include "worker/snapshot/library/watch.h"
#include "worker/snapshot/objects/fields.h"

/* A larger private dict is a table of data, whose baseline would only cost memory. */
#define LARGEST_REGISTRY 2000

struct holding {
    PyObject *live; /* the object, or its dict */
    PyObject *baseline;
    PyObject *object;
    bool marked;
};

static struct {
    struct buffer dicts; /* in the order of `watch` */
    struct buffer others;
    struct watch watch;
    uint64_t marked;
} holdings;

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

/* A descriptor or a member of an enumeration is not a setting. */
static bool is_plain_instance(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    return PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT) && type->tp_descr_get == NULL &&
           type->tp_call == NULL && fields_native_base(type) == &PyBaseObject_Type;
}

/* Names that also end with an underscore are the interpreter's, or an enumeration's. */
static bool may_be_registry(PyObject *name, PyObject *object)
{
    if (PyList_CheckExact(object))
        return PyList_GET_SIZE(object) == 0;
    return PyDict_Check(object) && PyDict_GET_SIZE(object) <= LARGEST_REGISTRY &&
           PyUnicode_Tailmatch(name, EMBED_NAME("_"), 0, PY_SSIZE_T_MAX, 1) == 0;
}

bool holdings_add(PyObject *owner, PyObject *name, PyObject *object)
{
    bool is_container = PyDict_Check(object) || PyList_CheckExact(object) || PySet_Check(object);
    bool is_public = PyUnicode_GET_LENGTH(name) > 0 && PyUnicode_READ_CHAR(name, 0) != '_';
    if (is_public ? !is_container && !(PyModule_Check(owner) && is_plain_instance(object))
                  : !may_be_registry(name, object))
        return true;
    AUTO_DECREF PyObject *live = is_container ? Py_NewRef(object) : PyObject_GenericGetDict(object, NULL);
    if (live == NULL || watch_find(&holdings.watch, live) != 0)
        return live != NULL;
    AUTO_DECREF PyObject *baseline = copy_of(live);
    struct buffer *array = PyDict_Check(live) ? &holdings.dicts : &holdings.others;
    struct holding *added = baseline != NULL ? ARRAY_PUSH(array, struct holding) : NULL;
    if (added == NULL)
        return PyErr_NoMemory() != NULL;
    *added = (struct holding){.live = Py_NewRef(live), .baseline = Py_NewRef(baseline), .object = object};
    return !PyDict_Check(live) || watch_add(&holdings.watch, live);
}

/* A list or set keeps no version. A set that only trades one member for another goes unnoticed. */
static bool differs(const struct holding *holding)
{
    Py_ssize_t size = PyList_GET_SIZE(holding->baseline);
    if (!PyList_Check(holding->live))
        return PySet_GET_SIZE(holding->live) != size;
    return PyList_GET_SIZE(holding->live) != size ||
           (size > 0 && memcmp((void *)((PyListObject *)holding->live)->ob_item,
                               (void *)((PyListObject *)holding->baseline)->ob_item,
                               (size_t)size * sizeof(PyObject *)) != 0);
}

static bool mark(struct holding *holding)
{
    holdings.marked += !holding->marked;
    return holding->marked = true;
}

static bool absorb(struct holding *holding)
{
    PyObject *baseline = holding->marked ? Py_NewRef(holding->baseline) : copy_of(holding->live);
    if (baseline != NULL)
        Py_SETREF(holding->baseline, baseline);
    return baseline != NULL;
}

static bool mark_dict(size_t number)
{
    return mark(&ARRAY_ITEMS(&holdings.dicts, struct holding)[number]);
}

static bool absorb_dict(size_t number)
{
    return absorb(&ARRAY_ITEMS(&holdings.dicts, struct holding)[number]);
}

static bool poll_others(bool (*changed)(struct holding *))
{
    for (size_t i = 0; i < ARRAY_COUNT(&holdings.others, struct holding); i++) {
        struct holding *holding = &ARRAY_ITEMS(&holdings.others, struct holding)[i];
        if (!holding->marked && differs(holding) && !changed(holding))
            return false;
    }
    return true;
}

bool holdings_refresh(uint64_t *found)
{
    uint64_t before = holdings.marked;
    bool polled = watch_poll(&holdings.watch, mark_dict) && poll_others(mark);
    *found += holdings.marked - before;
    return polled;
}

bool holdings_absorb(void)
{
    return watch_poll(&holdings.watch, absorb_dict) && poll_others(absorb);
}

static PyObject *changed_holdings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    const struct buffer *arrays[] = {&holdings.dicts, &holdings.others};
    AUTO_DECREF PyObject *found = PyList_New(0);
    for (size_t i = 0; found != NULL && i < COUNT_OF(arrays); i++) {
        for (size_t j = 0; j < ARRAY_COUNT(arrays[i], struct holding); j++) {
            const struct holding *holding = &ARRAY_ITEMS(arrays[i], struct holding)[j];
            if (!holding->marked)
                continue;
            AUTO_DECREF PyObject *entry = PyTuple_Pack(3, holding->object, holding->live, holding->baseline);
            if (entry == NULL || PyList_Append(found, entry) < 0)
                return NULL;
        }
    }
    return Py_XNewRef(found);
}

PyMethodDef holdings_functions[] = {
    {"changed_holdings", changed_holdings, METH_NOARGS, NULL},
    {0},
};
