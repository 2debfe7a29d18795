#include "supervisor/session/session_table.h"

#include <assert.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>

#include "policy/common/clock.h"
#include "policy/common/random.h"

static bool is_name_character(uint8_t character, bool first)
{
    bool word = (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
                (character >= '0' && character <= '9') || character == '_';
    return word || (!first && (character == '.' || character == '-'));
}

bool session_check_name(struct bytes name, struct error *error)
{
    bool valid = name.size > 0 && name.size < SESSION_NAME_SIZE;
    for (size_t i = 0; valid && i < name.size; i++)
        valid = is_name_character(name.data[i], i == 0);
    return valid || error_set(error, ERROR_BAD_SESSION_NAME,
                              "'%.*s' is not a session name: use 1 to %d letters, digits, '_', '.' and '-', "
                              "and do not start with '.' or '-'",
                              BYTES_FORMAT(bytes_head(name, 2 * SESSION_NAME_SIZE)), SESSION_NAME_SIZE - 1);
}

void session_make_up_name(char name[SESSION_NAME_SIZE])
{
    snprintf(name, SESSION_NAME_SIZE, "s-%016" PRIx64, random_bits());
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

struct session *session_find(struct tenant_state *owner, struct bytes name)
{
    char key[SESSION_NAME_SIZE];
    snprintf(key, sizeof key, "%.*s", BYTES_FORMAT(name));
    struct session **node = tfind(key, &owner->sessions, compare_names);
    return node != NULL ? *node : NULL;
}

static struct session *add(struct tenant_state *owner, struct bytes name)
{
    AUTO_FREE struct session *session = calloc(1, sizeof *session);
    if (session == NULL)
        return NULL;
    memcpy(session->name, name.data, name.size);
    if (tsearch(session, &owner->sessions, compare_names) == NULL)
        return NULL;
    session->owner = owner;
    session->state = SESSION_STORED;
    session->settings.profile = owner->tenant->profile;
    TAILQ_INIT(&session->requests);
    TAILQ_INIT(&session->jobs.all);
    TAILQ_INSERT_TAIL(&owner->service->idle, session, idle_link);
    return take_pointer(&session);
}

bool session_join(struct request *request, struct bytes name, struct error *error)
{
    assert(request->session == NULL && name.size < SESSION_NAME_SIZE);
    struct session *session = session_find(request->owner, name);
    if (session == NULL && (session = add(request->owner, name)) == NULL)
        return error_no_memory(error);
    if (TAILQ_EMPTY(&session->requests)) {
        TAILQ_REMOVE(&request->owner->service->idle, session, idle_link);
        request_continue(request);
    }
    request->session = session;
    TAILQ_INSERT_TAIL(&session->requests, request, session_link);
    return true;
}

bool session_submit_own(struct session *session, const struct method *method)
{
    struct request *request = request_create(session->owner);
    if (request == NULL)
        return false;
    request_begin(request, method);
    if (session_join(request, bytes_of_string(session->name), &request->error))
        return true;
    request_free(request);
    return false;
}

void session_leave(struct request *request)
{
    struct session *session = take_pointer(&request->session);
    assert(request == TAILQ_FIRST(&session->requests));
    assert(session->worker == NULL || session_is_idle(session));
    TAILQ_REMOVE(&session->requests, request, session_link);
    if (!request_has_trait(request, METHOD_IGNORES_ROLLBACK))
        session->used_at = clock_now();
    if (!TAILQ_EMPTY(&session->requests)) {
        request_continue(TAILQ_FIRST(&session->requests));
        return;
    }
    session->idle_since = clock_now();
    TAILQ_INSERT_TAIL(&session->owner->service->idle, session, idle_link);
    if (session->state == SESSION_STORED)
        session_remove(session);
}

void session_visit_all(struct service *service, void (*visit)(struct session *session))
{
    /* A request that `visit` queues comes after this one, so that its session is not visited twice. */
    uint64_t last_serial = service->last_serial;
    for (struct session *session = TAILQ_FIRST(&service->idle), *next; session != NULL; session = next) {
        next = TAILQ_NEXT(session, idle_link);
        visit(session);
    }
    struct request *request;
    TAILQ_FOREACH (request, &service->requests, link)
        if (request->serial <= last_serial && request->session != NULL &&
            request == TAILQ_FIRST(&request->session->requests))
            visit(request->session);
}

void session_remove(struct session *session)
{
    assert(session->state == SESSION_STORED && TAILQ_EMPTY(&session->requests));
    TAILQ_REMOVE(&session->owner->service->idle, session, idle_link);
    tdelete(session, &session->owner->sessions, compare_names);
    free(session->release);
    free(session);
}
