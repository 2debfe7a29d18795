/*
 * Functions that no library owns are saved whole. Re-homing needs no step of its own: a function's globals
 * are one of its parts, and the namespace of `__main__`, known by its identity, is written as OP_HOME and
 * read back as the live one.
 */
#include "worker/snapshot/objects/recipes.h"

#include "worker/snapshot/bridge.h"

#define FIELD(name, member, type)                      \
    {                                                  \
        name, offsetof(PyFunctionObject, member), type \
    }

/* Set in place, as the attributes would evaluate lazy annotations, and some have no setter. */
static const struct function_field {
    const char *name;
    size_t offset;
    PyTypeObject *type; /* or NULL for any */
} function_fields[] = {
    FIELD("__name__", func_name, &PyUnicode_Type),
    FIELD("__qualname__", func_qualname, &PyUnicode_Type),
    FIELD("__module__", func_module, NULL),
    FIELD("__doc__", func_doc, NULL),
    FIELD("__builtins__", func_builtins, NULL),
    FIELD("__defaults__", func_defaults, &PyTuple_Type),
    FIELD("__kwdefaults__", func_kwdefaults, &PyDict_Type),
    FIELD("__closure__", func_closure, &PyTuple_Type),
    FIELD("__annotations__", func_annotations, NULL),
    FIELD("__dict__", func_dict, &PyDict_Type),
#if PY_VERSION_HEX >= 0x030c0000
    FIELD("__type_params__", func_typeparams, &PyTuple_Type),
#endif
#if PY_VERSION_HEX >= 0x030e0000
    FIELD("__annotate__", func_annotate, NULL),
#endif
};

/* The arguments of types.CodeType. */
static const char *const code_fields[] = {
    "co_argcount",  "co_posonlyargcount", "co_kwonlyargcount", "co_nlocals",
    "co_stacksize", "co_flags",           "co_code",           "co_consts",
    "co_names",     "co_varnames",        "co_filename",       "co_name",
    "co_qualname",  "co_firstlineno",     "co_linetable",      "co_exceptiontable",
    "co_freevars",  "co_cellvars",
};

static PyObject *interned(PyObject **cache, const char *name)
{
    return *cache != NULL ? *cache : (*cache = PyUnicode_InternFromString(name));
}

static PyObject *field_name(size_t index)
{
    static PyObject *names[COUNT_OF(function_fields)];
    return interned(&names[index], function_fields[index].name);
}

static PyObject **field_in(PyObject *function, size_t index)
{
    return (PyObject **)(void *)((char *)function + function_fields[index].offset);
}

PyObject *recipe_for_function(PyObject *function)
{
    AUTO_DECREF PyObject *fields = PyDict_New();
    for (size_t i = 0; fields != NULL && i < COUNT_OF(function_fields); i++) {
        PyObject *value = *field_in(function, i);
        if (value != NULL && (field_name(i) == NULL || PyDict_SetItem(fields, field_name(i), value) < 0))
            return NULL;
    }
    /* A copy: the function's own tuple could still be open, and so without its cells, when it is needed. */
    PyObject *closure = PyFunction_GET_CLOSURE(function);
    AUTO_DECREF PyObject *cells = fields != NULL && closure != NULL ? PySequence_List(closure) : NULL;
    if (closure != NULL && (cells == NULL || PyDict_SetItem(fields, EMBED_NAME("__closure__"), cells) < 0))
        return NULL;
    return Py_BuildValue("((OOO)(OO))", NATIVE("make_function"), PyFunction_GET_CODE(function),
                         PyFunction_GET_GLOBALS(function), NATIVE("fill_function"), fields);
}

/* With empty cells, so that it is safe to call before it is filled. */
static PyObject *make_function(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyCodeObject *code;
    PyObject *globals;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyCode_Type, &code, &PyDict_Type, &globals))
        return NULL;
    AUTO_DECREF PyObject *function = PyFunction_New((PyObject *)code, globals);
    AUTO_DECREF PyObject *cells = function != NULL ? PyTuple_New(code->co_nfreevars) : NULL;
    for (int i = 0; cells != NULL && i < code->co_nfreevars; i++) {
        PyTuple_SET_ITEM(cells, i, PyCell_New(NULL));
        if (PyTuple_GET_ITEM(cells, i) == NULL)
            return NULL;
    }
    if (cells == NULL || (code->co_nfreevars > 0 && PyFunction_SetClosure(function, cells) < 0))
        return NULL;
    return Py_NewRef(function);
}

