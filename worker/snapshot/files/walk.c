#include "worker/snapshot/files/walk.h"

#include <fcntl.h>
#include <stdio.h>

#include "policy/common/kernel_file.h"
#include "worker/snapshot/files/base.h"
#include "worker/snapshot/files/events.h"
#include "worker/snapshot/files/mirror.h"
#include "worker/snapshot/files/paths.h"

/* It is large, and so is shared by all the levels of a walk. */
struct walker {
    struct walk *walk;
    struct timespec began;
    struct real_path real;
    struct buffer path;  /* as a listing has it */
    struct buffer upper; /* see upper_path */
};

/* Whether any later change is sure to alter the stamp, although the kernel's clock moves in ticks. */
static bool is_settled(const struct walker *walker, struct statx_timestamp changed)
{
    /* A time with no fraction suggests a file system that keeps only seconds. */
    if (changed.tv_nsec == 0 || changed.tv_sec != walker->began.tv_sec)
        return changed.tv_sec < walker->began.tv_sec;
    return changed.tv_nsec < walker->began.tv_nsec;
}

static uint64_t stamp_of(const struct walker *walker, const struct statx *status)
{
    const uint64_t facts[] = {status->stx_ino,
                              status->stx_size,
                              status->stx_mode,
                              status->stx_nlink,
                              (uint64_t)status->stx_mtime.tv_sec,
                              status->stx_mtime.tv_nsec,
                              (uint64_t)status->stx_ctime.tv_sec,
                              status->stx_ctime.tv_nsec};
    return is_settled(walker, status->stx_ctime) ? format_key(bytes_of(facts, sizeof facts)) : 0;
}

/* Where the events' file system has the file, if it has it. */
static const char *upper_path(struct walker *walker)
{
    if (!folder_has_base)
        return walker->real.text;
    buffer_clear(&walker->upper);
    buffer_printf(&walker->upper, FOLDER_UPPER "/%u%s", walker->real.folder,
                  walker->real.text + walker->real.folder_size);
    return walker->upper.failed ? "" : buffer_string(&walker->upper);
}

static void report(struct walker *walker, enum change_kind kind)
{
    if (walker->walk->changes != NULL)
        changes_add(walker->walk->changes, kind, buffer_bytes(&walker->path), BYTES_NONE);
}

static void note_loss(struct walker *walker, struct node *folder, const char *reason)
{
    paths_note_loss(walker->walk->losses, walker->real.text, reason);
    changes_look_again(buffer_bytes(&walker->path));
    folder->stamp = 0;
}

/* An overlay gives a folder of its lower layer that one's inode number, with the layer's in the high bits. */
static bool is_as_in_base(struct walker *walker, uint64_t inode, uint32_t base_inode)
{
    struct stat upper;
    return base_inode != 0 && base_inode == (uint32_t)inode &&
           (lstat(upper_path(walker), &upper) == 0 ? upper.st_ino != inode : errno == ENOENT);
}

