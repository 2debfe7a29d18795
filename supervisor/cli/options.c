#include "supervisor/cli/options.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "supervisor/config/keys.h"

/* Where a ".." leads. Only the kernel knows that of a link. */
static char *folder_above(const char *path)
{
    struct stat status;
    char *above = lstat(path, &status) == 0 && S_ISLNK(status.st_mode) ? realpath(path, NULL) : strdup(path);
    if (above == NULL)
        return NULL;
    char *slash = strrchr(above, '/');
    slash[slash == above ? 1 : 0] = '\0';
    return above;
}

/* Returns a new path, or NULL with errno set. */
static char *follow(const char *folder, struct bytes component)
{
    if (bytes_is(component, "."))
        return strdup(folder);
    if (bytes_is(component, ".."))
        return folder_above(folder);
    char *path;
    const char *start = strcmp(folder, "/") != 0 ? folder : "";
    return asprintf(&path, "%s/%.*s", start, BYTES_FORMAT(component)) >= 0 ? path : NULL;
}

char *options_absolute_path(const char *path, struct error *error)
{
    if (path[0] == '\0') {
        error_set(error, ERROR_USAGE, "the path is empty");
        return NULL;
    }
    char *absolute = path[0] == '/' ? strdup("/") : getcwd(NULL, 0);
    for (const char *at = path; absolute != NULL && *(at += strspn(at, "/")) != '\0';
         at += strcspn(at, "/")) {
        AUTO_FREE char *folder = absolute;
        absolute = follow(folder, bytes_of(at, strcspn(at, "/")));
    }
    if (absolute == NULL && errno == ENOMEM)
        error_no_memory(error);
    else if (absolute == NULL)
        error_errno(error, ERROR_BAD_INPUT, "cannot tell where '%s' is", path);
    return absolute;
}

bool options_parse_count(const char *what, const char *text, int64_t *count, struct error *error)
{
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end != '\0' || errno != 0)
        return error_set(error, ERROR_USAGE, "%s must be a whole number from 0 up, not '%s'", what, text);
    return true;
}

static char *existing_path(const char *value, struct error *error)
{
    AUTO_FREE char *path = options_absolute_path(value, error);
    if (path != NULL && access(path, F_OK) != 0) {
        error_errno(error, ERROR_BAD_INPUT, "cannot use '%s'", value);
        return NULL;
    }
    return take_pointer(&path);
}

static bool is_virtualenv(const char *folder)
{
    char marker[PATH_MAX];
    return snprintf(marker, sizeof marker, "%s/pyvenv.cfg", folder) < PATH_MAX && access(marker, F_OK) == 0;
}

static bool apply_store(struct invocation *invocation, const char *value, struct error *error)
{
    free(take_pointer(&invocation->config.store));
    struct bytes scheme = bytes_of(value, strcspn(value, ":/"));
    if (scheme.size == 0 || strncmp(value + scheme.size, "://", 3) != 0)
        return (invocation->config.store = options_absolute_path(value, error)) != NULL;
    if (!bytes_is(scheme, "postgresql") && !bytes_is(scheme, "postgres"))
        return error_set(error, ERROR_USAGE, "a store is a folder or a postgresql:// URL, not %.*s://",
                         BYTES_FORMAT(scheme));
    return (invocation->config.store = strdup(value)) != NULL || error_no_memory(error);
}

static bool apply_venv(struct invocation *invocation, const char *value, struct error *error)
{
    free(invocation->config.profiles[0]->venv);
    const char *venv = invocation->config.profiles[0]->venv = existing_path(value, error);
    /* A server starts its first worker only at a request, long after whoever started it has looked away. */
    return venv != NULL &&
           (is_virtualenv(venv) ||
            error_set(error, ERROR_USAGE, "%s is not a virtualenv: it has no pyvenv.cfg", value));
}

static bool apply_ro_bind(struct invocation *invocation, const char *value, struct error *error)
{
    AUTO_FREE char *path = existing_path(value, error);
    return path != NULL &&
           string_list_add(&invocation->config.profiles[0]->ro_binds, bytes_of_string(path), error);
}

static bool apply_limit(struct invocation *invocation, const char *value, struct error *error)
{
    if (value[0] == '=' || strchr(value, '=') == NULL)
        return error_set(error, ERROR_USAGE, "expected NAME=VALUE, not '%s'", value);
    AUTO_FREE char *name = strndup(value, strcspn(value, "="));
    if (name == NULL)
        return error_no_memory(error);
    return profile_set_limit(invocation->config.profiles[0], name, value + strlen(name) + 1, error);
}

static bool apply_generation(struct invocation *invocation, const char *value, struct error *error)
{
    return options_parse_count("a generation", value, &invocation->generation, error);
}

const struct command_option option_help = {.name = "--help", .help = "show this help"};
const struct command_option option_version = {.name = "--version", .help = "show the version"};
const struct command_option option_json = {.name = "--json",
                                           .help = "print one JSON object: the result, or the error"};
const struct command_option option_generation = {.name = "--generation",
                                                 .value = "N",
                                                 .help = "use this generation (default: the newest)",
                                                 .apply = apply_generation};
