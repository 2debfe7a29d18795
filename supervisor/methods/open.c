/* open: reads a session's settings, finds out what they depend on, and puts them in force. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "policy/confine/view.h"
#include "supervisor/methods/methods.h"
#include "supervisor/methods/search_paths.h"
#include "supervisor/session/environments.h"
#include "supervisor/session/lease.h"
#include "supervisor/session/restore.h"
#include "supervisor/session/result.h"
#include "supervisor/session/scheduler.h"
#include "supervisor/session/tenant_state.h"

#define MAX_TTL 1e9

struct opening {
    struct search_paths paths;
    struct buffer warnings;
    char stored_profile[CONFIG_MAX_NAME + 1];
};

static void reply_open(struct request *request)
{
    const struct session *session = request->session;
    struct wire_map out = wire_begin_map(&request->result);
    wire_add_string(&out, "session", session->name);
    wire_add_int(&out, "generation", session->manifest.generation);
    wire_add_bool(&out, "restored", session->manifest.chunks.count > 0);
    result_add_report(&out, request, buffer_bytes(&request->saved));
    request_reply(request);
}

static void worker_ready(void *context, const struct outcome *outcome)
{
    struct request *request = context;
    struct session *session = request->session;
    if (outcome->kind == OUTCOME_REPLIED) {
        session->memory = outcome->usage.memory;
        session_apply(session, EVENT_END);
        reply_open(request);
        return;
    }
    request->error = outcome->error;
    session_end_worker(session);
    request_plan(request, 0, request_fail_noted);
    if (request->claim.created)
        lease_erase(request);
    else
        request_continue(request);
}

/* A restore has shown that the worker started. An empty session waits for that too, so that `open` tells of a
 * host that cannot confine. */
void method_describe_session(struct request *request)
{
    static const struct exchange_events events = {.done = worker_ready};
    struct session *session = request->session;
    if (session->manifest.chunks.count > 0 || session_has_changes(session))
        reply_open(request);
    else if (monitor_describe(session->worker, &events, request, &request->error))
        session_apply(session, EVENT_BEGIN);
    else
        request_fail_noted(request);
}

static bool read_profile_name(const struct request *request, struct settings *settings, struct error *error)
{
    const struct tenant *tenant = request->owner->tenant;
    struct bytes given = request_param(request, "profile"), name = wire_text(given);
    if (given.size > 0 && (name.size == 0 || tenant_find_profile(tenant, name) == NULL)) {
        AUTO_BUFFER struct buffer granted = {0};
        for (size_t i = 0; i < tenant->profile_count; i++)
            buffer_printf(&granted, "%s%s", i > 0 ? ", " : "", tenant->profiles[i]->name);
        return error_set(error, ERROR_FORBIDDEN, "the tenant '%s' has no profile '%.*s'; it has %.*s",
                         tenant->name, BYTES_FORMAT(bytes_head(name, CONFIG_MAX_NAME)),
                         BYTES_FORMAT(buffer_bytes(&granted)));
    }
    snprintf(settings->profile_name, sizeof settings->profile_name, "%.*s", BYTES_FORMAT(name));
    return true;
}

static bool read_ttl(const struct request *request, struct settings *settings, struct error *error)
{
    const struct config *config = request->owner->service->config;
    struct bytes given = request_param(request, "ttl");
    settings->names_ttl = given.size > 0;
    settings->ttl = wire_number(given, 0);
    if (!(settings->ttl >= 0 && settings->ttl <= MAX_TTL))
        return error_set(error, ERROR_BAD_PARAMS, "open: 'ttl' must be a number of seconds from 0 to %.0f",
                         MAX_TTL);
    return config->session_ttl == 0 || settings->ttl <= config->session_ttl ||
           error_set(error, ERROR_LIMIT, "'ttl' can be at most %g, which is the server's session_ttl",
                     config->session_ttl);
}

static bool read_environment(const struct request *request, struct settings *settings, struct error *error)
{
    struct bytes given = request_param(request, "env");
    if (given.size > ENVIRONMENT_MAX_SIZE)
        return error_set(error, ERROR_TOO_LARGE, "open: 'env' can have up to %d KiB",
                         (int)(ENVIRONMENT_MAX_SIZE / KIB));
    settings->names_environment = given.size > 0;
    settings->environment = environments_choose_id(request->session, settings, given);
    return method_check_environment(given, error) || error_prefix(error, "open");
}

static bool read_labels(const struct request *request, struct settings *settings, struct error *error)
{
    struct bytes given = request_param(request, "labels");
    if (!small_value_set(&settings->labels, given))
        return error_set(error, ERROR_TOO_LARGE, "open: 'labels' can have up to %d KiB",
                         (int)(sizeof settings->labels.data / KIB));
    return method_check_labels(given, error) || error_prefix(error, "open");
}

