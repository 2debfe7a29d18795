#include "supervisor/session/lease.h"

#include "policy/common/clock.h"
#include "supervisor/session/network.h"

/* Writes the claim's settings unless they equal `stored`. A lower `generations` takes effect at once. */
static bool write_settings(const struct claim *claim, struct store *store, struct bytes stored,
                           struct error *error)
{
    AUTO_BUFFER struct buffer packed = {0};
    uint64_t keep = claim->settings.keeps_history ? 0 : claim->settings.limits.generations;
    return settings_pack(&packed, &claim->settings, error) &&
           (bytes_equal(buffer_bytes(&packed), stored) ||
            store_configure(store, claim->lease, buffer_bytes(&packed), keep, error));
}

/* An import, never opened, follows the profile. Another supervisor must know how long its history is. */
static bool write_history_length(const struct claim *claim, struct store *store, struct error *error)
{
    AUTO_BUFFER struct buffer packed = {0};
    struct wire_map map = wire_begin_map(&packed);
    struct wire_map limits = wire_begin_map(wire_add_key(&map, "limits"));
    wire_add_int(&limits, "generations", (int64_t)claim->settings.limits.generations);
    return packed.failed ? error_no_memory(error)
                         : store_configure(store, claim->lease, buffer_bytes(&packed), 0, error);
}

/* Damaged settings may have held a list, which must not give way to the profile's unasked. */
static bool check_mending(const struct request *request, struct error *error)
{
    return request->claim.settings.narrowing.is_given ||
           !profile_has_network(request->claim.settings.profile) ||
           error_set(error, ERROR_STORE_DAMAGED,
                     "the session's stored settings are damaged; `open` it with allow_hosts to replace them");
}

/* The claim's limits were judged by its profile, so that must be the one that stays. */
static bool check_profile(struct request *request, struct error *error)
{
    struct settings *settings = &request->claim.settings;
    const char *judged_by = settings->profile->name;
    return settings_follow(settings, request->owner->tenant, error) &&
           (strcmp(settings->profile->name, judged_by) == 0 ||
            error_set(error, ERROR_SESSION_BUSY, "the session's profile has just changed; try again"));
}

static bool write_ttl(const struct claim *claim, struct store *store, double stored, struct error *error)
{
    return claim->settings.ttl == stored || store_set_ttl(store, claim->lease, claim->settings.ttl, error);
}

/* Works out the settings of a session that has just been acquired, and stores them if they are new. */
static bool settle_settings(struct request *request, struct store *store,
                            const struct store_session *acquired, struct error *error)
{
    struct bytes stored = buffer_bytes(&acquired->settings);
    struct claim *claim = &request->claim;
    struct settings before;
    bool is_sound = settings_unpack(&before, stored, request->owner->tenant, error);
    before.ttl = acquired->ttl;
    if (claim->has_settings && (is_sound || error->code == ERROR_STORE_DAMAGED)) {
        /* So `open` mends settings that are damaged. */
        if (is_sound && !acquired->has_lost_settings)
            settings_carry_over(&claim->settings, &before);
        else if (!check_mending(request, error))
            return false;
        return check_profile(request, error) && write_settings(claim, store, stored, error) &&
               write_ttl(claim, store, acquired->ttl, error);
    }
    claim->settings = before;
    if (stored.size > 0 || before.limits.generations <= limits_default.generations)
        return is_sound;
    return write_history_length(claim, store, error);
}

bool lease_note_use(const struct request *request, const char *name, struct store *store, struct error *error)
{
    const struct tenant_state *owner = request->owner;
    return store_touch(store, (struct store_name){owner->tenant->name, name},
                       owner->service->config->session_ttl > 0, error);
}

bool lease_read_newest(struct request *request, struct store *store, struct error *error)
{
    return store_read_generation(store, session_store_name(request->session), STORE_NEWEST, &request->stored,
                                 error);
}

bool lease_read_settings(const struct request *request, struct store *store, struct settings *settings,
                         struct error *error)
{
    AUTO_BUFFER struct buffer stored = {0};
    return store_read_settings(store, request->stored.session_id, &stored, error) &&
           settings_unpack(settings, buffer_bytes(&stored), request->owner->tenant, error);
}

static void adopt_stored(struct request *request)
{
    struct store_generation *stored = &request->stored;
    session_adopt(request->session, &(struct manifest){.generation = stored->number,
                                                       .chunks = stored->chunks,
                                                       .size = stored->size,
                                                       .hash_seed = stored->hash_seed});
    stored->chunks = (struct store_chunks){0};
    store_generation_free(stored);
}

