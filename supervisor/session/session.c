#include "supervisor/session/session.h"

#include <assert.h>
#include <inttypes.h>
#include <time.h>

#include "policy/common/clock.h"
#include "supervisor/session/bases.h"
#include "supervisor/session/environments.h"
#include "supervisor/session/images.h"
#include "supervisor/session/job_list.h"
#include "supervisor/session/network.h"
#include "supervisor/session/pending_generation.h"
#include "supervisor/session/tenant_state.h"

enum state_trait {
    HELD = 1,
    HAS_WORKER = 2,
    HAS_CHANGES = 4,
    THAWED = 8,
    SERVING = 16, /* it cannot outlast the request */
    UNTOLD = 32,
    MID_RUN = 64,
};

/* An event that a row does not name cannot happen in that state. */
static const struct {
    unsigned traits;
    enum session_state after[EVENT_COUNT];
} states[SESSION_STATE_END] = {
    /* clang-format off */
    [SESSION_STORED] = {0, {
        [EVENT_LEASE]            = SESSION_LEASED,
        [EVENT_LEASE_FOR_IMPORT] = SESSION_PROVISIONAL}},
    [SESSION_PROVISIONAL] = {HELD, {
        [EVENT_DISCARD]          = SESSION_LEASED,
        [EVENT_RELEASE]          = SESSION_STORED,
        [EVENT_LEASE_LOST]       = SESSION_STORED}},
    [SESSION_LEASED] = {HELD, {
        [EVENT_START]            = SESSION_RESTORING,
        [EVENT_COMMIT]           = SESSION_LEASED,
        [EVENT_COMMIT_FAILED]    = SESSION_LEASED,
        [EVENT_DISCARD]          = SESSION_LEASED,
        [EVENT_RELEASE]          = SESSION_STORED,
        [EVENT_LEASE_LOST]       = SESSION_STORED}},
    [SESSION_RESTORING] = {HELD | HAS_WORKER | THAWED | SERVING, {
        [EVENT_RESTORED]         = SESSION_IDLE_SAVED,
        [EVENT_WORKER_ENDED]     = SESSION_LEASED}},
    /* `snapshot` commits even when nothing has changed. Then nothing is at stake if the commit fails. */
    [SESSION_IDLE_SAVED] = {HELD | HAS_WORKER, {
        [EVENT_BEGIN]            = SESSION_RUNNING_SAVED,
        [EVENT_COMMIT]           = SESSION_IDLE_SAVED,
        [EVENT_COMMIT_FAILED]    = SESSION_IDLE_SAVED,
        [EVENT_WORKER_ENDED]     = SESSION_LEASED,
        [EVENT_DISCARD]          = SESSION_LEASED,
        [EVENT_RELEASE]          = SESSION_STORED,
        [EVENT_LEASE_LOST]       = SESSION_STORED}},
    [SESSION_IDLE_UNSAVED] = {HELD | HAS_WORKER | HAS_CHANGES, {
        [EVENT_BEGIN]            = SESSION_RUNNING_UNSAVED,
        [EVENT_WORKER_ENDED]     = SESSION_ROLLED_BACK,
        [EVENT_DISCARD]          = SESSION_LEASED,
        [EVENT_LEASE_LOST]       = SESSION_DISOWNED}},
    [SESSION_RUNNING_SAVED] = {HELD | HAS_WORKER | THAWED | SERVING, {
        [EVENT_CHANGE]           = SESSION_RUNNING_UNSAVED,
        [EVENT_END]              = SESSION_IDLE_SAVED,
        [EVENT_SNAPSHOT]         = SESSION_IDLE_SAVED,
        [EVENT_WORKER_ENDED]     = SESSION_LEASED}},
    [SESSION_RUNNING_UNSAVED] = {HELD | HAS_WORKER | HAS_CHANGES | THAWED | SERVING, {
        [EVENT_CHANGE]           = SESSION_RUNNING_UNSAVED,
        [EVENT_END]              = SESSION_IDLE_UNSAVED,
        [EVENT_SNAPSHOT]         = SESSION_COMMITTING,
        [EVENT_BLOCK]            = SESSION_BLOCKED,
        [EVENT_WORKER_ENDED]     = SESSION_ROLLED_BACK}},
    [SESSION_BLOCKED] = {HELD | HAS_WORKER | HAS_CHANGES | MID_RUN, {
        [EVENT_BEGIN]            = SESSION_RESUMING,
        [EVENT_WORKER_ENDED]     = SESSION_ROLLED_BACK,
        [EVENT_DISCARD]          = SESSION_LEASED,
        [EVENT_LEASE_LOST]       = SESSION_DISOWNED}},
    [SESSION_RESUMING] = {HELD | HAS_WORKER | HAS_CHANGES | MID_RUN | THAWED | SERVING, {
        [EVENT_CHANGE]           = SESSION_RUNNING_UNSAVED,
        [EVENT_END]              = SESSION_BLOCKED,
        [EVENT_WORKER_ENDED]     = SESSION_ROLLED_BACK}},
    [SESSION_COMMITTING] = {HELD | HAS_WORKER | HAS_CHANGES | SERVING, {
        [EVENT_COMMIT]           = SESSION_IDLE_SAVED,
        [EVENT_COMMIT_FAILED]    = SESSION_IDLE_UNSAVED,
        [EVENT_WORKER_ENDED]     = SESSION_ROLLED_BACK}},
    /* A commit that outlives its worker leaves nothing to tell. */
    [SESSION_ROLLED_BACK] = {HELD | UNTOLD, {
        [EVENT_COMMIT]           = SESSION_LEASED,
        [EVENT_COMMIT_FAILED]    = SESSION_ROLLED_BACK,
        [EVENT_TOLD]             = SESSION_LEASED,
        [EVENT_DISCARD]          = SESSION_LEASED,
        [EVENT_LEASE_LOST]       = SESSION_DISOWNED}},
    /* `delete` takes the lease again without being told. */
    [SESSION_DISOWNED] = {UNTOLD, {
        [EVENT_LEASE]            = SESSION_ROLLED_BACK,
        [EVENT_TOLD]             = SESSION_STORED,
        [EVENT_DISCARD]          = SESSION_STORED}},
    /* clang-format on */
};

