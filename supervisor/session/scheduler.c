/*
 * Each limit is a true bound: a request under way counts for all that it may use, and an idle worker, which
 * is frozen and cannot grow, for what it holds, unless it has a job. Trial restores are the one exception.
 *
 * No tenant can starve another. Turns go to the tenant with the fewest requests under way, and a tenant with
 * none is not kept waiting by the server's limit on requests. Memory and sandboxes are shared by all. When
 * either is short, idle sessions are evicted; and when only sessions that cannot be evicted are in the way,
 * the tenant that holds the most loses their workers.
 *
 * No script can starve another. After its first time slice it moves from LANE_BATCH to LANE_LONG, which has
 * turns of its own, one for each core. So loops do not hold up new scripts, and a stream of new ones does not
 * hold up one that needs longer. While it is paused, a script counts as an idle worker does.
 */
#include "supervisor/session/scheduler.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

#include "policy/common/clock.h"
#include "supervisor/grading/cores.h"
#include "supervisor/session/eviction.h"
#include "supervisor/session/tenant_state.h"
#include "supervisor/thread/loop.h"

/* How long another tenant's requests that need no room may keep its sessions from eviction. */
#define MAX_DELAY_SECONDS 2.0
/* A save runs its tenant's code, so slow ones must overlap. Too many would use up each other's time. */
#define MAX_EVICTIONS 16

#define NO_SHORTAGE RESOURCE_COUNT

static struct resources amounts_of(const struct room *room)
{
    bool is_trial = room->lane == LANE_TRIALS;
    return (struct resources){{
        [RESOURCE_TURNS] = !is_trial,
        [RESOURCE_BATCH_TURNS] = room->lane == LANE_BATCH,
        [RESOURCE_LONG_TURNS] = room->lane == LANE_LONG,
        [RESOURCE_WORKERS] = !is_trial,
        [RESOURCE_SANDBOXES] = room->sandboxes,
        [RESOURCE_MEMORY] = room->memory,
        [RESOURCE_TRIALS] = is_trial,
    }};
}

/* A trial counts as its session's, so that no other tenant gives way for it. */
static enum holder holder_of(const struct room *room)
{
    return room->lane == LANE_TRIALS ? HELD_BY_SESSIONS : HELD_BY_REQUESTS;
}

static struct lane *lane_of(const struct reservation *reservation)
{
    return &reservation->request->owner->lanes[reservation->room.lane];
}

static uint64_t running(const struct resources in_use[HOLDER_COUNT])
{
    return in_use[HELD_BY_REQUESTS].of[RESOURCE_TURNS];
}

/* Whether `in_use` would stay within `limit`, of which 0 is none. */
static bool fits(const struct reservation *reservation, enum resource resource,
                 const struct resources in_use[HOLDER_COUNT], uint64_t limit)
{
    /* A request's room takes over what its session's worker holds. */
    const struct session *session = reservation->request->session;
    bool takes_over = session != NULL && reservation->room.lane != LANE_TRIALS;
    uint64_t others = resources_total(in_use, resource) - (takes_over ? session->charged.of[resource] : 0);
    return limit == 0 || others + amounts_of(&reservation->room).of[resource] <= limit;
}

/* Requests cannot be made to give back their sandboxes, so a quarter is left for tenants that have none. */
static bool leaves_sandboxes(const struct reservation *reservation)
{
    const struct service *service = reservation->request->owner->service;
    uint64_t taken = service->in_use[HELD_BY_REQUESTS].of[RESOURCE_SANDBOXES] + reservation->room.sandboxes;
    return service->config->tenant_count == 1 || taken <= service->max_sandboxes - service->max_sandboxes / 4;
}

static bool lane_has_turn(const struct reservation *reservation)
{
    const struct tenant_state *owner = reservation->request->owner;
    return fits(reservation, RESOURCE_BATCH_TURNS, owner->in_use, cores_grade_jobs(owner->service->config)) &&
           fits(reservation, RESOURCE_LONG_TURNS, owner->in_use, cores_available());
}

static bool has_turn(const struct reservation *reservation)
{
    const struct tenant_state *owner = reservation->request->owner;
    const struct service *service = owner->service;
    if (!lane_has_turn(reservation))
        return false;
    return running(owner->in_use) == 0 ||
           (fits(reservation, RESOURCE_TURNS, owner->in_use, owner->tenant->max_running) &&
            fits(reservation, RESOURCE_TURNS, service->in_use, service->config->max_running) &&
            leaves_sandboxes(reservation));
}

