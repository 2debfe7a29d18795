#include "worker/snapshot/files/batcher.h"

#include "policy/protocol/record.h"
#include "worker/snapshot/stream/digest.h"

/*
 * A change costs the reading of its whole batch, and each batch costs a fork or a commit two chunks. An entry
 * weighs about as many bytes as could be stored in the time that it takes to open a file.
 */
#define MEAN_WEIGHT (96 * KIB)
#define MAX_WEIGHT (512 * KIB)
#define ENTRY_WEIGHT (1 * KIB)
#define WINDOW_SIZE (2 * FORMAT_MAX_PIECE)

struct known_record {
    struct checksum checksum;
    uint64_t number;
};

static bool learn(struct batcher *batcher, struct checksum checksum, uint64_t number)
{
    if (checksum_equal(checksum, (struct checksum){0}))
        return true;
    buffer_append(&batcher->known, &(struct known_record){checksum, number}, sizeof(struct known_record));
    return (!batcher->known.failed && table_set(&batcher->known_places, checksum_key(checksum),
                                                ARRAY_COUNT(&batcher->known, struct known_record))) ||
           error_no_memory(batcher->writer->error);
}

bool batcher_learn(struct batcher *batcher, const struct listing *last, size_t number)
{
    const struct batch *batch = listing_at(last, number);
    for (uint32_t i = 0; batch->checksums != NULL && i < batch->record_count; i++)
        if (!learn(batcher, batch->checksums[i], batch->first_record + i))
            return false;
    return learn(batcher, batch->checksum, last->record_count + number);
}

/* Its number in the last snapshot, plus 1; or 0. */
static uint64_t find_known(const struct batcher *batcher, struct checksum checksum)
{
    uint64_t place = table_get(&batcher->known_places, checksum_key(checksum));
    const struct known_record *known = ARRAY_ITEMS(&batcher->known, struct known_record);
    return place != 0 && checksum_equal(known[place - 1].checksum, checksum) ? known[place - 1].number + 1
                                                                             : 0;
}

static bool send_record(struct batcher *batcher, enum record_kind kind, uint32_t count, struct bytes content,
                        struct checksum *checksum)
{
    uint8_t head[RECORD_HEAD_SIZE];
    *checksum = format_put_head(head, kind, count, content);
    uint64_t known = find_known(batcher, *checksum);
    if (known != 0) {
        writer_repeat_contents(batcher->writer, known - 1, 1);
        return !batcher->writer->failed;
    }
    buffer_clear(&batcher->record);
    buffer_append(&batcher->record, head, format_head_size(kind));
    buffer_append_bytes(&batcher->record, content);
    if (batcher->record.failed)
        return error_no_memory(batcher->writer->error);
    writer_send_content(batcher->writer, buffer_bytes(&batcher->record));
    return !batcher->writer->failed;
}

static bool send_part(struct batcher *batcher, enum record_kind kind, uint32_t count, struct bytes content)
{
    struct checksum *checksum = ARRAY_PUSH(&batcher->checksums, struct checksum);
    return checksum != NULL ? send_record(batcher, kind, count, content, checksum)
                            : error_no_memory(batcher->writer->error);
}

static bool add_batch(struct batcher *batcher, struct batch *batch, uint64_t reused)
{
    buffer_append(&batcher->reused, &reused, sizeof reused);
    return listing_add(&batcher->listing, batch, batcher->writer->error) &&
           (!batcher->reused.failed || error_no_memory(batcher->writer->error));
}

bool batcher_repeat_batch(struct batcher *batcher, struct listing *last, size_t number)
{
    struct batch *batch = listing_at(last, number);
    writer_repeat_contents(batcher->writer, batch->first_record, batch->record_count);
    return add_batch(batcher, batch, last->record_count + number + 1);
}

void batcher_repeat_file(struct batcher *batcher, const struct batch *batch, const struct entry *entry)
{
    writer_repeat_contents(batcher->writer, entry->record, entry->record_count);
    for (uint64_t i = entry->record - batch->first_record, end = i + entry->record_count; i < end; i++)
        buffer_append(&batcher->checksums,
                      batch->checksums != NULL ? &batch->checksums[i] : &(struct checksum){0},
                      sizeof(struct checksum));
}

/* What a file that has just shrunk no longer holds reads as zeros. */
static bool append_read(struct batcher *batcher, struct buffer *out, int fd, size_t size, uint64_t offset)
{
    uint8_t *room = buffer_reserve(out, size);
    if (room == NULL)
        return error_no_memory(batcher->writer->error);
    out->size += size;
    for (ssize_t count; size > 0; room += count, offset += (size_t)count, size -= (size_t)count) {
        if ((count = TEMP_FAILURE_RETRY(pread(fd, room, size, (off_t)offset))) <= 0) {
            memset(room, 0, size);
            return count == 0 || error_errno(batcher->writer->error, ERROR_SAVE_FAILED, "it cannot be read");
        }
    }
    return true;
}

