/*
 * Makes the file systems that init cannot make for itself, each on a thread, so that no other launch waits.
 *
 * A disk is ext4 on a loop device, over a file that has no name. The device goes with its last mount and the
 * file with the device, so nothing is left however cellkeep ends. The file's blocks are all reserved at the
 * start: if the host ran out later, writes that a session had been told were done would be lost.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "policy/common/syscalls.h"
#include "supervisor/launcher/internal.h"

#define DEFAULT_FOLDER "/var/tmp"
#define MKFS "/sbin/mkfs.ext4"
#define LOOP_CONTROL "/dev/loop-control"
#define LOOP_ATTEMPTS 100
#define BLOCK 4096
#define INODE 256
/* With no journal, and with tables that are written as they are first used, it takes milliseconds to make. */
static const char features[] = "-Onone,extent,64bit,flex_bg,uninit_bg,sparse_super2,large_file,huge_file,"
                               "dir_index,dir_nlink,filetype,ext_attr,extra_isize";
#define MKFS_OPTIONS \
    "-qF", "-b4096", "-I256", "-m0", "-Enodiscard,lazy_itable_init=1,num_backup_sb=0", features
/* More than ext4 and init take for themselves. Init fills what is left over (worker/template/workspace.c). */
#define INODES(limits) ((limits)->files + 256)
#define BYTES(limits) ((limits)->disk + (limits)->disk / 48 + INODES(limits) * (INODE + INODE / 8) + 8 * MIB)

/* Newer than the headers of Linux 4.18. */
enum {
    NR_FSOPEN = 430,
    NR_FSCONFIG,
    NR_FSMOUNT,
    SYS_FS_CLOEXEC = 1,
    SYS_FSCONFIG_SET_STRING = 1,
    SYS_FSCONFIG_CMD_CREATE = 6,
    SYS_MOUNT_ATTR_NOATIME = 0x10,
    SYS_LOOP_CONFIGURE = 0x4C0A
};

struct sys_loop_config {
    uint32_t fd, block_size;
    struct loop_info64 info;
    uint64_t reserved[8];
};

bool volume_prepare_disks(struct machine *machine, struct error *error)
{
    const char *folder =
        machine->config->workspace_dir != NULL ? machine->config->workspace_dir : DEFAULT_FOLDER;
    struct statfs status;
    if (machine->disk_folder == NULL)
        machine->disk_folder = realpath(folder, NULL);
    if (machine->disk_folder == NULL || statfs(folder, &status) != 0 || access(folder, W_OK | X_OK) != 0)
        return error_errno(error, ERROR_USAGE, "cannot keep workspaces in %s", folder);
    if (status.f_type == TMPFS_MAGIC)
        return error_set(error, ERROR_USAGE, "%s is in memory; name a folder on a disk with --workspace-dir",
                         folder);
    if (machine->tier != TIER_NAMESPACES)
        return true;
    if (machine->uids.count == 0 || access(LOOP_CONTROL, W_OK) != 0)
        return error_set(error, ERROR_USAGE,
                         "a workspace on disk needs root and " LOOP_CONTROL
                         " in the namespaces tier; run as root on the host, "
                         "or use --isolation uid or landlock, where a watchdog enforces the limit");
    return access(MKFS, X_OK) == 0 ||
           error_set(error, ERROR_USAGE, "a workspace on disk needs " MKFS "; install e2fsprogs");
}

