#include "supervisor/session/environments.h"

#include <search.h>
#include <stdio.h>

#include "policy/common/random.h"

#define MAX_BYTES_OF_TENANT (64 * MIB)

/* A temporary session may have the name of a stored one that is closed. */
struct key {
    char text[1 + SESSION_NAME_SIZE];
};

struct environment {
    struct key key; /* first, for the tenant's tree */
    uint64_t id;
    TAILQ_ENTRY(environment) link;
    size_t size;
    uint8_t variables[];
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static struct key key_of(const char *session, const struct settings *settings)
{
    struct key key;
    snprintf(key.text, sizeof key.text, "%s%s", settings->temporary ? "." : "", session);
    return key;
}

static struct environment *find(const struct tenant_state *owner, struct key key)
{
    struct environment **node = tfind(&key, &owner->environments.by_session, compare_names);
    return node != NULL ? *node : NULL;
}

static void drop(struct tenant_state *owner, struct environment *environment)
{
    if (environment == NULL)
        return;
    tdelete(environment, &owner->environments.by_session, compare_names);
    TAILQ_REMOVE(&owner->environments.by_use, environment, link);
    owner->environments.bytes -= sizeof *environment + environment->size;
    explicit_bzero(environment->variables, environment->size);
    free(environment);
}

static bool add(struct tenant_state *owner, struct key key, uint64_t id, struct bytes variables)
{
    AUTO_FREE struct environment *added = malloc(sizeof *added + variables.size);
    if (added == NULL)
        return false;
    *added = (struct environment){.key = key, .id = id, .size = variables.size};
    memcpy(added->variables, variables.data, variables.size);
    drop(owner, find(owner, key));
    owner->environments.bytes += sizeof *added + added->size;
    while (owner->environments.bytes > MAX_BYTES_OF_TENANT)
        drop(owner, TAILQ_FIRST(&owner->environments.by_use));
    if (tsearch(added, &owner->environments.by_session, compare_names) == NULL) {
        owner->environments.bytes -= sizeof *added + added->size;
        return false;
    }
    struct environment *kept = take_pointer(&added);
    TAILQ_INSERT_TAIL(&owner->environments.by_use, kept, link);
    return true;
}

static struct bytes variables_of(const struct environment *environment)
{
    return bytes_of(environment->variables, environment->size);
}

uint64_t environments_choose_id(const struct session *session, const struct settings *settings,
                                struct bytes variables)
{
    const struct environment *known = find(session->owner, key_of(session->name, settings));
    if (wire_items_of(variables).left == 0)
        return 0;
    return known != NULL && bytes_equal(variables_of(known), variables) ? known->id : random_bits() >> 1 | 1;
}

bool environments_keep(const struct session *session, struct bytes variables, struct error *error)
{
    if (session->settings.environment != 0)
        return add(session->owner, key_of(session->name, &session->settings), session->settings.environment,
                   variables) ||
               error_no_memory(error);
    environments_forget(session);
    return true;
}

void environments_copy(const struct session *source, const char *fork)
{
    const struct environment *known = find(source->owner, key_of(source->name, &source->settings));
    if (known != NULL)
        add(source->owner, key_of(fork, &source->settings), known->id, variables_of(known));
}

void environments_forget(const struct session *session)
{
    drop(session->owner, find(session->owner, key_of(session->name, &session->settings)));
}

void environments_free(struct tenant_state *owner)
{
    while (!TAILQ_EMPTY(&owner->environments.by_use))
        drop(owner, TAILQ_FIRST(&owner->environments.by_use));
}

/* Another supervisor may have given the session another. */
bool environments_are_missing(struct tenant_state *owner, const char *session,
                              const struct settings *settings)
{
    const struct environment *known =
        settings->environment != 0 ? find(owner, key_of(session, settings)) : NULL;
    return settings->environment != (known != NULL ? known->id : 0);
}

bool environments_give(const struct session *session, const struct settings *settings, struct monitor *worker,
                       struct error *error)
{
    struct tenant_state *owner = session->owner;
    if (settings->environment == 0 || environments_are_missing(owner, session->name, settings))
        return true;
    struct environment *known = find(owner, key_of(session->name, settings));
    TAILQ_REMOVE(&owner->environments.by_use, known, link);
    TAILQ_INSERT_TAIL(&owner->environments.by_use, known, link);
    return monitor_set_environment(worker, variables_of(known), error);
}
