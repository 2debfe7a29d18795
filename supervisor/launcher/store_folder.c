/*
 * Makes a SQLite store usable by a supervisor that has no capabilities. Under root, the supervisor becomes
 * the store's owner: the named user if there is one, and otherwise whoever owns it now.
 */
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "supervisor/launcher/confine.h"
#include "supervisor/launcher/uids.h"

#define DATABASE "store.db"

static const char *const store_files[] = {DATABASE, DATABASE "-wal", DATABASE "-shm", "holders"};

static void make_folders(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", folder);
    for (char *slash = path; *slash != '\0' && (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    mkdir(folder, 0700);
}

/* SQLite syncs the names in the store's folder, but not the folder's own. */
static bool sync_parent(void)
{
    AUTO_CLOSE int parent = open("..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return parent < 0 || fsync(parent) == 0;
}

/* Root's own store, and one whose owner this user namespace cannot name, leave the supervisor root. */
static void choose_owner(struct supervisor_rights *rights)
{
    struct stat status;
    if (geteuid() != 0 || stat(".", &status) != 0)
        return;
    if (status.st_uid == 0 && (stat(DATABASE, &status) != 0 || status.st_uid == 0))
        return;
    rights->changes_user = uids_can_become(status.st_uid, status.st_gid);
    rights->uid = status.st_uid;
    rights->gid = status.st_gid;
}

static bool holds_only_a_store(void)
{
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, ".");
    for (const char *name; (name = listing_next(listing)) != NULL;) {
        bool is_known = strcmp(name, "lost+found") == 0;
        for (size_t i = 0; i < COUNT_OF(store_files); i++)
            is_known |= strcmp(name, store_files[i]) == 0;
        if (!is_known)
            return false;
    }
    return listing != NULL;
}

/* The new owner may be able to write the folder, so a link of either kind is never followed. */
static bool chown_if_root_owned(const char *name, const struct supervisor_rights *rights)
{
    AUTO_CLOSE int fd = open(name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return errno == ENOENT;
    return status.st_uid != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1 ||
           fchownat(fd, "", rights->uid, rights->gid, AT_EMPTY_PATH) == 0;
}

/*
 * Not a folder that holds anything else, or is shared as /tmp is. Nor one that was reached through a link,
 * which the new owner may have made, and aimed at any folder of root's.
 */
static bool may_give_folder(const char *path, const struct stat *entered)
{
    AUTO_CLOSE int pinned = path_pin(path);
    struct stat named;
    return pinned >= 0 && fstat(pinned, &named) == 0 && named.st_dev == entered->st_dev &&
           named.st_ino == entered->st_ino && entered->st_uid == 0 && !(entered->st_mode & S_ISVTX) &&
           holds_only_a_store();
}

/* All or nothing, as files that are the user's in a folder that is not would be of no use to either. */
static bool give_store(const char *path, const struct supervisor_rights *rights)
{
    struct stat folder;
    if (stat(".", &folder) != 0)
        return false;
    if (folder.st_uid != rights->uid && !may_give_folder(path, &folder))
        return true;
    for (size_t i = 0; i < COUNT_OF(store_files); i++)
        if (!chown_if_root_owned(store_files[i], rights))
            return false;
    return folder.st_uid == rights->uid || chown(".", rights->uid, rights->gid) == 0;
}

/* If the database is a link, SQLite keeps its log beside the target. */
static bool grant_store(const struct supervisor_rights *rights, struct error *error)
{
    AUTO_FREE char *database = realpath(DATABASE, NULL);
    if (database != NULL)
        strrchr(database, '/')[1] = '\0';
    return confine_grant(rights, ".", LANDLOCK_PLAIN_FILES, error) &&
           (database == NULL || confine_grant(rights, database, LANDLOCK_PLAIN_FILES, error));
}

bool store_folder_prepare(const struct config *config, struct supervisor_rights *rights, struct error *error)
{
    /* A store that was made later could not be hidden from a template that was running by then. */
    make_folders(config->store);
    rights->has_entered_store = chdir(config->store) == 0;
    if (!rights->has_entered_store)
        return true;
    if (config->user.name == NULL)
        choose_owner(rights);
    if (rights->changes_user && !give_store(config->store, rights))
        return error_errno(error, ERROR_STORE_UNAVAILABLE, "cannot give the store %s to the uid %u",
                           config->store, rights->uid);
    if (config->durable && access(DATABASE, F_OK) != 0 && !sync_parent())
        return error_errno(error, ERROR_STORE_UNAVAILABLE, "cannot make the store %s", config->store);
    return grant_store(rights, error);
}
