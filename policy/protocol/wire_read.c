#include "policy/protocol/wire.h"

#include "policy/common/utf8.h"

enum {
    FIRST_TYPED_TAG = 0xc0,
    FIRST_SIGNED_TAG = 0xd0,
    NEVER_USED_TAG = 0xc1,
    LONGEST_SHORT_TOKEN = 32 /* of those in short_tags */
};

/* Tags 0xc0 to 0xdf: the type, how wide its number is, and the payload's size where the tag fixes it. */
static const struct typed_tag {
    uint8_t type, width, fixed;
} typed_tags[32] = {
    {WIRE_NIL, 0, 0},   {WIRE_ABSENT, 0, 0}, {WIRE_BOOL, 0, 0}, {WIRE_BOOL, 0, 0},  {WIRE_BIN, 1, 0},
    {WIRE_BIN, 2, 0},   {WIRE_BIN, 4, 0},    {WIRE_EXT, 1, 0},  {WIRE_EXT, 2, 0},   {WIRE_EXT, 4, 0},
    {WIRE_FLOAT, 4, 0}, {WIRE_FLOAT, 8, 0},  {WIRE_INT, 1, 0},  {WIRE_INT, 2, 0},   {WIRE_INT, 4, 0},
    {WIRE_INT, 8, 0},   {WIRE_INT, 1, 0},    {WIRE_INT, 2, 0},  {WIRE_INT, 4, 0},   {WIRE_INT, 8, 0},
    {WIRE_EXT, 0, 1},   {WIRE_EXT, 0, 2},    {WIRE_EXT, 0, 4},  {WIRE_EXT, 0, 8},   {WIRE_EXT, 0, 16},
    {WIRE_STR, 1, 0},   {WIRE_STR, 2, 0},    {WIRE_STR, 4, 0},  {WIRE_ARRAY, 2, 0}, {WIRE_ARRAY, 4, 0},
    {WIRE_MAP, 2, 0},   {WIRE_MAP, 4, 0},
};

/*
 * For the loops that may pass millions of values: the size of a token, and its number of children, where its
 * tag alone gives them. The size is 0 for the rest.
 */
#define IN(tag, first, last) ((tag) >= (first) && (tag) <= (last))
#define SIZE_OF(tag)                                       \
    (IN(tag, 0xa0, 0xbf)   ? 1 + ((tag)&0x1f)              \
     : IN(tag, 0xca, 0xd3) ? 1 + (1 << ((tag)&3))          \
     : IN(tag, 0xd4, 0xd8) ? 2 + (1 << (((tag)-0xd4) & 7)) \
                           : !IN(tag, 0xc4, 0xdf) && (tag) != NEVER_USED_TAG)
#define CHILDREN_OF(tag) (IN(tag, 0x80, 0x9f) ? ((tag)&0x0f) * ((tag) < 0x90 ? 2 : 1) : 0)
#define TAGS_1(tag)                    \
    {                                  \
        SIZE_OF(tag), CHILDREN_OF(tag) \
    }
#define TAGS_4(tag) TAGS_1(tag), TAGS_1((tag) + 1), TAGS_1((tag) + 2), TAGS_1((tag) + 3)
#define TAGS_16(tag) TAGS_4(tag), TAGS_4((tag) + 4), TAGS_4((tag) + 8), TAGS_4((tag) + 12)
#define TAGS_64(tag) TAGS_16(tag), TAGS_16((tag) + 16), TAGS_16((tag) + 32), TAGS_16((tag) + 48)

static const struct {
    uint8_t size, children;
} short_tags[256] = {TAGS_64(0), TAGS_64(64), TAGS_64(128), TAGS_64(192)};

/* As much of a token as it takes to step over it. */
struct outline {
    size_t head; /* its size; 0 if it is cut short or is not msgpack */
    enum wire_type type;
    uint64_t number; /* what the head holds: a value's bits, a length or a count */
};

static inline struct outline outline_of(struct bytes input)
{
    if (input.size == 0 || input.data[0] == NEVER_USED_TAG)
        return (struct outline){0};
    uint8_t tag = input.data[0];
    if (tag < 0x80 || tag >= 0xe0)
        return (struct outline){1, WIRE_INT, tag};
    if (tag < 0xa0)
        return (struct outline){1, tag < 0x90 ? WIRE_MAP : WIRE_ARRAY, tag & 0x0fU};
    if (tag < FIRST_TYPED_TAG)
        return (struct outline){1, WIRE_STR, tag & 0x1fU};

    const struct typed_tag *typed = &typed_tags[tag - FIRST_TYPED_TAG];
    struct outline outline = {1U + typed->width + (typed->type == WIRE_EXT), typed->type, typed->fixed};
    if (input.size < outline.head)
        return (struct outline){0};
    for (size_t i = 1; i <= typed->width; i++)
        outline.number = outline.number << 8 | input.data[i];
    return outline;
}