const struct command_option option_exact = {.name = "--exact",
                                            .value = "WHEN",
                                            .help = "keep page images: auto (default), always or never",
                                            .key = "exact"};
const struct command_option option_reuse = {.name = "--reuse-sandboxes",
                                            .value = "yes|no",
                                            .help = "for a graded sample after another (default yes)",
                                            .key = "reuse_sandboxes"};

#define OPTION(...) (&(const struct command_option){__VA_ARGS__})

const struct common_option common_options[] = {
    {OPTION("--timeout", "SECONDS", "wall time a run (default 30)", .key = "timeout"), USES_LIMITS},
    {OPTION("--memory", "SIZE", "memory a session, such as 512M (default 1G)", .key = "memory"), USES_LIMITS},
    {OPTION("--limit", "NAME=VALUE", "cpu, processes, disk, files, output or generations", true,
            .apply = apply_limit),
     USES_LIMITS},
    {OPTION("--store", "DIR|URL", "a folder or postgresql:// URL (default ~/.local/state/cellkeep)",
            .apply = apply_store),
     USES_STORE},
    {OPTION("--durable", NULL, "wait for each commit to reach the disk", .key = "durable"), USES_STORE},
    {OPTION("--venv", "DIR", "a virtualenv that sessions import from", .apply = apply_venv), USES_WORKERS},
    {OPTION("--preload", "MODULE", "import it ahead, once for all sessions", true, .key = "preload"),
     USES_WORKERS},
    {OPTION("--rules", "MODULE", "a module of snapshot rules for a library's types", true, .key = "rules"),
     USES_WORKERS},
    {OPTION("--ro-bind", "DIR", "a host folder that sessions may read", true, .apply = apply_ro_bind),
     USES_WORKERS},
    {OPTION("--writable", "PATH", "a further folder of each session's own, such as /mnt/data", true,
            .key = "writable"),
     USES_WORKERS},
    {OPTION("--workspace", "memory|disk", "where a session's files are (default memory)", .key = "workspace"),
     USES_WORKERS},
    {OPTION("--workspace-dir", "DIR", "the host folder for workspaces on disk (default /var/tmp)",
            .key = "workspace_dir"),
     USES_WORKERS},
    {OPTION("--env", "NAME=VALUE", "an environment variable for sessions", true, .key = "env"), USES_WORKERS},
    {OPTION("--allow-host", "HOST[:PORT]", "a host that sessions may reach, such as *.example.com", true,
            .key = "allow_host"),
     USES_WORKERS},
    {OPTION("--index", "URL", "the package index of pip and uv; its host is allowed", .key = "index"),
     USES_WORKERS},
    {OPTION("--isolation", "TIER", "namespaces (default), uid or landlock", .key = "isolation"),
     USES_WORKERS},
    {&option_json, 0},
    {&option_help, 0},
    {&option_version, 0},
    {NULL, 0},
};

bool options_default_store(struct config *config, struct error *error)
{
    if (config->store != NULL)
        return true;
    /* The XDG specification has a relative path ignored. */
    const char *state = getenv("XDG_STATE_HOME");
    bool has_state = state != NULL && state[0] == '/';
    const char *base = has_state ? state : getenv("HOME");
    if (base == NULL || base[0] != '/')
        return error_set(error, ERROR_USAGE,
                         "there is no default store without XDG_STATE_HOME or HOME; give --store");
    if (asprintf(&config->store, "%s%s/cellkeep", base, has_state ? "" : "/.local/state") < 0) {
        config->store = NULL;
        return error_no_memory(error);
    }
    return true;
}

/* pip puts the program in a virtualenv's bin/, and its users expect that environment's packages. */
static bool default_venv(struct profile *profile, struct error *error)
{
    char path[PATH_MAX];
    ssize_t length = profile->venv == NULL ? readlink("/proc/self/exe", path, sizeof path) : -1;
    char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;
    if (slash == NULL || slash - path < 4 || memcmp(slash - 4, "/bin", 4) != 0)
        return true;
    slash[-4] = '\0';
    return !is_virtualenv(path) || (profile->venv = strdup(path)) != NULL || error_no_memory(error);
}

static bool apply(struct invocation *invocation, const struct command_option *option, const char *value,
                  struct error *error)
{
    if (option->key != NULL)
        return config_key_override(&invocation->config, option->name, option->key,
                                   option->value != NULL ? value : "true", error);
    return option->apply == NULL || option->apply(invocation, value, error);
}

bool options_apply(struct invocation *invocation, struct error *error)
{
    invocation->config.one_shot = true;
    if (invocation->command->set_defaults != NULL)
        invocation->command->set_defaults(&invocation->config);
    for (size_t i = 0; i < invocation->given_count; i++) {
        const struct given_option *given = &invocation->given[i];
        if (apply(invocation, given->option, given->value, error))
            continue;
        if (error->code == ERROR_BAD_PARAMS)
            error->code = ERROR_USAGE;
        return error_prefix(error, "%s", given->option->name);
    }
    return default_venv(invocation->config.profiles[0], error) &&
           profile_check_writable(invocation->config.profiles[0], error);
}
