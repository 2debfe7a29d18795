#include "worker/snapshot/library/library.h"

#include "worker/snapshot/library/library_containers.h"
#include "worker/snapshot/library/setters.h"
#include "worker/snapshot/library/watch.h"

#define MAX_SENTINEL_LENGTH 40
/* How many levels below a module's or a class's attribute are watched for changes. */
#define CONTAINER_DEPTH 4

/* A module, a class, or sys.modules. All its references are kept for good. */
struct owner {
    PyObject *live;
    PyObject *object;
    PyObject *path;
    PyObject *baseline;
    PyObject *changed;   /* a set of names, or NULL */
    bool is_workers_own; /* one of the worker's modules, which is never patched */
    bool is_standard;
};

/* Where a library holds an object, from which its path is made. */
struct claim {
    PyObject *key;    /* NULL for the owner itself */
    PyObject *holder; /* if it has the key, and no owner does */
    uint32_t owner;
    bool is_item; /* of the holder, and not a field */
    bool wrapped; /* as the `__func__` of what is under the key */
};

enum {
    MODULES /* the first owner */
};

static struct {
    struct buffer owners;
    struct buffer claims;
    struct watch watch;            /* of the owners' live namespaces */
    struct table claim_numbers;    /* from an object to its claim's number plus 1 */
    struct table constant_numbers; /* likewise from a scalar: apart, as it is small and often asked */
    struct table patch_values;     /* the session's patches, during an update */
    PyObject *standard_names;
    uint64_t change_count;
} library;

static bool add_owner(PyObject *object, PyObject *path);

static struct owner *owner_at(size_t number)
{
    return &ARRAY_ITEMS(&library.owners, struct owner)[number];
}

static size_t owner_count(void)
{
    return ARRAY_COUNT(&library.owners, struct owner);
}

PyObject *library_namespace(PyObject *object)
{
    if (PyModule_Check(object))
        return PyModule_GetDict(object);
    if (PyType_Check(object))
        return (((PyTypeObject *)object)->tp_flags & (Py_TPFLAGS_HEAPTYPE | Py_TPFLAGS_IMMUTABLETYPE)) ==
                       Py_TPFLAGS_HEAPTYPE
                   ? ((PyTypeObject *)object)->tp_dict
                   : NULL;
    return object == PyImport_GetModuleDict() ? object : NULL;
}

static struct owner *owner_of(PyObject *object)
{
    PyObject *live = library_namespace(object);
    size_t number = live != NULL ? watch_find(&library.watch, live) : 0;
    return number > 0 ? owner_at(number - 1) : NULL;
}

static bool is_plain_value(PyObject *value)
{
    PyTypeObject *type = Py_TYPE(value);
    return value == Py_None || type == &PyUnicode_Type || type == &PyLong_Type || type == &PyBool_Type ||
           type == &PyTuple_Type || type == &PyFloat_Type || type == &PyBytes_Type ||
           type == &PyFrozenSet_Type;
}

/* Whether the owner is the value's `__module__`. That path is the likeliest to hold in another version. */
static bool is_defined_in(PyObject *value, const struct owner *owner)
{
    PyObject *module = NULL;
    if (PyFunction_Check(value))
        module = ((PyFunctionObject *)value)->func_module;
    else if (PyType_Check(value) && PyType_HasFeature((PyTypeObject *)value, Py_TPFLAGS_HEAPTYPE))
        module = PyDict_GetItem(((PyTypeObject *)value)->tp_dict, EMBED_NAME("__module__"));
    return module != NULL && PyUnicode_Check(module) && PyTuple_GET_SIZE(owner->path) == 1 &&
           PyUnicode_Compare(module, PyTuple_GET_ITEM(owner->path, 0)) == 0;
}

/* Code tests for argparse.SUPPRESS and numpy.nan with `is`. An interned str is the same one anyway. */
static bool may_be_sentinel(PyObject *key, PyObject *value)
{
    if (PyFloat_CheckExact(value))
        return !isfinite(PyFloat_AS_DOUBLE(value));
    return PyUnicode_CheckExact(value) && !PyUnicode_CHECK_INTERNED(value) &&
           PyUnicode_GET_LENGTH(value) <= MAX_SENTINEL_LENGTH &&
           PyUnicode_Tailmatch(key, EMBED_NAME("__"), 0, PY_SSIZE_T_MAX, 1) == 0;
}

