/* Merges the changes into the last listing. Both are in the order of their paths. */
#include "worker/snapshot/files/files.h"

#include "worker/snapshot/files/batcher.h"
#include "worker/snapshot/files/changes.h"
#include "worker/snapshot/files/paths.h"
#include "worker/snapshot/files/room.h"

struct saver {
    struct batcher *batcher;
    struct losses *losses;
    const struct changes *changes;
    size_t next;          /* change */
    struct bytes dropped; /* the last tree that has gone */
    struct bytes taken;   /* the last path that has been read */
    struct table firsts;  /* from a hash of each first name that has been read, to its inode plus 1 */
};

static void saver_free(struct saver *saver)
{
    table_free(&saver->firsts);
}

#define AUTO_SAVER __attribute__((cleanup(saver_free)))

static bool skip(struct saver *saver, struct bytes path, const struct real_path *real, const char *reason)
{
    if (reason != NULL)
        paths_note_loss(saver->losses, real->text, reason);
    changes_look_again(path);
    return true;
}

/* A job may have removed it meanwhile, which is no loss. */
static bool skip_unreadable(struct saver *saver, struct bytes path, const struct real_path *real)
{
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
        return error_errno(saver->batcher->writer->error, ERROR_SAVE_FAILED, "cannot open %s", real->text);
    return skip(saver, path, real, paths_is_missing(errno) ? NULL : strerror(errno));
}

static bool add(struct saver *saver, const struct entry *entry, uint64_t inode)
{
    if (entry->has_links && !table_set(&saver->firsts, format_key(entry->path), inode + 1))
        return error_no_memory(saver->batcher->writer->error);
    return batcher_add(saver->batcher, entry);
}

/* Even a small file's are kept, or a restore could need more room than the session had. */
static bool has_holes(int fd, const struct stat *status)
{
    return status->st_blocks * S_BLKSIZE < status->st_size && lseek(fd, 0, SEEK_HOLE) < status->st_size;
}

/* A job may have put another file in its place, so the size must be that of the one that is open. */
static bool read_file(struct saver *saver, struct entry *entry, const struct real_path *real,
                      const struct statx *status)
{
    AUTO_CLOSE int fd = status->stx_size > 0 ? paths_open(real, 0) : -1;
    struct stat opened = {.st_mode = S_IFREG, .st_ino = status->stx_ino};
    if (status->stx_size > 0 && (fd < 0 || fstat(fd, &opened) != 0))
        return skip_unreadable(saver, entry->path, real);
    if (!S_ISREG(opened.st_mode))
        return skip(saver, entry->path, real, NULL);
    entry->type = ENTRY_FILE;
    entry->size = (uint64_t)opened.st_size;
    if (!batcher_read_file(saver->batcher, fd, entry, has_holes(fd, &opened)))
        return error_prefix(saver->batcher->writer->error, "%s", real->text);
    return add(saver, entry, opened.st_ino);
}

/*
 * `first` is the first of its names, if the walk found several. While a job renames or replaces files, a walk
 * can find one inode under names that never shared it, so that is checked here.
 */
static bool read_entry(struct saver *saver, struct bytes path, struct bytes first)
{
    struct real_path real;
    struct statx status;
    if (!paths_resolve(path, &real))
        return true;
    if (!paths_examine(&real, &status))
        return skip_unreadable(saver, path, &real);
    mode_t mode = status.stx_mode;
    bool is_shared = first.size > 0 && status.stx_nlink > 1 && !S_ISDIR(mode);
    struct entry entry = {.path = path,
                          .mode = mode & ALLPERMS,
                          .times = {{status.stx_atime.tv_sec, status.stx_atime.tv_nsec},
                                    {status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec}},
                          .has_links = is_shared && bytes_equal(first, path)};
    bool is_link =
        is_shared && !entry.has_links && table_get(&saver->firsts, format_key(first)) == status.stx_ino + 1;
    if (first.size > 0 && !entry.has_links && !is_link)
        changes_look_again(path);
    char target[PATH_MAX];
    if (!S_ISREG(mode) && !S_ISLNK(mode) && !S_ISDIR(mode) && !S_ISFIFO(mode))
        return skip(saver, path, &real, "a socket or device cannot be saved");
    if (is_link) {
        entry.type = ENTRY_HARD_LINK;
        entry.target = first;
    } else if (S_ISREG(mode)) {
        return read_file(saver, &entry, &real, &status);
    } else if (S_ISLNK(mode)) {
        ssize_t size = readlink(real.text, target, sizeof target - 1);
        if (size <= 0)
            return skip_unreadable(saver, path, &real);
        entry.type = ENTRY_SYMLINK;
        entry.target = bytes_of(target, (size_t)size);
    } else {
        entry.type = S_ISDIR(mode) ? ENTRY_DIRECTORY : ENTRY_FIFO;
    }
    return add(saver, &entry, status.stx_ino);
}

