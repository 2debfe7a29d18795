/* The table of methods, and the way in for every front end. */
#include "supervisor/methods/methods.h"

#include <assert.h>

#include "supervisor/session/driver.h"
#include "supervisor/session/repeats.h"
#include "supervisor/session/task.h"

/* clang-format off */
#define SESSION REQUIRED("session", TEXT)
#define LIKE_A_RUN SESSION, OPTIONAL("timeout", NUMBER), OPTIONAL("stream", BOOL), OPTIONAL("on_timeout", TEXT)
#define COMMAND REQUIRED("argv", STRINGS), OPTIONAL("cwd", DATA), OPTIONAL("env", MAP)
#define JOB SESSION, REQUIRED("job", TEXT)
#define COMPARES SESSION, OPTIONAL("base", MAP), OPTIONAL("paths", STRINGS)

#define IN_SESSION METHOD_IN_SESSION
#define CHANGES (METHOD_IN_SESSION | METHOD_CHANGES_SESSION)
#define READS (METHOD_IN_SESSION | METHOD_ONLY_READS)
#define RUNS_CODE (CHANGES | METHOD_RUNS_CODE)
#define READS_STORE (READS | METHOD_KEEPS_IMPORT | METHOD_IGNORES_ROLLBACK)

/* A handler whose needs depend on its params names them itself, for its next step. */
static const struct method methods[] = {
    {"run", RUNS_CODE, NEED_WORKER, method_run,
     SCHEMA(LIKE_A_RUN, REQUIRED("code", DATA), OPTIONAL("inputs", MAP), OPTIONAL("stdin", DATA),
            OPTIONAL("functions", NAMES), OPTIONAL("filename", DATA), OPTIONAL("script", BOOL),
            OPTIONAL("notebook", BOOL), OPTIONAL("suspend", BOOL)),
     .check = method_check_run},
    {"exec", RUNS_CODE, NEED_WORKER, method_exec,
     SCHEMA(LIKE_A_RUN, COMMAND, OPTIONAL("stdin", DATA), OPTIONAL("binary", BOOL)),
     .check = method_check_command},
    {"call", RUNS_CODE, NEED_LEASE, method_call,
     SCHEMA(LIKE_A_RUN, REQUIRED("ref", TEXT), OPTIONAL("paths", STRINGS), OPTIONAL("include", STRINGS),
            OPTIONAL("args", ARRAY), OPTIONAL("kwargs", MAP), OPTIONAL("functions", NAMES), OPTIONAL("suspend", BOOL)),
     .check = task_check_params},
    {"resume", RUNS_CODE | METHOD_RESUMES | METHOD_WHILE_BLOCKED, NEED_WORKER, method_resume,
     SCHEMA(LIKE_A_RUN, REQUIRED("answers", MAPS)),
     .check = method_check_resume},
    {"resolve", METHOD_ONLY_READS, 0, method_resolve,
     .params = SCHEMA(REQUIRED("ref", TEXT), OPTIONAL("paths", STRINGS), OPTIONAL("include", STRINGS))},
    {"cancel", METHOD_FREES, 0, method_cancel,
     .params = SCHEMA(SESSION, OPTIONAL("interrupt", BOOL))},
    {"grade", METHOD_GRADES, 0, method_grade,
     SCHEMA(REQUIRED("problem", MAP), REQUIRED("sample", MAP), OPTIONAL("timeout", NUMBER),
            OPTIONAL("memory", NUMBER), OPTIONAL("one_process", BOOL), OPTIONAL("extract", BOOL),
            OPTIONAL("compare", TEXT), OPTIONAL("tolerance", NUMBER), OPTIONAL("strict", BOOL),
            OPTIONAL("all_tests", BOOL), OPTIONAL("details", BOOL)),
     .session = method_grade_session},

    {"start", CHANGES | METHOD_STARTS_JOB, NEED_WORKER, method_start,
     SCHEMA(SESSION, COMMAND, OPTIONAL("pty", BOOL), OPTIONAL("keep_processes", BOOL),
            OPTIONAL("keep_output", BOOL)),
     .check = method_check_command, .ended = method_start_ended},
    {"jobs", METHOD_ONLY_READS, 0, method_jobs,
     .params = SCHEMA(SESSION)},
    {"job_read", METHOD_ONLY_READS, 0, method_job_read,
     .params = SCHEMA(JOB, OPTIONAL("cursor", COUNT), OPTIONAL("wait", NUMBER))},
    {"job_write", 0, 0, method_job_write,
     .params = SCHEMA(JOB, OPTIONAL("data", DATA), OPTIONAL("close", BOOL))},
    {"job_signal", METHOD_FREES, 0, method_job_signal,
     .params = SCHEMA(JOB, REQUIRED("signal", ANY))},

    {"hello", METHOD_UNMETERED | METHOD_ONLY_READS, 0, method_hello,
     .params = SCHEMA(OPTIONAL("token", TEXT))},
    {"sessions", METHOD_ONLY_READS, 0, method_sessions,
     .params = SCHEMA(OPTIONAL("labels", MAP), OPTIONAL("cursor", TEXT), OPTIONAL("limit", COUNT))},
    {"info", METHOD_ONLY_READS, 0, method_info,
     .params = SCHEMA(SESSION)},
    {"usage", METHOD_UNMETERED | METHOD_ONLY_READS, 0, method_usage,
     .params = SCHEMA({0})},
    {"open", CHANGES | METHOD_WHILE_BLOCKED, 0, method_open,
     SCHEMA(OPTIONAL("session", TEXT), OPTIONAL("limits", MAP), OPTIONAL("snapshot", TEXT),
            OPTIONAL("temporary", BOOL), OPTIONAL("exact", TEXT), OPTIONAL("allow_hosts", TEXTS),
            OPTIONAL("profile", TEXT), OPTIONAL("env", MAP), OPTIONAL("labels", MAP), OPTIONAL("ttl", NUMBER),
            OPTIONAL("ro_bind", STRINGS)),
     .check = method_check_open},
    {"snapshot", CHANGES, NEED_WORKER, method_snapshot,
     SCHEMA(SESSION),
     .check = method_check_stored},
    {"close", CHANGES | METHOD_FREES, NEED_SAVED, method_close,
     .params = SCHEMA(SESSION)},
    {"delete", CHANGES | METHOD_FREES | METHOD_IGNORES_ROLLBACK, NEED_LEASE, method_delete,
     .params = SCHEMA(SESSION)},

    {"write_file", CHANGES, NEED_WORKER, method_file,
     .params = SCHEMA(SESSION, REQUIRED("path", DATA), REQUIRED("data", DATA), OPTIONAL("offset", COUNT),
                      OPTIONAL("in_place", BOOL))},
    {"read_file", READS, NEED_WORKER, method_file,
     .params = SCHEMA(SESSION, REQUIRED("path", DATA), OPTIONAL("offset", COUNT), OPTIONAL("length", COUNT))},
    {"list_files", READS, NEED_WORKER, method_file,
     .params = SCHEMA(SESSION, OPTIONAL("path", DATA), OPTIONAL("depth", COUNT))},
    {"remove_file", CHANGES, NEED_WORKER, method_file,
     .params = SCHEMA(SESSION, REQUIRED("path", DATA))},
    {"stat_file", READS, NEED_WORKER, method_file,
     .params = SCHEMA(SESSION, REQUIRED("path", DATA), OPTIONAL("follow", BOOL))},
    {"make_folder", CHANGES, NEED_WORKER, method_file,
     .params = SCHEMA(SESSION, REQUIRED("path", DATA))},
    {"move_file", CHANGES, NEED_WORKER, method_file,
     .params = SCHEMA(SESSION, REQUIRED("path", DATA), REQUIRED("target", DATA))},
    {"write_folder", CHANGES, NEED_WORKER, method_file,
     .params = SCHEMA(SESSION, OPTIONAL("path", DATA), REQUIRED("data", DATA), OPTIONAL("cursor", COUNT),
                      OPTIONAL("more", BOOL))},
    {"read_folder", IN_SESSION, NEED_WORKER, method_file,
     .params = SCHEMA(SESSION, OPTIONAL("path", DATA), OPTIONAL("cursor", COUNT), OPTIONAL("gzip", BOOL))},

    {"history", READS_STORE, 0, method_history,
     SCHEMA(SESSION),
     .check = method_check_stored},
    {"vars", READS_STORE, 0, method_vars,
     SCHEMA(SESSION, OPTIONAL("generation", COUNT)),
     .check = method_check_stored},
    {"fork", CHANGES, 0, method_fork,
     SCHEMA(SESSION, OPTIONAL("new", TEXT), OPTIONAL("generation", COUNT)),
     .check = method_check_stored},
    {"rewind", CHANGES, NEED_LEASE, method_rewind,
     SCHEMA(SESSION, REQUIRED("generation", COUNT)),
     .check = method_check_stored},
    {"pin", CHANGES | METHOD_IGNORES_ROLLBACK, NEED_LEASE, method_pin,
     SCHEMA(SESSION, REQUIRED("generation", COUNT), OPTIONAL("pinned", BOOL)),
     .check = method_check_stored},
    {"diff", READS | METHOD_CANCELLABLE, 0, method_diff,
     SCHEMA(COMPARES, OPTIONAL("generation", COUNT), OPTIONAL("patch", BOOL)),
     .check = method_check_stored},
    {"merge", CHANGES | METHOD_CANCELLABLE, 0, method_merge,
     SCHEMA(COMPARES, REQUIRED("source", TEXT), OPTIONAL("force", BOOL), OPTIONAL("variables", BOOL)),
     .check = method_check_stored},
    {"export", READS, 0, method_export,
     SCHEMA(SESSION, OPTIONAL("generation", COUNT), OPTIONAL("cursor", COUNT)),
     .check = method_check_stored},
    {"import", CHANGES | METHOD_KEEPS_IMPORT, 0, method_import,
     SCHEMA(SESSION, REQUIRED("data", DATA), OPTIONAL("offset", COUNT), OPTIONAL("more", BOOL)),
     .check = method_check_stored, .ended = method_import_ended},
};