static struct table *numbers_for(PyObject *object)
{
    return PyUnicode_CheckExact(object) || PyFloat_CheckExact(object) ? &library.constant_numbers
                                                                      : &library.claim_numbers;
}

/* Keeps the object alive, so that its address can never come to mean another. */
static bool add_claim(PyObject *value, struct claim claim)
{
    uint64_t *number = table_slot(numbers_for(value), (uintptr_t)value);
    if (number != NULL && *number != 0) {
        struct claim *first = &ARRAY_ITEMS(&library.claims, struct claim)[*number - 1];
        if (first->holder != NULL ||
            (first->owner != claim.owner && is_defined_in(value, owner_at(claim.owner)))) {
            *first = claim;
            Py_XINCREF(claim.key);
        }
        return true;
    }
    struct claim *added = number != NULL ? ARRAY_PUSH(&library.claims, struct claim) : NULL;
    if (added == NULL)
        return PyErr_NoMemory() != NULL;
    *added = claim;
    *number = ARRAY_COUNT(&library.claims, struct claim);
    Py_INCREF(value);
    Py_XINCREF(claim.key);
    return true;
}

bool library_claim_part(PyObject *holder, PyObject *key, bool is_item, PyObject *value)
{
    return add_claim(value, (struct claim){.key = key, .holder = holder, .is_item = is_item});
}

static PyObject *path_of_part(const struct claim *claim)
{
    AUTO_DECREF PyObject *start = library_path(claim->holder);
    AUTO_DECREF PyObject *step = PyBytes_Check(claim->key)
                                     ? PyUnicode_FromFormat(".%s", PyBytes_AS_STRING(claim->key))
                                     : PyUnicode_FromFormat(claim->is_item ? "[%U" : ".%U", claim->key);
    AUTO_DECREF PyObject *end = start != NULL && step != NULL ? PyTuple_Pack(1, step) : NULL;
    return end != NULL ? PySequence_Concat(start, end) : NULL;
}

static PyObject *path_of(const struct claim *claim)
{
    if (claim->holder != NULL)
        return path_of_part(claim);
    PyObject *start = owner_at(claim->owner)->path;
    Py_ssize_t size = PyTuple_GET_SIZE(start);
    PyObject *path = PyTuple_New(size + (claim->key != NULL) + claim->wrapped);
    for (Py_ssize_t i = 0; path != NULL && i < PyTuple_GET_SIZE(path); i++) {
        PyObject *name = i < size    ? PyTuple_GET_ITEM(start, i)
                         : i == size ? claim->key
                                     : EMBED_NAME("__func__");
        PyTuple_SET_ITEM(path, i, Py_NewRef(name));
    }
    return path;
}

static bool is_main(PyObject *value)
{
    PyObject *main = PyDict_GetItem(owner_at(MODULES)->baseline, EMBED_NAME("__main__"));
    return main != NULL && (value == main || value == PyModule_GetDict(main));
}

/*
 * Watches a value for changes in place, if it needs that. Private names that end with an underscore belong to
 * the interpreter or an enumeration, and are skipped, as are a class's own instances. In the standard library
 * only public values and registries are watched, as state savers keep the rest.
 */
static bool watch_container(const struct owner *owner, PyObject *name, PyObject *value)
{
    bool is_public = PyUnicode_Tailmatch(name, EMBED_NAME("_"), 0, PY_SSIZE_T_MAX, -1) == 0;
    if ((PyObject *)Py_TYPE(value) == owner->object ||
        (!is_public && PyUnicode_Tailmatch(name, EMBED_NAME("_"), 0, PY_SSIZE_T_MAX, 1) == 1))
        return true;
    if (!owner->is_standard)
        return library_containers_add(value, CONTAINER_DEPTH) &&
               (!PyModule_Check(owner->object) ||
                setters_watch(PyTuple_GET_ITEM(owner->path, 0), name, value));
    bool is_list = PyList_CheckExact(value);
    bool is_watched =
        PyDict_Check(value) || (is_public ? is_list || PySet_Check(value) || PyModule_Check(owner->object)
                                          : is_list && PyList_GET_SIZE(value) == 0);
    return !is_watched || library_containers_add(value, 0);
}