/* Up to and including those of `path`, or all if that is empty. */
static bool take_changes(struct saver *saver, struct bytes path)
{
    const struct changes *changes = saver->changes;
    for (; saver->next < ARRAY_COUNT(&changes->items, struct change); saver->next++) {
        const struct change *change = &ARRAY_ITEMS(&changes->items, struct change)[saver->next];
        struct bytes changed = changes_path(changes, change);
        if (path.size > 0 && path_compare(changed, path) > 0)
            break;
        if (change->kind == CHANGE_TREE &&
            (saver->dropped.size == 0 || !path_is_within(changed, saver->dropped)))
            saver->dropped = changed;
        if (change->kind == CHANGE_TREE || bytes_equal(changed, saver->taken))
            continue;
        saver->taken = changed;
        if (!read_entry(saver, changed, bytes_of(changes->text.data + change->first, change->first_size)))
            return false;
    }
    return true;
}

/* A pack cannot be patched, so the small files that have not changed are read again. */
static bool rewrite_batch(struct saver *saver, const struct batch *batch)
{
    struct batch_cursor cursor = {.batch = batch};
    for (struct entry entry; batch_next(&cursor, &entry);) {
        if (!take_changes(saver, entry.path))
            return false;
        if (bytes_equal(entry.path, saver->taken) ||
            (saver->dropped.size > 0 && path_is_within(entry.path, saver->dropped)))
            continue;
        batcher_repeat_file(saver->batcher, batch, &entry);
        if (!(entry_is_packed(&entry)
                  ? read_entry(saver, entry.path, entry.has_links ? entry.path : BYTES_NONE)
                  : batcher_add(saver->batcher, &entry)))
            return false;
    }
    return true;
}

/* All are learnt before any is written, since a file may have moved to an earlier one. */
static bool mark_batches(struct saver *saver, struct listing *last)
{
    size_t count = listing_count(last);
    for (size_t i = 0; count > 0 && i < ARRAY_COUNT(&saver->changes->items, struct change); i++) {
        const struct change *change = &ARRAY_ITEMS(&saver->changes->items, struct change)[i];
        struct bytes path = changes_path(saver->changes, change);
        size_t number = listing_find(last, path);
        for (number -= number == count; number < count; number++) {
            struct batch *batch = listing_at(last, number);
            if (!batch->is_marked && !batcher_learn(saver->batcher, last, number))
                return false;
            batch->is_marked = true;
            if (change->kind != CHANGE_TREE || !path_is_within(buffer_bytes(&batch->last), path))
                break;
        }
    }
    return true;
}

static bool merge(struct saver *saver, struct listing *last)
{
    if (!mark_batches(saver, last))
        return false;
    for (size_t i = 0; i < listing_count(last); i++) {
        struct batch *batch = listing_at(last, i);
        if (!batch->is_marked && saver->batcher->open.entry_count == 0) {
            if (!batcher_repeat_batch(saver->batcher, last, i))
                return false;
            continue;
        }
        if ((!batch->is_marked && !batcher_learn(saver->batcher, last, i)) || !rewrite_batch(saver, batch))
            return false;
        batch_free(batch);
    }
    return take_changes(saver, BYTES_NONE) && batcher_finish(saver->batcher);
}

bool files_save_contents(struct listing *listing, struct writer *writer, struct losses *losses)
{
    AUTO_CHANGES struct changes changes = {0};
    AUTO_BATCHER struct batcher batcher = {.writer = writer};
    AUTO_SAVER struct saver saver = {.batcher = &batcher, .losses = losses, .changes = &changes};
    bool is_saved = changes_find(&changes, losses, writer->error) && merge(&saver, listing);
    paths_lock();
    listing_free(listing);
    *listing = batcher.listing;
    batcher.listing = (struct listing){0};
    return is_saved && room_check(listing, writer->error);
}

void files_save_index(const struct listing *listing, struct writer *writer)
{
    AUTO_BUFFER struct buffer item = {0};
    writer_section(writer, RECORD_FILES);
    for (size_t i = 0; i < listing_count(listing); i++) {
        buffer_clear(&item);
        batch_pack(&item, listing_at(listing, i));
        writer_put_item(writer, item.failed ? BYTES_NONE : buffer_bytes(&item));
    }
}
