#include "supervisor/cli/restrict.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#include "policy/confine/filter.h"

/* What glibc reads on demand: its modules for character sets and names, and random bytes for SQLite. */
static const char *const system_paths[] = {
    "/usr/lib", "/usr/lib64",     "/lib", "/lib64", "/etc/ld.so.cache", "/dev/urandom",
#ifdef __SANITIZE_ADDRESS__
    "/proc",    "/proc/self/exe",
#endif
};

static bool prepare_folder(const char *store, const struct supervisor_rights *rights, bool *is_inside,
                           struct error *error)
{
    if (!rights->has_entered_store)
        return true;
    if (rights->changes_user && faccessat(AT_FDCWD, ".", W_OK | X_OK, AT_EACCESS) != 0 && errno == EACCES)
        return error_set(
            error, ERROR_STORE_UNAVAILABLE,
            "the supervisor's uid %u cannot write to the store %s; give it the folder with chown",
            rights->uid, store);
    *is_inside = faccessat(AT_FDCWD, store, F_OK, AT_EACCESS) != 0;
    /* The supervisor can write nowhere else. */
    return setenv("SQLITE_TMPDIR", ".", 1) == 0 || error_no_memory(error);
}

static bool enforce(const struct supervisor_rights *rights, bool is_remote, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(system_paths); i++)
        if (!confine_grant(rights, system_paths[i], LANDLOCK_READ, error))
            return false;
    /* The zone's file is out of reach from here on. */
    tzset();
    /* SQLite's log must get the database's mode. A mask would change that, and the filter refuses fchmod. */
    umask(0);
    if (rights->ruleset >= 0 && !landlock_enforce(rights->ruleset, error))
        return false;
    bool is_truncation_judged = landlock_abi() >= LANDLOCK_ABI_TRUNCATION;
    return restrict_system_calls((is_remote ? FILTER_REMOTE_STORE : 0U) |
                                     (is_truncation_judged ? FILTER_TRUNCATION_JUDGED : 0U),
                                 error);
}

static void release(struct supervisor_rights *rights)
{
    close_fd(&rights->ruleset);
    for (size_t i = 0; i < rights->postgres.count; i++) {
        close_fd(&rights->postgres.items[i].fd);
        free(rights->postgres.items[i].path);
    }
    *rights = (struct supervisor_rights){.ruleset = -1};
}

bool restrict_supervisor(struct config *config, struct supervisor_rights *rights, bool *is_inside_store,
                         struct error *error)
{
    if (landlock_abi() == 0 && !config->one_shot)
        fputs(
            "cellkeep: warning: there is no Landlock, so the supervisor can open any file that its user can; "
            "see `cellkeep doctor`\n",
            stderr);
    bool is_remote = config->store != NULL && config_is_url(config->store);
    *is_inside_store = false;
    bool is_ready =
        config->store == NULL || (is_remote ? restrict_prepare_postgres(&config->store, rights, error)
                                            : prepare_folder(config->store, rights, is_inside_store, error));
    bool is_restricted = is_ready && enforce(rights, is_remote, error);
    release(rights);
    return is_restricted;
}

void restrict_to_printing(struct supervisor_rights *rights)
{
    struct error refusal;
    release(rights);
    if (confine_supervisor(&(struct config){0}, rights, &refusal))
        enforce(rights, false, &refusal);
    release(rights);
}
