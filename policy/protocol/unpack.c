#include "policy/protocol/unpack.h"

#include "policy/protocol/wire.h"

bool unpack(msgpack_unpacked *message, struct bytes bytes, struct error *error)
{
    if (bytes.size == 0)
        return true;
    struct wire_scan scan = {0};
    if (wire_scan_short(&scan, bytes, UNPACK_MAX_VALUES + 1, error) == WIRE_REFUSED)
        return false;
    if (scan.values > UNPACK_MAX_VALUES)
        return error_set(error, ERROR_TOO_LARGE, "a message has over %d values", UNPACK_MAX_VALUES);
    /* msgpack-c gives one status for too deep a message and for a failed allocation, which sets errno. */
    errno = 0;
    if (msgpack_unpack_next(message, (const char *)bytes.data, scan.size, NULL) == MSGPACK_UNPACK_SUCCESS)
        return true;
    return errno == ENOMEM ? error_no_memory(error)
                           : error_set(error, ERROR_TOO_LARGE, "a message is nested too deeply");
}

msgpack_object unpack_get(msgpack_object map, const char *key)
{
    for (uint32_t i = 0; map.type == MSGPACK_OBJECT_MAP && i < map.via.map.size; i++)
        if (bytes_is(unpack_data(map.via.map.ptr[i].key), key))
            return map.via.map.ptr[i].val;
    return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
}

struct bytes unpack_data(msgpack_object value)
{
    if (value.type == MSGPACK_OBJECT_STR)
        return bytes_of(value.via.str.ptr, value.via.str.size);
    return value.type == MSGPACK_OBJECT_BIN ? bytes_of(value.via.bin.ptr, value.via.bin.size) : BYTES_NONE;
}

bool unpack_bool(msgpack_object value)
{
    return value.type == MSGPACK_OBJECT_BOOLEAN && value.via.boolean;
}

int64_t unpack_int(msgpack_object value, int64_t fallback)
{
    if (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 <= INT64_MAX)
        return (int64_t)value.via.u64;
    return value.type == MSGPACK_OBJECT_NEGATIVE_INTEGER ? value.via.i64 : fallback;
}

double unpack_number(msgpack_object value, double fallback)
{
    if (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        return (double)value.via.u64;
    if (value.type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        return (double)value.via.i64;
    bool is_float = value.type == MSGPACK_OBJECT_FLOAT32 || value.type == MSGPACK_OBJECT_FLOAT64;
    return is_float ? value.via.f64 : fallback;
}

bool unpack_strings(struct string_list *list, msgpack_object array, struct error *error)
{
    for (uint32_t i = 0; array.type == MSGPACK_OBJECT_ARRAY && i < array.via.array.size; i++)
        if (!string_list_add(list, unpack_data(array.via.array.ptr[i]), error))
            return false;
    return true;
}

void unpack_error(struct error *error, struct bytes map, enum error_code fallback)
{
    AUTO_UNPACKED msgpack_unpacked fields = {0};
    if (!unpack(&fields, map, error)) {
        error->code = error->code == ERROR_NO_MEMORY ? ERROR_NO_MEMORY : fallback;
        return;
    }
    struct bytes message = bytes_head(unpack_data(unpack_get(fields.data, "message")), sizeof error->message);
    error_set(error, error_code_named(unpack_data(unpack_get(fields.data, "code")), fallback), "%.*s",
              BYTES_FORMAT(message));
}
