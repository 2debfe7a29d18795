/*
 * A class is made bare by type.__new__, and its namespace is then put in as it was saved. So its metaclass,
 * `__init_subclass__` and `__set_name__` do not run again, and all that they did is kept.
 */
#include "worker/snapshot/objects/recipes.h"

#include "worker/snapshot/bridge.h"
#include "worker/snapshot/lost.h"
#include "worker/snapshot/objects/fields.h"

static bool has_dict(PyTypeObject *type)
{
    return type->tp_dictoffset != 0 || PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT);
}

/* From the layout, as `__slots__` may have been changed or consumed since. */
static PyObject *slots_of(PyTypeObject *type)
{
    PyObject *declared = ((PyHeapTypeObject *)type)->ht_slots;
    if (declared == NULL)
        Py_RETURN_NONE;
    AUTO_DECREF PyObject *slots = PySequence_List(declared);
    bool adds_dict = has_dict(type) && !has_dict(type->tp_base);
    bool adds_weakref = type->tp_weaklistoffset != 0 && type->tp_base->tp_weaklistoffset == 0;
    if (slots == NULL || (adds_dict && PyList_Append(slots, EMBED_NAME("__dict__")) < 0) ||
        (adds_weakref && PyList_Append(slots, EMBED_NAME("__weakref__")) < 0))
        return NULL;
    return Py_NewRef(slots);
}

static bool is_special(PyObject *name)
{
    return PyUnicode_CheckExact(name) && PyUnicode_GET_LENGTH(name) > 4 &&
           PyUnicode_READ_CHAR(name, 0) == '_' && PyUnicode_READ_CHAR(name, 1) == '_';
}

/* The special methods go first, as the class's other attributes may hold instances that must hash. */
static PyObject *behaviour_of(PyTypeObject *type)
{
    AUTO_DECREF PyObject *behaviour = PyDict_New();
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t position = 0;
         behaviour != NULL && PyDict_Next(type->tp_dict, &position, &name, &value);) {
        bool behaves = PyFunction_Check(value) || Py_IS_TYPE(value, &PyClassMethod_Type) ||
                       Py_IS_TYPE(value, &PyStaticMethod_Type) || name == EMBED_NAME("__parameters__") ||
                       name == EMBED_NAME("__module__");
        if (behaves && is_special(name) && PyDict_SetItem(behaviour, name, value) < 0)
            return NULL;
    }
    return Py_XNewRef(behaviour);
}

PyObject *recipe_for_class(PyObject *object)
{
    PyTypeObject *type = (PyTypeObject *)object;
    const PyHeapTypeObject *heap = (PyHeapTypeObject *)object;
    AUTO_DECREF PyObject *recipe = Py_BuildValue(
        "((OOOOON)(ON)(ON)(ON))", NATIVE("make_class"), Py_TYPE(type), heap->ht_name, heap->ht_qualname,
        type->tp_bases, slots_of(type), NATIVE("extend_class"), behaviour_of(type), NATIVE("fill_class"),
        PyDict_Copy(type->tp_dict), NATIVE("order_subclasses"),
        PyObject_CallMethodOneArg((PyObject *)&PyType_Type, EMBED_NAME("__subclasses__"), object));
    if (recipe == NULL || PyDict_GetItem(type->tp_dict, EMBED_NAME("_abc_impl")) == NULL)
        return Py_XNewRef(recipe);
    PyObject *registry_steps = SUPPORT("registry_steps");
    AUTO_DECREF PyObject *steps = registry_steps != NULL ? PyObject_CallOneArg(registry_steps, object) : NULL;
    return steps != NULL ? PySequence_Concat(recipe, steps) : NULL;
}

static PyObject *do_nothing(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    Py_RETURN_NONE;
}

