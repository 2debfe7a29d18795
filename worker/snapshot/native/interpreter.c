/*
 * Registries that Python can add to, and only the interpreter's state can list. Their places in that struct
 * move between patch releases (in 3.14.4, and again in 3.14.5), and CPython publishes none of them. So each
 * is found at start-up: it is given a known entry, and the words around its compiled offset are searched.
 */
#include "worker/snapshot/objects/internals.h"

#include "worker/runtime/speculate.h"
#include "worker/snapshot/native/native.h"

#define SAMPLES "_cellkeep.samples"
/* How far a registry may have moved. */
#define MAX_WORDS_MOVED 128

#if PY_VERSION_HEX >= 0x030d0000
#define CODECS(member) codecs.member
#else
#define CODECS(member) codec_##member
#endif

enum registry {
    AUDIT_HOOKS,
    BEFORE_FORK,
    AFTER_FORK_IN_PARENT,
    AFTER_FORK_IN_CHILD,
    EXIT_CALLBACKS,
    CODEC_SEARCHERS,
    CODEC_ERRORS,
    REGISTRY_COUNT
};

/* The word of the interpreter's state that holds each. */
static PyObject **places[REGISTRY_COUNT];
/* The known entries: two of CPython's own, and for each other registry a function that does nothing. */
static PyObject *entries[REGISTRY_COUNT];

/* The interpreter's list of audit hooks while they are muted, or NULL. */
static PyObject *muted_hooks;

static PyObject *only_item(PyObject *list)
{
    return list != NULL && PyList_CheckExact(list) && PyList_GET_SIZE(list) == 1 ? PyList_GET_ITEM(list, 0)
                                                                                 : NULL;
}

static bool is_in_list(enum registry registry)
{
    return only_item(*places[registry]) == entries[registry];
}

static bool is_in_dict(enum registry registry)
{
    PyObject *dict = *places[registry];
    PyObject *value;
    if (dict == NULL || !PyDict_CheckExact(dict))
        return false;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, NULL, &value);)
        if (value == entries[registry])
            return true;
    return false;
}

#if PY_VERSION_HEX >= 0x030e0000
static bool is_exit_callback(enum registry registry)
{
    PyObject *entry = only_item(*places[registry]);
    return entry != NULL && PyTuple_CheckExact(entry) && PyTuple_GET_SIZE(entry) == 3 &&
           PyTuple_GET_ITEM(entry, 0) == entries[registry];
}

static PyObject *exit_callbacks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    AUTO_DECREF PyObject *found = PySequence_List(*places[EXIT_CALLBACKS]);
    return found != NULL && PyList_Reverse(found) == 0 ? Py_NewRef(found) : NULL;
}
#else
/* The end of `struct atexit_state`. */
struct exit_array {
    struct {
        PyObject *function, *arguments, *keywords;
    } * *items;
    int count;
};

static bool is_exit_callback(enum registry registry)
{
    const struct exit_array *array = (void *)places[registry];
    return array->count == 1 && array->items != NULL && array->items[0]->function == entries[registry] &&
           PyTuple_CheckExact(array->items[0]->arguments) && array->items[0]->keywords == NULL;
}

static PyObject *exit_callbacks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    const struct exit_array *array = (void *)places[EXIT_CALLBACKS];
    AUTO_DECREF PyObject *found = PyList_New(0);
    for (int i = 0; found != NULL && i < array->count; i++) {
        if (array->items[i] == NULL)
            continue;
        PyObject *keywords = array->items[i]->keywords;
        AUTO_DECREF PyObject *entry = PyTuple_Pack(3, array->items[i]->function, array->items[i]->arguments,
                                                   keywords != NULL ? keywords : Py_None);
        if (entry == NULL || PyList_Append(found, entry) < 0)
            return NULL;
    }
    return Py_XNewRef(found);
}
#endif

