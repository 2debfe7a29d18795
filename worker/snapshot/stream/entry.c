#include "worker/snapshot/stream/entry.h"

#include <limits.h>

#define NANOSECONDS 1000000000
#define COMMON_FIELDS 8

const char *const entry_type_names[ENTRY_TYPE_COUNT] = {
    [ENTRY_DIRECTORY] = "directory", [ENTRY_FILE] = "file", [ENTRY_SYMLINK] = "symlink",
    [ENTRY_HARD_LINK] = "link",      [ENTRY_FIFO] = "fifo",
};
static const unsigned further_fields[ENTRY_TYPE_COUNT] = {
    [ENTRY_FILE] = 4, [ENTRY_SYMLINK] = 1, [ENTRY_HARD_LINK] = 1};

void entry_pack(struct buffer *out, const struct entry *entry)
{
    wire_put_array(out, COMMON_FIELDS + further_fields[entry->type]);
    wire_put_bin(out, entry->path);
    wire_put_string(out, entry_type_names[entry->type]);
    wire_put_uint(out, entry->mode);
    for (size_t i = 0; i < COUNT_OF(entry->times); i++) {
        wire_put_int(out, entry->times[i].tv_sec);
        wire_put_int(out, entry->times[i].tv_nsec);
    }
    wire_put_bool(out, entry->has_links);
    if (entry->type == ENTRY_FILE) {
        wire_put_uint(out, entry->size);
        wire_put_uint(out, entry->held);
        wire_put_bin(out, bytes_of(&entry->digest, sizeof entry->digest));
        wire_put_uint(out, entry->record_count);
    } else if (further_fields[entry->type] > 0) {
        wire_put_bin(out, entry->target);
    }
}

/* Reads fields one after another. After a wrong one, the rest are 0. */
struct fields {
    struct bytes *rest;
    bool are_sound;
};

static struct wire_token take(struct fields *fields, enum wire_type type)
{
    struct wire_token token;
    fields->are_sound = fields->are_sound && wire_read_token(fields->rest, &token) && token.type == type;
    return fields->are_sound ? token : (struct wire_token){.integer = 0};
}

static uint64_t take_count(struct fields *fields, int64_t max)
{
    int64_t count = take(fields, WIRE_INT).integer;
    fields->are_sound &= count >= 0 && count <= max;
    return (uint64_t)count;
}

static void take_file(struct fields *fields, struct entry *entry)
{
    entry->size = take_count(fields, INT64_MAX);
    entry->held = take_count(fields, (int64_t)entry->size);
    struct bytes digest = take(fields, WIRE_BIN).payload;
    entry->record_count = (uint32_t)take_count(fields, UINT32_MAX);
    fields->are_sound &=
        digest.size == sizeof entry->digest &&
        (entry->record_count > 0 || (entry->size < ENTRY_LARGE && entry->held == entry->size));
    if (fields->are_sound)
        memcpy(&entry->digest, digest.data, sizeof entry->digest);
}

static bool fits_kernel(struct bytes path)
{
    return path.size > 0 && path.size < PATH_MAX && memchr(path.data, '\0', path.size) == NULL;
}

bool entry_unpack(struct bytes *items, struct entry *entry)
{
    struct fields fields = {items, true};
    uint32_t count = take(&fields, WIRE_ARRAY).count;
    *entry = (struct entry){.path = take(&fields, WIRE_BIN).payload};
    struct bytes type = take(&fields, WIRE_STR).payload;
    while (entry->type < ENTRY_TYPE_COUNT && !bytes_is(type, entry_type_names[entry->type]))
        entry->type++;
    if (entry->type == ENTRY_TYPE_COUNT || count != COMMON_FIELDS + further_fields[entry->type])
        return false;
    entry->mode = (unsigned)take_count(&fields, 07777);
    for (size_t i = 0; i < COUNT_OF(entry->times); i++) {
        entry->times[i].tv_sec = take(&fields, WIRE_INT).integer;
        entry->times[i].tv_nsec = (long)take_count(&fields, NANOSECONDS - 1);
    }
    entry->has_links = take(&fields, WIRE_BOOL).boolean;
    if (entry->type == ENTRY_FILE)
        take_file(&fields, entry);
    else if (further_fields[entry->type] > 0)
        entry->target = take(&fields, WIRE_BIN).payload;
    return fields.are_sound && path_is_sound(entry->path) &&
           (entry->type != ENTRY_SYMLINK || fits_kernel(entry->target)) &&
           (entry->type != ENTRY_HARD_LINK || path_is_sound(entry->target));
}

bool entry_equal(const struct entry *a, const struct entry *b)
{
    return bytes_equal(a->path, b->path) && a->type == b->type && a->mode == b->mode &&
           memcmp(a->times, b->times, sizeof a->times) == 0 && a->has_links == b->has_links &&
           bytes_equal(a->target, b->target) && a->size == b->size && a->held == b->held &&
           checksum_equal(a->digest, b->digest);
}

bool path_is_sound(struct bytes path)
{
    if (!fits_kernel(path) || path.data[0] != '/' || path_parent(path).size == 0)
        return false;
    for (; path.size > 0; path = path_parent(path)) {
        struct bytes name = path;
        bytes_skip(&name, path_parent(path).size + 1);
        if (name.size == 0 || bytes_is(name, ".") || bytes_is(name, ".."))
            return false;
    }
    return true;
}

int path_compare(struct bytes a, struct bytes b)
{
    size_t common = a.size < b.size ? a.size : b.size, i = 0;
    while (i + sizeof(uint64_t) <= common && memcmp(a.data + i, b.data + i, sizeof(uint64_t)) == 0)
        i += sizeof(uint64_t);
    for (; i < common; i++)
        if (a.data[i] != b.data[i])
            return (a.data[i] == '/' ? 0 : a.data[i]) - (b.data[i] == '/' ? 0 : b.data[i]);
    return (a.size > b.size) - (a.size < b.size);
}

bool path_is_within(struct bytes path, struct bytes folder)
{
    return bytes_equal(bytes_head(path, folder.size), folder) &&
           (path.size == folder.size || path.data[folder.size] == '/');
}

struct bytes path_parent(struct bytes path)
{
    const uint8_t *slash = path.size > 0 ? memrchr(path.data, '/', path.size) : NULL;
    return bytes_head(path, slash != NULL ? (size_t)(slash - path.data) : 0);
}
