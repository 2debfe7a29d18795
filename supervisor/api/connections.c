#include "supervisor/api/connections.h"

#include <event2/listener.h>

#include "supervisor/thread/loop.h"

#define MAX_MEMORY (1 * GIB)
/* How long to wait when accept fails, as it does for want of descriptors. */
#define RETRY_MICROSECONDS 10000

struct usage {
    size_t count, memory;
};

struct connections {
    const struct config *config;
    const struct connection_events *events;
    void *context;
    struct evconnlistener *acceptor;
    struct event *resume, *trim;
    TAILQ_HEAD(, connection) list; /* least recently released first */
    size_t max, max_unclaimed;
    bool *drained; /* or NULL */
    struct usage total;
    struct usage *usages; /* of the unclaimed connections, and then of each tenant's that has claimed one */
    size_t usage_count;
};

static size_t index_of(const struct tenant *tenant)
{
    return tenant != NULL ? tenant->number + 1 : 0;
}

static bool make_room_for(struct connections *all, const struct tenant *tenant, struct error *error)
{
    if (index_of(tenant) < all->usage_count)
        return true;
    struct usage *usages = reallocarray(all->usages, index_of(tenant) + 1, sizeof *usages);
    if (usages == NULL)
        return error_no_memory(error);
    while (all->usage_count <= index_of(tenant))
        usages[all->usage_count++] = (struct usage){0};
    all->usages = usages;
    return true;
}

static struct usage *usage_of(const struct connection *connection)
{
    return &connection->all->usages[index_of(connection->tenant)];
}

static void set_tenant(struct connection *connection, const struct tenant *tenant)
{
    usage_of(connection)->count--;
    usage_of(connection)->memory -= connection->memory;
    connection->tenant = tenant;
    usage_of(connection)->count++;
    usage_of(connection)->memory += connection->memory;
}

size_t connections_claimed_by(const struct connections *all, const struct tenant *tenant)
{
    return index_of(tenant) < all->usage_count ? all->usages[index_of(tenant)].count : 0;
}

bool connection_is_of(const struct connection *connection, const struct tenant *tenant)
{
    return tenant != NULL && index_of(tenant) == index_of(connection->tenant);
}

/*
 * Among several tenants, one gets another connection only while it has fewer than are left. So one takes at
 * most half, and the next at most half of the rest. The last is never claimed, so that there is always one to
 * close for a new client.
 */
bool connection_claim(struct connection *connection, const struct tenant *tenant, struct error *error)
{
    const struct connections *all = connection->all;
    size_t left = all->max - (all->total.count - connections_claimed_by(all, NULL));
    size_t claimed = connections_claimed_by(all, tenant);
    if (left <= 1 || (all->config->tenant_count > 1 && claimed >= left))
        return error_set(error, ERROR_OVERLOADED,
                         "the tenant has %zu connections in use, which is its share; try again later",
                         claimed);
    if (!make_room_for(connection->all, tenant, error))
        return false;
    set_tenant(connection, tenant);
    return true;
}

void connection_release(struct connection *connection)
{
    set_tenant(connection, NULL);
    TAILQ_REMOVE(&connection->all->list, connection, link);
    TAILQ_INSERT_TAIL(&connection->all->list, connection, link);
}

void connection_set_memory(struct connection *connection, size_t memory)
{
    struct connections *all = connection->all;
    usage_of(connection)->memory += memory - connection->memory;
    all->total.memory += memory - connection->memory;
    connection->memory = memory;
    if (all->total.memory > MAX_MEMORY)
        event_active(all->trim, EV_TIMEOUT, 0);
}

void connection_add(struct connections *all, struct connection *connection, int fd)
{
    *connection = (struct connection){.all = all, .fd = fd};
    TAILQ_INSERT_TAIL(&all->list, connection, link);
    usage_of(connection)->count++;
    all->total.count++;
}

void connection_close(struct connection *connection)
{
    struct connections *all = connection->all;
    AUTO_CLOSE int fd = connection->fd;
    connection_set_memory(connection, 0);
    usage_of(connection)->count--;
    all->total.count--;
    TAILQ_REMOVE(&all->list, connection, link);
    all->events->closed(connection);
    if (all->drained != NULL)
        *all->drained = all->total.count == 0;
}