static enum resource shared_shortage(const struct reservation *reservation)
{
    const struct service *service = reservation->request->owner->service;
    if (!fits(reservation, RESOURCE_MEMORY, service->in_use, service->config->memory_budget))
        return RESOURCE_MEMORY;
    if (!fits(reservation, RESOURCE_SANDBOXES, service->in_use, service->max_sandboxes))
        return RESOURCE_SANDBOXES;
    return NO_SHORTAGE;
}

static enum resource shortage(const struct reservation *reservation)
{
    const struct tenant_state *owner = reservation->request->owner;
    if (reservation->room.lane == LANE_TRIALS)
        return resources_total(owner->in_use, RESOURCE_TRIALS) == 0 ? NO_SHORTAGE
                                                                    : shared_shortage(reservation);
    if (!has_turn(reservation))
        return RESOURCE_TURNS;
    if (!fits(reservation, RESOURCE_WORKERS, owner->in_use, owner->tenant->max_workers))
        return RESOURCE_WORKERS;
    return shared_shortage(reservation);
}

static void enqueue(struct reservation *reservation)
{
    struct lane *lane = lane_of(reservation);
    struct reservation *next = reservation->room.lane == LANE_LONG ? TAILQ_FIRST(&lane->waiting) : NULL;
    while (next != NULL && next->time_used <= reservation->time_used)
        next = TAILQ_NEXT(next, link);
    if (next != NULL)
        TAILQ_INSERT_BEFORE(next, reservation, link);
    else
        TAILQ_INSERT_TAIL(&lane->waiting, reservation, link);
}

static struct resources charge_of(const struct reservation *reservation)
{
    if (reservation->state == RESERVATION_WAITING && reservation->room.lane == LANE_LONG)
        return (struct resources){
            {[RESOURCE_PAUSED] = 1, [RESOURCE_PAUSED_MEMORY] = reservation->request->session->memory}};
    return reservation->state == RESERVATION_GRANTED ? amounts_of(&reservation->room) : (struct resources){0};
}

static void set_state(struct reservation *reservation, int state)
{
    struct request *request = reservation->request;
    struct tenant_state *owner = request->owner;
    bool is_unrefusable = request_has_trait(request, METHOD_UNREFUSABLE);
    if (reservation->state == RESERVATION_WAITING) {
        TAILQ_REMOVE(&lane_of(reservation)->waiting, reservation, link);
        owner->service->waiting--;
        owner->waiting_unrefusable -= is_unrefusable;
    } else if (state == RESERVATION_WAITING) {
        enqueue(reservation);
        owner->service->waiting++;
        owner->waiting_unrefusable += is_unrefusable;
    }
    reservation->state = state;
    tenant_state_charge(owner, holder_of(&reservation->room), &reservation->charged, charge_of(reservation));
    if (request->session != NULL)
        session_recount(request->session);
}

static void grant(struct reservation *reservation)
{
    struct tenant_state *owner = reservation->request->owner;
    set_state(reservation, RESERVATION_GRANTED);
    owner->last_turn = lane_of(reservation)->last_turn = ++owner->service->turns;
    reservation->granted(reservation);
}

static void reserve(struct reservation *reservation, struct request *request,
                    void (*granted)(struct reservation *reservation))
{
    struct service *service = request->owner->service;
    assert(reservation->state == RESERVATION_NONE);
    reservation->request = request;
    reservation->granted = granted;
    reservation->first_review = service->reviews + 1;
    if (service->waiting == 0 && shortage(reservation) == NO_SHORTAGE) {
        grant(reservation);
        return;
    }
    set_state(reservation, RESERVATION_WAITING);
    service_wake(service);
}

static void admitted(struct reservation *reservation)
{
    struct request *request = reservation->request;
    bool has_waited = request->owner->service->reviews > reservation->first_review;
    if (has_waited && request_caller_has_left(request))
        request->is_cancelled = true;
    request_continue(request);
}

static void stop_waiting(struct request *request)
{
    scheduler_release(&request->reservation);
    request_continue(request);
}

