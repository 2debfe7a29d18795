/*
 * The public structs and the functions of libxml2 that an image of a tree needs. The worker does not link
 * that library: it calls the copy that lxml has loaded.
 */
#ifndef WORKER_SNAPSHOT_XML_LIBXML_H
#define WORKER_SNAPSHOT_XML_LIBXML_H

#include "worker/embed.h"

enum xml_type {
    XML_END = 0, /* not libxml2's: in an image, it ends a list of nodes */
    XML_ELEMENT = 1,
    XML_ATTRIBUTE = 2,
    XML_TEXT = 3,
    XML_CDATA = 4,
    XML_REFERENCE = 5,
    XML_INSTRUCTION = 7,
    XML_COMMENT = 8,
    XML_DOCUMENT = 9,
    XML_HTML_DOCUMENT = 13,
    XML_DTD = 14,
    XML_INCLUDE_START = 19,
    XML_INCLUDE_END = 20
};

#define XML_ID_ATTRIBUTE 2
/* A text node on this line or a later one has its number in `long_line`. */
#define XML_LAST_SHORT_LINE 65535

struct xml_namespace {
    struct xml_namespace *next;
    int type;
    const char *uri, *prefix;
};

/* Every kind of node begins alike, and is allocated only as large as its own part of the union. */
struct xml_node {
    PyObject *proxy; /* lxml's element, while there is one */
    int type;
    char *name;
    struct xml_node *children, *last, *parent, *next, *previous, *document;
    union {
        struct {
            struct xml_namespace *namespace;
            const char *content;
            struct xml_node *attributes;
            struct xml_namespace *declarations;
            uintptr_t long_line;
            unsigned short line;
        };
        struct {
            struct xml_namespace *namespace;
            int type;
        } attribute;
        struct {
            void *notations, *elements, *attributes, *entities;
            char *public_id, *system_id;
        } dtd;
        struct {
            int compression, standalone;
            struct xml_node *internal_dtd, *external_dtd;
            void *implicit_namespace;
            char *version, *encoding;
            void *ids, *references;
            char *url;
            int charset;
            void *names, *validation;
            int parse_flags, properties;
        } head;
    };
};

struct libxml {
    void (**free)(void *);
    const char *unescaped; /* the name of a text node that is written without escapes */
    char *(*copy_string)(const char *);
    struct xml_node *(*new_element)(struct xml_node *document, void *, const char *name, const char *);
    struct xml_node *(*new_attribute)(struct xml_node *element, void *, const char *name, const char *);
    struct xml_node *(*new_text)(struct xml_node *document, const char *content);
    struct xml_node *(*new_cdata)(struct xml_node *document, const char *content, int size);
    struct xml_node *(*new_comment)(struct xml_node *document, const char *content);
    struct xml_node *(*new_instruction)(struct xml_node *document, const char *name, const char *content);
    struct xml_node *(*new_reference)(struct xml_node *document, const char *name);
    struct xml_node *(*new_dtd)(struct xml_node *document, const char *, const char *, const char *);
    struct xml_namespace *(*declare)(struct xml_node *element, const char *uri, const char *prefix);
    struct xml_namespace *(*find_namespace)(struct xml_node *document, struct xml_node *, const char *uri);
    void *(*add_id)(void *, struct xml_node *document, const char *value, struct xml_node *attribute);
    char *(*copy_content)(const struct xml_node *);
    struct xml_node *(*parse_value)(struct xml_node *document, const char *value);
    void *(*new_input)(const char *text, int size, int encoding);
    struct xml_node *(*parse_dtd)(void *, void *input, int encoding); /* frees the input */
    void (*unlink)(struct xml_node *);
    void (*free_node)(struct xml_node *);
    void *(*new_buffer)(void);
    int (*dump)(void *buffer, struct xml_node *document, struct xml_node *, int, int);
    const char *(*buffer_content)(const void *buffer);
    void (*free_buffer)(void *buffer);
};

/* Set by xml_use_library. */
extern struct libxml libxml;

/* False, with an exception set, until xml_use_library has succeeded. */
MUST_CHECK bool libxml_require(void);
/* A converter for "O&", from an address. */
int xml_node_at(PyObject *address, void *node);

static inline bool xml_is_document(int type)
{
    return type == XML_DOCUMENT || type == XML_HTML_DOCUMENT;
}

static inline bool xml_is_element(int type)
{
    return type == XML_ELEMENT || type == XML_INCLUDE_START || type == XML_INCLUDE_END;
}

extern PyMethodDef libxml_functions[], xml_image_functions[];

#endif