static size_t payload_of(struct outline outline)
{
    return outline.type == WIRE_STR || outline.type == WIRE_BIN || outline.type == WIRE_EXT ? outline.number
                                                                                            : 0;
}

static uint64_t children_of(struct outline outline)
{
    return outline.type == WIRE_MAP ? 2 * outline.number : outline.type == WIRE_ARRAY ? outline.number : 0;
}

static double float_of_bits(uint64_t bits, size_t width)
{
    union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    union {
        uint64_t bits;
        double value;
    } wide = {bits};
    return width == sizeof narrow ? narrow.value : wide.value;
}

static void read_integer(uint8_t tag, struct outline outline, struct wire_token *token)
{
    size_t bits = outline.head > 1 ? 8 * (outline.head - 1) : 8;
    bool negative = tag >= FIRST_SIGNED_TAG && outline.number >> (bits - 1) != 0;
    token->unsigned_integer = negative ? outline.number | UINT64_MAX << (bits - 1) : outline.number;
    if (!negative && outline.number > INT64_MAX)
        token->type = WIRE_UINT;
}

size_t wire_read_head(struct bytes input, struct wire_token *token)
{
    struct outline outline = outline_of(input);
    *token = (struct wire_token){.type = outline.type, .payload.size = payload_of(outline)};
    switch (outline.type) {
    case WIRE_BOOL:
        token->boolean = (input.data[0] & 1) != 0;
        break;
    case WIRE_INT:
        read_integer(input.data[0], outline, token);
        break;
    case WIRE_FLOAT:
        token->real = float_of_bits(outline.number, outline.head - 1);
        break;
    case WIRE_ARRAY:
    case WIRE_MAP:
        token->count = (uint32_t)outline.number;
        break;
    case WIRE_EXT:
        token->extension = (int8_t)input.data[outline.head - 1];
        break;
    default:
        break;
    }
    return outline.head;
}

bool wire_read_token(struct bytes *input, struct wire_token *token)
{
    size_t head = wire_read_head(*input, token);
    if (head == 0 || token->payload.size > input->size - head)
        return false;
    token->payload.data = input->data + head;
    bytes_skip(input, head + token->payload.size);
    return true;
}

static enum wire_progress scan_token(struct wire_scan *scan, struct bytes rest, struct error *error)
{
    struct outline token = outline_of(rest);
    size_t head = token.head, payload = payload_of(token);
    if (head == 0 && (rest.size == 0 || rest.data[0] != NEVER_USED_TAG))
        return WIRE_PARTIAL;
    if (head == 0) {
        error_set(error, ERROR_BAD_MESSAGE, "byte %zu of the message is not msgpack", scan->size);
        return WIRE_REFUSED;
    }
    /* Each child takes a byte at least, so a count alone can show that the message is too large. */
    uint64_t children = children_of(token);
    if (scan->size + head + payload + children > WIRE_MAX_SIZE) {
        error_set(error, ERROR_TOO_LARGE, "the message is larger than the limit of %d MiB",
                  (int)(WIRE_MAX_SIZE / MIB));
        return WIRE_REFUSED;
    }
    if (payload > rest.size - head)
        return WIRE_PARTIAL;
    if (token.type == WIRE_STR && !utf8_is_valid(bytes_of(rest.data + head, payload))) {
        error_set(error, ERROR_BAD_MESSAGE, "the string at byte %zu of the message is not UTF-8", scan->size);
        return WIRE_REFUSED;
    }
    if ((token.type == WIRE_ARRAY || token.type == WIRE_MAP) && scan->depth == WIRE_MAX_DEPTH) {
        error_set(error, ERROR_TOO_LARGE, "the message is nested deeper than the limit of %d levels",
                  WIRE_MAX_DEPTH);
        return WIRE_REFUSED;
    }

    scan->size += head + payload;
    scan->values++;
    if (children > 0)
        scan->pending[scan->depth++] = (uint32_t)children;
    else
        while (scan->depth > 0 && --scan->pending[scan->depth - 1] == 0)
            scan->depth--;
    return WIRE_COMPLETE;
}

enum wire_progress wire_scan_short(struct wire_scan *scan, struct bytes message, size_t max_values,
                                   struct error *error)
{
    enum wire_progress progress;
    do {
        struct bytes rest = message;
        bytes_skip(&rest, scan->size);
        progress = scan_token(scan, rest, error);
    } while (progress == WIRE_COMPLETE && scan->depth > 0 && scan->values < max_values);
    return progress == WIRE_COMPLETE && scan->depth > 0 ? WIRE_PARTIAL : progress;
}

