/* Turns the folders from what the base holds, or from nothing, into what a listing says. */
#include "worker/snapshot/files/files.h"

#include "worker/snapshot/files/base.h"
#include "worker/snapshot/files/changes.h"
#include "worker/snapshot/files/placer.h"

/* In the microseconds of copy_time: below this, starting from a base would save little. */
#define BULKY 20000
/* A new base costs a whole copy, which is not worth it while the old one spares most of that. */
#define MAX_DRIFT_SHARE 4

/* The marked batches of the two listings are those that differ. */
struct restorer {
    struct listing *wanted;
    struct listing had;
    struct table kept;   /* hashes of the paths, in marked batches, that are right as they are */
    struct buffer stale; /* of struct entry: what the base has, and must go */
    bool is_for_base;
    struct placer placer;
    struct file_reader files;
    struct bytes last_parent;
};

static void match_batches(struct restorer *restorer)
{
    for (size_t i = 0; i < listing_count(&restorer->had); i++)
        listing_at(&restorer->had, i)->is_marked = true;
    for (size_t i = 0, number = 0; i < listing_count(restorer->wanted); i++) {
        struct batch *batch = listing_at(restorer->wanted, i);
        while (number < listing_count(&restorer->had) &&
               path_compare(buffer_bytes(&listing_at(&restorer->had, number)->last),
                            buffer_bytes(&batch->last)) < 0)
            number++;
        struct batch *had =
            number < listing_count(&restorer->had) ? listing_at(&restorer->had, number) : NULL;
        batch->is_marked =
            had == NULL || !checksum_equal(had->checksum, batch->checksum) || had->link_count > 0;
        if (batch->is_marked)
            continue;
        batch->entries = buffer_take(&had->entries);
        batch->overhead = had->overhead;
        had->is_marked = false;
    }
}

/* Steps through the entries of a listing's marked batches. */
struct marked_cursor {
    const struct listing *listing;
    size_t next_batch;
    struct batch_cursor within;
};

static bool next_marked(struct marked_cursor *cursor, struct entry *entry)
{
    while (cursor->within.batch == NULL || !cursor->within.batch->is_marked ||
           !batch_next(&cursor->within, entry)) {
        if (cursor->next_batch == listing_count(cursor->listing))
            return false;
        cursor->within = (struct batch_cursor){.batch = listing_at(cursor->listing, cursor->next_batch++)};
    }
    return true;
}

static bool compare_with_base(struct restorer *restorer)
{
    struct marked_cursor had = {.listing = &restorer->had}, wanted = {.listing = restorer->wanted};
    struct entry old, new;
    for (bool has_new = next_marked(&wanted, &new); next_marked(&had, &old);) {
        while (has_new && path_compare(new.path, old.path) < 0)
            has_new = next_marked(&wanted, &new);
        bool stays_folder = has_new && bytes_equal(new.path, old.path) && old.type == ENTRY_DIRECTORY &&
                            new.type == ENTRY_DIRECTORY;
        if (entry_is_linked(&old))
            continue;
        if (has_new && entry_equal(&old, &new)) {
            if (!table_set(&restorer->kept, format_key(old.path), 1))
                return error_no_memory(restorer->placer.error);
        } else if (!stays_folder) {
            buffer_append(&restorer->stale, &old, sizeof old);
        }
    }
    return !restorer->stale.failed || error_no_memory(restorer->placer.error);
}

static bool is_missing(const struct restorer *restorer, const struct entry *entry)
{
    return table_get(&restorer->kept, format_key(entry->path)) == 0 &&
           !(restorer->is_for_base && entry_is_linked(entry));
}

/* About how many microseconds it takes to copy so many files and blocks. */
static uint64_t copy_time(uint64_t entries, uint64_t blocks)
{
    return 10 * entries + 4 * blocks;
}

static bool wants_new_base(const struct restorer *restorer)
{
    uint64_t whole = copy_time(restorer->wanted->entry_count, restorer->wanted->blocks);
    uint64_t drift = copy_time(ARRAY_COUNT(&restorer->stale, struct entry), 0);
    struct marked_cursor cursor = {.listing = restorer->wanted};
    for (struct entry entry; next_marked(&cursor, &entry);)
        if (!entry_is_linked(&entry) && is_missing(restorer, &entry))
            drift += copy_time(1, entry.held / LISTING_BLOCK);
    return drift >= BULKY && drift >= whole / MAX_DRIFT_SHARE;
}

/* The replayed worker will have no mirror of these, and so could not tell if one had gone. */
static void doubt_missing(const struct restorer *restorer)
{
    struct marked_cursor cursor = {.listing = restorer->wanted};
    for (struct entry entry; next_marked(&cursor, &entry);)
        if (is_missing(restorer, &entry))
            changes_look_again(entry.path);
}

