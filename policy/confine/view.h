/* Which of the host's files a session may read. The root and the Landlock rules are both built from this. */
#ifndef POLICY_CONFINE_VIEW_H
#define POLICY_CONFINE_VIEW_H

#include "policy/common/string_list.h"

/* Every path is absolute. */
struct view {
    struct string_list runtime;  /* the system's and the interpreter's; passed over where missing */
    struct string_list required; /* the virtualenv and the operator's read-only paths */
    struct string_list listed;   /* real paths above some of `runtime`, whose names an import must list */
    const struct string_list *search_paths; /* of one sandbox; or NULL */
    struct string_list writable; /* borrowed: the operator's further folders, which are the session's own */
    const char *store;           /* a real path, hidden even inside one of the above; or NULL */
    const char *scratch; /* the real path that holds sessions' folders; NULL if they are in namespaces */
};

enum view_origin {
    VIEW_RUNTIME,
    VIEW_REQUIRED,
    VIEW_SEARCHED
};

/* The devices that a session may use, and the folder that it may not see although /usr is shown. */
extern const char *const view_devices[5];
#define VIEW_HOST_SOURCES "/usr/src"

/* Adds what ordinary programs need of the system. */
MUST_CHECK bool view_add_system(struct view *view, struct error *error);

/* `path` is as it was given, and `real` has no links in it. */
typedef bool view_visitor(void *context, const char *path, const char *real, enum view_origin origin,
                          struct error *error);
/* Visits each path, outer ones first. Fails, naming it, at one that is missing or must not be shown. */
MUST_CHECK bool view_walk(const struct view *view, view_visitor *visit, void *context, struct error *error);

/* Where there is no root to build: allows the view through Landlock alone, and adds its real paths to
 * `granted`. */
MUST_CHECK bool view_grant(const struct view *view, int ruleset, struct string_list *granted,
                           struct error *error);

/* Whether `path` is `folder` or lies beneath it, by their text. */
bool view_is_within(const char *path, const char *folder);
bool view_is_within_any(const char *path, const struct string_list *folders);

#endif
