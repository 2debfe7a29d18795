/*
 * Reads a StringIO in slices. Its own methods join all that was written, or widen it to four bytes a
 * character. The struct is that of CPython's Modules/_io/stringio.c.
 */
#include "worker/snapshot/native/native.h"

#include "worker/snapshot/objects/fields.h"

#define LAST_KNOWN_VERSION 0x030fffff
#define STATE_REALIZED 1

struct string_file {
    PyObject head;
    Py_UCS4 *wide; /* the text, once it is realized */
    Py_ssize_t position, length;
    size_t capacity;
    int state;
#if PY_VERSION_HEX < 0x030c0000
    PyObject *written[2]; /* lists of str, the older first, or NULL */
#elif PY_VERSION_HEX < 0x030e0000
    _PyUnicodeWriter writer;
#else
    _PyUnicodeWriter *writer;
#endif
    char is_ready, is_closed, reads_universal, translates;
    PyObject *decoder, *read_newline, *written_newline, *dict, *weak_references;
#if PY_VERSION_HEX >= 0x030c0000
    void *module_state;
#endif
};

static struct string_file *known_file(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    while (type != NULL &&
           (strcmp(type->tp_name, "_io.StringIO") != 0 || !PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE)))
        type = type->tp_base;
    struct string_file *file = (struct string_file *)object;
    bool is_known = PY_VERSION_HEX <= LAST_KNOWN_VERSION && type != NULL &&
                    type->tp_basicsize == sizeof *file &&
                    type->tp_dictoffset == offsetof(struct string_file, dict);
    return is_known && file->is_ready && !file->is_closed ? file : NULL;
}

static int to_file(PyObject *object, void *file)
{
    *(struct string_file **)file = known_file(object);
    if (*(struct string_file **)file == NULL)
        PyErr_SetString(PyExc_ValueError, "it is not an open StringIO");
    return *(struct string_file **)file != NULL;
}

static PyObject *string_file_state(PyObject *Py_UNUSED(module), PyObject *object)
{
    const struct string_file *file = known_file(object);
    if (file == NULL)
        Py_RETURN_NONE;
    return Py_BuildValue("(nOO)", file->length, file->state == STATE_REALIZED ? Py_True : Py_False,
                         file->read_newline != NULL ? file->read_newline : Py_None);
}

#if PY_VERSION_HEX < 0x030c0000
static PyObject *slice_written(const struct string_file *file, Py_ssize_t start, Py_ssize_t end)
{
    AUTO_DECREF PyObject *parts = PyList_New(0);
    AUTO_DECREF PyObject *nothing = parts != NULL ? PyUnicode_New(0, 0) : NULL;
    for (size_t list = 0; nothing != NULL && list < COUNT_OF(file->written); list++) {
        PyObject *texts = file->written[list];
        for (Py_ssize_t i = 0; texts != NULL && i < PyList_GET_SIZE(texts) && end > 0; i++) {
            Py_ssize_t length = PyUnicode_GET_LENGTH(PyList_GET_ITEM(texts, i));
            if (start < length) {
                AUTO_DECREF PyObject *part =
                    PyUnicode_Substring(PyList_GET_ITEM(texts, i), start > 0 ? start : 0, end);
                if (part == NULL || PyList_Append(parts, part) < 0)
                    return NULL;
            }
            start -= length;
            end -= length;
        }
    }
    return nothing != NULL ? PyUnicode_Join(nothing, parts) : NULL;
}
#else
static PyObject *slice_written(const struct string_file *file, Py_ssize_t start, Py_ssize_t end)
{
#if PY_VERSION_HEX < 0x030e0000
    const _PyUnicodeWriter *writer = &file->writer;
#else
    const _PyUnicodeWriter *writer = file->writer;
#endif
    /* Its own `kind` is 0 while it only borrows the str that was written first. */
    return PyUnicode_FromKindAndData(PyUnicode_KIND(writer->buffer),
                                     (char *)writer->data + start * PyUnicode_KIND(writer->buffer),
                                     end - start);
}
#endif

static PyObject *string_file_slice(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct string_file *file;
    Py_ssize_t start;
    Py_ssize_t end;
    if (!PyArg_ParseTuple(arguments, "O&nn", to_file, &file, &start, &end))
        return NULL;
    end = end < file->length ? end : file->length;
    if (start < 0 || start >= end)
        return PyUnicode_New(0, 0);
    if (file->state == STATE_REALIZED)
        return PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, file->wide + start, end - start);
    return slice_written(file, start, end);
}

/* The text has had its newlines translated once already. */
static PyObject *string_file_append(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct string_file *file;
    PyObject *text;
    if (!PyArg_ParseTuple(arguments, "O&U", to_file, &file, &text))
        return NULL;
    AUTO_DECREF PyObject *write =
        PyObject_GetAttr((PyObject *)fields_native_base(Py_TYPE(&file->head)), EMBED_NAME("write"));
    if (write == NULL)
        return NULL;
    PyObject *decoder = take_pointer((void *)&file->decoder);
    PyObject *newline = take_pointer((void *)&file->written_newline);
    PyObject *result = PyObject_CallFunctionObjArgs(write, &file->head, text, NULL);
    file->decoder = decoder;
    file->written_newline = newline;
    return result;
}

PyMethodDef string_file_functions[] = {
    {"string_file_state", string_file_state, METH_O, NULL},
    {"string_file_slice", string_file_slice, METH_VARARGS, NULL},
    {"string_file_append", string_file_append, METH_VARARGS, NULL},
    {0},
};
