/*
 * A session has one file system of its own, its volume: a tmpfs, or a disk that the launcher has made. It is
 * mounted where the terminals will cover it, so the session reaches only the parts that are bound elsewhere.
 *
 *   folders/N    the saved folder number N; or with a base, its upper layer
 *   shm          /dev/shm, which has a tmpfs to itself if the volume is a disk
 *   index        `folder_base_index`, if the volume is to become a base
 *   base         with a base: that volume, read-only, with its files shown as this session's
 *   merged       with a base: the overlay of base/folders and folders, which keeps its own files in `work`
 *   ballast      on a disk: takes up the blocks and inodes that are beyond the session's limits
 */
#include "worker/template/workspace.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/fanotify.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "policy/common/kernel_file.h"
#include "policy/common/syscalls.h"
#include "worker/folders.h"

#ifndef FAN_REPORT_DFID_NAME
#define FAN_REPORT_DFID_NAME 0xc00
#endif
#ifndef FAN_REPORT_FID
#define FAN_REPORT_FID 0x200
#define FAN_ATTRIB 0x04
#define FAN_MOVED_FROM 0x40
#define FAN_MOVED_TO 0x80
#define FAN_CREATE 0x100
#define FAN_DELETE 0x200
#endif
#ifndef FAN_MARK_FILESYSTEM
#define FAN_MARK_FILESYSTEM 0x100
#endif

#define VOLUME "/dev/pts"
#define FLAGS (MS_NOSUID | MS_NODEV | MS_NOATIME)
/* Nothing on a volume need outlast a crash, so `volatile` spares each copy to the upper layer its fsync. */
#define OVERLAY_OPTIONS \
    "lowerdir=base/"    \
    "folders,upperdir=folders,workdir=work,redirect_dir=on,xino=on,index=off,metacopy=off,volatile"
/* Likewise, a session's fsync does not flush the host's disk. */
#define DISK_OPTIONS "nobarrier,noinit_itable"
/* base, merged, work, the four that the overlay makes in that, and its first whiteout. */
#define OVERLAY_INODES 8
/* For the blocks that say where a file's blocks are. */
#define DISK_SLACK(disk) (64 * KIB + (disk) / 4096)

/* After the channel and the socket of tracking.h. */
#define EVENTS_FD (CONFINE_CHANNEL_FD + 2)
#define INDEX_FD (CONFINE_CHANNEL_FD + 3)

_Static_assert(FOLDER_MAX - FOLDER_COUNT == CONTROL_MAX_WRITABLE, "each writable folder has a number");

/* With a base, the chown also copies the folder to the upper layer, with its mode and times. */
static bool bind_folder(const struct root *root, const char *source, const char *path, uid_t uid)
{
    AUTO_CLOSEDIR DIR *covered = root->carried > 0 ? listing_open(AT_FDCWD, path) : NULL;
    if ((root->carried > 0 && covered == NULL) ||
        (mkdir(source, 0755) != 0 && !(folder_has_base && errno == EEXIST)) ||
        (uid != 0 && chown(source, uid, uid) != 0) || mount(source, path, NULL, MS_BIND, NULL) != 0)
        return false;
    for (const char *name; covered != NULL && (name = listing_next(covered)) != NULL;)
        if (!root_carry_over(dirfd(covered), name, path, ROOT_COPY))
            return false;
    return true;
}

static bool attach(int tree, const char *path)
{
    return sys_move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

/* Gives the tmpfs at `path` the session's limits. It mounts one there, unless `flags` has MS_REMOUNT. */
static bool mount_memory(const struct confinement *confinement, const char *path, unsigned long flags)
{
    const struct root *root = &confinement->template->root;
    const struct control_spawn *spawn = confinement->spawn;
    uint64_t own =
        root->carried + root->folder_count + 2 + spawn->fills_base + (spawn->has_base ? OVERLAY_INODES : 0);
    char options[96];
    snprintf(options, sizeof options, "mode=0755,size=%" PRIu64 ",nr_inodes=%" PRIu64, spawn->limits.disk,
             spawn->limits.files * (spawn->has_base ? FOLDER_OVERLAY_SHARE : 1) + own);
    return mount("tmpfs", path, "tmpfs", flags | FLAGS, options) == 0;
}

/* `given` is the launcher's volume, or -1. */
static bool enter_volume(const struct confinement *confinement, int given)
{
    if (given >= 0 && !attach(given, VOLUME))
        return false;
    bool is_ready = folder_is_on_disk ? mount(NULL, VOLUME, NULL, MS_REMOUNT | FLAGS, DISK_OPTIONS) == 0
                                      : mount_memory(confinement, VOLUME, given >= 0 ? MS_REMOUNT : 0);
    return is_ready && chdir(VOLUME) == 0 && mkdir("folders", 0755) == 0;
}

static bool open_index(const char *path, int flags)
{
    AUTO_CLOSE int index = open(path, flags | O_CLOEXEC, 0644);
    folder_base_index = index >= 0 ? fcntl(index, F_DUPFD_CLOEXEC, INDEX_FD) : -1;
    return folder_base_index >= 0;
}

/* An init ends after every other process of its sandbox, so from then on nothing can change the base. */
static bool mount_overlay(int base, int filler)
{
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = filler, .events = POLLIN}, 1, -1)) < 0 ||
        mkdir("base", 0755) != 0 || mkdir("work", 0700) != 0 || mkdir("merged", 0755) != 0)
        return false;
    return attach(base, "base") && open_index("base/index", O_RDONLY) &&
           mount("overlay", "merged", "overlay", FLAGS, OVERLAY_OPTIONS) == 0 &&
           mount("folders", FOLDER_UPPER, NULL, MS_BIND, NULL) == 0 &&
           mount(NULL, FOLDER_UPPER, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | FLAGS, NULL) == 0;
}

