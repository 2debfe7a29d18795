#include "supervisor/session/eviction.h"

#include <poll.h>
#include <stdio.h>

#include "policy/common/clock.h"
#include "supervisor/session/lease.h"
#include "supervisor/session/session_table.h"

/* A temporary session need not tell of its rollback: that it is gone says enough. */
bool eviction_must_wait(const struct session *session)
{
    return session_is_rolled_back(session) && !session->settings.temporary;
}

void eviction_force(struct session *session, const struct error *cause)
{
    struct service *service = session->owner->service;
    if (!session->settings.temporary &&
        (session_may_have_changes(session) || session_is_rolled_back(session))) {
        service->stop_failed = true;
        service->stop_error = *cause;
        error_prefix(&service->stop_error, "the session '%s' lost its unsaved changes", session->name);
    }
    if (session->state != SESSION_STORED)
        session_discard(session);
    session_release(session);
}

static void release(struct request *request)
{
    request_plan(request, 0, request_reply);
    lease_release(request);
}

static void evict(struct request *request)
{
    /* Its worker can have died since it was chosen. */
    if (!eviction_must_wait(request->session))
        request_then(request, NEED_SAVED, release);
    else if (request->owner->service->is_stopping)
        request_fail(request, &request->session->rollback);
    else
        request_reply(request);
}

static void note_failure(struct session *session, const struct error *error)
{
    bool is_logged = session->eviction_failed_at > session->used_at;
    /* A log that nobody reads must not stop the loop. */
    if (!is_logged && poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) == 1)
        fprintf(stderr, "cellkeep: cannot evict the session '%s' of '%s' (%s)\n", session->name,
                session->owner->tenant->name, error_code_name(error->code));
    session->eviction_failed_at = clock_now();
    if (session_is_rolled_back(session)) {
        session->rollback = *error;
        error_prefix(
            &session->rollback,
            "this request was not carried out, because the session lost changes while it was evicted");
    }
}

static void ended(struct request *request, const struct error *error)
{
    struct service *service = request->owner->service;
    request->owner->evictions--;
    service->evictions--;
    if (error != NULL && service->is_stopping)
        eviction_force(request->session, error);
    else if (error != NULL)
        note_failure(request->session, error);
}

static bool submit(struct session *session, const struct method *method)
{
    if (!session_submit_own(session, method))
        return false;
    session->owner->evictions++;
    session->owner->service->evictions++;
    return true;
}

#define TRAITS (METHOD_IN_SESSION | METHOD_FREES | METHOD_IGNORES_ROLLBACK)

bool eviction_start(struct session *session)
{
    static const struct method eviction = {"evict", TRAITS, 0, evict, .ended = ended};
    return submit(session, &eviction);
}

bool eviction_would_renew(const struct session *session)
{
    return session->is_outdated && !session->settings.temporary && session->jobs.running == 0 &&
           session->import == NULL && !session_is_blocked(session);
}

static void renew(struct request *request)
{
    if (eviction_would_renew(request->session))
        evict(request);
    else
        request_reply(request);
}

bool eviction_start_renewal(struct session *session)
{
    static const struct method renewal = {"evict", TRAITS | METHOD_KEEPS_IMPORT, 0, renew, .ended = ended};
    return submit(session, &renewal);
}
