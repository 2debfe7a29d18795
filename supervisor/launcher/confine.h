/* How the supervisor gives up its privileges, and what it arranges first so that its store still opens. */
#ifndef SUPERVISOR_LAUNCHER_CONFINE_H
#define SUPERVISOR_LAUNCHER_CONFINE_H

#include "policy/confine/landlock.h"
#include "supervisor/config/config.h"

#define POSTGRES_FILE_COUNT 6

/* What libpq will read for one URL. All zeros is none. */
struct postgres_files {
    size_t count;
    struct postgres_file {
        const char *option; /* or NULL for the service file */
        char *path;
        int fd;
    } items[POSTGRES_FILE_COUNT];
};

/* Who the supervisor is to become, and the paths that it may then use. `{.ruleset = -1}` is none. */
struct supervisor_rights {
    int ruleset; /* or -1 without Landlock */
    bool changes_user;
    uid_t uid;
    gid_t gid;
    uid_t file_uid; /* if not 0: the uid by which files' modes judge it, while it stays root to its peers */
    bool has_entered_store;
    struct postgres_files postgres;
};

/*
 * Does what takes privilege, and then gives it up. The caller must read nothing until it has passed `rights`
 * to restrict_supervisor (supervisor/cli/restrict.h), which adds Landlock and seccomp.
 */
MUST_CHECK bool confine_supervisor(const struct config *config, struct supervisor_rights *rights,
                                   struct error *error);
/* Follows links. Passes over a path that leads nowhere. */
MUST_CHECK bool confine_grant(const struct supervisor_rights *rights, const char *path,
                              enum landlock_grant grant, struct error *error);

/* store_folder.c */
/*
 * With privilege: makes the folder, settles who owns it, grants it and enters it. If there can be no such
 * folder it succeeds and leaves `has_entered_store` false, and the store says why when it is opened.
 */
MUST_CHECK bool store_folder_prepare(const struct config *config, struct supervisor_rights *rights,
                                     struct error *error);

/* postgres_files.c */
/* Loads libpq, and opens and grants each file. */
MUST_CHECK bool postgres_files_open(const char *url, struct supervisor_rights *rights, struct error *error);

#endif