static bool bind_folders(const struct confinement *confinement)
{
    const struct root *root = &confinement->template->root;
    uid_t uid = confinement->spawn->uid;
    for (folder_count = 0; folder_count + 1 < root->folder_count; folder_count++) {
        char source[32];
        snprintf(source, sizeof source, "%s/%u", folder_has_base ? "merged" : "folders", folder_count);
        folder_paths[folder_count] = root->folders[folder_count + 1];
        if (!bind_folder(root, source, folder_paths[folder_count], uid))
            return false;
    }
    if (folder_is_on_disk && (mkdir("shm", 0755) != 0 || !mount_memory(confinement, "shm", 0)))
        return false;
    return bind_folder(root, folder_is_on_disk ? "shm/shm" : "shm", ROOT_SHARED_MEMORY, uid);
}

/* A disk cannot be made to measure, so it is made larger. */
static bool add_ballast(const struct limits *limits)
{
    struct statvfs room;
    AUTO_CLOSE int blocks = open("ballast", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (blocks < 0 || fstatvfs(blocks, &room) != 0)
        return false;
    for (uint64_t left = room.f_ffree; left > limits->files; left--) {
        char name[32];
        snprintf(name, sizeof name, "ballast%" PRIu64, left);
        if (mknod(name, S_IFREG, 0) != 0)
            return false;
    }
    uint64_t wanted = limits->disk + DISK_SLACK(limits->disk);
    return fstatvfs(blocks, &room) == 0 &&
           fallocate(blocks, 0, 0, (off_t)(room.f_bavail * room.f_frsize - wanted)) == 0;
}

static bool receive(int link, enum control_kind kind, struct control_message *message, struct error *error)
{
    if (control_receive(link, message) == CONTROL_RECEIVED && message->kind == kind && message->fds.count > 0)
        return true;
    if (message->kind != CONTROL_FAILED)
        return error_set(error, ERROR_WORKER_FAILED, "the launcher sent no file system for the workspace");
    unpack_error(error, message->packed, ERROR_WORKER_FAILED);
    return false;
}

bool workspace_mount(const struct confinement *confinement, struct error *error)
{
    const struct control_spawn *spawn = confinement->spawn;
    AUTO_CONTROL_MESSAGE struct control_message base = {0}, volume = {0};
    bool is_given = spawn->is_on_disk || spawn->fills_base;
    folder_has_base = spawn->has_base;
    if ((spawn->has_base && !receive(confinement->link, CONTROL_BASE, &base, error)) ||
        (is_given && !receive(confinement->link, CONTROL_VOLUME, &volume, error)))
        return false;
    if (!enter_volume(confinement, is_given ? volume.fds.items[0] : -1) ||
        (spawn->fills_base && !open_index("index", O_RDWR | O_CREAT)))
        return error_errno(error, ERROR_ISOLATION, "cannot mount a session's volume");
    if (spawn->has_base && !mount_overlay(base.fds.items[0], base.fds.items[1]))
        return error_errno(error, ERROR_WORKER_FAILED, "cannot lay a session's folders over their base");
    return (bind_folders(confinement) && (!spawn->is_on_disk || add_ballast(&spawn->limits)) &&
            chdir("/") == 0) ||
           error_errno(error, ERROR_ISOLATION, "cannot mount a session's workspace");
}

/* Either path is the top of a mount that was bound from the volume, so the mark is never on the host's. */
void workspace_watch(void)
{
    AUTO_CLOSE int group = fanotify_init(
        FAN_CLASS_NOTIF | FAN_REPORT_FID | FAN_REPORT_DFID_NAME | FAN_NONBLOCK | FAN_CLOEXEC, O_RDONLY);
    const uint64_t changes = FAN_MODIFY | FAN_ATTRIB | FAN_CLOSE_WRITE | FAN_CREATE | FAN_DELETE |
                             FAN_MOVED_FROM | FAN_MOVED_TO | FAN_ONDIR;
    const char *path = folder_has_base ? FOLDER_UPPER : folder_paths[FOLDER_WORKSPACE];
    if (group >= 0 && fanotify_mark(group, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, changes, AT_FDCWD, path) == 0)
        folder_events = fcntl(group, F_DUPFD_CLOEXEC, EVENTS_FD);
}
