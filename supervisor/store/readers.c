/* What can be asked of the store without a lease. */
#include <stdio.h>
#include <sys/param.h>

#include "policy/protocol/wire.h"
#include "supervisor/store/internal.h"

enum {
    ROWS_IN_PAGE = 128 /* of a history or a listing, which takes a transaction for each page */
};

static void expand_ids(struct store *store, struct bytes blob, struct store_chunks *chunks)
{
    AUTO_ID_RANGES struct id_ranges ranges = {0};
    store_decode_ids(store, blob, &ranges);
    size_t count = (size_t)id_ranges_size(&ranges);
    if (count == 0)
        return;
    chunks->ids = calloc(count, sizeof *chunks->ids);
    if (chunks->ids == NULL) {
        db_fail_no_memory(store->db);
        return;
    }
    for (size_t i = 0; i < id_ranges_count(&ranges); i++)
        for (int64_t id = id_ranges_at(&ranges, i)->first; id < id_ranges_at(&ranges, i)->end; id++)
            chunks->ids[chunks->count++] = id;
}

bool store_read_generation(struct store *store, struct store_name name, int64_t number,
                           struct store_generation *generation, struct error *error)
{
    struct db *db = store->db;
    db_begin(db, DB_READ);
    struct session_row session = sessions_find(db, name);
    number = generations_choose(store, &session, generations_span(store, session.id, NULL), number);
    AUTO_GENERATION_ROW struct generation_row row = {0};
    if (!generations_read(store, &session, number, &row))
        db_fail_damaged(db, "a generation is missing");
    *generation = (struct store_generation){
        .session_id = session.id, .number = number, .size = row.size, .hash_seed = row.hash_seed};
    expand_ids(store, buffer_bytes(&row.chunks), &generation->chunks);
    store_decode(store, buffer_bytes(&row.lost), "a list of what was lost", &generation->lost);
    store_decode(store, buffer_bytes(&row.variables), "an index of variables", &generation->variables);
    if (db_end(db, error))
        return true;
    store_generation_free(generation);
    return false;
}

void store_generation_free(struct store_generation *generation)
{
    free(generation->chunks.ids);
    buffer_free(&generation->variables);
    buffer_free(&generation->lost);
    *generation = (struct store_generation){0};
}

static void add_time(struct wire_map *map, const char *key, int64_t microseconds)
{
    wire_add_float(map, key, (double)microseconds / 1e6);
}

/* The items of an array whose length is not known yet. */
struct packed_items {
    struct buffer data;
    size_t count;
};

static struct wire_map begin_item(struct store *store, struct packed_items *items)
{
    if (items->data.size > WIRE_MAX_SIZE)
        db_fail(store->db, ERROR_TOO_LARGE, "the reply is larger than the limit of %d MiB",
                (int)(WIRE_MAX_SIZE / MIB));
    items->count++;
    return wire_begin_map(&items->data);
}

/* Ends the transaction, appends the array and frees the items. */
static bool finish_array(struct store *store, struct packed_items *items, struct buffer *out,
                         struct error *error)
{
    AUTO_BUFFER struct buffer data = buffer_take(&items->data);
    store_check_memory(store, &data);
    if (!db_end(store->db, error))
        return false;
    wire_put_array(out, items->count);
    buffer_append_bytes(out, buffer_bytes(&data));
    return !out->failed || error_no_memory(error);
}

static void pack_generation(struct store *store, bool is_pinned, struct packed_items *items)
{
    struct db *db = store->db;
    AUTO_BUFFER struct buffer code = {0};
    store_decode(store, db_bytes(db, 2), "a generation's code", &code);
    struct wire_map map = begin_item(store, items);
    wire_add_int(&map, "generation", db_int(db, 0));
    add_time(&map, "time", db_int(db, 1));
    wire_add_text(&map, "code", buffer_bytes(&code));
    wire_add_text(&map, "status", db_bytes(db, 3));
    wire_add_int(&map, "size", db_int(db, 4));
    wire_add_int(&map, "bytes", db_int(db, 5));
    wire_add_bool(&map, "pinned", is_pinned);
}

/* Packs the generations of `range`, all of which must exist. */
static void pack_range(struct store *store, int64_t session_id, struct id_range range,
                       const struct id_ranges *pins, struct packed_items *items)
{
    struct db *db = store->db;
    bool row = db_query(db, SQL_GENERATION_HISTORY, DB_INT(session_id), DB_INT(range.first),
                        DB_INT(range.end - 1), DB_INT(ROWS_IN_PAGE));
    for (; row && db_int(db, 0) == range.first; row = db_next(db), range.first++)
        pack_generation(store, id_ranges_contain(pins, range.first), items);
    if (range.first < range.end)
        db_fail_index(db);
}

/* Packs a page of the history within `left`, and shortens that. False if this was the last page. */
static bool pack_history_page(struct store *store, int64_t session_id, struct id_range *left,
                              struct packed_items *items)
{
    struct generation_span span = generations_span(store, session_id, NULL);
    AUTO_ID_RANGES struct id_ranges pins = {0}, listed = {0};
    pins_read(store, session_id, &pins);
    id_ranges_append_all(&listed, &pins);
    id_ranges_append(&listed, span.oldest, span.newest + 1);
    id_ranges_make_set(&listed);
    store_check_memory(store, &listed.memory);
    left->end = MIN(left->end, span.newest + 1);
    int64_t room = ROWS_IN_PAGE;
    for (size_t i = id_ranges_search(&listed, left->first); i < id_ranges_count(&listed) && room > 0; i++) {
        struct id_range range = *id_ranges_at(&listed, i);
        range.first = MAX(range.first, left->first);
        range.end = MIN(MIN(range.end, left->end), range.first + room);
        if (range.first >= range.end)
            return false;
        pack_range(store, session_id, range, &pins, items);
        room -= range.end - range.first;
        left->first = range.end;
    }
    return room == 0 && left->first < left->end && !store->db->failed;
}

