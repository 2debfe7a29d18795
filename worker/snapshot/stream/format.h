/*
 * The constants of the snapshot format, which docs/snapshot-format.md specifies.
 *
 * A stream is the signature ["cellkeep", version] and then records, each [kind, size, checksum, body]. A body
 * is an array of items, or one bin. In the graph an item is a scalar or a marker: an extension whose type is
 * an operation and whose payload is a number. A marker comes before its children, so nothing nests.
 */
#ifndef WORKER_SNAPSHOT_STREAM_FORMAT_H
#define WORKER_SNAPSHOT_STREAM_FORMAT_H

#include <endian.h>

#include "policy/protocol/wire.h"

#define FORMAT_VERSION 2
#define FORMAT_NAME "cellkeep"
/* The signature's bytes, up to its version. */
#define FORMAT_MAGIC "\x92\xa8" FORMAT_NAME
#define FORMAT_MAGIC_SIZE (sizeof FORMAT_MAGIC - 1)
/* The count of a recipe whose steps were made as it was written, and which ends with a stop. */
#define FORMAT_STREAMED UINT32_MAX
/* Bytes or text of this size and more go in data records. */
#define FORMAT_LARGE (16 * KIB)
/* Their pieces are large, as each costs the store a row. */
#define FORMAT_MIN_PIECE (128 * KIB)
#define FORMAT_MAX_PIECE (512 * KIB)
#define FORMAT_MAX_BODY (1 * MIB)
#define FORMAT_BODY_HEAD_SIZE 5
#define FORMAT_MAX_ID UINT32_MAX
/* The variable index and the list of losses are each at most this large. */
#define FORMAT_MAX_LISTING (1 * MIB)

/* In the order that they appear. Data records stand in for a bin of the section that they interrupt. */
enum record_kind {
    RECORD_HEADER,
    RECORD_FILES,
    RECORD_PROCESS,
    RECORD_GRAPH,
    RECORD_VARIABLES,
    RECORD_LOST,
    RECORD_END,
    RECORD_DATA,
    RECORD_CONTENT, /* these three come only after the end marker */
    RECORD_HOLE,
    RECORD_LISTING,
    RECORD_KIND_COUNT
};

extern const char *const format_record_names[RECORD_KIND_COUNT];

enum op {
    OP_NAME = 1,  /* the next value has this id */
    OP_INTERNED,  /* likewise, and it is an interned str */
    OP_REFERENCE, /* the value with this id */
    OP_EARLIER,   /* the nth mutable value that has no id */
    OP_HOME,      /* the session's namespace */
    OP_STOP,      /* the innermost open value has no more children */

    OP_LIST = 16,
    OP_TUPLE,
    OP_DICT,      /* n pairs */
    OP_SET,       /* the table's layout, then n members */
    OP_FROZENSET, /* likewise */
    OP_INSTANCE,  /* a class, then n fields */
    OP_DERIVED,   /* a class, its built-in value, then n fields */
    OP_RECIPE,    /* n steps */
    OP_GLOBAL,    /* n names: a module's, then attributes */
    OP_LOST,      /* a type's name and a reason */
    OP_AFTER,     /* a value that must exist first, then the value */
    OP_VARIABLES, /* a root: n pairs of the namespace */
    OP_ACTION,    /* a root: a name and a call */

    OP_BYTES = 32, /* each of these is followed by bins of n bytes in all */
    OP_BYTEARRAY,
    OP_BIG_INT,
    OP_ASCII,
    OP_LATIN1,
    OP_UCS2,
    OP_UCS4,
    OP_CONTENTS, /* a step that fills the object's buffer */
    OP_COUNT
};

/* How many children follow a marker: `fixed + each * n`. */
struct op_shape {
    uint8_t fixed, each;
    bool opens;
    bool is_mutable; /* counted for OP_EARLIER */
};

extern const struct op_shape format_ops[OP_COUNT];

static inline bool format_is_blob(enum op op)
{
    return op >= OP_BYTES && op < OP_COUNT;
}

struct checksum {
    uint8_t bytes[16];
};

/* What a record has before its content, as the writer packs it. */
size_t format_head_size(enum record_kind kind);
/* Of a record: `content` is its body without the head, whose count or length is `count`. */
struct checksum format_checksum(enum record_kind kind, uint32_t count, struct bytes content);
/* Writes the head of such a record, and returns its checksum. */
struct checksum format_put_head(uint8_t *head, enum record_kind kind, uint32_t count, struct bytes content);
/* Where the first piece of a large buffer or file ends, which only the bytes just before that decide. */
size_t format_piece_size(struct bytes data);

static inline uint64_t checksum_key(struct checksum checksum)
{
    uint64_t key;
    memcpy(&key, checksum.bytes, sizeof key);
    return key | 1;
}

static inline bool checksum_equal(struct checksum a, struct checksum b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

static inline uint8_t *format_put_number(uint8_t *at, uint64_t number, unsigned width)
{
    for (unsigned i = 0; i < width; i++)
        at[i] = (uint8_t)(number >> 8 * (width - 1 - i));
    return at + width;
}

static inline uint64_t format_get_word(const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return be64toh(word);
}

static inline uint64_t format_get_number(const uint8_t *at, size_t width)
{
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | at[i];
    return number;
}

/* A hash, for a table. Where batches of files end depends on it too. */
static inline uint64_t format_key(struct bytes name)
{
    return checksum_key(format_checksum(RECORD_FILES, 0, name));
}

#endif