struct lease_release {
    struct store_job job;
    struct store_lease lease;
};

static bool is(const struct session *session, enum state_trait trait)
{
    return (states[session->state].traits & trait) != 0;
}

bool session_is_held(const struct session *session)
{
    return is(session, HELD);
}

bool session_has_changes(const struct session *session)
{
    return is(session, HAS_CHANGES);
}

bool session_may_have_changes(const struct session *session)
{
    return is(session, HAS_CHANGES) || session->jobs.has_run_since_save;
}

bool session_is_rolled_back(const struct session *session)
{
    return is(session, UNTOLD);
}

bool session_is_blocked(const struct session *session)
{
    return is(session, MID_RUN);
}

bool session_is_idle(const struct session *session)
{
    return is(session, HAS_WORKER) && !is(session, SERVING);
}

/* Numbered as in session.h. */
static void assert_invariants(const struct session *session)
{
    const struct request *first = TAILQ_FIRST(&session->requests);
    bool is_temporary = session->settings.temporary;
    /* 1 */ assert(is(session, HAS_WORKER) == (session->worker != NULL));
    /* 2 */ assert(!is(session, SERVING) || first != NULL);
    /* 3 */ assert(!is(session, THAWED) || request_has_room(first) || request_has_trait(first, METHOD_FREES));
    /* 4 */ assert(!is(session, HELD) || is_temporary || session->release != NULL);
    /* 5 */ assert(!is_temporary || (session->manifest.chunks.count == 0 && session->import == NULL &&
                                     session->state != SESSION_COMMITTING));
    /* 6 */ assert(session->import == NULL || (is(session, HELD) && !is(session, SERVING)));
    /* 7 */ assert(is(session, HAS_WORKER) || (session->memory == 0 && session->manifest.sizes == NULL));
    /* 8 */ assert(session->state != SESSION_RESUMING || request_has_trait(first, METHOD_RESUMES));
}

void session_apply(struct session *session, enum session_event event)
{
    enum session_state next = states[session->state].after[event];
    assert(next != 0);
    session->state = next;
    assert_invariants(session);
    session_recount(session);
}

void session_recount(struct session *session)
{
    /* A request's room includes its session's worker. */
    const struct request *first = TAILQ_FIRST(&session->requests);
    bool has_own_worker = session->worker != NULL && (first == NULL || !request_has_room(first));
    /* One that runs on between requests can grow up to its limit. */
    uint64_t memory = session->jobs.running > 0 ? session->settings.limits.memory : session->memory;
    struct resources held = {{
        [RESOURCE_WORKERS] = has_own_worker,
        [RESOURCE_SANDBOXES] = has_own_worker,
        [RESOURCE_MEMORY] = has_own_worker ? memory + job_list_memory(session) : 0,
        [RESOURCE_TEMPORARIES] = session->settings.temporary,
        [RESOURCE_IMPORTS] = session->import != NULL,
    }};
    tenant_state_charge(session->owner, HELD_BY_SESSIONS, &session->charged, held);
}

bool session_prepare_release(struct session *session, struct error *error)
{
    if (session->release == NULL)
        session->release = malloc(sizeof *session->release);
    return session->release != NULL || error_no_memory(error);
}