void scheduler_admit(struct request *request)
{
    struct room *room = &request->reservation.room;
    uint64_t budget = request->owner->service->config->memory_budget;
    if (room->sandboxes == 0)
        *room = (struct room){.sandboxes = 1, .memory = request->session->settings.limits.memory};
    if (budget != 0 && room->memory > budget) {
        request_refuse(request, ERROR_LIMIT,
                       "this needs up to %" PRIu64 " MiB, and the server's whole memory budget is %" PRIu64
                       " MiB; lower the memory limit",
                       room->memory / MIB, budget / MIB);
        return;
    }
    request->on_cancel = stop_waiting;
    reserve(&request->reservation, request, admitted);
}

void scheduler_admit_trial(struct reservation *reservation, struct request *request, uint64_t memory,
                           void (*granted)(struct reservation *reservation))
{
    reservation->room = (struct room){.lane = LANE_TRIALS, .sandboxes = 1, .memory = memory};
    reserve(reservation, request, granted);
}

bool scheduler_wants_turn(const struct reservation *reservation)
{
    const struct lane *lanes = reservation->request->owner->lanes;
    const struct reservation *paused = TAILQ_FIRST(&lanes[LANE_LONG].waiting);
    const struct reservation *unstarted = TAILQ_FIRST(&lanes[LANE_BATCH].waiting);
    /* One that waits although its lane has a turn is short of what the lanes share, such as memory. */
    return reservation->room.lane == LANE_BATCH ||
           (paused != NULL && paused->time_used < reservation->time_used) ||
           (unstarted != NULL && lane_has_turn(unstarted));
}

/* Paused scripts cannot be evicted, and there may be no memory budget, so they have bounds of their own. */
static bool may_stay_paused(const struct tenant_state *owner, uint64_t memory)
{
    const struct service *service = owner->service;
    return resources_total(service->in_use, RESOURCE_PAUSED) < service->max_sandboxes / 2 &&
           resources_total(owner->in_use, RESOURCE_PAUSED_MEMORY) + memory <=
               cores_available() * owner->tenant->profile->limits.memory;
}

void scheduler_yield(struct reservation *reservation, uint64_t memory,
                     void (*granted)(struct reservation *reservation))
{
    struct request *request = reservation->request;
    assert(reservation->state == RESERVATION_GRANTED);
    if (!may_stay_paused(request->owner, memory)) {
        granted(reservation);
        return;
    }
    /* No more than it had room for, so that the last script to be paused always fits again. */
    request->session->memory = memory < reservation->room.memory ? memory : reservation->room.memory;
    reservation->room.lane = LANE_LONG;
    reservation->granted = granted;
    set_state(reservation, RESERVATION_WAITING);
    service_wake(request->owner->service);
}

double scheduler_core_share(const struct service *service)
{
    uint64_t turns = resources_total(service->in_use, RESOURCE_BATCH_TURNS) +
                     resources_total(service->in_use, RESOURCE_LONG_TURNS);
    return cores_available() / fmax((double)turns, cores_available());
}

void scheduler_release(struct reservation *reservation)
{
    if (reservation->state != RESERVATION_NONE) {
        set_state(reservation, RESERVATION_NONE);
        service_wake(reservation->request->owner->service);
    }
    *reservation = (struct reservation){0};
}

/* Any request makes a session fit for eviction again. If that were enough, a tenant could keep others waiting
 * on saves that fail. So a session gets one try for each request that waits. */
static bool has_had_its_try(const struct session *session)
{
    const struct service *service = session->owner->service;
    if (session->eviction_failed_at > session->used_at)
        return true;
    if (!session_may_have_changes(session))
        return false;
    const struct tenant_state *owner;
    TAILQ_FOREACH (owner, &service->tenants, link) {
        for (enum lane_id lane = 0; lane < LANE_TRIALS; lane++) {
            const struct reservation *first = TAILQ_FIRST(&owner->lanes[lane].waiting);
            if (first != NULL && first->request->received < session->eviction_failed_at)
                return true;
        }
    }
    return false;
}

/* Evicts the least recently used worker: one of this tenant's, unless that is NULL. Those with jobs go last.
 */
