#include "supervisor/methods/search_paths.h"

#include "supervisor/launcher/protocol.h"
#include "supervisor/sandbox/requests.h"

static bool locate_all(struct search_paths *paths, struct error *error)
{
    struct bytes given = request_param(paths->request, paths->is_data ? "ro_bind" : "paths");
    AUTO_UNPACKED msgpack_unpacked unpacked = {0};
    AUTO_STRING_LIST struct string_list named = {0};
    if (wire_items_of(given).left > LAUNCHER_MAX_SEARCH_PATHS)
        return error_set(error, ERROR_BAD_PARAMS, "there can be at most %d %s", LAUNCHER_MAX_SEARCH_PATHS,
                         paths->is_data ? "paths in 'ro_bind'" : "search paths");
    if (!unpack(&unpacked, given, error) || !unpack_strings(&named, unpacked.data, error))
        return false;
    wire_put_array(&paths->pairs, named.count);
    for (size_t i = 0; i < named.count; i++) {
        char real[PATH_MAX];
        if (!launcher_locate(paths->request->owner->tenant, paths->is_data, named.items[i], real, error) ||
            (real[0] != '\0' && !string_list_add(&paths->shown, bytes_of_string(real), error)))
            return false;
        wire_put_array(&paths->pairs, 2);
        wire_put_bin(&paths->pairs, bytes_of_string(named.items[i]));
        wire_put_bin(&paths->pairs, bytes_of_string(real));
    }
    return !paths->pairs.failed || error_no_memory(error);
}

static void run(struct thread_job *job)
{
    struct search_paths *paths = CONTAINER_OF(job, struct search_paths, job);
    paths->are_allowed = locate_all(paths, &paths->request->error);
}

static void done(struct thread_job *job)
{
    struct search_paths *paths = CONTAINER_OF(job, struct search_paths, job);
    if (paths->are_allowed)
        request_continue(paths->request);
    else
        request_fail_noted(paths->request);
}

void search_paths_resolve(struct search_paths *paths, struct request *request, bool is_data)
{
    struct tenant_state *owner = request->owner;
    if (owner->paths == NULL)
        owner->paths = thread_queue_create(owner->service->loop, &request->error);
    paths->request = request;
    paths->is_data = is_data;
    paths->job = (struct thread_job){.run = run, .done = done};
    if (owner->paths != NULL)
        thread_queue_submit(owner->paths, &paths->job);
    else
        request_fail_noted(request);
}

void search_paths_free(struct search_paths *paths)
{
    buffer_free(&paths->pairs);
    string_list_free(&paths->shown);
}
