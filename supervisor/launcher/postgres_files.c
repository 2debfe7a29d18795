/* Finds the files that libpq will read as it connects and reconnects, and keeps them within its reach. */
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <libpq-fe.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>

#include "supervisor/launcher/confine.h"

static const struct known_file {
    const char *option;
    const char *in_home; /* libpq's default */
    bool is_renewed;     /* by a new file of the same name, which a rule for the old one would not cover */
} known_files[POSTGRES_FILE_COUNT] = {
    {NULL, ".pg_service.conf", false},
    {"passfile", ".pgpass", false},
    {"sslcert", ".postgresql/postgresql.crt", true},
    {"sslkey", ".postgresql/postgresql.key", true},
    {"sslrootcert", ".postgresql/root.crt", true},
    {"sslcrl", ".postgresql/root.crl", true},
};

/* An option comes from the URL, or else from the service file or the environment. */
struct options {
    PQconninfoOption *given, *defaults;
    __typeof__(PQconninfoFree) *free;
};

static const char *option_in(const PQconninfoOption *options, const char *keyword)
{
    for (; options != NULL && options->keyword != NULL; options++)
        if (strcmp(options->keyword, keyword) == 0 && options->val != NULL && options->val[0] != '\0')
            return options->val;
    return NULL;
}

static const char *option_of(const struct options *options, const char *keyword)
{
    const char *given = option_in(options->given, keyword);
    return given != NULL ? given : option_in(options->defaults, keyword);
}

/* libpq stays loaded, as the supervisor may not be able to read it later. The store reports any failure. */
static bool read_options(struct options *options, const char *url)
{
    void *library = dlopen("libpq.so.5", RTLD_NOW | RTLD_LOCAL);
    if (library == NULL)
        return false;
    __typeof__(PQconninfoParse) *parse = dlsym(library, "PQconninfoParse");
    __typeof__(PQconndefaults) *defaults = dlsym(library, "PQconndefaults");
    options->free = dlsym(library, "PQconninfoFree");
    if (parse == NULL || defaults == NULL || options->free == NULL)
        return false;
    options->given = parse(url, NULL);
    /* Only so does PQconndefaults read the URL's service. The URL would override the variable anyway. */
    const char *service = option_in(options->given, "service");
    if (service != NULL)
        setenv("PGSERVICE", service, 1);
    options->defaults = defaults();
    return true;
}

static const char *home_folder(void)
{
    const char *home = getenv("HOME");
    const struct passwd *user = home == NULL || home[0] == '\0' ? getpwuid(geteuid()) : NULL;
    return user != NULL ? user->pw_dir : home != NULL ? home : "";
}

static bool open_file(const struct known_file *known, const char *named, struct supervisor_rights *rights,
                      struct error *error)
{
    char path[PATH_MAX];
    if (named != NULL)
        snprintf(path, sizeof path, "%s", named);
    else
        snprintf(path, sizeof path, "%s/%s", home_folder(), known->in_home);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return true;
    struct postgres_file *file = &rights->postgres.items[rights->postgres.count++];
    *file = (struct postgres_file){known->option, strdup(path), take_fd(&fd)};
    if (file->path == NULL)
        return error_no_memory(error);
    return confine_grant(rights, path, LANDLOCK_READ, error) &&
           (!known->is_renewed || confine_grant(rights, dirname(path), LANDLOCK_READ, error));
}

/* The owner of the last folder on the way to a server's socket that is closed to others; or 0. */
static uid_t closed_folder_owner(const char *hosts)
{
    uid_t owner = 0;
    for (const char *host = hosts; host != NULL; host = strchr(host, ',')) {
        host += host[0] == ',';
        size_t length = host[0] == '/' ? strcspn(host, ",") : 0;
        for (size_t end = 1; end <= length; end++) {
            char path[PATH_MAX];
            struct stat status;
            snprintf(path, sizeof path, "%.*s", (int)end, host);
            if ((end == length || host[end] == '/') && stat(path, &status) == 0 &&
                !(status.st_mode & S_IXOTH))
                owner = status.st_uid;
        }
    }
    return owner;
}

bool postgres_files_open(const char *url, struct supervisor_rights *rights, struct error *error)
{
    struct options options;
    if (!read_options(&options, url))
        return true;
    const char *revocations = option_of(&options, "sslcrldir");
    bool is_done = revocations == NULL || confine_grant(rights, revocations, LANDLOCK_READ, error);
    for (const struct known_file *known = known_files; is_done && known < known_files + COUNT_OF(known_files);
         known++) {
        const char *named =
            known->option != NULL ? option_of(&options, known->option) : getenv("PGSERVICEFILE");
        is_done = open_file(known, named, rights, error);
    }
    /* The server knows its peer by the effective uid, which therefore stays root's. */
    if (geteuid() == 0)
        rights->file_uid = closed_folder_owner(option_of(&options, "host"));
    options.free(options.given);
    options.free(options.defaults);
    return is_done;
}
