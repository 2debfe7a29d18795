/*
 * Bounded msgpack. msgpack-c writes it. Its reader reserves whatever a length claims and stops at depth 32,
 * so reading is done here, in place and without allocating: a message is checked once, and its values are
 * then carried as the bytes that encode them. An empty `struct bytes` is an absent value.
 */
#ifndef POLICY_PROTOCOL_WIRE_H
#define POLICY_PROTOCOL_WIRE_H

#include "policy/common/string_list.h"

#define WIRE_MAX_SIZE (64 * MIB)
#define WIRE_MAX_DEPTH 200

/* The extension types of plain data. */
enum wire_extension {
    WIRE_EXT_BIG_INT = 1,   /* big-endian two's complement */
    WIRE_EXT_TUPLE = 2,     /* the payload is one msgpack array, which the decoder must check */
    WIRE_EXT_SET = 3,       /* likewise */
    WIRE_EXT_FROZENSET = 4, /* likewise */
    WIRE_EXT_SURROGATES = 5 /* a str with lone surrogates, as UTF-8 that lets them pass */
};

enum wire_type {
    WIRE_ABSENT,
    WIRE_NIL,
    WIRE_BOOL,
    WIRE_INT,
    WIRE_UINT, /* only above INT64_MAX */
    WIRE_FLOAT,
    WIRE_STR,
    WIRE_BIN,
    WIRE_EXT,
    WIRE_ARRAY,
    WIRE_MAP
};

/* A scalar, or the head of an array or map. */
struct wire_token {
    enum wire_type type;
    union {
        bool boolean;
        int64_t integer;
        uint64_t unsigned_integer;
        double real;
        uint32_t count; /* of items or of pairs */
        int8_t extension;
    };
    struct bytes payload; /* of a str, bin or ext */
};

/* Takes one token off `input`. False, taking nothing, if it is cut short or is not msgpack. */
MUST_CHECK bool wire_read_token(struct bytes *input, struct wire_token *token);
/* Reads all of a token but its payload, whose size it sets. Returns the head's size, or 0 as above. */
size_t wire_read_head(struct bytes input, struct wire_token *token);

/* Finds where a message ends in a stream that arrives in pieces. All zeros starts a message. */
struct wire_scan {
    size_t size;   /* of the part checked so far */
    size_t values; /* in that part, at every depth */
    unsigned depth;
    uint32_t pending[WIRE_MAX_DEPTH];
};

enum wire_progress {
    WIRE_COMPLETE, /* the message is the first `scan->size` bytes */
    WIRE_PARTIAL,  /* call again with the same bytes and more */
    WIRE_REFUSED
};

/* Refuses a message as soon as a length shows that it will pass a limit, and any str that is not UTF-8. */
MUST_CHECK enum wire_progress wire_scan(struct wire_scan *scan, struct bytes stream, struct error *error);
/*
 * The same without its fast path, for the short messages that privileged code reads. It is also WIRE_PARTIAL
 * if there is more after `max_values`.
 */
MUST_CHECK enum wire_progress wire_scan_short(struct wire_scan *scan, struct bytes message, size_t max_values,
                                              struct error *error);
/* Checks that `message` is exactly one value. */
MUST_CHECK bool wire_check(struct bytes message, struct error *error);

/* Readers of checked values. A value of another type reads as empty, or as `fallback`. */
enum wire_type wire_type_of(struct bytes value);
bool wire_is_given(struct bytes value);     /* neither absent nor nil */
struct bytes wire_text(struct bytes value); /* the payload of a str */
struct bytes wire_data(struct bytes value); /* the payload of a str or a bin */
bool wire_bool(struct bytes value, bool fallback);
int64_t wire_int(struct bytes value, int64_t fallback);
double wire_number(struct bytes value, double fallback);
/* The value under a str key of a map. */
struct bytes wire_get(struct bytes map, const char *key);

/* Walks an array's items, or a map's keys and values in turn. */
struct wire_items {
    struct bytes rest;
    uint64_t left;
};

struct wire_items wire_items_of(struct bytes container);
MUST_CHECK bool wire_next(struct wire_items *items, struct bytes *item);
MUST_CHECK bool wire_next_pair(struct wire_items *items, struct bytes *key, struct bytes *value);

/* Writers. A failure is left in `out->failed`. */
void wire_put_nil(struct buffer *out);
void wire_put_bool(struct buffer *out, bool value);
void wire_put_int(struct buffer *out, int64_t value);
void wire_put_uint(struct buffer *out, uint64_t value);
void wire_put_float(struct buffer *out, double value);
void wire_put_string(struct buffer *out, const char *string); /* NULL is nil */
void wire_put_text(struct buffer *out, struct bytes text);    /* mends what is not UTF-8 */
void wire_put_bin(struct buffer *out, struct bytes data);
void wire_put_ext(struct buffer *out, int8_t extension, struct bytes payload);
void wire_put_array(struct buffer *out, size_t count);
void wire_put_map(struct buffer *out, size_t count);
void wire_put_value(struct buffer *out, struct bytes value); /* already encoded; absent is nil */
void wire_put_strings(struct buffer *out,
                      const struct string_list *list);              /* as bin: paths need not be UTF-8 */
void wire_put_error(struct buffer *out, const struct error *error); /* {code, message, errno?} */

/* A map that counts its own entries. It is whole after each one, so nothing ends it. */
struct wire_map {
    struct buffer *out;
    size_t start; /* of its head, in `out` */
    size_t count;
};

struct wire_map wire_begin_map(struct buffer *out);
/* Each adds a key, and returns the buffer to which the caller must then write one value. */
struct buffer *wire_add_key(struct wire_map *map, const char *key);
struct buffer *wire_add_text_key(struct wire_map *map, struct bytes key);
/* Each adds a key and its value. */
void wire_add_bool(struct wire_map *map, const char *key, bool value);
void wire_add_int(struct wire_map *map, const char *key, int64_t value);
void wire_add_float(struct wire_map *map, const char *key, double value);
void wire_add_string(struct wire_map *map, const char *key, const char *string);
void wire_add_text(struct wire_map *map, const char *key, struct bytes text);
void wire_add_bin(struct wire_map *map, const char *key, struct bytes data);
void wire_add_value(struct wire_map *map, const char *key, struct bytes value);

#endif