/* type.__new__ always calls `__init_subclass__`, so each is set aside: pushed after its class. */
static bool set_hooks_aside(PyObject *bases, struct buffer *hooks)
{
    PyObject *name = EMBED_NAME("__init_subclass__");
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bases); i++) {
        PyObject *base = PyTuple_GET_ITEM(bases, i);
        if (!PyType_Check(base)) {
            PyErr_Format(lost_cannot_save, "one of its bases is %R", base);
            return false;
        }
        PyObject *order = ((PyTypeObject *)base)->tp_mro;
        for (Py_ssize_t j = 0; order != NULL && j < PyTuple_GET_SIZE(order); j++) {
            PyTypeObject *ancestor = (PyTypeObject *)PyTuple_GET_ITEM(order, j);
            PyObject *hook = PyType_HasFeature(ancestor, Py_TPFLAGS_HEAPTYPE)
                                 ? PyDict_GetItem(ancestor->tp_dict, name)
                                 : NULL;
            if (hook == NULL || hook == NATIVE("do_nothing"))
                continue;
            if (!objects_push(hooks, (PyObject *)ancestor) || !objects_push(hooks, hook) ||
                PyDict_SetItem(ancestor->tp_dict, name, NATIVE("do_nothing")) < 0)
                return false;
        }
    }
    return true;
}

/* Replacing a value allocates nothing, and so cannot fail. */
static void put_hooks_back(const struct buffer *hooks)
{
    PyObject **items = ARRAY_ITEMS(hooks, PyObject *);
    for (size_t i = 0; i + 1 < ARRAY_COUNT(hooks, PyObject *); i += 2) {
        PyDict_SetItem(((PyTypeObject *)items[i])->tp_dict, EMBED_NAME("__init_subclass__"), items[i + 1]);
        PyType_Modified((PyTypeObject *)items[i]);
    }
}

static PyObject *make_class(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyTypeObject *metaclass;
    PyObject *name;
    PyObject *qualified;
    PyObject *bases;
    PyObject *slots;
    if (!PyArg_ParseTuple(arguments, "O!UUO!O", &PyType_Type, &metaclass, &name, &qualified, &PyTuple_Type,
                          &bases, &slots))
        return NULL;
    if (!fields_is_plain_metaclass(metaclass))
        return PyErr_Format(lost_cannot_save, "its metaclass is written in C");
    AUTO_DECREF PyObject *namespace =
        Py_BuildValue("{sOss}", "__qualname__", qualified, "__module__", "__main__");
    if (namespace == NULL || (slots != Py_None && PyDict_SetItemString(namespace, "__slots__", slots) < 0))
        return NULL;
    AUTO_DECREF PyObject *parts = PyTuple_Pack(3, name, bases, namespace);
    AUTO_OBJECTS struct buffer hooks = {0};
    PyObject *made =
        parts != NULL && set_hooks_aside(bases, &hooks) ? PyType_Type.tp_new(metaclass, parts, NULL) : NULL;
    put_hooks_back(&hooks);
    if (made != NULL && fields_native_base(metaclass)->tp_init(made, parts, NULL) < 0)
        Py_CLEAR(made);
    return made;
}

/*
 * Updates what writing to the class's dict does not: the C slots, the abstract flag, and a property's name.
 */
static bool update_type_slots(PyObject *type, PyObject *name, PyObject *value)
{
    if (Py_IS_TYPE(value, &PyProperty_Type)) {
        AUTO_DECREF PyObject *named =
            PyObject_CallMethodObjArgs(value, EMBED_NAME("__set_name__"), type, name, NULL);
        if (named == NULL)
            return false;
    }
    if (!is_special(name))
        return true;
    PyObject *above = _PyType_Lookup(Py_TYPE(type), name);
    bool intercepted = above != NULL && Py_TYPE(above)->tp_descr_set != NULL &&
                       PyUnicode_CompareWithASCIIString(name, "__abstractmethods__") != 0;
    return intercepted || PyType_Type.tp_setattro(type, name, value) == 0;
}

static PyObject *put_namespace(PyObject *arguments, bool is_whole)
{
    PyTypeObject *type;
    PyObject *namespace;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyType_Type, &type, &PyDict_Type, &namespace))
        return NULL;
    if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE))
        return PyErr_Format(PyExc_TypeError, "%s cannot be changed", type->tp_name);
    PyType_Modified(type);
    if (is_whole)
        PyDict_Clear(type->tp_dict);
    int updated = PyDict_Update(type->tp_dict, namespace);
    PyType_Modified(type);
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t position = 0; updated == 0 && PyDict_Next(namespace, &position, &name, &value);)
        if (!update_type_slots((PyObject *)type, name, value))
            return NULL;
    return updated == 0 ? Py_NewRef(Py_None) : NULL;
}