/* Passes the nils, flags and numbers that come next in the open container, but never its last item. */
static void scan_scalars(struct wire_scan *scan, struct bytes stream)
{
    size_t end = bytes_head(stream, WIRE_MAX_SIZE).size;
    size_t at = scan->size;
    uint32_t left = scan->pending[scan->depth - 1];
    for (; left > 1 && at + LONGEST_SHORT_TOKEN <= end; left--) {
        uint8_t tag = stream.data[at];
        if ((int8_t)tag >= -32)
            at++;
        else if (tag >= FIRST_TYPED_TAG && short_tags[tag].size > 0)
            at += short_tags[tag].size;
        else
            break;
    }
    scan->size = at;
    scan->values += scan->pending[scan->depth - 1] - left;
    scan->pending[scan->depth - 1] = left;
}

enum wire_progress wire_scan(struct wire_scan *scan, struct bytes stream, struct error *error)
{
    enum wire_progress progress;
    do {
        if (scan->depth > 0)
            scan_scalars(scan, stream);
        struct bytes rest = stream;
        bytes_skip(&rest, scan->size);
        progress = scan_token(scan, rest, error);
    } while (progress == WIRE_COMPLETE && scan->depth > 0);
    return progress;
}

bool wire_check(struct bytes message, struct error *error)
{
    struct wire_scan scan = {0};
    enum wire_progress progress = wire_scan(&scan, message, error);
    if (progress == WIRE_PARTIAL)
        return error_set(error, ERROR_BAD_MESSAGE, "the message is cut short");
    if (progress == WIRE_COMPLETE && scan.size != message.size)
        return error_set(error, ERROR_BAD_MESSAGE, "the message has bytes after its end");
    return progress == WIRE_COMPLETE;
}

static struct wire_token first_token(struct bytes value)
{
    struct wire_token token;
    return wire_read_token(&value, &token) ? token : (struct wire_token){.type = WIRE_ABSENT};
}

enum wire_type wire_type_of(struct bytes value)
{
    return first_token(value).type;
}

bool wire_is_given(struct bytes value)
{
    return wire_type_of(value) > WIRE_NIL;
}

struct bytes wire_text(struct bytes value)
{
    struct wire_token token = first_token(value);
    return token.type == WIRE_STR ? token.payload : BYTES_NONE;
}

struct bytes wire_data(struct bytes value)
{
    struct wire_token token = first_token(value);
    return token.type == WIRE_STR || token.type == WIRE_BIN ? token.payload : BYTES_NONE;
}

bool wire_bool(struct bytes value, bool fallback)
{
    struct wire_token token = first_token(value);
    return token.type == WIRE_BOOL ? token.boolean : fallback;
}

int64_t wire_int(struct bytes value, int64_t fallback)
{
    struct wire_token token = first_token(value);
    return token.type == WIRE_INT ? token.integer : fallback;
}

double wire_number(struct bytes value, double fallback)
{
    struct wire_token token = first_token(value);
    if (token.type == WIRE_INT)
        return (double)token.integer;
    return token.type == WIRE_FLOAT ? token.real : fallback;
}

struct wire_items wire_items_of(struct bytes container)
{
    struct outline token = outline_of(container);
    bytes_skip(&container, token.head);
    return (struct wire_items){.rest = container, .left = children_of(token)};
}

/* Of the value that `input` starts with; 0 if it is cut short or is not msgpack. */
static size_t size_of_value(struct bytes input)
{
    size_t at = 0;
    for (uint64_t pending = 1; pending > 0; pending--) {
        if (at >= input.size)
            return 0;
        uint8_t tag = input.data[at];
        pending += short_tags[tag].children;
        /* A branch lets the processor run ahead, where a sum would wait for each byte in turn. */
        if (short_tags[tag].size == 1) {
            at++;
        } else if (short_tags[tag].size > 1) {
            at += short_tags[tag].size;
        } else {
            struct outline token = outline_of(bytes_of(input.data + at, input.size - at));
            if (token.head == 0)
                return 0;
            at += token.head + payload_of(token);
            pending += children_of(token);
        }
    }
    return at <= input.size ? at : 0;
}

bool wire_next(struct wire_items *items, struct bytes *item)
{
    size_t size = items->left > 0 ? size_of_value(items->rest) : 0;
    if (size == 0)
        return false;
    *item = bytes_head(items->rest, size);
    bytes_skip(&items->rest, size);
    items->left--;
    return true;
}

bool wire_next_pair(struct wire_items *items, struct bytes *key, struct bytes *value)
{
    return wire_next(items, key) && wire_next(items, value);
}

struct bytes wire_get(struct bytes map, const char *key)
{
    if (wire_type_of(map) != WIRE_MAP)
        return BYTES_NONE;
    struct wire_items items = wire_items_of(map);
    struct bytes wanted = bytes_of_string(key);
    struct bytes name;
    struct bytes value;
    while (wire_next_pair(&items, &name, &value))
        if (bytes_equal(wire_text(name), wanted))
            return value;
    return BYTES_NONE;
}
