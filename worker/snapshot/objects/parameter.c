/*
 * From Python 3.12, type variables and aliases are written in C and hold functions that compute their values
 * when first asked. No constructor takes those, so their fields are copied: all are objects, but for a last
 * word of flags in the types that have a variance.
 */
#include "worker/snapshot/objects/recipes.h"

#include "worker/snapshot/lost.h"
#include "worker/snapshot/objects/fields.h"

#if PY_VERSION_HEX >= 0x03100000
#error "check the fields of the types in Objects/typevarobject.c"
#endif

#define SINCE(minor) (PY_MINOR_VERSION >= (minor))

/* How many objects it holds, or -1 with an exception set. */
static Py_ssize_t part_count(PyObject *object)
{
    static const struct {
        const char *name;
        size_t parts;
        bool has_flags;
    } kinds[] = {
        {"typing.TypeVar", SINCE(13) ? 7 : 5, true},
        {"typing.ParamSpec", SINCE(13) ? 4 : 2, true},
        {"typing.TypeVarTuple",
         SINCE(15)   ? 4
         : SINCE(13) ? 3
                     : 1,
         SINCE(15)},
        {"typing.TypeAliasType", SINCE(15) ? 6 : 5, false},
    };
    const PyTypeObject *type = Py_TYPE(object);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(type->tp_name, kinds[i].name) != 0 || fields_is_python_class(type))
            continue;
        size_t words = kinds[i].parts + kinds[i].has_flags;
        if ((size_t)type->tp_basicsize == sizeof *object + words * sizeof(PyObject *))
            return (Py_ssize_t)kinds[i].parts;
        PyErr_SetString(lost_cannot_save, LOST_UNKNOWN_LAYOUT);
        return -1;
    }
    PyErr_SetString(PyExc_TypeError, "a type variable or alias is required");
    return -1;
}

/* Each part is a tuple of one object, or of none. */
static PyObject *parameter_parts(PyObject *Py_UNUSED(module), PyObject *object)
{
    Py_ssize_t count = part_count(object);
    PyObject *const *fields = (PyObject **)(object + 1);
    AUTO_DECREF PyObject *parts = count >= 0 ? PyTuple_New(count) : NULL;
    for (Py_ssize_t i = 0; parts != NULL && i < count; i++) {
        PyTuple_SET_ITEM(parts, i, PyTuple_Pack(fields[i] != NULL, fields[i]));
        if (PyTuple_GET_ITEM(parts, i) == NULL)
            return NULL;
    }
    return Py_XNewRef(parts);
}

static PyObject *fill_parameter(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *object;
    PyObject *parts;
    if (!PyArg_ParseTuple(arguments, "OO!", &object, &PyTuple_Type, &parts))
        return NULL;
    if (part_count(object) != PyTuple_GET_SIZE(parts))
        return PyErr_Format(PyExc_TypeError, "its type has other fields now");
    PyObject **fields = (PyObject **)(object + 1);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parts); i++) {
        PyObject *value = NULL;
        if (!PyArg_UnpackTuple(PyTuple_GET_ITEM(parts, i), "a part", 0, 1, &value))
            return NULL;
        Py_XSETREF(fields[i], Py_XNewRef(value));
    }
    Py_RETURN_NONE;
}

PyMethodDef parameter_functions[] = {
    {"parameter_parts", parameter_parts, METH_O, NULL},
    {"fill_parameter", fill_parameter, METH_VARARGS, NULL},
    {0},
};