bool store_pack_history(struct store *store, struct store_name name, struct buffer *out, struct error *error)
{
    struct db *db = store->db;
    struct packed_items items = {0};
    db_begin(db, DB_READ);
    int64_t id = sessions_find(db, name).id;
    for (struct id_range left = {1, INT64_MAX}; pack_history_page(store, id, &left, &items);) {
        /* Meanwhile another supervisor may delete the session, or prune what comes next. */
        store_split_transaction(store, DB_READ);
        sessions_check_still_named(db, name, id);
    }
    return finish_array(store, &items, out, error);
}

static struct session_entry session_entry(struct db *db)
{
    return (struct session_entry){
        .row = sessions_row(db),
        .name = db_bytes(db, 8),
        .settings = db_bytes(db, 15),
        .created = db_int(db, 9),
        .span = {.newest = db_int(db, 10), .oldest = db_int(db, 11), .size = (uint64_t)db_int(db, 12)},
        .updated = db_int(db, 13),
        .has_garbage = db_int(db, 14) < db_int(db, 11)};
}

/*
 * An entry that leads to another of the tenant's sessions shows as a name out of order. So a full page's last
 * row only vouches for the one before it, and starts the next page.
 */
void readers_visit_sessions(struct store *store, int64_t tenant, const char *after,
                            bool (*visit)(struct store *, const struct session_entry *, void *),
                            void *context)
{
    struct db *db = store->db;
    char last[STORE_MAX_NAME_SIZE + 1], name[sizeof last], start[sizeof last];
    bool goes_on = true;
    snprintf(last, sizeof last, "%s", after);
    for (int rows = ROWS_IN_PAGE; rows == ROWS_IN_PAGE && goes_on && !db->failed;) {
        if (last[0] != '\0')
            store_split_transaction(store, DB_READ);
        memcpy(start, last, sizeof start);
        db_run(db, SQL_SESSION_NOT_HIDDEN, DB_INT(tenant), DB_TEXT(start));
        rows = 0;
        for (bool row = db_query(db, SQL_SESSION_LIST, DB_INT(tenant), DB_TEXT(start), DB_INT(ROWS_IN_PAGE));
             row; row = db_next(db)) {
            struct session_entry entry = session_entry(db);
            snprintf(name, sizeof name, "%.*s", BYTES_FORMAT(entry.name));
            if (strcmp(name, last) <= 0)
                db_fail_index(db);
            if (++rows == ROWS_IN_PAGE || !goes_on)
                break;
            goes_on = visit(store, &entry, context);
            memcpy(last, name, sizeof last);
        }
    }
    db_run(db, SQL_SESSION_NOT_HIDDEN, DB_INT(tenant), DB_TEXT(last));
}

struct listing {
    store_visitor *visit;
    void *context;
    struct buffer settings;
};

static bool list_session(struct store *store, const struct session_entry *session, void *context)
{
    struct listing *listing = context;
    if (!session->row.is_visible)
        return true;
    struct store_entry entry = {session->name, session->span.newest, session->span.size,
                                (double)session->created / 1e6, (double)session->updated / 1e6};
    buffer_clear(&listing->settings);
    bool is_sound = decode_blob(&store->codec, session->settings, &listing->settings);
    store_check_memory(store, &listing->settings);
    return listing->visit(listing->context, &entry, is_sound ? buffer_bytes(&listing->settings) : BYTES_NONE);
}

bool store_list_sessions(struct store *store, const char *tenant, const char *after, store_visitor *visit,
                         void *context, struct error *error)
{
    struct listing listing = {.visit = visit, .context = context};
    db_begin(store->db, DB_READ);
    readers_visit_sessions(store, store_find_tenant(store->db, tenant).id, after, list_session, &listing);
    buffer_free(&listing.settings);
    return db_end(store->db, error);
}

bool store_describe(struct store *store, struct store_name name, struct store_description *description,
                    struct error *error)
{
    struct db *db = store->db;
    struct store_entry *entry = &description->entry;
    db_begin(db, DB_READ);
    struct session_row session = sessions_find(db, name);
    struct generation_span span = generations_span(store, session.id, NULL);
    *entry = (struct store_entry){.generation = span.newest, .size = span.size};
    if (db_query(db, SQL_SESSION_SETTINGS, DB_INT(session.id))) {
        store_decode(store, db_bytes(db, 0), "the record of a session's settings", &description->settings);
        description->ttl = (double)db_int(db, 1) / 1e6;
        entry->created = entry->updated = (double)db_int(db, 2) / 1e6;
    }
    if (db_query(db, SQL_GENERATION_HISTORY, DB_INT(session.id), DB_INT(span.newest), DB_INT(span.newest),
                 DB_INT(1)))
        entry->updated = (double)db_int(db, 1) / 1e6;
    return db_end(db, error) && store_read_parent(store, name, &description->parent, error);
}