static bool evict_one(struct service *service, const struct tenant_state *owner)
{
    struct session *session, *with_jobs = NULL;
    TAILQ_FOREACH (session, &service->idle, idle_link) {
        if (session->worker == NULL || session->settings.temporary ||
            (owner != NULL && session->owner != owner) || has_had_its_try(session))
            continue;
        if (session->jobs.running == 0)
            return eviction_start(session);
        with_jobs = with_jobs != NULL ? with_jobs : session;
    }
    return with_jobs != NULL && eviction_start(with_jobs);
}

/* Whether a request that is not waiting here will, when it ends, free a worker or leave one to evict. */
static bool will_free_room(struct service *service, const struct tenant_state *owner)
{
    const struct resources *in_use = owner != NULL ? owner->in_use : service->in_use;
    if (running(in_use) > 0 || resources_total(in_use, RESOURCE_TRIALS) > 0)
        return true;
    struct request *request;
    TAILQ_FOREACH (request, &service->requests, link) {
        const struct session *session = request->session;
        if ((owner == NULL || request->owner == owner) && session != NULL && session->worker != NULL &&
            TAILQ_FIRST(&session->requests) == request && request->reservation.state != RESERVATION_WAITING)
            return true;
    }
    return false;
}

/* A session that waits with its worker alive holds room that only its own turn will free. */
static struct reservation *first_with_worker_that_fits(struct tenant_state *owner, enum lane_id lane)
{
    struct reservation *reservation;
    TAILQ_FOREACH (reservation, &owner->lanes[lane].waiting, link) {
        const struct session *session = reservation->request->session;
        if (session != NULL && session->worker != NULL && shortage(reservation) == NO_SHORTAGE)
            return reservation;
    }
    return NULL;
}

/* So does a paused script. */
static bool resume_one(struct service *service)
{
    struct tenant_state *owner;
    TAILQ_FOREACH (owner, &service->tenants, link) {
        struct reservation *paused = first_with_worker_that_fits(owner, LANE_LONG);
        if (paused != NULL) {
            grant(paused);
            return true;
        }
    }
    return false;
}

/* First what loses nothing, then the largest, so that the fewest sessions go. */
static struct session *cheaper_to_end(struct session *best, struct session *session,
                                      const struct tenant_state *owner)
{
    if (session == NULL || session->owner != owner || session->charged.of[RESOURCE_WORKERS] == 0 ||
        !session_is_idle(session))
        return best;
    if (best == NULL || session_may_have_changes(best) != session_may_have_changes(session))
        return best == NULL || session_may_have_changes(best) ? session : best;
    return session->memory > best->memory ? session : best;
}

/* Ends one frozen worker of the tenant that holds the most of `resource`, if that is not `needy`. */
static bool reclaim_one(const struct tenant_state *needy, enum resource resource)
{
    struct service *service = needy->service;
    const struct tenant_state *richest = needy;
    struct tenant_state *owner;
    TAILQ_FOREACH (owner, &service->tenants, link)
        if (owner->in_use[HELD_BY_SESSIONS].of[resource] > richest->in_use[HELD_BY_SESSIONS].of[resource])
            richest = owner;
    if (richest == needy)
        return false;

    struct session *victim = NULL;
    struct session *session;
    struct request *request;
    TAILQ_FOREACH (session, &service->idle, idle_link)
        victim = cheaper_to_end(victim, session, richest);
    TAILQ_FOREACH (request, &service->requests, link)
        victim = cheaper_to_end(victim, request->session, richest);
    if (victim == NULL)
        return false;
    struct error cause;
    error_set(&cause, ERROR_LIMIT,
              "the worker was ended for another tenant, since this one held the most of %s",
              resource == RESOURCE_MEMORY ? "the memory budget" : "the server's open files");
    session_lose_worker(victim, "between requests", &cause);
    return true;
}

/* For the rest of this review, it holds up only its own lane. */
static void pass_over(const struct reservation *reservation)
{
    lane_of(reservation)->stuck_in_review = reservation->request->owner->service->reviews;
}

static void give_up(struct reservation *reservation, enum resource lacking)
{
    struct request *request = reservation->request;
    if (request_has_trait(request, METHOD_UNREFUSABLE)) {
        pass_over(reservation);
        return;
    }
    scheduler_release(reservation);
    request_refuse(request, ERROR_OVERLOADED,
                   "there is no room for another worker (%s), and no session can be evicted; close some, or "
                   "try again later",
                   lacking == RESOURCE_SANDBOXES ? "the server's limit on open files"
                                                 : "max_workers or the memory budget");
}

