/* sessions and info. Neither takes a lease, wakes a session or waits for one, and neither counts as its use.
 */
#include <stdio.h>

#include "supervisor/methods/methods.h"
#include "supervisor/session/environments.h"
#include "supervisor/session/images.h"
#include "supervisor/session/session_table.h"

/* Before the last name of a page. No query then takes a cursor for a number. */
#define CURSOR_PREFIX "after."

static bool has_label(struct bytes labels, struct bytes name, struct bytes *value)
{
    struct bytes key;
    for (struct wire_items items = wire_items_of(labels); wire_next_pair(&items, &key, value);)
        if (bytes_equal(wire_text(key), name))
            return true;
    return false;
}

bool method_check_labels(struct bytes labels, struct error *error)
{
    struct wire_items items = wire_items_of(labels);
    for (struct bytes key, value, first; wire_next_pair(&items, &key, &value);) {
        struct bytes name = wire_text(key);
        if (name.size == 0 || wire_type_of(value) != WIRE_STR)
            return error_set(error, ERROR_BAD_PARAMS,
                             "'labels' must map names, which are not empty, to strings");
        if (has_label(labels, name, &first) && first.data != value.data)
            return error_set(error, ERROR_BAD_PARAMS, "the label '%.*s' is given twice",
                             BYTES_FORMAT(bytes_head(name, 64)));
    }
    return true;
}

struct listing {
    struct bytes wanted; /* labels */
    int64_t limit, count;
    char last[SESSION_NAME_SIZE];
    bool has_more;
    struct buffer entries;
};

static void add_stored(struct wire_map *out, const struct store_entry *entry)
{
    wire_add_text(out, "session", entry->name);
    wire_add_int(out, "generation", entry->generation);
    wire_add_int(out, "size", (int64_t)entry->size);
    wire_add_float(out, "created", entry->created);
    wire_add_float(out, "updated", entry->updated);
}

static bool has_labels(struct bytes labels, struct bytes wanted)
{
    struct wire_items items = wire_items_of(wanted);
    for (struct bytes key, value, own; wire_next_pair(&items, &key, &value);)
        if (!has_label(labels, wire_text(key), &own) || !bytes_equal(wire_text(own), wire_text(value)))
            return false;
    return true;
}

/* It looks for one more than the limit, so that the last page has no cursor. */
static bool list_entry(void *context, const struct store_entry *entry, struct bytes settings)
{
    struct listing *listing = context;
    struct error damage;
    struct bytes labels =
        settings.size > 0 && wire_check(settings, &damage) ? wire_get(settings, "labels") : BYTES_NONE;
    if (!has_labels(labels, listing->wanted))
        return true;
    listing->has_more = listing->count == listing->limit;
    if (listing->has_more)
        return false;
    listing->count++;
    snprintf(listing->last, sizeof listing->last, "%.*s", BYTES_FORMAT(entry->name));
    struct wire_map out = wire_begin_map(&listing->entries);
    add_stored(&out, entry);
    if (labels.size > 0)
        wire_add_value(&out, "labels", labels);
    return listing->entries.size <= WIRE_MAX_SIZE;
}

static bool read_page(const struct request *request, struct listing *listing, struct error *error)
{
    struct bytes given = request_param(request, "cursor"), name = wire_text(given);
    listing->wanted = request_param(request, "labels");
    listing->limit = wire_int(request_param(request, "limit"), INT64_MAX);
    if (listing->limit == 0)
        return error_set(error, ERROR_BAD_PARAMS, "'limit' must be 1 or more");
    if (listing->wanted.size > sizeof(struct small_value))
        return error_set(error, ERROR_TOO_LARGE, "'labels' is longer than any session's can be");
    if (given.size > 0) {
        bool is_cursor = bytes_is(bytes_head(name, strlen(CURSOR_PREFIX)), CURSOR_PREFIX);
        bytes_skip(&name, is_cursor ? strlen(CURSOR_PREFIX) : 0);
        if (!is_cursor || !session_check_name(name, error))
            return error_set(error, ERROR_BAD_PARAMS, "'cursor' must be one that an earlier reply gave");
        memcpy(listing->last, name.data, name.size);
    }
    return method_check_labels(listing->wanted, error);
}

static bool list_sessions(struct request *request, struct store *store, struct error *error)
{
    struct listing listing = {0};
    if (!read_page(request, &listing, error))
        return error_prefix(error, "sessions");
    bool is_listed =
        store_list_sessions(store, request->owner->tenant->name, listing.last, list_entry, &listing, error);
    AUTO_BUFFER struct buffer entries = listing.entries;
    if (is_listed && entries.size > WIRE_MAX_SIZE)
        return error_set(error, ERROR_TOO_LARGE,
                         "the reply is larger than the limit of %d MiB; give a 'limit'",
                         (int)(WIRE_MAX_SIZE / MIB));
    struct wire_map out = wire_begin_map(&request->result);
    wire_put_array(wire_add_key(&out, "sessions"), (size_t)listing.count);
    buffer_append_bytes(out.out, buffer_bytes(&entries));
    out.out->failed |= entries.failed;
    char cursor[sizeof CURSOR_PREFIX + SESSION_NAME_SIZE];
    snprintf(cursor, sizeof cursor, CURSOR_PREFIX "%s", listing.last);
    if (listing.limit != INT64_MAX || request_param(request, "cursor").size > 0)
        wire_add_string(&out, "cursor", listing.has_more ? cursor : NULL);
    return is_listed;
}

