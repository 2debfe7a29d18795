#include "policy/confine/root.h"

#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"
#include "policy/confine/namespaces.h"

/*
 * While the root is being built it is the working directory, and the host's root is still "/". So `path`
 * names something of the host's, and `inside(path)` its place in the new root. A tenant may be changing
 * a search path meanwhile, and a link there would lead back to the host's files, so each place is pinned.
 */

#define MAX_LINKS 40
#define CORES_FOLDER "/sys/devices/system/cpu"

static const char *const own_folders[] = {
    "/etc",
    "/proc",
    "/dev",
    "/dev/pts",
    "/var",
    "/run",
    ROOT_COMMANDS,
    ROOT_SHARED_MEMORY,
    "/workspace",
    "/tmp",
    "/staged",
    ROOT_UPPER,
    ROOT_MACHINE,
    ROOT_EMPTY_FOLDER,
    "/sys",
    "/sys/devices",
    "/sys/devices/system",
    CORES_FOLDER,
    "/sys/fs",
    "/sys/fs/cgroup",
    "/sys/fs/cgroup/cpu",
    "/sys/fs/cgroup/memory",
};

static const struct {
    const char *path, *target;
} own_links[] = {
    {"/dev/fd", "/proc/self/fd"},       {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"}, {"/dev/stderr", "/proc/self/fd/2"},
    {"/dev/ptmx", "pts/ptmx"},          {"/etc/localtime", "/usr/share/zoneinfo/UTC"},
    {"/etc/mtab", "/proc/self/mounts"}, {"/var/tmp", "../tmp"},
};

struct builder {
    struct root *root;
    const char *python;
    const struct machine_facts *facts;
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

static bool make_own_file(const struct own_file *own, const struct machine_facts *facts)
{
    AUTO_CLOSE int file = open(inside(own->path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return own_file_write(own, facts, file);
}

static bool make_own_entries(const char *python, const struct machine_facts *facts)
{
    for (size_t i = 0; i < COUNT_OF(own_folders); i++)
        if (mkdir(inside(own_folders[i]), 0755) != 0)
            return false;
    for (const struct own_file *own = own_files; own->path != NULL; own++)
        if (!own->is_per_session && !view_is_within(own->path, "/proc") && !make_own_file(own, facts))
            return false;
    /* Before version 2.36, glibc counts these folders to learn how many cores there can be. */
    for (unsigned core = 0; core < facts->possible_cores; core++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, CORES_FOLDER "/cpu%u", core);
        if (mkdir(inside(path), 0755) != 0)
            return false;
    }
    return mknod(inside(ROOT_EMPTY_FILE), S_IFREG | 0444, 0) == 0 &&
           symlink(python, inside(ROOT_COMMANDS "/python")) == 0;
}

/* Makes in the new root a link to `target`, or an empty folder or file, as `kind` says. */
static bool mirror_entry(const char *path, mode_t kind, const char *target)
{
    const char *name = strrchr(path, '/') + 1;
    char above[PATH_MAX + 1];
    snprintf(above, sizeof above, ".%.*s", (int)(name - path), path);
    AUTO_CLOSE int folder = path_pin(above);
    if (folder < 0)
        return false;
    if (S_ISLNK(kind))
        return is_made(symlinkat(target, folder, name));
    return is_made(S_ISDIR(kind) ? mkdirat(folder, name, 0755) : mknodat(folder, name, S_IFREG | 0644, 0));
}

/* Copies one folder, file or link of the host's, empty. `target` must be all zeros, and gets a link's text.
 */
static bool mirror_one(const char *path, char target[PATH_MAX])
{
    struct stat status;
    if (lstat(path, &status) != 0 || (S_ISLNK(status.st_mode) && readlink(path, target, PATH_MAX - 1) < 0))
        return false;
    return mirror_entry(path, status.st_mode, target);
}

struct walk {
    char at[PATH_MAX]; /* a real path, or empty for the root */
    int links;
};

/* Copies each folder and link on the way to `path`, so that the same name leads to the same place. */
static bool mirror_path(struct walk *walk, const char *path)
{
    if (path[0] == '/')
        walk->at[0] = '\0';
    for (; *(path += strspn(path, "/")) != '\0'; path += strcspn(path, "/")) {
        struct bytes name = bytes_of(path, strcspn(path, "/"));
        size_t length = strlen(walk->at), room = sizeof walk->at - length;
        if (bytes_is(name, "..") && length > 0)
            *strrchr(walk->at, '/') = '\0';
        if (bytes_is(name, ".") || bytes_is(name, ".."))
            continue;
        char target[PATH_MAX] = "";
        errno = ENAMETOOLONG;
        if ((size_t)snprintf(walk->at + length, room, "/%.*s", BYTES_FORMAT(name)) >= room ||
            !mirror_one(walk->at, target))
            return false;
        if (target[0] == '\0')
            continue;
        walk->at[length] = '\0';
        errno = ELOOP;
        if (++walk->links > MAX_LINKS || !mirror_path(walk, target))
            return false;
    }
    return true;
}

/* A detached, read-only copy of the mounts at a pinned path; or -1. */
static int clone_tree(int source, uint64_t attributes)
{
    if (source < 0)
        return -1;
    AUTO_CLOSE int tree =
        sys_open_tree(source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    struct sys_mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | attributes,
                                    .propagation = MS_PRIVATE};
    if (tree < 0 || sys_mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change) != 0)
        return -1;
    return take_fd(&tree);
}

static bool attach(int tree, const char *real)
{
    AUTO_CLOSE int spot = tree >= 0 ? path_pin(inside(real)) : -1;
    return spot >= 0 &&
           sys_move_mount(tree, "", spot, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

static bool attach_copy(const char *real, uint64_t attributes)
{
    AUTO_CLOSE int source = path_pin(real);
    AUTO_CLOSE int tree = clone_tree(source, attributes);
    return attach(tree, real);
}

/* Puts an empty folder in the place of `real`. It can be filled until it is sealed. */
static bool cover(const char *real)
{
    AUTO_CLOSE int spot = path_pin(inside(real));
    return spot >= 0 &&
           mount("tmpfs", path_of_fd(spot).text, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") == 0;
}

static bool seal(const char *real)
{
    AUTO_CLOSE int top = path_pin(inside(real));
    struct sys_mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};
    return top >= 0 && sys_mount_setattr(top, "", AT_EMPTY_PATH, &change) == 0;
}

/* For a closed folder that cannot be lent: its entries go, one by one, into an open folder of the same name.
 */
static bool attach_entries(int folder, const char *real)
{
    AUTO_CLOSEDIR DIR *listing = listing_open(folder, ".");
    if (listing == NULL || !cover(real))
        return false;
    for (const char *name; (name = listing_next(listing)) != NULL;) {
        char path[PATH_MAX], target[PATH_MAX] = "";
        snprintf(path, sizeof path, "%s/%s", real, name);
        if (!mirror_one(path, target) || (target[0] == '\0' && !attach_copy(path, MOUNT_ATTR_NODEV)))
            return false;
    }
    return seal(real);
}

static bool is_source(const char *path)
{
    return view_is_within(path, VIEW_HOST_SOURCES);
}

static bool is_shown(const struct builder *builder, const char *real)
{
    for (size_t i = 0; i < builder->shown.count; i++)
        if (view_is_within(real, builder->shown.items[i]) &&
            is_source(real) == is_source(builder->shown.items[i]))
            return true;
    return false;
}

static bool place(struct builder *builder, const char *real, enum view_origin origin)
{
    AUTO_CLOSE int source = path_pin(real);
    struct stat status;
    if (source < 0 || fstat(source, &status) != 0)
        return false;
    mode_t open_to_all = S_ISDIR(status.st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
    bool is_closed = builder->uid != 0 && (status.st_mode & open_to_all) != open_to_all;
    bool wants_lending = is_closed || (builder->uid != 0 && origin == VIEW_SEARCHED);
    if (is_shown(builder, real) && !wants_lending)
        return true;
    AUTO_CLOSE int tree = clone_tree(source, MOUNT_ATTR_NODEV);
    if (tree < 0)
        return false;
    if (wants_lending && namespaces_lend(tree, status.st_uid, status.st_gid, builder->uid))
        builder->root->is_shareable = false;
    else if (is_closed)
        return S_ISDIR(status.st_mode) ? attach_entries(source, real) : (errno = EACCES, false);
    return attach(tree, real);
}

static bool show(void *context, const char *path, const char *real, enum view_origin origin,
                 struct error *error)
{
    struct builder *builder = context;
    if (!mirror_path(&(struct walk){0}, path) || !place(builder, real, origin))
        return error_errno(error, ERROR_ISOLATION, "cannot show %s to a session", path);
    return string_list_add(&builder->shown, bytes_of_string(real), error);
}

static bool show_devices(void)
{
    for (size_t i = 0; i < COUNT_OF(view_devices); i++) {
        if (!mirror_entry(view_devices[i], S_IFREG, NULL) || !attach_copy(view_devices[i], MOUNT_ATTR_NOEXEC))
            return false;
    }
    return true;
}

static bool show_unless_source(void *context, const char *path, const char *real, enum view_origin origin,
                               struct error *error)
{
    return is_source(path) || is_source(real) || show(context, path, real, origin, error);
}

static bool show_if_source(void *context, const char *path, const char *real, enum view_origin origin,
                           struct error *error)
{
    return !(is_source(path) || is_source(real)) || show(context, path, real, origin, error);
}

/* Container images keep the application, secrets and all, in /usr/src. Only what is named there is shown. */
static bool show_view(struct builder *builder, const struct view *view, struct error *error)
{
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, VIEW_HOST_SOURCES);
    if (listing == NULL ? errno == ENOENT || errno == ENOTDIR : listing_next(listing) == NULL)
        return view_walk(view, show, builder, error);
    if (!view_walk(view, show_unless_source, builder, error))
        return false;
    if (!cover(VIEW_HOST_SOURCES))
        return error_errno(error, ERROR_ISOLATION, "cannot hide " VIEW_HOST_SOURCES);
    return view_walk(view, show_if_source, builder, error) &&
           (seal(VIEW_HOST_SOURCES) || error_errno(error, ERROR_ISOLATION, "cannot seal " VIEW_HOST_SOURCES));
}

/* These come last, and give way to what is shown. Snapshots hold /var/tmp because it is a link to /tmp. */
static bool make_own_links(const struct builder *builder)
{
    for (size_t i = 0; i < COUNT_OF(own_links); i++)
        if (!mirror_entry(own_links[i].path, S_IFLNK, own_links[i].target))
            return false;
    for (const struct own_file *own = own_files; own->path != NULL; own++)
        if (own->is_per_session && view_is_within(own->path, "/sys") && !is_shown(builder, own->path) &&
            !mirror_entry(own->path, S_IFLNK, root_path_of(own).text))
            return false;
    return true;
}

/* The configuration has checked its text. Only here is it known what the interpreter needs. */
static bool add_writable(struct builder *builder, const char *path, struct error *error)
{
    char way[PATH_MAX];
    for (const char *end = path; *end != '\0';) {
        end = strchrnul(end + 1, '/');
        snprintf(way, sizeof way, "%.*s", (int)(end - path), path);
        if (!mirror_entry(way, S_IFDIR, NULL))
            return error_errno(error, ERROR_USAGE, "cannot make the writable folder %s", path);
    }
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, inside(path));
    if (is_shown(builder, path) || listing == NULL || listing_next(listing) != NULL)
        return error_set(error, ERROR_USAGE, "the writable folder %s overlaps what sessions are shown", path);
    builder->root->folders[builder->root->folder_count++] = path;
    return true;
}

static bool count_carried(struct root *root)
{
    for (size_t i = 0; i < root->folder_count; i++) {
        AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, inside(root->folders[i]));
        if (listing == NULL)
            return false;
        while (listing_next(listing) != NULL)
            root->carried++;
    }
    return true;
}

/* It is mounted in /proc because there it covers nothing that can be shown. */
static bool enter_empty_root(void)
{
    return mount("tmpfs", "/proc/fs", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") == 0 &&
           chdir("/proc/fs") == 0;
}

static bool pivot(void)
{
    return seal("/.") && syscall(SYS_pivot_root, ".", ".") == 0 && umount2(".", MNT_DETACH) == 0 &&
           chdir("/") == 0;
}

static bool build(struct builder *builder, const struct view *view, struct error *error)
{
    if (!enter_empty_root() || !make_own_entries(builder->python, builder->facts))
        return error_errno(error, ERROR_ISOLATION, "cannot create a session's root");
    if (!show_devices())
        return error_errno(error, ERROR_ISOLATION, "cannot show devices to a session");
    /* Without privilege, the kernel mounts a session's /proc only where a whole one is mounted already. */
    if (builder->uid == 0 && mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot mount /proc");
    if (!show_view(builder, view, error))
        return false;
    if (view->store != NULL && is_shown(builder, view->store) && !(cover(view->store) && seal(view->store)))
        return error_errno(error, ERROR_ISOLATION, "cannot hide the store %s", view->store);
    for (size_t i = 0; i < view->writable.count; i++)
        if (!add_writable(builder, view->writable.items[i], error))
            return false;
    return (make_own_links(builder) && count_carried(builder->root) && pivot()) ||
           error_errno(error, ERROR_ISOLATION, "cannot enter a session's root");
}

bool root_build(struct root *root, const struct view *view, const char *python,
                const struct machine_facts *facts, uid_t uid, struct error *error)
{
    *root = (struct root){{ROOT_SHARED_MEMORY, "/workspace", "/tmp", "/staged"},
                          ROOT_FIXED_FOLDERS,
                          .is_shareable = view->search_paths == NULL};
    struct builder builder = {.root = root, .python = python, .facts = facts, .uid = uid};
    bool built = build(&builder, view, error);
    string_list_free(&builder.shown);
    root->is_shareable &= built;
    return built;
}
