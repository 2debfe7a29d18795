#include "supervisor/session/bases.h"

#include "supervisor/session/images.h"
#include "supervisor/session/tenant_state.h"

/* Of the image budget. Images do not push bases out, so bases must leave them some. */
#define BUDGET_SHARE 2
/* A base on disk takes no memory, so only this bounds those that no worker uses. */
#define MAX_BASES_OF_TENANT 16
/* A session that goes without being closed here stays on the list. */
#define MAX_USERS 65536
/* Unlike the launcher's spares, this one is not replaced when its template goes out of date. */
#define SPARE_SECONDS 2.0

struct sized_chunk {
    int64_t id;
    uint32_t size;
};

static struct image_origin *users_of(const struct kept_base *base, size_t *count)
{
    *count = base->users.size / sizeof(struct image_origin);
    return (void *)base->users.data;
}

static struct image_origin *find_user(const struct kept_base *base, int64_t session_id)
{
    size_t count;
    struct image_origin *users = users_of(base, &count);
    for (size_t i = 0; i < count; i++)
        if (users[i].session_id == session_id)
            return &users[i];
    return NULL;
}

static void add_user(struct kept_base *base, struct image_origin user)
{
    if (user.session_id != 0 && find_user(base, user.session_id) == NULL &&
        base->users.size < MAX_USERS * sizeof user)
        buffer_append(&base->users, &user, sizeof user);
}

static void free_if_unused(struct kept_base *base)
{
    if (base->number != 0 || base->workers > 0)
        return;
    images_give_back(base->owner, base->memory);
    base->owner->base_memory -= base->memory;
    base->owner->service->base_memory -= base->memory;
    buffer_free(&base->users);
    buffer_free(&base->chunks);
    free(base);
}

static void end_spare(void *context, const struct error *cause)
{
    (void)cause;
    struct tenant_state *owner = context;
    monitor_free(take_pointer(&owner->base_spare.worker));
}

/* Only the tenant's own template is sure to outlast it. A disk would be reserved for it. */
static bool may_have_spare(const struct session *session)
{
    const struct tenant_state *owner = session->owner;
    return session->manifest.hash_seed == owner->hash_seed && !session->settings.profile->is_on_disk &&
           owner->service->config->ready_workers > 0;
}

void bases_start_spare(const struct session *session)
{
    struct tenant_state *owner = session->owner;
    if (session->base == NULL || session->base->number == 0 || !may_have_spare(session))
        return;
    struct sandbox_spec spec = {.limits = session->settings.limits, .base = session->base->number};
    struct error ignored;
    end_spare(owner, NULL);
    owner->base_spare.base = session->base;
    owner->base_spare.shape = settings_shape(&session->settings);
    owner->base_spare.worker =
        monitor_start(owner->service->loop, session->pool->pool, &spec, end_spare, owner, &ignored);
    if (owner->base_spare.worker != NULL)
        monitor_limit_wait(owner->base_spare.worker, SPARE_SECONDS);
}

struct monitor *bases_take_spare(const struct session *session, const struct kept_base *base)
{
    struct tenant_state *owner = session->owner;
    if (owner->base_spare.worker == NULL || owner->base_spare.base != base || !may_have_spare(session) ||
        !settings_have_shape(&session->settings, owner->base_spare.shape))
        return NULL;
    monitor_limit_wait(owner->base_spare.worker, 0);
    return take_pointer(&owner->base_spare.worker);
}

void bases_drop(struct kept_base *base)
{
    if (base->number == 0)
        return;
    if (base->owner->base_spare.base == base)
        end_spare(base->owner, NULL);
    TAILQ_REMOVE(&base->owner->bases, base, link);
    base->owner->base_count--;
    launcher_drop_base(base->owner->service->launcher, base->number);
    base->number = 0;
    free_if_unused(base);
}

void bases_release(struct kept_base *base)
{
    if (base == NULL)
        return;
    base->workers--;
    free_if_unused(base);
}

void bases_leave(struct tenant_state *owner, int64_t session_id)
{
    for (struct kept_base *base = TAILQ_FIRST(&owner->bases), *next; base != NULL; base = next) {
        next = TAILQ_NEXT(base, link);
        struct image_origin *user = find_user(base, session_id);
        if (user == NULL)
            continue;
        size_t count;
        const struct image_origin *users = users_of(base, &count);
        *user = users[count - 1];
        base->users.size -= sizeof *user;
        if (base->users.size == 0)
            bases_drop(base);
    }
}

void bases_drop_all(struct tenant_state *owner)
{
    for (struct kept_base *base = TAILQ_FIRST(&owner->bases), *next; base != NULL; base = next) {
        next = TAILQ_NEXT(base, link);
        bases_drop(base);
    }
}

