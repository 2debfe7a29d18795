#include "policy/protocol/fields.h"

#include "policy/protocol/wire.h"

void fields_pack(struct buffer *out, const struct field *field, const void *record)
{
    struct wire_map map = wire_begin_map(out);
    wire_add_string(&map, "version", CELLKEEP_VERSION);
    for (; field->key != NULL; field++) {
        const void *value = (const char *)record + field->offset;
        if (field->kind == FIELD_STRINGS)
            wire_put_strings(wire_add_key(&map, field->key), value);
        else if (field->kind != FIELD_PATH)
            wire_add_bin(&map, field->key,
                         field->kind == FIELD_BYTES ? *(const struct bytes *)value
                                                    : bytes_of(value, field->size));
        else if (*(char *const *)value != NULL)
            wire_add_bin(&map, field->key, bytes_of_string(*(char *const *)value));
    }
}

static bool unpack_field(const struct field *field, void *value, msgpack_object item, struct error *error)
{
    struct bytes data = unpack_data(item);
    if (field->kind == FIELD_STRINGS)
        return unpack_strings(value, item, error);
    if (field->kind == FIELD_PATH)
        return data.size == 0 || (*(char **)value = strndup((const char *)data.data, data.size)) != NULL ||
               error_no_memory(error);
    if (field->kind == FIELD_PLAIN && data.size != field->size)
        return error_set(error, ERROR_WORKER_FAILED,
                         "cellkeep-worker is not of cellkeep's build; install both again");
    memcpy(value, field->kind == FIELD_BYTES ? (const void *)&data : data.data, field->size);
    return true;
}

bool fields_unpack(const struct field *field, void *record, msgpack_object body, struct error *error)
{
    if (!bytes_is(unpack_data(unpack_get(body, "version")), CELLKEEP_VERSION))
        return error_set(error, ERROR_WORKER_FAILED,
                         "cellkeep-worker is version " CELLKEEP_VERSION
                         " and cellkeep is not; install both again");
    for (; field->key != NULL; field++)
        if (!unpack_field(field, (char *)record + field->offset, unpack_get(body, field->key), error))
            return false;
    return true;
}