/* All that does not depend on the profile. */
bool method_check_open(struct request *request, struct error *error)
{
    const struct session *session = request->session;
    struct settings *settings = &request->claim.settings;
    struct bytes mode = request_param(request, "snapshot"), exact = request_param(request, "exact");
    request->claim.creation = STORE_CREATE;
    request->claim.has_settings = true;
    settings->manual = bytes_is(wire_text(mode), "manual");
    settings->temporary = wire_bool(request_param(request, "temporary"), false);
    if (mode.size > 0 && !settings->manual && !bytes_is(wire_text(mode), "each_run"))
        return error_set(error, ERROR_BAD_PARAMS, "open: 'snapshot' must be 'each_run' or 'manual'");
    if (exact.size > 0 && !exact_mode_parse(wire_text(exact), &settings->exact))
        return error_set(error, ERROR_BAD_PARAMS, "open: 'exact' must be 'auto', 'always' or 'never'");
    if (session_is_held(session) && session->settings.temporary != settings->temporary)
        return error_set(error, ERROR_SESSION_EXISTS, "'%s' is open already, as a %s session", session->name,
                         settings->temporary ? "stored" : "temporary");
    return read_profile_name(request, settings, error) && read_ttl(request, settings, error) &&
           read_environment(request, settings, error) && read_labels(request, settings, error);
}

/* A worker whose profile a reload has changed keeps the old one, so that this `open` need not end it. */
static bool choose_profile(const struct request *request, struct settings *settings, struct error *error)
{
    const struct session *session = request->session;
    const struct opening *opening = request->work;
    if (settings->profile_name[0] == '\0')
        memcpy(settings->profile_name,
               session_is_held(session) ? session->settings.profile_name : opening->stored_profile,
               sizeof settings->profile_name);
    if (!settings_follow(settings, request->owner->tenant, error))
        return false;
    if (session->worker != NULL && (strcmp(settings->profile_name, session->settings.profile_name) == 0 ||
                                    strcmp(settings->profile_name, session->settings.profile->name) == 0))
        settings->profile = session->settings.profile;
    return true;
}

static bool read_limits(const struct request *request, struct settings *settings, struct error *error)
{
    const struct profile *profile = settings->profile;
    struct bytes limits = request_param(request, "limits");
    settings->limits = profile->limits;
    settings->keeps_history = !profile->names_generations && !wire_is_given(wire_get(limits, "generations"));
    return narrowing_unpack(&settings->narrowing, request_param(request, "allow_hosts"),
                            settings_granted_profile(settings, request->owner->tenant), error) &&
           tenant_state_unpack_limits(request->owner, profile, &settings->limits, limits, error);
}

/* The sandbox would refuse them, but only once they were stored. */
static bool check_apart(const struct string_list *paths, const struct string_list *writable,
                        struct error *error)
{
    for (size_t i = 0; i < paths->count; i++)
        for (size_t j = 0; j < writable->count; j++)
            if (view_is_within(paths->items[i], writable->items[j]) ||
                view_is_within(writable->items[j], paths->items[i]))
                return error_set(error, ERROR_BAD_PARAMS, "ro_bind: %s overlaps the writable folder %s",
                                 paths->items[i], writable->items[j]);
    return true;
}

/* A sandbox is shown only real paths, since a link could be made to lead elsewhere at any time. */
static bool read_data_paths(struct request *request, struct settings *settings, struct error *error)
{
    struct opening *opening = request->work;
    AUTO_BUFFER struct buffer paths = {0};
    AUTO_STRING_LIST struct string_list moved = {0};
    if (opening->paths.pairs.size == 0)
        return true;
    if (!check_apart(&opening->paths.shown, &settings->profile->writable, error))
        return false;
    struct bytes pair, named, real;
    for (struct wire_items pairs = wire_items_of(buffer_bytes(&opening->paths.pairs));
         wire_next(&pairs, &pair);) {
        struct wire_items both = wire_items_of(pair);
        if (!wire_next(&both, &named) || !wire_next(&both, &real) || (real = wire_data(real)).size == 0)
            return error_set(error, ERROR_NOT_FOUND, "ro_bind: there is no folder or file '%.*s'",
                             BYTES_FORMAT(wire_data(named)));
        named = wire_data(named);
        named.size -= named.size > 1 && named.data[named.size - 1] == '/';
        struct error warning;
        error_set(&warning, ERROR_USAGE, "ro_bind: the session sees '%.*s' at its real path, '%.*s'",
                  BYTES_FORMAT(named), BYTES_FORMAT(real));
        if (!bytes_equal(named, real) && !string_list_add(&moved, bytes_of_string(warning.message), error))
            return false;
    }
    wire_put_array(&opening->warnings, moved.count);
    for (size_t i = 0; i < moved.count; i++)
        wire_put_string(&opening->warnings, moved.items[i]);
    wire_put_strings(&paths, &opening->paths.shown);
    if (paths.failed || opening->warnings.failed)
        return error_no_memory(error);
    request->warnings = buffer_bytes(&opening->warnings);
    return small_value_set(&settings->data_paths, buffer_bytes(&paths)) ||
           error_set(error, ERROR_TOO_LARGE, "the paths of 'ro_bind' can have up to %d KiB in all",
                     (int)(sizeof settings->data_paths.data / KIB));
}