static bool send_extent(struct batcher *batcher, int fd, struct digest *digest, uint64_t end)
{
    struct buffer *window = &batcher->window;
    for (buffer_clear(window); digest->size < end;) {
        uint64_t unread = end - digest->size - window->size, room = WINDOW_SIZE - window->size;
        if (!append_read(batcher, window, fd, unread < room ? unread : room, digest->size + window->size))
            return false;
        struct bytes rest = buffer_bytes(window);
        while (rest.size >= (unread <= room ? 1 : FORMAT_MAX_PIECE)) {
            struct bytes piece = bytes_head(rest, format_piece_size(rest));
            digest_add(digest, piece);
            if (!send_part(batcher, RECORD_CONTENT, (uint32_t)piece.size, piece))
                return false;
            bytes_skip(&rest, piece.size);
        }
        memmove(window->data, rest.data, window->size = rest.size);
    }
    return true;
}

static bool send_hole(struct batcher *batcher, struct digest *digest, uint64_t size)
{
    AUTO_BUFFER struct buffer item = {0};
    wire_put_uint(&item, size);
    digest_add_hole(digest, size);
    return item.failed ? error_no_memory(batcher->writer->error)
                       : send_part(batcher, RECORD_HOLE, 1, buffer_bytes(&item));
}

/* Where the next data, or the next hole, begins. */
static uint64_t seek(int fd, uint64_t offset, int whence, uint64_t size)
{
    off_t found = lseek(fd, (off_t)offset, whence);
    if (found < 0)
        return errno == ENXIO || whence == SEEK_HOLE ? size : offset;
    return (uint64_t)found < size ? (uint64_t)found : size;
}

bool batcher_read_file(struct batcher *batcher, int fd, struct entry *entry, bool may_have_holes)
{
    entry->held = entry->size;
    if (entry->size < ENTRY_LARGE && !may_have_holes) {
        if (entry->size > 0 && !append_read(batcher, &batcher->pack, fd, entry->size, 0))
            return false;
        struct bytes data = buffer_bytes(&batcher->pack);
        bytes_skip(&data, data.size - entry->size);
        entry->digest = digest_of(data);
        return true;
    }
    size_t before = ARRAY_COUNT(&batcher->checksums, struct checksum);
    struct digest digest;
    for (digest_start(&digest); digest.size < entry->size;) {
        uint64_t hole = seek(fd, digest.size, SEEK_DATA, entry->size) - digest.size;
        entry->held -= hole;
        if (!(hole > 0 ? send_hole(batcher, &digest, hole)
                       : send_extent(batcher, fd, &digest, seek(fd, digest.size, SEEK_HOLE, entry->size))))
            return false;
    }
    entry->digest = digest_finish(&digest);
    entry->record_count = (uint32_t)(ARRAY_COUNT(&batcher->checksums, struct checksum) - before);
    return true;
}

static bool close_batch(struct batcher *batcher)
{
    struct batch *batch = &batcher->open;
    if (batch->entry_count == 0)
        return true;
    batch->record_count += batcher->pack.size > 0;
    if (batcher->pack.size > 0 &&
        !send_part(batcher, RECORD_CONTENT, (uint32_t)batcher->pack.size, buffer_bytes(&batcher->pack)))
        return false;
    if (batcher->checksums.failed)
        return error_no_memory(batcher->writer->error);
    buffer_clear(&batcher->pack);
    batcher->weight = 0;
    batch->checksums = (void *)buffer_take(&batcher->checksums).data;
    batch->checksum = format_checksum(RECORD_LISTING, batch->entry_count, buffer_bytes(&batch->entries));
    return add_batch(batcher, batch, 0);
}

/*
 * An entry's own name and size decide whether a batch ends with it. So a new file leaves the other batches as
 * they were, and a folder has the same packs wherever it is put.
 */
bool batcher_add(struct batcher *batcher, const struct entry *entry)
{
    struct bytes name = entry->path;
    bytes_skip(&name, path_parent(name).size);
    uint64_t weight = ENTRY_WEIGHT + (entry_is_packed(entry) ? entry->size : 0);
    entry_pack(&batcher->open.entries, entry);
    batch_count(&batcher->open, entry);
    batcher->weight += weight;
    bool is_last = format_key(name) / 2 % MEAN_WEIGHT < weight || batcher->weight >= MAX_WEIGHT ||
                   batcher->open.entries.size >= MAX_WEIGHT;
    return !is_last || close_batch(batcher);
}

bool batcher_finish(struct batcher *batcher)
{
    if (!close_batch(batcher))
        return false;
    for (size_t i = 0; i < listing_count(&batcher->listing); i++) {
        struct batch *batch = listing_at(&batcher->listing, i);
        uint64_t reused = ARRAY_ITEMS(&batcher->reused, uint64_t)[i];
        if (reused != 0)
            writer_repeat_contents(batcher->writer, reused - 1, 1);
        else if (!send_record(batcher, RECORD_LISTING, batch->entry_count, buffer_bytes(&batch->entries),
                              &batch->checksum))
            return false;
    }
    return !batcher->writer->failed;
}

void batcher_free(struct batcher *batcher)
{
    listing_free(&batcher->listing);
    batch_free(&batcher->open);
    table_free(&batcher->known_places);
    struct buffer *buffers[] = {&batcher->reused, &batcher->checksums, &batcher->pack,
                                &batcher->window, &batcher->record,    &batcher->known};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
}