int volume_mount(const char *type, const char *source)
{
    AUTO_CLOSE int context = (int)syscall(NR_FSOPEN, type, SYS_FS_CLOEXEC);
    if (context < 0 || syscall(NR_FSCONFIG, context, SYS_FSCONFIG_SET_STRING, "source", source, 0) != 0 ||
        syscall(NR_FSCONFIG, context, SYS_FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
        return -1;
    return (int)syscall(NR_FSMOUNT, context, SYS_FS_CLOEXEC,
                        MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | SYS_MOUNT_ATTR_NOATIME);
}

int volume_copy(int mount)
{
    return mount < 0 ? -1 : sys_open_tree(mount, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
}

static bool format(int file, const struct limits *limits, struct error *error)
{
    char inodes[32];
    snprintf(inodes, sizeof inodes, "-N%" PRIu64, INODES(limits));
    const char *arguments[] = {MKFS, MKFS_OPTIONS, inodes, "/proc/self/fd/3", NULL};
    pid_t child;
    int status;
    if (!program_start(MKFS, arguments, file, &child, error))
        return false;
    return (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0) ||
           error_set(error, ERROR_WORKER_FAILED, MKFS " could not make a workspace's disk");
}

/* Direct I/O keeps the host from caching each page a second time. Another process may take a free device
 * first. */
static int mount_through_loop(int file)
{
    struct sys_loop_config config = {(uint32_t)file, BLOCK,
                                     .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    AUTO_CLOSE int control = open(LOOP_CONTROL, O_RDWR | O_CLOEXEC);
    for (int number, attempts = 0;
         control >= 0 && attempts < LOOP_ATTEMPTS && (number = ioctl(control, LOOP_CTL_GET_FREE)) >= 0;
         attempts++) {
        char path[32];
        snprintf(path, sizeof path, "/dev/loop%d", number);
        AUTO_CLOSE int device = open(path, O_RDWR | O_CLOEXEC);
        if (device >= 0 && ioctl(device, SYS_LOOP_CONFIGURE, &config) == 0)
            return volume_mount("ext4", path);
        if (errno != EBUSY && errno != ENXIO)
            break;
    }
    return -1;
}

/* A reservation that failed would fill the host's disk for a moment, so the room is looked at first. */
static bool reserve(int file, uint64_t bytes)
{
    struct statfs room;
    errno = ENOSPC;
    return fstatfs(file, &room) == 0 && room.f_bavail * (uint64_t)room.f_frsize >= bytes &&
           fallocate(file, 0, 0, (off_t)bytes) == 0;
}

/* mkfs clears blocks by punching holes, so the reservation comes after it. */
static bool make_disk(struct volume *volume, struct error *error)
{
    uint64_t bytes = BYTES(&volume->limits) / BLOCK * BLOCK;
    AUTO_CLOSE int file = open(volume->folder, O_RDWR | O_TMPFILE | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, (off_t)bytes) != 0)
        return error_errno(error, ERROR_WORKER_FAILED, "cannot create a workspace's disk in %s",
                           volume->folder);
    if (!format(file, &volume->limits, error))
        return false;
    if (!reserve(file, bytes))
        return error_errno(error, errno == ENOSPC ? ERROR_OVERLOADED : ERROR_WORKER_FAILED,
                           "cannot reserve %" PRIu64 " MiB in %s for a workspace", bytes / MIB,
                           volume->folder);
    volume->mount = mount_through_loop(file);
    return true;
}

/* A mount that has been attached ends with its namespace, so a sandbox that fills a base gets a copy. */
static bool make_and_send(struct volume *volume, struct error *error)
{
    if (volume->folder[0] == '\0')
        volume->mount = volume_mount("tmpfs", "tmpfs");
    else if (!make_disk(volume, error))
        return false;
    AUTO_CLOSE int sent = volume->is_for_base ? volume_copy(volume->mount) : take_fd(&volume->mount);
    if (sent < 0)
        return error_errno(error, ERROR_WORKER_FAILED, "cannot mount a workspace's tmpfs or loop device");
    return control_send(volume->link, CONTROL_VOLUME, NULL, &(struct control_fds){{sent}, 1}, error);
}

static void *run_maker(void *argument)
{
    struct volume *volume = argument;
    struct error error;
    if (!make_and_send(volume, &error))
        control_send_failure(volume->link, &error);
    close_fd(&volume->link);
    return NULL;
}

bool volume_start(const struct launch *launch, struct error *error)
{
    AUTO_FREE struct volume *volume = allocate(sizeof *volume, error);
    if (volume == NULL)
        return false;
    *volume = (struct volume){.limits = launch->limits,
                              .is_for_base = launch->extras.fills_base,
                              .link = fcntl(launch->cleanup->link, F_DUPFD_CLOEXEC, 0),
                              .mount = -1};
    snprintf(volume->folder, sizeof volume->folder, "%s",
             launch->is_on_disk ? launch->pool->machine->disk_folder : "");
    if (volume->link < 0 || (errno = pthread_create(&volume->maker, NULL, run_maker, volume)) != 0) {
        close_fd(&volume->link);
        return error_errno(error, ERROR_OVERLOADED, "cannot start to make a workspace");
    }
    launch->cleanup->volume = take_pointer(&volume);
    return true;
}

bool volume_try_free(struct volume *volume)
{
    if (pthread_tryjoin_np(volume->maker, NULL) != 0)
        return false;
    volume_close(volume->mount);
    free(volume);
    return true;
}

static void *run_closer(void *mount)
{
    close((int)(intptr_t)mount);
    return NULL;
}

void volume_close(int mount)
{
    void *argument = (void *)(intptr_t)mount; /* NOLINT(performance-no-int-to-ptr) */
    if (mount >= 0 && !launcher_in_background(run_closer, argument))
        close(mount);
}
