#include "supervisor/launcher/confine.h"

#include <grp.h>
#include <sys/fsuid.h>

#include "policy/confine/privileges.h"

bool confine_grant(const struct supervisor_rights *rights, const char *path, enum landlock_grant grant,
                   struct error *error)
{
    AUTO_FREE char *real = rights->ruleset >= 0 ? realpath(path, NULL) : NULL;
    return real == NULL || landlock_grant(rights->ruleset, real, grant, error);
}

static bool start_ruleset(struct supervisor_rights *rights, struct error *error)
{
    if (landlock_abi() == 0)
        return true;
    rights->ruleset = landlock_deny_files(error);
    return rights->ruleset >= 0;
}

static bool choose_user(const struct user *user, struct supervisor_rights *rights, struct error *error)
{
    if (user->name == NULL || user->uid == geteuid())
        return true;
    if (geteuid() != 0)
        return error_set(error, ERROR_USAGE, "only root can become the user '%s'", user->name);
    rights->changes_user = true;
    rights->uid = user->uid;
    rights->gid = user->gid;
    /* libpq looks there for its files. */
    return setenv("HOME", user->home, 1) == 0 || error_no_memory(error);
}

static bool change_user(const struct user *named, const struct supervisor_rights *rights, struct error *error)
{
    if (rights->file_uid != 0)
        setfsuid(rights->file_uid);
    if (!rights->changes_user)
        return true;
    uid_t uid = rights->uid;
    gid_t gid = rights->gid;
    bool has_groups = (named->name != NULL ? initgroups(named->name, gid) : setgroups(0, NULL)) == 0;
    if (!has_groups || setresgid(gid, gid, gid) != 0 || setresuid(uid, uid, uid) != 0)
        return error_errno(error, ERROR_ISOLATION, "the supervisor cannot take the uid %u", uid);
    return true;
}

/* The bounding set goes first, as a change of user takes away the right to empty it. */
static bool drop_privileges(const struct config *config, const struct supervisor_rights *rights,
                            struct error *error)
{
    return privileges_bound(0, error) && change_user(&config->user, rights, error) && privileges_drop(error);
}

/* A named user can write the files in its home, so root must neither parse those nor follow where they lead.
 */
static bool prepare_store(const struct config *config, struct supervisor_rights *rights, struct error *error)
{
    if (config->store == NULL)
        return true;
    if (!config_is_url(config->store))
        return store_folder_prepare(config, rights, error);
    return rights->changes_user || postgres_files_open(config->store, rights, error);
}

bool confine_supervisor(const struct config *config, struct supervisor_rights *rights, struct error *error)
{
    return choose_user(&config->user, rights, error) && start_ruleset(rights, error) &&
           prepare_store(config, rights, error) && drop_privileges(config, rights, error);
}
