/* Which of the host's paths a tenant's discovery worker, or one of its sessions, may be shown. */
#include <limits.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "policy/confine/view.h"
#include "policy/protocol/wire.h"
#include "supervisor/launcher/internal.h"

/* The supervisor asks one at a time for each tenant, so one bound for all is enough. */
#define LOOKUPS_PER_TENANT 4

/* Owned by its thread. */
struct lookup {
    const struct config *config;
    struct tenant *tenant; /* held */
    bool is_data;
    struct string_list named; /* one path */
    int socket;
};

static atomic_size_t lookup_count;

/* By `is_data`. */
static const char *const path_words[] = {"search path", "path"};
static const char *const root_keys[] = {"search_root", "data_root"};

static bool may_show(const struct config *config, const struct tenant *tenant, bool is_data, const char *real)
{
    const struct string_list *roots = is_data ? &tenant->data_roots : &tenant->search_roots;
    return view_is_within_any(real, roots) || (tenant->is_operator && config->operator_searches_anywhere);
}

/* Leaves `real` empty if an operator's path leads to no folder or file. */
static bool locate(const struct lookup *lookup, char real[PATH_MAX], struct error *error)
{
    const struct tenant *tenant = lookup->tenant;
    const char *named = lookup->named.items[0], *what = path_words[lookup->is_data];
    if (named[0] != '/')
        return error_set(error, ERROR_BAD_PARAMS, "the %s '%.500s' must be absolute", what, named);
    /* A way out and back in would succeed only through folders that exist, and so tell of them. */
    if (!tenant->is_operator && strstr(named, "/../") != NULL)
        return error_set(error, ERROR_FORBIDDEN, "the %s '%.500s' must not pass through '..'", what, named);
    struct stat status;
    if (realpath(named, real) == NULL || lstat(real, &status) < 0 ||
        !(S_ISDIR(status.st_mode) || S_ISREG(status.st_mode)))
        real[0] = '\0';
    if (real[0] == '\0' ? tenant->is_operator : may_show(lookup->config, tenant, lookup->is_data, real))
        return true;
    /* One answer for both, so that a tenant cannot learn what exists elsewhere. */
    return error_set(error, ERROR_FORBIDDEN, "the %s '%.500s' does not exist under a %s of tenant '%s'", what,
                     named, root_keys[lookup->is_data], tenant->name);
}

static void lookup_free(struct lookup *lookup)
{
    string_list_free(&lookup->named);
    close_fd(&lookup->socket);
    tenant_release(lookup->tenant);
    free(lookup);
}

static void *look_up(void *argument)
{
    struct lookup *lookup = argument;
    char real[PATH_MAX];
    struct error error;
    bool is_allowed = locate(lookup, real, &error);
    lookup_count--;
    AUTO_BUFFER struct buffer body = {0};
    if (is_allowed) {
        struct wire_map map = wire_begin_map(&body);
        wire_add_bin(&map, "real", bytes_of_string(real));
    } else {
        wire_put_error(&body, &error);
    }
    (void)!control_send(lookup->socket, is_allowed ? LAUNCHER_DONE : LAUNCHER_REFUSED, &body, NULL, &error);
    lookup_free(lookup);
    return NULL;
}

static bool start_lookup(struct lookup *lookup, struct bytes named, struct control_fds *theirs,
                         struct error *error)
{
    if (lookup_count >= LOOKUPS_PER_TENANT * lookup->config->tenant_count)
        return error_set(error, ERROR_OVERLOADED, "too many search paths are being looked up; try again");
    if (!string_list_add(&lookup->named, named, error) ||
        !launch_add_stream(SOCK_SEQPACKET, &lookup->socket, theirs, error))
        return false;
    lookup_count++;
    if (launcher_in_background(look_up, lookup))
        return true;
    lookup_count--;
    return error_errno(error, ERROR_OVERLOADED, "cannot look up a search path");
}

bool search_paths_locate(const struct config *config, struct tenant *tenant, bool is_data, struct bytes named,
                         struct control_fds *socket, struct error *error)
{
    struct lookup *lookup = allocate(sizeof *lookup, error);
    if (lookup == NULL)
        return false;
    *lookup =
        (struct lookup){.config = config, .tenant = tenant_hold(tenant), .is_data = is_data, .socket = -1};
    if (start_lookup(lookup, named, socket, error))
        return true;
    lookup_free(lookup);
    return false;
}

/* By the text alone. The template resolves each path as it shows it, and refuses one that is not real. */
bool search_paths_check(const struct config *config, const struct tenant *tenant, bool is_data,
                        const struct string_list *paths, struct error *error)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (path[0] != '/' || strstr(path, "/../") != NULL || strcmp(strrchr(path, '/'), "/..") == 0 ||
            !may_show(config, tenant, is_data, path))
            return error_set(error, ERROR_FORBIDDEN, "'%.500s' is not under a %s of tenant '%s'", path,
                             root_keys[is_data], tenant->name);
    }
    return true;
}
