#include "worker/snapshot/files/scan.h"

#include <dirent.h>
#include <fcntl.h>

#include "policy/common/string_list.h"
#include "policy/common/syscalls.h"

#define OWNER_LISTS (S_IRUSR | S_IXUSR)

/* Most folders are empty and stay so, which one system call can show. */
static struct stamp stamps_when_empty[FOLDER_COUNT];

static struct timespec time_of(struct statx_timestamp time)
{
    return (struct timespec){time.tv_sec, time.tv_nsec};
}

static bool read_stamp(int directory, const char *name, struct stamp *stamp, bool *is_mount)
{
    struct statx status;
    if (statx(directory, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_BASIC_STATS, &status) != 0)
        return false;
    *stamp = (struct stamp){
        .device = (uint64_t)status.stx_dev_major << 32 | status.stx_dev_minor,
        .inode = status.stx_ino,
        .size = status.stx_size,
        .mode = status.stx_mode,
        .links = status.stx_nlink,
        .accessed = time_of(status.stx_atime),
        .modified = time_of(status.stx_mtime),
        .changed = time_of(status.stx_ctime),
    };
    *is_mount = (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
    return true;
}

bool scan_is_reliable(const struct scan *scan, const struct stamp *stamp)
{
    /* A time with no fraction suggests a file system that keeps only seconds. */
    if (stamp->changed.tv_nsec == 0 || stamp->changed.tv_sec != scan->began.tv_sec)
        return stamp->changed.tv_sec < scan->began.tv_sec;
    return stamp->changed.tv_nsec < scan->began.tv_nsec;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool read_names(int directory, struct string_list *names, struct error *error)
{
    _Alignas(struct dirent64) char entries[8 * KIB];
    ssize_t size;
    while ((size = sys_getdents64(directory, entries, sizeof entries)) > 0) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            at += entry->d_reclen;
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
                !string_list_add(names, bytes_of_string(entry->d_name), error))
                return false;
        }
    }
    if (names->count > 1)
        qsort((void *)names->items, names->count, sizeof *names->items, compare_names);
    return size == 0 || errno == ENOENT || error_errno(error, ERROR_SAVE_FAILED, "cannot list a folder");
}

static int open_directory(int at, const char *path)
{
    int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(at, path, flags | O_NOATIME);
    return fd < 0 && errno == EPERM ? openat(at, path, flags) : fd;
}

/* `prefix` is the directory's path with a slash, or empty. */
static bool add_children(struct scan *scan, const struct node *parent, int directory, const char *prefix,
                         struct losses *losses, struct error *error)
{
    AUTO_STRING_LIST struct string_list names = {0};
    if (!read_names(directory, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        struct node node = {.folder = parent->folder, .path = scan->paths.size};
        bool is_mount;
        if (!read_stamp(directory, names.items[i], &node.stamp, &is_mount)) {
            if (errno == ENOENT)
                continue;
            return error_errno(error, ERROR_SAVE_FAILED, "cannot examine %s%s", prefix, names.items[i]);
        }
        if (is_mount || (S_ISDIR(node.stamp.mode) && node.stamp.device != parent->stamp.device))
            continue;
        if (strlen(prefix) + strlen(names.items[i]) >= PATH_MAX - 1) {
            losses_add_file(losses, node.folder, prefix, "a path in it is too long to be saved");
            continue;
        }
        buffer_append_bytes(&scan->paths, bytes_of_string(prefix));
        buffer_append(&scan->paths, names.items[i], strlen(names.items[i]) + 1);
        buffer_append(&scan->nodes, &node, sizeof node);
    }
    return (!scan->paths.failed && !scan->nodes.failed) || error_no_memory(error);
}

static bool enter(struct scan *scan, size_t index, struct losses *losses, struct error *error)
{
    struct node *node = &ARRAY_ITEMS(&scan->nodes, struct node)[index];
    int folder = scan->folders[node->folder];
    const char *path = scan_path(scan, node);
    if ((node->stamp.mode & OWNER_LISTS) != OWNER_LISTS)
        node->unlocked = fchmodat(folder, path, (node->stamp.mode & ALLPERMS) | OWNER_LISTS, 0) == 0;
    AUTO_CLOSE int directory = open_directory(folder, path);
    if (directory < 0 && errno != ENOENT && errno != EACCES)
        return error_errno(error, ERROR_SAVE_FAILED, "cannot open the folder %s", path);
    if (directory < 0) {
        losses_add_file(losses, node->folder, path, strerror(errno));
        return true;
    }
    char prefix[PATH_MAX];
    snprintf(prefix, sizeof prefix, "%s/", path);
    struct node parent = *node; /* the array is about to grow */
    return add_children(scan, &parent, directory, prefix, losses, error);
}

static bool scan_folder(struct scan *scan, enum folder folder, struct losses *losses, struct error *error)
{
    const char *path = folder_paths[folder];
    struct node root = {.folder = folder};
    bool is_mount;
    if (!read_stamp(AT_FDCWD, path, &root.stamp, &is_mount))
        return errno == ENOENT || error_errno(error, ERROR_SAVE_FAILED, "cannot examine %s", path);
    if (memcmp(&root.stamp, &stamps_when_empty[folder], sizeof root.stamp) == 0)
        return true;
    scan->folders[folder] = open_directory(AT_FDCWD, path);
    if (scan->folders[folder] < 0)
        return error_errno(error, ERROR_SAVE_FAILED, "cannot open %s", path);
    size_t first = ARRAY_COUNT(&scan->nodes, struct node);
    if (!add_children(scan, &root, scan->folders[folder], "", losses, error))
        return false;
    if (first == ARRAY_COUNT(&scan->nodes, struct node) && scan_is_reliable(scan, &root.stamp))
        stamps_when_empty[folder] = root.stamp;
    for (size_t i = first; i < ARRAY_COUNT(&scan->nodes, struct node); i++)
        if (S_ISDIR(ARRAY_ITEMS(&scan->nodes, struct node)[i].stamp.mode) && !enter(scan, i, losses, error))
            return false;
    return true;
}

bool scan_folders(struct scan *scan, struct losses *losses, struct error *error)
{
    *scan = (struct scan){0};
    for (enum folder folder = 0; folder < FOLDER_COUNT; folder++)
        scan->folders[folder] = -1;
    clock_gettime(CLOCK_REALTIME_COARSE, &scan->began);
    for (enum folder folder = 0; folder < FOLDER_COUNT; folder++)
        if (!scan_folder(scan, folder, losses, error))
            return false;
    return true;
}

void scan_free(struct scan *scan)
{
    for (size_t i = ARRAY_COUNT(&scan->nodes, struct node); i > 0; i--) {
        const struct node *node = &ARRAY_ITEMS(&scan->nodes, struct node)[i - 1];
        /* It can fail only if the directory has gone. */
        if (node->unlocked)
            (void)!fchmodat(scan->folders[node->folder], scan_path(scan, node), node->stamp.mode & ALLPERMS,
                            0);
    }
    for (enum folder folder = 0; folder < FOLDER_COUNT; folder++)
        close_fd(&scan->folders[folder]);
    buffer_free(&scan->nodes);
    buffer_free(&scan->paths);
}