/*
 * Whether its path would lead to something else. In a path, `__dict__` means the namespace and not the
 * descriptor of that name, and a lazy import means what it imports.
 */
static bool is_nameless(PyObject *key, PyObject *value)
{
    return embed_is_lazy_import(value) ||
           (Py_IS_TYPE(value, &PyGetSetDescr_Type) && PyUnicode_CompareWithASCIIString(key, "__dict__") == 0);
}

/* Claims a value that has entered a baseline, and takes the baseline of what it holds. */
static bool adopt(uint32_t owner, PyObject *key, PyObject *value)
{
    if (!PyUnicode_CheckExact(key) || is_nameless(key, value))
        return true;
    struct claim claim = {.key = key, .owner = owner};
    if (is_plain_value(value))
        return owner_at(owner)->is_workers_own || !may_be_sentinel(key, value) || add_claim(value, claim);
    if (owner == MODULES && PyModule_Check(value) && !is_main(value)) {
        AUTO_DECREF PyObject *path = owner_of(value) == NULL ? PyTuple_Pack(1, key) : NULL;
        return path != NULL ? add_owner(value, path) : !PyErr_Occurred();
    }
    /* A module is named by its entry in sys.modules, which may not have been reached yet. */
    if (PyModule_Check(value) && owner != MODULES) {
        PyObject *name = PyDict_GetItem(PyModule_GetDict(value), EMBED_NAME("__name__"));
        if (name != NULL && PyUnicode_CheckExact(name) &&
            PyDict_GetItem(owner_at(MODULES)->live, name) == value)
            return true;
    }
    bool is_new = owner != MODULES && !owner_at(owner)->is_workers_own && library_namespace(value) == NULL &&
                  !library_owns(value);
    if (!add_claim(value, claim) || (is_new && !watch_container(owner_at(owner), key, value)))
        return false;
    if (Py_IS_TYPE(value, &PyStaticMethod_Type) || Py_IS_TYPE(value, &PyClassMethod_Type)) {
        AUTO_DECREF PyObject *function = PyObject_GetAttr(value, EMBED_NAME("__func__"));
        claim.wrapped = true;
        return function != NULL && (is_plain_value(function) || add_claim(function, claim));
    }
    if (library_namespace(value) == NULL || owner_of(value) != NULL || is_main(value))
        return true;
    AUTO_DECREF PyObject *path = path_of(&claim);
    return path != NULL && add_owner(value, path);
}

static bool mark_changed(size_t number, PyObject *key)
{
    struct owner *owner = owner_at(number);
    if (owner->changed == NULL)
        owner->changed = PySet_New(NULL);
    return owner->changed != NULL && PySet_Add(owner->changed, key) == 0;
}

/* Whether it is one of the session's patches, which a library may copy: `from time import sleep`. */
static bool is_session_patch(PyObject *value)
{
    return table_get(&library.patch_values, (uintptr_t)value) != 0;
}

static bool adopt_baseline(uint32_t number)
{
    PyObject *baseline = owner_at(number)->baseline;
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t position = 0; PyDict_Next(baseline, &position, &key, &value);) {
        bool adopted = is_session_patch(value)
                           ? mark_changed(number, key) && PyDict_SetItem(baseline, key, Py_None) == 0
                           : adopt(number, key, value);
        if (!adopted)
            return false;
    }
    return true;
}

