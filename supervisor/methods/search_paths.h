/*
 * The search paths of `resolve` and `call`, and the `ro_bind` of `open`. The supervisor only finds out where
 * they lead: it opens nothing under them, and never uses a path that a worker names.
 */
#ifndef SUPERVISOR_METHODS_SEARCH_PATHS_H
#define SUPERVISOR_METHODS_SEARCH_PATHS_H

#include "supervisor/session/request.h"
#include "supervisor/thread/queue.h"

/* All zeros to begin with. */
struct search_paths {
    struct buffer pairs;      /* an array of [as named, real], where a path that leads nowhere is empty */
    struct string_list shown; /* the real ones, for the sandbox */

    struct thread_job job;
    struct request *request;
    bool is_data, are_allowed;
};

/* Resolves the request's `paths`, or with `is_data` its `ro_bind`, and continues or refuses it. A network
 * mount can hang, so this is done on a thread of the tenant's own. */
void search_paths_resolve(struct search_paths *paths, struct request *request, bool is_data);
void search_paths_free(struct search_paths *paths);

#endif
