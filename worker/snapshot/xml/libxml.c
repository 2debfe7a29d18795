#include "worker/snapshot/xml/libxml.h"

#include <dlfcn.h>
#include <stddef.h>

#include "worker/snapshot/lost.h"

struct libxml libxml;

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
    {"xmlFree", offsetof(struct libxml, free)},
    {"xmlStringTextNoenc", offsetof(struct libxml, unescaped)},
    {"xmlStrdup", offsetof(struct libxml, copy_string)},
    {"xmlNewDocNode", offsetof(struct libxml, new_element)},
    {"xmlNewNsProp", offsetof(struct libxml, new_attribute)},
    {"xmlNewDocText", offsetof(struct libxml, new_text)},
    {"xmlNewCDataBlock", offsetof(struct libxml, new_cdata)},
    {"xmlNewDocComment", offsetof(struct libxml, new_comment)},
    {"xmlNewDocPI", offsetof(struct libxml, new_instruction)},
    {"xmlNewReference", offsetof(struct libxml, new_reference)},
    {"xmlNewDtd", offsetof(struct libxml, new_dtd)},
    {"xmlNewNs", offsetof(struct libxml, declare)},
    {"xmlSearchNsByHref", offsetof(struct libxml, find_namespace)},
    {"xmlAddID", offsetof(struct libxml, add_id)},
    {"xmlNodeGetContent", offsetof(struct libxml, copy_content)},
    {"xmlStringGetNodeList", offsetof(struct libxml, parse_value)},
    {"xmlParserInputBufferCreateMem", offsetof(struct libxml, new_input)},
    {"xmlIOParseDTD", offsetof(struct libxml, parse_dtd)},
    {"xmlUnlinkNode", offsetof(struct libxml, unlink)},
    {"xmlFreeNode", offsetof(struct libxml, free_node)},
    {"xmlBufferCreate", offsetof(struct libxml, new_buffer)},
    {"xmlNodeDump", offsetof(struct libxml, dump)},
    {"xmlBufferContent", offsetof(struct libxml, buffer_content)},
    {"xmlBufferFree", offsetof(struct libxml, free_buffer)},
};

bool libxml_require(void)
{
    if (libxml.free == NULL)
        PyErr_SetString(lost_cannot_save, "this build of lxml does not export the functions of libxml2");
    return libxml.free != NULL;
}

int xml_node_at(PyObject *address, void *node)
{
    *(void **)node = PyLong_AsVoidPtr(address);
    return PyErr_Occurred() == NULL;
}

/* A wheel has libxml2 inside the extension. Otherwise it is a dependency, which dlsym searches too. */
static PyObject *xml_use_library(PyObject *Py_UNUSED(module), PyObject *path)
{
    AUTO_DECREF PyObject *encoded = PyUnicode_EncodeFSDefault(path);
    if (encoded == NULL)
        return NULL;
    void *library = dlopen(PyBytes_AS_STRING(encoded), RTLD_LAZY | RTLD_NOLOAD);
    struct libxml found = {0};
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *symbol = library != NULL ? dlsym(library, symbols[i].name) : NULL;
        if (symbol == NULL)
            Py_RETURN_NONE;
        memcpy((char *)&found + symbols[i].offset, (void *)&symbol, sizeof symbol);
    }
    libxml = found;
    Py_RETURN_NONE;
}

static PyObject *xml_top(PyObject *Py_UNUSED(module), PyObject *address)
{
    struct xml_node *node;
    if (!xml_node_at(address, (void *)&node))
        return NULL;
    while (node->parent != NULL)
        node = node->parent;
    while (!xml_is_document(node->type) && node->previous != NULL)
        node = node->previous;
    return PyLong_FromVoidPtr(node);
}

static PyObject *xml_copy_string(PyObject *Py_UNUSED(module), PyObject *text)
{
    const char *string = libxml_require() ? PyUnicode_AsUTF8(text) : NULL;
    if (string == NULL)
        return NULL;
    char *copy = libxml.copy_string(string);
    return copy != NULL ? PyLong_FromVoidPtr(copy) : PyErr_NoMemory();
}

PyMethodDef libxml_functions[] = {
    {"xml_copy_string", xml_copy_string, METH_O, NULL},
    {"xml_use_library", xml_use_library, METH_O, NULL},
    {"xml_top", xml_top, METH_O, NULL},
    {0},
};