static bool add_owner(PyObject *object, PyObject *path)
{
    PyObject *live = library_namespace(object);
    uint32_t number = (uint32_t)owner_count();
    AUTO_DECREF PyObject *baseline = PyDict_Copy(live);
    struct owner *owner = baseline != NULL ? ARRAY_PUSH(&library.owners, struct owner) : NULL;
    if (owner == NULL)
        return PyErr_NoMemory() != NULL;
    /* It lives as long as the worker, and gc.get_referrers must not show it as a second namespace. */
    PyObject_GC_UnTrack(baseline);
    *owner = (struct owner){
        Py_NewRef(live),
        Py_NewRef(object),
        Py_NewRef(path),
        Py_NewRef(baseline),
        NULL,
        PyUnicode_Tailmatch(PyTuple_GET_ITEM(path, 0), EMBED_NAME("_cellkeep"), 0, PY_SSIZE_T_MAX, -1) == 1,
        library_is_standard(PyTuple_GET_ITEM(path, 0))};
    return watch_add(&library.watch, live) && add_claim(object, (struct claim){.owner = number}) &&
           add_claim(live, (struct claim){.key = EMBED_NAME("__dict__"), .owner = number}) &&
           adopt_baseline(number);
}

PyObject *library_package(PyObject *name)
{
    Py_ssize_t dot = PyUnicode_FindChar(name, '.', 0, PY_SSIZE_T_MAX, 1);
    PyObject *package = PyUnicode_Substring(name, 0, dot >= 0 ? dot : PY_SSIZE_T_MAX);
    if (package == NULL)
        PyErr_Clear();
    return package;
}

bool library_is_standard(PyObject *name)
{
    AUTO_DECREF PyObject *package = library_package(name);
    return package != NULL && PySet_Contains(library.standard_names, package) == 1;
}

bool library_start(void)
{
    library.standard_names = embed_lookup("sys", "stdlib_module_names");
    AUTO_DECREF PyObject *path =
        library.standard_names != NULL ? Py_BuildValue("(ss)", "sys", "modules") : NULL;
    return path != NULL && add_owner(PyImport_GetModuleDict(), path);
}

/* The names whose values are not the baseline's, in the namespace's order: a new list. */
static PyObject *differences(const struct owner *owner)
{
    AUTO_DECREF PyObject *names = PyList_New(0);
    PyObject *key;
    PyObject *value;
    Py_ssize_t shared = 0;
    Py_ssize_t beside = 0;
    for (Py_ssize_t position = 0; names != NULL && PyDict_Next(owner->live, &position, &key, &value);) {
        /* The two are mostly in the same order, which spares a lookup. */
        PyObject *old_key = NULL;
        PyObject *old = NULL;
        if (!PyDict_Next(owner->baseline, &beside, &old_key, &old) || old_key != key)
            old = PyUnicode_CheckExact(key) ? PyDict_GetItem(owner->baseline, key) : value;
        shared += old != NULL;
        if (old != value && PyUnicode_CheckExact(key) && PyList_Append(names, key) < 0)
            return NULL;
    }
    if (names != NULL && shared < PyDict_GET_SIZE(owner->baseline))
        for (Py_ssize_t position = 0; PyDict_Next(owner->baseline, &position, &key, &value);)
            if (PyUnicode_CheckExact(key) && PyDict_GetItem(owner->live, key) == NULL &&
                PyList_Append(names, key) < 0)
                return NULL;
    return Py_XNewRef(names);
}

static bool refresh_owner(size_t number)
{
    if (owner_at(number)->is_workers_own)
        return true;
    AUTO_DECREF PyObject *names = differences(owner_at(number));
    if (names == NULL)
        return false;
    struct owner *owner = owner_at(number);
    library.change_count += owner->changed != NULL || PyList_GET_SIZE(names) > 0;
    Py_XSETREF(owner->changed, PyList_GET_SIZE(names) > 0 ? PySet_New(names) : NULL);
    return owner->changed != NULL || PyList_GET_SIZE(names) == 0;
}