static bool keeps_sandbox(const struct request *request)
{
    return settings_have_shape(&request->claim.settings, settings_shape(&request->session->settings));
}

static bool check_temporary(const struct request *request, struct error *error)
{
    const struct tenant *tenant = request->owner->tenant;
    uint64_t count = resources_total(request->owner->in_use, RESOURCE_TEMPORARIES);
    if (request->session->worker != NULL && !keeps_sandbox(request))
        return error_set(
            error, ERROR_BAD_PARAMS,
            "a temporary session cannot change its memory, processes, disk or files limit, or its "
            "profile, env or ro_bind");
    if (!session_is_held(request->session) && tenant->max_workers != 0 && tenant->max_queued != 0 &&
        count >= tenant->max_workers && count - tenant->max_workers >= tenant->max_queued)
        return error_set(error, ERROR_OVERLOADED,
                         "%" PRIu64 " temporary sessions are open (max_workers plus max_queued); close some",
                         count);
    return true;
}

static bool complete_settings(struct request *request, struct error *error)
{
    struct settings *settings = &request->claim.settings;
    if (!choose_profile(request, settings, error) || !read_limits(request, settings, error) ||
        !read_data_paths(request, settings, error))
        return false;
    if (session_is_held(request->session))
        settings_carry_over(settings, &request->session->settings);
    return !settings->temporary || check_temporary(request, error);
}

/* The session has the new settings by now. A temporary one's worker starts with its first request, so that
 * many can be opened ahead of their turn. */
static void keep_environment(struct request *request)
{
    struct bytes given = request_param(request, "env");
    if (given.size > 0 && !environments_keep(request->session, given, &request->error))
        request_fail_noted(request);
    else if (request->session->settings.temporary)
        reply_open(request);
    else
        request_then(request, NEED_WORKER, method_describe_session);
}

static void reconfigure(struct request *request)
{
    if (!keeps_sandbox(request)) {
        session_end_worker(request->session);
        /* Any room that it took to save was for the old limits. */
        scheduler_release(&request->reservation);
    }
    request_plan(request, 0, keep_environment);
    lease_configure(request);
}

static void save_and_reconfigure(struct request *request)
{
    request_then(request, NEED_SAVED, reconfigure);
}

static void apply_settings(struct request *request)
{
    const struct session *session = request->session;
    const struct settings *settings = &request->claim.settings;
    if (!complete_settings(request, &request->error)) {
        request_fail_noted(request);
    } else if (settings->temporary) {
        session_hold_temporary(request->session, settings);
        keep_environment(request);
    } else if (!session_is_held(session)) {
        restore_start_early(request);
        request_then(request, NEED_LEASE, keep_environment);
    } else if ((settings->manual || session_is_blocked(session) || !session_has_changes(session)) &&
               keeps_sandbox(request)) {
        reconfigure(request);
    } else if (session_has_changes(session) && !settings->keeps_history &&
               settings->limits.generations < session->settings.limits.generations) {
        /* A shorter history is a remedy for a full quota, so it must not wait on a save that the quota
         * refuses. */
        request_plan(request, 0, save_and_reconfigure);
        lease_shorten_history(request);
    } else {
        save_and_reconfigure(request);
    }
}

/* Taking the lease tells of any failure here, or creates the session. */
static bool read_stored_profile(struct request *request, struct store *store, struct error *error)
{
    struct opening *opening = request->work;
    struct store_description stored = {0};
    if (store_describe(store, session_store_name(request->session), &stored, error) &&
        wire_check(buffer_bytes(&stored.settings), error))
        snprintf(opening->stored_profile, sizeof opening->stored_profile, "%.*s",
                 BYTES_FORMAT(wire_text(wire_get(buffer_bytes(&stored.settings), "profile"))));
    buffer_free(&stored.settings);
    return true;
}

/* The limits are judged by the profile, before the lease is taken. Only a stored session can say which it
 * has. */
static void find_profile(struct request *request)
{
    const struct settings *settings = &request->claim.settings;
    if (settings->profile_name[0] == '\0' && !settings->temporary && !session_is_held(request->session) &&
        request->owner->tenant->profile_count > 1)
        request_store(request, read_stored_profile, apply_settings);
    else
        apply_settings(request);
}

static void release(void *work)
{
    struct opening *opening = work;
    search_paths_free(&opening->paths);
    buffer_free(&opening->warnings);
}

void method_open(struct request *request)
{
    struct opening *opening = request_work(request, sizeof *opening, release, &request->error);
    if (opening == NULL) {
        request_fail_noted(request);
    } else if (request_param(request, "ro_bind").size > 0) {
        request_plan(request, 0, find_profile);
        search_paths_resolve(&opening->paths, request, true);
    } else {
        find_profile(request);
    }
}
