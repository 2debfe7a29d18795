#include "worker/snapshot/stream/entry.h"

#define NANOSECONDS 1000000000

static const char *const type_names[ENTRY_TYPE_COUNT] = {
    [ENTRY_DIRECTORY] = "directory", [ENTRY_FILE] = "file", [ENTRY_SYMLINK] = "symlink",
    [ENTRY_HARD_LINK] = "link",      [ENTRY_FIFO] = "fifo",
};
static const char *const folder_names[FOLDER_COUNT] = {
    [FOLDER_WORKSPACE] = "workspace", [FOLDER_TMP] = "tmp", [FOLDER_STAGED] = "staged"};
static const char *const time_names[2] = {"accessed", "modified"};

void entry_pack(struct buffer *out, const struct entry *entry)
{
    bool is_link = entry->type == ENTRY_SYMLINK || entry->type == ENTRY_HARD_LINK;
    wire_put_map(out, entry->type == ENTRY_HARD_LINK ? 8 : is_link || entry->type == ENTRY_FILE ? 7 : 6);
    wire_field_string(out, "type", type_names[entry->type]);
    wire_field_string(out, "folder", folder_names[entry->folder]);
    wire_field_bin(out, "path", bytes_of_string(entry->path));
    wire_field_int(out, "mode", entry->mode);
    for (size_t i = 0; i < COUNT_OF(time_names); i++) {
        wire_put_string(out, time_names[i]);
        wire_put_array(out, 2);
        wire_put_int(out, entry->times[i].tv_sec);
        wire_put_int(out, entry->times[i].tv_nsec);
    }
    if (entry->type == ENTRY_FILE)
        wire_field_int(out, "size", (int64_t)entry->size);
    if (is_link)
        wire_field_bin(out, "target", bytes_of_string(entry->target));
    if (entry->type == ENTRY_HARD_LINK)
        wire_field_string(out, "target_folder", folder_names[entry->target_folder]);
}

/* `count` if the value is none of the names. */
static unsigned choice_of(struct bytes value, const char *const *names, unsigned count)
{
    unsigned choice = 0;
    while (choice < count && !bytes_is(wire_text(value), names[choice]))
        choice++;
    return choice;
}

static bool copy_path(char path[PATH_MAX], struct bytes value)
{
    struct bytes data = wire_data(value);
    if (data.size == 0 || data.size >= PATH_MAX || memchr(data.data, '\0', data.size) != NULL)
        return false;
    *(char *)mempcpy(path, data.data, data.size) = '\0';
    return true;
}

static bool stays_inside(const char *path)
{
    for (const char *part = path;; part++) {
        size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size)
            return false;
        part += size;
        if (*part == '\0')
            return true;
    }
}

static bool read_pair(struct bytes value, int64_t *first, int64_t *second)
{
    struct wire_items items = wire_items_of(value);
    struct bytes pair[2];
    if (!wire_next_pair(&items, &pair[0], &pair[1]))
        return false;
    *first = wire_int(pair[0], -1);
    *second = wire_int(pair[1], -1);
    return true;
}

static bool read_time(struct bytes value, struct timespec *time)
{
    int64_t seconds;
    int64_t nanoseconds;
    if (!read_pair(value, &seconds, &nanoseconds))
        return false;
    *time = (struct timespec){seconds, nanoseconds};
    return nanoseconds >= 0 && nanoseconds < NANOSECONDS;
}

bool entry_read(struct reader *reader, struct entry *entry)
{
    struct bytes item;
    if (!reader_item(reader, &item))
        return false;
    entry->type = choice_of(wire_get(item, "type"), type_names, ENTRY_TYPE_COUNT);
    entry->folder = choice_of(wire_get(item, "folder"), folder_names, FOLDER_COUNT);
    entry->mode = (unsigned)wire_int(wire_get(item, "mode"), 0) & 07777;
    entry->size = (uint64_t)wire_int(wire_get(item, "size"), 0);
    bool valid = entry->type < ENTRY_TYPE_COUNT && entry->folder < FOLDER_COUNT && entry->size <= INT64_MAX &&
                 copy_path(entry->path, wire_get(item, "path")) && stays_inside(entry->path) &&
                 read_time(wire_get(item, time_names[0]), &entry->times[0]) &&
                 read_time(wire_get(item, time_names[1]), &entry->times[1]);
    if (entry->type == ENTRY_SYMLINK || entry->type == ENTRY_HARD_LINK)
        valid = valid && copy_path(entry->target, wire_get(item, "target"));
    if (entry->type == ENTRY_HARD_LINK) {
        entry->target_folder = choice_of(wire_get(item, "target_folder"), folder_names, FOLDER_COUNT);
        valid = valid && entry->target_folder < FOLDER_COUNT && stays_inside(entry->target);
    }
    return valid || reader_damaged(reader, "a file's entry is wrong");
}

void entry_pack_extent(struct buffer *out, uint64_t offset, uint64_t size)
{
    wire_put_array(out, 2);
    wire_put_uint(out, offset);
    wire_put_uint(out, size);
}

bool entry_read_extent(struct reader *reader, const struct entry *entry, uint64_t *offset, uint64_t *size)
{
    struct bytes item;
    int64_t start = -1;
    int64_t length = -1;
    if (!reader_item(reader, &item))
        return false;
    if (!read_pair(item, &start, &length) || start < 0 || length < 0 ||
        (uint64_t)start + (uint64_t)length > entry->size)
        return reader_damaged(reader, "a file's bytes lie outside it");
    *offset = (uint64_t)start;
    *size = (uint64_t)length;
    return true;
}
