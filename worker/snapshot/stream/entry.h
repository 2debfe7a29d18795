/* One item of the files section. */
#ifndef WORKER_SNAPSHOT_STREAM_ENTRY_H
#define WORKER_SNAPSHOT_STREAM_ENTRY_H

#include <limits.h>
#include <time.h>

#include "worker/folders.h"
#include "worker/snapshot/stream/reader.h"

enum entry_type {
    ENTRY_DIRECTORY,
    ENTRY_FILE,
    ENTRY_SYMLINK,
    ENTRY_HARD_LINK,
    ENTRY_FIFO,
    ENTRY_TYPE_COUNT
};

struct entry {
    enum entry_type type;
    enum folder folder;
    char path[PATH_MAX]; /* inside the folder */
    unsigned mode;
    struct timespec times[2]; /* accessed and modified */
    uint64_t size;
    enum folder target_folder; /* of a hard link */
    char target[PATH_MAX];     /* of either kind of link */
};

void entry_pack(struct buffer *out, const struct entry *entry);
/* Refuses a path that leaves its folder. */
MUST_CHECK bool entry_read(struct reader *reader, struct entry *entry);

/* A file's entry is followed by extents, each [offset, size] and then its bins, up to one of no size. */
void entry_pack_extent(struct buffer *out, uint64_t offset, uint64_t size);
MUST_CHECK bool entry_read_extent(struct reader *reader, const struct entry *entry, uint64_t *offset,
                                  uint64_t *size);

#endif
