#include "policy/root.h"

#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "policy/kernel_file.h"
#include "policy/namespaces.h"

/*
 * While the root is being built it is the working directory, and the host's root is still "/". So `path`
 * names something of the host's, and `inside(path)` its place in the new root.
 */

#define MOST_LINKS 40
#define TEXT_OF(number) #number
#define ID_TEXT(number) TEXT_OF(number)
#define OWN_ID ID_TEXT(SESSION_ID)

const char *const root_writable_folders[] = {"/workspace", "/tmp", "/dev/shm", "/staged"};

static const char *const own_folders[] = {"/etc", "/proc", "/dev", "/dev/pts", "/run", ROOT_COMMANDS};

static const struct {
    const char *path, *text;
} own_links[] =
    {
        {"dev/fd", "/proc/self/fd"},       {"dev/stdin", "/proc/self/fd/0"},
        {"dev/stdout", "/proc/self/fd/1"}, {"dev/stderr", "/proc/self/fd/2"},
        {"dev/ptmx", "pts/ptmx"},          {"etc/localtime", "/usr/share/zoneinfo/UTC"},
},
  own_files[] = {
      {"etc/passwd",
       "root:x:0:0::/nonexistent:/bin/false\n" SESSION_USER ":x:" OWN_ID ":" OWN_ID "::/tmp:/bin/sh\n"
       "nobody:x:65534:65534::/nonexistent:/bin/false\n"},
      {"etc/group", "root:x:0:\n" SESSION_USER ":x:" OWN_ID ":\nnogroup:x:65534:\n"},
      {"etc/hosts", "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 " SESSION_HOST "\n"},
      {"etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"},
};

struct builder {
    struct root *root;
    uid_t uid;
    struct string_list shown; /* real paths */
};

static const char *inside(const char *path)
{
    return path + 1;
}

/* What lies in a tree that is shown already is there, and read-only. */
static bool is_made(int status)
{
    return status == 0 || errno == EEXIST || errno == EROFS;
}

static bool make_own_entries(const char *python)
{
    for (size_t i = 0; i < COUNT_OF(own_folders); i++)
        if (mkdir(inside(own_folders[i]), 0755) != 0)
            return false;
    for (size_t i = 0; i < COUNT_OF(root_writable_folders); i++)
        if (mkdir(inside(root_writable_folders[i]), 0755) != 0)
            return false;
    for (size_t i = 0; i < COUNT_OF(own_links); i++)
        if (symlink(own_links[i].text, own_links[i].path) != 0)
            return false;
    for (size_t i = 0; i < COUNT_OF(own_files); i++) {
        AUTO_CLOSE int file = open(own_files[i].path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        if (file < 0 || write(file, own_files[i].text, strlen(own_files[i].text)) < 0)
            return false;
    }
    return symlink(python, inside(ROOT_COMMANDS "/python")) == 0;
}

/* Replaces the link at the end of `walked` by its target, at the start of `rest`. */
static bool mirror_link(char walked[PATH_MAX], char rest[PATH_MAX], const char *after)
{
    char target[PATH_MAX];
    ssize_t length = readlink(walked, target, sizeof target - 1);
    if (length < 0)
        return false;
    target[length] = '\0';
    if (!is_made(symlink(target, inside(walked))))
        return false;
    *(target[0] == '/' ? walked : strrchr(walked, '/')) = '\0';
    errno = ENAMETOOLONG;
    if ((size_t)snprintf(target + length, sizeof target - (size_t)length, "/%s", after) >=
        sizeof target - (size_t)length)
        return false;
    memcpy(rest, target, strlen(target) + 1);
    return true;
}

/* Copies each folder and link on the way to `path`, empty, so that the same name leads to the same place. */
static bool mirror_path(const char *path)
{
    char walked[PATH_MAX] = "", rest[PATH_MAX];
    snprintf(rest, sizeof rest, "%s", path);
    char *next = rest;
    for (int links = 0; next != NULL;) {
        const char *name = strsep(&next, "/");
        size_t length = strlen(walked);
        if (strcmp(name, "..") == 0 && length > 0)
            *strrchr(walked, '/') = '\0';
        if (strcmp(name, "") == 0 || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        struct stat status;
        errno = ENAMETOOLONG;
        if ((size_t)snprintf(walked + length, sizeof walked - length, "/%s", name) >=
                sizeof walked - length ||
            lstat(walked, &status) != 0)
            return false;
        if (S_ISLNK(status.st_mode)) {
            errno = ELOOP;
            if (++links > MOST_LINKS || !mirror_link(walked, rest, next != NULL ? next : ""))
                return false;
            next = rest;
        } else if (!is_made(S_ISDIR(status.st_mode) ? mkdir(inside(walked), 0755)
                                                    : mknod(inside(walked), S_IFREG | 0644, 0))) {
            return false;
        }
    }
    return true;
}

/* A detached, read-only copy of the mounts at `real`; or -1. A link swapped in since it was resolved is
 * refused. */
static int clone_tree(const char *real, uint64_t attributes)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    AUTO_CLOSE int source = (int)syscall(SYS_openat2, AT_FDCWD, real, &how, sizeof how);
    if (source < 0)
        return -1;
    AUTO_CLOSE int tree =
        open_tree(source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | attributes,
                                .propagation = MS_PRIVATE};
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) != 0)
        return -1;
    return take_fd(&tree);
}

static bool attach(int tree, const char *real)
{
    return tree >= 0 && move_mount(tree, "", AT_FDCWD, inside(real), MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

/* Shows the owner's files as the session's own. Not every file system can. */
static bool lend(int tree, const struct stat *status, uid_t uid)
{
    struct error unused;
    AUTO_CLOSE int mapping = namespaces_id_mapping(status->st_uid, status->st_gid, uid, &unused);
    struct mount_attr change = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)mapping};
    return mapping >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof change) == 0;
}