bool bases_are_possible(const struct session *session)
{
    const struct launcher *launcher = session->owner->service->launcher;
    return launcher != NULL && launcher_has_bases(launcher) && !settings_have_data(&session->settings) &&
           images_mode_of(session) != EXACT_NEVER;
}

static uint64_t budget_of(const struct service *service)
{
    return service->image_budget[IMAGE_BYTES] / BUDGET_SHARE;
}

static struct kept_base *find_idle(const struct tenant_state *owner)
{
    struct kept_base *base = TAILQ_FIRST(&owner->bases);
    while (base != NULL && base->workers > 0)
        base = TAILQ_NEXT(base, link);
    return base;
}

/* The tenant that holds the most gives way. None gives way to one that holds more. */
static bool make_room(struct tenant_state *owner, uint64_t memory)
{
    struct service *service = owner->service;
    while (service->base_memory + memory > budget_of(service)) {
        struct tenant_state *largest = owner;
        struct tenant_state *other;
        TAILQ_FOREACH (other, &service->tenants, link) {
            if (other->base_memory > largest->base_memory && find_idle(other) != NULL)
                largest = other;
        }
        if (memory > budget_of(service) || find_idle(largest) == NULL)
            return false;
        bases_drop(find_idle(largest));
    }
    return true;
}

bool bases_have_room_for(const struct session *session)
{
    return session->settings.profile->is_on_disk ||
           session->manifest.size <= budget_of(session->owner->service);
}

static int compare_ids(const void *a, const void *b)
{
    int64_t left = ((const struct sized_chunk *)a)->id, right = ((const struct sized_chunk *)b)->id;
    return (left > right) - (left < right);
}

static bool note_sizes(struct kept_base *base, struct store_chunks chunks, const uint32_t *sizes)
{
    for (size_t i = 0; i < chunks.count; i++)
        if (sizes[i] != 0)
            buffer_append(&base->chunks, &(struct sized_chunk){chunks.ids[i], sizes[i]},
                          sizeof(struct sized_chunk));
    if (base->chunks.failed || base->chunks.size == 0)
        return false;
    qsort(base->chunks.data, base->chunks.size / sizeof(struct sized_chunk), sizeof(struct sized_chunk),
          compare_ids);
    return true;
}

bool bases_complete_sizes(const struct kept_base *base, struct store_chunks chunks, uint32_t *sizes)
{
    for (size_t i = 0; i < chunks.count; i++) {
        if (sizes[i] != 0)
            continue;
        if (base == NULL)
            return false;
        const struct sized_chunk *found =
            bsearch(&(struct sized_chunk){.id = chunks.ids[i]}, base->chunks.data,
                    base->chunks.size / sizeof *found, sizeof *found, compare_ids);
        if (found == NULL)
            return false;
        sizes[i] = found->size;
    }
    return true;
}

void bases_keep(const struct session *session, struct image_origin copied, struct monitor *filler,
                uint64_t memory, const uint32_t *sizes)
{
    struct tenant_state *owner = session->owner;
    struct error ignored;
    bases_leave(owner, session->lease.session_id);
    bases_leave(owner, copied.session_id);
    if (owner->base_count >= MAX_BASES_OF_TENANT)
        bases_drop(TAILQ_FIRST(&owner->bases));
    struct kept_base *base = calloc(1, sizeof *base);
    memory = session->settings.profile->is_on_disk ? 0 : memory;
    if (base == NULL || !make_room(owner, memory) || !images_borrow(owner, memory, &ignored)) {
        free(base);
        return;
    }
    *base = (struct kept_base){.owner = owner, .profile = session->settings.profile, .memory = memory};
    owner->base_memory += memory;
    owner->service->base_memory += memory;
    add_user(base, session_image_origin(session));
    add_user(base, copied);
    if (!base->users.failed && note_sizes(base, session->manifest.chunks, sizes))
        base->number = monitor_keep_base(filler, &ignored);
    if (base->number != 0) {
        TAILQ_INSERT_TAIL(&owner->bases, base, link);
        owner->base_count++;
    }
    free_if_unused(base);
}

/* A fork is not to learn the names of files that its source made later. */
struct kept_base *bases_take(const struct session *session, struct image_origin copied)
{
    struct kept_base *base;
    TAILQ_FOREACH_REVERSE (base, &session->owner->bases, base_list, link) {
        const struct image_origin *source = find_user(base, copied.session_id);
        if (base->profile == session->settings.profile &&
            (find_user(base, session->lease.session_id) != NULL ||
             (source != NULL && source->generation <= copied.generation)))
            break;
    }
    if (base == NULL)
        return NULL;
    add_user(base, session_image_origin(session));
    TAILQ_REMOVE(&session->owner->bases, base, link);
    TAILQ_INSERT_TAIL(&session->owner->bases, base, link);
    base->workers++;
    return base;
}
