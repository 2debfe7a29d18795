/* snapshot, close and delete. */
#include "supervisor/methods/methods.h"
#include "supervisor/session/bases.h"
#include "supervisor/session/images.h"
#include "supervisor/session/lease.h"
#include "supervisor/session/task.h"

bool method_check_stored(struct request *request, struct error *error)
{
    return !request->session->settings.temporary ||
           error_set(error, ERROR_BAD_PARAMS, "the session '%s' is temporary, so it has no snapshots",
                     request->session->name);
}

static void reply_snapshot(struct request *request, const struct task_report *report)
{
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_int(&out, "generation", request->session->manifest.generation);
    wire_add_int(&out, "bytes", (int64_t)report->stored_bytes);
    result_add_report(&out, request, report->outcome->saved);
    request_reply(request);
}

void method_snapshot(struct request *request)
{
    task_start(request, &(struct task){.op = OP_SAVE, .done = reply_snapshot});
}

static void release(struct request *request)
{
    const struct session *session = request->session;
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_int(&out, "generation",
                 session_is_held(session) ? session->manifest.generation : request->stored.number);
    result_add_report(&out, request, buffer_bytes(&request->saved));
    /* Closing frees a session's memory, unless its client has asked for images. */
    const struct settings *settings =
        session_is_held(session) ? &session->settings : &request->claim.settings;
    if (images_mode_for(settings) != EXACT_ALWAYS) {
        images_drop_session(session);
        bases_leave(request->owner,
                    session_is_held(session) ? session->lease.session_id : request->stored.session_id);
    }
    request_plan(request, 0, request_reply);
    lease_release(request);
}

/* A session that was evicted may still have images, and only the store knows whether it wants them. */
static bool read_unheld(struct request *request, struct store *store, struct error *error)
{
    struct error ignored;
    if (!lease_read_newest(request, store, error))
        return false;
    if (!lease_read_settings(request, store, &request->claim.settings, &ignored))
        request->claim.settings.exact = EXACT_NEVER;
    return true;
}

void method_close(struct request *request)
{
    if (session_is_held(request->session))
        release(request);
    else if (request->owner->service->store != NULL)
        request_store(request, read_unheld, release);
    else
        request_refuse(request, ERROR_UNKNOWN_SESSION, "there is no session called '%s'",
                       request->session->name);
}

void method_delete(struct request *request)
{
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_string(&out, "session", request->session->name);
    request_plan(request, 0, request_reply);
    lease_erase(request);
}
