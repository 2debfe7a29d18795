/*
 * grade: one sample, in workers that belong to no session.
 *
 * A sample that names a session takes its turn in that session's queue, and keeps it to the end: each round
 * restores the snapshot anew, so no later request may prune it. Only the store is read, without the lease.
 */
#include <math.h>

#include "policy/common/clock.h"
#include "supervisor/grading/cores.h"
#include "supervisor/grading/grading.h"
#include "supervisor/methods/methods.h"
#include "supervisor/session/environments.h"
#include "supervisor/session/lease.h"
#include "supervisor/session/scheduler.h"
#include "supervisor/session/snapshot_loader.h"
#include "supervisor/session/tenant_state.h"

#define DEFAULT_CPU 3.0
/* What the tests may use beyond the candidate's limit, for their imports and their own sums. */
#define CHECKER_ALLOWANCE 5.0
/* The wall clock only catches code that sleeps. It allows for this much other work on each core. */
#define SLOWDOWN 5.0
#define MAX_OUTPUT (8 * MIB)
/* Compressed tests are unpacked on the loop and kept while they wait, so a small request must stay cheap. */
#define TENANTS_EXPANSION 16

struct grade_work {
    struct grading grading;
    struct settings session;       /* of the sample's */
    const struct profile *profile; /* of both sides: that session's, or the tenant's first */
    struct shared_pool *pool;      /* for its snapshot's hash seed; or NULL */
    double started;
};

static bool flag(const struct request *request, const char *name)
{
    return wire_bool(request_param(request, name), false);
}

static bool read_options(const struct request *request, struct grading_options *options, struct error *error)
{
    struct bytes compare = request_param(request, "compare");
    struct bytes tolerance = request_param(request, "tolerance");
    *options = (struct grading_options){
        .one_process = flag(request, "one_process"),
        .all_tests = flag(request, "all_tests"),
        .details = flag(request, "details"),
        .strict = flag(request, "strict"),
        .extract = flag(request, "extract"),
        .by_tokens = bytes_is(wire_text(compare), "tokens") || tolerance.size > 0,
        .by_lines = bytes_is(wire_text(compare), "lines"),
        .tolerance = wire_number(tolerance, -1),
    };
    if (compare.size > 0 && !bytes_is(wire_text(compare), "lines") && !bytes_is(wire_text(compare), "tokens"))
        return error_set(error, ERROR_BAD_PARAMS, "'compare' must be \"lines\" or \"tokens\"");
    return tolerance.size == 0 || (isfinite(options->tolerance) && options->tolerance >= 0) ||
           error_set(error, ERROR_BAD_PARAMS, "'tolerance' must be a number, 0 or more");
}

/* `usual` are the candidate's limits, but for those that the request names. */
static bool choose_limits(const struct request *request, struct grading *grading, const struct limits *usual,
                          struct error *error)
{
    const struct tenant_state *owner = request->owner;
    const struct grade_work *work = request->work;
    const struct limits *profile = &work->profile->limits;
    struct limits asked = *profile;
    struct bytes timeout = request_param(request, "timeout");
    struct bytes memory = request_param(request, "memory");
    if ((timeout.size > 0 &&
         !limits_set(&asked, bytes_of_string("timeout"), wire_number(timeout, NAN), error)) ||
        (memory.size > 0 && !limits_set(&asked, bytes_of_string("memory"), wire_number(memory, NAN), error)))
        return false;
    if (timeout.size > 0)
        asked.cpu = asked.timeout;
    if (!tenant_state_check_limits(owner, work->profile, &asked, error))
        return false;

    struct limits *candidate = &grading->candidate.limits;
    struct limits *checker = &grading->checker.limits;
    *candidate = *usual;
    *checker = *profile;
    if (memory.size > 0)
        candidate->memory = asked.memory;
    if (asked.memory > checker->memory)
        checker->memory = asked.memory;
    candidate->cpu =
        wire_number(problem_get(&grading->problem, "timeout"), timeout.size > 0 ? asked.cpu : DEFAULT_CPU);
    checker->cpu = candidate->cpu + CHECKER_ALLOWANCE;
    grading->ceiling = owner->tenant->is_operator ? NULL : profile;
    candidate->output = grading->ceiling != NULL ? profile->output : MAX_OUTPUT;
    grading->slowdown = SLOWDOWN * ceil((double)cores_grade_jobs(owner->service->config) / cores_available());
    return true;
}

static struct monitor *start_worker(void *context, const struct sandbox_spec *spec, struct error *error)
{
    const struct request *request = context;
    const struct grade_work *work = request->work;
    if (spec->use == USE_CHECKER || work->pool == NULL)
        return tenant_state_start_throwaway(request->owner, work->profile, spec, error);
    struct sandbox_spec fork = *spec;
    fork.data_paths = small_value_bytes(&work->session.data_paths);
    struct monitor *worker =
        monitor_start(request->owner->service->loop, work->pool->pool, &fork, NULL, NULL, error);
    if (worker != NULL && !environments_give(request->session, &work->session, worker, error))
        monitor_free(take_pointer(&worker));
    return worker;
}