/* A folder of the base gets new times when something in it is made or removed. */
static bool touch_parent(struct restorer *restorer, const struct entry *entry)
{
    struct bytes path = path_parent(entry->path);
    struct entry parent;
    if (!folder_has_base || bytes_equal(path, restorer->last_parent))
        return true;
    restorer->last_parent = path;
    return !listing_get(restorer->wanted, path, &parent) || parent.type != ENTRY_DIRECTORY ||
           placer_touch_folder(&restorer->placer, &parent);
}

static bool remove_stale(struct restorer *restorer)
{
    for (size_t i = ARRAY_COUNT(&restorer->stale, struct entry); i > 0; i--) {
        const struct entry *entry = &ARRAY_ITEMS(&restorer->stale, struct entry)[i - 1];
        if (!placer_remove(&restorer->placer, entry) || !touch_parent(restorer, entry))
            return false;
    }
    return true;
}

static bool fill(void *files, const struct entry *entry, file_sink *sink, void *context)
{
    return file_reader_read(files, entry, sink, context);
}

/* A pack follows the records of its batch's large files, and a hard link may be to either kind. */
static int pass_of(const struct entry *entry)
{
    return entry->type == ENTRY_HARD_LINK ? 2 : entry_is_packed(entry);
}

static bool make_batch(struct restorer *restorer, struct batch *batch)
{
    struct file_reader *files = &restorer->files;
    files->first_noted = batch->first_record;
    files->checksums = batch->checksums = calloc(batch->record_count + 1, sizeof *batch->checksums);
    if (batch->checksums == NULL)
        return error_no_memory(files->error);
    for (int pass = 0; pass < (batch->link_count > 0 ? 3 : 2); pass++) {
        struct batch_cursor cursor = {.batch = batch};
        for (struct entry entry; batch_next(&cursor, &entry);) {
            if (pass_of(&entry) != pass)
                continue;
            /* The supervisor learns a chunk's size by sending it, and the base may not have had this pack. */
            if (!(is_missing(restorer, &entry)
                      ? placer_make(&restorer->placer, &entry, fill, files) && touch_parent(restorer, &entry)
                      : !entry_is_packed(&entry) || file_reader_read(files, &entry, NULL, NULL)))
                return false;
        }
    }
    return true;
}

static bool apply(struct restorer *restorer)
{
    bool is_done = remove_stale(restorer);
    /* From here on, the inodes of what was unlocked and removed may come again. */
    paths_lock();
    for (size_t i = 0; i < listing_count(restorer->wanted) && is_done; i++) {
        struct batch *batch = listing_at(restorer->wanted, i);
        is_done = !batch->is_marked || make_batch(restorer, batch);
        batch->is_marked = false;
    }
    placer_finish(&restorer->placer);
    return is_done;
}

static void restorer_free(struct restorer *restorer)
{
    listing_free(&restorer->had);
    table_free(&restorer->kept);
    buffer_free(&restorer->stale);
    file_reader_free(&restorer->files);
}

bool files_restore(struct listing *listing, struct reader *reader, struct chunk_source *source,
                   enum restore_purpose purpose, bool unless_bulky, struct losses *losses)
{
    struct error *error = reader->error;
    __attribute__((cleanup(restorer_free))) struct restorer restorer = {
        .wanted = listing,
        .is_for_base = purpose == RESTORE_BASE,
        .placer = {.losses = losses, .error = error},
        .files = {.source = source, .error = error},
    };
    if (!base_take_listing(&restorer.had, error) || !listing_read_index(listing, reader, source))
        return false;
    match_batches(&restorer);
    if (!listing_fetch(listing, source, true, error) || !compare_with_base(&restorer))
        return false;
    if (unless_bulky && wants_new_base(&restorer))
        return error_set(error, ERROR_TOO_LARGE, "its files would be quicker to restore from a new base");
    if (purpose == RESTORE_FOR_REPLAY && folder_has_base)
        doubt_missing(&restorer);
    restorer.files.until = folder_has_base ? 0 : listing->record_count;
    if (!apply(&restorer))
        return false;
    if (purpose != RESTORE_SESSION && losses->count > 0)
        return error_set(error, ERROR_RESTORE_FAILED, "a file could not be made");
    if (purpose != RESTORE_SESSION)
        return purpose == RESTORE_FOR_REPLAY || base_write_index(listing, error);
    if (losses->count == 0 && listing_count(listing) > 0) {
        bool has_started = changes_start(losses, error);
        paths_lock();
        return has_started;
    }
    /* The listing does not say what is here, so the next save must not build on it. */
    listing_free(listing);
    changes_forget();
    return true;
}
