/* A structure, sent between two processes of one build by a table of its fields. */
#ifndef POLICY_PROTOCOL_FIELDS_H
#define POLICY_PROTOCOL_FIELDS_H

#include "policy/protocol/unpack.h"

enum field_kind {
    FIELD_PLAIN, /* it holds no pointer, and travels as its bytes */
    FIELD_PATH,  /* a char *, or NULL */
    FIELD_STRINGS,
    FIELD_BYTES /* borrowed from the message */
};

/* A table of these ends with a row of zeros. */
struct field {
    const char *key;
    size_t offset, size;
    enum field_kind kind;
};

/* clang-format off */
#define FIELD(type, name, kind) {#name, offsetof(type, name), sizeof(((type *)0)->name), kind}
/* clang-format on */

void fields_pack(struct buffer *out, const struct field *field, const void *record);
/* The record's pointers and lists must be empty. The caller frees them, even after a failure. */
MUST_CHECK bool fields_unpack(const struct field *field, void *record, msgpack_object body,
                              struct error *error);

#endif