static bool acquire(struct request *request, struct store *store, struct error *error)
{
    struct claim *claim = &request->claim;
    const struct tenant *tenant = request->owner->tenant;
    AUTO_BUFFER struct buffer settings = {0};
    if (claim->has_settings && !settings_pack(&settings, &claim->settings, error))
        return false;

    struct store_claim asked = {.name = session_store_name(request->session),
                                .creation = claim->creation,
                                .settings = buffer_bytes(&settings),
                                .max_sessions = tenant->max_sessions,
                                .max_storage = tenant->max_storage};
    struct store_session acquired = {0};
    if (!store_acquire(store, &asked, &acquired, error))
        return false;
    claim->lease = acquired.lease;
    claim->created = acquired.created;
    request->stored.hash_seed = request->owner->hash_seed;
    bool is_settled = settle_settings(request, store, &acquired, error);
    buffer_free(&acquired.settings);
    if (is_settled && (acquired.created || lease_read_newest(request, store, error)))
        return true;
    store_release(store, acquired.lease);
    return false;
}

static void acquired(struct request *request)
{
    struct session *session = request->session;
    const struct claim *claim = &request->claim;
    session->lease = claim->lease;
    session->settings = claim->settings;
    session->used_at = clock_now();
    adopt_stored(request);
    bool is_provisional = claim->created && claim->creation == STORE_CREATE_ON_COMMIT;
    session_apply(session, is_provisional ? EVENT_LEASE_FOR_IMPORT : EVENT_LEASE);
    request_continue(request);
}

void lease_acquire(struct request *request)
{
    if (request->owner->service->store == NULL)
        request_refuse(request, ERROR_UNKNOWN_SESSION,
                       "there is no temporary session called '%s', and no store", request->session->name);
    else if (!session_prepare_release(request->session, &request->error))
        request_fail_noted(request);
    else
        request_store(request, acquire, acquired);
}

static bool configure(struct request *request, struct store *store, struct error *error)
{
    return write_settings(&request->claim, store, BYTES_NONE, error) &&
           write_ttl(&request->claim, store, request->session->settings.ttl, error);
}

static void configured(struct request *request)
{
    network_narrow(request->session, &request->claim.settings.narrowing);
    request->session->settings = request->claim.settings;
    request_continue(request);
}

void lease_configure(struct request *request)
{
    request->claim.lease = request->session->lease;
    request_store(request, configure, configured);
}

static bool shorten_history(struct request *request, struct store *store, struct error *error)
{
    struct claim shorter = {.settings = request->session->settings, .lease = request->session->lease};
    shorter.settings.limits.generations = request->claim.settings.limits.generations;
    shorter.settings.keeps_history = false;
    return write_settings(&shorter, store, BYTES_NONE, error);
}

static void shortened(struct request *request)
{
    request->session->settings.limits.generations = request->claim.settings.limits.generations;
    request_continue(request);
}

void lease_shorten_history(struct request *request)
{
    request_store(request, shorten_history, shortened);
}

static bool reload(struct request *request, struct store *store, struct error *error)
{
    (void)error;
    request->has_failed = !lease_read_newest(request, store, &request->error);
    return true;
}

static void reloaded(struct request *request)
{
    if (request->has_failed) {
        /* A session whose newest generation is unknown must not be used. */
        session_release(request->session);
        request_fail_noted(request);
        return;
    }
    adopt_stored(request);
    request_continue(request);
}

void lease_reload(struct request *request)
{
    request_store(request, reload, reloaded);
}

static bool do_nothing(struct request *request, struct store *store, struct error *error)
{
    (void)request, (void)store, (void)error;
    return true;
}

void lease_release(struct request *request)
{
    struct session *session = request->session;
    bool has_lease = session_is_held(session) && !session->settings.temporary;
    if (session->settings.temporary)
        session_discard(session);
    session_release(session);
    /* A tenant's jobs run in order, so this one ends after the release. */
    if (has_lease)
        request_store(request, do_nothing, request_continue);
    else
        request_continue(request);
}

static bool erase(struct request *request, struct store *store, struct error *error)
{
    return store_delete(store, request->session->lease, error);
}

static void erased(struct request *request)
{
    session_forget(request->session);
    request_continue(request);
}

void lease_erase(struct request *request)
{
    if (request->session->settings.temporary)
        erased(request);
    else
        request_store(request, erase, erased);
}