/* No client names this one, and the log and the metrics count it as a run once it has room. */
static const struct method run_code =
    {"run", IN_SESSION | METHOD_UNREFUSABLE, NEED_ROOM, method_run_code,
     SCHEMA(REQUIRED("code", DATA), OPTIONAL("stdin", DATA), REQUIRED("limits", MAP), REQUIRED("files", MAP),
            OPTIONAL("fetch_files", TEXTS)),
     .check = method_check_run_code, .ended = method_run_code_ended};

/* Nor this one. */
static const struct method gather = {"gather", 0, 0, method_gather, .params = SCHEMA(REQUIRED("paths", STRINGS))};
/* clang-format on */

static struct request *create(struct service *service, const struct tenant *tenant, struct bytes params,
                              const struct request_events *events, void *context, struct error *error)
{
    AUTO_BUFFER struct buffer copy = {0};
    buffer_append_bytes(&copy, params);
    struct request *request = copy.failed ? NULL : request_create(service->owners[tenant->number]);
    if (request == NULL) {
        error_no_memory(error);
        return NULL;
    }
    request->params = buffer_take(&copy);
    request->events = events;
    request->context = context;
    return request;
}

/* Every method takes `request_id` after its own params. */
static bool check_params(struct request *request, const struct method *method, struct bytes *id)
{
    struct schema all[SCHEMA_MAX_FIELDS + 1];
    size_t count = 0;
    for (; method->params[count].name != NULL; count++)
        all[count] = method->params[count];
    assert(count < SCHEMA_MAX_FIELDS);
    all[count] = (struct schema)OPTIONAL("request_id", TEXT);
    all[count + 1] = (struct schema){0};
    if (!schema_check(all, buffer_bytes(&request->params), request->given, &request->error))
        return error_prefix(&request->error, "%s", method->name);
    *id = request->given[count];
    return true;
}