static bool update_baseline(size_t number)
{
    if (owner_at(number)->is_workers_own)
        return true;
    AUTO_DECREF PyObject *names = differences(owner_at(number));
    for (Py_ssize_t i = 0; names != NULL && i < PyList_GET_SIZE(names); i++) {
        const struct owner *owner = owner_at(number);
        PyObject *key = PyList_GET_ITEM(names, i);
        AUTO_DECREF PyObject *value = Py_XNewRef(PyDict_GetItem(owner->live, key));
        if (owner->changed != NULL && PySet_Contains(owner->changed, key) == 1)
            continue;
        library.change_count++;
        bool updated = value == NULL             ? PyDict_DelItem(owner->baseline, key) == 0
                       : is_session_patch(value) ? mark_changed(number, key)
                                                 : PyDict_SetItem(owner->baseline, key, value) == 0 &&
                                                       adopt((uint32_t)number, key, value);
        if (!updated)
            return false;
    }
    return names != NULL && (owner_at(number)->changed == NULL || refresh_owner(number));
}

bool library_refresh(void)
{
    return watch_poll(&library.watch, refresh_owner) && library_containers_refresh(&library.change_count);
}

static bool note_patch_values(const struct owner *owner, bool is_modules)
{
    AUTO_DECREF PyObject *names = PySequence_List(owner->changed);
    for (Py_ssize_t i = 0; names != NULL && i < PyList_GET_SIZE(names); i++) {
        PyObject *value = PyDict_GetItem(owner->live, PyList_GET_ITEM(names, i));
        if (value != NULL && !is_plain_value(value) && !library_owns(value) &&
            (is_modules || !PyModule_Check(value)) && !table_set(&library.patch_values, (uintptr_t)value, 1))
            return PyErr_NoMemory() != NULL;
    }
    return names != NULL;
}

bool library_update_baselines(void)
{
    bool updated = true;
    for (size_t number = 0; updated && number < owner_count(); number++)
        if (owner_at(number)->changed != NULL)
            updated = note_patch_values(owner_at(number), number == MODULES);
    updated = updated && watch_poll(&library.watch, update_baseline) && library_containers_update_baselines();
    table_free(&library.patch_values);
    return updated;
}

bool library_disown(PyObject *name)
{
    return mark_changed(MODULES, name);
}

uint64_t library_change_count(void)
{
    return library.change_count;
}

static const struct claim *claim_of(PyObject *object)
{
    size_t number = table_get(numbers_for(object), (uintptr_t)object);
    return number > 0 ? &ARRAY_ITEMS(&library.claims, struct claim)[number - 1] : NULL;
}

bool library_is_main(PyObject *object)
{
    return owner_count() > 0 && is_main(object);
}

bool library_owns(PyObject *object)
{
    return claim_of(object) != NULL;
}

bool library_owns_address(const void *address)
{
    return table_get(&library.claim_numbers, (uintptr_t)address) != 0;
}

PyObject *library_path(PyObject *object)
{
    return path_of(claim_of(object));
}

PyObject *library_baseline(PyObject *object)
{
    const struct owner *owner = owner_of(object);
    return owner != NULL ? owner->baseline : NULL;
}

static PyObject *path(PyObject *Py_UNUSED(module), PyObject *object)
{
    return library_owns(object) ? library_path(object) : Py_NewRef(Py_None);
}

static PyObject *changes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    AUTO_DECREF PyObject *found = PyList_New(0);
    for (size_t number = 0; found != NULL && number < owner_count(); number++) {
        const struct owner *owner = owner_at(number);
        if (owner->changed == NULL)
            continue;
        AUTO_DECREF PyObject *change =
            PyTuple_Pack(5, owner->path, owner->object, owner->live, owner->baseline, owner->changed);
        if (change == NULL || PyList_Append(found, change) < 0)
            return NULL;
    }
    return Py_XNewRef(found);
}

static PyObject *classes_with(PyObject *Py_UNUSED(module), PyObject *name)
{
    AUTO_DECREF PyObject *found = PyList_New(0);
    for (size_t number = 0; found != NULL && number < owner_count(); number++) {
        const struct owner *owner = owner_at(number);
        if (PyType_Check(owner->object) && PyDict_GetItem(owner->baseline, name) != NULL &&
            PyList_Append(found, owner->object) < 0)
            return NULL;
    }
    return Py_XNewRef(found);
}

PyMethodDef library_functions[] = {
    {"library_classes", classes_with, METH_O, NULL},
    {"library_path", path, METH_O, NULL},
    {"library_changes", changes, METH_NOARGS, NULL},
    {0},
};