static const struct {
    size_t offset; /* in the release that this was compiled against */
    bool (*has_entry)(enum registry registry);
} registries[REGISTRY_COUNT] = {
    [AUDIT_HOOKS] = {offsetof(PyInterpreterState, audit_hooks), is_in_list},
    [BEFORE_FORK] = {offsetof(PyInterpreterState, before_forkers), is_in_list},
    [AFTER_FORK_IN_PARENT] = {offsetof(PyInterpreterState, after_forkers_parent), is_in_list},
    [AFTER_FORK_IN_CHILD] = {offsetof(PyInterpreterState, after_forkers_child), is_in_list},
    [EXIT_CALLBACKS] = {offsetof(PyInterpreterState, atexit.callbacks), is_exit_callback},
    [CODEC_SEARCHERS] = {offsetof(PyInterpreterState, CODECS(search_path)), is_in_list},
    [CODEC_ERRORS] = {offsetof(PyInterpreterState, CODECS(error_registry)), is_in_dict},
};

static bool has_entry(void *context)
{
    enum registry registry = *(enum registry *)context;
    return registries[registry].has_entry(registry);
}

/* Tries the nearest words first: 0, -1, 1, -2 and so on. */
static bool find(enum registry registry)
{
    PyObject **expected = (void *)((char *)PyInterpreterState_Get() + registries[registry].offset);
    for (int step = 0; step <= 2 * MAX_WORDS_MOVED; step++) {
        places[registry] = expected + (step % 2 == 0 ? step / 2 : -(step + 1) / 2);
        if (speculate(has_entry, &registry))
            return true;
    }
    return false;
}

static PyObject *ignore(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(arguments))
{
    Py_RETURN_NONE;
}

static bool add_entries(void)
{
    static PyMethodDef definition = {"ignore", ignore, METH_VARARGS, NULL};
    for (enum registry registry = 0; registry <= EXIT_CALLBACKS; registry++)
        if ((entries[registry] = PyCFunction_New(&definition, NULL)) == NULL)
            return false;
    if ((entries[CODEC_SEARCHERS] = embed_lookup("encodings", "search_function")) == NULL ||
        (entries[CODEC_ERRORS] = PyCodec_LookupError("strict")) == NULL)
        return false;
    AUTO_DECREF PyObject *done =
        embed_call(SAMPLES, "register", "(OOOOO)", entries[AUDIT_HOOKS], entries[BEFORE_FORK],
                   entries[AFTER_FORK_IN_PARENT], entries[AFTER_FORK_IN_CHILD], entries[EXIT_CALLBACKS]);
    return done != NULL;
}

static bool remove_entries(void)
{
    for (enum registry registry = 0; registry <= AFTER_FORK_IN_CHILD; registry++)
        Py_CLEAR(*places[registry]);
    for (enum registry registry = 0; registry < REGISTRY_COUNT; registry++)
        Py_CLEAR(entries[registry]);
    AUTO_DECREF PyObject *done = embed_call(SAMPLES, "clear_exit_callbacks", "()");
    return done != NULL;
}

bool interpreter_find_registries(void)
{
    if (!add_entries())
        return false;
    for (enum registry registry = 0; registry < REGISTRY_COUNT; registry++)
        if (!find(registry))
            return false;
    return remove_entries();
}

void interpreter_mute_audits(void)
{
    muted_hooks = take_pointer((void *)places[AUDIT_HOOKS]);
}

void interpreter_unmute_audits(void)
{
    if (muted_hooks == NULL)
        return;
    /* A library that was imported meanwhile may have added its own. */
    PyObject *added = *places[AUDIT_HOOKS];
    if (added != NULL && PyList_SetSlice(muted_hooks, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, added) < 0)
        PyErr_Clear();
    Py_XSETREF(*places[AUDIT_HOOKS], muted_hooks);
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
    return PyTuple_Pack(4, or_none(muted_hooks), or_none(*places[BEFORE_FORK]),
                        or_none(*places[AFTER_FORK_IN_PARENT]), or_none(*places[AFTER_FORK_IN_CHILD]));
}

static PyObject *codec_registries(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyTuple_Pack(2, *places[CODEC_SEARCHERS], *places[CODEC_ERRORS]);
}

PyMethodDef interpreter_functions[] = {
    {"codec_registries", codec_registries, METH_NOARGS, NULL},
    {"exit_callbacks", exit_callbacks, METH_NOARGS, NULL},
    {"add_audit_hook", add_audit_hook, METH_O, NULL},
    {"interpreter_hooks", interpreter_hooks, METH_NOARGS, NULL},
    {0},
};
