/* Keeps libpq's files within the supervisor's reach. launcher/postgres_files.c has what takes privilege. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "supervisor/cli/restrict.h"

/* For looking up hosts and users, and for TLS, Kerberos and the system's service file. */
static const char *const system_paths[] = {
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/nsswitch.conf",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/services",
    "/etc/passwd",
    "/run/systemd/resolve",
    "/run/resolvconf",
    "/run/NetworkManager",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/pki/ca-trust",
    "/etc/crypto-policies",
    "/usr/share",
    "/usr/local/share",
    "/etc/krb5.conf",
    "/etc/krb5.conf.d",
    "/etc/gss",
    "/etc/postgresql-common/pg_service.conf",
    "/etc/sysconfig/pgsql",
};

static const char *const path_variables[] = {"PGSYSCONFDIR",      "SSL_CERT_FILE", "SSL_CERT_DIR",
                                             "OPENSSL_CONF",      "KRB5_CONFIG",   "KRB5CCNAME",
                                             "KRB5_CLIENT_KTNAME"};

static bool grant_system(const struct supervisor_rights *rights, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(system_paths); i++)
        if (!confine_grant(rights, system_paths[i], LANDLOCK_READ, error))
            return false;
    char tickets[32];
    snprintf(tickets, sizeof tickets, "/tmp/krb5cc_%u", geteuid());
    return confine_grant(rights, tickets, LANDLOCK_READ, error);
}

static bool grant_named_paths(const struct supervisor_rights *rights, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(path_variables); i++) {
        /* Kerberos puts a type, such as "FILE:", before a path. */
        const char *value = getenv(path_variables[i]);
        const char *path = value != NULL ? strchr(value, '/') : NULL;
        if (path != NULL &&
            !confine_grant(rights, path > value && path[-1] == ':' ? path : value, LANDLOCK_READ, error))
            return false;
    }
    return true;
}

/* The copy stays open for as long as the process lives. */
static bool replace(const struct postgres_file *file, char **url)
{
    AUTO_CLOSE int copy = memfd_create("postgres", MFD_CLOEXEC);
    if (copy < 0 || fchmod(copy, 0600) != 0 || sendfile(copy, file->fd, NULL, INT_MAX) < 0)
        return false;
    struct fd_path path = path_of_fd(take_fd(&copy));
    char *longer;
    if (file->option == NULL)
        return setenv("PGSERVICEFILE", path.text, 1) == 0;
    /* Of two values for an option, libpq takes the later. */
    if (asprintf(&longer, "%s%c%s=%s", *url, strchr(*url, '?') != NULL ? '&' : '?', file->option, path.text) <
        0)
        return false;
    free(*url);
    *url = longer;
    return true;
}

/* Gives libpq a copy in memory of each file that can no longer be opened. */
static bool replace_unreadable(const struct postgres_files *files, char **url, struct error *error)
{
    for (const struct postgres_file *file = files->items; file < files->items + files->count; file++) {
        AUTO_CLOSE int again = open(file->path, O_RDONLY | O_CLOEXEC);
        if (again < 0 && !replace(file, url))
            return error_errno(error, ERROR_STORE_UNAVAILABLE, "cannot keep a copy of %s", file->path);
    }
    return true;
}

bool restrict_prepare_postgres(char **url, struct supervisor_rights *rights, struct error *error)
{
    /* confine_supervisor has left a named user's files for that user to open. */
    if (rights->changes_user && !postgres_files_open(*url, rights, error))
        return false;
    return grant_system(rights, error) && grant_named_paths(rights, error) &&
           replace_unreadable(&rights->postgres, url, error);
}