static void submit(struct request *request, const struct method *method)
{
    struct bytes id;
    if (!check_params(request, method, &id)) {
        request_fail_noted(request);
    } else if (wire_is_given(id)) {
        repeats_submit(request, method, wire_text(id));
    } else {
        request_begin(request, method);
        driver_submit(request);
    }
}

struct request *service_request(struct service *service, const struct tenant *tenant, struct bytes name,
                                struct bytes params, const struct request_events *events, void *context,
                                struct error *error)
{
    struct request *request = create(service, tenant, params, events, context, error);
    const struct method *method = methods;
    while (method < methods + COUNT_OF(methods) && !bytes_is(name, method->name))
        method++;
    if (request != NULL && method < methods + COUNT_OF(methods))
        submit(request, method);
    else if (request != NULL)
        request_refuse(request, ERROR_UNKNOWN_METHOD, "there is no method called '%.*s'",
                       BYTES_FORMAT(bytes_head(name, 64)));
    return request;
}

struct request *service_gather(struct service *service, const struct tenant *tenant, struct bytes params,
                               const struct request_events *events, void *context, struct error *error)
{
    struct request *request = create(service, tenant, params, events, context, error);
    if (request != NULL)
        submit(request, &gather);
    return request;
}

struct request *service_run_code(struct service *service, const struct tenant *tenant, struct bytes params,
                                 const struct request_events *events, void *context, struct error *error)
{
    struct request *request = create(service, tenant, params, events, context, error);
    if (request != NULL)
        submit(request, &run_code);
    return request;
}