static bool mark_listed(struct walker *walker, struct node *folder)
{
    AUTO_CLOSE int fd = paths_open(&walker->real, O_DIRECTORY);
    if (fd >= 0 && folder->is_partial) {
        close_fd(&fd);
        fd = open(upper_path(walker), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    if (fd < 0 && errno == EACCES)
        note_loss(walker, folder, strerror(errno));
    if (fd < 0 && (errno == EACCES || paths_is_missing(errno))) {
        folder->stamp = 0;
        return true;
    }
    AUTO_CLOSEDIR DIR *names = fd >= 0 ? fdopendir(fd) : NULL;
    fd = names != NULL ? -1 : fd;
    for (const char *name; names != NULL && (errno = 0, name = listing_next(names)) != NULL;)
        if (mirror_child(folder, bytes_of_string(name)) == NULL)
            return error_no_memory(walker->walk->error);
    return errno == 0 ||
           error_errno(walker->walk->error, ERROR_SAVE_FAILED, "cannot list %s", walker->real.text);
}

static bool visit(struct walker *walker, struct node *node);

static bool visit_child(struct walker *walker, struct node *child)
{
    size_t real_size = strlen(walker->real.text), path_size = walker->path.size;
    if (real_size + 1 + strlen(child->name) >= PATH_MAX - NAME_MAX) {
        note_loss(walker, child->parent, "a path in it is too long to be saved");
        mirror_remove(child, &walker->walk->touched);
        return true;
    }
    walker->real.text[real_size] = '/';
    stpcpy(walker->real.text + real_size + 1, child->name);
    buffer_append_bytes(&walker->path, bytes_of_string(walker->real.text + real_size));
    bool is_done = walker->path.failed ? error_no_memory(walker->walk->error) : visit(walker, child);
    walker->real.text[real_size] = '\0';
    walker->path.size = path_size;
    return is_done;
}

/*
 * An overlay changes its upper layer, which sends the event, a moment before it shows the change itself. It
 * has the folder locked meanwhile. Looking for a name that is too long to be cached waits for that lock.
 */
static void await_overlay(const struct walker *walker)
{
    char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%0*d", walker->real.text, NAME_MAX + 1, 0);
    (void)!access(path, F_OK);
}

static bool visit_children(struct walker *walker, struct node *folder, bool has_changed)
{
    if (folder_has_base)
        await_overlay(walker);
    if ((folder->marks & MARK_DEEP) != 0) {
        if ((has_changed || folder->is_partial) && !mark_listed(walker, folder))
            return false;
        for (struct node *child = LIST_FIRST(&folder->children); child != NULL;
             child = LIST_NEXT(child, sibling))
            mirror_mark(child, MARK_DEEP);
    }
    for (struct node *child; (child = SLIST_FIRST(&folder->marked_children)) != NULL;) {
        SLIST_REMOVE_HEAD(&folder->marked_children, marked_sibling);
        if (!visit_child(walker, child))
            return false;
    }
    return true;
}

/* Drops what the listing may have beneath a node that is no longer what it was. `status` is NULL if it has
 * gone. */
static void settle_kind(struct walker *walker, struct node *node, const struct statx *status)
{
    bool is_known = node->twin != NULL, is_folder = status != NULL && S_ISDIR(status->stx_mode);
    bool may_be_in_base = !is_known && node->parent != NULL && node->parent->is_partial;
    if (is_known && status != NULL && node->is_folder == is_folder &&
        (!node->is_partial || node->inode == status->stx_ino))
        return;
    uint32_t base_inode = may_be_in_base ? base_take_folder(buffer_bytes(&walker->path)) : 0;
    node->is_partial = node->parent == NULL ? base_is_in_use()
                                            : is_folder && is_as_in_base(walker, status->stx_ino, base_inode);
    node->marks |= MARK_DEEP;
    if (node->is_partial)
        return;
    if (is_known || may_be_in_base)
        report(walker, CHANGE_TREE);
    mirror_remove_children(node, &walker->walk->touched);
}

static void note_inode(struct buffer *inodes, uint64_t inode)
{
    buffer_append(inodes, &inode, sizeof inode);
}

static bool visit(struct walker *walker, struct node *node)
{
    struct walk *walk = walker->walk;
    struct statx status;
    bool exists = paths_examine(&walker->real, &status);
    if (!exists && (node->parent == NULL || !(paths_is_missing(errno) || errno == EACCES)))
        return error_errno(walk->error, ERROR_SAVE_FAILED, "cannot examine %s", walker->real.text);
    if (!exists && errno == EACCES)
        note_loss(walker, node->parent, strerror(errno));
    settle_kind(walker, node, exists ? &status : NULL);
    if (!exists) {
        /* It may only have been out of reach while a job moved a folder above it. */
        node->parent->stamp = 0;
        mirror_remove(node, &walk->touched);
        return true;
    }

    uint64_t stamp = stamp_of(walker, &status);
    bool has_changed = stamp == 0 || stamp != node->stamp;
    if (node->twin != NULL && node->inode != status.stx_ino) {
        note_inode(&walk->touched, node->inode);
        node->marks |= MARK_DEEP;
    }
    node->stamp = stamp;
    node->is_folder = S_ISDIR(status.stx_mode);
    if (has_changed &&
        !mirror_identify(node, status.stx_ino, folder_events >= 0 ? events_handle_of(upper_path(walker)) : 0))
        return error_no_memory(walk->error);
    bool is_forced = (node->marks & MARK_FORCE) != 0;
    if (node->is_folder && node->parent != NULL && (has_changed || is_forced))
        report(walker, CHANGE_ENTRY);
    if (!node->is_folder && (has_changed || is_forced || walk->doubts_files))
        note_inode(&walk->touched, node->inode);
    if (!node->is_folder && has_changed)
        note_inode(&walk->altered, node->inode);
    if (!node->is_folder)
        mirror_remove_children(node, &walk->touched);
    bool is_done = !node->is_folder || visit_children(walker, node, has_changed);
    node->is_marked = false;
    node->marks = node->ring_marks = 0;
    return is_done;
}

bool walk_folders(struct walk *walk, unsigned marks)
{
    struct walker walker = {.walk = walk};
    clock_gettime(CLOCK_REALTIME_COARSE, &walker.began);
    bool is_done = true;
    for (unsigned folder = 0; folder < folder_count && is_done; folder++) {
        struct node *root = mirror_root(folder, paths_folder_name(folder));
        if (root != NULL && (marks != MARK_LOOK || root->twin == NULL))
            mirror_mark(root, marks);
        if (root != NULL && !root->is_marked)
            continue;
        buffer_clear(&walker.path);
        buffer_append_bytes(&walker.path, bytes_of_string(paths_folder_name(folder)));
        is_done =
            root != NULL && !walker.path.failed && paths_resolve(buffer_bytes(&walker.path), &walker.real)
                ? visit(&walker, root)
                : error_no_memory(walk->error);
    }
    is_done = is_done &&
              ((!walker.upper.failed && !walk->touched.failed && !walk->altered.failed && mirror_tidy()) ||
               error_no_memory(walk->error));
    buffer_free(&walker.path);
    buffer_free(&walker.upper);
    return is_done;
}