static PyObject *closure_from(PyObject *function, PyObject *cells)
{
    AUTO_DECREF PyObject *closure = PySequence_Tuple(cells);
    bool fits = closure != NULL &&
                PyTuple_GET_SIZE(closure) == ((PyCodeObject *)PyFunction_GET_CODE(function))->co_nfreevars;
    for (Py_ssize_t i = 0; fits && i < PyTuple_GET_SIZE(closure); i++)
        fits = PyCell_Check(PyTuple_GET_ITEM(closure, i));
    return fits ? Py_NewRef(closure) : PyErr_Format(PyExc_ValueError, "its closure does not fit its code");
}

static PyObject *fill_function(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *function;
    PyObject *fields;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyFunction_Type, &function, &PyDict_Type, &fields))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(function_fields); i++) {
        const struct function_field *field = &function_fields[i];
        PyObject *saved = field_name(i) != NULL ? PyDict_GetItemWithError(fields, field_name(i)) : NULL;
        bool is_closure = saved != NULL && field->offset == offsetof(PyFunctionObject, func_closure);
        AUTO_DECREF PyObject *value = is_closure ? closure_from(function, saved) : Py_XNewRef(saved);
        if (PyErr_Occurred())
            return NULL;
        if (value != NULL && field->type != NULL && !PyObject_TypeCheck(value, field->type))
            return PyErr_Format(PyExc_TypeError, "its %s is %R", field->name, value);
        if (value != NULL)
            Py_XSETREF(*field_in(function, i), Py_NewRef(value));
    }
#if PY_VERSION_HEX >= 0x030d0000
    /* As `def` does. Calls of a function that has no version are never specialised. */
    ((PyFunctionObject *)function)->func_version =
        ((PyCodeObject *)PyFunction_GET_CODE(function))->co_version;
#endif
    Py_RETURN_NONE;
}

PyObject *recipe_for_code(PyObject *code)
{
    static PyObject *names[COUNT_OF(code_fields)];
    AUTO_DECREF PyObject *step = PyTuple_New(1 + COUNT_OF(code_fields));
    if (step == NULL)
        return NULL;
    PyTuple_SET_ITEM(step, 0, Py_NewRef(&PyCode_Type));
    for (size_t i = 0; i < COUNT_OF(code_fields); i++) {
        PyObject *value =
            interned(&names[i], code_fields[i]) != NULL ? PyObject_GetAttr(code, names[i]) : NULL;
        if (value == NULL)
            return NULL;
        PyTuple_SET_ITEM(step, (Py_ssize_t)i + 1, value);
    }
    return PyTuple_Pack(1, step);
}

PyObject *recipe_for_cell(PyObject *cell)
{
    if (PyCell_GET(cell) == NULL)
        return Py_BuildValue("((O))", NATIVE("make_cell"));
    return Py_BuildValue("((O)(O{OO}))", NATIVE("make_cell"), NATIVE("fill_cell"),
                         EMBED_NAME("cell_contents"), PyCell_GET(cell));
}

static PyObject *make_cell(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyCell_New(NULL);
}

static PyObject *fill_cell(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *cell;
    PyObject *fields;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyCell_Type, &cell, &PyDict_Type, &fields) ||
        PyCell_Set(cell, PyDict_GetItem(fields, EMBED_NAME("cell_contents"))) < 0)
        return NULL;
    Py_RETURN_NONE;
}

PyObject *recipe_for_method(PyObject *method)
{
    return Py_BuildValue("((OOO))", &PyMethod_Type, PyMethod_GET_FUNCTION(method), PyMethod_GET_SELF(method));
}

PyMethodDef function_functions[] = {
    {"make_function", make_function, METH_VARARGS, NULL},
    {"fill_function", fill_function, METH_VARARGS, NULL},
    {"make_cell", make_cell, METH_NOARGS, NULL},
    {"fill_cell", fill_cell, METH_VARARGS, NULL},
    {0},
};
