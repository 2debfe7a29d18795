/* import: a snapshot that arrives in pieces. Only a worker looks inside it. */
#include <inttypes.h>

#include "supervisor/methods/methods.h"
#include "supervisor/session/pending_generation.h"
#include "supervisor/session/result.h"
#include "supervisor/session/snapshot_loader.h"
#include "supervisor/session/tenant_state.h"

#define STEP_SIZE (256 * KIB)
/* Each holds memory. */
#define MAX_UNFINISHED 16

static uint64_t received(const struct session *session)
{
    return session->import != NULL ? pending_generation_appended(session->import) : 0;
}

static void committed(void *context, const struct error *error)
{
    struct request *request = context;
    struct session *session = request->session;
    if (error != NULL) {
        request_fail(request, error);
        return;
    }
    session_adopt(session, pending_generation_manifest(session->import));
    manifest_forget_sizes(&session->manifest);
    session_discard(session);
    session_drop_import(session);

    struct wire_map out = wire_begin_map(&request->result);
    wire_add_int(&out, "received", (int64_t)session->manifest.size);
    wire_add_string(&out, "session", session->name);
    wire_add_int(&out, "generation", session->manifest.generation);
    result_add_report(&out, request, buffer_bytes(&request->saved));
    request_reply(request);
}

static void inspected(void *context, const struct outcome *outcome, uint32_t *sizes)
{
    struct request *request = context;
    int64_t hash_seed = wire_int(wire_get(outcome->reply, "hash_seed"), -1);
    struct pending_generation_record record = {bytes_of_string(STORE_IMPORT_CODE), "ok", outcome->reply,
                                               (uint32_t)hash_seed};
    free(sizes);
    monitor_free(take_pointer(&request->throwaway));
    buffer_append_bytes(&request->saved, outcome->reply);
    request->result.failed |= request->saved.failed;

    if (outcome->kind == OUTCOME_REFUSED || outcome->kind == OUTCOME_FAILED)
        request_fail(request, &outcome->error);
    else if (outcome->kind != OUTCOME_REPLIED)
        request_refuse(request, ERROR_BAD_SNAPSHOT, "the snapshot could not be checked: %s",
                       outcome->error.message);
    else if (hash_seed < 0 || hash_seed > UINT32_MAX)
        request_refuse(request, ERROR_BAD_SNAPSHOT, "the snapshot is damaged: it has no valid hash seed");
    else
        pending_generation_commit(request->session->import, &record, committed, request);
}

static void inspect(struct request *request)
{
    const struct session *session = request->session;
    struct sandbox_spec spec = {.limits = session->settings.limits};
    request->throwaway =
        tenant_state_start_throwaway(request->owner, session->settings.profile, &spec, &request->error);
    if (request->throwaway == NULL)
        request_fail_noted(request);
    else
        snapshot_loader_start(request, request->throwaway, LOAD_INSPECT,
                              pending_generation_manifest(session->import)->chunks, inspected, request);
}

static void flushed(void *context, const struct error *error)
{
    struct request *request = context;
    const struct session *session = request->session;
    request->reservation.room = (struct room){.sandboxes = session->worker != NULL ? 2 : 1,
                                              .memory = session->settings.limits.memory + session->memory};
    if (error != NULL)
        request_fail(request, error);
    else if (received(session) == 0)
        request_refuse(request, ERROR_BAD_SNAPSHOT, "this is not a cellkeep snapshot: it is empty");
    else
        request_then(request, NEED_ROOM, inspect);
}

static void add_chunks(void *context)
{
    struct request *request = context;
    struct pending_generation *pending = request->session->import;
    request->has_begun = true;
    struct bytes rest = wire_data(request_param(request, "data"));
    bytes_skip(&rest, received(request->session) - (uint64_t)wire_int(request_param(request, "offset"), 0));
    bool is_last = !wire_bool(request_param(request, "more"), false);
    do {
        if (pending_generation_must_wait(pending, add_chunks, request))
            return;
        struct bytes part = bytes_head(rest, STEP_SIZE);
        bytes_skip(&rest, part.size);
        if (!pending_generation_append(pending, part, is_last && rest.size == 0, &request->error)) {
            request_fail_noted(request);
            return;
        }
    } while (rest.size > 0);
    if (is_last) {
        pending_generation_flush(pending, flushed, request);
        return;
    }
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_int(&out, "received", (int64_t)received(request->session));
    request_reply(request);
}

static bool check_count(const struct request *request, struct error *error)
{
    return request->session->import != NULL || !wire_bool(request_param(request, "more"), false) ||
           request->owner->tenant->is_operator ||
           resources_total(request->owner->in_use, RESOURCE_IMPORTS) < MAX_UNFINISHED ||
           error_set(error, ERROR_OVERLOADED, "%d imports are unfinished; finish or close one first",
                     MAX_UNFINISHED);
}

static void begin(struct request *request)
{
    struct session *session = request->session;
    if (!check_count(request, &request->error)) {
        request_fail_noted(request);
        return;
    }
    pending_generation_free(take_pointer(&session->import));
    session->import = pending_generation_create(session, &request->error);
    session_recount(session);
    if (session->import == NULL)
        request_fail_noted(request);
    else
        add_chunks(request);
}

void method_import(struct request *request)
{
    uint64_t offset = (uint64_t)wire_int(request_param(request, "offset"), 0);
    request->claim.creation = STORE_CREATE_ON_COMMIT;
    if (offset == 0)
        request_then(request, NEED_LEASE, begin);
    else if (offset == received(request->session))
        add_chunks(request);
    else
        request_refuse(
            request, ERROR_BAD_PARAMS,
            "import: this piece starts at %" PRIu64 ", but %" PRIu64
            " bytes have come; an import ends at any other request that uses its session, so begin again",
            offset, received(request->session));
}

void method_import_ended(struct request *request, const struct error *error)
{
    if (error != NULL && request->session != NULL)
        session_drop_import(request->session);
}