/* For a closed folder that cannot be lent: its entries go, one by one, into an open folder of the same name.
 */
static bool attach_entries(const char *real)
{
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, real);
    if (listing == NULL || mount("tmpfs", inside(real), "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") != 0)
        return false;
    for (const char *name; (name = listing_next(listing)) != NULL;) {
        char path[PATH_MAX], target[PATH_MAX] = "";
        snprintf(path, sizeof path, "%s/%s", real, name);
        if (readlink(path, target, sizeof target - 1) > 0) {
            if (symlink(target, inside(path)) != 0)
                return false;
            continue;
        }
        AUTO_CLOSE int tree = clone_tree(path, MOUNT_ATTR_NODEV);
        if (!mirror_path(path) || !attach(tree, path))
            return false;
    }
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};
    return mount_setattr(AT_FDCWD, inside(real), 0, &change, sizeof change) == 0;
}

static bool is_shown(const struct builder *builder, const char *real)
{
    for (size_t i = 0; i < builder->shown.count; i++)
        if (view_is_within(real, builder->shown.items[i]))
            return true;
    return false;
}

static bool place(struct builder *builder, const char *real, enum view_origin origin)
{
    struct stat status;
    if (stat(real, &status) != 0)
        return false;
    mode_t open_to_all = S_ISDIR(status.st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
    bool is_closed = builder->uid != 0 && (status.st_mode & open_to_all) != open_to_all;
    bool wants_lending = is_closed || (builder->uid != 0 && origin == VIEW_SEARCHED);
    if (is_shown(builder, real) && !wants_lending)
        return true;
    AUTO_CLOSE int tree = clone_tree(real, MOUNT_ATTR_NODEV);
    if (tree >= 0 && wants_lending && lend(tree, &status, builder->uid))
        builder->root->is_shareable = false;
    else if (tree >= 0 && is_closed)
        return S_ISDIR(status.st_mode) ? attach_entries(real) : (errno = EACCES, false);
    return attach(tree, real);
}

static bool show(void *context, const char *path, const char *real, enum view_origin origin,
                 struct error *error)
{
    struct builder *builder = context;
    if (!mirror_path(path) || !place(builder, real, origin))
        return error_errno(error, ERROR_ISOLATION, "cannot show %s to a session", path);
    return string_list_add(&builder->shown, bytes_of_string(real), error);
}

static bool show_devices(void)
{
    for (size_t i = 0; i < COUNT_OF(view_devices); i++) {
        AUTO_CLOSE int device = clone_tree(view_devices[i], MOUNT_ATTR_NOEXEC);
        if (device < 0 || mknod(inside(view_devices[i]), S_IFREG | 0644, 0) != 0 ||
            !attach(device, view_devices[i]))
            return false;
    }
    return true;
}

static bool cover(const char *real)
{
    return mount("tmpfs", inside(real), "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV, "mode=0555") == 0;
}

/* Container images keep the application, secrets and all, in /usr/src. It stays only if something there is
 * wanted. */
static bool hide_host_sources(const struct builder *builder)
{
    for (size_t i = 0; i < builder->shown.count; i++)
        if (view_is_within(builder->shown.items[i], VIEW_HOST_SOURCES))
            return true;
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, inside(VIEW_HOST_SOURCES));
    return (listing == NULL ? errno == ENOENT : listing_next(listing) == NULL) || cover(VIEW_HOST_SOURCES);
}

static bool shows_writable(void)
{
    for (size_t i = 0; i < COUNT_OF(root_writable_folders); i++) {
        AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, inside(root_writable_folders[i]));
        if (listing == NULL || listing_next(listing) != NULL)
            return true;
    }
    return false;
}

/* It is mounted in /proc because there it covers nothing that can be shown. */
static bool enter_empty_root(void)
{
    return mount("tmpfs", "/proc/fs", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") == 0 &&
           chdir("/proc/fs") == 0;
}

static bool pivot(void)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};
    return mount_setattr(AT_FDCWD, ".", 0, &change, sizeof change) == 0 &&
           syscall(SYS_pivot_root, ".", ".") == 0 && umount2(".", MNT_DETACH) == 0 && chdir("/") == 0;
}

static bool build(struct builder *builder, const struct view *view, const char *python, struct error *error)
{
    if (!enter_empty_root() || !make_own_entries(python))
        return error_errno(error, ERROR_ISOLATION, "cannot create a session's root");
    if (!show_devices())
        return error_errno(error, ERROR_ISOLATION, "cannot show devices to a session");
    /* Without privilege, the kernel mounts a session's /proc only where a whole one is mounted already. */
    if (builder->uid == 0 && mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot mount /proc");
    if (!view_walk(view, show, builder, error))
        return false;
    if (view->store != NULL && is_shown(builder, view->store) && !cover(view->store))
        return error_errno(error, ERROR_ISOLATION, "cannot hide the store %s", view->store);
    if (!hide_host_sources(builder))
        return error_errno(error, ERROR_ISOLATION, "cannot hide " VIEW_HOST_SOURCES);
    builder->root->shows_writable = shows_writable();
    return pivot() || error_errno(error, ERROR_ISOLATION, "cannot enter a session's root");
}

bool root_build(struct root *root, const struct view *view, const char *python, uid_t uid,
                struct error *error)
{
    *root = (struct root){.is_shareable = view->search_paths == NULL};
    struct builder builder = {.root = root, .uid = uid};
    bool built = build(&builder, view, python, error);
    string_list_free(&builder.shown);
    root->is_shareable &= built;
    return built;
}
