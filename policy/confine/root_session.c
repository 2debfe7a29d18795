/* What each session adds to its copy of the root. */
#include "policy/confine/root.h"

#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"
#include "policy/confine/landlock.h"

struct root_path root_path_of(const struct own_file *own)
{
    struct root_path path;
    snprintf(path.text, sizeof path.text, ROOT_MACHINE "%s", strrchr(own->path, '/'));
    return path;
}

/* A base has it already. */
static bool is_made(int status)
{
    return status == 0 || errno == EEXIST;
}

bool root_carry_over(int covered, const char *name, const char *path, enum root_carrying how)
{
    char place[PATH_MAX], target[PATH_MAX] = "";
    snprintf(place, sizeof place, "%s/%s", path, name);
    if (readlinkat(covered, name, target, sizeof target - 1) > 0)
        return is_made(symlink(target, place));
    unsigned copy = how == ROOT_COPY ? OPEN_TREE_CLONE | AT_RECURSIVE : 0;
    AUTO_CLOSE int tree = sys_open_tree(covered, name, OPEN_TREE_CLOEXEC | copy);
    struct stat status;
    if (tree < 0 || fstat(tree, &status) != 0)
        return errno == ENOENT; /* the host has just removed it */
    return is_made(S_ISDIR(status.st_mode) ? mkdir(place, 0755) : mknod(place, S_IFREG | 0644, 0)) &&
           sys_move_mount(tree, "", AT_FDCWD, place, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

/*
 * The host's root has no uid in a session, so the template's "/" would look like a stranger's, and programs
 * that check who owns each folder above a private one refuse that. Only a file system of its own can have
 * another owner. This comes last, so that what is mounted at the top can be moved, and is listed only once.
 */
static bool replace_top(uid_t uid)
{
    const unsigned long flags = MS_NOSUID | MS_NODEV;
    char options[64];
    snprintf(options, sizeof options, "mode=0755,uid=%u,gid=%u", uid, uid);
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, "/");
    struct stat top, entry;
    /* After a mount on the root, "/" still leads to the old one, and "/.." to the new. */
    if (listing == NULL || stat("/", &top) != 0 || mount("tmpfs", "/", "tmpfs", flags, options) != 0 ||
        chdir("/..") != 0)
        return false;
    for (const char *name; (name = listing_next(listing)) != NULL;)
        if (fstatat(dirfd(listing), name, &entry, AT_SYMLINK_NOFOLLOW) != 0 ||
            !root_carry_over(dirfd(listing), name, ".", entry.st_dev == top.st_dev ? ROOT_COPY : ROOT_MOVE))
            return false;
    return mount(NULL, ".", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | flags, NULL) == 0 && chroot(".") == 0;
}

static bool mount_machine(const struct machine_facts *facts)
{
    const unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
    if (mount("tmpfs", ROOT_MACHINE, "tmpfs", flags, "mode=0755") != 0)
        return false;
    for (const struct own_file *own = own_files; own->path != NULL; own++) {
        if (!own->is_per_session)
            continue;
        AUTO_CLOSE int file = open(root_path_of(own).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
        if (!own_file_write(own, facts, file))
            return false;
    }
    return mount(NULL, ROOT_MACHINE, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | flags, NULL) == 0;
}

/* Links, such as `self` and `net`, lead into the folder of a process. */
static bool cover_unless_own(const struct dirent *entry)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%s", entry->d_name);
    const struct own_file *own = own_file_named(path);
    bool is_process_or_dots = entry->d_name[strspn(entry->d_name, "0123456789.")] == '\0';
    if (is_process_or_dots || entry->d_type == DT_LNK || (own != NULL && own_file_is_hosts(own)))
        return true;
    const char *empty = entry->d_type == DT_DIR ? ROOT_EMPTY_FOLDER : ROOT_EMPTY_FILE;
    return mount(own != NULL ? root_path_of(own).text : empty, path, NULL, MS_BIND, NULL) == 0;
}

/* With subset=pid there would be nowhere to mount a meminfo. So all is mounted, and the rest is covered. */
static bool mount_processes(const char *options)
{
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, options) != 0)
        return false;
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, "/proc");
    for (const struct dirent *entry; listing != NULL && (errno = 0, entry = readdir(listing)) != NULL;)
        if (!cover_unless_own(entry))
            return false;
    return listing != NULL && errno == 0;
}

bool root_furnish(const struct control_spawn *spawn, const struct machine_facts *facts, struct error *error)
{
    /* Access times, and the counters in init's folder of /proc, would tell one worker about the last. */
    bool is_reusable = spawn->use != USE_ONCE;
    unsigned long flags = MS_NOSUID | MS_NOEXEC | (is_reusable ? MS_NOATIME : 0);
    if (mount("devpts", "/dev/pts", "devpts", flags, "ptmxmode=0666,mode=0600,max=16") != 0)
        return error_errno(error, ERROR_ISOLATION, "cannot mount a session's terminals");
    if (!mount_machine(facts) || !mount_processes(is_reusable ? "hidepid=ptraceable" : NULL))
        return error_errno(error, ERROR_ISOLATION, "cannot mount a session's /proc");
    if (spawn->uid != 0 && !is_reusable && !replace_top(spawn->uid))
        return error_errno(error, ERROR_ISOLATION, "cannot give a session its root folder");
    return true;
}

bool root_grant(const struct root *root, int ruleset, struct error *error)
{
    for (size_t i = 0; i < root->folder_count; i++)
        if (!landlock_grant(ruleset, root->folders[i], LANDLOCK_WRITE, error))
            return false;
    return landlock_grant(ruleset, "/", LANDLOCK_READ, error) &&
           landlock_grant(ruleset, "/dev", LANDLOCK_DEVICE, error);
}
