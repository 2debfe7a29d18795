/* What each session adds to its copy of the root. */
#include "policy/confine/root.h"

#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/confine/landlock.h"

struct root_path root_path_of(const struct own_file *own)
{
    struct root_path path;
    snprintf(path.text, sizeof path.text, ROOT_MACHINE "%s", strrchr(own->path, '/'));
    return path;
}

/* Puts in the working directory what the root has under that name. */
static bool copy_top_entry(const struct dirent *entry)
{
    const char *name = entry->d_name;
    char path[PATH_MAX], target[PATH_MAX] = "";
    snprintf(path, sizeof path, "/%s", name);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return true;
    if (entry->d_type == DT_LNK)
        return readlink(path, target, sizeof target - 1) > 0 && symlink(target, name) == 0;
    return (entry->d_type == DT_DIR ? mkdir(name, 0755) : mknod(name, S_IFREG, 0)) == 0 &&
           mount(path, name, NULL, MS_BIND | MS_REC, NULL) == 0;
}

/* After a mount on the root, "/" still leads to the old one, and "/.." to the new. */
static bool replace_top(uid_t uid)
{
    const unsigned long flags = MS_NOSUID | MS_NODEV;
    char options[64];
    snprintf(options, sizeof options, "mode=0755,uid=%u,gid=%u", uid, uid);
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, "/");
    if (listing == NULL || mount("tmpfs", "/", "tmpfs", flags, options) != 0 || chdir("/..") != 0)
        return false;
    for (const struct dirent *entry; errno = 0, (entry = readdir(listing)) != NULL;)
        if (!copy_top_entry(entry))
            return false;
    return errno == 0 && mount(NULL, ".", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | flags, NULL) == 0 &&
           chroot(".") == 0;
}

bool root_give_top(const struct control_spawn *spawn, struct error *error)
{
    return spawn->uid == 0 || spawn->use != USE_ONCE || replace_top(spawn->uid) ||
           error_errno(error, ERROR_ISOLATION, "cannot give a session its root folder");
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
