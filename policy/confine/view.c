#include "policy/confine/view.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "policy/common/kernel_file.h"
#include "policy/confine/landlock.h"

const char *const view_devices[] = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"};

static const char *const system_paths[] = {
    /* Programs, libraries, fonts and time zones. On most systems all but the first are links into it. */
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    /* How those are found: Debian's numpy reaches its BLAS through /etc/alternatives. */
    "/etc/ld.so.cache",
    "/etc/alternatives",
    "/etc/fonts",
    /* Public tables that the standard library and Debian's packages read. */
    "/etc/mime.types",
    "/etc/protocols",
    "/etc/services",
    "/etc/os-release",
    "/etc/matplotlibrc",
    "/etc/ssl/certs",
    /* The same on Fedora and its kin, whose /etc/ssl/certs is a link. */
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust/extracted",
    "/etc/pki/java",
    /* Parts of programs in /usr that distributions keep in /etc, behind links. These do not start without. */
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/openssl.cnf",
    "/etc/crypto-policies",
    "/etc/java",
    "/etc/java-*-openjdk",
    "/etc/maven/m2.conf",
    "/etc/maven/logging",
    "/etc/python3*/sitecustomize.py",
};

/* Showing one of these would show the host's processes and devices. */
static const char *const kernel_folders[] = {"/proc", "/dev"};

bool view_is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '\0' || path[length] == '/' || length == 1);
}

bool view_is_within_any(const char *path, const struct string_list *folders)
{
    for (size_t i = 0; i < folders->count; i++)
        if (view_is_within(path, folders->items[i]))
            return true;
    return false;
}

bool view_add_system(struct view *view, struct error *error)
{
    __attribute__((cleanup(globfree))) glob_t found = {0};
    for (size_t i = 0; i < COUNT_OF(system_paths); i++)
        if (glob(system_paths[i], GLOB_NOCHECK | (i > 0 ? GLOB_APPEND : 0), NULL, &found) != 0)
            return error_no_memory(error);
    /* One that the host has closed to other users is not public there. */
    struct stat status;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if ((stat(found.gl_pathv[i], &status) != 0 || (status.st_mode & S_IROTH)) &&
            !string_list_add(&view->runtime, bytes_of_string(found.gl_pathv[i]), error))
            return false;
    return true;
}

struct entry {
    const char *path;
    char *real;
    enum view_origin origin;
};

struct entries {
    struct entry *items;
    size_t count;
};

static void entries_free(struct entries *entries)
{
    for (size_t i = 0; i < entries->count; i++)
        free(entries->items[i].real);
    free(entries->items);
}

static bool check_may_show(const struct view *view, const struct entry *entry, struct error *error)
{
    if (view->store != NULL && view_is_within(entry->real, view->store))
        return error_set(error, ERROR_USAGE, "cannot show %s to a session: it is part of the store",
                         entry->path);
    for (size_t i = 0; i < COUNT_OF(kernel_folders); i++)
        if (view_is_within(kernel_folders[i], entry->real) ||
            (view_is_within(entry->real, kernel_folders[i]) && !view_is_within(entry->real, "/dev/shm")))
            return error_set(error, ERROR_USAGE, "cannot show %s to a session: it would expose the host's %s",
                             entry->path, kernel_folders[i]);
    return true;
}