void method_sessions(struct request *request)
{
    request_store(request, list_sessions, request_reply);
}

struct lookup {
    char name[SESSION_NAME_SIZE];
    struct store_description stored;
    struct settings settings;
};

static void add_settings(struct wire_map *out, const struct settings *settings)
{
    wire_add_string(out, "profile",
                    settings->profile_name[0] != '\0' ? settings->profile_name : settings->profile->name);
    limits_pack(wire_add_key(out, "limits"), &settings->limits);
    wire_add_string(out, "snapshot", settings->manual ? "manual" : "each_run");
    wire_add_bool(out, "temporary", settings->temporary);
    wire_add_string(out, "exact", exact_mode_name(images_mode_for(settings)));
    if (settings->narrowing.is_given)
        narrowing_add(out, "allow_hosts", &settings->narrowing);
    else
        wire_put_nil(wire_add_key(out, "allow_hosts"));
    if (settings->labels.size > 0)
        wire_add_value(out, "labels", small_value_bytes(&settings->labels));
    else
        wire_put_map(wire_add_key(out, "labels"), 0);
    if (settings->ttl > 0)
        wire_add_float(out, "ttl", settings->ttl);
    else
        wire_put_nil(wire_add_key(out, "ttl"));
    struct wire_items paths = wire_items_of(small_value_bytes(&settings->data_paths));
    wire_put_array(wire_add_key(out, "ro_bind"), paths.left);
    for (struct bytes path; wire_next(&paths, &path);)
        wire_put_text(out->out, wire_data(path));
}

static const struct session *find_held(const struct request *request)
{
    const struct lookup *lookup = request->work;
    const struct session *session = session_find(request->owner, bytes_of_string(lookup->name));
    return session != NULL && session_is_held(session) ? session : NULL;
}

static void reply_info(struct request *request)
{
    struct lookup *lookup = request->work;
    const struct store_description *stored = &lookup->stored;
    const struct session *session = find_held(request);
    const struct settings *settings = session != NULL ? &session->settings : &lookup->settings;
    struct wire_map out = wire_begin_map(&request->result);
    lookup->stored.entry.name = bytes_of_string(lookup->name);
    add_stored(&out, &stored->entry);
    wire_add_string(&out, "parent", stored->parent.session_id != 0 ? stored->parent.name : NULL);
    if (stored->parent.session_id != 0)
        wire_add_int(&out, "parent_generation", stored->parent.base);
    else
        wire_put_nil(wire_add_key(&out, "parent_generation"));
    wire_add_bool(&out, "live", session != NULL && session->worker != NULL);
    wire_add_bool(&out, "busy",
                  session != NULL && !TAILQ_EMPTY(&session->requests) &&
                      !TAILQ_FIRST(&session->requests)->has_been_answered);
    wire_add_bool(&out, "outdated", session != NULL && session->is_outdated);
    wire_add_int(&out, "memory", session != NULL ? (int64_t)session->memory : 0);
    bool is_missing = environments_are_missing(request->owner, lookup->name, settings);
    wire_add_string(&out, "env", settings->environment == 0 ? "none" : is_missing ? "missing" : "held");
    add_settings(&out, settings);
    request_reply(request);
}

static bool read_stored(struct request *request, struct store *store, struct error *error)
{
    struct lookup *lookup = request->work;
    const struct tenant *tenant = request->owner->tenant;
    bool is_read =
        store_describe(store, (struct store_name){tenant->name, lookup->name}, &lookup->stored, error) &&
        settings_unpack(&lookup->settings, buffer_bytes(&lookup->stored.settings), tenant, error);
    lookup->settings.ttl = lookup->stored.ttl;
    buffer_free(&lookup->stored.settings);
    return is_read;
}

void method_info(struct request *request)
{
    struct bytes name = wire_text(request_param(request, "session"));
    struct lookup *lookup = request_work(request, sizeof *lookup, NULL, &request->error);
    if (lookup == NULL || !session_check_name(name, &request->error)) {
        request_fail_noted(request);
        return;
    }
    memcpy(lookup->name, name.data, name.size);
    const struct session *session = find_held(request);
    if (session != NULL && session->settings.temporary) {
        lookup->stored.entry.created = lookup->stored.entry.updated = session->created;
        reply_info(request);
    } else {
        request_store(request, read_stored, reply_info);
    }
}