void session_adopt(struct session *session, struct manifest *manifest)
{
    manifest_free(&session->manifest);
    session->manifest = *manifest;
    *manifest = (struct manifest){0};
    session->imaging.rollbacks = 0;
    if (session->worker == NULL)
        manifest_forget_sizes(&session->manifest);
}

void session_hold_temporary(struct session *session, const struct settings *settings)
{
    network_narrow(session, &settings->narrowing);
    session->settings = *settings;
    session->manifest.hash_seed = session->owner->hash_seed;
    if (is(session, HELD))
        return;
    session->created = (double)time(NULL);
    session_apply(session, EVENT_LEASE);
}

static void free_worker(struct session *session, const char *cause)
{
    monitor_free(take_pointer(&session->worker));
    network_leave(session);
    job_list_end_all(session, cause);
    manifest_forget_sizes(&session->manifest);
    session->memory = 0;
    session->is_outdated = false;
    session->restore_cost = (struct restore_cost){0};
    images_release_mapped(session);
    bases_release(take_pointer(&session->base));
    session->imaging.base_serial = session->imaging.mapped_size = 0;
}

void session_lose_worker(struct session *session, const char *when, const struct error *cause)
{
    if (is(session, HAS_CHANGES))
        error_set(&session->rollback, ERROR_WORKER_FAILED,
                  "%s, %s; the session is back at generation %" PRId64
                  ", and this request was not carried out",
                  when, cause->message, session->manifest.generation);
    session->imaging.goes_back = true;
    session->imaging.rollbacks++;
    struct error ending = *cause;
    error_prefix(&ending, "its session was rolled back");
    free_worker(session, ending.message);
    session_apply(session, EVENT_WORKER_ENDED);
}

void session_end_worker(struct session *session)
{
    assert(!is(session, HAS_CHANGES));
    if (session->worker == NULL)
        return;
    free_worker(session, "its session was given a new worker");
    session_apply(session, EVENT_WORKER_ENDED);
}

void session_discard(struct session *session)
{
    session->report.dropped_changes |= is(session, HAS_CHANGES) || is(session, UNTOLD);
    buffer_free(&session->report.reply);
    free_worker(session, "its session was rewound or replaced");
    session_apply(session, EVENT_DISCARD);
}

void session_drop_import(struct session *session)
{
    if (session->state == SESSION_PROVISIONAL)
        session_release(session);
    pending_generation_free(take_pointer(&session->import));
    session_recount(session);
}

static bool run_release(struct store_job *job, struct store *store, struct error *error)
{
    (void)error;
    store_release(store, CONTAINER_OF(job, struct lease_release, job)->lease);
    return true;
}

static void release_done(struct store_job *job, const struct error *error)
{
    (void)error;
    free(CONTAINER_OF(job, struct lease_release, job));
}

static void let_go(struct session *session, bool has_lease, enum session_event event)
{
    struct service *service = session->owner->service;
    free_worker(session, "its session was closed");
    if (session->settings.temporary)
        environments_forget(session);
    network_forget(session, has_lease);
    job_list_free(session);
    buffer_free(&session->report.ended_jobs);
    pending_generation_free(take_pointer(&session->import));
    if (has_lease) {
        struct lease_release *release = take_pointer(&session->release);
        *release = (struct lease_release){
            .job = {.run = run_release, .done = release_done, .tenant = session->owner},
            .lease = session->lease};
        release->lease.unused_for = clock_now() - session->used_at;
        store_queue_submit(service->store, &release->job);
    }
    tenant_state_release_pool(session->owner, take_pointer(&session->pool));
    manifest_free(&session->manifest);
    buffer_free(&session->report.reply);
    session->report = (struct restore_report){0};
    session->imaging = (struct imaging){0};
    session->settings = (struct settings){.profile = session->owner->tenant->profile};
    session_apply(session, event);
}

static bool has_lease(const struct session *session)
{
    return is(session, HELD) && !session->settings.temporary;
}

void session_release(struct session *session)
{
    if (is(session, HELD))
        let_go(session, has_lease(session), EVENT_RELEASE);
}

void session_forget(struct session *session)
{
    environments_forget(session);
    images_drop_session(session);
    bases_leave(session->owner, session->lease.session_id);
    session_discard(session);
    let_go(session, false, EVENT_RELEASE);
}

void session_lose_lease(struct session *session, const struct error *cause)
{
    if (is(session, HAS_CHANGES) || is(session, UNTOLD)) {
        session->rollback = *cause;
        error_prefix(&session->rollback,
                     "this request was not carried out, because the session lost changes");
    }
    let_go(session, has_lease(session), EVENT_LEASE_LOST);
}