/* Closes the largest connection of the tenant that holds the most, even one that waits for a reply. */
static void on_trim(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct connections *all = context;
    while (all->total.memory > MAX_MEMORY) {
        struct connection *victim = TAILQ_FIRST(&all->list);
        struct connection *other;
        TAILQ_FOREACH (other, &all->list, link)
            if (usage_of(other) == usage_of(victim) ? other->memory > victim->memory
                                                    : usage_of(other)->memory > usage_of(victim)->memory)
                victim = other;
        connection_close(victim);
    }
}

static void pause_accepting(struct connections *all, suseconds_t microseconds)
{
    if (evtimer_add(all->resume, &(struct timeval){.tv_usec = microseconds}) == 0)
        evconnlistener_disable(all->acceptor);
}

static void on_resume(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    evconnlistener_enable(((struct connections *)context)->acceptor);
}

static void on_accept_error(struct evconnlistener *acceptor, void *all)
{
    (void)acceptor;
    pause_accepting(all, RETRY_MICROSECONDS);
}

static void on_accepted(struct evconnlistener *acceptor, evutil_socket_t fd, struct sockaddr *address,
                        int size, void *context)
{
    (void)acceptor, (void)address, (void)size;
    struct connections *all = context;
    if (!all->events->accepted(all->context, all, fd))
        close(fd);
    if (all->total.count <= all->max && connections_claimed_by(all, NULL) <= all->max_unclaimed)
        return;
    struct connection *oldest = TAILQ_FIRST(&all->list);
    while (oldest->tenant != NULL)
        oldest = TAILQ_NEXT(oldest, link);
    connection_close(oldest);
    /* Let the loop turn, or a burst would push out new clients before their tokens were read. */
    pause_accepting(all, 0);
}

struct connections *connections_create(const struct listener *listener, size_t max_unclaimed,
                                       const struct connection_events *events, void *context,
                                       struct error *error)
{
    struct connections *all = allocate(sizeof *all, error);
    if (all == NULL)
        return NULL;
    *all = (struct connections){
        .config = listener->config,
        .events = events,
        .context = context,
        .acceptor =
            evconnlistener_new(listener->loop, on_accepted, all, LEV_OPT_CLOSE_ON_EXEC, 0, listener->fd),
        .resume = evtimer_new(listener->loop, on_resume, all),
        .trim = evtimer_new(listener->loop, on_trim, all),
        .max = listener->max_connections,
        .max_unclaimed = max_unclaimed,
    };
    TAILQ_INIT(&all->list);
    if (all->acceptor == NULL || all->resume == NULL || all->trim == NULL ||
        !make_room_for(all, NULL, error)) {
        connections_free(all);
        error_no_memory(error);
        return NULL;
    }
    evconnlistener_set_error_cb(all->acceptor, on_accept_error);
    return all;
}

void connections_drain(struct connections *all, bool *drained)
{
    struct connection *connection;
    evtimer_del(all->resume);
    evconnlistener_disable(all->acceptor);
    TAILQ_FOREACH (connection, &all->list, link)
        all->events->finish(connection);
    all->drained = drained;
    *drained = all->total.count == 0;
}

void connections_review(struct connections *all)
{
    if (all == NULL || all->events->is_still_allowed == NULL)
        return;
    for (struct connection *connection = TAILQ_FIRST(&all->list), *next; connection != NULL;
         connection = next) {
        next = TAILQ_NEXT(connection, link);
        if (connection->tenant != NULL && !all->events->is_still_allowed(connection))
            connection_close(connection);
    }
}

void connections_free(struct connections *all)
{
    if (all == NULL)
        return;
    while (!TAILQ_EMPTY(&all->list))
        connection_close(TAILQ_FIRST(&all->list));
    if (all->acceptor != NULL)
        evconnlistener_free(all->acceptor);
    loop_free_event(&all->resume);
    loop_free_event(&all->trim);
    free(all->usages);
    free(all);
}