/* Whether the sessions that are being evicted or closed hold enough of a shared resource. */
static bool is_enough_leaving(const struct reservation *reservation, enum resource lacking)
{
    const struct service *service = reservation->request->owner->service;
    uint64_t limit = lacking == RESOURCE_MEMORY ? service->config->memory_budget : service->max_sandboxes;
    const struct request *request;
    TAILQ_FOREACH (request, &service->requests, link)
        if (request_has_trait(request, METHOD_FREES) && request->session != NULL &&
            TAILQ_FIRST(&request->session->requests) == request)
            limit += request->session->charged.of[lacking];
    return fits(reservation, lacking, service->in_use, limit);
}

/* False if room is on its way. Otherwise something has changed, and the review goes on. */
static bool make_shared_room(struct reservation *reservation, enum resource lacking)
{
    struct tenant_state *owner = reservation->request->owner;
    struct service *service = owner->service;
    if (service->evictions >= MAX_EVICTIONS ||
        (service->evictions > 0 && is_enough_leaving(reservation, lacking)))
        return false;
    if (evict_one(service, NULL))
        return true;
    if (service->evictions > 0)
        return false;
    if (running(service->in_use) == 0 && resume_one(service))
        return true;
    if (will_free_room(service, NULL)) {
        double left = reservation->request->received + MAX_DELAY_SECONDS - clock_now();
        if (running(service->in_use) > 0 || (left > 0 && loop_set_timer(service->dispatch, left)))
            return false;
        if (!reclaim_one(owner, lacking))
            pass_over(reservation);
        return true;
    }
    struct reservation *other = first_with_worker_that_fits(owner, LANE_SESSIONS);
    if (other != NULL)
        grant(other);
    else if (!reclaim_one(owner, lacking))
        give_up(reservation, lacking);
    return true;
}

static bool goes_before(const struct reservation *a, const struct reservation *b)
{
    const struct tenant_state *left = a->request->owner;
    const struct tenant_state *right = b->request->owner;
    if (left == right)
        return lane_of(a)->last_turn < lane_of(b)->last_turn;
    return running(left->in_use) != running(right->in_use) ? running(left->in_use) < running(right->in_use)
                                                           : left->last_turn < right->last_turn;
}

/* Looks at the first of a lane, and makes it `*best` if it is next in line. True if anything has changed. */
static bool review_lane(struct service *service, struct lane *lane, struct reservation **best)
{
    struct reservation *first = TAILQ_FIRST(&lane->waiting);
    if (first == NULL || lane->stuck_in_review == service->reviews)
        return false;
    enum resource lacking = shortage(first);
    if (first->room.lane == LANE_TRIALS) {
        if (lacking == NO_SHORTAGE)
            grant(first);
        return lacking == NO_SHORTAGE;
    }
    if (lacking == RESOURCE_WORKERS) {
        struct tenant_state *owner = first->request->owner;
        if (owner->evictions > 0 || evict_one(service, owner) || will_free_room(service, owner) ||
            resources_total(owner->in_use, RESOURCE_PAUSED) > 0)
            return false;
        struct reservation *other = first_with_worker_that_fits(owner, LANE_SESSIONS);
        if (other == NULL) {
            give_up(first, lacking);
            return true;
        }
        first = other;
    }
    if (lacking != RESOURCE_TURNS && (*best == NULL || goes_before(first, *best)))
        *best = first;
    return false;
}

static bool review_once(struct service *service)
{
    struct reservation *best = NULL;
    struct tenant_state *owner;
    TAILQ_FOREACH (owner, &service->tenants, link)
        for (enum lane_id lane = 0; lane < LANE_COUNT; lane++)
            if (review_lane(service, &owner->lanes[lane], &best))
                return true;
    if (best == NULL)
        return false;
    enum resource lacking = shortage(best);
    if (lacking != NO_SHORTAGE)
        return make_shared_room(best, lacking);
    grant(best);
    return true;
}

void scheduler_review(struct service *service)
{
    service->reviews++;
    while (service->waiting > 0 && review_once(service))
        continue;
}
