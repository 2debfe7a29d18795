/* history, vars, fork, rewind and pin. */
#include "supervisor/methods/methods.h"
#include "supervisor/session/driver.h"
#include "supervisor/session/environments.h"
#include "supervisor/session/imaging.h"
#include "supervisor/session/lease.h"
#include "supervisor/session/session_table.h"

static int64_t generation_asked(const struct request *request)
{
    return wire_int(request_param(request, "generation"), STORE_NEWEST);
}

static bool read_history(struct request *request, struct store *store, struct error *error)
{
    struct wire_map out = wire_begin_map(&request->result);
    return store_pack_history(store, session_store_name(request->session), wire_add_key(&out, "generations"),
                              error);
}

void method_history(struct request *request)
{
    request_store(request, read_history, request_reply);
}

/* A worker wrote the index, and it has lain in a file since. */
static bool put_index(struct buffer *out, const struct schema *record, const struct buffer *stored,
                      struct error *error)
{
    if (stored->size > 0 && !wire_check(buffer_bytes(stored), error)) {
        error->code = ERROR_STORE_DAMAGED;
        return error_prefix(error, "the stored index is damaged");
    }
    schema_put_records(out, record, buffer_bytes(stored));
    return true;
}

static bool read_vars(struct request *request, struct store *store, struct error *error)
{
    struct store_generation *stored = &request->stored;
    if (!store_read_generation(store, session_store_name(request->session), generation_asked(request), stored,
                               error))
        return false;
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_int(&out, "generation", stored->number);
    if (!put_index(wire_add_key(&out, "variables"), operation_variable, &stored->variables, error))
        return false;
    wire_add_bool(&out, "truncated",
                  wire_items_of(buffer_bytes(&stored->variables)).rest.size > FRAME_FULL_INDEX);
    return put_index(wire_add_key(&out, "lost"), operation_lost, &stored->lost, error);
}

void method_vars(struct request *request)
{
    request_store(request, read_vars, request_reply);
}

static bool copy_generation(struct request *request, struct store *store, struct error *error)
{
    const struct tenant *tenant = request->owner->tenant;
    return lease_note_use(request, request->session->name, store, error) &&
           store_fork(store, session_store_name(request->session), generation_asked(request), request->work,
                      tenant->max_sessions, tenant->max_storage, &request->copied.session_id, error);
}

static void note_copy(struct request *request)
{
    request->was_carried_out = true;
    request->copied.generation = generation_asked(request);
}

static void open_copy(struct request *request)
{
    note_copy(request);
    environments_copy(request->session, request->work);
    driver_move(request, request->work, NEED_WORKER, method_describe_session);
}

static void make_copy(struct request *request)
{
    request_store(request, copy_generation, open_copy);
}

static bool wants_image(const struct request *request)
{
    int64_t asked = generation_asked(request);
    return (asked == STORE_NEWEST || asked == request->session->manifest.generation) &&
           imaging_is_due_for_fork(request->session);
}

static void image_taken(void *request)
{
    request_then(request, 0, make_copy);
}

static void take_image(struct request *request)
{
    /* The worker may have ended during the wait for room. */
    if (wants_image(request))
        imaging_start(request, image_taken, request);
    else
        make_copy(request);
}

static void prepare_copy(struct request *request)
{
    request_then(request, wants_image(request) ? NEED_ROOM : 0, take_image);
}

static bool name_copy(struct request *request, char name[SESSION_NAME_SIZE], struct error *error)
{
    struct bytes given = request_param(request, "new");
    if (given.size == 0) {
        session_make_up_name(name);
        return true;
    }
    given = wire_text(given);
    if (!session_check_name(given, error))
        return false;
    memcpy(name, given.data, given.size);
    const struct session *other = session_find(request->owner, given);
    return other == NULL || !session_is_held(other) ||
           error_set(error, ERROR_SESSION_EXISTS, "there is already a session called '%s'", name);
}

void method_fork(struct request *request)
{
    char *name = request_work(request, SESSION_NAME_SIZE, NULL, &request->error);
    if (name == NULL || !name_copy(request, name, &request->error))
        request_fail_noted(request);
    else
        request_then(request, generation_asked(request) == STORE_NEWEST ? NEED_SAVED : 0, prepare_copy);
}

static bool add_generation(struct request *request, struct store *store, struct error *error)
{
    const struct session *session = request->session;
    return store_rewind(store, session->lease, generation_asked(request),
                        session->settings.limits.generations, error);
}

static void rewound(struct request *request)
{
    note_copy(request);
    request->copied.session_id = request->session->lease.session_id;
    request->session->imaging.goes_back = true;
    session_discard(request->session);
    request_plan(request, NEED_WORKER, method_describe_session);
    lease_reload(request);
}

void method_rewind(struct request *request)
{
    request_store(request, add_generation, rewound);
}

static bool set_pin(struct request *request, struct store *store, struct error *error)
{
    bool pinned = wire_bool(request_param(request, "pinned"), true);
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_int(&out, "generation", generation_asked(request));
    wire_add_bool(&out, "pinned", pinned);
    return store_pin(store, request->session->lease, generation_asked(request), pinned, error);
}

void method_pin(struct request *request)
{
    request_store(request, set_pin, request_reply);
}