static PyObject *extend_class(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    return put_namespace(arguments, false);
}

static PyObject *fill_class(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    return put_namespace(arguments, true);
}

/* `__subclasses__()` lists them as they were defined, and may be all that still leads to some. */
static PyObject *order_subclasses(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyTypeObject *type;
    PyObject *subclasses;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyType_Type, &type, &PyList_Type, &subclasses))
        return NULL;
    PyObject *by_address = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) ? type->tp_subclasses : NULL;
    for (Py_ssize_t i = 0; by_address != NULL && i < PyList_GET_SIZE(subclasses); i++) {
        AUTO_DECREF PyObject *key = PyLong_FromVoidPtr(PyList_GET_ITEM(subclasses, i));
        AUTO_DECREF PyObject *entry = key != NULL ? Py_XNewRef(PyDict_GetItem(by_address, key)) : NULL;
        if (key == NULL || (entry != NULL && (PyDict_DelItem(by_address, key) < 0 ||
                                              PyDict_SetItem(by_address, key, entry) < 0)))
            return NULL;
    }
    Py_RETURN_NONE;
}

/* The dict itself, of which `__dict__` is a view. */
static PyObject *class_namespace(PyObject *Py_UNUSED(module), PyObject *type)
{
    if (!PyType_Check(type))
        return PyErr_Format(PyExc_TypeError, "a class is required");
#if PY_VERSION_HEX >= 0x030c0000
    return PyType_GetDict((PyTypeObject *)type);
#else
    return Py_NewRef(((PyTypeObject *)type)->tp_dict);
#endif
}

PyObject *recipe_for_descriptor(PyObject *descriptor)
{
    return Py_BuildValue("((OOO))", NATIVE("own_descriptor"), PyDescr_TYPE(descriptor),
                         PyDescr_NAME(descriptor));
}

static PyObject *own_descriptor(PyObject *module, PyObject *arguments)
{
    PyObject *type;
    PyObject *name;
    if (!PyArg_ParseTuple(arguments, "OU", &type, &name))
        return NULL;
    /* From 3.15 all classes share one `__dict__` and one `__weakref__`, which only claim to be `object`'s. */
    bool is_shared =
        type == (PyObject *)&PyBaseObject_Type && _PyType_Lookup(&PyBaseObject_Type, name) == NULL;
    AUTO_DECREF PyObject *owner = is_shared ? embed_lookup("_cellkeep.samples", "Record") : Py_NewRef(type);
    AUTO_DECREF PyObject *namespace = owner != NULL ? class_namespace(module, owner) : NULL;
    return namespace != NULL ? PyObject_GetItem(namespace, name) : NULL;
}

PyObject *recipe_for_property(PyObject *property)
{
    return Py_BuildValue("((ONNNN))", &PyProperty_Type, PyObject_GetAttr(property, EMBED_NAME("fget")),
                         PyObject_GetAttr(property, EMBED_NAME("fset")),
                         PyObject_GetAttr(property, EMBED_NAME("fdel")),
                         PyObject_GetAttr(property, EMBED_NAME("__doc__")));
}

/* A staticmethod or a classmethod. */
PyObject *recipe_for_method_wrapper(PyObject *wrapper)
{
    return Py_BuildValue("((ON)(ON))", Py_TYPE(wrapper), PyObject_GetAttr(wrapper, EMBED_NAME("__func__")),
                         NATIVE("set_fields"), PyObject_CallOneArg(NATIVE("fields"), wrapper));
}

PyMethodDef class_functions[] = {
    {"make_class", make_class, METH_VARARGS, NULL},
    {"extend_class", extend_class, METH_VARARGS, NULL},
    {"fill_class", fill_class, METH_VARARGS, NULL},
    {"order_subclasses", order_subclasses, METH_VARARGS, NULL},
    {"do_nothing", do_nothing, METH_NOARGS, NULL},
    {"class_namespace", class_namespace, METH_O, NULL},
    {"own_descriptor", own_descriptor, METH_VARARGS, NULL},
    {0},
};