static bool gather(const struct view *view, const struct string_list *paths, enum view_origin origin,
                   struct entries *entries, struct error *error)
{
    for (size_t i = 0; paths != NULL && i < paths->count; i++) {
        const char *path = paths->items[i];
        char *real = realpath(path, NULL);
        if (real == NULL && origin == VIEW_RUNTIME &&
            (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
            continue;
        if (real == NULL && origin == VIEW_SEARCHED)
            return error_errno(error, ERROR_NOT_FOUND, "cannot use %s", path);
        if (real == NULL)
            return error_errno(error, ERROR_USAGE, "cannot show %s to a session", path);
        entries->items[entries->count++] = (struct entry){path, real, origin};
        /* The launcher granted a real path. A link put in its place since then could lead anywhere. */
        if (origin == VIEW_SEARCHED && strcmp(path, real) != 0)
            return error_set(error, ERROR_FORBIDDEN, "the path %s has become a link", path);
        if (!check_may_show(view, &entries->items[entries->count - 1], error))
            return false;
    }
    return true;
}

static int compare_entries(const void *a, const void *b)
{
    const struct entry *first = a, *second = b;
    int order = strcmp(first->real, second->real);
    return order != 0 ? order : (int)first->origin - (int)second->origin;
}

bool view_walk(const struct view *view, view_visitor *visit, void *context, struct error *error)
{
    size_t max = view->runtime.count + view->required.count +
                 (view->search_paths != NULL ? view->search_paths->count : 0);
    __attribute__((cleanup(entries_free))) struct entries entries = {calloc(max + 1, sizeof(struct entry)),
                                                                     0};
    if (entries.items == NULL)
        return error_no_memory(error);
    if (!gather(view, &view->runtime, VIEW_RUNTIME, &entries, error) ||
        !gather(view, &view->required, VIEW_REQUIRED, &entries, error) ||
        !gather(view, view->search_paths, VIEW_SEARCHED, &entries, error))
        return false;
    qsort(entries.items, entries.count, sizeof(struct entry), compare_entries);
    for (size_t i = 0; i < entries.count; i++)
        if (!visit(context, entries.items[i].path, entries.items[i].real, entries.items[i].origin, error))
            return false;
    return true;
}

struct granter {
    const struct view *view;
    int ruleset;
    struct string_list *granted;
};

/* A rule covers all beneath it. So a folder that holds something hidden is granted entry by entry. */
static bool grant_around(const struct granter *granter, const char *real, const char *sources,
                         struct error *error)
{
    const char *hidden[] = {granter->view->store, sources};
    bool holds_hidden = false;
    for (size_t i = 0; i < COUNT_OF(hidden); i++) {
        if (hidden[i] != NULL && strcmp(hidden[i], real) == 0)
            return true;
        holds_hidden |= hidden[i] != NULL && view_is_within(hidden[i], real);
    }
    if (!landlock_grant(granter->ruleset, real, holds_hidden ? LANDLOCK_LIST : LANDLOCK_READ, error))
        return false;
    if (!holds_hidden)
        return true;
    AUTO_CLOSEDIR DIR *listing = listing_open(AT_FDCWD, real);
    if (listing == NULL)
        return error_errno(error, ERROR_ISOLATION, "cannot list %s", real);
    for (const char *name; (name = listing_next(listing)) != NULL;) {
        char path[PATH_MAX];
        struct stat status;
        snprintf(path, sizeof path, "%s/%s", real, name);
        bool exists = lstat(path, &status) == 0;
        if (!exists && errno != ENOENT)
            return error_errno(error, ERROR_ISOLATION, "cannot show %s to a session", path);
        if (exists && !S_ISLNK(status.st_mode) && !grant_around(granter, path, sources, error))
            return false;
    }
    return true;
}

static bool grant(void *context, const char *path, const char *real, enum view_origin origin,
                  struct error *error)
{
    const struct granter *granter = context;
    bool hides_sources = origin == VIEW_RUNTIME && !view_is_within(real, VIEW_HOST_SOURCES);
    if (view_is_within(granter->view->scratch, real) || view_is_within(real, granter->view->scratch))
        return error_set(error, ERROR_USAGE,
                         "cannot show %s to a session: other sessions keep their files there", path);
    return grant_around(granter, real, hides_sources ? VIEW_HOST_SOURCES : NULL, error) &&
           string_list_add(granter->granted, bytes_of_string(real), error);
}

bool view_grant(const struct view *view, int ruleset, struct string_list *granted, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(view_devices); i++)
        if (!landlock_grant(ruleset, view_devices[i], LANDLOCK_DEVICE, error))
            return false;
    /* Python lists an editable project's folder to find the packages. Its other files stay unreadable. */
    for (size_t i = 0; i < view->listed.count; i++)
        if (!view_is_within(view->scratch, view->listed.items[i]) &&
            !landlock_grant(ruleset, view->listed.items[i], LANDLOCK_LIST, error))
            return false;
    return view_walk(view, grant, &(struct granter){view, ruleset, granted}, error);
}
