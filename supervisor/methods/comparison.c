#include "supervisor/methods/comparison.h"

#include <stdio.h>

#include "supervisor/session/driver.h"
#include "supervisor/session/lease.h"
#include "supervisor/session/session_table.h"

static void release(void *work)
{
    struct comparison *comparison = work;
    for (size_t i = 0; i < SIDE_COUNT; i++) {
        store_generation_free(&comparison->sides[i].stored);
        buffer_free(&comparison->sides[i].descent);
    }
    chunk_server_free(comparison->server);
}

bool comparison_name_side(struct side *side, struct bytes value, struct error *error)
{
    if (!session_check_name(wire_text(value), error))
        return false;
    snprintf(side->name, sizeof side->name, "%.*s", BYTES_FORMAT(wire_text(value)));
    return true;
}

static bool name_base(const struct request *request, struct side *base, struct error *error)
{
    static const struct schema fields[] = {OPTIONAL("session", TEXT), OPTIONAL("generation", COUNT), {0}};
    struct bytes given = request_param(request, "base"), values[SCHEMA_MAX_FIELDS] = {0};
    if (given.size > 0 && !schema_check(fields, given, values, error))
        return error_prefix(error, "%s: 'base'", request->method->name);
    base->generation = wire_int(values[1], STORE_NEWEST);
    if (wire_is_given(values[0]))
        return comparison_name_side(base, values[0], error);
    if (base->generation == STORE_NEWEST)
        base->name[0] = '\0';
    return true;
}

struct comparison *comparison_create(struct request *request, size_t side_count, struct error *error)
{
    struct comparison *comparison = request_work(request, sizeof *comparison, release, error);
    if (comparison == NULL)
        return NULL;
    comparison->side_count = side_count;
    memcpy(comparison->home, request->session->name, sizeof comparison->home);
    for (size_t i = 0; i < side_count; i++) {
        memcpy(comparison->sides[i].name, comparison->home, sizeof comparison->home);
        comparison->sides[i].generation = STORE_NEWEST;
    }
    return name_base(request, &comparison->sides[SIDE_BASE], error) ? comparison : NULL;
}

/* A request leaves its place in its own session's queue only if it must. */
static bool needs_visit(struct request *request, const struct side *side)
{
    const struct comparison *comparison = request->work;
    const struct session *other = session_find(request->owner, bytes_of_string(side->name));
    return other != NULL && side->generation == STORE_NEWEST && strcmp(side->name, comparison->home) != 0 &&
           (session_may_have_changes(other) || session_is_rolled_back(other) || other->settings.temporary);
}

static void save_next(struct request *request)
{
    struct comparison *comparison = request->work;
    /* The driver saves what jobs have written only for a request that has saved nothing yet. */
    buffer_clear(&request->saved);
    while (comparison->sides_saved < comparison->side_count) {
        const struct side *side = &comparison->sides[comparison->sides_saved++];
        if (needs_visit(request, side)) {
            request->away_from = comparison->home;
            driver_move(request, side->name, NEED_SAVED, save_next);
            return;
        }
    }
    request->away_from = NULL;
    if (strcmp(request->session->name, comparison->home) != 0)
        driver_move(request, comparison->home, 0, comparison->after_saving);
    else
        request_then(request, 0, comparison->after_saving);
}

void comparison_save_others(struct request *request, step *next)
{
    ((struct comparison *)request->work)->after_saving = next;
    save_next(request);
}

bool comparison_read_side(const struct request *request, struct side *side, struct store *store,
                          struct error *error)
{
    struct store_name name = {request->owner->tenant->name, side->name};
    return lease_note_use(request, side->name, store, error) &&
           store_read_generation(store, name, side->generation, &side->stored, error);
}

void comparison_serve(const struct comparison *comparison, struct served_snapshot served[SIDE_COUNT],
                      struct wire_map *fields)
{
    wire_put_array(wire_add_key(fields, "chunks"), comparison->side_count);
    for (size_t i = 0; i < comparison->side_count; i++) {
        const struct store_generation *stored = &comparison->sides[i].stored;
        served[i] = (struct served_snapshot){stored->session_id, stored->chunks};
        wire_put_uint(fields->out, stored->chunks.count);
    }
}

void comparison_add_base(const struct comparison *comparison, struct wire_map *out)
{
    struct wire_map base = wire_begin_map(wire_add_key(out, "base"));
    wire_add_string(&base, "session", comparison->sides[SIDE_BASE].name);
    wire_add_int(&base, "generation", comparison->sides[SIDE_BASE].stored.number);
}
