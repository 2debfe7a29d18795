/*
 * The file is a `struct head`, the items of the listing's index each with its size and its batch's, the
 * folders, and then the batches' entries. Only a worker of the same build reads it.
 */
#include "worker/snapshot/files/paths.h"

#include "worker/snapshot/files/base.h"
#include "worker/snapshot/files/room.h"

struct head {
    uint64_t batch_count, index_size, folder_count;
};

struct sizes {
    uint32_t item, entries;
    struct overhead overhead; /* or each fork would read every entry for it */
};

static struct {
    bool is_in_use;
    struct listing listing;
    struct statvfs room;
    struct table folders; /* from a hash of a path to an inode */
} base;

static void add_folders(struct buffer *folders, const struct batch *batch)
{
    struct batch_cursor cursor = {.batch = batch};
    struct real_path real;
    struct statx status;
    for (struct entry entry; batch_next(&cursor, &entry);)
        if (entry.type == ENTRY_DIRECTORY && paths_resolve(entry.path, &real) &&
            paths_examine(&real, &status))
            buffer_append(folders, &(struct table_entry){format_key(entry.path), status.stx_ino},
                          sizeof(struct table_entry));
}

static bool write_part(struct bytes part)
{
    return part.size == 0 || write(folder_base_index, part.data, part.size) == (ssize_t)part.size;
}

bool base_write_index(const struct listing *listing, struct error *error)
{
    AUTO_BUFFER struct buffer index = {0};
    AUTO_BUFFER struct buffer item = {0};
    AUTO_BUFFER struct buffer folders = {0};
    for (size_t i = 0; i < listing_count(listing) && !item.failed; i++) {
        const struct batch *batch = listing_at(listing, i);
        buffer_clear(&item);
        batch_pack(&item, batch);
        buffer_append(
            &index,
            &(struct sizes){(uint32_t)item.size, (uint32_t)batch->entries.size, room_overhead_of(batch)},
            sizeof(struct sizes));
        buffer_append_bytes(&index, buffer_bytes(&item));
        add_folders(&folders, batch);
    }
    paths_lock();
    if (index.failed || item.failed || folders.failed)
        return error_no_memory(error);
    struct head head = {listing_count(listing), index.size, ARRAY_COUNT(&folders, struct table_entry)};
    bool is_written = write_part(bytes_of(&head, sizeof head)) && write_part(buffer_bytes(&index)) &&
                      write_part(buffer_bytes(&folders));
    for (size_t i = 0; i < listing_count(listing) && is_written; i++)
        is_written = write_part(buffer_bytes(&listing_at(listing, i)->entries));
    return is_written || error_errno(error, ERROR_RESTORE_FAILED, "cannot write a base's index");
}

/* The descriptor's position is not this worker's alone. */
static bool read_part(int fd, off_t *offset, struct buffer *part, size_t size)
{
    if (size == 0)
        return true;
    if (buffer_reserve(part, size) == NULL || pread(fd, part->data, size, *offset) != (ssize_t)size)
        return false;
    part->size = size;
    *offset += (off_t)size;
    return true;
}

static bool read_batch(int fd, off_t *offset, struct bytes *index, struct listing *listing,
                       struct error *error)
{
    AUTO_BATCH struct batch batch = {0};
    struct sizes sizes;
    if (index->size < sizeof sizes)
        return false;
    memcpy(&sizes, index->data, sizeof sizes);
    bytes_skip(index, sizeof sizes);
    batch.overhead = sizes.overhead;
    struct bytes item = bytes_head(*index, sizes.item);
    bytes_skip(index, item.size);
    return wire_check(item, error) && batch_unpack(item, &batch) &&
           read_part(fd, offset, &batch.entries, sizes.entries) && listing_add(listing, &batch, error);
}

void base_read_index(void)
{
    int fd = folder_base_index;
    struct error ignored;
    AUTO_BUFFER struct buffer index = {0};
    AUTO_BUFFER struct buffer folders = {0};
    struct head head = {0};
    off_t offset = sizeof head;
    bool is_read = statvfs(FOLDER_UPPER, &base.room) == 0 &&
                   pread(fd, &head, sizeof head, 0) == sizeof head &&
                   read_part(fd, &offset, &index, head.index_size) &&
                   read_part(fd, &offset, &folders, head.folder_count * sizeof(struct table_entry));
    struct bytes rest = buffer_bytes(&index);
    for (uint64_t i = 0; i < head.batch_count && is_read; i++)
        is_read = read_batch(fd, &offset, &rest, &base.listing, &ignored);
    for (size_t i = 0; i < ARRAY_COUNT(&folders, struct table_entry) && is_read; i++) {
        struct table_entry folder = ARRAY_ITEMS(&folders, struct table_entry)[i];
        is_read = table_set(&base.folders, folder.key | 1, folder.value);
    }
    if (is_read)
        close_fd(&folder_base_index);
}

bool base_take_listing(struct listing *listing, struct error *error)
{
    *listing = base.listing;
    base.listing = (struct listing){0};
    base.is_in_use = folder_has_base;
    return !folder_has_base || folder_base_index < 0 ||
           error_set(error, ERROR_RESTORE_FAILED, "cannot read a base's index");
}

const struct statvfs *base_room(void)
{
    return &base.room;
}

bool base_is_in_use(void)
{
    return base.is_in_use;
}

uint32_t base_take_folder(struct bytes path)
{
    uint64_t inode = table_get(&base.folders, format_key(path));
    if (inode != 0)
        table_probe(&base.folders, format_key(path))->value = 0;
    return (uint32_t)inode;
}

void base_forget(void)
{
    base.is_in_use = false;
    table_free(&base.folders);
}

void base_pack(struct buffer *out)
{
    buffer_append(out, &base.room, sizeof base.room);
    buffer_append(out, &base.folders, sizeof base.folders);
    buffer_append(out, base.folders.entries, base.folders.capacity * sizeof(struct table_entry));
}

static void take(struct bytes *kept, void *out, size_t size)
{
    memcpy(out, kept->data, size);
    bytes_skip(kept, size);
}

void base_unpack(struct bytes *kept)
{
    struct table packed;
    take(kept, &base.room, sizeof base.room);
    take(kept, &packed, sizeof packed);
    base.is_in_use = true;
    for (size_t i = 0; i < packed.capacity; i++) {
        struct table_entry folder;
        take(kept, &folder, sizeof folder);
        base.is_in_use &= folder.key == 0 || table_set(&base.folders, folder.key, folder.value);
    }
}
