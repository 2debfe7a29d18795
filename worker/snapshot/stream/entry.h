/* One file, folder or link, as a listing has it. */
#ifndef WORKER_SNAPSHOT_STREAM_ENTRY_H
#define WORKER_SNAPSHOT_STREAM_ENTRY_H

#include <time.h>

#include "worker/snapshot/stream/format.h"

/* A file of this size or more has records of its own. Most smaller ones share a pack. */
#define ENTRY_LARGE (64 * KIB)

enum entry_type {
    ENTRY_DIRECTORY,
    ENTRY_FILE,
    ENTRY_SYMLINK,
    ENTRY_HARD_LINK,
    ENTRY_FIFO,
    ENTRY_TYPE_COUNT
};

extern const char *const entry_type_names[ENTRY_TYPE_COUNT];

/* Its bytes are borrowed. */
struct entry {
    struct bytes path; /* absolute, as the namespaces tier has it */
    enum entry_type type;
    unsigned mode;
    struct timespec times[2]; /* accessed and modified */
    bool has_links;           /* later entries are hard links to it */
    struct bytes target;      /* of either kind of link */

    /* Of a file. */
    uint64_t size;
    uint64_t held; /* the size without its holes */
    struct checksum digest;
    uint32_t record_count; /* 0 if it is empty or in a pack */

    /* Not stored: where its bytes are. */
    uint64_t record; /* its first, or its pack, counted from the snapshot's end marker */
    size_t pack_offset;
};

static inline bool entry_is_packed(const struct entry *entry)
{
    return entry->type == ENTRY_FILE && entry->record_count == 0 && entry->size > 0;
}

static inline bool entry_is_linked(const struct entry *entry)
{
    return entry->has_links || entry->type == ENTRY_HARD_LINK;
}

void entry_pack(struct buffer *out, const struct entry *entry);
/* Takes one off `items`. False if it is not a sound entry. */
MUST_CHECK bool entry_unpack(struct bytes *items, struct entry *entry);
/* In all that a restore would make of them. */
bool entry_equal(const struct entry *a, const struct entry *b);

/* Absolute, below a folder, short enough for the kernel, and with no part that is empty, "." or "..". */
bool path_is_sound(struct bytes path);
/* The order of a listing, in which a folder comes just before all that it holds. */
int path_compare(struct bytes a, struct bytes b);
/* Whether `path` is `folder`, or lies in it. */
bool path_is_within(struct bytes path, struct bytes folder);
struct bytes path_parent(struct bytes path);

#endif