static void restore(void *context, struct monitor *worker, grading_restored *restored, void *grading)
{
    const struct request *request = context;
    if (request->stored.chunks.count == 0)
        restored(grading, &(struct outcome){.kind = OUTCOME_REPLIED}, NULL);
    else
        snapshot_loader_start(request, worker, LOAD_RESTORE, request->stored.chunks, restored, grading);
}

static void graded(void *context, const struct error *fault)
{
    struct request *request = context;
    struct grade_work *work = request->work;
    tenant_state_release_pool(request->owner, take_pointer(&work->pool));
    if (fault != NULL) {
        request_fail(request, fault);
        return;
    }
    struct wire_map out = wire_begin_map(&request->result);
    tally_put(&out, &work->grading.tally);
    struct wire_map usage = wire_begin_map(wire_add_key(&out, "usage"));
    wire_add_float(&usage, "wall", clock_now() - work->started);
    wire_add_float(&usage, "cpu", work->grading.cpu);
    request_reply(request);
}

static void cancel(struct request *request)
{
    grading_cancel(&((struct grade_work *)request->work)->grading);
}

static void start(struct request *request)
{
    struct grade_work *work = request->work;
    if (request->session != NULL) {
        work->pool =
            tenant_state_use_pool(request->owner, work->profile, request->stored.hash_seed, &request->error);
        if (work->pool == NULL) {
            request_fail_noted(request);
            return;
        }
    }
    work->started = clock_now();
    request->on_cancel = cancel;
    grading_start(&work->grading);
}

static bool reserve(struct request *request, const struct limits *usual, struct error *error)
{
    struct grading *grading = &((struct grade_work *)request->work)->grading;
    struct room *room = &request->reservation.room;
    if (!choose_limits(request, grading, usual, error))
        return false;
    *room = (struct room){LANE_BATCH, .sandboxes = 1, .memory = grading->candidate.limits.memory};
    if (grading_has_checker(grading)) {
        room->sandboxes++;
        room->memory += grading->checker.limits.memory;
    }
    return true;
}

static bool read_snapshot(struct request *request, struct store *store, struct error *error)
{
    struct grade_work *work = request->work;
    int64_t generation = work->grading.sample.generation;
    return lease_note_use(request, request->session->name, store, error) &&
           store_read_generation(store, session_store_name(request->session),
                                 generation >= 0 ? generation : STORE_NEWEST, &request->stored, error) &&
           lease_read_settings(request, store, &work->session, error) &&
           settings_follow(&work->session, request->owner->tenant, error);
}

static void wait_with_session(struct request *request)
{
    const struct session *session = request->session;
    struct grade_work *work = request->work;
    struct room *room = &request->reservation.room;
    work->profile = work->session.profile;
    /* A verdict has no warnings, and this one could be wrong. */
    if (environments_are_missing(request->owner, session->name, &work->session)) {
        request_refuse(request, ERROR_BAD_PARAMS,
                       "this supervisor does not have the `env` of '%s'; give it to `open` again",
                       session->name);
        return;
    }
    if (!reserve(request, &work->session.limits, &request->error)) {
        request_fail_noted(request);
        return;
    }
    /* A request's room includes its session's worker. Only in this lane can the scheduler make use of that.
     */
    room->lane = LANE_SESSIONS;
    room->sandboxes += session->worker != NULL;
    room->memory += session->worker != NULL ? session->memory : 0;
    request_then(request, NEED_ROOM, start);
}

static void find_snapshot(struct request *request)
{
    scheduler_release(&request->reservation); /* that a save took */
    request_store(request, read_snapshot, wait_with_session);
}

static void release(void *work)
{
    grading_free(&((struct grade_work *)work)->grading);
}

static bool read_request(struct request *request, struct grading *grading, struct error *error)
{
    static const struct grading_owner owner = {start_worker, restore, graded};
    *grading = (struct grading){.answers = &request->owner->answers, .owner = &owner, .context = request};
    size_t max_unpacked = MIB + TENANTS_EXPANSION * request->params.size;
    if (request->owner->tenant->is_operator || max_unpacked > WIRE_MAX_SIZE)
        max_unpacked = WIRE_MAX_SIZE;
    return read_options(request, &grading->options, error) &&
           problem_read(&grading->problem, request_param(request, "problem"), max_unpacked, error) &&
           sample_read(&grading->sample, request_param(request, "sample"), &grading->problem,
                       grading->options.extract, error) &&
           (request->session != NULL ? method_check_stored(request, error)
                                     : reserve(request, &request->owner->tenant->profile->limits, error));
}

struct bytes method_grade_session(const struct request *request)
{
    struct bytes name = sample_session(request_param(request, "sample"));
    return wire_type_of(name) == WIRE_STR ? name : BYTES_NONE;
}

void method_grade(struct request *request)
{
    struct grade_work *work = request_work(request, sizeof *work, release, &request->error);
    if (work != NULL)
        work->profile = request->owner->tenant->profile;
    if (work == NULL || !read_request(request, &work->grading, &request->error))
        request_fail_noted(request);
    else if (request->session == NULL)
        request_then(request, NEED_ROOM, start);
    else
        request_then(request, work->grading.sample.generation < 0 ? NEED_SAVED : 0, find_snapshot);
}
